"""Seeded inputs of known truth, simulated in plain NumPy, with the spec that fits each."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import logsumexp

ROOT = Path(__file__).parents[2]
REFERENCE = ROOT.parent / "shared" / "reference" / "data"
FORMULAS = {
    "cheese": "log(volume) ~ log(price) + display + (1 + log(price) + display | retailer)",
    "juice_slopes": "log(units) ~ log(price) + deal + feature + (1 + log(price) | store:sku)",
}
ELECTRICITY = ("pf", "cl", "loc", "wk", "tod", "seas")


@dataclass
class Case:
    spec: str
    frame: pd.DataFrame
    truth: dict[str, float]


def compute_tree_probabilities(utility, paths, lambdas):
    """`utility` is [case, alternative]; `paths` gives each alternative's nests, outermost first."""

    def solve(path, members):
        scale, branches = lambdas.get(path, 1.0), {}
        for member in members:
            below = paths[member][: len(path) + 1]
            branches.setdefault(member if below == path else below, []).append(member)
        parts = [
            (utility[:, key], {key: 0.0}) if isinstance(key, int) else solve(key, inside)
            for key, inside in branches.items()
        ]
        value = scale * logsumexp([child_value / scale for child_value, _ in parts], axis=0)
        within = [
            (np.nan_to_num((child_value - value) / scale, nan=-np.inf), logs)
            for child_value, logs in parts
        ]
        return value, {leaf: step + log for step, logs in within for leaf, log in logs.items()}

    with np.errstate(all="ignore"):
        logs = solve((), range(len(paths)))[1]
    return np.exp(np.column_stack([logs[leaf] for leaf in range(len(paths))]))


def simulate_nested_choices(cases, alternatives, seed=0):
    """Three attributes, and nests of two to four alternatives."""
    rng, size = np.random.default_rng(seed), 4 if alternatives % 4 == 0 else 2
    labels = [f"a{j}" for j in range(alternatives)]
    paths = [(f"n{j // size}",) for j in range(alternatives)]
    lambdas = {path: rng.uniform(0.4, 0.8) for path in dict.fromkeys(paths)}
    columns = {
        "price": rng.lognormal(0.5, 0.3, (cases, alternatives)).round(2),
        "quality": rng.normal(size=(cases, alternatives)).round(3),
        "promo": (rng.random((cases, alternatives)) < 0.2) * 1,
    }
    slopes = {"price": -1.0, "quality": 0.5, "promo": 0.4}
    intercepts = np.append(rng.normal(0, 0.4, alternatives - 1), 0)
    utility = intercepts + sum(slopes[name] * columns[name] for name in slopes)
    shares = compute_tree_probabilities(utility, paths, lambdas).cumsum(axis=1)
    wide = {f"{name}_{a}": x[:, j] for name, x in columns.items() for j, a in enumerate(labels)}
    frame = pd.DataFrame(wide)
    frame["choice"] = np.array(labels)[(shares[:, :-1] < rng.random((cases, 1))).sum(axis=1)]
    nests = "\n".join(
        f"  {path[0]} {{ {', '.join(a for a, p in zip(labels, paths, strict=True) if p == path)} }}"
        for path in lambdas
    )
    spec = f"choice choice among {', '.join(labels)}\nutility ~ price + quality + promo\n"
    spec += f"nests {{\n{nests}\n}}\n"
    return Case(spec, frame, slopes | {f"lambda[{path[0]}]": x for path, x in lambdas.items()})


def simulate_deep_market(
    weeks=156, products=500, branches=(3, 3, 3, 4), concentration=20_000, seed=0
):
    """Overdispersed sales under a deep tree, with launches, delistings and pooled price slopes."""
    rng, levels = np.random.default_rng(seed), ["segment", "brand", "line", "pack"][: len(branches)]
    branch_index = np.unravel_index(np.arange(products) % np.prod(branches), branches)
    paths = [
        tuple(
            f"{level[0]}{'.'.join(str(p[j]) for p in branch_index[: d + 1])}"
            for d, level in enumerate(levels)
        )
        for j in range(products)
    ]
    lambdas = {(): 1.0}
    for path in sorted({path[: d + 1] for path in paths for d in range(len(levels))}):
        lambdas[path] = lambdas[path[:-1]] * rng.uniform(0.75, 0.95)
    slope = {path: rng.normal(0, 0.2) for path in lambdas if 0 < len(path) <= 2}
    slopes = np.array([-1.5 + slope[path[:1]] + slope[path[:2]] for path in paths])
    regular = rng.lognormal(1, 0.3, products)
    deal = rng.random((weeks, products)) < 0.15
    price = (regular * np.exp(rng.normal(0, 0.04, deal.shape)) * np.where(deal, 0.8, 1)).round(2)
    feature = deal & (rng.random(deal.shape) < 0.4)
    week = np.arange(weeks)[:, None]
    launch = np.where(rng.random(products) < 0.15, rng.integers(weeks // 2, size=products), -99)
    delist = np.where(
        rng.random(products) < 0.1, rng.integers(weeks * 2 // 3, weeks, size=products), np.inf
    )
    acv = (
        np.clip(np.minimum(week - launch, delist - week) / 8, 0, 1) * rng.uniform(0.6, 1, products)
    ).round(2)
    with np.errstate(divide="ignore"):
        reach = np.array([lambdas[path] for path in paths]) * np.log(acv)
    utility = (
        rng.normal(0, 0.4, products) + slopes * np.log(price / regular) + 0.3 * feature + reach
    )
    weights = rng.gamma(concentration * compute_tree_probabilities(utility, paths, lambdas))
    units = rng.multinomial(200_000, weights / weights.sum(axis=1, keepdims=True))
    week_index, product_index = np.nonzero(acv)
    frame = pd.DataFrame(np.array(paths)[product_index], columns=levels)
    frame["sku"], frame["week"] = [f"p{j}" for j in product_index], week_index + 1
    for name, values in {
        "units": units,
        "price": price,
        "feature": feature * 1,
        "acv": acv,
    }.items():
        frame[name] = values[week_index, product_index]
    spec = (
        "sales units of sku per week\navailable acv\nutility ~ log(price) + feature\n"
        f"pool log(price) by segment > brand: partial\nnests by {' > '.join(levels)}\n"
    )
    truth = {f"lambda[{'/'.join(path)}]": value for path, value in lambdas.items() if path}
    truth |= {f"log(price)[{path[1]}]": value for path, value in zip(paths, slopes, strict=True)}
    return Case(spec, frame, truth | {"feature": 0.3, "concentration": concentration})


def load_dataset(name, spec):
    directory = ROOT / "specs" / "data" if name == "crackers.csv" else REFERENCE
    return Case(spec, pd.read_csv(directory / name), {})


def crackers():
    return load_dataset("crackers.csv", (ROOT / "specs" / "crackers.choice").read_text())


def cheese():
    return load_dataset("cheese.csv", FORMULAS["cheese"])


def juice_slopes():
    return load_dataset("orange_juice.csv.gz", FORMULAS["juice_slopes"])


def juice_sales():
    spec = (
        "sales units of sku per store, week\nutility ~ log(price) + deal + feature\nnests by tier\n"
    )
    return load_dataset("orange_juice.csv.gz", spec + "pool log(price) by sku: partial\n")


def electricity():
    spec = f"choice choice among 1, 2, 3, 4\nutility ~ {' + '.join(ELECTRICITY)} | 0\n"
    return load_dataset("electricity.csv", spec + f"pool {', '.join(ELECTRICITY)} by id: partial\n")
