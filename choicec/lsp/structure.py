"""The outline and the semantic tokens."""

from collections.abc import Iterator
from functools import lru_cache

from lark import Token
from lsprotocol import types
from lsprotocol.types import SymbolKind

from choicec.dsl.ir import statements as st
from choicec.dsl.ir.nodes import Node, Span
from choicec.dsl.ir.printing import format_expression
from choicec.dsl.registry.distributions import DISTRIBUTIONS
from choicec.dsl.syntax.parsing import LineIndex
from choicec.grammar.lines import find_comments, split_statements
from choicec.grammar.parser import tokenize_statement
from choicec.lsp.position_encoding import PositionConverter

TOKEN_TYPES = [
    "keyword",
    "comment",
    "string",
    "number",
    "operator",
    "function",
    "class",
    "property",
    "variable",
    "parameter",
    "enum",
    "enumMember",
    "event",
]
_TOKEN_TYPE_BY_DEFINITION = {
    "let": "variable",
    "param": "parameter",
    "nest": "enum",
    "ask": "variable",
}
_TOKEN_TYPE_BY_NAMESPACE = {
    "value": "property",
    "label": "enumMember",
    "scenario": "event",
    "answer": "variable",
}
_TOKEN_TYPE_BY_TERMINAL = {"STRING": "string", "NUMBER": "number", "CODE": "enumMember"}
_tokenize_cached = lru_cache(2048)(tokenize_statement)


def build_outline(converter: PositionConverter) -> list[types.DocumentSymbol]:
    return [
        _build_symbol(converter, statement)
        for statement in converter.document.parse_result.spec.statements
    ]


def encode_semantic_tokens(converter: PositionConverter) -> list[int]:
    """Return the LSP encoding: five integers per token, with each position relative to the
    previous token.
    """
    data: list[int] = []
    line = character = 0
    for span, kind in sorted(_classify_tokens(converter), key=lambda x: (x[0].line, x[0].column)):
        token_range = converter.to_range(span)
        start = token_range.start
        character_delta = start.character - character * (start.line == line)
        length = token_range.end.character - start.character
        data += [start.line - line, character_delta, length, TOKEN_TYPES.index(kind), 0]
        line, character = start.line, start.character
    return data


def _build_symbol(converter: PositionConverter, node: Node) -> types.DocumentSymbol:
    members: tuple[st.Member, ...] = ()
    span = node.span or Span()
    match node:
        case st.Let(name=name) | st.Param(name=name) | st.Ask(name=name):
            title, kind = name.name, SymbolKind.Variable
        case st.Scenario(name=label) | st.Optimize(name=label) | st.PlanningBlock(name=label):
            title, kind = label.text, SymbolKind.Event
        case st.Equation(left=left):
            title, kind = format_expression(left), SymbolKind.Function
        case st.Nests(members=members):
            title, kind = "nests", SymbolKind.Namespace
        case st.Member(label=label):
            members = node.members or ()
            title, kind = label.text, SymbolKind.Enum if members else SymbolKind.EnumMember
        case _:
            title, kind = (
                " ".join(converter.document.get_text(span).split())[:60],
                SymbolKind.Property,
            )
    symbol_range = converter.to_range(span)
    return types.DocumentSymbol(
        title.strip() or '""',  # Editors refuse an empty name.
        kind,
        symbol_range,
        symbol_range,
        detail=None if kind == SymbolKind.Property else getattr(node, "kind", None),
        children=[_build_symbol(converter, member) for member in members],
    )


def _classify_tokens(converter: PositionConverter) -> Iterator[tuple[Span, str]]:
    document = converter.document
    text = document.parse_result.spec.sources[0].text
    line_index = LineIndex(text, document.file)
    types_by_symbol = {
        (m.namespace, m.name): _TOKEN_TYPE_BY_DEFINITION.get(m.definition_kind)
        for m in document.occurrences
        if m.definition_kind
    }
    types_by_span = {
        m.span: types_by_symbol.get((m.namespace, m.name)) or _TOKEN_TYPE_BY_NAMESPACE[m.namespace]
        for m in document.occurrences
    }
    for match in find_comments(text):
        yield line_index.get_span(*match.span()), "comment"
    for chunk in split_statements(text):
        tokens = _tokenize_cached(chunk.text)
        for token, following in zip(tokens, [*tokens[1:], ""], strict=False):
            start = chunk.offset + (token.start_pos or 0)
            span = line_index.get_span(start, start + len(token))
            if kind := types_by_span.get(span) or _get_token_type(token, following == "("):
                yield span, kind


def _get_token_type(token: Token, is_called: bool) -> str | None:
    if token.type == "NAME":
        return None if not is_called else "class" if token in DISTRIBUTIONS else "function"
    if token.type in _TOKEN_TYPE_BY_TERMINAL:
        return _TOKEN_TYPE_BY_TERMINAL[token.type]
    if token.isidentifier():
        return "keyword"
    return "operator" if token[0] in "+-*/^~|=<>!" else None
