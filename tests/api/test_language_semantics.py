"""End-to-end tests of language semantics that span several components."""

import numpy as np
import pytest

import choicec
from tests import samples
from tests.samples import LONG, SALES, WIDE
from tests.support import (
    build_model_matrix,
    compile_text,
    fit_spec,
    get_compile_error,
    get_estimates,
)

pytestmark = pytest.mark.filterwarnings("ignore::choicec.SpecWarning")
MARKET = samples.simulate_market(2, 8).assign(
    maker=lambda frame: np.where(frame["brand"].isin(["b0", "b2"]), "Acme", "Other"), outlay=1.0
)
DEMAND = SALES + "available acv\nutility ~ log(price) + feature\nnests by brand\n"
ROLES = "roles { price: price, cost: outlay, owner: maker }\n"


@pytest.fixture(scope="module")
def sales():
    scenarios = """scenario rise { price *= 1.1 for b0 }
    scenario shelf_reset {
      price *= 1.05 for b1
      feature = 0 where store in (2, 5)
      remove where brand == "b3"
      add "New 64" like "p01" { price = 2.49 }
    }"""
    return fit_spec(DEMAND + ROLES + scenarios, MARKET, "laplace", draws=20, chains=1)


def get_scenario_units(fit, scenario, data=None):
    table = fit.scenario(scenario, data=data).dropna(subset="alternative")
    return table[table["quantity"] == "units"].set_index("alternative")["scenario"]


def evaluate_query(fit, question):
    return fit.ask(question)["estimate"].item()


def test_scenario_actions_equal_data_edits(sales):
    edited = MARKET[MARKET["brand"] != "b3"].copy()
    edited.loc[edited["brand"] == "b1", "price"] *= 1.05
    edited.loc[edited["store"] == 2, "feature"] = 0
    actual = get_scenario_units(sales, "shelf_reset")
    assert (actual[["p09", "p10", "p11"]] == 0).all() and actual["New 64"] > 0
    assert actual.sum() == pytest.approx(MARKET["units"].sum())
    edited_prediction = sales.predict(edited)
    scenario_prediction = sales.predict(scenario="price *= 1.05 for b1\n"
        "feature = 0 where store in (2, 5)\n"
                            'remove where brand == "b3"')  # fmt: skip
    np.testing.assert_allclose(
        scenario_prediction.query("probability > 0")["probability"],
        edited_prediction["probability"],
    )


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("price /= 2 for p01", "price *= 0.5 for p01"),
        ("price -= 0.2 for p01", "price = price - 0.2 for p01"),
        ("price += 1 for p01\nprice *= 2 for p01", "price = 2 * price + 2 for p01"),
        ('remove where brand == "b3"', "remove b3"),
        ("price *= 2 for p01\nprice = baseline(price) + 1 for p01", "price += 1 for p01"),
    ],
)
def test_equivalent_scenarios_agree(sales, one, other):
    np.testing.assert_allclose(get_scenario_units(sales, one), get_scenario_units(sales, other))


def test_cross_elasticity_query_matches_table(sales):
    table = sales.elasticities().set_index(["responding", "changed"])["estimate"]
    actual = evaluate_query(sales, 'elasticity(price, of = "p01", wrt = "p04")')
    assert actual == pytest.approx(table["p01", "p04"]) and actual != table["p04", "p01"]


@pytest.mark.parametrize(("column", "label"), [("sku", "p03"), ("brand", "b0"), ("maker", "Acme")])
def test_change_query_accepts_alternative_nest_or_owner(sales, column, label):
    table = sales.scenario("rise").query("quantity == 'units'").set_index("alternative")
    selected_rows = table.loc[MARKET.loc[MARKET[column] == label, "sku"].unique()]
    expected = selected_rows["scenario"].sum() / selected_rows["baseline"].sum() - 1
    actual = evaluate_query(sales, f'change(units, rise, for = "{label}")')
    assert actual == pytest.approx(expected, rel=0.01)


def test_scenario_notes_fixed_category_volume(sales):
    assert "held fixed" in " ".join(sales.scenario("rise").attrs["notes"])


def test_cost_and_a_market_size_column_keep_their_baseline_unless_assigned():
    text = DEMAND + "market_size size\nlet outlay = 0.4 * price\nroles { cost: outlay }"
    frame = MARKET.drop(columns="outlay")
    derived = fit_spec(text, frame)
    plain = fit_spec(
        DEMAND + "market_size size\n" + ROLES, frame.assign(outlay=0.4 * frame["price"])
    )
    actual, expected = (fit.scenario("price *= 1.2")["scenario"] for fit in (derived, plain))
    np.testing.assert_allclose(actual, expected)
    before, after = (
        get_scenario_units(plain, "price *= 1.2"),
        get_scenario_units(plain, "price *= 1.2\nsize *= 2"),
    )
    assert before.sum() == pytest.approx(16 * 20_000)
    np.testing.assert_allclose(after, 2 * before)


def test_assigning_to_a_let_names_its_source_columns():
    text = "let dear = log(price) + z\ny ~ dear\nscenario s { dear *= 2 }"
    diagnostic = get_compile_error(text, samples.simulate_panel())
    assert (
        "price" in diagnostic.message + diagnostic.hint
        and "z" in diagnostic.message + diagnostic.hint
    )


def test_keep_within_market_suggests_available():
    assert "available" in get_compile_error(DEMAND + "keep price < 3", MARKET).hint


def test_keep_is_not_applied_to_new_data_or_in_scenarios():
    frame = samples.simulate_panel()
    fit = fit_spec("keep price < 3\nvolume ~ price", frame)
    assert len(fit.predict(frame)) == len(frame)
    assert len(fit.predict(scenario="price *= 2")) == (frame["price"] < 3).sum()


def test_sum_coded_intercept_is_mean_of_level_means():
    frame = samples.simulate_panel()
    coefficients = get_estimates(fit_spec('y ~ C(kind, coding = "sum")', frame))
    assert coefficients["intercept"] == pytest.approx(
        frame.groupby("kind")["y"].mean().mean(), abs=1e-4
    )


def test_a_column_may_have_any_name():
    frame = samples.simulate_panel().rename(
        columns={"x": "unit price (€)", "z": "कीमत.नई", "t": "in"}
    )
    columns = build_model_matrix("y ~ `unit price (€)` + कीमत.नई + in", frame)
    np.testing.assert_allclose(
        np.transpose(list(columns.values()))[:, 1:], frame[["unit price (€)", "कीमत.नई", "in"]]
    )


def test_estimates_are_invariant_to_statement_order():
    lines = (DEMAND + "prior feature ~ Normal(0, 1)\nlet unused = 1\nkeep week > 1").splitlines()
    forward, backward = (fit_spec("\n".join(ordering), MARKET) for ordering in (lines, lines[::-1]))
    assert get_estimates(forward) == pytest.approx(get_estimates(backward))


def test_nests_from_columns_are_named_by_their_path():
    names = compile_text(DEMAND.replace("by brand", "by segment > brand"), MARKET).parameters
    assert {"lambda[g0]", "lambda[g0/b0]", "concentration"} <= set(names)


def test_the_default_reference_is_the_last_listed_or_else_the_first_sorted():
    wide = compile_text(WIDE + "utility ~ price", samples.simulate_wide(60)).parameters
    long = compile_text(LONG + "utility ~ price", samples.simulate_long(60)).parameters
    assert set(long) - set(wide) == {"intercept[d]"} and set(wide) - set(long) == {"intercept[a]"}


def test_regression_example_evaluates_queries():
    frame = samples.simulate_panel().rename(columns={"price": "avg_price", "volume": "sold"})
    text = """let series = label(region, shop)
    let snap = t >= 5
    roles { price: avg_price, units: sold }
    log(sold) ~ log(avg_price) + snap + years(date)
    pool intercept by series: none
    pool log(avg_price) by series: partial
    causes { series -> avg_price, series -> sold, avg_price -> sold }
    effect avg_price -> sold
    scenario rise { avg_price *= 1.05 }
    ask revenue_rises = P(change(revenue, rise) > 0)
    expect P(elasticity(avg_price) < 0) > 0.95"""
    fit = fit_spec(text, frame, "laplace", draws=50, chains=1)
    assert fit.expectations()["holds"].all()
    units, revenue = (
        evaluate_query(fit, f"change({quantity}, rise)") for quantity in ("units", "revenue")
    )
    assert 1 + revenue == pytest.approx(1.05 * (1 + units), rel=2e-3)
    assert 0 <= fit.ask()["estimate"].item() <= 1
    assert not choicec.check(fit.spec, frame)
