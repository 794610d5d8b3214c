"""The centred transitions of the Gibbs sampler for hierarchical choice models.

Each is a Metropolis-Hastings step that leaves the joint posterior invariant: the individuals'
coefficients given the population, and the population's mean and covariance given the coefficients.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from choicec.compiler.arrays import Array, Floats
from choicec.compiler.runtime.jit import jit_cached, jit_in_place, jit_internal
from choicec.compiler.runtime.memory import allocate_empty, allocate_zeros, fill_zeros, view_array
from choicec.inference.sampling.covariance_kernel import (
    PopulationLayout,
    add_matrix_product,
    build_factor,
    factorize_lanes,
    invert_factor,
    solve_lanes,
    sum_outer_products,
    write_factor,
)

_MAX_SLOPE = 2.5
"""The bound on each entry of an individual's whitened gradient. An unbounded Langevin step
overshoots wherever the tail is lighter than normal, as it is for a lognormal coefficient."""


class ChainModel(NamedTuple):
    """The function and table addresses of two `Program`s, and the arrays that describe them."""

    layout: PopulationLayout
    population_size: int
    function: int
    prior_table: int
    likelihood_table: int
    lane_logp: Floats
    lane_weights: Floats
    lane_individuals: Array
    has_common_parameters: bool
    """Whether the likelihood depends on a population coordinate, given the coefficients."""


class Point(NamedTuple):
    """A state, with its log-likelihood by individual and the gradient of their sum."""

    state: Floats
    gradient: Floats
    individual_logp: Floats


class StepTuning(NamedTuple):
    curvatures: Floats
    """The mean negative Hessian of each individual's log-likelihood: [row, column, individual]."""
    individual_steps: Floats
    """From 0 to 1, which is an independent draw if the conditional posterior is normal."""
    population_axes: Floats
    """[axis, coordinate]: the leapfrog step for a unit momentum along each axis."""
    leapfrog_count: int
    centred_count: int
    """The individual and centred steps in one iteration, which has one non-centred step."""


@intrinsic  # type: ignore[untyped-decorator]
def _call_log_density(_: Any, address: Any, arguments: Any) -> Any:
    """Call the `SAMPLER_CALL` function at `address` with the tuple `arguments`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        function_type = ir.FunctionType(ir.IntType(64), [ir.IntType(64)] * 5)
        function = builder.inttoptr(values[0], function_type.as_pointer())
        return builder.call(function, [builder.extract_value(values[1], i) for i in range(5)])

    return types.int64(types.int64, types.UniTuple(types.int64, 5)), generate


@jit_in_place
def copy_values(source: Floats, target: Floats) -> None:
    for index in range(len(source)):
        target[index] = source[index]


@jit_internal
def evaluate_tape(function: int, table: int, x: Floats, gradient_address: np.int64) -> float:
    """Return a `Program`'s value at `x`, and write its gradient unless `gradient_address` is 0."""
    value = allocate_empty((1,))
    addresses = np.int64(x.ctypes.data), gradient_address, np.int64(value.ctypes.data)
    return -math.inf if _call_log_density(function, (len(x), *addresses, table)) else value[0]


@jit_internal
def _evaluate_prior(model: ChainModel, state: Floats) -> float:
    population = state[: model.population_size]
    return evaluate_tape(model.function, model.prior_table, population, np.int64(0))


@jit_cached
def evaluate_likelihood(model: ChainModel, point: Point) -> None:
    """Set the gradient and log-likelihoods of `point` from its state."""
    evaluate_tape(
        model.function, model.likelihood_table, point.state, np.int64(point.gradient.ctypes.data)
    )
    individual_logp, weights, lane_logp = point.individual_logp, model.lane_weights, model.lane_logp
    fill_zeros(individual_logp)
    for lane, individual in enumerate(model.lane_individuals):
        individual_logp[individual] += weights[lane] * lane_logp[lane]


@jit_internal
def view_coefficients(model: ChainModel, values: Floats) -> Any:
    size, column_count = model.population_size, len(model.layout.means)
    shape = (column_count, (len(values) - size) // column_count)
    return view_array(np.int64(values.ctypes.data) + 8 * size, shape, np.float64)


@jit_internal
def compute_deviations(model: ChainModel, state: Floats) -> Floats:
    coefficients = view_coefficients(model, state)
    deviations: Floats = allocate_empty(coefficients.shape)
    for row, index in enumerate(model.layout.means):
        mean = state[index]
        for individual in range(coefficients.shape[1]):
            deviations[row, individual] = coefficients[row, individual] - mean
    return deviations


@jit_internal
def _evaluate_conditionals(
    model: ChainModel, point: Point, precision: Floats, metrics: Floats
) -> tuple[Floats, Floats]:
    """Return each individual's conditional log density, and its whitened, clipped gradient."""
    deviations = compute_deviations(model, point.state)
    likelihood_gradient = view_coefficients(model, point.gradient)
    values, gradient = (
        allocate_empty((len(point.individual_logp),)),
        allocate_zeros(deviations.shape),
    )
    copy_values(point.individual_logp, values)
    add_matrix_product(precision, deviations, gradient)
    for row in range(len(deviations)):
        for individual in range(len(values)):
            penalty = gradient[row, individual]
            values[individual] -= 0.5 * penalty * deviations[row, individual]
            gradient[row, individual] = likelihood_gradient[row, individual] - penalty
    solve_lanes(metrics, gradient, np.bool_(False))
    for row in range(len(gradient)):
        for individual in range(len(values)):
            slope = gradient[row, individual]
            slope = _MAX_SLOPE if slope > _MAX_SLOPE else slope
            gradient[row, individual] = -_MAX_SLOPE if slope < -_MAX_SLOPE else slope
    return values, gradient


@jit_internal
def _build_metrics(factor: Floats, curvatures: Floats) -> tuple[Floats, Floats]:
    """Return the population's precision matrix, and the Cholesky factors of its sum with each
    individual's `curvatures`.
    """
    inverse, metrics = invert_factor(factor), allocate_empty(curvatures.shape)
    precision, min_pivots = allocate_zeros(factor.shape), allocate_empty((len(factor),))
    for row in range(len(factor)):
        min_pivots[row] = 0.1 * inverse[row, row] * inverse[row, row]
        for column in range(row + 1):
            total = 0.0
            for inner in range(row, len(factor)):
                total += inverse[inner, row] * inverse[inner, column]
            precision[row, column] = precision[column, row] = total
            for individual in range(curvatures.shape[2]):
                metrics[row, column, individual] = curvatures[row, column, individual] + total
    factorize_lanes(metrics, min_pivots)
    return precision, metrics


@jit_internal
def sample_step_fraction(rng: np.random.Generator) -> float:
    """Return a fraction that is usually near 1. Occasional short steps let a chain leave a region
    where the tuned step overshoots.
    """
    uniform = rng.random()
    return 1 - 0.95 * (uniform * uniform) * (uniform * uniform)


@jit_internal
def update_individuals(
    model: ChainModel,
    tuning: StepTuning,
    point: Point,
    trial: Point,
    accepted_counts: Floats,
    rng: np.random.Generator,
) -> None:
    """Take a preconditioned Langevin step for each individual. Its noise is scaled so that a
    normal conditional with the metric's precision would accept every proposal.
    """
    precision, metrics = _build_metrics(build_factor(model.layout, point.state), tuning.curvatures)
    values, gradient = _evaluate_conditionals(model, point, precision, metrics)
    column_count, individual_count = gradient.shape
    steps, moves = allocate_empty((individual_count,)), allocate_empty(gradient.shape)
    for individual in range(individual_count):
        step = steps[individual] = tuning.individual_steps[individual] * sample_step_fraction(rng)
        noise_scale = math.sqrt(step * (2 - step))
        for row in range(column_count):
            noise = rng.standard_normal()
            moves[row, individual] = step * gradient[row, individual] + noise_scale * noise
            values[individual] -= 0.5 * noise * noise
    copy_values(point.state[: model.population_size], trial.state)
    coefficients, proposed = (
        view_coefficients(model, point.state),
        view_coefficients(model, trial.state),
    )
    for row in range(column_count):
        copy_values(moves[row], proposed[row])
    solve_lanes(metrics, proposed, np.bool_(True))
    for row in range(column_count):
        for individual in range(individual_count):
            proposed[row, individual] += coefficients[row, individual]
    evaluate_likelihood(model, trial)
    trial_values, gradient = _evaluate_conditionals(model, trial, precision, metrics)
    current_gradient = view_coefficients(model, point.gradient)
    trial_gradient = view_coefficients(model, trial.gradient)
    for individual in range(individual_count):
        step, squared_norm = steps[individual], 0.0
        for row in range(column_count):
            reverse_noise = moves[row, individual] + step * gradient[row, individual]
            squared_norm += reverse_noise * reverse_noise
        reverse_value = trial_values[individual] - 0.5 * squared_norm / (step * (2 - step))
        if values[individual] - reverse_value < rng.standard_exponential():
            accepted_counts[individual] += 1
            point.individual_logp[individual] = trial.individual_logp[individual]
            for row in range(column_count):
                coefficients[row, individual] = proposed[row, individual]
                current_gradient[row, individual] = trial_gradient[row, individual]


@jit_internal
def update_means(model: ChainModel, state: Floats, rng: np.random.Generator) -> None:
    """Propose from the conditional under a flat prior, and accept by the prior's ratio."""
    layout, coefficients = model.layout, view_coefficients(model, state)
    factor, individual_count = build_factor(layout, state), coefficients.shape[1]
    proposed, noise = allocate_empty((model.population_size,)), allocate_empty((len(factor),))
    copy_values(state[: len(proposed)], proposed)
    for row in range(len(factor)):
        noise[row], total = rng.standard_normal() * math.sqrt(individual_count), 0.0
        for individual in range(individual_count):
            total += coefficients[row, individual]
        for column in range(row + 1):
            total += factor[row, column] * noise[column]
        proposed[layout.means[row]] = total / individual_count
    if (
        _evaluate_prior(model, state) - _evaluate_prior(model, proposed)
        < rng.standard_exponential()
    ):
        copy_values(proposed, state)


@jit_internal
def update_covariance(model: ChainModel, state: Floats, rng: np.random.Generator) -> None:
    """Redraw each row of the inverse Cholesky factor in turn, from its conditional under a flat
    prior on the factor, and accept by the prior's ratio.

    Under that prior the rows are independent, as in Bartlett's decomposition of a Wishart. One
    proposal for the whole matrix would rarely be accepted under an LKJ prior.
    """
    layout, deviations = model.layout, compute_deviations(model, state)
    size, individual_count = deviations.shape
    scatter = sum_outer_products(layout, deviations, deviations)
    factorize_lanes(
        view_array(np.int64(scatter.ctypes.data), (size, size, 1), np.float64),
        allocate_zeros((size,)),
    )
    for row in range(size):
        scatter[row, row] = 1 / scatter[row, row]
    basis, factor = invert_factor(scatter), build_factor(layout, state)
    inverse, previous_row = invert_factor(factor), allocate_empty((size,))
    proposed = allocate_empty((model.population_size,))
    copy_values(state[: len(proposed)], proposed)
    log_weight = write_factor(layout, factor, proposed) + _evaluate_prior(model, state)
    for row in range(size):
        copy_values(inverse[row], previous_row)
        shape = (individual_count - layout.block_sizes[row]) / 2
        weight = math.copysign(math.sqrt(2 * rng.standard_gamma(shape)), inverse[row, row])
        for column in range(row + 1):
            inverse[row, column] = weight * basis[row, column]
        for other in range(layout.block_starts[row], row):
            weight = rng.standard_normal()
            for column in range(other + 1):
                inverse[row, column] += weight * basis[other, column]
        proposed_log_weight = write_factor(layout, invert_factor(inverse), proposed)
        proposed_log_weight += _evaluate_prior(model, proposed)
        if log_weight - proposed_log_weight < rng.standard_exponential():
            log_weight = proposed_log_weight
            copy_values(proposed, state)
        else:
            copy_values(previous_row, inverse[row])
