"""Rolling-origin folds: each trains on every period up to its origin, and tests on the next."""

from dataclasses import dataclass
from numbers import Integral

from choicec.dsl.diagnostics import create_error, format_count

_DEFAULT_FOLD_COUNT = 3
_MAX_DEFAULT_HORIZON = 13
_MIN_TRAINING_PERIODS = 2


@dataclass(frozen=True)
class Fold:
    """The tested periods, as ranks among the distinct periods. Both ends are included."""

    first_period: int
    last_period: int


def plan_folds(period_count: int, horizon: int | None, fold_count: int | None) -> list[Fold]:
    """Return consecutive windows of `horizon` periods that end at the last period.

    The defaults leave at least half of the `period_count` periods for the first fit.
    """
    for name, value in (("horizon", horizon), ("folds", fold_count)):
        is_count = isinstance(value, Integral) and not isinstance(value, bool) and value >= 1
        if value is not None and not is_count:
            message = f"`{name}` cannot be {value!r}"
            raise create_error("bad-option", None, message, "Give a whole number of 1 or more.")
    if horizon is None:
        longest = period_count // (2 * (fold_count or _DEFAULT_FOLD_COUNT))
        horizon = max(1, min(_MAX_DEFAULT_HORIZON, longest))
    if fold_count is None:
        fold_count = max(1, min(_DEFAULT_FOLD_COUNT, period_count // (2 * horizon)))
    start = period_count - horizon * fold_count
    if start < _MIN_TRAINING_PERIODS:
        message = (
            f"{format_count(fold_count, 'fold')} of {format_count(horizon, 'period')} would "
            "leave fewer than "
            f"{_MIN_TRAINING_PERIODS} of the {format_count(period_count, 'period')} to fit"
        )
        raise create_error(
            "bad-option", None, message, "Lower `horizon` or `folds`, or check `along`."
        )
    return [Fold(first, first + horizon - 1) for first in range(start, period_count, horizon)]
