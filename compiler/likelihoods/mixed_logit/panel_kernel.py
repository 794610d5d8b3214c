"""The multinomial logit kernel for panels, which gives each individual's log-likelihood.

Each lane holds a sequence of one individual's cases, as differences from the chosen alternative.
Utilities are in single precision, which doubles the vector width. The rounding error is about
1e-7 for each case, far below what a Metropolis test resolves but too much for an optimiser.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from choicec.compiler.arrays import Array, Floats
from choicec.compiler.runtime.jit import jit_in_place, jit_scalar
from choicec.compiler.runtime.kernel_arguments import (
    Float32Matrix,
    Float32Tensor,
    FloatMatrix,
    IntVector,
    UInt32Tensor,
)
from choicec.compiler.runtime.memory import fill_zeros
from choicec.compiler.runtime.special_functions import log

_ZERO = np.float32(0)
_LOG2, _INVERSE_LOG2 = np.float32(math.log(2)), np.float32(1 / math.log(2))
_ROUNDING_BIAS = np.float32(1.5 * 2**23)
_MIN_EXPONENT = np.float32(-60)
_EXP_SERIES = tuple(np.float32(1 / math.factorial(n)) for n in range(6, -1, -1))


class PanelArguments(NamedTuple):
    block_starts: IntVector
    """The first task of each block of lanes. A task is one case in every lane."""
    indexes: UInt32Tensor
    """The index in `x` of each coefficient, by [block, column, lane]."""
    differences: Float32Tensor
    """[task and rejected alternative, column, lane]."""
    weights: Float32Matrix
    """[task, lane], and 0 for padding."""
    lane_logp: FloatMatrix
    """The output: each sequence's weighted log-likelihood, by [block, lane]."""
    coefficients: Float32Matrix
    """A workspace of [column, lane], as `adjoints` is."""
    adjoints: Float32Matrix
    utilities: Float32Matrix
    """A workspace with a row for each rejected alternative, and two more."""


@jit_scalar
def _compute_single_exp(x: Any) -> Any:
    """As `special_functions.exp`, in single precision, for `x` of at most 0."""
    x = _MIN_EXPONENT if x < _MIN_EXPONENT else x
    shifted = np.float32(x * _INVERSE_LOG2 + _ROUNDING_BIAS)
    remainder, result = x - (shifted - _ROUNDING_BIAS) * _LOG2, _EXP_SERIES[0]
    for position in range(1, len(_EXP_SERIES)):
        result = result * remainder + _EXP_SERIES[position]
    return result * np.int32((shifted.view(np.int32) + 127) << 23).view(np.float32)


@jit_in_place
def _add_task(
    differences: Array, weights: Array, lane_logp: Floats, arguments: PanelArguments
) -> None:
    coefficients, adjoints, work = arguments.coefficients, arguments.adjoints, arguments.utilities
    slot_count, column_count, lane_count = differences.shape
    maximums, sums = work[slot_count], work[slot_count + 1]
    fill_zeros(work)
    for slot in range(slot_count):
        utilities = work[slot]
        for column in range(column_count):
            for lane in range(lane_count):
                utilities[lane] += coefficients[column, lane] * differences[slot, column, lane]
        for lane in range(lane_count):
            utility, maximum = utilities[lane], maximums[lane]
            maximums[lane] = utility if utility > maximum else maximum
    for lane in range(lane_count):
        sums[lane] = _compute_single_exp(_ZERO - maximums[lane])
    for slot in range(slot_count):
        for lane in range(lane_count):
            work[slot, lane] = odds = _compute_single_exp(work[slot, lane] - maximums[lane])
            sums[lane] += odds
    for lane in range(lane_count):
        lane_logp[lane] -= weights[lane] * (maximums[lane] + log(np.float64(sums[lane])))
    for lane in range(lane_count):
        sums[lane] = weights[lane] / sums[lane]
    for slot in range(slot_count):
        shares = work[slot]
        for lane in range(lane_count):
            shares[lane] *= sums[lane]
        for column in range(column_count):
            for lane in range(lane_count):
                adjoints[column, lane] -= shares[lane] * differences[slot, column, lane]


@jit_in_place
def evaluate_panel_kernel(x: Floats, gradient: Floats, arguments: PanelArguments) -> float:
    indexes, starts, lane_logp = arguments.indexes, arguments.block_starts, arguments.lane_logp
    coefficients, adjoints = arguments.coefficients, arguments.adjoints
    block_count, column_count, lane_count = indexes.shape
    slot_count, total = len(arguments.utilities) - 2, 0.0
    fill_zeros(gradient)
    fill_zeros(lane_logp)
    for block in range(block_count):
        for column in range(column_count):
            for lane in range(lane_count):
                coefficients[column, lane] = x[indexes[block, column, lane]]
        fill_zeros(adjoints)
        for task in range(starts[block], starts[block + 1]):
            differences = arguments.differences[task * slot_count : (task + 1) * slot_count]
            _add_task(differences, arguments.weights[task], lane_logp[block], arguments)
        for column in range(column_count if len(gradient) else 0):
            for lane in range(lane_count):
                gradient[indexes[block, column, lane]] += adjoints[column, lane]
        for lane in range(lane_count):
            total += lane_logp[block, lane]
    return total
