"""Row filters and weights: `available`, `keep`, `holdout`, `weights` and `split by`."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from choicec.compiler.arrays import Bools, Floats, Ints
from choicec.compiler.data.identifier_columns import read_identifier_columns
from choicec.compiler.data.rows import Rows
from choicec.compiler.data.values import Labels, Value, mark_run_starts, select_group_values
from choicec.compiler.expressions.expression_evaluator import ExpressionEvaluator, ScenarioChanges
from choicec.compiler.expressions.learned_state import LearnedState
from choicec.dsl import limits
from choicec.dsl.diagnostics import Diagnostic, create_diagnostic, create_error
from choicec.dsl.ir import statements as st
from choicec.dsl.ir.expressions import Expression
from choicec.dsl.ir.formula_parts import expand_formula_parts
from choicec.dsl.ir.nodes import Node
from choicec.dsl.ir.printing import format_expression
from choicec.dsl.ir.spec import Spec
from choicec.dsl.registry.functions import RIVAL_FUNCTIONS


@dataclass(frozen=True)
class RowSelection:
    """Masks and weights by row. Values outside `row_mask` are unspecified."""

    scope: ExpressionEvaluator
    availability: Floats
    weights: Floats
    row_mask: Bools
    holdout_mask: Bools
    warnings: list[Diagnostic]
    sampling_weight_scales: Floats | None = None
    """The factor that took sampling weights to mean 1; 0 in a group with frequency weights."""

    def create_subset_evaluator(self, index: Ints, state: LearnedState) -> ExpressionEvaluator:
        """Return an evaluator over the rows in `index`.

        Its `lag` and `cross` still read every row.
        """
        is_all_rows = len(index) == len(self.scope.rows)
        rows = self.scope.rows if is_all_rows else self.scope.rows.take_rows(index)
        scope = ExpressionEvaluator(
            self.scope.spec, rows, state, self.select_values(self.weights, index)
        )
        scope.unfiltered, scope.attributes = (self.scope, index), self.scope.attributes
        scope.changes = self.scope.changes and self.scope.changes.take_rows(index)
        return scope

    def select_values(self, values: Floats, index: Ints) -> Floats:
        """Return the row-wise `values` at the sorted rows `index`; not a copy if that is all."""
        return values if len(index) == len(self.scope.rows) else values[index]

    def iterate_split_groups(self, row_mask: Bools) -> Iterator[tuple[str | None, Ints]]:
        """Yield each `split by` group's name and its rows in `row_mask`; without `split by`, one
        group named None.
        """
        split, index = self.scope.spec.find_first(st.Split), np.flatnonzero(row_mask)
        if split is None:
            yield None, index
            return
        for column in split.columns:
            self.scope.require_labels(column, row_mask)
        if (group_count := len(self.split.levels)) > limits.MAX_SPLIT_GROUPS:
            message = (
                f"there are {group_count:,} groups, and the limit is {limits.MAX_SPLIT_GROUPS:,}"
            )
            raise create_error(
                "limit", split, message, "Split by a coarser column, and `pool` within it."
            )
        for name, members in zip(self.split.levels, self._rows_by_group, strict=True):
            if len(group_rows := members[row_mask[members]]):
                yield name, group_rows

    @cached_property
    def market_sizes(self) -> Floats:
        """By case, under `market_size`."""
        scope, used = self.scope, self.row_mask & (self.availability != 0)
        size, inside = scope.spec.find_all(st.MarketSize)[0].value, scope.rows.inside
        scope.require_numbers(size, used if inside is None else used & inside)
        return np.nan_to_num(evaluate_per_case(scope, size, used))

    @cached_property
    def split(self) -> Labels:
        """Each row's group."""
        return self.scope.evaluate_groups(
            c for split in self.scope.spec.find_all(st.Split) for c in split.columns
        )

    @cached_property
    def _rows_by_group(self) -> list[Ints]:
        codes = self.split.codes
        return np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes + 1)))[1:-1]

    @cached_property
    def identifier_columns(self) -> dict[str, Value]:
        """The table's columns that may hold ids or periods, by table row."""
        return read_identifier_columns(self.scope.rows.table)

    def get_dependency_rows(self, row: int) -> Ints | None:
        """Return every row, filtered or not, that the fit of the group containing `row` reads;
        None if it reads the whole table.
        """
        spec = self.scope.spec
        if spec.find_first(st.Split) is None or spec.functions & RIVAL_FUNCTIONS:
            return None
        return self._rows_by_group[int(self.split.codes[row])]


def select_rows(
    spec: Spec,
    rows: Rows,
    state: LearnedState,
    present: Bools | None = None,
    changes: ScenarioChanges | None = None,
) -> RowSelection:
    """On new data, `keep`, `holdout` and `weights` do not apply, and only `present` rows count."""
    scope = ExpressionEvaluator(spec, rows, state.create_namespace("selecting: "))
    scope.changes, scope.is_available = changes, present
    available, written_weights = spec.find_first(st.Available), spec.weights
    # Choice likelihoods copy their weights by case, so a read-only view is enough for them.
    ones = np.broadcast_to(1.0, len(rows)) if spec.kind == "choice" else np.ones(len(rows))
    availability = scope.evaluate_numbers(available.value) if available else ones
    if rows.inside is not None:
        is_always_available = spec.find_first(st.MarketSize) is not None or np.isnan(availability)
        availability = np.where(~rows.inside & is_always_available, 1.0, availability)
    availability = availability if present is None else np.where(present, availability, 0.0)
    is_available = availability != 0
    scope.is_available = is_available
    row_mask, holdout_mask = np.ones(len(rows), dtype=bool), np.zeros(len(rows), dtype=bool)
    warnings: list[Diagnostic] = []
    if state.learning:
        saved_mask = rows.table.row_mask
        row_mask = (
            _evaluate_keep_conditions(scope, is_available, warnings)
            if saved_mask is None
            else saved_mask[rows.source]
        )
        if holdout := spec.find_first(st.Holdout):
            scope.require_numbers(holdout.value, row_mask & is_available)
            holdout_mask = (
                evaluate_per_case(scope, holdout.value, row_mask & is_available)[rows.case] != 0
            )
    if available:
        scope.validate_rows(available.value, np.isfinite(availability), row_mask)
        _validate_availability(rows, available, availability, row_mask)
    weights, scales = ones, None
    if written_weights and state.learning:
        raw_weights = scope.require_numbers(written_weights.value, row_mask & is_available)
        validate_range(
            rows, written_weights.value, row_mask & is_available & (raw_weights < 0), "zero or more"
        )
        weights = evaluate_per_case(scope, written_weights.value, row_mask & is_available)[
            rows.case
        ]
        row_mask &= (weights > 0) | ~np.bincount(rows.case, is_available).astype(bool)[rows.case]
        scales = _compute_sampling_weight_scales(
            scope, weights, row_mask & is_available & ~holdout_mask
        )
        weights = weights * np.where(scales > 0, scales, 1.0)
    is_fitted = row_mask & is_available & ~holdout_mask
    final_evaluator = ExpressionEvaluator(
        spec,
        rows,
        state.create_namespace("all rows: "),
        weights if is_fitted.all() else weights * is_fitted,
    )
    final_evaluator.is_available, final_evaluator.changes = is_available, changes
    final_evaluator.attributes = frozenset().union(
        *(part.attributes for part in expand_formula_parts(spec))
    )
    return RowSelection(
        final_evaluator, availability, weights, row_mask, holdout_mask, warnings, scales
    )


def _compute_sampling_weight_scales(
    scope: ExpressionEvaluator, weights: Floats, is_fitted: Bools
) -> Floats:
    """Return, by row, one over the mean weight of the fitted cases of its `split by` group.

    It is 0 where `weights` are frequencies: whole numbers, and not declared `sampling_weights`.
    """
    split = scope.evaluate_groups(
        c for statement in scope.spec.find_all(st.Split) for c in statement.columns
    )
    group, group_count = split.codes + 1, len(split.levels) + 1
    fitted_rows = np.flatnonzero(is_fitted)
    cases = fitted_rows[mark_run_starts(scope.rows.case[fitted_rows])]
    is_fractional = ~np.isclose(weights[cases], np.round(weights[cases]), rtol=1e-9, atol=0)
    is_sampled = is_fractional | (scope.spec.find_first(st.SamplingWeights) is not None)
    sampled_count, case_count, total = (
        np.bincount(group[cases], values, group_count)
        for values in (is_sampled, None, weights[cases])
    )
    return np.divide(case_count, total, out=np.zeros(group_count), where=sampled_count > 0)[group]


def evaluate_per_case(
    scope: ExpressionEvaluator, node: Expression, row_mask: Bools | None = None
) -> Floats:
    """Return the value of `node` in each case, or 0 if it has no row in `row_mask`.

    Raise if it varies within a case.
    """
    rows, values = scope.rows, scope.evaluate_numbers(node)
    if row_mask is None:
        row_mask = np.ones(len(rows), dtype=bool)
    if rows.inside is not None:
        # The outside good has no attributes, but a case may offer nothing else.
        row_mask = row_mask & (
            rows.inside | ~np.bincount(rows.case, row_mask & rows.inside).astype(bool)[rows.case]
        )
    case = rows.case[row_mask]
    case_values, differs = select_group_values(values[row_mask], case, rows.case_count)
    if differs.any():
        message = (
            f"`{format_expression(node)}` varies within "
            f"{rows.describe_cases(np.unique(case[differs]))}"
        )
        hint = "It must describe the whole case. To remove one alternative, use `available`."
        raise create_error("varies-within-case", node, message, hint)
    return case_values


def validate_range(
    rows: Rows, node: Expression, invalid_mask: Bools, expected: str, hint: str = ""
) -> None:
    if invalid_mask.any():
        message = (
            f"`{format_expression(node)}` must be {expected}, and is not in "
            f"{rows.describe_rows(invalid_mask)}"
        )
        raise create_error(
            "bad-value", node, message, hint or "Mend those rows, or `keep` the others."
        )


def _evaluate_keep_conditions(
    scope: ExpressionEvaluator, is_available: Bools, warnings: list[Diagnostic]
) -> Bools:
    rows = scope.rows
    row_mask, is_undefined = np.ones(len(rows), dtype=bool), np.zeros(len(rows), dtype=bool)
    if not scope.spec.find_first(st.Keep):
        return row_mask
    has_available_row = np.bincount(rows.case, is_available).astype(bool)[rows.case]
    error_node: Node | None = None
    for keep in scope.spec.find_all(st.Keep):
        condition = evaluate_per_case(scope, keep.value, is_available | ~has_available_row)[
            rows.case
        ]
        row_mask &= condition != 0
        is_undefined |= np.isnan(condition)
        error_node = keep if np.isnan(condition).any() else error_node
    if (row_mask & is_undefined).any():
        message = (
            f"the condition is missing in {rows.describe_rows(row_mask & is_undefined)}, now left "
            "out"
        )
        hint = "If that is meant, add `and not missing(column)`."
        warnings.append(create_diagnostic("missing-dropped", error_node, message, hint))
    return row_mask & ~is_undefined


def _validate_availability(
    rows: Rows, statement: st.Available, values: Floats, row_mask: Bools
) -> None:
    outside_range = row_mask & ((values < 0) | (values > 1))
    hint = f"For a count or a flag, write `available {format_expression(statement.value)} > 0`."
    if outside_range.any() and values[row_mask].min() >= 0 and values[row_mask].max() <= 100:
        hint = (
            f"If it is in per cent, write `available {format_expression(statement.value)} / 100`."
        )
    validate_range(rows, statement.value, outside_range, "between 0 and 1", hint)
