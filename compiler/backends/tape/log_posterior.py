"""The log posterior of a `Design` in unconstrained coordinates, and the transform back to
parameters.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from choicec.compiler.arrays import Floats, split_draws
from choicec.compiler.backends.tape.coordinates import Coordinates, PointEvaluator
from choicec.compiler.backends.tape.recorder import KernelCall, record_program
from choicec.compiler.expressions.symbolic import NumpyInterpreter, Symbolic, lookup_parameters
from choicec.compiler.parameters.graph import ParameterGraph, Tuning

if TYPE_CHECKING:
    from choicec.compiler.design import Design
    from choicec.compiler.likelihoods.latent_class.classes import LatentClasses
    from choicec.compiler.likelihoods.protocols import Likelihood, PackedLikelihood
    from choicec.compiler.likelihoods.regression.packing import IntegratedEffects

_INTERMEDIATE_COUNT = 4
"""The arrays that the graph holds for each parameter. Counting them keeps a chunk in the cache."""


class LoweredDesign:
    """The parts of a density that do not depend on its coordinates."""

    def __init__(
        self, design: Design, fast_forms: bool = True, simulation: tuple[int, int] | None = None
    ) -> None:
        """Without `fast_forms`, every row and every effect is kept, as in the PyMC model.

        `simulation` is the number of draws and the seed for a mixed logit's simulated likelihood.
        """
        self.design, self.fast_forms, main = design, fast_forms, design.likelihoods[0]
        self.integrated = main.find_integrable_groupings(design) if fast_forms else []
        self.simulator = main.build_simulator(design, *simulation) if simulation else None
        if self.simulator:
            self.integrated = design.predictors.groupings
        self._packed: dict[Likelihood, PackedLikelihood] = {}
        self._deduplicated: dict[Likelihood, PackedLikelihood] = {}
        self._optimized: dict[Likelihood, PackedLikelihood] = {}

    def remove_effects(self) -> LoweredDesign:
        """Return the model in which every group effect equals its base."""
        lowered = LoweredDesign(self.design, self.fast_forms)
        lowered.integrated = self.design.predictors.groupings
        return lowered

    @cached_property
    def graph(self) -> ParameterGraph:
        return ParameterGraph(self.design, self.integrated)

    def pack_likelihood(self, likelihood: Likelihood) -> PackedLikelihood:
        if likelihood not in self._packed:
            self._packed[likelihood] = likelihood.pack(self.design.parameters)
        return self._packed[likelihood]

    def pack_deduplicated(self, likelihood: Likelihood) -> PackedLikelihood:
        packed = self.pack_likelihood(likelihood)
        if self.fast_forms and likelihood not in self._deduplicated:
            self._deduplicated[likelihood] = likelihood.merge_duplicate_cases(packed)
        return self._deduplicated.get(likelihood, packed)

    def pack_optimized(self, likelihood: Likelihood) -> PackedLikelihood:
        """Pack `likelihood` with its cases merged and reordered, which keeps only their sum."""
        packed = self.pack_deduplicated(likelihood)
        if self.fast_forms and likelihood not in self._optimized:
            self._optimized[likelihood] = likelihood.reorder_cases(packed)
        return self._optimized.get(likelihood, packed)

    def compute_case_logp(self, likelihood: Likelihood, reported: Floats) -> Iterator[Floats]:
        """For each draw, the unweighted log-likelihood of each case, given the group effects."""
        parameters, packed = self.design.parameters, self.pack_likelihood(likelihood)
        out = np.empty((packed.lanes.block_count, packed.lanes.width))
        kernel = packed.build_kernel(pointwise=out)
        for chunk in split_draws(len(reported), parameters.size):
            for x in NumpyInterpreter(parameters.expand_draws(reported[chunk]))(packed.inputs):
                kernel(x)
                yield likelihood.constant + likelihood.sum_by_observation(out)

    def compute_class_logp(self, classes: LatentClasses, reported: Floats) -> Iterator[Floats]:
        """As `compute_case_logp`, by [class, case]."""
        class_logps = zip(
            *(self.compute_case_logp(part, reported) for part in classes.components), strict=True
        )
        return map(np.array, class_logps)

    def compute_pointwise_logp(self, reported: Floats) -> Iterator[Floats]:
        """Yield the outcome's unweighted log density by observation, for each draw."""
        return self.design.likelihoods[0].compute_pointwise_logp(self, reported)

    def compute_log_likelihood(self, reported: Floats) -> float:
        """Return the log-likelihood at the first draw of `reported`, including first stages."""
        main, *stages = self.design.likelihoods
        first_stage_logp = sum(
            next(self.compute_case_logp(stage, reported)) @ stage.weights for stage in stages
        )
        return float(next(self.compute_pointwise_logp(reported)) @ main.weights + first_stage_logp)


class LogPosterior:
    def __init__(
        self,
        lowered: LoweredDesign,
        priors: bool,
        tuning: Tuning | None = None,
        sampling: bool = False,
    ) -> None:
        """With `sampling`, duplicate cases are merged, which is worthwhile only over many
        evaluations.
        """
        self.lowered, self.design, self.is_sampling = lowered, lowered.design, sampling
        self.coordinates = Coordinates(lowered.graph, tuning or Tuning(), priors)
        self._statistics: tuple[IntegratedEffects, Symbolic] | None = None
        value = self.coordinates.log_prior
        for likelihood in self.design.likelihoods:
            call = likelihood.build_kernel(self)
            if call.integrated:
                self._statistics = call.integrated, call.inputs
            constant = float(likelihood.constant @ likelihood.weights)
            value += KernelCall(1, (call.inputs,), call.kernel) + constant
        self.program = record_program(value, self.coordinates.size, self.coordinates.resolve_node)

    def compute_parameters(self, points: Floats, rng: np.random.Generator | None = None) -> Floats:
        """The reported parameters at each point. With `rng`, integrated effects are drawn anew."""
        parameters = self.design.parameters
        reported = parameters.reported
        reported_lookup, values = (
            lookup_parameters(reported),
            np.empty((len(points), len(reported))),
        )
        width = len(reported) + (self._statistics[1].size if self._statistics else 0)
        for chunk in split_draws(len(points), _INTERMEDIATE_COUNT * width):
            evaluate = PointEvaluator(self.coordinates, points[chunk])
            values[chunk] = evaluate(reported_lookup)
            if self._statistics:
                statistics, inputs = self._statistics
                effects = statistics.sample_effects(evaluate(inputs), rng)
                for effect in statistics.effects:
                    first = np.searchsorted(reported, effect.block.start)
                    values[chunk, first : first + len(effect.level)] += effects[
                        :, statistics.get_flat_indexes(effect)
                    ]
        return values

    def compute_kernel_inputs(self, x: Floats) -> Floats:
        """Return the inputs, at the point `x`, of the kernel that marginalises group effects."""
        assert self._statistics is not None
        return np.array(PointEvaluator(self.coordinates, x[None])(self._statistics[1])[0])

    def compute_auxiliaries(self, points: Floats, reported: Floats) -> dict[str, Floats]:
        """The PyMC model's random variables that are not reported under their own names."""
        lowered, evaluate = self.lowered, PointEvaluator(self.coordinates, points)
        graph = ParameterGraph(self.design) if lowered.integrated else lowered.graph
        variables_by_name, auxiliary_values = (
            {variable.name: variable for variable in lowered.graph.variables},
            {},
        )
        for variable in (
            variable for variable in graph.variables if variable.name != graph.names[variable.block]
        ):
            if variable.positions is None:
                auxiliary_values[variable.name] = np.array(
                    evaluate(variables_by_name[variable.name])
                )
            else:
                columns = np.searchsorted(self.design.parameters.reported, variable.positions)
                auxiliary_values[variable.name] = reported[:, columns] * variable.prior.sign
        return auxiliary_values
