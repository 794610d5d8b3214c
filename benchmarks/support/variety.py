"""Seeded inputs of every kind of model, at any size, simulated in plain NumPy."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import expit

from benchmarks.support.datasets import Case, compute_tree_probabilities, simulate_deep_market

OUTCOMES = {
    "normal": lambda rng, eta: rng.normal(eta, 0.5),
    "student_t": lambda rng, eta: eta + 0.5 * rng.standard_t(5, len(eta)),
    "lognormal": lambda rng, eta: rng.lognormal(eta, 0.5),
    "gamma": lambda rng, eta: rng.gamma(4, np.exp(eta) / 4),
    "poisson": lambda rng, eta: rng.poisson(np.exp(eta)),
    "negative_binomial": lambda rng, eta: rng.poisson(rng.gamma(4, np.exp(eta) / 4)),
    "bernoulli": lambda rng, eta: rng.binomial(1, expit(eta)),
    "binomial(trials = 20)": lambda rng, eta: rng.binomial(20, expit(eta)),
    "beta": lambda rng, eta: rng.beta(20 * expit(eta), 20 * expit(-eta)),
}


def add_queries(case, *products):
    """With a scenario and a price decision about some products."""
    chosen = f" for {', '.join(products)}" * bool(products)
    units_role = ", units: y" * ("y" in case.frame)
    questions = f"""
let cost = baseline(price) / 2
roles {{ price: price, cost: cost{units_role} }}
scenario rise {{ price *= 1.05{chosen} }}
optimize best {{
  maximize profit{chosen}
  price within 20%{chosen}
}}
"""
    return replace(case, spec=case.spec + questions)


def simulate_regression(rows, family="normal", stores=0, weeks=0, seed=11):
    """Any stores have an intercept and a price slope each, and any weeks an intercept."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"price": rng.lognormal(0, 0.25, rows).round(2)})
    frame["promo"], frame["heat"] = rng.binomial(1, 0.2, rows), rng.normal(size=rows).round(2)
    slope, formula = np.full(rows, -1.5), "y ~ log(price) + promo + heat"
    eta = 0.8 + 0.3 * frame["promo"].to_numpy() + 0.1 * frame["heat"].to_numpy()
    if stores:
        frame["store"] = store = rng.integers(stores, size=rows)
        eta += rng.normal(0, 0.4, stores)[store]
        slope += rng.normal(0, 0.3, stores)[store]
        formula += " + (1 + log(price) | store)"
    if weeks:
        frame["week"] = week = rng.integers(weeks, size=rows)
        eta += rng.normal(0, 0.2, weeks)[week]
        formula += " + (1 | week)"
    frame["y"] = OUTCOMES[family](rng, eta + slope * np.log(frame["price"].to_numpy()))
    return Case(f"{formula}\nfamily {family}\n", frame, {"log(price)": -1.5})


def simulate_choices(cases, alternatives=6, depth=0, people=0, seed=12):
    """Each nest holds some alternatives and the next nest. Any people differ in their tastes."""
    rng, labels = np.random.default_rng(seed), [f"a{j}" for j in range(alternatives)]
    levels = np.arange(alternatives) * (depth + 1) // alternatives
    paths = [tuple(f"n{d}" for d in range(level)) for level in levels]
    lambdas = {path: 0.4 ** (len(path) / depth) for path in paths if path}
    cost, quality, unseen = rng.normal(size=(3, cases, alternatives))
    columns = {"price": np.exp(0.5 + 0.2 * cost + 0.2 * unseen), "quality": quality, "input": cost}
    frame = pd.DataFrame(
        {
            f"{name}_{a}": x[:, j].round(3)
            for name, x in columns.items()
            for j, a in enumerate(labels)
        }
    )
    coefficients = np.tile([-1.2, 0.5], (cases, 1))
    if people:
        frame["id"] = np.arange(cases) % people
        coefficients += rng.choice([-0.4, 0.4], (people, 1))[frame["id"]]
        coefficients += rng.normal(0, 0.15, (people, 2))[frame["id"]]
    utility = coefficients[:, :1] * columns["price"] + coefficients[:, 1:] * quality
    shares = compute_tree_probabilities(utility + rng.normal(0, 0.2, alternatives), paths, lambdas)
    frame["choice"] = np.take(labels, rng.multinomial(1, shares).argmax(axis=1))
    tree = ""
    for level in range(depth, -1, -1):
        members = ", ".join([*np.compress(levels == level, labels), *filter(None, [tree])])
        tree = f"{f'n{level - 1}' if level else 'nests'} {{ {members} }}"
    spec = f"choice choice among {', '.join(labels)}\nutility ~ price + quality\n"
    return Case(spec + f"{tree}\n" * bool(depth), frame, {"price": -1.2})


def simulate_market(weeks=100, products=30, seed=7):
    return simulate_deep_market(weeks, products, (3, 3), seed=seed)


def simulate_log_shares(weeks):
    case = simulate_market(weeks)
    spec = "sales units of sku per week\nutility ~ log(price) + feature\nfamily log_share\n"
    return Case(spec + "available units > 0\n", case.frame, {})


def simulate_categories(count, weeks=100):
    """Each has products of its own."""
    markets = [simulate_market(weeks, seed=seed) for seed in range(count)]
    frames = [
        case.frame.assign(category=f"c{n}", sku=f"c{n}" + case.frame["sku"])
        for n, case in enumerate(markets)
    ]
    return Case(markets[0].spec + "split by category\n", pd.concat(frames, ignore_index=True), {})


def simulate_overlapping_nests(n):
    case = simulate_choices(2000 * n, depth=1)
    tree = "nests overlapping { a0, low { a1, a2, a3 }, high { a3, a4, a5 } }\n"
    return replace(case, spec=case.spec.partition("nests")[0] + tree)


def append_statement(case, statement):
    return replace(case, spec=f"{case.spec}{statement}\n")


GROWTH = {
    "market": lambda: add_queries(simulate_market(), "p1", "p2", "p3"),
    "market_weeks": lambda: add_queries(simulate_market(weeks=1000), "p1", "p2", "p3"),
    "market_products": lambda: add_queries(simulate_market(products=300), "p1", "p2", "p3"),
    "tree": lambda: add_queries(simulate_choices(5000, 42, depth=2), "a1"),
    "tree_depth": lambda: add_queries(simulate_choices(5000, 42, depth=20), "a1"),
    "stores": lambda: add_queries(simulate_regression(10_000, "negative_binomial", stores=100)),
    "stores_rows": lambda: add_queries(
        simulate_regression(100_000, "negative_binomial", stores=100)
    ),
    "stores_groups": lambda: add_queries(
        simulate_regression(100_000, "negative_binomial", stores=1000)
    ),
}
FAMILIES = {
    **{
        family: lambda n, family=family: simulate_regression(5000 * n, family)
        for family in OUTCOMES
    },
    "normal, crossed": lambda n: simulate_regression(5000 * n, stores=50 * n, weeks=100),
    "poisson, crossed": lambda n: simulate_regression(
        5000 * n, "poisson", stores=50 * n, weeks=100
    ),
    "multinomial logit": lambda n: simulate_choices(2000 * n),
    "nested": lambda n: simulate_choices(2000 * n, depth=2),
    "cross-nested": simulate_overlapping_nests,
    "mixed": lambda n: append_statement(
        simulate_choices(2000 * n, people=200 * n), "pool price, quality by id: partial"
    ),
    "classes": lambda n: append_statement(
        simulate_choices(2000 * n, people=200 * n), "classes 2 by id"
    ),
    "instrument": lambda n: append_statement(
        simulate_choices(2000 * n), "instrument price ~ input"
    ),
    "quasi_multinomial": lambda n: simulate_market(100 * n),
    "dirichlet_multinomial": lambda n: append_statement(
        simulate_market(100 * n), "family dirichlet_multinomial"
    ),
    "multinomial": lambda n: append_statement(simulate_market(100 * n), "family multinomial"),
    "log_share": lambda n: simulate_log_shares(100 * n),
}
"""Each at n times its usual size."""
