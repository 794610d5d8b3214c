"""Hover text for the symbol at the cursor."""

import re
from collections.abc import Iterator

from choicec.dsl.ir import statements as st
from choicec.dsl.ir.expressions import Call, Name
from choicec.dsl.ir.nodes import Span
from choicec.dsl.ir.parameter_references import parse_reference
from choicec.dsl.ir.symbol_index import SymbolOccurrence
from choicec.dsl.registry import keywords as words
from choicec.dsl.registry.codes import ADVICE, WARNINGS
from choicec.dsl.registry.statements import KEYWORDS, STATEMENTS
from choicec.lsp.completion import group_columns_by_attribute
from choicec.lsp.documents import Document
from choicec.lsp.worker_protocol import DataInfo, TermInfo

_MAX_COLUMNS = 8


def get_hover_text(document: Document, data_info: DataInfo, point: Span) -> str:
    """Return Markdown for `point`.

    Names and values come from users' files, so they appear only in code blocks.
    """
    statement = next(
        (s for s in document.spec.statements if s.span and s.span.contains(point)), None
    )
    line = document.get_line(point.file, point.line)
    keyword = re.match(r"\s*(\w+)(?![\w.]|\s*~)", line)
    word = keyword[1] if keyword and point.column <= keyword.end() + 1 else ""
    clustering = (
        [_format_code_block(data_info.clustering, language="text")] if data_info.clustering else []
    )
    if word in KEYWORDS and (statement is None or statement.kind == word):
        keys = clustering if word in ("cluster", "choice", "sales") else []
        return "\n\n".join([STATEMENTS[word].help, STATEMENTS[word].format_usage(), *keys])
    if statement is None:
        return ""
    if isinstance(statement, st.Allow):
        codes = [c.text for c in statement.codes if c.span and c.span.contains(point)]
        return "".join(f"{WARNINGS[c]} {ADVICE[c]}" for c in codes if c in WARNINGS)
    sections = [
        _format_code_block(f"# {term.meaning}", *term.priors)
        for term in _find_terms(statement, data_info, point)
    ][:2]
    if occurrence := document.find_occurrence(point):
        sections += _describe_symbol(document, data_info, occurrence)
    else:
        calls = (n for n in statement.walk() if isinstance(n, Call) and n.span)
        if enclosing_functions := [
            call.function for call in calls if call.span and call.span.contains(point)
        ]:
            name = enclosing_functions[-1]
            sections += [
                _format_code_block(signature)
                for signature in [words.format_signature(name)]
                if signature
            ]
            sections += filter(
                None, [(words.FUNCTION_DESCRIPTIONS | words.QUERY_DESCRIPTIONS).get(name)]
            )
    if isinstance(statement, st.Equation) and statement.left.span:
        sections += clustering if statement.left.span.contains(point) else []
    return "\n\n".join(sections)


def _find_terms(statement: st.Statement, data_info: DataInfo, point: Span) -> list[TermInfo]:
    """Return the terms at `point`, matched by span or else by name: `prior ic` and `ic_ec` both
    refer to the term `ic`.
    """
    span_matches = [
        term for term in data_info.terms if any(span.contains(point) for span in term.spans)
    ]
    has_parameters = STATEMENTS[statement.kind].operands == "parameters"
    if span_matches or not (has_parameters or isinstance(statement, st.Equation | st.Param)):
        return span_matches
    nodes = (node for node in statement.walk() if isinstance(node, Name | Call))
    names = {str(parse_reference(n)) for n in nodes if n.span and n.span.contains(point)}
    names |= {name.partition("[")[0] for name in names}
    if isinstance(statement, st.Equation) and isinstance(statement.left, Name):
        names |= {name.replace(statement.left.name, "").strip("_.") for name in names}
    return [term for term in data_info.terms if term.name in names]


def _describe_symbol(
    document: Document, data_info: DataInfo, occurrence: SymbolOccurrence
) -> Iterator[str]:
    for other in document.occurrences:
        if other.definition_kind and (other.namespace, other.name) == (
            occurrence.namespace,
            occurrence.name,
        ):
            nodes = (node for statement in document.spec.statements for node in statement.walk())
            kinds = st.Let | st.Param | st.Ask | st.Scenario | st.Optimize | st.Member | st.Choice
            definition_spans = [n.span for n in nodes if isinstance(n, kinds) and n.span]
            enclosing_spans = [span for span in definition_spans if span.contains(other.span)]
            yield from (
                _format_code_block(document.get_text(span)[:1000]) for span in enclosing_spans[-1:]
            )
            return
    if occurrence.namespace == "value":
        matching_columns = [
            name for name in data_info.columns if name.casefold() == occurrence.name.casefold()
        ]
        columns = (
            matching_columns
            or group_columns_by_attribute(document, data_info).get(occurrence.name, [])[
                :_MAX_COLUMNS
            ]
        )
        if columns:
            yield _format_code_block(
                *(f"{name}: {data_info.columns[name]}" for name in columns), language="text"
            )


def _format_code_block(*lines: str, language: str = "choice") -> str:
    text = "\n".join(lines)
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"
