"""Starting values for models whose density has competing maxima."""

from contextlib import suppress

import numpy as np

from choicec.compiler.arrays import Floats
from choicec.compiler.backends.tape.coordinates import Coordinates, PointEvaluator
from choicec.compiler.backends.tape.log_posterior import LogPosterior, LoweredDesign
from choicec.compiler.parameters.graph import Tuning
from choicec.dsl.diagnostics import SpecError
from choicec.inference.hessian_sparsity import (
    find_hessian_sparsity,
    get_random_effect_coordinates,
    get_scale_coordinates,
)
from choicec.inference.label_switching import find_class_modes
from choicec.inference.marginal_likelihood import maximize_marginal
from choicec.inference.optimizer import OptimizeResult, maximize_objective

_MIN_LEVERAGE = 3.0
"""A column's root mean square over its sd, from which its slopes can pass for intercepts."""
_MIN_LEVERAGE_WITH_SAMPLED_EFFECTS = 15.0
"""The same where each start needs a Laplace approximation of the effects, which is slow."""
_TOLERANCE = 1e-2
_MAX_CLASS_MODES = 4
_ZERO_SD_RATIO = 1e-3
_COLLAPSED_RATIO = 0.01
_PERFECT_CORRELATION = 1 - 1e-5


def find_starting_values(lowered: LoweredDesign, priors: bool) -> dict[str, Floats]:
    """Return values of the random variables in the basin of the highest maximum of `lowered`;
    empty if it is unimodal.
    """
    if classes := lowered.design.outcome.classes:
        lowered = lowered.remove_effects() if lowered.design.predictors.groupings else lowered
        # The likelihood can rank the posterior modes in another order.
        modes = find_class_modes(lowered, classes)[: 1 if priors else _MAX_CLASS_MODES]
        if len(modes) == 1 or lowered.integrated:
            return modes[0]
        return max(modes, key=lambda mode: _maximize_from_start(lowered, priors, mode)[0].value)
    if lowered.design.predictors.scale:
        return _find_scale_start(lowered)
    best_value, best, first_stages = -np.inf, {}, _fit_first_stages(lowered)
    for start in _list_sd_starts(lowered):
        with suppress(SpecError):  # The fit itself reports a model that cannot be maximised.
            optimum, coordinates = _maximize_from_start(lowered, priors, first_stages | start)
            if optimum.value > best_value:
                evaluate_at_optimum = PointEvaluator(coordinates, optimum.x[None])
                # An sd's coordinate is a multiple of its start, which must stay away from 0.
                best_value, best = (
                    optimum.value,
                    {
                        draw.name: np.maximum(evaluate_at_optimum(draw)[0], 1e-2 * start[draw.name])
                        for draw in coordinates.variables
                        if draw.name in start
                    },
                )
    return first_stages | best


def _find_scale_start(lowered: LoweredDesign) -> dict[str, Floats]:
    """Return the posterior mode of the model without its group effects.

    At zero utilities the likelihood has no curvature in `scale`, so without priors the first step
    can reach the flat ridge where a huge scale multiplies tiny coefficients.
    """
    optimum, coordinates = _maximize_from_start(lowered.remove_effects(), True, {})
    evaluate = PointEvaluator(coordinates, optimum.x[None])
    variables = (x for x in coordinates.variables if x.block.role not in ("sd", "cor"))
    return {variable.name: np.array(evaluate(variable)[0]) for variable in variables}


def _fit_first_stages(lowered: LoweredDesign) -> dict[str, Floats]:
    """Return least-squares values of the first stages' parameters.

    An instrument's coefficient cannot change sign unless the residual's passes through infinity.
    From 0, a sharp main likelihood can pull it to the wrong side, where there is a local maximum.
    """
    design = lowered.design
    estimates: dict[int, float] = {}
    for stage in design.likelihoods[1:]:
        estimates |= stage.estimate_starting_values(design.parameters)
    if any(stage.predictor.effects for stage in design.likelihoods[1:]):
        from choicec.inference.instrument_starts import estimate_pooled_starts

        estimates = estimate_pooled_starts(design)
    return {
        draw.name: np.array([estimates[position] for position in draw.positions.tolist()])
        for draw in lowered.graph.variables
        # A written prior may have bounds, which least squares ignores.
        if draw.positions is not None and int(draw.positions[0]) in estimates
        if draw.prior.sign > 0
        and (draw.prior.written is None or draw.prior.distribution == "Normal")
        and not (draw.block.role == "coefficient" and draw.prior.distribution == "HalfNormal")
    }


def list_lambda_restarts(coordinates: Coordinates, point: Floats) -> list[dict[str, Floats]]:
    """Other starting values if a lambda is near 0 at `point`, which is often a local maximum."""
    ratios = [draw for draw in coordinates.variables if draw.block.role == "lambda"]
    evaluate, tree = PointEvaluator(coordinates, point[None]), coordinates.graph.design.tree
    if tree is None or not any(evaluate(draw).min() < _COLLAPSED_RATIO for draw in ratios):
        return []
    values = (0.5, 3.0, 10.0) if tree.unbounded else (0.5, 0.99)
    return [{draw.name: np.full(draw.size, value) for draw in ratios} for value in values]


def reflect_singular_covariances(coordinates: Coordinates, point: Floats) -> dict[str, Floats]:
    """Starting values beyond any bound that has stopped a covariance matrix at `point`.

    When an sd reaches 0, or a partial correlation 1 or -1, the rest of that row of the Cholesky
    factor is 0. The likelihood may go on rising with the signs of those entries reversed.
    """
    evaluate = PointEvaluator(coordinates, np.vstack([point, np.zeros_like(point)]))
    reflected_vines = {}
    for grouping in (g for g in coordinates.graph.design.predictors.groupings if g.correlation):
        vine = next(draw for draw in coordinates.variables if draw.block is grouping.correlation)
        sds, first_sds = evaluate(coordinates.graph.get_factor_sds(grouping))
        shares, (columns, rows) = evaluate(vine)[0], np.triu_indices(len(sds), 1)
        # By row of the factor, the first column from which its entries are 0.
        first_zero = np.where(sds < _ZERO_SD_RATIO * first_sds, 0, len(sds))
        is_perfect = np.abs(2 * shares - 1) > _PERFECT_CORRELATION
        np.minimum.at(first_zero, rows[is_perfect], columns[is_perfect] + 1)
        is_reversed = (columns >= first_zero[rows]) != (first_zero[columns] <= columns)
        if is_reversed.any() or (first_zero == 0).any():
            reflected_vines[vine.name] = np.clip(np.abs(is_reversed - shares), 0.05, 0.95)
    starts = {
        draw.name: np.maximum(evaluate(draw)[0], 0.1 * evaluate(draw)[1])
        if draw.block.role == "sd"
        else evaluate(draw)[0]
        for draw in coordinates.variables
        if reflected_vines and draw.block.role not in ("effect", "cor")
    }
    return starts | reflected_vines


def _list_sd_starts(lowered: LoweredDesign) -> list[dict[str, Floats]]:
    """One start for each way in which uncentred slopes and independent intercepts can share out
    the differences between groups.

    Either the slopes vary freely and large intercepts cancel their effect at the column's mean, or
    both are small enough not to need that.
    """
    design = lowered.design
    is_cheap = len(lowered.integrated) == len(design.predictors.groupings)
    threshold = _MIN_LEVERAGE if is_cheap else _MIN_LEVERAGE_WITH_SAMPLED_EFFECTS
    defaults = {assignment.block: assignment.default for assignment in design.assignments}
    free: dict[str, Floats] = {}
    small: dict[str, Floats] = {}
    for draw in lowered.graph.variables:
        default = defaults.get(draw.block)
        if draw.positions is None or default is None or default.uncentred_unit is None:
            continue
        uncentred_unit = default.uncentred_unit[draw.positions - draw.block.start]
        free[draw.name], small[draw.name] = 0.5 * draw.unit, 0.5 * uncentred_unit
    is_competing = any(
        effect.term.is_intercept
        and (default := defaults.get(effect.sd))
        and default.uncentred_unit is not None
        and (default.unit > threshold * default.uncentred_unit).any()
        for grouping in design.predictors.groupings
        for effect in grouping.effects
    )
    return [free, small] if is_competing else []


def _maximize_from_start(
    lowered: LoweredDesign, priors: bool, start: dict[str, Floats]
) -> tuple[OptimizeResult, Coordinates]:
    """The maximum nearest to `start`, and the coordinates that it is in."""
    density = LogPosterior(lowered, priors, Tuning(start))
    coordinates = density.coordinates
    if len(effects := get_random_effect_coordinates(coordinates)):
        optimum = maximize_marginal(density, effects, get_scale_coordinates(coordinates))
    else:
        sparsity, origin = (
            find_hessian_sparsity(density, np.arange(coordinates.size)),
            np.zeros(coordinates.size),
        )
        optimum = maximize_objective(
            density.program, origin, sparsity, coordinates.is_linear, _TOLERANCE
        )
    return optimum, coordinates
