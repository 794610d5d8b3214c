"""Partial centring of group effects, and a tuning of it that factors no Hessian.

A partially centred effect is standardised by its conditional posterior. The Jacobian of that map
is a diagonal approximation of the determinant in Laplace's method. So the joint mode in those
coordinates is close to the marginal mode, and the joint Hessian to the marginal Hessian.
"""

from dataclasses import replace

import numpy as np

from choicec.compiler.arrays import Bools, Floats
from choicec.compiler.backends.tape.coordinates import Coordinates, PointEvaluator
from choicec.compiler.backends.tape.log_posterior import LogPosterior, LoweredDesign
from choicec.compiler.backends.tape.recorder import record_program
from choicec.compiler.expressions.symbolic import Symbolic, create_constant, sum_elements
from choicec.compiler.parameters.default_priors import MIN_BLOCKED_MEMBERS
from choicec.compiler.parameters.graph import RandomVariable, Standardised, Tuning
from choicec.inference.optimizer import run_lbfgs

_MIN_EFFECT_COUNT = 50
_MIN_ROWS_PER_EFFECT = 3
_STEP = 1e-5
_MULTI_ROW_PROBE_COUNT = 4
_MAX_ITERATIONS = 20
_TOLERANCE = 2.0
_MIN_SD_RATIO = 0.1
_MAX_UNIT_INTERVAL_MOVE = 1.0


def is_joint_mode_informative(lowered: LoweredDesign) -> bool:
    """Return whether `estimate_joint_tuning` suits `lowered`: it has many normal effects, which
    are not independent blocks, and several rows for each.
    """
    design = lowered.design
    groupings = design.predictors.groupings
    effects = [effect for grouping in groupings for effect in grouping.effects]
    effect_count = sum(len(effect.level) for effect in effects)
    return (
        (len({g.group.columns for g in groupings}) > 1 or any(g.time_series for g in groupings))
        and _MIN_EFFECT_COUNT < effect_count < len(design.scope.rows) / _MIN_ROWS_PER_EFFECT
        and not (lowered.integrated or design.outcome.classes or any(e.sign for e in effects))
    )


def estimate_joint_tuning(
    lowered: LoweredDesign, priors: bool, starts: dict[str, Floats]
) -> Tuning:
    """Return starting values and centring weights from a rough joint mode, found from `starts`."""
    effect_names = [v.name for v in lowered.graph.variables if v.block.role == "effect"]
    # With weights of 0 the effects stay at their bases, so this is the completely pooled fit.
    density = LogPosterior(
        lowered, priors, Tuning(starts, dict.fromkeys(effect_names, np.zeros(1)))
    )
    is_effect, is_lambda = (_mark_roles(density.coordinates, role) for role in ("effect", "lambda"))
    is_dispersion = np.zeros(len(is_effect), dtype=bool)
    for variable, index in density.coordinates.index.items():
        is_dispersion[index] = variable.block.start in lowered.design.outcome.dispersion.values()
    # The joint mode of the effects' own scales is degenerate until the effects are centred.
    is_free = density.coordinates.is_linear | is_dispersion
    x = _move_from_bounds(density.coordinates, _approach_mode(density, is_free & ~is_effect))
    density = LogPosterior(lowered, priors, Tuning(_evaluate_variables(density.coordinates, x)))
    x = _move_from_bounds(density.coordinates, _approach_mode(density, is_free))
    density = LogPosterior(lowered, priors, _tune_at_point(density, x))
    x = _move_from_bounds(density.coordinates, _approach_mode(density, ~is_lambda))
    density = LogPosterior(lowered, priors, Tuning(_evaluate_variables(density.coordinates, x)))
    tuning = _tune_at_point(density, np.zeros(len(x)))
    outcome = lowered.design.outcome
    # Sigma must allow for the degrees of freedom that the effects use, which their weights sum to.
    used_share = sum(map(np.sum, tuning.centring.values())) / outcome.weights.sum()
    for variable, index in density.coordinates.index.items() if outcome.is_gaussian else ():
        if is_dispersion[index].any():
            tuning.starts[variable.name] /= np.sqrt(1 - min(used_share, 1 / _MIN_ROWS_PER_EFFECT))
    # A centred state depends on many others, too many if each row of a case has its own chain.
    is_row_wise = len(lowered.design.scope.rows) == len(outcome.weights)
    uncentred_blocks = {
        effect.block
        for grouping in lowered.design.predictors.groupings
        for effect in grouping.effects
        if effect.chains and not is_row_wise and grouping.group.granularity != "cases"
    }
    uncentred = {v.name for v in lowered.graph.variables if v.block in uncentred_blocks}
    centring = {name: w for name, w in tuning.centring.items() if name not in uncentred}
    return replace(tuning, centring=centring)


def compute_centring_weights(
    coordinates: Coordinates,
    x: Floats,
    diagonal: Floats,
    draws: list[RandomVariable],
    sds: dict[str, Floats],
) -> dict[str, Floats]:
    """Return, for each member of `draws`, the fraction of its conditional precision that comes from
    the data.

    `diagonal` is that of minus the Hessian at `x`, and `sds` holds the prior sds there.
    A dependent variable, whether a child or correlated, contributes only to the extent that the
    data constrain it.
    """
    weights: dict[str, Floats] = {}
    unconstrained_penalty: Symbolic = create_constant(0.0)
    for draw in reversed(draws):
        index, program = (
            coordinates.index[draw],
            record_program(unconstrained_penalty, len(x), coordinates.resolve_node),
        )
        shifted_point = x + np.isin(np.arange(len(x)), index)
        unconstrained_precision = (program(shifted_point)[1] - program(x)[1])[index]
        prior_precision = (
            coordinates.evaluate_at_origin(draw.prior.arguments["sigma"]) / sds[draw.name]
        ) ** 2
        precision = np.maximum(np.abs(diagonal[index]) - unconstrained_precision, prior_precision)
        weights[draw.name] = np.minimum(1 - prior_precision / precision, 1 - 1e-9)
        score = Standardised(draw.size, (draw,))
        unconstrained_penalty += sum_elements(score * score * ((1 - weights[draw.name]) / 2))
    return weights


def _mark_roles(coordinates: Coordinates, *roles: str) -> Bools:
    mask = np.zeros(coordinates.size, dtype=bool)
    for variable, index in coordinates.index.items():
        mask[index] = variable.block.role in roles
    return mask


def _evaluate_variables(coordinates: Coordinates, x: Floats) -> dict[str, Floats]:
    evaluate = PointEvaluator(coordinates, x[None])
    return {variable.name: np.array(evaluate(variable)[0]) for variable in coordinates.variables}


def _tune_at_point(density: LogPosterior, x: Floats) -> Tuning:
    """Return the tuning at `x` of `density`, which must have no centring weights."""
    coordinates, evaluate = density.coordinates, PointEvaluator(density.coordinates, x[None])
    effects = [v for v in coordinates.variables if coordinates.is_random(v) and v.prior.is_normal]
    sds = {
        v.name: np.broadcast_to(evaluate(v.prior.arguments["sigma"])[0], v.size) for v in effects
    }
    diagonal = _estimate_diagonal(density, x, _mark_roles(coordinates, "effect", "param"))
    weights = compute_centring_weights(coordinates, x, diagonal, effects, sds)
    return Tuning(_evaluate_variables(coordinates, x), weights, sds)


def _approach_mode(density: LogPosterior, is_free: Bools) -> Floats:
    """Return a point near the mode in the `is_free` coordinates, with the others at 0."""
    x = np.zeros(density.coordinates.size)
    variances = is_free / np.maximum(np.abs(_estimate_diagonal(density, x, is_free)), 1.0)
    return run_lbfgs(
        density.program,
        x,
        lambda gradient: variances * gradient,
        density.coordinates.is_linear,
        _TOLERANCE,
        _MAX_ITERATIONS,
    )[0]


def _estimate_diagonal(density: LogPosterior, x: Floats, is_needed: Bools) -> Floats:
    """Return the diagonal of minus the Hessian at `x`, where `is_needed`.

    A large variable is probed whole, with random signs. That is exact unless a case reaches several
    of its members.
    """
    design, rng = density.design, np.random.default_rng(0)
    is_row_wise = len(design.scope.rows) == len(design.outcome.weights)
    gradient, diagonal = density.program(x)[1], np.zeros(len(x))
    for variable, index in density.coordinates.index.items():
        is_large = len(variable.block.labels) >= MIN_BLOCKED_MEMBERS
        probe_count = _MULTI_ROW_PROBE_COUNT if is_large and not is_row_wise else 1
        for members in [index] * probe_count if is_large else index[:, None]:
            if is_needed[members].any():
                step = np.zeros(len(x))
                step[members] = rng.choice([-_STEP, _STEP], len(members))
                change = gradient - density.program(x + step)[1]
                diagonal[members] += change[members] / step[members] / probe_count
    return np.nan_to_num(diagonal)


def _move_from_bounds(coordinates: Coordinates, x: Floats) -> Floats:
    """Return `x` with its scales away from the bounds at which `mle` has a zero gradient."""
    x = x.copy()
    for variable, index in () if coordinates.priors else coordinates.index.items():
        if variable.block.role == "sd":  # Its value is |x + 1| times its start.
            x[index] = np.maximum(np.abs(x[index] + 1), _MIN_SD_RATIO) - 1
        elif variable.block.role == "cor" or variable.block.upper == 1:
            x[index] = np.clip(x[index], -_MAX_UNIT_INTERVAL_MOVE, _MAX_UNIT_INTERVAL_MOVE)
    return x
