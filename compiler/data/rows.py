"""A table arranged as the model's rows: one for each case and alternative, whatever the layout.

A case is one choice, one market or, in a regression, one row of the table.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from choicec.compiler.arrays import Array, Bools, Ints
from choicec.compiler.data.table import Table, normalize_name
from choicec.compiler.data.values import (
    Dates,
    Labels,
    Value,
    mark_run_starts,
    sort_levels,
    take_rows,
    to_labels,
)
from choicec.dsl.diagnostics import SpecError, create_error, format_count, format_list, suggest_name
from choicec.dsl.ir.formula_parts import extract_attribute, format_column_name
from choicec.dsl.ir.nodes import Node


@dataclass(frozen=True)
class Rows:
    table: Table
    source: Ints
    """The table row behind each row."""
    case: Ints
    """Counts up from 0, so the rows of a case are adjacent."""
    alternative: Labels | None = None
    keys: Mapping[str, Labels] = field(default_factory=dict)
    """The `per` columns of long data, by table row."""
    outside: int | None = None
    """The code of the outside good, which has no attributes."""
    pattern: str | None = None
    """How wide data name their columns."""
    renamed: Labels | None = None
    """Each row's product, when a scenario adds some that are like an existing alternative."""

    def __len__(self) -> int:
        return len(self.source)

    @property
    def case_count(self) -> int:
        return int(self.case[-1]) + 1 if len(self.case) else 0

    @cached_property
    def case_starts(self) -> Ints:
        return np.flatnonzero(mark_run_starts(self.case))

    @cached_property
    def inside(self) -> Bools | None:
        """The rows that are not the outside good; None when that is all of them."""
        if self.alternative is None or self.outside is None:
            return None
        inside: Bools = self.alternative.codes != self.outside
        return inside

    @cached_property
    def fills_wide_table(self) -> bool:
        """Whether these are every alternative of every table row, in order."""
        shape = len(self.table), len(self.alternatives.levels)
        return bool(
            len(self) == shape[0] * shape[1]
            and (self.source.reshape(shape) == np.arange(shape[0])[:, None]).all()
            and (self.alternatives.codes.reshape(shape) == np.arange(shape[1])).all()
        )

    @property
    def alternatives(self) -> Labels:
        assert self.alternative is not None, "a regression has no alternatives"
        return self.alternative

    @property
    def products(self) -> Labels:
        return self.renamed or self.alternatives

    def take_rows(self, index: Ints) -> Rows:
        case = np.cumsum(mark_run_starts(self.case[index])) - 1
        alternative, renamed = (
            labels and Labels(labels.codes[index], labels.levels)
            for labels in (self.alternative, self.renamed)
        )
        return replace(
            self, source=self.source[index], case=case, alternative=alternative, renamed=renamed
        )

    def detach_from_table(self) -> Rows:
        """Return these rows over a table of only their own cells, in the columns already read."""
        used, source = np.unique(self.source, return_inverse=True)
        keys = {name: Labels(key.codes[used], key.levels) for name, key in self.keys.items()}
        return replace(self, table=self.table.take_cached_rows(used), source=source, keys=keys)

    def describe_rows(self, rows: Array) -> str:
        """Describe the locations in the source table of `rows`, which is a mask or an index."""
        return self.table.describe_rows(self.source[rows])

    def describe_cases(self, cases: Ints) -> str:
        rows = self.describe_rows(np.isin(self.case, cases))
        if not self.keys:
            return rows
        first = self.source[self.case_starts[cases[:3]]]
        names = "; ".join(
            ", ".join(f"{name} {key.levels[key.codes[row]]}" for name, key in self.keys.items())
            for row in first
        )
        return (
            f"{format_count(len(cases), 'case')} ({names}{'; ...' * (len(cases) > 3)}), in {rows}"
        )

    def find_attribute_columns(self, name: str) -> list[str | None]:
        """In wide data, the column that holds an attribute for each alternative."""
        if self.pattern is None:
            return []
        expected_names = (
            format_column_name(self.pattern, name, label) for label in self.alternatives.levels
        )
        return [self.table.find_column(column) for column in expected_names]

    def has_column(self, name: str) -> bool:
        return bool(self.table.find_column(name) or any(self.find_attribute_columns(name)))

    def read_column(
        self, name: str, node: Node | None, labels: bool, attribute: bool = False
    ) -> Value:
        """Return the column `name` by row, as text if `labels`.

        With `attribute`, `name` denotes one wide column per alternative.
        """
        read = self.table.get_labels if labels else self.table.get_values
        plain, columns = self.table.find_column(name, node), self.find_attribute_columns(name)
        inside = [column for code, column in enumerate(columns) if code != self.outside]
        if plain and inside and all(inside) and not attribute:
            message = (
                f"`{name}` could be the column `{plain}`, or the columns {format_list(inside)}"
            )
            raise create_error("ambiguous-data", node, message, f"Rename the column `{plain}`.")
        if plain and not (attribute and columns):
            return take_rows(read(plain, node), self.source)
        if not any(columns):
            raise self.build_unknown_column_error(name, node)
        values = [read(column, node) if column else None for column in columns]
        if self.fills_wide_table and all(isinstance(value, np.ndarray) for value in values):
            return self.table.interleave_columns(list(filter(None, columns)))
        return select_values(values, self.alternatives.codes, self.source, node)

    def build_unknown_column_error(
        self, name: str, node: Node | None, extra_names: Sequence[str] = ()
    ) -> SpecError:
        valid_names = [*extra_names, *self.table.names]
        message = f"the data have no column `{name}`"
        if self.pattern is not None:
            labels = self.alternatives.levels
            attribute_names = (
                extract_attribute(c, self.pattern, a) for c in self.table.names for a in labels
            )
            valid_names = [*dict.fromkeys(filter(None, attribute_names)), *valid_names]
            message += (
                f", nor columns such as `{format_column_name(self.pattern, name, labels[0])}`"
            )
        hint = suggest_name(name, valid_names)
        if self.pattern is not None:
            normalized_names = {
                normalize_name(column).replace("_", "").replace(".", "")
                for column in self.table.names
            }
            first = self.alternatives.levels[0]
            if {normalize_name(name + first), normalize_name(first + name)} & normalized_names:
                hint = 'Describe how the columns are named: `columns "{alternative}.{attribute}"`.'
        return create_error("unknown-column", node, message, hint)


def select_values(
    options: Sequence[Value | None], option_index: Ints, index: Ints, node: Node | None
) -> Value:
    """Return `options[option_index[row]][index[row]]` for each row; missing where there is no
    such option.
    """
    present_options = [option for option in options if option is not None]
    if any(isinstance(option, Labels) for option in present_options):
        texts = [None if option is None else to_labels(option) for option in options]
        levels = sort_levels(level for text in texts if text for level in text.levels)
        return Labels(
            _select_array_values(
                [t and t.recode_to_levels(levels) for t in texts], option_index, index, -1
            ),
            levels,
        )
    dates = [isinstance(option, Dates) for option in present_options]
    if any(dates) and not all(dates):
        raise create_error(
            "wrong-type", node, "dates are mixed with numbers", "Use one or the other."
        )
    numbers = [option.days if isinstance(option, Dates) else option for option in options]
    selected = _select_array_values(numbers, option_index, index, np.nan)
    return Dates(selected) if any(dates) else selected


def _select_array_values(
    options: Sequence[object], option_index: Ints, index: Ints, missing: float
) -> Array:
    arrays = [option for option in options if isinstance(option, np.ndarray)]
    stacked = np.empty((len(options) + 1, len(arrays[0])), type(missing))
    for row, option in zip(stacked, [*options, None], strict=True):
        row[:] = missing if option is None else option
    selected: Array = stacked[option_index, index]
    return selected
