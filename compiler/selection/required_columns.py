"""Checks that the columns which a spec names exist."""

from choicec.compiler.expressions.expression_evaluator import ExpressionEvaluator
from choicec.dsl.diagnostics import SpecError
from choicec.dsl.ir import statements as st
from choicec.dsl.ir.expressions import Expression, Keyword, Name, find_names


def require_columns(scope: ExpressionEvaluator, observed: bool, demographics: list[str]) -> None:
    """Reports every unknown column at once, and those in `roles` that no formula reads.

    `demographics` are the columns that `consumers` provides.
    """
    spec = scope.spec
    roles = [entry.value for roles in spec.find_all(st.Roles) for entry in roles.options.entries]
    nodes = [*spec.lets.values(), *roles] if observed else []
    for equation in spec.find_all(st.Equation):
        nodes += [*equation.parts, *([equation.left] if observed and not spec.layout else [])]
    reserved_names = {"alternative", "inclusive_value", *demographics} if spec.layout else set()
    unknown = {
        name.name: name
        for node in nodes
        for name in _list_column_names(node)
        if not (
            scope.has_variable(name.name) or name.name in reserved_names or name.name in spec.params
        )
    }
    if unknown:
        failures = (
            scope.rows.build_unknown_column_error(name, node, list(spec.lets))
            for name, node in unknown.items()
        )
        raise SpecError(diagnostic for failure in failures for diagnostic in failure.diagnostics)


def _list_column_names(node: Expression) -> list[Name]:
    """Return the names in `node`, except bare labels passed as `ref` or `coding`."""
    keywords = (k for k in node.walk() if isinstance(k, Keyword) and k.name in ("ref", "coding"))
    option_values = [keyword.value for keyword in keywords]
    return [name for name in find_names(node) if name not in option_values]
