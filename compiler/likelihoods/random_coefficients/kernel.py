"""The log density of observed shares, given normal demand shocks, and its gradient.

For each market it is the normal density of `delta - mean utility`, divided by the determinant of
d(log(shares / outside share)) / d(delta). Without random coefficients or nests, that is 1.
"""

import math
from typing import NamedTuple

import numpy as np

from choicec.compiler.arrays import Floats
from choicec.compiler.likelihoods.random_coefficients.shares_kernel import (
    Choices,
    Markets,
    apply_jacobian,
    compute_dot_product,
    invert_market,
    prepare_choices,
    solve_in_place,
    sum_by_nest,
)
from choicec.compiler.runtime.jit import jit_internal
from choicec.compiler.runtime.kernel_arguments import FloatVector
from choicec.compiler.runtime.special_functions import log

_ROOT_TAU = math.sqrt(math.tau)


class ShareDensityArguments(NamedTuple):
    markets: Markets
    log_shares: FloatVector
    weights: FloatVector
    """By row, and constant within a market."""
    pointwise: FloatVector
    """Receives each row's log density unless it is empty. A market's rows share its Jacobian."""


@jit_internal
def _differentiate_log_determinant(
    choices: Choices, inverse: Floats, lambda_gradient: Floats
) -> Floats:
    """Return each consumer's derivative in utilities of trace(`inverse` @ that consumer's share
    Jacobian), and write the weighted sum of its direct derivatives to `lambda_gradient`.
    """
    _, weights, nests, lambdas, shares, within, _ = choices
    adjoint, within_adjoint = np.zeros(shares.shape), np.zeros(shares.shape)
    lambda_gradient[:] = 0.0
    for j in range(len(shares)):
        scale, direct = 1 / lambdas[nests[j]], 0.0
        for k in range(len(shares)):
            entry = inverse[j, k]
            for i in range(len(weights)):
                adjoint[j, i] -= 2 * entry * shares[k, i]
            if nests[k] == nests[j] and nests[j] < len(lambdas) - 1:
                for i in range(len(weights)):
                    within_adjoint[j, i] += entry * within[k, i]
        for i in range(len(weights)):
            direct += weights[i] * shares[j, i] * (within_adjoint[j, i] - inverse[j, j])
            within_adjoint[j, i] *= (1 - scale) * shares[j, i]
            adjoint[j, i] = shares[j, i] * (adjoint[j, i] + scale * inverse[j, j])
            adjoint[j, i] += within_adjoint[j, i]
        lambda_gradient[nests[j]] += direct * scale**2
    apply_jacobian(choices, adjoint)
    sums = sum_by_nest(choices, within_adjoint)
    for j in range(len(shares)):
        nest = nests[j]
        for i in range(len(weights)):
            adjoint[j, i] += (within_adjoint[j, i] - within[j, i] * sums[nest, i]) / lambdas[nest]
    return adjoint


@jit_internal
def _add_taste_gradient(
    markets: Markets,
    market: int,
    choices: Choices,
    factor: Floats,
    delta_gradient: Floats,
    weight: float,
    gradient: Floats,
) -> None:
    """Add to `gradient` that of one market in the loadings and lambdas, with shares held fixed.

    `delta_gradient` is that of the normal density, and is overwritten.
    """
    first, traits = markets.starts[market], markets.traits[markets.populations[market]]
    weights, (size, count) = choices.weights, choices.mu.shape
    inverse, lambda_gradient = np.zeros((size, size)), np.empty(len(choices.lambdas))
    for j in range(size):
        inverse[j, j] = 1.0
        solve_in_place(factor, inverse[j])
    adjoint = _differentiate_log_determinant(choices, inverse, lambda_gradient)
    for j in range(size):
        delta_gradient[j] -= compute_dot_product(weights, adjoint[j], count)
    solve_in_place(factor, delta_gradient)
    implicit = np.empty((size, count))
    for j in range(size):
        for i in range(count):
            implicit[j, i] = choices.shares[j, i] * delta_gradient[j]
    apply_jacobian(choices, implicit)
    for j in range(size):
        for i in range(count):
            adjoint[j, i] = weights[i] * (adjoint[j, i] + implicit[j, i])
        for p in range(len(traits)):
            slope = compute_dot_product(adjoint[j], traits[p], count)
            gradient[p] -= weight * markets.characteristics[first + j, p] * slope
        if choices.nests[j] < len(lambda_gradient) - 1:
            slope = 0.0
            for i in range(count):
                slope += adjoint[j, i] * log(choices.within[j, i] + 1e-300)
            lambda_gradient[choices.nests[j]] -= slope
    for nest in range(len(lambda_gradient) - 1):
        gradient[len(traits) + nest] -= weight * lambda_gradient[nest]


@jit_internal
def evaluate_share_density(x: Floats, gradient: Floats, arguments: ShareDensityArguments) -> float:
    """`x` holds the mean utility of each row, sigma, the loadings and the lambdas.

    The value is minus infinity if an inversion does not converge.
    """
    markets, log_shares, weights, pointwise = arguments
    row_count, loading_count = markets.characteristics.shape
    sigma, total = x[row_count], 0.0
    loadings = x[row_count + 1 : row_count + 1 + loading_count]
    lambdas = x[row_count + 1 + loading_count :]
    gradient[:] = 0.0
    for market in range(len(markets.populations)):
        first, last = markets.starts[market], markets.starts[market + 1]
        size, choices = last - first, prepare_choices(markets, market, loadings, lambdas)
        delta, factor = np.empty(size), np.empty((size, size))
        if not size:
            continue
        if not invert_market(choices, log_shares[first:last], delta, factor):
            pointwise[:] = -math.inf
            return -math.inf
        log_determinant, outside, weight = 0.0, 1.0, weights[first]
        for j in range(size):
            log_determinant += 2 * math.log(factor[j, j]) - log_shares[first + j]
            outside -= math.exp(log_shares[first + j])
        level = (math.log(outside) - log_determinant) / size - math.log(sigma * _ROOT_TAU)
        for j in range(size):
            z = (delta[j] - x[first + j]) / sigma
            total += weight * (level - z * z / 2)
            delta[j] = -z / sigma
            if len(pointwise):
                pointwise[first + j] = level - z * z / 2
            if len(gradient):
                gradient[first + j] = weight * z / sigma
                gradient[row_count] += weight * (z * z - 1) / sigma
        if len(gradient):
            tail = gradient[row_count + 1 :]
            _add_taste_gradient(markets, market, choices, factor, delta, weight, tail)
    return total
