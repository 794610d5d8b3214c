"""The price iteration of `BertrandGame`, compiled for a mixture of logits without nests.

With many segments, a few markets may converge slowly or have no equilibrium. Here each market
stops on its own, so those do not delay the others.
"""

import math
from typing import NamedTuple

import numpy as np

from choicec.analysis.markets.fixed_point import TOLERANCE
from choicec.compiler.arrays import Bools, Floats, Ints
from choicec.compiler.runtime.jit import jit_cached, jit_internal
from choicec.compiler.runtime.special_functions import exp

_DAMPINGS = (1.0, 0.4)
"""Of each attempt."""
_MAX_ITERATIONS = 2000


class LogitMixture(NamedTuple):
    """One draw. At a price multiplier exp(x), utility rises by `logs * x + levels * expm1(x)`."""

    starts: Ints
    """Each market's first row, and then the row count."""
    owners: Ints
    """By row, the first row of the same market and owner."""
    is_free: Bools
    prices: Floats
    costs: Floats
    shares: Floats
    """By [row, segment], as are `logs` and `levels`."""
    logs: Floats
    levels: Floats
    weights: Floats
    """By [market, segment]."""


@jit_internal
def _compute_steps(demand: LogitMixture, market: int, x: Floats, steps: Floats) -> float:
    """Write the `steps` of the market's free rows, and return their sum of squares.

    It is NaN if demand rises with a price.
    """
    first, weights = demand.starts[market], demand.weights[market]
    shares = np.empty((demand.starts[market + 1] - first, len(weights)))
    profits, totals, norm = np.zeros(shares.shape), np.zeros(len(weights)), 0.0
    for j in range(len(shares)):
        row = first + j
        log_multiplier, change = x[row], math.expm1(x[row])
        for i in range(len(weights)):
            shares[j, i] = demand.logs[row, i] * log_multiplier + demand.levels[row, i] * change
        for i in range(len(weights)):
            shares[j, i] = demand.shares[row, i] * exp(shares[j, i])
        for i in range(len(weights)):
            totals[i] += shares[j, i]
    for j in range(len(shares)):
        row, owner = first + j, demand.owners[first + j] - first
        margin = demand.prices[row] * math.exp(x[row]) - demand.costs[row]
        for i in range(len(weights)):
            shares[j, i] /= totals[i]
            profits[owner, i] += margin * shares[j, i]
    for j in range(len(shares)):
        row, owner = first + j, demand.owners[first + j] - first
        if not demand.is_free[row]:
            continue
        multiplier, units, slope, recapture = math.exp(x[row]), 0.0, 0.0, 0.0
        for i in range(len(weights)):
            share = weights[i] * shares[j, i]
            derivative = share * (demand.logs[row, i] + demand.levels[row, i] * multiplier)
            units += share
            slope += derivative
            recapture += derivative * profits[owner, i]
        if slope > 0:
            return math.nan
        price = demand.prices[row] * multiplier
        gradient = price * units + (price - demand.costs[row]) * slope - recapture
        step = -gradient / (price * slope) if gradient else 0.0
        steps[j] = step / math.sqrt(1 + abs(step))
        norm += steps[j] ** 2
    return norm


@jit_internal
def _iterate_market(
    demand: LogitMixture, market: int, x: Floats, damping: float, max_step: float, limit: float
) -> bool:
    first, last = demand.starts[market], demand.starts[market + 1]
    steps = np.zeros(last - first)
    for _ in range(_MAX_ITERATIONS):
        norm = _compute_steps(demand, market, x, steps)
        if not TOLERANCE**2 < norm < math.inf:
            return norm <= TOLERANCE**2
        for row in range(first, last):
            x[row] += min(max(damping * steps[row - first], -max_step), max_step)
            if abs(x[row]) > limit:
                return False
    return False


@jit_cached
def solve_mixture_prices(
    demand: LogitMixture, start: Floats, max_step: float, limit: float
) -> Floats:
    """Return the logs of the price multipliers by row; NaN in a market that is not solved
    within `limit`.
    """
    x = start.copy()
    for market in range(len(demand.weights)):
        rows, is_solved = range(demand.starts[market], demand.starts[market + 1]), False
        for damping in _DAMPINGS:
            for row in rows:
                x[row] = start[row]
            is_solved = _iterate_market(demand, market, x, damping, max_step, limit)
            if is_solved:
                break
        for row in rows:
            if demand.is_free[row] and not is_solved:
                x[row] = math.nan
    return x
