"""A scaled utility as an offset by row, which the mixed logit kernel evaluates for each draw."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from choicec.compiler.expressions.symbolic import Symbolic
from choicec.compiler.predictors.design_matrix import IndexedColumn
from choicec.compiler.predictors.linear_predictors import Predictor
from choicec.compiler.predictors.parameter_vector import ZERO, Parameters

if TYPE_CHECKING:
    from choicec.compiler.likelihoods.nested_logit.likelihood import NestedLogitLikelihood


def express_scaling_as_offset(
    shares: NestedLogitLikelihood, parameters: Parameters
) -> tuple[NestedLogitLikelihood, Parameters]:
    """Return `shares` with any scaled utility as one offset, and `parameters` with its values.

    `split_pooled_offsets` needs each random coefficient to be a lookup of its own, and cannot see
    one behind a derived position.
    """
    if (scaling := shares.scaling) is None:
        return shares, parameters
    rows = shares.rows
    row_count, parameters = len(rows), parameters.copy()
    derived = {int(x[0]): value for x, value in parameters.derived if value.size == row_count}
    effect_column = np.full(parameters.size, -1)
    for predictor in (scaling.utility, scaling.log_scale):
        for effect in predictor.effects:
            effect_column[effect.block.positions] = effect.block.start + effect.column

    def sum_columns(columns: Sequence[IndexedColumn]) -> Symbolic:
        fixed, addends = [], []
        for column in columns:
            indexes, values = column.get_indexes(row_count), column.get_values(row_count)
            keys, first_row = effect_column[indexes], int(np.argmax(indexes != ZERO))
            offset = derived.get(int(indexes[first_row]) - first_row)
            if offset is not None and indexes[first_row] != ZERO and column in offsets:
                addends.append(offset * (values * (indexes != ZERO)))
            elif keys.max() < 0:
                fixed.append(column)
            for key in np.unique(keys[keys >= 0]):
                member = IndexedColumn(None, np.where(keys == key, indexes, ZERO))
                deviation = parameters.build_linear_predictor([member], row_count)
                addends.append(deviation * (values * (keys == key)))
        return sum(addends, parameters.build_linear_predictor(fixed, row_count))

    offsets = [*scaling.utility.offsets, *scaling.log_scale.offsets]
    positions = parameters.add_derived(scaling.build_columns(rows).build_utility(sum_columns))
    offset_columns = [IndexedColumn(None, positions), *scaling.availability]
    return replace(
        shares, predictor=Predictor(scaling.utility.terms, [], offset_columns)
    ), parameters
