"""Student's t family, with scale `sigma` and `nu` degrees of freedom."""

from typing import Any

import numpy as np

from choicec.compiler.arrays import Floats
from choicec.compiler.likelihoods.log_densities import Terms
from choicec.compiler.likelihoods.regression.families.normal import SIGMA, Normal
from choicec.compiler.likelihoods.regression.family import Parameter, PymcCall, Values
from choicec.compiler.runtime.jit import jit_scalar
from choicec.compiler.runtime.special_functions import (
    HALF_LOG_TAU,
    log,
    log1p,
    log_rising_factorial,
)

NU = Parameter(
    "nu",
    "How heavy the errors' tails are: above 30 they are nearly normal.",
    "Gamma",
    lambda _: {"alpha": 2, "beta": 0.1},
    limiting_family="normal",
)


@jit_scalar
def compute_terms(y: float, mean: float, trials: float, sigma: float, nu: float, /) -> Terms:
    z = (y - mean) / sigma
    ratio, ratio_slope = log_rising_factorial(0.5 * nu, 0.5)
    tail, weight = log1p(z * z / nu), (nu + 1) / (nu + z * z)
    value = ratio - 0.5 * log(0.5 * nu) - HALF_LOG_TAU - log(sigma) - 0.5 * (nu + 1) * tail
    by_nu = 0.5 * (ratio_slope - tail + (weight * z * z - 1) / nu)
    return value, weight * z / sigma, (weight * z * z - 1) / sigma, by_nu


class StudentT(Normal):
    parameters = (SIGMA, NU)
    has_normal_errors = False
    has_heavy_tails = True
    compute_terms = staticmethod(compute_terms)

    def compute_variance(self, mean: Floats, trials: Floats, values: Values) -> Any:
        nu = values["nu"]
        return values["sigma"] ** 2 * (nu / (nu - 2) if nu > 2 else np.inf)

    def apply_errors(
        self, mu: Floats, errors: Floats, values: Values, rng: np.random.Generator
    ) -> Any:
        scales = np.sqrt(values["nu"] / rng.chisquare(values["nu"], len(mu)))
        return mu + errors * scales * values["sigma"]

    def build_pymc_call(self, mu: Any, trials: Any, values: Values) -> PymcCall:
        return "StudentT", {"mu": mu, **values}


FAMILY = StudentT()
