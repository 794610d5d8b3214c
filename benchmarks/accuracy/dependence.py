"""Do default intervals widen for simulated shocks, and only then?

Run `python -m benchmarks.accuracy.dependence`.
The results are in docs/accuracy.md. Every panel has stores,
weeks and products, simulated in plain NumPy, and no spec names a key that its layout does not need.
"""

import argparse
import warnings

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from scipy.special import softmax

import choicec
from benchmarks.support.timing import print_row

_SLOPE = -2.0
_PRODUCT_COUNT = 4
SPECS = {
    "regression": "log(volume) ~ log(price) + product",
    "poisson": "visits ~ log(price) + product\nfamily poisson",
    "sales": "sales units of product per store, week\nutility ~ log(price)",
    "choice": "choice chosen of product per store, week\nutility ~ log(price)",
}
DESIGNS = {
    "independent": {"store_count": 30, "week_count": 52, "shock_sd": 0.0},
    "store and week shocks": {"store_count": 30, "week_count": 52, "shock_sd": 0.15},
    "12 stores, 26 weeks": {"store_count": 12, "week_count": 26, "shock_sd": 0.15},
    "persistent weeks": {"store_count": 30, "week_count": 104, "shock_sd": 0.15, "rho": 0.7},
    "one store, persistent": {"store_count": 1, "week_count": 156, "shock_sd": 0.15, "rho": 0.7},
}


def simulate_panel(rng, store_count, week_count, shock_sd, rho=0.0):
    """Prices vary by store and by week, as do the demand shocks, which are independent of them."""
    shape = store_count, week_count, _PRODUCT_COUNT

    def draw_shared():
        noise = rng.normal(size=(week_count + 50, _PRODUCT_COUNT))
        weekly = lfilter([np.sqrt(1 - rho**2)], [1, -rho], noise, axis=0)[50:]
        return weekly + rng.normal(size=(store_count, 1, _PRODUCT_COUNT))

    log_price = 0.15 * draw_shared() + 0.1 * rng.normal(size=shape)
    utility = _SLOPE * log_price + shock_sd * draw_shared() + np.linspace(0, 0.5, _PRODUCT_COUNT)
    shares = softmax(utility, axis=2)
    noisy_shares = rng.gamma(200 * shares)
    columns = {
        "price": np.exp(log_price),
        "volume": np.exp(utility + 0.3 * rng.normal(size=shape)),
        "visits": rng.poisson(10 * np.exp(utility)),
        "units": rng.multinomial(1000, noisy_shares / noisy_shares.sum(axis=2, keepdims=True)),
        "chosen": rng.multinomial(1, shares),
    }
    store, week, product = np.indices(shape).reshape(3, -1)
    keys = {"store": store, "week": week, "product": np.array(list("abcd"))[product]}
    return pd.DataFrame(keys | {name: values.ravel() for name, values in columns.items()})


def score_fit(spec, frame, seed, method):
    """Return whether the interval covers the slope, and the reported sd over the likelihood's."""
    fit = choicec.compile(choicec.parse(spec), frame).fit(method, seed=seed, progress=False)
    summary, errors = fit.summary().loc["log(price)"], fit.robust_errors().loc["log(price)"]
    return summary["lower"] < _SLOPE < summary["upper"], errors["reported"] / errors["sd"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=400)
    parser.add_argument("--method", default="laplace")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", choicec.SpecWarning)
    print_row("Data", "Model", "Coverage", "sd within 10% of unadjusted", "Median ratio")
    for design_name, design in DESIGNS.items():
        seeds = range(arguments.repeats)
        frames = [simulate_panel(np.random.default_rng(seed), **design) for seed in seeds]
        for model_name, spec in SPECS.items():
            scores = [score_fit(spec, frames[seed], seed, arguments.method) for seed in seeds]
            covered, ratios = np.array(scores).T
            cells = f"{covered.mean():.1%}", f"{(np.abs(ratios - 1) < 0.1).mean():.1%}"
            print_row(design_name, model_name, *cells, f"{np.median(ratios):.2f}")


if __name__ == "__main__":
    main()
