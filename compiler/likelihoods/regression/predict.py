"""The response model of a regression."""

from collections.abc import Iterable, Iterator
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from choicec.compiler.arrays import Array, Floats, Ints
from choicec.compiler.design import Design
from choicec.compiler.likelihoods.predictor_evaluation import ColumnTranslator, LinearPredictor
from choicec.compiler.likelihoods.regression.dynamics import RegressionTrajectory
from choicec.compiler.likelihoods.regression.families.binomial import Binomial
from choicec.compiler.likelihoods.regression.families.normal import Normal
from choicec.compiler.likelihoods.regression.families.poisson import Poisson
from choicec.compiler.likelihoods.regression.family import Values
from choicec.compiler.likelihoods.regression.residuals import (
    RegressionResiduals,
    ResidualAdjustment,
)
from choicec.compiler.likelihoods.response_model import (
    Conditioning,
    Observations,
    OutcomeHistory,
    Prediction,
    PredictorScale,
    ResponseModel,
)
from choicec.compiler.prediction.inverse_transform import (
    OutcomeTransform,
    build_outcome_transform,
    integrate_normal,
)
from choicec.compiler.prediction.transform_steps import Number
from choicec.compiler.predictors.price_terms import get_log_argument_name
from choicec.dsl.diagnostics import format_count

if TYPE_CHECKING:
    from choicec.compiler.likelihoods.regression.likelihood import RegressionLikelihood
    from choicec.compiler.prediction.noise import Noise
    from choicec.compiler.prediction.residuals import PointEstimate

_MAX_CONCENTRATION = 1e7


class RegressionResponseModel(ResponseModel):
    def __init__(
        self,
        design: Design,
        regression: RegressionLikelihood,
        transform: OutcomeTransform | None = None,
    ) -> None:
        self.design, self.regression, self.family = design, regression, regression.distribution
        self._transform, self.adjustment = transform, ResidualAdjustment()

    @cached_property
    def transform(self) -> OutcomeTransform:
        return self._transform or self._build_transform(None)

    def _build_transform(self, outcome: str | None) -> OutcomeTransform:
        """A discrete left side with no inverse, such as `x > 0`, is itself the outcome."""
        transform = build_outcome_transform(self.design.scope, outcome)
        return replace(transform, is_invertible=True) if self.is_discrete else transform

    @property
    def is_discrete(self) -> bool:
        return self.family.support.is_discrete

    @property
    def observed(self) -> Floats:
        return self.regression.response

    @property
    def trials(self) -> Floats:
        return self.regression.trials

    @property
    def latent_size(self) -> int:
        return len(self.trials) * bool(
            self.conditioning and self.conditioning.residuals.design.controls
        )

    @cached_property
    def _is_median(self) -> bool:
        """A pole of the inverse, or heavy tails on a curved scale, leave the outcome no mean."""
        transform = self.transform
        return not transform.has_mean or (self.family.has_heavy_tails and not transform.is_linear)

    @cached_property
    def _predictor(self) -> LinearPredictor:
        return LinearPredictor(
            self.regression.predictor.pieces, self.design.parameters, len(self.trials)
        )

    def condition_on(self, conditioning: Conditioning) -> RegressionResponseModel:
        residuals, origins = conditioning.residuals, conditioning.origins
        assert isinstance(residuals, RegressionResiduals)
        transform = residuals.model.transform
        if transform.is_invertible:
            transform = self._build_transform(transform.name)
        if conditioning.keep_shocks and origins is not None and self.family.has_quantity:
            return _AnchoredRegression(self, transform, residuals, origins)
        model = RegressionResponseModel(self.design, self.regression, transform)
        model.conditioning = conditioning
        if conditioning.is_calibrated:
            variance = residuals.control_variance if origins is None else 0.0
            model.adjustment = replace(residuals.get_adjustment(model), latent_variance=variance)
        return model

    def add_latent_variance(self, variance: Floats) -> RegressionResponseModel:
        model, total = copy(self), self.adjustment.latent_variance + variance
        model.adjustment = replace(self.adjustment, latent_variance=total)
        return model

    def infer_latent(self, reported: Floats, draws: Floats) -> Floats | None:
        return self.conditioning.compute_control_shocks(draws) if self.conditioning else None

    def predict_mean(self, reported: Floats, latent: Floats | None = None) -> Iterator[Prediction]:
        values = self.design.parameters.expand_draws(reported)
        for draw, linear in enumerate(self._predictor.evaluate(values)):
            yield self.build_prediction(
                values[draw], linear if latent is None else linear + latent[draw]
            )

    def get_statistics(self, prediction: Prediction) -> dict[str, Floats]:
        return {"median" if self._is_median else "mean": prediction.rate}

    def build_prediction(self, parameters: Floats, linear: Floats) -> Prediction:
        """Return the prediction for the linear predictor `linear`."""
        regression, adjustment = self.regression, self.adjustment
        variance, shifted = adjustment.latent_variance, linear + adjustment.shift
        if regression.link_function.is_for_probabilities and np.any(variance):
            mu = integrate_normal(self.invert_link, shifted, np.sqrt(variance))
        else:
            mu = self.invert_link(shifted + variance / 2 if regression.link == "log" else shifted)
        mean = self.family.compute_mean(
            mu, regression.trials, self.get_family_parameters(parameters)
        )
        if self._is_median or self.transform.is_linear:
            return Prediction(parameters, self.transform.invert_left_side(mean), linear)
        sd = np.sqrt(self.compute_variance(parameters, mean))
        return Prediction(parameters, self.transform.compute_mean(mean, sd), linear)

    @property
    def log_unit(self) -> Number | None:
        """The change in a normal predictor that multiplies the outcome by e, if there is one."""
        if self.family.is_log_scale:
            return 1.0 if self.transform.is_linear else None
        is_lognormal = self.regression.is_gaussian and self.transform.is_logarithmic
        return self.transform.log_scale if is_lognormal else None

    def get_family_parameters(self, parameters: Floats) -> Values:
        """Return the family's own parameters, with each row's adjustment of `sigma`."""
        return {
            name: parameters[index] * (self.adjustment.sd_ratio if name == "sigma" else 1.0)
            for name, index in self.regression.get_dispersion_positions().items()
        }

    def get_sigma(self, parameters: Floats) -> Number:
        return self.get_family_parameters(parameters)["sigma"]  # type: ignore[no-any-return]

    def get_zero_probability(self, parameters: Floats) -> float:
        return self.family.get_zero_probability(self.get_family_parameters(parameters))

    def compute_variance(self, parameters: Floats, mean: Floats) -> Number:
        """Return the variance of the left side, given its `mean`."""
        regression, values = self.regression, self.get_family_parameters(parameters)
        variance: Number = self.family.compute_variance(mean, regression.trials, values)
        if self.family.kernel_link == "identity":  # The predictor's variance adds to the errors'.
            slope = mean if regression.link == "log" else 1.0
            variance = variance + slope**2 * self.adjustment.latent_variance
        return variance

    def invert_link(self, linear: Floats) -> Floats:
        mean: Floats = self.regression.link_function.invert(linear)
        return mean

    def sample_outcome(
        self, prediction: Prediction, volumes: Floats, rng: np.random.Generator
    ) -> Floats:
        mu, values = (
            self._sample_mu(prediction, rng),
            self.get_family_parameters(prediction.parameters),
        )
        return np.asarray(self.family.sample(mu, self.trials, values, rng))

    def _sample_mu(self, prediction: Prediction, rng: np.random.Generator) -> Floats:
        linear, variance = (
            prediction.linear + self.adjustment.shift,
            self.adjustment.latent_variance,
        )
        return self.invert_link(
            rng.normal(linear, np.sqrt(variance)) if np.any(variance) else linear
        )

    def sample_calibrated_outcome(
        self, prediction: Prediction, volumes: Floats, rng: np.random.Generator, noise: Noise
    ) -> Floats:
        family, values = self.family, self.get_family_parameters(prediction.parameters)
        inflation, latent_sd = noise.errors.inflation, np.sqrt(self.adjustment.latent_variance)
        if noise.structure.is_trivial:
            return self.sample_outcome(prediction, volumes, rng)
        if isinstance(family, Normal):
            errors = noise.errors.draw_errors(rng) * np.sqrt(inflation)
            if inflation > 1 and (unit := self.log_unit) is not None:  # This keeps the mean.
                errors -= (inflation - 1) * values["sigma"] / (2 * unit)
            return np.asarray(
                family.apply_errors(self._sample_mu(prediction, rng), errors, values, rng)
            )
        if isinstance(family, Binomial):
            return self._sample_beta_binomial(rng.normal(prediction.linear, latent_sd), rng, noise)
        means = np.exp(prediction.linear)
        sampling_variance = self.is_discrete / np.maximum(means, 1e-100)
        sampling_variance += family.get_zero_probability(values)
        variances = noise.scale_variances(1 / values.get("alpha", np.inf), sampling_variance, means)
        log_shocks = noise.draw_log_shocks(variances, rng)
        rates = means * np.exp(
            rng.normal(log_shocks, latent_sd) if np.any(latent_sd) else log_shocks
        )
        return family.sample_counts(rates, values, rng) if isinstance(family, Poisson) else rates

    def _sample_beta_binomial(
        self, linear: Floats, rng: np.random.Generator, noise: Noise
    ) -> Floats:
        trials, probabilities = self.trials, np.clip(self.invert_link(linear), 1e-12, 1 - 1e-12)
        excess = noise.scale_variances(0.0, np.ones(len(trials)), probabilities * trials)
        concentrations = np.clip((trials - 1) / excess - 1, 0.1, _MAX_CONCENTRATION)
        shapes = probabilities * concentrations, (1 - probabilities) * concentrations
        return rng.binomial(trials.astype(np.int64), noise.errors.draw_beta(*shapes, rng)).astype(
            float
        )

    def restrict_to_support(self, outcomes: Floats, rng: np.random.Generator) -> Floats:
        if self.regression.link_function.is_for_probabilities:
            outcomes = np.clip(outcomes, 0, self.trials)
        return super().restrict_to_support(outcomes, rng)

    def build_residuals(self, estimate: PointEstimate) -> RegressionResiduals:
        return RegressionResiduals(self, estimate)

    def build_trajectory(self, history: OutcomeHistory) -> RegressionTrajectory:
        return RegressionTrajectory(self, history)

    def build_observations(self, repeats: Ints) -> Observations:
        rows, regression = np.repeat(np.arange(len(repeats)), repeats), self.regression

        def sample_replicates(batches: Iterable[Floats], rng: np.random.Generator) -> Array:
            repeated = replace(
                regression, predictor=regression.predictor.take_rows(rows), trials=self.trials[rows]
            )
            model = RegressionResponseModel(self.design, repeated, OutcomeTransform(""))
            predictions = (x for batch in batches for x in model.predict_mean(batch))
            return np.array([model.sample_outcome(x, np.ones(1), rng) for x in predictions])

        values = self.observed[rows].astype(np.int64 if self.is_discrete else float)
        return Observations({"case": np.arange(len(rows))}, values, sample_replicates)

    def describe_model(self) -> str:
        family = self.design.spec.family.function
        return f"Regression, {family} family: {format_count(len(self.trials), 'row')}"

    def describe_predictor(self) -> PredictorScale:
        name, link, spec = self.regression.name, self.regression.link, self.design.spec
        equation = self.family.describe_predictor(name, link)
        if link == "log":
            return PredictorScale(equation, f"log {name}", name)
        phrase = self.regression.link_function.phrase.format(name)
        return PredictorScale(equation, phrase, get_log_argument_name(spec, spec.equations[0].left))


class _AnchoredRegression(RegressionResponseModel):
    """Keeps the demand shock of each row's fitted row, which `origins` gives.

    A prediction's `linear` is the change from that row's predictor. Terms that the scenario leaves
    alone cancel, and are never evaluated.
    """

    is_anchored = True

    def __init__(
        self,
        model: RegressionResponseModel,
        transform: OutcomeTransform,
        residuals: RegressionResiduals,
        origins: Ints,
    ) -> None:
        super().__init__(model.design, model.regression, transform)
        self._residuals, self._origins = residuals, origins
        self._anchors = residuals.baseline_left_side[origins]

    @property
    def latent_size(self) -> int:
        return self._residuals.design.parameters.size

    @cached_property
    def _difference(self) -> tuple[ColumnTranslator, LinearPredictor]:
        fitted, row_count = self._residuals.design, len(self._origins)
        translator = ColumnTranslator(fitted, self.design)
        baseline = fitted.predictors.main.take_rows(self._origins).pieces
        pieces = translator.subtract_predictors(
            self.design.predictors.main.pieces, baseline, row_count
        )
        return translator, LinearPredictor(pieces, translator.target.parameters, row_count)

    def infer_latent(self, reported: Floats, draws: Floats) -> Floats | None:
        translator = self._difference[0]
        return (
            translator.compute_inputs(self._residuals.map_draws(draws))
            if len(translator.inputs)
            else None
        )

    def predict_mean(self, reported: Floats, latent: Floats | None = None) -> Iterator[Prediction]:
        translator, predictor = self._difference
        values = translator.target.parameters.expand_draws(reported)
        if latent is not None:
            values[:, translator.inputs] = latent
        return map(self.build_prediction, values, predictor.evaluate(values), strict=True)

    def build_prediction(self, parameters: Floats, linear: Floats) -> Prediction:
        if (link := self.regression.link_function).is_for_probabilities:
            left_side = link.invert(link.apply(self._anchors) + linear) * self.trials
        elif self.regression.link == "log":
            left_side = self._anchors * np.exp(linear)
        else:
            left_side = self._anchors + linear
        return Prediction(parameters, self.transform.invert_left_side(left_side), linear)
