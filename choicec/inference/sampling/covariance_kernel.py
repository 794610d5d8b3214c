"""Compiled maps between a population's coordinates and the Cholesky factor of its covariance.

Row r of the factor is built as in a C-vine. The remainder starts at the signed sd. Each entry is
the remainder times a partial correlation p, which then multiplies the remainder by sqrt(1 - p^2).
The diagonal entry is the final remainder.
"""

import math
from typing import NamedTuple

import numpy as np

from choicec.compiler.arrays import Floats, Ints
from choicec.compiler.runtime.jit import jit_in_place, jit_internal
from choicec.compiler.runtime.memory import allocate_zeros


class PopulationLayout(NamedTuple):
    """The state indexes of the population's parameters, by column of random coefficients."""

    means: Ints
    sds: Ints
    partials: Ints
    """[row, column], or -1 for a pair that is not correlated."""
    block_starts: Ints
    """The first of the consecutive columns that each column is correlated with, or itself."""
    block_sizes: Ints


@jit_internal
def build_factor(layout: PopulationLayout, state: Floats) -> Floats:
    factor: Floats = allocate_zeros((len(layout.sds), len(layout.sds)))
    for row in range(len(factor)):
        remainder = state[layout.sds[row]]
        for column in range(layout.block_starts[row], row):
            partial = math.tanh(state[layout.partials[row, column]])
            factor[row, column] = remainder * partial
            remainder *= math.sqrt(1 - partial * partial)
        factor[row, row] = remainder
    return factor


@jit_in_place
def write_factor(layout: PopulationLayout, factor: Floats, state: Floats) -> float:
    """Write the coordinates of `factor` to `state`, and return the log absolute determinant of
    their Jacobian with respect to `factor`.
    """
    log_jacobian = 0.0
    for row in range(len(factor)):
        remainder, product = factor[row, row], 1.0
        for column in range(row - 1, layout.block_starts[row] - 1, -1):
            entry, previous = factor[row, column], remainder
            remainder = math.copysign(math.sqrt(previous * previous + entry * entry), previous)
            state[layout.partials[row, column]] = math.asinh(entry / previous)
            product *= previous
        state[layout.sds[row]] = remainder
        log_jacobian -= math.log(abs(product))
    return log_jacobian


@jit_in_place
def backpropagate_factor(
    layout: PopulationLayout, factor: Floats, factor_gradient: Floats, gradient: Floats
) -> None:
    """Add to `gradient` the gradient that `factor_gradient` implies for the coordinates."""
    for row in range(len(factor)):
        remainder = factor[row, row]
        log_remainder_gradient = factor_gradient[row, row] * remainder
        for column in range(row - 1, layout.block_starts[row] - 1, -1):
            entry, squared = factor[row, column], remainder * remainder
            remainder = math.copysign(math.sqrt(squared + entry * entry), remainder)
            gradient[layout.partials[row, column]] += (
                factor_gradient[row, column] * squared - entry * log_remainder_gradient
            ) / remainder
            log_remainder_gradient += factor_gradient[row, column] * entry
        gradient[layout.sds[row]] += log_remainder_gradient / remainder


@jit_internal
def invert_factor(factor: Floats) -> Floats:
    """Return the inverse of the lower-triangular `factor`."""
    inverse: Floats = allocate_zeros(factor.shape)
    for row in range(len(factor)):
        inverse[row, row] = 1 / factor[row, row]
        for column in range(row):
            total = 0.0
            for inner in range(column, row):
                total += factor[row, inner] * inverse[inner, column]
            inverse[row, column] = -total * inverse[row, row]
    return inverse


@jit_in_place
def factorize_lanes(matrices: Floats, min_pivots: Floats) -> None:
    """Replace the lower triangle of `matrices`, [row, column, lane], by its Cholesky factor, with
    the reciprocal on the diagonal. Each row's squared pivot is at least its entry of `min_pivots`.
    """
    lane_count = matrices.shape[2]
    for row in range(len(matrices)):
        for column in range(row + 1):
            target = matrices[row, column]
            for inner in range(column):
                left, right = matrices[row, inner], matrices[column, inner]
                for lane in range(lane_count):
                    target[lane] -= left[lane] * right[lane]
            pivots, min_pivot = matrices[column, column], min_pivots[row]
            if column < row:
                for lane in range(lane_count):
                    target[lane] *= pivots[lane]
            else:
                for lane in range(lane_count):
                    pivot = target[lane] if target[lane] > min_pivot else min_pivot
                    target[lane] = 1 / math.sqrt(pivot)


@jit_in_place
def solve_lanes(factors: Floats, vectors: Floats, is_transposed: np.bool_) -> None:
    """Solve each lane's triangular system in place, for `factors` from `factorize_lanes`.

    `is_transposed` is a NumPy scalar, since Numba compiles again for each literal argument.
    """
    size, lane_count = vectors.shape
    for step in range(size):
        row = size - 1 - step if is_transposed else step
        target, pivots = vectors[row], factors[row, row]
        for earlier_step in range(step):
            other = size - 1 - earlier_step if is_transposed else earlier_step
            entries, solved = factors[max(row, other), min(row, other)], vectors[other]
            for lane in range(lane_count):
                target[lane] -= entries[lane] * solved[lane]
        for lane in range(lane_count):
            target[lane] *= pivots[lane]


@jit_in_place
def add_matrix_product(matrix: Floats, vectors: Floats, out: Floats) -> None:
    """Add `matrix` times `vectors`, [row, lane], to `out`, skipping the zeros of `matrix`."""
    for row in range(matrix.shape[0]):
        for column in range(matrix.shape[1]):
            entry, source, target = matrix[row, column], vectors[column], out[row]
            if entry != 0:
                for lane in range(len(target)):
                    target[lane] += entry * source[lane]


@jit_internal
def sum_outer_products(layout: PopulationLayout, left: Floats, right: Floats) -> Floats:
    """Return `left` times `right` transposed, at the entries that the factor has."""
    sums: Floats = allocate_zeros((len(left), len(left)))
    for row in range(len(left)):
        for column in range(layout.block_starts[row], row + 1):
            total = 0.0
            for lane in range(left.shape[1]):
                total += left[row, lane] * right[column, lane]
            sums[row, column] = total
    return sums
