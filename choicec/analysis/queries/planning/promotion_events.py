"""Finds the runs of promoted periods, and batches those whose effects cannot overlap."""

import heapq
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from choicec.compiler.arrays import Bools, Ints
from choicec.compiler.expressions import window_functions
from choicec.dsl.ir.nodes import Node
from choicec.dsl.ir.spec import Spec
from choicec.dsl.registry.functions import bind_arguments

OUTCOME_LAG_HORIZON = 13
"""The periods for which an effect is followed through a lag of the outcome, where it never ends."""


@dataclass(frozen=True)
class Runs:
    """Arrays are by run: consecutive promoted periods of one series."""

    row_runs: Ints
    """By row, its run or -1."""
    first_rows: Ints
    last_rows: Ints
    batches: Ints
    """The runs of a batch can be undone together, since their windows share no row."""
    windows: tuple[Ints, Ints]
    """The first and last of the `positions` that the run can affect."""
    positions: Ints
    """By row, its market and period on one axis."""

    def find_affecting_runs(self, batch: int) -> Ints:
        """Return, by row, the run of `batch` whose window holds it, or -1."""
        runs = np.flatnonzero(self.batches == batch)
        runs = runs[np.argsort(self.windows[0][runs])]
        nearest = np.searchsorted(self.windows[0][runs], self.positions, side="right") - 1
        is_inside = (nearest >= 0) & (self.positions <= self.windows[1][runs[nearest]])
        return np.where(is_inside, runs[nearest], -1)


def compute_lag_reach(spec: Spec, roots: Iterable[Node]) -> tuple[int, int]:
    """Return how many periods earlier and later a change in one period can affect `roots`."""
    earlier = later = 0
    for call in window_functions.find_lag_calls(spec, roots):
        steps = window_functions.get_lag_steps(call)
        inner_earlier, inner_later = compute_lag_reach(spec, [bind_arguments(call)["x"]])
        earlier, later = max(earlier, inner_earlier - steps), max(later, inner_later + steps)
    return earlier, later


def find_runs(
    is_promoted: Bools, series: Ints, markets: Ints, periods: Ints, reach: tuple[int, int]
) -> Runs:
    """The arrays are by row. Rows affect each other only within `markets` and `reach`."""
    rows = np.flatnonzero(is_promoted)
    rows = rows[np.lexsort((periods[rows], series[rows]))]
    is_first = np.append(True, (np.diff(series[rows]) != 0) | (np.diff(periods[rows]) > 1))
    row_runs = np.full(len(series), -1)
    row_runs[rows] = np.cumsum(is_first) - 1
    first_rows, last_rows = rows[is_first], rows[np.roll(is_first, -1)]
    positions = markets * (periods.max() + sum(reach) + 1) + periods
    starts, ends = positions[first_rows] - reach[0], positions[last_rows] + reach[1]
    batches, batch_ends = np.zeros(len(starts), dtype=np.int64), list[tuple[int, int]]()
    for run in np.argsort(starts, kind="stable").tolist():  # Greedy interval partitioning.
        is_free = bool(batch_ends) and batch_ends[0][0] < starts[run]
        batches[run] = heapq.heappop(batch_ends)[1] if is_free else len(batch_ends)
        heapq.heappush(batch_ends, (int(ends[run]), int(batches[run])))
    return Runs(row_runs, first_rows, last_rows, batches, (starts, ends), positions)
