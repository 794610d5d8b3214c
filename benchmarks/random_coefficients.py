"""Nevo's random-coefficient model by GMM, and a merger in its 94 markets, beside PyBLP.

Run `python -m benchmarks.random_coefficients`. Each time starts from a data frame. PyBLP starts
from Nevo's published values, and choicec from its three default starts.
"""

import warnings
from statistics import median

import numpy as np
import pandas as pd
import pyblp

import choicec
from benchmarks.support.timing import print_row, time_call

REPEAT_COUNT = 3
SPEC = f"""sales shares of product_ids per market_ids
market_size 1
consumers "{pyblp.data.NEVO_AGENTS_LOCATION}"
roles {{ price: prices, owner: firm_ids }}
utility ~ prices + (sugar + mushy) * (income + age) - sugar - mushy +
  prices:(income + income_squared + child)
pool intercept, prices, sugar, mushy by consumer: partial
instrument prices ~ {" + ".join(f"demand_instruments{index}" for index in range(20))}
scenario merger {{
  firm_ids = 1 where firm_ids == 2
  equilibrium
}}
"""
SIGMA = np.diag([0.3302, 2.4526, 0.0163, 0.2441])
PI = np.array(
    [
        [5.4819, 0, 0.2037, 0],
        [15.8935, -1.2, 0, 2.6342],
        [-0.2506, 0, 0.0511, 0],
        [1.265, 0, -0.8091, 0],
    ]
)


def fit_pyblp(products):
    formulations = (
        pyblp.Formulation("0 + prices", absorb="C(product_ids)"),
        pyblp.Formulation("1 + prices + sugar + mushy"),
    )
    demographics = pyblp.Formulation("0 + income + income_squared + age + child")
    agents = pd.read_csv(pyblp.data.NEVO_AGENTS_LOCATION)
    problem = pyblp.Problem(formulations, products, demographics, agents)
    optimization = pyblp.Optimization("bfgs", {"gtol": 1e-5})
    return problem.solve(SIGMA, PI, optimization=optimization, method="1s")


def simulate_pyblp_merger(results, products):
    owners = products["firm_ids"].replace(2, 1)
    return results.compute_prices(firm_ids=owners, costs=results.compute_costs()).ravel()


def fit_choicec(products):
    return choicec.compile(choicec.parse(SPEC), data=products).fit("gmm", progress=False)


def simulate_choicec_merger(fit, draws):
    return fit.predict(scenario="merger", draws=draws)["price"].to_numpy()


def time_median(call, *arguments):
    """Return the result of a warm-up call, and the median seconds of the calls after it."""
    result = call(*arguments)
    return result, median(time_call(call, *arguments)[1] for _ in range(REPEAT_COUNT))


def main():
    pyblp.options.verbose = False
    warnings.simplefilter("ignore", choicec.SpecWarning)
    products = pd.read_csv(pyblp.data.NEVO_PRODUCTS_LOCATION)
    results, peer_seconds = time_call(fit_pyblp, products)
    fit, seconds = time_median(fit_choicec, products)
    difference = (
        fit.summary()["estimate"]["prices"] - results.beta.item()
    ) / results.beta_se.item()
    print_row("Task", "PyBLP (s)", "choicec (s)", "Speed-up", "Difference")
    print_row(*["---"] * 5)
    times = f"{peer_seconds:.2f}", f"{seconds:.2f}", f"{peer_seconds / seconds:.1f}x"
    print_row("One-step GMM", *times, f"{abs(difference):.1e} standard errors in price")
    expected, peer_seconds = time_median(simulate_pyblp_merger, results, products)
    for draws in (2, 100):
        prices, seconds = time_median(simulate_choicec_merger, fit, draws)
        times = f"{peer_seconds:.2f}", f"{seconds:.2f}", f"{peer_seconds / seconds:.1f}x"
        task = f"Costs and merger prices; choicec also solves {draws} draws"
        print_row(task, *times, f"{np.abs(prices / expected - 1).max():.1e} of a price")


if __name__ == "__main__":
    main()
