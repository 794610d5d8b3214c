"""Maximum likelihood and the Laplace approximation: find the mode, then draw from the normal
approximation at it.
"""

from dataclasses import replace
from operator import itemgetter

import numpy as np
from scipy.special import ndtri

from choicec.compiler.arrays import Floats, Ints, split_draws
from choicec.compiler.backends.tape.coordinates import PointEvaluator
from choicec.compiler.backends.tape.log_posterior import LogPosterior, LoweredDesign
from choicec.compiler.likelihoods.mixed_logit.packing import (
    Simulator,
)
from choicec.compiler.parameters.graph import Tuning
from choicec.dsl.diagnostics import create_error
from choicec.dsl.registry.settings import Sampling
from choicec.inference.centring import estimate_joint_tuning, is_joint_mode_informative
from choicec.inference.degrees_of_freedom import correct_residual_variance
from choicec.inference.diagnostics.summary_statistics import summarize_draws
from choicec.inference.hessian_sparsity import (
    HessianSparsity,
    find_hessian_sparsity,
    get_random_effect_coordinates,
    get_scale_coordinates,
)
from choicec.inference.marginal_likelihood import maximize_marginal
from choicec.inference.optimizer import OptimizeResult, maximize_objective
from choicec.inference.preconditioning import Preconditioner, estimate_tuning
from choicec.inference.results import Run
from choicec.inference.starting_values import (
    find_starting_values,
    list_lambda_restarts,
    reflect_singular_covariances,
)

_DELTA_METHOD_STEP = 1e-3
_IMPORTANCE_CHECK_DRAWS = 500
_REFOCUS_TOLERANCE = 1.0
_MAX_REFOCUSINGS = 4
_MAX_REFOCUS_GAIN = 1.5
"""The mean factor by which refitting may raise the effective draws, for the proposals to stand."""
_MAX_REFLECTIONS = 3
_MIN_REFLECTION_GAIN = 0.1
_MAX_COEFFICIENTS_PER_ROW = 0.03
"""As a share of the rows. At the joint mode, sigma squared is too small by that share."""
_MAX_DIRECTIONS = 300
_MAX_EFFECTS_BESIDE_KERNEL = 20

type _Maximum = tuple[Preconditioner, float, bool]
"""The preconditioner at a maximum, the objective's value, and whether the optimiser converged."""


def fit_mle(lowered: LoweredDesign, settings: Sampling, rng: np.random.Generator) -> Run:
    lowered = _expose_crossed_effects(lowered)
    tuning = _choose_tuning(lowered, priors=False)
    if lowered.design.outcome.is_simulated:
        lowered = LoweredDesign(lowered.design, simulation=(settings.draws, settings.seed or 0))
    run = _sample_normal_approximation(lowered, tuning, False, settings.draws, rng)
    preconditioner = run.preconditioner
    estimate = preconditioner.density.compute_parameters(preconditioner.x[None])[0]
    sd = _compute_standard_errors(preconditioner)
    return replace(run, table=build_wald_table(run, estimate, sd, settings.interval))


def _choose_tuning(lowered: LoweredDesign, priors: bool) -> Tuning:
    is_simulated = lowered.design.outcome.is_simulated and not priors
    if is_simulated and lowered.design.outcome.classes:
        return Tuning(find_starting_values(lowered, priors))
    if is_joint_mode_informative(lowered) and not is_simulated:
        return estimate_joint_tuning(lowered, priors, find_starting_values(lowered, priors))
    return estimate_tuning(lowered, priors)


def _compute_standard_errors(preconditioner: Preconditioner) -> Floats:
    """Return the reported parameters' standard errors, by the delta method."""
    density, x, hessian = preconditioner.density, preconditioner.x, preconditioner.hessian
    chain_rule = hessian.sparsity.chain_rule
    axes = hessian.compute_shared_axes() if chain_rule else hessian.compute_axes()
    lengths = _DELTA_METHOD_STEP / np.maximum(
        np.abs(axes[:, ~density.coordinates.is_linear]).max(axis=1, initial=0), 1
    )
    steps = axes * lengths[:, None]
    slopes = (density.compute_parameters(x + steps) - density.compute_parameters(x - steps)) / (
        2 * lengths[:, None]
    )
    variances: Floats = (slopes**2).sum(axis=0)
    if chain_rule:
        variances += chain_rule.compute_parameter_variances(x, hessian.local_factor)
    return np.sqrt(variances)


def _expose_crossed_effects(lowered: LoweredDesign) -> LoweredDesign:
    """Return `lowered` with no grouping marginalised by its kernel, if many effects remain anyway.

    That kernel makes the Hessian of the remaining effects dense, and hides its structure.
    """
    groupings = (g for g in lowered.design.predictors.groupings if g not in lowered.integrated)
    remaining_count = sum(len(effect.level) for g in groupings for effect in g.effects)
    if lowered.integrated and remaining_count > _MAX_EFFECTS_BESIDE_KERNEL:
        return LoweredDesign(lowered.design, fast_forms=False)
    return lowered


def build_wald_table(run: Run, estimate: Floats, sd: Floats, interval: float) -> dict[str, Floats]:
    """Return Wald intervals of mass `interval`. Integrated effects take the sd of their draws."""
    lowered = run.preconditioner.density.lowered
    low, high = np.full((2, len(sd)), [[-np.inf], [np.inf]])
    reported = lowered.design.parameters.reported
    for assignment in lowered.design.assignments:
        columns = np.searchsorted(reported, assignment.positions)
        low[columns], high[columns] = (
            (-1, 1) if assignment.block.role == "cor" else assignment.default.bounds
        )
        # On its bound, a parameter has no standard error, though its slope there is zero.
        is_on_bound = (high[columns] == 1) & (np.abs(estimate[columns]) > 1 - 1e-6)
        if assignment.block.role == "cor":
            # An uncentred column takes a correlation close to 1 while its vine stays inside.
            coordinates = run.preconditioner.density.coordinates
            vine = next(draw for draw in coordinates.variables if draw.block is assignment.block)
            shares = PointEvaluator(coordinates, run.preconditioner.x[None])(vine)
            is_on_bound &= np.abs(2 * shares - 1).max() > 1 - 1e-6
        if assignment.block.upper == 1:
            is_on_bound |= estimate[columns] < 1e-6
        sd[columns[is_on_bound]] = np.nan
    for effect in (effect for grouping in lowered.integrated for effect in grouping.effects):
        columns = np.searchsorted(reported, effect.block.positions)
        sd[columns] = run.draws[0][:, columns].std(axis=0)
    half_width = ndtri(0.5 + interval / 2) * sd
    return {
        "estimate": estimate,
        "sd": sd,
        "lower": np.maximum(estimate - half_width, low),
        "upper": np.minimum(estimate + half_width, high),
    }


def fit_laplace(lowered: LoweredDesign, settings: Sampling, rng: np.random.Generator) -> Run:
    if lowered.design.outcome.classes and lowered.design.predictors.groupings:
        message = "`laplace` cannot fit pooling inside latent classes, whose effects are multimodal"
        raise create_error("not-supported", None, message, "Use `nuts` or `mle`.")
    lowered = _expose_crossed_effects(lowered)
    run = _sample_normal_approximation(
        lowered, _choose_tuning(lowered, priors=True), True, settings.draws * settings.chains, rng
    )
    return replace(
        run, table=summarize_draws(run.draws, settings.interval, chains=False), log_likelihood=None
    )


def _sample_normal_approximation(
    lowered: LoweredDesign, tuning: Tuning, priors: bool, draw_count: int, rng: np.random.Generator
) -> Run:
    preconditioner, value, converged = _find_maximum(lowered, tuning, priors)
    if not priors:
        preconditioner, value, converged = _restart_from_bounds(
            lowered, tuning, (preconditioner, value, converged)
        )
        preconditioner = correct_residual_variance(preconditioner)
    if lowered.simulator:
        lowered.simulator.store_posterior(
            preconditioner.density.compute_kernel_inputs(preconditioner.x)
        )
    density, hessian = preconditioner.density, preconditioner.hessian
    antithetic_noise = rng.standard_normal((-(-draw_count // 2), hessian.dimension))
    points = np.empty((2, len(antithetic_noise), hessian.size))
    for chunk in split_draws(len(antithetic_noise), hessian.size):
        step = hessian.unwhiten_draws(antithetic_noise[chunk])
        np.add(preconditioner.x, step, out=points[0, chunk])
        np.subtract(preconditioner.x, step, out=points[1, chunk])
    points = points.reshape(2 * len(antithetic_noise), hessian.size)[:draw_count]
    efficiency = None
    if (
        priors
        and hessian.dimension <= 50
        and not len(get_random_effect_coordinates(density.coordinates))
    ):
        checked_points = zip(
            points[:_IMPORTANCE_CHECK_DRAWS], [*antithetic_noise, *antithetic_noise], strict=False
        )
        log_ratios = np.array(
            [density.program(point)[0] + z @ z / 2 for point, z in checked_points]
        )
        weights = np.exp(log_ratios - log_ratios.max())
        efficiency = float(weights.mean() ** 2 / (weights**2).mean())
    draws = density.compute_parameters(points, rng)
    return Run(
        preconditioner=preconditioner,
        draws=draws[None],
        auxiliaries={
            name: values[None]
            for name, values in density.compute_auxiliaries(points, draws).items()
        },
        log_likelihood=value,
        converged=converged,
        efficiency=efficiency,
        points=points,
    )


def _restart_from_bounds(lowered: LoweredDesign, tuning: Tuning, best: _Maximum) -> _Maximum:
    """The highest likelihood among `best` and restarts from any bound on which it lies."""

    def run_restart(starts: dict[str, Floats]) -> _Maximum:
        candidate = _find_maximum(
            lowered, replace(tuning, starts=tuning.starts | starts), priors=False
        )
        if candidate[1] <= best[1] and lowered.simulator:  # The proposals must suit the estimate.
            lowered.simulator.adapt_proposals(best[0].density.compute_kernel_inputs(best[0].x))
        return max(best, candidate, key=itemgetter(1))

    for starts in list_lambda_restarts(best[0].density.coordinates, best[0].x):
        best = run_restart(starts)
    for _ in range(_MAX_REFLECTIONS):
        previous_value = best[1]
        if starts := reflect_singular_covariances(best[0].density.coordinates, best[0].x):
            best = run_restart(starts)
        if best[1] - previous_value < _MIN_REFLECTION_GAIN:
            break
    return best


def _select_integrated_coordinates(density: LogPosterior) -> Ints:
    """Return the coordinates of `density` to integrate out: the group effects and, in a Gaussian
    posterior, the coefficients if their number biases sigma downwards.
    """
    coordinates, main = density.coordinates, density.design.likelihoods[0]
    effects = get_random_effect_coordinates(coordinates)
    if not (coordinates.priors and main.is_gaussian):
        return effects
    linear = np.union1d(effects, np.flatnonzero(coordinates.is_linear))
    is_many = len(linear) - len(effects) > _MAX_COEFFICIENTS_PER_ROW * main.weights.sum()
    if not is_many or len(linear) == coordinates.size:
        return effects
    sparsity = find_hessian_sparsity(density, linear)
    return linear if sparsity.is_exact and sparsity.direction_count <= _MAX_DIRECTIONS else effects


def _maximize_simulated_likelihood(
    density: LogPosterior, simulator: Simulator, sparsity: HessianSparsity
) -> OptimizeResult:
    """Alternate rough maximisation with refitting the proposals, until they suit the estimate."""
    point, is_linear = np.zeros(density.coordinates.size), density.coordinates.is_linear
    simulator.adapt_proposals(density.compute_kernel_inputs(point))
    hessian = None
    for _ in range(_MAX_REFOCUSINGS):
        coarse_optimum = maximize_objective(
            density.program, point, sparsity, is_linear, _REFOCUS_TOLERANCE, hessian
        )
        point, hessian, inputs = (
            coarse_optimum.x,
            coarse_optimum.hessian,
            density.compute_kernel_inputs(coarse_optimum.x),
        )
        previous_effective_draws = simulator.compute_effective_draws(inputs)
        simulator.adapt_proposals(inputs)
        if (
            simulator.compute_effective_draws(inputs) / previous_effective_draws
        ).mean() < _MAX_REFOCUS_GAIN:
            break
    return maximize_objective(density.program, point, sparsity, is_linear, 1e-6, hessian)


def _find_maximum(lowered: LoweredDesign, tuning: Tuning, priors: bool) -> _Maximum:
    density = LogPosterior(lowered, priors, tuning)
    coordinates = density.coordinates
    x, integrated = np.zeros(coordinates.size), _select_integrated_coordinates(density)
    if len(integrated):
        optimum = maximize_marginal(density, integrated, get_scale_coordinates(coordinates))
    else:
        sparsity = find_hessian_sparsity(density, np.arange(coordinates.size))
        if lowered.simulator:
            optimum = _maximize_simulated_likelihood(density, lowered.simulator, sparsity)
        else:
            optimum = maximize_objective(density.program, x, sparsity, coordinates.is_linear, 1e-10)
    return Preconditioner(density, optimum.x, optimum.hessian), optimum.value, optimum.converged
