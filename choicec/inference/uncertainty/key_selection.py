"""Chooses the cluster keys whose design effects are significant, and a time key's block length.

Every statistic describes a term's whole subspace, so none depends on a reference level.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy.special import chdtrc

from choicec.compiler.arrays import Floats
from choicec.compiler.clustering.cluster_keys import (
    MIN_CLUSTER_COUNT,
    MIN_SOLE_CLUSTER_COUNT,
    ClusterKey,
    is_nested,
)
from choicec.inference.uncertainty.sandwich import Sandwich, SandwichEstimator

_FALSE_ADOPTION_RATE = 0.06
"""Shared among all the candidate keys, and within a key among the terms."""
_MIN_DESIGN_EFFECT = 1.1
_MAX_KEY_COUNT = 3
_MIN_BLOCK_COUNT = 4
_MAX_AUTOCORRELATION = 0.95


class KeySelector:
    def __init__(self, estimator: SandwichEstimator, subspaces: list[Floats]) -> None:
        """`subspaces` holds orthonormal rows for each term, in the directions of the scores."""
        self._estimator, self._subspaces = estimator, subspaces

    def merge_periods(self, key: ClusterKey) -> ClusterKey:
        """Return a time key in blocks that suit its scores' autocorrelation, by Andrews's rule."""
        period_count = key.cluster_count
        if not key.block_length or period_count < 2 * _MIN_BLOCK_COUNT:
            return key
        sandwich, probes = self._estimator.estimate(key), self._estimator.estimate_probes(key)
        series = [sandwich.project_sums(subspace) for subspace in self._subspaces]
        series += [probes.project_sums(np.eye(len(probes.sums)))] if probes else []
        rho = max((x[:, 1:] * x[:, :-1]).sum() / ((x**2).sum() + 1e-6) for x in series)
        # Kendall's correction, for the bias of a centred series.
        rho = np.clip(rho + (1 + 3 * rho) / period_count, 0, _MAX_AUTOCORRELATION)
        bandwidth = 1.1447 * (4 * rho**2 / (1 - rho**2) ** 2 * period_count) ** (1 / 3)
        block_length = int(min(round(bandwidth), period_count // _MIN_BLOCK_COUNT))
        return replace(key, block_length=block_length) if block_length > 1 else key

    def select(self, candidates: Sequence[tuple[ClusterKey, ClusterKey]]) -> list[ClusterKey]:
        """Return the keys to use, the unit key first if it is one of them.

        Each of `candidates` is a key and its form in blocks of periods. They are tested from the
        finest to the coarsest, each against the keys adopted before it.
        """
        unit_key, level = self._estimator.unit_key, _FALSE_ADOPTION_RATE / (len(candidates) + 1)
        dispersion = [unit_key] * (self._compute_p_value(unit_key, []) < level)
        adopted: list[ClusterKey] = []
        for key, blocked in sorted(candidates, key=lambda pair: -pair[0].cluster_count):
            crossing = [other for other in adopted if not _is_within(other, blocked)]
            if len(crossing) == _MAX_KEY_COUNT or any(_is_within(blocked, k) for k in adopted):
                continue
            # Long blocks are few, so the test uses short ones too, where it has more power.
            longest = min(blocked.block_length, key.cluster_count // MIN_CLUSTER_COUNT)
            forms = [key] + [
                blocked if length == blocked.block_length else replace(key, block_length=length)
                for length in {min(longest, 3), longest}
                if length > 1
            ]
            p_values = (self._compute_p_value(form, adopted or dispersion) for form in forms)
            if any(p_value * len(forms) < level for p_value in p_values):
                adopted = [*crossing, blocked]
        return dispersion + adopted

    def _compute_p_value(self, key: ClusterKey, adopted: Sequence[ClusterKey]) -> float:
        """Test that `key` adds no variance to what `adopted` allow for, Bonferroni-adjusted."""
        estimator = self._estimator
        if estimator.estimate(key).cluster_count < MIN_SOLE_CLUSTER_COUNT:
            return 1.0
        # An adopted key covers the dependence within its intersections with `key`, except for
        # coefficients that lie within its own clusters, whose scores sum to zero there.
        bases = [
            [[other]]
            if other is estimator.unit_key or _is_within(other, key)
            else [[other], [other, key]]
            for other in adopted
        ]
        covered = [[estimator.estimate(*keys).covariance for keys in base] for base in bases]
        p_values = list(self._test_terms(estimator.estimate(key), covered))
        if probes := estimator.estimate_probes(key):
            probed = (filter(None, (estimator.estimate_probes(*k) for k in base)) for base in bases)
            null = max([1.0, *(min(each.mean_variance for each in base) for base in probed)])
            count = 1 / (1 / len(probes.sums) + 1 / estimator.evaluator.nuisance_dimension)
            axes = np.eye(len(probes.sums))
            p_values.append(_test_variance(probes, axes, probes.mean_variance, null, count))
        return min(p_values) * len(p_values)

    def _test_terms(self, sandwich: Sandwich, covered: list[list[Floats]]) -> Iterator[float]:
        """Yield p-values for each term's mean design effect, and for its largest."""
        covariance = sandwich.covariance
        for subspace in self._subspaces:
            variances, vectors = np.linalg.eigh(subspace @ covariance @ subspace.T)
            axes, null = vectors.T @ subspace, np.ones(len(subspace))
            for base in covered:
                projected = [((axes @ matrix) * axes).sum(axis=1) for matrix in base]
                null = np.maximum(null, np.min(projected, axis=0))
            size = len(axes)
            yield _test_variance(sandwich, axes, variances.mean(), null.mean(), size)
            if size > 1:
                yield _test_variance(sandwich, axes[-1:], variances[-1], null[-1], 1, size)


def _test_variance(
    sandwich: Sandwich,
    axes: Floats,
    variance: float,
    null: float,
    replicate_count: float,
    largest_of: int = 1,
) -> float:
    """Return the p-value for the mean `variance` along the rows of `axes` being equal to `null`.

    The ratio of meats is taken as a scaled chi-squared, with Satterthwaite's degrees of freedom
    for each of `replicate_count` independent rows. The largest eigenvalue among `largest_of` is
    first divided by the edge of the Marchenko-Pastur law.
    """
    if not variance > _MIN_DESIGN_EFFECT * null:
        return 1.0
    sums, copies = sandwich.project_sums(axes), sandwich.partition.frequencies
    squares = np.einsum("dc,dc->c", sums, sums) / len(sums)
    if copies is None:
        meat, fourth_powers = squares.sum(), squares @ squares
    else:
        meat, fourth_powers = squares @ copies**-1.0, squares**2 @ copies**-3.0
    kurtosis = 1 + 2 / replicate_count
    degrees = np.clip(
        kurtosis * meat**2 / (fourth_powers + 1e-300) - 2, 1, sandwich.cluster_count - 1
    )
    ratio = (
        meat / max(meat - (variance - null), 1e-12) / (1 + np.sqrt((largest_of - 1) / degrees)) ** 2
    )
    return float(chdtrc(degrees * replicate_count, degrees * replicate_count * ratio))


def _is_within(inner: ClusterKey, outer: ClusterKey) -> bool:
    return is_nested(inner.codes, outer.codes)
