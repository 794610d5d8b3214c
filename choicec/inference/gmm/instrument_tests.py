"""Tests of the instruments' strength, and of the over-identifying restrictions."""

from collections.abc import Iterator

import numpy as np
from scipy.special import chdtrc, fdtrc

from choicec.compiler.arrays import Floats
from choicec.compiler.clustering.cluster_keys import ClusterKey
from choicec.compiler.predictors.redundancy.column_space import RANK_TOLERANCE
from choicec.inference.gmm.covariance import Observations
from choicec.inference.gmm.minimization import Minimum
from choicec.inference.gmm.moment_system import MomentSystem, compute_orthonormal_basis
from choicec.inference.results import InstrumentTest


def compute_whitening(sums: Floats) -> Floats | None:
    """Return A for which A'A is the inverse of `sums.T @ sums`, or None if that is singular."""
    _, values, vectors = np.linalg.svd(sums, full_matrices=False)
    if len(sums) <= sums.shape[1] or values.min() <= RANK_TOLERANCE * values.max():
        return None
    return np.asarray(vectors / values[:, None])


def compute_first_stage_tests(
    system: MomentSystem, observations: Observations, key: ClusterKey | None
) -> Iterator[InstrumentTest]:
    """Yield the classical and the robust F of the excluded instruments, for each endogenous
    column. The robust one is clustered by `key`.
    """
    instruments, columns = system.instruments, system.columns
    norms = np.linalg.norm(columns, axis=0)
    projections = instruments.T @ columns
    residuals = system.absorbed.solve(columns)[1] - instruments @ projections
    is_endogenous = np.linalg.norm(residuals, axis=0) > RANK_TOLERANCE * norms
    included = compute_orthonormal_basis(projections[:, ~is_endogenous], norms[~is_endogenous])
    excluded = instruments @ np.linalg.qr(included, "complete")[0][:, included.shape[1] :]
    count = excluded.shape[1]
    degrees = max(observations.count - instruments.shape[1] - system.absorbed.column_count, 1)
    for name, index in zip(
        system.get_names(is_endogenous), np.flatnonzero(is_endogenous), strict=True
    ):
        coefficients, errors = excluded.T @ columns[:, index], residuals[:, index]
        statistic = float(coefficients @ coefficients / count / (errors @ errors / degrees))
        p_value = float(fdtrc(count, degrees, statistic))
        yield InstrumentTest("first_stage_f", name, statistic, count, p_value)
        sums = observations.sum_by_cluster(excluded * errors[:, None], key)
        if (whitening := compute_whitening(sums)) is not None:
            independent_count = key.cluster_count if key else observations.count
            correction = (
                (observations.count - 1) / degrees * independent_count / (independent_count - 1)
            )
            statistic = float(np.sum((whitening @ coefficients) ** 2) / count / correction)
            p_value = float(fdtrc(count, min(degrees, independent_count - 1), statistic))
            yield InstrumentTest("first_stage_f_robust", name, statistic, count, p_value)


def compute_overidentification_tests(
    system: MomentSystem, first_step: Minimum, observations: Observations, key: ClusterKey | None
) -> Iterator[InstrumentTest]:
    """Yield Sargan's statistic, and Hansen's J with moments clustered by `key`.

    J is the two-step objective, after one Gauss-Newton step if the model is nonlinear.
    """
    jacobian = system.instruments.T @ first_step.jacobian[:, ~first_step.is_on_bound]
    restriction_count = jacobian.shape[0] - jacobian.shape[1]
    residuals = system.absorbed.solve(first_step.errors[:, None])[1]
    if not (restriction_count and residuals.any()):
        return
    statistics = {"sargan": observations.count * first_step.objective / np.sum(residuals**2)}
    sums = observations.sum_by_cluster(system.instruments * residuals, key)
    if (whitening := compute_whitening(sums)) is not None:
        moments = whitening @ (system.instruments.T @ residuals)
        basis = np.linalg.qr(whitening @ jacobian)[0]
        statistics["hansen_j"] = np.sum((moments - basis @ (basis.T @ moments)) ** 2)
    for test, statistic in statistics.items():
        p_value = float(chdtrc(restriction_count, statistic))
        yield InstrumentTest(test, None, float(statistic), restriction_count, p_value)
