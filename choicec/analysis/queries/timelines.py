"""Actual and counterfactual units, period by period."""

import numpy as np
import pandas as pd

from choicec.analysis.analysis_context import AnalysisContext
from choicec.analysis.evaluation.predictive_checks import get_observed_outcomes
from choicec.analysis.prediction.projection import Projection
from choicec.analysis.scenarios import contrasts
from choicec.analysis.scenarios.scenario_data import ScenarioData
from choicec.compiler.data.values import Dates
from choicec.dsl.ir.expressions import Name

_TIME_COLUMN_NAMES = ("week", "date", "day", "month", "period", "quarter", "year", "time")


def find_time_column(data: ScenarioData) -> str | None:
    """Return a date column that the model reads, or else one with a name like `week`, or None."""
    table = data.fitted.scope.rows.table
    names = [*data.rows.keys, *table.read_values, *table.read_labels]
    date_columns = [name for name, value in table.read_values.items() if isinstance(value, Dates)]
    name_matches = [
        name
        for word in _TIME_COLUMN_NAMES
        for name in names
        if name.casefold() in (word, f"{word}s", f"{word}_id")
    ]
    return next(iter(date_columns + name_matches), None)


def compute_timeline(
    context: AnalysisContext, scenario: str, by: str, of: str | None
) -> pd.DataFrame:
    """Return actual, baseline and `scenario` units for each level of `by`.

    `of` selects an alternative, nest or owner; None selects all products.
    """
    baseline = context.baseline
    baseline.scope.evaluate_labels(Name(name=by))
    periods = contrasts.list_breakdown_levels(baseline, by)

    def get_group_codes(data: ScenarioData) -> np.ndarray:
        row_mask = (data.inside if of is None else data.select_rows(of))[data.index]
        return np.where(row_mask, contrasts.get_breakdown_codes(data, by, periods), -1)

    sides = (
        Projection(data, context.posterior)
        for data in (baseline, context.get_scenario_data(scenario))
    )
    before, after = (
        p.compute_group_totals(get_group_codes(p.data), len(periods), [p.get_unit_values("units")])[
            :, 0
        ]
        for p in sides
    )
    actual = np.full(len(periods), np.nan)
    if baseline.is_fitting_data:
        units = get_observed_outcomes(baseline.fitted) * baseline.fitted.scope.weights
        actual = np.bincount(get_group_codes(baseline) + 1, units, len(periods) + 1)[1:].astype(
            float
        )
    columns = {"actual": actual, "baseline": context.posterior.summariser.compute_estimate(before)}
    return pd.DataFrame(
        columns | context.posterior.summariser.build_columns(after, "scenario"),
        pd.Index(periods, name=by),
    )
