"""The log densities that several kinds of likelihood share."""

from choicec.compiler.runtime.jit import jit_scalar
from choicec.compiler.runtime.special_functions import (
    HALF_LOG_TAU,
    exp,
    log,
    log1p,
    log_rising_factorial,
    mills_ratio,
    softplus,
)

Terms = tuple[float, float, float, float]
"""A log density less its constant, and its derivatives in the predictor and in two parameters."""


@jit_scalar
def compute_negative_binomial_terms(y: float, log_mean: float, alpha: float) -> Terms:
    log_odds = log_mean - log(alpha)
    softplus_value, probability = softplus(log_odds)
    rising, rising_derivative = log_rising_factorial(alpha, y)
    mean_derivative = y - (y + alpha) * probability
    return (
        rising + y * log_odds - (y + alpha) * softplus_value,
        mean_derivative,
        rising_derivative - softplus_value - mean_derivative / alpha,
        0.0,
    )


@jit_scalar
def log_normal_cdf(x: float) -> tuple[float, float]:
    """Return the log of the standard normal distribution function, and its derivative."""
    distance = abs(x)
    log_density, ratio = -0.5 * distance * distance - HALF_LOG_TAU, mills_ratio(distance)
    density = exp(log_density)
    # Both sides are computed, so that the calling loop has no branch and vectorises.
    lower, lower_slope = log_density + log(ratio), 1 / ratio
    upper, upper_slope = log1p(-density * ratio), density / (1 - density * ratio)
    return lower if x < 0 else upper, lower_slope if x < 0 else upper_slope
