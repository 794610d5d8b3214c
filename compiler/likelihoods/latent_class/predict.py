"""The demand model of latent classes: a mixture of their nest trees."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from choicec.compiler.arrays import Floats
from choicec.compiler.data.values import Labels
from choicec.compiler.design import Design
from choicec.compiler.likelihoods.latent_class.classes import compute_log_memberships
from choicec.compiler.likelihoods.nested_logit.predict import NestedLogitResponseModel
from choicec.compiler.likelihoods.response_model import Prediction, Segments

if TYPE_CHECKING:
    from choicec.compiler.likelihoods.latent_class.likelihood import LatentClassLikelihood


class LatentClassResponseModel(NestedLogitResponseModel):
    """`latent` holds log class probabilities by [draw, class, individual]. Without it, the prior
    ones are used.
    """

    def __init__(self, design: Design, shares: LatentClassLikelihood) -> None:
        super().__init__(design, shares)
        self._classes, self.has_closed_form = shares.classes, False
        self._class_models = [NestedLogitResponseModel(design, x) for x in shares.components]

    @cached_property
    def individuals(self) -> Labels:
        return replace(self._classes.individuals, codes=self._classes.person[self.shares.rows.case])

    @property
    def latent_size(self) -> int:
        return len(self.shares.rows)

    def infer_latent(self, reported: Floats, draws: Floats) -> Floats | None:
        if self.conditioning is None:
            return None
        residuals = self.conditioning.residuals
        fitted = residuals.design, residuals.map_draws(draws)
        return np.array(list(self._classes.compute_log_posteriors(self.design, reported, *fitted)))

    def predict_mean(self, reported: Floats, latent: Floats | None = None) -> Iterator[Prediction]:
        logs = (
            compute_log_memberships(self.design, self._classes, reported)
            if latent is None
            else latent
        )
        by_class, person = (
            (x.predict_mean(reported) for x in self._class_models),
            self.individuals.codes,
        )
        for draw_logs, *parts in zip(logs, *by_class, strict=True):
            classes = tuple(zip(np.exp(draw_logs), parts, strict=True))
            rate = np.sum(
                [probability[person] * part.rate for probability, part in classes], axis=0
            )
            yield replace(parts[0], rate=rate, classes=classes)

    def sample_rates(self, prediction: Prediction, rng: np.random.Generator) -> Floats:
        cumulative = np.cumsum([probability for probability, _ in prediction.classes], axis=0)[:-1]
        class_index = (cumulative < rng.random(cumulative.shape[1])).sum(axis=0)
        rates = np.array([part.rate for _, part in prediction.classes])
        return np.asarray(rates[class_index[self.individuals.codes], np.arange(rates.shape[1])])

    def sample_outcome(
        self, prediction: Prediction, volumes: Floats, rng: np.random.Generator
    ) -> Floats:
        rate = self.sample_rates(prediction, rng)
        return self._class_models[0].sample_outcome(replace(prediction, rate=rate), volumes, rng)

    def get_segments(self, prediction: Prediction) -> Segments:
        probabilities, parts = zip(*prediction.classes, strict=True)
        weights = np.array(probabilities)[:, self._classes.person]
        return Segments(
            weights, np.array([x.rate for x in parts]), np.array([x.linear for x in parts])
        )

    def replace_segments(self, prediction: Prediction, shares: Floats, gains: Floats) -> Prediction:
        classes = tuple(
            (probability, replace(part, rate=rate, linear=part.linear + gain))
            for (probability, part), rate, gain in zip(
                prediction.classes, shares, gains, strict=True
            )
        )
        rate = (self.get_segments(prediction).weights[:, self.shares.rows.case] * shares).sum(
            axis=0
        )
        return replace(classes[0][1], rate=rate, classes=classes)
