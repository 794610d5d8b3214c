"""Spans count characters from 1. Editors count from 0, mostly in UTF-16 code units."""

from bisect import bisect_right
from dataclasses import dataclass
from itertools import accumulate

from lsprotocol import types
from pygls.workspace import PositionCodec

from choicec.dsl.ir.nodes import Span
from choicec.lsp.documents import Document


@dataclass(frozen=True)
class PositionConverter:
    """Converts between spans and LSP positions. pygls's conversions also end a line at a form
    feed or U+2028, which no editor does.
    """

    document: Document
    codec: PositionCodec

    def to_span(self, position: types.Position) -> Span:
        file, line = self.document.file, position.line + 1
        text = self.document.get_line(file, line)
        code_unit_count = position.character - self._get_bom_width(file, line)
        column = 1 + bisect_right(
            list(accumulate(map(self.count_code_units, text))), code_unit_count
        )
        return Span(file=file, line=line, column=column, end_line=line, end_column=column)

    def to_range(self, span: Span) -> types.Range:
        return types.Range(
            self._to_position(span.file, span.line, span.column),
            self._to_position(span.file, span.end_line, span.end_column),
        )

    def get_document_range(self) -> types.Range:
        lines = self.document.lines
        end = types.Position(len(lines) - 1, self.count_code_units(lines[-1]))
        return types.Range(types.Position(0, 0), end)

    def count_code_units(self, text: str) -> int:
        return len(text) if text.isascii() else int(self.codec.client_num_units(text))

    def _to_position(self, file: str | None, line: int, column: int) -> types.Position:
        before = self.document.get_line(file, line)[: column - 1]
        return types.Position(
            line - 1, self._get_bom_width(file, line) + self.count_code_units(before)
        )

    def _get_bom_width(self, file: str | None, line: int) -> int:
        """The width of a byte order mark, which spans do not count."""
        has_bom = (file, line) == (self.document.file, 1) and self.document.text[:1] == "\ufeff"
        return self.count_code_units("\ufeff") if has_bom else 0
