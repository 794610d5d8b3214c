"""The parameters that a family has besides its predictor's, such as `sigma`."""

from collections.abc import Sequence

import numpy as np

from choicec.compiler.arrays import Ints
from choicec.compiler.likelihoods.protocols import BindingContext, Likelihood
from choicec.compiler.likelihoods.regression.family import Parameter
from choicec.compiler.likelihoods.regression.registry import get_family
from choicec.compiler.predictors.parameter_vector import ParameterBlock, Parameters
from choicec.compiler.predictors.pooled_dispersion import add_pooled_dispersion
from choicec.dsl.ir.nodes import Node
from choicec.dsl.ir.parameter_references import create_key
from choicec.dsl.registry.families import FAMILIES


def add_dispersion(
    parameters: Parameters, family: str, node: Node | None, prefix: str = ""
) -> dict[str, int]:
    """Add the parameters of `family` for an auxiliary equation, and return their positions."""
    blocks = _create_blocks(family, node, prefix)
    return {name: parameters.add_block(block).start for name, block in blocks.items()}


def add_outcome_dispersion(
    context: BindingContext, family: str
) -> tuple[dict[str, int], Ints | None]:
    """Add the parameters of `family`; return the outcome's `dispersion` and `pooled_dispersion`."""
    scope, parameters, pooled = context.scope, context.parameters, None
    blocks = _create_blocks(family, scope.spec.family, "")
    for index, block in enumerate(blocks.values()):
        if index:
            parameters.add_block(block)
        else:
            pooled = add_pooled_dispersion(scope, parameters, context.predictors.groupings, block)
    return {name: block.start for name, block in blocks.items()}, pooled


def _create_blocks(family: str, node: Node | None, prefix: str) -> dict[str, ParameterBlock]:
    blocks = {}
    is_regression = "regression" in FAMILIES[family].models
    bounds = {p.name: p.upper for p in get_family(family).parameters} if is_regression else {}
    for name in FAMILIES[family].parameters:
        words = [prefix, name] if prefix else [name]
        blocks[name] = ParameterBlock(
            ":".join(words), "dispersion", (create_key(*words),), [""], node
        )
        blocks[name].upper = bounds.get(name, np.inf)
    return blocks


def find_family_parameter(likelihoods: Sequence[Likelihood], position: int) -> Parameter | None:
    """Return the parameter at `position`, unless it is not a regression family's."""
    by_position = (likelihood.get_family_parameters() for likelihood in likelihoods)
    return next(
        (
            parameter_by_position[position]
            for parameter_by_position in by_position
            if position in parameter_by_position
        ),
        None,
    )
