"""Checks on `forecast`, `decompose` and `promotion` blocks, and on the `volume` role."""

from collections.abc import Iterator

from choicec.dsl.diagnostics import Diagnostic, create_diagnostic
from choicec.dsl.ir import statements as st
from choicec.dsl.ir.expressions import Chain, Expression, Name, Number
from choicec.dsl.ir.spec import Spec, get_options
from choicec.dsl.registry.statements import STATEMENTS

_REQUIRED_CLAUSES = {"forecast": ("plan",), "decompose": ("start", "end"), "promotion": ("assign",)}


def check_blocks(spec: Spec) -> Iterator[Diagnostic]:
    nests = spec.find_first(st.Nests)
    for block in spec.statements:
        if not isinstance(block, st.PlanningBlock):
            continue
        kinds: list[str] = [clause.kind for clause in block.clauses]
        usage_hint = (
            f"Write each clause on a line of its own: {STATEMENTS[block.kind].format_usage()}."
        )
        for kind in (x for x in _REQUIRED_CLAUSES[block.kind] if x not in kinds):
            description = "an assignment that undoes it" if kind == "assign" else f"`{kind}`"
            message = f"`{block.kind} {block.name.text}` needs {description}"
            yield create_diagnostic("bad-scenario", block.name, message, usage_hint)
        for index, clause in enumerate(block.clauses):
            if clause.kind != "assign" and clause.kind in kinds[:index]:
                message = f"`{clause.kind}` is given twice"
                yield create_diagnostic("duplicate-statement", clause, message, "Remove one.")
        quantity = block.find_clause("of")
        if quantity and quantity.columns[0].name not in ("units", "volume"):
            message = f"`{quantity.columns[0].name}` cannot be decomposed"
            yield create_diagnostic("bad-argument", quantity, message, "Give `units` or `volume`.")
        if block.kind == "decompose" and nests and nests.mode == "overlapping":
            message = "`decompose` does not support overlapping nests"
            yield create_diagnostic("not-supported", block.name, message, "Use a nest tree.")


def get_volume_role(spec: Spec) -> Expression | None:
    roles = spec.find_first(st.Roles)
    return get_options(roles.options if roles else None).get("volume")


def remove_factor(spec: Spec, product: Expression, name: str) -> Expression | None:
    """Return `product` with its one factor `name` replaced by 1, or None if it has no such form."""
    lets, one = spec.lets, Number(text="1")
    while isinstance(product, Name) and product.name != name and product.name in lets:
        product = lets[product.name]
    if isinstance(product, Name):
        return one if product.name == name else None
    if not (isinstance(product, Chain) and product.operators[0] in "*/"):
        return None
    for index, operator in enumerate(("*", *product.operators)):
        operand = product.operands[index]
        if operator == "*" and (remainder := remove_factor(spec, operand, name)):
            operands = (*product.operands[:index], remainder, *product.operands[index + 1 :])
            result = product.model_copy(update={"operands": operands})
            return None if name in spec.find_source_columns(result) else result
    return None
