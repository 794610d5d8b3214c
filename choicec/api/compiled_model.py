"""What every kind of compiled model has in common."""

import os
from abc import ABC, abstractmethod
from html import escape
from pathlib import Path
from typing import Any

from choicec.compiler.data.table import Table
from choicec.dsl.diagnostics import Diagnostic
from choicec.dsl.ir.spec import Spec


class CompiledModel(ABC):
    """A checked spec bound to its table."""

    def __init__(self, spec: Spec, table: Table, diagnostics: list[Diagnostic]) -> None:
        self.spec, self._table, self._spec_diagnostics = spec, table, diagnostics

    @property
    def input_paths(self) -> list[Path]:
        """The files that the table was read from."""
        return list(self._table.input_paths)

    @property
    @abstractmethod
    def diagnostics(self) -> list[Diagnostic]:
        """The warnings about the spec and its data."""

    @abstractmethod
    def fit(self) -> Any:
        """Fit the model. Each kind of model adds its own optional settings."""

    @abstractmethod
    def reuse(self, path: str | os.PathLike[str], method: str = "nuts", **settings: Any) -> Any:
        """Return the fit saved at `path` if it is a fit of this model, or else None."""

    def _repr_html_(self) -> str:
        return f"<pre>{escape(str(self))}</pre>"
