"""Infers the roles of a table's columns, from their names and values."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import combinations

import numpy as np

from choicec.compiler.arrays import Floats
from choicec.compiler.data import identifier_columns as identifiers
from choicec.compiler.data.table import Table
from choicec.compiler.data.values import (
    Dates,
    Labels,
    Value,
    coerce_dates,
    combine_labels,
    is_missing,
    to_labels,
)
from choicec.dsl.diagnostics import SpecError


def _split(words: str) -> tuple[str, ...]:
    return tuple(words.split())


_COUNT_WORDS = _split("units unit quantity qty move sold menge absatz")
_QUANTITY_WORDS = _COUNT_WORDS + _split(
    "volume vol sales demand packs cons consumption passen passengers trips orders share"
)
"""In order of preference for the outcome."""
_OUTCOME_WORDS = _split("y outcome response target")
_PRICE_WORDS = _split("price fare preis prix precio")
_OTHER_PRICE_WORDS = _split(
    "regular reg base list shelf original full wholesale competitor comp rival cost purchase "
    "log lag min max index change"
)
_COST_WORDS = _split("cost cogs wholesale")
_PROMOTION_WORDS = _split(
    "deal feature feat featured display disp promo promotion promoted onpromotion coupon discount "
    "tpr flyer circular mailer ad onsale"
)
_MARGIN_WORDS = _split("margin profit markup")
_INSTRUMENT_WORDS = _split("instrument iv")
_OUTCOME_MEASURE_WORDS = _split("revenue rev dollars turnover spend umsatz")
_TRAFFIC_WORDS = _split("visits hhs households transactions baskets customers traffic")
_PRICE_PART = re.compile(r"price|prc|prs$", re.IGNORECASE)
_QUANTITY_PARTS = ("units", "quantity", "qty", "pack", "sales")
"""These also count inside a longer word, as in `totqty`."""
_ROW_NUMBER_NAME = re.compile(r"unnamed.*|row_?(name|num|number|id)?s?|index|obs", re.IGNORECASE)
_MAX_COLUMNS = 500
_MAX_KEY_CANDIDATES = 12
_MAX_KEY_TRIALS = 200
_MAX_FACTOR_LEVELS = 12
_MIN_DUPLICATE_CORRELATION = 0.995


def has_word(name: str, words: Collection[str]) -> bool:
    return not identifiers.split_words(name).isdisjoint(words)


class ColumnRoles:
    def __init__(self, table: Table) -> None:
        self.row_count = len(table)
        self.values: dict[str, Value] = {}
        for name in table.names[:_MAX_COLUMNS]:
            with suppress(SpecError):
                if name and not re.search(r"[`\r\n]", name) and table.find_column(name):
                    self.values[name] = table.get_values(name, None)
        self._labels: dict[str, Labels] = {}
        self.complete = [name for name, x in self.values.items() if not is_missing(x).any()]
        self.numbers = {n: x for n, x in self.values.items() if isinstance(x, np.ndarray)}

    def get_labels(self, name: str) -> Labels:
        if name not in self._labels:
            self._labels[name] = to_labels(self.values[name])
        return self._labels[name]

    def count_levels(self, *names: str) -> int:
        """Return the number of distinct combinations of the columns `names`; 1 for no column."""
        return len(combine_labels(list(map(self.get_labels, names))).levels) if names else 1

    def is_integer(self, name: str) -> bool:
        return name in self.numbers and not np.nansum(self.numbers[name] % 1)

    def is_positive(self, name: str) -> bool:
        return not (self.numbers[name] <= 0).any()

    @cached_property
    def times(self) -> list[str]:
        """The columns of periods, with dates first and otherwise the finest first."""
        dated = [n for n in self.complete if isinstance(coerce_dates(self.values[n]), Dates)]
        numbered = [
            name
            for name in self.complete
            if identifiers.has_period_name(name) and identifiers.is_evenly_spaced(self.values[name])
            if self.count_levels(name) > 2
        ]
        return [*dated, *sorted(numbered, key=self.count_levels, reverse=True)]

    @cached_property
    def row_numbers(self) -> list[str]:
        """The columns that only number or name the rows."""

        def is_row_number(name: str) -> bool:
            if name in self.times:
                return False
            if self._is_counter(name) and self.count_levels(name) == self.row_count:
                return True
            is_named = _ROW_NUMBER_NAME.fullmatch(name) or identifiers.has_id_name(name)
            is_discrete = self.is_integer(name) or name not in self.numbers
            return bool(is_named) and is_discrete and self.count_levels(name) == self.row_count

        return list(filter(is_row_number, self.complete))

    @cached_property
    def groupings(self) -> list[str]:
        """The text and integer columns that could identify groups, with named ids first."""
        names = [
            name
            for name in self.complete
            if name not in self.row_numbers and (name not in self.numbers or self.is_integer(name))
        ]
        return sorted(names, key=lambda name: not identifiers.has_id_name(name))

    @cached_property
    def ids(self) -> list[str]:
        return [
            name
            for name in self.groupings
            if name not in self.times and (identifiers.has_id_name(name) or self._is_counter(name))
        ]

    @cached_property
    def measures(self) -> list[str]:
        """The numeric columns that vary, other than row numbers, ids and periods."""
        excluded = {*self.row_numbers, *self.ids, *self.times}
        return [n for n in self.numbers if n not in excluded and self.count_levels(n) > 1]

    @cached_property
    def price(self) -> str | None:
        names = [n for n in self.measures if has_word(n, _PRICE_WORDS) or _PRICE_PART.search(n)]
        return min(names, key=lambda n: (has_word(n, _OTHER_PRICE_WORDS), len(n)), default=None)

    @cached_property
    def cost(self) -> str | None:
        names = (n for n in self.measures if has_word(n, _COST_WORDS) and n != self.price)
        return next((name for name in names if self.price and name in self.complete), None)

    @cached_property
    def quantities(self) -> list[str]:
        """The columns whose names denote a quantity sold, in order of preference."""
        other_words = (*_PRICE_WORDS, *_COST_WORDS, *_OUTCOME_MEASURE_WORDS, *_MARGIN_WORDS)
        other_words += (
            "size",
            "pct",
            "percent",
            "per",
            "tax",
            "base",
            "lag",
            "last",
            "value",
            "amount",
        )
        ranked = [
            name
            for word in _QUANTITY_WORDS
            for name in sorted(self.measures, key=len)
            if word in identifiers.split_words(name)
        ]
        ranked += [n for part in _QUANTITY_PARTS for n in self.measures if part in n.casefold()]
        return [
            name
            for name in dict.fromkeys(ranked)
            if not (has_word(name, other_words) or self.is_instrument(name) or name == self.price)
            if self.count_levels(name) > (2 if has_word(name, _QUANTITY_WORDS) else 20)
        ]

    def is_instrument(self, name: str) -> bool:
        if has_word(name, _INSTRUMENT_WORDS):
            return True
        is_shifter = re.fullmatch(r"z_?\d*", name) or has_word(name, ("tax", "freight"))
        return bool(is_shifter and self.price and self.price != name)

    def is_promotion(self, name: str) -> bool:
        return has_word(name, _PROMOTION_WORDS) and not has_word(name, _PRICE_WORDS)

    def rank_outcomes(self) -> Iterator[tuple[str, bool]]:
        """Yield candidate outcomes, each with whether its name alone is strong evidence."""
        named = [name for name in self.measures if name.casefold() in _OUTCOME_WORDS]
        for name in self.quantities[:1]:
            is_unique = len(self.quantities) == 1 and has_word(name, _QUANTITY_WORDS)
            yield name, is_unique or has_word(name, _COUNT_WORDS)
        if not (self.price and {"x", "z"} <= self.numbers.keys()):  # There, `y` is a dimension.
            yield from ((name, True) for name in named)
        others = [name for name in self.measures if not self.is_instrument(name)]
        others.sort(key=lambda n: (n != self.price, self.count_levels(n) <= _MAX_FACTOR_LEVELS))
        yield from ((name, False) for name in others)

    def find_exclusions(self, outcome: str) -> dict[str, str]:
        """Return, by column, the reason why it must not explain `outcome`."""
        reasons = dict.fromkeys(self.row_numbers, "row numbers or names")
        is_demand = outcome in self.quantities or (self.price not in (None, outcome))
        for name in self.measures:
            if name in (outcome, self.price):
                continue
            if self.is_instrument(name):
                reasons[name] = "possible instruments"
            elif has_word(name, _MARGIN_WORDS) or (self.price and has_word(name, _COST_WORDS)):
                reasons[name] = "costs and margins"
            elif self._is_derived(name, outcome) or (
                outcome in self.quantities
                and (name in self.quantities or has_word(name, _OUTCOME_MEASURE_WORDS))
            ):
                reasons[name] = "other measures of the outcome"
            elif is_demand and has_word(name, _TRAFFIC_WORDS):
                reasons[name] = "traffic, which is unknown in advance"
            elif self.price and self._are_duplicates(self.numbers[name], self.numbers[self.price]):
                reasons[name] = "copies of the price"
        return reasons

    def list_drivers(self, outcome: str, used: Collection[str]) -> list[str]:
        """Return the columns that may explain `outcome`: promotions, numbers, then factors."""
        excluded = {outcome, self.price, *used, *self.find_exclusions(outcome)}
        factors = [
            name
            for name in self.groupings
            if name not in (*self.numbers, *self.times)
            and 1 < self.count_levels(name) <= min(_MAX_FACTOR_LEVELS, self.row_count // 5)
        ]
        names = [n for n in (*self.measures, *factors) if n in self.complete and n not in excluded]
        return sorted(names, key=lambda name: not self.is_promotion(name))

    def find_unique_keys(
        self, required: Sequence[str], candidates: Iterable[str], key_counts: range
    ) -> Iterator[tuple[str, ...]]:
        """Yield combinations of `candidates` that, with the `required` columns, identify a row."""
        candidates = [name for name in candidates if name not in required][:_MAX_KEY_CANDIDATES]
        level_counts = {name: float(self.count_levels(name)) for name in (*required, *candidates)}
        trials = [
            keys
            for key_count in key_counts
            for keys in combinations(candidates, key_count)
            if np.prod([level_counts[name] for name in (*required, *keys)]) >= self.row_count
        ]
        for keys in trials[:_MAX_KEY_TRIALS]:
            if self.count_levels(*required, *keys) == self.row_count:
                yield keys

    def _is_counter(self, name: str) -> bool:
        """Return whether the column `name` counts upwards through the rows, mostly by 1."""
        if not self.is_integer(name) or self.count_levels(name) < min(self.row_count, 10):
            return False
        steps = np.diff(self.numbers[name])
        return bool(steps.any() and (steps >= 0).all() and np.median(steps[steps > 0]) == 1)

    def _is_derived(self, name: str, outcome: str) -> bool:
        """Return whether the column `name` is `outcome` transformed, or times the price."""
        if outcome not in self.numbers:
            return False
        forms = [self.numbers[outcome]]
        forms += [forms[0] * self.numbers[self.price]] if self.price else []
        return any(self._are_duplicates(self.numbers[name], form) for form in forms)

    @staticmethod
    def _are_duplicates(first: Floats, second: Floats) -> bool:
        """Return whether two columns are nearly monotone functions of each other."""
        is_known = np.isfinite(first + second)
        ranks = [np.searchsorted(np.sort(x), x) for x in (first[is_known], second[is_known])]
        if not is_known.any() or not all(map(np.ptp, ranks)):
            return False
        return bool(np.abs(np.corrcoef(np.array(ranks))).min() > _MIN_DUPLICATE_CORRELATION)
