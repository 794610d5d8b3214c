"""A table made lazily from another, by repeating its rows and replacing columns."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import pandas as pd
import pyarrow as pa

from choicec.compiler.arrays import Ints
from choicec.compiler.data.rows import Rows
from choicec.compiler.data.table import Table, TableSource
from choicec.compiler.data.values import Labels, Value, take_rows, to_labels
from choicec.dsl.ir.nodes import Node
from choicec.dsl.registry.settings import DataOptions

ColumnReader = Callable[[bool], Value]
"""Returns a column's values; as labels if the argument is True."""


class DerivedTable(Table):
    def __init__(
        self, base: Table, index: Ints | None, columns: Mapping[str, ColumnReader]
    ) -> None:
        origin = base.origin
        if index is not None:
            origin = TableSource(pd.Index(origin.row_names, copy=False)[index], origin.noun)
        names = [*base.names, *(name for name in columns if name not in base.names)]
        super().__init__(names, lambda _: pa.chunked_array([], pa.null()), origin, DataOptions())
        self._base, self._index, self._columns = base, index, columns

    def _read_derived_column(self, name: str, node: Node | None, as_text: bool) -> Value:
        if name in self._columns:
            return self._columns[name](as_text)
        value = self._base.get_labels(name, node) if as_text else self._base.get_values(name, node)
        return value if self._index is None else take_rows(value, self._index)

    def _parse_column(self, name: str, node: Node | None) -> Value:
        return self._read_derived_column(name, node, False)

    def _convert_to_labels(self, name: str, node: Node | None) -> Labels:
        return to_labels(self._read_derived_column(name, node, True))


def rebind_rows(rows: Rows, table: Table, table_rows: Ints, source: Ints) -> Rows:
    """Return `rows` bound to `table`, which consists of the `table_rows` of their original
    table.
    """
    keys = {name: Labels(key.codes[table_rows], key.levels) for name, key in rows.keys.items()}
    return replace(rows, table=table, source=source, keys=keys)
