"""The `forecast` query: sums of a plan's units, revenue and profit, with predictive intervals."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields

import numpy as np
import pandas as pd
from scipy import sparse

from choicec.analysis.analysis_context import AnalysisContext
from choicec.analysis.evaluation import targets
from choicec.analysis.evaluation.panel import get_alternative_column
from choicec.analysis.evaluation.row_forecasts import compute_mean_units, create_outcome_accumulator
from choicec.analysis.prediction.projection import Projection
from choicec.analysis.prediction.row_predictions import sample_replicates
from choicec.analysis.queries.draw_table import DrawTable
from choicec.analysis.queries.planning import market_totals
from choicec.analysis.queries.planning.fitted_panel import FittedPanel, build_cells, get_by_columns
from choicec.analysis.queries.planning.plans import CompletedPlan
from choicec.analysis.scenarios.contrasts import check_price_range
from choicec.analysis.scenarios.cost_and_volume import require_market_totals
from choicec.analysis.scenarios.quantities import (
    describe_omitted_revenue,
    get_units_label,
    list_quantities,
)
from choicec.analysis.scenarios.scenario_data import ScenarioData
from choicec.compiler.arrays import Floats, Ints
from choicec.compiler.data.readers import read_table
from choicec.compiler.data.rows import Rows
from choicec.compiler.data.table import Table
from choicec.compiler.data.values import Labels
from choicec.compiler.expressions.expression_evaluator import ExpressionEvaluator
from choicec.compiler.prediction.inverse_transform import (
    build_outcome_transform,
    require_invertible,
)
from choicec.compiler.predictors.price_terms import get_role_column
from choicec.dsl.checks.planning import get_volume_role
from choicec.dsl.diagnostics import create_error, format_count, format_list
from choicec.dsl.ir import statements as st
from choicec.dsl.ir.expressions import Name
from choicec.dsl.ir.spec import resolve_statement_path

_RESULT_COLUMNS = ("units", "lower", "upper", "revenue", "profit")


@dataclass(frozen=True)
class _GroupForecast:
    projection: Projection
    aggregation: sparse.csr_array
    """From the units of each row to the sums by [quantity, cell], flattened."""
    ratios: Iterator[Floats] | None
    """Draws of the error in each row's market total, if the model does not predict that."""

    def iterate_sums(self) -> Iterator[Floats]:
        for outcomes in sample_replicates(self.projection):
            yield self.aggregation @ (outcomes * next(self.ratios) if self.ratios else outcomes)


def evaluate_forecast(
    contexts: Sequence[AnalysisContext], plan: object, by: str | Sequence[str] | None = None
) -> DrawTable:
    fitted = FittedPanel(contexts)
    spec, design = fitted.spec, fitted.designs[0]
    require_invertible(spec, build_outcome_transform(design.scope))
    block, table = _read_plan(contexts[0], plan)
    reserved_names = (*_RESULT_COLUMNS, *["volume"] * bool(get_volume_role(spec)))
    columns = get_by_columns(by, block, reserved_names)
    completed = CompletedPlan(fitted, table, columns)
    cells, labels = _build_plan_cells(fitted, completed, columns)
    if isinstance(plan, pd.DataFrame):  # With the plan's own dtypes, the result merges with it.
        first_rows = completed.plan_rows[np.unique(cells[cells >= 0], return_index=True)[1]]
        for name in (name for name in columns if name in plan.columns):
            labels[name] = plan[name].iloc[first_rows].array
    outcome_name = spec.layout.outcome.name if spec.layout else ""
    has_totals = table.find_column(outcome_name) and completed.is_planned.all()
    is_closed = targets.uses_observed_totals(spec)
    totals = market_totals.MarketTotals(fitted) if is_closed and not has_totals else None

    split_groups = fitted.selection.split.to_texts() if spec.find_first(st.Split) else None
    groups = [None if split_groups is None else split_groups[x.index[0]] for x in fitted.designs]
    designs = dict(zip(groups, fitted.designs, strict=True))
    datasets = ScenarioData.from_new_data(designs, completed.table, contexts[0].has_all_groups)
    forecasts, diagnostics, is_forecast = [], [], np.zeros(len(cells), dtype=bool)
    is_summed = is_forecast.copy()  # An outside good is forecast, and is in no sum.
    for group, posterior in zip(groups, fitted.posteriors, strict=True):
        if (data := datasets.get(group)) is None:
            continue
        source = data.rows.source if data.table_rows is None else data.table_rows[data.rows.source]
        plan_rows = np.where(completed.is_planned[source], completed.plan_rows[source], -1)
        if is_closed:
            volumes = (
                totals.get_levels(data) if totals else _sum_planned_units(data, table, plan_rows)
            )
            attributes = {x.name: getattr(data, x.name) for x in fields(ScenarioData)}
            data = targets.TargetData(**attributes, known_volumes=volumes)
        data = _apply_derived_columns(data, table, plan_rows)
        is_forecast[source[data.row_mask]] = True
        is_summed[source[data.row_mask & data.inside]] = True
        projection = Projection(data, posterior, keep_shocks=False)
        quantities = [x for x in list_quantities(data) if x != "share"]
        row_cells = np.where(data.inside, cells[source], -1)[data.index]
        require_market_totals(data)
        weights = data.weights[data.rows.case[data.index]] if fitted.has_frequency_weights else 1.0
        values = [weights * projection.get_unit_values(quantity) for quantity in quantities]
        aggregation = _build_aggregation(values, row_cells, len(labels))
        ratios = totals.iterate_ratios(data, fitted.posteriors[0].seed) if totals else None
        forecasts.append(_GroupForecast(projection, aggregation, ratios))
        diagnostics += check_price_range(data, block.name if block else None)

    notes = completed.describe_completion() + describe_omitted_revenue(forecasts[0].projection.data)
    notes += fitted.describe_weights()
    if is_closed:
        notes.append(market_totals.NOTE if totals else "Each market's total units are the plan's.")
    if not (completed.is_planned & is_forecast).any():
        message = "no row of the plan belongs to a `split by` group of this fit"
        raise create_error("no-data", None, message, "Use the fit of the planned group.")
    if omitted_count := int((completed.is_planned & ~is_forecast).sum()):
        notes.append(
            f"The totals omit {format_count(omitted_count, 'row')} of other `split by` groups."
        )
    streams = zip(*(forecast.iterate_sums() for forecast in forecasts), strict=True)
    draws = (np.sum(group_sums, axis=0) for group_sums in streams)
    is_listed = np.isin(np.arange(len(labels)), cells[is_summed])

    def build_summary(result: DrawTable) -> pd.DataFrame:
        means = np.sum([x.aggregation @ compute_mean_units(x.projection) for x in forecasts], 0)
        accumulator = create_outcome_accumulator(result.posterior, len(quantities) * len(labels))
        statistics = accumulator.extend(draws).build_columns() | {"estimate": means}
        summary = result.labels.copy()
        for index, quantity in enumerate(quantities):
            name, prefix = (quantity, f"{quantity}_") if index else (get_units_label(design), "")
            for key, values in statistics.items():
                column = name if key == "estimate" else prefix + key
                summary[column] = values.reshape(len(quantities), -1)[index, is_listed]
        return summary

    return DrawTable(
        labels[is_listed].reset_index(drop=True),
        (sums[: len(labels)][is_listed] for sums in draws),
        fitted.posteriors[0],
        notes,
        [x for x in diagnostics if x.code not in spec.allowed_codes],
        build_summary=build_summary,
    )


def _read_plan(context: AnalysisContext, plan: object) -> tuple[st.Forecast | None, Table]:
    """Return the block that `plan` names, if any, and its table. A saved fit holds such tables."""
    spec, name = context.spec, os.fspath(plan) if isinstance(plan, str | os.PathLike) else None
    block = next((x for x in spec.find_all(st.Forecast) if x.name.text == name), None)
    if plan is None:
        raise create_error(
            "no-data", None, "`plan` is None", "Give a table of the rows to forecast."
        )
    if block is None:
        return None, read_table(spec, plan)
    clause = next(x for x in block.clauses if isinstance(x, st.Plan))
    if clause.path not in context.market_tables:
        context.market_tables[clause.path] = read_table(
            spec, resolve_statement_path(clause), clause
        )
    return block, context.market_tables[clause.path]


def _build_plan_cells(
    fitted: FittedPanel, plan: CompletedPlan, by: Sequence[str]
) -> tuple[Ints, pd.DataFrame]:
    """Return the cell of each row of `plan.table`, or -1 if it is not planned, and their labels."""
    spec, index = fitted.spec, np.arange(len(plan.table))
    state = fitted.scope.state.create_replay_state(fitted.selection)
    scope, columns = ExpressionEvaluator(spec, Rows(plan.table, index, index), state), {}
    for name in by:
        column = get_alternative_column(spec) if name == "alternative" else name
        labels = scope.require_labels(Name(name=column), plan.is_planned)
        columns[name] = Labels(labels.codes[plan.is_planned], labels.levels)
    cells = np.full(len(index), -1)
    cells[plan.is_planned], table = build_cells(columns, int(plan.is_planned.sum()))
    return cells, table


def _sum_planned_units(data: ScenarioData, plan: Table, plan_rows: Ints) -> Floats:
    """Return each case's sum of the outcome in `plan`; NaN if any row lacks it."""
    outcome, index = data.spec.find_all(st.Sales)[0].outcome, np.arange(len(plan))
    scope = ExpressionEvaluator(data.spec, Rows(plan, index, index), data.scope.state)
    units = scope.evaluate_numbers(outcome)[plan_rows]
    units = np.where(data.selection.availability != 0, units, np.nan_to_num(units))
    return np.bincount(data.rows.case, units).astype(float)


def _apply_derived_columns(data: ScenarioData, plan: Table, plan_rows: Ints) -> ScenarioData:
    """Return `data` with the planned price, if `let` defines the price, as `revenue / units` may.

    Raise if the plan contradicts any other `let`.
    """
    spec, is_planned = data.spec, (plan_rows >= 0) & data.inside
    for name in spec.lets:
        column, node = plan.find_column(name), Name(name=name)
        planned = plan.get_values(column, None) if column else None
        has_sources = all(map(plan.find_column, spec.find_source_columns(node)))
        is_shadowed = has_sources and data.fitted.scope.rows.table.find_column(name)
        if is_shadowed or not isinstance(planned, np.ndarray):  # The fit ignored such a column too.
            continue
        derived, planned = data.scope.evaluate_numbers(node), planned[plan_rows]
        if np.isclose(planned, derived, equal_nan=True)[is_planned].all():
            continue
        if name != get_role_column(spec, "price"):
            message = f"the plan sets `{name}`, which the spec derives with `let`"
            hint = f"Set what it comes from: {format_list(spec.find_source_columns(node))}."
            raise create_error("bad-scenario", None, message, hint)
        with np.errstate(all="ignore"):
            data = data.scale_column(node, np.where(is_planned, planned / derived, 1.0))
    return data


def _build_aggregation(values: Sequence[Floats], cells: Ints, cell_count: int) -> sparse.csr_array:
    """Return the matrix of `_GroupForecast`. `values` are each quantity per unit, by row, and
    `cells` are by row, with -1 for an excluded one.
    """
    rows = np.flatnonzero(cells >= 0)
    shape = cell_count, len(cells)
    blocks = [sparse.csr_array((x[rows], (cells[rows], rows)), shape) for x in values]
    return sparse.csr_array(sparse.vstack(blocks))
