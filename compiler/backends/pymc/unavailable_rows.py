"""Extends a design to its unavailable rows, so that the PyMC model can make them available."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from choicec.compiler.arrays import Bools, Ints
from choicec.compiler.expressions.expression_evaluator import ExpressionEvaluator
from choicec.compiler.predictors.linear_predictors import Predictors, build_predictors
from choicec.compiler.predictors.nest_tree import build_nest_tree
from choicec.compiler.predictors.parameter_vector import ONE, ZERO, Parameters
from choicec.dsl.diagnostics import SpecError
from choicec.dsl.ir.expressions import Expression

if TYPE_CHECKING:
    from choicec.compiler.design import Design


@dataclass(frozen=True)
class CandidateRows:
    """The rows that may be available, and their predictors."""

    index: Ints
    """Into the selection's rows."""
    scope: ExpressionEvaluator
    predictors: Predictors
    positions: Ints
    """For each position that `predictors` index, the fitted design's."""
    can_be_offered: Bools
    """False for a row that lacks a label, or needs a parameter that the fit lacks."""

    @classmethod
    def from_design(cls, design: Design) -> CandidateRows:
        """Return the fitted rows only."""
        positions, mask = np.arange(design.parameters.size), np.ones(len(design.index), dtype=bool)
        return cls(design.index, design.scope, design.predictors, positions, mask)


class _LenientScope(ExpressionEvaluator):
    """Records missing labels, and allows missing numbers, which can be set later."""

    has_labels: Bools

    def validate_rows(
        self, node: Expression, fine: Bools, needed: Bools | None, labels: bool = False
    ) -> None:
        if labels:
            self.has_labels &= fine if needed is None else fine | ~needed


def find_rows_of_fitted_cases(design: Design) -> Bools:
    """Return a mask of the selection's rows."""
    case = design.selection.scope.rows.case
    return np.isin(case, case[design.index])


def include_unavailable_rows(design: Design) -> CandidateRows:
    """Return the fitted cases' rows, or the fitted rows if the others cannot be coded."""
    assert design.tree is not None
    selection_evaluator = design.selection.scope
    is_leaf = np.isin(selection_evaluator.rows.alternatives.codes, design.tree.leaf_alternative)
    index = np.flatnonzero(find_rows_of_fitted_cases(design) & is_leaf)
    if len(index) == len(design.index):
        return CandidateRows.from_design(design)
    scope = _LenientScope(
        design.spec,
        selection_evaluator.rows.take_rows(index),
        design.scope.state.create_replay_state(),
    )
    scope.unfiltered, scope.attributes = (
        (selection_evaluator, index),
        selection_evaluator.attributes,
    )
    scope.is_available, scope.has_labels = (
        np.isin(index, design.index),
        np.ones(len(index), dtype=bool),
    )
    parameters = Parameters()
    try:
        with np.errstate(all="ignore"):
            predictors = build_predictors(scope, parameters, build_nest_tree(scope, parameters))
    except SpecError:  # Such as a factor level that no available row has.
        return CandidateRows.from_design(design)
    positions, is_new = np.full(parameters.size, ZERO), np.zeros(parameters.size, dtype=bool)
    positions[ONE] = ONE
    for name, position in parameters.position_of.items():
        positions[position] = design.parameters.position_of.get(name, ZERO)
        is_new[position] = name not in design.parameters.position_of
    candidates = CandidateRows(index, scope, predictors, positions, scope.has_labels)
    indexed_columns = [
        indexed_column
        for indexed_columns in predictors.expression_builder.params.values()
        for indexed_column in indexed_columns
    ]
    indexed_columns += predictors.scale.pieces if predictors.scale else []
    needs_new = np.zeros(len(index), dtype=bool)
    for indexed_column in indexed_columns + predictors.main.pieces:
        needs_new |= is_new[indexed_column.get_indexes(len(index))]
    if (needs_new & scope.is_available).any():  # The coding differs from the fitted one.
        return CandidateRows.from_design(design)
    return replace(candidates, can_be_offered=scope.has_labels & ~needs_new)
