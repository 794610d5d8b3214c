"""Rejects a model with unidentified coefficients, and computes the scales of identified ones.

Both use the inverse of X'X: its diagonal diverges for aliased columns, and otherwise gives each
column's variance conditional on the others. Where X'X is too ill-conditioned, `ColumnSpace`
determines the rank from the rows.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from choicec.compiler.arrays import Bools, Floats, Ints
from choicec.compiler.data.values import rank_within_groups
from choicec.compiler.expressions import symbolic
from choicec.compiler.expressions.symbolic import Symbolic
from choicec.compiler.parameters.constraints import Constraints
from choicec.compiler.predictors.design_matrix import (
    IndexedColumn,
    compact_indexes,
    compute_gram_matrix,
    sum_by_column,
)
from choicec.compiler.predictors.linear_predictors import Predictor
from choicec.compiler.predictors.parameter_vector import ONE, ZERO, ParameterBlock, Parameters
from choicec.compiler.predictors.redundancy.column_space import MAX_DENSE_COLUMNS, ColumnSpace
from choicec.compiler.schur_complement import SchurComplement
from choicec.dsl.diagnostics import SpecError, create_error, format_list

if TYPE_CHECKING:
    pass

_RIDGE = 1e-14
_ALIASED_INFLATION = 1e12
_MAX_ACCURATE_INFLATION = 1e9
_MAX_KERNEL_INFLATION = 1e7
"""Beyond this, rounding in a likelihood computed from X'X distorts its differenced Hessian."""
_HUB_NEIGHBOURS = 200
_NEAR_ORIGIN = 10


@dataclass(frozen=True)
class CoefficientScales:
    units: dict[int, float]
    """For each free coefficient, the reciprocal of its column's sd given the other columns."""
    shifts: dict[ParameterBlock, Symbolic]
    """What each free intercept must be for the predictor to be zero at the columns' means."""


def compute_coefficient_scales(
    parameters: Parameters,
    constraints: Constraints,
    predictor: Predictor,
    weights: Floats,
    case: Ints | None = None,
) -> CoefficientScales:
    """Return the scales of the free coefficients of `predictor`, or raise if they are unidentified.

    With `case`, columns are centred within each case.
    """
    blocks = [term.block for term in predictor.terms if term.block]
    if not blocks:
        return CoefficientScales({}, {})
    representatives = constraints.get_representatives(parameters.size)
    pieces = [
        piece.remap_indexes(representatives) if constraints.tied_to else piece
        for piece in predictor.common
    ]
    pieces += [piece for piece in predictor.offsets if _is_offset(piece, parameters)]
    pieces, positions = compact_indexes(pieces)
    sizes = sum_by_column(pieces, weights, len(positions))
    squares = sum_by_column(pieces, weights, len(positions), power=2)
    shifted_squares = squares
    if case is not None and (shifted := [_remove_origin(piece) for piece in pieces]) != pieces:
        pieces, shifted_squares = shifted, sum_by_column(shifted, weights, len(positions), power=2)
    moments = compute_gram_matrix(pieces, weights, len(positions), case)
    estimated = np.concatenate([block.positions for block in blocks])
    free = np.isin(positions, representatives[estimated]) & constraints.is_free(positions)
    tested = free & ~np.isin(
        positions, [position for block in blocks for position in list_implied_positions(block)]
    )
    sums_of_squares = moments.diagonal()
    if (is_constant := free & (sums_of_squares <= 1e-11 * shifted_squares + 1e-28 * squares)).any():
        raise _build_constant_column_error(
            parameters, positions[is_constant], case is not None and squares[is_constant][0] > 0
        )
    inflation = _compute_variance_inflation(moments[tested][:, tested])
    variances = 1 / np.where(free, sums_of_squares, 1.0)
    if inflation.sum() > _MAX_ACCURATE_INFLATION:
        space = ColumnSpace(pieces, weights, len(positions), np.flatnonzero(tested), case, moments)
        if len(space.aliased):
            is_involved = (np.abs(space.null_vectors) > 1e-6).any(axis=0)
            raise _build_aliasing_error(
                parameters, positions[tested][is_involved], case is not None
            )
        basis = np.flatnonzero(tested)[space.is_basis]
        inflation = ((space.residual_coefficients / space.norms) ** 2).sum(
            axis=0
        ) * sums_of_squares[tested]
        inflation[space.is_basis] += _compute_variance_inflation(moments[basis][:, basis])
    variances[tested] *= inflation
    inaccurate = positions[free & (variances * squares > _MAX_KERNEL_INFLATION)]
    for block in blocks if len(inaccurate) else ():
        block.is_ill_conditioned = bool(np.isin(block.positions, inaccurate).any())
    units = np.sqrt(variances * sizes)
    shifts = {
        block: _compute_intercept_shift(
            moments, positions, np.isin(positions, block.positions) & free, block
        )
        for block in blocks
        if block.role == "intercept" and (np.isin(positions, block.positions) & free).any()
        if block is next(b for b in blocks if b.role == "intercept")
    }
    return CoefficientScales(
        dict(zip(positions[free].tolist(), units[free].tolist(), strict=True)), shifts
    )


def _is_offset(piece: IndexedColumn, parameters: Parameters) -> bool:
    """An offset proper, and not a piece that carries a lambda or a first stage's residual."""
    if parameters.is_random(piece):
        return False
    if isinstance(piece.index, np.ndarray):
        return piece.values is None and not np.isin(piece.index[:1], parameters.reported).any()
    return piece.index == ONE


def _remove_origin(piece: IndexedColumn) -> IndexedColumn:
    """Subtract a constant from a column that reaches every row, if its distance from zero would
    cost precision. The constant cancels within each case.
    """
    if piece.values is None or np.ptp(piece.index) > 0:
        return piece
    origin, sample = piece.values[0], piece.values[:: 1 + len(piece.values) // 997]
    if abs(origin) <= _NEAR_ORIGIN * np.quantile(np.abs(sample - origin), 0.9):
        return piece
    return IndexedColumn(piece.values - origin, piece.index)


def list_implied_positions(block: ParameterBlock) -> list[int]:
    """Return the position of one member of each sum-to-zero set in `block`."""
    if block.zero_sum is None:
        return []
    return list(block.positions[np.unique(block.zero_sum, return_index=True)[1]])


def _compute_variance_inflation(moments: sparse.csr_array) -> Floats:
    """Each column's variance inflation factor."""
    column_count, scale = moments.shape[0], moments.diagonal() ** -0.5
    correlations = sparse.csr_array(moments * scale * scale[:, None])
    if column_count > MAX_DENSE_COLUMNS:
        return _compute_sparse_variance_inflation(sparse.csc_array(correlations))
    try:
        return np.abs(SchurComplement(correlations, _RIDGE).compute_inverse_diagonal())
    except np.linalg.LinAlgError:
        return np.abs(SchurComplement(correlations, 11 * _RIDGE).compute_inverse_diagonal())


def _compute_sparse_variance_inflation(correlations: sparse.csc_array) -> Floats:
    """Return variance inflation factors from `correlations`: exact for high-degree columns, and
    computed within each connected component for the rest.
    """
    from scipy.sparse.csgraph import connected_components
    from scipy.sparse.linalg import splu

    def probe_inverse_diagonal(matrix: sparse.csc_array, colour: Ints) -> Floats:
        ridged = sparse.csc_array(matrix + _RIDGE * sparse.eye_array(matrix.shape[0]))
        solver = splu(ridged, "NATURAL", diag_pivot_thresh=0)
        # One solve shows aliased columns, which spares a solve for each colour.
        random_solution = np.abs(
            solver.solve(np.random.default_rng(0).standard_normal(len(colour)))
        )
        if random_solution.max(initial=0) > _ALIASED_INFLATION:
            return np.asarray(random_solution)
        diagonal = np.ones(len(colour))
        for value in range(colour.max(initial=-1) + 1):
            diagonal[colour == value] = solver.solve((colour == value) * 1.0)[colour == value]
        return np.abs(diagonal)

    # Eliminating the columns with the fewest neighbours first keeps the factors sparse.
    neighbours = np.diff(correlations.indptr)
    order = np.argsort(neighbours, kind="stable")
    ordered, hub = correlations[order][:, order], neighbours[order] > _HUB_NEIGHBOURS
    inflation = probe_inverse_diagonal(
        sparse.csc_array(ordered), np.where(hub, np.cumsum(hub) - 1, -1)
    )
    if not hub.all() and inflation.max() <= _ALIASED_INFLATION:
        low_degree_block = sparse.csc_array(ordered[~hub][:, ~hub])
        inflation[~hub] = probe_inverse_diagonal(
            low_degree_block,
            rank_within_groups(connected_components(low_degree_block, directed=False)[1]),
        )
    return np.take(inflation, np.argsort(order))


def _compute_intercept_shift(
    moments: sparse.csr_array, positions: Ints, is_intercept: Bools, block: ParameterBlock
) -> Symbolic:
    is_other = ~is_intercept & (positions != ZERO)
    rows = moments[is_intercept]
    inner, cross = rows[:, is_intercept], rows[:, is_other]
    if inner.nnz == is_intercept.sum() or is_intercept.sum() > MAX_DENSE_COLUMNS:
        slopes = sparse.coo_array(cross / inner.diagonal()[:, None])
    else:
        # Intercepts that sum to zero make `inner` singular, and its pseudo-inverse keeps that sum.
        ridge = 0 if block.zero_sum is None else block.zero_sum[:, None] == block.zero_sum
        solved = np.linalg.solve(inner.toarray() + ridge * inner.diagonal().mean(), cross.toarray())
        slopes = sparse.coo_array(
            np.where(np.abs(solved) > 1e-12 * np.abs(solved).max(axis=0, initial=0), solved, 0)
        )
    members = positions[is_intercept][slopes.row] - block.start
    return symbolic.sum_weighted_parameters(
        members, positions[is_other][slopes.col], -slopes.data, len(block.labels)
    )


def _build_constant_column_error(
    parameters: Parameters, positions: Ints, cancels: bool
) -> SpecError:
    block = parameters.get_block(positions[0])
    names = format_list(
        f"`{parameters.get_name(position)}`"
        for position in positions
        if position in block.positions
    )
    if cancels:
        message = f"{names} is the same for all of a case's alternatives, so it cancels out"
        hint = f"Give it a coefficient for each alternative: `utility ~ ... | {block.name}`."
    else:
        message, hint = f"{names} is zero in every row", "Remove the term, or pool it."
    return create_error("unidentified", block.node, message, hint)


def _build_aliasing_error(parameters: Parameters, positions: Ints, in_utility: bool) -> SpecError:
    blocks = [block for block in parameters.blocks if np.isin(block.positions, positions).any()]
    names = [
        format_list(
            (
                block.names[position - block.start]
                for position in np.intersect1d(block.positions, positions)
            ),
            3,
        )
        for block in blocks
    ]
    message = f"these terms are aliased, so the data cannot tell them apart: {'; '.join(names[:8])}"
    hint = "Remove one of them, `fix` it, or pool its levels with `partial`."
    if in_utility and blocks[0].role == "intercept":
        hint += " A trait that never changes for a product needs `| 0`, for no intercepts."
    elif sum(block.role == "coefficient" and len(block.labels) == 1 for block in blocks) > 2:
        hint += " For high powers of one column, use `poly`."
    return create_error("unidentified", blocks[-1].node, message, hint)
