"""The Poisson family, and the base of the other families of counts."""

from typing import Any

import numpy as np
from scipy.special import gammaln

from choicec.compiler.arrays import Floats
from choicec.compiler.likelihoods.log_densities import Terms
from choicec.compiler.likelihoods.regression.family import COUNT, Family, PymcCall, Values
from choicec.compiler.runtime.jit import jit_scalar
from choicec.compiler.runtime.special_functions import exp

_MAX_RATE = 1e15


@jit_scalar
def compute_terms(
    y: float, log_mean: float, trials: float, first: float, second: float, /
) -> Terms:
    mean = exp(log_mean)
    return y * log_mean - mean, y - mean, 0.0, 0.0


class Poisson(Family):
    support = COUNT
    kernel_link = "log"
    allows_constant_outcome = True
    has_gamma_noise = True
    compute_terms = staticmethod(compute_terms)

    def compute_constant(self, y: Floats, trials: Floats) -> Any:
        return -gammaln(y + 1)

    def compute_variance(self, mean: Floats, trials: Floats, values: Values) -> Any:
        return mean

    def sample(self, mu: Floats, trials: Floats, values: Values, rng: np.random.Generator) -> Any:
        return self.sample_counts(mu, values, rng)

    def sample_counts(self, rates: Floats, values: Values, rng: np.random.Generator) -> Floats:
        """Return the outcomes, given Poisson `rates` that include any shocks."""
        return rng.poisson(np.minimum(rates, _MAX_RATE)).astype(float)

    def build_pymc_call(self, mu: Any, trials: Any, values: Values) -> PymcCall:
        return "Poisson", {"mu": mu}


FAMILY = Poisson()
