"""`optimize`: constraints at the candidate prices, ownership, and competing maxima."""

import numpy as np
import pandas as pd
import pytest

from choicec.analysis.optimization.multistart import maximize_with_restarts
from tests.faults.test_scenario_edits import SALES, fit_input, get_column, read_input
from tests.support import fit_spec, get_compile_error, get_estimates

pytestmark = pytest.mark.filterwarnings("ignore::choicec.SpecWarning")
OWNED = SALES + "let cost = 1\nroles { cost: cost, owner: owner }\n"


@pytest.fixture(scope="module")
def market():
    return read_input("misspelt-label-in-later-action")


def test_elasticity_constraint_holds_at_the_recommended_prices():
    fit = fit_input("elasticity-constraint-at-baseline")
    data = read_input("elasticity-constraint-at-baseline")
    prices = data["price"] * fit.optimize("best").prices["multiplier"].item()
    slope = get_estimates(fit)["price"]
    elasticity = np.average(slope * prices, weights=np.exp(slope * prices))
    assert elasticity == pytest.approx(-1.6, abs=0.005)


def test_named_question_in_a_chance_constraint_uses_the_candidate_prices(market):
    text = """ask moved = diversion("A", "B")
    optimize best {
      maximize revenue for B
      price within 50%
      subject to P(moved < 0.6) > 0.9
    }"""
    fit = fit_spec(SALES + text, market, "laplace", draws=40, chains=1)
    multiplier = fit.optimize("best", data=market).prices["multiplier"].item()
    edited = market.assign(price=market["price"] * np.where(market["sku"] == "B", multiplier, 1))
    draws = fit.diversion(data=edited, by_draw=True)["A", "B"]
    assert 0.9 < (draws < 0.6).mean() < 1


def test_within_defaults_to_the_objectives_products(market):
    fit = fit_spec(
        OWNED + "optimize best { maximize profit for them\nprice within 10% }", market, draws=20
    )
    best = fit.optimize("best")
    assert best.prices["alternative"].tolist() == ["B", "C"]
    units = best.totals[best.totals["quantity"] == "units"].set_index("products")["scenario"]
    by_product = get_column(best.outcomes, "units")
    assert units.to_dict() == pytest.approx(
        {"them": by_product["B"] + by_product["C"], "all products": by_product["total"]}
    )


def test_rival_price_is_not_a_decision_variable(market):
    optimize = "optimize best { maximize revenue for B\nprice within 10% for A, B }"
    assert "rival" in get_compile_error(OWNED + optimize, market).message
    assert "for A" in fit_spec(SALES + optimize, market, draws=20).optimize("best").notes[0]


@pytest.mark.parametrize("constraint", ["", "subject to change(units, best) > -0.99"])
def test_search_finds_the_higher_of_two_revenue_peaks(constraint):
    """Revenue has a local maximum near the current price, and a higher one at twice that."""
    price = np.linspace(1, 4, 60)
    log_revenue = -((price - 2.5) ** 4) + 1.2 * (price - 2.5) ** 2 + 0.2 * price
    noise = np.random.default_rng(0).normal(0, 0.01, len(price))
    data = pd.DataFrame({"price": price, "units": np.exp(5 + log_revenue + noise) / price})
    text = f"""log(units) ~ log(price) + poly(price, 4)
    optimize best {{ maximize revenue\nprice within 95%\n{constraint} }}"""
    best = fit_spec(text, data, draws=20).optimize("best", data=pd.DataFrame({"price": [1.9]}))
    assert best.prices["optimum"].item() == pytest.approx(price[log_revenue.argmax()], abs=0.05)


@pytest.mark.parametrize("dimension", [2, 5, 40])
def test_restarts_find_each_coordinates_best_basin(dimension):
    from scipy.optimize import minimize

    signs = np.resize([1.0, -1.0], dimension)

    def compute_score(x):
        y = signs * x
        return float(np.sum(np.exp(-8 * (y + 0.2) ** 2) + 2 * np.exp(-30 * (y - 0.8) ** 2)))

    def compute_gradient(x):
        steps = 1e-6 * np.eye(dimension)
        return np.array([compute_score(x + h) - compute_score(x - h) for h in steps]) / 2e-6

    def maximize_locally(start):
        return minimize(lambda x: -compute_score(x), start, bounds=[(-1, 1)] * dimension).x

    bounds = -np.ones(dimension), np.ones(dimension)
    best = maximize_with_restarts(
        maximize_locally, compute_score, compute_score, compute_gradient, bounds
    )
    assert best == pytest.approx(0.8 * signs, abs=0.01)


def test_scan_skips_prices_at_which_the_model_is_undefined():
    data = read_input("elasticity-constraint-at-baseline")
    text = """log(units) ~ price + offset(0 * log(price - 0.9))
    roles { cost: cost }
    optimize best { maximize profit\nprice within 90% }"""
    fit = fit_spec(text, data, draws=20)
    best = fit.optimize("best", data=pd.DataFrame({"price": [3.0], "cost": [2.0]}))
    expected = 2 - 1 / get_estimates(fit)["price"]
    assert best.prices["optimum"].item() == pytest.approx(expected, rel=1e-3)
