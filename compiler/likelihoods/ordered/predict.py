"""The response model of an ordered response. Its outcome is the score of the level."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from choicec.compiler.arrays import Array, Floats, Ints
from choicec.compiler.data.values import parse_decimal
from choicec.compiler.design import Design
from choicec.compiler.expressions.expression_evaluator import ExpressionEvaluator
from choicec.compiler.likelihoods.ordered.levels import compute_level_scores, read_level_codes
from choicec.compiler.likelihoods.predictor_evaluation import LinearPredictor
from choicec.compiler.likelihoods.regression.links import LINKS
from choicec.compiler.likelihoods.response_model import (
    Observations,
    OutcomeHistory,
    Prediction,
    PredictorScale,
    ResponseModel,
    Trajectory,
)
from choicec.compiler.prediction.inverse_transform import OutcomeTransform
from choicec.compiler.prediction.residuals import FittedResiduals, PointEstimate
from choicec.dsl.diagnostics import create_error, format_count
from choicec.dsl.ir.expressions import Name

if TYPE_CHECKING:
    from choicec.compiler.likelihoods.ordered.likelihood import OrderedLikelihood


class OrderedResponseModel(ResponseModel):
    is_score = True

    def __init__(self, design: Design, likelihood: OrderedLikelihood) -> None:
        self.design, self._likelihood = design, likelihood
        self._scores = compute_level_scores(likelihood.levels)

    @property
    def transform(self) -> OutcomeTransform:
        return OutcomeTransform(self._likelihood.name)

    @property
    def is_discrete(self) -> bool:
        return True

    @property
    def observed(self) -> Floats:
        return np.append(self._scores, np.nan)[self._likelihood.codes]

    def read_outcome(self, scope: ExpressionEvaluator) -> Floats:
        return self._scores[
            read_level_codes(scope, self._likelihood.levels, self.design.predictors)
        ]

    @cached_property
    def _predictor(self) -> LinearPredictor:
        pieces, row_count = self._likelihood.predictor.pieces, len(self._likelihood.weights)
        return LinearPredictor(pieces, self.design.parameters, row_count)

    def infer_latent(self, reported: Floats, draws: Floats) -> None:
        return None

    def predict_mean(self, reported: Floats, latent: Floats | None = None) -> Iterator[Prediction]:
        values = self.design.parameters.expand_draws(reported)
        for parameters, linear in zip(values, self._predictor.evaluate(values), strict=True):
            cumulative = self._compute_cumulative(parameters, linear)
            yield Prediction(
                parameters, self._scores[-1] - np.diff(self._scores) @ cumulative, linear
            )

    def _compute_cumulative(self, parameters: Floats, linear: Floats) -> Floats:
        """Return the probability of a response below each cutpoint, by [cutpoint, row]."""
        cutpoints = parameters[self._likelihood.cutpoints.positions]
        return np.asarray(LINKS[self._likelihood.link].invert(cutpoints[:, None] - linear))

    def predict_categories(self, prediction: Prediction) -> Floats:
        cumulative = self._compute_cumulative(prediction.parameters, prediction.linear)
        return np.diff(cumulative, axis=0, prepend=0.0, append=1.0)

    def get_statistics(self, prediction: Prediction) -> dict[str, Floats]:
        probabilities = self.predict_categories(prediction)
        names = (f"probability[{level}]" for level in self._likelihood.levels)
        return {"mean": prediction.rate} | dict(zip(names, probabilities, strict=True))

    def _sample_codes(self, parameters: Floats, linear: Floats, rng: np.random.Generator) -> Ints:
        errors = LINKS[self._likelihood.link].apply(rng.random(len(linear)))
        cutpoints = parameters[self._likelihood.cutpoints.positions]
        return np.asarray(np.searchsorted(cutpoints, linear + errors))

    def sample_outcome(
        self, prediction: Prediction, volumes: Floats, rng: np.random.Generator
    ) -> Floats:
        return self._scores[self._sample_codes(prediction.parameters, prediction.linear, rng)]

    def simulate_columns(
        self, prediction: Prediction, volumes: Floats, rng: np.random.Generator
    ) -> dict[str, Array]:
        levels, left = self._likelihood.levels, self.design.spec.equations[0].left
        if not isinstance(left, Name) or left.name in self.design.spec.lets:
            message = f"`{self._likelihood.name}` is derived, so no column can hold its levels"
            raise create_error("not-supported", left, message, "Put a column on the left side.")
        is_numeric = all(parse_decimal(level) is not None for level in levels)
        values = self._scores if is_numeric else np.array(levels, dtype=object)
        return {
            left.name: values[self._sample_codes(prediction.parameters, prediction.linear, rng)]
        }

    def build_residuals(self, estimate: PointEstimate) -> FittedResiduals:
        return FittedResiduals(self, estimate)

    def build_trajectory(self, history: OutcomeHistory) -> Trajectory:
        raise NotImplementedError("`check_ordered_response` refuses a lag of the response")

    def build_observations(self, repeats: Ints) -> Observations:
        """The values are the indexes of the levels, as in PyMC."""
        rows = np.repeat(np.arange(len(repeats)), repeats)

        def sample_replicates(batches: Iterable[Floats], rng: np.random.Generator) -> Array:
            predictions = (x for batch in batches for x in self.predict_mean(batch))
            return np.array(
                [self._sample_codes(x.parameters, x.linear[rows], rng) for x in predictions]
            )

        coords = {"case": np.arange(len(rows))}
        return Observations(coords, self._likelihood.codes[rows], sample_replicates)

    def describe_model(self) -> str:
        likelihood = self._likelihood
        rows = format_count(len(likelihood.codes), "row")
        return f"Ordered {likelihood.link}: {rows} on {len(likelihood.levels)} levels"

    def describe_predictor(self) -> PredictorScale:
        name = self._likelihood.name
        equation = f"{self._likelihood.link}(P({name} above level k)) + cutpoint[k]"
        return PredictorScale(
            equation, LINKS[self._likelihood.link].phrase.format(f"a higher {name}")
        )
