"""The linear predictor on one block of cases, forwards and backwards.

Cases are the innermost axis (the lanes), so every inner loop vectorises. An entry adds a column
times a coefficient to one row of the output. Its coefficient is either the same in every lane or
looked up through an index column. Lookups do not vectorise, so a run of blocks with the same index
columns gathers the coefficients once, and scatters their gradient once.
"""

from typing import NamedTuple

from choicec.compiler.arrays import Array, Floats, Ints
from choicec.compiler.runtime.jit import jit_in_place
from choicec.compiler.runtime.kernel_arguments import FloatTensor, IntMatrix, UInt32Tensor

ROW, COLUMN, COEFFICIENT, INDEX = range(4)
"""The fields of an entry. `INDEX` is -1 when `COEFFICIENT` applies."""


class PackedPredictor(NamedTuple):
    """`columns` and `indexes` are [block, column, lane], and `entries` is [entry, field]."""

    columns: FloatTensor
    indexes: UInt32Tensor
    entries: IntMatrix

    def select_blocks(self, blocks: slice) -> PackedPredictor:
        return PackedPredictor(self.columns[blocks], self.indexes[blocks], self.entries)


@jit_in_place
def is_run_start(indexes: Array, block: int) -> bool:
    """Return whether `block` has different `indexes` from the previous block, or is the first or
    past the end.
    """
    if block == 0 or block == len(indexes):
        return True
    differences = 0
    for index in range(indexes.shape[1]):
        for lane in range(indexes.shape[2]):
            differences |= indexes[block, index, lane] ^ indexes[block - 1, index, lane]
        if differences:
            return True
    return False


@jit_in_place
def gather_coefficients(x: Floats, indexes: Array, gathered: Floats) -> None:
    for index in range(len(indexes)):
        for lane in range(indexes.shape[1]):
            gathered[index, lane] = x[indexes[index, lane]]


@jit_in_place
def scatter_gradient(gradient: Floats, indexes: Array, gathered_gradient: Floats) -> None:
    for index in range(len(indexes)):
        for lane in range(indexes.shape[1]):
            gradient[indexes[index, lane]] += gathered_gradient[index, lane]
        for lane in range(indexes.shape[1]):
            gathered_gradient[index, lane] = 0.0


@jit_in_place
def add_predictor(x: Floats, columns: Floats, gathered: Floats, entries: Ints, out: Floats) -> None:
    lane_count = out.shape[1]
    for entry in range(len(entries)):
        row, column, index = entries[entry, ROW], entries[entry, COLUMN], entries[entry, INDEX]
        if index < 0:
            coefficient = x[entries[entry, COEFFICIENT]]
            for lane in range(lane_count):
                out[row, lane] += coefficient * columns[column, lane]
        else:
            for lane in range(lane_count):
                out[row, lane] += gathered[index, lane] * columns[column, lane]


@jit_in_place
def backpropagate_predictor(
    gradient: Floats, columns: Floats, gathered_gradient: Floats, entries: Ints, adjoint: Floats
) -> None:
    lane_count = adjoint.shape[1]
    for entry in range(len(entries)):
        row, column, index = entries[entry, ROW], entries[entry, COLUMN], entries[entry, INDEX]
        if index < 0:
            total = 0.0
            for lane in range(lane_count):
                total += adjoint[row, lane] * columns[column, lane]
            gradient[entries[entry, COEFFICIENT]] += total
        else:
            for lane in range(lane_count):
                gathered_gradient[index, lane] += adjoint[row, lane] * columns[column, lane]
