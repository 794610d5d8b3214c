"""Reading and validating specs. Nothing here imports NumPy."""

import os
from pathlib import Path

from choicec.dsl.checks import check_spec
from choicec.dsl.diagnostics import Diagnostic, SpecError, has_errors
from choicec.dsl.ir.spec import Spec
from choicec.dsl.syntax import parsing
from choicec.dsl.syntax.inheritance import flatten_spec

SpecLike = Spec | str | os.PathLike[str]


def parse(text: str) -> Spec:
    """Parse `text` as a spec. Its paths are relative to the working directory."""
    return parsing.parse_spec(text)


def load(path: str | os.PathLike[str]) -> Spec:
    """Load the spec at `path`, merged with the specs that it extends."""
    return flatten_spec(parsing.parse_file(Path(path)), (Path(path).resolve(),))


def resolve_spec(spec: SpecLike) -> Spec:
    return flatten_spec(spec) if isinstance(spec, Spec) else load(spec)


def validate_spec(spec: SpecLike) -> tuple[Spec, list[Diagnostic]]:
    """Return the flattened `spec` and its warnings. Raise `SpecError` if it has errors."""
    flat_spec = resolve_spec(spec)
    diagnostics = check_spec(flat_spec)
    if has_errors(diagnostics):
        raise SpecError(diagnostics, flat_spec.sources)
    return flat_spec, diagnostics
