"""The inference driver: runs a method, checks its diagnostics, and builds the `Result`."""

import secrets
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import numpy as np
from scipy.special import logsumexp

from choicec.compiler.arrays import Floats, Ints, split_draws, sum_by_group
from choicec.compiler.backends.tape.log_posterior import LoweredDesign
from choicec.compiler.data.values import select_group_values
from choicec.compiler.design import Design
from choicec.compiler.predictors.rescaling import compute_per_unit_factors
from choicec.dsl import limits
from choicec.dsl.diagnostics import Diagnostic, create_error, normalize_diagnostics
from choicec.dsl.registry.settings import Sampling
from choicec.inference.diagnostics.fit_checks import check_fit
from choicec.inference.label_switching import compute_class_log_probabilities
from choicec.inference.mle_laplace import fit_laplace, fit_mle
from choicec.inference.parameter_mapping import ParameterMapper
from choicec.inference.quasi_likelihood import Tempering
from choicec.inference.results import POINT_METHODS, Method, Result, list_variables
from choicec.inference.sampling.chains import ProgressCallback
from choicec.inference.sampling.selection import sample_posterior
from choicec.inference.uncertainty.adjustment import check_written_clustering, compute_adjustment

_HOLDOUT_DRAWS = 1000
_HOLDOUT_CELLS = 50_000_000


def resolve_seed(settings: Sampling, method: str) -> Sampling:
    """Return `settings` with a seed, so that every fit is reproducible.

    The default is 0 for `mle` and `gmm`, and otherwise random.
    """
    return (
        settings
        if settings.seed is not None
        else settings.model_copy(
            update={"seed": 0 if method in POINT_METHODS else secrets.randbits(31)}
        )
    )


def fit_model(
    lowered: LoweredDesign,
    method: Method,
    settings: Sampling,
    progress: ProgressCallback,
    spec_warnings: Sequence[Diagnostic] = (),
) -> Result:
    """Fit `lowered` by `method`. The result's diagnostics include `spec_warnings`."""
    design, settings = lowered.design, resolve_seed(settings, method)
    stored_value_count = settings.draws * settings.chains * len(design.parameters.position_of)
    if stored_value_count > limits.MAX_STORED_DRAWS:
        message = (
            f"the draws would be {stored_value_count:,} numbers, and the limit is "
            f"{limits.MAX_STORED_DRAWS:,}"
        )
        raise create_error("limit", None, message, "Ask for fewer `draws` or `chains`.")
    if method == "nuts" and not lowered.graph.variables:
        raise create_error(
            "no-model",
            None,
            "every parameter is fixed, so there is nothing to sample",
            "Use `mle`.",
        )
    if design.holdout:
        ParameterMapper(design.holdout, design.parameters.names, 0).validate_levels()
    rng = np.random.default_rng(settings.seed)
    if method == "gmm":
        from choicec.inference.gmm.estimation import fit_gmm

        result = fit_gmm(design, settings, rng)
    else:
        result = _fit_likelihood(lowered, method, settings, progress, rng)
    diagnostics = [*spec_warnings, *design.warnings, *result.diagnostics]
    result = replace(result, diagnostics=normalize_diagnostics(diagnostics, design.spec))
    if not design.holdout:
        return result
    logp = compute_holdout_logp(design, result.names, result.flat_draws, settings.seed or 0)
    return replace(result, holdout=logp * design.holdout.likelihoods[0].weights)


def _fit_likelihood(
    lowered: LoweredDesign,
    method: Method,
    settings: Sampling,
    progress: ProgressCallback,
    rng: np.random.Generator,
) -> Result:
    design = lowered.design
    with np.errstate(all="ignore"):
        tempering = Tempering.from_lowered(lowered)
        lowered = tempering.lowered if tempering else lowered
        if method == "nuts":
            unadjusted = sample_posterior(lowered, settings, rng, progress)
        else:
            unadjusted = (fit_mle if method == "mle" else fit_laplace)(lowered, settings, rng)
        adjustment = compute_adjustment(design, unadjusted)
        stretch = adjustment.stretch
        run = stretch.apply(unadjusted, method, settings.interval) if stretch else unadjusted
        diagnostics = [
            *check_fit(lowered.design, method, unadjusted, run),
            *check_written_clustering(design, adjustment, run.table["sd"]),
        ]
        if tempering:
            unadjusted, run = (
                tempering.restore_concentration(r, settings) for r in (unadjusted, run)
            )
    return Result(
        method=method,
        sampler=run.sampler,
        settings=settings,
        variables=list_variables(design),
        draws=run.draws,
        auxiliaries=run.auxiliaries,
        statistics=run.statistics,
        table=run.table | {"unadjusted_sd": unadjusted.table["sd"]},
        log_likelihood=run.log_likelihood,
        diagnostics=diagnostics,
        per_unit=compute_per_unit_factors(design),
        robust_errors=adjustment.robust_errors,
        clustering=adjustment.clustering,
        unadjusted_draws=unadjusted.draws if stretch else None,
    )


def thin_draws(draws: Floats, max_count: int) -> Floats:
    return (
        draws
        if len(draws) <= max_count
        else draws[np.linspace(0, len(draws) - 1, max_count).astype(int)]
    )


def compute_holdout_logp(
    fitted_design: Design,
    names: list[str],
    draws: Floats,
    seed: int,
    unit: Ints | None = None,
    frequency_weights: Floats | None = None,
) -> Floats:
    """Return the log predictive density of each held-out case, or of each `unit` of cases
    divided by its `frequency_weights`.
    """
    design = fitted_design.holdout
    assert design is not None
    matcher, lowered, weights = (
        ParameterMapper(design, names, seed),
        LoweredDesign(design),
        design.likelihoods[0].weights,
    )
    factors = (
        np.ones(len(weights))
        if unit is None or frequency_weights is None
        else weights / frequency_weights[unit]
    )
    unit = np.arange(len(weights)) if unit is None else unit
    draws = thin_draws(draws, max(_HOLDOUT_DRAWS, _HOLDOUT_CELLS // len(design.scope.rows)))
    if classes := design.outcome.classes:
        person = select_group_values(classes.person, unit, int(unit.max()) + 1)[0]
        pairs = zip(
            lowered.compute_class_logp(classes, matcher(draws)),
            compute_class_log_probabilities(fitted_design, design, names, draws),
            strict=True,
        )
        scores = (
            logsumexp(
                sum_by_group(unit, class_logp * factors) + log_probabilities[:, person], axis=0
            )
            for class_logp, log_probabilities in pairs
        )
    else:
        batches = (
            lowered.compute_pointwise_logp(matcher(draws[c]))
            for c in split_draws(len(draws), design.parameters.size)
        )
        scores = (np.bincount(unit, values * factors) for batch in batches for values in batch)
    result: Floats = reduce(np.logaddexp, scores) - np.log(len(draws))
    return result
