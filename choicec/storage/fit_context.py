"""A result together with the spec, data and learned state that analysis needs, live or loaded."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from choicec.compiler.data.table import Table
from choicec.compiler.design import Design
from choicec.compiler.pipeline import bind_spec
from choicec.dsl.diagnostics import Diagnostic
from choicec.dsl.ir.spec import Spec
from choicec.inference.results import Result
from choicec.storage.fingerprints import compute_input_hashes


class FitContext:
    """The spec, table and learned state shared by the groups of one fit.

    After loading, designs are bound lazily.
    """

    def __init__(
        self,
        spec: Spec,
        table: Table,
        designs: dict[str | None, Design],
        learned: dict[str | None, dict[str, Any]] | None = None,
        hashes: dict[str, str] | None = None,
    ) -> None:
        self.spec, self.table, self._designs, self._hashes = spec, table, designs, hashes
        self.market_tables: dict[str, Table] = {}
        """The tables that scenarios offer with `market`, by the path written."""
        self.failures: dict[str, list[Diagnostic]] = {}
        """The `split by` groups that have no fit, and why."""
        self.learned = learned or {group: d.scope.state.learned for group, d in designs.items()}

    def get_design(self, group: str | None) -> Design:
        if not self._designs:
            self._designs = bind_spec(self.spec, self.table, self.learned)
        return self._designs[group]

    @cached_property
    def hashes(self) -> dict[str, str]:
        """Hashes of the fit's inputs, excluding comments, layout, queries and unused columns."""
        learned = next(iter(self.learned.values()), {})
        return self._hashes or compute_input_hashes(self.spec, self.table, learned)


@dataclass(frozen=True)
class FittedModel:
    study: FitContext
    group: str | None
    result: Result

    @property
    def spec(self) -> Spec:
        return self.study.spec

    @property
    def design(self) -> Design:
        return self.study.get_design(self.group)
