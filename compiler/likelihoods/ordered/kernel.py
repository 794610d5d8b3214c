"""The ordered response kernel.

`x` holds the coefficients, and then the bounds of the levels: `-UNBOUNDED`, the cutpoints and
`UNBOUNDED`.
"""

from typing import NamedTuple

from choicec.compiler.arrays import Floats
from choicec.compiler.likelihoods.log_densities import log_normal_cdf
from choicec.compiler.runtime.jit import jit_internal, jit_scalar
from choicec.compiler.runtime.kernel_arguments import FloatMatrix, IntMatrix
from choicec.compiler.runtime.linear_predictor import (
    PackedPredictor,
    add_predictor,
    backpropagate_predictor,
    gather_coefficients,
    is_run_start,
    scatter_gradient,
)
from choicec.compiler.runtime.memory import allocate_zeros, fill_zeros
from choicec.compiler.runtime.special_functions import exp, log1p, softplus

UNBOUNDED = 1e100


class OrderedArguments(NamedTuple):
    """Matrices are [block, lane]."""

    predictor: PackedPredictor
    codes: IntMatrix
    weights: FloatMatrix
    level_count: int
    is_probit: bool
    pointwise: FloatMatrix
    """Unless empty, receives each row's unweighted log probability."""


@jit_scalar
def _compute_logit_terms(lower: float, upper: float) -> tuple[float, float, float]:
    """Return log(F(upper) - F(lower)), and its derivatives in `lower` and `upper`."""
    (below, below_slope), (above, above_slope) = softplus(lower), softplus(-upper)
    ratio = exp(lower - upper)
    slope = ratio / (1 - ratio)
    return log1p(-ratio) - below - above, -below_slope - slope, above_slope + slope


@jit_scalar
def _compute_probit_terms(lower: float, upper: float) -> tuple[float, float, float]:
    """As `_compute_logit_terms`. It reflects the interval into the left tail, which is accurate."""
    is_reflected = lower + upper > 0
    far, far_slope = log_normal_cdf(-upper if is_reflected else lower)
    near, near_slope = log_normal_cdf(-lower if is_reflected else upper)
    ratio = exp(far - near)
    by_far, by_near = -far_slope * ratio / (1 - ratio), near_slope / (1 - ratio)
    value = near + log1p(-ratio)
    return (value, -by_near, -by_far) if is_reflected else (value, by_far, by_near)


@jit_internal
def evaluate_ordered_kernel(x: Floats, gradient: Floats, arguments: OrderedArguments) -> float:
    columns, indexes, entries = arguments.predictor
    lane_count, first_bound = columns.shape[2], len(x) - arguments.level_count - 1
    work = allocate_zeros((4, lane_count))
    eta, lower, upper, logp = work[:1], work[1], work[2], work[3]
    index_workspace = allocate_zeros((2, indexes.shape[1], lane_count))
    gathered, gathered_gradient = index_workspace[0], index_workspace[1]
    fill_zeros(gradient)
    value = 0.0
    for block in range(len(columns)):
        codes, weights = arguments.codes[block], arguments.weights[block]
        fill_zeros(eta)
        if is_run_start(indexes, block):
            gather_coefficients(x, indexes[block], gathered)
        add_predictor(x, columns[block], gathered, entries, eta)
        for lane in range(lane_count):
            lower[lane] = x[first_bound + codes[lane]] - eta[0, lane]
            upper[lane] = x[first_bound + codes[lane] + 1] - eta[0, lane]
        # From here, `lower` and `upper` hold the derivatives in them.
        if arguments.is_probit:
            for lane in range(lane_count):
                logp[lane], lower[lane], upper[lane] = _compute_probit_terms(
                    lower[lane], upper[lane]
                )
        else:
            for lane in range(lane_count):
                logp[lane], lower[lane], upper[lane] = _compute_logit_terms(
                    lower[lane], upper[lane]
                )
        for lane in range(lane_count):
            value += weights[lane] * logp[lane]
            eta[0, lane] = -weights[lane] * (lower[lane] + upper[lane])
        if len(arguments.pointwise):
            for lane in range(lane_count):
                arguments.pointwise[block, lane] = logp[lane]
        if len(gradient):
            for lane in range(lane_count):
                gradient[first_bound + codes[lane]] += weights[lane] * lower[lane]
                gradient[first_bound + codes[lane] + 1] += weights[lane] * upper[lane]
            backpropagate_predictor(gradient, columns[block], gathered_gradient, entries, eta)
            if is_run_start(indexes, block + 1):
                scatter_gradient(gradient, indexes[block], gathered_gradient)
    return value
