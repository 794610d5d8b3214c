"""One iteration of the Gibbs sampler: centred steps interwoven with a non-centred step.

The non-centred step is Hamiltonian Monte Carlo on every population coordinate, given the
individuals' standardised coefficients. It mixes quickly where the data say little about each
individual, which is where the centred steps mix slowly.
"""

import numpy as np

from choicec.compiler.arrays import Floats
from choicec.compiler.runtime.jit import jit_cached, jit_in_place, jit_internal
from choicec.compiler.runtime.memory import allocate_empty, allocate_zeros
from choicec.inference.sampling.covariance_kernel import (
    add_matrix_product,
    backpropagate_factor,
    build_factor,
    invert_factor,
    sum_outer_products,
)
from choicec.inference.sampling.gibbs_kernel import (
    ChainModel,
    Point,
    StepTuning,
    compute_deviations,
    copy_values,
    evaluate_likelihood,
    evaluate_tape,
    sample_step_fraction,
    update_covariance,
    update_individuals,
    update_means,
    view_coefficients,
)


@jit_cached
def standardize_coefficients(model: ChainModel, state: Floats) -> Floats:
    deviations = compute_deviations(model, state)
    scores: Floats = allocate_zeros(deviations.shape)
    add_matrix_product(invert_factor(build_factor(model.layout, state)), deviations, scores)
    return scores


@jit_cached
def evaluate_noncentred(
    model: ChainModel, point: Point, scores: Floats, gradient: Floats, has_moved: bool | np.bool_
) -> float:
    """Return the log density of the population coordinates of `point` given the standardised
    coefficients `scores`, and write its `gradient`.

    With `has_moved`, first recompute the coefficients and the likelihood of `point`.
    """
    layout, state = model.layout, point.state
    factor = build_factor(layout, state)
    if has_moved:
        coefficients = view_coefficients(model, state)
        for row, index in enumerate(layout.means):
            mean = state[index]
            for individual in range(scores.shape[1]):
                coefficients[row, individual] = mean
        add_matrix_product(factor, scores, coefficients)
        evaluate_likelihood(model, point)
    value = evaluate_tape(
        model.function, model.prior_table, state[: len(gradient)], np.int64(gradient.ctypes.data)
    )
    for individual in range(scores.shape[1]):
        value += point.individual_logp[individual]
    for index in range(len(gradient)):
        gradient[index] += point.gradient[index]
    coefficient_gradient = view_coefficients(model, point.gradient)
    for row, index in enumerate(layout.means):
        total = 0.0
        for individual in range(scores.shape[1]):
            total += coefficient_gradient[row, individual]
        gradient[index] += total
    factor_gradient = sum_outer_products(layout, coefficient_gradient, scores)
    backpropagate_factor(layout, factor, factor_gradient, gradient)
    return value


@jit_in_place
def _update_momentum(axes: Floats, gradient: Floats, step: float, momentum: Floats) -> float:
    """Take a leapfrog step's half update of `momentum`, and return the change in kinetic energy."""
    energy_change = 0.0
    for axis in range(len(axes)):
        slope = 0.0
        for index in range(len(gradient)):
            slope += axes[axis, index] * gradient[index]
        change = 0.5 * step * slope
        energy_change += change * (momentum[axis] + 0.5 * change)
        momentum[axis] += change
    return energy_change


@jit_internal
def _update_population(
    model: ChainModel, tuning: StepTuning, point: Point, trial: Point, rng: np.random.Generator
) -> bool:
    """Take the non-centred step, and return whether it was accepted."""
    axes, scores = tuning.population_axes, standardize_coefficients(model, point.state)
    gradient, momentum = allocate_empty((len(axes),)), allocate_empty((len(axes),))
    for axis in range(len(axes)):
        momentum[axis] = rng.standard_normal()
    # The individuals' steps keep only the coefficients' part of the gradient current.
    initial_value = evaluate_noncentred(model, point, scores, gradient, model.has_common_parameters)
    copy_values(point.state[: len(axes)], trial.state)
    step, value, kinetic_change = sample_step_fraction(rng), initial_value, 0.0
    for _ in range(tuning.leapfrog_count):
        kinetic_change += _update_momentum(axes, gradient, step, momentum)
        for axis in range(len(axes)):
            distance = step * momentum[axis]
            for index in range(len(axes)):
                trial.state[index] += distance * axes[axis, index]
        value = evaluate_noncentred(model, trial, scores, gradient, np.bool_(True))
        kinetic_change += _update_momentum(axes, gradient, step, momentum)
    if not initial_value - value + kinetic_change < rng.standard_exponential():
        return False
    copy_values(trial.state, point.state)
    copy_values(trial.gradient, point.gradient)
    copy_values(trial.individual_logp, point.individual_logp)
    return True


@jit_cached
def run_iterations(
    model: ChainModel,
    tuning: StepTuning,
    point: Point,
    trial: Point,
    accepted_counts: Floats,
    rng: np.random.Generator,
    iteration_count: int,
) -> None:
    """Advance `point`, with `trial` as workspace.

    `accepted_counts` accumulates by individual, and its last entry counts non-centred steps.
    """
    for _ in range(iteration_count):
        for _ in range(tuning.centred_count):
            update_individuals(model, tuning, point, trial, accepted_counts, rng)
            update_means(model, point.state, rng)
            update_covariance(model, point.state, rng)
        accepted_counts[-1] += _update_population(model, tuning, point, trial, rng)
