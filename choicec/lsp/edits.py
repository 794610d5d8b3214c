"""Changes that the server proposes: quick fixes and renaming."""

import re
from collections.abc import Iterator

from choicec.dsl.diagnostics import Diagnostic
from choicec.dsl.ir import statements as st
from choicec.dsl.ir.formula_parts import extract_attribute
from choicec.dsl.ir.nodes import Span
from choicec.dsl.ir.printing import is_plain_name, quote_label, quote_name, quote_text
from choicec.dsl.ir.spec import Spec
from choicec.dsl.ir.symbol_index import SymbolOccurrence
from choicec.dsl.syntax.parsing import LineIndex
from choicec.lsp.documents import Document

QuickFix = tuple[str, Span, str]
"""A title, the span to replace, and the replacement text."""

_SUGGESTED = re.compile(r"Did you mean `(.+?)`\?")
_RENAMABLE = ("let", "param", "nest", "scenario", "ask")
_QUOTING_FUNCTIONS = {"name": quote_name, "label": quote_label, "text": quote_text}


def iter_quick_fixes(document: Document, diagnostic: Diagnostic) -> Iterator[QuickFix]:
    span = diagnostic.span
    if span is None or span.file != document.file:
        return
    source_text = document.get_text(span)
    if suggested := _SUGGESTED.search(diagnostic.hint):
        yield from _iter_spelling_fixes(document, diagnostic, span, suggested[1])
    elif diagnostic.hint.startswith("Write `I(") and source_text.strip("0123456789. "):
        yield f"Wrap it as I({source_text})", span, f"I({source_text})"
    elif diagnostic.hint.startswith("Compare with `==`"):
        yield "Change to ==", span, "=="
    elif diagnostic.code == "unused-definition":
        statement_spans = (
            s.span
            for s in document.parse_result.spec.statements
            if s.span and s.span.contains(span)
        )
        for statement_span in statement_spans:
            lines = Span(
                file=span.file, line=statement_span.line, end_line=statement_span.end_line + 1
            )
            yield f"Remove {source_text}", lines, ""
    added = re.search(r"add `(pool intercept by .+)`\.$", diagnostic.hint)
    if added:
        yield _create_append_fix(document, added[1])
    if diagnostic.severity == "warning":
        yield _create_append_fix(document, f"allow {diagnostic.code}")


def get_rename_error(spec: Spec, occurrences: list[SymbolOccurrence], name: str) -> str | None:
    """Return the reason why the `occurrences` of `name` cannot be renamed, or None if they can."""
    definitions = {
        occurrence.definition_kind for occurrence in occurrences if occurrence.definition_kind
    }
    if not definitions or not definitions <= set(_RENAMABLE):
        return f"`{name}` comes from the data. Only what the spec defines can be renamed."
    if "let" in definitions and any(extract_attribute(name, spec.pattern, x) for x in spec.among):
        return f"`{name}` is found by its name, as one alternative's column of an attribute."
    if "let" in definitions and name == "price" and not spec.find_first(st.Roles):
        return "`price` is found by its name. Add `roles { price: price }` first."
    return None


def quote_replacement(occurrence: SymbolOccurrence, name: str) -> str:
    return _QUOTING_FUNCTIONS[occurrence.quoting](name)


def _iter_spelling_fixes(
    document: Document, diagnostic: Diagnostic, span: Span, replacement: str
) -> Iterator[QuickFix]:
    """Yield a fix that substitutes `replacement` for the misspelt name within `span`, which may
    cover a whole call, or an option and its value.
    """
    if diagnostic.code == "bad-option":
        span = span.model_copy(update={"column": 1, "end_line": span.line, "end_column": 10**6})
    source_text = document.get_text(span)
    line_index = LineIndex(source_text, span.file, span.line, span.column)
    quoted_names = re.findall(r"`([^`]+)`", diagnostic.message)[
        :: -1 if diagnostic.code == "bad-argument" else 1
    ]
    for candidate in (
        [*quoted_names, source_text] if diagnostic.code == "unknown-label" else quoted_names
    ):
        match = re.search(rf"(?<![\w.])([`\"']?){re.escape(candidate)}\1(?![\w.])", source_text)
        if match is None:
            continue
        if diagnostic.code == "unknown-column":
            replacement = quote_name(replacement)
        elif diagnostic.code == "unknown-label":
            is_bare = is_plain_name(match[0]) or match[0].isdigit()
            replacement = quote_label(replacement) if is_bare else quote_text(replacement)
        yield f"Change to {replacement}", line_index.get_span(*match.span()), replacement
        return


def _create_append_fix(document: Document, statement: str) -> QuickFix:
    line, column = len(document.lines), len(document.lines[-1]) + 1
    end = Span(file=document.file, line=line, column=column, end_line=line, end_column=column)
    return f"Add `{statement}`", end, "\n" * (column > 1) + f"{statement}\n"
