"""Packs a mixed logit so that one evaluation gives every individual's log-likelihood."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from choicec.compiler.arrays import Array, Floats, Ints
from choicec.compiler.data.values import rank_within_groups
from choicec.compiler.design import Design
from choicec.compiler.expressions.symbolic import Symbolic, concatenate_vectors, lookup_parameters
from choicec.compiler.likelihoods.case_ordering import CaseOrdering
from choicec.compiler.likelihoods.mixed_logit.panel_kernel import (
    PanelArguments,
    evaluate_panel_kernel,
)
from choicec.compiler.likelihoods.nested_logit.likelihood import NestedLogitLikelihood
from choicec.compiler.likelihoods.nested_logit.packing import pack_nested_logit
from choicec.compiler.likelihoods.packing import LaneLayout
from choicec.compiler.predictors.parameter_vector import ONE, ZERO, Parameters
from choicec.compiler.runtime.jit import Kernel
from choicec.compiler.runtime.memory import allocate_aligned

_MAX_CELLS_PER_NONZERO = 8
"""The tree kernel skips zeros, so it is the quicker one for a sparser design matrix."""
_MAX_CELLS = 100_000_000
_MAX_SEQUENCE_RATIO = 1.25
"""An individual with more than this multiple of the mean number of cases takes several lanes."""
_UNAVAILABLE = -1e30


@dataclass(frozen=True)
class PackedPanel:
    """An individual's log-likelihood is the weighted sum of the outputs of its lanes."""

    inputs: Symbolic
    build_kernel: Callable[[Floats], Kernel]
    """Takes the [block, lane] buffer for the outputs. One thread at a time may call the kernel."""
    lane_individuals: Array
    lane_weights: Floats


def pack_panel(design: Design, positions: Ints) -> PackedPanel | None:
    """Pack the mixed logit `design`, or return None if some case has no individual.

    `positions` holds each [column, individual]'s random coefficient, or `ZERO` if it has none.
    """
    shares, groupings = design.shares, design.predictors.groupings
    assert shares is not None
    codes, exploded = groupings[0].group.labels.codes, shares.explode()
    individuals = np.maximum.reduceat(codes, shares.rows.case_starts)[exploded.cases]
    if individuals.min() < 0 or any((g.group.labels.codes != codes).any() for g in groupings):
        return None
    arguments = exploded.shares, design.parameters, individuals
    return _pack_multinomial(*arguments, positions) or _pack_tree(*arguments)


def _pack_tree(
    shares: NestedLogitLikelihood, parameters: Parameters, individuals: Ints
) -> PackedPanel:
    """Pack for the general kernel, with one case in each lane."""
    packed, weights = pack_nested_logit(shares, parameters), shares.weights
    if ordering := CaseOrdering.from_predictor(packed.lanes, packed.predictor):
        packed, individuals = packed.reorder_cases(ordering), individuals[ordering.order]
        weights = weights[ordering.order] * ordering.is_real.ravel()
    return PackedPanel(
        packed.inputs,
        packed.build_kernel,
        packed.lanes.to_blocks([individuals], np.uint32)[:, 0],
        packed.lanes.to_blocks([weights], pad=False)[:, 0],
    )


def _pack_multinomial(
    shares: NestedLogitLikelihood, parameters: Parameters, individuals: Ints, positions: Ints
) -> PackedPanel | None:
    """Pack for the panel kernel, or return None if there are nests or the design is too sparse."""
    rows = shares.rows
    if len(shares.tree.nests) > 1:
        return None
    matrix, common_positions = _build_design_matrix(shares, parameters, positions)
    sizes = np.bincount(rows.case)
    if sizes.min() < sizes.max():
        matrix = sparse.hstack([matrix, sparse.csr_array((len(rows), 1))], "csr")
        common_positions = np.append(common_positions, ONE)
    lanes, case_tasks, case_lanes, lane_individuals, block_starts = _assign_lanes(individuals)
    shape = (int(block_starts[-1]), int(sizes.max()) - 1, matrix.shape[1], lanes.width)
    if np.prod(shape, dtype=float) > min(_MAX_CELLS, _MAX_CELLS_PER_NONZERO * matrix.nnz):
        return None
    values, chosen = matrix.toarray(), np.flatnonzero(shares.counts)
    rejected = np.flatnonzero(shares.counts == 0)
    case = rows.case[rejected]
    differences = allocate_aligned(shape, np.float32)
    differences[:] = 0
    if sizes.min() < sizes.max():
        differences[:, :, -1] = _UNAVAILABLE
    differences[case_tasks[case], rank_within_groups(case), :, case_lanes[case]] = (
        values[rejected] - values[chosen[case]]
    )
    weights = np.zeros((shape[0], lanes.width), np.float32)
    weights[case_tasks, case_lanes] = shares.weights
    common_indexes = positions.size + np.arange(len(common_positions))
    indexes = np.vstack(
        [
            np.arange(positions.size).reshape(positions.shape)[:, lane_individuals],
            np.repeat(common_indexes[:, None], len(lane_individuals), axis=1),
        ]
    )
    inputs = concatenate_vectors(
        [lookup_parameters(p) for p in (*positions, common_positions) if len(p)]
    )
    blocked_indexes = lanes.to_blocks(indexes, np.uint32)

    def build_kernel(lane_logp: Floats) -> Kernel:
        arguments = PanelArguments(
            block_starts=block_starts,
            indexes=blocked_indexes,
            differences=differences.reshape(-1, *shape[2:]),
            weights=weights,
            lane_logp=lane_logp,
            coefficients=allocate_aligned(shape[2:], np.float32),
            adjoints=allocate_aligned(shape[2:], np.float32),
            utilities=allocate_aligned((shape[1] + 2, lanes.width), np.float32),
        )
        return Kernel(evaluate_panel_kernel, inputs.size, arguments)

    blocked_individuals = lanes.to_blocks([lane_individuals], np.uint32)[:, 0]
    return PackedPanel(
        inputs, build_kernel, blocked_individuals, np.ones(blocked_individuals.shape)
    )


def _build_design_matrix(
    shares: NestedLogitLikelihood, parameters: Parameters, positions: Ints
) -> tuple[sparse.csr_array, Ints]:
    """Return the utility's design matrix, and the positions of its common coefficients.

    The rows of `positions` have the first columns, which multiply whole coefficients and not
    their deviations from the mean.
    """
    pieces, row_count, column_count = shares.predictor.pieces, len(shares.rows), len(positions)
    columns = column_count + np.arange(parameters.size)
    columns[positions] = np.arange(column_count)[:, None]
    entry_positions = np.concatenate([piece.get_indexes(row_count) for piece in pieces])
    entry_positions = np.append(entry_positions, parameters.base[entry_positions])
    values = np.concatenate([piece.get_values(row_count) for piece in pieces])
    values, is_used = np.append(values, -values), entry_positions != ZERO
    entries = np.flatnonzero(is_used) % row_count, columns[entry_positions[is_used]]
    matrix = sparse.csr_array(
        (values[is_used], entries), (row_count, column_count + parameters.size)
    )
    matrix.eliminate_zeros()
    used_columns = np.union1d(np.arange(column_count), matrix.indices)
    return matrix[:, used_columns], used_columns[column_count:] - column_count


def _assign_lanes(individuals: Ints) -> tuple[LaneLayout, Ints, Ints, Ints, Ints]:
    """Cut each individual's cases into sequences, and give each a lane, longest first.

    Returns the layout, each case's task and lane, each sequence's individual, and each block's
    first task.
    """
    case_counts = np.bincount(individuals)
    max_length = int(np.ceil(_MAX_SEQUENCE_RATIO * case_counts[case_counts > 0].mean()))
    sequence_counts = -(-case_counts // max_length)
    depths, offsets = np.divmod(rank_within_groups(individuals), sequence_counts[individuals])
    sequences = (np.cumsum(sequence_counts) - sequence_counts)[individuals] + offsets
    lengths = np.bincount(sequences)
    order = np.argsort(-lengths, kind="stable")
    lanes = LaneLayout.from_case_count(len(order), 1)
    blocks, case_lanes = np.divmod(np.argsort(order)[sequences], lanes.width)
    block_starts = np.append(0, np.cumsum(lengths[order[:: lanes.width]]))
    sequence_individuals = np.repeat(np.arange(len(case_counts)), sequence_counts)[order]
    return lanes, block_starts[blocks] + depths, case_lanes, sequence_individuals, block_starts
