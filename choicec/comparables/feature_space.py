"""The coordinates in which the distance between two contracts is measured."""

from collections.abc import Sequence

import numpy as np
from scipy.special import ndtr, ndtri

from choicec.comparables.corrections import PiecewiseLinear
from choicec.comparables.encoding import discretize_column
from choicec.compiler.arrays import Floats, Ints

_KNOT_COUNT = 17
_MIN_ROUGHNESS_RATIO = 1.5
"""How much rougher a driver's effect must be on its own scale than on normal scores."""
_MAX_ONE_HOT_LEVELS = 12
"""Each level is one more dimension for the k-d tree."""
_MAX_SCORE = 1e6
"""In standard deviations; it keeps an extreme quote's squares finite."""


def fit_normal_scores(values: Floats, explained: Ints, shap: Floats) -> PiecewiseLinear | None:
    """Return the map from `values` to normal scores, if price moves more evenly along those.

    `shap` is the driver's effect in the rows `explained`. On its own scale, a lognormal volume
    has most contracts within a fraction of a standard deviation, however their prices differ.
    """
    ordered = np.sort(values)
    limit = ndtri(0.5 / len(values))
    levels = ndtr(np.linspace(limit, -limit, _KNOT_COUNT))
    knots = np.unique(np.quantile(ordered, levels, method="inverted_cdf"))
    midranks = np.searchsorted(ordered, knots) + np.searchsorted(ordered, knots, side="right")
    curve = PiecewiseLinear(knots.tolist(), ndtri(midranks / (2 * len(values))).tolist(), False)
    bins = np.unique(discretize_column(values[explained]), return_inverse=True)[1]
    if bins.max() < 2:
        return None
    sizes = np.bincount(bins)
    effect_steps = np.diff(np.bincount(bins, shap) / sizes)

    def compute_roughness(scores: Floats) -> float:
        score_steps = np.diff(np.bincount(bins, scores[explained] / scores.std()) / sizes)
        return float(np.sum((effect_steps / score_steps) ** 2))

    is_smoother = compute_roughness(values) > _MIN_ROUGHNESS_RATIO * compute_roughness(
        curve(values)
    )
    return curve if is_smoother else None


def needs_one_hot(codes: Ints, level_count: int, shap: Floats) -> bool:
    """Return whether a category acts mostly through interactions, which its level effects omit.

    That is so when the means by level `codes` explain under half of the variance of `shap`.
    """
    means = np.bincount(codes, shap) / np.maximum(np.bincount(codes), 1)
    return level_count <= _MAX_ONE_HOT_LEVELS and bool(means[codes].var() < shap.var() / 2)


def build_unit_vectors(
    candidates: Sequence[Floats], targets: Sequence[Floats], weights: Floats
) -> tuple[Floats, Floats]:
    """Return unit vectors of `candidates` and `targets`, each given as one matrix per driver.

    Each matrix is standardised by `candidates` and multiplied by its entry of `weights`, and a last
    coordinate is 1. The cosine ignores length, so without that coordinate a contract just above
    average on every driver would be at distance 0 from one far above it.
    """
    means = [matrix.mean(axis=0) for matrix in candidates]
    deviations = [np.sqrt(matrix.var(axis=0).sum()) or np.inf for matrix in candidates]

    def normalize_rows(matrices: Sequence[Floats]) -> Floats:
        scores = (
            np.clip((matrix - mean) / deviation, -_MAX_SCORE, _MAX_SCORE) * weight
            for matrix, mean, deviation, weight in zip(
                matrices, means, deviations, weights, strict=True
            )
        )
        vectors = np.column_stack([*scores, np.ones(len(matrices[0]))])
        # Summed column by column, so that equal rows stay equal to the last bit.
        lengths = np.sqrt(sum(column * column for column in vectors.T))
        return np.ascontiguousarray(vectors / lengths[:, None])

    return normalize_rows(candidates), normalize_rows(targets)
