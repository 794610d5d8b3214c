"""The candidate spec for scanner data: quantities and prices of series over time.

It is a log-log regression in the manner of SCAN*PRO.
benchmarks/accuracy/forecast_accuracy.py measures it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count

import numpy as np
import pandas as pd

from choicec.api.starter.candidate import CandidateSpec, Driver, format_names
from choicec.api.starter.columns import ColumnRoles, has_word
from choicec.api.starter.layouts import (
    MAX_UNPOOLED_LEVELS,
    describe_outcome,
    format_log_term,
    format_roles,
)
from choicec.api.starter.seasons import Calendar, find_calendar, find_seasonal_terms
from choicec.compiler.data.identifier_columns import has_product_name
from choicec.compiler.data.table import normalize_name
from choicec.compiler.data.values import combine_labels, is_constant_within_groups
from choicec.dsl.ir.printing import quote_name

_LOCATION_WORDS = frozenset(
    {"store", "shop", "outlet", "retailer", "chain", "banner", "account", "agency", "channel"}
    | {"market", "region", "state", "city", "country", "county", "zone", "site", "location", "id"}
)
_OWNER_WORDS = ("owner", "manufacturer", "supplier", "vendor", "firm", "brand")
_MAX_SERIES_COLUMNS = 3
_MIN_PERIODS = 8
_MIN_INTERACTION_ROWS = 100
"""For each product. With fewer, a promotion's effect on the elasticity adds forecast error."""
_MIN_UNPOOLED_PERIODS = 26
_MIN_UNPOOLED_PRICE_VARIATION = 0.03
"""The coefficient of variation of a product's mean price across periods."""
_MAX_PROMOTIONS = 4
_MAX_CONTROLS = 4
_MAX_SIGMA_LEVELS = 100
_MAX_DRIFT_STATES = 20_000


@dataclass(frozen=True)
class _Panel:
    calendar: Calendar
    series: tuple[str, ...]
    """The columns that identify a series. The first one's levels have slopes of their own."""
    has_rivals: bool
    """Whether that column holds products, which compete where the other columns are equal."""


def propose_scanner_specs(roles: ColumnRoles, outcome: str) -> Iterator[CandidateSpec]:
    if outcome not in roles.numbers or roles.price in (None, outcome):
        return
    if panel := _find_panel(roles, outcome):
        yield _ScannerSpecBuilder(roles, outcome, panel).build_candidate()


def _find_panel(roles: ColumnRoles, outcome: str) -> _Panel | None:
    texts = [name for name in roles.groupings if name not in (*roles.numbers, *roles.times)]
    keys = [*dict.fromkeys([*roles.ids, *texts])]
    for calendar in find_calendar(roles):
        unique_keys = roles.find_unique_keys(calendar.columns, keys, range(_MAX_SERIES_COLUMNS + 1))
        series = next(unique_keys, None)
        if series is None or roles.row_count < _MIN_PERIODS * roles.count_levels(*series):
            continue
        products = [
            name for name in series if has_product_name(name) or not has_word(name, _LOCATION_WORDS)
        ]
        products.sort(key=lambda name: (not has_product_name(name), -roles.count_levels(name)))
        return _Panel(calendar, tuple(dict.fromkeys([*products[:1], *series])), bool(products))
    return None


class _ScannerSpecBuilder:
    def __init__(self, roles: ColumnRoles, outcome: str, panel: _Panel) -> None:
        assert roles.price is not None
        self._roles, self._outcome, self._panel, self._price = roles, outcome, panel, roles.price
        self._product = panel.series[:1]
        self._product_count = roles.count_levels(*self._product)
        self._used = {outcome, roles.price, *panel.series, *panel.calendar.columns}
        self._relative_price = self._create_name("relative_price")
        self._time = quote_name(panel.calendar.columns[0])
        if panel.calendar.definition:
            self._time = self._create_name("period")

    def build_candidate(self) -> CandidateSpec:
        roles, calendar = self._roles, self._panel.calendar
        owner = self._find_owner()
        left_side, outcome_lines = describe_outcome(roles, self._outcome)
        mode = "partial" if self._product_count > MAX_UNPOOLED_LEVELS else "none"
        return CandidateSpec(
            [
                *format_roles(roles, self._outcome, owner),
                *outcome_lines,
                *[f"let {self._time} = {calendar.definition}"] * bool(calendar.definition),
                *self._define_relative_price(),
            ],
            f"Scanner data. The coefficient of {self._relative_price} is the price elasticity.",
            left_side,
            self._list_drivers(),
            self._used | set(filter(None, [roles.cost, owner])),
            self._pool_intercepts() + self._pool_sigma(left_side),
            f"by {format_names(self._product)}: {mode}" * bool(self._product),
        )

    def _find_owner(self) -> str | None:
        """Return the column that assigns each product to its manufacturer, or else its brand."""
        roles, product = self._roles, self._product
        names = (
            name
            for word in _OWNER_WORDS * self._panel.has_rivals
            for name in roles.groupings
            if has_word(name, (word,)) and name not in self._panel.series
            if roles.count_levels(name) > 1
            and roles.count_levels(name, *product) == self._product_count
        )
        return next(names, None)

    def _create_name(self, name: str) -> str:
        """Return `name`, quoted, with a suffix if the table has a column of that name."""
        taken = set(map(normalize_name, self._roles.values))
        names = (f"{name}_{number}" if number > 1 else name for number in count(1))
        return quote_name(next(x for x in names if normalize_name(x) not in taken))

    def _define_relative_price(self) -> list[str]:
        roles, price = self._roles, quote_name(self._price)
        lines = ["", "# The log price, relative to its usual level."]
        by = f", by = {format_names(self._product)}" * bool(self._product)
        if self._price in roles.complete and (
            roles.is_positive(self._price) or np.mean(roles.numbers[self._price] < 0) > 0.05
        ):
            term = format_log_term(roles, self._price)
            return [*lines, f"let {self._relative_price} = center({term}{by})"]
        # `lag` also reads the rows that `keep` excludes, so they need a finite value.
        has_price = self._create_name("has_price")
        return [
            f"let {has_price} = if(missing({price}), 0, {price} > 0)",
            f"keep {has_price}",
            *lines,
            f"let {self._relative_price} = if({has_price}, center(log({price}){by}), 0)",
        ]

    def _list_drivers(self) -> list[Driver]:
        roles, panel, price = self._roles, self._panel, self._relative_price
        names = list(filter(self._varies_over_time, roles.list_drivers(self._outcome, self._used)))
        promotions = [n for n in names if roles.is_promotion(n) and n in roles.numbers]
        controls = [name for name in names if name not in promotions][:_MAX_CONTROLS]
        terms = {name: self._format_promotion(name) for name in promotions[:_MAX_PROMOTIONS]}
        drivers = [Driver(price, is_pooled=True)]
        if self._has_identified_elasticities():
            drivers = [Driver(price, pooling=f"by {format_names(self._product)}: none")]
        drivers += [Driver(term, name, is_pooled=True) for name, term in terms.items()]
        if roles.row_count >= _MIN_INTERACTION_ROWS * self._product_count:
            drivers += [Driver(f"{price}:{term}", is_pooled=True) for term in terms.values()]
        by = f", by = {_format_tuple(map(quote_name, panel.series))}" * bool(panel.series)
        for name, steps in (("last_price", ""), ("earlier_price", ", 2")):
            call = f"lag({price}{steps}, along = {self._time}{by}, fill = {price})"
            drivers.append(self._define_driver(name, call, is_pooled=not steps))
        if panel.has_rivals:
            market = _format_tuple([*map(quote_name, panel.series[1:]), self._time])
            for name, value in (("price", price), *((n, quote_name(n)) for n in terms)):
                call = f"rival_mean({value}, of = {format_names(self._product)}, per = {market})"
                drivers.append(self._define_driver(f"rival_{name}", call, value == price))
        drivers += [Driver(self._format_control(name), name) for name in controls]
        columns = [self._price, *terms]
        seasons = find_seasonal_terms(roles, panel.calendar, panel.series, self._outcome, columns)
        return drivers + list(map(Driver, seasons))

    def _has_identified_elasticities(self) -> bool:
        """Return whether many stores and periods inform every product's own price slope.

        `partial` then shrinks almost nothing, and only `none` gets clustered errors slope by slope.
        """
        roles, series = self._roles, self._panel.series
        if len(series) < 2 or roles.count_levels(*series[1:]) <= MAX_UNPOOLED_LEVELS:
            return False
        periods = combine_labels(list(map(roles.get_labels, self._panel.calendar.columns)))
        prices = pd.Series(roles.numbers[self._price]).where(lambda x: x > 0)
        means = prices.groupby([roles.get_labels(series[0]).codes, periods.codes]).mean()
        by_product = means.groupby(level=0)
        is_varied = by_product.std() >= _MIN_UNPOOLED_PRICE_VARIATION * by_product.mean()
        return bool((is_varied & (by_product.count() >= _MIN_UNPOOLED_PERIODS)).all())

    def _define_driver(self, name: str, value: str, is_pooled: bool) -> Driver:
        name = self._create_name(name)
        return Driver(name, definition=f"let {name} = {value}", is_pooled=is_pooled)

    def _varies_over_time(self, name: str) -> bool:
        if not self._panel.series:
            return True
        series = combine_labels(list(map(self._roles.get_labels, self._panel.series)))
        codes = self._roles.get_labels(name).codes
        return not is_constant_within_groups(series.codes, len(series.levels), codes)

    def _format_promotion(self, name: str) -> str:
        """The share of stores on display has diminishing returns, unlike a discount's depth."""
        values = self._roles.numbers[name]
        is_share = values.min() >= 0 and np.mean((values > 0) & (values < values.max())) > 0.25
        is_concave = is_share and not has_word(name, ("discount",))
        return f"sqrt({quote_name(name)})" if is_concave else quote_name(name)

    def _format_control(self, name: str) -> str:
        roles = self._roles
        is_size = name in roles.numbers and not has_word(name, ("temp", "temperature"))
        return format_log_term(roles, name) if is_size else quote_name(name)

    def _pool_intercepts(self) -> list[str]:
        roles, series, calendar = self._roles, self._panel.series, self._panel.calendar
        lines = ["", "# Each series has its own level, which drifts. Forecasts continue the drift."]
        if len(series) > 1 and roles.count_levels(*series[1:]) > MAX_UNPOOLED_LEVELS:
            lines += [
                f"pool intercept by {format_names(self._product)}: none",
                f"pool intercept by {format_names(series[1:])}: partial",
                f"pool intercept by {format_names(series)}: partial",
            ]
        elif series:
            lines.append(f"pool intercept by {format_names(series)}: none")
        state_count = self._product_count * roles.count_levels(*calendar.columns)
        step = max(calendar.drift_step, -(-state_count // _MAX_DRIFT_STATES))
        by = f" by {format_names(self._product)}" * bool(series)
        options = f"(step = {step})" * (step > 1)
        return [*lines, f"pool intercept{by} along {self._time}: ar1{options}"]

    def _pool_sigma(self, left_side: str) -> list[str]:
        """With many stores it gains little, and rules out sufficient statistics. With a drift in
        every row, the data barely inform each sigma.
        """
        is_informed = len(self._panel.series) == 1 and self._panel.calendar.drift_step > 1
        is_normal = left_side != quote_name(self._outcome)
        has_levels = MAX_UNPOOLED_LEVELS < self._product_count <= _MAX_SIGMA_LEVELS
        if not (is_normal and has_levels and is_informed):
            return []
        return [
            "",
            "# Noisier series count for less.",
            f"pool sigma by {format_names(self._product)}: partial",
        ]


def _format_tuple(items: Iterator[str] | Sequence[str]) -> str:
    texts = list(items)
    return texts[0] if len(texts) == 1 else f"({', '.join(texts)})"
