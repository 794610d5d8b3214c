"""Simulates a lagged outcome forwards, period by period, for a chunk of draws at once.

The design holds the lags that the table gives. Each period's predictor is corrected by the slope
of every lagged factor times the difference between its simulated value and the design's.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from choicec.analysis.prediction.lagged_terms import build_lagged_factors, find_outcome_lags
from choicec.analysis.scenarios.scenario_data import ScenarioData
from choicec.compiler.arrays import Floats, Ints
from choicec.compiler.data.values import mark_run_starts
from choicec.compiler.expressions.expression_evaluator import ExpressionEvaluator
from choicec.compiler.expressions.window_functions import (
    find_lag_sources,
    get_outcome_columns,
    get_periods,
)
from choicec.compiler.likelihoods.response_model import LagFeedback, PeriodModel
from choicec.dsl.diagnostics import create_error
from choicec.dsl.ir.expressions import Name
from choicec.dsl.ir.printing import format_expression
from choicec.dsl.registry.functions import bind_arguments

_LOG_STEP = 1e-5


def read_observed_outcomes(data: ScenarioData) -> Floats:
    """Return the baseline's left side or units for each row of `data.index`, or NaN."""
    spec, scope = data.spec, data.base.scope
    if not all(map(scope.has_variable, get_outcome_columns(spec))):
        return np.full(len(data.index), np.nan)
    values = scope.evaluate_numbers(spec.layout.outcome if spec.layout else spec.equations[0].left)
    return np.append(values, np.nan)[data.origins[data.index]]


def needs_simulation(data: ScenarioData) -> bool:
    """Whether some lag of the outcome can differ from what the table holds."""
    calls = find_outcome_lags(data.spec) if "lag" in data.spec.functions else []
    if not calls or (data.is_fitting_data and (data.baseline is None or data.frozen_lags)):
        return False
    if data.baseline is not None and not data.frozen_lags:
        return True
    is_missing = np.zeros(len(data.rows) + 1, dtype=bool)
    is_missing[data.index] = np.isnan(read_observed_outcomes(data))
    return any(is_missing[find_lag_sources(data.scope, x)[1][data.index]].any() for x in calls)


def find_baseline_rows(data: ScenarioData) -> Ints:
    """Return the index in `data.base.index` of each row of `data.index`, or -1."""
    position = np.full(len(data.base.rows) + 1, -1)
    position[data.base.index] = np.arange(len(data.base.index))
    return position[data.origins[data.index]]


class LagRecursion:
    """Runs over the rows of `data.index`. `outcome` is the column that the lags read."""

    def __init__(self, data: ScenarioData, outcome: str) -> None:
        self._data, self._outcome = data, Name(name=outcome)
        self._factors, self._calls = build_lagged_factors(data), find_outcome_lags(data.spec)
        position = np.full(len(data.rows) + 1, -1)
        position[data.index] = np.arange(len(data.index))
        self._sources = []
        for call in self._calls:
            earlier = find_lag_sources(data.scope, call)[1][data.index]
            self._sources.append(position[earlier])
        period = get_periods(data.scope, self._calls[0])[0][data.index]
        if data.rows.inside is not None:  # An outside good takes the period of its case.
            case = data.design.scope.rows.case
            by_case = np.full(case[-1] + 1, np.nan)
            by_case[case[data.inside[data.index]]] = period[data.inside[data.index]]
            period = by_case[case]
        ranks = np.unique(np.nan_to_num(period, nan=-np.inf), return_inverse=True)[1]
        order = np.argsort(ranks, kind="stable")
        self.periods: list[Ints] = np.split(
            order, np.flatnonzero(mark_run_starts(ranks[order]))[1:]
        )

    def simulate_periods(self, parameters: Floats, simulate_period: PeriodModel) -> Floats:
        """Return the correction to each row's predictor, by [draw, row]."""
        data, scope = self._data, self._data.design.scope
        values, draw_count = parameters[:, : data.design.parameters.size], len(parameters)
        slopes = [
            [np.array(list(x.evaluate(values))) if x else None for x in (factor.main, factor.total)]
            for factor in self._factors
        ]
        changes = np.zeros((2, draw_count, len(data.index)))
        lagged = np.zeros((len(self._calls), draw_count, len(data.index)))
        inside = data.inside[data.index]
        for rows in self.periods:
            tiled = self._tile_rows(scope, rows, draw_count)
            for call, sources, table in zip(self._calls, self._sources, lagged, strict=True):
                source_rows = sources[rows]
                value = np.where(
                    source_rows >= 0, table[:, source_rows], scope.evaluate_numbers(call)[rows]
                )
                tiled.override(call, value.ravel())
            for factor, factor_slopes in zip(self._factors, slopes, strict=True):
                simulated = tiled.evaluate_numbers(factor.expression).reshape(draw_count, -1)
                difference = simulated - scope.evaluate_numbers(factor.expression)[rows]
                difference = np.where(inside[rows] | np.isfinite(difference), difference, 0.0)
                if not np.isfinite(difference).all():
                    location = scope.rows.describe_rows(rows[~np.isfinite(difference).all(axis=0)])
                    message = (
                        f"the simulated `{format_expression(factor.expression)}` is undefined in "
                        f"{location}"
                    )
                    hint = "Use a transform that is defined for every outcome, such as `log1p`."
                    raise create_error("not-finite", factor.expression, message, hint)
                for change, slope in zip(changes, factor_slopes, strict=True):
                    if slope is not None:
                        change[:, rows] += slope[:, rows] * difference
            outcomes = simulate_period(rows, changes[0][:, rows], changes[1][:, rows])
            tiled = self._tile_rows(scope, rows, draw_count)
            tiled.state = data.scope.state  # A lag's argument was learned from all rows.
            tiled.override(self._outcome, outcomes.ravel())
            for call, table in zip(self._calls, lagged, strict=True):
                table[:, rows] = tiled.evaluate_numbers(bind_arguments(call)["x"]).reshape(
                    draw_count, -1
                )
        return changes[0]  # type: ignore[no-any-return]

    def iterate_feedback(self, parameters: Iterator[Floats]) -> Iterator[LagFeedback]:
        """Linearise the recursion around the observed outcomes, for each draw of `parameters`."""
        data, scope = self._data, self._data.design.scope
        rows, observed = np.arange(len(data.index)), read_observed_outcomes(data)
        derivatives = np.zeros((len(self._factors), len(self._calls), len(rows)))
        for step in (_LOG_STEP, -_LOG_STEP):
            earlier = self._tile_rows(scope, rows, 1)
            earlier.state = data.scope.state
            earlier.override(self._outcome, observed * np.exp(step))
            for lag, (call, sources) in enumerate(zip(self._calls, self._sources, strict=True)):
                later = self._tile_rows(scope, rows, 1)
                for other in self._calls:
                    later.override(other, scope.evaluate_numbers(other))
                later.override(call, earlier.evaluate_numbers(bind_arguments(call)["x"])[sources])
                for table, factor in zip(derivatives, self._factors, strict=True):
                    values = later.evaluate_numbers(factor.expression)
                    table[lag] += np.where(np.isfinite(values), values, 0.0) / (2 * step)
        cases = pd.unique(scope.rows.case[np.concatenate(self.periods)])
        for draw in parameters:
            values = draw[None, : data.design.parameters.size]
            slopes = np.array([next(x.main.evaluate(values)) for x in self._factors])
            yield LagFeedback(
                cases, np.array(self._sources), (slopes[:, None] * derivatives).sum(0)
            )

    def _tile_rows(
        self, scope: ExpressionEvaluator, rows: Ints, draw_count: int
    ) -> ExpressionEvaluator:
        """Return a scope with a copy of `rows` for each draw."""
        index = np.tile(rows, draw_count)
        starts = np.tile(mark_run_starts(scope.rows.case[rows]), draw_count)
        tiled_rows = replace(scope.rows.take_rows(index), case=np.cumsum(starts) - 1)
        tiled = ExpressionEvaluator(scope.spec, tiled_rows, scope.state)
        tiled.unfiltered, tiled.attributes = (
            (self._data.scope, self._data.index[index]),
            scope.attributes,
        )
        tiled.changes = scope.changes and scope.changes.take_rows(index)
        return tiled
