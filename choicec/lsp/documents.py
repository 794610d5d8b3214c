"""One version of an open spec, with its parse result and static analysis."""

import os
import re
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

from choicec.dsl.checks.static_analysis import StaticAnalysis, analyze_spec
from choicec.dsl.diagnostics import Diagnostic, SpecError
from choicec.dsl.ir import statements as st
from choicec.dsl.ir.nodes import Span
from choicec.dsl.ir.spec import Source, Spec
from choicec.dsl.ir.symbol_index import SymbolOccurrence, find_occurrences
from choicec.dsl.syntax.parsing import Parser, ParseResult, read_text

_LINE_END = re.compile(r"\r\n?|\n")


class Document:
    def __init__(
        self, file: str | None, text: str, parser: Parser, open_texts: Mapping[str, str]
    ) -> None:
        """`open_texts` maps real paths to the text of open specs, which takes precedence over
        the file when a base is read.
        """
        self.file, self.text = file, text
        self.lines = _LINE_END.split(text)
        self.bases: set[str] = set()
        """The real paths of the specs that it extends."""
        self._parser, self._open_texts = parser, open_texts
        self.parse_result = self._parse_text()
        self.analysis: StaticAnalysis = analyze_spec(self.parse_result, self._read_base)
        self._all_lines = self.analysis.spec.lines

    @property
    def spec(self) -> Spec:
        return self.analysis.spec

    @cached_property
    def occurrences(self) -> list[SymbolOccurrence]:
        """All symbol occurrences, including those in this file's `drop` statements, which
        flattening removes.
        """
        drops = tuple(
            s for s in self.parse_result.spec.find_all(st.Drop) if s not in self.spec.statements
        )
        statements = self.spec.statements + drops
        return find_occurrences(self.spec.model_copy(update={"statements": statements}))

    def find_occurrence(self, point: Span) -> SymbolOccurrence | None:
        return next(
            (occurrence for occurrence in self.occurrences if occurrence.span.contains(point)), None
        )

    def get_line(self, file: str | None, line_number: int) -> str:
        lines = self._all_lines.get(file, [])
        return lines[line_number - 1] if 0 < line_number <= len(lines) else ""

    def get_text(self, span: Span) -> str:
        lines = [self.get_line(span.file, n) for n in range(span.line, span.end_line + 1)]
        lines[-1] = lines[-1][: span.end_column - 1]
        return "\n".join(lines)[span.column - 1 :]

    def get_local_span(self, diagnostic: Diagnostic) -> Span:
        """Return the span of `diagnostic` in this file.

        A diagnostic in a base maps to the `extends` statement.
        """
        if diagnostic.span and diagnostic.span.file == self.file:
            return diagnostic.span
        extends = self.parse_result.spec.find_first(st.Extends)
        return (extends and extends.span) or Span(file=self.file)

    def _parse_text(self) -> ParseResult:
        try:
            return self._parser.parse_partial(self.text, self.file)
        except SpecError as error:
            empty = Spec(sources=(Source(file=self.file, text=""),))
            return ParseResult(empty, tuple(error.diagnostics), frozenset([""]))

    def _read_base(self, path: Path, extends: st.Extends) -> Spec:
        real_path = os.path.realpath(path)
        self.bases.add(real_path)
        text = (
            self._open_texts[real_path]
            if real_path in self._open_texts
            else read_text(path, extends)
        )
        return self._parser.parse_partial(text, str(path)).require_spec()
