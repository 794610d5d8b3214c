"""A design whose indexed columns are PyTensor graphs of the table's columns."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import product
from typing import TYPE_CHECKING

import numpy as np
import pytensor.tensor as pt
from pytensor.raise_op import CheckAndRaise

from choicec.compiler.arrays import Bools, Ints, Tensor
from choicec.compiler.backends.pymc.data_columns import DataColumns
from choicec.compiler.backends.pymc.tensor_evaluator import (
    TensorEvaluator,
    create_constant,
    take_rows,
)
from choicec.compiler.backends.pymc.unavailable_rows import (
    CandidateRows,
    find_rows_of_fitted_cases,
    include_unavailable_rows,
)
from choicec.compiler.expressions.expression_evaluator import ExpressionEvaluator
from choicec.compiler.expressions.symbolic import Symbolic
from choicec.compiler.predictors.design_matrix import IndexedColumn
from choicec.compiler.predictors.linear_predictors import Predictor
from choicec.compiler.predictors.parameter_vector import ONE, ZERO
from choicec.compiler.predictors.terms import PlannedTerm, find_owned_alternatives
from choicec.dsl.ir import statements as st
from choicec.dsl.ir.expressions import Expression, find_names
from choicec.dsl.ir.formula_parts import expand_formula_parts
from choicec.dsl.ir.formulas import expand_formula
from choicec.dsl.ir.nodes import Node
from choicec.dsl.ir.printing import format_expression, format_term_name
from choicec.dsl.ir.spec import Spec
from choicec.dsl.registry.families import inverts_shares

if TYPE_CHECKING:
    from choicec.compiler.design import Design
    from choicec.compiler.likelihoods.protocols import Likelihood


@dataclass(frozen=True, eq=False)
class TensorFunction(Symbolic):
    """`function` of the operands' tensors."""

    function: Callable[..., Tensor]


@dataclass
class TensorDesign:
    """`design` with the tensors that replace some of its arrays. Without them it is constant."""

    design: Design
    columns: DataColumns | None = None
    availability: list[IndexedColumn] = field(default_factory=list)
    """The indexed columns of a choice or sales model that are not utility."""
    is_offered: Tensor | None = None
    _tensors: dict[int, tuple[np.ndarray, Tensor]] = field(default_factory=dict)

    def add_tensor(self, tensor: Tensor, placeholder: np.ndarray) -> np.ndarray:
        self._tensors[id(placeholder)] = placeholder, tensor
        return placeholder

    def get_tensor(self, values: np.ndarray) -> Tensor:
        """Return the tensor that `values` is a placeholder of, or else `values` as a constant."""
        is_placeholder = id(values) in self._tensors
        return self._tensors[id(values)][1] if is_placeholder else create_constant(values)


def build_tensor_design(design: Design) -> TensorDesign:
    columns = DataColumns(design.spec, design.scope.rows.table)
    for node, reason in _list_structural_uses(design.spec):
        columns.fix_columns(node, reason)
    return DesignConverter(design, columns).convert_design()


def _list_structural_uses(spec: Spec) -> Iterator[tuple[Node, str]]:
    """Yield the nodes that decide the model's rows, groups or parameters, each with a reason."""
    keywords: dict[type[Node], str] = {
        st.Keep: "keep",
        st.Holdout: "holdout",
        st.Weights: "weights",
        st.SamplingWeights: "sampling_weights",
        st.Split: "split by",
        st.MarketSize: "market_size",
        st.Nests: "nests",
        st.Classes: "classes",
        st.Choice: "choice",
        st.Rank: "rank",
        st.BestWorst: "best_worst",
        st.Sales: "sales",
    }
    for statement in spec.statements:
        if type(statement) in keywords:
            yield statement, f"`{keywords[type(statement)]}` reads it"
    formulas = [part.formula for part in expand_formula_parts(spec)]
    formulas += [expand_formula(x.parts[0]) for x in (spec.total, spec.scale) if x]
    hierarchies = [
        *(group.hierarchy for formula in formulas for group in formula.groups),
        *(pool.hierarchy for pool in spec.find_all(st.Pool)),
        *(((pool.along,),) for pool in spec.find_all(st.Pool) if pool.along),
        *((param.index,) for param in spec.params.values()),
    ]
    for column in (x for hierarchy in hierarchies for level in hierarchy for x in level):
        yield column, f"`{format_expression(column)}` names groups"
    if inverts_shares(spec) and (available := spec.find_first(st.Available)):
        yield available, "`available` decides the observations under `log_share`"
    if isinstance(spec.layout, st.Rank | st.BestWorst):
        for available in spec.find_all(st.Available):
            yield available, f"`available` decides the stages of `{spec.layout.kind}`"


def add_runtime_check(value: Tensor, condition: Tensor, message: str) -> Tensor:
    return CheckAndRaise(ValueError, message)(value, pt.all(condition))


class DesignConverter:
    def __init__(self, design: Design, columns: DataColumns) -> None:
        self.fitted, self._columns = design, columns
        self.parameters = replace(design.parameters, derived=list(design.parameters.derived))
        self.result = TensorDesign(design, columns)
        self.rows = CandidateRows.from_design(design)
        available = design.spec.find_first(st.Available)
        is_settable = available is not None and columns.reads_settable_column(available)
        # The residual of a first stage exists only in the fitted rows.
        if is_settable and not design.controls:
            self.rows = include_unavailable_rows(design)
        self.row_count = len(self.rows.index)
        self.availability = create_constant(design.selection.availability)
        if available and is_settable:
            self.availability = self._evaluate_availability(available.value)
        self.is_availability_settable = is_settable
        is_offered = pt.neq(self.availability, 0)
        self.evaluator = TensorEvaluator(self.rows.scope, columns, is_offered)
        self.is_offered: Tensor = self.evaluator.is_offered
        self.result.is_offered = self.is_offered

    def convert_design(self) -> TensorDesign:
        predictor = self.convert_predictor(self.rows.predictors.main, self._list_offsets())
        self.result.design = self.fitted.outcome.convert_to_tensors(self, predictor)
        return self.result

    def build_design(self, main: Likelihood, outcome: Likelihood | None = None) -> Design:
        """Return the design that fits `main`, and predicts with `outcome` or else with `main`."""
        likelihoods = [main, *self.fitted.likelihoods[1:]]
        return replace(
            self.fitted,
            parameters=self.parameters,
            outcome=outcome or main,
            likelihoods=likelihoods,
        )

    def _evaluate_availability(self, node: Expression) -> Tensor:
        """Return the availability of each row of the selection, as `select` does."""
        design, rows = self.fitted, self.fitted.selection.scope.rows
        assert design.tree is not None
        scope = ExpressionEvaluator(
            design.spec,
            rows,
            design.scope.state.create_replay_state().create_namespace("selecting: "),
        )
        values = TensorEvaluator(scope, self._columns).evaluate(node)
        if rows.inside is not None:
            is_always = pt.isnan(values) | np.array(
                design.spec.find_first(st.MarketSize) is not None
            )
            values = pt.switch(is_always & ~rows.inside, 1.0, values)
        is_fitted = find_rows_of_fitted_cases(design)
        can_be_offered = np.zeros(len(rows), dtype=bool)
        can_be_offered[self.rows.index] = self.rows.can_be_offered
        is_shared = np.isin(rows.alternatives.codes, list(design.tree.shared))
        is_zero = pt.eq(values, 0)
        offered_counts = pt.zeros(rows.case_count)[rows.case].inc(values)[rows.case]
        checked = values
        for is_valid, requirement in (
            ((values >= 0) & (values <= 1), "be between 0 and 1"),
            (is_zero | can_be_offered, "stay 0 in rows that the fitted parameters do not cover"),
            (is_zero | pt.eq(values, 1) | ~is_shared, "be 0 or 1 in overlapping nests"),
            (offered_counts > 0, "be positive for some alternative of each case"),
        ):
            checked = add_runtime_check(
                checked, is_valid | ~is_fitted, f"`{format_expression(node)}` must {requirement}"
            )
        return checked

    def _list_offsets(self) -> list[tuple[Expression, Bools | None]]:
        """Return the main equation's offsets, each with the rows that it applies to."""
        scope, tree, offsets = self.rows.scope, self.fitted.tree, []
        for part in expand_formula_parts(scope.spec):
            mask = scope.rows.inside
            if tree and part.owner is not None:
                owned = find_owned_alternatives(scope, part.owner, tree)
                mask = np.isin(scope.rows.alternatives.codes, owned)
            offsets += [(offset, mask) for offset in part.formula.offsets]
        return offsets

    def convert_predictor(
        self,
        predictor: Predictor,
        offsets: list[tuple[Expression, Bools | None]],
        is_used: Tensor | None = None,
    ) -> Predictor:
        """Values are 0 outside the rows `is_used`, which default to the available ones."""
        is_used = self.is_offered if is_used is None else is_used
        column_lists: dict[PlannedTerm, list[list[IndexedColumn]]] = defaultdict(list)
        for term in predictor.terms:
            column_lists[term] += [term.pieces] if term.pieces else []
        for effect, indexed_columns in predictor.effects.items():
            column_lists[effect.term].append(indexed_columns)
        common = [
            indexed_column.remap_indexes(self.rows.positions)
            for term, lists in column_lists.items()
            for indexed_column in self._convert_term(term, lists, is_used)
        ]
        converted = [self._convert_offset(node, mask, is_used) for node, mask in offsets]
        return Predictor(predictor.terms, common, converted)

    def _convert_term(
        self, term: PlannedTerm, column_lists: list[list[IndexedColumn]], is_used: Tensor
    ) -> Iterator[IndexedColumn]:
        """Each of `column_lists` has one indexed column for each product of the factors'
        columns.
        """
        if not column_lists:
            return
        masks = [
            np.any(
                [
                    indexed_column.get_indexes(self.row_count) != ZERO
                    for indexed_column in matching_columns
                ],
                axis=0,
            )
            for matching_columns in zip(*column_lists, strict=True)
        ]
        factors = [
            self.evaluator.evaluate_factor(
                x, format_term_name(x) in term.full_rank_names, np.any(masks, axis=0)
            )
            for x in term.term.factors
        ]
        products = list(product(*reversed(factors)))
        if len(products) != len(masks):
            for factor in term.term.factors:
                self.evaluator.fix_columns(factor, f"`{term.name}` has redundant columns")
            products = [(create_constant(p.get_values(self.row_count)),) for p in column_lists[0]]
        for index, (operands, mask) in enumerate(zip(products, masks, strict=True)):
            values = None
            if column_lists[0][index].values is not None:
                values = self._add_masked(pt.mul(*operands, 1.0), is_used & mask, term.name)
            yield from (
                IndexedColumn(values, indexed_columns[index].index)
                for indexed_columns in column_lists
            )

    def _convert_offset(
        self, node: Expression, mask: Bools | None, is_used: Tensor
    ) -> IndexedColumn:
        is_needed = is_used if mask is None else is_used & mask
        params = self.rows.predictors.expression_builder.params
        names = [name for name in params if name in {x.name for x in find_names(node)}]
        if not names:
            values = self._add_masked(
                self.evaluator.evaluate(node), is_needed, format_expression(node)
            )
            return IndexedColumn(values, ONE)
        operands = tuple(
            self.parameters.build_linear_predictor(
                [
                    indexed_column.remap_indexes(self.rows.positions)
                    for indexed_column in params[name]
                ],
                self.row_count,
            )
            for name in names
        )

        def compute_offset(*tensors: Tensor) -> Tensor:
            values = dict(zip(names, tensors, strict=True))
            offset = self.evaluator.evaluate_with_params(node, values, is_needed)
            return pt.switch(is_needed, offset, 0.0)

        function = TensorFunction(self.row_count, operands, compute_offset)
        return IndexedColumn(None, self.parameters.add_derived(function))

    def _add_masked(self, tensor: Tensor, is_needed: Tensor, name: str) -> np.ndarray:
        masked = pt.switch(is_needed, tensor, 0.0)
        message = f"`{name}` is missing or infinite in a row that the model uses"
        return self.add_placeholder(add_runtime_check(masked, pt.abs(masked) < np.inf, message))

    def add_placeholder(self, tensor: Tensor, row_count: int | None = None) -> np.ndarray:
        placeholder = np.broadcast_to(np.nan, row_count or self.row_count)
        return self.result.add_tensor(tensor, placeholder)

    def take_rows(self, predictor: Predictor, rows: Ints) -> Predictor:
        placeholders = {
            id(values): self.add_placeholder(
                take_rows(self.result.get_tensor(values), rows), len(rows)
            )
            for values in (indexed_column.values for indexed_column in predictor.pieces)
            if values is not None
        }
        indexed_columns = [
            IndexedColumn(
                placeholders.get(id(indexed_column.values)),
                IndexedColumn(None, indexed_column.index).take_rows(rows).index,
            )
            for indexed_column in predictor.pieces
        ]
        return Predictor(predictor.terms, indexed_columns, [])
