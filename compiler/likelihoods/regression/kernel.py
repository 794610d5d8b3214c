"""The row-wise regression kernel.

`x` holds the coefficients, then the family's two parameters.

The family's log density is a separate C function, which is called once for each block of rows.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from choicec.compiler.arrays import Floats
from choicec.compiler.likelihoods.log_densities import Terms
from choicec.compiler.runtime.compilation import compile_c_function
from choicec.compiler.runtime.jit import (
    call_kernel,
    jit_internal,
    specialize,
)
from choicec.compiler.runtime.kernel_arguments import (
    FloatMatrix,
    FloatTensor,
)
from choicec.compiler.runtime.linear_predictor import (
    PackedPredictor,
    add_predictor,
    backpropagate_predictor,
    gather_coefficients,
    is_run_start,
    scatter_gradient,
)
from choicec.compiler.runtime.memory import (
    allocate_zeros,
    fill_zeros,
    view_array,
)
from choicec.compiler.runtime.special_functions import exp

RESPONSE, TRIALS, WEIGHT = range(3)
_ETA, _TERMS, _PARAMETERS, _POOLED, _WORK_ROWS = 0, 1, 5, 6, 7
"""Rows of the workspace. The family's two parameters are in the first lanes of their row,
and `_POOLED` holds the first by lane, if it varies."""
_compute_terms: Callable[..., Terms]
_is_pooled: bool
"""Both are bound by `compile_family`. A common parameter's log is then computed once a block."""


class RegressionArguments(NamedTuple):
    predictor: PackedPredictor
    data: FloatTensor
    """[block, field, lane], with the fields `RESPONSE`, `TRIALS` and `WEIGHT`."""
    family_address: int
    """The result of `compile_family`."""
    exponentiate: bool
    """Whether the family receives the exponential of the predictor."""
    dispersion_lookup: int
    """The row of the predictor's indexes that gathers the first parameter; -1 if it is common."""
    pointwise: FloatMatrix
    """Unless empty, receives each row's unweighted log density, by [block, lane]."""


def _evaluate_block(data_address: int, work_address: int, lane_count: int) -> float:
    data = view_array(data_address, (3, lane_count), np.float64)
    work = view_array(work_address, (_WORK_ROWS, lane_count), np.float64)
    y, trials, eta, out = data[RESPONSE], data[TRIALS], work[_ETA], work[_TERMS:]
    first, second = work[_PARAMETERS, 0], work[_PARAMETERS, 1]
    for lane in range(lane_count):
        if _is_pooled:  # noqa: F821
            first = work[_POOLED, lane]
        terms = _compute_terms(y[lane], eta[lane], trials[lane], first, second)  # noqa: F821
        out[0, lane], out[1, lane], out[2, lane], out[3, lane] = terms
    return 0.0


@cache
def compile_family(compute_terms: Callable[..., Terms], is_pooled: bool) -> int:
    """Return the address of a loop over a block's rows, with `compute_terms` inlined."""
    name = f"{compute_terms.__module__.rpartition('.')[2]}_{compute_terms.__name__}"
    name += "_pooled" * is_pooled
    function = specialize(_evaluate_block, name, _compute_terms=compute_terms, _is_pooled=is_pooled)
    return int(compile_c_function(function).address)


@jit_internal
def evaluate_regression_kernel(
    x: Floats, gradient: Floats, arguments: RegressionArguments
) -> float:
    columns, indexes, entries = arguments.predictor
    data, pointwise, exponentiate = arguments.data, arguments.pointwise, arguments.exponentiate
    lane_count, lookup = columns.shape[2], arguments.dispersion_lookup
    work, index_workspace = (
        allocate_zeros((_WORK_ROWS, lane_count)),
        allocate_zeros((2, indexes.shape[1], lane_count)),
    )
    eta, terms, gathered, gathered_gradient = (
        work[:_TERMS],
        work[_TERMS:],
        index_workspace[0],
        index_workspace[1],
    )
    work[_PARAMETERS, 0], work[_PARAMETERS, 1] = x[-2], x[-1]
    fill_zeros(gradient)
    value = first_gradient = second_gradient = 0.0
    for block in range(len(columns)):
        fill_zeros(eta)
        if is_run_start(indexes, block):
            gather_coefficients(x, indexes[block], gathered)
        add_predictor(x, columns[block], gathered, entries, eta)
        if exponentiate:
            for lane in range(lane_count):
                eta[0, lane] = exp(eta[0, lane])
        if lookup >= 0:
            for lane in range(lane_count):
                work[_POOLED, lane] = gathered[lookup, lane]
        call_kernel(arguments.family_address, data[block].ctypes.data, work.ctypes.data, lane_count)
        for lane in range(lane_count):
            weight = data[block, WEIGHT, lane]
            value += weight * terms[0, lane]
            first_gradient += weight * terms[2, lane]
            second_gradient += weight * terms[3, lane]
            eta[0, lane] = weight * terms[1, lane] * (eta[0, lane] if exponentiate else 1.0)
        if len(pointwise):
            for lane in range(lane_count):
                pointwise[block, lane] = terms[0, lane]
        if len(gradient):
            if lookup >= 0:
                for lane in range(lane_count):
                    gathered_gradient[lookup, lane] += data[block, WEIGHT, lane] * terms[2, lane]
            backpropagate_predictor(gradient, columns[block], gathered_gradient, entries, eta)
            if is_run_start(indexes, block + 1):
                scatter_gradient(gradient, indexes[block], gathered_gradient)
    if len(gradient):
        gradient[-2], gradient[-1] = (first_gradient if lookup < 0 else 0.0), second_gradient
    return value
