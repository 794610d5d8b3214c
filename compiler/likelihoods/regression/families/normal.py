"""The normal family, and the base of the others that have a `sigma`."""

from typing import Any

import numpy as np

from choicec.compiler.arrays import Floats
from choicec.compiler.likelihoods.log_densities import Terms
from choicec.compiler.likelihoods.regression.family import REAL, Family, Parameter, PymcCall, Values
from choicec.compiler.runtime.jit import jit_scalar
from choicec.compiler.runtime.special_functions import HALF_LOG_TAU, log

SIGMA = Parameter(
    "sigma", "The spread of the errors.", "HalfStudentT", lambda sd: {"nu": 4, "sigma": sd}
)


@jit_scalar
def compute_terms(y: float, mean: float, trials: float, sigma: float, _: float, /) -> Terms:
    z = (y - mean) * (1 / sigma)
    return -0.5 * z * z - log(sigma) - HALF_LOG_TAU, z * (1 / sigma), (z * z - 1) * (1 / sigma), 0.0


class Normal(Family):
    support = REAL
    parameters: tuple[Parameter, ...] = (SIGMA,)
    kernel_link = "identity"
    has_normal_errors = True
    compute_terms = staticmethod(compute_terms)

    def compute_variance(self, mean: Floats, trials: Floats, values: Values) -> Any:
        return values["sigma"] ** 2

    def sample(self, mu: Floats, trials: Floats, values: Values, rng: np.random.Generator) -> Any:
        return self.apply_errors(mu, rng.standard_normal(len(mu)), values, rng)

    def apply_errors(
        self, mu: Floats, errors: Floats, values: Values, rng: np.random.Generator
    ) -> Any:
        """Return the outcomes for standard normal `errors`, which may be correlated."""
        return mu + errors * values["sigma"]

    def build_pymc_call(self, mu: Any, trials: Any, values: Values) -> PymcCall:
        return "Normal", {"mu": mu, **values}


FAMILY = Normal()
