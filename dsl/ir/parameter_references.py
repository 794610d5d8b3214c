"""How `prior`, `fix`, `tie` and `pool` name a parameter."""

from dataclasses import dataclass, replace

from choicec.dsl.ir.expressions import Bar, Call, Chain, Expression, Subscript, get_literal_label
from choicec.dsl.ir.printing import format_term_name


@dataclass(frozen=True)
class ParameterKey:
    """Identifies a block of parameters, independently of the order of an interaction's factors."""

    factors: frozenset[str]
    role: str = ""
    """`sd`, `rho`, `cor`, or empty."""
    group: frozenset[str] = frozenset()


@dataclass(frozen=True)
class ParameterReference:
    key: ParameterKey
    index: str | None = None
    """One member, such as `gc` or `north,gc`; None for all of them."""

    def __str__(self) -> str:
        text = ":".join(sorted(self.key.factors)) + (f"[{self.index}]" if self.index else "")
        group = ":".join(sorted(self.key.group))
        return f"{self.key.role}({text}|{group})" if self.key.role else text


def create_key(*factors: str) -> ParameterKey:
    return ParameterKey(frozenset(factors))


LAMBDA = create_key("lambda")
ALLOCATION = create_key("allocation")
INTERCEPT = create_key("intercept")


def parse_reference(expression: Expression) -> ParameterReference:
    match expression:
        case Call(function="lambda" | "allocation" as name, arguments=(nest,)):
            return ParameterReference(create_key(name), _format_nest_path(nest))
        case Call(function="sd" | "rho" as role, arguments=(Bar(terms=terms, group=group),)):
            term = parse_reference(terms)
            return replace(term, key=ParameterKey(term.key.factors, role, _get_factor_names(group)))
        case Call(function="cor", arguments=(*_, last)):
            group = last.group if isinstance(last, Bar) else last
            return ParameterReference(ParameterKey(frozenset(), "cor", _get_factor_names(group)))
    operands = _flatten_interaction(expression)
    labels = [label for item in operands if isinstance(item, Subscript) for label in item.labels]
    return ParameterReference(ParameterKey(_get_factor_names(expression)), ",".join(labels) or None)


def _flatten_interaction(expression: Expression) -> list[Expression]:
    if isinstance(expression, Chain) and expression.operators[0] == ":":
        return [inner for operand in expression.operands for inner in _flatten_interaction(operand)]
    return [expression]


def _get_factor_names(expression: Expression) -> frozenset[str]:
    bare = (
        item.target if isinstance(item, Subscript) else item
        for item in _flatten_interaction(expression)
    )
    return frozenset("intercept" if name == "1" else name for name in map(format_term_name, bare))


def _format_nest_path(nest: Expression) -> str:
    if isinstance(nest, Chain) and set(nest.operators) == {"/"}:
        return "/".join(map(_format_nest_path, nest.operands))
    return get_literal_label(nest) or format_term_name(nest)
