"""The nested logit kernel, for choices or sales.

`x` holds the coefficients, a lambda for each nest, and then `EXTRA_INPUT_COUNT` scalars. The
predictor has a row for each node, and one more for the log of the market's total units.
"""

from typing import NamedTuple

from choicec.compiler.arrays import Floats
from choicec.compiler.likelihoods.log_densities import compute_negative_binomial_terms
from choicec.compiler.likelihoods.nested_logit.tree_kernel import (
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
    FloatMatrix,
    FloatTensor,
)
from choicec.compiler.runtime.linear_predictor import (
    PackedPredictor,
    add_predictor,
    backpropagate_predictor,
    gather_coefficients,
    is_run_start,
    scatter_gradient,
)
from choicec.compiler.runtime.memory import (
    allocate_zeros,
    fill_zeros,
)
from choicec.compiler.runtime.special_functions import exp, log_rising_factorial

EXTRA_INPUT_COUNT = 3
CONCENTRATION, TOTAL_ALPHA, INCLUSIVE_VALUE = range(-EXTRA_INPUT_COUNT, 0)
POWER = CONCENTRATION
"""A multinomial has no concentration, so that input holds its tempering power."""


class NestedLogitArguments(NamedTuple):
    """Matrices are [block, lane], and tensors are [block, row, lane]."""

    predictor: PackedPredictor
    tree: PackedTree
    is_overdispersed: bool
    concentration_lookup: int
    """The row of the predictor's indexes that gathers the concentration; -1 if it is common."""
    has_total: bool
    counts: FloatTensor
    weights: FloatMatrix
    pointwise: FloatMatrix
    """Unless empty, receives each case's unweighted log-likelihood."""
    predictions: FloatTensor
    """Unless empty, receives the leaves' probabilities, the root's value and the total's
    predictor, and no likelihood is computed."""


class _Workspace(NamedTuple):
    by_node: Floats
    by_index: Floats
    by_lane: Floats
    lambda_gradient: Floats
    extra_gradient: Floats


@jit_in_place
def _add_multinomial_logp(counts: Floats, log_p: Floats, power: float, out: Floats) -> None:
    """Add the log of the multinomial likelihood, raised to the constant `power`, to `out`."""
    for leaf in range(len(counts)):
        for lane in range(len(out)):
            out[lane] += power * counts[leaf, lane] * log_p[leaf, lane]


@jit_in_place
def _set_multinomial_cotangents(
    counts: Floats, power: float, weights: Floats, cotangent: Floats
) -> None:
    for leaf in range(len(counts)):
        for lane in range(len(weights)):
            cotangent[leaf, lane] = power * counts[leaf, lane] * weights[lane]


@jit_in_place
def _add_dirichlet_multinomial_logp(
    counts: Floats,
    totals: Floats,
    log_p: Floats,
    concentration: Floats,
    weights: Floats,
    cotangent: Floats,
    out: Floats,
    concentration_gradient: Floats,
) -> None:
    """Add the Dirichlet-multinomial log-likelihood to `out`, and its derivative in each lane's
    `concentration` to `concentration_gradient`.
    """
    for leaf in range(len(counts)):
        for lane in range(len(out)):
            # The floor keeps an unavailable leaf finite; its count is 0, so it contributes 0.
            alpha = concentration[lane] * exp(log_p[leaf, lane]) + 1e-100
            value, derivative = log_rising_factorial(alpha, counts[leaf, lane])
            has_count = counts[leaf, lane] > 0
            out[lane] += value if has_count else 0.0
            cotangent[leaf, lane] = alpha * derivative * weights[lane] if has_count else 0.0
    for leaf in range(len(counts)):
        for lane in range(len(out)):
            concentration_gradient[lane] += cotangent[leaf, lane] / concentration[lane]
    for lane in range(len(out)):
        value, derivative = log_rising_factorial(concentration[lane], totals[lane])
        out[lane] -= value
        concentration_gradient[lane] -= derivative * weights[lane]


@jit_in_place
def _add_total_logp(
    x: Floats,
    totals: Floats,
    weights: Floats,
    value: Floats,
    adjoint: Floats,
    out: Floats,
    extra_gradient: Floats,
) -> None:
    alpha, link = x[TOTAL_ALPHA], x[INCLUSIVE_VALUE]
    root, total_row = len(value) - 2, len(value) - 1
    for lane in range(len(out)):
        terms = compute_negative_binomial_terms(
            totals[lane], value[total_row, lane] + link * value[root, lane], alpha
        )
        out[lane] += terms[0]
        adjoint[total_row, lane] = terms[1] * weights[lane]
        adjoint[root, lane] = terms[1] * weights[lane] * link
        extra_gradient[TOTAL_ALPHA] += terms[2] * weights[lane]
        extra_gradient[INCLUSIVE_VALUE] += terms[1] * weights[lane] * value[root, lane]


@jit_internal
def evaluate_nested_logit_kernel(
    x: Floats, gradient: Floats, arguments: NestedLogitArguments
) -> float:
    lane_count = arguments.counts.shape[2]
    workspace = _Workspace(
        by_node=allocate_zeros((4, len(arguments.tree.children) + 2, lane_count)),
        by_index=allocate_zeros((2, arguments.predictor.indexes.shape[1], lane_count)),
        by_lane=allocate_zeros((5, lane_count)),
        lambda_gradient=allocate_zeros((len(arguments.tree.starts) - 1, lane_count)),
        extra_gradient=allocate_zeros((EXTRA_INPUT_COUNT,)),
    )
    return _evaluate_blocks(x, gradient, arguments, workspace)


@jit_in_place
def _evaluate_blocks(
    x: Floats, gradient: Floats, arguments: NestedLogitArguments, workspace: _Workspace
) -> float:
    columns, indexes, entries = arguments.predictor
    starts, children, duplicate_leaves = arguments.tree
    counts, weights = arguments.counts, arguments.weights
    pointwise, predictions = arguments.pointwise, arguments.predictions
    leaf_count, lane_count = counts.shape[1:]
    nest_count, root = len(starts) - 1, len(children)
    overdispersed, has_total = arguments.is_overdispersed, arguments.has_total
    first_lambda = len(x) - EXTRA_INPUT_COUNT - nest_count
    lambdas = x[first_lambda:-EXTRA_INPUT_COUNT]
    by_node, by_index, by_lane, lambda_gradient, extra_gradient = workspace
    value, share, cotangent, adjoint = by_node[0], by_node[1], by_node[2], by_node[3]
    scratch, totals, case_value = by_lane[0], by_lane[1], by_lane[2]
    gathered, gathered_gradient = by_index[0], by_index[1]
    lookup = arguments.concentration_lookup
    concentration = by_lane[3] if lookup < 0 else gathered[lookup]
    concentration_gradient = by_lane[4] if lookup < 0 else gathered_gradient[lookup]
    for lane in range(lane_count):
        by_lane[3, lane] = x[CONCENTRATION]
    fill_zeros(gradient)
    result = 0.0
    for block in range(len(columns)):
        block_counts, weight = counts[block], weights[block]
        fill_zeros(value)
        fill_zeros(case_value)
        if is_run_start(indexes, block):
            gather_coefficients(x, indexes[block], gathered)
        add_predictor(x, columns[block], gathered, entries, value)
        compute_conditional_shares(starts, children, lambdas, value, share, scratch)
        log_p = adjoint
        sum_log_probabilities(starts, children, value, log_p)
        merge_duplicate_leaves(duplicate_leaves, log_p)
        if len(predictions):
            for leaf in range(leaf_count):
                for lane in range(lane_count):
                    predictions[block, leaf, lane] = exp(log_p[leaf, lane])
            for lane in range(lane_count):
                predictions[block, leaf_count, lane] = value[root, lane]
                predictions[block, leaf_count + 1, lane] = value[root + 1, lane]
            continue
        if overdispersed or has_total:
            fill_zeros(totals)
            for leaf in range(leaf_count):
                for lane in range(lane_count):
                    totals[lane] += block_counts[leaf, lane]
        if overdispersed:
            _add_dirichlet_multinomial_logp(
                block_counts,
                totals,
                log_p,
                concentration,
                weight,
                cotangent,
                case_value,
                concentration_gradient,
            )
        else:
            _add_multinomial_logp(block_counts, log_p, x[POWER], case_value)
            if len(gradient):
                _set_multinomial_cotangents(block_counts, x[POWER], weight, cotangent)
        if has_total:  # Otherwise the root's adjoint is 0, from `sum_log_probabilities`.
            _add_total_logp(x, totals, weight, value, adjoint, case_value, extra_gradient)
        for lane in range(lane_count):
            result += weight[lane] * case_value[lane]
        if len(pointwise):
            for lane in range(lane_count):
                pointwise[block, lane] = case_value[lane]
        if len(gradient):
            split_duplicate_leaves(duplicate_leaves, log_p, cotangent)
            sum_leaf_cotangents(starts, children, cotangent)
            backpropagate_tree(
                starts, children, lambdas, value, share, cotangent, adjoint, lambda_gradient
            )
            backpropagate_predictor(gradient, columns[block], gathered_gradient, entries, adjoint)
            if is_run_start(indexes, block + 1):
                scatter_gradient(gradient, indexes[block], gathered_gradient)
    if len(gradient):
        for nest in range(nest_count - 1):
            for lane in range(lane_count):
                gradient[first_lambda + nest] += lambda_gradient[nest, lane]
        for lane in range(lane_count):
            extra_gradient[CONCENTRATION] += by_lane[4, lane]
        for extra in range(-EXTRA_INPUT_COUNT, 0):
            gradient[extra] = extra_gradient[extra]
    return result
