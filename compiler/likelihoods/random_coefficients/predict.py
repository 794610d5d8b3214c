"""The demand model of `consumers`: a mixture of nest trees, with a segment for each consumer."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np

from choicec.compiler.arrays import Array, Floats, Ints
from choicec.compiler.design import Design
from choicec.compiler.likelihoods.inverted_shares.predict import InvertedSharesResponseModel
from choicec.compiler.likelihoods.nested_logit.residuals import SharesResiduals
from choicec.compiler.likelihoods.predictor_evaluation import LinearPredictor
from choicec.compiler.likelihoods.random_coefficients.substitution import (
    ConsumersPrediction,
    ConsumersSubstitution,
    get_consumer_segments,
)
from choicec.compiler.likelihoods.response_model import (
    Conditioning,
    DemandModel,
    Observations,
    Prediction,
    Segments,
)
from choicec.compiler.prediction.error_structure import ErrorStructure, estimate_additive_errors
from choicec.dsl.diagnostics import format_count

if TYPE_CHECKING:
    from choicec.compiler.likelihoods.random_coefficients.likelihood import RandomCoefficientLogit
    from choicec.compiler.prediction.residuals import PointEstimate


class ConsumersResponseModel(InvertedSharesResponseModel):
    """`latent` holds each row's demand shock."""

    shares: RandomCoefficientLogit

    def __init__(self, design: Design, shares: RandomCoefficientLogit) -> None:
        super().__init__(design, shares)
        # A market's rows share one Jacobian, so no row has a density of its own.
        self.has_predictive_density = False

    @cached_property
    def _mean_utility(self) -> LinearPredictor:
        inside = self.shares.consumers.inside_rows
        pieces = self.shares.predictor.take_rows(inside).pieces
        return LinearPredictor(pieces, self.design.parameters, len(inside))

    def compute_demand_shocks(self, reported: Floats) -> Floats:
        """Return the shocks that give the observed shares, by [draw, inside row]."""
        values = self.design.parameters.expand_draws(reported)
        implied = self.shares.inversion.compute_mean_utilities(values, self.shares.rows)
        return np.subtract(implied, list(self._mean_utility.evaluate(values)), dtype=float)

    def condition_on(self, conditioning: Conditioning) -> DemandModel:
        self.conditioning = conditioning
        self.is_anchored = conditioning.keep_shocks and conditioning.origins is not None
        return self

    def infer_latent(self, reported: Floats, draws: Floats) -> Floats | None:
        if self.conditioning is None or self.conditioning.origins is None:
            return None
        residuals = self.conditioning.residuals
        assert isinstance(residuals, _ConsumersResiduals)
        # The last column is for the origin -1, of a row that a scenario added.
        shocks = np.zeros((len(draws), len(residuals.design.index) + 1))
        fitted_draws = residuals.map_draws(draws)
        shocks[:, residuals.inside_rows] = residuals.model.compute_demand_shocks(fitted_draws)
        return shocks[:, self.conditioning.origins]

    def predict_mean(self, reported: Floats, latent: Floats | None = None) -> Iterator[Prediction]:
        consumers, values = self.shares.consumers, self.design.parameters.expand_draws(reported)
        for draw, delta in enumerate(self._mean_utility.evaluate(values)):
            shocks = 0.0 if latent is None else latent[draw, consumers.inside_rows]
            rate, segments = consumers.compute_choices(values[draw], delta + shocks)
            linear = (segments.weights * segments.inclusive_values).sum(axis=0)
            yield ConsumersPrediction(values[draw], rate, linear, segments=segments)

    compute_sums = DemandModel.compute_sums

    def compute_utility_changes(
        self, base: Self, reported: Floats, base_reported: Floats, rows: Ints | slice = slice(None)
    ) -> Iterator[Floats]:
        consumers, case = self.shares.consumers, self.shares.rows.case[rows]
        markets = consumers.markets
        changes = np.zeros((len(self.shares.rows), markets.characteristics.shape[1]))
        changes[consumers.inside_rows] = (
            markets.characteristics - base.shares.consumers.markets.characteristics
        )
        changes, populations = changes[rows], markets.populations[case]
        columns = np.searchsorted(self.design.parameters.reported, consumers.parameters.positions)
        means = super().compute_utility_changes(base, reported, base_reported, rows)
        changed = np.flatnonzero(changes.any(axis=0))
        bases = np.array([changes[:, p] * markets.traits[populations, p].T for p in changed])
        bases = bases.reshape(len(changed), consumers.count, len(case))
        for mean, loadings in zip(means, reported[:, columns[changed]], strict=True):
            yield mean + np.einsum("p,pir->ir", loadings, bases)

    def get_segments(self, prediction: Prediction) -> Segments:
        return get_consumer_segments(prediction)

    def replace_segments(self, prediction: Prediction, shares: Floats, gains: Floats) -> Prediction:
        assert isinstance(prediction, ConsumersPrediction)
        weights = prediction.segments.weights
        return replace(
            prediction,
            rate=np.einsum("ir,ir->r", weights[:, self.shares.rows.case], shares),
            linear=prediction.linear + (weights * gains).sum(axis=0),
            segments=Segments(weights, shares, prediction.segments.inclusive_values + gains),
        )

    def build_substitution(self, case_weights: Floats) -> ConsumersSubstitution:
        return ConsumersSubstitution(self.shares, self.shares.consumers.weights * case_weights)

    def build_residuals(self, estimate: PointEstimate) -> SharesResiduals:
        return _ConsumersResiduals(self, estimate)

    def build_observations(self, repeats: Ints) -> Observations:
        """The values are the inside rows' log shares over the outside good's."""
        consumers, parameters = self.shares.consumers, self.design.parameters
        equation, inside = self.design.likelihoods[0], consumers.inside_rows
        means = LinearPredictor(equation.predictor.pieces, parameters, len(inside))
        outside = consumers.outside_rows[self.shares.rows.case[inside]]

        def sample_replicate(values: Floats, mean: Floats, rng: np.random.Generator) -> Floats:
            delta = rng.normal(mean, values[equation.dispersion["sigma"]])
            rate = consumers.compute_choices(values, delta)[0]
            return np.log(rate[inside] / rate[outside]).repeat(repeats)

        def sample_replicates(batches: Iterable[Floats], rng: np.random.Generator) -> Array:
            pairs = (
                pair
                for values in map(parameters.expand_draws, batches)
                for pair in zip(values, means.evaluate(values), strict=True)
            )
            return np.array([sample_replicate(*pair, rng) for pair in pairs])

        return replace(super().build_observations(repeats), sample=sample_replicates)

    def describe_model(self) -> str:
        shares = self.shares
        kind = "nested logit" if shares.tree.block else "logit"
        return (
            f"Random-coefficient {kind}: {format_count(shares.rows.case_count, 'market')} of up "
            f"to {len(shares.tree.leaf_alternative):,} products and "
            f"{format_count(shares.consumers.count, 'consumer')}"
        )


class _ConsumersResiduals(SharesResiduals):
    model: ConsumersResponseModel

    def estimate_error_structure(self) -> ErrorStructure:
        shocks = self.model.compute_demand_shocks(self.reported)[0]
        return estimate_additive_errors(self, shocks - self.controls[0, self.inside_rows])
