"""Estimates a posterior's centre and curvature, before it is sampled or maximised.

The joint mode of a hierarchical model sits at sd = 0, far from the posterior's bulk. So the scales
are found by EM on a normal approximation of everything else. That also shows how much each group
effect is informed by its data, which decides how far to centre it.
"""

from dataclasses import dataclass, replace

import numpy as np

from choicec.compiler.arrays import Floats, Ints
from choicec.compiler.backends.tape.coordinates import Coordinates, PointEvaluator
from choicec.compiler.backends.tape.log_posterior import LogPosterior, LoweredDesign
from choicec.compiler.backends.tape.recorder import Whitening, record_program
from choicec.compiler.design import Design
from choicec.compiler.parameters.graph import RandomVariable, Tuning
from choicec.inference.centring import (
    compute_centring_weights,
    estimate_joint_tuning,
    is_joint_mode_informative,
)
from choicec.inference.hessian import Hessian, Objective
from choicec.inference.hessian_sparsity import (
    find_hessian_sparsity,
    get_random_effect_coordinates,
    get_scale_coordinates,
)
from choicec.inference.optimizer import (
    OptimizeResult,
    compute_difference_steps,
    maximize_objective,
    run_lbfgs,
)
from choicec.inference.starting_values import find_starting_values

_EM_DRAWS = 8
_EM_BUDGET = 5000
_CENTRING_DRAW_COUNT = 200
_MIN_PANEL_INDIVIDUALS = 50
_COARSE_TOLERANCE = 1e-2
_COLLAPSED_RATIO = 0.05


@dataclass(frozen=True)
class Preconditioner:
    density: LogPosterior
    x: Floats
    hessian: Hessian

    def build_whitening(self) -> Whitening:
        return self.hessian.build_whitening(self.x).add_warps(self.density.coordinates.warps)


def build_preconditioner(lowered: LoweredDesign, hold_lambdas: bool = False) -> Preconditioner:
    """Estimate the posterior's centre and Hessian for `lowered`, in the sampler's coordinates."""
    density = LogPosterior(
        lowered, True, estimate_tuning(lowered, True, True, hold_lambdas), sampling=True
    )
    coordinates = density.coordinates
    x, scales = np.zeros(coordinates.size), get_scale_coordinates(coordinates)
    sparsity = find_hessian_sparsity(density, np.setdiff1d(np.arange(coordinates.size), scales))
    # A bound truncates the coordinates ordered before it, so lambdas nearest a bound come first.
    sharpness, bound_distance = coordinates.warps[sparsity.shared].T
    order = np.argsort(np.where(sharpness > 0, bound_distance, np.inf), kind="stable")
    sparsity = replace(sparsity, shared=sparsity.shared[order])
    optimum = maximize_objective(
        density.program, x, sparsity, coordinates.is_linear, _COARSE_TOLERANCE
    )
    if not len(scales):
        return Preconditioner(density, optimum.x, optimum.hessian)
    if _has_collapsed(coordinates, optimum.x):
        return build_preconditioner(lowered, hold_lambdas=True)

    def regularize_precision(precision: Floats) -> Floats:
        # Away from a joint mode this is only a hint of scale, which the sampler then adapts.
        return np.diag(np.maximum(np.abs(np.diag(precision)), 25.0))

    steps, sparsity = compute_difference_steps(len(x), None), sparsity.prepend_shared(scales)
    hessian = Hessian(
        density.program, optimum.x, sparsity, steps, False, len(scales), regularize_precision
    )
    preconditioner = Preconditioner(density, optimum.x, hessian)
    is_cheap = sparsity.is_exact and sparsity.direction_count < 100
    return (
        _average_over_posterior(preconditioner, len(scales))
        if is_cheap and _is_large_panel(lowered.design)
        else preconditioner
    )


def _has_collapsed(coordinates: Coordinates, x: Floats) -> bool:
    """Return whether a lambda is near 0 at `x`.

    Effects are scaled by lambda, so many of them move its joint mode to 0.
    """
    if coordinates.tuning.holds_lambdas:
        return False
    ratios = (draw for draw in coordinates.variables if draw.block.role == "lambda")
    return any(
        PointEvaluator(coordinates, x[None])(draw).min() < _COLLAPSED_RATIO for draw in ratios
    )


def _is_large_panel(design: Design) -> bool:
    person = design.predictors.person
    return (
        design.spec.kind == "choice"
        and person is not None
        and len(person.levels) >= _MIN_PANEL_INDIVIDUALS
    )


def _average_over_posterior(preconditioner: Preconditioner, scale_count: int) -> Preconditioner:
    """Return `preconditioner` with its centre and Hessian averaged over approximate posterior
    draws, which suits skewed effects.
    """
    program, x, hessian = preconditioner.density.program, preconditioner.x, preconditioner.hessian
    rng, steps = np.random.default_rng(0), compute_difference_steps(len(x), None)
    for _ in range(2):
        noise = rng.choice([-1.0, 1.0], (_EM_DRAWS, hessian.dimension))
        noise[:, :scale_count] = 0
        average = _build_averaged_objective(
            program, hessian.unwhiten_draws(np.vstack([noise, -noise]))
        )
        x = run_lbfgs(
            average,
            x,
            hessian.compute_newton_step,
            preconditioner.density.coordinates.is_linear,
            _COARSE_TOLERANCE,
            20,
        )[0]
        hessian = Hessian(average, x, hessian.sparsity, steps, False, scale_count)
    return (
        Preconditioner(preconditioner.density, x, hessian)
        if hessian.is_negative_definite
        else preconditioner
    )


def _build_averaged_objective(
    objective: Objective, offsets: Floats, gradient_mask: Floats | float = 1.0
) -> Objective:
    def evaluate_average(x: Floats) -> tuple[float, Floats]:
        values, gradients = zip(*(objective(x + offset) for offset in offsets), strict=True)
        return float(np.mean(values)), np.mean(gradients, axis=0) * gradient_mask

    return evaluate_average


@np.errstate(all="ignore")
def estimate_tuning(
    lowered: LoweredDesign,
    priors: bool,
    sampling: bool = False,
    hold_lambdas: bool = False,
) -> Tuning:
    """Estimate the starting values and parameterization of `lowered`.

    A preliminary fit runs only if it has group effects or lambdas to sample.
    """
    graph = lowered.graph
    ratios = [draw for draw in graph.variables if sampling and draw.block.role == "lambda"]
    common = (draw for draw in graph.variables if sampling and draw.block.role != "effect")
    means = [draw for draw in common if graph.find_child_sds(draw)[1].any()]
    initial_tuning = Tuning(find_starting_values(lowered, priors), holds_lambdas=hold_lambdas)
    if not (
        ratios or means or len(get_random_effect_coordinates(Coordinates(graph, Tuning(), priors)))
    ):
        return initial_tuning
    if is_joint_mode_informative(lowered):
        # Each EM iteration on crossed effects factors a Hessian, so start near the solution.
        joint_starts = estimate_joint_tuning(lowered, priors, initial_tuning.starts).starts
        initial_tuning = replace(initial_tuning, starts=joint_starts)
    density = LogPosterior(lowered, priors, initial_tuning, sampling)
    coordinates, rng = density.coordinates, np.random.default_rng(0)
    scales = get_scale_coordinates(coordinates)
    sparsity = find_hessian_sparsity(density, np.setdiff1d(np.arange(coordinates.size), scales))
    optimum = maximize_objective(
        density.program, np.zeros(coordinates.size), sparsity, coordinates.is_linear, 10.0
    )
    scale_objective = _select_scale_objective(density, optimum.x, scales)
    # Signs have exactly unit variance; with normal draws, the error compounds at every step.
    noise = rng.choice([-1.0, 1.0], (_EM_DRAWS, optimum.hessian.dimension))
    for _ in range(
        int(np.clip(_EM_BUDGET // max(sparsity.direction_count, 1), 3, 40)) if len(scales) else 0
    ):
        if _has_collapsed(coordinates, optimum.x):
            return estimate_tuning(lowered, priors, sampling, hold_lambdas=True)
        x = _update_scales(scale_objective, optimum, np.vstack([noise, -noise]), scales)
        max_change = np.abs(x - optimum.x).max()
        optimum = maximize_objective(
            density.program, x, sparsity, coordinates.is_linear, 1.0, optimum.hessian
        )
        if max_change < (0.02 if sparsity.direction_count < 100 else 0.1):
            break
    draw_count = _CENTRING_DRAW_COUNT if ratios or means or _is_large_panel(graph.design) else 0
    offsets = optimum.hessian.unwhiten_draws(
        rng.standard_normal((draw_count, optimum.hessian.dimension))
    )
    evaluate_at_draws = PointEvaluator(
        coordinates, optimum.x + np.vstack([np.zeros(coordinates.size), offsets])
    )
    normal_variables = [
        d for d in coordinates.variables if coordinates.is_random(d) and d.prior.is_normal
    ]
    starts = {draw.name: np.array(evaluate_at_draws(draw)[0]) for draw in coordinates.variables}
    sds = {
        d.name: np.broadcast_to(evaluate_at_draws(d.prior.arguments["sigma"])[0], d.size)
        for d in normal_variables
    }
    # A ratio's coordinate should bend towards its bound only within the posterior's own width.
    sharpness = {
        d.name: np.clip(1.5 / np.log(evaluate_at_draws(d)).std(axis=0), 4, 1e4) for d in ratios
    }
    sharpness = {} if hold_lambdas else sharpness  # Fixed lambdas have no posterior sd yet.
    centring = compute_centring_weights(
        coordinates, optimum.x, optimum.hessian.diagonal, normal_variables, sds
    )
    for draw in normal_variables if _is_large_panel(graph.design) else ():
        # Few choices leave an individual's coefficients correlated: conditional sds are too small.
        variance_ratio = np.minimum(evaluate_at_draws(draw).var(axis=0) / sds[draw.name] ** 2, 1)
        if draw.prior.distribution == "Normal":
            centring[draw.name] = 1 - np.sqrt((1 - centring[draw.name]) * variance_ratio)
    widths = {
        draw.name: _estimate_mean_width(coordinates, optimum, evaluate_at_draws, draw)
        for draw in means
    }
    return Tuning(starts, centring, sds, sharpness, widths, sampling, hold_lambdas)


def _select_scale_objective(density: LogPosterior, x: Floats, scales: Ints) -> Objective:
    """Return the log prior, which is much cheaper, if it has the same gradient in `scales` at `x`
    as `density`. Otherwise the likelihood depends on `scales`, so return the whole log density.
    """
    coordinates = density.coordinates
    if not len(scales):
        return density.program
    prior = record_program(coordinates.log_prior, coordinates.size, coordinates.resolve_node)
    # At the optimum, the likelihood's gradient can vanish by coincidence.
    point = x + 1e-2 * np.random.default_rng(0).standard_normal(len(x))
    is_equal = np.allclose(prior(point)[1][scales], density.program(point)[1][scales], 1e-6, 1e-6)
    return prior if is_equal else density.program


def _update_scales(
    objective: Objective, optimum: OptimizeResult, noise: Floats, scales: Ints
) -> Floats:
    """Run the M step of EM: maximise `objective` over `scales`, averaged over the draws that
    `noise` gives of the other coordinates.
    """
    steps, is_scale = (
        optimum.hessian.unwhiten_draws(noise),
        np.isin(np.arange(len(optimum.x)), scales),
    )
    steps = steps[[np.isfinite(objective(optimum.x + step)[0]) for step in steps]]
    if not len(steps):
        return optimum.x
    average = _build_averaged_objective(objective, steps, is_scale.astype(float))
    diagonal_precision = (
        np.abs(average(optimum.x + 1e-4 * is_scale)[1] - average(optimum.x)[1]) / 1e-4
    )
    return run_lbfgs(
        average,
        optimum.x,
        lambda g: g / np.maximum(diagonal_precision, 1),
        ~is_scale,
        _COARSE_TOLERANCE,
        20,
    )[0]


def _estimate_mean_width(
    coordinates: Coordinates,
    optimum: OptimizeResult,
    evaluate_at_draws: PointEvaluator,
    draw: RandomVariable,
) -> tuple[Floats, Floats]:
    """Return the variance floor and prior precision of `draw`, a mean of n levels whose
    precision is n / (sd^2 + floor) + n * prior precision.
    """
    sd, levels = coordinates.graph.find_child_sds(draw)
    variance, levels = (
        np.where(levels > 0, evaluate_at_draws(sd)[0] ** 2, 1.0),
        np.maximum(levels, 1),
    )
    index = coordinates.index[draw]
    evaluate_shifted = PointEvaluator(
        coordinates, optimum.x[None] + np.isin(np.arange(len(optimum.x)), index)
    )
    conditional = (
        optimum.hessian.diagonal[index]
        / (evaluate_shifted(draw)[0] - evaluate_at_draws(draw)[0]) ** 2
    )
    total_precision = 1 / (levels * evaluate_at_draws(draw).var(axis=0))
    prior_precision = np.clip(
        np.nan_to_num(conditional / levels - 1 / variance), 0, 0.9 * total_precision
    )
    return np.maximum(
        1 / (total_precision - prior_precision) - variance, 0.01 * variance
    ), prior_precision
