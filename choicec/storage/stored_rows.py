"""The cells that a saved fit needs: its own rows, and the cells that `lag` and `cross` read."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from choicec.compiler.arrays import Bools, Ints
from choicec.compiler.data.table import Table
from choicec.compiler.data.values import Labels, Value, find_label, take_rows
from choicec.compiler.expressions import window_functions
from choicec.compiler.expressions.expression_evaluator import ExpressionEvaluator
from choicec.compiler.expressions.learned_state import LearnedState
from choicec.compiler.pipeline import prepare_selection
from choicec.compiler.predictors.price_terms import get_role_column
from choicec.dsl.ir import statements as st
from choicec.dsl.ir.dependencies import walk_dependencies
from choicec.dsl.ir.expressions import Call, Label, Name, Text, get_series_items
from choicec.dsl.ir.formula_parts import format_column_name
from choicec.dsl.ir.nodes import Node
from choicec.dsl.ir.printing import format_expression
from choicec.dsl.ir.regular_price import expand_regular_price
from choicec.dsl.ir.spec import Spec
from choicec.dsl.registry.functions import (
    FUNCTIONS,
    RIVAL_FUNCTIONS,
    UNFILTERED_FUNCTIONS,
    bind_arguments,
)
from choicec.storage.fingerprints import Column, collect_used_columns
from choicec.storage.fit_context import FitContext

_AVAILABILITY = "<available>"


@dataclass(frozen=True)
class StoredRows:
    indexes: Ints
    """Into the study's table."""
    columns: dict[Column, Value]
    row_mask: Bools | None = None
    """Which stored rows belong to the saved groups; None if the whole table does."""
    context_columns: tuple[str, ...] = ()
    """The columns that hold values in the other stored rows."""
    stored_levels: Mapping[str, frozenset[str]] = field(default_factory=dict)
    """For the key of each statistic that is learned by group, the groups of the stored rows."""

    def filter_statistics(self, learned: Mapping[str, Any]) -> dict[str, Any]:
        """Omit from `learned` the statistics of groups that have no stored row."""
        return dict(learned) | {
            key: {level: values for level, values in learned[key].items() if level in levels}
            for key, levels in self.stored_levels.items()
            if key in learned
        }

    def filter_diagnostics(self, records: Iterable[Mapping[str, Any]]) -> list[Mapping[str, Any]]:
        """Omit from `records` each `merged-labels` warning whose label no stored row has."""
        label_columns = [value for value in self.columns.values() if isinstance(value, Labels)]
        return [
            record
            for record in records
            if record["code"] != "merged-labels"
            or any(record["message"].split("`")[-2] in labels.levels for labels in label_columns)
        ]


def select_stored_rows(study: FitContext, groups: Collection[str | None]) -> StoredRows:
    """Reduce the table of `study` to what the fits of `groups` read."""
    spec, table = study.spec, study.table
    columns = collect_used_columns(spec, table)
    whole_table = StoredRows(np.arange(len(table)), columns)
    if not (spec.find_first(st.Keep) or spec.weights or spec.find_first(st.Split)):
        return whole_table
    selection = prepare_selection(
        spec, table, LearnedState(dict(study.learned[next(iter(groups))]))
    )
    scope, selected = selection.scope, selection.row_mask
    if spec.find_first(st.Split):
        is_saved_group = [level in groups for level in selection.split.levels]
        selected = selected & np.array([*is_saved_group, False])[selection.split.codes]
    if selected.all() and table.row_mask is None:
        return whole_table
    row_mask = np.zeros(len(table), dtype=bool)
    row_mask[scope.rows.source[selected]] = True
    cell_masks = _trace_context_cells(scope, selected, row_mask)
    indexes = np.flatnonzero(np.logical_or.reduce([row_mask, *cell_masks.values()]))
    nodes = (node for statement in spec.statements for node in statement.walk())
    literals = {_get_literal(node) for node in nodes if isinstance(node, Text | Label)}
    stored_columns = {}
    for (name, form), value in columns.items():
        is_stored = (row_mask | cell_masks.get(name, False))[indexes]
        stored = take_rows(value, np.where(is_stored, indexes, -1))
        stored_columns[name, form] = (
            _drop_unused_levels(stored, literals) if isinstance(stored, Labels) else stored
        )
    levels = _find_stored_levels(scope, np.isin(scope.rows.source, indexes))
    return StoredRows(indexes, stored_columns, row_mask[indexes], tuple(cell_masks), levels)


def _find_stored_levels(scope: ExpressionEvaluator, is_stored: Bools) -> dict[str, frozenset[str]]:
    """Return `StoredRows.stored_levels`, for calls such as `mean(x, by = store)` in `weights`."""
    levels: dict[str, frozenset[str]] = {}
    for call in (node for statement in scope.spec.statements for node in statement.walk()):
        if not (isinstance(call, Call) and call.function in FUNCTIONS):
            continue
        keys = {f"{prefix}: {format_expression(call)}" for prefix in ("selecting", "all rows")}
        keys &= scope.state.learned.keys()
        is_statistic = FUNCTIONS[call.function].kind == "learned"
        if keys and is_statistic and "by" in (arguments := bind_arguments(call)):
            groups = scope.evaluate_groups(get_series_items(arguments["by"]))
            stored = Labels(groups.codes[is_stored], groups.levels).drop_unused_levels()
            levels |= dict.fromkeys(keys, frozenset(stored.levels))
    return levels


def drop_keep_statistics(spec: Spec, learned: Mapping[str, Any]) -> dict[str, Any]:
    """Remove from `learned` what only `keep` uses, such as means by group of the excluded rows."""
    others = (
        s for s in spec.statements if isinstance(s, st.Available | st.Holdout) or s is spec.weights
    )
    unused = _collect_calls(spec, spec.find_all(st.Keep)) - _collect_calls(spec, others)
    keys = {f"selecting: {call}" for call in unused}
    return {key: value for key, value in learned.items() if key not in keys}


def _collect_calls(spec: Spec, roots: Iterable[Node]) -> set[str]:
    """Return the text of each call under `roots`, through any `let`."""
    nodes = walk_dependencies(roots, spec.lets)
    return {format_expression(node) for node in nodes if isinstance(node, Call)}


def _get_literal(node: Text | Label) -> str:
    return node.value if isinstance(node, Text) else node.text


def _drop_unused_levels(labels: Labels, literals: Collection[str]) -> Labels:
    """Keep the levels that occur, and those that `literals` name: the spec is saved too."""
    is_used = np.zeros(len(labels.levels) + 1, dtype=bool)
    is_used[labels.codes] = True
    if is_used[:-1].all():
        return labels
    named_codes = (find_label(literal, labels.levels) for literal in literals)
    is_used[[code for code in named_codes if code is not None]] = True
    old_codes = np.flatnonzero(is_used[:-1])
    new_codes = np.full(len(is_used), -1)
    new_codes[old_codes] = np.arange(len(old_codes))
    levels = tuple(labels.levels[code] for code in old_codes)
    return replace(labels, codes=new_codes[labels.codes], levels=levels)


def _trace_context_cells(
    scope: ExpressionEvaluator, selected: Bools, row_mask: Bools
) -> dict[str, Bools]:
    """Return, by column, the table rows outside `row_mask` that the `selected` model rows read."""
    spec = scope.spec
    if not spec.functions & UNFILTERED_FUNCTIONS:
        return {}
    tracer = _CellTracer(scope)
    for statement in spec.statements:
        if not isinstance(statement, st.Keep):
            tracer.visit_node(statement, selected)
    # An assignment also edits the cells that `lag` and `cross` read, and reads their rows to do so.
    blocks = (x for x in spec.statements if isinstance(x, st.Scenario | st.Promotion))
    nodes = (node for block in blocks for node in block.walk())
    for assign in reversed([node for node in nodes if isinstance(node, st.Assign)]):
        for column in find_columns(spec, scope.rows.table, assign.column.name):
            if column in tracer.cell_masks:
                tracer.visit_node(assign, tracer.cell_masks[column][scope.rows.source])
    is_context = np.logical_or.reduce([row_mask, *tracer.cell_masks.values()]) & ~row_mask
    for key in _list_row_keys(scope):
        tracer.visit_node(key, is_context[scope.rows.source])
    cell_masks = {name: mask & ~row_mask for name, mask in tracer.cell_masks.items()}
    return {name: mask for name, mask in cell_masks.items() if mask.any()}


def find_columns(spec: Spec, table: Table, name: str) -> list[str]:
    """Return the columns of `table` that `name` stands for: one for each alternative if wide."""
    return table.match_columns([name], spec.pattern, spec.among)


def _list_row_keys(scope: ExpressionEvaluator) -> list[Name]:
    """Return the names that assign a row to its group, case, alternative and owner."""
    spec, layout = scope.spec, scope.spec.layout
    keys = [column for split in spec.find_all(st.Split) for column in split.columns]
    if layout:
        keys += filter(None, [layout.alternative, *layout.per])
    if owner := get_role_column(spec, "owner"):
        keys.append(Name(name=owner))
    return keys


class _CellTracer:
    """Follows expressions from a mask of model rows to the table cells that they read."""

    def __init__(self, scope: ExpressionEvaluator) -> None:
        self.cell_masks: dict[str, Bools] = {}
        """By column, the table rows that are read."""
        self._scope, self._lets = scope, scope.spec.lets
        if available := scope.spec.find_first(st.Available):
            self._lets[_AVAILABILITY] = available.value
        self._visited_masks: dict[str, Bools] = {}

    def visit_node(self, node: Node, mask: Bools) -> None:
        if isinstance(node, st.Let) or not mask.any():  # A `let` is read where it is used.
            return
        if isinstance(node, Name):
            self._visit_name(node.name, mask)
        elif isinstance(node, Call) and node.function == "lag":
            self._visit_lag(node, mask)
        elif isinstance(node, Call) and node.function == "regular_price":
            self.visit_node(expand_regular_price(node), mask)
        else:
            if isinstance(node, Call):
                mask = self._expand_mask(node, mask)
            for child in node.iter_children():
                self.visit_node(child, mask)

    def _visit_name(self, name: str, mask: Bools) -> None:
        visited = self._visited_masks.setdefault(name, np.zeros(len(mask), dtype=bool))
        mask = mask & ~visited
        visited |= mask
        spec, rows = self._scope.spec, self._scope.rows
        for let_name in (
            name,
            *(format_column_name(spec.pattern, name, label) for label in spec.among),
        ):
            if let_name in self._lets:
                self.visit_node(self._lets[let_name], mask)
        for column in () if name in self._lets else find_columns(spec, rows.table, name):
            cell_mask = self.cell_masks.setdefault(column, np.zeros(len(rows.table), dtype=bool))
            cell_mask[rows.source[mask]] = True

    def _visit_lag(self, call: Call, mask: Bools) -> None:
        own_cells, source_cells = window_functions.find_lag_sources(self._scope, call)
        is_source = _match_codes(own_cells, source_cells[mask])
        masks = {"x": is_source, "fill": mask}
        for parameter, argument in bind_arguments(call).items():
            self.visit_node(argument, masks.get(parameter, mask | is_source))

    def _expand_mask(self, call: Call, mask: Bools) -> Bools:
        """Return the rows in which `call` reads its arguments, to be evaluated in `mask`."""
        if call.function in RIVAL_FUNCTIONS:
            periods = self._scope.evaluate_groups(
                get_series_items(bind_arguments(call)["per"])
            ).codes
            return mask | _match_codes(periods, periods[mask])
        if call.function in ("market_mean", "market_sum"):
            cases = self._scope.rows.case
            mask = _match_codes(cases, cases[mask])
            # `available` may itself call `market_mean`, so it is visited once a row, as a `let` is.
            self._visit_name(_AVAILABILITY, mask)
        return mask


def _match_codes(codes: Ints, requested: Ints) -> Bools:
    return np.isin(codes, requested[requested >= 0])
