"""The IR of expressions. Formulas and parameter names use the same nodes."""

from collections.abc import Callable
from typing import Annotated, Any, Literal

from pydantic import Field

from choicec.dsl.ir.nodes import Node


class Name(Node):
    kind: Literal["name"] = "name"
    name: str


class Number(Node):
    kind: Literal["number"] = "number"
    text: str

    @property
    def value(self) -> float:
        return float(self.text)


class Text(Node):
    kind: Literal["text"] = "text"
    value: str


class Label(Node):
    """An alternative, nest or level, as typed."""

    kind: Literal["label"] = "label"
    text: str
    quoted: bool = False


class Keyword(Node):
    name: str
    value: Expression


class Call(Node):
    kind: Literal["call"] = "call"
    function: str
    arguments: tuple[Expression, ...] = ()
    keywords: tuple[Keyword, ...] = ()


class Entry(Node):
    key: Label
    value: Expression


class Map(Node):
    kind: Literal["map"] = "map"
    entries: tuple[Entry, ...] = ()


class Unary(Node):
    kind: Literal["unary"] = "unary"
    operator: Literal["-", "not"]
    operand: Expression


class Chain(Node):
    """Operands joined, left to right, by operators of one precedence."""

    kind: Literal["chain"] = "chain"
    operators: tuple[str, ...]
    operands: tuple[Expression, ...]


class Series(Node):
    """`(a, b, c)`."""

    kind: Literal["series"] = "series"
    items: tuple[Expression, ...]


class Subscript(Node):
    """`income[gc]`."""

    kind: Literal["subscript"] = "subscript"
    target: Expression
    labels: tuple[str, ...]


class Bar(Node):
    """`(1 + x | group)`, or the inside of `sd(x | group)`."""

    kind: Literal["bar"] = "bar"
    terms: Expression
    group: Expression
    correlated: bool = True


Expression = Annotated[
    Name | Number | Text | Call | Map | Unary | Chain | Series | Subscript | Bar,
    Field(discriminator="kind"),
]


def get_series_items(expression: Expression) -> tuple[Expression, ...]:
    """Return the items of `expression` if it is a series `(a, b)`, otherwise a tuple of
    `expression` alone.
    """
    return expression.items if isinstance(expression, Series) else (expression,)


def find_names(node: Node) -> list[Name]:
    return [descendant for descendant in node.walk() if isinstance(descendant, Name)]


def get_literal_number(expression: Expression) -> float | None:
    """Return the value of `expression` if it is a number, a negated number or a fraction such as
    `1/3`, otherwise None.
    """
    match expression:
        case Number():
            return expression.value
        case Unary(operator="-", operand=operand):
            value = get_literal_number(operand)
            return None if value is None else -value
        case Chain(operators=("/",), operands=(top, bottom)):
            numerator, denominator = get_literal_number(top), get_literal_number(bottom)
            return numerator / denominator if numerator is not None and denominator else None
    return None


def get_literal_label(expression: Expression) -> str | None:
    """Return the text of `expression` if it is a name, number or string, otherwise None."""
    match expression:
        case Name(name=text) | Number(text=text) | Text(value=text):
            return text
    return None


def rename_variables(expression: Expression, map_name: Callable[[str], str]) -> Expression:
    def rebuild_value(value: Any) -> Any:
        if isinstance(value, Name):
            return value.model_copy(update={"name": map_name(value.name)})
        if isinstance(value, Node):
            return value.model_copy(update={k: rebuild_value(v) for k, v in value.__dict__.items()})
        return tuple(map(rebuild_value, value)) if isinstance(value, tuple) else value

    renamed: Expression = rebuild_value(expression)
    return renamed
