"""The kernel of a normal linear model on sufficient statistics, with one group's random effects
marginalised.

`x` holds the coefficients, sigma, and the effects' q x q Cholesky factor. The statistics are
computed around initial coefficients, which avoids cancellation. Small matrices have the groups as
their last axis, so that the loops vectorise across groups.
"""

import math
from typing import NamedTuple

import numpy as np

from choicec.compiler.arrays import Floats
from choicec.compiler.runtime.jit import jit_cached, jit_internal
from choicec.compiler.runtime.kernel_arguments import (
    FloatMatrix,
    FloatTensor,
    FloatVector,
    IntVector,
    UInt32Vector,
)
from choicec.compiler.runtime.special_functions import HALF_LOG_TAU, log


class CsrMatrix(NamedTuple):
    starts: IntVector
    columns: UInt32Vector
    values: FloatVector


class GaussianArguments(NamedTuple):
    """With columns X, effects' columns Z and residuals r at the coefficients `origin`."""

    origin: FloatVector
    total_weight: float
    residual_squares: float
    gram: CsrMatrix
    """X'X."""
    cross: CsrMatrix
    """Z'X."""
    scores: FloatVector
    """X'r."""
    sums: FloatMatrix
    """Z'r, by [column, group]."""
    moments: FloatTensor
    """Z'Z, by [column, column, group]."""


@jit_internal
def _subtract_product(matrix: CsrMatrix, x: Floats, out: Floats) -> None:
    """`out -= matrix @ x`."""
    starts, columns, values = matrix
    for row in range(len(out)):
        total = 0.0
        for entry in range(starts[row], starts[row + 1]):
            total += values[entry] * x[columns[entry]]
        out[row] -= total


@jit_internal
def _multiply_shared(factor: Floats, rows: Floats) -> Floats:
    """`factor @ rows`, with the same small matrix for every group."""
    out = np.zeros(rows.shape)
    for row in range(len(factor)):
        for inner in range(len(factor)):
            weight = factor[row, inner]
            if weight != 0:
                for lane in range(rows.shape[1]):
                    out[row, lane] += weight * rows[inner, lane]
    return out


@jit_internal
def _multiply_per_group(matrices: Floats, vectors: Floats) -> Floats:
    """Return `matrices[:, :, g] @ vectors[:, g]` for each group g."""
    out = np.zeros(vectors.shape)
    for row in range(len(vectors)):
        for inner in range(len(vectors)):
            for lane in range(vectors.shape[1]):
                out[row, lane] += matrices[row, inner, lane] * vectors[inner, lane]
    return out


@jit_internal
def _compute_dot(residual_sums: Floats, right: Floats) -> float:
    total = 0.0
    for lane in range(len(residual_sums)):
        total += residual_sums[lane] * right[lane]
    return total


@jit_internal
def _invert_in_place(matrices: Floats) -> float:
    """Invert the positive definite `matrices` in place, and return the sum of their log
    determinants.
    """
    size, _, group_count = matrices.shape
    log_determinant, pivot = 0.0, np.empty(group_count)
    for step in range(size):
        for lane in range(group_count):
            log_determinant += log(matrices[step, step, lane])
            pivot[lane] = 1 / matrices[step, step, lane]
            matrices[step, step, lane] = 1.0
        for column in range(size):
            for lane in range(group_count):
                matrices[step, column, lane] *= pivot[lane]
        for row in range(size):
            if row != step:
                for lane in range(group_count):
                    pivot[lane], matrices[row, step, lane] = matrices[row, step, lane], 0.0
                for column in range(size):
                    for lane in range(group_count):
                        matrices[row, column, lane] -= pivot[lane] * matrices[step, column, lane]
    return log_determinant


@jit_internal
def _compute_conditional_terms(
    relative_factor: Floats, moments: Floats
) -> tuple[Floats, Floats, Floats, float]:
    """With R the factor over sigma and S = Z'Z: R', R'S, (I + R'SR)^-1 and log |I + R'SR|."""
    size, _, group_count = moments.shape
    transposed = np.empty((size, size))
    for row in range(size):
        for column in range(size):
            transposed[row, column] = relative_factor[column, row]
    projected_moments = _multiply_shared(
        transposed, moments.reshape(size, size * group_count)
    ).reshape(size, size, group_count)
    inverse = np.empty(moments.shape)
    for row in range(size):
        product = _multiply_shared(transposed, projected_moments[row])
        for column in range(size):
            for lane in range(group_count):
                inverse[row, column, lane] = product[column, lane] + (row == column)
    return transposed, projected_moments, inverse, _invert_in_place(inverse)


@jit_internal
def _unpack_inputs(x: Floats, origin: Floats, size: int) -> tuple[Floats, float, Floats]:
    coefficient_count = len(origin)
    step, relative_factor = np.empty(coefficient_count), np.empty((size, size))
    for position in range(coefficient_count):
        step[position] = x[position] - origin[position]
    for cell in range(size * size):
        relative_factor[cell // size, cell % size] = (
            x[coefficient_count + 1 + cell] / x[coefficient_count]
        )
    return step, x[coefficient_count], relative_factor


@jit_internal
def evaluate_gaussian_kernel(x: Floats, gradient: Floats, arguments: GaussianArguments) -> float:
    origin, total_weight, initial_squares, gram, cross, scores, sums, moments = arguments
    size, coefficient_count = len(sums), len(origin)
    step, sigma, relative_factor = _unpack_inputs(x, origin, size)
    score, residual_sums = scores.copy(), sums.copy()
    _subtract_product(gram, step, score)
    _subtract_product(cross, step, residual_sums.reshape(residual_sums.size))
    transposed, projected_moments, inverse, log_determinant = _compute_conditional_terms(
        relative_factor, moments
    )
    standardised_effects = _multiply_per_group(inverse, _multiply_shared(transposed, residual_sums))
    effects = _multiply_shared(relative_factor, standardised_effects)
    residual_squares = initial_squares - _compute_dot(step, scores) - _compute_dot(step, score)
    residual_squares -= _compute_dot(
        residual_sums.reshape(residual_sums.size), effects.reshape(residual_sums.size)
    )
    value: float = -total_weight * (HALF_LOG_TAU + math.log(sigma)) - 0.5 * (
        residual_squares / sigma**2 + log_determinant
    )
    if not len(gradient):
        return value
    flat = effects.reshape(residual_sums.size)
    for row in range(len(flat)):
        for entry in range(cross.starts[row], cross.starts[row + 1]):
            score[cross.columns[entry]] -= cross.values[entry] * flat[row]
    for position in range(coefficient_count):
        gradient[position] = score[position] / sigma**2
    explained = _multiply_per_group(moments, effects)
    gradient[coefficient_count] = (residual_squares / sigma**2 - total_weight) / sigma
    for row in range(size):
        for column in range(size):
            derivative = _compute_dot(
                residual_sums[row], standardised_effects[column]
            ) - _compute_dot(explained[row], standardised_effects[column])
            derivative /= sigma**2
            for inner in range(size):
                derivative -= _compute_dot(projected_moments[inner, row], inverse[inner, column])
            gradient[coefficient_count + 1 + row * size + column] = derivative / sigma
            gradient[coefficient_count] -= derivative * relative_factor[row, column] / sigma
    return value


@jit_cached
def sample_effects(
    x: Floats,
    origin: Floats,
    cross: CsrMatrix,
    sums: Floats,
    moments: Floats,
    roots: Floats,
    noise: Floats,
) -> Floats:
    """Return a draw of the effects given `x` if `noise` holds two standard normal arrays, and their
    conditional mean if it is zero.

    `roots` times its transpose is `moments`, so perturbing both the data and the prior gives the
    conditional covariance without a factorisation.
    """
    step, sigma, relative = _unpack_inputs(x, origin, len(sums))
    residual_sums = sums.copy()
    _subtract_product(cross, step, residual_sums.reshape(residual_sums.size))
    transposed, _, inverse, _ = _compute_conditional_terms(relative, moments)
    perturbed = (
        _multiply_shared(transposed, residual_sums + sigma * _multiply_per_group(roots, noise[0]))
        + sigma * noise[1]
    )
    return _multiply_shared(relative, _multiply_per_group(inverse, perturbed))
