"""Separates a merger's change of ownership from the demand model's use of the same column."""

from dataclasses import replace

from choicec.analysis.dependencies import find_demand_inputs
from choicec.analysis.scenarios.scenario_data import ScenarioData
from choicec.compiler.data.table import normalize_name
from choicec.compiler.data.values import take_rows
from choicec.dsl.ir.expressions import Name


def restore_owner_attributes(data: ScenarioData) -> ScenarioData:
    """Return `data` with its new owners, but the baseline's owner columns where demand reads them.

    Otherwise an acquired product would take its buyer's intercept, slopes or nest. Products that
    the scenario adds keep the values that it gives them.
    """
    owner, base = data.get_role_column("owner"), data.base
    if owner is None:
        return data
    edited_inputs = find_demand_inputs(data.spec) & data.assigned.keys()
    names = [x for x in data.spec.find_source_columns(owner) if normalize_name(x) in edited_inputs]
    if not names:
        return data
    owners, origins = data.owners, data.origins
    products = data.rows.products.recode_to_levels(base.rows.products.levels)
    is_original = (origins >= 0) & (products == base.rows.products.codes[origins])
    for column in (Name(name=name) for name in names):
        values = take_rows(base.scope.evaluate_expression(column), origins)
        data = data.assign_column(column, values, is_original)
    return replace(data, assigned_owners=owners)
