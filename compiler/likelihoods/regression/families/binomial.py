"""The binomial family, whose `mu` is the probability of success in each of `trials`."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import gammaln

from choicec.compiler.arrays import Floats
from choicec.compiler.likelihoods.log_densities import Terms, log_normal_cdf
from choicec.compiler.likelihoods.regression.family import COUNT, Family, PymcCall, Support, Values
from choicec.compiler.runtime.jit import jit_scalar
from choicec.compiler.runtime.special_functions import softplus

SUCCESS_COUNT = Support(
    "a count of at most `trials`", lambda y, n: COUNT.contains(y, n) & (y <= n), is_discrete=True
)


@jit_scalar
def compute_terms(
    y: float, log_odds: float, trials: float, first: float, second: float, /
) -> Terms:
    soft, probability = softplus(log_odds)
    return y * log_odds - trials * soft, y - trials * probability, 0.0, 0.0


@jit_scalar
def compute_probit_terms(
    y: float, probit: float, trials: float, first: float, second: float, /
) -> Terms:
    success, success_slope = log_normal_cdf(probit)
    failure, failure_slope = log_normal_cdf(-probit)
    misses = trials - y
    return y * success + misses * failure, y * success_slope - misses * failure_slope, 0.0, 0.0


class Binomial(Family):
    support = SUCCESS_COUNT
    kernel_link = "logit"
    allows_constant_outcome = True
    compute_terms = staticmethod(compute_terms)

    def get_terms_function(self, link: str) -> Callable[..., Terms]:
        return {"logit": compute_terms, "probit": compute_probit_terms}[link]

    def compute_constant(self, y: Floats, trials: Floats) -> Any:
        return gammaln(trials + 1) - gammaln(y + 1) - gammaln(trials - y + 1)

    def compute_mean(self, mu: Floats, trials: Floats, values: Values) -> Any:
        return mu * trials

    def compute_variance(self, mean: Floats, trials: Floats, values: Values) -> Any:
        return mean * (1 - mean / np.maximum(trials, 1))

    def sample(self, mu: Floats, trials: Floats, values: Values, rng: np.random.Generator) -> Any:
        return rng.binomial(trials.astype(np.int64), mu).astype(float)

    def build_pymc_call(self, mu: Any, trials: Any, values: Values) -> PymcCall:
        return "Binomial", {"n": trials, "p": mu}


FAMILY = Binomial()
