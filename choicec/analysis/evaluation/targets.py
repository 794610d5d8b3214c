"""The rows to forecast, prepared so that a model cannot read their outcomes."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from choicec.analysis.evaluation.panel import get_alternative_column
from choicec.analysis.prediction.projection import Posterior, Projection
from choicec.analysis.scenarios.derived_table import ColumnReader, DerivedTable, rebind_rows
from choicec.analysis.scenarios.scenario_data import ScenarioData
from choicec.compiler.arrays import Bools, Floats, Ints
from choicec.compiler.data.table import Table, normalize_name
from choicec.compiler.data.values import Labels, Value, take_rows
from choicec.compiler.design import Design
from choicec.compiler.expressions import window_functions
from choicec.compiler.selection.row_selection import RowSelection
from choicec.dsl.diagnostics import SpecError
from choicec.dsl.ir import statements as st
from choicec.dsl.ir.expressions import Call, Expression, Keyword, Name, find_names, get_series_items
from choicec.dsl.ir.formula_parts import expand_formula_parts
from choicec.dsl.ir.nodes import Node
from choicec.dsl.ir.spec import Spec
from choicec.dsl.registry.functions import bind_arguments


@dataclass(frozen=True, eq=False)
class TargetData(ScenarioData):
    """New rows whose market totals are given, since their outcome column may be masked."""

    known_volumes: Floats | None = None

    @cached_property
    def volumes(self) -> Floats | None:
        return super().volumes if self.known_volumes is None else self.known_volumes


def uses_observed_totals(spec: Spec) -> bool:
    """Whether a sales model takes each market's total from the outcome column."""
    return spec.kind == "sales" and not (spec.total or spec.find_first(st.MarketSize))


def read_outcome(design: Design, selection: RowSelection, index: Ints) -> Floats:
    """Return a regression's outcome at `index`, in the units that `design` predicts."""
    scope = selection.create_subset_evaluator(index, design.scope.state.create_replay_state())
    return design.build_response_model().read_outcome(scope)


def get_outcome_columns(spec: Spec) -> set[str]:
    """Return the normalised names of the table's columns that hold the outcome or the choice."""
    columns = spec.find_source_columns(spec.layout.outcome) if spec.layout else None
    return set(map(normalize_name, columns or window_functions.get_outcome_columns(spec)))


def find_outcome_lags(spec: Spec) -> list[Call]:
    """Return the lags in the equations that read the outcome or the choice."""
    parts = (part for equation in spec.find_all(st.Equation) for part in equation.parts)
    return [
        call
        for call in window_functions.find_lag_calls(spec, parts)
        if get_outcome_columns(spec)
        & set(map(normalize_name, spec.find_source_columns(bind_arguments(call)["x"])))
    ]


def find_concurrent_outcome_uses(spec: Spec) -> list[str]:
    """Return the outcome's columns that the predictors or `available` read without a lag."""
    inputs = [part for equation in spec.find_all(st.Equation) for part in equation.parts]
    inputs += [available.value for available in spec.find_all(st.Available)]
    columns = set().union(*(_get_value_columns(spec, node) for node in inputs))
    return sorted(columns & get_outcome_columns(spec))


def build_target_data(
    design: Design, selection: RowSelection, index: Ints, counts: Floats | None, masked_rows: Bools
) -> ScenarioData:
    """Return the rows at `index` as new data, with the other rows in view for `lag` and `cross`.

    If a `lag` reads the outcome, it is missing in `masked_rows`, and is then simulated forwards.
    """
    rows, group_rows = selection.scope.rows, selection.get_dependency_rows(index[0])
    units = None if counts is None else counts[index]
    if group_rows is not None:
        rows, masked_rows = rows.take_rows(group_rows), masked_rows[group_rows]
        index = np.searchsorted(group_rows, index)
        table_rows, source = np.unique(rows.source, return_inverse=True)
        rows = rebind_rows(rows, DerivedTable(rows.table, table_rows, {}), table_rows, source)
    if find_outcome_lags(design.spec):
        table, outcome_columns = rows.table, get_outcome_columns(design.spec)
        visible_rows = np.arange(len(table))
        visible_rows[rows.source[masked_rows]] = -1
        columns = {
            column: _mask_column(table, column, visible_rows)
            for column in table.names
            if normalize_name(column) in outcome_columns
        }
        rows = replace(rows, table=DerivedTable(table, None, columns))
    row_mask = np.zeros(len(rows), dtype=bool)
    row_mask[index] = True
    volumes = None
    if uses_observed_totals(design.spec):
        volumes = np.bincount(rows.case[index], units, rows.case_count).astype(float)
    return TargetData(design, rows, row_mask, is_fitting_data=False, known_volumes=volumes)


def drop_unsimulated_lags(selection: RowSelection, targets: Bools, masked_rows: Bools) -> Bools:
    """Return `targets` without the cases whose lags need a masked outcome that is not forecast.

    Those are the outcomes of rows that `keep` excludes, and all choices.
    """
    scope, case = selection.scope, selection.scope.rows.case
    sources = [
        window_functions.find_lag_sources(scope, call)[1] for call in find_outcome_lags(scope.spec)
    ]
    while sources:
        is_unknown = masked_rows if scope.spec.kind == "choice" else masked_rows & ~targets
        is_blocked = targets & np.append(is_unknown, False)[sources].any(axis=0)
        if not is_blocked.any():
            break
        targets = targets & ~np.isin(case, case[is_blocked])
    return targets


def select_predictable_targets(
    design: Design,
    posterior: Posterior,
    selection: RowSelection,
    history: Ints,
    targets: Ints,
    counts: Floats | None,
    masked_rows: Bools,
) -> tuple[Ints, ScenarioData]:
    """Return `targets` without the rows that need a level absent from `history`, and their data.

    Partially pooled levels stay. The `unseen-level` error is raised if no row would remain.
    """

    def build_without(dropped: list[Bools]) -> tuple[Ints, ScenarioData] | SpecError:
        index = targets[~np.any(dropped, axis=0)] if dropped else targets
        target_data = build_target_data(design, selection, index, counts, masked_rows)
        try:
            Projection(target_data, posterior)
            if counts is None:
                read_outcome(design, selection, index)
        except SpecError as failure:
            if failure.diagnostics[0].code != "unseen-level":
                raise
            return failure
        return index, target_data

    result = build_without([])
    if isinstance(result, SpecError):
        masks = [mask for mask in _find_unseen_rows(selection, history, targets) if not mask.all()]
        failure = result
        if not masks or np.any(masks, axis=0).all():
            raise failure
        result = build_without(masks)
        for mask in [*masks]:
            remaining = [other for other in masks if other is not mask]
            if not isinstance(attempt := build_without(remaining), SpecError):
                masks, result = remaining, attempt
    if isinstance(result, SpecError):
        raise result
    return result


def _mask_column(table: Table, column: str, visible_rows: Ints) -> ColumnReader:
    def read_column(as_text: bool) -> Value:
        return take_rows(
            (table.get_labels if as_text else table.get_values)(column, None), visible_rows
        )

    return read_column


def _get_value_columns(spec: Spec, expression: Expression) -> set[str]:
    """Return the columns read from the row's own period, so not via `lag` or a learned constant."""

    def is_leaf(node: Node) -> bool:
        is_grouping = isinstance(node, Keyword) and node.name == "by"
        return is_grouping or (isinstance(node, Call) and node.function in ("lag", "mean", "sd"))

    names = {n.name for n in spec.walk_definitions(expression, is_leaf) if isinstance(n, Name)}
    return set(map(normalize_name, names - spec.lets.keys()))


def _find_unseen_rows(selection: RowSelection, history: Ints, targets: Ints) -> Iterator[Bools]:
    """For each grouping in the model, yield which `targets` have a level that `history` lacks."""
    scope, spec = selection.scope, selection.scope.spec
    groupings: list[list[Expression]] = []
    if spec.layout and spec.layout.alternative:
        groupings.append([Name(name=get_alternative_column(spec))])
    for pool in spec.find_all(st.Pool):
        groupings.append([name for level in pool.hierarchy for name in level])
    for term in (term for part in expand_formula_parts(spec) for term in part.formula.terms):
        factors = [_get_factor(selection, factor) for factor in term.factors]
        groupings.append([factor for factor in factors if factor is not None])
    for statement in (*spec.find_all(st.Equation), *spec.find_all(st.Let)):
        keywords = (node for node in statement.walk() if isinstance(node, Keyword))
        groupings += [[*get_series_items(k.value)] for k in keywords if k.name in ("by", "of")]
    for grouping in groupings:
        if grouping and all(
            scope.has_variable(name.name) for e in grouping for name in find_names(e)
        ):
            codes = scope.evaluate_groups(grouping).codes
            is_unseen = ~np.isin(codes[targets], codes[history])
            if spec.kind == "choice":  # A choice cannot be scored without one of its alternatives.
                cases = scope.rows.case[targets]
                is_unseen = np.isin(cases, cases[is_unseen])
            if is_unseen.any():
                yield is_unseen


def _get_factor(selection: RowSelection, factor: Expression) -> Expression | None:
    """Return the categorical expression behind a term's `factor`, or None if it is numeric."""
    if isinstance(factor, Call) and factor.function == "C":
        return bind_arguments(factor)["x"]
    is_column = isinstance(factor, Name) and selection.scope.has_variable(factor.name)
    return (
        factor
        if is_column and isinstance(selection.scope.evaluate_expression(factor), Labels)
        else None
    )
