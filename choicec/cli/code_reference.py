"""The reference of diagnostic codes, as `choicec explain` prints it."""

from textwrap import fill

from choicec.dsl.registry.codes import ADVICE, ERRORS, WARNINGS

CODES = ERRORS | WARNINGS
_INTRODUCTION = """\
# Error and warning codes

<!-- Generated from choicec/dsl/registry/codes.py: choicec explain --codes > docs/codes.md -->

Every diagnostic has a code, and `choicec explain CODE` prints its entry. An error stops the
command. A warning does not, unless `check` is given `--strict`; `allow CODE` in a spec silences it.
See [Checking specs](checks.md)."""


def build_code_record(code: str) -> dict[str, str]:
    severity = "warning" if code in WARNINGS else "error"
    return {"code": code, "severity": severity, "summary": CODES[code], "advice": ADVICE[code]}


def format_code(code: str) -> str:
    paragraphs = [f"{build_code_record(code)['severity']}[{code}]: {CODES[code]}", ADVICE[code]]
    if code in WARNINGS:
        paragraphs.append(f"If this is meant, add `allow {code}` to the spec.")
    return "\n\n".join(fill(text, 100, break_on_hyphens=False) for text in paragraphs)


def format_codes_page() -> str:
    lines = [_INTRODUCTION]
    for title, codes in (("Errors", ERRORS), ("Warnings", WARNINGS)):
        lines += ["", f"## {title}", "", "| Code | Meaning | What to do |", "|---|---|---|"]
        for code in sorted(codes):
            cells = (f"`{code}`", codes[code], ADVICE[code])
            lines.append("| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |")
    return "\n".join(lines)
