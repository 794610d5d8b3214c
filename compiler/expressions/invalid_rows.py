"""Diagnostics for rows in which an expression is missing or not finite."""

from typing import TYPE_CHECKING, Any

import numpy as np

from choicec.compiler.arrays import Bools
from choicec.compiler.data.values import is_missing
from choicec.dsl.diagnostics import SpecError, create_error, format_list
from choicec.dsl.ir import expressions as ex
from choicec.dsl.ir.formula_parts import format_column_name
from choicec.dsl.ir.printing import format_expression

if TYPE_CHECKING:
    from choicec.compiler.expressions.expression_evaluator import ExpressionEvaluator


def diagnose_invalid_rows(
    scope: ExpressionEvaluator, node: ex.Expression, is_invalid: Bools, labels: bool
) -> SpecError:
    """Return an error for the innermost subexpression of `node` that has no value in the rows
    `is_invalid`.
    """
    if isinstance(node, ex.Name) and node.name in scope.spec.lets:
        return diagnose_invalid_rows(scope, scope.spec.lets[node.name], is_invalid, labels)
    if not (isinstance(node, ex.Call) and node.function == "lag"):
        for inner in _list_evaluated_operands(scope, node):
            value = scope.evaluate_expression(inner, labels or not scope.is_evaluated(inner, False))
            has_no_value = (
                ~np.isfinite(value) if isinstance(value, np.ndarray) else is_missing(value)
            )
            if (is_invalid & has_no_value).any():
                return diagnose_invalid_rows(scope, inner, is_invalid & has_no_value, labels)
    text, row_description = format_expression(node), scope.rows.describe_rows(is_invalid)
    remedy = "`available`" if scope.rows.alternative else f"`keep not missing({text})`"
    if (
        isinstance(node, ex.Name)
        and is_missing(scope.evaluate_expression(node, labels))[is_invalid].any()
    ):
        return _diagnose_missing_column(scope, node, is_invalid)
    if isinstance(node, ex.Map):
        absent = format_list(np.unique(scope.rows.alternatives.to_texts()[is_invalid]))
        message = f"the map gives no value for {absent}"
        return create_error("missing-value", node, message, "List them, or add `else: 0`.")
    if isinstance(node, ex.Call) and node.function == "lag":
        hint = f"Give `fill = 0`, or leave those rows out with {remedy}."
        return create_error(
            "missing-value", node, f"`{text}` has no earlier value in {row_description}", hint
        )
    hint = "Mend the data there, or leave those rows out with `keep`."
    return create_error(
        "not-finite", node, f"`{text}` is infinite or undefined in {row_description}", hint
    )


def _list_evaluated_operands(
    scope: ExpressionEvaluator, node: ex.Expression
) -> list[ex.Expression]:
    """The parts of an expression that have been evaluated."""
    parts: list[Any] = [
        child.value if isinstance(child, ex.Keyword | ex.Entry) else child
        for child in node.iter_children()
    ]
    parts = [item for part in parts for item in ex.get_series_items(part)]
    return [p for p in parts if any(scope.is_evaluated(p, text) for text in (False, True))]


def _diagnose_missing_column(
    scope: ExpressionEvaluator, node: ex.Name, is_invalid: Bools
) -> SpecError:
    name, rows = node.name, scope.rows
    if rows.pattern is not None and (name in scope.attributes or not rows.table.find_column(name)):
        code = rows.alternatives.codes[is_invalid][0]
        is_invalid = is_invalid & (rows.alternatives.codes == code)
        name = format_column_name(rows.pattern, name, rows.alternatives.levels[code])
        if not rows.table.find_column(name):
            hint = f"Add it, or define `{node.name}` by a map that ends in `else: 0`."
            return create_error("unknown-column", node, f"the data have no column `{name}`", hint)
    hint = f"Fill them in, or leave them out with `keep not missing({format_expression(node)})`."
    if rows.alternative is not None:
        hint += " Use `available` for alternatives that were not on offer."
    return create_error(
        "missing-value", node, f"`{name}` is missing in {rows.describe_rows(is_invalid)}", hint
    )
