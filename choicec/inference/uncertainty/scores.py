"""Each unit's score along given directions, by finite differences of its log-likelihood.

A unit is the smallest part of the data with a likelihood of its own: a row, a choice or a market,
or a person where that person's class or coefficients are integrated out.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from choicec.compiler.arrays import Floats, Ints
from choicec.compiler.backends.tape.log_posterior import LogPosterior
from choicec.compiler.clustering.cluster_keys import get_unit_codes, is_nested
from choicec.compiler.expressions.symbolic import NumpyInterpreter
from choicec.compiler.predictors.pooling import RandomEffectGroup
from choicec.inference.uncertainty.directions import PROBE_COUNT, Directions, get_step_lengths


@dataclass(frozen=True)
class Units:
    name: str
    codes: Ints
    """The unit of each row of the design."""
    frequencies: Floats
    """By unit, the number of independent observations that it stands for."""
    are_people: bool

    @classmethod
    def from_density(cls, density: LogPosterior) -> Units:
        design, lowered = density.design, density.lowered
        name, codes = get_unit_codes(design.scope)
        rows = design.scope.rows
        if lowered.simulator:
            person = lowered.integrated[0].group
            by_case = np.maximum.reduceat(person.labels.codes, rows.case_starts)
            name, codes = person.name, np.maximum(by_case, 0)[rows.case]
        count = int(codes.max()) + 1
        are_people = bool(lowered.simulator or design.predictors.membership)
        frequencies = np.ones(count)
        if not (are_people or design.sampling_weight_scale):
            frequencies[codes] = design.scope.weights
        if count == len(rows) and rows.inside is not None:
            frequencies = frequencies * rows.inside
        return cls(name, codes, frequencies, are_people)

    def select_values(self, values: Ints) -> Ints:
        """Return one of the row-wise `values` for each unit."""
        selected = np.zeros(len(self.frequencies), np.int64)
        selected[self.codes] = values
        return selected


@dataclass(frozen=True)
class Scores:
    values: Floats
    """[direction, unit], weighted."""
    expected: Floats
    """[direction, direction]: the scores' covariance if the likelihood is right."""

    @cached_property
    def by_unit(self) -> Floats:
        """`values` as [unit, direction], in which layout one pass sums every direction."""
        return np.ascontiguousarray(self.values.T)


class ScoreEvaluator:
    def __init__(self, density: LogPosterior, directions: Directions, units: Units) -> None:
        self._density, self._directions, self.units = density, directions, units
        self._centre = density.compute_parameters(directions.centre[None])
        self._steps = get_step_lengths(directions.basis)
        self.slopes = self._differentiate_parameters(directions.basis)
        """[direction, reported parameter]."""
        integrated = (e for grouping in density.lowered.integrated for e in grouping.effects)
        free_count = int((~directions.is_held).sum()) + sum(len(e.level) for e in integrated)
        self.nuisance_dimension = free_count - len(directions.targets)
        self._cache: dict[tuple[RandomEffectGroup, ...], Scores] = {}
        self._gradient_changes: list[Floats] = []

    def compute_scores(self, clusters: Ints | None = None) -> Scores:
        """Return the scores along the basis, for sums within `clusters` (a code for each row).

        Group effects that lie within a cluster are part of its noise, so their deviations do not
        follow the direction. That equals adding their prior's score to the cluster's.
        """
        groupings = () if self.units.are_people else self._density.design.predictors.groupings
        nested = tuple(g for g in groupings if clusters is not None and _is_within(g, clusters))
        if nested not in self._cache:
            if nested:
                self.compute_scores()
            self._cache[nested] = self._evaluate_basis(nested)
        return self._cache[nested]

    def compute_probe_scores(self) -> Scores | None:
        """Return the scores along random directions of all but the targets, of unit variance."""
        density, directions = self._density, self._directions
        dimension = self.nuisance_dimension
        if self.units.are_people or not dimension:
            return None
        slopes = self._differentiate_parameters(directions.probes) if len(directions.probes) else 0
        if density.lowered.integrated:
            points = np.tile(directions.centre, (PROBE_COUNT, 1))
            slopes = (
                slopes + density.compute_parameters(points, np.random.default_rng(0)) - self._centre
            )
        steps = np.full(len(np.asarray(slopes)), self._steps.min() / 10)
        values, inputs, gradients = self._differentiate_units(np.asarray(slopes), steps)
        information = _compute_information(inputs, gradients)
        values /= np.sqrt(dimension)
        return Scores(values, information / dimension)

    def _differentiate_parameters(self, directions: Floats) -> Floats:
        steps = get_step_lengths(directions)[:, None]
        moved = self._density.compute_parameters(self._directions.centre + steps * directions)
        return np.asarray((moved - self._centre) / steps)

    def _evaluate_basis(self, nested: tuple[RandomEffectGroup, ...]) -> Scores:
        if self.units.are_people:
            return Scores(self._differentiate_people(), np.eye(len(self._steps)))
        slopes = self._freeze_deviations(nested)
        has_priors = bool(
            self._density.coordinates.priors or self._density.design.predictors.groupings
        )
        values, inputs, gradients = self._differentiate_units(slopes, self._steps, has_priors)
        if not nested:
            self._gradient_changes = gradients
        if not has_priors:
            return Scores(values, np.eye(len(values)))
        # What is left of the unit variance is the priors' part, which cannot be negative.
        shares, vectors = np.linalg.eigh(_compute_information(inputs, self._gradient_changes))
        return Scores(values, (vectors * np.clip(shares, 0, 1)) @ vectors.T)

    def _freeze_deviations(self, groupings: tuple[RandomEffectGroup, ...]) -> Floats:
        parameters = self._density.design.parameters
        centre, slopes = np.zeros(parameters.size), np.zeros((len(self.slopes), parameters.size))
        centre[parameters.reported], slopes[:, parameters.reported] = self._centre[0], self.slopes
        for effect in (effect for grouping in groupings for effect in grouping.effects):
            positions = effect.block.positions
            ratio = centre[positions] / centre[effect.base] if effect.sign else 1.0
            slopes[:, positions] = slopes[:, effect.base] * ratio
        return slopes[:, parameters.reported]

    def _differentiate_people(self) -> Floats:
        density, directions, units = self._density, self._directions, self.units
        moves = self._steps[:, None] * directions.basis
        points = directions.centre + np.vstack([np.zeros(len(directions.centre)), moves])
        if simulator := density.lowered.simulator:
            values = [
                simulator.compute_person_logp(density.compute_kernel_inputs(x)) for x in points
            ]
        else:
            main, rows = density.design.likelihoods[0], density.design.scope.rows
            person = units.codes[rows.case_starts]
            by_case = density.lowered.compute_pointwise_logp(density.compute_parameters(points))
            values = [np.bincount(person, each * main.weights) for each in by_case]
        return np.asarray((np.array(values[1:]) - values[0]) / self._steps[:, None])

    def _differentiate_units(
        self, slopes: Floats, steps: Floats, needs_gradients: bool = True
    ) -> tuple[Floats, list[Floats], list[Floats]]:
        """Return the slopes of the units' log-likelihoods, and of kernels' inputs and gradients.

        `slopes` holds, for each direction, the slopes of the reported parameters.
        """
        lowered, design = self._density.lowered, self._density.design
        moves = np.vstack([np.zeros(slopes.shape[1]), steps[:, None] * slopes])
        evaluate = NumpyInterpreter(design.parameters.expand_draws(self._centre + moves))
        unit_count = len(self.units.frequencies)
        scores, input_slopes, gradient_slopes = np.zeros((len(slopes), unit_count)), [], []
        for likelihood in design.likelihoods:
            packed = lowered.pack_likelihood(likelihood)
            units = self.units.codes[likelihood.get_observation_rows(design.scope.rows)]
            is_unit_wise = np.array_equal(units, np.arange(unit_count))
            pointwise = np.empty((packed.lanes.block_count, packed.lanes.width))
            kernel = packed.build_kernel(pointwise=pointwise)
            inputs = np.array(evaluate(packed.inputs), order="C")
            gradients = np.empty((len(inputs), packed.inputs.size * needs_gradients))
            kernel(inputs[0], gradients[0])
            centre_logp = likelihood.sum_by_observation(pointwise)
            for row, x, gradient, step in zip(
                scores, inputs[1:], gradients[1:], steps, strict=True
            ):
                kernel(x, gradient)
                change = likelihood.sum_by_observation(pointwise) - centre_logp
                change *= likelihood.weights
                change /= step
                row += change if is_unit_wise else np.bincount(units, change, unit_count)
            input_slopes.append((inputs[1:] - inputs[0]) / steps[:, None])
            gradient_slopes.append((gradients[1:] - gradients[0]) / steps[:, None])
        return scores, input_slopes, gradient_slopes


def _compute_information(input_slopes: list[Floats], gradient_slopes: list[Floats]) -> Floats:
    """Return minus the log-likelihood's second derivatives between pairs of directions."""
    pairs = zip(input_slopes, gradient_slopes, strict=True)
    information = -np.sum([inputs @ gradients.T for inputs, gradients in pairs], axis=0)
    return np.asarray((information + information.T) / 2)


def _is_within(grouping: RandomEffectGroup, clusters: Ints) -> bool:
    # A drift is independent between series, and not between its own levels.
    codes = (grouping.time_series.series if grouping.time_series else grouping.group.labels).codes
    return is_nested(codes + 1, clusters * (codes >= 0))
