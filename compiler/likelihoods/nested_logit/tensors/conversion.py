"""Replaces the data of a nested logit by tensors that `pm.set_data` can change."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pytensor.tensor as pt

from choicec.compiler.arrays import Ints, Tensor
from choicec.compiler.backends.pymc.caching import mark_cacheable
from choicec.compiler.backends.pymc.tensor_design import (
    DesignConverter,
    TensorDesign,
    add_runtime_check,
)
from choicec.compiler.likelihoods.nested_logit.packing import PackedNestedLogit, pack_nested_logit
from choicec.compiler.likelihoods.nested_logit.tree_kernel import UNAVAILABLE
from choicec.compiler.likelihoods.scaled_logit.pymc import convert_scaled_utility
from choicec.compiler.predictors.design_matrix import IndexedColumn
from choicec.compiler.predictors.linear_predictors import Predictor
from choicec.compiler.predictors.parameter_vector import ONE
from choicec.dsl.ir.formulas import expand_formula

if TYPE_CHECKING:
    from choicec.compiler.likelihoods.nested_logit.likelihood import NestedLogitLikelihood
    from choicec.compiler.likelihoods.regression.likelihood import RegressionLikelihood

_CONSTANT_CELLS = np.array([0.0, 1.0, UNAVAILABLE])
"""What the packer itself stores in a column."""


def convert_shares(
    converter: DesignConverter, fitted: NestedLogitLikelihood, predictor: Predictor
) -> NestedLogitLikelihood:
    rows, result = converter.rows.scope.rows, converter.result
    is_fitted, counts = np.isin(converter.rows.index, converter.fitted.index), np.zeros(len(rows))
    counts[is_fitted] = fitted.counts
    availability = converter.availability[converter.rows.index]
    if converter.is_availability_settable or (converter.fitted.selection.availability % 1).any():
        log_fraction = pt.log(pt.switch(converter.is_offered, availability, 1.0))
        lambdas = fitted.tree.lambdas[fitted.tree.nest_of[rows.alternatives.codes]]
        result.availability.append(IndexedColumn(converter.add_placeholder(log_fraction), lambdas))
    if converter.is_availability_settable:
        penalty = pt.switch(converter.is_offered, 0.0, UNAVAILABLE)
        result.availability.append(IndexedColumn(converter.add_placeholder(penalty), ONE))

    def convert_component(component: NestedLogitLikelihood) -> NestedLogitLikelihood:
        utility = predictor
        if component.scaling:
            utility = convert_scaled_utility(converter, component.scaling, predictor.offsets)
        elif fitted.classes and component is not fitted:
            labels = {term.class_label for term in component.predictor.terms}
            terms = converter.rows.predictors.main.select_terms(lambda x: x.class_label in labels)
            utility = converter.convert_predictor(terms, []).with_offsets(predictor.offsets)
        utility = utility.with_offsets(result.availability)
        return replace(component, rows=rows, counts=counts, predictor=utility)

    shares = convert_component(fitted)
    if fitted.total:
        first_rows = np.flatnonzero(is_fitted)[fitted.rows.case_starts]
        shares = replace(shares, total=_convert_total(converter, fitted.total, first_rows))
    if fitted.classes:
        components = list(map(convert_component, fitted.components))
        shares = replace(shares, classes=replace(fitted.classes, components=components))
    return shares


def _convert_total(
    converter: DesignConverter, total: RegressionLikelihood, first_rows: Ints
) -> RegressionLikelihood:
    spec, rows = converter.fitted.spec, converter.rows.scope.rows
    assert spec.total is not None and converter.rows.predictors.total is not None
    offsets = [(x, rows.inside) for x in expand_formula(spec.total.parts[0]).offsets]
    is_used = converter.is_offered | np.isin(np.arange(len(rows)), first_rows)
    predictor = converter.convert_predictor(converter.rows.predictors.total, offsets, is_used)
    for values in (p.values for p in predictor.pieces if p.values is not None):
        tensor = converter.result.get_tensor(values)
        is_constant = pt.eq(tensor, tensor[first_rows[rows.case]]) | ~is_used
        message = "a term of `total` varies within a market"
        converter.result.add_tensor(add_runtime_check(tensor, is_constant, message), values)
    return replace(total, predictor=converter.take_rows(predictor, first_rows))


def pack_tensors(
    data: TensorDesign, shares: NestedLogitLikelihood
) -> tuple[PackedNestedLogit, Tensor]:
    """Return the layout of `shares`, and the tensor of its columns.

    The packer merges equal columns and omits zero ones, which must not depend on settable values.
    So it is given each cell's index into the concatenated tensors, and the tensor gathers by those.
    """
    if data.columns is None:
        pack = pack_nested_logit(shares, data.design.parameters)
        return pack, pt.constant(pack.predictor.columns)
    tensors, cell_count = [pt.constant(_CONSTANT_CELLS)], len(_CONSTANT_CELLS)
    cell_indexes: dict[int, np.ndarray] = {}

    def index_cells(predictor: Predictor) -> Predictor:
        nonlocal cell_count
        for values in (indexed_column.values for indexed_column in predictor.pieces):
            if values is not None and id(values) not in cell_indexes:
                tensors.append(data.get_tensor(values))
                cell_indexes[id(values)] = cell_count + np.arange(len(values), dtype=float)
                cell_count += len(values)
        indexed_columns = [
            IndexedColumn(cell_indexes.get(id(p.values)), p.index) for p in predictor.pieces
        ]
        return Predictor(predictor.terms, indexed_columns, [])

    total = shares.total and replace(shares.total, predictor=index_cells(shares.total.predictor))
    indexed = replace(shares, predictor=index_cells(shares.predictor), total=total)
    pack = pack_nested_logit(indexed, data.design.parameters)
    cells = pack.predictor.columns
    cells = np.where(cells == UNAVAILABLE, len(_CONSTANT_CELLS) - 1, cells).astype(np.int64)
    return pack, mark_cacheable(pt.concatenate(tensors)[cells.ravel()].reshape(cells.shape))
