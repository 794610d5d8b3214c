"""Fits a design by one-step or two-step GMM."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.special import ndtri

from choicec.compiler.arrays import Floats
from choicec.compiler.clustering.cluster_keys import ClusterKey
from choicec.compiler.design import Design
from choicec.compiler.predictors.rescaling import compute_per_unit_factors
from choicec.dsl.diagnostics import Diagnostic, create_diagnostic, create_error, format_list
from choicec.dsl.ir import statements as st
from choicec.dsl.registry.settings import Sampling
from choicec.inference.gmm.covariance import Covariances, Observations, estimate_covariances
from choicec.inference.gmm.instrument_tests import (
    compute_first_stage_tests,
    compute_overidentification_tests,
    compute_whitening,
)
from choicec.inference.gmm.minimization import Minimum, minimize_objective
from choicec.inference.gmm.moment_system import MomentSystem, build_moment_system
from choicec.inference.gmm.parameter_draws import ParameterSampler, sample_coordinates
from choicec.inference.results import GmmSummary, Result, list_variables


def fit_gmm(design: Design, settings: Sampling, rng: np.random.Generator) -> Result:
    """The result lacks the `holdout` density, and the warnings that precede the fit."""
    system, observations = build_moment_system(design), Observations.from_design(design)
    minimum = first_step = minimize_objective(system, system.instruments.T)
    if settings.gmm_steps == 2:
        weighting = _compute_efficient_weighting(system, first_step, observations)
        minimum = minimize_objective(system, weighting, first_step.coordinates)
    covariances = estimate_covariances(system, minimum, observations)
    coordinates = sample_coordinates(minimum, covariances.reported, settings.draws, rng)
    values = ParameterSampler(system, observations.count, rng).complete_draws(minimum, coordinates)
    key = _get_coarsest_key(covariances.clustering.keys)
    tests = (
        *compute_first_stage_tests(system, observations, key),
        *compute_overidentification_tests(system, first_step, observations, key),
    )
    return Result(
        method="gmm",
        settings=settings,
        variables=list_variables(design),
        draws=values[None, 1:, design.parameters.reported],
        auxiliaries={},
        statistics={},
        table=_build_table(system, minimum, covariances, values, settings.interval),
        log_likelihood=None,
        diagnostics=list(_check_bounds(system, minimum)),
        per_unit=compute_per_unit_factors(design),
        robust_errors=_list_robust_errors(system, covariances),
        clustering=covariances.clustering,
        gmm=GmmSummary(minimum.objective, tests),
    )


def _get_coarsest_key(keys: Sequence[ClusterKey]) -> ClusterKey | None:
    return min(keys, key=lambda key: key.cluster_count, default=None)


def _compute_efficient_weighting(
    system: MomentSystem, first_step: Minimum, observations: Observations
) -> Floats:
    """Weight by the inverse covariance of the centred moments, clustered as the spec states."""
    key = _get_coarsest_key(system.design.written_cluster_keys)
    moments = system.instruments * system.absorbed.solve(first_step.errors[:, None])[1]
    moments -= np.outer(observations.frequencies / observations.count, moments.sum(axis=0))
    whitening = compute_whitening(observations.sum_by_cluster(moments, key))
    if whitening is None:
        message = f"the covariance of the {moments.shape[1]} moments is singular"
        hint = "A second step needs more clusters than moments. Set `gmm_steps` to 1."
        raise create_error("bad-option", system.design.spec.find_first(st.Cluster), message, hint)
    return whitening @ system.instruments.T


def _compute_sds(system: MomentSystem, covariance: Floats) -> Floats:
    """Return the standard errors by position, given the `covariance` of the dense coordinates."""
    used = np.flatnonzero(np.diff(system.expansion.indptr))
    expansion, variances = system.expansion[used].toarray(), np.zeros(len(system.constants))
    variances[used] = np.einsum("pc,pc->p", expansion @ covariance, expansion)
    return np.sqrt(np.maximum(variances, 0))


def _build_table(
    system: MomentSystem, minimum: Minimum, covariances: Covariances, values: Floats, mass: float
) -> dict[str, Floats]:
    """Return Wald intervals of probability `mass`. A parameter on its bound has none."""
    membership, estimate = abs(system.expansion), values[0]
    is_dense = membership.sum(axis=1) > 0
    sd, classical_sd = (
        np.where(is_dense, _compute_sds(system, covariance), (values[1:] - estimate).std(axis=0))
        for covariance in (covariances.reported, covariances.classical)
    )
    sd[membership @ minimum.is_on_bound > 0] = np.nan
    lower, upper = np.full((2, len(sd)), [[-np.inf], [np.inf]])
    positions, coordinates = (system.expansion > 0).nonzero()
    lower[positions], upper[positions] = (bound[coordinates] for bound in minimum.bounds)
    half_width = ndtri(0.5 + mass / 2) * sd
    table = {
        "estimate": estimate,
        "sd": sd,
        "lower": np.maximum(estimate - half_width, lower),
        "upper": np.minimum(estimate + half_width, upper),
        "unadjusted_sd": classical_sd,
    }
    return {name: column[system.design.parameters.reported] for name, column in table.items()}


def _list_robust_errors(
    system: MomentSystem, covariances: Covariances
) -> dict[str, dict[str, float]]:
    positions = np.flatnonzero(_compute_sds(system, covariances.classical)).tolist()
    names = [system.design.parameters.get_name(position) for position in positions]
    return {
        key: dict(zip(names, _compute_sds(system, covariance)[positions].tolist(), strict=True))
        for key, covariance in covariances.by_key.items()
    }


def _check_bounds(system: MomentSystem, minimum: Minimum) -> Iterator[Diagnostic]:
    design, is_zero = system.design, minimum.coordinates == 0
    if names := system.get_names(minimum.is_on_bound & is_zero):
        message = f"the estimate of {format_list(names)} is 0, which has no standard error"
        hint = "The moments show no such variation between consumers. Remove it."
        yield create_diagnostic("sd-at-zero", design.spec.equations[0], message, hint)
    nests = design.spec.find_first(st.Nests)
    if names := system.get_names(minimum.is_on_bound & ~is_zero):
        message = f"the estimate of {format_list(names)} is at its bound of 1"
        hint = "The data do not support that nest. Remove it, or write `nests unbounded`."
        yield create_diagnostic("lambda-at-bound", nests, message, hint)
    if design.tree:
        values = system.constants + system.expansion @ minimum.coordinates
        lambdas = design.tree.lambdas
        excessive = lambdas[:-1][values[lambdas[:-1]] > values[lambdas[design.tree.parent]]]
        if names := [design.parameters.get_name(position) for position in excessive]:
            message = f"the estimate of {format_list(names)} exceeds its parent's lambda"
            hint = "That contradicts utility maximisation. Try another tree."
            yield create_diagnostic("lambda-above-bound", nests, message, hint)
