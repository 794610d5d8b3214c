"""Point estimates and intervals from draws, and a bounded-memory accumulator of draws."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from choicec.compiler.arrays import Bools, Floats
from choicec.compiler.runtime.parallel import run_parallel_tasks
from choicec.inference.diagnostics.summary_statistics import compute_hdi

_STORED_CELLS = 25_000_000
_MIN_STORED_DRAWS = 100
_SORT_BATCH_CELLS = 200_000


@dataclass(frozen=True)
class Summariser:
    """Summarises draws.

    With `has_point` (under `mle`), row 0 of any draws is the point estimate.
    """

    mass: float
    has_point: bool
    use_median: Bools | bool = False
    """For all columns or for each: whether it is a ratio, whose posterior may have no mean."""
    is_predictive: bool = False
    """Whether draws are outcomes, whose interval has equal tails: the shortest one under-covers."""

    def with_median(self, use_median: Bools | bool = True) -> Summariser:
        return replace(self, use_median=use_median)

    def get_random_draws(self, draws: Floats) -> Floats:
        return draws[1:] if self.has_point else draws

    def compute_estimate(self, draws: Floats) -> Floats:
        # The mean of equal numbers can differ from them in the last digit.
        center: Floats = draws[0] if self.has_point else draws[0] + (draws - draws[0]).mean(axis=0)
        if self.has_point or not np.any(self.use_median):
            return center
        return np.where(self.use_median, np.median(draws, axis=0), center)

    def compute_interval(self, draws: Floats) -> tuple[Floats, Floats]:
        table = self.get_random_draws(draws).reshape(len(draws) - self.has_point, -1)
        bounds, batch_size = np.empty((2, table.shape[1])), max(1, _SORT_BATCH_CELLS // len(table))
        # A new outcome is below the k-th smallest of n draws with probability k / (n + 1).
        rank = max(round((1 - self.mass) / 2 * (len(table) + 1)), 1)

        @np.errstate(invalid="ignore")
        def fill_bounds(start: int) -> None:
            ordered = table[:, start : start + batch_size].T.copy()
            ordered.sort(axis=1)
            bounds[:, start : start + batch_size] = (
                (ordered[:, rank - 1], ordered[:, -rank])
                if self.is_predictive
                else compute_hdi(ordered, self.mass)
            )

        run_parallel_tasks(fill_bounds, range(0, table.shape[1], batch_size))
        return bounds[0], bounds[1]

    def build_columns(
        self, draws: Floats, name: str = "estimate", prefix: str = ""
    ) -> dict[str, Floats]:
        lower, upper = self.compute_interval(draws)
        return {
            name: self.compute_estimate(draws),
            f"{prefix}lower": lower,
            f"{prefix}upper": upper,
        }


class DrawAccumulator:
    """Accumulates `draw_count` vectors of length `width` in bounded memory.

    The estimate uses every draw. The interval uses an evenly spaced subset.
    """

    def __init__(self, summariser: Summariser, draw_count: int, width: int) -> None:
        self._summariser = summariser
        stored_count = min(draw_count, max(_MIN_STORED_DRAWS, _STORED_CELLS // max(width, 1)))
        self._slots = {
            int(draw): slot
            for slot, draw in enumerate(np.linspace(0, draw_count - 1, stored_count))
        }
        self.draws = np.empty((stored_count, width))
        self._sum, self._added_count = np.zeros(width), 0

    def add(self, values: Floats) -> None:
        if self._added_count in self._slots:
            self.draws[self._slots[self._added_count]] = values
        self._sum += values - self.draws[0]
        self._added_count += 1

    def extend(self, rows: Iterable[Floats]) -> DrawAccumulator:
        for values in rows:
            self.add(values)
        return self

    def build_columns(self, name: str = "estimate", prefix: str = "") -> dict[str, Floats]:
        mean = self.draws[0] + (0 if self._summariser.has_point else self._sum / self._added_count)
        lower, upper = self._summariser.compute_interval(self.draws)
        return {name: mean, f"{prefix}lower": lower, f"{prefix}upper": upper}
