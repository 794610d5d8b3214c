"""Shelf prices for 100 products under 200 rules, a delisting, a merger, and elasticities.

python -m benchmarks.pricing [--products N] [--draws N] [CASE ...]
"""

import argparse
import resource
import time
import warnings
from collections.abc import Callable
from functools import partial
from itertools import pairwise

import numpy as np
import pandas as pd

import choicec

_MODEL = """sales units of sku per week
market_size 200000
nests by segment
utility ~ price
roles { cost: cost, owner: maker }
"""


def simulate_sales(own_count: int) -> pd.DataFrame:
    """Return 60 weeks of `own_count` products of Us, and half as many of two rivals."""
    rng, count = np.random.default_rng(0), own_count * 3 // 2
    week, product = np.divmod(np.arange(60 * count), count)
    cost = (rng.uniform(1.0, 1.8, count) + np.arange(count) % 4 * 0.2)[product]
    price = (cost + 0.9) * rng.lognormal(0, 0.12, len(week))
    utility = rng.normal(-4.5, 0.6, count)[product] + 1.3 * (cost + 0.9 - price)
    weights = np.exp((utility + rng.normal(0, 0.05, len(week))) / 0.7)
    nest_sums = np.bincount(week * 5 + product % 5, weights)
    totals = 1 + (nest_sums**0.7).reshape(-1, 5).sum(axis=1)
    shares = weights * nest_sums[week * 5 + product % 5] ** -0.3 / totals[week]
    maker = np.where(product < own_count, "Us", np.where(product % 2, "Them", "Other"))
    columns = {"week": week, "sku": [f"p{x}" for x in product], "segment": product % 5}
    units = rng.poisson(200_000 * shares)
    return pd.DataFrame(columns | {"maker": maker, "cost": cost, "price": price, "units": units})


def write_blocks(count: int) -> str:
    """Return a block with two rules for each of `count` products, and a delisting."""
    names = [f'"p{x}"' for x in range(count)]
    ladders = [pair for start in range(0, count, 4) for pair in pairwise(names[start : start + 4])]
    rules = [f"price({a}) + 0.1 <= price({b})" for a, b in ladders]
    rules += [f"margin(for = {name}) >= 0.3" for name in names]
    rules += ['P(change(units, list, for = "Us") > -0.25) > 0.9']
    parities = zip(names[3::4], names[::4], strict=False)
    rules += [f"price({a}) / 96 <= price({b}) / 64" for a, b in parities]
    lines = "\n".join(f"  subject to {rule}" for rule in rules[: 2 * count])
    return f"""optimize list {{
  maximize profit for Us where week > 46
  price between 1.29 and 5.99
  price ends in 0.09, 0.29, 0.49, 0.79, 0.99
{lines}
}}
optimize range {{
  maximize profit for Us where week > 46
  remove up to 10 for Us
}}
"""


def prepare_optimization(name: str, product_count: int, draw_count: int) -> Callable[[], object]:
    spec = choicec.parse(_MODEL + write_blocks(product_count))
    model = choicec.compile(spec, data=simulate_sales(product_count))
    fit = model.fit("laplace", draws=draw_count, chains=1, seed=1, progress=False)
    return lambda: fit.optimize(name).gain["estimate"][1]


def prepare_elasticities(term: str, product_count: int, draw_count: int) -> Callable[[], object]:
    """Return the elasticity matrix of twice `product_count` products, with `term` in the model."""
    spec = choicec.parse(_MODEL.replace("~ price", f"~ price{term}"))
    model = choicec.compile(spec, data=simulate_sales(product_count * 4 // 3))
    fit = model.fit("laplace", draws=draw_count, chains=1, seed=1, progress=False)
    fit.elasticities(draws=2)
    return lambda: fit.elasticities()["estimate"].min()


def prepare_merger() -> Callable[[], object]:
    """Return the merger of firms 1 and 2 in Nevo's cereal data, at the point estimate."""
    import pyblp

    text = """sales shares of product_ids per market_ids
market_size 1
family log_share
utility ~ prices
fix prices = -30.097755
roles { price: prices, owner: firm_ids }
scenario merger {
  firm_ids = 1 where firm_ids == 2
  equilibrium
}"""
    data = pd.read_csv(pyblp.data.NEVO_PRODUCTS_LOCATION)
    fit = choicec.compile(choicec.parse(text), data=data).fit("mle", progress=False)
    fit.marginal_costs(draws=2)
    return lambda: fit.predict(scenario="merger", draws=2)["price"].mean()


_CASES = {
    "list": partial(prepare_optimization, "list"),
    "range": partial(prepare_optimization, "range"),
    "merger": lambda *_: prepare_merger(),
    "no-lag": partial(prepare_elasticities, ""),
    "price-lag": partial(prepare_elasticities, " + lag(price, along = week, fill = 2.5)"),
    "sales-lag": partial(prepare_elasticities, " + lag(log1p(units), along = week, fill = 6)"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", choices=list(_CASES))
    parser.add_argument("--products", type=int, default=100)
    parser.add_argument("--draws", type=int, default=1000)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", choicec.SpecWarning)
    for case in arguments.cases or _CASES:
        run = _CASES[case](arguments.products, arguments.draws)
        start, cpu_start = time.perf_counter(), time.process_time()
        result = run()
        seconds, cpu_seconds = time.perf_counter() - start, time.process_time() - cpu_start
        megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(f"{case}: {seconds:.2f} s ({cpu_seconds:.2f} CPU), {megabytes:.0f} MB, {result:.5f}")


if __name__ == "__main__":
    main()
