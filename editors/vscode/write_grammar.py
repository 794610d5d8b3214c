"""Writes the TextMate grammar from the Pygments lexer's patterns. Run it after adding a keyword."""

import json
from pathlib import Path

from choicec.dsl import highlighting as patterns

PATH = Path(__file__).with_name("syntaxes") / "choice.tmLanguage.json"


def build_grammar() -> str:
    keyword = {"2": {"name": "keyword.control.choice"}}
    scopes = {
        "comment.line.number-sign": patterns.COMMENT,
        "string.quoted": patterns.TEXT,
        "variable.other.quoted": patterns.QUOTED_NAME,
        "constant.numeric": patterns.NUMBER,
        "keyword.other": patterns.CLAUSE,
        "keyword.operator.word": patterns.OPERATOR_WORD,
        "support.class": patterns.DISTRIBUTION,
        "support.function": patterns.FUNCTION,
        "variable.other": patterns.NAME,
        "keyword.operator": patterns.OPERATOR,
    }
    rules = [
        *({"match": match, "captures": keyword} for match in (patterns.STATEMENT, patterns.ACTION)),
        *({"match": match, "name": f"{scope}.choice"} for scope, match in scopes.items()),
    ]
    document = {"name": "Choice", "scopeName": "source.choice", "patterns": rules}
    return json.dumps(document, indent=2) + "\n"


if __name__ == "__main__":
    PATH.write_text(build_grammar(), encoding="utf-8")
