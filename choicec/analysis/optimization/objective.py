"""The `maximize` line of an `optimize` block: what is summed, and over which period."""

from dataclasses import dataclass, replace

import numpy as np

from choicec.analysis.queries.query_evaluator import QuantitySum
from choicec.analysis.scenarios import action_checks
from choicec.analysis.scenarios.scenario_data import ScenarioData
from choicec.compiler.arrays import Bools
from choicec.compiler.data.values import Labels
from choicec.dsl.diagnostics import create_error, format_list
from choicec.dsl.ir import expressions as ex
from choicec.dsl.ir import statements as st
from choicec.dsl.ir.nodes import Node


@dataclass(frozen=True)
class Objective(QuantitySum):
    added: tuple[str, ...] = ()
    """The candidate products that count, beside those of `labels`."""

    @classmethod
    def from_statement(cls, statement: st.Optimize) -> Objective:
        (line,) = statement.find_all(st.Objective)
        labels = tuple(ex.Text(value=label.text, span=label.span) for label in line.alternatives)
        return cls(line.quantity.name, labels, line.where)

    def select_rows(self, data: ScenarioData) -> Bools:
        row_mask = super().select_rows(data)
        if not self.added:
            return row_mask
        is_added = data.rows.products.recode_to_levels(self.added) >= 0
        return np.asarray(row_mask | (is_added & self.select_period(data)))

    def select_period(self, data: ScenarioData) -> Bools:
        return QuantitySum(self.quantity, where=self.where).select_rows(data)


def restrict_to_period(data: ScenarioData, objective: Objective) -> ScenarioData:
    """Return `data` with only the cases that the `where` of `objective` selects, if it has any."""
    if objective.where is None:
        return data
    action_checks.validate_labels(data, objective.where)
    case, is_selected = data.rows.case, objective.select_period(data) & data.available_rows
    if not is_selected.any():
        return data
    period = data.derive_scenario(
        row_mask=data.row_mask & (np.bincount(case, is_selected) > 0)[case]
    )
    return replace(period, compared_with=period)


def list_products(data: ScenarioData, row_mask: Bools) -> list[str]:
    products = data.products or data.scope.evaluate_groups(())
    return list(Labels(products.codes[row_mask], products.levels).drop_unused_levels().levels)


def find_rival_rows(data: ScenarioData, own_rows: Bools) -> Bools:
    """Return the available rows of other owners than those of `own_rows`; with no `owner` role,
    of other products.
    """
    labels = data.owners or data.products or data.scope.evaluate_groups(())
    return np.asarray(data.available_rows & ~np.isin(labels.codes, labels.codes[own_rows]))


def check_ownership(
    data: ScenarioData, node: Node, subject: str, row_mask: Bools, objective_rows: Bools
) -> list[str]:
    """Raise if `row_mask`, whose `subject` `node` sets, has another owner than `objective_rows`.

    Otherwise return a note that names its products that the objective omits, if there are any.
    """
    other_rows = row_mask & ~objective_rows
    if not other_rows.any() or data.products is None:
        return []
    if data.owners and (rival_rows := other_rows & find_rival_rows(data, objective_rows)).any():
        rivals = format_list(list_products(data, rival_rows))
        message = f"{subject} of {rivals} is set by a rival of the owner in `maximize`"
        hint = "List only the owner's products, or add the rival to `maximize ... for`."
        raise create_error("bad-scenario", node, message, hint)
    others = format_list(list_products(data, other_rows))
    return [f"{subject} also moves for {others}, whose results the objective does not count."]
