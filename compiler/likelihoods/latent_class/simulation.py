"""The simulated likelihood of latent classes that each hold a mixed logit."""

from typing import TYPE_CHECKING

import numpy as np
from scipy.special import log_softmax, logsumexp, softmax

from choicec.compiler.arrays import Floats
from choicec.compiler.design import Design
from choicec.compiler.expressions.symbolic import Symbolic, concatenate_vectors
from choicec.compiler.likelihoods.latent_class.packing import build_mixture_kernel
from choicec.compiler.likelihoods.mixed_logit.packing import SimulatedLikelihood, Simulator
from choicec.compiler.likelihoods.scaled_logit.simulation import express_scaling_as_offset
from choicec.compiler.runtime.jit import Kernel

if TYPE_CHECKING:
    from choicec.compiler.likelihoods.latent_class.classes import LatentClasses


class SimulatedClasses(Simulator):
    """Marginalises each class's random coefficients by a simulator of its own, and then the class.

    The kernel's inputs are those of each simulator, and then the log odds by [class, person].
    """

    def __init__(self, design: Design, classes: LatentClasses, draw_count: int, seed: int) -> None:
        groupings = design.predictors.groupings
        super().__init__(groupings)
        self._simulators: list[SimulatedLikelihood] = []
        for component in classes.components:
            labels = {"", *(term.class_label for term in component.predictor.terms)}
            own_groupings = [x for x in groupings if x.effects[0].term.class_label in labels]
            shares, parameters = express_scaling_as_offset(component, design.parameters)
            self._simulators.append(
                SimulatedLikelihood(shares, parameters, own_groupings, draw_count, seed)
            )
        self._columns = [self._find_columns(simulator) for simulator in self._simulators]
        case_groups = np.maximum.reduceat(
            groupings[0].group.labels.codes, design.scope.rows.case_starts
        )
        individuals = np.zeros(self.group_count, dtype=np.int64)
        individuals[case_groups[case_groups >= 0]] = classes.person[case_groups >= 0]
        self._log_odds = [odds[individuals] for odds in classes.log_odds]
        self._input_starts = np.cumsum([simulator.input_size for simulator in self._simulators])

    def _find_columns(self, simulator: SimulatedLikelihood) -> list[int]:
        """Return the index, among all the random coefficients, of each of those of `simulator`."""
        keys = [(effect, label) for effect in self.effects for label in effect.sd.labels]
        return [keys.index((x, label)) for x in simulator.effects for label in x.sd.labels]

    def build_inputs(self, factor: Symbolic) -> Symbolic:
        cells = np.arange(factor.size).reshape(self.column_count, self.column_count)
        inputs = [
            simulator.build_inputs(factor[cells[np.ix_(columns, columns)].ravel()])
            for simulator, columns in zip(self._simulators, self._columns, strict=True)
        ]
        return concatenate_vectors([*inputs, *self._log_odds])

    def build_kernel(self) -> Kernel:
        kernels = [simulator.build_serial_kernel() for simulator in self._simulators]
        person, weights = np.arange(self.group_count), np.ones((1, self.group_count))
        return build_mixture_kernel(kernels, self.group_count, person, weights, "person_weights")

    def _pair_inputs(self, inputs: Floats) -> list[tuple[SimulatedLikelihood, Floats]]:
        parts = np.split(inputs, self._input_starts, axis=-1)[:-1]
        return list(zip(self._simulators, map(np.ascontiguousarray, parts), strict=True))

    def _compute_joint_logp(self, inputs: Floats) -> Floats:
        """Return the log probability of each person's class and choices, by [class, person]."""
        log_odds = inputs[self._input_starts[-1] :].reshape(-1, self.group_count)
        class_logps = [each.compute_person_logp(x) for each, x in self._pair_inputs(inputs)]
        return np.asarray(log_softmax(log_odds, axis=0) + class_logps)

    def compute_person_logp(self, inputs: Floats) -> Floats:
        return np.asarray(logsumexp(self._compute_joint_logp(inputs), axis=0))

    def compute_effective_draws(self, inputs: Floats) -> Floats:
        pairs = self._pair_inputs(inputs)
        return np.concatenate([simulator.compute_effective_draws(x) for simulator, x in pairs])

    def adapt_proposals(self, inputs: Floats) -> None:
        for simulator, x in self._pair_inputs(inputs):
            simulator.adapt_proposals(x)

    def store_posterior(self, inputs: Floats) -> None:
        self._memberships = softmax(self._compute_joint_logp(inputs), axis=0)
        for simulator, x in self._pair_inputs(inputs):
            simulator.store_posterior(x)

    def sample_effects(self, inputs: Floats, rng: np.random.Generator | None) -> Floats:
        """A draw assigns each person a class. The coefficients of that class come from their
        posterior, and those of the others from the population, which the choices do not inform.
        """
        shape = len(inputs), -1, self.group_count
        effects = np.zeros((len(inputs), self.column_count, self.group_count))
        weights, pairs = self._memberships[:, None, None], self._pair_inputs(inputs)
        if rng is not None:
            thresholds = np.cumsum(weights, axis=0)[:-1]
            members = (thresholds < rng.random((len(inputs), 1, self.group_count))).sum(axis=0)
            weights = np.array([members == index for index in range(len(pairs))])
            for (simulator, x), columns in zip(pairs, self._columns, strict=True):
                effects[:, columns] = simulator.sample_population(x, rng).reshape(shape)
        for (simulator, x), columns, weight in zip(pairs, self._columns, weights, strict=True):
            retained = effects[:, columns] * (1 if rng is None else 1 - weight)
            effects[:, columns] = retained + weight * simulator.sample_effects(x, rng).reshape(
                shape
            )
        return effects.reshape(len(inputs), -1)
