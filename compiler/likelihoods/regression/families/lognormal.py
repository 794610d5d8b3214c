"""The lognormal family, whose `mu` is the median."""

from typing import Any

import numpy as np

from choicec.compiler.arrays import Floats
from choicec.compiler.likelihoods.regression.families.normal import Normal
from choicec.compiler.likelihoods.regression.family import POSITIVE, PymcCall, Values


class LogNormal(Normal):
    support = POSITIVE
    kernel_link = "log"
    is_log_scale = True

    def compute_constant(self, y: Floats, trials: Floats) -> Any:
        return -np.log(y)

    def compute_mean(self, mu: Floats, trials: Floats, values: Values) -> Any:
        return mu * np.exp(values["sigma"] ** 2 / 2)

    def compute_variance(self, mean: Floats, trials: Floats, values: Values) -> Any:
        return mean**2 * np.expm1(values["sigma"] ** 2)

    def apply_errors(
        self, mu: Floats, errors: Floats, values: Values, rng: np.random.Generator
    ) -> Any:
        return mu * np.exp(errors * values["sigma"])

    def build_pymc_call(self, mu: Any, trials: Any, values: Values) -> PymcCall:
        return "LogNormal", {"mu": mu.log(), **values}

    def describe_predictor(self, outcome: str, link: str) -> str:
        return f"mean of log({outcome})"


FAMILY = LogNormal()
