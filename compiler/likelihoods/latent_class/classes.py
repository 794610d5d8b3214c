"""The latent classes of a model, and their prior probabilities."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import log_softmax

from choicec.compiler.arrays import Floats, Ints, split_draws, sum_by_group
from choicec.compiler.backends.tape.log_posterior import LoweredDesign
from choicec.compiler.data.values import Labels
from choicec.compiler.design import Design
from choicec.compiler.expressions.symbolic import NumpyInterpreter, Symbolic
from choicec.compiler.predictors.linear_predictors import Predictor

if TYPE_CHECKING:
    from choicec.compiler.likelihoods.nested_logit.likelihood import NestedLogitLikelihood


@dataclass(frozen=True, eq=False)
class LatentClasses:
    components: list[NestedLogitLikelihood]
    individuals: Labels
    """By case."""
    membership: list[Predictor]
    log_odds: list[Symbolic]
    """For each class, by person. The first class's are 0."""

    @property
    def person(self) -> Ints:
        return self.individuals.codes

    def compute_log_posteriors(
        self, design: Design, reported: Floats, fitted: Design, fitted_reported: Floats
    ) -> Iterator[Floats]:
        """Yield `compute_log_memberships`, conditioned on each person's choices in `fitted`."""
        known, levels = fitted.outcome.classes, self.individuals.levels
        assert known is not None
        index = Labels(np.arange(len(levels)), levels).recode_to_levels(known.individuals.levels)
        log_priors = compute_log_memberships(design, self, reported)
        if (index < 0).all():
            yield from log_priors
            return
        class_logps = LoweredDesign(fitted).compute_class_logp(known, fitted_reported)
        for log_prior, class_logp in zip(log_priors, class_logps, strict=True):
            evidence = sum_by_group(known.person, class_logp * fitted.outcome.weights)
            yield log_softmax(log_prior + np.where(index >= 0, evidence[:, index], 0.0), axis=0)


def compute_log_memberships(
    design: Design, classes: LatentClasses, reported: Floats
) -> Iterator[Floats]:
    """Yield the log prior class probabilities by [class, person], for each draw of `reported`."""
    for chunk in split_draws(
        len(reported), design.parameters.size + len(classes.individuals.levels)
    ):
        evaluate = NumpyInterpreter(design.parameters.expand_draws(reported[chunk]))
        yield from log_softmax(
            np.stack([evaluate(odds) for odds in classes.log_odds], axis=1), axis=1
        )
