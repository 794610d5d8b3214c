"""Cuts a file into statements, by the rules for line ends and comments.

Each statement keeps its length, so an offset in it is also an offset in the file. Parsing the
statements one by one confines a syntax error to its own.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

_TOKEN = re.compile(
    r"""(?P<comment>\#[^\n]*)
      | (?P<newline>\n)
      | "[^"\n]*" | '[^'\n]*' | `[^`\n]*` | \[(?:"[^"\n]*"|[^\]\["\n])*\] | [\w.]+ | \S""",
    re.VERBOSE,
)
_OPERATORS = frozenset("+-*/^:~|,=<>({")
_CONTINUATION_TOKENS = frozenset("+-|{}")
_OPENER_BY_CLOSER = {")": "(", "}": "{"}
_UNINDENTED = re.compile(r"\n(?=[^\s#)}+|-])")


@dataclass(frozen=True)
class StatementText:
    """One statement, with comments and continued line ends turned into spaces."""

    offset: int
    text: str
    unclosed_offset: int | None
    """The offset in the file of a bracket that is never closed."""


def split_statements(text: str) -> list[StatementText]:
    chunks = []
    for chunk in _scan_statements(text, 0, len(text)):
        if chunk.unclosed_offset is None:
            chunks.append(chunk)
            continue
        # An unclosed bracket extends to the end of the file, so split by indentation instead.
        boundaries = [match.end() for match in _UNINDENTED.finditer(text, chunk.unclosed_offset)]
        for start, end in zip([chunk.offset, *boundaries], [*boundaries, len(text)], strict=True):
            chunks.extend(_scan_statements(text, start, end))
    return chunks


def find_comments(text: str) -> Iterator[re.Match[str]]:
    return (match for match in _TOKEN.finditer(text) if match.lastgroup == "comment")


def _scan_statements(text: str, start: int, end: int) -> Iterator[StatementText]:
    fragments: list[str] = []
    brackets: list[int] = []
    statement_start = previous_end = start
    new_line = expects_operand = False
    for match in _TOKEN.finditer(text, start, end):
        if match.lastgroup:
            new_line = new_line or match.lastgroup == "newline"
            continue
        token = match.group()
        in_parentheses = bool(brackets) and text[brackets[-1]] == "("
        is_line_break = new_line and not (
            expects_operand or in_parentheses or token in _CONTINUATION_TOKENS
        )
        if is_line_break and fragments and not brackets:
            yield StatementText(statement_start, "".join(fragments), None)
            fragments = []
        if fragments:
            fragments.append(("\n" if is_line_break else "").ljust(match.start() - previous_end))
        else:
            statement_start = match.start()
        fragments.append(token)
        previous_end, new_line = match.end(), False
        expects_operand = token in _OPERATORS or (token in ("and", "or") and not expects_operand)
        if token in _OPENER_BY_CLOSER.values():
            brackets.append(match.start())
        elif brackets and _OPENER_BY_CLOSER.get(token) == text[brackets[-1]]:
            brackets.pop()
    if fragments:
        yield StatementText(statement_start, "".join(fragments), brackets[-1] if brackets else None)
