"""Omits structurally redundant columns, as R's `lm` does, and checks estimability on new data.

Redundancy is structural when it lies within one term, between a term and its marginal terms, or
between factors: an empty cell, a nested factor, a sine that is zero in every row. Any other
aliasing confounds two terms. Those columns stay, and `identification` refuses the model.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from choicec.compiler.arrays import Bools, Floats, Ints
from choicec.compiler.expressions.expression_evaluator import ExpressionEvaluator
from choicec.compiler.predictors.design_matrix import IndexedColumn, build_sparse_matrix
from choicec.compiler.predictors.parameter_vector import find_members
from choicec.compiler.predictors.redundancy.column_space import ColumnSpace, center_within_cases
from choicec.compiler.predictors.term_coding import is_factor
from choicec.compiler.predictors.terms import PlannedTerm
from choicec.dsl.diagnostics import create_error, format_list
from choicec.dsl.ir import statements as st
from choicec.dsl.ir.parameter_references import parse_reference

_STATE_KEY = "omitted columns of "
_SUPPORT_TOLERANCE = 1e-6
_ESTIMABILITY_TOLERANCE = 1e-7

NullVectors = dict[str, dict[str, float]]
"""For each omitted column's name, a combination of columns that is 0 in the fitted rows."""


@dataclass(frozen=True)
class _Columns:
    """The columns of some terms, numbered from 1. Column 0 collects the rows that a piece skips."""

    terms: list[PlannedTerm]
    starts: Ints

    @classmethod
    def from_terms(cls, terms: list[PlannedTerm]) -> _Columns:
        return cls(terms, np.cumsum([1, *(len(term.column_labels) for term in terms)]))

    @property
    def count(self) -> int:
        return int(self.starts[-1])

    @property
    def names(self) -> list[str]:
        return ["", *(name for term in self.terms for name in term.column_names)]

    @property
    def pieces(self) -> list[IndexedColumn]:
        return [
            piece
            for term in self.terms
            if term.columns
            for piece in term.columns.map_to_positions(self.get_indexes(term))
        ]

    def get_indexes(self, term: PlannedTerm) -> Ints:
        index = self.terms.index(term)
        return np.arange(self.starts[index], self.starts[index + 1])

    def get_terms(self, indexes: Ints) -> list[PlannedTerm]:
        return [
            self.terms[i] for i in np.unique(np.searchsorted(self.starts, indexes, "right")) - 1
        ]


def omit_redundant_columns(
    scope: ExpressionEvaluator, equation: str, terms: list[PlannedTerm], within_cases: bool
) -> None:
    """Remove the redundant columns from `terms`, which are those of one linear predictor.

    With `within_cases`, only differences between the rows of a case identify a coefficient.
    """
    columns = _Columns.from_terms([term for term in terms if term.column_labels])
    case = scope.rows.case if within_cases else None
    null_vectors: NullVectors = scope.state.get_or_compute(
        _STATE_KEY + equation, lambda: _find_redundant_columns(scope, columns, case)
    )
    if not null_vectors:
        return
    if not scope.state.learning:
        _validate_estimable(scope, columns, null_vectors, case)
    for term in columns.terms:
        is_kept = np.array([name not in null_vectors for name in term.column_names])
        if not is_kept.all():
            term.select_columns(is_kept)


def get_omitted_columns(scope: ExpressionEvaluator) -> NullVectors:
    """Return the null vectors of every equation of a fitted model."""
    equations = (value for key, value in scope.state.learned.items() if key.startswith(_STATE_KEY))
    return {name: vector for vectors in equations for name, vector in vectors.items()}


def _find_redundant_columns(
    scope: ExpressionEvaluator, columns: _Columns, case: Ints | None
) -> NullVectors:
    if not scope.state.learning or not _may_be_redundant(scope, columns.terms):
        return {}
    order = _order_columns(scope, columns, case is not None)
    space = ColumnSpace(columns.pieces, scope.weights, columns.count, order, case)
    names, aliased = columns.names, order[space.aliased]
    null_vectors: NullVectors = {}
    for term in columns.get_terms(aliased):
        indexes = columns.get_indexes(term)
        is_aliased = np.isin(indexes, aliased)
        vectors = space.null_vectors[np.isin(aliased, indexes)]
        support = order[(np.abs(vectors) > _SUPPORT_TOLERANCE).any(axis=0)]
        others = [other for other in columns.get_terms(support) if other is not term]
        is_whole = is_aliased[np.isin(indexes, order)].all()
        # In `brand * sex`, the main effect of the chooser's trait cancels out of a utility.
        cancels = (
            case is not None
            and not others
            and any(term.term.key.factors < outer.term.key.factors for outer in columns.terms)
        )
        if not (cancels or _is_structural(scope, term, others, columns.terms, bool(is_whole))):
            continue
        implied = _find_implied_columns(term, is_aliased)
        if implied is None:
            continue
        null_vectors |= {names[index]: {} for index in indexes[implied]}
        for index, vector in zip(aliased[np.isin(aliased, indexes)], vectors, strict=True):
            used = np.flatnonzero(np.abs(vector) > 1e-11)
            coefficients = (vector / space.norms)[used].tolist()
            null_vectors[names[index]] = dict(
                zip((names[i] for i in order[used]), coefficients, strict=True)
            )
    return null_vectors


def _may_be_redundant(scope: ExpressionEvaluator, terms: list[PlannedTerm]) -> bool:
    """Spare X'X for the commonest formulas: numeric main effects, and at most one factor."""
    categorical = [term for term in terms if _is_categorical(scope, term)]
    return (
        any(
            term.origin != "formula" or term.full_rank_names or len(term.term.factors) > 1
            for term in terms
        )
        or sum(not term.is_intercept or len(term.column_labels) > 1 for term in categorical) > 1
        or any(
            len(term.column_labels) > 1
            and (len(term.coding.labels) > 1 or term.coefficient_kind != "chooser")
            for term in terms
            if term not in categorical
        )
    )


def _is_categorical(scope: ExpressionEvaluator, term: PlannedTerm) -> bool:
    return all(is_factor(scope, factor) for factor in term.term.factors)


def _is_fixed_effect(term: PlannedTerm) -> bool:
    return term.is_intercept or term.origin == "pool"


def _order_columns(scope: ExpressionEvaluator, columns: _Columns, within_cases: bool) -> Ints:
    """Return the estimated columns by priority. Of some aliased columns, the last is omitted.

    Factors precede numeric terms, so that a covariate that is constant within a factor's levels
    is seen to be confounded with it.
    """
    spec = scope.spec
    targets = [fix.target for fix in spec.find_all(st.Fix)]
    targets += [target for tie in spec.find_all(st.Tie) for target in tie.targets]
    references = [parse_reference(target) for target in targets]
    order = [np.arange(0)]
    for term in sorted(
        columns.terms,
        key=lambda term: (
            term.origin == "implicit",
            not _is_categorical(scope, term),
            not _is_fixed_effect(term),
        ),
    ):
        is_estimated = np.ones(len(term.column_labels), dtype=bool)
        for reference in references:
            if reference.key in term.keys:
                is_estimated[find_members(term.column_labels, reference.index)] = False
        if term.zero_sum is not None:
            is_estimated[np.unique(term.zero_sum, return_index=True)[1]] = False
        indexes = columns.get_indexes(term)[is_estimated]
        # In a utility, the level to omit is the first: the reference level of the other terms.
        omits_first = (within_cases and term.full_rank_names) or term.origin == "implicit"
        order.append(indexes[::-1] if omits_first else indexes)
    return np.concatenate(order)


def _is_structural(
    scope: ExpressionEvaluator,
    term: PlannedTerm,
    others: list[PlannedTerm],
    terms: list[PlannedTerm],
    is_whole: bool,
) -> bool:
    """Whether to omit the columns of `term` that are aliased with `others`.

    `is_whole` says that no column of `term` would remain.
    """

    def get_numeric_variables(planned: PlannedTerm) -> set[str]:
        numeric = (factor for factor in planned.term.factors if not is_factor(scope, factor))
        return {name for factor in numeric for name in scope.spec.find_source_columns(factor)}

    def is_marginal(inner: PlannedTerm, outer: PlannedTerm) -> bool:
        return inner.is_intercept or inner.term.key.factors <= outer.term.key.factors

    if term.origin == "implicit":
        return True
    variables = get_numeric_variables(term)
    if not all(get_numeric_variables(other) <= variables for other in others):
        return False
    if not is_whole or term.origin == "pool":
        return True
    if any(is_marginal(x, term) and not x.is_intercept for x in terms if x is not term):
        # An interaction whose cells are all empty, or implied by the rest of its factorial.
        return _is_categorical(scope, term) or any(
            all(is_marginal(inner, outer) for inner in [term, *others]) for outer in terms
        )
    return _is_categorical(scope, term) and any(
        not _is_fixed_effect(other) and len(other.column_labels) > len(term.column_labels)
        for other in others
    )


def _find_implied_columns(term: PlannedTerm, is_aliased: Bools) -> Ints | None:
    """Return the implied member of each omitted sum-to-zero set; None if a set is split."""
    if term.zero_sum is None:
        return np.arange(0)
    _, first, sets = np.unique(term.zero_sum, return_index=True, return_inverse=True)
    aliased_counts = np.bincount(sets, is_aliased)
    is_complete = aliased_counts == np.bincount(sets) - 1
    return first[aliased_counts > 0] if is_complete[aliased_counts > 0].all() else None


def _validate_estimable(
    scope: ExpressionEvaluator, columns: _Columns, null_vectors: NullVectors, case: Ints | None
) -> None:
    """Raise unless every row satisfies the linear dependencies of the fitted rows."""
    index_of = {name: index for index, name in enumerate(columns.names)}
    # The prediction for a level that the fit lacks is refused as `unseen-level`, by name.
    entries = [
        (coefficient, index_of[name], number)
        for number, vector in enumerate(null_vectors.values())
        for name, coefficient in vector.items()
        if name in index_of
    ]
    if not entries:
        return
    coefficients, indexes, numbers = zip(*entries, strict=True)
    vectors = sparse.csc_array(
        (coefficients, (indexes, numbers)), shape=(columns.count, len(null_vectors))
    )
    matrix = build_sparse_matrix(columns.pieces, len(scope.rows), columns.count)
    step = max(1, 4_000_000 // len(scope.rows))
    for start in range(0, len(null_vectors), step):
        chunk = vectors[:, start : start + step]
        values: Floats = (matrix @ chunk).toarray()
        sizes = (abs(matrix) @ abs(chunk)).toarray()
        if case is not None:
            values = center_within_cases(values, case)
        is_violated = np.abs(values) > _ESTIMABILITY_TOLERANCE * sizes.max(axis=0) + 1e-9
        if is_violated.any():
            omitted = [
                list(null_vectors)[start + i] for i in np.flatnonzero(is_violated.any(axis=0))
            ]
            message = (
                f"the prediction for {scope.rows.describe_rows(is_violated.any(axis=1))} is not "
                f"estimable: it needs {format_list(f'`{name}`' for name in omitted)}, which "
                "the fitted "
                "rows do not identify"
            )
            hint = (
                "No fitted row has this combination of values. Leave those rows out, remove the "
                "interaction, or pool it with `partial`."
            )
            terms = [term for term in columns.terms if omitted[0] in term.column_names]
            node = terms[0].node if terms else scope.spec.equations[0]
            raise create_error("unidentified", node, message, hint)
