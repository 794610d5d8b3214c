"""Maps one person's fixed draws to random coefficients and weights, forwards and backwards.

Draws are the lanes, which are the last axis of every matrix.
"""

import math

from choicec.compiler.arrays import Array, Floats, Ints
from choicec.compiler.runtime.jit import jit_in_place
from choicec.compiler.runtime.memory import fill_zeros
from choicec.compiler.runtime.special_functions import exp


@jit_in_place
def add_scaled_row(target: Floats, row: int, factor: float, source: Array, source_row: int) -> None:
    for lane in range(target.shape[1]):
        target[row, lane] += factor * source[source_row, lane]


@jit_in_place
def compute_weighted_sum(weights: Floats, values: Floats, row: int) -> float:
    total = 0.0
    for lane in range(len(weights)):
        total += weights[lane] * values[row, lane]
    return total


@jit_in_place
def compute_deviations(
    factor: Floats, normals: Array, means: Floats, is_signed: Ints, out: Floats
) -> None:
    """Write each random coefficient minus its mean to `out`.

    A sign-constrained coefficient is its mean times a lognormal.
    """
    fill_zeros(out)
    for term in range(len(out)):
        for inner in range(term + 1):
            if factor[term, inner] != 0:
                add_scaled_row(out, term, factor[term, inner], normals, inner)
        if is_signed[term]:
            for lane in range(out.shape[1]):
                out[term, lane] = means[term] * (exp(out[term, lane]) - 1)


@jit_in_place
def transform_draws(proposal: Floats, draws: Array, scores: Floats, log_weights: Floats) -> None:
    """Set `scores` to a + B times `draws`, and `log_weights` to their log importance weights."""
    size, lane_count = scores.shape
    for lane in range(lane_count):
        log_weights[lane] = draws[size, lane]
    for term in range(size):
        centre = proposal[size, term]
        for lane in range(lane_count):
            scores[term, lane] = centre
        for inner in range(term, size):
            add_scaled_row(scores, term, proposal[term, inner], draws, inner)
        for lane in range(lane_count):
            log_weights[lane] -= 0.5 * scores[term, lane] * scores[term, lane]


@jit_in_place
def backpropagate_scores(
    factor: Floats,
    deviation_adjoint: Floats,
    weight: Floats,
    scores: Floats,
    draws: Array,
    score_adjoint: Floats,
    proposal_adjoint: Floats,
) -> None:
    """Add the adjoints of `transform_draws` to `proposal_adjoint`.

    `score_adjoint` is a scratch row.
    """
    size, lane_count = scores.shape
    for term in range(size):
        for lane in range(lane_count):
            score_adjoint[0, lane] = -weight[lane] * scores[term, lane]
        for outer in range(term, size):
            if factor[outer, term] != 0:
                add_scaled_row(score_adjoint, 0, factor[outer, term], deviation_adjoint, outer)
        total = 0.0
        for lane in range(lane_count):
            total += score_adjoint[0, lane]
        proposal_adjoint[size, term] += total
        for inner in range(term, size):
            proposal_adjoint[term, inner] += compute_weighted_sum(score_adjoint[0], draws, inner)


@jit_in_place
def normalise_weights(values: Floats) -> float:
    """Replace the log-likelihoods in `values` with weights that sum to 1, and return the log of
    the mean likelihood.
    """
    max_value, total = -math.inf, 0.0
    for draw in range(len(values)):
        max_value = values[draw] if values[draw] > max_value else max_value
    for draw in range(len(values)):
        values[draw] = exp(values[draw] - max_value)
        total += values[draw]
    for draw in range(len(values)):
        values[draw] /= total
    return max_value + math.log(total / len(values))


@jit_in_place
def backpropagate_deviations(
    deviation_adjoint: Floats,
    deviations: Floats,
    normals: Array,
    means: Floats,
    is_signed: Ints,
    gradients: tuple[Floats, Floats],
) -> None:
    mean_gradient, factor_gradient = gradients
    for term in range(len(is_signed)):
        if is_signed[term] and means[term] != 0:
            mean_gradient[term] += (
                compute_weighted_sum(deviation_adjoint[term], deviations, term) / means[term]
            )
            for lane in range(deviation_adjoint.shape[1]):
                deviation_adjoint[term, lane] *= deviations[term, lane] + means[term]
        for inner in range(term + 1):
            factor_gradient[term * len(is_signed) + inner] += compute_weighted_sum(
                deviation_adjoint[term], normals, inner
            )
