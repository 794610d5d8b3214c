"""The simulator's numbers, against `Fit.scenario` with actions that are written out here."""

import json
import shlex
from io import BytesIO
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

import choicec
from choicec.simulator.curves import PriceCurve
from choicec.simulator.recommendations import build_optimal_edits
from choicec.simulator.service import Simulator
from choicec.simulator.state import NamedScenario, ScenarioList, View
from tests.market_samples import COSTS, SALES, simulate_choices, simulate_sales
from tests.simulator.support import build_state
from tests.support import fit_spec

pytestmark = pytest.mark.filterwarnings("ignore::choicec.SpecWarning")

COLUMNS = ["baseline", "scenario", "scenario_lower", "scenario_upper", "change", "lower", "upper"]
LATEST = {"start": "29", "end": "29"}


@pytest.fixture(scope="module")
def simulator(market_fit):
    return Simulator(market_fit, Path("market.nc"))


def compare_state(simulator, state):
    scenario = simulator.build_scenario(state)
    assert not scenario.errors
    return scenario.compare_sums()


def assert_same_products(comparison, table, key="alternative", columns=COLUMNS):
    actual = comparison.products.set_index(["product", "quantity"])[columns]
    expected = table.set_index([key, "quantity"]).loc[actual.index, columns]
    np.testing.assert_allclose(actual, expected, rtol=1e-7, atol=1e-9)


def simulate_stores():
    return pd.concat(simulate_sales(seed).assign(store=f"s{seed}") for seed in range(2))


def test_edits_delisting_and_addition_match_the_scenario_query(simulator, market_fit):
    state = build_state(
        ("p0", "price", "2,79"),
        ("p1", "cost", "-10%"),
        ("New", "price", "1.99"),
        removed=["p4"],
        added=[{"name": "New", "like": "p2"}],
        owner="Us",
    )
    actions = "add New like p2 { price = 1.99 }\nprice = 2.79 for p0\ncost *= 0.9 for p1\nremove p4"
    comparison, totals = compare_state(simulator, state), market_fit.scenario(actions)
    assert_same_products(comparison, totals)
    actual = comparison.totals.set_index(["group", "quantity"])[COLUMNS]
    by_owner = market_fit.scenario(actions, by="maker").query("maker == 'Us'")
    for group, table in (("category", totals), ("own", by_owner)):
        expected = table[table["alternative"].isna()].set_index("quantity")[COLUMNS]
        np.testing.assert_allclose(actual.loc[group].loc[expected.index], expected)
    units = comparison.totals.query("quantity == 'units'").set_index("group")["difference"]
    sources = units[["edited", "own_unedited", "rivals_unedited"]]
    assert sources.sum() == pytest.approx(units["category"])


def test_period_filter_matches_the_breakdown_by_period(simulator, market_fit):
    comparison = compare_state(simulator, build_state(("p0", "price", "+5%"), view=LATEST))
    table = market_fit.scenario("price *= 1.05 for p0", by="week")
    assert_same_products(comparison, table[table["week"] == "29"])
    assert_same_products(comparison, market_fit.scenario("price *= 1.05 for p0", where="week > 28"))


def test_lagged_outcome_carries_over_within_the_period():
    formula = "log(units) ~ log(price) + sku + lag(log(units), along = week, by = sku)"
    fit = fit_spec(f"keep week > 0\n{formula}", simulate_sales(), draws=20, chains=1)
    state = build_state(("p0", "price", "+5%"), view={"start": "26"})
    totals = compare_state(Simulator(fit, Path("lag.nc")), state).totals
    table = fit.scenario('price *= 1.05 where sku == "p0" and week >= 26', by="week")
    expected = table[(table["quantity"] == "units") & (table["week"].astype(int) >= 26)]
    actual = totals.set_index(["group", "quantity"]).loc["category", "units"]
    assert actual["scenario"] == pytest.approx(expected["scenario"].sum())


def test_split_sales_model_sums_its_groups_and_filters_by_store():
    spec = "sales units of sku per store, week\nsplit by store\nutility ~ log(price)"
    fit = fit_spec(spec, simulate_stores(), "laplace", draws=40, chains=1)
    simulator, table = Simulator(fit, Path("split.nc")), fit.scenario("price = 2 for p0")
    view = {"filters": [{"column": "store", "level": "s1"}]}
    one_store = compare_state(simulator, build_state(("p0", "price", "2"), view=view))
    assert_same_products(one_store, table[table["group"] == "s1"])
    both = compare_state(simulator, build_state(("p0", "price", "2"))).products
    revenue = table.query("alternative == 'p0' and quantity == 'revenue'")["scenario"].sum()
    actual = both.query("product == 'p0' and quantity == 'revenue'")["scenario"].item()
    assert actual == pytest.approx(revenue)


def test_split_regression_has_cross_price_effects():
    spec = "split by sku\nlog(units) ~ log(price) + cross(log(price), of = sku, per = week)"
    fit = fit_spec(spec, simulate_sales(product_count=3), "laplace", draws=40, chains=1)
    comparison = compare_state(Simulator(fit, Path("a.nc")), build_state(("p0", "price", "+10%")))
    table = fit.scenario('price *= 1.1 where sku == "p0"').dropna(subset="alternative")
    assert_same_products(comparison, table)
    assert (comparison.products.query("quantity == 'units'")["change"].abs() > 1e-6).all()


def test_saved_regression_without_products_filters_by_date(tmp_path):
    data = simulate_sales(product_count=1)[["week", "price", "units"]]
    data["week"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(7 * data["week"], "D")
    spec = "log(units) ~ log(price) + years(week)"
    fit_spec(spec, data, draws=20, chains=1).save(tmp_path / "dated.nc")
    fit = choicec.load_fit(tmp_path / "dated.nc")
    state = build_state(("units", "price", "2"), view={"start": "2024-07-01"})
    comparison = compare_state(Simulator(fit, Path("a.nc")), state)
    table = fit.scenario("price = 2", where='week >= "2024-07-01"').assign(alternative="units")
    assert_same_products(comparison, table)
    assert fit.scenario("price = 2", by="week")["week"][0] == "2024-01-01"


def test_conjoint_shelf_is_the_baseline(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("shelf.csv").write_text("sku,maker,price\nLite,Us,1.5\nMax,Them,2.5\n")
    spec = """choice chosen of sku per task
        outside none
        let buy = 1
        utility ~ buy + maker + price | 0
        scenario launch { market "shelf.csv" }"""
    fit_spec(spec, simulate_choices(), draws=40, chains=1).save("conjoint.nc")
    Path("shelf.csv").unlink()
    fit = choicec.load_fit("conjoint.nc")
    state = build_state(("Max", "maker", "Us"), ("Lite", "price", "2"), view={"shelf": "launch"})
    comparison = compare_state(Simulator(fit, Path("conjoint.nc")), state)
    table = fit.scenario('market "shelf.csv"\nmaker = "Us" for Max\nprice = 2 for Lite')
    assert_same_products(comparison, table, columns=COLUMNS[1:4])
    shelf = fit.scenario("launch").assign(baseline=lambda rows: rows["scenario"])
    assert_same_products(comparison, shelf, columns=["baseline"])


@pytest.mark.parametrize(
    "text", ["abc", "0", "-100%", "1e999", "5%", "+0.10", "1,299", '2 for "p3"', "2\n}"]
)
def test_invalid_cell_is_reported_and_other_edits_count(simulator, text):
    scenario = simulator.build_scenario(build_state(("p0", "price", text), ("p1", "price", "2")))
    assert [(error.product, error.column) for error in scenario.errors] == [("p0", "price")]
    assert scenario.format_actions() == ['price = 2 for "p1"']


def test_value_that_the_model_rejects_is_reported_at_its_cell():
    data = simulate_sales().assign(shelf_space=np.random.default_rng(0).uniform(1, 2, 180))
    fit = fit_spec(f"{SALES}utility ~ price + log(shelf_space)", data, draws=20, chains=1)
    edits = [("p0", "price", "2"), ("p1", "shelf_space", "0"), ("p2", "shelf_space", "3")]
    scenario = Simulator(fit, Path("a.nc")).build_scenario(build_state(*edits))
    assert [(error.product, error.column) for error in scenario.errors] == [("p1", "shelf_space")]
    assert len(scenario.format_actions()) == 2


@pytest.mark.parametrize(
    ("definition", "columns"),
    [
        ("dollars / units", ["price"]),
        ("regular * (1 - discount)", ["price", "regular", "discount"]),
    ],
)
def test_price_defined_by_let_is_editable(definition, columns):
    data, formula = simulate_sales(), "market_size 5000\nutility ~ log(price)"
    sources = data.assign(dollars=data["price"] * data["units"], discount=data["week"] % 3 / 10)
    sources["regular"] = sources.pop("price") / (1 - sources["discount"])
    fit = fit_spec(f"{SALES}let price = {definition}\n{formula}", sources, draws=20, chains=1)
    simulator = Simulator(fit, Path("a.nc"))
    assert list(simulator.catalog.columns) == columns
    edits = [("p0", "price", "3"), ("p1", "price", "+5%"), ("New", "price", "2")]
    edits += [("p0", name, "0.5") for name in columns[1:]]
    state = build_state(*edits, added=[{"name": "New", "like": "p2"}])
    actions = "add New like p2 { price = 2 }\nprice = 3 for p0\nprice *= 1.05 for p1"
    expected = fit_spec(SALES + formula, data, draws=20, chains=1).scenario(actions)
    assert_same_products(compare_state(simulator, state), expected, columns=COLUMNS[:2])


def test_filter_column_is_not_editable():
    spec = "log(units) ~ log(price) + sku + store + cross(price, of = sku, per = (store, week))"
    catalog = Simulator(fit_spec(spec, simulate_stores(), draws=20, chains=1), Path("a.nc")).catalog
    assert (list(catalog.columns), list(catalog.filters)) == (["price"], ["store"])


def test_unquotable_rival_label_loses_no_edit():
    data = simulate_sales().replace({"p5": "two\nlines"})
    simulator = Simulator(fit_spec(f"{SALES}utility ~ price", data, draws=20), Path("a.nc"))
    scenario = simulator.build_scenario(build_state(("p0", "price", "2"), rivals="follow"))
    assert [error.product for error in scenario.errors] == [None]
    assert scenario.format_actions() == ['price = 2 for "p0"']


def test_scenario_file_is_read_again_after_it_changes(market_fit, tmp_path):
    path = tmp_path / "scenario.choice"
    for action in ("price = 2 for p0", "price = 3 for p1"):
        path.write_text(f"scenario a {{ {action} }}")
        pd.testing.assert_frame_equal(market_fit.scenario(str(path)), market_fit.scenario(action))


def test_only_a_price_outside_its_own_range_is_flagged(simulator):
    prices = simulate_sales().groupby("sku")["price"].max()
    edits = [("p0", "price", str(prices["p0"] + 0.01)), ("p1", "price", str(prices["p1"]))]
    flags = simulator.build_scenario(build_state(*edits)).prices["is_outside_range"]
    assert list(flags[flags].index) == ["p0"]


def test_rivals_follow_a_fraction_of_the_mean_change(simulator):
    edits = [(name, "price", "+10%") for name in ("p0", "p1", "p2")]
    scenario = simulator.build_scenario(build_state(*edits, owner="Us", rivals="follow"))
    assert scenario.format_actions()[-1] == 'price *= 1.05 for "p3", "p4", "p5"'


def test_best_response_solves_the_rivals_first_order_condition():
    data = simulate_sales(product_count=2)
    fit = fit_spec(f"{SALES}{COSTS}market_size 5000\nutility ~ price", data, draws=20, chains=1)
    slope, week = fit.summary().loc["price", "estimate"], data.query("week == 29")
    (own_price, price), (_, cost) = week["price"], week["cost"]
    own_weight, weight = week["units"] / (5000 - week["units"].sum())

    def solve_response(own_change):
        response = price
        for _ in range(200):
            others = 1 + own_weight * np.exp(slope * own_change)
            response = cost - (1 + weight * np.exp(slope * (response - price)) / others) / slope
        return response

    state = build_state(("p0", "price", "+30%"), view=LATEST, owner="Us", rivals="nash")
    actual = Simulator(fit, Path("a.nc")).build_scenario(state).prices.loc["p1", "mean"] / price
    assert actual > 1.005
    assert actual == pytest.approx(solve_response(0.3 * own_price) / solve_response(0), abs=2e-4)


def test_curve_point_is_the_owners_change_in_profit(simulator):
    state = build_state(("p0", "price", "2"), ("p1", "price", "+5%"), owner="Us")
    point = PriceCurve(simulator.build_scenario(state), "p0").compute_point(2.5)
    state = build_state(("p0", "price", "2.5"), ("p1", "price", "+5%"), owner="Us")
    totals = compare_state(simulator, state).totals.set_index(["group", "quantity"])
    assert point["estimate"] == pytest.approx(totals.loc[("own", "profit"), "difference"])


@pytest.mark.parametrize("name", ["best", "shelf"])
def test_optimal_edits_reproduce_the_recommendation(simulator, market_fit, name):
    edits = build_optimal_edits(simulator.get_baseline(View(**LATEST)), name)["edits"]
    state = build_state(*((x.product, x.column, x.text) for x in edits), owner="Us")
    totals = compare_state(simulator, state).totals.set_index(["group", "quantity"])
    expected = market_fit.optimize(name).gain_draws.mean()
    assert totals.loc[("own", "profit"), "difference"] == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("view", [{}, {"start": "20", "end": "25"}])
def test_exported_text_gives_the_same_numbers_on_the_command_line(
    simulator, fit_path, run, monkeypatch, view
):
    monkeypatch.chdir(fit_path.parent)
    added = [{"name": "Tom's 12\" #1", "like": "p1"}]
    fields = {"added": added, "removed": ["p2"], "owner": "Us", "rivals": "nash", "view": view}
    state = build_state(("p0", "price", "2.79"), **fields)
    text = simulator.export_spec(NamedScenario(name="best", state=state))
    Path("scenario.choice").write_text(text)
    result = run(*shlex.split(text.splitlines()[1])[2:], "--format", "json")
    table = pd.DataFrame(json.loads(result.stdout)["rows"])
    assert_same_products(compare_state(simulator, state), table)


def test_workbook_keeps_labels_as_text(simulator):
    state = build_state(added=[{"name": "=1+1", "like": "p0"}], owner="Us")
    request = ScenarioList(scenarios=[NamedScenario(name="@launch", state=state)])
    workbook = openpyxl.load_workbook(BytesIO(simulator.export_workbook(request)))
    assert all(cell.data_type != "f" for sheet in workbook for row in sheet for cell in row)
    header, *rows = workbook["Products"].values
    row = next(row for row in rows if row[:3] == ("@launch", "=1+1", "units"))
    expected = compare_state(simulator, state).products.set_index(["product", "quantity"])
    assert row[header.index("scenario")] == pytest.approx(expected["scenario"]["=1+1", "units"])


def test_export_refuses_to_omit_an_invalid_edit(simulator):
    state = build_state(("p0", "price", "2"), ("p1", "price", "x"))
    with pytest.raises(choicec.SpecError, match="p1 price"):
        simulator.export_spec(NamedScenario(name="a", state=state))


def test_where_restricts_an_equilibrium_like_a_breakdown(market_fit):
    actions = "cost *= 1.2 for Us\nequilibrium"
    filtered = market_fit.scenario(actions, where="week == 3", draws=5)
    expected = market_fit.scenario(actions, by="week", draws=5).query("week == '3'")
    np.testing.assert_allclose(filtered[COLUMNS], expected[COLUMNS], rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("where", ["week > 99", "weak > 1", "week > 1\nremove p0", ""])
def test_invalid_where_is_refused(market_fit, where):
    with pytest.raises(choicec.SpecError):
        market_fit.scenario("price = 2", where=where)


def test_scenario_file_with_other_statements_is_refused(market_fit, tmp_path):
    (tmp_path / "a.choice").write_text("keep week > 3\nscenario a { price = 2 }")
    with pytest.raises(choicec.SpecError, match="one `scenario` block"):
        market_fit.scenario(str(tmp_path / "a.choice"))
