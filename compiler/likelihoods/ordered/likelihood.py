"""An ordered response: P(level <= k) = F(cutpoint[k] - predictor)."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np

from choicec.compiler.arrays import Floats, Ints
from choicec.compiler.backends.tape.log_posterior import LoweredDesign
from choicec.compiler.data.rows import Rows
from choicec.compiler.design import Design
from choicec.compiler.likelihoods.ordered.packing import pack_ordered
from choicec.compiler.likelihoods.ordered.predict import OrderedResponseModel
from choicec.compiler.likelihoods.ordered.priors import add_ordered_defaults
from choicec.compiler.likelihoods.protocols import (
    BindingContext,
    Equations,
    Likelihood,
    PackedLikelihood,
)
from choicec.compiler.likelihoods.regression.family import Parameter
from choicec.compiler.likelihoods.response_model import ResponseModel
from choicec.compiler.parameters.default_priors import DefaultPriorBuilder
from choicec.compiler.predictors.linear_predictors import Predictor
from choicec.compiler.predictors.parameter_vector import ParameterBlock, Parameters
from choicec.dsl.diagnostics import create_error, format_list

if TYPE_CHECKING:
    from choicec.compiler.backends.pymc.model import ModelBuilder
    from choicec.compiler.backends.pymc.tensor_design import DesignConverter


@dataclass(frozen=True, eq=False)
class OrderedLikelihood(Likelihood):
    name: str
    link: str
    levels: tuple[str, ...]
    codes: Ints
    """Each row's index in `levels`, or -1 if the response is not observed."""
    weights: Floats
    predictor: Predictor
    cutpoints: ParameterBlock
    dispersion: dict[str, int] = field(default_factory=dict)
    family = "ordered"
    tree = None
    classes = None

    @property
    def category_codes(self) -> Ints:
        return self.codes

    def build_equations(self, context: BindingContext) -> Equations:
        return Equations(self, [self])

    def validate_outcomes(self) -> None:
        totals = np.bincount(self.codes, self.weights, len(self.levels))
        absent = [f"`{self.levels[code]}`" for code in np.flatnonzero(totals == 0)]
        if absent:
            message = f"`{self.name}` is never {format_list(absent)} in the rows that are fitted"
            hint = "A level needs a response to place its cutpoints. Remove it from `levels`."
            raise create_error("unidentified", self.cutpoints.node, message, hint)

    def add_default_priors(self, defaults: DefaultPriorBuilder) -> None:
        add_ordered_defaults(defaults, self)

    def validate_identification(self, design: Design) -> None:
        """Each level occurs, which identifies the cutpoints."""

    def replace_rows(self, rows: Rows) -> Self:
        return self

    @property
    def is_gaussian(self) -> bool:
        return False

    def compute_working_response(self) -> Floats:
        return self.codes.astype(float)

    def get_family_parameters(self) -> dict[int, Parameter]:
        return {}

    def get_observation_codes(self, rows: Rows) -> Ints:
        return np.arange(len(rows))

    def get_observation_rows(self, rows: Rows) -> Ints:
        return np.arange(len(rows))

    def describe_computation(self, lowered: LoweredDesign) -> list[str]:
        return [f"The likelihood runs on the fused ordered {self.link} kernel."]

    def build_response_model(self, design: Design) -> ResponseModel:
        return OrderedResponseModel(design, self)

    @cached_property
    def constant(self) -> Floats:
        return np.zeros(len(self.codes))

    def pack(self, parameters: Parameters) -> PackedLikelihood:
        return pack_ordered(self, parameters)

    def convert_to_tensors(self, converter: DesignConverter, predictor: Predictor) -> Design:
        return converter.build_design(replace(self, predictor=predictor))

    def add_to_pymc(self, builder: ModelBuilder) -> None:
        from choicec.compiler.likelihoods.ordered import pymc

        pymc.add_observed_variable(self, builder)

    def expose_pymc_variables(self, builder: ModelBuilder) -> None:
        from choicec.compiler.likelihoods.ordered import pymc

        pymc.expose_variables(self, builder)
