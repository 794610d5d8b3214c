"""Window functions, which read other rows: `market_mean`, `market_sum`, `lag`, `cross` and
`rival_mean`.
"""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from choicec.compiler.arrays import Floats, Ints
from choicec.compiler.data.rows import select_values
from choicec.compiler.data.values import (
    Dates,
    Labels,
    Value,
    coerce_dates,
    combine_labels,
    is_constant_within_groups,
    is_missing,
    select_group_values,
    take_rows,
    to_labels,
)
from choicec.compiler.expressions.periods import DateGrid
from choicec.dsl.diagnostics import create_error
from choicec.dsl.ir import statements as st
from choicec.dsl.ir.dependencies import walk_dependencies
from choicec.dsl.ir.expressions import Call, Name, get_literal_number, get_series_items
from choicec.dsl.ir.nodes import Node
from choicec.dsl.ir.printing import format_expression
from choicec.dsl.ir.regular_price import expand_regular_price
from choicec.dsl.ir.spec import Spec
from choicec.dsl.registry.functions import bind_arguments

if TYPE_CHECKING:
    from choicec.compiler.expressions.expression_evaluator import ExpressionEvaluator
    from choicec.compiler.selection.row_selection import RowSelection


def evaluate_market_aggregate(scope: ExpressionEvaluator, call: Call) -> Floats:
    """Evaluate the `market_mean` or `market_sum` in `call` over each case's available
    alternatives, excluding the outside good.
    """
    rows = scope.rows
    is_included = (
        np.ones(len(rows), dtype=bool) if scope.is_available is None else scope.is_available
    )
    is_included = is_included if rows.inside is None else is_included & rows.inside
    sums = np.bincount(
        rows.case, np.where(is_included, scope.evaluate_numbers(bind_arguments(call)["x"]), 0.0)
    )
    sizes = np.bincount(rows.case, is_included) if call.function == "market_mean" else 1.0
    by_case: Floats = sums / sizes
    if (changes := scope.changes) and format_expression(call) in changes.frozen_calls:
        has_origin = changes.origin >= 0
        by_case[rows.case[has_origin]] = changes.baseline.evaluate_numbers(call)[
            changes.origin[has_origin]
        ]
    return by_case[rows.case]


def evaluate_lag(scope: ExpressionEvaluator, call: Call, labels: bool) -> Value:
    """Evaluate `call`. A period that new data lack is read from the rows of the fit."""
    arguments = bind_arguments(call)
    x = _evaluate_lagged(scope, call, labels)
    own_cell_rows, lagged_rows = find_lag_sources(scope, call)
    valid_rows = np.flatnonzero(own_cell_rows >= 0)
    _require_one_value(
        scope,
        call,
        to_labels(take_rows(x, valid_rows)).codes,
        own_cell_rows[valid_rows],
        valid_rows,
    )
    options: list[Value | None] = [take_rows(x, lagged_rows)]
    option = np.where(lagged_rows >= 0, 0, -1)
    if (history := scope.state.history) is not None:
        past = history.scope.evaluate_expression(arguments["x"], labels)
        historical = _find_historical_sources(scope, history, call)
        option = np.where((option < 0) & (historical >= 0), len(options), option)
        options.append(take_rows(past, historical))
        if isinstance(past, np.ndarray) and is_outcome_lag(scope.spec, call):
            # A finite placeholder lets the design be built; analysis/dynamics.py replaces it.
            option = np.where(
                (option == 0) & is_missing(take_rows(x, lagged_rows)), len(options), option
            )
            median_value = np.median(past[history.row_mask & np.isfinite(past)])
            options.append(np.full(len(option), median_value))
    if "fill" in arguments:
        option = np.where(option < 0, len(options), option)
        options.append(scope.evaluate_expression(arguments["fill"], labels))
    if len(options) == 1:
        return take_rows(x, lagged_rows)
    return select_values(options, option, np.arange(len(option)), call)


def find_lag_sources(scope: ExpressionEvaluator, call: Call) -> tuple[Ints, Ints]:
    """Return, by row, the representative row of its own (series, period) cell and of the cell
    that `call` reads; -1 for none. A date that shares its period with a more regular one has no
    cell of its own."""
    series = _get_series(scope, call)
    if (products := scope.rows.renamed) is not None:
        # An added product copies another's columns, so only its name sets its series apart.
        inside = slice(None) if scope.rows.inside is None else scope.rows.inside
        if scope.rows.alternative is None or is_constant_within_groups(
            series.codes[inside] + 1, len(series.levels) + 1, scope.rows.alternative.codes[inside]
        ):
            series = combine_labels([series, products])
    period, priority = get_periods(scope, call)
    is_eligible = ~np.isnan(period) & (series.codes >= 0)
    if scope.spec.find_first(st.MarketSize) and scope.rows.inside is not None:
        is_eligible &= scope.rows.inside
    rows = np.flatnonzero(is_eligible)
    rows = rows[np.argsort(priority[rows], kind="stable")]
    own_cell_rows, lagged_rows = (
        _find_cell_rows(rows, series.codes[rows], period[rows], series.codes, period - offset)
        for offset in (0, get_lag_steps(call))
    )
    return np.where(
        is_eligible & (priority == priority[own_cell_rows]), own_cell_rows, -1
    ), lagged_rows


def get_lag_steps(call: Call) -> int:
    arguments = bind_arguments(call)
    return int(get_literal_number(arguments["n"]) or 0) if "n" in arguments else 1


def decode_year_periods(codes: Floats, all_codes: Floats) -> Floats:
    """Number `codes` consecutively if `all_codes` are YYYYMM or YYYYWW; else return them as is.

    A year has 53 weeks only if `all_codes` hold its last, since retail calendars differ from ISO.
    """
    distinct = pd.unique(all_codes[~np.isnan(all_codes)])
    years, periods = np.divmod(distinct, 100)
    is_valid = (years >= 1900) & (years < 2100) & np.isin(periods, np.arange(1, 54))
    if not (len(distinct) and is_valid.all()):
        return codes
    year_length = next(length for length in (12, 13, 53) if periods.max() <= length)
    long_years, (years, periods) = np.sort(years[periods == 53]), np.divmod(codes, 100)
    return years * min(year_length, 52) + periods + np.searchsorted(long_years, years)  # type: ignore[no-any-return]


def get_periods(
    scope: ExpressionEvaluator, call: Call, source: ExpressionEvaluator | None = None
) -> tuple[Floats, Floats]:
    """Return the period and priority (see `DateGrid.locate`) of each row of `source`, which
    defaults to `scope`. Dates count on the grid that `scope` learned, and numbers as they are,
    unless they are codes such as 202412."""
    along, source = bind_arguments(call)["along"], source or scope
    dates = coerce_dates(scope.evaluate_expression(along))
    if not isinstance(dates, Dates):
        scopes = [scope, *([scope.state.history.scope] if scope.state.history else [])]
        all_codes = np.concatenate([evaluator.evaluate_numbers(along) for evaluator in scopes])
        return decode_year_periods(source.evaluate_numbers(along), all_codes), np.zeros(
            len(source.rows)
        )
    grid = DateGrid.learn(
        scope.state, format_expression(along), dates.days, _get_series(scope, call).codes
    )
    source_dates = dates if source is scope else coerce_dates(source.evaluate_expression(along))
    return grid.locate_dates(
        (source_dates if isinstance(source_dates, Dates) else source.evaluate_dates(along)).days
    )


def find_lag_calls(spec: Spec, roots: Iterable[Node]) -> list[Call]:
    """Return the distinct `lag` calls in `roots` and in the `let`s that they read."""
    nodes = [node for node in walk_dependencies(roots, spec.lets) if isinstance(node, Call)]
    expansions = [expand_regular_price(x) for x in nodes if x.function == "regular_price"]
    nodes += [node for root in expansions for node in root.walk() if isinstance(node, Call)]
    calls = (node for node in nodes if node.function == "lag")
    return list({format_expression(call): call for call in calls}.values())


def get_outcome_columns(spec: Spec) -> set[str]:
    """Return the columns of the sales, or of a left side and not of the right."""
    if spec.layout:
        return set(spec.find_source_columns(spec.layout.outcome)) if spec.kind == "sales" else set()
    equation = spec.equations[0]
    columns = set(spec.find_source_columns(equation.left))
    return columns - set(spec.find_source_variables(equation.parts)) or columns


def is_outcome_lag(spec: Spec, call: Call) -> bool:
    return bool(
        get_outcome_columns(spec) & set(spec.find_source_columns(bind_arguments(call)["x"]))
    )


def has_delayed_effect(spec: Spec, column: Name) -> bool:
    """Whether a change in `column` affects later periods, through its lag or the outcome's."""
    changed = set(spec.find_source_columns(column))
    parts = (part for equation in spec.find_all(st.Equation) for part in equation.parts)
    return any(
        is_outcome_lag(spec, call)
        or changed & set(spec.find_source_columns(bind_arguments(call)["x"]))
        for call in find_lag_calls(spec, parts)
    )


def _evaluate_lagged(scope: ExpressionEvaluator, call: Call, labels: bool) -> Value:
    """Evaluate the argument `x` of `call`. New data may lack the outcome."""
    x, spec, history = bind_arguments(call)["x"], scope.spec, scope.state.history
    if scope.state.frozen_lags and scope.changes:
        return take_rows(
            _evaluate_lagged(scope.changes.baseline, call, labels), scope.changes.origin
        )
    outcomes = get_outcome_columns(spec) & set(spec.find_source_columns(x))
    if history is not None and not all(map(scope.has_variable, outcomes)):
        return take_rows(history.scope.evaluate_expression(x, labels), np.full(len(scope.rows), -1))
    return scope.evaluate_expression(x, labels)


def _get_series(scope: ExpressionEvaluator, call: Call) -> Labels:
    arguments = bind_arguments(call)
    by = [*get_series_items(arguments["by"])] if "by" in arguments else []
    by += [column for split in scope.spec.find_all(st.Split) for column in split.columns]
    series = scope.evaluate_groups(by)
    if scope.rows.pattern is not None or (scope.rows.alternative and "by" not in arguments):
        return combine_labels([series, scope.rows.alternatives])
    return series


def _find_historical_sources(scope: ExpressionEvaluator, history: RowSelection, call: Call) -> Ints:
    """Return the row of `history` that each row of `scope` reads, or -1.

    Only kept rows and the rows that their lags read count, since a saved fit has no others.
    """
    past_series = _get_series(history.scope, call)
    past_period, priority = get_periods(scope, call, history.scope)
    own_cell_rows, lagged_rows = find_lag_sources(history.scope, call)
    rows = np.setdiff1d(
        np.append(own_cell_rows[history.row_mask], lagged_rows[history.row_mask]), [-1]
    )
    rows = rows[np.argsort(priority[rows], kind="stable")]
    series = _get_series(scope, call).recode_to_levels(past_series.levels)
    period = get_periods(scope, call)[0] - get_lag_steps(call)
    return _find_cell_rows(rows, past_series.codes[rows], past_period[rows], series, period)


def _find_cell_rows(
    rows: Ints, series: Ints, periods: Floats, query_series: Ints, query_periods: Floats
) -> Ints:
    """Return, for each query, the first of `rows` with that series and period, or -1."""
    period_codes, distinct = pd.factorize(np.append(periods, query_periods))
    cells = np.append(series, query_series) * (len(distinct) + 1) + period_codes
    codes, distinct_cells = pd.factorize(cells)
    first_row = np.full(len(distinct_cells), -1)
    first_row[codes[: len(rows)][::-1]] = rows[::-1]
    return first_row[codes[len(rows) :]]


def evaluate_cross(scope: ExpressionEvaluator, call: Call) -> tuple[Labels, Ints, Floats]:
    """Return each row's product and period for the `cross` in `call`, and the table of values by
    period and product.
    """
    if scope.unfiltered:
        whole, index = scope.unfiltered
        product, period, table = evaluate_cross(whole, call)
        return Labels(product.codes[index], product.levels), period[index], table
    arguments = bind_arguments(call)
    product, periods = (
        scope.evaluate_labels(arguments["of"]),
        scope.evaluate_groups(get_series_items(arguments["per"])),
    )
    x, product_count = scope.evaluate_numbers(arguments["x"]), len(product.levels)
    valid_rows = np.flatnonzero((product.codes >= 0) & (periods.codes >= 0))
    cells = periods.codes[valid_rows] * product_count + product.codes[valid_rows]
    _require_one_value(scope, call, x[valid_rows], cells, valid_rows)
    table = np.full((len(periods.levels) + 1, product_count), np.nan)
    table.flat[cells] = x[valid_rows]
    return product, periods.codes, table


def find_rival_rows(scope: ExpressionEvaluator, call: Call) -> tuple[Ints, Ints, Floats]:
    """Return, by row, the period and the (period, product) cell of the `rival_mean` in `call`,
    and the row's weight in its cell's mean. The weight is 0 where `x` is missing.
    """
    arguments = bind_arguments(call)
    periods = scope.evaluate_groups(get_series_items(arguments["per"]))
    cells = combine_labels([periods, scope.evaluate_labels(arguments["of"])]).codes + 1
    is_counted = np.isfinite(scope.evaluate_numbers(arguments["x"])) & (cells > 0)
    weights = is_counted / np.maximum(np.bincount(cells, is_counted), 1)[cells]
    return periods.codes + 1, cells, weights


def evaluate_rival_mean(scope: ExpressionEvaluator, call: Call) -> Floats:
    """Return the mean of `x` over the other products in each row's period, or 0 if it has none."""
    periods, cells, weights = find_rival_rows(scope, call)
    x = np.where(weights > 0, scope.evaluate_numbers(bind_arguments(call)["x"]), 0.0)
    sums, counts = (
        np.bincount(periods, values)[periods] - np.bincount(cells, values)[cells]
        for values in (weights * x, weights)
    )
    return np.where(cells > 0, sums / np.maximum(counts, 1), np.nan)


def _require_one_value(
    scope: ExpressionEvaluator, call: Call, x: Floats | Ints, cells: Ints, rows: Ints
) -> None:
    differs = select_group_values(x, cells, int(cells.max(initial=0)) + 1)[1]
    if differs.any():
        conflicting_rows = rows[cells == cells[differs][0]]
        message = (
            f"`{call.function}` finds several values for one period: "
            f"{scope.rows.describe_rows(conflicting_rows)}"
        )
        argument = "by" if call.function == "lag" else "per"
        hint = f"List every column that tells the series apart: `{argument} = (a, b)`."
        raise create_error("duplicate-row", call, message, hint)
