"""Closed-form substitution patterns of consumers: those of a nest tree, with a case for each
consumer in each market.
"""

from dataclasses import dataclass, replace

import numpy as np

from choicec.compiler.arrays import Floats, Ints
from choicec.compiler.data.values import Labels
from choicec.compiler.likelihoods.nested_logit.likelihood import NestedLogitLikelihood
from choicec.compiler.likelihoods.nested_logit.substitution import NestedLogitSubstitution
from choicec.compiler.likelihoods.response_model import LagFeedback, Prediction, Segments


@dataclass(frozen=True, kw_only=True)
class ConsumersPrediction(Prediction):
    segments: Segments


def get_consumer_segments(prediction: Prediction) -> Segments:
    assert isinstance(prediction, ConsumersPrediction)
    return prediction.segments


class ConsumersSubstitution:
    def __init__(self, shares: NestedLogitLikelihood, weights: Floats) -> None:
        """`weights` are by [consumer, case], and include the cases' own."""
        rows, count = shares.rows, len(weights)
        repeated = replace(
            rows,
            source=np.tile(rows.source, count),
            case=(rows.case + rows.case_count * np.arange(count)[:, None]).ravel(),
            alternative=Labels(np.tile(rows.alternatives.codes, count), rows.alternatives.levels),
        )
        self._tree = NestedLogitSubstitution(replace(shares, rows=repeated), weights.ravel())
        self._case, self.alternatives = rows.case, self._tree.alternatives

    def compute_price_jacobian(
        self, prediction: Prediction, slopes: Floats, feedback: LagFeedback | None = None
    ) -> tuple[Floats, Floats]:
        assert feedback is None, "binding refuses a lag of the sales"
        return self._tree.compute_price_jacobian(_flatten(prediction), slopes.reshape(1, -1))

    def compute_utility_adjoint(self, prediction: Prediction, values: Floats, rows: Ints) -> Floats:
        segments = get_consumer_segments(prediction)
        fractions = segments.weights[:, self._case] * segments.shares / (prediction.rate + 1e-300)
        cells = np.arange(fractions.size).reshape(fractions.shape)[:, rows]
        adjoint = self._tree.compute_utility_adjoint(
            _flatten(prediction), (values * fractions).ravel(), cells.ravel()
        )
        return adjoint.reshape(cells.shape)

    def compute_removal_effects(self, prediction: Prediction) -> tuple[Floats, Floats]:
        return self._tree.compute_removal_effects(_flatten(prediction))


def _flatten(prediction: Prediction) -> Prediction:
    segments = get_consumer_segments(prediction)
    return Prediction(
        prediction.parameters, segments.shares.ravel(), segments.inclusive_values.ravel()
    )
