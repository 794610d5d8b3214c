"""The table's numeric columns as `pm.Data`, and a model that sets them by column name."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor

from choicec.compiler.arrays import Tensor
from choicec.compiler.data.table import Table
from choicec.compiler.parameters.graph import sanitize_name
from choicec.dsl.diagnostics import create_error, suggest_name
from choicec.dsl.ir.expressions import Name
from choicec.dsl.ir.formula_parts import format_column_name
from choicec.dsl.ir.nodes import Node
from choicec.dsl.ir.spec import Spec

ROW_DIMENSION = "table_row"


class DataColumns:
    """Creates a shared variable for each column on first use, and records the fixed columns."""

    def __init__(self, spec: Spec, table: Table) -> None:
        self._spec, self._table = spec, table
        self.variables: dict[str, Tensor] = {}
        self.fixed_reasons: dict[str, str] = {}
        """For each column that cannot be set, the use that prevents it."""

    def find_columns(self, node: Node) -> list[str]:
        """Return the table's columns that `node` reads, through `let`s and wide attributes."""
        spec, lets = self._spec, self._spec.lets
        names = spec.find_source_columns(node)
        for name in names:  # The list grows as each `let price_car = ...` is opened.
            for wide_name in (
                format_column_name(spec.pattern, name, label) for label in spec.among
            ):
                if wide_name in lets:
                    names += [
                        x for x in spec.find_source_columns(Name(name=wide_name)) if x not in names
                    ]
        return self._table.match_columns(names, spec.pattern, spec.among)

    def is_settable(self, column: str) -> bool:
        is_numeric = isinstance(self._table.read_values.get(column), np.ndarray)
        return is_numeric and column not in self.fixed_reasons

    def reads_settable_column(self, node: Node) -> bool:
        return any(map(self.is_settable, self.find_columns(node)))

    def fix_columns(self, node: Node, reason: str) -> None:
        for column in self.find_columns(node):
            self.fixed_reasons.setdefault(column, reason)

    def get_variable(self, column: str) -> Tensor:
        """`pm.Data` itself refuses missing values, which an unavailable alternative may have."""
        if column not in self.variables:
            values = np.array(self._table.read_values[column], dtype=float)
            self.variables[column] = pytensor.shared(values, shape=values.shape)
        return self.variables[column]

    def register_variables(self, model: ColumnModel) -> None:
        """Name the settable variables in `model`, after every other variable has its name."""
        model.fixed_reasons = self.fixed_reasons
        for column, variable in self.variables.items():
            if self.is_settable(column):
                if ROW_DIMENSION not in model.coords:
                    model.add_coord(ROW_DIMENSION, length=len(self._table))
                variable.name = choose_unused_name(model, sanitize_name(column), "_data")
                model.register_data_var(variable, dims=(ROW_DIMENSION,))
                model.column_variables[column] = variable.name


def choose_unused_name(model: pm.Model, name: str, suffix: str) -> str:
    while name in model.named_vars or name in model.coords or name in ("chain", "draw"):
        name += suffix
    return name


class ColumnModel(pm.Model):  # type: ignore[misc]
    """A PyMC model whose `set_data` finds a column even if a parameter has the column's name."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.column_variables: dict[str, str] = {}
        """For each settable column, the name of its data variable."""
        self.fixed_reasons: dict[str, str] = {}

    def set_data(
        self, name: str, values: Any, coords: dict[str, Sequence[Any]] | None = None
    ) -> None:
        variable_name = self.column_variables.get(name, name)
        if variable_name in self.column_variables.values():
            variable, numbers = self[variable_name], np.array(values, dtype=float)
            if numbers.shape != variable.type.shape:
                message = f"`{name}` has shape {variable.type.shape}, and not {numbers.shape}"
                hint = "Give one value for each row of the table. For other rows, use `predict`."
                raise create_error("bad-value", None, message, hint)
            variable.set_value(numbers)
        elif name in self.fixed_reasons:
            message = f"`{name}` cannot be set, because {self.fixed_reasons[name]}"
            hint = "Compile the spec on the edited table, or pass that table to `predict`."
            raise create_error("not-supported", None, message, hint)
        elif name in self.named_vars:
            super().set_data(name, values, coords)
        else:
            message = f"the PyMC model has no numeric column `{name}`"
            raise create_error(
                "unknown-column", None, message, suggest_name(name, self.column_variables)
            )
