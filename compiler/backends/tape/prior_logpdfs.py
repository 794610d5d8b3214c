"""Symbolic log densities of the priors, for the tape. Tests compare each with PyMC's."""

from collections.abc import Callable

import numpy as np

from choicec.compiler.expressions.symbolic import Symbolic, apply_function

S = Symbolic
HALF_LOG_TAU = 0.5 * float(np.log(2 * np.pi))


def _log(x: S) -> S:
    return apply_function("log", x)


def _gammaln(x: S) -> S:
    return apply_function("gammaln", x)


def _compute_normal_logpdf(x: S, mu: S | float, sigma: S) -> S:
    z = (x - mu) / sigma
    return z * z * -0.5 - (_log(sigma) + HALF_LOG_TAU)


def _compute_student_t_logpdf(x: S, nu: S, mu: S | float, sigma: S) -> S:
    z = (x - mu) / sigma
    constant = _gammaln((nu + 1) / 2) - _gammaln(nu / 2) - _log(nu * np.pi) / 2 - _log(sigma)
    return constant - (nu + 1) / 2 * apply_function("log1p", z * z / nu)


def _compute_cauchy_logpdf(x: S, alpha: S | float, beta: S) -> S:
    z = (x - alpha) / beta
    return -_log(beta * np.pi) - apply_function("log1p", z * z)


def _compute_logistic_logpdf(x: S, mu: S, s: S) -> S:
    return (mu - x) / s - _log(s) - 2 * apply_function("softplus", (mu - x) / s)


def _compute_gumbel_logpdf(x: S, mu: S, beta: S) -> S:
    return (mu - x) / beta - apply_function("exp", (mu - x) / beta) - _log(beta)


def _compute_gamma_logpdf(x: S, alpha: S, beta: S) -> S:
    return alpha * _log(beta) - _gammaln(alpha) + (alpha - 1) * _log(x) - beta * x


def _compute_beta_logpdf(x: S, alpha: S, beta: S) -> S:
    constant = _gammaln(alpha + beta) - _gammaln(alpha) - _gammaln(beta)
    return constant + (alpha - 1) * _log(x) + (beta - 1) * apply_function("log1p", -x)


def _compute_truncated_normal_logpdf(
    x: S, mu: S, sigma: S, lower: S | None = None, upper: S | None = None
) -> S:
    if lower is None or upper is None:
        bound_distance = mu - lower if lower is not None else None if upper is None else upper - mu
        return _compute_normal_logpdf(x, mu, sigma) - (
            0 if bound_distance is None else apply_function("log_ndtr", bound_distance / sigma)
        )
    # Mirrored into the lower tail, where the difference keeps its accuracy.
    midpoint, half_width = (
        -apply_function("abs", ((lower + upper) / 2 - mu) / sigma),
        (upper - lower) / (2 * sigma),
    )
    log_upper_cdf, log_lower_cdf = (
        apply_function("log_ndtr", midpoint + half_width),
        apply_function("log_ndtr", midpoint - half_width),
    )
    return (
        _compute_normal_logpdf(x, mu, sigma)
        - log_upper_cdf
        - apply_function("log1p", -apply_function("exp", log_lower_cdf - log_upper_cdf))
    )


LOG_DENSITIES: dict[str, Callable[..., S]] = {
    "Normal": _compute_normal_logpdf,
    "StudentT": _compute_student_t_logpdf,
    "Cauchy": _compute_cauchy_logpdf,
    "Laplace": lambda x, mu, b: -_log(2 * b) - apply_function("abs", x - mu) / b,
    "Logistic": _compute_logistic_logpdf,
    "Gumbel": _compute_gumbel_logpdf,
    "HalfNormal": lambda x, sigma: _compute_normal_logpdf(x, 0.0, sigma) + np.log(2),
    "HalfStudentT": lambda x, nu, sigma: _compute_student_t_logpdf(x, nu, 0.0, sigma) + np.log(2),
    "HalfCauchy": lambda x, beta: _compute_cauchy_logpdf(x, 0.0, beta) + np.log(2),
    "Exponential": lambda x, lam: _log(lam) - lam * x,
    "Gamma": _compute_gamma_logpdf,
    "InverseGamma": lambda x, alpha, beta: _compute_gamma_logpdf(1 / x, alpha, beta) - 2 * _log(x),
    "LogNormal": lambda x, mu, sigma: _compute_normal_logpdf(_log(x), mu, sigma) - _log(x),
    "Weibull": lambda x, alpha, beta: (
        _log(alpha / x) + alpha * _log(x / beta) - (x / beta) ** alpha
    ),
    "Beta": _compute_beta_logpdf,
    "Kumaraswamy": lambda x, a, b: (
        _log(a * b) + (a - 1) * _log(x) + (b - 1) * apply_function("log1p", -(x**a))
    ),
    "LogitNormal": lambda x, mu, sigma: (
        _compute_normal_logpdf(_log(x / (1 - x)), mu, sigma) - _log(x * (1 - x))
    ),
    "Uniform": lambda x, lower, upper: -_log(upper - lower),
    "TruncatedNormal": _compute_truncated_normal_logpdf,
}
