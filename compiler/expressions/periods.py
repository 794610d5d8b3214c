"""Converts dates to period numbers on a regular grid, tolerating a few irregular dates."""

from dataclasses import dataclass

import numpy as np

from choicec.compiler.arrays import Floats, Ints
from choicec.compiler.expressions.learned_state import LearnedState

_DAYS_IN_WEEK = 7
_MIN_DAYS_IN_MONTH = 28
_MIN_REGULAR_FRACTION = 0.8


@dataclass(frozen=True)
class DateGrid:
    """Period `n` is `origin + n * step` days or months after 1970-01-01."""

    unit: str
    step: int
    origin: int

    @classmethod
    def learn(cls, state: LearnedState, name: str, days: Floats, series: Ints) -> DateGrid:
        """Infer the grid of the date column `name` from the gaps within each series."""
        is_known = ~np.isnan(days)
        whole_days = np.floor(days[is_known]).astype(np.int64)
        unit, step = state.get_or_compute(
            f"spacing of {name}", lambda: _infer_spacing(whole_days, series[is_known])
        )
        origin = state.get_or_compute(
            f"origin of {name}", lambda: _find_mode(_to_ticks(whole_days, unit) % step)
        )
        return cls(unit, step, origin)

    def locate_dates(self, days: Floats) -> tuple[Floats, Floats]:
        """Return each date's nearest period, and a priority that is lowest on the grid."""
        is_known = ~np.isnan(days)
        whole_days = np.floor(np.where(is_known, days, 0)).astype(np.int64)
        position = (_to_ticks(whole_days, self.unit) - self.origin) / self.step
        period = np.floor(position + 0.5)
        # The date itself breaks ties, so distinct dates never have equal priorities.
        priority = np.abs(position - period) + whole_days * 1e-10
        return np.where(is_known, period, np.nan), priority


def _to_ticks(days: Ints, unit: str) -> Ints:
    if unit == "days":
        return days
    return days.astype("datetime64[D]").astype("datetime64[M]").astype(np.int64)


def _find_mode(values: Ints) -> int:
    distinct, counts = np.unique(values, return_counts=True)
    return int(distinct[counts.argmax()]) if len(values) else 0


def _compute_gaps(ticks: Ints, series: Ints) -> Ints:
    """Return the positive differences between consecutive ticks of the same series."""
    order = np.lexsort((ticks, series))
    gaps = np.diff(ticks[order])[np.diff(series[order]) == 0]
    positive: Ints = gaps[gaps > 0]
    return positive


def _is_regular(gaps: Ints, step: int) -> bool:
    """Whether nearly all gaps are multiples of `step`. One moved date changes two gaps."""
    irregular_count = np.count_nonzero(gaps % step)
    allowed_count = max((1 - _MIN_REGULAR_FRACTION) * len(gaps), 2 * (len(gaps) >= 5))
    return bool(irregular_count <= allowed_count)


def _infer_spacing(days: Ints, series: Ints) -> tuple[str, int]:
    gaps = _compute_gaps(days, series)
    if not len(gaps):
        return "days", 1
    is_weekly = len(gaps) > 1 and _is_regular(gaps, _DAYS_IN_WEEK)
    unit = "months" if np.median(gaps) >= _MIN_DAYS_IN_MONTH and not is_weekly else "days"
    if unit == "months":
        gaps = _compute_gaps(_to_ticks(days, unit), series)
    divisor, typical_gap = int(np.gcd.reduce(gaps, initial=0)) or 1, _find_mode(gaps) or 1
    # An exact weekly or quarterly grid is kept, however many of its periods are absent.
    if divisor >= (_DAYS_IN_WEEK if unit == "days" else 3):
        return unit, divisor
    if _is_regular(gaps, typical_gap):
        return unit, typical_gap
    return unit, _DAYS_IN_WEEK if is_weekly else divisor
