"""Goodness-of-fit statistics, and Wald tests of single parameters."""

import textwrap

import numpy as np
import pandas as pd
from scipy.special import ndtr, xlogy

from choicec.compiler.arrays import Floats, split_draws
from choicec.compiler.backends.tape.coordinates import Coordinates
from choicec.compiler.backends.tape.log_posterior import LoweredDesign
from choicec.compiler.design import Design
from choicec.compiler.parameters.graph import ParameterGraph, Tuning
from choicec.inference.driver import thin_draws
from choicec.inference.label_switching import compute_class_log_probabilities
from choicec.inference.parameter_mapping import ParameterMapper
from choicec.inference.results import Result
from choicec.storage.fit_context import FittedModel

TESTED_ROLES = ("intercept", "coefficient", "param", "cutpoint", "cor")
"""The roles for which 0 is an interior value, so that a z statistic is normal."""
_FORMATS = (
    dict.fromkeys(("observations", "parameters"), ",.10g")
    | dict.fromkeys(("log_likelihood", "null_log_likelihood", "aic", "bic"), ",.2f")
    | dict.fromkeys(("rho_squared", "adjusted_rho_squared"), ".4f")
    | dict.fromkeys(("hit_rate", "in_sample_hit_rate"), ".1%")
)
_TEXT_WIDTH = 100
_MAX_DRAWS, _MIN_DRAWS, _CELL_BUDGET = 1000, 20, 10_000_000


def compute_wald_tests(result: Result) -> dict[str, Floats]:
    """Return each parameter's `z` and two-sided `p_value` against 0, from the reported `sd`."""
    roles = [variable.role for variable in result.variables for _ in variable.names]
    estimate, sd = result.table["estimate"], result.table["sd"]
    z = estimate / np.where(np.isin(roles, TESTED_ROLES) & (sd > 0), sd, np.nan)
    return {"z": z, "p_value": 2 * ndtr(-np.abs(z))}


def count_free_parameters(design: Design) -> int:
    """Return the dimension of the parameter space after constraints, without group effects."""
    indexes = Coordinates(ParameterGraph(design), Tuning(), False).index
    return sum(len(index) for variable, index in indexes.items() if variable.block.role != "effect")


def compute_log_likelihood(design: Design, names: list[str], estimate: Floats) -> float:
    """Return the log-likelihood at `estimate`, conditional on any group effects."""
    reported = ParameterMapper(design, names, 0)(estimate[None])
    return LoweredDesign(design).compute_log_likelihood(reported)


def compute_statistics(fitted: FittedModel) -> pd.Series:
    """Return the statistics that apply to the model and the method of `fitted`."""
    design, result = fitted.design, fitted.result
    observation_count = float(design.likelihoods[0].weights.sum())
    values = {"observations": observation_count}
    is_quasi = design.likelihoods[0].tempering_position is not None
    log_likelihood = result.log_likelihood
    if result.method != "mle" and result.gmm is None and not is_quasi:
        log_likelihood = compute_log_likelihood(design, result.names, result.table["estimate"])
    if log_likelihood is not None:
        values["log_likelihood"] = log_likelihood
        # The log-likelihood of a model with `instrument` includes its first stages.
        if len(design.likelihoods) == 1 and (null := _compute_null_log_likelihood(design)):
            values |= {"null_log_likelihood": null, "rho_squared": 1 - log_likelihood / null}
    if result.method == "mle" and log_likelihood is not None:
        values["parameters"] = parameter_count = count_free_parameters(design)
        if null := values.get("null_log_likelihood"):
            values["adjusted_rho_squared"] = 1 - (log_likelihood - parameter_count) / null
        if not is_quasi and design.sampling_weight_scale is None:
            values["aic"] = 2 * parameter_count - 2 * log_likelihood
            values["bic"] = parameter_count * np.log(observation_count) - 2 * log_likelihood
    if design.spec.kind == "choice" or design.outcome.category_codes is not None:
        values["hit_rate"] = _compute_hit_rate(fitted, design.holdout or design)
        if design.holdout:
            values["in_sample_hit_rate"] = _compute_hit_rate(fitted, design)
    return pd.Series(values, dtype=float, name="value").rename_axis("statistic")


def format_statistic(name: str, value: float) -> str:
    return format(value, _FORMATS[name])


def format_statistics(statistics: pd.Series) -> str:
    """Return `statistics` as wrapped text, such as `aic 2,202.5; bic 2,212.1`."""
    items = (f"{name}\0{format_statistic(str(name), value)}" for name, value in statistics.items())
    return textwrap.fill("; ".join(items), _TEXT_WIDTH).replace("\0", " ")


def _compute_null_log_likelihood(design: Design) -> float | None:
    """Return that of equally likely alternatives, or of each category's sample frequency."""
    if design.spec.kind == "choice" and design.shares:
        choices = design.shares.explode().shares
        return -float(choices.weights @ np.log(np.bincount(choices.rows.case)))
    if (codes := design.outcome.category_codes) is None:
        return None
    counts = np.bincount(codes, design.outcome.weights)
    return float(xlogy(counts, counts / counts.sum()).sum())


def _compute_hit_rate(fitted: FittedModel, design: Design) -> float:
    """Return the weighted fraction of the cases of `design` whose response is the most probable.

    A tie among k responses that include the observed one counts as 1 / k.
    """
    probabilities = _compute_mean_probabilities(fitted, design)
    if design.shares:
        rows, observed = design.shares.rows, design.shares.counts
        maxima = np.maximum.reduceat(probabilities, rows.case_starts)[rows.case]
        is_mode = probabilities >= maxima * (1 - 1e-12)
        hits = np.bincount(rows.case, is_mode * observed) / np.bincount(rows.case, is_mode)
    else:
        is_mode = probabilities >= probabilities.max(axis=0) * (1 - 1e-12)
        hits = is_mode[design.outcome.category_codes, np.arange(is_mode.shape[1])] / is_mode.sum(0)
    return float(np.average(hits, weights=design.outcome.weights))


def _compute_mean_probabilities(fitted: FittedModel, design: Design) -> Floats:
    """Return probabilities by row, or by [category, row], at the estimate.

    With group effects they are instead averaged over the draws.
    """
    result, model = fitted.result, design.build_response_model()
    draws = result.table["estimate"][None]
    if design.predictors.groupings:
        draw_count = int(np.clip(_CELL_BUDGET // len(design.index), _MIN_DRAWS, _MAX_DRAWS))
        draws = thin_draws(result.flat_draws, draw_count)
    mapper, total = ParameterMapper(design, result.names, result.settings.seed or 0), np.zeros(1)
    for chunk in split_draws(len(draws), design.parameters.size + model.latent_size):
        latent = None
        if design.outcome.classes:
            arguments = fitted.design, design, result.names, draws[chunk]
            latent = np.array(list(compute_class_log_probabilities(*arguments)))
        for prediction in model.predict_mean(mapper(draws[chunk]), latent):
            total = total + (
                prediction.rate if design.shares else model.predict_categories(prediction)
            )
    total /= len(draws)
    return total
