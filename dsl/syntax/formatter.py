"""The formatter. It sets spaces, indentation and blank lines, and changes nothing else.

Line breaks are the author's. Tokens are copied as typed, so quotes, backticks and numbers survive.
"""

from dataclasses import dataclass, field

from lark import Token, Tree

from choicec.dsl.diagnostics import create_error
from choicec.dsl.ir.nodes import strip_spans
from choicec.dsl.ir.spec import Spec
from choicec.dsl.syntax.parsing import parse_spec
from choicec.grammar.lines import StatementText, find_comments, split_statements
from choicec.grammar.parser import get_statement_parser, tokenize_statement

_INDENT = "  "
_CLOSING_BRACKETS = (")", "}")


@dataclass(frozen=True)
class _FormatToken:
    start: int
    text: str
    separator: str
    """The whitespace that precedes the token unless it is first on its line."""
    starts: str = ""
    """`statement` or `item`, if this is the first token of one."""


def format_spec(text: str, file: str | None = None) -> str:
    """Return `text` formatted.

    Raise `SpecError` if it has syntax errors, or if formatting would change its IR.
    """
    spec = parse_spec(text, file)
    source = spec.sources[0].text
    tokens = [token for chunk in split_statements(source) for token in _tokenize_chunk(chunk)]
    tokens += [_FormatToken(match.start(), match.group(), "  ") for match in find_comments(source)]
    formatted = _LineWriter(source).render_tokens(sorted(tokens, key=lambda token: token.start))
    if get_semantic_content(parse_spec(formatted, file)) != get_semantic_content(spec):
        message = "formatting would change what the spec means, so it is left as it is"
        raise create_error("not-supported", spec.start, message, "Please report this as a bug.")
    return formatted.replace("\n", "\r\n") if "\r\n" in text else formatted


def get_semantic_content(spec: Spec) -> object:
    """Return the statements and comments of `spec`, without their spans."""
    return strip_spans(spec.statements), [comment.text.rstrip() for comment in spec.comments]


def _tokenize_chunk(chunk: StatementText) -> list[_FormatToken]:
    unspaced_before, unspaced_after = _find_unspaced_offsets(
        get_statement_parser().parse(chunk.text)
    )
    format_tokens: list[_FormatToken] = []
    previous: Token | None = None
    starts = "statement"
    # There, a code such as `too-narrow` parses as a subtraction.
    has_codes = chunk.text.split()[:2] == ["drop", "allow"]
    for token in tokenize_statement(chunk.text):
        if token == "\n":
            starts = "item"
            continue
        is_unspaced = previous is None or (
            token.start_pos in unspaced_before
            or previous.start_pos in unspaced_after
            or token.type == "INDEX"
            or token in (")", ",", ":", "^", "%")
            or previous in ("(", "^")
            or (previous, token) == ("{", "}")
            or (has_codes and "-" in (previous, token))
        )
        start = chunk.offset + (token.start_pos or 0)
        format_tokens.append(_FormatToken(start, str(token), "" if is_unspaced else " ", starts))
        previous, starts = token, "item" if token in ("{", ",") else ""
    return format_tokens


def _find_unspaced_offsets(tree: Tree[Token]) -> tuple[set[int | None], set[int | None]]:
    """Return the offsets of the tokens in `tree` with no space before them, and of those with
    none after.
    """
    before: set[int | None] = set()
    after: set[int | None] = set()
    for node in tree.iter_subtrees():
        tokens = [child for child in node.children if isinstance(child, Token)]
        if node.data in ("call", "negate", "unary_plus", "negative_code"):
            after.add(tokens[0].start_pos)
        if node.data == "interaction":
            after.update(token.start_pos for token in tokens)
        # A slash that nests, as in `(1 | a/b)` and `lambda(a/b)`, is not a division.
        last = node.children[-1] if node.children else None
        is_path = node.data == "bar" or (node.data == "call" and tokens[0] == "lambda")
        if is_path and isinstance(last, Tree) and last.data == "product":
            slashes = [c.start_pos for c in last.children if isinstance(c, Token) and c == "/"]
            before.update(slashes)
            after.update(slashes)
    return before, after


@dataclass
class _LineWriter:
    source: str
    lines: list[str] = field(default_factory=list)
    brackets: list[tuple[str, int]] = field(default_factory=list)
    """Each open bracket, and the indentation of its line."""

    def render_tokens(self, tokens: list[_FormatToken]) -> str:
        end, depth, after_open_bracket = 0, 0, True
        line: list[str] = []
        for token, code_token in zip(tokens, _find_next_code_tokens(tokens), strict=True):
            newline_count = self.source.count("\n", end, token.start)
            if newline_count or not line:
                self.lines += ["".join(line)] if line else []
                if (
                    newline_count > 1
                    and not after_open_bracket
                    and token.text not in _CLOSING_BRACKETS
                ):
                    self.lines.append("")
                depth, after_open_bracket = (
                    self._compute_indent(code_token, token is not code_token),
                    False,
                )
                line = [_INDENT * depth]
            else:
                line.append(token.separator)
            line.append(token.text.rstrip() if token is not code_token else token.text)
            end = token.start + len(token.text)
            if token is code_token:
                after_open_bracket = token.text in ("(", "{")
                if after_open_bracket:
                    self.brackets.append((token.text, depth))
                elif token.text in _CLOSING_BRACKETS:
                    self.brackets.pop()
        self.lines += ["".join(line)] if line else []
        return "".join(f"{text}\n" for text in self.lines)

    def _compute_indent(self, token: _FormatToken | None, is_comment: bool) -> int:
        if token is None or token.starts == "statement":
            return 0
        if not self.brackets:
            return int(token.text != "{")
        bracket, depth = self.brackets[-1]
        if token.text in _CLOSING_BRACKETS:
            return depth + is_comment
        return depth + 1 + (bracket == "{" and not token.starts and token.text != "{")


def _find_next_code_tokens(tokens: list[_FormatToken]) -> list[_FormatToken | None]:
    """Map each of `tokens` to itself or, for a comment, to the next code token, whose
    indentation it takes.
    """
    following: list[_FormatToken | None] = [None]
    for token in reversed(tokens):
        following.append(following[-1] if token.text.startswith("#") else token)
    return following[:0:-1]
