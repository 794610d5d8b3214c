"""Simulates the data of the shipped studies in plain NumPy, and records their true parameters.

Run `python -m specs.simulate` from the repository's root to regenerate the files.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

from benchmarks.support.datasets import compute_tree_probabilities, simulate_deep_market

# Every name is invented. The numbers are the regular price, the week of launch and of delisting.
TOOTHPASTES = pd.DataFrame(
    [
        ("Brightway", "everyday", "Northfield", 2.40, -99, 999),
        ("Coolmint", "everyday", "Northfield", 2.90, -99, 999),
        ("Sparkle", "everyday", "Northfield", 3.20, 60, 999),
        ("Dentafresh", "everyday", "Halden", 2.60, -99, 999),
        ("Pearl", "everyday", "Halden", 3.40, -99, 120),
        ("Minty", "everyday", "Orchard", 2.10, -99, 999),
        ("Basics", "everyday", "Retailer", 1.40, -99, 999),
        ("Calmadent", "sensitive", "Northfield", 4.60, -99, 999),
        ("Enamelle", "sensitive", "Halden", 5.20, -99, 999),
        ("Gentle", "sensitive", "Halden", 4.20, 95, 999),
        ("Soothe", "sensitive", "Orchard", 3.90, -99, 999),
        ("Herbal", "sensitive", "Orchard", 4.40, -99, 80),
    ],
    columns=["brand", "segment", "manufacturer", "regular", "launch", "delisting"],
)


def simulate_toothpaste(lambdas=(0.7, 0.5), weeks=156, buyers=2000, seed=1):
    """Multinomial sales under two nests. With both lambdas at 1 it is a plain logit."""
    rng, brands = np.random.default_rng(seed), TOOTHPASTES
    shape, week = (weeks, len(brands)), np.arange(1, weeks + 1)[:, None]
    regular = brands["regular"].to_numpy()
    discount_factor = np.where(rng.random(shape) < 0.15, 0.85, 1)
    price = (regular * discount_factor * np.exp(rng.normal(0, 0.03, shape))).round(2)
    ramp = np.minimum(week - brands["launch"].to_numpy(), brands["delisting"].to_numpy() - week)
    acv = (np.clip(ramp / 12, 0, 1) * rng.uniform(0.8, 1, len(brands))).round(2)

    available_log_prices = np.log(price[acv > 0])
    standardised = (np.log(price) - available_log_prices.mean()) / available_log_prices.std(ddof=1)
    slopes = rng.normal(-0.8, 0.1, len(brands))
    # Dearer brands are better liked, which is why they can charge more.
    intercepts = 0.7 * standardised.mean(axis=0) + rng.normal(0, 0.2, len(brands))
    intercepts -= intercepts.mean()
    paths = [(segment,) for segment in brands["segment"]]
    scales = dict(zip(dict.fromkeys(paths), lambdas, strict=True))

    def compute_shares(distribution):
        with np.errstate(divide="ignore"):
            availability_offset = np.array([scales[path] for path in paths]) * np.log(distribution)
        return compute_tree_probabilities(
            intercepts + slopes * standardised + availability_offset, paths, scales
        )

    def compute_diversion(launched):
        """Where a launch's expected units would have gone without it, over all weeks."""
        is_launched = (brands["brand"] == launched.brand).to_numpy()
        gain = buyers * (compute_shares(acv * ~is_launched) - compute_shares(acv)).sum(axis=0)
        units, diversion = -gain[is_launched].sum(), gain * ~is_launched / gain[~is_launched].sum()
        return {
            "expected_units": units,
            "cannibalisation": diversion[brands["manufacturer"] == launched.manufacturer].sum(),
            "from_own_segment": diversion[brands["segment"] == launched.segment].sum(),
            "diversion": dict(
                zip(brands["brand"][~is_launched], diversion[~is_launched], strict=True)
            ),
        }

    units = rng.multinomial(buyers, compute_shares(acv))
    week_indexes, brand_indexes = np.nonzero(acv)
    frame = brands.iloc[brand_indexes, :3].reset_index(drop=True)
    frame.insert(0, "week", week_indexes + 1)
    frame["units"], frame["price"] = (
        units[week_indexes, brand_indexes],
        price[week_indexes, brand_indexes],
    )
    frame["unit_cost"], frame["acv"] = (
        (0.6 * regular).round(2)[brand_indexes],
        acv[week_indexes, brand_indexes],
    )
    parameters = (
        label_values("intercept", brands["brand"], intercepts)
        | label_values("scale(log(price))", brands["brand"], slopes)
        | label_values("lambda", brands["segment"].unique(), lambdas)
    )
    launches = {
        new.brand: compute_diversion(new) for new in brands[brands["launch"] > 0].itertuples()
    }
    return frame, {"parameters": parameters, "launches": launches}


def simulate_market(seed=0):
    """Simulate a small version of the benchmarks' deep market, labelled as 48 coffees from three
    manufacturers.
    """
    case = simulate_deep_market(weeks=78, products=48, branches=(2, 3, 2, 2), seed=seed)
    brands = [["Alba", "Brisa", "Corvo"], ["Duna", "Estiva", "Faro"]]
    manufacturers = {"Alba": "Northfield", "Brisa": "Northfield", "Duna": "Northfield"}
    manufacturers |= {"Corvo": "Halden", "Estiva": "Halden", "Faro": "Orchard"}

    def decode_label(code):
        """A code such as `l0.2.1` gives the place in each level down to its own."""
        indexes = [int(digit) for digit in code[1:].split(".")]
        labels_by_level = [
            ["beans", "ground"],
            brands[indexes[0]],
            ["classic", "organic"],
            ["250g", "500g"],
        ]
        return labels_by_level[len(indexes) - 1][indexes[-1]]

    frame, levels = case.frame, ["segment", "brand", "line", "pack"]
    frame[levels] = frame[levels].map(decode_label)
    roast = np.where(frame["sku"].str[1:].astype(int) < 24, "mild", "dark")
    frame["sku"] = frame["brand"] + " " + frame["line"] + " " + roast + " " + frame["pack"]
    frame["manufacturer"] = frame["brand"].map(manufacturers)
    frame["unit_cost"] = (0.45 * frame.groupby("sku")["price"].transform("median")).round(2)
    parameters = {}
    for name, value in case.truth.items():
        stem, _, codes = name.removesuffix("]").partition("[")
        labels = "/".join(decode_label(code) for code in codes.split("/") if code)
        parameters[f"{stem}[{labels}]" if labels else stem] = value
    leading_columns = ["week", "sku", "manufacturer"]
    return frame[leading_columns + [c for c in frame if c not in leading_columns]], {
        "parameters": parameters
    }


def simulate_substitutes(days=1096, seed=1):
    """Daily demand for three products. Two share a season, and `medium` departs from it."""
    rng, products = np.random.default_rng(seed), ["large", "medium", "small"]
    size, noise = np.array([900, 400, 120]), np.array([0.2, 0.2, 0.35])
    height, rate = np.array([0.5, 0.7, 0.6]), 5.0
    # A row is the product that responds, and a column the price that moves.
    elasticity = np.array([[-0.35, 0.15, 0.10], [0.20, -0.45, 0.15], [0.25, 0.20, -0.85]])

    day = np.arange(days)
    angle = 2 * np.pi * day[:, None] * np.arange(1, 6) / 365.25
    fourier_basis = np.hstack([np.sin(angle), np.cos(angle)])
    common = fourier_basis @ (rng.normal(0, 0.07, 10) / np.tile(np.arange(1, 6), 2) ** 0.5)
    season = common[:, None] + np.outer(fourier_basis[:, 5], [0, -0.06, 0])
    weekly = rng.normal(0, 0.08, (days // 7 + 1, 3)) - 0.2 * (rng.random((days // 7 + 1, 3)) < 0.15)
    price = (np.array([1.0, 1.1, 1.2]) * np.exp(weekly[day // 7])).round(2)
    trend = height * expit(rate * day / (days - 1))[:, None]
    mean = np.exp(trend + season + np.log(price) @ elasticity.T)
    # Returns can outweigh a day's sales, so units may be negative.
    units = (size * (mean / mean.mean(axis=0) + rng.normal(0, noise, mean.shape))).round()

    dates = pd.date_range("2021-01-01", periods=days).strftime("%Y-%m-%d")
    frame = pd.DataFrame({"date": np.repeat(dates, 3), "product": np.tile(products, days)})
    frame["price"], frame["units"] = price.ravel(), units.ravel().astype(int)
    return frame, {
        "elasticities": {
            p: label_values("", products, elasticity[j]) for j, p in enumerate(products)
        },
        "height": label_values("", products, height),
        "rate": rate,
        "sigma": label_values("", products, noise * size / units.mean(axis=0)),
        "season_by_day": label_values("", products, season[:365].T.round(4).tolist()),
    }


def simulate_panel(weeks=277, seed=1):
    """Ten stores by three categories. Dearer categories sell less, whatever their price does."""
    rng, elasticity, trend, sigma = np.random.default_rng(seed), -0.5, 0.04, 0.1
    store, category = np.divmod(np.arange(30), 3)
    base_log_price = np.log([2.9, 3.9, 5.2])[category] + rng.normal(0, 0.02, 30)
    level = 8.6 - 2.72 * (base_log_price - base_log_price.mean()) + rng.normal(0, 0.2, 30)
    years = np.arange(weeks)[:, None] * 7 / 365.25
    drift = 0.012 * (years - years.mean())
    price = np.exp(base_log_price + drift + rng.normal(0, 0.0415, (weeks, 30))).round(2)
    mean = level + elasticity * (np.log(price) - base_log_price) + trend * years
    units = np.exp(mean + rng.normal(0, sigma, mean.shape)).round().astype(int)

    starts = pd.date_range("2019-01-07", periods=weeks, freq="7D").strftime("%Y-%m-%d")
    frame = pd.DataFrame({"week_start": np.repeat(starts, 30)})
    frame["store"] = np.tile([f"s{number + 1:02}" for number in store], weeks)
    frame["category"] = np.tile(np.array(["food", "home", "hobby"])[category], weeks)
    frame["price"], frame["units"] = price.ravel(), units.ravel()
    parameters = {"log(price)": elasticity, "years(week_start)": trend, "sigma": sigma}
    return frame, {"parameters": parameters}


def simulate_conjoint(people=300, tasks=10, seed=1):
    """Three random headphones a task, or none. The truth includes the shares on shelf.csv."""
    rng, brands = np.random.default_rng(seed), ["Aria", "Boom", "Cove"]
    means, sds = np.array([1.6, -0.4, -1.0, 1.0]), np.array([0.9, 0.7, 0.5, 0.8])

    def compute_probabilities(table, shape):
        """By [person, task, concept], with none last."""
        count = shape[0]
        random_coefficients, cost = (
            rng.normal(means, sds, (count, 4)),
            rng.lognormal(-4, 0.4, (count, 1, 1)),
        )
        columns = [
            np.ones(len(table)),
            *(table["brand"] == x for x in brands[1:]),
            table["cancelling"],
        ]
        features = np.column_stack(columns).reshape(-1, *shape[1:], 4)
        battery, price = (table[x].to_numpy().reshape(-1, *shape[1:]) for x in ("battery", "price"))
        utility = (
            (features * random_coefficients[:, None, None]).sum(axis=3)
            + 0.02 * battery
            - cost * price
        )
        return softmax(np.pad(utility, [(0, 0), (0, 0), (0, 1)]), axis=2)

    axes = [range(1, people + 1), range(1, tasks + 1), ["A", "B", "C"]]
    frame = pd.MultiIndex.from_product(axes, names=["person", "task", "concept"]).to_frame(False)
    levels = {"brand": brands, "cancelling": [0, 1], "battery": [20, 30, 40]}
    for name, values in (levels | {"price": [60, 90, 120, 150, 180]}).items():
        frame[name] = rng.choice(values, len(frame))
    chosen = rng.multinomial(1, compute_probabilities(frame, (people, tasks, 3)))
    none = frame[["person", "task"]][::3].assign(concept="none")
    frame = pd.concat([frame.convert_dtypes(), none]).sort_values(["person", "task", "concept"])
    frame["chosen"] = chosen.ravel()

    shelf = pd.read_csv(Path(__file__).parent / "heterogeneity/shelf.csv")
    shares = compute_probabilities(shelf, (200_000, 1, len(shelf))).mean(axis=(0, 1)).round(3)
    parameters = label_values(
        "", ["buy", "brand[Boom]", "brand[Cove]", "cancelling", "battery"], [*means, 0.02]
    )
    return frame, {
        "parameters": parameters,
        "shelf": label_values("", [*shelf["concept"], "none"], shares),
    }


def label_values(prefix, labels, values):
    pairs = zip(labels, values, strict=True)
    return {f"{prefix}[{label}]" if prefix else label: value for label, value in pairs}


STUDIES = {
    "toothpaste/sales.csv": simulate_toothpaste,
    "market/sales.csv": simulate_market,
    "substitutes/demand.csv": simulate_substitutes,
    "panel/weekly.csv": simulate_panel,
    "heterogeneity/tasks.csv": simulate_conjoint,
}

if __name__ == "__main__":
    for name, study in STUDIES.items():
        path, (table, truth) = Path(__file__).parent / name, study()
        table.to_csv(path, index=False, lineterminator="\n")
        path.with_name("truth.json").write_text(json.dumps(truth, indent=1) + "\n")
