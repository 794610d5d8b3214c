"""Centres columns that lie far from 0, to avoid catastrophic cancellation in their cross
products.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from choicec.compiler.arrays import Floats
from choicec.compiler.data.values import select_group_values
from choicec.compiler.expressions import symbolic
from choicec.compiler.expressions.symbolic import Symbolic
from choicec.compiler.predictors.design_matrix import IndexedColumn
from choicec.compiler.predictors.linear_predictors import Predictor
from choicec.compiler.predictors.pooling import RandomEffect

if TYPE_CHECKING:
    pass

_MIN_RANGES_FROM_ZERO = 30


def find_far_midpoint(indexed_column: IndexedColumn) -> float:
    """Return the midrange of `indexed_column.values` if it is far from 0, and otherwise 0."""
    if indexed_column.values is None:
        return 0.0
    low, high = indexed_column.values.min(), indexed_column.values.max()
    is_far = 0 < (high - low) * _MIN_RANGES_FROM_ZERO < abs(high + low) / 2
    return float(high + low) / 2 if is_far else 0.0


def centre_columns(
    indexed_columns: Sequence[IndexedColumn], coefficients: Symbolic, row_count: int
) -> tuple[list[IndexedColumn], Symbolic]:
    """Return equivalent `indexed_columns` and `coefficients`, with each column far from 0
    centred if an intercept can absorb the shift.
    """
    centred, shifted = list(indexed_columns), coefficients
    intercepts = [
        indexed_column.get_indexes(row_count)
        for indexed_column in indexed_columns
        if indexed_column.values is None
    ]
    for column_index, indexed_column in enumerate(indexed_columns):
        midpoint = find_far_midpoint(indexed_column)
        for intercept in intercepts if midpoint else ():
            slope, differs = select_group_values(
                indexed_column.get_indexes(row_count), intercept, coefficients.size
            )
            if not differs.any():
                entries = np.unique(intercept)
                weights = np.full(len(entries), midpoint)
                shifted += symbolic.multiply_sparse_matrix(
                    entries, slope[entries], weights, coefficients.size, coefficients
                )
                centred[column_index] = IndexedColumn(
                    indexed_column.get_values(row_count) - midpoint, indexed_column.index
                )
                break
    return centred, shifted


def build_effect_centring(predictor: Predictor, effects: Sequence[RandomEffect]) -> Floats:
    """The matrix that moves a regression's integrated intercept to the middle of far columns.

    It maps the columns of `effects` to those that the sufficient statistics are computed for.
    """
    starts = np.cumsum([0, *(len(effect.sd.labels) for effect in effects)])
    matrix = np.eye(starts[-1])
    # Only an effect with one column that reaches every row takes part.
    dense = [
        (effect, column, indexed_columns[0])
        for effect, column in zip(effects, starts, strict=False)
        if len(indexed_columns := predictor.effects[effect]) == len(effect.sd.labels) == 1
        if np.min(indexed_columns[0].index) >= effect.block.start
    ]
    for intercept in [column for effect, column, _ in dense if effect.term.is_intercept][:1]:
        for _, column, indexed_column in dense:
            matrix[intercept, column] += find_far_midpoint(indexed_column)
    return matrix
