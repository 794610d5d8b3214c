"""Runs the nested logit kernel for its predictions."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from choicec.compiler.arrays import Floats, Ints
from choicec.compiler.expressions.symbolic import NumpyInterpreter
from choicec.compiler.likelihoods.nested_logit.packing import (
    merge_duplicate_cases,
    pack_nested_logit,
)
from choicec.compiler.likelihoods.response_model import Prediction
from choicec.compiler.predictors.parameter_vector import Parameters
from choicec.compiler.runtime.prediction_sums import compute_prediction_sums

if TYPE_CHECKING:
    from choicec.compiler.likelihoods.nested_logit.likelihood import NestedLogitLikelihood


class KernelPredictor:
    def __init__(self, shares: NestedLogitLikelihood, parameters: Parameters, inputs: Ints) -> None:
        """`inputs` are the positions in `parameters` that `latent` fills."""
        self._shares, self._parameters, self._inputs = shares, parameters, inputs
        self._packed = packed = merge_duplicate_cases(pack_nested_logit(shares, parameters))
        self.grid = packed.grid
        grid, width = packed.grid, packed.lanes.width
        self._out = np.empty((packed.lanes.block_count, packed.counts.shape[1] + 2, width))
        self._kernel = packed.build_kernel(predictions=self._out)
        self._lane = (
            np.arange(grid.case_count) if packed.merged_into is None else packed.merged_into
        )
        block, lane = np.divmod(self._lane, width)
        self._cells = (block * self._out.shape[1] * width + lane)[grid.case]
        self._cells += grid.slot * width

    def predict_mean(self, reported: Floats, latent: Floats | None = None) -> Iterator[Prediction]:
        shares, out = self._shares, self._out
        for parameters, x in zip(*self._compute_kernel_inputs(reported, latent), strict=True):
            self._kernel(x)
            inclusive, volume = out[:, -2].take(self._lane), None
            if shares.total:
                level = out[:, -1].take(self._lane)
                volume = np.exp(level + parameters[shares.inclusive_value] * inclusive)
            yield Prediction(parameters, out.take(self._cells), inclusive, volume)

    def compute_sums(
        self, aggregation: sparse.coo_array, reported: Floats, latent: Floats | None
    ) -> Floats:
        """Return `aggregation @ rate` for each draw, read directly from the kernel's output
        buffer.
        """
        flat, coordinates = self._out.ravel(), (aggregation.row, self._cells[aggregation.col])
        buffer_aggregation = sparse.csr_array(
            (aggregation.data, coordinates), (aggregation.shape[0], len(flat))
        )
        return compute_prediction_sums(
            self._kernel, self._compute_kernel_inputs(reported, latent)[1], flat, buffer_aggregation
        )

    def _compute_kernel_inputs(
        self, reported: Floats, latent: Floats | None
    ) -> tuple[Floats, Floats]:
        """Return each draw's complete parameters and kernel inputs, given `reported` and
        `latent`.
        """
        values = self._parameters.expand_draws(reported)
        if latent is not None:
            values[:, self._inputs] = latent
        return values, NumpyInterpreter(values)(self._packed.inputs)
