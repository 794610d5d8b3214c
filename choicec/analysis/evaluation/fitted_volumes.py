"""Actual against fitted volume, by product and period, in the fitted rows."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from choicec.analysis.evaluation import panel as panels
from choicec.analysis.evaluation.predictive_checks import get_observed_outcomes
from choicec.analysis.evaluation.row_forecasts import compute_mean_units
from choicec.analysis.evaluation.scoring import get_scored_rows
from choicec.analysis.prediction.projection import Posterior, Projection
from choicec.analysis.scenarios.scenario_data import ScenarioData
from choicec.storage.fit_context import FittedModel

_DRAW_COUNT = 200


def compute_fitted_volumes(fits: Sequence[FittedModel]) -> pd.DataFrame:
    """Return weighted sums of the outcome, `actual`, and of `predict`'s means, `fitted`.

    The index is the product and then, if there is a time column, the period in time order.
    """
    selection = fits[0].design.selection
    scope, row_mask = selection.scope, get_scored_rows(selection)
    columns = panels.get_spec_columns(scope)
    time_column = panels.find_time_column(scope, row_mask, columns)
    panel = panels.Panel.from_scope(scope, row_mask, time_column, columns)
    product_column = panels.find_product_column(scope, panel.series_columns)
    product_column = product_column or next(iter(panel.series_columns), None)
    index = np.concatenate([fit.design.index for fit in fits])
    actual = np.concatenate([get_observed_outcomes(fit.design) for fit in fits])
    projections = (
        Projection(
            ScenarioData.from_design(fit.design), Posterior.from_fit(fit, _DRAW_COUNT), False
        )
        for fit in fits
    )
    fitted = np.concatenate(list(map(compute_mean_units, projections)))
    rows = pd.DataFrame({"actual": actual, "fitted": fitted}).mul(selection.weights[index], axis=0)
    keys = [product_column or "product", *([time_column] if time_column else [])]
    labels = [
        panels.read_labels(scope, column).to_texts()[index]
        if column
        else np.full(len(index), "all")
        for column in (product_column, time_column)
    ]
    order = np.argsort(panel.period[index], kind="stable")
    rows = rows.set_index(pd.MultiIndex.from_arrays(labels[: len(keys)], names=keys))
    volumes: pd.DataFrame = rows.iloc[order[row_mask[index][order]]].groupby(keys, sort=False).sum()
    return volumes


def summarize_products(volumes: pd.DataFrame) -> pd.DataFrame:
    """Return each product's totals, `bias` and `wmape` over periods, the largest first."""
    errors = volumes.assign(
        volume=volumes["actual"].abs(), error=(volumes["fitted"] - volumes["actual"]).abs()
    )
    totals = errors.groupby(level=0).sum().sort_values("volume", ascending=False, kind="stable")
    volume = totals["volume"].where(totals["volume"] > 0)
    table = totals[["actual", "fitted"]].assign(bias=(totals["fitted"] - totals["actual"]) / volume)
    return table.assign(wmape=totals["error"] / volume) if volumes.index.nlevels > 1 else table
