"""Gives each drifting series a level of its own, if the spec does not."""

from choicec.compiler.arrays import Ints
from choicec.compiler.data.values import is_constant_within_groups
from choicec.compiler.expressions.expression_evaluator import ExpressionEvaluator
from choicec.compiler.predictors.grouping_factors import PoolingRequest, build_nested_groups
from choicec.compiler.predictors.terms import PlannedTerm
from choicec.dsl.ir.expressions import Call
from choicec.dsl.ir.formula_parts import expand_formula_parts
from choicec.dsl.ir.printing import format_term_name


def request_series_levels(
    scope: ExpressionEvaluator, drift: PoolingRequest, requests: list[PoolingRequest]
) -> list[PoolingRequest]:
    """Return a `partial` request by the series of `drift`, for its terms that no other of
    `requests` and no formula term varies by series.

    Without it, every series would start from one value, and inflate the innovations' sd.
    """
    assert drift.time_series is not None
    name = drift.hierarchy[-1].name
    terms = [
        term
        for term in drift.terms
        if not scope.state.get_or_set(
            f"{term.name} has a level for {name}",
            scope.state.learning and _varies_by_series(scope, term, drift, requests),
        )
    ]
    if not terms:
        return []
    hierarchy = build_nested_groups(scope, (drift.columns,))
    return [PoolingRequest(terms, hierarchy, "partial", drift.node, columns=drift.columns)]


def _varies_by_series(
    scope: ExpressionEvaluator,
    term: PlannedTerm,
    drift: PoolingRequest,
    requests: list[PoolingRequest],
) -> bool:
    assert drift.time_series is not None
    series = drift.time_series.series.codes
    is_used = series >= 0

    def determines_series(codes: Ints) -> bool:
        return is_constant_within_groups(codes[is_used] + 1, int(codes.max()) + 2, series[is_used])

    groups = [r.hierarchy[-1].labels for r in requests if term in r.terms and not r.time_series]
    codings = [labels.codes for labels in groups]
    codings += [piece.get_indexes(len(series)) for piece in term.pieces[:1]]
    if not series.max() or any(map(determines_series, codings)):
        return True
    required = drift.time_series.columns | set(map(format_term_name, term.term.factors))
    return not term.prefix and any(
        required
        <= {
            format_term_name(x.arguments[0] if isinstance(x, Call) and x.function == "C" else x)
            for x in other.factors
        }
        for part in expand_formula_parts(scope.spec)
        for other in part.formula.terms
    )
