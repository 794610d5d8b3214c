"""The profit curve: the objective against one product's price, with all other prices held."""

from dataclasses import replace
from typing import Any

import numpy as np

from choicec.simulator.actions import Assignment, create_input_error
from choicec.simulator.scenario import Scenario

CURVE_DRAW_COUNT = 200
_POINT_COUNT = 11
_PRICE_FACTORS = (0.75, 1.25)


class PriceCurve:
    """Each point is evaluated by its own call, so that other requests can run in between."""

    def __init__(self, scenario: Scenario, product: str) -> None:
        column, self.quantity = scenario.catalog.price_column, scenario.catalog.quantities[-1]
        if column is None or product not in scenario.prices.index:
            raise create_input_error(f"`{product}` has no price here", "Select a listed product.")
        self._scenario, self._product, self._column = scenario, product, column
        self._summary = scenario.prices.to_dict("index")[product]
        price, owner = float(self._summary["mean"]), scenario.owners[product]
        today = scenario.baseline.price_summary["mean"].get(product, price)
        low, high = min(price, today) * _PRICE_FACTORS[0], max(price, today) * _PRICE_FACTORS[1]
        self.prices = sorted({float(f"{x:.4g}") for x in np.linspace(low, high, _POINT_COUNT)})
        self._is_counted = [
            name == product or (owner is not None and other == owner)
            for name, other in scenario.owners.items()
        ]

    def compute_point(self, price: float) -> dict[str, float]:
        """Return the change from the baseline, for the owner of the product, at `price`."""
        scenario, cell = self._scenario, (self._product, self._column)
        baseline, changes = scenario.baseline, scenario.changes
        others = (x for x in changes.assignments if (x.product, x.column) != cell)
        changes = replace(changes, assignments=(*others, Assignment(*cell, f"= {price!r}")))
        before, after = (
            baseline.compute_sums(datasets, scenario.products, CURVE_DRAW_COUNT)[:, -1, :-1]
            for datasets in (baseline.datasets, baseline.apply_changes(changes))
        )
        difference = (after - before)[:, self._is_counted].sum(axis=1, keepdims=True)
        columns = baseline.groups[0].posterior.summariser.build_columns(difference)
        return {"price": price} | {name: float(x[0]) for name, x in columns.items()}

    def to_record(self) -> dict[str, Any]:
        return {
            "product": self._product,
            "subject": self._scenario.owners[self._product] or self._product,
            "quantity": self.quantity,
            "price": self._summary["mean"],
            "seen_min": self._summary["seen_min"],
            "seen_max": self._summary["seen_max"],
        }
