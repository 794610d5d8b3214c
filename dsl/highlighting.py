"""A Pygments lexer, found by the name `choice` and by the suffix `.choice`.

The TextMate grammar in editors/ is written from the same patterns.
"""

from collections.abc import Iterable
from typing import Any, ClassVar

from pygments.lexer import RegexLexer, bygroups
from pygments.token import Comment, Keyword, Name, Number, Operator, Punctuation, String, Whitespace

from choicec.dsl.registry.distributions import DISTRIBUTIONS
from choicec.dsl.registry.keywords import CLAUSES, OPERATOR_WORDS
from choicec.dsl.registry.statements import KEYWORDS, STATEMENTS


def _build_alternation(words: Iterable[str]) -> str:
    return rf"({'|'.join(words)})(?![\w.])"


_ACTIONS = (word for definition in STATEMENTS.values() for word in definition.block_keywords)
# Keywords are contextual: `sales ~ price` and `mean(x, by = g)` hold none.
STATEMENT = rf"^([ \t]*){_build_alternation(KEYWORDS)}(?![ \t]*(?:[~,:]|[-+*/]?=))"
ACTION = rf"(^[ \t]+|\{{[ \t]*){_build_alternation(_ACTIONS)}(?=[ \t]+[\w\"'`{{])"
CLAUSE = _build_alternation(CLAUSES) + r"(?![ \t]*[=~])"
OPERATOR_WORD = _build_alternation(OPERATOR_WORDS)
DISTRIBUTION = _build_alternation(DISTRIBUTIONS) + r"(?=[ \t]*\()"
NAME = r"(?:[\w.]|[^\x00-\x7f\s])+"
FUNCTION = NAME + r"(?=\()"
QUOTED_NAME = r"`[^`\n]*`"
COMMENT = "#.*"
TEXT = r"\"[^\"\n]*\"|'[^'\n]*'"
NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
OPERATOR = r"[-+*/^~|=<>!:%]+"


class ChoiceLexer(RegexLexer):
    name = "choice"
    aliases = ["choice", "choicec"]  # noqa: RUF012
    filenames = ["*.choice"]  # noqa: RUF012
    tokens: ClassVar[dict[str, list[Any]]] = {
        "root": [
            (STATEMENT, bygroups(Whitespace, Keyword)),
            (ACTION, bygroups(Punctuation, Keyword)),
            (r"\n|[^\S\n]+", Whitespace),
            (COMMENT, Comment.Single),
            (TEXT, String),
            (QUOTED_NAME, Name.Variable),
            (NUMBER, Number),
            (CLAUSE, Keyword),
            (OPERATOR_WORD, Operator.Word),
            (DISTRIBUTION, Name.Class),
            (FUNCTION, Name.Function),
            (NAME, Name),
            (OPERATOR, Operator),
            (r"[(){}\[\],]", Punctuation),
        ]
    }
