"""What a fit lets the page edit and filter: its products, columns, periods and shelves."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from choicec.analysis.evaluation.panel import get_grouping_columns, read_labels, read_times
from choicec.analysis.queries.planning.fitted_panel import FittedPanel
from choicec.analysis.scenarios.action_checks import validate_target
from choicec.analysis.scenarios.contrasts import is_product_level
from choicec.analysis.scenarios.quantities import (
    find_price_proxies,
    get_outcome_name,
    get_units_label,
    list_quantities,
)
from choicec.analysis.scenarios.scenario_data import ScenarioData
from choicec.api.queries import QueryMixin
from choicec.compiler.data.table import normalize_name
from choicec.compiler.data.values import Dates, Labels, combine_labels, to_labels
from choicec.compiler.predictors.price_terms import find_price_column, get_role_column
from choicec.dsl.diagnostics import SpecError
from choicec.dsl.ir import statements as st
from choicec.dsl.ir.expressions import Name

_MAX_FILTER_LEVELS = 5_000
_GROUP_DRAW_BUDGET = 16_000
"""Of `split by` groups times draws, which the time of an edit is proportional to."""
_MIN_DRAWS = 200


@dataclass(frozen=True)
class Column:
    name: str
    levels: tuple[str, ...] | None
    """The values of a text column; None for numbers."""


class Catalog:
    def __init__(self, fit: QueryMixin) -> None:
        contexts = fit.get_contexts()
        draw_limit = max(_MIN_DRAWS, _GROUP_DRAW_BUDGET // len(contexts))
        is_limited = len(contexts) > 1 and draw_limit < len(next(iter(contexts.values())).posterior)
        self.draw_count = draw_limit if is_limited else None
        """The `draws` of the equivalent query; None for its default."""
        self.spec, self.contexts = fit.spec, list(fit.get_contexts(None, self.draw_count).values())
        self.panel = FittedPanel(self.contexts)
        self.product_columns = self.panel.product_columns
        price = find_price_column(self.panel.data.fitted)
        self.price_source = _find_proportional_source(self.contexts[0].baseline, price)
        """If `let` defines the price, the data column that an edit of the price scales."""
        self.columns = {column.name: column for column in self._find_editable_columns(price)}
        self.price_column, self.cost_column = (
            name if name in self.columns else None
            for name in (price, get_role_column(self.spec, "cost"))
        )
        self.shelves = {
            scenario.name.text: action.path
            for scenario in self.spec.find_all(st.Scenario)
            for action in scenario.actions
            if isinstance(action, st.Market)
        }
        """The path of each scenario's `market` table, which is its key in the saved fit."""

    def label_products(self, data: ScenarioData) -> Labels:
        """Return the product of each row of `data`. A regression may have just one."""
        if self.spec.layout:
            return data.rows.products
        if not self.product_columns:
            return Labels(np.zeros(len(data.rows), np.int64), (get_outcome_name(data.fitted),))
        return combine_labels([read_labels(data.scope, name) for name in self.product_columns])

    @cached_property
    def product_keys(self) -> dict[str, tuple[str, ...]]:
        """In a regression, each product's values of `product_columns`."""
        data = self.panel.data
        products = self.label_products(data)
        codes, first_rows = np.unique(products.codes, return_index=True)
        columns = [read_labels(data.scope, name).to_texts() for name in self.product_columns]
        return {
            products.levels[code]: tuple(column[row] for column in columns)
            for code, row in zip(codes, first_rows, strict=True)
            if code >= 0
        }

    @cached_property
    def quantities(self) -> list[str]:
        """The quantities that add over products."""
        data = self.contexts[0].baseline
        money = () if find_price_proxies(data.fitted) else ("revenue", "profit")
        return ["units", *(name for name in list_quantities(data) if name in money)]

    @cached_property
    def periods(self) -> list[str]:
        """The labels of the fitted periods, in time order."""
        panel = self.panel
        if panel.time_column is None:
            return []
        times = read_times(panel.scope, panel.time_column, panel.row_mask)[panel.row_mask]
        # By value, since a scenario compares dates and numbers, whatever their text in the file.
        value = panel.scope.evaluate_expression(Name(name=panel.time_column))
        labels = to_labels(value).to_texts()[panel.row_mask]
        return list(labels[np.unique(times, return_index=True)[1]])

    @cached_property
    def filters(self) -> dict[str, tuple[str, ...]]:
        """The levels of each column, such as the store, that separates markets in one period."""
        panel = self.panel
        names = [name.name for split in self.spec.find_all(st.Split) for name in split.columns]
        names += () if self.spec.kind == "choice" else panel.market_columns
        filters = {}
        for name in names:
            labels = read_labels(panel.scope, name)
            levels = Labels(labels.codes[panel.row_mask], labels.levels).drop_unused_levels().levels
            if name not in self.product_columns and 1 < len(levels) <= _MAX_FILTER_LEVELS:
                filters[name] = levels
        return filters

    @cached_property
    def price_ranges(self) -> pd.DataFrame:
        """The `min` and `max` of each product's fitted prices."""
        if self.price_column is None:
            return pd.DataFrame(columns=["min", "max"], dtype=float)
        data, row_mask = self.panel.data, self.panel.row_mask
        prices = pd.Series(data.scope.evaluate_numbers(Name(name=self.price_column))[row_mask])
        return prices.groupby(self.label_products(data).to_texts()[row_mask]).agg(["min", "max"])

    def to_record(self) -> dict[str, Any]:
        """Return what the page needs to build its controls."""
        data, blocks = self.panel.data, self.spec.find_all(st.Optimize)
        objectives = (
            x for block in blocks for x in block.directives if isinstance(x, st.Objective)
        )
        is_latest = self.periods and self.spec.kind != "choice"
        return {
            "columns": [vars(column) for column in self.columns.values()],
            "price_column": self.price_column,
            "quantities": self.quantities,
            "units_label": get_units_label(data.fitted),
            "has_alternatives": self.spec.layout is not None,
            "has_owners": data.owners is not None,
            "time_column": self.panel.time_column,
            "periods": self.periods,
            "default_start": self.periods[-1] if is_latest else None,
            "filters": [{"column": name, "levels": x} for name, x in self.filters.items()],
            "shelves": list(self.shelves),
            "preferred_owners": [label.text for x in objectives for label in x.alternatives],
            "optimize_blocks": [block.name.text for block in blocks],
            "interval": self.contexts[0].posterior.summariser.mass,
            "notes": self.contexts[0].notes,
        }

    def _find_editable_columns(self, price: str | None) -> list[Column]:
        spec, panel, data = self.spec, self.panel, self.contexts[0].baseline

        def list_sources(name: str | None) -> list[str]:
            return spec.find_source_columns(Name(name=name)) if name else []

        prices = list_sources(price)
        costs = list_sources(get_role_column(spec, "cost"))
        parts = (part for equation in spec.find_all(st.Equation) for part in equation.parts)
        predictors = [name for part in parts for name in spec.find_source_columns(part)]
        available = [x for s in spec.find_all(st.Available) for x in spec.find_source_columns(s)]
        keys = [*get_grouping_columns(spec), *self.product_columns, *panel.time_columns]
        keys += self.filters
        excluded = set(map(normalize_name, keys))
        # These describe products even where all products have the same value.
        attributes = {*prices, *costs, *(() if data.rows.pattern else available)}
        columns = []
        for name in dict.fromkeys([*prices, *predictors, *available, *costs]):
            if normalize_name(name) in excluded or not _is_assignable(data, name):
                continue
            value = panel.scope.evaluate_expression(Name(name=name))
            is_attribute = not spec.layout or name in attributes or is_product_level(data, name)
            if is_attribute and not isinstance(value, Dates):
                columns.append(Column(name, value.levels if isinstance(value, Labels) else None))
        if price is None or self.price_source is None:
            return columns
        # A price with only one editable source, such as `revenue / units`, replaces it.
        has_one_source = sum(column.name in prices for column in columns) == 1
        redundant_name = self.price_source if has_one_source else None
        return [Column(price, None), *(x for x in columns if x.name != redundant_name)]


def _find_proportional_source(data: ScenarioData, name: str | None) -> str | None:
    """Return the first assignable column to which the `let` variable `name` is proportional."""
    if name is None or name not in data.spec.lets:
        return None
    node = Name(name=name)
    expected = 2 * data.scope.evaluate_numbers(node)[data.index]
    for source in data.spec.find_source_columns(node):
        if not _is_assignable(data, source):
            continue
        values = data.scope.evaluate_expression(column := Name(name=source))
        if isinstance(values, Labels | Dates):
            continue
        doubled = data.derive_scenario().assign_column(column, 2 * values, data.inside)
        actual = doubled.scope.evaluate_numbers(node)[data.index]
        is_proportional = np.isclose(actual, expected, atol=0, equal_nan=True)
        if is_proportional[data.inside[data.index]].all():
            return source
    return None


def _is_assignable(data: ScenarioData, name: str) -> bool:
    try:
        validate_target(data, Name(name=name), data.inside)
    except SpecError:
        return False
    return True
