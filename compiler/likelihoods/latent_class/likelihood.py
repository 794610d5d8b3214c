"""A finite mixture of nested logits, in which each person belongs to one class."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Self, cast

import numpy as np
from scipy.special import logsumexp

from choicec.compiler.arrays import Floats, sum_by_group
from choicec.compiler.backends.tape.log_posterior import LogPosterior, LoweredDesign
from choicec.compiler.data.rows import Rows
from choicec.compiler.design import Design
from choicec.compiler.likelihoods.exploded_logit.stages import ChoiceStages
from choicec.compiler.likelihoods.latent_class.classes import LatentClasses, compute_log_memberships
from choicec.compiler.likelihoods.latent_class.packing import pack_latent_classes
from choicec.compiler.likelihoods.latent_class.predict import LatentClassResponseModel
from choicec.compiler.likelihoods.latent_class.simulation import SimulatedClasses
from choicec.compiler.likelihoods.mixed_logit.likelihood import MixedLogitLikelihood
from choicec.compiler.likelihoods.mixed_logit.packing import Simulator
from choicec.compiler.likelihoods.nested_logit.likelihood import NestedLogitLikelihood
from choicec.compiler.likelihoods.nested_logit.packing import PackedNestedLogit
from choicec.compiler.likelihoods.protocols import LikelihoodKernel
from choicec.compiler.parameters.default_priors import DefaultPriorBuilder

# A tighter prior on membership intercepts avoids an empty class with unidentified coefficients.
_MEMBERSHIP_PRIOR_WIDTH = 1.5


class LatentClassLikelihood(NestedLogitLikelihood):
    classes: LatentClasses

    def add_default_priors(self, defaults: DefaultPriorBuilder) -> None:
        super().add_default_priors(defaults)
        weights = np.ones(len(self.classes.individuals.levels))
        for predictor in self.classes.membership:
            defaults.add_predictor_defaults(
                predictor, weights, 0.0, 1.0, None, _MEMBERSHIP_PRIOR_WIDTH
            )

    def replace_stages(self, stages: ChoiceStages) -> Self:
        components = [component.replace_stages(stages) for component in self.components]
        classes = replace(self.classes, components=components)
        return replace(super().replace_stages(stages), classes=classes)

    def replace_rows(self, rows: Rows) -> Self:
        components = [component.replace_rows(rows) for component in self.components]
        return replace(self, rows=rows, classes=replace(self.classes, components=components))

    def build_response_model(self, design: Design) -> LatentClassResponseModel:
        return LatentClassResponseModel(design, self)

    def describe_computation(self, lowered: LoweredDesign) -> list[str]:
        return ["The likelihood runs on the fused tree kernel."]

    def build_kernel(self, density: LogPosterior) -> LikelihoodKernel:
        packs = [density.lowered.pack_likelihood(part) for part in self.components]
        person = self.classes.person[self.components[0].explode().cases]
        return LikelihoodKernel(
            *pack_latent_classes(self.classes, person, cast(list[PackedNestedLogit], packs))
        )

    def compute_pointwise_logp(self, lowered: LoweredDesign, reported: Floats) -> Iterator[Floats]:
        """A person's first case holds that person's total, and the other cases hold 0."""
        person = self.classes.person
        first_cases = np.unique(person, return_index=True)[1]
        log_priors = compute_log_memberships(lowered.design, self.classes, reported)
        class_logps = lowered.compute_class_logp(self.classes, reported)
        for class_logp, log_prior in zip(class_logps, log_priors, strict=True):
            values = np.zeros(len(person))
            joint = log_prior + sum_by_group(person, class_logp * self.weights)
            values[first_cases] = logsumexp(joint, axis=0)
            yield values / self.weights


class MixedLatentClassLikelihood(MixedLogitLikelihood, LatentClassLikelihood):
    """Latent classes whose members' coefficients vary around those of their class."""

    def build_simulator(self, design: Design, draw_count: int, seed: int) -> Simulator:
        return SimulatedClasses(design, self.classes, draw_count, seed)
