"""Tables of text as Markdown and LaTeX, with every cell escaped so that it stays text."""

import re
from collections.abc import Sequence

type Cells = Sequence[Sequence[str]]

_MARKDOWN_SPECIALS = re.compile(r"[\\`*_\[\]<>|&~$!#]")
_LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        # At the start of a row, these would be read as arguments of the preceding `\\`.
        "[": "{[}",
        "*": "{*}",
    }
)


def format_markdown(header: Sequence[str], rows: Cells, note: str = "") -> str:
    """Return a GitHub-flavoured table, whose first column is left-aligned, above `note`."""

    def escape_text(text: str) -> str:
        return _MARKDOWN_SPECIALS.sub(r"\\\g<0>", " ".join(text.split()))

    lines = [f"| {' | '.join(map(escape_text, row))} |" for row in (header, *rows)]
    lines.insert(1, "|:---|" + "---:|" * (len(header) - 1))
    return "\n".join([*lines, *(["", escape_text(note)] if note else [])]) + "\n"


def format_latex(header: Sequence[str], rows: Cells, note: str = "") -> str:
    """Return a `tabular` environment that needs no package, with `note` as its last row."""

    def escape_text(text: str) -> str:
        return " ".join(text.split()).translate(_LATEX_ESCAPES)

    head, *body = (" & ".join(map(escape_text, row)) + r" \\" for row in (header, *rows))
    lines = [rf"\begin{{tabular}}{{l{'r' * (len(header) - 1)}}}", r"\hline", head, r"\hline"]
    lines += [*body, r"\hline"]
    if note:
        lines.append(rf"\multicolumn{{{len(header)}}}{{l}}{{\footnotesize {escape_text(note)}}} \\")
    return "\n".join([*lines, r"\end{tabular}"]) + "\n"


TEXT_FORMATTERS = {".md": format_markdown, ".tex": format_latex}
"""By file suffix."""
