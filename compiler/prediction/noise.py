"""Draws predictive noise with the size and dependence that the fitted residuals show."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import betaincinv, ndtr

from choicec.compiler.arrays import Floats
from choicec.compiler.prediction.panel_layout import select_cases, select_rows
from choicec.compiler.prediction.variance_components import Panel, ShockSampler, VarianceComponent

if TYPE_CHECKING:
    from choicec.compiler.expressions.expression_evaluator import ExpressionEvaluator
    from choicec.compiler.likelihoods.response_model import Conditioning

_MAX_INFLATION = 1.5


class _ErrorSampler:
    """Standard normal errors for `row_count` rows, correlated if there is a `panel`."""

    def __init__(
        self,
        components: Sequence[VarianceComponent],
        panel: Panel | None,
        row_count: int,
        is_later: bool,
    ) -> None:
        self._row_count = row_count
        self._sampler = ShockSampler(components, panel) if components and panel else None
        total = sum(component.variance for component in components)
        self.inflation = float(np.clip(total, 1.0, _MAX_INFLATION)) if is_later else 1.0
        """Multiplies the variance in periods after the fit, as persistent shocks drift."""

    def draw_errors(self, rng: np.random.Generator) -> Floats:
        return (
            self._sampler.draw_errors(rng)
            if self._sampler
            else rng.standard_normal(self._row_count)
        )

    def draw_beta(self, a: Floats, b: Floats, rng: np.random.Generator) -> Floats:
        """Return a draw of Beta(`a`, `b`) for each row, joined by a Gaussian copula."""
        return betaincinv(a, b, ndtr(self.draw_errors(rng))) if self._sampler else rng.beta(a, b)

    def draw_log_shocks(self, variances: Floats | float, rng: np.random.Generator) -> Floats:
        """Return the logs of lognormal shocks with mean 1 and `variances`."""
        log_variances = np.log1p(variances * self.inflation)
        shocks: Floats = self.draw_errors(rng) * np.sqrt(log_variances) - log_variances / 2
        return shocks


class Noise:
    """The errors of the rows of `scope`."""

    def __init__(
        self, scope: ExpressionEvaluator, conditioning: Conditioning, is_joint: bool
    ) -> None:
        """Without `is_joint`, each row has the right distribution, and rows are independent."""
        residuals, origins, rows = conditioning.residuals, conditioning.origins, scope.rows
        self._scope, (self.structure, total) = scope, residuals.error_structures
        self._variance_ratios: Floats | None = None
        self.control_sd = np.sqrt(residuals.control_variance)
        """Of the first stages' residuals, which are known only in fitted rows."""
        self.is_fitting_data, panel, is_later = origins is not None, None, False
        if self.structure.components or total:
            layout = residuals.layout
            is_later = bool(layout.time_columns) and origins is None
            if is_joint:
                panel = (
                    layout.build_panel(scope)
                    if origins is None
                    else select_rows(layout.fitted, origins)
                )
        self.errors = _ErrorSampler(self.structure.components, panel, len(rows), is_later)
        cases = select_cases(panel, rows.case_starts) if panel and total else None
        self.total_errors = (
            _ErrorSampler(total, cases, rows.case_count, is_later) if total else None
        )

    def scale_variances(
        self, family_variance: Floats | float, sampling_variance: Floats, means: Floats
    ) -> Floats:
        """Return the squared coefficient of variation of each row's multiplicative shock.

        `family_variance` is the family's, and `sampling_variance` that of discrete counts and
        structural zeros.
        """
        if self._variance_ratios is None:
            structure = self.structure
            by_mean = structure.log_ratios[np.searchsorted(structure.mean_edges, means)]
            by_series = structure.series_factors.get_log_factors(self._scope)
            self._variance_ratios = np.exp(by_mean + by_series)
        return np.maximum(
            self._variance_ratios * (family_variance + sampling_variance) - sampling_variance, 1e-12
        )

    def draw_log_shocks(self, variances: Floats, rng: np.random.Generator) -> Floats:
        """Return the logs of shocks with mean 1: lognormal if rows share them, or else gamma."""
        if self.structure.components:
            return self.errors.draw_log_shocks(variances, rng)
        return draw_log_gamma(1 / variances, rng) + np.log(variances)


def draw_log_gamma(shapes: Floats, rng: np.random.Generator) -> Floats:
    """Return the logs of gamma draws, which would underflow to zero if `shapes` are tiny."""
    return np.log(rng.gamma(shapes + 1)) - rng.standard_exponential(len(shapes)) / shapes
