"""Appends the candidate products of `add up to N from "file"` to a `ScenarioData`."""

import numpy as np

from choicec.analysis.dependencies import find_demand_inputs, find_role_inputs
from choicec.analysis.scenarios.actions import copy_product, read_market_products, read_market_table
from choicec.analysis.scenarios.scenario_data import ScenarioData
from choicec.compiler.arrays import Bools
from choicec.compiler.data.table import Table, normalize_name
from choicec.compiler.data.values import Labels, find_label, is_missing, take_rows
from choicec.dsl.diagnostics import create_error, format_list
from choicec.dsl.ir import statements as st
from choicec.dsl.ir.expressions import Label, Name


def add_candidates(
    data: ScenarioData, line: st.AddUpTo, tables: dict[str, Table], own_rows: Bools | None
) -> tuple[ScenarioData, list[str]]:
    """Return `data` with every candidate, and their names.

    A candidate is offered wherever its `like` product is, and inherits the columns that the table
    leaves out, except that its owner is that of `own_rows`.
    """
    table, owner = read_market_table(data, line, tables), data.get_role_column("owner")
    names, models = read_market_products(data, table, line)
    own_labels: list[str] = []
    if data.owners and own_rows is not None:
        own_labels = list(dict.fromkeys(data.owners.to_texts()[own_rows]))
    for name, model in zip(names, models, strict=True):
        if find_label(model, data.fitted.selection.scope.rows.products.levels) is None:
            message = f"the candidate `{name}` names no product to be modelled on"
            raise create_error(
                "unseen-level", line, message, f"Add a column `like` to {line.path}."
            )
        label, like = (Label(text=text, span=line.span) for text in (name, model))
        data = copy_product(data.derive_scenario(), label, like)[0]
    index = data.rows.products.recode_to_levels(names)
    if owner and own_labels and owner.name not in data.spec.lets:
        data = data.assign_column(owner, Labels(index * 0, (own_labels[0],)), index >= 0)
    inputs = find_demand_inputs(data.spec) | find_role_inputs(
        data.spec, "price", "cost", "owner", "volume"
    )
    alternative = data.spec.layout.alternative if data.spec.layout else None
    inputs -= {normalize_name(alternative.name)} if alternative else set()
    for name in table.names:
        column = Name(name=name, span=line.span)
        is_read = normalize_name(name) in inputs or any(data.rows.find_attribute_columns(name))
        if is_read and data.rows.has_column(name) and name not in data.spec.lets:
            is_text = isinstance(data.scope.evaluate_expression(column), Labels)
            values = take_rows(
                (table.get_labels if is_text else table.get_values)(name, line), index
            )
            data = data.assign_column(column, values, ~is_missing(values))
    if data.owners and own_labels:
        is_rival = (index >= 0) & ~np.isin(data.owners.to_texts(), own_labels)
        if is_rival.any():
            rivals = format_list(names[x] for x in np.unique(index[is_rival]))
            message = f"{rivals} in {line.path} would belong to a rival of the owner in `maximize`"
            raise create_error("bad-scenario", line, message, "List only the owner's candidates.")
    return data, [names[x] for x in np.unique(index[index >= 0])]
