"""A simulated store panel with promotions, pull-forward, category growth and demand shocks."""

import numpy as np
import pandas as pd

PRODUCTS = np.array(["a", "b", "c", "d"])
LAG = "lag(log(price), along = week, by = (store, sku), fill = log(price))"
ROLES = "roles { cost: cost, owner: owner, volume: units * size }\n"
SALES = f"""sales units of sku per store, week
utility ~ log(price) + deal + {LAG}
total ~ inclusive_value + store
{ROLES}"""
REGRESSION = f"""log(units) ~ sku + store + log(price) + deal + {LAG}\n{ROLES}"""
CROSS = " + cross(log(price), of = sku, per = (store, week))"
PROMOTION = """promotion deals {
  price = regular_price(price, along = week, by = (store, sku))
  deal = 0
}
"""


class ScannerPanel:
    """Arrays are [store, week, product]."""

    def __init__(self, store_count=3, week_count=60, seed=0):
        rng, shape = np.random.default_rng(seed), (store_count, week_count, len(PRODUCTS))
        self.regular = np.broadcast_to([2.0, 3.5, 2.2, 1.8], shape)
        self.deal = rng.random(shape) < 0.15
        self.deal[:, [0, -1]] = False
        self.price = self.regular * np.where(self.deal, rng.uniform(0.6, 0.9, shape), 1)
        self.shocks = rng.normal(0, 0.08, shape)
        self.market_shocks = rng.normal(0, 0.03, (*shape[:2], 1))
        self.units = rng.poisson(self.compute_units(self.price, self.deal))

    def compute_units(self, price, deal):
        """Return the true mean units, given the demand shocks."""
        logs = np.log(price / self.regular)
        previous = np.concatenate([logs[:, :1], logs[:, :-1]], axis=1)
        weights = np.exp(-2.5 * logs + 0.3 * deal + 0.8 * previous + self.shocks)
        return (
            2000 * weights * weights.sum(axis=2, keepdims=True) ** -0.6 * np.exp(self.market_shocks)
        )

    def compute_promotion_sources(self):
        """Undo each run of deals alone, and sum the differences."""
        actual, totals = self.compute_units(self.price, self.deal), np.zeros(3)
        for store, week, product in np.argwhere(self.deal & ~np.roll(self.deal, 1, axis=1)):
            length = np.argmin(np.append(self.deal[store, week:, product], False))
            is_run = np.zeros_like(self.deal)
            is_run[store, week : week + length, product] = True
            gains = actual - self.compute_units(
                np.where(is_run, self.regular, self.price), self.deal & ~is_run
            )
            totals += (
                gains[is_run].sum(),
                gains[is_run].sum() - gains[..., product].sum(),
                gains.sum(),
            )
        return dict(zip(("incremental", "pull_forward", "new_to_category"), totals, strict=True))

    def to_frame(self):
        store, week, product = np.indices(self.price.shape).reshape(3, -1)
        keys = {"store": [f"s{x}" for x in store], "week": week + 1, "sku": PRODUCTS[product]}
        return pd.DataFrame(keys).assign(
            owner=np.where(product < 2, "us", "them"),
            size=np.array([64, 128, 64, 32])[product],
            price=self.price.ravel(),
            deal=self.deal.ravel() * 1,
            cost=self.regular.ravel() / 2,
            units=self.units.ravel(),
        )
