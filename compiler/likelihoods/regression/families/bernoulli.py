"""The Bernoulli family: a binomial with one trial."""

from dataclasses import replace
from typing import Any

from choicec.compiler.likelihoods.regression.families.binomial import SUCCESS_COUNT, Binomial
from choicec.compiler.likelihoods.regression.family import PymcCall, Values


class Bernoulli(Binomial):
    support = replace(SUCCESS_COUNT, description="1 or 0")
    is_binary = True
    allows_constant_outcome = False
    has_quantity = False

    def build_pymc_call(self, mu: Any, trials: Any, values: Values) -> PymcCall:
        return "Bernoulli", {"p": mu}


FAMILY = Bernoulli()
