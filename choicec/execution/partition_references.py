"""References to one group's rows in a partitioned Parquet data set, which a worker reads
directly.
"""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from choicec.compiler.data.readers import read_parquet
from choicec.compiler.design import Design
from choicec.compiler.pipeline import bind_spec
from choicec.dsl.diagnostics import Diagnostic, SpecError
from choicec.dsl.ir import statements as st
from choicec.dsl.ir.spec import Spec
from choicec.dsl.registry.settings import parse_data_options
from choicec.storage.fingerprints import GroupFingerprint


@dataclass(frozen=True)
class PartitionReference:
    spec: Spec
    path: Path
    values: dict[str, list[object]]
    """What the group holds in each `split by` column."""
    group: str
    learned: dict[str, Any]
    expected: GroupFingerprint
    warnings: list[Diagnostic]

    @classmethod
    def from_design(cls, design: Design) -> PartitionReference | None:
        """Return None unless the partitions separate the groups of `design`, and its fit reads
        no other group.
        """
        spec, selection, rows = design.spec, design.selection, design.selection.scope.rows
        partitions, group_rows = (
            rows.table.origin.partitions,
            selection.get_dependency_rows(design.index[0]),
        )
        if partitions is None or group_rows is None:
            return None
        split_names = (column.name for column in spec.find_all(st.Split)[0].columns)
        columns = [
            column_name for name in split_names if (column_name := rows.table.find_column(name))
        ]
        if not set(columns) & set(partitions.columns) or not (
            expected := GroupFingerprint.from_design(design)
        ):
            return None
        values = {
            c: rows.table.get_raw_column(c).take(rows.source[group_rows]).unique().to_pylist()
            for c in columns
        }
        group = selection.split.levels[selection.split.codes[group_rows[0]]]
        learned = design.scope.state.learned
        return cls(spec, partitions.path, values, group, learned, expected, design.warnings)

    def load_design(self) -> Design | None:
        """Return the bound design, or None if the files are unreadable here or their fingerprint
        differs from `expected`.
        """
        try:
            table = read_parquet(self.path, parse_data_options(self.spec), self.values)
            design = bind_spec(self.spec, table, {self.group: self.learned})[self.group]
            actual = GroupFingerprint.from_design(design, self.expected.columns)
        except OSError, ValueError, pa.ArrowException, SpecError:
            return None
        return replace(design, warnings=self.warnings) if actual == self.expected else None
