"""The series and periods along which `pool ... along` lets a coefficient drift."""

from dataclasses import dataclass

import numpy as np

from choicec.compiler.arrays import Floats, Ints
from choicec.compiler.data.values import (
    Dates,
    Labels,
    coerce_dates,
    combine_labels,
    compact_codes,
    select_group_values,
    to_labels,
)
from choicec.compiler.expressions.expression_evaluator import ExpressionEvaluator
from choicec.compiler.expressions.periods import DateGrid
from choicec.compiler.expressions.window_functions import decode_year_periods
from choicec.dsl import limits
from choicec.dsl.diagnostics import create_error
from choicec.dsl.ir.expressions import Name

_GRID_TOLERANCE = 0.1
"""In periods. Decimal years, such as 2020.083, are rounded."""


@dataclass(frozen=True, eq=False)
class Chains:
    """The members of one drifting effect. A chain is one column of its term in one series."""

    chain: Ints
    period: Ints
    prefixes: list[str]
    """By chain, the text that precedes a period's label in a member's label."""
    fitted_periods: dict[int, str]
    """The label of each period of the fitting data."""


@dataclass(frozen=True, eq=False)
class TimeSeries:
    """A set of series observed in integer periods. A cell is one series in one period."""

    series: Labels
    """By row. Without `by`, there is one series, whose label is empty."""
    columns: frozenset[str]
    """The columns that identify a series."""
    cells: Labels
    """By row."""
    cell_series: Ints
    cell_periods: Ints
    fitted_periods: dict[int, str]

    def build_chains(self, column_prefixes: list[str], column: Ints, cell: Ints) -> Chains:
        """Return the chains of the members at each `column` and `cell`."""
        series_labels = self.series.levels
        chain, pairs = compact_codes(column * len(series_labels) + self.cell_series[cell])
        prefixes = [
            column_prefixes[index] + f"{series_labels[code]}," * bool(self.columns)
            for index, code in zip(*np.divmod(pairs, len(series_labels)), strict=True)
        ]
        return Chains(chain, self.cell_periods[cell], prefixes, self.fitted_periods)


def build_time_series(
    scope: ExpressionEvaluator,
    series: Labels | None,
    columns: frozenset[str],
    along: Name,
    step: int,
) -> TimeSeries:
    """Return the cells of `series` along the time column `along`, without the outside good.

    Each `step` consecutive periods count as one, so that the last fitted one is complete.
    """
    inside = np.ones(len(scope.rows), bool) if scope.rows.inside is None else scope.rows.inside
    series_labels = series or Labels(inside.astype(np.int64) - 1, ("",))
    dates = coerce_dates(scope.evaluate_expression(along))
    times = dates.days if isinstance(dates, Dates) else scope.evaluate_numbers(along)
    scope.validate_rows(along, np.isfinite(times), scope.rows.inside)
    distinct, time_index = np.unique(times[inside], return_inverse=True)
    fitted = np.array(scope.state.get_or_set(f"times of {along.name}", distinct.tolist()))
    all_times = np.append(fitted, distinct)
    if isinstance(dates, Dates):
        grid = DateGrid.learn(scope.state, along.name, times[inside], series_labels.codes[inside])
        periods, labels = grid.locate_dates(all_times)[0], to_labels(Dates(all_times))
    else:
        periods, labels = _count_periods(all_times, len(fitted), along), to_labels(all_times)
    periods = (periods - periods[len(fitted) - 1] - 1) // step
    _validate_periods(scope, periods, along)
    # Times that share a period take the label of the first that was fitted.
    distinct_periods, first, period_index = np.unique(
        periods.astype(np.int64), return_index=True, return_inverse=True
    )
    period_labels = labels.to_texts()[first].tolist()
    row_periods = np.full(len(times), -1)
    row_periods[inside] = period_index[len(fitted) :][time_index]
    row_labels = Labels(row_periods, tuple(period_labels))
    cells = combine_labels([series, row_labels] if series else [row_labels])
    cell_series, cell_periods = (
        select_group_values(values[inside], cells.codes[inside], len(cells.levels))[0]
        for values in (series_labels.codes, distinct_periods[row_periods])
    )
    fitted_periods = {
        int(distinct_periods[index]): period_labels[index] for index in period_index[: len(fitted)]
    }
    return TimeSeries(series_labels, columns, cells, cell_series, cell_periods, fitted_periods)


def _count_periods(times: Floats, fitted_count: int, along: Name) -> Floats:
    """Number `times` on the regular grid of the first `fitted_count`, which are sorted."""
    times = decode_year_periods(times, times)
    gaps = np.diff(times[:fitted_count])
    if not len(gaps):
        return np.asarray(np.round(times - times[0]))
    if (gaps % 1).any():
        span = gaps.sum()
        spacing = span / np.round(gaps / gaps.min()).sum()
    else:
        spacing = np.gcd.reduce(gaps.astype(np.int64))
    periods = (times - times[0]) / spacing
    if np.abs(periods - np.round(periods))[:fitted_count].max() > _GRID_TOLERANCE:
        message = f"the values of `{along.name}` are not a whole number of periods apart"
        hint = "Use dates, or a column that numbers the periods."
        raise create_error("bad-value", along, message, hint)
    return np.asarray(np.round(periods))


def _validate_periods(scope: ExpressionEvaluator, periods: Floats, along: Name) -> None:
    span = np.ptp(periods)
    if scope.state.learning and span == 0:
        message = (
            f"`{along.name}` spans only one period of the drift, so nothing can drift along it"
        )
        raise create_error("unidentified", along, message, "Check `along` and `step`.")
    if span > limits.MAX_DRIFT_PERIODS:
        message = (
            f"`{along.name}` spans {span:,.0f} periods, and the limit is "
            f"{limits.MAX_DRIFT_PERIODS:,}"
        )
        raise create_error("limit", along, message, "Check its values, or use longer periods.")
