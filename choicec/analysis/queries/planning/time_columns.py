"""Finds a panel's period, and the other columns that are functions of the calendar."""

import re
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from choicec.analysis.evaluation import panel as panels
from choicec.compiler.arrays import Bools, Ints
from choicec.compiler.data.table import normalize_name
from choicec.compiler.data.values import Dates, Labels, select_group_values
from choicec.compiler.expressions.expression_evaluator import ExpressionEvaluator
from choicec.compiler.expressions.window_functions import find_lag_calls
from choicec.dsl.diagnostics import SpecError
from choicec.dsl.ir import statements as st
from choicec.dsl.ir.expressions import Call, Name
from choicec.dsl.registry.functions import bind_arguments

_CALENDAR_NAME = re.compile(
    r"((fiscal|iso|calendar)_?)?"
    r"(date|day|week|weekday|weekend|month|quarter|qtr|season|year|period|dow|doy|woy)"
    r"(_?(of_?(week|month|year)|id|no|num|number|name|start|end|ending|date))?"
)


def find_period_column(
    scope: ExpressionEvaluator, row_mask: Bools, columns: Sequence[str]
) -> str | None:
    """Return the `along` of a `lag`, else the time column of `columns` with the shortest periods.

    A spec may name only `year` or `month` although its rows are weeks.
    """
    candidates = (
        panels.find_time_column(scope, row_mask, names)
        for names in (panels.get_spec_columns(scope), columns)
    )
    selected = next(filter(None, candidates), None)
    if selected is None or find_lag_calls(scope.spec, scope.spec.equations):
        return selected
    periods = _rank_times(scope, selected, row_mask)
    for name in filter(_is_calendar_name, columns):
        with suppress(SpecError):
            finer = _rank_times(scope, name, row_mask)
            differs = select_group_values(periods, finer, int(finer.max()) + 1)[1]
            if finer.max() > periods.max() and not differs.any():
                selected, periods = name, finer
    return selected


def find_calendar_columns(
    scope: ExpressionEvaluator, row_mask: Bools, periods: Ints, columns: Sequence[str]
) -> set[str]:
    """Return the `columns` that have one value in each of `periods`, and either increase with
    them, as a date does, or are seasonal, as a month is. `periods` are by row.
    """
    spec, periods, names = scope.spec, periods[row_mask], set()
    nodes = (node for equation in spec.equations for node in spec.walk_definitions(equation))
    times = [
        *(bind_arguments(x)["x"] for x in nodes if isinstance(x, Call) and x.function == "fourier"),
        *(pool.along for pool in spec.find_all(st.Pool) if pool.along),
    ]
    seasonal = {normalize_name(name) for x in times for name in spec.find_source_columns(x)}
    for name in columns if periods.max() > 1 else ():
        with suppress(SpecError):
            value = scope.evaluate_expression(Name(name=name))
            value = value.days if isinstance(value, Dates) else value
            numbers = (value.codes if isinstance(value, Labels) else value)[row_mask]
            by_period, differs = select_group_values(numbers, periods, int(periods.max()) + 1)
            steps = np.diff(by_period)
            is_seasonal = normalize_name(name) in seasonal or _is_calendar_name(name)
            if not differs.any() and ((steps > 0).all() or (is_seasonal and steps.any())):
                names.add(name)
    return names


def _is_calendar_name(name: str) -> bool:
    return bool(_CALENDAR_NAME.fullmatch(normalize_name(name)))


def _rank_times(scope: ExpressionEvaluator, column: str, row_mask: Bools) -> Ints:
    return np.unique(panels.read_times(scope, column, row_mask)[row_mask], return_inverse=True)[1]
