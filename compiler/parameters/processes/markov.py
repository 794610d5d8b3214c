"""Effects that drift over time as Gaussian Markov chains: `random_walk` and `ar1`.

A chain is defined by bisection, as in Lévy's construction of Brownian motion: first its middle
period, then the middle of each half given that half's ends, and so on. The joint density is the
chain's own. Each of the log2(periods) random variables then holds one time scale, so partial
centring can centre the slow movements, which the data determine, and not the fast ones.
"""

from abc import ABC, abstractmethod
from bisect import bisect
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from choicec.compiler.arrays import Floats, Ints
from choicec.compiler.data.values import mark_run_starts
from choicec.compiler.expressions.symbolic import (
    NumpyInterpreter,
    Symbolic,
    apply_function,
    create_constant,
    lookup_parameters,
)
from choicec.compiler.parameters.processes.protocol import UnseenLevels, UnseenSampler
from choicec.compiler.predictors.parameter_vector import ZERO
from choicec.compiler.predictors.pooling import RandomEffect, RandomEffectGroup

if TYPE_CHECKING:
    from choicec.compiler.parameters.graph import ParameterGraph

_INFINITE_GAP = 1e15
"""The distance to a neighbour that does not exist."""
_MAX_RHO = 1 - 1e-6
"""Keeps the stationary variance finite where `mle` reaches the bound."""


@dataclass(frozen=True)
class Bridges:
    """States that are each conditioned on a state before and a state after them."""

    column: Ints
    left_gap: Floats
    right_gap: Floats


class MarkovProcess(ABC):
    is_stationary: bool
    """If not, a chain's deviation from its base is 0 in the period before its first."""

    @abstractmethod
    def build_transition(
        self, effect: RandomEffect, column: Ints, gap: Floats
    ) -> tuple[Symbolic, Symbolic]:
        """Return the slope and the variance, in units of sd^2, of a state given the state `gap`
        periods earlier, for each `column` of `effect`.
        """

    def define_effects(self, graph: ParameterGraph, grouping: RandomEffectGroup) -> None:
        for effect in grouping.effects:
            self._define_chains(graph, effect)

    def build_unseen_sampler(
        self, grouping: RandomEffectGroup, levels: UnseenLevels
    ) -> UnseenSampler:
        samplers = [_ChainSampler(self, effect, levels) for effect in grouping.effects]

        def sample_unseen(draws: Floats, values: Floats) -> None:
            for sampler in samplers:
                sampler.sample_states(draws, values)

        return sample_unseen

    def build_conditional(
        self, effect: RandomEffect, bridges: Bridges
    ) -> tuple[Symbolic, Symbolic, Symbolic]:
        """Return the weights of the two neighbours in each state's conditional mean, and its sd."""
        # A regular series has few distinct gaps, so the weights are computed once for each.
        (column, left_gap, right_gap), index = np.unique(
            [bridges.column, bridges.left_gap, bridges.right_gap], axis=1, return_inverse=True
        )
        column = column.astype(np.int64)
        left_slope, left_variance = self.build_transition(effect, column, left_gap)
        right_slope, right_variance = self.build_transition(effect, column, right_gap)
        variance = 1 / (1 / left_variance + right_slope * right_slope / right_variance)
        sd = apply_function("sqrt", variance) * lookup_parameters(effect.sd.positions[column])
        return (
            (variance * left_slope / left_variance)[index],
            (variance * right_slope / right_variance)[index],
            sd[index],
        )

    def _define_chains(self, graph: ParameterGraph, effect: RandomEffect) -> None:
        assert effect.chains is not None
        order = np.lexsort((effect.chains.period, effect.chains.chain))
        periods = effect.chains.period[order].astype(float)
        # Each segment is the range of states [start, stop) in a chain [first, end).
        start = first = np.flatnonzero(mark_run_starts(effect.chains.chain[order]))
        stop = end = np.append(first[1:], len(order))

        def build_deviations(index: Ints, exists: np.ndarray) -> Symbolic:
            members = order[index % len(order)]
            state, base = (
                lookup_parameters(np.where(exists, positions[members], ZERO))
                for positions in (effect.block.positions, effect.base)
            )
            return state - base

        while len(start):
            middle, has_left, has_right = (start + stop) // 2, start > first, stop < end
            initial_gap = (
                _INFINITE_GAP if self.is_stationary else periods[middle] - periods[first] + 1
            )
            bridges = Bridges(
                effect.column[order[middle]],
                np.where(has_left, periods[middle] - periods[start - 1], initial_gap),
                np.where(has_right, periods[stop % len(order)] - periods[middle], _INFINITE_GAP),
            )
            left_weight, right_weight, sd = self.build_conditional(effect, bridges)
            shift = left_weight * build_deviations(start - 1, has_left)
            shift += right_weight * build_deviations(stop, has_right)
            graph.define_effect(effect, order[middle], shift, sd)
            halves = np.hstack([[start, middle, first, end], [middle + 1, stop, first, end]])
            start, stop, first, end = halves[:, halves[0] < halves[1]]


class RandomWalkProcess(MarkovProcess):
    is_stationary = False

    def build_transition(
        self, effect: RandomEffect, column: Ints, gap: Floats
    ) -> tuple[Symbolic, Symbolic]:
        return create_constant(np.ones(len(gap))), create_constant(gap)

    def format_distribution(self, effect: RandomEffect, base: str) -> str:
        return f"Normal(its previous value, {effect.sd.name}), starting from {base}"


class AutoregressiveProcess(MarkovProcess):
    is_stationary = True

    def build_transition(
        self, effect: RandomEffect, column: Ints, gap: Floats
    ) -> tuple[Symbolic, Symbolic]:
        assert effect.rho is not None
        rho = lookup_parameters(effect.rho.positions[column]) * _MAX_RHO + 1e-300
        slope = apply_function("exp", apply_function("log", rho) * gap)
        return slope, (1 - slope * slope) / (1 - rho * rho)

    def format_distribution(self, effect: RandomEffect, base: str) -> str:
        assert effect.rho is not None
        return f"Normal({base} + {effect.rho.name} * its previous deviation, {effect.sd.name})"


class _ChainSampler:
    """Samples the unseen states of one effect, given its fitted states.

    Every period between a fitted state and a requested one is sampled, with noise seeded by its
    chain and period, so a row's draws do not depend on which other rows are requested.
    """

    def __init__(self, process: MarkovProcess, effect: RandomEffect, levels: UnseenLevels) -> None:
        assert effect.chains is not None
        self._process, self._effect, self._levels = process, effect, levels
        self._chains = effect.chains
        self._members = np.flatnonzero(levels.is_unseen[effect.block.positions])
        self._index_by_state: dict[tuple[int, int], int] = {}
        """For each (chain, period), its index among the deviations. Index 0 holds zeros."""
        self._fitted: list[tuple[int, int, int]] = []
        """Each fitted state's index, column in the draws, and base position."""
        self._steps: list[tuple[int, int, int, int, int, float, float]] = []
        """Each sampled state's index, depth, two neighbours' indexes, column and two gaps."""
        self._noise_names: list[str] = []
        members_by_chain: dict[int, list[int]] = {}
        for member in self._members.tolist():
            members_by_chain.setdefault(int(self._chains.chain[member]), []).append(member)
        for chain, members in members_by_chain.items():
            self._plan_chain(chain, members)
        states = zip(
            self._chains.chain[self._members].tolist(),
            self._chains.period[self._members].tolist(),
            strict=True,
        )
        self._outputs = np.array([self._index_by_state[state] for state in states], dtype=np.int64)
        table = np.array(self._steps).reshape(-1, 7).T
        self._index, depth, self._left, self._right, column = table[:5].astype(np.int64)
        self._conditional = process.build_conditional(effect, Bridges(column, *table[5:]))
        order = np.argsort(depth, kind="stable")
        self._layers = np.split(order, np.flatnonzero(np.diff(depth[order])) + 1)

    def sample_states(self, draws: Floats, values: Floats) -> None:
        """Fill the unseen members' columns of `values`, from the fit's `draws`."""
        deviations = np.zeros((len(draws), len(self._index_by_state) + 1))
        index, columns, bases = np.array(self._fitted, dtype=np.int64).reshape(-1, 3).T
        deviations[:, index] = draws[:, columns] - values[:, bases]
        left_weight, right_weight, sd = map(NumpyInterpreter(values), self._conditional)
        innovations = sd * self._levels.sample_noise(self._noise_names, len(draws))
        for layer in self._layers:
            deviations[:, self._index[layer]] = (
                left_weight[:, layer] * deviations[:, self._left[layer]]
                + right_weight[:, layer] * deviations[:, self._right[layer]]
                + innovations[:, layer]
            )
        values[:, self._effect.block.positions[self._members]] = (
            values[:, self._effect.base[self._members]] + deviations[:, self._outputs]
        )

    def _plan_chain(self, chain: int, members: list[int]) -> None:
        """Add the steps that reach the unseen `members` of `chain`."""
        effect, chains, column_by_name = self._effect, self._chains, self._levels.column_by_name
        column, base = int(effect.column[members[0]]), int(effect.base[members[0]])
        names = {
            period: effect.block.format_name(chains.prefixes[chain] + label)
            for period, label in chains.fitted_periods.items()
        }
        fitted = sorted(period for period, name in names.items() if name in column_by_name)
        requested = sorted(chains.period[members].tolist())

        def find_state(period: int) -> int:
            if (chain, period) not in self._index_by_state:
                index = self._index_by_state[chain, period] = len(self._index_by_state) + 1
                self._fitted.append((index, column_by_name[names[period]], base))
            return self._index_by_state[chain, period]

        def add_path(periods: range, previous: int, gap: float, end: int | None = None) -> None:
            """Sample `periods` in order, from the state `previous` that is `gap` periods away."""
            right = 0 if end is None else find_state(end)
            for depth, period in enumerate(periods):
                index = self._index_by_state[chain, period] = len(self._index_by_state) + 1
                right_gap = _INFINITE_GAP if end is None else end - period
                self._steps.append((index, depth, previous, right, column, gap, right_gap))
                self._noise_names.append(f"{effect.block.name} {chains.prefixes[chain]}{period}")
                previous, gap = index, 1

        if not fitted:  # A new series starts from its base when the fit ends, or earlier.
            start = min(requested[0], max(chains.fitted_periods) + 1)
            initial_gap = _INFINITE_GAP if self._process.is_stationary else 1
            add_path(range(start, requested[-1] + 1), 0, initial_gap)
            return
        if requested[0] < fitted[0]:  # Both processes are reversible.
            add_path(range(fitted[0] - 1, requested[0] - 1, -1), find_state(fitted[0]), 1)
        last_by_interval = {bisect(fitted, period): period for period in requested}
        for interval, last in last_by_interval.items():
            if interval:
                start, end = fitted[interval - 1], next(iter(fitted[interval:]), None)
                add_path(range(start + 1, last + 1), find_state(start), 1, end)
