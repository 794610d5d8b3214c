"""The raw output of an inference method (`Run`), and the stored result (`Result`)."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from choicec.compiler.arrays import Array, Floats
from choicec.compiler.clustering.cluster_keys import ClusterKey
from choicec.compiler.design import Design
from choicec.compiler.parameters.graph import assign_variable_names
from choicec.dsl.diagnostics import Diagnostic
from choicec.dsl.registry.settings import Sampling

if TYPE_CHECKING:
    from choicec.inference.preconditioning import Preconditioner

Method = Literal["nuts", "laplace", "mle", "gmm", "imported"]
METHODS: tuple[Method, ...] = ("nuts", "laplace", "mle", "gmm")
"""What `fit` accepts. An `imported` result comes from `fit_from_idata`."""
POINT_METHODS: tuple[Method, ...] = ("mle", "gmm")
"""Those that use no priors, and give a point estimate with confidence intervals."""
Sampler = Literal["nuts", "metropolis", "gibbs", "split_hmc"]
"""The exact samplers that the `nuts` method selects among."""
COLUMNS = ("estimate", "sd", "lower", "upper", "ess_bulk", "r_hat")


@dataclass(frozen=True)
class Run:
    """A method's raw output, for the health checks. Arrays are [chain, draw, ...]."""

    preconditioner: Preconditioner
    draws: Floats
    auxiliaries: dict[str, Floats]
    table: dict[str, Floats] = field(default_factory=dict)
    statistics: dict[str, Array] = field(default_factory=dict)
    log_likelihood: float | None = None
    converged: bool = True
    efficiency: float | None = None
    """Of the Laplace approximation as an importance sampler."""
    points: Floats | None = None
    """The draws as [draw, coordinate] of `preconditioner`; None if they have no such form."""
    sampler: Sampler | None = None


@dataclass(frozen=True)
class Clustering:
    """What a fit's intervals allow for, beyond its likelihood."""

    is_written: bool = True
    """Whether a `cluster` statement decided it, and not the data."""
    keys: tuple[ClusterKey, ...] = ()
    is_robust: bool = False
    """Whether they allow for the dispersion of single observations."""
    time_key: ClusterKey | None = None
    """The data's periods, even if the intervals do not use them."""

    @property
    def key_names(self) -> str:
        return " and ".join(key.name for key in self.keys)

    def describe_errors(self) -> str:
        if self.keys:
            return f"Errors are clustered by {self.key_names}."
        if self.is_robust:
            return (
                "Errors are robust to the dispersion of single observations, with no cluster key."
            )
        reason = "" if self.is_written else ": no cluster key has a significant design effect"
        return f"Errors are the likelihood's own{reason}."


@dataclass(frozen=True)
class Variable:
    """A block of parameters as ArviZ and PyMC see it."""

    name: str
    role: str
    labels: list[str]
    names: list[str]


def list_variables(design: Design) -> list[Variable]:
    return [
        Variable(name, block.role, list(block.labels), block.names)
        for block, name in assign_variable_names(design).items()
    ]


@dataclass(frozen=True)
class InstrumentTest:
    test: str
    parameter: str | None
    """For a first stage, the parameter whose column is endogenous."""
    statistic: float
    df: int
    p_value: float


@dataclass(frozen=True)
class GmmSummary:
    objective: float
    """N g'Wg, for the mean moments g and the last step's weighting matrix W."""
    tests: tuple[InstrumentTest, ...]


@dataclass(frozen=True)
class Result:
    """A fit as plain data. The last axis of `draws` follows the variables' names."""

    method: Method
    settings: Sampling
    variables: list[Variable]
    draws: Floats
    auxiliaries: dict[str, Floats]
    statistics: dict[str, Array]
    table: dict[str, Floats]
    log_likelihood: float | None
    diagnostics: list[Diagnostic]
    per_unit: dict[str, tuple[str, float]] = field(default_factory=dict)
    """For a coefficient on a rescaled term: the raw term, and the factor that converts to it."""
    robust_errors: dict[str, dict[str, float]] = field(default_factory=dict)
    """By cluster key, then by parameter."""
    holdout: Floats | None = None
    """The weighted log predictive density of each held-out case."""
    clustering: Clustering = Clustering()
    unadjusted_draws: Floats | None = None
    """The method's own draws, if `draws` were widened for `clustering`."""
    sampler: Sampler | None = None
    """None unless `method` is `nuts`."""
    gmm: GmmSummary | None = None

    def describe_errors(self) -> str:
        if self.gmm and not self.clustering.keys:
            kind = "robust to heteroskedasticity" if self.clustering.is_robust else "classical"
            return f"Errors are {kind}, with no cluster key."
        if self.method == "imported":
            return "The draws are used as given, with no adjustment for clustering or dispersion."
        return self.clustering.describe_errors()

    @property
    def names(self) -> list[str]:
        return [name for variable in self.variables for name in variable.names]

    @property
    def flat_draws(self) -> Floats:
        return self.draws.reshape(-1, self.draws.shape[2])

    @property
    def divergences(self) -> int | None:
        return int(self.statistics["diverging"].sum()) if self.statistics else None
