"""Shelf prices, assortments and rivals' responses, against enumeration with a NumPy logit."""

import json
from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize, minimize_scalar

import choicec
from choicec.analysis.optimization import market_sums, price_grid, price_optimizer
from choicec.dsl.ir.statements import Optimize
from tests.market_samples import COSTS, OWNERS, SALES, simulate_sales
from tests.support import fit_spec, get_compile_error, get_estimates

pytestmark = pytest.mark.filterwarnings("ignore::choicec.SpecWarning", "error::RuntimeWarning")
LOGIT = f"{SALES}market_size 5000\nfamily multinomial\nutility ~ price\n"
OBJECTIVE = "maximize profit for Us where week > 26"
SHELF = "price between 1.49 and 3.49"


def fit_block(data, *lines, model=LOGIT + COSTS, method="mle", **settings):
    body = "\n".join(lines)
    return fit_spec(f"{model}optimize best {{\n{body}\n}}\n", data, method, **settings)


class Logit:
    """The last three weeks of `data`, by [week, product], anchored at the units sold."""

    def __init__(self, data, slope):
        rows = data[data["week"] > 26]
        self.price, self.cost, self.units = (
            rows[x].to_numpy().reshape(3, -1) for x in ("price", "cost", "units")
        )
        self.slope, self.count = slope, self.price.shape[1] // 2
        self.odds = self.units / (5000 - self.units.sum(axis=1, keepdims=True))

    def set_prices(self, own):
        return np.hstack([np.tile(own, (3, 1)), self.price[:, self.count :]])

    def compute_units(self, prices, is_offered=1):
        odds = self.odds * np.exp(self.slope * (prices - self.price)) * is_offered
        return 5000 * odds / (1 + odds.sum(axis=-1, keepdims=True))

    def compute_profit(self, prices, is_offered=1):
        profits = (prices - self.cost) * self.compute_units(prices, is_offered)
        return profits[..., : self.count].sum(axis=(-2, -1))

    def compute_margin(self, prices):
        return (
            self.compute_profit(prices)
            / (prices * self.compute_units(prices))[:, : self.count].sum()
        )


RULES = {
    'price("p0") + 0.5 <= price("p1")': lambda x, _: x[0] + 0.5 <= x[1] + 1e-9,
    'price("p2") / 96 < price("p1") / 128': lambda x, _: x[2] / 96 < x[1] / 128,
    'margin(for = "Us") >= 0.52': lambda x, m: m.compute_margin(m.set_prices(x)) >= 0.52,
}


@pytest.mark.parametrize(
    ("seed", "search"), [(0, "whole"), (1, "scenarios"), (2, "integer"), (3, "integer")]
)
def test_endings_and_rules_match_enumeration(monkeypatch, seed, search):
    if search == "integer":
        monkeypatch.setattr(price_grid, "_MAX_LISTED_POINTS", 0)
    if search == "scenarios":
        monkeypatch.setattr(price_optimizer, "build_market", lambda *_: None)
    data, rules = (
        simulate_sales(seed),
        dict(list(RULES.items())[: 2 if search == "scenarios" else 3]),
    )
    lines = (f"subject to {rule}" for rule in rules)
    fit = fit_block(data, OBJECTIVE, SHELF, "price ends in 0.49, 0.99", *lines)
    best, logit = fit.optimize("best", draws=2), Logit(data, get_estimates(fit)["price"])

    def enumerate_prices(names):
        grid = product([1.49, 1.99, 2.49, 2.99, 3.49], repeat=3)
        allowed = (x for x in grid if all(rules[name](x, logit) for name in names))
        return max((logit.compute_profit(logit.set_prices(x)), x) for x in allowed)

    profit, prices = enumerate_prices(rules)
    assert tuple(best.prices["optimum"]) == prices
    assert best.gain["estimate"][0] == pytest.approx(profit - logit.compute_profit(logit.price))
    costs = [enumerate_prices(rules.keys() - {name})[0] - profit for name in rules]
    assert list(best.rules["cost"]) == pytest.approx(costs)
    assert list(best.rules["binding"]) == [cost > 0 for cost in costs]
    assert ("Every combination" in best.notes[-1]) == (search != "integer")


def test_unrounded_prices_and_shadow_price_match_scipy():
    data = simulate_sales()
    fit = fit_block(
        data, OBJECTIVE, SHELF, 'subject to price("p0") == price("p2") and price("p1") <= 1.7'
    )
    best, logit = fit.optimize("best", draws=2), Logit(data, get_estimates(fit)["price"])

    def maximize(cap):
        return minimize_scalar(
            lambda x: -logit.compute_profit(logit.set_prices([x, cap, x])), (2, 3)
        )

    result = maximize(1.7)
    assert list(best.prices["optimum"]) == pytest.approx([result.x, 1.7, result.x], abs=2e-4)
    slope = (result.fun - maximize(1.7 + 1e-5).fun) / 1e-5
    assert best.rules["shadow_price"][1] == pytest.approx(slope, rel=1e-2)
    assert best.totals["baseline"][0] == pytest.approx(logit.units[:, :3].sum())


@pytest.mark.parametrize("endings", ["", "price ends in 0.19, 0.39, 0.59, 0.79, 0.99"])
def test_estimated_costs_of_rules_are_near_the_searched_ones(monkeypatch, endings):
    lines = (f"subject to {rule}" for rule in list(RULES)[:2])
    fit = fit_block(simulate_sales(), OBJECTIVE, SHELF, endings, *lines)
    expected = fit.optimize("best", draws=2).rules
    monkeypatch.setattr(price_optimizer.Optimizer, "_search_budget", 0)
    assert expected["binding"][0]
    assert list(fit.optimize("best", draws=2).rules["cost"]) == pytest.approx(
        expected["cost"], rel=0.2
    )


def test_chance_constraint_holds_on_all_draws_with_endings():
    data, limit = simulate_sales(), 'P(change(units, best, for = "Us") > -0.05) > 0.9'
    lines = OBJECTIVE, SHELF, "price ends in 0.29, 0.59, 0.99", f"subject to {limit}"
    fit = fit_block(data, *lines, method="laplace", draws=150, chains=1)
    logit = Logit(data, fit.ask("coef(price)", by_draw=True).to_numpy()[..., None])
    grid = product([1.59, 1.99, 2.29, 2.59, 2.99, 3.29], repeat=3)

    def compute_score(x):
        prices = logit.set_prices(x)
        ratios = logit.compute_units(prices)[..., :3].sum(axis=(1, 2)) / logit.units[:, :3].sum()
        return logit.compute_profit(prices).mean() * ((ratios > 0.95).mean() > 0.9)

    assert tuple(fit.optimize("best").prices["optimum"]) == max(grid, key=compute_score)
    assert fit.ask(limit)["estimate"][0] == 1


@pytest.mark.parametrize(
    ("endings", "rules", "conflict"),
    [
        (
            "",
            [
                'price("p0") >= price("p1") + 1',
                'price("p2") >= 1.6',
                'price("p1") >= price("p2") + 1.2',
                'price("p2") <= 3',
            ],
            [0, 2],
        ),
        (
            "price ends in 0.99",
            ['price("p1") >= 2', 'price("p0") >= 2.1', 'price("p0") <= 2.9'],
            [1, 2],
        ),
        ("", ['price("p0") <= 3', 'margin(for = "p1") >= 0.6', 'price("p1") <= 2'], [1, 2]),
    ],
)
def test_conflict_names_a_smallest_set(endings, rules, conflict):
    lines = (f"subject to {rule}" for rule in rules)
    fit = fit_block(simulate_sales(), OBJECTIVE, SHELF, endings, *lines)
    with pytest.raises(choicec.SpecError) as caught:
        fit.optimize("best", draws=2)
    (error,) = caught.value.diagnostics
    assert error.code == "infeasible"
    assert [index for index, rule in enumerate(rules) if rule in error.message] == conflict


@pytest.mark.parametrize("search", ["whole", "scenarios", "local"])
def test_delisting_matches_enumeration(monkeypatch, search):
    if search == "local":
        monkeypatch.setattr(price_optimizer, "WORK_BUDGET", 50_000)
    if search == "scenarios":
        monkeypatch.setattr(price_optimizer, "build_market", lambda *_: None)
    data = simulate_sales(4, product_count=10)
    data["cost"] += np.tile(np.arange(10) % 5 * 0.3, 30)
    fit = fit_block(data, OBJECTIVE, "remove up to 2 for Us")
    best, logit = fit.optimize("best", draws=2), Logit(data, 0.0)
    subsets = [x for size in range(3) for x in combinations(range(5), size)]
    profit, removed = max(
        (logit.compute_profit(logit.price, ~np.isin(range(10), x)), x) for x in subsets
    )
    assert best.removed == [f"p{x}" for x in removed] != []
    assert best.totals["scenario"][2] == pytest.approx(profit)
    assert ("All 16 assortments" in best.notes[-1]) == (search != "local")


def test_candidates_and_prices_are_chosen_together_from_a_saved_fit(tmp_path, run):
    data, path = simulate_sales(), tmp_path / "candidates.csv"
    candidates = pd.DataFrame(
        {"sku": ["n0", "n1", "n2"], "like": ["p0", "p3", "p5"], "cost": [1.4, 0.6, None]}
    )
    candidates.assign(remark="text").to_csv(path, index=False)
    fit = fit_block(data, OBJECTIVE, "price between 1 and 5", f'add up to 1 from "{path}"')
    fit.save(tmp_path / "fit.nc")
    path.unlink()
    record = json.loads(
        run("optimize", tmp_path / "fit.nc", "--draws", 2, "--format", "json").stdout
    )
    results = []
    for name, like, cost in candidates.to_numpy():
        logit = Logit(data, get_estimates(fit)["price"])
        order, logit.count = [0, 1, 2, int(like[1]), 3, 4, 5], 4
        logit.price, logit.cost, logit.odds = (
            x[:, order] for x in (logit.price, logit.cost, logit.odds)
        )
        logit.cost[:, 3] = logit.cost[:, 3] if np.isnan(cost) else cost
        result = minimize(lambda x, m=logit: -m.compute_profit(m.set_prices(x)) / 1e3, [2.0] * 4)
        results.append((result.fun, name, list(result.x)))
    _, name, prices = min(results)
    assert record["added"] == [name]
    assert [row["optimum"] for row in record["prices"]] == pytest.approx(prices, abs=1e-3)


@pytest.mark.parametrize("rivals", ["follow 0.5", "nash", "nash, implied"])
def test_rivals_respond(rivals):
    data, is_implied = simulate_sales(), "implied" in rivals
    model = LOGIT + (OWNERS if is_implied else COSTS)
    fit = fit_block(
        data, OBJECTIVE, "price between 1 and 5", f"rivals {rivals.split(',')[0]}", model=model
    )
    best, logit = fit.optimize("best", draws=2), Logit(data, get_estimates(fit)["price"])
    makers = data["maker"][:6].to_numpy()

    def compute_markups(units):
        return -1 / logit.slope / (1 - units @ (makers[:, None] == makers) / 5000)

    if is_implied:
        logit.cost = logit.price - compute_markups(logit.units)

    def respond(own):
        prices = logit.set_prices(own)
        if "follow" in rivals:
            prices[:, 3:] *= 1 + 0.5 * (
                (prices / logit.price)[:, :3].mean(axis=1, keepdims=True) - 1
            )
        for _ in range(40 * ("nash" in rivals)):
            prices[:, 3:] = (logit.cost + compute_markups(logit.compute_units(prices)))[:, 3:]
        return prices

    starts = 2 + 3 * np.eye(4, 3)[0 if "follow" in rivals else 3 :]
    results = (
        minimize(lambda x: -logit.compute_profit(respond(x)) / 1e3, start, bounds=[(1, 5)] * 3)
        for start in starts
    )
    result = min(results, key=lambda x: x.fun)
    assert list(best.prices["optimum"]) == pytest.approx(result.x, abs=1e-3)
    gain = -1e3 * result.fun - logit.compute_profit(logit.price)
    assert best.gain["estimate"][0] == pytest.approx(gain, rel=1e-5)


def test_closed_form_sums_and_derivatives_match_scenarios(monkeypatch):
    model = f"{SALES}{COSTS}utility ~ log(price)\nnests by form\ntotal ~ inclusive_value\n"
    rule = 'subject to margin(for = "p1") > 0 and change(share, best, for = "Them") > -1'
    lines = OBJECTIVE, SHELF, rule, "rivals follow 0.3", "remove up to 1"
    fit = fit_block(simulate_sales(), *lines, model=model, method="laplace", draws=4, chains=1)
    (statement,), context = fit.spec.find_all(Optimize), fit.get_contexts()[None]
    closed_form = context.build_optimizer(statement)._exact.sums
    monkeypatch.setattr(price_optimizer, "build_market", lambda *_: None)
    scenarios = context.build_optimizer(statement)._exact.sums
    assert isinstance(closed_form, market_sums.MarketSums)
    arguments = np.array([0.9, 1.2, 1.1]), frozenset({2})
    assert closed_form.compute_sums(*arguments) == pytest.approx(scenarios.compute_sums(*arguments))
    expected = scenarios.differentiate(*arguments, 5)
    assert closed_form.differentiate(*arguments, 5) == pytest.approx(expected, rel=1e-5, abs=1e-4)


def test_split_regression_prices_each_of_the_owner_s_products():
    model = f"split by sku\nlog(units) ~ log(price)\n{COSTS}"
    lines = OBJECTIVE, "price between 1 and 9", "subject to margin() >= 0.6"
    data = simulate_sales()
    results = fit_block(data, *lines, model=model).optimize("best", draws=2)
    prices = [price for result in results.values() for price in result.prices["optimum"]]
    assert prices == pytest.approx(list(data["cost"][:3] / 0.4), rel=1e-4)


@pytest.mark.parametrize(
    ("line", "code"),
    [
        ("price between 3 and 2", "bad-scenario"),
        ("price within 5%\nprice ends in 0.99", "bad-scenario"),
        ("price between 2 and 2.5\nprice ends in 0.99", "infeasible"),
        (f"{SHELF} for p3", "bad-scenario"),
        (f"{SHELF}\nrivals follow", "bad-scenario"),
        (f"{SHELF}\nrivals nash\nrivals fixed", "duplicate-statement"),
        (f'{SHELF}\nrivals nash\nsubject to price("p0") < price("p3")', "not-supported"),
        (f'{SHELF}\nsubject to price("p9") < 3', "unknown-label"),
        ("remove up to 1.5", "bad-scenario"),
        ("remove up to 1 for Them", "bad-scenario"),
    ],
)
def test_check_refuses_bad_lines(line, code):
    text = f"{LOGIT}{COSTS}optimize best {{\n{OBJECTIVE}\n{line}\n}}"
    assert get_compile_error(text, simulate_sales()).code == code
