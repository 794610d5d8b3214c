"""The graph of parameters and the likelihoods, as an ordinary PyMC model."""

from dataclasses import dataclass

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.transforms import Ordered
from pymc.logprob.transforms import Transform

from choicec.compiler.arrays import Floats, Tensor
from choicec.compiler.backends.pymc.data_columns import ColumnModel
from choicec.compiler.backends.pymc.tensor_design import (
    TensorDesign,
    TensorFunction,
    build_tensor_design,
)
from choicec.compiler.backends.pymc.tensor_evaluator import apply_function
from choicec.compiler.backends.tape.log_posterior import LoweredDesign
from choicec.compiler.expressions import symbolic
from choicec.compiler.expressions.symbolic import Interpreter, Lookup, Symbolic, lookup_parameters
from choicec.compiler.parameters.graph import (
    ParameterGraph,
    RandomVariable,
    Standardised,
    Tuning,
    get_level_dimension,
)
from choicec.compiler.predictors.parameter_vector import ParameterBlock


class PartiallyCentredTransform(Transform):  # type: ignore[misc]
    """Interpolates between the centred and non-centred parameterisations of a normal variable,
    without changing its distribution.
    """

    name = "scaled"
    ndim_supp = 0

    def __init__(self, weight: Floats, unit: Floats) -> None:
        self._weight, self._unit = weight, unit

    def _compute_location_scale(self, mu: Tensor, sigma: Tensor) -> tuple[Tensor, Tensor]:
        return mu * (1 - self._weight), sigma ** (1 - self._weight) * self._unit**self._weight

    def forward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        origin, scale = self._compute_location_scale(*inputs[-2:])
        return (value - origin) / scale

    def backward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        origin, scale = self._compute_location_scale(*inputs[-2:])
        return origin + scale * value

    def log_jac_det(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return pt.log(self._compute_location_scale(*inputs[-2:])[1]) + pt.zeros_like(value)


class _IncreasingTransform(Ordered):  # type: ignore[misc]
    """It maps equal values, such as the prior's means, to gaps of 1, so no `initval` is needed."""

    def forward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        gaps = pt.diff(value)
        return pt.concatenate([value[..., :1], pt.log(pt.switch(gaps > 0, gaps, 1.0))], axis=-1)


def build_model(lowered: LoweredDesign, tuning: Tuning, has_data_columns: bool = True) -> pm.Model:
    """Without `has_data_columns`, the data are constants and only the density is built."""
    data = build_tensor_design(lowered.design) if has_data_columns else TensorDesign(lowered.design)
    design = data.design
    with ColumnModel() as model:
        build = ModelBuilder(model, data, tuning)
        # An intercept's default prior refers to the other coefficients, so they come first.
        for block in sorted(
            design.parameters.blocks,
            key=lambda b: (b.role in ("effect", "share"), b.role in ("intercept", "cutpoint")),
        ):
            build.register_block(block)
        for likelihood in design.likelihoods:
            likelihood.add_to_pymc(build)
        if data.columns:
            design.outcome.expose_pymc_variables(build)
            data.columns.register_variables(model)
    return model


@dataclass(frozen=True, eq=False)
class _NamedBlock(Symbolic):
    """A block that is already a named variable."""

    tensor: Tensor


class ModelBuilder(Interpreter[Tensor]):
    """Calling it converts a `Symbolic` to a tensor of `model`."""

    def __init__(self, model: pm.Model, data: TensorDesign, tuning: Tuning) -> None:
        super().__init__()
        self.model, self.data, self._tuning = model, data, tuning
        self.graph = ParameterGraph(data.design)

    def register_block(self, block: ParameterBlock) -> None:
        """Register `block` as a named variable that later uses refer to, so that `pm.do` can set
        it.
        """
        name, value = self.graph.names[block], self(lookup_parameters(block.positions))
        if name not in self.model.named_vars:
            dims = self._add_level_dimension(name, list(block.labels))
            named = pm.Deterministic(name, value if dims else value[0], dims=dims)
            self.graph.define_parameters(
                block.positions, _NamedBlock(len(block.labels), (), pt.atleast_1d(named))
            )

    def expand_node(self, node: Symbolic) -> Symbolic:
        if isinstance(node, Standardised):
            random_variable = node.operands[0]
            assert isinstance(random_variable, RandomVariable)
            value = (
                symbolic.apply_function("log", random_variable)
                if random_variable.prior.distribution == "LogNormal"
                else random_variable
            )
            return (
                value - random_variable.prior.arguments["mu"]
            ) / random_variable.prior.arguments["sigma"]
        return self.graph.resolve_lookup(node) if isinstance(node, Lookup) else node

    def emit_node(self, node: Symbolic, operands: list[Tensor]) -> Tensor:
        match node:
            case _NamedBlock(tensor=result):
                pass
            case TensorFunction():
                result = node.function(*operands)
            case RandomVariable():
                result = pt.atleast_1d(self._create_random_variable(node, operands))
            case symbolic.Constant(values=values):
                result = pt.constant(np.array(values), dtype="float64")
            case symbolic.Apply(function=function):
                result = apply_function(function, *operands)
            case symbolic.Take(index=index):
                result = operands[0][index]
            case symbolic.Linear(rows=rows, columns=columns, weights=weights):
                result = pt.zeros(node.size)[rows].inc(weights * operands[0][columns])
            case symbolic.Total():
                result = operands[0].sum(keepdims=True)
            case _:
                result = pt.concatenate(operands)
        return (
            pt.specify_shape(result, 1) if node.size == 1 and result.type.shape != (1,) else result
        )

    def _add_level_dimension(self, name: str, labels: list[str] | range) -> str | None:
        if labels == [""]:
            return None
        self.model.add_coord(get_level_dimension(name), labels)
        return get_level_dimension(name)

    def _create_random_variable(
        self, random_variable: RandomVariable, operands: list[Tensor]
    ) -> Tensor:
        variable_prior, is_reported = (
            random_variable.prior,
            random_variable.name == self.graph.names[random_variable.block],
        )
        dims = self._add_level_dimension(
            random_variable.name,
            list(random_variable.block.labels) if is_reported else range(random_variable.size),
        )
        arguments = {
            name: x if x.type.shape != (1,) else x[0]
            for name, x in zip(variable_prior.arguments, operands, strict=True)
        }
        if random_variable.block.role == "cutpoint":
            arguments["default_transform"] = _IncreasingTransform()
        elif variable_prior.distribution == "Normal":
            is_explicit = variable_prior.written is not None and not variable_prior.is_hierarchical
            weight = self._tuning.centring.get(
                random_variable.name, np.full(random_variable.size, float(is_explicit))
            )
            unit = self._tuning.scales.get(random_variable.name, random_variable.unit)
            arguments["default_transform"] = PartiallyCentredTransform(
                *(x if dims else x[0] for x in (weight, unit))
            )
        return getattr(pm, variable_prior.distribution)(
            random_variable.name, **arguments, dims=dims
        )
