"""Kernels for Z' W Z, where Z = X J and W is block diagonal by case.

X maps coefficients to the rows' predictor, and J maps coordinates to coefficients. A case is one
row of a regression, or the alternatives of one choice. A matrix that is block diagonal by case is
stored as [index within the case, row]. A case's members are the columns of Z that it reaches.
"""

import math
from typing import NamedTuple

import numpy as np

from choicec.compiler.arrays import Array, Floats, Ints
from choicec.compiler.runtime.jit import jit_cached, jit_scalar
from choicec.inference.linalg.column_kernels import find_position
from choicec.inference.linalg.elimination import Supernodes

_MIN_RELATIVE_PIVOT = 1e-12


class CaseDesign(NamedTuple):
    case_starts: Ints
    """The first row of each case, and then the row count."""
    indexes: Ints
    """X as [row, piece]: the index of a coefficient."""
    values: Floats
    jacobian_starts: Ints
    """J in compressed rows, with columns in elimination order."""
    jacobian_columns: Ints
    column_count: int


@jit_scalar
def _load_case(
    design: CaseDesign, jacobian: Floats, case: int, slots: Ints, members: Ints, z: Floats
) -> int:
    """List the case's `members`, fill `z` with its part of Z', and return the member count.

    `slots` receives each member's index in `members`. It needs no clearing between cases.
    """
    first, last, count = design.case_starts[case], design.case_starts[case + 1], 0
    for row in range(first, last):
        for piece in range(design.indexes.shape[1]):
            index = design.indexes[row, piece]
            for entry in range(design.jacobian_starts[index], design.jacobian_starts[index + 1]):
                column = design.jacobian_columns[entry]
                slot = slots[column]
                if slot >= count or members[slot] != column:
                    slots[column], members[count], slot = count, column, count
                    for offset in range(last - first):
                        z[slot, offset] = 0.0
                    count += 1
                z[slot, row - first] += design.values[row, piece] * jacobian[entry]
    return count


@jit_cached
def locate_pairs(design: CaseDesign, supernodes: Supernodes, z: Floats, positions: Array) -> None:
    """Fill `positions` with the storage position of each pair of each case's members.

    `z` is a workspace of shape [member, index within the case], as in the other kernels.
    """
    slots, members = np.zeros(design.column_count, np.int64), np.empty(len(z), np.int64)
    jacobian, cursor = np.zeros(len(design.jacobian_columns)), 0
    for case in range(len(design.case_starts) - 1):
        for slot in range(_load_case(design, jacobian, case, slots, members, z)):
            for other in range(slot + 1):
                positions[cursor] = find_position(supernodes, members[slot], members[other])
                cursor += 1


@jit_cached
def add_cross_products(
    design: CaseDesign, positions: Array, z: Floats, jacobian: Floats, weights: Floats, out: Floats
) -> None:
    """Add Z' W Z to the storage `out`, where `weights` is W."""
    slots, members = np.zeros(design.column_count, np.int64), np.empty(len(z), np.int64)
    weighted, sums, cursor = np.empty((z.shape[1], len(z))), np.empty(len(z)), 0
    for case in range(len(design.case_starts) - 1):
        first = design.case_starts[case]
        size = design.case_starts[case + 1] - first
        count = _load_case(design, jacobian, case, slots, members, z)
        if size == 1:
            for slot in range(count):
                factor = weights[0, first] * z[slot, 0]
                for other in range(slot + 1):
                    out[positions[cursor + other]] += factor * z[other, 0]
                cursor += slot + 1
            continue
        for slot in range(count):
            for offset in range(size):
                weighted[offset, slot] = 0.0
            for inner in range(size):
                value = z[slot, inner]
                if value != 0:
                    for offset in range(size):
                        weighted[offset, slot] += weights[inner, first + offset] * value
            for other in range(slot + 1):
                sums[other] = 0.0
            for offset in range(size):
                value = z[slot, offset]
                if value != 0:
                    for other in range(slot + 1):
                        sums[other] += value * weighted[offset, other]
            for other in range(slot + 1):
                out[positions[cursor + other]] += sums[other]
            cursor += slot + 1


@jit_cached
def differentiate_trace(
    design: CaseDesign,
    positions: Array,
    z: Floats,
    jacobian: Floats,
    weights: Floats,
    inverse: Floats,
    adjoint: Floats,
) -> Floats:
    """Add the gradient of tr(S Z' W Z) in `jacobian` to `adjoint`, where `inverse` stores S.

    Return the lower Cholesky factor of each case's block of Z S Z', as [column, row].
    """
    slots, members = np.zeros(design.column_count, np.int64), np.empty(len(z), np.int64)
    covariance, product = np.empty((len(z), len(z))), np.empty((z.shape[1], len(z)))
    axes, cursor = np.zeros(weights.shape), 0
    for case in range(len(design.case_starts) - 1):
        first = design.case_starts[case]
        size = design.case_starts[case + 1] - first
        count = _load_case(design, jacobian, case, slots, members, z)
        for slot in range(count):
            for other in range(slot + 1):
                covariance[slot, other] = covariance[other, slot] = inverse[positions[cursor]]
                cursor += 1
        for offset in range(size):
            for other in range(count):
                product[offset, other] = 0.0
            for slot in range(count):
                value = z[slot, offset]
                if value != 0:
                    for other in range(count):
                        product[offset, other] += value * covariance[slot, other]
        for row in range(first, first + size):
            for piece in range(design.indexes.shape[1]):
                index = design.indexes[row, piece]
                for entry in range(
                    design.jacobian_starts[index], design.jacobian_starts[index + 1]
                ):
                    slot, total = slots[design.jacobian_columns[entry]], 0.0
                    for offset in range(size):
                        total += weights[offset, row] * product[offset, slot]
                    adjoint[entry] += 2 * design.values[row, piece] * total
        for slot in range(count):
            for column in range(size):
                value = z[slot, column]
                if value != 0:
                    for offset in range(column, size):
                        axes[column, first + offset] += value * product[offset, slot]
        _factor_semidefinite(axes, first, size)
    return axes


@jit_scalar
def _factor_semidefinite(blocks: Floats, first: int, size: int) -> None:
    """Replace the lower triangle of the case at row `first` by its Cholesky factor."""
    for column in range(size):
        floor = _MIN_RELATIVE_PIVOT * abs(blocks[column, first + column])
        for earlier in range(column):
            factor = blocks[earlier, first + column]
            for row in range(first + column, first + size):
                blocks[column, row] -= factor * blocks[earlier, row]
        pivot = blocks[column, first + column]
        scale = 1 / math.sqrt(pivot) if pivot > floor else 0.0
        for row in range(first + column, first + size):
            blocks[column, row] *= scale
