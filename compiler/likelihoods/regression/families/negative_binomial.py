"""The negative binomial family: Poisson counts whose rate is gamma with shape `alpha`."""

from typing import Any

import numpy as np

from choicec.compiler.arrays import Floats
from choicec.compiler.likelihoods.log_densities import Terms, compute_negative_binomial_terms
from choicec.compiler.likelihoods.regression.families.poisson import Poisson
from choicec.compiler.likelihoods.regression.family import SHAPE, Parameter, PymcCall, Values
from choicec.compiler.runtime.jit import jit_scalar

POISSON_LIMIT = 1e15
"""A shape above which the gamma shocks are omitted."""


@jit_scalar
def compute_terms(y: float, log_mean: float, trials: float, alpha: float, _: float, /) -> Terms:
    return compute_negative_binomial_terms(y, log_mean, alpha)


class NegativeBinomial(Poisson):
    parameters: tuple[Parameter, ...] = (SHAPE,)
    allows_constant_outcome = False
    compute_terms = staticmethod(compute_terms)

    def compute_variance(self, mean: Floats, trials: Floats, values: Values) -> Any:
        return mean + mean**2 / values["alpha"]

    def sample(self, mu: Floats, trials: Floats, values: Values, rng: np.random.Generator) -> Any:
        alpha = values["alpha"]
        rates = mu if np.min(alpha) > POISSON_LIMIT else rng.gamma(alpha, mu / alpha)
        return self.sample_counts(rates, values, rng)

    def build_pymc_call(self, mu: Any, trials: Any, values: Values) -> PymcCall:
        return "NegativeBinomial", {"mu": mu, **values}


FAMILY = NegativeBinomial()
