"""The demand model of a nest tree."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np
from scipy import sparse

from choicec.compiler.arrays import Array, Floats, Ints
from choicec.compiler.design import Design
from choicec.compiler.likelihoods.case_labels import get_case_labels
from choicec.compiler.likelihoods.nested_logit.anchoring import anchor_utilities, calibrate_shares
from choicec.compiler.likelihoods.nested_logit.dynamics import SharesTrajectory
from choicec.compiler.likelihoods.nested_logit.kernel_predictor import KernelPredictor
from choicec.compiler.likelihoods.nested_logit.residuals import SharesResiduals
from choicec.compiler.likelihoods.nested_logit.substitution import NestedLogitSubstitution
from choicec.compiler.likelihoods.predictor_evaluation import (
    ColumnTranslator,
    add_inputs,
    iterate_predictor_changes,
)
from choicec.compiler.likelihoods.regression.families import negative_binomial
from choicec.compiler.likelihoods.response_model import (
    Conditioning,
    DemandModel,
    Observations,
    OutcomeHistory,
    Prediction,
    PredictorScale,
    Segments,
    Substitution,
)
from choicec.compiler.prediction.inverse_transform import OutcomeTransform
from choicec.compiler.prediction.noise import Noise, draw_log_gamma
from choicec.compiler.predictors.design_matrix import IndexedColumn
from choicec.compiler.predictors.nest_tree import NestTree
from choicec.dsl.diagnostics import format_count
from choicec.dsl.ir import statements as st

if TYPE_CHECKING:
    from choicec.compiler.likelihoods.nested_logit.likelihood import NestedLogitLikelihood
    from choicec.compiler.prediction.residuals import PointEstimate


class NestedLogitResponseModel(DemandModel):
    def __init__(
        self, design: Design, shares: NestedLogitLikelihood, has_shocks: bool | None = None
    ) -> None:
        """With `has_shocks`, `latent` is added to each row's utility. By default, it is if there
        are first stages.
        """
        self.design, self.shares = design, shares
        self._has_shocks = (
            bool(design.spec.find_first(st.Instrument)) if has_shocks is None else has_shocks
        )
        self.has_closed_form = not shares.tree.overlaps

    @property
    def transform(self) -> OutcomeTransform:
        return OutcomeTransform(self.shares.name)

    @property
    def is_discrete(self) -> bool:
        return True

    @property
    def observed(self) -> Floats:
        return self.shares.counts

    @property
    def latent_size(self) -> int:
        return len(self.shares.rows) * self._has_shocks

    @cached_property
    def _predictor(self) -> KernelPredictor:
        design, shares, inputs = self.design, self.shares, np.arange(0)
        if self._has_shocks:
            design, inputs = add_inputs(design, len(shares.rows))
            shares = replace(
                shares, predictor=shares.predictor.with_offsets([IndexedColumn(None, inputs)])
            )
        return KernelPredictor(shares, design.parameters, inputs)

    def add_row_shocks(self) -> NestedLogitResponseModel:
        return NestedLogitResponseModel(self.design, self.shares, has_shocks=True)

    def condition_on(self, conditioning: Conditioning) -> DemandModel:
        self.conditioning = conditioning
        residuals, origins, cases = conditioning.residuals, conditioning.origins, conditioning.cases
        if (
            origins is None
            or cases is None
            or not conditioning.keep_shocks
            or self.design.spec.kind == "choice"
        ):
            return self
        assert isinstance(residuals, SharesResiduals)
        if self.shares.tree.overlaps or (origins < 0).any():
            return _CalibratedShares(self, residuals, origins, cases)
        return _AnchoredShares(self, residuals, origins)

    def infer_latent(self, reported: Floats, draws: Floats) -> Floats | None:
        return self.conditioning.compute_control_shocks(draws) if self.conditioning else None

    def predict_mean(self, reported: Floats, latent: Floats | None = None) -> Iterator[Prediction]:
        return self._predictor.predict_mean(reported, latent)

    def compute_sums(
        self, aggregation: sparse.coo_array, reported: Floats, latent: Floats | None
    ) -> Floats:
        if self.shares.total or not self.has_closed_form:
            return super().compute_sums(aggregation, reported, latent)
        return self._predictor.compute_sums(aggregation, reported, latent)

    def get_statistics(self, prediction: Prediction) -> dict[str, Floats]:
        return {"probability": prediction.rate}

    def get_concentration(self, prediction: Prediction) -> float | Floats:
        """Return the concentration, by row if it is pooled."""
        position = self.shares.get_dispersion_positions().get("concentration")
        if isinstance(position, np.ndarray):
            return prediction.parameters[position[self.shares.rows.case]]
        return np.inf if position is None else float(prediction.parameters[position])

    def get_total_shape(self, prediction: Prediction) -> float:
        assert self.shares.total is not None
        return float(prediction.parameters[self.shares.total.dispersion["alpha"]])

    def shift_utilities(self, prediction: Prediction, shocks: Floats) -> Prediction:
        """Return the prediction of the same draw, with `shocks` in the inside goods' utilities."""
        reported, inside = (
            prediction.parameters[self.design.parameters.reported],
            self.shares.rows.inside,
        )
        return next(
            self.predict_mean(reported[None], (shocks if inside is None else shocks * inside)[None])
        )

    def sample_outcome(
        self, prediction: Prediction, volumes: Floats, rng: np.random.Generator
    ) -> Floats:
        volumes, concentration = (
            self._sample_volumes(prediction, volumes, rng),
            self.get_concentration(prediction),
        )
        if np.min(concentration) >= negative_binomial.POISSON_LIMIT:
            return self._sample_counts(prediction.rate, volumes, rng)
        log_weights = draw_log_gamma(prediction.rate * concentration + 1e-100, rng)
        return self._sample_counts(self._exponentiate_weights(log_weights), volumes, rng)

    def simulate_columns(
        self, prediction: Prediction, volumes: Floats, rng: np.random.Generator
    ) -> dict[str, Array]:
        if (stages := self.shares.stages) is None:
            return super().simulate_columns(prediction, volumes, rng)
        return stages.sample_columns(self.shares.rows, self.sample_rates(prediction, rng), rng)

    def sample_rates(self, prediction: Prediction, rng: np.random.Generator) -> Floats:
        """Return the probabilities given a draw of whatever `prediction` averages over."""
        return prediction.rate

    @property
    def response_codes(self) -> Floats:
        stages = self.shares.stages
        if stages is None:
            return super().response_codes
        return (stages.steps + 1) * stages.get_signs(stages.steps)

    def sample_calibrated_outcome(
        self, prediction: Prediction, volumes: Floats, rng: np.random.Generator, noise: Noise
    ) -> Floats:
        rows = self.shares.rows
        if noise.control_sd and not noise.is_fitting_data:
            prediction = self.shift_utilities(
                prediction, rng.normal(0, noise.control_sd, len(rows))
            )
        if prediction.volume is not None and noise.total_errors:
            log_shocks = noise.total_errors.draw_log_shocks(
                1 / self.get_total_shape(prediction), rng
            )
            volumes = _draw_counts(prediction.volume * np.exp(log_shocks), np.inf, rng)
            prediction = replace(prediction, volume=None)
        if noise.structure.is_trivial:
            return self.sample_outcome(prediction, volumes, rng)
        rate = np.maximum(prediction.rate, 1e-100)
        totals = np.maximum(volumes if prediction.volume is None else prediction.volume, 1.0)
        family_variance = 1 / (rate * self.get_concentration(prediction))
        scaled = noise.scale_variances(family_variance, 1 / (rate * totals[rows.case]), rate)
        variances = (
            scaled
            if rows.inside is None
            else np.where(rows.inside, scaled, np.maximum(family_variance, 1e-12))
        )
        if noise.structure.components:
            # Normalizing truncates a lognormal shock's tail. In simulation, this factor restores a
            # share's sd to within 2% for variances up to 0.3, and within 15% up to 0.8.
            variances = variances * (1 + 4 * rate * np.minimum(variances, 2))
        # Normalizing the shares lowers a row's mean by the second factor, to second order.
        weights = rate * (1 + rate * variances * noise.errors.inflation)
        log_weights = np.log(weights) + noise.draw_log_shocks(variances, rng)
        volumes = self._sample_volumes(prediction, volumes, rng)
        return self._sample_counts(self._exponentiate_weights(log_weights), volumes, rng)

    def _sample_volumes(
        self, prediction: Prediction, volumes: Floats, rng: np.random.Generator
    ) -> Floats:
        if prediction.volume is None:
            return volumes
        return _draw_counts(prediction.volume, self.get_total_shape(prediction), rng)

    def _exponentiate_weights(self, log_weights: Floats) -> Floats:
        rows = self.shares.rows
        return np.asarray(
            np.exp(log_weights - np.maximum.reduceat(log_weights, rows.case_starts)[rows.case])
        )

    def _sample_counts(self, weights: Floats, volumes: Floats, rng: np.random.Generator) -> Floats:
        """Split each case's volume between its rows, in proportion to `weights`."""
        grid = self._predictor.grid
        table = grid.scatter_rows(weights, 0.0)
        drawn = rng.multinomial(np.round(volumes).astype(np.int64), (table / table.sum(axis=0)).T)
        return drawn[grid.case, grid.slot].astype(float)

    def build_residuals(self, estimate: PointEstimate) -> SharesResiduals:
        return SharesResiduals(self, estimate)

    def build_trajectory(self, history: OutcomeHistory) -> SharesTrajectory:
        return SharesTrajectory(self.shares, history)

    @property
    def tree(self) -> NestTree | None:
        return None if self.shares.tree.overlaps else self.shares.tree

    def compute_utility_changes(
        self, base: Self, reported: Floats, base_reported: Floats, rows: Ints | slice = slice(None)
    ) -> Iterator[Floats]:
        sides, row_count = (self, base), len(self.shares.rows.case[rows])
        after, before = (
            x.design.parameters.compute_deviations(x.design.parameters.expand_draws(draws))
            for x, draws in zip(sides, (reported, base_reported), strict=True)
        )
        by_class = (
            iterate_predictor_changes(new.predictor, old.predictor, after, before, rows, row_count)
            for new, old in zip(*(x.shares.components for x in sides), strict=True)
        )
        return map(np.array, zip(*by_class, strict=True))

    def get_segments(self, prediction: Prediction) -> Segments:
        inclusive_values = prediction.linear[None]
        return Segments(np.ones_like(inclusive_values), prediction.rate[None], inclusive_values)

    def replace_segments(self, prediction: Prediction, shares: Floats, gains: Floats) -> Prediction:
        volume, slope = prediction.volume, prediction.parameters[self.shares.inclusive_value]
        volume = None if volume is None else volume * np.exp(slope * gains[0])
        return replace(
            prediction, rate=shares[0], linear=prediction.linear + gains[0], volume=volume
        )

    def build_substitution(self, case_weights: Floats) -> Substitution:
        return NestedLogitSubstitution(self.shares, case_weights)

    def build_observations(self, repeats: Ints) -> Observations:
        """The values are the index of each chosen alternative, or units by [case, alternative]."""
        rows, alternatives = self.shares.rows, self.shares.rows.alternatives
        cases, is_choice = (
            np.repeat(np.arange(len(repeats)), repeats),
            self.design.spec.kind == "choice",
        )
        copy_index = np.arange(len(cases)) - np.searchsorted(cases, cases)

        def tabulate_units(units: Floats) -> Ints:
            table = np.zeros((rows.case_count, len(alternatives.levels)), dtype=np.int64)
            table[rows.case, alternatives.codes] = units
            return table

        def sample_replicate(prediction: Prediction, rng: np.random.Generator) -> Array:
            if is_choice:
                counts = self.sample_outcome(prediction, repeats.astype(float), rng)
                return alternatives.codes.repeat(counts.astype(int))
            copies = (
                self.sample_outcome(prediction, self.shares.totals, rng)
                for _ in range(repeats.max())
            )
            return np.asarray(np.array(list(map(tabulate_units, copies)))[copy_index, cases])

        def sample_replicates(batches: Iterable[Floats], rng: np.random.Generator) -> Array:
            predictions = (x for batch in batches for x in self.predict_mean(batch))
            return np.array([sample_replicate(x, rng) for x in predictions])

        coords = {
            "case": get_case_labels(rows) if len(cases) == len(repeats) else np.arange(len(cases))
        }
        if is_choice:
            return Observations(
                coords, alternatives.codes[self.observed > 0][cases], sample_replicates
            )
        coords["alternative"] = np.array(alternatives.levels, dtype=object)
        return Observations(coords, tabulate_units(self.observed)[cases], sample_replicates)

    def describe_model(self) -> str:
        shares, spec = self.shares, self.design.spec
        is_choice, case_count = spec.kind == "choice", shares.rows.case_count
        words = ["latent-class"] * bool(shares.classes)
        words += ["mixed"] * bool(is_choice and self.design.predictors.person)
        words += ["cross-nested" if shares.tree.overlaps else "nested"] * bool(shares.tree.block)
        words += [shares.stages.model_name] if shares.stages else []
        kind = f"{' '.join(words) or 'multinomial'} logit".capitalize()
        leaf_count = len(shares.tree.leaf_alternative)
        if is_choice:
            noun = shares.stages.case_noun if shares.stages else "choice"
            return f"{kind}: {format_count(case_count, noun)} among {leaf_count:,} alternatives"
        markets = format_count(case_count, "market")
        return f"{kind}, {spec.family.function} family: {markets} of up to {leaf_count:,} products"

    def describe_predictor(self) -> PredictorScale:
        return PredictorScale("utility", "utility")


class _AnchoredShares(NestedLogitResponseModel):
    """For a tree, whose shares invert in closed form. `latent` holds the coefficients that only
    the fitted design has.
    """

    is_anchored = True

    def __init__(
        self, model: NestedLogitResponseModel, residuals: SharesResiduals, origins: Ints
    ) -> None:
        super().__init__(model.design, model.shares)
        self._residuals, self._origins = residuals, origins

    @property
    def latent_size(self) -> int:
        return self._residuals.design.parameters.size

    @cached_property
    def _anchored(self) -> tuple[ColumnTranslator, NestedLogitLikelihood]:
        translator = ColumnTranslator(self._residuals.design, self.design)
        return translator, anchor_utilities(self.shares, translator, self._residuals, self._origins)

    @cached_property
    def _predictor(self) -> KernelPredictor:
        translator, shares = self._anchored
        return KernelPredictor(shares, translator.target.parameters, translator.inputs)

    def infer_latent(self, reported: Floats, draws: Floats) -> Floats | None:
        translator = self._anchored[0]
        return (
            translator.compute_inputs(self._residuals.map_draws(draws))
            if len(translator.inputs)
            else None
        )


class _CalibratedShares(NestedLogitResponseModel):
    """For overlapping nests, and scenarios that offer rows the fit lacked. Shocks are inverted
    numerically at the point estimate, and `latent` holds the fitted design's parameters.
    """

    is_anchored = True

    def __init__(
        self,
        model: NestedLogitResponseModel,
        residuals: SharesResiduals,
        origins: Ints,
        cases: Ints,
    ) -> None:
        super().__init__(model.design, model.shares, has_shocks=True)
        self._residuals, self._origins, self._cases = residuals, origins, cases
        self._baseline = residuals.model.add_row_shocks()

    @property
    def latent_size(self) -> int:
        return self._residuals.design.parameters.size + len(self.shares.rows)

    def infer_latent(self, reported: Floats, draws: Floats) -> Floats:
        return self._residuals.map_draws(draws)

    def predict_mean(self, reported: Floats, latent: Floats | None = None) -> Iterator[Prediction]:
        assert latent is not None
        residuals, shocks = self._residuals, self._residuals.utility_shocks
        scenario = super().predict_mean(reported, np.append(shocks, 0.0)[self._origins][None])
        baseline = self._baseline.predict_mean(latent, shocks[None])
        return calibrate_shares(
            self.shares, scenario, baseline, residuals, self._origins, self._cases
        )

    compute_sums = DemandModel.compute_sums


def _draw_counts(mean: Floats, alpha: float, rng: np.random.Generator) -> Floats:
    """Draw negative binomial counts with shape `alpha`, which may be infinite."""
    return np.asarray(negative_binomial.FAMILY.sample(mean, np.ones(1), {"alpha": alpha}, rng))
