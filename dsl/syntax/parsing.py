"""Text to Spec, reporting every syntax error in one pass."""

import errno
import re
from bisect import bisect_right
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from lark import Token, Tree, UnexpectedInput

from choicec.dsl import limits
from choicec.dsl.diagnostics import Diagnostic, SpecError, create_error
from choicec.dsl.ir.nodes import Node, Span
from choicec.dsl.ir.spec import Comment, Source, Spec
from choicec.dsl.ir.statements import Statement
from choicec.dsl.syntax.ir_builder import IRBuilder
from choicec.dsl.syntax.syntax_errors import describe_parse_error
from choicec.grammar.lines import find_comments, split_statements
from choicec.grammar.parser import get_statement_parser

_MAX_SYNTAX_ERRORS = 50
_CACHE_SIZE = 2048


class LineIndex:
    """Converts offsets in `text` to lines and columns, where `text` starts at `line` and
    `column` of `file`.
    """

    def __init__(self, text: str, file: str | None = None, line: int = 1, column: int = 1) -> None:
        self._file, self._lines_before = file, line - 1
        self._line_starts = [1 - column, *(match.end() for match in re.finditer("\n", text))]

    def get_position(self, offset: int) -> tuple[int, int]:
        line = bisect_right(self._line_starts, offset)
        return self._lines_before + line, offset - self._line_starts[line - 1] + 1

    def get_span(self, start: int, end: int) -> Span:
        (line, column), (end_line, end_column) = self.get_position(start), self.get_position(end)
        return Span(
            file=self._file, line=line, column=column, end_line=end_line, end_column=end_column
        )


@dataclass(frozen=True)
class ParseResult:
    """The statements of a spec that parsed, and the syntax errors of the others."""

    spec: Spec
    errors: tuple[Diagnostic, ...] = ()
    failed_keywords: frozenset[str] = frozenset()
    """The first word of each statement that failed to parse."""

    def require_spec(self) -> Spec:
        if self.errors:
            raise SpecError(self.errors, self.spec.sources)
        return self.spec


class Parser:
    """Caches parsed statements, so that an edit reparses only the statements that changed."""

    def __init__(self) -> None:
        self._parse_tree_cached = lru_cache(_CACHE_SIZE)(_parse_tree)
        self._build_statement_cached = lru_cache(_CACHE_SIZE)(self._build_statement)

    def parse_partial(self, text: str, file: str | None = None) -> ParseResult:
        if len(text) > limits.MAX_SPEC_CHARACTERS:
            message = f"the spec is longer than {limits.MAX_SPEC_CHARACTERS:,} characters"
            raise create_error(
                "limit", Span(file=file), message, "Is this a data file, and not a spec?"
            )
        source = Source(file=file, text=re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff")))
        line_index = LineIndex(source.text, file)
        statements: list[Statement] = []
        errors: list[Diagnostic] = []
        failed_keywords = set()
        for chunk in split_statements(source.text):
            source_text = source.text[chunk.offset : chunk.offset + len(chunk.text)]
            unclosed = (
                None if chunk.unclosed_offset is None else chunk.unclosed_offset - chunk.offset
            )
            position = (file, *line_index.get_position(chunk.offset))
            try:
                statements.append(
                    self._build_statement_cached(chunk.text, source_text, unclosed, position)
                )
            except SpecError as error:
                errors.extend(error.diagnostics)
                failed_keywords.add(chunk.text.split()[0])
                if len(errors) >= _MAX_SYNTAX_ERRORS:
                    failed_keywords.add("")
                    break
        comments = (
            Comment(span=line_index.get_span(*match.span()), text=match.group())
            for match in find_comments(source.text)
        )
        spec = Spec(statements=tuple(statements), comments=tuple(comments), sources=(source,))
        return ParseResult(spec, tuple(errors), frozenset(failed_keywords))

    def _build_statement(
        self,
        text: str,
        source_text: str,
        unclosed: int | None,
        position: tuple[str | None, int, int],
    ) -> Statement:
        get_span = LineIndex(source_text, *position).get_span
        if unclosed is not None:
            hint = f"Add the matching `{')' if text[unclosed] == '(' else '}'}`."
            message = f"this `{text[unclosed]}` is never closed"
            raise create_error("syntax", get_span(unclosed, unclosed + 1), message, hint)
        try:
            tree = self._parse_tree_cached(text)
        except UnexpectedInput as parse_error:
            start, end, message, hint = describe_parse_error(parse_error, text)
            raise create_error("syntax", get_span(start, end), message, hint) from None
        if tree is None:
            message = f"the statement is nested more than {limits.MAX_NESTING} deep"
            hint = "Flatten it, or name its parts with `let`."
            raise create_error("limit", get_span(0, len(text)), message, hint)
        statement: Statement = IRBuilder(get_span).build_node(tree)
        return statement


def parse_spec(text: str, file: str | None = None) -> Spec:
    """Parse one spec's text. `file` names it in diagnostics and anchors its relative paths."""
    return Parser().parse_partial(text, file).require_spec()


def parse_file(path: Path, referrer: Node | None = None) -> Spec:
    return parse_spec(read_text(path, referrer), str(path))


def read_text(path: Path, referrer: Node | None = None) -> str:
    """Read `path` with its line endings unchanged, truncated one character past the size limit.

    Errors point at `referrer`, if given.
    """
    location = referrer or Span(file=str(path))
    try:
        if referrer and path.exists() and not path.is_file():
            raise OSError(errno.EINVAL, "it is not a regular file")  # A pipe would never end.
        with path.open(encoding="utf-8", newline="") as file:
            return file.read(limits.MAX_SPEC_CHARACTERS + 1)
    except UnicodeDecodeError:
        message = f"{path} is not UTF-8 text"
        raise create_error(
            "unreadable-file", location, message, "Save the spec as UTF-8."
        ) from None
    except (OSError, ValueError) as read_error:
        message = f"cannot read {path}: {getattr(read_error, 'strerror', read_error)}"
        raise create_error("unreadable-file", location, message, "Check the path.") from None


def _parse_tree(statement: str) -> Tree[Token] | None:
    """Return the Lark tree of `statement`, or None if it exceeds the nesting limit."""
    tree = get_statement_parser().parse(statement)
    return tree if _compute_depth(tree) <= limits.MAX_NESTING else None


def _compute_depth(tree: Tree[Token]) -> int:
    wrappers = ("members", "name", "number", "text", "label")
    max_depth, stack = 0, [(tree, 0)]
    while stack:
        node, depth = stack.pop()
        max_depth = max(max_depth, depth)
        subtrees = (child for child in node.children if isinstance(child, Tree))
        stack.extend((child, depth + (child.data not in wrappers)) for child in subtrees)
    return max_depth
