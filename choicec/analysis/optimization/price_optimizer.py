"""`optimize`: the prices and assortment that maximise an expected quantity under rules."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from choicec.analysis.markets.equilibrium import Equilibrium, select_draws
from choicec.analysis.optimization.assortment import Changes
from choicec.analysis.optimization.conflicts import create_conflict_error, find_linear_conflict
from choicec.analysis.optimization.market_sums import MarketSums, build_market
from choicec.analysis.optimization.multistart import maximize_with_restarts
from choicec.analysis.optimization.price_grid import WORK_BUDGET, search_grid
from choicec.analysis.optimization.problem import Problem
from choicec.analysis.optimization.rule_costs import tabulate_rules
from choicec.analysis.optimization.rules import Rules, ScenarioLookup
from choicec.analysis.optimization.scenario_sums import ScenarioSums
from choicec.analysis.optimization.search_space import SearchSpace
from choicec.analysis.posterior import Posterior
from choicec.analysis.scenarios.scenario_data import ScenarioData
from choicec.compiler.arrays import Bools, Floats
from choicec.dsl.diagnostics import Diagnostic, SpecError, create_diagnostic, format_list
from choicec.dsl.ir import statements as st

_LOCAL_ASSORTMENT_NOTE = (
    "The assortment is the best that single changes and swaps reach, so a better one may exist."
)
_WHOLE_GRID_NOTE = "Every combination of prices with these endings was compared."
_LOCAL_GRID_NOTE = (
    "The endings come from integer programs around the best unrounded prices, and may not be "
    "the best of all."
)
_APPROXIMATE_DRAW_COUNT = 100
_SCAN_DRAW_COUNT = 10
_MAX_APPROXIMATE_CELLS = 1_000_000
"""Of draws times sums times variables."""
_MAX_SCENARIO_SUMS = 8
_FINALIST_COUNT = 4
_LOCAL_SEARCH_COST = 25
"""Of a search for prices, in evaluations."""
_SEARCH_BUDGET = 400
"""The searches that cost the rules or reduce a conflict, times the decisions in each."""


@dataclass(frozen=True)
class Choice:
    multipliers: Floats
    changes: Changes
    notes: tuple[str, ...] = ()
    """How the search was made."""


@dataclass(frozen=True)
class Optimum:
    space: SearchSpace
    choice: Choice
    data: ScenarioData
    is_offered: Bools
    """By variable."""
    at_bound: Bools
    rules: pd.DataFrame
    diagnostics: list[Diagnostic]


class Optimizer:
    """Searches on subsets of the draws, and corrects and verifies the result on all of them."""

    def __init__(
        self, space: SearchSpace, posterior: Posterior, get_scenario_data: ScenarioLookup
    ) -> None:
        self._space, self._posterior = space, posterior
        self._rules = rules = Rules(space, posterior, get_scenario_data)
        if posterior.summariser.has_point and not rules.is_random:
            posterior = posterior.thin_draws(1)
        # Multipliers of the data's prices are cheap enough as scenarios, which need no setup.
        is_simple = all(
            isinstance(x, st.Objective | st.Lever | st.Constraint)
            for x in space.statement.directives
        )
        market = (
            None
            if is_simple and len(rules.sums) <= _MAX_SCENARIO_SUMS
            else build_market(space, posterior)
        )
        if market and market.equilibrium:
            posterior = select_draws(market.demand, posterior)
        affordable = _MAX_APPROXIMATE_CELLS // max(len(rules.sums) * len(space.variables), 1)
        counts = (
            _SCAN_DRAW_COUNT,
            np.clip(affordable, 3 * _SCAN_DRAW_COUNT, _APPROXIMATE_DRAW_COUNT),
        )
        all_draws, problems = [*map(posterior.thin_draws, counts), posterior], {}
        for draws in {len(x): x for x in all_draws}.values():
            sums = (
                MarketSums(space, market, draws, rules.sums)
                if market
                else ScenarioSums(space, draws, rules.sums)
            )
            problems[len(draws)] = Problem(rules, draws, sums)
        self._scan, self._approximate, self._exact = (problems[len(x)] for x in all_draws)

    def validate_rules(self) -> None:
        """Raise if a rule cannot be evaluated."""
        self._scan.evaluate(self._space.variables.start[None])

    def find_optimum(self) -> Optimum:
        if conflict := find_linear_conflict(self._scan):
            raise conflict
        space, variables, is_active = self._space, self._space.variables, self._exact.is_active
        choice = self._search(is_active, None)
        x, exact = choice.multipliers, self._exact.restrict(choice.changes)
        if not exact.is_feasible(x):
            raise self._explain_infeasibility(choice)
        data = space.apply_choice(x, choice.changes)
        is_offered = np.zeros(len(x), dtype=bool)
        for mapping in variables.columns.values():
            is_offered |= (data.available_rows & (mapping.constant == 0)) @ mapping.matrix > 0
        if space.responding_rows is not None:
            (node,) = space.statement.find_all(st.Rivals)
            data = replace(
                data, pricing=Equilibrium(data, self._posterior, node, space.responding_rows)
            )
        at_bound = np.minimum(x - variables.lower, variables.upper - x) < 1e-6
        at_bound &= is_offered & (variables.lower < variables.upper)
        return Optimum(
            space,
            choice,
            data,
            is_offered,
            at_bound,
            self._tabulate_rules(choice),
            _warn_of_bounds(space, at_bound),
        )

    def _explain_infeasibility(self, choice: Choice) -> SpecError:
        """`choice` is the least infeasible that the search found."""
        count, variables, x = len(self._rules), self._space.variables, choice.multipliers

        def is_feasible(indexes: frozenset[int], is_rounded: bool) -> bool:
            is_active = np.isin(np.arange(count), list(indexes))
            if is_rounded:
                search_result = self._search(is_active, choice)
                return self._exact.restrict(search_result.changes, is_active).is_feasible(
                    search_result.multipliers
                )
            exact = self._exact.restrict(is_active=is_active)
            approximate = self._approximate.restrict(is_active=is_active)
            return exact.is_feasible(x) or exact.is_feasible(approximate.maximize_locally(x, exact))

        # The likeliest members come first, where the reduction prefers them.
        margins = self._exact.restrict(choice.changes).evaluate(x[None])[0, 1:]
        indexes = np.argsort(margins, kind="stable").tolist()
        is_rounded = bool(self._space.assortment.names) or (
            bool(variables.grids) and is_feasible(frozenset(indexes), False)
        )
        test, use_grids = (
            partial(is_feasible, is_rounded=is_rounded),
            is_rounded and bool(variables.grids),
        )
        return create_conflict_error(self._exact, indexes, test, use_grids, self._search_budget)

    @property
    def _search_budget(self) -> int:
        return max(
            _SEARCH_BUDGET // max(len(self._space.variables), len(self._space.assortment.names), 1),
            1,
        )

    def _search(self, is_active: Bools, start: Choice | None) -> Choice:
        """Return the best choice under the rules `is_active`. With `start`, prices are searched
        only from there.
        """
        assortment, variables = self._space.assortment, self._space.variables
        best = start or Choice(variables.start, frozenset())
        if not assortment.names:
            return self._search_prices(is_active, best, start is None)
        problem = (self._scan if len(variables) else self._approximate).restrict(
            is_active=is_active
        )
        budget, count = WORK_BUDGET // problem.sums.cost, assortment.count_choices()
        is_joint = not len(variables) or count * _LOCAL_SEARCH_COST <= budget
        note = (
            f"All {count:,} assortments were compared" + " at fixed prices" * (not is_joint) + "."
        )
        if count > budget:
            note = _LOCAL_ASSORTMENT_NOTE

        def compute_score(changes: Changes) -> float:
            trial, x = problem.restrict(changes), best.multipliers
            return trial.compute_score(trial.maximize_locally(x) if is_joint else x)

        best = best if is_joint else self._search_prices(is_active, best, False)
        for _ in range(1 if is_joint else 2):
            if count <= budget:
                scores = {x: compute_score(x) for x in assortment.iterate_choices()}
            else:
                scores = assortment.search_locally(compute_score, best.changes, budget)
            ranked = sorted(scores, key=lambda x: (-round(scores[x], 12), len(x)))[:_FINALIST_COUNT]
            finalists = (
                self._search_prices(is_active, replace(best, changes=x), start is None and is_joint)
                for x in dict.fromkeys([*ranked, best.changes])
            )
            best = max(finalists, key=lambda x: round(self._compute_score(x, is_active), 12))
        return replace(best, notes=(note, *best.notes))

    def _compute_score(self, choice: Choice, is_active: Bools) -> float:
        return self._exact.restrict(choice.changes, is_active).compute_score(choice.multipliers)

    def _search_prices(self, is_active: Bools, start: Choice, is_global: bool) -> Choice:
        variables, x = self._space.variables, start.multipliers
        if not len(variables):
            return Choice(x, start.changes)
        scan, approximate, exact = (
            p.restrict(start.changes, is_active)
            for p in (self._scan, self._approximate, self._exact)
        )
        # Few draws suffice for a start that is rounded, and equilibria make many of them slow.
        explorer = (
            scan if variables.grids or self._space.responding_rows is not None else approximate
        )
        if is_global:
            x = maximize_with_restarts(
                explorer.maximize_locally,
                (
                    exact if explorer is approximate and not is_active.any() else explorer
                ).compute_score,
                scan.compute_score,
                scan.compute_gradient,
                (variables.lower, variables.upper),
            )
        if variables.grids:
            x, is_exhaustive = search_grid(
                scan, exact, x if is_global else scan.maximize_locally(x)
            )
            return Choice(
                x, start.changes, (_WHOLE_GRID_NOTE if is_exhaustive else _LOCAL_GRID_NOTE,)
            )
        if not is_global or len(exact.posterior) > len(explorer.posterior):
            x = approximate.maximize_locally(x, exact)
        return Choice(x, start.changes)

    def _tabulate_rules(self, choice: Choice) -> pd.DataFrame:
        def search(is_active: Bools) -> float:
            return self._compute_score(self._search(is_active, choice), is_active)

        exact, budget = self._exact.restrict(choice.changes), self._search_budget
        return tabulate_rules(
            self._scan, self._approximate, exact, choice.multipliers, search, budget
        )


def _warn_of_bounds(space: SearchSpace, at_bound: Bools) -> list[Diagnostic]:
    if not at_bound.any():
        return []
    labels = space.variables.labels[at_bound].itertuples(index=False)
    names = format_list(
        " ".join(filter(None, (product, group))) or column for column, product, group in labels
    )
    message = f"the best value lies at its bound for {names}"
    hint = "The model would go further, so the bound is what sets the answer."
    return [create_diagnostic("optimum-at-bound", space.statement.name, message, hint)]
