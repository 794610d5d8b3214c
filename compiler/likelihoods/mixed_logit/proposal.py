"""One person's importance proposal for the random coefficients, as a function of the population
parameters.

The person's likelihood is approximated by exp(h't - t'Ht / 2) in the coefficients t = m + L z,
where a sign-constrained coefficient is on the log scale. With z standard normal, its posterior is
then normal with precision P = I + L'HL. The proposal is z = a + B s for fixed draws s, where a is
that posterior's mean and B is upper triangular with BB' = P^-1. Draws that stayed fixed in z
instead would give the simulated likelihood a spurious curvature whenever the posterior is narrow.

`site` is H, with h as a last row. `proposal` is B, with a and h - Hm as two last rows.
"""

import math

from choicec.compiler.arrays import Floats, Ints
from choicec.compiler.runtime.jit import jit_internal
from choicec.compiler.runtime.memory import (
    allocate_zeros,
)


@jit_internal
def _multiply_matrices(left: Floats, right: Floats, transposes_left: bool) -> Floats:
    size = right.shape[1]
    product: Floats = allocate_zeros((size, size))
    for row in range(size):
        for inner in range(size):
            factor = left[inner, row] if transposes_left else left[row, inner]
            for column in range(size):
                product[row, column] += factor * right[inner, column]
    return product


@jit_internal
def _apply_covariance(root: Floats, vector: Floats) -> Floats:
    """BB' times `vector`, for B the first rows of `root`."""
    size = len(vector)
    result: Floats = allocate_zeros((size,))
    for column in range(size):
        total = 0.0
        for row in range(column + 1):
            total += root[row, column] * vector[row]
        for row in range(column + 1):
            result[row] += root[row, column] * total
    return result


@jit_internal
def fit_proposal(
    site: Floats, factor: Floats, means: Floats, is_signed: Ints, proposal: Floats
) -> float:
    """Fill `proposal` for the Cholesky `factor` L and the `means`, and return log |B|."""
    size = len(is_signed)
    precision = _multiply_matrices(factor, _multiply_matrices(site, factor, False), True)
    projected_residual = allocate_zeros((size,))
    for row in range(size):
        precision[row, row] += 1
        residual = site[size, row]
        for term in range(size):
            location = math.log(abs(means[term]) + 1e-300) if is_signed[term] else means[term]
            residual -= site[row, term] * location
        proposal[size + 1, row] = residual
        for column in range(size):
            proposal[row, column] = row == column
            projected_residual[column] += factor[row, column] * residual
    # Gram-Schmidt in the inner product P leaves B'PB = I.
    log_determinant = 0.0
    for pivot in range(size):
        for column in range(pivot + 1, size):
            ratio = precision[pivot, column] / precision[pivot, pivot]
            for row in range(pivot + 1, size):
                precision[row, column] -= ratio * precision[row, pivot]
            for row in range(pivot + 1):
                proposal[row, column] -= ratio * proposal[row, pivot]
        for row in range(pivot + 1):
            proposal[row, pivot] /= math.sqrt(precision[pivot, pivot])
        log_determinant -= math.log(precision[pivot, pivot]) / 2
    centre = _apply_covariance(proposal, projected_residual)
    for row in range(size):
        proposal[size, row] = centre[row]
    return log_determinant


@jit_internal
def differentiate_proposal(
    site: Floats,
    factor: Floats,
    means: Floats,
    is_signed: Ints,
    proposal: Floats,
    proposal_adjoint: Floats,
    weight: float,
    gradients: tuple[Floats, Floats],
) -> None:
    """Add the derivatives through B, a and log |B| to the `gradients` of the means and factor.

    `proposal_adjoint` holds the adjoints of B and, in its last row, of a. `weight` is that of
    log |B|.
    """
    mean_gradient, factor_gradient = gradients
    size = len(is_signed)
    residual_adjoint = _apply_covariance(proposal, proposal_adjoint[size])
    # The adjoint of a triangular factor keeps one triangle of B' times its own, as for Cholesky's.
    inner = _multiply_matrices(proposal, proposal_adjoint, True)
    for row in range(size):
        inner[row, row] += weight
        for column in range(row):
            inner[row, column] = inner[column, row]
    left = _multiply_matrices(proposal, inner, False)
    precision_adjoint = allocate_zeros((size, size))
    for row in range(size):
        for column in range(size):
            total = (
                residual_adjoint[row] * proposal[size, column]
                + residual_adjoint[column] * proposal[size, row]
            )
            for term in range(size):
                total += left[row, term] * proposal[column, term]
            precision_adjoint[row, column] = -total
    weighted = _multiply_matrices(site, factor, False)
    through_precision = _multiply_matrices(weighted, precision_adjoint, False)
    for row in range(size):
        location_adjoint = 0.0
        for column in range(size):
            location_adjoint -= weighted[row, column] * residual_adjoint[column]
        for column in range(row + 1):
            factor_gradient[row * size + column] += (
                through_precision[row, column] + proposal[size + 1, row] * residual_adjoint[column]
            )
        if not is_signed[row]:
            mean_gradient[row] += location_adjoint
        elif means[row] != 0:
            mean_gradient[row] += location_adjoint / means[row]
