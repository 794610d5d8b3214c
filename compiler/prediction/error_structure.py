"""The size and dependence of a fit's errors, beyond what its family says."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from choicec.compiler.arrays import Floats, Ints
from choicec.compiler.data.values import Labels
from choicec.compiler.prediction.panel_layout import select_rows
from choicec.compiler.prediction.retransformation import (
    GroupFactors,
    center_residuals,
    estimate_log_variance_ratios,
    fit_variance_factors,
)
from choicec.compiler.prediction.variance_components import VarianceComponent, estimate_components

if TYPE_CHECKING:
    from choicec.compiler.prediction.residuals import FittedResiduals

_MEAN_BIN_COUNT = 8
_MIN_Z_SCORE = 3.3
MIN_SHOCK_FRACTION = 0.02


@dataclass(frozen=True)
class ErrorStructure:
    """Of one equation's errors. The factors multiply the family's variance."""

    components: list[VarianceComponent] = field(default_factory=list)
    series_factors: GroupFactors = field(default_factory=GroupFactors)
    mean_edges: Floats = field(default_factory=lambda: np.zeros(0))
    """The boundaries between bins of the predicted mean, or of the predicted share."""
    log_ratios: Floats = field(default_factory=lambda: np.zeros(1))
    """By bin."""

    @property
    def is_trivial(self) -> bool:
        return not (self.components or self.series_factors.tables or self.log_ratios.any())


def estimate_additive_errors(residuals: FittedResiduals, errors: Floats) -> ErrorStructure:
    """Fit the dependence of `errors`, which are by row of an inside good."""
    panel = select_rows(residuals.layout.fitted, residuals.inside_rows)
    return ErrorStructure(estimate_components(errors, panel))


def estimate_multiplicative_errors(
    residuals: FittedResiduals,
    observed: Floats,
    means: Floats,
    variances: Floats,
    sampling_variances: Floats,
    sizes: Floats,
) -> ErrorStructure:
    """Fit multiplicative errors in the rows of inside goods, with bins of `sizes`.

    `sampling_variances` are the part of `variances` that is independent given the shocks.
    """
    offset = 0.5 * sampling_variances.any()  # It keeps the log of a count finite.
    rows = residuals.inside_rows
    rows = rows[variances[rows] > 1e-12 * means[rows]]
    if not len(rows):
        return ErrorStructure()
    observed, means, variances, sizes = (x[rows] for x in (observed, means, variances, sizes))
    squares, weights = (observed - means) ** 2 / variances, np.ones(len(rows))
    edges = np.unique(np.quantile(sizes, np.arange(1, _MEAN_BIN_COUNT) / _MEAN_BIN_COUNT))
    edges = edges[edges < sizes.max()]
    bins = np.searchsorted(edges, sizes)
    by_bin = estimate_log_variance_ratios(squares, weights, bins)
    log_ratios = np.zeros(len(edges) + 1) if by_bin is None else by_bin
    groupings = [(key, _select_labels(labels, rows)) for key, labels in residuals.groupings]
    errors = np.sqrt(squares * np.exp(-log_ratios[bins]))
    factors, by_series = fit_variance_factors(errors, weights, groupings)
    squares = errors**2 * np.exp(-by_series)
    # Fitted effects make residuals too small, so the overall level can only rise.
    level = max(float(squares.mean()), 1.0)
    variances = variances * level * np.exp(log_ratios[bins] + by_series)
    # Shared shocks are lognormal, so their correlations are estimated on the log scale.
    scaled = variances / (means + offset) ** 2
    errors = np.log((observed + offset) / (means + offset)) / np.sqrt(np.log1p(scaled))
    groups = [_select_labels(labels, rows) for labels in residuals.intercept_groups]
    errors = center_residuals(errors, weights, [Labels(bins, ()), *groups])[0]
    fractions = np.maximum(1 - sampling_variances[rows] / variances, MIN_SHOCK_FRACTION)
    components = estimate_components(errors, select_rows(residuals.layout.fitted, rows), fractions)
    if components or (level - 1) * np.sqrt(len(rows)) > _MIN_Z_SCORE * max(squares.std(), 1.0):
        log_ratios = log_ratios + np.log(level)
    return ErrorStructure(components, factors, edges, log_ratios)


def _select_labels(labels: Labels, rows: Ints) -> Labels:
    return replace(labels, codes=labels.codes[rows]).drop_unused_levels()
