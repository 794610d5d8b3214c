"""Marginal costs and Bertrand-Nash prices, against closed forms and first-order conditions."""

import json

import numpy as np
import pandas as pd
import pytest

import choicec
from choicec.analysis.markets import equilibrium
from tests.market_samples import COSTS, OWNERS, SALES, simulate_choices, simulate_sales
from tests.support import fit_spec, get_compile_error, get_estimates

pytestmark = pytest.mark.filterwarnings("ignore::choicec.SpecWarning", "error::RuntimeWarning")
DATA = simulate_sales()
LOGIT = f"{SALES}market_size 5000\nutility ~ price\n"
MERGER = 'scenario merger {\n maker = "Us" where maker == "Them"\n equilibrium\n}\n'


@pytest.fixture(scope="module")
def fit():
    return fit_spec(LOGIT + OWNERS + MERGER, DATA, "laplace", draws=20, chains=1)


def compute_logit_markups(data, shares, slope):
    return -1 / slope / (1 - shares.groupby([data["week"], data["maker"]]).transform("sum"))


def test_costs_match_the_logit_markup_in_every_draw(fit):
    slopes = fit.ask("coef(price)", by_draw=True).to_numpy().ravel()
    expected = [
        DATA["price"] - compute_logit_markups(DATA, DATA["units"] / 5000, x) for x in slopes
    ]
    assert fit.marginal_costs(by_draw=True).to_numpy() == pytest.approx(np.array(expected))
    assert fit.marginal_costs()["estimate"].to_numpy() == pytest.approx(np.median(expected, axis=0))


def test_own_elasticities_match_the_logit_formula(fit):
    expected = get_estimates(fit)["price"] * DATA["price"] * (1 - DATA["units"] / 5000)
    assert fit.marginal_costs()["elasticity"].to_numpy() == pytest.approx(expected)


def test_observed_prices_are_the_equilibrium_of_their_implied_costs(fit):
    table = fit.predict(scenario="equilibrium")
    assert table["price"].to_numpy() == pytest.approx(DATA["price"], rel=1e-9)
    assert table["units"].to_numpy() == pytest.approx(DATA["units"], rel=1e-8)
    assert fit.scenario("equilibrium")["change"].abs().max() < 1e-8


def test_merger_matches_logit_prices_profit_and_surplus():
    fit = fit_spec(LOGIT + OWNERS + MERGER, DATA.sample(frac=1, random_state=0))
    slope, costs = get_estimates(fit)["price"], fit.marginal_costs(draws=2)["estimate"].sort_index()
    after = fit.predict(scenario="merger", draws=2).sort_index()
    merged = DATA.replace({"maker": {"Them": "Us"}})
    markups = compute_logit_markups(merged, after["probability"], slope)
    assert (after["price"] - costs).to_numpy() == pytest.approx(markups)
    odds = DATA["units"] / (5000 - DATA.groupby("week")["units"].transform("sum"))
    new_odds = odds * np.exp(slope * (after["price"] - DATA["price"]))
    sums = [1 + x.groupby(DATA["week"]).sum() for x in (odds, new_odds)]
    assert after["probability"].to_numpy() == pytest.approx(new_odds / sums[1][DATA["week"]].values)
    surplus = fit.consumer_surplus("merger", draws=2)["estimate"][0]
    assert surplus == pytest.approx(-5000 / slope * np.log(sums[1] / sums[0]).sum())
    profits = [((x["price"] - costs) * x["units"]).sum() for x in (DATA, after)]
    total = fit.scenario("merger", draws=2).iloc[-1]
    assert [total["quantity"], total["baseline"], total["scenario"]] == [
        "profit",
        *map(pytest.approx, profits),
    ]
    change = fit.ask("change(profit, merger)", draws=2)["estimate"][0]
    assert change == pytest.approx(profits[1] / profits[0] - 1)


def compute_profit_slopes(fit, data, keys):
    """Return the derivative of each product's owner's profit in the log of the product's price."""
    slopes = []
    for sku, maker in data.dropna(subset="maker")[["sku", "maker"]].drop_duplicates().values:
        sides = []
        for step in (1e-5, -1e-5):
            trial = data.assign(price=data["price"] * np.exp(step * (data["sku"] == sku)))
            table = fit.predict(trial, draws=2)
            profit = (trial["price"] - trial["cost"]) * table.get("units", table["probability"])
            sides.append(np.log(profit[data["maker"] == maker].groupby(keys).sum()))
        slopes.append((sides[0] - sides[1]) / 2e-5)
    return np.array(slopes)


@pytest.mark.parametrize(
    ("text", "tolerance"),
    [
        ("market_size 5000\nutility ~ log(price)\nnests by form > tier\nfix lambda(0) = 0.1", 1e-6),
        ("utility ~ price\ntotal ~ inclusive_value\nfix total:inclusive_value = 0.5", 1e-6),
        ("utility ~ price:C(form)", 1e-6),
        ("market_size 5000\nutility ~ sqrt(price)", 1e-6),
    ],
)
def test_equilibrium_and_costs_satisfy_first_order_conditions(text, tolerance):
    fit = fit_spec(f"{SALES}{COSTS}{text}", DATA)
    data = DATA[DATA["week"] < 3]
    solved = data.assign(price=fit.predict(data, scenario="equilibrium", draws=2)["price"])
    assert np.abs(solved["price"] / data["price"] - 1).max() > 0.05
    assert np.abs(compute_profit_slopes(fit, solved, data["week"])).max() < tolerance
    costs = fit.marginal_costs(data=solved, draws=2)["estimate"]
    assert costs.to_numpy() == pytest.approx(data["cost"], rel=1e-6)


@pytest.mark.parametrize("mixture", ["", "classes 2 by person"])
def test_choosers_form_one_market(mixture):
    data = simulate_choices()
    text = f"choice chosen of sku per task\noutside none\nutility ~ price\n{COSTS}{mixture}"
    fit = fit_spec(text, data)
    solved = data.assign(price=fit.predict(scenario="equilibrium", draws=2)["price"])
    assert (solved["price"] / data["price"]).groupby(data["sku"]).std().max() < 1e-12
    assert np.abs(compute_profit_slopes(fit, solved, data["task"] * 0)).max() < 1e-6
    costs = fit.marginal_costs(data=solved, draws=2)
    assert list(costs["alternative"]) == ["p0", "p1", "p2", "p3"]
    assert costs["estimate"].to_numpy() == pytest.approx(1.0)


def test_removal_and_launch_reprice_the_rest(fit):
    table = fit.predict(scenario="remove p4\nadd new like p0\nequilibrium", draws=4)
    assert table.loc[table["alternative"] == "p4", "units"].max() == 0
    prices = table.astype({"week": int}).pivot_table("price", "week", "alternative")
    assert prices["new"].to_numpy() == pytest.approx(prices["p0"])
    assert (prices["p0"].to_numpy() > DATA.loc[DATA["sku"] == "p0", "price"]).all()


def test_inelastic_demand_has_negative_costs_and_no_equilibrium():
    text = f"{SALES}market_size 5000\nutility ~ log(price)\nfix log(price) = -0.5\n{COSTS}"
    fit = fit_spec(text, DATA[DATA["week"] < 4])
    with pytest.warns(choicec.SpecWarning, match="24 of 24 implied marginal costs are negative"):
        fit.marginal_costs(draws=2)
    with pytest.raises(choicec.SpecError, match=r"no-equilibrium.*at the estimate"):
        fit.scenario("equilibrium", draws=2)


def test_unsolved_draws_are_reported_and_omitted():
    fit = fit_spec(LOGIT + COSTS, DATA[DATA["week"] < 4], "laplace", draws=20, chains=1)
    expected = fit.scenario("equilibrium", draws=20, by_draw=True)
    posterior = fit.get_contexts()[None].posterior
    posterior.values[3, posterior.names.index("price")] = 0.2
    with pytest.warns(choicec.SpecWarning, match=r"unsolved-draws.*in 1 of 20 draws"):
        draws = fit.scenario("equilibrium", by_draw=True)
    assert draws.drop_duplicates().to_numpy() == pytest.approx(expected.drop(3).to_numpy())


def test_large_problems_solve_fewer_draws(monkeypatch, fit):
    monkeypatch.setattr(equilibrium, "_MAX_CELLS", 0)
    monkeypatch.setattr(equilibrium, "_MIN_DRAWS", 5)
    draws = fit.scenario("merger", draws=20, by_draw=True)
    assert (len(draws), len(draws.drop_duplicates())) == (20, 5)
    assert "The equilibrium is solved for 5 draws." in draws.attrs["notes"]


@pytest.mark.parametrize(
    ("text", "code"),
    [
        (LOGIT, "unknown-column"),
        (f"{SALES}utility ~ price\nroles {{ owner: week }}", "no-equilibrium"),
        (f"{SALES}{OWNERS}utility ~ I(price / market_mean(price))", "not-supported"),
        (f"{SALES}{OWNERS}utility ~ price + I(price > 2)", "not-supported"),
        (f"{SALES}{OWNERS}utility ~ price + lag(units, along = week, fill = 0)", "not-supported"),
        (f"{OWNERS}units ~ price", "bad-scenario"),
    ],
)
def test_check_refuses_models_that_have_no_static_game(text, code):
    assert get_compile_error(f"{text}\nscenario s {{ equilibrium }}", DATA).code == code


def test_saved_fit_answers_on_the_command_line(fit, tmp_path, run):
    fit.save(tmp_path / "fit.nc")
    for arguments, table in [
        (["marginal-costs"], fit.marginal_costs()),
        (["scenario", "merger"], fit.scenario("merger")),
    ]:
        result = run(arguments[0], tmp_path / "fit.nc", *arguments[1:], "--format", "json")
        rows = pd.DataFrame(json.loads(result.stdout)["rows"])
        assert rows["lower"].to_numpy() == pytest.approx(table["lower"])
