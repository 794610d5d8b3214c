"""The id columns and periods along which a fit's residuals may be dependent."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from choicec.compiler.arrays import Ints
from choicec.compiler.clustering.cluster_keys import ClusterKey, intersect_codes, is_nested
from choicec.compiler.data.values import Dates, Labels, coerce_dates, compact_codes
from choicec.compiler.expressions.expression_evaluator import ExpressionEvaluator
from choicec.compiler.prediction.series_keys import (
    ALTERNATIVE,
    SeriesKey,
    find_series_keys,
    label_rows,
)
from choicec.compiler.prediction.variance_components import Panel
from choicec.dsl.ir.expressions import Name

if TYPE_CHECKING:
    from choicec.compiler.design import Design

_MAX_ID_COLUMNS = 3


@dataclass(frozen=True)
class PanelLayout:
    keys: list[SeriesKey]
    time_columns: tuple[str, ...]
    fitted: Panel

    @classmethod
    def from_fit(
        cls, design: Design, cluster_keys: Sequence[ClusterKey], time_key: ClusterKey | None
    ) -> PanelLayout:
        scope, row_count = design.scope, len(design.index)
        time_key = next((key for key in cluster_keys if key.block_length), time_key)
        periods = time_key.levels if time_key else np.zeros(row_count, dtype=np.int64)
        named: list[SeriesKey] = [(Name(name=name),) for name in scope.rows.keys]
        series = [key for key in reversed(find_series_keys(design)) if len(key) == 1]
        named = [(ALTERNATIVE,), *named] if design.spec.layout else []
        named += series
        candidates: list[tuple[SeriesKey, Ints]] = [
            (key, labels.codes) for key in named if (labels := label_rows(scope, key))
        ]
        candidates += [
            (tuple(Name(name=name) for name in key.columns), key.levels)
            for key in cluster_keys
            if not key.block_length and len(key.columns) == 1
        ]
        keys, ids = list[SeriesKey](), list[Ints]()
        for key, codes in candidates:
            is_period = is_nested(periods, codes) or codes.max() + 1 == row_count
            is_repeat = any(is_nested(codes, other) and is_nested(other, codes) for other in ids)
            if not (is_period or is_repeat) and len(ids) < _MAX_ID_COLUMNS:
                keys.append(key)
                ids.append(codes)
        if time_key is None:
            return cls(keys, (), _order_by_row(ids, row_count))
        return cls(keys, time_key.columns, Panel(ids, periods))

    def build_panel(self, scope: ExpressionEvaluator) -> Panel:
        """Return the panel of new rows. An id column that they lack has one level."""
        periods = np.zeros(len(scope.rows), dtype=np.int64)
        ids = [x.codes if (x := label_rows(scope, key)) else periods for key in self.keys]
        if not (self.time_columns and all(map(scope.has_variable, self.time_columns))):
            return _order_by_row(ids or [periods] * bool(self.time_columns), len(periods))
        for name in self.time_columns:
            periods = intersect_codes(periods, _rank_periods(scope, name))
        return Panel(ids, periods)


def _order_by_row(ids: list[Ints], row_count: int) -> Panel:
    """With no time column, a row's period is the number of earlier rows with the same ids."""
    panel = Panel(ids, np.zeros(row_count, dtype=np.int64))
    if not ids:
        return panel
    groups = panel.group_rows(range(len(ids)))
    return Panel(ids, np.asarray(pd.Series(groups).groupby(groups).cumcount(), np.int64))


def select_rows(panel: Panel, rows: Ints) -> Panel:
    return Panel(
        [compact_codes(codes[rows])[0] for codes in panel.ids],
        compact_codes(panel.periods[rows])[0],
    )


def select_cases(panel: Panel, case_starts: Ints) -> Panel:
    """Return a row for each case. The first id column, the alternative, gets one level."""
    cases = select_rows(panel, case_starts)
    return Panel([np.zeros_like(cases.periods), *cases.ids[1:]], cases.periods)


def _rank_periods(scope: ExpressionEvaluator, column: str) -> Ints:
    value = coerce_dates(scope.evaluate_expression(Name(name=column)))
    numbers = value.days if isinstance(value, Dates) else value
    codes = numbers.codes if isinstance(numbers, Labels) else pd.factorize(numbers, sort=True)[0]
    return compact_codes(codes + 1)[0]
