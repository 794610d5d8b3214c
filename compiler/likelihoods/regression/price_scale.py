"""Warns when rescaling keeps a price coefficient from being an elasticity."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from choicec.compiler.design import Design
from choicec.compiler.predictors.price_terms import (
    find_price_column,
    find_price_terms,
    resolve_definition,
)
from choicec.dsl.diagnostics import Diagnostic, create_diagnostic
from choicec.dsl.ir.expressions import Call, Expression, Name
from choicec.dsl.ir.printing import format_expression
from choicec.dsl.ir.spec import Spec

if TYPE_CHECKING:
    from choicec.compiler.likelihoods.regression.likelihood import RegressionLikelihood


def check_rescaled_price(design: Design, main: RegressionLikelihood) -> Iterator[Diagnostic]:
    spec = design.spec
    outcome = _list_applied_functions(spec, spec.equations[0].left)
    if main.link != "log" and "log" not in outcome:
        return
    for term in find_price_terms(design):
        factor, price = term.term.factors[0], find_price_column(design)
        applied = _list_applied_functions(spec, factor)
        values = term.coding.pieces[0].get_values(len(main.response))
        if {"scale", "minmax"} & {*applied}:
            cause = f"`{price}` is rescaled"
        elif {"scale", "minmax"} & {*outcome} and "log" in applied:
            cause = "the outcome is rescaled"
        elif not applied and abs(values.mean()) < 0.01 and abs(values.std() - 1) < 0.02:
            cause, price = f"`{format_expression(factor)}` has mean 0 and sd 1", "raw_price"
        else:
            continue
        message = f"{cause}, so the coefficient of `{term.name}` is not an elasticity"
        hint = f"For an elasticity, put plain `log({price})` against a plain log outcome."
        yield create_diagnostic("rescaled-price", factor, message, hint)


def _list_applied_functions(spec: Spec, node: Expression) -> list[str]:
    """Return the nested functions that `node` applies, outermost first, through any `let`:
    `scale` and `log` for `scale(log(x))`.
    """
    node = resolve_definition(spec, node) if isinstance(node, Name) else node
    if isinstance(node, Call) and node.arguments:
        return [node.function, *_list_applied_functions(spec, node.arguments[0])]
    return []
