"""Sandwich covariances of the targets, in coordinates where the posterior's is the identity."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import combinations
from typing import Protocol

import numpy as np
from scipy import sparse
from scipy.special import ndtri, stdtrit

from choicec.compiler.arrays import Floats, Ints
from choicec.compiler.clustering.cluster_keys import ClusterKey, intersect_codes, is_nested
from choicec.compiler.design import Design
from choicec.inference.uncertainty.scores import Scores, Units

_NEGLIGIBLE_PARAMETER_SHARE = 0.002
_REFERENCE_QUANTILE = 0.97


class ScoreSource(Protocol):
    """The scores of a likelihood, as `ScoreEvaluator` gives them, or of moment conditions."""

    units: Units
    nuisance_dimension: int

    def compute_scores(self, clusters: Ints | None = None) -> Scores: ...

    def compute_probe_scores(self) -> Scores | None: ...


@dataclass(frozen=True)
class Sandwich:
    sums: Floats
    """[direction, cluster]: the scores' sums, neither centred nor scaled."""
    expected: Floats
    """The value of `meat` if the likelihood is right."""
    partition: Partition

    @property
    def cluster_count(self) -> float:
        return self.partition.cluster_count

    @cached_property
    def meat(self) -> Floats:
        """The cross products of the centred `sums`, expanded so that no centred copy is made."""
        shares, copies = self.partition.shares, self.partition.frequencies
        weighted, totals = self.sums if copies is None else self.sums / copies, self._totals
        share_norm = shares @ (shares if copies is None else shares / copies)
        cross = np.outer(totals, weighted @ shares - share_norm / 2 * totals)
        products = weighted @ self.sums.T - cross - cross.T
        return np.asarray(self.partition.small_sample_factor * products)

    def project_sums(self, axes: Floats) -> Floats:
        """Return the centred `sums` as [row of `axes`, cluster], with the small-sample factor."""
        axes = np.sqrt(self.partition.small_sample_factor) * axes
        projected: Floats = axes @ self.sums
        for row, total in zip(projected, axes @ self._totals, strict=True):
            row -= total * self.partition.shares
        return projected

    @cached_property
    def _totals(self) -> Floats:
        return np.asarray(self.sums @ np.ones(self.sums.shape[1]))

    @property
    def covariance(self) -> Floats:
        return self.meat + np.eye(len(self.meat)) - self.expected

    @property
    def mean_variance(self) -> float:
        return float(np.diag(self.covariance).mean())

    def compute_student_covariance(self, known: Floats | None = None) -> Floats:
        """Return `covariance`, widened to give the interval of Student's t.

        `known` is the part of `meat` that finer clusters estimate precisely; by default, none.
        """
        quantile = stdtrit(max(self.cluster_count - 1, 2), _REFERENCE_QUANTILE)
        inflation = float(quantile / ndtri(_REFERENCE_QUANTILE)) ** 2
        noisy = self.meat if known is None else compute_matrix_maximum(known, self.meat) - known
        return self.covariance + (inflation - 1) * noisy


@dataclass(frozen=True, eq=False)
class Partition:
    """The units' clusters under some keys."""

    codes: Ints
    """By row."""
    clusters: Ints | None
    """By unit. None if each unit is alone."""
    shares: Floats
    """By cluster, its share of the observations."""
    cluster_count: float
    small_sample_factor: float
    frequencies: Floats | None
    """By cluster, when each stands for several independent copies."""

    @cached_property
    def membership(self) -> sparse.csc_array:
        """[cluster, unit]: 1 where the cluster holds the unit."""
        assert self.clusters is not None
        unit_count = len(self.clusters)
        entries = np.ones(unit_count), self.clusters, np.arange(unit_count + 1)
        return sparse.csc_array(entries, shape=(len(self.shares), unit_count))


class SandwichEstimator:
    def __init__(self, design: Design, evaluator: ScoreSource) -> None:
        self._design, self.evaluator, self.units = design, evaluator, evaluator.units
        self.unit_key = ClusterKey((self.units.name,), self.units.codes)
        """The key under which each unit is alone, even from its own frequency-weighted copies."""
        self._cache: dict[frozenset[ClusterKey], Sandwich] = {}
        self._partitions: dict[frozenset[ClusterKey], Partition] = {}
        self._probe_cache: dict[frozenset[ClusterKey], Sandwich] = {}
        self._probe_scores = evaluator.compute_probe_scores()

    def estimate(self, *keys: ClusterKey) -> Sandwich:
        """Return the sandwich whose clusters are the intersections of those of `keys`."""
        if (entry := frozenset(keys)) not in self._cache:
            partition = self._find_partition(keys)
            scores = self.evaluator.compute_scores(partition.codes)
            self._cache[entry] = _sum_scores(scores, partition)
        return self._cache[entry]

    def estimate_probes(self, *keys: ClusterKey) -> Sandwich | None:
        """As `estimate`, along random directions of the group effects and nuisance levels.

        Each direction is scaled to unit variance. None if the model has only targets.
        """
        if self._probe_scores is None:
            return None
        if (entry := frozenset(keys)) not in self._probe_cache:
            self._probe_cache[entry] = _sum_scores(self._probe_scores, self._find_partition(keys))
        return self._probe_cache[entry]

    def _find_partition(self, keys: Sequence[ClusterKey]) -> Partition:
        if (entry := frozenset(keys)) not in self._partitions:
            codes, frequencies = reduce(intersect_codes, (k.codes for k in keys)), None
            if self.unit_key in keys:
                clusters, sizes = None, self.units.frequencies
                count, correction = float(sizes.sum()), self._compute_fit_correction(None)
                frequencies = np.maximum(sizes, 1) if (sizes > 1).any() else None
            else:
                clusters = self.units.select_values(codes)
                sizes = np.bincount(clusters, self.units.frequencies).astype(float)
                count = float(np.count_nonzero(sizes))
                correction = self._compute_fit_correction(codes)
            factor, shares = count / max(count - 1, 1) * correction, sizes / sizes.sum()
            self._partitions[entry] = Partition(codes, clusters, shares, count, factor, frequencies)
        return self._partitions[entry]

    def combine(self, keys: Sequence[ClusterKey], student: bool) -> Floats:
        """Return the multiway covariance of Cameron, Gelbach and Miller, by inclusion-exclusion.

        It is raised where one key's own covariance is larger, as for an intercept that lies within
        the clusters of another key. With `student`, the keys' own terms allow for few clusters.
        """
        single = [self.estimate(key) for key in keys]
        covariances = [each.covariance for each in single]
        if student:
            known = self.estimate(*keys).meat if len(keys) > 1 else None
            covariances = [each.compute_student_covariance(known) for each in single]
        total = np.sum(covariances, axis=0)
        for size in range(2, len(keys) + 1):
            for subset in combinations(keys, size):
                total -= (-1) ** size * self.estimate(*subset).covariance
        return reduce(compute_matrix_maximum, covariances if len(keys) > 1 else [], total)

    def _compute_fit_correction(self, codes: Ints | None) -> float:
        """Return (N - 1) / (N - K), where K omits the coefficients nested in the clusters."""
        design, rows = self._design, self._design.scope.rows
        terms = [term for term in design.likelihoods[0].predictor.terms if term.block]
        observation_count = float(self.units.frequencies.sum())
        if not self.units.are_people and len(self.units.frequencies) < len(rows):
            observation_count *= len(rows) / rows.case_count - 1
        sizes = [len(term.block.labels) for term in terms if term.block]
        if self.units.are_people or sum(sizes) < _NEGLIGIBLE_PARAMETER_SHARE * observation_count:
            return 1.0
        parameter_count = sum(sizes)
        for term, size in zip(terms, sizes, strict=True):
            index = term.pieces[0].get_indexes(len(rows))
            is_factor = size > 1 and len(term.pieces) == 1
            # Index 0 holds the rows that the term skips, which may lie in any cluster.
            if codes is not None and is_factor and is_nested(index, codes * (index > 0)):
                parameter_count -= size - term.is_intercept
        return max(observation_count - 1, 1) / max(observation_count - max(parameter_count, 1), 1)


def _sum_scores(scores: Scores, partition: Partition) -> Sandwich:
    """Sum `scores` within the clusters of `partition`."""
    is_unit_wise = partition.clusters is None
    sums = scores.values if is_unit_wise else (partition.membership @ scores.by_unit).T
    return Sandwich(sums, scores.expected, partition)


def compute_matrix_maximum(first: Floats, second: Floats) -> Floats:
    """Return `first`, raised to `second` in the eigendirections where that is larger."""
    values, vectors = np.linalg.eigh(second - first)
    return np.asarray(first + (vectors * np.maximum(values, 0)) @ vectors.T)
