"""Cluster keys: partitions of a design's rows, along which its errors may be dependent."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from choicec.compiler.arrays import Floats, Ints
from choicec.compiler.data.values import (
    Dates,
    Labels,
    Value,
    compact_codes,
    is_constant_within_groups,
    select_group_values,
)
from choicec.compiler.expressions.expression_evaluator import ExpressionEvaluator
from choicec.dsl.diagnostics import create_error
from choicec.dsl.ir import statements as st
from choicec.dsl.ir.expressions import Expression
from choicec.dsl.ir.spec import Spec
from choicec.dsl.registry.families import inverts_shares

MIN_CLUSTER_COUNT = 8
"""With fewer clusters, a key is a candidate only if it is the data's only id or only period."""
MIN_SOLE_CLUSTER_COUNT = 5
_MAX_DIRECT_CODE = 2**53


@dataclass(frozen=True, eq=False)
class ClusterKey:
    columns: tuple[str, ...]
    levels: Ints
    """The level of each row of the design, from 0 with no gaps; in time order for a period."""
    block_length: int = 0
    """The number of consecutive periods in a cluster; 0 unless this is a time key."""

    @property
    def name(self) -> str:
        blocks = f" in blocks of {self.block_length}" * (self.block_length > 1)
        return ":".join(self.columns) + blocks

    @cached_property
    def codes(self) -> Ints:
        """The cluster of each row. Periods that do not fill a block are shared among the blocks."""
        if self.block_length < 2:
            return self.levels
        period_count = int(self.levels.max()) + 1
        return self.levels * (period_count // self.block_length) // period_count

    @cached_property
    def cluster_count(self) -> int:
        return int(self.codes.max()) + 1


def intersect_codes(first: Ints, second: Ints) -> Ints:
    """Return a code for each pair that occurs, ordered by `first` and then by `second`."""
    return compact_codes(first * (int(second.max()) + 1) + second)[0]


def is_nested(inner: Ints, outer: Ints) -> bool:
    """Whether each level of `inner` lies within one level of `outer`."""
    return is_constant_within_groups(inner, int(inner.max(initial=0)) + 1, outer)


def get_unit_codes(scope: ExpressionEvaluator) -> tuple[str, Ints]:
    """Return the name, and each row's code, of the smallest unit with a likelihood of its own."""
    spec = scope.spec
    if classes := spec.find_first(st.Classes):
        return classes.by.name, encode_levels(scope, scope.evaluate_labels(classes.by))
    if spec.layout is None or inverts_shares(spec):
        return "row", np.arange(len(scope.rows))
    return ":".join(scope.rows.keys) or "row", scope.rows.case


def read_written_keys(scope: ExpressionEvaluator) -> list[ClusterKey]:
    """Return the keys of `cluster by`, or raise if one cannot cluster the likelihood's units."""
    keys = []
    for column in (c for statement in scope.spec.find_all(st.Cluster) for c in statement.columns):
        labels = scope.require_labels(column, scope.rows.inside)
        key = ClusterKey((column.name,), encode_levels(scope, labels))
        unit_name, units = get_unit_codes(scope)
        if is_derived_from_outcome(scope.spec, column):
            message = f"`{column.name}` is computed from the outcome"
            raise create_error("bad-cluster", column, message, "Cluster by an id or a period.")
        if not is_nested(units, key.codes):
            message = f"`{column.name}` varies within one `{unit_name}`, which is one observation"
            hint = "Cluster by a column that is constant within each of them."
            raise create_error("bad-cluster", column, message, hint)
        if key.cluster_count < 2:
            message = f"`{column.name}` has one level in the fitted rows"
            raise create_error("bad-cluster", column, message, "Remove it from `cluster by`.")
        keys.append(key)
    return keys


def describe_clustering(spec: Spec, candidates: Sequence[ClusterKey]) -> str:
    """Return what a fit's errors will allow for, as far as that is known before the fit."""
    if cluster := spec.find_first(st.Cluster):
        names = " and ".join(column.name for column in cluster.columns)
        return f"Errors are clustered by {names}." if names else "Errors are the likelihood's own."
    if not candidates:
        return "Errors widen if observations are overdispersed. The data have no cluster key."
    names = ", ".join(key.name for key in candidates)
    return f"Errors are clustered by those of these keys that show dependence in the fit: {names}."


def get_outcome(spec: Spec) -> Expression:
    return spec.layout.outcome if spec.layout else spec.equations[0].left


def is_derived_from_outcome(spec: Spec, column: Expression) -> bool:
    """Whether `column` reads a variable that the outcome measures, as opposed to its groups."""
    outcome = spec.find_source_variables([get_outcome(spec)])
    return bool(outcome.keys() & spec.find_source_variables([column]).keys())


def encode_levels(scope: ExpressionEvaluator, value: Value) -> Ints:
    """Return codes in the order of `value`. Missing values share one, which is the last."""
    if isinstance(value, Labels):
        codes = value.codes
    else:
        codes = _encode_numbers(value.days if isinstance(value, Dates) else value)
    codes = np.where(codes < 0, codes.max() + 1, codes)
    rows = scope.rows
    if rows.inside is not None:  # The outside good has no cells, so it takes those of its case.
        by_case = select_group_values(codes[rows.inside], rows.case[rows.inside], rows.case_count)[
            0
        ]
        codes = np.where(rows.inside, codes, by_case[rows.case])
    return compact_codes(codes)[0]


def _encode_numbers(numbers: Floats) -> Ints:
    """Return codes in the order of `numbers`, with -1 for NaN. They may have gaps."""
    # Integers in a narrow range, as most ids and periods are, need no hash table.
    if np.abs(numbers).max() < _MAX_DIRECT_CODE:
        integers = numbers.astype(np.int64)
        if (integers == numbers).all() and np.ptp(integers) < 4 * len(integers):
            return np.asarray(integers - integers.min())
    return pd.factorize(numbers, sort=True)[0]
