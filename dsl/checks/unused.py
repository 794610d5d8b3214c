"""Finds each `let` and `param` that the model does not reference."""

from collections.abc import Iterator
from functools import cache

from choicec.dsl.diagnostics import Diagnostic, create_diagnostic
from choicec.dsl.ir import statements as st
from choicec.dsl.ir.dependencies import walk_dependencies
from choicec.dsl.ir.expressions import Name
from choicec.dsl.ir.formula_parts import format_column_name
from choicec.dsl.ir.nodes import Node
from choicec.dsl.ir.spec import Spec


def check_unused(spec: Spec) -> Iterator[Diagnostic]:
    definitions: dict[str, st.Let | st.Param] = {
        let.name.name: let for let in spec.find_all(st.Let)
    }
    definitions |= spec.params
    if not definitions:
        return
    pattern, among = spec.pattern, spec.among
    roots: list[Node] = []
    for statement in spec.statements:
        if isinstance(statement, st.Prior):
            roots.append(statement.distribution)
        elif not isinstance(statement, st.Let | st.Param | st.Fix | st.Tie):
            roots.append(statement)
    if isinstance(definitions.get("price"), st.Let):
        roots.append(Name(name="price"))  # The analysis reads it, by default.

    @cache
    def resolve_name(name: str) -> list[str]:
        names = (name, *(format_column_name(pattern, name, label) for label in among))
        return [candidate for candidate in names if candidate in definitions]

    # A definition contains its own name, so reaching it marks that name as used.
    nodes = walk_dependencies(roots, definitions, resolve_name=resolve_name)
    used_names = {node.name for node in nodes if isinstance(node, Name)}
    for name, definition in definitions.items():
        # A spec need not use all that its base defines.
        is_inherited = definition.span is not None and definition.span.file != spec.start.file
        if name not in used_names and not is_inherited:
            use = "a formula" if definition.kind == "let" else "`offset(...)` or a prior"
            message = f"the {definition.kind} `{name}` is never used"
            hint = f"Use it in {use}, or remove it."
            yield create_diagnostic("unused-definition", definition.name, message, hint)
