"""Applies a scenario's actions, in order, to a `ScenarioData`."""

from dataclasses import dataclass, replace

import numpy as np

from choicec.analysis.dependencies import expand_name, find_inputs
from choicec.analysis.scenarios import action_checks
from choicec.analysis.scenarios.derived_table import ColumnReader, DerivedTable, rebind_rows
from choicec.analysis.scenarios.scenario_data import ScenarioData
from choicec.analysis.scenarios.stored_context import validate_stored_context
from choicec.compiler.arrays import Bools, Ints
from choicec.compiler.data import cell_parsers
from choicec.compiler.data.readers import read_table
from choicec.compiler.data.rows import Rows
from choicec.compiler.data.table import Table, normalize_name
from choicec.compiler.data.values import (
    Labels,
    Value,
    build_labels,
    find_label,
    is_constant_within_groups,
    take_rows,
    to_labels,
)
from choicec.compiler.expressions.symbolic import NUMPY_FUNCTIONS
from choicec.compiler.selection.layouts import validate_design_size
from choicec.dsl.diagnostics import SpecError, create_error, format_list, suggest_name
from choicec.dsl.ir import statements as st
from choicec.dsl.ir.expressions import Expression, Label, Text
from choicec.dsl.ir.spec import resolve_statement_path
from choicec.dsl.registry.functions import UNFILTERED_FUNCTIONS


@dataclass(frozen=True)
class AppliedScenario:
    data: ScenarioData
    unmatched: dict[int, SpecError]
    """By index, the actions that match no row. They may match in another `split by` group."""


def apply_scenario(
    data: ScenarioData, scenario: st.Scenario, market_tables: dict[str, Table]
) -> AppliedScenario:
    """Apply the actions of `scenario` to `data`.

    `market_tables` caches by path the tables that `market` actions read, and is updated in place.
    """
    # A copy evaluates the first action like the later ones, without writing to the fit's state.
    data, unmatched = data.derive_scenario(), {}
    for index, action in enumerate(scenario.actions):
        is_matched = True
        match action:
            case st.Assign() | st.Remove():
                row_mask = select_action_rows(data, action.alternatives, action.where)
                if isinstance(action, st.Assign):
                    row_mask = row_mask & data.inside
                is_matched = bool((row_mask & _find_relevant_rows(data, scenario)).any())
                if isinstance(action, st.Assign):
                    data = _apply_assignment(data, action, row_mask, scenario)
                else:
                    data = remove_rows(data, row_mask)
            case st.Add():
                previous, data = data, _apply_addition(data, action, scenario)
                is_matched = bool(data.row_mask.sum() > previous.row_mask.sum())
            case st.Market():
                data = _apply_market(data, read_market_table(data, action, market_tables), action)
            case st.Equilibrium():
                pass  # It is the last action, and depends on the draws.
        if not is_matched:
            subject = f"action {index + 1} of the scenario"
            unmatched[index] = action_checks.create_unmatched_error(action, subject)
    return AppliedScenario(data, unmatched)


def _find_relevant_rows(data: ScenarioData, scenario: st.Scenario) -> Bools:
    """Return the rows in which an action of `scenario` can change an answer."""
    spec = data.spec
    if spec.functions & UNFILTERED_FUNCTIONS:
        return np.ones(len(data.rows), dtype=bool)
    assignments = (node for node in scenario.walk() if isinstance(node, st.Assign))
    targets = {
        normalize_name(name) for a in assignments for name in expand_name(spec, a.column.name)
    }
    if targets & find_inputs(spec, spec.find_all(st.Available)):
        return data.row_mask
    is_available = data.selection.availability != 0
    return np.asarray(
        data.row_mask & (is_available if data.removed is None else is_available | data.removed)
    )


def select_action_rows(
    data: ScenarioData, labels: tuple[Label, ...], where: Expression | None
) -> Bools:
    row_mask = np.zeros(len(data.rows), dtype=bool) if labels else data.inside.copy()
    for label in labels:
        row_mask |= data.select_rows(label.text, label)
    if where is None:
        return row_mask
    action_checks.validate_labels(data, where)
    return row_mask & data.evaluate_condition(where)


def remove_rows(data: ScenarioData, row_mask: Bools) -> ScenarioData:
    return data.derive_scenario(
        removed=row_mask if data.removed is None else row_mask | data.removed
    )


def _apply_assignment(
    data: ScenarioData, action: st.Assign, row_mask: Bools, scenario: st.Scenario
) -> ScenarioData:
    if data.is_fitting_data:
        validate_stored_context(data.fitted, action)
    action_checks.validate_assignable(data, action.column, row_mask)
    action_checks.validate_target(data, action.column, row_mask, scenario.actions)
    action_checks.validate_labels(data, action.value)
    scope, required_rows = data.scope, row_mask & data.row_mask & (data.selection.availability != 0)
    if action.operator != "=":
        change = scope.require_numbers(action.value, required_rows)
        with np.errstate(all="ignore"):
            value: Value = NUMPY_FUNCTIONS[action.operator[0]](
                scope.evaluate_numbers(action.column), change
            )
        return data.assign_column(action.column, value, row_mask)
    value, old_value = (
        scope.evaluate_expression(action.value),
        scope.evaluate_expression(action.column),
    )
    if isinstance(value, Labels) and not isinstance(old_value, Labels):
        is_date = isinstance(action.value, Text) and cell_parsers.is_date_like(action.value.value)
        value = (
            scope.evaluate_dates(action.value) if is_date else scope.evaluate_numbers(action.value)
        )
    elif isinstance(old_value, Labels):
        value = _match_levels(to_labels(value), old_value.levels)
    return data.assign_column(action.column, value, row_mask)


def _match_levels(labels: Labels, levels: tuple[str, ...]) -> Labels:
    """Respell `labels` as the `levels` that they denote, so that 7 is the column's 007."""
    codes = (find_label(label, levels) for label in labels.levels)
    pairs = zip(labels.levels, codes, strict=True)
    return build_labels(labels.codes, [x if code is None else levels[code] for x, code in pairs])


def _apply_addition(data: ScenarioData, action: st.Add, scenario: st.Scenario) -> ScenarioData:
    data, is_new = copy_product(data, action.label, action.like)
    for setting in action.settings if is_new.any() else ():
        data = _apply_assignment(data, setting, is_new, scenario)
    return data


def copy_product(data: ScenarioData, label: Label, like: Label) -> tuple[ScenarioData, Bools]:
    """Append copies of the rows of `like`, modelled as that alternative and labelled `label`.

    Also return the mask of those rows.
    """
    rows, products = data.rows, data.rows.products
    if label.text in products.levels:
        message = f"there is already an alternative `{label.text}`"
        raise create_error("duplicate-row", label, message, "Give the new one a name of its own.")
    code = find_label(like.text, products.levels)
    if code is None or products.levels[code] == data.outside:
        message = f"there is no product `{like.text}` to copy"
        raise create_error("unknown-label", like, message, suggest_name(like.text, products.levels))
    copied_rows, table_row_count = np.flatnonzero(products.codes == code), len(rows.table)
    if not len(copied_rows) and data.spec.find_first(st.Split):
        return data, np.zeros(len(rows), dtype=bool)
    index = np.append(np.arange(len(rows)), copied_rows)
    order = np.argsort(rows.case[index], kind="stable")
    is_new, index = order >= len(rows), index[order]
    table_rows = np.append(np.arange(table_row_count), rows.source[copied_rows])
    names = Labels(
        np.where(is_new, len(products.levels), products.codes[index]),
        (*products.levels, label.text),
    )
    source = np.append(rows.source, table_row_count + np.arange(len(copied_rows)))[order]
    extended_rows = rebind_rows(
        rows.take_rows(index), DerivedTable(rows.table, table_rows, {}), table_rows, source
    )
    removed = None if data.removed is None else data.removed[index] & ~is_new
    return _replace_rows(data, replace(extended_rows, renamed=names), index, removed), is_new


def _replace_rows(
    data: ScenarioData, rows: Rows, index: Ints, removed: Bools | None
) -> ScenarioData:
    """Return `data` with `rows`, where `index` maps each new row to its old index."""
    factors = {name: values[index] for name, values in data.factors.items()}
    origin, selected_rows = data.origins[index], data.row_mask[index]
    assigned = {name: row_mask[index] for name, row_mask in data.assigned.items()}
    return data.derive_scenario(
        rows=rows,
        row_mask=selected_rows,
        removed=removed,
        origin=origin,
        factors=factors,
        assigned=assigned,
    )


def read_market_table(
    data: ScenarioData, node: st.Market | st.AddUpTo, cache: dict[str, Table]
) -> Table:
    if node.path not in cache:
        cache[node.path] = read_table(data.spec, resolve_statement_path(node), node)
    return cache[node.path].conform_to(data.fitted.scope.rows.table)


def _apply_market(data: ScenarioData, market_table: Table, action: st.Market) -> ScenarioData:
    """Replace each case's alternatives with the products of `market_table`.

    Case-level columns and the outside good are preserved.
    """
    rows, inside = data.rows, data.inside
    names, models = read_market_products(data, market_table, action)
    levels = tuple(dict.fromkeys([*rows.alternatives.levels, *models]))
    codes = [levels.index(model) for model in models]
    if rows.outside is not None and rows.outside not in codes:
        names, codes = [*names, levels[rows.outside]], [*codes, rows.outside]
    validate_design_size(20 * rows.case_count * len(codes))
    case, item = np.divmod(np.arange(rows.case_count * len(codes)), len(codes))
    row_by_alternative = np.full((rows.case_count, len(levels)), -1)
    row_by_alternative[rows.case, rows.alternatives.codes] = np.arange(len(rows))
    existing_row = row_by_alternative[case, np.array(codes)[item]]
    first_inside_row = np.flatnonzero(inside)[
        np.searchsorted(rows.case[inside], case).clip(max=inside.sum() - 1)
    ]
    index = np.where(existing_row < 0, first_inside_row, existing_row)
    market_table_row = np.where(item < len(market_table), item, -1)

    nest_columns = find_inputs(data.spec, data.spec.find_all(st.Nests))

    def create_market_reader(name: str) -> ColumnReader:
        return lambda text: take_rows(
            market_table.get_labels(name, action)
            if text
            else market_table.get_values(name, action),
            market_table_row,
        )

    def create_inherited_reader(name: str) -> ColumnReader:
        """Copy a case-level column to all rows, and a product-level one to its product only."""

        def read(as_text: bool) -> Value:
            value = rows.read_column(name, action, as_text)
            by_case = is_constant_within_groups(
                rows.case[inside], rows.case_count, to_labels(value).codes[inside]
            )
            if (
                not by_case and normalize_name(name) in nest_columns
            ):  # A product keeps its model's nest.
                model_row = np.full(len(levels), -1)
                model_row[rows.alternatives.codes] = np.arange(len(rows))
                return take_rows(value, model_row[np.array(codes)[item]])
            is_same_product = (existing_row >= 0) & np.equal(names, np.array(levels)[codes])[item]
            return take_rows(
                value, first_inside_row if by_case else np.where(is_same_product, existing_row, -1)
            )

        return read

    referenced_columns = data.spec.column_names - set(rows.table.names)
    columns = {
        name: create_inherited_reader(name)
        for name in [*rows.table.names, *filter(rows.has_column, referenced_columns)]
    }
    name_by_normalized = {normalize_name(name): name for name in columns}
    columns |= {
        name_by_normalized.get(normalize_name(name), name): create_market_reader(name)
        for name in market_table.names
    }
    table = DerivedTable(rows.table, rows.source[index], columns)
    alternative, renamed = Labels(np.array(codes)[item], levels), Labels(item, tuple(names))
    arranged = replace(rows, case=case, alternative=alternative, renamed=renamed, pattern=None)
    market_rows = rebind_rows(arranged, table, rows.source[index], np.arange(len(case)))
    data = _replace_rows(data, market_rows, index, None)
    return replace(
        data,
        origin=np.where(existing_row < 0, -1, data.origins),
        assigned=data.assigned
        | dict.fromkeys(map(normalize_name, market_table.names), market_table_row >= 0),
    )


def read_market_products(
    data: ScenarioData, market_table: Table, action: st.Market | st.AddUpTo
) -> tuple[list[str], list[str]]:
    """Return the name of each product in `market_table`, and the fitted alternative that models
    it.
    """
    layout, fitted = data.spec.layout, data.fitted
    alternative_columns = [layout.alternative.name] if layout and layout.alternative else []
    column = next(
        filter(None, map(market_table.find_column, [*alternative_columns, "alternative"])), None
    )
    if column is None or not len(market_table):
        column = [*alternative_columns, "alternative"][0]
        message = f"{action.path} needs a row for each product, named in a column `{column}`"
        raise create_error(
            "unknown-column", action, message, "Give it one column for each attribute too."
        )
    names = list(market_table.get_labels(column, action).to_texts())
    if None in names or len(set(names)) < len(names):
        message = f"each row of {action.path} needs a name of its own in `{column}`"
        raise create_error(
            "duplicate-row", action, message, "Make its values unique and non-missing."
        )
    like = market_table.find_column("like")
    like_names = (
        list(market_table.get_labels(like, action).to_texts()) if like else [None] * len(names)
    )
    assert fitted.shares is not None
    levels, tree = fitted.scope.rows.alternatives.levels, fitted.shares.tree
    inside = [code for code in tree.leaf_alternative if code != fitted.scope.rows.outside]
    per_alternative = any(
        term.coefficient_kind != "shared" for term in fitted.predictors.main.terms
    )
    unlabelled = not per_alternative and len(set(tree.nest_of[inside])) == 1
    models = []
    for name, like_name in zip(names, like_names, strict=True):
        code = find_label(like_name or name, levels)
        if code is None and (
            like_name
            or not (unlabelled or fitted.predictors.groupings or data.spec.kind == "sales")
        ):
            message = f"the fit knows no alternative `{like_name or name}`"
            hint = f"Add a column `like` that names one of {format_list(levels)}."
            raise create_error("unseen-level", action, message, hint)
        models.append(
            levels[code] if code is not None else levels[inside[0]] if unlabelled else name
        )
    return names, models
