"""The result of an `optimize` block."""

from dataclasses import dataclass
from html import escape

import numpy as np
import pandas as pd

from choicec.analysis.analysis_context import AnalysisContext
from choicec.analysis.markets.equilibrium import get_equilibrium
from choicec.analysis.optimization.decision_variables import PRICE_DECIMALS
from choicec.analysis.optimization.price_optimizer import Optimum
from choicec.analysis.prediction.projection import Posterior, Projection
from choicec.analysis.queries.draw_table import DrawTable
from choicec.analysis.queries.scenario_contrasts import evaluate_scenario
from choicec.analysis.scenarios.contrasts import (
    Contrast,
    compute_relative_change,
    has_both_signs,
    remove_rounding_errors,
)
from choicec.analysis.scenarios.quantities import list_quantities
from choicec.analysis.scenarios.scenario_data import ScenarioData
from choicec.compiler.arrays import Floats
from choicec.dsl.diagnostics import Diagnostic
from choicec.dsl.ir import expressions as ex


@dataclass(frozen=True)
class Recommendation:
    """The result of an `optimize`."""

    prices: pd.DataFrame
    """Each price's multiplier, its mean before and after, and whether it is at a bound."""
    gain: pd.DataFrame
    """In the objective: absolute and relative, with the chance that it is positive."""
    gain_draws: Floats
    outcomes: pd.DataFrame
    """As for a scenario."""
    diagnostics: list[Diagnostic]
    totals: pd.DataFrame
    """Units, revenue and profit of the objective's products and of all, labelled in `products`."""
    notes: list[str]
    removed: list[str]
    """The products to delist."""
    added: list[str]
    rules: pd.DataFrame
    """For each `subject to` rule: whether it binds, its slack, its shadow price, and its cost."""

    @property
    def binding_rules(self) -> pd.DataFrame:
        return self.rules[self.rules["binding"]].drop(columns="binding")

    def list_tables(self) -> list[pd.DataFrame]:
        """Return the tables to show, with the result before the decisions that give it."""
        return [x for x in (self.totals, self.gain, self.prices, self.binding_rules) if len(x)]

    def __repr__(self) -> str:
        return "\n\n".join([*(x.to_string(max_rows=60) for x in self.list_tables()), *self.notes])

    def _repr_html_(self) -> str:
        tables = (table.to_html(max_rows=60, na_rep="") for table in self.list_tables())
        return "".join([*tables, *(f"<p>{escape(note)}</p>" for note in self.notes)])


def build_recommendation(context: AnalysisContext, name: str) -> Recommendation:
    optimum, posterior = context.get_optimum(name), context.posterior
    totals, space = _compute_totals(optimum, posterior), optimum.space
    quantity = space.objective.quantity
    index = list(totals.labels["quantity"]).index(quantity)
    before, after = totals.baseline[:, index], totals.scenario[:, index]
    gain = DrawTable(
        pd.DataFrame({"gain": [quantity, f"relative {quantity}"]}),
        np.column_stack([after - before, compute_relative_change(before, after)]),
        posterior,
        use_median=np.array([False, has_both_signs(before)]),
    )
    gain_draws, outcomes = gain.to_frame(by_draw=True).to_numpy(), evaluate_scenario(context, name)
    removed, added = space.assortment.split_changes(optimum.choice.changes)
    notes = [
        f"{verb} {', '.join(names)}."
        for verb, names in (("Remove", removed), ("Add", added))
        if names
    ]
    notes += ["No change of assortment gains."] * bool(space.assortment.names and not notes)
    notes += [*space.notes, *optimum.choice.notes]
    if equilibrium := get_equilibrium(optimum.data):
        notes += equilibrium.describe_solution("Rivals")
    return Recommendation(
        _tabulate_prices(optimum),
        gain.to_frame().assign(chance_positive=(gain_draws > 0).mean(axis=0)),
        gain_draws[:, 0].copy(),
        outcomes.to_frame(),
        list(outcomes.diagnostics),
        totals.to_table(posterior.summariser),
        notes,
        removed,
        added,
        optimum.rules,
    )


def _tabulate_prices(optimum: Optimum) -> pd.DataFrame:
    variables, multipliers = optimum.space.variables, optimum.choice.multipliers
    prices = variables.means * multipliers
    has_ending = np.isin(np.arange(len(prices)), list(variables.grids))
    table = variables.labels.assign(
        multiplier=multipliers,
        baseline=variables.means,
        optimum=np.where(has_ending | optimum.at_bound, prices.round(PRICE_DECIMALS), prices),
        at_bound=optimum.at_bound,
    )
    return table[optimum.is_offered].reset_index(drop=True)


def _compute_totals(optimum: Optimum, posterior: Posterior) -> Contrast:
    """Sum each quantity over the objective's products and then, if they differ, over all."""
    objective = optimum.space.objective
    quantities = [x for x in list_quantities(optimum.data) if x != "share"]
    quantities = list(dict.fromkeys([*quantities, objective.quantity]))
    names = [", ".join(ex.get_literal_label(label) or "" for label in objective.labels)]
    names = [*filter(None, names), "all products"]

    def compute_sums(data: ScenarioData) -> Floats:
        projection = Projection(data, posterior)
        groups = np.where(objective.select_rows(data), 0, np.where(data.inside, 1, -1))[data.index]
        sums = projection.compute_group_totals(groups, 2, quantities).cumsum(axis=2)
        return sums[:, :, : len(names)].transpose(0, 2, 1).reshape(len(sums), -1)

    baseline = optimum.data.get_comparable_baseline(optimum.space.baseline)
    labels = pd.MultiIndex.from_product([names, quantities], names=["products", "quantity"])
    before, after = map(compute_sums, (baseline, optimum.data))
    return Contrast(labels.to_frame(index=False), before, remove_rounding_errors(before, after))
