"""The gamma family, with shape `alpha`."""

from typing import Any

import numpy as np

from choicec.compiler.arrays import Floats
from choicec.compiler.likelihoods.log_densities import Terms
from choicec.compiler.likelihoods.regression.family import POSITIVE, SHAPE, Family, PymcCall, Values
from choicec.compiler.runtime.jit import jit_scalar
from choicec.compiler.runtime.special_functions import exp, log, log_gamma


@jit_scalar
def compute_terms(y: float, log_mean: float, trials: float, alpha: float, _: float, /) -> Terms:
    normaliser, slope = log_gamma(alpha)
    ratio, log_y = y * exp(-log_mean), log(y)
    core = log(alpha) + log_y - log_mean - ratio
    return alpha * core - normaliser - log_y, alpha * (ratio - 1), core + 1 - slope, 0.0


class Gamma(Family):
    support = POSITIVE
    parameters = (SHAPE,)
    kernel_link = "log"
    has_gamma_noise = True
    compute_terms = staticmethod(compute_terms)

    def compute_variance(self, mean: Floats, trials: Floats, values: Values) -> Any:
        return mean**2 / values["alpha"]

    def sample(self, mu: Floats, trials: Floats, values: Values, rng: np.random.Generator) -> Any:
        return rng.gamma(values["alpha"], mu / values["alpha"])

    def build_pymc_call(self, mu: Any, trials: Any, values: Values) -> PymcCall:
        return "Gamma", {"alpha": values["alpha"], "beta": values["alpha"] / mu}


FAMILY = Gamma()
