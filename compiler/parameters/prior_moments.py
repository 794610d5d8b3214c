"""The approximate location and scale of each prior distribution."""

from collections.abc import Callable

import numpy as np

from choicec.compiler.arrays import Floats

_APPROXIMATE_MOMENTS: dict[str, Callable[..., tuple[Floats | float, Floats | float]]] = {
    "StudentT": lambda nu, mu, sigma: (mu, sigma),
    "HalfNormal": lambda sigma: (0.5 * sigma, sigma),
    "HalfStudentT": lambda nu, sigma: (0.5 * sigma, sigma),
    "HalfCauchy": lambda beta: (0.5 * beta, beta),
    "Exponential": lambda lam: (0.7 / lam, 1 / lam),
    "Gamma": lambda alpha, beta: (alpha / beta, alpha**0.5 / beta),
    "InverseGamma": lambda alpha, beta: (beta / alpha, beta / alpha),
    "LogNormal": lambda mu, sigma: (np.exp(mu), np.exp(mu)),
    "Weibull": lambda alpha, beta: (beta, beta),
    "Beta": lambda alpha, beta: (alpha / (alpha + beta), 0.3),
    "Kumaraswamy": lambda a, b: ((1 - 0.5 ** (1 / b)) ** (1 / a), 0.3),
    "LogitNormal": lambda mu, sigma: (1 / (1 + np.exp(-mu)), 0.3),
    "Uniform": lambda lower, upper: ((lower + upper) / 2, (upper - lower) / 3),
    "TruncatedNormal": lambda mu, sigma, lower=-np.inf, upper=np.inf: (
        np.clip(
            mu,
            lower + np.minimum(sigma, upper - lower) / 4,
            upper - np.minimum(sigma, upper - lower) / 4,
        ),
        sigma,
    ),
}


def approximate_prior_moments(
    distribution: str, arguments: dict[str, Floats]
) -> tuple[Floats | float, Floats | float]:
    if distribution in _APPROXIMATE_MOMENTS:
        return _APPROXIMATE_MOMENTS[distribution](**arguments)
    location, scale = arguments.values()
    return location, scale
