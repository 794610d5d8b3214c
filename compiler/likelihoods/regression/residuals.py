"""What a regression's residuals imply: baselines, retransformation and the error structure."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from choicec.compiler.arrays import Floats, Ints
from choicec.compiler.data.values import compact_codes
from choicec.compiler.likelihoods.regression.families.binomial import Binomial
from choicec.compiler.prediction import baseline_imputation
from choicec.compiler.prediction.error_structure import (
    ErrorStructure,
    estimate_additive_errors,
    estimate_multiplicative_errors,
)
from choicec.compiler.prediction.residuals import FittedResiduals
from choicec.compiler.prediction.retransformation import (
    GroupFactors,
    center_residuals,
    fit_smearing_factors,
    fit_variance_factors,
)
from choicec.compiler.prediction.series_keys import find_products
from choicec.compiler.prediction.transform_steps import Number

if TYPE_CHECKING:
    from choicec.compiler.likelihoods.regression.predict import RegressionResponseModel

_MAX_STUDENT_RESIDUAL = 4.0


@dataclass(frozen=True)
class ResidualAdjustment:
    """How the errors of some regression rows differ from the family's own."""

    sd_ratio: Number = 1.0
    """Multiplies `sigma`."""
    shift: Number = 0.0
    """Added to a logarithmic left side, so that each series' predicted total matches its own."""
    latent_variance: Number = 0.0
    """Of the linear predictor: from unknown first-stage residuals and simulated lags."""


@dataclass(frozen=True)
class GaussianResiduals:
    variance_factors: GroupFactors
    smearing_factors: GroupFactors
    standardized: Floats
    """By fitted row, with each series' variance divided out."""


class RegressionResiduals(FittedResiduals):
    model: RegressionResponseModel

    @cached_property
    def left_side_means(self) -> Floats:
        """The inverse link of a regression's predictor."""
        return self.model.invert_link(self.prediction.linear)

    @cached_property
    def baseline_left_side(self) -> Floats:
        """A regression's left side that scenarios start from; a proportion under `binomial`."""
        regression, observed = self.model.regression, self.model.regression.response
        if not (
            regression.distribution.support.is_discrete and regression.distribution.has_quantity
        ):
            return observed
        means, weights = self.left_side_means, regression.weights
        if regression.link_function.is_for_probabilities:
            return baseline_imputation.impute_extreme_proportions(
                observed, regression.trials, means, weights, self._get_product_codes()
            )
        zero_probability = self.model.get_zero_probability(self.prediction.parameters)
        if "alpha" in regression.dispersion:
            alpha = self.prediction.parameters[regression.get_dispersion_positions()["alpha"]]
        else:
            count_share = 1 - zero_probability
            squares = (observed - count_share * means) ** 2 / count_share
            excess_variance = weights @ (squares - means - zero_probability * means**2)
            alpha = weights @ means**2 / excess_variance if excess_variance > 0 else np.inf
        return baseline_imputation.impute_zero_counts(
            observed, means, alpha, weights, self._get_product_codes(), zero_probability
        )

    def _get_product_codes(self) -> Ints:
        """Group rows by the finest series key, within the products that scenarios report."""
        products, series = find_products(self.design.scope), self.groupings[-1][1]
        if products is None:
            return series.codes
        return compact_codes((products.codes + 1) * len(series.levels) + series.codes)[0]

    @cached_property
    def gaussian(self) -> GaussianResiduals:
        """For a regression whose family has a `sigma`."""
        regression, prediction = self.model.regression, self.prediction
        family = regression.distribution
        centers = prediction.linear if family.is_log_scale else self.left_side_means
        sigma = prediction.parameters[regression.get_dispersion_positions()["sigma"]]
        raw = regression.gaussian_response - centers
        if family.has_heavy_tails:
            raw = np.clip(raw, -_MAX_STUDENT_RESIDUAL * sigma, _MAX_STUDENT_RESIDUAL * sigma)
        # Survey weights say nothing about the number of rows, so only their ratios are used.
        weights = regression.weights / regression.weights.mean()
        residuals, weights = center_residuals(raw, weights, self.intercept_groups)
        if not weights @ residuals**2 > 0:
            return GaussianResiduals(GroupFactors(), GroupFactors(), np.zeros(len(raw)))
        residuals /= np.sqrt(np.average((residuals / sigma) ** 2, weights=weights))
        variance_factors, log_ratios = fit_variance_factors(
            residuals / sigma, weights, self.groupings
        )
        smearing_factors, variances = GroupFactors(), sigma**2 * np.exp(log_ratios)
        if (unit := self.model.log_unit) is not None:
            smearing_factors = fit_smearing_factors(
                centers / unit + self._get_log_multiplier(),
                residuals / unit,
                variances / unit**2,
                weights,
                self.groupings,
                is_heteroscedastic=bool(variance_factors.tables),
            )
        return GaussianResiduals(variance_factors, smearing_factors, raw / np.sqrt(variances))

    def _get_log_multiplier(self) -> Floats:
        """Return the log of each row's outcome per unit of `exp(predictor / log unit)`."""
        zeros, response = np.zeros(len(self.design.index)), self.model.transform
        step = 1.0 if response.is_linear else response.log_scale * np.log(2)
        return np.log(
            np.abs(response.invert_left_side(zeros + step) - response.invert_left_side(zeros))
            + 1e-300
        )

    def get_adjustment(self, response_model: RegressionResponseModel) -> ResidualAdjustment:
        """Return the residual adjustment for the rows of `response_model`."""
        if "sigma" not in self.model.regression.dispersion:
            return ResidualAdjustment()
        unit, scope = response_model.log_unit, response_model.design.scope
        return ResidualAdjustment(
            sd_ratio=np.exp(self.gaussian.variance_factors.get_log_factors(scope) / 2),
            shift=0.0
            if unit is None
            else unit * self.gaussian.smearing_factors.get_log_factors(scope),
        )

    def estimate_error_structure(self) -> ErrorStructure:
        model, parameters = self.model, self.prediction.parameters
        if "sigma" in model.regression.dispersion:
            return estimate_additive_errors(self, self.gaussian.standardized)
        has_trials = isinstance(model.family, Binomial) and model.trials.max() > 1
        if not (model.family.has_gamma_noise or has_trials):
            return ErrorStructure()
        mu = self.left_side_means * model.trials
        means = mu * (1 - model.get_zero_probability(parameters))
        variances = np.asarray(model.compute_variance(parameters, means))
        sampling_variances = (
            variances if has_trials else means * (1 + mu - means) * model.is_discrete
        )
        return estimate_multiplicative_errors(
            self, model.observed, means, variances, sampling_variances, mu
        )
