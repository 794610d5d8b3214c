"""A structural zero with probability `zero_probability`, or else a Poisson count of mean `mu`."""

from typing import Any

import numpy as np

from choicec.compiler.arrays import Floats
from choicec.compiler.likelihoods.log_densities import Terms
from choicec.compiler.likelihoods.regression.families.poisson import Poisson
from choicec.compiler.likelihoods.regression.families.poisson import (
    compute_terms as compute_count_terms,
)
from choicec.compiler.likelihoods.regression.family import Parameter, PymcCall, Values
from choicec.compiler.runtime.jit import jit_scalar
from choicec.compiler.runtime.special_functions import exp, log

ZERO_PROBABILITY = Parameter(
    "zero_probability",
    "The probability that a row is a structural zero, whatever its terms. Other rows can be 0 too.",
    "Beta",
    lambda _: {"alpha": 1, "beta": 1},
    upper=1.0,
)


@jit_scalar
def inflate_zeros(y: float, log_density: float, probability: float) -> tuple[float, float, float]:
    """Return the mixture's log density, and its derivatives in the count's `log_density` and in
    the `probability` of a structural zero."""
    count_mass = exp(log_density if y == 0 else 0.0)
    mass = (probability if y == 0 else 0.0) + (1 - probability) * count_mass
    value = log(mass) + (0.0 if y == 0 else log_density)
    by_probability = (1.0 if y == 0 else 0.0) - count_mass
    return value, (1 - probability) * count_mass * (1 / mass), by_probability * (1 / mass)


@jit_scalar
def compute_terms(
    y: float, log_mean: float, trials: float, probability: float, _: float, /
) -> Terms:
    count = compute_count_terms(y, log_mean, trials, 0.0, 0.0)
    value, weight, by_probability = inflate_zeros(y, count[0], probability)
    return value, weight * count[1], by_probability, 0.0


class ZeroInflatedPoisson(Poisson):
    parameters: tuple[Parameter, ...] = (ZERO_PROBABILITY,)
    allows_constant_outcome = False
    compute_terms = staticmethod(compute_terms)

    def get_zero_probability(self, values: Values) -> float:
        return float(values["zero_probability"])

    def compute_mean(self, mu: Floats, trials: Floats, values: Values) -> Any:
        return (1 - values["zero_probability"]) * mu

    def compute_variance(self, mean: Floats, trials: Floats, values: Values) -> Any:
        probability = values["zero_probability"]
        count_variance = super().compute_variance(mean / (1 - probability), trials, values)
        return (1 - probability) * count_variance + probability / (1 - probability) * mean**2

    def sample_counts(self, rates: Floats, values: Values, rng: np.random.Generator) -> Floats:
        is_count = rng.random(len(rates)) >= self.get_zero_probability(values)
        return np.where(is_count, super().sample_counts(rates, values, rng), 0.0)

    def build_pymc_call(self, mu: Any, trials: Any, values: Values) -> PymcCall:
        return "ZeroInflatedPoisson", {"psi": 1 - values["zero_probability"], "mu": mu}

    def describe_predictor(self, outcome: str, link: str) -> str:
        return f"log(mean of {outcome} / (1 - zero_probability))"


FAMILY = ZeroInflatedPoisson()
