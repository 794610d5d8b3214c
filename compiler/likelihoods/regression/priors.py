"""The default priors of a regression."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from choicec.compiler.data.values import mark_run_starts
from choicec.compiler.design import Design
from choicec.compiler.expressions import symbolic
from choicec.compiler.expressions.symbolic import Symbolic
from choicec.compiler.parameters.default_priors import (
    DEFAULT_PRIOR_WIDTH,
    DefaultPriorBuilder,
    compute_mean_and_sd,
)
from choicec.compiler.parameters.priors import DefaultPrior, build_prior
from choicec.compiler.predictors.design_matrix import IndexedColumn
from choicec.compiler.predictors.linear_predictors import Predictor
from choicec.compiler.predictors.parameter_vector import ONE, ZERO
from choicec.compiler.predictors.terms import PlannedTerm

if TYPE_CHECKING:
    from choicec.compiler.likelihoods.regression.likelihood import RegressionLikelihood

_MARKET_WIDTH = 100.0


def add_regression_defaults(
    defaults: DefaultPriorBuilder,
    regression: RegressionLikelihood,
    intercept_offset: Symbolic | None = None,
) -> None:
    level, outcome_scale, noise_scale = _compute_outcome_scale(regression)
    centre = (
        symbolic.create_constant(level) if intercept_offset is None else level - intercept_offset
    )
    predictor, weights = regression.predictor, regression.weights
    if market_term := _find_market_term(defaults.design, predictor):
        noise_scale = _set_within_market_defaults(defaults, regression, market_term)
    else:
        if not any(term.is_intercept and term.block for term in predictor.terms):
            # With no intercept, the coefficients must also reach the outcome's level.
            outcome_scale = float(np.hypot(outcome_scale, level))
        defaults.add_predictor_defaults(
            predictor, weights, centre, outcome_scale, None, DEFAULT_PRIOR_WIDTH
        )
    for parameter in regression.distribution.parameters:
        default = build_prior(parameter.prior, **parameter.get_prior_arguments(noise_scale))
        defaults.add_positive_default(
            regression.dispersion[parameter.name], default, parameter.upper
        )


def _find_market_term(design: Design, predictor: Predictor) -> PlannedTerm | None:
    """Return the intercept for each market, which `log_share` has when there is no outside good.

    First stages copy the main equation's term under another prefix.
    """
    markets = [t.term for t in design.likelihoods[0].predictor.terms if t.prefix == "market"]
    intercepts = (term for term in predictor.terms if term.is_intercept)
    return next((t for t in intercepts if any(t.term is market for market in markets)), None)


def _set_within_market_defaults(
    defaults: DefaultPriorBuilder, regression: RegressionLikelihood, term: PlannedTerm
) -> float:
    """Centre each market's intercept in `term` on that market's mean residual.

    Only differences within markets then inform the other parameters, whatever the units and
    sizes of the markets. Returns the sd of the response within markets.
    """
    assert term.block is not None
    response, weights = regression.response, regression.weights
    row_count, market_count = len(response), len(term.block.labels)
    market = term.pieces[0].get_indexes(row_count) - term.block.start
    row_share = weights / np.bincount(market, weights)[market]
    means = np.bincount(market, row_share * response)
    within_market_sd = compute_mean_and_sd(response - means[market], weights)[1] or 1.0
    utility = replace(
        regression.predictor,
        terms=[other for other in regression.predictor.terms if other is not term],
        common=[piece for piece in regression.predictor.common if piece not in term.pieces],
    )
    case = np.cumsum(mark_run_starts(market)) - 1
    defaults.add_predictor_defaults(
        utility, weights, 0.0, within_market_sd, case, 2 * DEFAULT_PRIOR_WIDTH
    )
    pieces = [IndexedColumn(None, ZERO), *utility.common, *utility.offsets]
    centre = means - defaults.parameters.sum_coefficients(
        np.tile(market, len(pieces)),
        np.concatenate([piece.get_indexes(row_count) for piece in pieces]),
        market_count,
        np.concatenate([piece.get_values(row_count) * row_share for piece in pieces]),
    )
    # Group effects are not in `centre`, so the prior leaves room for their market means.
    normal = build_prior("Normal", mu=centre, sigma=_MARKET_WIDTH * within_market_sd)
    defaults.by_block[term.block] = DefaultPrior(
        normal, np.full(market_count, within_market_sd), centre
    )
    return within_market_sd


def _compute_outcome_scale(regression: RegressionLikelihood) -> tuple[float, float, float]:
    """Return the mean and sd of the outcome of `regression` on the linear predictor's scale, and
    its sd on the response scale.
    """
    y, weights = regression.gaussian_response, regression.weights
    mean, response_sd = compute_mean_and_sd(y, weights)
    if regression.is_gaussian or regression.link == "identity":
        constant_offsets = (
            p.get_values(len(y)) for p in regression.predictor.offsets if np.all(p.index == ONE)
        )
        predictor_sd = max(compute_mean_and_sd(y - sum(constant_offsets), weights)[1], response_sd)
        return mean, predictor_sd, predictor_sd
    if regression.link == "log":
        return float(np.log(mean if mean > 0 else response_sd or 1e-3)), 1.0, response_sd
    share = np.clip(mean / np.average(regression.trials, weights=weights), 1e-6, 1 - 1e-6)
    return float(regression.link_function.apply(share)), 1.0, response_sd
