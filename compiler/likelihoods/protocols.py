"""The interface through which all code outside this package uses a likelihood.

A method is abstract wherever omitting it could give a wrong answer, so a likelihood that lacks one
cannot be instantiated. The methods with a default are optional optimisations and warnings.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar, Protocol, Self, runtime_checkable

import numpy as np

from choicec.compiler.arrays import Floats, Ints
from choicec.compiler.backends.tape.log_posterior import LogPosterior, LoweredDesign
from choicec.compiler.data.rows import Rows
from choicec.compiler.design import Design
from choicec.compiler.expressions.expression_evaluator import ExpressionEvaluator
from choicec.compiler.expressions.symbolic import Symbolic
from choicec.compiler.likelihoods.case_ordering import CaseOrdering
from choicec.compiler.likelihoods.moment_equation import MomentEquation
from choicec.compiler.likelihoods.packing import LaneLayout
from choicec.compiler.likelihoods.response_model import ResponseModel
from choicec.compiler.parameters.default_priors import DefaultPriorBuilder
from choicec.compiler.predictors.design_matrix import IndexedColumn
from choicec.compiler.predictors.linear_predictors import Predictor, Predictors
from choicec.compiler.predictors.nest_tree import NestTree
from choicec.compiler.predictors.parameter_vector import Parameters
from choicec.compiler.predictors.pooling import RandomEffect, RandomEffectGroup
from choicec.compiler.runtime.jit import Kernel
from choicec.compiler.runtime.linear_predictor import PackedPredictor
from choicec.compiler.selection.row_selection import RowSelection
from choicec.dsl.diagnostics import Diagnostic

if TYPE_CHECKING:
    from choicec.compiler.backends.pymc.model import ModelBuilder
    from choicec.compiler.backends.pymc.tensor_design import DesignConverter
    from choicec.compiler.likelihoods.latent_class.classes import LatentClasses
    from choicec.compiler.likelihoods.mixed_logit.packing import Simulator
    from choicec.compiler.likelihoods.regression.family import Parameter
    from choicec.compiler.likelihoods.regression.packing import IntegratedEffects


@dataclass(frozen=True)
class BindingContext:
    """What the pipeline has built by the time a likelihood is bound."""

    scope: ExpressionEvaluator
    parameters: Parameters
    predictors: Predictors
    tree: NestTree | None
    selection: RowSelection
    index: Ints
    """The rows of `selection` that `scope` evaluates."""
    counts: Floats | None
    """By row of `selection`, the outcome of a choice or sales model, if it is observed."""
    observed: bool


@dataclass(frozen=True)
class Equations:
    """The fields of `Design` that the outcome's likelihood determines."""

    outcome: Likelihood
    likelihoods: list[Likelihood]
    controls: list[IndexedColumn] = field(default_factory=list)
    warnings: list[Diagnostic] = field(default_factory=list)
    groupings: list[RandomEffectGroup] = field(default_factory=list)
    """Those of the first stages."""


class PackedLikelihood(Protocol):
    """A likelihood's arrays in the layout of its kernel."""

    @property
    def inputs(self) -> Symbolic: ...

    @property
    def lanes(self) -> LaneLayout: ...

    def build_kernel(self, pointwise: Floats | None = None) -> Kernel:
        """The kernel writes each case's log density to `pointwise`, as [block, lane]."""


@runtime_checkable
class ReorderableLikelihood(PackedLikelihood, Protocol):
    """One whose cases may take any order, so that those with equal indexes can be adjacent."""

    @property
    def predictor(self) -> PackedPredictor: ...

    def reorder_cases(self, ordering: CaseOrdering) -> Self: ...


@dataclass(frozen=True)
class LikelihoodKernel:
    inputs: Symbolic
    kernel: Kernel
    integrated: IntegratedEffects | None = None
    """The group effects that `kernel` marginalises."""


class Likelihood(ABC):
    """The distribution of one outcome, bound to data. An observation is a row or a case."""

    name: str
    family: str
    link: str
    weights: Floats
    """By observation."""
    predictor: Predictor
    dispersion: dict[str, int]
    """The positions of the family's own parameters."""
    pooled_dispersion: Ints | None = None
    """By observation, the position of the first of those, if `pool` varies it."""
    tree: NestTree | None
    classes: LatentClasses | None
    is_simulated: ClassVar[bool] = False
    """Whether `build_simulator` marginalises the group effects under `mle`."""

    # Binding

    @abstractmethod
    def build_equations(self, context: BindingContext) -> Equations:
        """Return the likelihoods to fit, given that this one describes the observed outcome."""

    @abstractmethod
    def validate_outcomes(self) -> None:
        """Raise `SpecError` if the observed outcomes cannot inform any model."""

    @abstractmethod
    def add_default_priors(self, defaults: DefaultPriorBuilder) -> None:
        """Add a default for each parameter block that this likelihood reads."""

    @abstractmethod
    def validate_identification(self, design: Design) -> None:
        """Raise `SpecError` if the data cannot identify a parameter that is not a coefficient."""

    def collect_warnings(self, design: Design) -> Iterator[Diagnostic]:
        yield from ()

    @abstractmethod
    def replace_rows(self, rows: Rows) -> Self:
        """Return a copy that refers to `rows`, which are its own rows over another table."""

    # Description

    def get_dispersion_positions(self) -> dict[str, int | Ints]:
        """Return `dispersion`, with a pooled parameter's positions by observation."""
        if self.pooled_dispersion is None:
            return dict(self.dispersion)
        return {**self.dispersion, next(iter(self.dispersion)): self.pooled_dispersion}

    @property
    def category_codes(self) -> Ints | None:
        """By row, the observed category of a binary or ordered outcome."""
        return None

    @property
    @abstractmethod
    def is_gaussian(self) -> bool:
        """Whether `compute_working_response()` is normal around the predictor itself."""

    @abstractmethod
    def compute_working_response(self) -> Floats:
        """Return the outcome by row, on a scale on which least squares approximates the model."""

    @abstractmethod
    def get_family_parameters(self) -> dict[int, Parameter]:
        """Return the records of the regression family's own parameters, by position."""

    @abstractmethod
    def get_observation_codes(self, rows: Rows) -> Ints:
        """Return a code for each of `rows`, which is equal within an observation."""

    @abstractmethod
    def get_observation_rows(self, rows: Rows) -> Ints:
        """Return the index of each observation's first row among `rows`."""

    @abstractmethod
    def describe_computation(self, lowered: LoweredDesign) -> list[str]:
        """Return the sentences with which `explain` describes the kernel."""

    # Prediction

    @abstractmethod
    def build_response_model(self, design: Design) -> ResponseModel: ...

    # The tape

    @property
    @abstractmethod
    def constant(self) -> Floats:
        """The part of each observation's log density that the kernel omits."""

    @abstractmethod
    def pack(self, parameters: Parameters) -> PackedLikelihood: ...

    def sum_by_observation(self, pointwise: Floats) -> Floats:
        """Return each observation's part of the `pointwise` output of `pack(...).build_kernel`."""
        return pointwise.ravel()[: len(self.weights)].copy()

    def merge_duplicate_cases(self, packed: PackedLikelihood) -> PackedLikelihood:
        return packed

    def reorder_cases(self, packed: PackedLikelihood) -> PackedLikelihood:
        if not isinstance(packed, ReorderableLikelihood):
            return packed
        ordering = CaseOrdering.from_predictor(packed.lanes, packed.predictor)
        return packed.reorder_cases(ordering) if ordering else packed

    def build_kernel(self, density: LogPosterior) -> LikelihoodKernel:
        """Return the kernel of the weighted sum of the log densities, less `constant`."""
        lowered = density.lowered
        should_optimize = density.is_sampling or density.design.predictors.groupings
        packed = lowered.pack_optimized(self) if should_optimize else lowered.pack_likelihood(self)
        return LikelihoodKernel(packed.inputs, packed.build_kernel())

    def compute_pointwise_logp(self, lowered: LoweredDesign, reported: Floats) -> Iterator[Floats]:
        """Yield each observation's unweighted log density, for each draw of `reported`."""
        return lowered.compute_case_logp(self, reported)

    def find_integrable_groupings(self, design: Design) -> list[RandomEffectGroup]:
        """Return the groupings whose effects `build_kernel` marginalises in closed form."""
        return []

    def build_effect_centring(self, effects: Sequence[RandomEffect]) -> Floats:
        """Return the linear map of the marginalised `effects` that the kernel works with."""
        return np.eye(sum(len(effect.sd.labels) for effect in effects))

    def build_simulator(self, design: Design, draw_count: int, seed: int) -> Simulator | None:
        return None

    # Inference

    def estimate_starting_values(self, parameters: Parameters) -> dict[int, float]:
        """Return values by position, from a fit of this likelihood alone as a first stage."""
        return {}

    def build_moment_equation(self, design: Design) -> MomentEquation | None:
        """Return the equation that `gmm` fits, or None if the error is not additive."""
        return None

    @property
    def tempering_position(self) -> int | None:
        """The position of the parameter that is estimated first, and then passed to `temper`."""
        return None

    def temper(self, value: float | Floats) -> Likelihood:
        """`value` is by observation under `pooled_dispersion`."""
        return self

    # PyMC. Each implementation imports its `pymc` module when called, since that takes seconds.

    @abstractmethod
    def convert_to_tensors(self, converter: DesignConverter, predictor: Predictor) -> Design:
        """Return the design of this outcome, with `predictor` and other data as placeholders."""

    @abstractmethod
    def add_to_pymc(self, builder: ModelBuilder) -> None:
        """Add the observed variable."""

    @abstractmethod
    def expose_pymc_variables(self, builder: ModelBuilder) -> None:
        """Name the outcome's predictor and probabilities."""
