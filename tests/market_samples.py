"""Small simulated markets with three owners."""

import numpy as np
import pandas as pd

SALES = "sales units of sku per week\n"
OWNERS = "roles { owner: maker }\n"
COSTS = "roles { owner: maker, cost: cost }\n"


def simulate_sales(seed=0, product_count=6, week_count=30):
    """Return logit sales of `p0`, `p1`, ... in markets of 5,000. Us owns the first half."""
    rng = np.random.default_rng(seed)
    week, product = np.divmod(np.arange(week_count * product_count), product_count)
    cost = rng.uniform(0.9, 1.6, product_count)[product]
    price = (cost + 0.8) * rng.lognormal(0, 0.15, len(week))
    quality = rng.normal(2.0, 0.4, product_count)[product] + rng.normal(0, 0.1, len(week))
    weights = np.exp(quality - 1.6 * price)
    units = rng.poisson(5000 * weights / (1 + np.bincount(week, weights))[week])
    maker = np.where(product < product_count // 2, "Us", np.where(product % 2, "Them", "Other"))
    columns = {"week": week, "sku": [f"p{x}" for x in product], "maker": maker, "cost": cost}
    return pd.DataFrame(
        columns | {"price": price, "units": units, "form": product % 2, "tier": product % 4 // 2}
    )


def simulate_choices(person_count=80, task_count=6):
    """Return choices among four products and `none`, by two kinds of people."""
    rng = np.random.default_rng(1)
    case, product = np.divmod(np.arange(person_count * task_count * 5), 5)
    person, price = case // task_count, rng.uniform(1.2, 3.0, len(case)) * (product < 4)
    utility = (3 - np.where(person % 2, 1.0, 2.6) * price) * (product < 4)
    noisy = (utility + rng.gumbel(size=len(case))).reshape(-1, 5)
    return pd.DataFrame(
        {
            "person": person,
            "task": case,
            "sku": np.array(["p0", "p1", "p2", "p3", "none"])[product],
            "maker": np.array(["Us", "Us", "Them", "Other", None])[product],
            "cost": 1.0 * (product < 4),
            "price": price,
            "chosen": (noisy == noisy.max(axis=1, keepdims=True)).ravel().astype(int),
        }
    )
