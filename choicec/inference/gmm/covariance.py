"""The covariance of a GMM estimate: classical, robust to heteroskedasticity, or clustered."""

from dataclasses import dataclass

import numpy as np

from choicec.compiler.arrays import Floats, Ints
from choicec.compiler.clustering.cluster_keys import ClusterKey
from choicec.compiler.design import Design
from choicec.dsl.ir import statements as st
from choicec.inference.gmm.minimization import Minimum
from choicec.inference.gmm.moment_system import MomentSystem
from choicec.inference.results import Clustering
from choicec.inference.uncertainty.key_selection import KeySelector
from choicec.inference.uncertainty.sandwich import SandwichEstimator, compute_matrix_maximum
from choicec.inference.uncertainty.scores import Scores, Units


@dataclass(frozen=True)
class Observations:
    """The rows of the moment conditions, which exclude an outside good."""

    rows: Ints
    """Their indexes in the design."""
    frequencies: Floats

    @classmethod
    def from_design(cls, design: Design) -> Observations:
        main = design.likelihoods[0]
        frequencies = np.ones(len(main.weights)) if design.sampling_weight_scale else main.weights
        return cls(main.get_observation_rows(design.scope.rows), frequencies)

    @property
    def count(self) -> float:
        return float(self.frequencies.sum())

    def sum_by_cluster(self, values: Floats, key: ClusterKey | None) -> Floats:
        """Return independent rows whose outer products estimate the variance of the column sums
        of `values`.
        """
        if key is None:
            return np.asarray(values / np.sqrt(np.maximum(self.frequencies, 1))[:, None])
        return np.column_stack([np.bincount(key.codes[self.rows], column) for column in values.T])


@dataclass(frozen=True)
class Covariances:
    """Each is of the dense coordinates, with zeros for those on a bound."""

    reported: Floats
    classical: Floats
    by_key: dict[str, Floats]
    clustering: Clustering


class _InfluenceScores:
    """Each row's influence on the estimate, whitened by the classical covariance."""

    nuisance_dimension = 0

    def __init__(self, design: Design, observations: Observations, influence: Floats) -> None:
        row_count = len(design.scope.rows)
        frequencies, values = np.zeros(row_count), np.zeros((len(influence), row_count))
        frequencies[observations.rows] = observations.frequencies
        values[:, observations.rows] = influence
        self.units = Units("row", np.arange(row_count), frequencies, are_people=False)
        self._scores = Scores(values, np.eye(len(values)))

    def compute_scores(self, clusters: Ints | None = None) -> Scores:
        return self._scores

    def compute_probe_scores(self) -> None:
        return None


def estimate_covariances(
    system: MomentSystem, minimum: Minimum, observations: Observations
) -> Covariances:
    """With no `cluster` statement, errors are robust (HC1), and are clustered by the keys whose
    design effects are significant.
    """
    design, is_free = system.design, ~minimum.is_on_bound
    cluster, size = design.spec.find_first(st.Cluster), len(is_free)
    if not is_free.any():
        return Covariances(np.zeros((size, size)), np.zeros((size, size)), {}, Clustering())
    residuals = system.absorbed.solve(minimum.errors[:, None])[1][:, 0]
    degrees = max(observations.count - is_free.sum() - system.absorbed.column_count, 1)
    sigma = max(float(np.sqrt(residuals @ residuals / degrees)), 1e-300)
    orthogonal, triangle = np.linalg.qr(minimum.weighting @ minimum.jacobian[:, is_free])
    whitened, scaling = np.linalg.qr(minimum.weighting.T @ orthogonal)
    factor = np.zeros((size, len(triangle)))
    factor[is_free] = sigma * np.linalg.solve(triangle, scaling.T)
    scores = _InfluenceScores(design, observations, whitened.T * residuals / sigma)
    estimator = SandwichEstimator(design, scores)
    selector = KeySelector(estimator, _build_subspaces(system, factor, minimum))
    candidates = [(key, selector.merge_periods(key)) for key in design.candidate_cluster_keys]
    candidates = [pair for pair in candidates if pair[1].cluster_count < len(residuals)]
    selected = [key for key in selector.select(candidates) if key is not estimator.unit_key]
    keys = design.written_cluster_keys if cluster else selected
    by_key = {
        key.name: estimator.estimate(key).covariance
        for key in (*(key for pair in candidates for key in pair), estimator.unit_key, *keys)
    }
    is_robust = not cluster or bool(design.sampling_weight_scale and not keys)
    reported = by_key[estimator.unit_key.name] if is_robust else np.eye(len(triangle))
    if keys:
        clustered = estimator.combine(keys, student=not cluster)
        reported = clustered if cluster else compute_matrix_maximum(reported, clustered)
    periods = (key for key in (*selected, *design.candidate_cluster_keys) if key.block_length)
    return Covariances(
        factor @ reported @ factor.T,
        factor @ factor.T,
        {name: factor @ covariance @ factor.T for name, covariance in by_key.items()},
        Clustering(bool(cluster), tuple(keys), is_robust, next(periods, None)),
    )


def _build_subspaces(system: MomentSystem, factor: Floats, minimum: Minimum) -> list[Floats]:
    """Return orthonormal rows in the whitened coordinates for each term but the intercepts."""
    blocks = [system.design.parameters.get_block(position) for position in system.positions]
    members: dict[str, list[int]] = {}
    for index in np.flatnonzero(~minimum.is_on_bound).tolist():
        members.setdefault(blocks[index].name, []).append(index)
    slopes = [rows for rows in members.values() if blocks[rows[0]].role != "intercept"]
    return [np.linalg.qr(factor[rows].T)[0].T for rows in slopes or members.values()]
