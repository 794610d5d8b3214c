"""The interface of a regression family.

In every method, `mu` is the inverse link of the linear predictor, `trials` is 1 in each row unless
the family takes that option, and `values` holds the family's own parameters by name.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from choicec.compiler.arrays import Bools, Floats
from choicec.compiler.likelihoods.log_densities import Terms

type Values = Mapping[str, Any]
"""Numbers, arrays by row, or PyTensor variables."""
type PymcCall = tuple[str, Values]
"""The name of a distribution in `pymc`, and its keyword arguments."""


@dataclass(frozen=True)
class Support:
    description: str
    contains: Callable[[Floats, Floats], Bools]
    """Maps the outcomes and the trials to a mask of valid rows."""
    is_discrete: bool = False


REAL = Support("finite", lambda y, _: np.isfinite(y))
POSITIVE = Support("positive", lambda y, _: y > 0)
COUNT = Support("a count", lambda y, _: (y >= 0) & (y % 1 == 0), is_discrete=True)


@dataclass(frozen=True)
class Parameter:
    """A family's own parameter, which lies between 0 and `upper`."""

    name: str
    description: str
    prior: str
    get_prior_arguments: Callable[[float], Mapping[str, Any]]
    """Maps the outcome's standard deviation to the arguments of `prior`."""
    upper: float = np.inf
    limiting_family: str | None = None
    """The family to suggest if the likelihood is highest as the parameter tends to infinity."""


SHAPE = Parameter(
    "alpha",
    "How steady the outcome is: its variance includes mean^2 / alpha.",
    "LogNormal",
    lambda _: {"mu": 2, "sigma": 2.5},
)


class Family(ABC):
    support: Support
    is_binary = False
    parameters: tuple[Parameter, ...] = ()
    """At most two, in the order of the registry line."""
    compute_terms: staticmethod[..., Terms]
    """A `jit_scalar` function of `(y, eta, trials, first, second)`. It returns the log density less
    its constant, and the derivatives in `eta` and in the parameters `first` and `second`."""
    kernel_link: str
    """The link under which `compute_terms` takes `eta`."""
    allows_constant_outcome = False
    has_quantity = True
    """Whether scenarios start from the observed outcomes, and not from the predictions."""
    has_gamma_noise = False
    """Whether the outcome, or its Poisson rate, is `mu` times a gamma shock of shape `alpha`."""
    has_normal_errors = False
    has_heavy_tails = False
    is_log_scale = False
    """Whether `compute_terms` takes the log of the outcome, and `sigma` is on that scale."""

    def get_terms_function(self, link: str) -> Callable[..., Terms]:
        """Return `compute_terms`, or its counterpart for another `link` that has its own."""
        return self.compute_terms

    def compute_constant(self, y: Floats, trials: Floats) -> Floats:
        """Return the part of each row's log density that `compute_terms` omits."""
        return np.zeros(len(y))

    def compute_mean(self, mu: Floats, trials: Floats, values: Values) -> Any:
        return mu

    @abstractmethod
    def compute_variance(self, mean: Floats, trials: Floats, values: Values) -> Any:
        """`mean` is the outcome's, as `compute_mean` gives it."""

    @abstractmethod
    def sample(self, mu: Floats, trials: Floats, values: Values, rng: np.random.Generator) -> Any:
        """Return an outcome for each row."""

    @abstractmethod
    def build_pymc_call(self, mu: Any, trials: Any, values: Values) -> PymcCall: ...

    def get_zero_probability(self, values: Values) -> float:
        """Return the probability of a structural zero, which does not depend on `mu`."""
        return 0.0

    def describe_predictor(self, outcome: str, link: str) -> str:
        """Return what the linear predictor equals."""
        return f"mean of {outcome}" if link == "identity" else f"{link}(mean of {outcome})"
