"""The time axis of a panel, and the seasonal cycles that its outcome shows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from choicec.api.starter.columns import ColumnRoles, has_word
from choicec.compiler.arrays import Floats
from choicec.compiler.data.identifier_columns import YEAR_WORDS
from choicec.compiler.data.values import Dates, coerce_dates, combine_labels
from choicec.dsl.ir.printing import quote_name

_DAYS_IN_YEAR = 365.25
_DAYS_BY_WORD = {"day": 1, "week": 7, "wk": 7, "month": 30.4375, "quarter": 91.3125}
_DRIFT_STEP_DAYS = 28
_MIN_DRIFT_STEPS = 8
_MIN_CYCLES = 1.9
_MIN_EXPLAINED_SHARE = 0.3
"""Of the periods' mean residuals, adjusted for degrees of freedom. Drift alone can mimic less."""


@dataclass(frozen=True)
class Calendar:
    columns: tuple[str, ...]
    definition: str
    """An expression that numbers the periods, if it takes several columns."""
    drift_step: int
    """Monthly drift cannot absorb the shocks that stores share in one week or day."""
    times: Floats
    """By row, in the units of `fourier`."""
    cycles: tuple[tuple[float, int], ...]
    """The period and order of each `fourier` term that may apply."""


def find_calendar(roles: ColumnRoles) -> Iterator[Calendar]:
    """Yield each way of numbering the periods: a week or month within a year, or one column."""
    years = [name for name in roles.numbers if has_word(name, YEAR_WORDS)]
    years = [name for name in years if name in roles.complete and roles.numbers[name].min() > 1900]
    for name in roles.times:
        dates, columns, definition = coerce_dates(roles.values[name]), [name], ""
        if isinstance(dates, Dates):
            times, unit_days = dates.days, 1.0
        else:
            times = roles.numbers[name]
            words = (days for word, days in _DAYS_BY_WORD.items() if has_word(name, (word,)))
            unit_days = next(words, _DAYS_IN_YEAR if has_word(name, YEAR_WORDS) else 0)
            if years and roles.count_levels(name, years[0]) > roles.count_levels(name):
                columns.append(years[0])
                year, part = quote_name(years[0]), quote_name(name)
                definition = f"{4 if times.max() <= 4 else 100} * {year} + {part}"
        gaps = np.diff(np.unique(times))
        spacing = float(np.median(gaps)) * unit_days if len(gaps) else 0
        step = max(round(_DRIFT_STEP_DAYS / (spacing or 7)), 1)
        step = max(min(step, roles.count_levels(*columns) // _MIN_DRIFT_STEPS), 1)
        cycles = []
        # Codes such as 202452 are not on the scale of `fourier`.
        if 0 < spacing < 100 and (isinstance(dates, Dates) or times.max() < 190_000):
            cycles.append((round(_DAYS_IN_YEAR / unit_days, 2), 2 if spacing < 50 else 1))
            cycles += [(7.0, 3)] * (spacing == 1)
        yield Calendar(tuple(columns), definition, step, times, tuple(cycles))


def find_seasonal_terms(
    roles: ColumnRoles,
    calendar: Calendar,
    series: Sequence[str],
    outcome: str,
    drivers: Sequence[str],
) -> list[str]:
    """Return a `fourier` term for each cycle that explains the periods' mean residuals, after
    the log `outcome` is regressed within `series` on `drivers`, the first of which is the price.
    """
    with np.errstate(all="ignore"):
        table = np.column_stack([roles.numbers[name] for name in (outcome, *drivers)])
        table[:, :2] = np.log(table[:, :2] + [0 if roles.is_positive(outcome) else 1, 0])
    is_valid = np.isfinite(table).all(axis=1)
    if not (calendar.cycles and is_valid.any()):
        return []
    table = table[is_valid]
    codes = np.zeros(len(table), dtype=np.int64)
    if series:
        codes = combine_labels(list(map(roles.get_labels, series))).codes[is_valid]
    sizes = np.bincount(codes)[codes]
    table -= np.column_stack([np.bincount(codes, x)[codes] / sizes for x in table.T])
    residuals = _compute_residuals(table[:, 0], table[:, 1:])
    periods = combine_labels(list(map(roles.get_labels, calendar.columns[::-1]))).codes[is_valid]
    _, first, period = np.unique(periods, return_index=True, return_inverse=True)
    means, times = np.bincount(period, residuals) / np.bincount(period), calendar.times[is_valid]
    trend = np.vander(np.linspace(-1, 1, len(means)), 2)
    terms = []
    for length, order in calendar.cycles:
        span = len(means) if calendar.definition else np.ptp(times)
        angles = 2 * np.pi * np.outer(times[first], np.arange(1, order + 1)) / length
        basis = np.column_stack([trend, np.sin(angles), np.cos(angles)])
        if span < _MIN_CYCLES * length or len(means) <= 2 * basis.shape[1]:
            continue
        before, after = (
            (_compute_residuals(means, x) ** 2).sum() / (len(means) - x.shape[1])
            for x in (trend, basis)
        )
        if after < (1 - _MIN_EXPLAINED_SHARE) * before:
            time = quote_name(calendar.columns[0])
            terms.append(f"fourier({time}, period = {length:g}, order = {order})")
    return terms


def _compute_residuals(response: Floats, columns: Floats) -> Floats:
    return np.asarray(response - columns @ np.linalg.lstsq(columns, response)[0])
