"""Expressions as canonical text. A term's text is its parameter's name, so this is a contract."""

from typing import assert_never

from choicec.dsl.ir.expressions import (
    Bar,
    Call,
    Chain,
    Expression,
    Map,
    Name,
    Number,
    Series,
    Subscript,
    Text,
    Unary,
)

COMPARATORS = ("==", "!=", "<", "<=", ">", ">=")
_PRECEDENCE_LEVELS = (
    ("or",),
    ("and",),
    ("not",),
    (*COMPARATORS, "in"),
    "+-",
    "*/",
    ":",
    ("negate",),
    "^",
)
_PRECEDENCE = {
    operator: rank for rank, level in enumerate(_PRECEDENCE_LEVELS) for operator in level
}
_UNSPACED = "/:^"


def is_plain_name(name: str) -> bool:
    return name.replace(".", "_").isidentifier() and name[0] != "." and name != "not"


def quote_name(name: str) -> str:
    return name if is_plain_name(name) else f"`{name}`"


def quote_text(text: str) -> str:
    return f"'{text}'" if '"' in text else f'"{text}"'


def quote_label(label: str) -> str:
    is_bare = is_plain_name(label) or (label.isascii() and label.isdigit())
    return label if is_bare else quote_text(label)


def format_expression(expression: Expression) -> str:
    match expression:
        case Name(name=name):
            return quote_name(name)
        case Number(text=text):
            return text
        case Text(value=value):
            return quote_text(value)
        case Call(function=function, arguments=arguments, keywords=keywords):
            named = [f"{keyword.name} = {format_expression(keyword.value)}" for keyword in keywords]
            return f"{function}({', '.join([*map(format_expression, arguments), *named])})"
        case Map(entries=entries):
            return (
                f"{{ {', '.join(f'{e.key.text}: {format_expression(e.value)}' for e in entries)} }}"
            )
        case Unary(operator=operator, operand=operand):
            prefix = "not " if operator == "not" else "-"
            return prefix + _format_operand(operand, _get_precedence(expression))
        case Chain():
            return _format_chain(expression)
        case Series(items=items):
            return f"({', '.join(map(format_expression, items))})"
        case Subscript(target=target, labels=labels):
            return f"{_format_operand(target, len(_PRECEDENCE_LEVELS))}[{','.join(labels)}]"
        case Bar(terms=terms, group=group, correlated=correlated):
            return (
                f"({format_expression(terms)} {'|' if correlated else '||'} "
                f"{format_expression(group)})"
            )
        case _:
            assert_never(expression)


def format_term_name(expression: Expression) -> str:
    """Format `expression` as `format_expression` does, except that a bare column has no
    backticks and `C(x, ...)` becomes `x`.
    """
    if isinstance(expression, Call) and expression.function == "C" and expression.arguments:
        return format_term_name(expression.arguments[0])
    return expression.name if isinstance(expression, Name) else format_expression(expression)


def _get_precedence(expression: Expression) -> int:
    if isinstance(expression, Chain):
        return _PRECEDENCE[expression.operators[0]]
    if isinstance(expression, Unary):
        return _PRECEDENCE["negate" if expression.operator == "-" else "not"]
    return len(_PRECEDENCE_LEVELS)


def _format_operand(expression: Expression, min_precedence: int) -> str:
    text = format_expression(expression)
    return text if _get_precedence(expression) >= min_precedence else f"({text})"


def _format_chain(chain: Chain) -> str:
    min_precedence = _get_precedence(chain) + 1
    fragments = [_format_operand(chain.operands[0], min_precedence)]
    for operator, operand in zip(chain.operators, chain.operands[1:], strict=True):
        fragments.append(operator if operator in _UNSPACED else f" {operator} ")
        if operator == "in" and not isinstance(operand, Series):
            fragments.append(f"({format_expression(operand)})")
        else:
            fragments.append(
                _format_operand(
                    operand, _PRECEDENCE["negate"] if operator == "^" else min_precedence
                )
            )
    return "".join(fragments)
