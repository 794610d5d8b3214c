"""Arranges wide, long and regression tables as Rows."""

import numpy as np

from choicec.compiler.arrays import Ints
from choicec.compiler.data.rows import Rows
from choicec.compiler.data.table import Table
from choicec.compiler.data.values import (
    Labels,
    combine_labels,
    find_label,
    rank_within_groups,
    sort_levels,
)
from choicec.compiler.expressions.expression_evaluator import ExpressionEvaluator
from choicec.compiler.expressions.learned_state import LearnedState
from choicec.dsl import limits
from choicec.dsl.checks.nests import get_outside_label
from choicec.dsl.diagnostics import create_error
from choicec.dsl.ir import statements as st
from choicec.dsl.ir.spec import Spec


def arrange_rows(spec: Spec, table: Table, state: LearnedState) -> Rows:
    if not len(table):
        raise create_error(
            "no-data", spec.find_first(st.Data), "the data have no rows", "Check the file."
        )
    row_index = np.arange(len(table))
    table_rows = Rows(table, row_index, row_index)
    layout = spec.layout
    if layout is None:
        return table_rows
    if spec.among:
        return _arrange_wide_rows(spec, table)
    return _arrange_long_rows(spec, layout, ExpressionEvaluator(spec, table_rows, state))


def _arrange_wide_rows(spec: Spec, table: Table) -> Rows:
    labels = tuple(spec.among)
    validate_design_size(len(table) * len(labels))
    case = np.repeat(np.arange(len(table)), len(labels))
    alternative = Labels(np.tile(np.arange(len(labels)), len(table)), labels)
    return Rows(table, case, case, alternative, {}, _find_outside_code(spec, labels), spec.pattern)


def _arrange_long_rows(spec: Spec, layout: st.Layout, scope: ExpressionEvaluator) -> Rows:
    table = scope.rows.table
    alternative = layout.alternative and scope.require_labels(layout.alternative)
    if alternative and table.row_mask is None:  # A saved fit keeps the levels that its spec names.
        alternative = alternative.drop_unused_levels()
    # New data may be one market, with no column to say so.
    per = [key for key in layout.per if scope.state.learning or scope.has_variable(key.name)]
    keys = {key.name: scope.require_labels(key) for key in per}
    case_keys = [*_read_split_labels(scope), *keys.values()]
    case = combine_labels(case_keys).codes if case_keys else np.zeros(len(table), dtype=np.int64)
    alternative = alternative or _number_alternatives(case)
    source, codes = np.arange(len(table)), alternative.codes
    if spec.find_first(st.MarketSize):
        if "outside" in alternative.levels:
            message = "`market_size` adds the alternative `outside`, and the data already have one"
            hint = "Replace `market_size` by `outside outside`."
            raise create_error("duplicate-row", spec.find_first(st.MarketSize), message, hint)
        levels = (*sort_levels(alternative.levels), "outside")
        first_rows = np.unique(case, return_index=True)[1]
        codes = np.append(
            alternative.recode_to_levels(levels), np.full(len(first_rows), len(levels) - 1)
        )
        source, case = np.append(source, first_rows), np.append(case, case[first_rows])
    else:
        levels = alternative.levels
    order = np.argsort(case * len(levels) + codes, kind="stable")
    arranged = Labels(codes[order], levels)
    return Rows(table, source[order], case[order], arranged, keys, _find_outside_code(spec, levels))


def _number_alternatives(case: Ints) -> Labels:
    """Label each row by its position within its `case`, from 1."""
    index = rank_within_groups(case)
    return Labels(index, tuple(map(str, range(1, index.max() + 2))))


def _read_split_labels(scope: ExpressionEvaluator) -> list[Labels]:
    """Return the labels of the `split by` columns, which separate cases whose keys recur across
    groups.
    """
    columns = (column for split in scope.spec.find_all(st.Split) for column in split.columns)
    column_labels = (
        scope.evaluate_labels(column) for column in columns if scope.has_variable(column.name)
    )
    return [Labels(labels.codes + 1, ("", *labels.levels)) for labels in column_labels]


def _find_outside_code(spec: Spec, labels: tuple[str, ...]) -> int | None:
    label = get_outside_label(spec)
    return None if label is None else find_label(label, labels)


def validate_design_size(cell_count: int) -> None:
    if cell_count > limits.MAX_DESIGN_CELLS:
        message = (
            f"the design needs {cell_count:,} numbers, and the limit is {limits.MAX_DESIGN_CELLS:,}"
        )
        raise create_error(
            "limit", None, message, "Use fewer terms, or fit in parts with `split by`."
        )
