"""Consumers' choice probabilities in a market, their derivatives, and the inversion of shares.

Consumer i's utility of product j is `delta[j] + mu[j, i]`, and the outside good's is 0. Matrices
are by [product, consumer].
"""

import math
from typing import NamedTuple

import numpy as np

from choicec.compiler.arrays import Floats, Ints
from choicec.compiler.runtime.jit import jit_cached, jit_internal
from choicec.compiler.runtime.kernel_arguments import (
    FloatMatrix,
    FloatTensor,
    FloatVector,
    IntVector,
)
from choicec.compiler.runtime.special_functions import exp, log

_TOLERANCE = 1e-12
"""On the largest error in a log share, times the smallest lambda."""
_MAX_ITERATIONS = 1000
_MAX_STEP = 10.0
_MIN_STEP_FRACTION = 1e-4
_POTENTIAL_ROUNDING = 1e-13
_RIDGE = 1e-13
"""Keeps the Jacobian regular where each consumer's choice is certain."""
_TINY = 1e-300


class Markets(NamedTuple):
    """The inside rows. `mu[j, i]` is the sum of loadings * characteristics[j] * traits[:, i]."""

    starts: IntVector
    """Each market's first row, and then the end of the last."""
    populations: IntVector
    """By market, the index of its consumers in `traits` and `weights`."""
    nests: IntVector
    """By row, an index of the lambdas. Products in no nest share one whose lambda is 1."""
    characteristics: FloatMatrix
    """By [row, loading]."""
    traits: FloatTensor
    """By [population, loading, consumer]: a taste shock or a demographic."""
    weights: FloatMatrix
    """By [population, consumer]."""


class Choices(NamedTuple):
    """One market's probabilities, and what they were computed from."""

    mu: FloatMatrix
    weights: FloatVector
    nests: IntVector
    lambdas: FloatVector
    shares: FloatMatrix
    within: FloatMatrix
    """Conditional on the product's nest."""
    inclusive_values: FloatVector


@jit_internal
def prepare_choices(markets: Markets, market: int, loadings: Floats, lambdas: Floats) -> Choices:
    first, last = markets.starts[market], markets.starts[market + 1]
    traits = markets.traits[markets.populations[market]]
    weights = markets.weights[markets.populations[market]]
    shape = last - first, len(weights)
    mu = np.zeros(shape)
    for j in range(shape[0]):
        for p in range(len(loadings)):
            slope = loadings[p] * markets.characteristics[first + j, p]
            for i in range(shape[1]):
                mu[j, i] += slope * traits[p, i]
    nests = markets.nests[first:last]
    return Choices(
        mu, weights, nests, lambdas, np.empty(shape), np.empty(shape), np.empty(shape[1])
    )


@jit_internal
def update_choices(choices: Choices, delta: Floats) -> None:
    mu, _, nests, lambdas, shares, within, inclusive = choices
    product_count, consumer_count = mu.shape
    levels = np.full((len(lambdas), consumer_count), -1 / _TINY)
    sums, total = np.full(levels.shape, _TINY), np.empty(consumer_count)
    for j in range(product_count):
        nest, mean = nests[j], delta[j]
        for i in range(consumer_count):
            levels[nest, i] = max(levels[nest, i], mean + mu[j, i])
    for j in range(product_count):
        nest, mean, scale = nests[j], delta[j], 1 / lambdas[nests[j]]
        for i in range(consumer_count):
            within[j, i] = exp((mean + mu[j, i] - levels[nest, i]) * scale)
        for i in range(consumer_count):
            sums[nest, i] += within[j, i]
    inclusive[:] = 0.0
    for nest in range(len(lambdas)):
        for i in range(consumer_count):
            levels[nest, i] += lambdas[nest] * log(sums[nest, i])
            inclusive[i] = max(inclusive[i], levels[nest, i])
    for i in range(consumer_count):
        total[i] = exp(-inclusive[i])
    for nest in range(len(lambdas)):
        for i in range(consumer_count):
            levels[nest, i] = exp(levels[nest, i] - inclusive[i])
            total[i] += levels[nest, i]
            sums[nest, i] = 1 / sums[nest, i]
    for i in range(consumer_count):
        inclusive[i] += log(total[i])
        total[i] = 1 / total[i]
    for j in range(product_count):
        nest = nests[j]
        for i in range(consumer_count):
            within[j, i] *= sums[nest, i]
            shares[j, i] = within[j, i] * levels[nest, i] * total[i]


@jit_internal
def sum_by_nest(choices: Choices, values: Floats) -> Floats:
    sums = np.zeros((len(choices.lambdas), values.shape[1]))
    for j in range(len(values)):
        nest = choices.nests[j]
        for i in range(values.shape[1]):
            sums[nest, i] += values[j, i]
    return sums


@jit_internal
def apply_jacobian(choices: Choices, values: Floats) -> None:
    """Replace `values`, which are shares times changes in utility, by the changes in shares.

    The Jacobian is symmetric, so this also maps adjoints of log shares to those of utilities.
    """
    sums, total = sum_by_nest(choices, values), np.zeros(values.shape[1])
    for nest in range(len(sums)):
        for i in range(len(total)):
            total[i] += sums[nest, i]
    for j in range(len(values)):
        nest = choices.nests[j]
        scale = 1 / choices.lambdas[nest]
        for i in range(len(total)):
            values[j, i] = (
                values[j, i] * scale
                + (1 - scale) * choices.within[j, i] * sums[nest, i]
                - choices.shares[j, i] * total[i]
            )


@jit_internal
def compute_dot_product(first: Floats, second: Floats, length: int) -> float:
    total = 0.0
    for i in range(length):
        total += first[i] * second[i]
    return total


@jit_internal
def factorize_jacobian(choices: Choices, factor: Floats) -> bool:
    """Write the Cholesky factor of d(market shares) / d(delta). Returns False if it is singular."""
    _, weights, nests, lambdas, shares, within, _ = choices
    count, weighted = len(weights), np.empty(len(weights))
    for j in range(len(shares)):
        scale = 1 / lambdas[nests[j]]
        for i in range(count):
            weighted[i] = weights[i] * shares[j, i]
        for k in range(j + 1):
            entry = 0.0
            for i in range(count):
                entry -= weighted[i] * shares[k, i]
            if scale != 1 and nests[k] == nests[j]:
                entry += (1 - scale) * compute_dot_product(weighted, within[k], count)
            for m in range(k):
                entry -= factor[j, m] * factor[k, m]
            if k < j:
                factor[j, k] = entry / factor[k, k]
                continue
            entry += (1 + _RIDGE) * scale * compute_dot_product(weights, shares[j], count)
            if not entry > 0:
                return False
            factor[j, j] = math.sqrt(entry)
    return True


@jit_internal
def solve_in_place(factor: Floats, values: Floats) -> None:
    for j in range(len(values)):
        values[j] = (values[j] - compute_dot_product(factor[j], values, j)) / factor[j, j]
    for j in range(len(values) - 1, -1, -1):
        values[j] /= factor[j, j]
        for k in range(j):
            values[k] -= factor[j, k] * values[j]


@jit_internal
def _start_inversion(choices: Choices, log_shares: Floats, delta: Floats) -> None:
    """Write the nested logit's closed form, less the mean of `mu`."""
    nest_shares, outside = np.zeros(len(choices.lambdas)), 1.0
    for j in range(len(delta)):
        nest_shares[choices.nests[j]] += math.exp(log_shares[j])
        outside -= math.exp(log_shares[j])
    for j in range(len(delta)):
        nest = choices.nests[j]
        log_within = log_shares[j] - math.log(nest_shares[nest])
        delta[j] = log_shares[j] - math.log(outside) - (1 - choices.lambdas[nest]) * log_within
        delta[j] -= compute_dot_product(choices.weights, choices.mu[j], len(choices.weights))


@jit_internal
def _compute_newton_step(
    factor: Floats, observed: Floats, predicted: Floats, errors: Floats, step: Floats
) -> None:
    """Write Newton's step for the log shares, or for the shares if that one would not descend."""
    for j in range(len(step)):
        step[j] = predicted[j] * errors[j]
    solve_in_place(factor, step)
    descent, largest = 0.0, _MAX_STEP
    for j in range(len(step)):
        descent += step[j] * (observed[j] - predicted[j])
    if not descent > 0:
        for j in range(len(step)):
            step[j] = observed[j] - predicted[j]
        solve_in_place(factor, step)
    for j in range(len(step)):
        largest = max(largest, abs(step[j]))
    for j in range(len(step)):
        step[j] *= _MAX_STEP / largest


@jit_internal
def invert_market(choices: Choices, log_shares: Floats, delta: Floats, factor: Floats) -> bool:
    """Solve for the `delta` that gives `log_shares`, and leave `choices` and `factor` there.

    It minimises a convex potential, the mean inclusive value less `shares @ delta`. Newton steps
    are halved until they lower that, and give way to Berry's contraction if none does. Returns
    False unless the error falls below the tolerance.
    """
    size, weights, damping = len(delta), choices.weights, 1.0
    for value in choices.lambdas:
        damping = min(damping, value)
    origin, step, errors = np.empty(size), np.empty(size), np.empty(size)
    origin_errors, predicted, observed = np.empty(size), np.empty(size), np.empty(size)
    origin_norm, origin_potential, fraction = math.inf, math.inf, 0.0
    for j in range(size):
        observed[j] = math.exp(log_shares[j])
    _start_inversion(choices, log_shares, delta)
    for _ in range(_MAX_ITERATIONS):
        update_choices(choices, delta)
        inclusive = compute_dot_product(weights, choices.inclusive_values, len(weights))
        norm, potential = 0.0, inclusive - compute_dot_product(observed, delta, size)
        if not math.isfinite(potential):
            return False
        for j in range(size):
            predicted[j] = max(compute_dot_product(weights, choices.shares[j], len(weights)), _TINY)
            errors[j] = log_shares[j] - math.log(predicted[j])
            norm = max(norm, abs(errors[j]))
        # Near the solution, only `norm` changes by more than rounding error.
        is_level = abs(potential - origin_potential) < _POTENTIAL_ROUNDING * (1 + inclusive)
        if fraction and not (norm < origin_norm if is_level else potential < origin_potential):
            fraction = fraction / 2 if fraction > _MIN_STEP_FRACTION else 0.0
        else:
            is_regular = factorize_jacobian(choices, factor)
            if norm * damping < _TOLERANCE:
                return is_regular
            origin_norm, origin_potential, fraction = norm, potential, 1.0 * is_regular
            for j in range(size):
                origin[j], origin_errors[j] = delta[j], errors[j]
            if is_regular:
                _compute_newton_step(factor, observed, predicted, errors, step)
        for j in range(size):
            delta[j] = origin[j] + (fraction * step[j] if fraction else damping * origin_errors[j])
    return False


@jit_internal
def _differentiate_delta(
    markets: Markets, market: int, choices: Choices, factor: Floats, jacobian: Floats
) -> None:
    """Write d(delta) / d(loadings, then lambdas), by the implicit function theorem.

    A change in a lambda equals a change of minus the log within-nest share in its utilities.
    """
    first, traits = markets.starts[market], markets.traits[markets.populations[market]]
    changes, column = np.empty(choices.mu.shape), np.empty(len(choices.mu))
    for p in range(len(jacobian)):
        for j in range(len(changes)):
            if p < len(traits):
                value = markets.characteristics[first + j, p]
                for i in range(changes.shape[1]):
                    changes[j, i] = choices.shares[j, i] * value * traits[p, i]
            else:
                value = -1.0 if choices.nests[j] == p - len(traits) else 0.0
                for i in range(changes.shape[1]):
                    changes[j, i] = choices.shares[j, i] * value * log(choices.within[j, i] + _TINY)
        apply_jacobian(choices, changes)
        for j in range(len(changes)):
            column[j] = -compute_dot_product(choices.weights, changes[j], changes.shape[1])
        solve_in_place(factor, column)
        for j in range(len(changes)):
            jacobian[p, first + j] = column[j]


@jit_cached
def invert_shares(
    markets: Markets,
    log_shares: Floats,
    loadings: Floats,
    lambdas: Floats,
    delta: Floats,
    jacobian: Floats,
) -> int:
    """Write `delta`, and its `jacobian` by [parameter, row] unless that has no rows.

    Returns the first market whose inversion does not converge, or -1.
    """
    for market in range(len(markets.populations)):
        first, last = markets.starts[market], markets.starts[market + 1]
        choices = prepare_choices(markets, market, loadings, lambdas)
        factor = np.empty((last - first, last - first))
        if not invert_market(choices, log_shares[first:last], delta[first:last], factor):
            return market
        _differentiate_delta(markets, market, choices, factor, jacobian)
    return -1


@jit_cached
def compute_shares(
    markets: Markets,
    loadings: Floats,
    lambdas: Floats,
    delta: Floats,
    inside_rows: Ints,
    outside_rows: Ints,
    shares: Floats,
    inclusive_values: Floats,
    rates: Floats,
) -> None:
    """Write `shares` by [design row, consumer], their weighted means `rates`, and
    `inclusive_values` by [market, consumer].
    """
    for market in range(len(markets.populations)):
        first, last = markets.starts[market], markets.starts[market + 1]
        choices = prepare_choices(markets, market, loadings, lambdas)
        update_choices(choices, delta[first:last])
        count, outside = len(choices.weights), outside_rows[market]
        for i in range(count):
            inclusive_values[market, i] = choices.inclusive_values[i]
            shares[outside, i] = exp(-choices.inclusive_values[i])
        rates[outside] = compute_dot_product(choices.weights, shares[outside], count)
        for j in range(last - first):
            row = inside_rows[first + j]
            for i in range(count):
                shares[row, i] = choices.shares[j, i]
            rates[row] = compute_dot_product(choices.weights, shares[row], count)
