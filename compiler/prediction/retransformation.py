"""Each series' residual variance, and the smearing factor that gives a log response its mean.

Both are products of factors, one for each series key, shrunk towards 1 by empirical Bayes. A key
contributes only if its groups differ significantly, and an unseen group has the factor 1.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy.special import chdtri

from choicec.compiler.arrays import Floats, Ints
from choicec.compiler.data.values import Labels
from choicec.compiler.expressions.expression_evaluator import ExpressionEvaluator
from choicec.compiler.prediction.series_keys import SeriesKey, label_rows
from choicec.compiler.prediction.transform_steps import Number

SIGNIFICANCE_LEVEL = 0.001
_SMEARING_PRIOR_ROWS = 4.0
"""A group with this many rows gets half of its own smearing factor, on the log scale."""
_MIN_VARIANCE_RATIO = 1e-3


@dataclass
class GroupFactors:
    """Log factors by key and group, which add up to a log factor for each row."""

    tables: list[tuple[SeriesKey, tuple[str, ...], Floats]] = field(default_factory=list)

    def get_log_factors(self, scope: ExpressionEvaluator) -> Number:
        total: Number = 0.0
        for key, levels, log_factors in self.tables:
            if (labels := label_rows(scope, key)) is not None:
                total = total + np.append(log_factors, 0.0)[labels.recode_to_levels(levels)]
        return total


def center_residuals(
    residuals: Floats, weights: Floats, groupings: Sequence[Labels]
) -> tuple[Floats, Floats]:
    """Remove the group means that partial pooling leaves in `residuals`.

    Returns residuals corrected for the lost degrees of freedom, and their weights.
    """
    sizes = np.full(len(residuals), np.inf)
    for labels in groupings:
        counts = np.bincount(labels.codes, weights)[labels.codes]
        sums = np.bincount(labels.codes, weights * residuals)[labels.codes]
        residuals = residuals - sums / np.maximum(counts, 1e-300)
        sizes = np.minimum(sizes, np.bincount(labels.codes)[labels.codes])
    retained = 1 - 1 / sizes
    return residuals / np.sqrt(np.maximum(retained, 0.5)), weights * retained


def estimate_log_variance_ratios(squares: Floats, weights: Floats, codes: Ints) -> Floats | None:
    """Return the shrunken log mean of `squares` by group, relative to their overall mean.

    None means that the groups do not differ significantly.
    """
    sizes = np.bincount(codes, weights)
    is_used = sizes > 0
    if is_used.sum() < 2 or not squares @ weights > 0:
        return None
    squares = squares / np.average(squares, weights=weights)
    means = np.bincount(codes, weights * squares) / np.where(is_used, sizes, 1.0)
    # The variance of a squared residual is 2 for normal errors, and larger for heavy tails.
    row_variance = max(float(np.average((squares - 1) ** 2, weights=weights)), 2.0)
    statistic, degrees = sizes @ (means - 1) ** 2 / row_variance, is_used.sum() - 1
    if statistic < chdtri(degrees, SIGNIFICANCE_LEVEL):
        return None
    between_variance = row_variance * (statistic - degrees) / sizes.sum()
    # With an inverse gamma prior on each group's variance, the prior counts as this many rows.
    relative = squares / np.maximum(means, _MIN_VARIANCE_RATIO)[codes]
    within_variance = max(float(np.average((relative - 1) ** 2, weights=weights)), 2.0)
    prior_rows = within_variance * (1 + 1 / between_variance)
    ratios = (sizes * means + prior_rows) / (sizes + prior_rows)
    return np.log(np.maximum(ratios, _MIN_VARIANCE_RATIO))


def fit_variance_factors(
    residuals: Floats, weights: Floats, groupings: Sequence[tuple[SeriesKey, Labels]]
) -> tuple[GroupFactors, Floats]:
    """Return the factors on the residual variance, and their log for each fitted row."""
    factors, log_ratios = GroupFactors(), np.zeros(len(residuals))
    for key, labels in groupings:
        squares = residuals**2 * np.exp(-log_ratios)
        table = estimate_log_variance_ratios(squares, weights, labels.codes)
        if table is not None:
            factors.tables.append((key, labels.levels, table))
            log_ratios += table[labels.codes]
    return factors, log_ratios


def fit_smearing_factors(
    log_medians: Floats,
    residuals: Floats,
    variances: Floats,
    weights: Floats,
    groupings: Sequence[tuple[SeriesKey, Labels]],
    is_heteroscedastic: bool,
) -> GroupFactors:
    """Return factors that move each group's total of lognormal means to its observed total.

    The first three arguments are by row, on the natural log scale. Skewed residuals, and a variance
    that rises with the median, are what make the two totals differ. If `is_heteroscedastic`, the
    errors are known not to be the model's, so the difference need not be significant.
    """
    factors, log_medians = GroupFactors(), log_medians - log_medians.max()
    observed = weights * np.exp(log_medians + residuals)
    predicted = weights * np.exp(log_medians + variances / 2)
    # Finer keys move the totals of coarser ones, so the coarser are adjusted again.
    for key, labels in [*groupings, *groupings[-2::-1]]:
        codes = labels.codes
        totals, sizes = np.bincount(codes, predicted), np.bincount(codes, weights)
        is_used = totals > 0
        totals, row_counts = np.where(is_used, totals, 1.0), np.maximum(sizes, 1e-300)
        log_ratios = np.log(np.where(is_used, np.bincount(codes, observed), 1.0) / totals)
        # The delta-method variance of a log ratio, given that residuals have mean zero.
        fractions, equal = predicted / totals[codes], weights / row_counts[codes]
        terms = (
            fractions**2 * (np.expm1(variances) - variances) + (fractions - equal) ** 2 * variances
        )
        sampling_variances = np.bincount(codes, terms / np.maximum(weights, 1e-300))
        statistic = (log_ratios**2 / np.maximum(sampling_variances, 1e-12)).sum()
        is_significant = statistic > chdtri(is_used.sum(), SIGNIFICANCE_LEVEL)
        if is_heteroscedastic or is_significant or factors.tables:
            table = log_ratios * sizes / (sizes + _SMEARING_PRIOR_ROWS)
            factors.tables.append((key, labels.levels, table))
            predicted = predicted * np.exp(table[codes])
    return factors
