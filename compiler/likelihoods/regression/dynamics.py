"""Multi-period predictions of a regression with a lagged outcome."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from choicec.compiler.arrays import Floats, Ints, split_draws
from choicec.compiler.likelihoods.response_model import OutcomeHistory, Prediction

if TYPE_CHECKING:
    from choicec.compiler.likelihoods.regression.predict import RegressionResponseModel


class RegressionTrajectory:
    def __init__(self, model: RegressionResponseModel, history: OutcomeHistory) -> None:
        self._model, self._history, self._is_missing = model, history, np.isnan(history.observed)

    @cached_property
    def _multistep_model(self) -> RegressionResponseModel:
        """The model, allowing for the errors of earlier periods whose outcome is unobserved."""
        if (estimate := self._history.estimate) is None:
            return self._model
        prediction = next(self._model.predict_mean(estimate))
        return self._model.add_latent_variance(self._compute_latent_variance(prediction))

    def simulate_paths(
        self, static: Sequence[Prediction], baseline: Sequence[Prediction] | None
    ) -> list[Prediction]:
        pairs = zip(static, self._simulate_linear(static, baseline), strict=True)
        return [self._multistep_model.build_prediction(x.parameters, linear) for x, linear in pairs]

    def _simulate_linear(
        self, static: Sequence[Prediction], baseline: Sequence[Prediction] | None
    ) -> Floats:
        rows = slice(None) if baseline is None else self._history.origins
        base = np.array([x.linear[rows] for x in baseline or static])
        zero_probabilities = [[self._model.get_zero_probability(x.parameters)] for x in static]
        centers = self._compute_centers(base) * (1 - np.array(zero_probabilities))
        anchors = np.where(self._is_missing, centers, self._history.observed)
        return self._propagate_lags(static, anchors, base)

    def _compute_latent_variance(self, prediction: Prediction) -> Floats:
        """Return the variance that unobserved errors of earlier periods give each row's predictor.

        It is the sum of squared impulse responses, so it is exact if the lag enters linearly.
        """
        model, variance = self._model, np.zeros(len(self._history.observed))
        impulse_rows = [rows[self._is_missing[rows]] for rows in self._history.periods]
        impulse_rows = [rows for rows in impulse_rows if len(rows)][:-1]
        if "sigma" not in model.regression.dispersion or not impulse_rows:
            return variance
        (path,) = self._simulate_linear([prediction], None)
        centers = self._compute_centers(path)
        sd = model.get_sigma(prediction.parameters)
        disturbed = centers * np.exp(sd) if model.family.is_log_scale else centers + sd
        for chunk in split_draws(len(impulse_rows), len(variance)):
            batch = impulse_rows[chunk]
            anchors = np.tile(
                np.where(self._is_missing, centers, self._history.observed), (len(batch), 1)
            )
            for anchor, rows in zip(anchors, batch, strict=True):
                anchor[rows] = disturbed[rows]
            base = np.broadcast_to(path, anchors.shape)
            linear = self._propagate_lags([prediction] * len(batch), anchors, base)
            variance += ((linear - path) ** 2).sum(axis=0)
        return variance

    def propagate_draws(
        self, static: Sequence[Prediction], paths: Sequence[Prediction], outcomes: Floats
    ) -> Floats:
        if not self._is_missing.any():
            return outcomes
        base = np.array([x.linear for x in paths])
        anchors = np.where(self._is_missing, outcomes, self._history.observed)
        linear = self._propagate_lags(static, anchors, base)
        return self._shift_left_side(outcomes, base, linear, slice(None))

    def _compute_centers(self, linear: Floats) -> Floats:
        return self._model.invert_link(linear + self._model.adjustment.shift) * self._model.trials

    def _propagate_lags(
        self, predictions: Sequence[Prediction], anchors: Floats, anchor_linear: Floats
    ) -> Floats:
        """Return each row's corrected linear predictor, by [draw, row].

        `anchors` are the left side's values when the predictor is `anchor_linear`.
        """
        linear, transform = np.array([x.linear for x in predictions]), self._model.transform

        def simulate_period(rows: Ints, change: Floats, _: Floats) -> Floats:
            before, after = anchor_linear[:, rows], linear[:, rows] + change
            return transform.take(rows).invert_left_side(
                self._shift_left_side(anchors[:, rows], before, after, rows)
            )

        parameters = np.array([x.parameters for x in predictions])
        return linear + self._history.simulate_periods(parameters, simulate_period)

    def _shift_left_side(
        self, anchors: Floats, before: Floats, after: Floats, rows: Ints | slice
    ) -> Floats:
        """Move the left side's values as the predictor goes from `before` to `after`."""
        regression, invert_link = self._model.regression, self._model.invert_link
        if regression.link == "log":
            return anchors * np.exp(after - before)
        return anchors + (invert_link(after) - invert_link(before)) * regression.trials[rows]
