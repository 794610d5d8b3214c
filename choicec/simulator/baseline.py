"""The rows of a `View` before any edit, with their cached sums, and scenarios applied to them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np
import pandas as pd

from choicec.analysis.analysis_context import AnalysisContext
from choicec.analysis.filtered_contexts import filter_cases, parse_condition
from choicec.analysis.posterior import Posterior
from choicec.analysis.prediction.projection import Projection
from choicec.analysis.scenarios.actions import apply_scenario
from choicec.analysis.scenarios.scenario_data import ScenarioData
from choicec.compiler.arrays import Floats
from choicec.compiler.data.values import Labels, sort_levels
from choicec.dsl.ir import statements as st
from choicec.dsl.ir.expressions import Name
from choicec.simulator.actions import Changes, create_input_error, format_actions, format_condition
from choicec.simulator.catalog import Catalog
from choicec.simulator.state import View


@dataclass(frozen=True)
class _ProductSums:
    products: list[str]
    draws: Floats
    """By [draw, quantity, product]."""


@dataclass
class Group:
    """One `split by` group, or the whole fit."""

    context: AnalysisContext
    posterior: Posterior
    filtered: ScenarioData
    """The fitted rows in the view."""
    data: ScenarioData
    """The same, with the products of the view's shelf."""
    input_products: set[str]
    """The products whose edits can change this group's units."""
    sums: dict[int | None, _ProductSums] = field(default_factory=dict)
    """The sums of `data`, by the limit on draws."""


class Baseline:
    def __init__(self, catalog: Catalog, view: View) -> None:
        self.catalog, self.view = catalog, view
        text = format_condition(catalog, view)
        condition = parse_condition(catalog.contexts[0], text) if text else None
        shelf = self._parse_actions(Changes())
        self.groups: list[Group] = []
        for context, posterior in zip(catalog.contexts, catalog.panel.posteriors, strict=True):
            filtered = filter_cases(context.baseline, condition) if condition else context.baseline
            if filtered is not None:
                data = _apply_actions(context, filtered, shelf)
                products = catalog.label_products(data).drop_unused_levels().levels
                self.groups.append(Group(context, posterior, filtered, data, set(products)))
        if not self.groups:
            raise create_input_error("no fitted row matches these filters", "Widen the period.")
        self.datasets = [group.data for group in self.groups]
        rows = tabulate_rows(catalog, self.datasets, catalog.columns)
        self.values = _summarize_columns(catalog, rows)
        """By product, each editable column's mean or, for text, its last value."""
        self.products = list(self.values.index)
        self.owners = _get_owners(catalog, self.datasets)
        self.price_summary = summarize_prices(catalog, self.datasets)
        self.apply_changes = lru_cache(maxsize=1)(self._apply_changes)

    def validate_changes(self, changes: Changes) -> None:
        """Raise if the model cannot predict the data after `changes`."""
        for group, data in zip(self.groups, self.apply_changes(changes), strict=True):
            if data is not group.data:
                Projection(data, group.posterior)

    def _apply_changes(self, changes: Changes) -> list[ScenarioData]:
        """Return each group's data after `changes`. An unaffected group keeps its own object."""
        products = changes.products | {addition.like for addition in changes.added}
        scenario = self._parse_actions(changes)
        return [
            group.data
            if products.isdisjoint(group.input_products)
            else _apply_actions(group.context, group.filtered, scenario)
            for group in self.groups
        ]

    def compute_sums(
        self, datasets: Sequence[ScenarioData], products: list[str], max_draws: int | None = None
    ) -> Floats:
        """Return the sums over all groups' `datasets`, by [draw, quantity, product].

        The outside good follows `products`.
        """
        indexes, parts = {name: index for index, name in enumerate(products)}, []
        for group, data in zip(self.groups, datasets, strict=True):
            sums = group.sums.get(max_draws) if data is group.data else None
            if sums is None:
                posterior = group.posterior.thin_draws(max_draws or len(group.posterior))
                sums = _compute_product_sums(self.catalog, data, posterior)
            if data is group.data:
                group.sums[max_draws] = sums
            parts.append(sums)
        total = np.zeros((*parts[0].draws.shape[:2], len(products) + 1))
        for part in parts:
            total[:, :, [indexes.get(name, -1) for name in part.products]] += part.draws
        return total

    def _parse_actions(self, changes: Changes) -> st.Scenario | None:
        if not (actions := format_actions(self.catalog, self.view, changes)):
            return None
        text = "\n".join(["scenario _ {", *actions, "}"])
        return self.catalog.contexts[0].parse_inline_statements(text).find_all(st.Scenario)[0]


def tabulate_rows(
    catalog: Catalog, datasets: Iterable[ScenarioData], columns: Iterable[str]
) -> pd.DataFrame:
    """Return `columns` in the available rows of `datasets`, indexed by product."""
    frames = []
    for data in datasets:
        index = data.index[data.inside[data.index]]
        values = {name: data.scope.evaluate_expression(Name(name=name)) for name in columns}
        cells = {
            name: (x.to_texts() if isinstance(x, Labels) else np.asarray(x))[index]
            for name, x in values.items()
        }
        products = catalog.label_products(data).to_texts()[index]
        frames.append(pd.DataFrame(cells, pd.Index(products, dtype=object)))
    return pd.concat(frames)


def summarize_prices(catalog: Catalog, datasets: Iterable[ScenarioData]) -> pd.DataFrame:
    """Return the `mean`, `min` and `max` of each available product's price."""
    if (price := catalog.price_column) is None:
        return pd.DataFrame(columns=["mean", "min", "max"], dtype=float)
    prices = tabulate_rows(catalog, datasets, [price])[price]
    return prices.groupby(level=0).agg(["mean", "min", "max"])


def _apply_actions(
    context: AnalysisContext, data: ScenarioData, scenario: st.Scenario | None
) -> ScenarioData:
    return apply_scenario(data, scenario, context.market_tables).data if scenario else data


def _compute_product_sums(
    catalog: Catalog, data: ScenarioData, posterior: Posterior
) -> _ProductSums:
    labels = catalog.label_products(data)
    products = Labels(labels.codes[data.index], labels.levels).drop_unused_levels()
    draws = Projection(data, posterior).compute_group_totals(
        products.codes, len(products.levels), catalog.quantities
    )
    return _ProductSums(list(products.levels), draws)


def _summarize_columns(catalog: Catalog, rows: pd.DataFrame) -> pd.DataFrame:
    by_product = rows.groupby(level=0)
    columns = {
        name: by_product[name].mean() if column.levels is None else by_product[name].last()
        for name, column in catalog.columns.items()
    }
    return pd.DataFrame(columns, pd.Index(sort_levels(rows.index.dropna().unique()), dtype=object))


def _get_owners(catalog: Catalog, datasets: Iterable[ScenarioData]) -> dict[str, str | None]:
    """Return the owner in each product's last row; nothing without an `owner` role."""
    owners: dict[str, str | None] = {}
    for data in datasets:
        if data.owners:
            index = data.index[data.inside[data.index]]
            products = catalog.label_products(data).to_texts()[index]
            owners |= zip(products, data.owners.to_texts()[index], strict=True)
    return owners
