"""The latent class kernel: each person's likelihood under a finite mixture of logits.

`x` holds each class's input to its kernel, then every person's log odds of each class.
"""

import math
from typing import NamedTuple

import numpy as np

from choicec.compiler.arrays import Floats
from choicec.compiler.runtime.jit import KernelList, call_kernel, jit_internal
from choicec.compiler.runtime.kernel_arguments import (
    FloatMatrix,
    IntVector,
)
from choicec.compiler.runtime.memory import (
    view_array,
)


class LatentClassArguments(NamedTuple):
    class_kernels: KernelList
    input_starts: IntVector
    """The offset in `x` of each class's inputs, and then of the log odds."""
    person: IntVector
    """The person of each lane."""
    weights: FloatMatrix
    table_layout: IntVector
    """The size of a class's table, and the offsets in it of the weights and of `pointwise`."""


@jit_internal
def evaluate_latent_class_kernel(
    x: Floats, gradient: Floats, arguments: LatentClassArguments
) -> float:
    addresses, tables = arguments.class_kernels
    person, weights = arguments.person, arguments.weights
    layout = arguments.table_layout
    table_size, weights_offset, pointwise_offset = layout[0], layout[1], layout[2]
    class_count, first_odds = len(addresses), arguments.input_starts[-1]
    odds = x[first_odds:].reshape(class_count, -1)
    person_count, case_weights = odds.shape[1], weights.reshape(weights.size)
    case_buffer, joint = np.empty(weights.size), odds.copy()
    # Chains share the classes' tables, so each call points its own copy at its own scratch.
    table_copy = np.empty(table_size, np.int64)
    value = 0.0
    for sweep in range(2 if len(gradient) else 1):
        for class_index in range(class_count):
            original = view_array(tables[class_index], (table_size,), np.int64)
            for word in range(table_size):
                table_copy[word] = original[word]
            offset = weights_offset if sweep else pointwise_offset
            start = arguments.input_starts[class_index]
            table_copy[offset], table_copy[offset + 1], table_copy[offset + 2] = (
                case_buffer.ctypes.data,
                weights.shape[0],
                weights.shape[1],
            )
            for case in range(len(person) * sweep):
                case_buffer[case] = case_weights[case] * joint[class_index, person[case]]
            call_kernel(
                addresses[class_index],
                x[start:].ctypes.data,
                np.int64(gradient[start:].ctypes.data) * sweep,
                table_copy.ctypes.data,
            )
            for case in range(len(person) * (1 - sweep)):
                joint[class_index, person[case]] += case_weights[case] * case_buffer[case]
        for person_index in range(person_count * (1 - sweep)):
            max_joint, max_odds = joint[0, person_index], odds[0, person_index]
            for class_index in range(class_count):
                max_joint, max_odds = (
                    max(max_joint, joint[class_index, person_index]),
                    max(max_odds, odds[class_index, person_index]),
                )
            total = total_odds = 0.0
            for class_index in range(class_count):
                joint[class_index, person_index] = math.exp(
                    joint[class_index, person_index] - max_joint
                )
                total += joint[class_index, person_index]
                total_odds += math.exp(odds[class_index, person_index] - max_odds)
            value += max_joint - max_odds + math.log(total / total_odds)
            for class_index in range(class_count):
                joint[class_index, person_index] /= total
                if len(gradient):
                    prior = math.exp(odds[class_index, person_index] - max_odds) / total_odds
                    gradient[first_odds + class_index * person_count + person_index] = (
                        joint[class_index, person_index] - prior
                    )
    return value
