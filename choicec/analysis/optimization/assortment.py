"""The products that `remove up to` and `add up to` may delist or list, and the search over them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import combinations, product
from math import comb

import numpy as np

from choicec.analysis.optimization.objective import list_products
from choicec.analysis.scenarios.scenario_data import ScenarioData
from choicec.compiler.arrays import Bools, Ints

type Changes = frozenset[int]
"""The indexes of the options that are delisted or listed."""


@dataclass(frozen=True)
class Assortment:
    names: list[str]
    """The options: first the products that may be removed, then the candidates."""
    option_index: Ints
    """By row, or -1."""
    removable_count: int
    max_removed: int
    max_added: int

    @classmethod
    def from_rows(
        cls,
        data: ScenarioData,
        removable_rows: Bools,
        candidates: list[str],
        max_removed: int,
        max_added: int,
    ) -> Assortment:
        removable = [x for x in list_products(data, removable_rows) if x not in candidates]
        names, index = [*removable, *candidates], np.full(len(data.rows), -1)
        if names:
            codes = data.rows.products.recode_to_levels(names)
            index = np.where(removable_rows | (codes >= len(removable)), codes, -1)
        return cls(names, index, len(removable), max_removed, max_added)

    def get_absent_rows(self, changes: Changes) -> Bools:
        is_changed = np.isin(self.option_index, list(changes))
        return np.asarray(is_changed != (self.option_index >= self.removable_count))

    def split_changes(self, changes: Changes) -> tuple[list[str], list[str]]:
        """Return the names of the removed products, and those of the added ones."""
        removed = [self.names[x] for x in sorted(changes) if x < self.removable_count]
        return removed, [self.names[x] for x in sorted(changes) if x >= self.removable_count]

    @property
    def _limits(self) -> list[tuple[range, int]]:
        sides = range(self.removable_count), range(self.removable_count, len(self.names))
        limits = zip(sides, (self.max_removed, self.max_added), strict=True)
        return [(options, min(limit, len(options))) for options, limit in limits]

    def count_choices(self) -> int:
        removals, additions = (
            sum(comb(len(x), k) for k in range(limit + 1)) for x, limit in self._limits
        )
        return removals * additions

    def iterate_choices(self) -> Iterator[Changes]:
        subsets = (
            [s for k in range(limit + 1) for s in combinations(x, k)] for x, limit in self._limits
        )
        return (frozenset(removed + added) for removed, added in product(*subsets))

    def search_locally(
        self, score: Callable[[Changes], float], start: Changes, budget: int
    ) -> dict[Changes, float]:
        """Return the scores met by steepest ascent from `start`.

        A move makes or undoes one change. If none improves, it swaps two, best-ranked first and
        within `budget` evaluations.
        """
        scores, best = {start: score(start)}, start

        def rank_choices(choices: list[Changes]) -> list[Changes]:
            allowed = [
                c for c in choices if all(len(c.intersection(x)) <= n for x, n in self._limits)
            ]
            scores.update({x: score(x) for x in allowed if x not in scores})
            return sorted(allowed, key=lambda x: -scores[x])

        singles = rank_choices([frozenset({x}) for x in range(len(self.names))])
        order = [option for single in singles for option in single]
        while True:
            ranked = rank_choices([best, *(best ^ {x} for x in order)])
            if ranked[0] == best:
                swaps = [best ^ {x, y} for x in order if x not in best for y in best]
                ranked = rank_choices([best, *swaps[:budget]])
            if ranked[0] == best:
                return scores
            best = ranked[0]
