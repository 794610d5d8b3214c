"""A structural zero with probability `zero_probability`, or else a negative binomial count."""

from typing import Any

from choicec.compiler.likelihoods.log_densities import Terms, compute_negative_binomial_terms
from choicec.compiler.likelihoods.regression.families.negative_binomial import NegativeBinomial
from choicec.compiler.likelihoods.regression.families.zero_inflated_poisson import (
    ZERO_PROBABILITY,
    ZeroInflatedPoisson,
    inflate_zeros,
)
from choicec.compiler.likelihoods.regression.family import SHAPE, PymcCall, Values
from choicec.compiler.runtime.jit import jit_scalar


@jit_scalar
def compute_terms(
    y: float, log_mean: float, trials: float, alpha: float, probability: float, /
) -> Terms:
    count = compute_negative_binomial_terms(y, log_mean, alpha)
    value, weight, by_probability = inflate_zeros(y, count[0], probability)
    return value, weight * count[1], weight * count[2], by_probability


class ZeroInflatedNegativeBinomial(ZeroInflatedPoisson, NegativeBinomial):
    parameters = (SHAPE, ZERO_PROBABILITY)
    compute_terms = staticmethod(compute_terms)

    def build_pymc_call(self, mu: Any, trials: Any, values: Values) -> PymcCall:
        arguments = {"psi": 1 - values["zero_probability"], "mu": mu, "alpha": values["alpha"]}
        return "ZeroInflatedNegativeBinomial", arguments


FAMILY = ZeroInflatedNegativeBinomial()
