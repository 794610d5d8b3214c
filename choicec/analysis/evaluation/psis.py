"""Leave-one-out log predictive densities by Pareto-smoothed importance sampling (PSIS-LOO)."""

import numpy as np
from scipy.special import logsumexp

from choicec.analysis.evaluation.unit_effects import integrate_unit_effects
from choicec.compiler.arrays import Array, Bools, Floats, Ints
from choicec.compiler.backends.tape.log_posterior import LoweredDesign
from choicec.dsl.diagnostics import create_error
from choicec.inference import driver
from choicec.inference.parameter_mapping import ParameterMapper
from choicec.inference.quasi_likelihood import lower_tempered
from choicec.inference.results import Result
from choicec.storage.fit_context import FittedModel

_MAX_PARETO_K = 0.7
_MAX_STORED_CELLS = 100_000_000
_MIN_THINNED_DRAWS = 500
_MIN_DRAWS = 25
"""Pareto smoothing fits the top fifth of the weights, and needs five of them."""
_MIN_SMOOTHED_SD = 0.2
_UNITS_PER_BATCH = 1000


def get_unadjusted_draws(result: Result) -> Floats:
    """The method's own draws by [draw, parameter], before any widening for clustering."""
    draws = result.draws if result.unadjusted_draws is None else result.unadjusted_draws
    return draws.reshape(-1, draws.shape[2])


def estimate_loo(
    fitted: FittedModel, unit: Ints, row_unit: Ints | None, frequency_weights: Floats
) -> tuple[Floats, Bools]:
    """The log predictive density of one copy of each unit, and whether its Pareto k is too high.

    `unit` is by term of the likelihood. With `row_unit`, which is by row of the design, effects
    that belong to one unit are integrated out.
    """
    design, result = fitted.design, fitted.result
    draws = get_unadjusted_draws(result)
    if len(draws) < _MIN_DRAWS:
        message = f"{len(draws)} draws are too few to leave cases out by reweighting them"
        raise create_error("not-comparable", None, message, "Fit with 1,000 `draws` or more.")
    draws = driver.thin_draws(
        draws, max(_MIN_THINNED_DRAWS, _MAX_STORED_CELLS // len(frequency_weights) // 2)
    )
    draws = ParameterMapper(design, result.names, 0)(draws)
    tables = tabulate_log_densities(fitted, draws, unit, row_unit, frequency_weights)
    return reweight_draws(tables[0], tables[-1])


def tabulate_log_densities(
    fitted: FittedModel, draws: Floats, unit: Ints, row_unit: Ints | None, frequency_weights: Floats
) -> list[Array]:
    """Return by [draw, unit] the log density to score, then the one sampled if that differs."""
    design = fitted.design
    weights, lowered = design.likelihoods[0].weights, LoweredDesign(design)
    log_density = _tabulate_log_likelihood(
        lowered, draws, unit, weights / frequency_weights[unit], is_relative=False
    )
    # The importance weights remove the unit's own factor from the likelihood that was sampled.
    tempered = None if fitted.result.method == "imported" else lower_tempered(design, draws)
    is_sampled = design.sampling_weight_scale is not None
    tables = [log_density]
    if tempered or is_sampled:
        factors = weights if is_sampled else weights / frequency_weights[unit]
        tables.append(
            _tabulate_log_likelihood(tempered or lowered, draws, unit, factors, is_relative=True)
        )
    if row_unit is not None:
        has_other_copies = (frequency_weights[row_unit] > 1) & (not is_sampled)
        integrate_unit_effects(tables, design, draws, np.where(has_other_copies, -1, row_unit))
    return tables


def reweight_draws(log_density: Array, sampled_log_density: Array) -> tuple[Floats, Bools]:
    """Return each unit's leave-one-out `log_density`, and whether its Pareto k is too high."""
    unit_count = log_density.shape[1]
    values, is_unreliable = np.empty(unit_count), np.zeros(unit_count, dtype=bool)
    for start in range(0, unit_count, _UNITS_PER_BATCH):
        batch = slice(start, start + _UNITS_PER_BATCH)
        log_weights, is_unreliable[batch] = _smooth_weights(
            sampled_log_density[:, batch].T.astype(float, order="C")
        )
        values[batch] = logsumexp(log_weights + log_density[:, batch].T, axis=1)
        values[batch] -= logsumexp(log_weights, axis=1)
    return values, is_unreliable


def _tabulate_log_likelihood(
    lowered: LoweredDesign, draws: Floats, unit: Ints, factors: Floats, is_relative: bool
) -> Array:
    """Each unit's log-likelihood by [draw, unit], in single precision, with terms times `factors`.

    With `is_relative`, less that of the first draw, so that a large constant costs no digits.
    """
    table, baseline = np.empty((len(draws), unit.max() + 1), np.float32), np.zeros(1)
    for draw, values in enumerate(lowered.compute_pointwise_logp(draws)):
        sums = np.bincount(unit, values * factors).astype(float)
        baseline = sums if is_relative and draw == 0 else baseline
        table[draw] = sums - baseline
    return table


def _smooth_weights(log_likelihood: Floats) -> tuple[Floats, Bools]:
    """The log importance weights by [unit, draw], and which units' Pareto k is too high."""
    log_weights, is_unreliable = -log_likelihood, np.zeros(len(log_likelihood), dtype=bool)
    # Weights that barely vary have no tail to smooth, and smoothing is the slow part.
    is_wide = log_likelihood.std(axis=1) > _MIN_SMOOTHED_SD
    if is_wide.any():
        from arviz_stats.base.array import array_stats

        log_weights[is_wide], shape = array_stats.psislw(log_likelihood[is_wide])  # type: ignore[no-untyped-call]
        is_unreliable[is_wide] = ~(shape <= _MAX_PARETO_K)
    return log_weights, is_unreliable
