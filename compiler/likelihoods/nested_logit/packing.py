"""Packs a nested logit likelihood for the Numba kernel and for the PyTensor graph."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from choicec.compiler.arrays import Array, Floats, Ints, split_rows
from choicec.compiler.data.values import mark_run_starts, rank_within_groups
from choicec.compiler.expressions import symbolic
from choicec.compiler.expressions.symbolic import Symbolic
from choicec.compiler.likelihoods.case_ordering import CaseOrdering
from choicec.compiler.likelihoods.nested_logit.kernel import (
    NestedLogitArguments,
    evaluate_nested_logit_kernel,
)
from choicec.compiler.likelihoods.nested_logit.tree_kernel import UNAVAILABLE, PackedTree
from choicec.compiler.likelihoods.packing import (
    LaneLayout,
    PredictorPacker,
    SlotGrid,
    build_single_slot_grid,
)
from choicec.compiler.predictors.design_matrix import IndexedColumn
from choicec.compiler.predictors.parameter_vector import ONE, ZERO, Parameters
from choicec.compiler.runtime.jit import Kernel
from choicec.compiler.runtime.linear_predictor import PackedPredictor
from choicec.compiler.runtime.thread_pool import build_partitioned_kernel
from choicec.compiler.selection.layouts import validate_design_size

if TYPE_CHECKING:
    from choicec.compiler.likelihoods.nested_logit.likelihood import NestedLogitLikelihood

_SPARSE_FILL = 0.25
_MAX_UNIQUE_FRACTION = 0.85


@dataclass(frozen=True)
class PackedNestedLogit:
    inputs: Symbolic
    lanes: LaneLayout
    grid: SlotGrid
    predictor: PackedPredictor
    starts: Ints
    children: Ints
    duplicate_leaves: Ints
    is_overdispersed: bool
    concentration_lookup: int
    has_total: bool
    counts: Floats
    weights: Floats
    merged_into: Ints | None = None
    """The lane index of each of the grid's cases, after duplicate cases are merged."""

    def build_kernel(
        self, pointwise: Floats | None = None, predictions: Floats | None = None
    ) -> Kernel:
        # A Dirichlet-multinomial adds three logs and an exponential for each leaf.
        work = self.weights.size * len(self.children) + 3 * self.counts.size * self.is_overdispersed
        build_partition = partial(
            self.build_partition_kernel, pointwise=pointwise, predictions=predictions
        )
        return build_partitioned_kernel(
            build_partition, self.lanes.block_count, work, self.inputs.size
        )

    def reorder_cases(self, ordering: CaseOrdering) -> PackedNestedLogit:
        counts, weights = (
            ordering.reorder_blocks(self.counts),
            ordering.reorder_weights(self.weights),
        )
        predictor = ordering.reorder_predictor(self.predictor)
        return replace(
            self, lanes=ordering.lanes, predictor=predictor, counts=counts, weights=weights
        )

    def build_partition_kernel(
        self, blocks: slice, pointwise: Floats | None = None, predictions: Floats | None = None
    ) -> Kernel:
        arguments = NestedLogitArguments(
            predictor=self.predictor.select_blocks(blocks),
            tree=PackedTree(self.starts, self.children, self.duplicate_leaves),
            is_overdispersed=self.is_overdispersed,
            concentration_lookup=self.concentration_lookup,
            has_total=self.has_total,
            counts=self.counts[blocks],
            weights=self.weights[blocks],
            pointwise=np.empty((0, 0)) if pointwise is None else pointwise[blocks],
            predictions=np.empty((0, 0, 0)) if predictions is None else predictions[blocks],
        )
        return Kernel(evaluate_nested_logit_kernel, self.inputs.size, arguments)


@dataclass(frozen=True)
class LeafLayout:
    """The tree over a grid's slots. A shared alternative's further leaves come after the slots."""

    grid: SlotGrid
    starts: Ints
    children: Ints
    duplicate_leaves: Ints
    log_allocations: Ints

    @classmethod
    def from_likelihood(cls, shares: NestedLogitLikelihood) -> LeafLayout:
        (grid, slot_nest), tree = _build_grid(shares), shares.tree
        alternative = np.full(grid.slot_count, -1)
        if tree.overlaps:
            alternative[grid.slot] = shares.rows.alternatives.codes
        nests, log_allocations, duplicate_leaves = slot_nest.tolist(), [ZERO] * grid.slot_count, []
        for slot in np.flatnonzero(np.isin(alternative, list(tree.shared))).tolist():
            (_, log_allocations[slot]), *others = tree.shared[alternative[slot]]
            for nest, position in others:
                duplicate_leaves += [slot, len(nests)]
                nests, log_allocations = [*nests, nest], [*log_allocations, position]
        parent = np.append(nests, tree.parent)
        starts = np.append(0, np.cumsum(np.bincount(parent, minlength=len(tree.nests))))
        return cls(
            grid,
            starts,
            np.argsort(parent, kind="stable"),
            np.array(duplicate_leaves, np.int64),
            np.array(log_allocations),
        )


def pack_nested_logit(shares: NestedLogitLikelihood, parameters: Parameters) -> PackedNestedLogit:
    leaves, tree = LeafLayout.from_likelihood(shares), shares.tree
    grid, root = leaves.grid, len(leaves.children)
    validate_design_size(grid.slot_count * grid.case_count)
    lanes = LaneLayout.from_case_count(grid.case_count, root)
    packer, outputs = PredictorPacker(lanes), [[slot] for slot in range(grid.slot_count)]
    for slot, other in leaves.duplicate_leaves.reshape(-1, 2).tolist():
        outputs[slot].append(other)
    packer.add_columns(shares.predictor.pieces, grid, outputs)
    for leaf in np.flatnonzero(leaves.log_allocations).tolist():
        packer.add_columns(
            [IndexedColumn(None, int(leaves.log_allocations[leaf]))],
            build_single_slot_grid(grid.case_count),
            [[leaf]],
        )
    if not grid.is_dense:
        for slot, penalties in enumerate(grid.scatter_rows(np.zeros(len(grid.slot)), UNAVAILABLE)):
            packer.add_entry(outputs[slot], penalties, ONE)
    concentration = shares.dispersion.get("concentration")
    first_extra = (
        shares.power if concentration is None else symbolic.lookup_parameters(concentration)
    )
    lookup = packer.add_lookup(parameters, shares.pooled_dispersion if concentration else None)
    total_extras = [ONE, ZERO]
    if shares.total:
        packer.add_columns(
            shares.total.predictor.pieces, build_single_slot_grid(grid.case_count), [[root + 1]]
        )
        total_extras = [shares.total.dispersion["alpha"], shares.inclusive_value]
    others = [
        symbolic.lookup_parameters(tree.lambdas),
        first_extra,
        symbolic.lookup_parameters(total_extras),
    ]
    return PackedNestedLogit(
        inputs=symbolic.concatenate_vectors(
            [packer.coefficients.build_vector(parameters), *others]
        ),
        lanes=lanes,
        grid=grid,
        predictor=packer.build_predictor(),
        starts=leaves.starts,
        children=leaves.children,
        duplicate_leaves=leaves.duplicate_leaves,
        is_overdispersed=concentration is not None,
        concentration_lookup=lookup,
        has_total=shares.total is not None,
        counts=lanes.to_blocks(
            [
                *grid.scatter_rows(shares.counts, 0.0),
                *[np.zeros(grid.case_count)] * (len(leaves.duplicate_leaves) // 2),
            ]
        ),
        weights=lanes.to_blocks([shares.weights], pad=False)[:, 0],
    )


def merge_duplicate_cases(packed: PackedNestedLogit) -> PackedNestedLogit:
    """Return `packed` with multinomial cases that have equal predictors merged, and their counts
    summed.
    """
    if packed.is_overdispersed or packed.has_total:
        return packed
    lanes, predictor = packed.lanes, packed.predictor
    max_unique_count = _MAX_UNIQUE_FRACTION * lanes.case_count
    # Equal cases have equal hashes, so the cheaper hash gives a lower bound on the unique count.
    if mark_run_starts(np.sort(_hash_cases(packed, np.asarray))).sum() > max_unique_count:
        return packed
    # The logarithm keeps large values from hiding small ones. Collisions are checked below.
    hashes = _hash_cases(packed, lambda x: np.sign(x) * np.log1p(np.abs(x)))
    _, first, unique_index = np.unique(hashes, return_index=True, return_inverse=True)
    if len(first) > max_unique_count:
        return packed
    columns, indexes = lanes.from_blocks(predictor.columns), lanes.from_blocks(predictor.indexes)
    if not all(np.array_equal(table[first][unique_index], table) for table in (columns, indexes)):
        return packed
    merged_lanes = LaneLayout.from_case_count(len(first), len(packed.children))
    weighted = lanes.from_blocks(packed.counts * packed.weights[:, None])
    counts: Array = np.array(
        [np.bincount(unique_index, column, len(first)) for column in weighted.T]
    )
    return replace(
        packed,
        lanes=merged_lanes,
        merged_into=unique_index,
        predictor=PackedPredictor(
            merged_lanes.to_blocks(columns[first].T),
            merged_lanes.to_blocks(indexes[first].T, np.uint32),
            predictor.entries,
        ),
        counts=merged_lanes.to_blocks(counts),
        weights=merged_lanes.to_blocks([np.ones(len(first))], pad=False)[:, 0],
    )


def _hash_cases(packed: PackedNestedLogit, transform: Callable[[Floats], Floats]) -> Floats:
    """Return, for each case, a fixed linear combination of `transform` of its predictor's cells."""
    lanes, predictor = packed.lanes, packed.predictor
    hashes = np.zeros((lanes.block_count, lanes.width))
    for cells, shift in ((predictor.columns, 1.0), (predictor.indexes, 0.5)):
        multipliers = np.sin(np.arange(cells.shape[1]) + shift)
        for blocks in split_rows(len(cells), max(cells[0].size, 1)):
            values = transform(cells[blocks].astype(float, copy=False))
            hashes[blocks] += np.einsum("bcl,c->bl", values, multipliers)
    return hashes.ravel()[: lanes.case_count]


def _build_grid(shares: NestedLogitLikelihood) -> tuple[SlotGrid, Ints]:
    """Return the grid of `shares`, and the nest of each slot.

    A slot is usually an alternative. When choice sets are sparse, it is instead an index within a
    nest, which holds different alternatives in different cases.
    """
    rows, tree = shares.rows, shares.tree
    codes, alternative_count = rows.alternatives.codes, len(tree.leaf_alternative)
    if rows.renamed is None and len(rows) >= _SPARSE_FILL * alternative_count * rows.case_count:
        slot = (
            codes
            if alternative_count == len(rows.alternatives.levels)
            else np.searchsorted(tree.leaf_alternative, codes)
        )
        return SlotGrid(
            slot,
            rows.case,
            alternative_count,
            rows.case_count,
            len(rows) == alternative_count * rows.case_count,
        ), tree.leaf_nest
    nest = tree.nest_of[codes]
    # A shared alternative keeps slots of its own, since its leaves are in several nests.
    slot_group = np.where(np.isin(codes, list(tree.shared)), len(tree.nests) + codes, nest)
    index_in_group = rank_within_groups(rows.case * (slot_group.max() + 1) + slot_group)
    widths, nests = np.zeros((2, slot_group.max() + 1), dtype=np.int64)
    np.maximum.at(widths, slot_group, index_in_group + 1)
    nests[slot_group] = nest
    slot = (np.cumsum(widths) - widths)[slot_group] + index_in_group
    return SlotGrid(slot, rows.case, int(widths.sum()), rows.case_count), np.repeat(nests, widths)
