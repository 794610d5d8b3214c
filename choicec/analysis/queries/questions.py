"""The `ask` and `expectations` queries."""

import numpy as np
import pandas as pd

from choicec.analysis.analysis_context import AnalysisContext
from choicec.analysis.queries.draw_table import DrawTable
from choicec.dsl.checks.queries import is_query
from choicec.dsl.diagnostics import attach_source_context
from choicec.dsl.ir import statements as st
from choicec.dsl.ir.expressions import Expression, Name
from choicec.dsl.ir.printing import format_expression


def evaluate_asks(context: AnalysisContext, question: str | None) -> DrawTable:
    """Evaluate `question`, an expression or the name of an `ask`, or by default every `ask`."""
    asks = {ask.name.name: ask.value for ask in context.spec.find_all(st.Ask)}
    if question is None or question in asks:
        selected = (name for name in asks if question in (None, name))
        asks = {name: asks[name] for name in selected if context.is_answerable(asks[name])}
    else:
        inline_spec = context.parse_inline_statements(f"ask _ = {question}")
        value = inline_spec.find_all(st.Ask)[0].value
        with attach_source_context(inline_spec):
            asks = {question: value} if context.is_answerable(value, is_in_spec=False) else {}
    evaluator, draws = context.query_evaluator, np.empty((len(context.posterior), len(asks)))
    for index, value in enumerate(asks.values()):
        draws[:, index] = evaluator.evaluate_draws(value)
    is_ratio = np.array([*map(evaluator.is_ratio, asks.values())])
    labels = pd.DataFrame({"question": list(asks)})
    return DrawTable(labels, draws, context.posterior, use_median=is_ratio)


def evaluate_expectations(context: AnalysisContext) -> DrawTable:
    """Evaluate each `expect`, indexed by its position in the spec. The result is all labels.

    Outside `P(...)`, a query is replaced by its point estimate.
    """
    records, evaluator = {}, context.query_evaluator
    for index, expect in enumerate(context.spec.find_all(st.Expect)):
        if not context.is_answerable(expect.value):
            continue
        estimates = {
            format_expression(query): evaluator.evaluate_draws(query, at_estimates=True)[0]
            for query in _find_outermost_queries(expect.value)
        }
        holds = bool(evaluator.evaluate_draws(expect.value, at_estimates=True)[0])
        values = "; ".join(f"{text} is {x:.4g}" for text, x in estimates.items())
        records[index] = format_expression(expect.value), holds, values
    labels = pd.DataFrame(list(records.values()), list(records), ["expect", "holds", "found"])
    return DrawTable(labels, iter(()), context.posterior, build_summary=lambda _: labels)


def _find_outermost_queries(node: Expression) -> list[Expression]:
    if isinstance(node, Name) or is_query(node):
        return [node]
    return [query for child in node.iter_children() for query in _find_outermost_queries(child)]  # type: ignore[arg-type]
