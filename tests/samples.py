"""Small seeded tables, simulated in plain NumPy."""

import numpy as np
import pandas as pd
from scipy.special import expit

from tests import oracle

WIDE = "choice choice among a, b, c, d\n"
LONG = "choice chosen of alt per id\n"
SALES = "sales units of sku per store, week\n"
PAIRS = {"ab": {"a": None, "b": None}, "cd": {"c": None, "d": None}}


def simulate_panel(groups=12, periods=20, seed=0):
    """A row for each shop and week, with an outcome for every family."""
    rng, size = np.random.default_rng(seed), groups * periods
    shop, t = np.divmod(np.arange(size), periods)
    x, z = rng.normal(size=(2, size))
    price = rng.lognormal(1, 0.25, size)
    level, slope = rng.normal(0, [[0.6], [0.3]], (2, groups))
    eta = 0.5 + level[shop] + (0.5 + slope[shop]) * x - 0.8 * (np.log(price) - 1)
    trials = rng.integers(1, 12, size)
    return pd.DataFrame(
        {
            "shop": [f"s{number:02}" for number in shop],
            "region": np.array(["east", "north", "south", "west"])[shop % 4],
            "kind": rng.choice(["p", "q", "r"], size),
            "t": t + 1,
            "date": pd.Timestamp("2023-01-02") + pd.to_timedelta(7 * t, "D"),
            "x": x,
            "z": z,
            "price": price,
            "w": rng.integers(1, 4, size),
            "y": eta + rng.normal(0, 0.5, size),
            "heavy": eta + 0.5 * rng.standard_t(3, size),
            "volume": rng.gamma(8, np.exp(eta) / 8),
            "count": rng.poisson(rng.gamma(4, np.exp(eta + 1) / 4)),
            "trials": trials,
            "wins": rng.binomial(trials, expit(eta)),
            "won": rng.binomial(1, expit(eta)),
            "rate": rng.beta(12 * expit(eta), 12 * expit(-eta)),
        }
    )


def simulate_wide(cases=400, seed=0):
    """Choices among a, b, c and d in two nests, ten to a person; d is sometimes not offered."""
    rng, labels = np.random.default_rng(seed), "abcd"
    price, time = rng.lognormal(0.5, 0.4, (cases, 4)), rng.normal(size=(cases, 4))
    person, availability = np.arange(cases) // 10, np.ones((cases, 4), dtype=int)
    availability[:, 3] = rng.random(cases) < 0.8
    income, price_coefficient = rng.normal([[5], [-1]], [[1], [0.3]], (2, person[-1] + 1))[
        :, person
    ]
    utility = [0.3, 0.1, -0.2, 0] + price_coefficient[:, None] * price + 0.5 * time
    frame = pd.DataFrame({"id": np.arange(cases) + 1, "person": person, "income": income})
    frame["area"], frame["w"] = np.array(["city", "town", "farm"])[person % 3], person % 3 + 1
    for name, values in {"price": price, "time": time, "av": availability}.items():
        frame[[f"{name}_{label}" for label in labels]] = values
    rows = zip(utility, availability, strict=True)
    frame["choice"] = [
        sample_choice(
            rng, PAIRS, *(dict(zip(labels, x, strict=True)) for x in row), {"ab": 0.6, "cd": 0.7}
        )
        for row in rows
    ]
    return frame


def sample_choice(rng, tree, utility, available, lambdas):
    logs = oracle.compute_log_probabilities(tree, utility, lambdas, available)
    return str(rng.choice(list(logs), p=np.exp(list(logs.values()))))


def simulate_long(cases=400, seed=0):
    """Return the data of `simulate_wide` with one row per alternative, available or not."""
    stubs = ["price", "time", "av"]
    frame = pd.wide_to_long(
        simulate_wide(cases, seed), stubs, "id", "alt", "_", "[a-d]"
    ).reset_index()
    frame["chosen"] = (frame.pop("choice") == frame["alt"]) * 1
    frame["pair"] = np.where(frame["alt"] < "c", "ab", "cd")
    return frame.sort_values(["id", "alt"], ignore_index=True)


def simulate_market(stores=3, weeks=14, seed=0):
    """Twelve products under segment > brand, of which one is launched late."""
    rng, records = np.random.default_rng(seed), []
    tree = build_market_tree()
    skus, lambdas = oracle.list_leaves(tree), {"g0": 0.8, "g1": 0.8}
    lambdas |= {f"b{number}": 0.55 for number in range(4)}
    quality = rng.normal(0, 0.3, len(skus))
    for store, week in np.ndindex(stores, weeks):
        cost, feature = rng.normal(0, 0.2, len(skus)), rng.random(len(skus)) < 0.2
        price = np.exp(1 + cost + rng.normal(0, 0.08, len(skus)))
        acv = np.append(min(max(week - 3, 0) / 5, 1), np.ones(len(skus) - 1))
        utility = dict(zip(skus, quality - 1.5 * np.log(price) + 0.3 * feature, strict=True))
        availability = dict(zip(skus, acv, strict=True))
        logs = oracle.compute_log_probabilities(tree, utility, lambdas, availability)
        shares = rng.dirichlet(800 * np.exp(list(logs.values())))
        mean = np.exp(
            8.5 + 0.6 * oracle.compute_inclusive_value(tree, utility, lambdas, availability)
        )
        sold = dict(zip(logs, rng.multinomial(rng.gamma(200, mean / 200), shares), strict=True))
        for j, sku in enumerate(skus):
            if sku in sold:
                keys = (store + 1, week + 1, sku, f"g{j // 6}", f"b{j // 3}")
                records.append((*keys, sold[sku], price[j], feature[j] * 1, acv[j], cost[j]))
    columns = [
        "store",
        "week",
        "sku",
        "segment",
        "brand",
        "units",
        "price",
        "feature",
        "acv",
        "cost",
    ]
    frame = pd.DataFrame(records, columns=columns)
    return frame.assign(size=20_000, holiday=(frame["week"] % 5 == 0) * 1)


def build_market_tree():
    def build_brand(number):
        return dict.fromkeys(f"p{j:02}" for j in range(3 * number, 3 * number + 3))

    return {f"g{g}": {f"b{b}": build_brand(b) for b in (2 * g, 2 * g + 1)} for g in range(2)}
