"""Binds an `optimize` block to the data: its objective, prices, assortment and rivals."""

from dataclasses import dataclass, replace

import numpy as np

from choicec.analysis.optimization.assortment import Assortment, Changes
from choicec.analysis.optimization.decision_variables import (
    DecisionVariables,
    bind_decision_variables,
)
from choicec.analysis.optimization.objective import (
    Objective,
    check_ownership,
    find_rival_rows,
    restrict_to_period,
)
from choicec.analysis.optimization.product_labels import (
    assign_product_key,
    describe_ambiguous_labels,
)
from choicec.analysis.scenarios import action_checks
from choicec.analysis.scenarios.actions import remove_rows, select_action_rows
from choicec.analysis.scenarios.candidates import add_candidates
from choicec.analysis.scenarios.quantities import validate_quantity
from choicec.analysis.scenarios.scenario_data import ScenarioData
from choicec.compiler.arrays import Bools, Floats
from choicec.compiler.data.table import Table
from choicec.dsl.diagnostics import SpecError, create_error
from choicec.dsl.ir import statements as st


@dataclass(frozen=True)
class SearchSpace:
    statement: st.Optimize
    baseline: ScenarioData
    """The objective's period, as observed."""
    data: ScenarioData
    """The same, with every candidate product."""
    objective: Objective
    variables: DecisionVariables
    assortment: Assortment
    responding_rows: Bools | None
    """Under `rivals nash`, the rows whose owners best respond."""
    unmatched: dict[int, SpecError]
    """By index, the directives that match no row. They may match in another `split by` group."""
    notes: list[str]

    def apply_choice(self, x: Floats, changes: Changes) -> ScenarioData:
        """Return the data with the multipliers `x` and `changes`, before any best response."""
        return self.remove_absent(self.variables.apply_multipliers(self.data, x), changes)

    def remove_absent(self, data: ScenarioData, changes: Changes) -> ScenarioData:
        assortment = self.assortment
        return remove_rows(data, assortment.get_absent_rows(changes)) if assortment.names else data


def bind_search_space(
    baseline: ScenarioData, statement: st.Optimize, tables: dict[str, Table]
) -> SearchSpace:
    """`tables` caches by path the table of candidates, and is updated in place."""
    objective, candidates, max_added = Objective.from_statement(statement), list[str](), 0
    data = period = restrict_to_period(assign_product_key(baseline, statement), objective)
    for addition in statement.find_all(st.AddUpTo):
        own_rows = objective.select_rows(data) & data.available_rows
        data, candidates = add_candidates(
            data, addition, tables, own_rows if objective.labels else None
        )
        objective, max_added = (
            replace(objective, added=tuple(candidates)),
            int(addition.count.value),
        )
    variables = bind_decision_variables(data, statement, objective)
    unmatched, notes = dict(variables.unmatched), list(variables.notes)
    notes += describe_ambiguous_labels(data, statement)
    is_eligible = data.available_rows & objective.select_period(data)
    own_rows = objective.select_rows(data) & is_eligible
    removable_rows, max_removed = np.zeros(len(data.rows), dtype=bool), 0
    for line in statement.find_all(st.RemoveUpTo):
        rows = select_action_rows(data, line.alternatives, None) if line.alternatives else own_rows
        removable_rows, max_removed = rows & is_eligible, int(line.count.value)
        notes += check_ownership(data, line, "the listing", removable_rows, own_rows)
        if not removable_rows.any():
            error = action_checks.create_unmatched_error(line, "`remove up to`")
            unmatched[statement.directives.index(line)] = error
    responding_rows = None
    for rivals in statement.find_all(st.Rivals):
        if rivals.mode.name == "fixed" or not own_rows.any():
            continue
        for mapping in variables.columns.values():
            own_rows = own_rows | (mapping.constant == 0)
        rival_rows, price = (
            find_rival_rows(data, own_rows | removable_rows),
            data.get_role_column("price"),
        )
        if not rival_rows.any():
            message = f"`rivals {rivals.mode.name}` finds no product of another owner"
            raise create_error("bad-scenario", rivals, message, "Write `maximize ... for OWNER`.")
        if rivals.fraction is None:
            responding_rows = rival_rows
        elif price and price.name in variables.columns:
            fraction = rivals.fraction.value
            variables = variables.add_followers(data, price.name, own_rows, rival_rows, fraction)
        else:
            message = "`rivals follow` needs a `within` or `between` line for the price role"
            raise create_error(
                "bad-scenario", rivals, message, "Add one, or `roles { price: column }`."
            )
    quantity = objective.quantity
    validate_quantity(variables.apply_multipliers(data, variables.upper), quantity, statement.name)
    assortment = Assortment.from_rows(data, removable_rows, candidates, max_removed, max_added)
    return SearchSpace(
        statement, period, data, objective, variables, assortment, responding_rows, unmatched, notes
    )
