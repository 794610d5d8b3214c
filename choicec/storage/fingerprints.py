"""Hashes of a fit's inputs, excluding comments, layout, queries and unused columns."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from choicec.compiler.arrays import Array
from choicec.compiler.data.table import Table
from choicec.compiler.data.values import Dates, Labels, Value, take_rows
from choicec.compiler.design import Design
from choicec.compiler.predictors.consumer_terms import list_learned_agent_tables
from choicec.dsl.diagnostics import SpecError
from choicec.dsl.ir.nodes import strip_spans
from choicec.dsl.ir.spec import Spec
from choicec.dsl.registry.statements import QUERY_STATEMENTS
from choicec.storage.result_serialization import FORMAT_VERSION

Column = tuple[str, str]
"""A column's name, and the form that it was read in: `values` or `labels`."""


def compute_input_hashes(spec: Spec, table: Table, learned: Mapping[str, Any]) -> dict[str, str]:
    """`learned` is the state of any group, which holds the agent table of `consumers`."""
    agents = ((json.dumps(x), np.zeros(0)) for x in list_learned_agent_tables(learned))
    statements = sorted(
        json.dumps(strip_spans(statement)) for statement in _extract_model_spec(spec).statements
    )
    columns = (
        (name, _read_column(table, name, form)) for name, form in _list_fitted_columns(spec, table)
    )
    # A result of an earlier format version lacks parts of today's, so it must not be reused.
    return {
        "spec": hashlib.sha256("".join([str(FORMAT_VERSION), *statements]).encode()).hexdigest(),
        "data": _compute_digest(chain(columns, agents)),
    }


@dataclass(frozen=True)
class GroupFingerprint:
    """A hash of one `split by` group's rows, and of the state learned for it from the whole
    table.
    """

    columns: tuple[Column, ...]
    digest: str

    @classmethod
    def from_design(
        cls, design: Design, columns: tuple[Column, ...] | None = None
    ) -> GroupFingerprint | None:
        """Return None if the fit of `design` reads every row."""
        group_rows, rows = (
            design.selection.get_dependency_rows(design.index[0]),
            design.selection.scope.rows,
        )
        if group_rows is None:
            return None
        columns = columns or _list_fitted_columns(design.spec, rows.table)
        parts = (
            (c[0], take_rows(_read_column(rows.table, *c), rows.source[group_rows]))
            for c in columns
        )
        observed = [
            (name, x.drop_unused_levels() if isinstance(x, Labels) else x) for name, x in parts
        ]
        learned = json.dumps(design.scope.state.learned, sort_keys=True)
        is_fitted = np.isin(group_rows, design.index).astype(float)
        return cls(columns, _compute_digest([*observed, (learned, is_fitted)]))


def collect_used_columns(spec: Spec, table: Table) -> dict[Column, Value]:
    """Every column that the spec names or the model read, in each form that it was read in."""
    for name in _list_named_columns(spec, table):
        if name not in table.read_labels:
            with suppress(SpecError):
                table.get_values(name, None)
    forms: dict[str, dict[str, Any]] = {"values": table.read_values, "labels": table.read_labels}
    return {(name, form): value for form, read in forms.items() for name, value in read.items()}


def convert_to_array(value: Value) -> tuple[Array, tuple[str, ...]]:
    if isinstance(value, Labels):
        return value.codes.astype(np.int32), value.levels
    return value.days if isinstance(value, Dates) else value, ()


def _extract_model_spec(spec: Spec) -> Spec:
    return Spec(
        statements=tuple(s for s in spec.statements if s.kind not in ("data", *QUERY_STATEMENTS))
    )


def _list_named_columns(spec: Spec, table: Table) -> list[str]:
    return table.match_columns(spec.column_names | {"price"}, spec.pattern, spec.among)


def _list_fitted_columns(spec: Spec, table: Table) -> tuple[Column, ...]:
    names = sorted(_list_named_columns(_extract_model_spec(spec), table))
    return tuple((name, "labels" if name in table.read_labels else "values") for name in names)


def _read_column(table: Table, name: str, form: str) -> Value:
    """Return column `name` in `form`, or an empty array if it is unreadable, in which case the
    fit did not use it.
    """
    try:
        return table.get_labels(name, None) if form == "labels" else table.get_values(name, None)
    except SpecError:
        return np.zeros(0)


def _compute_digest(columns: Iterable[tuple[str, Value]]) -> str:
    digest = hashlib.sha256()
    for name, value in columns:
        array, levels = convert_to_array(value)
        digest.update(json.dumps([name, levels]).encode())
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()
