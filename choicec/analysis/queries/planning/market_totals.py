"""Future market totals for a sales model that has neither `total` nor `market_size`."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from choicec.analysis.evaluation.panel import read_labels, read_times
from choicec.analysis.queries.planning.fitted_panel import FittedPanel
from choicec.analysis.queries.planning.plans import RECENT_PERIODS
from choicec.analysis.scenarios.scenario_data import ScenarioData
from choicec.compiler.arrays import Array, Floats
from choicec.compiler.expressions.expression_evaluator import ExpressionEvaluator
from choicec.dsl.diagnostics import create_error
from choicec.dsl.ir import statements as st

NOTE = (
    f"Each market's total units are its mean over the last {RECENT_PERIODS} fitted periods, and "
    "the intervals include that rule's past errors. To make totals respond to prices, add `total`."
)


class MarketTotals:
    """A trailing mean for each market, with errors resampled from past forecast origins.

    One origin serves all markets and horizons of a draw, which keeps their dependence.
    """

    def __init__(self, fitted: FittedPanel) -> None:
        self._fitted, scope = fitted, fitted.scope
        index = np.flatnonzero(fitted.data.row_mask)
        units = scope.evaluate_numbers(fitted.spec.find_all(st.Sales)[0].outcome)
        case_totals = np.bincount(scope.rows.case[index], units[index], scope.rows.case_count)
        index = np.flatnonzero(fitted.row_mask)
        index = index[np.unique(scope.rows.case[index], return_index=True)[1]]
        keys = [fitted.panel.period[index], self._label_markets(scope)[index]]
        totals = pd.Series(case_totals[scope.rows.case[index]]).groupby(keys).mean().unstack()
        self._markets, self._totals = totals.columns, totals.to_numpy()
        self._levels = totals.rolling(RECENT_PERIODS, min_periods=1).mean().ffill().to_numpy()

    def _label_markets(self, scope: ExpressionEvaluator) -> Array:
        labels = np.full(len(scope.rows), "", dtype=object)
        for column in filter(scope.has_variable, self._fitted.market_columns):
            labels += read_labels(scope, column).to_texts().astype(str).astype(object) + "\t"
        return labels

    def get_levels(self, data: ScenarioData) -> Floats:
        """Return the expected total of each case of `data`."""
        markets = self._markets.get_indexer(pd.Index(self._label_markets(data.scope)))
        if (is_unseen := (markets < 0) & data.row_mask & data.inside).any():
            message = f"the fit has no sales for the market of {data.rows.describe_rows(is_unseen)}"
            hint = "Give the plan the column of units, whose sum is each market's total."
            raise create_error("unseen-level", None, message, hint)
        levels = np.zeros(data.rows.case_count)
        levels[data.rows.case[markets >= 0]] = self._levels[-1, markets[markets >= 0]]
        return levels

    def iterate_ratios(self, data: ScenarioData, seed: int) -> Iterator[Floats]:
        """Yield draws of each available row's market total over its expected total."""
        scope, time_column, period_count = data.scope, self._fitted.time_column, len(self._totals)
        markets = self._markets.get_indexer(pd.Index(self._label_markets(scope)))[data.index]
        horizons = np.ones(len(markets), dtype=np.int64)
        if time_column and scope.has_variable(time_column):
            times = read_times(scope, time_column, data.row_mask & data.inside)[data.index]
            horizons += np.unique(times, return_inverse=True)[1]
        origins = np.arange(RECENT_PERIODS - 1, period_count - horizons.max())
        origins = origins if len(origins) >= RECENT_PERIODS else np.arange(period_count)
        rng = np.random.default_rng([seed, 2])
        while True:
            origin = rng.choice(origins)
            totals = self._totals[(origin + horizons) % period_count, markets]
            levels = self._levels[origin, markets]
            is_known = (levels > 0) & (totals >= 0)
            yield np.divide(totals, levels, out=np.ones(len(markets)), where=is_known)
