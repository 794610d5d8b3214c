"""Converts coefficients of standardised terms to the units of the raw variables."""

from typing import TYPE_CHECKING

import numpy as np

from choicec.compiler.arrays import Floats
from choicec.compiler.expressions.stateful_transforms import get_shift_and_scale
from choicec.compiler.predictors.design_matrix import IndexedColumn
from choicec.compiler.predictors.parameter_vector import ParameterBlock
from choicec.compiler.predictors.price_terms import resolve_definition
from choicec.dsl.ir.expressions import Call, Expression
from choicec.dsl.ir.printing import format_term_name
from choicec.dsl.registry.functions import bind_arguments

if TYPE_CHECKING:
    from choicec.compiler.design import Design


def find_unscaled_variable(design: Design, node: Expression) -> tuple[Expression, float] | None:
    """If `node` is `scale(x)` or `minmax(x)`, return `x` and the mean scale divisor; otherwise
    None.
    """
    scaling = _get_row_scales(design, node)
    return None if scaling is None else (scaling[0], float(np.nanmean(scaling[1])))


def compute_per_unit_factors(design: Design) -> dict[str, tuple[str, float]]:
    factors_by_name: dict[str, tuple[str, float]] = {}
    effects = [effect for grouping in design.predictors.groupings for effect in grouping.effects]
    for term in design.predictors.main.terms:
        scaled = [pair for factor in term.term.factors if (pair := _get_row_scales(design, factor))]
        if len(scaled) != 1:
            continue
        raw, steps = format_term_name(scaled[0][0]), scaled[0][1]
        effect_blocks = [(effect.block, effect.pieces) for effect in effects if effect.term is term]
        for block, pieces in effect_blocks + ([(term.block, term.pieces)] if term.block else []):
            factors = 1 / _average_row_scales(block, pieces, steps)
            factors_by_name |= {
                name: (raw, x) for name, x in zip(block.names, factors.tolist(), strict=True)
            }
    return factors_by_name


def _get_row_scales(design: Design, node: Expression) -> tuple[Expression, Floats] | None:
    """If `node` is `scale(x)` or `minmax(x)`, return `x` and each row's scale divisor, which
    varies by group under `by`.
    """
    node = resolve_definition(design.spec, node)
    if not (isinstance(node, Call) and node.function in ("scale", "minmax")):
        return None
    unit = get_shift_and_scale(design.scope, node)[1]
    return bind_arguments(node)["x"], np.broadcast_to(unit, len(design.scope.rows))


def _average_row_scales(
    block: ParameterBlock, pieces: list[IndexedColumn], row_scales: Floats
) -> Floats:
    """Return the mean of `row_scales` over the rows of each member of `block`, or over all rows
    for a member with none.
    """
    sums, counts = np.zeros((2, len(block.labels)))
    for piece in pieces:
        member = piece.get_indexes(len(row_scales)) - block.start
        sums += np.bincount(member[member >= 0], row_scales[member >= 0], len(sums))
        counts += np.bincount(member[member >= 0], minlength=len(sums))
    return np.where(counts > 0, sums / np.maximum(counts, 1), np.nanmean(row_scales))
