"""Builds the predictors of a `TensorDesign`, and names them in the PyMC model."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import pymc as pm
import pytensor.tensor as pt

from choicec.compiler.arrays import Tensor
from choicec.compiler.backends.pymc.caching import mark_cacheable
from choicec.compiler.backends.pymc.data_columns import choose_unused_name
from choicec.compiler.backends.pymc.tensor_design import TensorDesign
from choicec.compiler.expressions.symbolic import Symbolic
from choicec.compiler.likelihoods.packing import PackedCoefficients
from choicec.compiler.predictors.design_matrix import IndexedColumn

if TYPE_CHECKING:
    pass


def expose_variable(model: pm.Model, name: str, value: Tensor, dims: tuple[str, ...]) -> None:
    """Name `value` in `model`. It is not a deterministic, so no sampler stores it."""
    model.add_named_variable(value.copy(choose_unused_name(model, name, "_")), dims)


def build_linear_predictor(
    data: TensorDesign,
    indexed_columns: Sequence[IndexedColumn],
    row_count: int,
    build: Callable[[Symbolic], Tensor],
) -> Tensor:
    coefficients = PackedCoefficients()
    merged = coefficients.merge_columns(indexed_columns)
    x, result = build(coefficients.build_vector(data.design.parameters)), pt.zeros(row_count)
    for indexed_column in merged:
        values = (
            1
            if indexed_column.values is None
            else mark_cacheable(data.get_tensor(indexed_column.values))
        )
        result += x[indexed_column.index] * values
    return result
