"""Optimised prices, against a grid and the logit markup."""

import numpy as np
import pytest

from tests import gallery, samples
from tests.support import compile_text, fit_spec, get_codes, get_compile_error, get_estimates

pytestmark = pytest.mark.filterwarnings("ignore::choicec.SpecWarning")
ROLES = "roles { price: price, cost: unit_cost }\n"
MARKET = gallery.DEMAND + ROLES + "nests by brand\n"


def simulate_market_with_cost():
    return samples.simulate_market(stores=2, weeks=8).assign(unit_cost=1.5)


def optimize_prices(directives, method="laplace"):
    text = f"{MARKET}optimize best {{\nmaximize profit for p01, p02\n{directives}\n}}"
    fit = fit_spec(text, simulate_market_with_cost(), method, chains=1, draws=40)
    return fit, fit.optimize("best")


def test_optimal_prices_match_grid_search():
    fit, best = optimize_prices("price within 90% for p01, p02")

    def compute_profit(first, second):
        table = fit.scenario(f"price *= {first} for p01\nprice *= {second} for p02")
        rows = table[(table["quantity"] == "profit") & table["alternative"].isin(["p01", "p02"])]
        return rows["scenario"].sum()

    multipliers, steps = best.prices["multiplier"].to_numpy(), np.linspace(1, 1.9, 10)
    grid = {(a, b): compute_profit(a, b) for a in steps for b in steps}
    assert multipliers == pytest.approx(max(grid, key=grid.get), abs=0.1)
    assert compute_profit(*multipliers) >= max(grid.values())
    assert best.gain_draws.mean() == pytest.approx(
        compute_profit(*multipliers) - compute_profit(1, 1)
    )


def test_optimal_logit_price_matches_closed_form_markup():
    data = samples.simulate_long().assign(unit_cost=0.5)
    optimize = "optimize best {\nmaximize profit for a\nprice within 99% for a\n}"
    fit = fit_spec(f"{gallery.LONG}{ROLES}utility ~ price + time\n{optimize}", data)
    one = data[data["id"] == 1].assign(price=2.0)
    price = 2 * fit.optimize("best", data=one).prices["multiplier"].item()
    share = fit.predict(one.assign(price=[price, 2, 2, 2]))["probability"].iloc[0]
    assert price - 0.5 == pytest.approx(-1 / (get_estimates(fit)["price"] * (1 - share)), rel=1e-2)


def test_optimum_at_bound_and_out_of_range_price_warn():
    _, best = optimize_prices("price within 5% for p01, p02")
    assert best.prices["multiplier"].tolist() == pytest.approx([1.05, 1.05])
    assert set(get_codes(best)) == {"optimum-at-bound", "outside-range"}


def test_a_chance_constraint_binds():
    limit = 'P(change(units, best, for = "p01") > -0.1)'
    fit, _ = optimize_prices(f"price within 90% for p01\nsubject to {limit} > 0.9")
    assert 0.9 < fit.ask(limit)["estimate"].item() < 1


def test_per_store_prices_gain_at_least_uniform_price():
    (_, common), (_, per_store) = (
        optimize_prices(f"price within 90% for p01{by}") for by in ("", " by store")
    )
    assert len(per_store.prices) == 2 and per_store.gain_draws.mean() >= common.gain_draws.mean()


def test_bounds_are_required():
    text = MARKET + "optimize best {\nmaximize profit\n"
    diagnostic = get_compile_error(text + "}", simulate_market_with_cost())
    assert diagnostic.code == "bad-scenario" and "`optimize` needs bounds" in diagnostic.message
    assert diagnostic.span.line == MARKET.count("\n") + 1 and "price within" in diagnostic.hint
    assert not compile_text(text + "price within 15%\n}", simulate_market_with_cost()).diagnostics
