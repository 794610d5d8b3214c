"""Completes a plan with the series, rivals and columns that it omits."""

from collections.abc import Sequence
from difflib import get_close_matches
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd

from choicec.analysis.dependencies import find_demand_inputs, find_inputs
from choicec.analysis.evaluation import targets
from choicec.analysis.queries.planning.fitted_panel import FittedPanel
from choicec.analysis.scenarios.derived_table import ColumnReader, DerivedTable
from choicec.analysis.scenarios.quantities import get_outcome_name
from choicec.compiler.arrays import Bools, Floats, Ints
from choicec.compiler.data.rows import select_values
from choicec.compiler.data.table import Table, normalize_name
from choicec.compiler.data.values import Labels, Value, is_missing, take_rows, to_labels
from choicec.dsl.diagnostics import create_error, format_list
from choicec.dsl.ir import statements as st
from choicec.dsl.ir.expressions import Name

RECENT_PERIODS = 13
_ACTIVE_PERIODS = 4
_PLAN_ROW, _FITTED_ROW, _PERIOD, _IS_AVAILABLE, _VALUE = range(5)
"""Keys of the working frames. They are integers, so that no column's name collides with them."""
_GROUP_WORDS = ("zone", "region", "district", "cluster", "chain", "banner", "tier", "brand")
_ANNOTATION_WORDS = (
    *("note", "notes", "comment", "comments", "description", "campaign", "event", "phase"),
    *("plan", "scenario", "version", "month", "quarter", "period", "season", "date"),
)

type _Rule = Literal["median", "mode", "last"]


class CompletedPlan:
    """`table` has the rows of the plan, followed by any rows of the products that it omits."""

    def __init__(self, fitted: FittedPanel, plan: Table, extra_columns: Sequence[str]) -> None:
        """`extra_columns` are carried forward although the spec may not name them."""
        self._fitted, self._source = fitted, fitted.selection.scope.rows.table
        self._plan = plan = plan.conform_to(self._source)
        if not len(plan):
            raise create_error("no-data", None, "the plan has no rows", "Check the file.")
        self._time_columns = self._find_columns(sorted(fitted.time_columns))
        self._require_times()
        self._validate_spelling(extra_columns)
        self._market_keys = self._find_columns(fitted.market_columns)
        self._product_keys = self._find_columns(fitted.product_columns)
        series_keys = self._find_columns(fitted.panel.series_columns)
        self._keys = list(dict.fromkeys([*self._product_keys, *self._market_keys, *series_keys]))
        self._notes: list[str] = []
        self._carried_columns: dict[str, _Rule] = {}
        self._is_expanded = False
        planned = self._expand_series()
        self._rows = pd.concat([planned, self._build_rival_rows(planned)], ignore_index=True)
        self.plan_rows: Ints = self._rows[_PLAN_ROW].to_numpy()
        self.is_planned: Bools = np.arange(len(self._rows)) < len(planned)
        excluded = {*self._time_columns, *self._find_uncarried_weights()}
        names = [
            x for x in self._find_columns([*fitted.columns, *extra_columns]) if x not in excluded
        ]
        readers = {plan.find_column(name) or name: self._create_reader(name) for name in names}
        self.table = DerivedTable(plan, self.plan_rows, readers)

    def describe_completion(self) -> list[str]:
        """Return notes on the rows added, and on the omitted columns that have been read."""
        window = f"last {RECENT_PERIODS} fitted periods" if self._time_columns else "fitted rows"
        rules = {
            "median": f"median over its {window}",
            "mode": f"most frequent value in its {window}",
            "last": "last fitted value",
        }
        notes = [*self._notes]
        for key, rule in rules.items():
            names = sorted(name for name, x in self._carried_columns.items() if x == key)
            if names:
                notes.append(f"Carried forward as each series' {rule}: {format_list(names, 20)}.")
        return notes

    def _find_uncarried_weights(self) -> list[str]:
        """Return the columns that only weight rows, unless they are a series' fixed frequency."""
        fitted, spec = self._fitted, self._fitted.spec
        inputs = find_demand_inputs(spec)
        return [
            name
            for name in self._find_columns(
                spec.find_source_columns(spec.weights) if spec.weights else []
            )
            if normalize_name(name) not in inputs
            and not (fitted.has_frequency_weights and self._is_determined_by(name, self._keys))
        ]

    def _require_times(self) -> None:
        inputs = find_demand_inputs(self._fitted.spec)
        for name in self._time_columns:
            if normalize_name(name) in inputs and not self._plan.find_column(name):
                message = f"the plan has no column `{name}`, and time is not carried forward"
                raise create_error("unknown-column", None, message, f"Add each row's `{name}`.")

    def _validate_spelling(self, extra_columns: Sequence[str]) -> None:
        """Raise if an unknown column of the plan resembles one that would be carried forward."""
        spec, plan = self._fitted.spec, self._plan
        valid_names = set(
            map(normalize_name, [*self._source.names, *spec.column_names, *extra_columns])
        )
        names = self._find_columns(sorted(spec.column_names))
        omitted = [normalize_name(name) for name in names if not plan.find_column(name)]
        for column in (x for x in plan.names if normalize_name(x) not in valid_names):
            for name in get_close_matches(normalize_name(column), omitted, n=1, cutoff=0.8):
                message = f"the plan has `{column}`, which the model does not read, and no `{name}`"
                hint = f"Rename it, or remove it to carry `{name}` forward."
                raise create_error("unknown-column", None, message, hint)

    def _find_columns(self, names: Sequence[str]) -> list[str]:
        """Return the columns of the fitted table behind `names`, which may be `let`s."""
        sources = (
            x for name in names for x in self._fitted.spec.find_source_columns(Name(name=name))
        )
        return list(dict.fromkeys(filter(None, map(self._source.find_column, sources))))

    @cached_property
    def _history(self) -> pd.DataFrame:
        """The kept rows before any holdout, in time order, with the codes of their keys."""
        fitted, selection = self._fitted, self._fitted.selection
        row_mask = selection.row_mask & ~selection.holdout_mask
        index = np.flatnonzero(
            row_mask & fitted.data.inside if fitted.spec.find_first(st.MarketSize) else row_mask
        )
        index = index[np.argsort(fitted.panel.period[index], kind="stable")]
        table_rows = selection.scope.rows.source[index]
        columns = {
            _FITTED_ROW: table_rows,
            _PERIOD: fitted.panel.period[index],
            _IS_AVAILABLE: selection.availability[index] != 0,
        }
        return pd.DataFrame(columns | {x: self._read_codes(x)[table_rows] for x in self._keys})

    @cached_property
    def _active_series(self) -> pd.DataFrame:
        """The last row of each series that was on offer in one of the last fitted periods."""
        history = self._history[self._history[_IS_AVAILABLE]]
        recent = history[history[_PERIOD] > history[_PERIOD].max() - _ACTIVE_PERIODS]
        series: pd.DataFrame = recent.drop_duplicates(self._keys, keep="last")
        return series.loc[:, [_FITTED_ROW, *self._keys]]

    def _read_codes(self, name: str) -> Ints:
        return self._source.get_labels(name, None).codes

    def _read_plan_codes(self, name: str) -> Ints:
        """Return the plan's column `name` in the fitted codes, extended to new labels."""
        labels = self._plan.get_labels(str(self._plan.find_column(name)), None)
        levels = self._source.get_labels(name, None).levels
        return labels.recode_to_levels(tuple(dict.fromkeys([*levels, *labels.levels])))

    def _is_determined_by(self, name: str, keys: Sequence[str | int]) -> bool:
        """Return whether the fitted column `name` is constant within each combination of `keys`."""
        rows, table_rows = self._history[[*keys]].copy(), self._history[_FITTED_ROW].to_numpy()
        rows[_VALUE] = 0
        group_count = len(rows.drop_duplicates())
        rows[_VALUE] = to_labels(self._source.get_values(name, None)).codes[table_rows]
        return len(rows.drop_duplicates()) == group_count

    def _expand_series(self) -> pd.DataFrame:
        """Repeat each row of the plan for every active series, if it omits a key of the spec."""
        plan, fitted = self._plan, self._fitted
        provided = [name for name in self._keys if plan.find_column(name)]
        rows = pd.DataFrame(
            {_PLAN_ROW: np.arange(len(plan))} | {x: self._read_plan_codes(x) for x in provided}
        )
        named = set(self._find_columns(sorted(fitted.spec.column_names)))
        omitted = [name for name in self._keys if name not in provided and name in named]
        self._keys = [name for name in self._keys if name in provided or name in omitted]
        self._market_keys = [name for name in self._market_keys if name in self._keys]
        if not omitted:
            return rows
        series, self._is_expanded = self._active_series.copy(), True
        hint = f"Add {format_list(omitted)} to the plan."
        for column in plan.names:  # A plan by brand or region selects the series within each.
            name = self._source.find_column(column)
            if name in (*self._keys, *self._time_columns):
                continue
            is_text = isinstance(plan.get_values(column, None), Labels)
            if name is None and _may_select_series(plan, column):
                message = f"the fit holds no column `{column}`, so it cannot select series by it"
                raise create_error("unknown-column", None, message, f"{hint} Or remove `{column}`.")
            if name is None or not (is_text or self._is_numeric_selector(name, named)):
                continue
            if self._is_determined_by(name, self._keys):
                rows[name] = self._read_plan_codes(name)
                series[name] = self._read_codes(name)[series[_FITTED_ROW]]
                provided.append(name)
        rows = _join_rows(rows, series, provided)
        if len(unmatched := np.setdiff1d(np.arange(len(plan)), rows[_PLAN_ROW])):
            message = (
                f"no recently fitted series matches the plan's {plan.describe_rows(unmatched)}"
            )
            raise create_error("unseen-level", None, message, hint)
        is_repeated = (
            self._add_times(rows[[_PLAN_ROW, *self._keys]]).drop(columns=_PLAN_ROW).duplicated()
        )
        if is_repeated.any():
            location = plan.describe_rows(rows[_PLAN_ROW][is_repeated].to_numpy())
            message = f"the plan repeats a series and period in {location}"
            raise create_error("duplicate-row", None, message, hint)
        self._notes.append(
            f"The plan omits {format_list(omitted)}, so each row applies to every series that was "
            f"on offer in the last {_ACTIVE_PERIODS} fitted periods."
        )
        return rows[[_PLAN_ROW, *self._keys]]

    def _is_numeric_selector(self, name: str, named: set[str]) -> bool:
        """Return whether `name` is a code, such as a zone: not in `named`, with no new value."""
        level_count = 0 if name in named else len(self._source.get_labels(name, None).levels)
        return level_count > 0 and bool((self._read_plan_codes(name) < level_count).all())

    def _add_times(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Return `rows` with the codes of the plan's columns that tell its periods apart."""
        layout = self._fitted.spec.layout
        per_columns = self._find_columns([name.name for name in layout.per] if layout else [])
        columns = (x for x in (*self._time_columns, *per_columns) if x not in self._keys)
        names = filter(None, map(self._plan.find_column, columns))
        codes = {x: self._plan.get_labels(x, None).codes[rows[_PLAN_ROW]] for x in names}
        return rows.assign(**codes)

    def _build_rival_rows(self, planned: pd.DataFrame) -> pd.DataFrame:
        """Return rows, in each planned market, for the active products that it omits."""
        keys = self._product_keys
        if not (self._fitted.has_rivals and keys):
            return planned.iloc[:0]
        provided = self._add_times(planned)
        other_keys = [name for name in self._keys if name not in keys]
        market_columns = list(provided.drop(columns=[_PLAN_ROW, *keys]).columns)
        markets = provided.drop_duplicates(market_columns) if market_columns else provided.head(1)
        rows = _join_rows(markets.drop(columns=keys), self._active_series, other_keys)
        rows = rows[~_has_match(rows, provided, [*market_columns, *keys])]
        is_named = _has_match(rows, provided, keys)
        if is_named.any() and not self._is_expanded and self._has_absent_rows():
            self._notes.append(
                f"As in the fitted data, {self._format_products(rows[is_named])} are not on offer "
                "where they have no row."
            )
            rows = rows[~is_named]
        if len(rows):
            self._notes.append(
                f"The plan omits {self._format_products(rows)} in some or all periods. There they "
                "stay on offer as rivals, and are not in the totals."
            )
        return rows[list(planned.columns)]

    def _format_products(self, rows: pd.DataFrame) -> str:
        name = self._product_keys[0]
        levels = self._source.get_labels(name, None).levels
        return format_list(levels[code] for code in np.unique(rows[name]))

    def _has_absent_rows(self) -> bool:
        """Return whether some series lacks a row in one of its market's last fitted periods."""
        history = self._history
        recent = history[history[_PERIOD] > history[_PERIOD].max() - RECENT_PERIODS]
        other_keys = [name for name in self._keys if name not in self._product_keys]
        series_counts, market_counts = (
            recent.groupby(keys or np.zeros(len(recent)))[_PERIOD].transform("nunique")
            for keys in (self._keys, other_keys)
        )
        return bool((series_counts < market_counts).any())

    def _create_reader(self, name: str) -> ColumnReader:
        """Return the reader of the completed column `name`."""
        spec, plan, source = self._fitted.spec, self._plan, self._source
        outcome = Name(name=get_outcome_name(self._fitted.designs[0]))
        is_outcome = name in self._find_columns([outcome.name])
        is_masked = is_outcome and normalize_name(name) in targets.get_outcome_columns(spec)

        def read_column(as_text: bool) -> Value:
            def read(table: Table, column: str) -> Value:
                return (table.get_labels if as_text else table.get_values)(column, None)

            if is_masked and targets.find_outcome_lags(spec):  # Lags then read the forecast.
                return take_rows(read(source, name), np.full(len(self._rows), -1))
            if not (column := plan.find_column(name)):
                return take_rows(read(source, name), self._find_carried_rows(name, not is_masked))
            provided = take_rows(read(plan, column), self.plan_rows)
            if self.is_planned.all() or self._is_determined_by(name, [_PERIOD, *self._market_keys]):
                return provided
            carried = take_rows(read(source, name), self._find_carried_rows(name, not is_masked))
            return select_values(
                [carried, provided], self.is_planned * 1, np.arange(len(self._rows)), None
            )

        return read_column

    def _find_carried_rows(self, name: str, is_reported: bool) -> Ints:
        """Return, for each completed row, the fitted row whose `name` it takes, or -1.

        A predictor takes its recent median or mode, so that a promotion in the last period does not
        run on. A new series takes only values that one of its keys determines.
        """
        spec, history, keys = self._fitted.spec, self._history, self._keys
        value = take_rows(self._source.get_values(name, None), history[_FITTED_ROW].to_numpy())
        predictors = [part for equation in spec.find_all(st.Equation) for part in equation.parts]
        is_predictor = normalize_name(name) in find_inputs(spec, predictors) - find_inputs(
            spec, spec.find_all(st.Available)
        )
        candidates = history[~is_missing(value)]
        rule: _Rule = "last"
        if is_predictor and isinstance(value, np.ndarray | Labels) and name not in keys:
            rule = "mode" if isinstance(value, Labels) else "median"
            candidates = pd.concat([candidates, _select_typical_rows(history, value, keys)])
        if is_reported and name not in keys:
            self._carried_columns[name] = rule
        result = self._look_up_last(candidates, keys)
        for key in keys if (result < 0).any() else ():
            if self._is_determined_by(name, [key]):
                result = np.where(result < 0, self._look_up_last(candidates, [key]), result)
        return result

    def _look_up_last(self, candidates: pd.DataFrame, keys: list[str]) -> Ints:
        """Return, for each completed row, the last of `candidates` with the same `keys`, or -1."""
        if not keys:
            return np.full(len(self._rows), np.append(-1, candidates[_FITTED_ROW])[-1])
        last_rows = candidates.drop_duplicates(keys, keep="last")
        matches = self._rows[keys].merge(last_rows, on=keys, how="left")
        return matches[_FITTED_ROW].fillna(-1).to_numpy(np.int64)


def _join_rows(left: pd.DataFrame, right: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    return left.merge(right, on=keys) if keys else left.merge(right, how="cross")


def _has_match(left: pd.DataFrame, right: pd.DataFrame, keys: list[str]) -> Bools:
    return pd.MultiIndex.from_frame(left[keys]).isin(pd.MultiIndex.from_frame(right[keys]))


def _may_select_series(plan: Table, column: str) -> bool:
    """Return whether `column` looks like a group of series, and not like a comment or a measure."""
    words, value = normalize_name(column).split("_"), plan.get_values(column, None)
    if not isinstance(value, Labels):
        return words[0] in _GROUP_WORDS and words[1:] in ([], ["id"], ["code"])
    return words[-1] not in _ANNOTATION_WORDS and not is_missing(value).any()


def _select_typical_rows(
    history: pd.DataFrame, value: Floats | Labels, keys: list[str]
) -> pd.DataFrame:
    """Return each series' recent available row of `history` with the lower median of `value`, or
    with its most frequent label.
    """
    rows: pd.DataFrame = history.copy()
    groups: list[str | int] = [*keys] or [_IS_AVAILABLE]
    rows[_VALUE] = value.codes if isinstance(value, Labels) else value
    rows = rows[rows[_IS_AVAILABLE] & ~is_missing(value)]
    rows = rows[rows[_PERIOD] > rows.groupby(groups)[_PERIOD].transform("max") - RECENT_PERIODS]
    if isinstance(value, Labels):
        counts = rows.groupby([*groups, _VALUE])[_PERIOD].transform("size")
        return rows.iloc[np.argsort(counts, kind="stable")].drop_duplicates(groups, keep="last")
    rows = rows.iloc[np.argsort(rows[_VALUE], kind="stable")]
    series = rows.groupby(groups)
    medians: pd.DataFrame = rows[series.cumcount() == (series[_PERIOD].transform("size") - 1) // 2]
    return medians
