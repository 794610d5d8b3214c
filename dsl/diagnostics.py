"""The diagnostic record used for every error and warning, and its plain-text rendering."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from typing import Literal

from choicec.dsl.ir.nodes import Frozen, Node, Span
from choicec.dsl.ir.spec import Source, Spec
from choicec.dsl.registry.codes import ERRORS, WARNINGS

_EXCERPT_WIDTH = 100
_FOREIGN_ALIASES = {
    "factor": "c",
    "as.factor": "c",
    "ifelse": "if",
    "bs": "spline",
    "ln": "log",
    "sd": "sigma",
    "loc": "mu",
    "gaussian": "normal",
    "negbinomial": "negative_binomial",
    "negbin": "negative_binomial",
}


class Diagnostic(Frozen):
    code: str
    severity: Literal["error", "warning"]
    message: str
    hint: str
    span: Span | None = None

    def to_record(self) -> dict[str, str | int | None]:
        """Return the flat dictionary that `--format json` prints."""
        span = self.span or Span()
        location = {"file": span.file, "line": span.line, "column": span.column}
        return self.model_dump(exclude={"span"}) | location

    def render(self, sources: Sequence[Source] = ()) -> str:
        lines = [f"{self.severity}[{self.code}]: {self.message}"]
        if self.span is not None:
            lines.append(f"  --> {self.span.file or '<spec>'}:{self.span.line}:{self.span.column}")
            for source in sources:
                if source.file == self.span.file and self.span != Span(file=source.file):
                    lines.extend(_format_excerpt(source.text, self.span))
        return "\n".join([*lines, f"  hint: {self.hint}"])

    def __str__(self) -> str:
        return self.render()


class SpecError(Exception):
    """The spec or its data are invalid; `diagnostics` holds the location and cause of each
    error.
    """

    def __init__(self, diagnostics: Iterable[Diagnostic], sources: Sequence[Source] = ()) -> None:
        self.diagnostics = list(diagnostics)
        self.sources = sources
        super().__init__(self.diagnostics)

    def __str__(self) -> str:
        return "\n\n".join(diagnostic.render(self.sources) for diagnostic in self.diagnostics)


class SpecWarning(UserWarning):
    """The Python warning category for diagnostics about a spec, its data or a fit."""


def create_diagnostic(
    code: str, location: Node | Span | None, message: str, hint: str
) -> Diagnostic:
    if code not in ERRORS and code not in WARNINGS:
        raise KeyError(f"{code} is not in the catalogue of codes")
    return Diagnostic(
        code=code,
        severity="warning" if code in WARNINGS else "error",
        message=message,
        hint=hint,
        span=location.span if isinstance(location, Node) else location,
    )


def create_error(code: str, location: Node | Span | None, message: str, hint: str) -> SpecError:
    return SpecError([create_diagnostic(code, location, message, hint)])


def normalize_diagnostics(diagnostics: Iterable[Diagnostic], spec: Spec) -> list[Diagnostic]:
    """Return `diagnostics` deduplicated and sorted by location, without the warnings that `spec`
    allows.

    A missing span defaults to the start of `spec`.
    """
    allowed_codes = spec.allowed_codes
    unique_diagnostics = dict.fromkeys(
        diagnostic if diagnostic.span else diagnostic.model_copy(update={"span": spec.start})
        for diagnostic in diagnostics
        if diagnostic.severity == "error" or diagnostic.code not in allowed_codes
    )
    return sorted(unique_diagnostics, key=_get_sort_key)


def has_errors(diagnostics: Iterable[Diagnostic]) -> bool:
    return any(diagnostic.severity == "error" for diagnostic in diagnostics)


def format_list(items: Iterable[object], max_items: int = 6) -> str:
    texts = [str(item) for item in items]
    suffix = f" and {len(texts) - max_items:,} more" if len(texts) > max_items else ""
    return ", ".join(texts[:max_items]) + suffix


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def suggest_name(name: str, valid_names: Iterable[str]) -> str:
    """Return a hint with the closest match to `name` in `valid_names`, or a list of them if none
    is close.
    """
    names_by_casefold = {candidate.casefold(): candidate for candidate in valid_names}
    alias = _FOREIGN_ALIASES.get(name.casefold(), "")
    query = alias if alias and alias in names_by_casefold else name.casefold()
    matches = get_close_matches(query, names_by_casefold, n=1)
    if matches:
        return f"Did you mean `{names_by_casefold[matches[0]]}`?"
    return (
        f"Use one of: {format_list(names_by_casefold.values(), 12)}."
        if names_by_casefold
        else "Remove it."
    )


def _get_sort_key(diagnostic: Diagnostic) -> tuple[str, int, int]:
    span = diagnostic.span or Span()
    return span.file or "", span.line, span.column


def _format_excerpt(text: str, span: Span) -> list[str]:
    line = "".join(text.split("\n")[span.line - 1 : span.line]).rstrip()
    end = span.end_column - 1 if span.end_line == span.line else len(line)
    skipped_count = max(0, span.column - _EXCERPT_WIDTH + 20) if len(line) > _EXCERPT_WIDTH else 0
    visible_text = "".join(
        c if c.isprintable() else " " for c in line[skipped_count : skipped_count + _EXCERPT_WIDTH]
    )
    start = span.column - 1 - skipped_count
    carets = "^" * max(1, min(end - skipped_count, len(visible_text)) - start)
    line_number = f"{span.line:>4}"
    return [f"{line_number} | {visible_text}", f"{' ' * len(line_number)} | {' ' * start}{carets}"]


@contextmanager
def attach_source_context(spec: Spec) -> Iterator[None]:
    """Normalize the diagnostics of any `SpecError` raised in the block, and attach the source
    text of `spec`.
    """
    try:
        yield
    except SpecError as error:
        raise SpecError(
            normalize_diagnostics(error.diagnostics, spec), error.sources or spec.sources
        ) from None
