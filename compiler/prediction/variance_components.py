"""Variance components of residuals: shocks that rows share, and shocks that persist.

Each subset of the id columns (such as store and product) has shocks that follow AR(1) processes
over the periods. Their variances are fitted to the mean products of pairs of residuals, by lag.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from choicec.compiler.arrays import Floats, Ints
from choicec.compiler.data.values import compact_codes

_PERSISTENCES = (0.0, 0.6, 0.9, 0.985, 1.0)
_MIN_CHI_SQUARED = 16.0
"""Of a subset's fitted covariances, against independent residuals."""
_MAX_CELLS_PER_ROW = 20
_MIN_PAIR_WEIGHT = 0.01
"""Less than this is the rounding error of the Fourier transform."""


@dataclass(frozen=True)
class Panel:
    """Each row's level in some id columns, and its period, all counted from 0."""

    ids: Sequence[Ints]
    periods: Ints

    def group_rows(self, columns: Sequence[int]) -> Ints:
        codes = np.zeros(len(self.periods), dtype=np.int64)
        for column in columns:
            codes = compact_codes(codes * (int(self.ids[column].max()) + 1) + self.ids[column])[0]
        return codes

    def limit_size(self) -> Panel:
        """Merge consecutive periods if a table of groups by periods would dwarf the rows."""
        cell_count = (self.group_rows(range(len(self.ids))).max() + 1) * (self.periods.max() + 1)
        excess = int(cell_count // (_MAX_CELLS_PER_ROW * len(self.periods) + 10_000))
        return Panel(self.ids, self.periods // (1 + excess))


@dataclass(frozen=True)
class VarianceComponent:
    columns: tuple[int, ...] | None
    """The id columns whose combinations each have a shock; None for a shock in each row."""
    persistence: float
    variance: float


def estimate_components(
    residuals: Floats, panel: Panel, fractions: Floats | None = None
) -> list[VarianceComponent]:
    """Return the significant components of `residuals`, relative to their variance, or none.

    The last component is each row's own. The variances add up to more than 1 if fitted intercepts
    absorbed part of a persistent shock, which later periods will not share.
    `fractions` gives the part of each row's variance that the components divide. The rest, such as
    the sampling error of a count, is independent.
    """
    from scipy.optimize import nnls

    panel, mean_square = panel.limit_size(), float(np.mean(residuals**2))
    if not mean_square > 0:
        return []
    fractions = np.ones(len(residuals)) if fractions is None else fractions
    residuals, column_count = residuals * np.sqrt(fractions / mean_square), len(panel.ids)
    subsets = [
        subset
        for size in range(column_count + 1)
        for subset in combinations(range(column_count), size)
    ]
    moments = {
        subset: np.array([_sum_pair_products(x, panel, subset) for x in (residuals, fractions)])
        for subset in subsets
    }
    lags, components = np.arange(panel.periods.max() + 1), list[VarianceComponent]()
    persistences = _PERSISTENCES if len(lags) > 3 else (0.0,)
    absorbed = 0.0
    basis = np.column_stack([persistence**lags for persistence in persistences])
    for subset in subsets:
        # Inclusion and exclusion leave the pairs that agree in exactly these columns.
        supersets = (other for other in subsets if set(subset) <= set(other))
        sums, counts = sum((-1) ** (len(x) - len(subset)) * moments[x] for x in supersets)  # type: ignore[misc]
        counts = np.where(counts > _MIN_PAIR_WEIGHT, counts, 0.0)
        if not counts.any():
            continue
        covariances = sums / np.where(counts > 0, counts, np.inf)
        for component in components:
            if set(component.columns or ()) <= set(subset):
                covariances -= component.variance * component.persistence**lags
        # Fitted intercepts lower every covariance by about the same amount: the last column.
        design = np.column_stack([basis, -np.ones(len(lags))]) if len(lags) > 3 else basis
        weights = np.sqrt(counts / (1 + lags))
        solution = nnls(design * weights[:, None], covariances * weights, maxiter=1000)[0]
        variances = solution[: len(persistences)]
        fitted = design @ solution
        if counts @ (2 * fitted * covariances - fitted**2) < _MIN_CHI_SQUARED:
            continue
        absorbed = max(absorbed, float(solution[len(persistences) :].sum()))
        components += [
            VarianceComponent(subset, persistence, float(variance))
            for persistence, variance in zip(persistences, variances, strict=True)
            if variance > 1e-4
        ]
    own_variance = 1 + absorbed - sum(component.variance for component in components)
    return components and [*components, VarianceComponent(None, 0.0, max(own_variance, 0.0))]


def _sum_pair_products(values: Floats, panel: Panel, columns: Sequence[int]) -> Floats:
    """Return, by lag, the sum of products over pairs of distinct rows that agree in `columns`."""
    groups, period_count = panel.group_rows(columns), int(panel.periods.max()) + 1
    cell_count = (groups.max() + 1) * period_count
    table = np.bincount(groups * period_count + panel.periods, values, cell_count)
    spectrum = np.abs(np.fft.rfft(table.reshape(-1, period_count), 2 * period_count)) ** 2
    sums: Floats = np.fft.irfft(spectrum.sum(axis=0))[:period_count]
    sums[0] = (sums[0] - values @ values) / 2
    return sums


class ShockSampler:
    """Draws a standard normal error for each row of `panel`, correlated by `components`."""

    def __init__(self, components: Sequence[VarianceComponent], panel: Panel) -> None:
        total = sum(component.variance for component in components)
        self._scale, self._own_sd = 1 / np.sqrt(total), np.sqrt(components[-1].variance)
        panel = panel.limit_size()
        self._period_count, self._row_count = int(panel.periods.max()) + 1, len(panel.periods)
        self._tables = []
        for columns in dict.fromkeys(x.columns for x in components if x.columns is not None):
            groups = panel.group_rows(columns)
            group_count = int(groups.max()) + 1
            column_components = [
                component for component in components if component.columns == columns
            ]
            self._tables.append(
                (column_components, group_count, panel.periods * group_count + groups)
            )

    def draw_errors(self, rng: np.random.Generator) -> Floats:
        errors = self._own_sd * rng.standard_normal(self._row_count)
        for components, group_count, cells in self._tables:
            persistence = np.array([[component.persistence] for component in components])
            shocks = rng.standard_normal((self._period_count, len(components), group_count))
            if persistence.any():
                shocks[1:] *= np.sqrt(1 - persistence**2)
                for period in range(1, self._period_count):
                    shocks[period] += persistence * shocks[period - 1]
            sds = np.sqrt([component.variance for component in components])
            errors += np.einsum("pcg,c->pg", shocks, sds).take(cells)
        return errors * self._scale  # type: ignore[no-any-return]
