"""Pairs the cases of two periods, series by series, so that their drivers can be compared."""

from dataclasses import dataclass

import numpy as np

from choicec.compiler.arrays import Floats, Ints

type Sides[T] = tuple[T, T]
"""A value for the start period, and one for the end period."""


@dataclass(frozen=True)
class CasePairs:
    """The change in the weighted sum of any `y` by case equals the sum of
    `weights * (y[cases[1]] - y[cases[0]])` and of `(calendar + distribution) * y`.
    """

    cases: Sides[Ints]
    weights: Floats
    calendar: Floats
    """By case, for the difference in the number of periods."""
    distribution: Floats
    """By case, for the difference in how often its series is present."""


def pair_cases(
    cases: Sides[Ints], series: Ints, periods: Ints, weights: Floats, period_counts: Sides[int]
) -> CasePairs:
    """Match each series' `cases` by their quantile in time. The other arrays are by case.

    With equally many cases on both sides, the k-th meets the k-th.
    """
    series_count = int(series.max()) + 1
    masses = [np.bincount(series[side], weights[side], series_count) for side in cases]
    is_paired = (masses[0] > 0) & (masses[1] > 0)
    mean_presence = (masses[0] / period_counts[0] + masses[1] / period_counts[1]) / 2
    calendar_masses = (period_counts[1] - period_counts[0]) * mean_presence * is_paired
    distribution_masses = masses[1] - masses[0] - calendar_masses
    distribution_masses[np.abs(distribution_masses) < 1e-9 * (masses[0] + masses[1])] = 0
    calendar, distribution, ordered, ends = np.zeros(len(series)), np.zeros(len(series)), [], []
    for side, mass in zip(cases, masses, strict=True):
        codes = series[side]
        fractions = weights[side] / mass[codes]
        calendar[side] = calendar_masses[codes] * fractions / 2
        distribution[side] = distribution_masses[codes] * fractions / (1 + is_paired[codes])
        order = np.lexsort((periods[side], codes))
        order = order[is_paired[codes[order]]]
        ordered.append(side[order])
        ends.append(np.cumsum(fractions[order], dtype=np.longdouble).astype(float).round(9))
    edges = np.unique(np.concatenate([[0.0], *ends]))
    midpoints = (edges[1:] + edges[:-1]) / 2
    start, end = (
        side[np.searchsorted(side_ends, midpoints).clip(max=len(side) - 1)]
        for side, side_ends in zip(ordered, ends, strict=True)
    )
    is_matched = series[start] == series[end]  # Rounding may leave a sliver between two series.
    pair_weights = np.diff(edges) * ((masses[0] + masses[1]) / 2)[series[start]]
    paired = start[is_matched], end[is_matched]
    return CasePairs(paired, pair_weights[is_matched], calendar, distribution)


def expand_to_rows(cases: Ints, case_starts: Ints, row_count: int) -> tuple[Ints, Ints]:
    """Return the rows of each of `cases` in turn, and each row's index in `cases`."""
    sizes = np.diff(case_starts, append=row_count)[cases]
    owners = np.repeat(np.arange(len(cases)), sizes)
    offsets = np.arange(len(owners)) - (np.cumsum(sizes) - sizes)[owners]
    return case_starts[cases][owners] + offsets, owners
