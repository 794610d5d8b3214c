"""The messages between the language server and its data worker."""

from choicec.dsl.diagnostics import Diagnostic
from choicec.dsl.ir.nodes import Frozen, Span


class WorkerRequest(Frozen):
    file: str | None
    text: str
    open_texts: dict[str, str]
    """The text of the other open specs, by real path."""


class TermInfo(Frozen):
    name: str
    spans: tuple[Span, ...]
    meaning: str
    priors: tuple[str, ...]


class DataInfo(Frozen):
    """The worker's response: the diagnostics and metadata that depend on a spec's data."""

    diagnostics: tuple[Diagnostic, ...] = ()
    columns: dict[str, str] = {}  # noqa: RUF012 (Pydantic copies defaults)
    """A summary of each column, by name."""
    alternatives: tuple[str, ...] = ()
    nests: tuple[str, ...] = ()
    terms: tuple[TermInfo, ...] = ()
    clustering: str = ""
    """The keys that the errors are, or may be, clustered by."""
