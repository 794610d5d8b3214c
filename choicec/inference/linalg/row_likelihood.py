"""A likelihood as a function of each row's linear predictor, and its derivatives in that.

Cases are independent, so one kernel call perturbs a row of every case at once. The second and
third derivatives therefore take a few calls for each row of the largest case, for any family.
"""

from copy import copy, replace
from typing import Any, cast

import numpy as np

from choicec.compiler.arrays import Floats, Ints
from choicec.compiler.design import Design
from choicec.compiler.expressions import symbolic
from choicec.compiler.expressions.symbolic import Symbolic
from choicec.compiler.likelihoods.protocols import Likelihood
from choicec.compiler.predictors.design_matrix import IndexedColumn
from choicec.compiler.predictors.linear_predictors import Predictor
from choicec.inference.linalg.sparse_derivatives import NoSparseDerivativeError

_CONSTANT_INPUTS = (0.0, 1.0)
"""A kernel's first inputs. Its coefficients follow, in the order of their positions."""
_AXIS_STEP = 0.01


class RowLikelihood:
    def __init__(self, design: Design, likelihood: Likelihood) -> None:
        """Pack `likelihood` with one new coefficient for each row, in place of its predictor.

        Raise `NoSparseDerivativeError` if its kernel does not take those as its leading inputs.
        """
        rows, self.pieces = design.scope.rows, likelihood.predictor.pieces
        lengths = (len(p.index) for p in self.pieces if isinstance(p.index, np.ndarray))
        self.row_count = row_count = next(lengths, len(likelihood.weights))
        is_row_wise = row_count == len(likelihood.weights)
        self.case_starts = np.append(
            np.arange(row_count) if is_row_wise else likelihood.get_observation_rows(rows),
            row_count,
        )
        sizes = np.diff(self.case_starts)
        self.max_case_size = int(sizes.max())
        self._offsets = np.arange(row_count) - np.repeat(self.case_starts[:-1], sizes)
        parameters = copy(design.parameters)
        positions = parameters.size + np.arange(row_count)
        parameters.size += row_count
        predictor = Predictor([], [IndexedColumn(None, positions)], [])
        packed = replace(cast(Any, likelihood), predictor=predictor).pack(parameters)
        self._kernel = packed.build_kernel()
        self.other_inputs = _drop_coefficients(packed.inputs, positions)
        """The kernel's inputs after the predictor: dispersions, lambdas and so on."""

    def compute_weights(self, predictor: Floats, others: Floats, step: float) -> Floats:
        """Return minus the Hessian in `predictor`, as [index within the case, row].

        `others` holds the values of `other_inputs`, and `step` is that of the central differences.
        """
        weights = np.empty((self.max_case_size, self.row_count))
        for offset, row in enumerate(weights):
            shift = step * (self._offsets == offset) if len(weights) > 1 else step
            change = self._compute_gradient(predictor - shift, others)
            change -= self._compute_gradient(predictor + shift, others)
            np.divide(change[: self.row_count], 2 * step, out=row)
        return weights

    def differentiate_weights(self, predictor: Floats, others: Floats, axes: Floats) -> Floats:
        """Return the gradient of the sum of a' W a over the rows a of `axes`, where W is minus the
        Hessian in `predictor`. It is in `predictor` and then in `others`.
        """
        centre = 2 * self._compute_gradient(predictor, others)
        total = np.zeros(len(centre))
        for axis in axes:
            total += centre - self._compute_gradient(predictor + _AXIS_STEP * axis, others)
            total -= self._compute_gradient(predictor - _AXIS_STEP * axis, others)
        return total / _AXIS_STEP**2

    def _compute_gradient(self, predictor: Floats, others: Floats) -> Floats:
        inputs = np.concatenate([_CONSTANT_INPUTS, predictor, others])
        gradient = np.empty(len(inputs))
        self._kernel(inputs, gradient)
        return gradient[len(_CONSTANT_INPUTS) :]


def _drop_coefficients(inputs: Symbolic, positions: Ints) -> Symbolic:
    """Return the elements of `inputs` after the constants and the parameters at `positions`."""
    match inputs:
        case symbolic.Stack(operands=(first, *rest)):
            return symbolic.concatenate_vectors([_drop_coefficients(first, positions), *rest])
        case symbolic.Linear(operands=(symbolic.Lookup() as lookup,)):
            rows, sources = inputs.rows - len(_CONSTANT_INPUTS), lookup.positions[inputs.columns]
            is_kept = rows >= len(positions)
            if np.array_equal(sources[(rows >= 0) & ~is_kept], positions):
                return symbolic.sum_weighted_parameters(
                    rows[is_kept] - len(positions),
                    sources[is_kept],
                    inputs.weights[is_kept],
                    inputs.size - len(_CONSTANT_INPUTS) - len(positions),
                )
    raise NoSparseDerivativeError
