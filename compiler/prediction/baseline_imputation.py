"""The baseline quantities that scenarios in fitted rows start from.

They are the observed ones. A count of zero would pin its row at zero in every scenario, so it
takes its posterior mean, and the other rows give up as much, which keeps the observed totals.
"""

from typing import TYPE_CHECKING

import numpy as np
from scipy.special import expit, logit

from choicec.compiler.arrays import Floats, Ints

if TYPE_CHECKING:
    from choicec.compiler.likelihoods.nested_logit.likelihood import NestedLogitLikelihood

_MIN_FRACTION = 1e-14
_MAX_ITERATIONS = 300
_TOLERANCE = 1e-12


def impute_zero_counts(
    counts: Floats,
    means: Floats,
    alpha: float | Floats,
    weights: Floats,
    groups: Ints,
    zero_probability: float = 0.0,
) -> Floats:
    """Return positive rates with the weighted totals of `counts` in each of `groups`.

    `means` and `alpha` are the mean and shape of the gamma prior of each row's Poisson rate. With
    `zero_probability`, a row is instead a structural zero, whose rate is 0.
    """
    is_zero = counts == 0
    if not is_zero.any():
        return counts
    means, alpha = np.clip(means, 1e-100, 1e100), np.minimum(alpha, 1e12)
    posterior_means = means / (1 + means / alpha)
    # Taking this from each positive count makes the rates unbiased at every mean.
    with np.errstate(over="ignore"):
        deductions = ~is_zero * posterior_means / np.expm1(alpha * np.log1p(means / alpha))
    if zero_probability:
        count_mass = (1 - zero_probability) * np.exp(-alpha * np.log1p(means / alpha))
        posterior_means = posterior_means * count_mass / (count_mass + zero_probability)
    imputed, deducted = (
        np.bincount(groups, weights * x) for x in (is_zero * posterior_means, deductions)
    )
    fractions = np.minimum(imputed / np.maximum(deducted, 1e-300), 1.0)[groups]
    rates = np.where(is_zero, posterior_means, counts - fractions * deductions)
    rates = np.maximum(rates, _MIN_FRACTION * means)
    return _rescale_to_targets(rates, weights, groups, np.bincount(groups, weights * counts))


def impute_extreme_proportions(
    successes: Floats, trials: Floats, probabilities: Floats, weights: Floats, groups: Ints
) -> Floats:
    """Return proportions strictly between 0 and 1 with each group's total of `successes`."""
    is_interior = (successes > 0) & (successes < trials)
    proportions = np.where(is_interior, successes / np.maximum(trials, 1), probabilities)
    log_odds = logit(np.clip(proportions, _MIN_FRACTION, 1 - _MIN_FRACTION))
    targets = np.bincount(groups, weights * successes)
    for _ in range(40):
        proportions = expit(log_odds)
        excess = np.bincount(groups, weights * trials * proportions) - targets
        slopes = np.bincount(groups, weights * trials * proportions * (1 - proportions))
        steps = np.clip(excess / np.maximum(slopes, 1e-300), -1.0, 1.0)
        if np.abs(steps).max() < _TOLERANCE:
            break
        log_odds -= steps[groups]
    return proportions


def compute_baseline_shares(
    shares: NestedLogitLikelihood,
    probabilities: Floats,
    concentration: float | Floats,
    volumes: Floats,
) -> Floats:
    """Return positive shares that, times `volumes` by case, give each product's observed total.

    `probabilities` and `concentration` define the Dirichlet prior of each market's shares.
    """
    rows, counts = shares.rows, shares.counts
    if shares.sizes is not None and rows.inside is not None:
        # The likelihood rounds the outside good's count.
        unsold = shares.sizes - np.bincount(rows.case, counts * rows.inside)
        counts = np.where(rows.inside, counts, unsold[rows.case])
    totals, is_zero = np.bincount(rows.case, counts)[rows.case], counts == 0
    if not is_zero.any():
        return counts / totals
    imputed = is_zero * np.maximum(probabilities, _MIN_FRACTION) / (1 + totals / concentration)
    remainder = np.maximum(1 - np.bincount(rows.case, imputed), _MIN_FRACTION)[rows.case]
    result: Floats = imputed + remainder * counts / np.where(totals > 0, totals, 1.0)
    product, weights = rows.alternatives.codes, shares.weights[rows.case]
    targets = np.bincount(product, weights * counts)
    # Iterative proportional fitting, to each product's total and each market's.
    for _ in range(_MAX_ITERATIONS):
        previous = result
        result = _rescale_to_targets(
            result, weights * volumes[rows.case], product, targets, _MIN_FRACTION
        )
        result /= np.bincount(rows.case, result)[rows.case]
        if np.abs(result - previous).max() < _TOLERANCE:
            break
    return np.maximum(result, 1e-30)


def _rescale_to_targets(
    values: Floats, weights: Floats, groups: Ints, targets: Floats, min_target: float = 0.0
) -> Floats:
    """Scale `values` so that their weighted sum in each group is that group's target."""
    sums = np.bincount(groups, weights * values)
    ratios = np.maximum(targets, min_target) / np.where(sums > 0, sums, 1.0)
    result: Floats = values * np.where(sums > 0, ratios, 1.0)[groups]
    return result
