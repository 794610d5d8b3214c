"""Translates Lark's parse errors into messages and hints about the language."""

import re
from difflib import get_close_matches

from lark import UnexpectedInput, UnexpectedToken

from choicec.dsl.diagnostics import suggest_name
from choicec.dsl.registry.statements import KEYWORDS, STATEMENTS

_TOKEN_HINTS = {
    "=": "Compare with `==`.",
    "&": "Write `and`.",
    "!": "Write `not`, or `!=`.",
    ";": "Put each statement on a line of its own.",
    "%": "Write a fraction, such as 0.05.",
    '"': "Close the quotes on the same line.",
    "'": "Close the quotes on the same line.",
    "`": "Close the backticks on the same line.",
}
_WORD = re.compile(r"[\w.]+|\S")


def describe_parse_error(parse_error: UnexpectedInput, statement: str) -> tuple[int, int, str, str]:
    """Return the start and end offsets of `parse_error` in `statement`, a message and a hint."""
    first_word = _WORD.findall(statement[:200])[0]
    is_formula = "~" in statement and re.match(r"\S+\s*[~(]", statement) is not None
    if first_word in KEYWORDS and not re.match(r"\w+\s*~", statement):
        usage_hint = f"Write it as {STATEMENTS[first_word].format_usage()}."
    elif is_formula:
        usage_hint = "Write a formula as `y ~ a + b`; a name with spaces goes in backticks."
    else:
        if re.match(r"[\w.]+\s*(=|<-)", statement):
            hint = (
                f"Define a column with `let {first_word} = ...`. A formula is written `y ~ a + b`."
            )
        elif "~" in statement and not get_close_matches(first_word, KEYWORDS, 1, 0.75):
            hint = "A formula's left side is one name or call; put a name with spaces in backticks."
        else:
            hint = suggest_name(first_word, KEYWORDS) + " A formula is written `y ~ a + b`."
        return 0, len(first_word), f"`{first_word}` does not start a statement", hint
    at_end = isinstance(parse_error, UnexpectedToken) and parse_error.token.type == "$END"
    if at_end or parse_error.pos_in_stream is None:
        return len(statement), len(statement) + 1, "the statement ends too early", usage_hint
    start = parse_error.pos_in_stream
    match = _WORD.match(statement, start)
    if match is None:
        return start, start + 1, "the line ends too early", usage_hint
    word = match.group()
    hint = "Write powers with `^`." if statement[start - 1 : start + 1] == "**" else usage_hint
    has_conditions = first_word not in KEYWORDS or STATEMENTS[first_word].has_conditions
    if word in _TOKEN_HINTS and (word != "=" or has_conditions):
        hint = f"{_TOKEN_HINTS[word]} {hint}"
    escaped_word = word if word.isprintable() else word.encode("unicode_escape").decode()
    return start, match.end(), f"`{escaped_word}` is not expected here", hint
