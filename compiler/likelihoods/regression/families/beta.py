"""The beta family, with mean `mu` and shapes that sum to `concentration`."""

from dataclasses import replace
from typing import Any

import numpy as np

from choicec.compiler.arrays import Floats
from choicec.compiler.likelihoods.log_densities import Terms
from choicec.compiler.likelihoods.regression.family import SHAPE, Family, PymcCall, Support, Values
from choicec.compiler.runtime.jit import jit_scalar
from choicec.compiler.runtime.special_functions import log, log1p, log_gamma, softplus

CONCENTRATION = replace(
    SHAPE,
    name="concentration",
    description="How steady the shares are: their variance is near p (1 - p) / concentration.",
)


@jit_scalar
def compute_terms(
    y: float, log_odds: float, trials: float, concentration: float, _: float, /
) -> Terms:
    mean, rest = softplus(log_odds)[1], softplus(-log_odds)[1]
    whole, whole_slope = log_gamma(concentration)
    first, first_slope = log_gamma(concentration * mean)
    second, second_slope = log_gamma(concentration * rest)
    log_y, log_rest = log(y), log1p(-y)
    value = whole - first - second + (concentration * mean - 1) * log_y
    value += (concentration * rest - 1) * log_rest
    by_first, by_second = log_y - first_slope, log_rest - second_slope
    by_odds = concentration * mean * rest * (by_first - by_second)
    return value, by_odds, whole_slope + mean * by_first + rest * by_second, 0.0


class Beta(Family):
    support = Support("strictly between 0 and 1", lambda y, _: (y > 0) & (y < 1))
    parameters = (CONCENTRATION,)
    kernel_link = "logit"
    compute_terms = staticmethod(compute_terms)

    def compute_variance(self, mean: Floats, trials: Floats, values: Values) -> Any:
        return mean * (1 - mean) / (1 + values["concentration"])

    def sample(self, mu: Floats, trials: Floats, values: Values, rng: np.random.Generator) -> Any:
        a, b = (x * values["concentration"] + 1e-12 for x in (mu, 1 - mu))
        return np.clip(rng.beta(a, b), 1e-300, 1 - 1e-16)

    def build_pymc_call(self, mu: Any, trials: Any, values: Values) -> PymcCall:
        return "Beta", {"mu": mu, "nu": values["concentration"]}


FAMILY = Beta()
