"""Implied marginal costs, and the `equilibrium` action of a scenario, for each draw."""

from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import repeat

import numpy as np

from choicec.analysis.markets.bertrand import BertrandGame
from choicec.analysis.markets.market_demand import MarketDemand
from choicec.analysis.posterior import Posterior
from choicec.analysis.prediction.projection import Projection
from choicec.analysis.scenarios.scenario_data import ScenarioData
from choicec.compiler.arrays import Bools, Floats, Ints
from choicec.compiler.likelihoods.response_model import Prediction
from choicec.dsl.diagnostics import Diagnostic, create_diagnostic, create_error
from choicec.dsl.ir.nodes import Node

_MAX_CELLS = 10_000_000
"""Of rows times segments times draws. Beyond it, fewer draws are solved."""
_MIN_DRAWS = 100
_MAX_UNSOLVED_FRACTION = 0.5


def select_draws(demand: MarketDemand, posterior: Posterior) -> Posterior:
    return posterior.thin_draws(max(_MIN_DRAWS, _MAX_CELLS // demand.count_cells(posterior)))


def compute_implied_costs(game: BertrandGame, posterior: Posterior) -> Floats:
    """Return the marginal costs by [row, draw]."""
    return np.hstack([game.solve_costs(x) for _, x in game.demand.iterate_batches(posterior)])


def find_solved_draws(
    data: ScenarioData, posterior: Posterior, values: Floats, subject: str, node: Node | None
) -> tuple[Ints, list[Diagnostic]]:
    """Return the draws in which `values`, by [row, draw], have no NaN, and a warning of others.

    Raises if the point estimate has one or, without that, most draws. `subject` is what was sought.
    """
    is_unsolved = np.isnan(values).any(axis=0)
    if not is_unsolved.any():
        return np.arange(len(is_unsolved)), []
    rows = data.design.scope.rows
    cases = rows.describe_cases(np.unique(rows.case[np.isnan(values).any(axis=1)]))
    has_point = posterior.summariser.has_point
    is_estimate = has_point and is_unsolved[0]
    draws = (
        "at the estimate"
        if is_estimate
        else f"in {is_unsolved.sum():,} of {len(is_unsolved) - has_point:,} draws"
    )
    message = f"the search for {subject} did not converge {draws}, for {cases}"
    if is_estimate or (not has_point and is_unsolved.mean() > _MAX_UNSOLVED_FRACTION):
        hint = (
            "Demand must fall with price, and be elastic enough for a finite markup. Check "
            "`elasticities`, and consider `instrument` or `partial(negative)`."
        )
        raise create_error("no-equilibrium", node, message, hint)
    hint = "Those draws are omitted, so the intervals are conditional on a solution."
    solved = np.flatnonzero(~is_unsolved)
    if has_point and len(solved) == 1:
        solved, hint = np.zeros(2, np.int64), "Only the estimate is solved, so it has no interval."
    return solved, [create_diagnostic("unsolved-draws", node, message, hint)]


def check_costs(
    game: BertrandGame, posterior: Posterior, costs: Floats, node: Node | None
) -> list[Diagnostic]:
    """Warn where the estimate of `costs`, by [row, draw], is negative or above the price."""
    rows, demand = game.free[game.variables.first], game.demand
    estimates = posterior.summariser.with_median().compute_estimate(costs[rows].T)
    highest = np.zeros(len(rows))
    np.maximum.at(highest, game.variables.codes, demand.prices[game.free])
    problems = {"negative": estimates < 0, "above the price": estimates > highest}
    hint = "Either demand is misestimated, or the owners do not set Bertrand-Nash prices."
    return [
        create_diagnostic(
            "implausible-cost",
            node,
            f"{mask.sum():,} of {len(rows):,} implied marginal costs are {problem}: "
            f"{demand.rows.describe_rows(rows[mask])}",
            hint,
        )
        for problem, mask in problems.items()
        if mask.any()
    ]


@dataclass(frozen=True)
class _Solution:
    posterior: Posterior
    """The draws that were attempted."""
    counts: Ints
    """How many of the query's draws each of them stands for; 0 if it is unsolved."""
    log_multipliers: Floats
    baseline_costs: Floats | None
    diagnostics: list[Diagnostic]


class Equilibrium:
    """The `Pricing` of `data` when every owner sets Bertrand-Nash prices.

    Construction validates the model. The solution for `posterior` is computed on first use.
    """

    def __init__(
        self,
        data: ScenarioData,
        posterior: Posterior,
        node: Node | None,
        free_rows: Bools | None = None,
    ) -> None:
        """`free_rows` are those whose prices are set; by default, all."""
        self._data, self._posterior, self._node = data, posterior, node
        self._reference, self._baseline_game = data.compared_with or data.base, None
        is_free = None if free_rows is None else free_rows[data.index]
        self.game = BertrandGame(MarketDemand(data, posterior), is_free)
        position = np.full(len(self._reference.rows) + 1, -1)
        position[self._reference.index] = np.arange(len(self._reference.index))
        self._origins = position[data.origins[data.index]]
        if data.cost is None:
            self._baseline_game = BertrandGame(
                MarketDemand(self._reference, posterior, is_local=True)
            )
            if not np.isin(self._origins[self.game.free], self._baseline_game.free).all():
                message = "the scenario offers rows that had no price, so their costs are unknown"
                raise create_error("unknown-column", node, message, "Add `roles { cost: column }`.")

    @cached_property
    def baseline(self) -> ScenarioData:
        return replace(self._reference, pricing=_BaselinePricing(self, self._reference))

    def compute_costs(self, posterior: Posterior) -> Floats:
        """Return the costs by [row, draw], with one column if the `cost` role gives them."""
        game = self._baseline_game
        return self._get_costs(
            compute_implied_costs(game, posterior) if game else None, slice(None)
        )

    @cached_property
    def solution(self) -> _Solution:
        game, node, costs = self.game, self._node, None
        posterior = select_draws(game.demand, self._posterior)
        if self._baseline_game:
            costs = compute_implied_costs(self._baseline_game, posterior)
        logs, start = np.empty((len(self._origins), len(posterior))), 0
        for _, batch in game.demand.iterate_batches(posterior):
            draws = slice(start, start := start + batch.draw_count)
            logs[:, draws] = game.solve_prices(batch, self._get_costs(costs, draws))
        if costs is not None:
            logs[:, np.isnan(costs).any(axis=0) & ~np.isnan(logs).any(axis=0)] = np.nan
        solved, diagnostics = find_solved_draws(self._data, posterior, logs, "an equilibrium", node)
        if self._baseline_game and costs is not None:
            diagnostics += check_costs(self._baseline_game, posterior, costs[:, solved], node)
        # The point estimate stands only for itself.
        first, total = int(posterior.summariser.has_point), len(self._posterior)
        repeated = solved[first:][
            np.arange(total - first) * (len(solved) - first) // max(total - first, 1)
        ]
        counts = np.bincount([*solved[:first], *repeated], minlength=len(posterior))
        return _Solution(posterior, counts, logs, costs, diagnostics)

    def _get_costs(self, baseline_costs: Floats | None, draws: slice) -> Floats:
        if baseline_costs is None:
            return np.asarray(self._data.cost)[self._data.index, None]
        return np.where(self._origins[:, None] < 0, 0.0, baseline_costs[self._origins, draws])

    def get_posterior(self) -> Posterior:
        solution = self.solution
        return replace(
            solution.posterior, values=solution.posterior.values.repeat(solution.counts, axis=0)
        )

    def iterate_predictions(self) -> Iterator[Prediction]:
        solution, demand, start = self.solution, self.game.demand, 0
        for predictions, batch in demand.iterate_batches(solution.posterior):
            draws = slice(start, start := start + batch.draw_count)
            logs = np.nan_to_num(solution.log_multipliers[:, draws])
            shifted, prices = batch.evaluate(logs).shifted, demand.prices * np.exp(logs.T)
            costs = np.broadcast_to(self._get_costs(solution.baseline_costs, draws), logs.shape)
            for draw, (prediction, count) in enumerate(
                zip(predictions, solution.counts[draws], strict=True)
            ):
                shares, gains = shifted.shares[:, draw].T, shifted.gains[:, draw].T
                result = demand.model.replace_segments(prediction, shares, gains)
                yield from repeat(replace(result, price=prices[draw], cost=costs[:, draw]), count)

    def get_placeholder_data(self) -> ScenarioData:
        """Return data that answer every query as the equilibrium does, without solving it."""
        placeholder, shape = copy(self), (len(self._origins), len(self._posterior))
        costs = np.zeros((len(self._reference.index), shape[1])) if self._baseline_game else None
        counts = np.ones(shape[1], dtype=np.int64)
        placeholder.solution = _Solution(self._posterior, counts, np.zeros(shape), costs, [])
        return replace(self._data, pricing=placeholder)

    def get_estimated_data(self) -> ScenarioData:
        """Return the scenario's data at the estimate of each equilibrium price."""
        solution, factors = self.solution, np.ones(len(self._data.rows))
        multipliers = np.exp(solution.log_multipliers[:, solution.counts > 0].T)
        factors[self._data.index] = self._posterior.summariser.compute_estimate(multipliers)
        return self._data.scale_column(self.game.demand.column, factors)

    def describe_solution(self, subject: str) -> list[str]:
        solution, free = self.solution, self.game.free
        changes = np.expm1(solution.log_multipliers[free][:, solution.counts > 0]).mean(axis=0)
        columns = self._posterior.summariser.build_columns(changes[:, None])
        estimate, lower, upper = (f"{round(x[0], 6) + 0:+.2%}" for x in columns.values())
        source = (
            "costs implied by the baseline's prices"
            if self._baseline_game
            else "the `cost` role, under which the baseline may be no equilibrium"
        )
        notes = [
            f"{subject} set Bertrand-Nash prices, which moves them by {estimate} on average "
            f"({lower} to {upper}). This uses {source}."
        ]
        if len(solution.posterior) < len(self._posterior):
            notes.append(f"The equilibrium is solved for {len(solution.posterior):,} draws.")
        return notes


def get_equilibrium(data: ScenarioData) -> Equilibrium | None:
    return data.pricing if isinstance(data.pricing, Equilibrium) else None


def list_equilibrium_warnings(data: ScenarioData) -> list[Diagnostic]:
    diagnostics = x.solution.diagnostics if (x := get_equilibrium(data)) else []
    return [entry for entry in diagnostics if entry.code not in data.spec.allowed_codes]


@dataclass(frozen=True)
class _BaselinePricing:
    """The baseline of an equilibrium: its observed prices, with the same draws and costs."""

    equilibrium: Equilibrium
    data: ScenarioData

    @property
    def baseline(self) -> ScenarioData:
        return self.equilibrium.baseline

    def get_posterior(self) -> Posterior:
        return self.equilibrium.get_posterior()

    def iterate_predictions(self) -> Iterator[Prediction]:
        solution, data = self.equilibrium.solution, self.data
        prices, costs = np.asarray(data.price)[data.index], solution.baseline_costs
        for draw, prediction in enumerate(Projection(data, solution.posterior)):
            cost = np.asarray(data.cost)[data.index] if costs is None else costs[:, draw]
            yield from repeat(replace(prediction, price=prices, cost=cost), solution.counts[draw])
