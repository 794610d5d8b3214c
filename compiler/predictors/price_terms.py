"""Identifies the price column, and the terms that are increasing functions of it."""

import re
from typing import TYPE_CHECKING, cast

from choicec.compiler.data.table import normalize_name
from choicec.compiler.predictors.terms import PlannedTerm
from choicec.dsl.ir import statements as st
from choicec.dsl.ir.dependencies import walk_with_context
from choicec.dsl.ir.expressions import Call, Expression, Name, get_literal_label
from choicec.dsl.ir.nodes import Node
from choicec.dsl.ir.printing import format_term_name
from choicec.dsl.ir.spec import Spec, get_options

if TYPE_CHECKING:
    from choicec.compiler.design import Design

_INCREASING_FUNCTIONS = ("log", "log10", "log1p", "sqrt", "scale", "center", "minmax", "I")
_UNITS_WORDS = frozenset(
    ["units", "unit", "quantity", "qty", "volume", "vol", "sold", "demand", "move", "packs"]
)
_NEUTRAL_WORDS = frozenset(
    [
        "sales",
        "total",
        "daily",
        "weekly",
        "monthly",
        "n",
        "num",
        "number",
        "of",
        "count",
        "ordered",
        "purchased",
    ]
)
_MONEY_WORDS = frozenset(
    ["revenue", "revenues", "dollar", "dollars", "usd", "eur", "gbp", "turnover", "spend", "value"]
)


def is_units_name(name: str) -> bool:
    """Return whether the column `name` can only mean units sold, unlike `sales` or `log_units`."""
    words = _split_words(name)
    return bool(words & _UNITS_WORDS) and words <= _UNITS_WORDS | _NEUTRAL_WORDS


def is_money_name(name: str) -> bool:
    return bool(_split_words(name) & _MONEY_WORDS)


def is_transformed_name(name: str) -> bool:
    return bool(_split_words(name) & {"log", "ln", "log10", "log1p", "sqrt"})


def _split_words(name: str) -> set[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return set(re.findall(r"[^\W_]+", spaced.casefold()))


def get_role_column(spec: Spec, role: str) -> str | None:
    roles = spec.find_first(st.Roles)
    role_value = get_options(roles.options if roles else None).get(role)
    if role_value or role != "price":
        return get_literal_label(role_value) if role_value else None
    wtp_space = spec.find_first(st.WtpSpace)
    return wtp_space.price.name if wtp_space and "price" not in spec.column_names else "price"


def resolve_definition(spec: Spec, node: Expression) -> Expression:
    """Return `node`, or if it names a `let`, the expression at the end of its chain of aliases."""
    *_, definition = spec.walk_definitions(node, is_leaf=lambda _: True)
    return cast("Expression", definition)


def is_increasing_in(spec: Spec, node: Expression, column: str | None) -> bool:
    return column is not None and normalize_name(column) in map(
        normalize_name, _list_monotone_sources(spec, node)
    )


def find_price_column(design: Design) -> str | None:
    """Return the column with the `price` role or, in a regression, the only column with a name
    such as `avg_price`.
    """
    spec = design.spec
    role = get_role_column(spec, "price")
    if role != "price" or spec.layout or design.scope.has_variable(role):
        return role
    terms = design.predictors.main.terms
    sources = (
        _list_monotone_sources(spec, factor) for term in terms for factor in term.term.factors
    )
    candidates = {names[-1] for names in sources if names and "price" in names[-1].casefold()}
    return candidates.pop() if len(candidates) == 1 else None


def find_price_terms(design: Design) -> list[PlannedTerm]:
    """The numeric main effects of price."""
    price = find_price_column(design)
    return [
        term
        for term in design.predictors.main.terms
        if len(term.term.factors) == 1
        and is_increasing_in(design.spec, term.term.factors[0], price)
        if len(term.coding.pieces) == 1 and term.coding.pieces[0].values is not None
    ]


def _list_monotone_sources(spec: Spec, node: Expression) -> list[str]:
    """Return the names of which `node` is an increasing function, with the data column last."""

    def list_operands(parent: Node, _: None) -> list[tuple[Node, None]]:
        if isinstance(parent, Call) and parent.function in _INCREASING_FUNCTIONS:
            return [(argument, None) for argument in parent.arguments[:1]]
        return []

    nodes = walk_with_context([(node, None)], spec.lets, list_operands)
    return [source.name for source, _ in nodes if isinstance(source, Name)]


def get_log_argument_name(spec: Spec, node: Expression) -> str | None:
    """Return the name of `x` if `node` is `log(x)`, or a `let` defined so."""
    node = resolve_definition(spec, node)
    is_log = isinstance(node, Call) and node.function == "log" and node.arguments
    return format_term_name(node.arguments[0]) if is_log and isinstance(node, Call) else None
