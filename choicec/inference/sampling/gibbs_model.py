"""A hierarchical choice model in the coordinates of its Gibbs sampler.

A state is the population's coordinates, followed by the individuals' coefficients as
[column, individual]. A coefficient with a sign constraint, and its mean, are on the log scale.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from choicec.compiler.arrays import Floats, Ints, split_draws
from choicec.compiler.backends.tape.coordinates import Coordinates, Input, PointEvaluator
from choicec.compiler.backends.tape.prior_logpdfs import LOG_DENSITIES
from choicec.compiler.backends.tape.recorder import KernelCall, Program, record_program
from choicec.compiler.expressions.symbolic import (
    Symbolic,
    apply_function,
    broadcast_to_size,
    create_constant,
    lookup_parameters,
    sum_elements,
)
from choicec.compiler.likelihoods.mixed_logit.panel_packing import PackedPanel, pack_panel
from choicec.compiler.parameters.effect_scales import order_effects
from choicec.compiler.parameters.graph import ParameterGraph, RandomVariable, Tuning
from choicec.compiler.predictors.parameter_vector import ZERO
from choicec.compiler.predictors.pooling import RandomEffect, RandomEffectGroup
from choicec.dsl.registry.distributions import DISTRIBUTIONS
from choicec.inference.preconditioning import Preconditioner
from choicec.inference.sampling.covariance_kernel import PopulationLayout

_MIN_INDIVIDUALS = 50
_MIN_INDIVIDUALS_PER_COLUMN = 3
_MAX_COLUMNS = 40
_MAX_POPULATION_SIZE = 1000


@dataclass(frozen=True)
class _Column:
    """One random coefficient: a column of `effect`."""

    effect: RandomEffect
    members: Ints
    sd_position: int

    @property
    def positions(self) -> Ints:
        return self.effect.block.positions[self.members]

    @property
    def levels(self) -> Ints:
        return self.effect.level[self.members]

    @property
    def mean_position(self) -> int:
        """The position of the mean that all members share, or -1 if they have several."""
        bases = np.unique(self.effect.base[self.members])
        return int(bases[0]) if len(bases) == 1 else -1


class _PopulationCoordinates(Coordinates):
    """Coordinates in which conditional draws of the population's mean and covariance can be
    written directly.

    A mean is itself or its log, an sd is an absolute value, and a partial correlation is a tanh.
    No other coordinate follows them.
    """

    def __init__(self, graph: ParameterGraph, tuning: Tuning, means: set[RandomVariable]) -> None:
        self._means = means
        super().__init__(graph, tuning, priors=True)

    def _lower_variable(self, variable: RandomVariable) -> Symbolic:
        u: Symbolic = Input(variable.size, (), int(self.index[variable][0]))
        value, log_jacobian = u, u * 0.0
        if variable.block.role == "cor":
            value = apply_function("logistic", 2 * u)
            log_jacobian = 2 * (u - apply_function("softplus", 2 * u))
        elif variable.block.role == "sd":
            value = apply_function("abs", u)
        elif variable not in self._means:
            return super()._lower_variable(variable)
        elif _has_support(variable, "positive"):
            value, log_jacobian = apply_function("exp", u), u
        density = LOG_DENSITIES[variable.prior.distribution](value, **variable.prior.arguments)
        self._terms.append(sum_elements(broadcast_to_size(density + log_jacobian, variable.size)))
        return value

    def _build_displacement(self, origin: Symbolic | None) -> Symbolic:
        return create_constant(0.0)


class HierarchicalModel:
    """The log prior of the population's coordinates, and each individual's log-likelihood."""

    def __init__(
        self, preconditioner: Preconditioner, graph: ParameterGraph, panel: PackedPanel
    ) -> None:
        density, groupings = preconditioner.density, graph.design.predictors.groupings
        self.panel = panel
        self._preconditioner, self._columns = preconditioner, _list_columns(groupings)
        self.individual_count = len(groupings[0].group.labels.levels)
        owners = _find_owners(graph)
        means = {owners[column.mean_position][0] for column in self._columns}
        tuning = Tuning(density.coordinates.tuning.starts)
        self._coordinates = coordinates = _PopulationCoordinates(graph, tuning, means)
        self.layout = _build_layout(coordinates, groupings)
        self.population_size = coordinates.size
        self.state_size = coordinates.size + len(self._columns) * self.individual_count
        for index, column in enumerate(self._columns):
            start = coordinates.size + index * self.individual_count
            value, sign = Input(self.individual_count, (), start)[column.levels], column.effect.sign
            graph.define_parameters(
                column.positions,
                apply_function("exp", value) * sign if sign else value,
            )
        self.prior = record_program(
            coordinates.log_prior, coordinates.size, coordinates.resolve_node
        )

    @classmethod
    def from_preconditioner(cls, preconditioner: Preconditioner) -> Self | None:
        """Return None unless the model is a choice model whose only random effects belong to
        individuals, each with a free and unbounded mean and sd.
        """
        design = preconditioner.density.design
        if not design.outcome.is_simulated or design.outcome.classes or len(design.likelihoods) > 1:
            return None
        groupings = design.predictors.groupings
        graph, columns = ParameterGraph(design, groupings), _list_columns(groupings)
        individual_count = len(groupings[0].group.labels.levels)
        if not (
            len(columns) <= _MAX_COLUMNS
            and individual_count
            >= max(_MIN_INDIVIDUALS, _MIN_INDIVIDUALS_PER_COLUMN * len(columns))
            and sum(variable.size for variable in graph.variables) <= _MAX_POPULATION_SIZE
            and all(variable.block.role != "effect" for variable in graph.variables)
            and _has_free_population(graph, columns)
        ):
            return None
        positions = np.full((len(columns), individual_count), ZERO)
        for column_positions, column in zip(positions, columns, strict=True):
            column_positions[column.levels] = column.positions
        panel = pack_panel(design, positions)
        return cls(preconditioner, graph, panel) if panel else None

    def record_likelihood(self) -> tuple[Program, Floats]:
        """Return the log-likelihood of a state, and the buffer to which each evaluation writes
        the outputs of the lanes of `panel`. Each chain needs its own pair.
        """
        lane_logp = np.zeros(self.panel.lane_weights.shape)
        call = KernelCall(1, (self.panel.inputs,), self.panel.build_kernel(lane_logp))
        program = record_program(call, self.state_size, self._coordinates.resolve_node)
        return program, lane_logp.ravel()

    def sample_initial_state(self, rng: np.random.Generator) -> Floats:
        """Return a state whose means and coefficients are drawn from the normal approximation."""
        preconditioner, layout = self._preconditioner, self.layout
        coordinates, hessian = preconditioner.density.coordinates, preconditioner.hessian
        point = preconditioner.x + hessian.unwhiten_draws(
            rng.standard_normal((1, hessian.dimension))
        )
        evaluate, state = PointEvaluator(coordinates, point), np.zeros(self.state_size)

        def read_values(positions: Ints | int, sign: int = 0) -> Floats:
            values: Floats = evaluate(lookup_parameters(positions))[0]
            return np.log(values * sign) if sign else values

        coefficients = state[self.population_size :].reshape(len(self._columns), -1)
        for index, column in enumerate(self._columns):
            effect = column.effect
            mean = read_values(column.mean_position, effect.sign)[0]
            sd = read_values(column.sd_position)[0]
            state[layout.means[index]], state[layout.sds[index]] = mean, sd
            coefficients[index] = rng.normal(mean, sd, self.individual_count)
            coefficients[index, column.levels] = read_values(column.positions, effect.sign)
        return state

    def normalize_signs(self, states: Floats) -> None:
        """Make the sds in each row of `states` positive, without changing the covariance.

        The sign of an sd's coordinate multiplies its row of the Cholesky factor.
        """
        layout, signs = self.layout, np.sign(states[:, self.layout.sds])
        rows, columns = np.nonzero(layout.partials >= 0)
        states[:, layout.partials[rows, columns]] *= signs[:, rows] * signs[:, columns]
        states[:, layout.sds] *= signs

    def decode_states(self, states: Floats) -> tuple[Floats, dict[str, Floats]]:
        """Return the reported parameters of each row of `states`, and the random variables that
        are not reported. The signs of `states` must have been normalised.
        """
        reported = self._preconditioner.density.design.parameters.reported
        lookup, draws = lookup_parameters(reported), np.empty((len(states), len(reported)))
        unreported = [v for v in self._coordinates.variables if v.positions is None]
        values = {variable.name: np.empty((len(states), variable.size)) for variable in unreported}
        for chunk in split_draws(*states.shape):
            evaluate = PointEvaluator(self._coordinates, states[chunk])
            draws[chunk] = evaluate(lookup)
            for variable in unreported:
                values[variable.name][chunk] = evaluate(variable)
        return draws, values


def _list_columns(groupings: list[RandomEffectGroup]) -> list[_Column]:
    """Return the random coefficients of `groupings` in the order of their Cholesky factor."""
    return [
        _Column(effect, np.flatnonzero(effect.column == index), int(sd_position))
        for grouping in groupings
        for effect in order_effects(grouping)
        for index, sd_position in enumerate(effect.sd.positions)
    ]


def _find_owners(graph: ParameterGraph) -> dict[int, tuple[RandomVariable, int]]:
    """Return the variable and member that each freely sampled parameter position equals."""
    return {
        position: (variable, member)
        for variable in graph.variables
        if variable.positions is not None
        for member, position in enumerate(variable.positions.tolist())
    }


def _has_support(variable: RandomVariable, support: str) -> bool:
    prior = variable.prior
    is_bounded = bool({"lower", "upper"} & prior.arguments.keys())
    return DISTRIBUTIONS[prior.distribution].support == support and not is_bounded


def _has_free_population(graph: ParameterGraph, columns: list[_Column]) -> bool:
    """Return whether each of `columns` has its own mean and sd, whose priors exclude no value."""
    owners = _find_owners(graph)
    positions = {p for column in columns for p in (column.mean_position, column.sd_position)}
    if len(positions & owners.keys()) < 2 * len(columns):
        return False
    return all(
        _has_support(owners[column.sd_position][0], "positive")
        and _has_support(owners[column.mean_position][0], "positive" if sign else "real")
        and owners[column.mean_position][0].prior.sign == (sign or 1)
        for column in columns
        for sign in [column.effect.sign]
    )


def _build_layout(coordinates: Coordinates, groupings: list[RandomEffectGroup]) -> PopulationLayout:
    columns = _list_columns(groupings)
    indexes = {
        position: coordinates.index[variable][member]
        for position, (variable, member) in _find_owners(coordinates.graph).items()
    }
    partials = np.full((len(columns), len(columns)), -1)
    block_starts, block_sizes = np.arange(len(columns)), np.ones(len(columns), np.int64)
    vines = {variable.block: index for variable, index in coordinates.index.items()}
    start = 0
    for grouping in groupings:
        size = sum(len(effect.sd.labels) for effect in grouping.effects)
        if grouping.correlation:
            vine_columns, vine_rows = np.triu_indices(size, 1)
            partials[start + vine_rows, start + vine_columns] = vines[grouping.correlation]
            block_starts[start : start + size], block_sizes[start : start + size] = start, size
        start += size
    return PopulationLayout(
        means=np.array([indexes[column.mean_position] for column in columns]),
        sds=np.array([indexes[column.sd_position] for column in columns]),
        partials=partials,
        block_starts=block_starts,
        block_sizes=block_sizes,
    )
