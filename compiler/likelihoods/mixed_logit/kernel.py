"""The mixed logit kernel: a simulated likelihood whose lanes are draws of one person's random
coefficients.

`x` holds each row's utility at the mean coefficients, each leaf's log allocation, each person's
site locations (site_locations.py), the row inputs of any offsets with pooled params, the q x q
Cholesky factor, and the lambdas.
"""

from typing import NamedTuple

from choicec.compiler.arrays import Floats, Ints
from choicec.compiler.likelihoods.mixed_logit.draws import (
    add_scaled_row,
    backpropagate_deviations,
    backpropagate_scores,
    compute_deviations,
    compute_weighted_sum,
    normalise_weights,
    transform_draws,
)
from choicec.compiler.likelihoods.mixed_logit.proposal import differentiate_proposal, fit_proposal
from choicec.compiler.likelihoods.nested_logit.tree_kernel import (
    UNAVAILABLE,
    PackedTree,
    backpropagate_tree,
    compute_conditional_shares,
    merge_duplicate_leaves,
    split_duplicate_leaves,
    sum_leaf_cotangents,
    sum_log_probabilities,
)
from choicec.compiler.runtime.jit import (
    jit_in_place,
    jit_internal,
)
from choicec.compiler.runtime.kernel_arguments import (
    Float32Tensor,
    FloatMatrix,
    FloatTensor,
    FloatVector,
    IntMatrix,
    IntVector,
)
from choicec.compiler.runtime.memory import (
    allocate_zeros,
    fill_zeros,
)
from choicec.compiler.runtime.tape_interpreter import OUT, Tape, run_backward, run_forward

FIRST_ROW, CHOSEN = range(2)


class MixedLogitArguments(NamedTuple):
    """Cases and rows are sorted by person."""

    person_starts: IntVector
    """The first case of each person, and then the case count."""
    cases: IntMatrix
    """Each case's `FIRST_ROW` and `CHOSEN` leaf, and then the row count."""
    weights: FloatVector
    slots: IntVector
    """The leaf of each row."""
    columns: FloatMatrix
    """The random coefficients' covariates, by [row, term]."""
    is_signed: IntVector
    tree: PackedTree
    offsets: Tape
    """The offsets that pooled params enter."""
    normals: Float32Tensor
    """[person and block, term, lane], with the draws' log weights as a last term."""
    sites: FloatTensor
    """These determine each person's proposal."""
    posterior: FloatTensor
    """Unless empty, receives the transformed draws and their posterior weights, as `normals`."""
    person_range: IntVector
    """The start and stop of the people to evaluate."""
    person_weights: FloatMatrix
    """Unless empty, one row of what multiplies each person's gradient."""
    pointwise: FloatMatrix
    """Unless empty, one row that receives each person's log-likelihood."""


@jit_in_place
def _compute_utilities(
    utility: Floats,
    slots: Ints,
    columns: Floats,
    deviations: Floats,
    value: Floats,
    leaf_count: int,
) -> None:
    for leaf in range(leaf_count if len(slots) < leaf_count else 0):
        for lane in range(value.shape[1]):
            value[leaf, lane] = UNAVAILABLE
    for row in range(len(slots)):
        slot, level = slots[row], utility[row]
        for lane in range(value.shape[1]):
            value[slot, lane] = level
        for term in range(len(deviations)):
            if columns[row, term] != 0:
                add_scaled_row(value, slot, columns[row, term], deviations, term)


@jit_in_place
def _evaluate_offsets(
    offsets: Tape,
    deviations: Floats,
    row_inputs: Floats,
    row: int,
    row_count: int,
    registers: Floats,
) -> None:
    """Run the tape `offsets` for one `row`. The result is the last lanes of `registers[0]`."""
    lane_count = deviations.shape[1]
    for term in range(len(deviations)):
        for lane in range(lane_count):
            registers[0, term * lane_count + lane] = deviations[term, lane]
    for index in range(len(row_inputs) // row_count):
        registers[0, deviations.size + index] = row_inputs[index * row_count + row]
    run_forward(offsets, registers, False)


@jit_in_place
def _differentiate_offsets(
    offsets: Tape,
    registers: Floats,
    row: int,
    row_count: int,
    deviation_adjoint: Floats,
    row_input_gradient: Floats,
) -> None:
    """Propagate the adjoints in `registers[3]` to `deviation_adjoint` and `row_input_gradient`."""
    run_backward(offsets, registers)
    lane_count = deviation_adjoint.shape[1]
    for term in range(len(deviation_adjoint)):
        for lane in range(lane_count):
            deviation_adjoint[term, lane] += registers[3, term * lane_count + lane]
    for index in range(len(row_input_gradient) // row_count):
        row_input_gradient[index * row_count + row] += registers[3, deviation_adjoint.size + index]


@jit_internal
def evaluate_mixed_logit_kernel(
    x: Floats, gradient: Floats, arguments: MixedLogitArguments
) -> float:
    """Return the simulated log-likelihood of the people in `arguments.person_range`."""
    person_starts, cases, weights = arguments.person_starts, arguments.cases, arguments.weights
    slots, columns, is_signed = arguments.slots, arguments.columns, arguments.is_signed
    normals, sites, posterior = arguments.normals, arguments.sites, arguments.posterior
    (starts, children, duplicate_leaves), offsets = arguments.tree, arguments.offsets
    first_person, stop_person = arguments.person_range[0], arguments.person_range[1]
    person_count, size, lane_count = len(person_starts) - 1, len(is_signed), normals.shape[2]
    block_count, nest_count = len(normals) // person_count, len(starts) - 1
    leaf_count = len(children) + 1 - nest_count
    means_start = len(slots) + leaf_count
    row_inputs_start, lambdas_start = means_start + person_count * size, len(x) - nest_count
    factor_start, row_count = lambdas_start - size * size, len(slots)
    row_inputs, row_input_gradient = (
        x[row_inputs_start:factor_start],
        gradient[row_inputs_start:factor_start],
    )
    has_offsets = len(offsets.instructions) > 0
    registers = allocate_zeros(
        (4, offsets.instructions[-1, OUT] + lane_count if has_offsets else 0)
    )
    result_start = registers.shape[1] - lane_count
    factor, lambdas = x[factor_start:lambdas_start].reshape(size, size), x[lambdas_start:]
    max_row_count = 0
    for person in range(first_person, stop_person):
        max_row_count = max(
            max_row_count,
            cases[person_starts[person + 1], FIRST_ROW] - cases[person_starts[person], FIRST_ROW],
        )
    work, scratch = (
        allocate_zeros((4, len(children) + 1, lane_count)),
        allocate_zeros((lane_count,)),
    )
    value, share, cotangent, adjoint = work[0], work[1], work[2], work[3]
    # A draw's weight is known only after all of a person's cases, so these are kept by lane.
    row_adjoint, leaf_adjoint, lambda_adjoint = (
        allocate_zeros((block_count, max_row_count, lane_count)),
        allocate_zeros((block_count, leaf_count, lane_count)),
        allocate_zeros((block_count, nest_count, lane_count)),
    )
    deviations, deviation_adjoint, draw_logp = (
        allocate_zeros((block_count, size, lane_count)),
        allocate_zeros((block_count, size, lane_count)),
        allocate_zeros((block_count, lane_count)),
    )
    scores, score_adjoint = (
        allocate_zeros((block_count, size, lane_count)),
        allocate_zeros((1, lane_count)),
    )
    proposal, proposal_adjoint = allocate_zeros((size + 2, size)), allocate_zeros((size + 1, size))
    fill_zeros(gradient)
    result = 0.0
    for person in range(first_person, stop_person):
        means, first = (
            x[means_start + person * size :][:size],
            cases[person_starts[person], FIRST_ROW],
        )
        for sums in (leaf_adjoint, lambda_adjoint, deviation_adjoint):
            fill_zeros(sums)
        fill_zeros(draw_logp)
        fill_zeros(proposal_adjoint)
        person_logp = fit_proposal(sites[person], factor, means, is_signed, proposal)
        for block in range(block_count):
            block_deviations, block_row_adjoint, block_deviation_adjoint = (
                deviations[block],
                row_adjoint[block],
                deviation_adjoint[block],
            )
            transform_draws(
                proposal, normals[person * block_count + block], scores[block], draw_logp[block]
            )
            compute_deviations(factor, scores[block], means, is_signed, block_deviations)
            for case in range(person_starts[person], person_starts[person + 1]):
                start, stop, chosen = (
                    cases[case, FIRST_ROW],
                    cases[case + 1, FIRST_ROW],
                    cases[case, CHOSEN],
                )
                _compute_utilities(
                    x[start:stop],
                    slots[start:stop],
                    columns[start:stop],
                    block_deviations,
                    value,
                    leaf_count,
                )
                for row in range(start, stop if has_offsets else start):
                    _evaluate_offsets(
                        offsets, block_deviations, row_inputs, row, row_count, registers
                    )
                    for lane in range(lane_count):
                        value[slots[row], lane] += registers[0, result_start + lane]
                for pair in range(0, len(duplicate_leaves), 2):
                    for lane in range(lane_count):
                        value[duplicate_leaves[pair + 1], lane] = value[
                            duplicate_leaves[pair], lane
                        ]
                for leaf in range(leaf_count if len(duplicate_leaves) else 0):
                    for lane in range(lane_count):
                        value[leaf, lane] += x[len(slots) + leaf]
                compute_conditional_shares(starts, children, lambdas, value, share, scratch)
                sum_log_probabilities(starts, children, value, adjoint)
                merge_duplicate_leaves(duplicate_leaves, adjoint)
                add_scaled_row(draw_logp, block, weights[case], adjoint, chosen)
                if not len(gradient):
                    continue
                for leaf in range(leaf_count):
                    for lane in range(lane_count):
                        cotangent[leaf, lane] = weights[case] * (leaf == chosen)
                split_duplicate_leaves(duplicate_leaves, adjoint, cotangent)
                sum_leaf_cotangents(starts, children, cotangent)
                backpropagate_tree(
                    starts,
                    children,
                    lambdas,
                    value,
                    share,
                    cotangent,
                    adjoint,
                    lambda_adjoint[block],
                )
                for leaf in range(leaf_count if len(duplicate_leaves) else 0):
                    add_scaled_row(leaf_adjoint[block], leaf, 1.0, adjoint, leaf)
                for pair in range(0, len(duplicate_leaves), 2):
                    add_scaled_row(
                        adjoint, duplicate_leaves[pair], 1.0, adjoint, duplicate_leaves[pair + 1]
                    )
                for row in range(start, stop):
                    for lane in range(lane_count):
                        block_row_adjoint[row - first, lane] = adjoint[slots[row], lane]
                    for term in range(size):
                        if columns[row, term] != 0:
                            add_scaled_row(
                                block_deviation_adjoint,
                                term,
                                columns[row, term],
                                block_row_adjoint,
                                row - first,
                            )
        person_logp += normalise_weights(draw_logp.reshape(draw_logp.size))
        result += person_logp
        if len(arguments.pointwise):
            arguments.pointwise[0, person] = person_logp
        person_weight = (
            arguments.person_weights[0, person] if len(arguments.person_weights) else 1.0
        )
        gradients = gradient[means_start + person * size :], gradient[factor_start:lambdas_start]
        for block in range(block_count):
            weight = draw_logp[block]
            for lane in range(lane_count if len(posterior) else 0):
                for term in range(size):
                    posterior[person * block_count + block, term, lane] = scores[block, term, lane]
                posterior[person * block_count + block, size, lane] = weight[lane]
            if not len(gradient):
                continue
            for lane in range(lane_count):
                weight[lane] *= person_weight
            for row in range(first, cases[person_starts[person + 1], FIRST_ROW]):
                gradient[row] += compute_weighted_sum(weight, row_adjoint[block], row - first)
            for leaf in range(leaf_count):
                gradient[len(slots) + leaf] += compute_weighted_sum(
                    weight, leaf_adjoint[block], leaf
                )
            for nest in range(nest_count - 1):
                gradient[lambdas_start + nest] += compute_weighted_sum(
                    weight, lambda_adjoint[block], nest
                )
            for term in range(size):
                for lane in range(lane_count):
                    deviation_adjoint[block, term, lane] *= weight[lane]
            for row in range(
                first, cases[person_starts[person + 1], FIRST_ROW] if has_offsets else first
            ):
                _evaluate_offsets(offsets, deviations[block], row_inputs, row, row_count, registers)
                fill_zeros(registers[3])
                for lane in range(lane_count):
                    registers[3, result_start + lane] = (
                        weight[lane] * row_adjoint[block, row - first, lane]
                    )
                _differentiate_offsets(
                    offsets, registers, row, row_count, deviation_adjoint[block], row_input_gradient
                )
            backpropagate_deviations(
                deviation_adjoint[block],
                deviations[block],
                scores[block],
                means,
                is_signed,
                gradients,
            )
            draws = normals[person * block_count + block]
            backpropagate_scores(
                factor,
                deviation_adjoint[block],
                weight,
                scores[block],
                draws,
                score_adjoint,
                proposal_adjoint,
            )
        if len(gradient):
            differentiate_proposal(
                sites[person],
                factor,
                means,
                is_signed,
                proposal,
                proposal_adjoint,
                person_weight,
                gradients,
            )
    return result
