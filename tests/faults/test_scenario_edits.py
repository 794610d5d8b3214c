"""A scenario equals an edit of the data, and an action without an effect is an error."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import choicec
from tests import gallery, samples
from tests.support import compile_text, fit_quietly, fit_spec, get_compile_error

pytestmark = pytest.mark.filterwarnings("ignore::choicec.SpecWarning")
INPUTS = Path(__file__).parent / "inputs"
SALES = "sales units of sku per week\navailable acv\nfamily multinomial\nutility ~ log(price)\n"


def fit_input(name):
    return fit_quietly(choicec.compile(INPUTS / name / "model.choice"), draws=20)


def read_input(name):
    return pd.read_csv(INPUTS / name / "data.csv")


def get_column(table, quantity, column="scenario"):
    rows = table[table["quantity"] == quantity]
    return rows.set_index(rows["alternative"].fillna("total"))[column]


def compute_unit_costs(table):
    margin = get_column(table, "revenue") - get_column(table, "profit")
    return (margin / get_column(table, "units")).drop("total")


def get_error(function, *arguments, **keywords):
    with pytest.raises(choicec.SpecError) as caught:
        function(*arguments, **keywords)
    return caught.value.diagnostics[0]


@pytest.fixture(scope="module")
def market():
    """Product A is unavailable in the first weeks."""
    data = read_input("misspelt-label-in-later-action")
    return data.assign(margin=0.4, wholesale=1.0, weight=2, shelf=1, half=data["week"] % 2)


def test_newly_available_rows_have_their_cost():
    fit, data = fit_input("cost-where-unavailable"), read_input("cost-where-unavailable")
    before, after = (
        fit.predict(table)["units"] @ (table["price"] - table["cost"])
        for table in (data, data.assign(acv=1))
    )
    change = get_column(fit.scenario("expand", data=data), "profit", "change")["total"]
    assert change == pytest.approx(after / before - 1)
    assert change == pytest.approx(-0.019295, abs=1e-5)
    assert compute_unit_costs(fit.scenario("expand")).to_numpy() == pytest.approx(2)


def test_newly_available_rows_without_a_cost_are_an_error(market):
    data = market.assign(cost=market["wholesale"].where(market["acv"] > 0))
    text = SALES + "roles { cost: cost }\nscenario s { acv = 1 for A }"
    assert get_compile_error(text, data).code == "missing-value"


def test_cost_assignment_does_not_change_other_products():
    fit = fit_input("assignment-leaks-to-other-rows")
    one, both = (get_column(fit.scenario(name), "profit", "change") for name in ("one", "both"))
    assert both[["A", "B"]].tolist() == pytest.approx(one[["A", "B"]].tolist())
    assert both["B"] == pytest.approx(0.082353, abs=1e-3)
    assert 1 + both["C"] == pytest.approx((1 + one["C"]) * 0.3 / 0.4)


@pytest.mark.parametrize(
    ("lets", "actions", "expected"),
    [
        ("let p = cost * price\nlet cost = wholesale", "wholesale *= 2 for B", [1, 2, 1]),
        (
            "let p = price\nlet cost = market_mean(wholesale)",
            "acv = 1\nwholesale = 4 for B",
            [2] * 3,
        ),
        (
            "let p = price\nlet cost = 0 * p + wholesale",
            "price *= 2\nwholesale = 3 for A",
            [3, 1, 1],
        ),
    ],
)
def test_cost_follows_its_inputs(market, lets, actions, expected):
    fit = fit_spec(f"{SALES.replace('price', 'p')}{lets}\nroles {{ price: p, cost: cost }}", market)
    assert compute_unit_costs(fit.scenario(actions, draws=2)).tolist() == pytest.approx(expected)


def test_wide_cost_assignment_does_not_change_other_alternatives():
    data = samples.simulate_wide(100).assign(**{f"margin_{label}": 0.4 for label in "abcd"})
    lets = "let cost = price * (1 - margin)\nroles { cost: cost }"
    fit = fit_spec(f"{gallery.WIDE}utility ~ price\n{lets}", data, draws=20)
    one, *others = (
        get_column(fit.scenario(f"price *= 1.1 for b\n{action}"), "profit")["b"]
        for action in ("", "margin = 0.3 for c", "margin_c = 0.3")
    )
    assert others == pytest.approx([one, one])


def test_market_size_changes_only_in_assigned_markets(market):
    fit = fit_spec(SALES + "market_size 9000 * shelf * market_mean(price)", market, draws=20)
    table = fit.scenario("price *= 1.1\nshelf = 2 where half == 1", by="half")
    units = table[(table["quantity"] == "units") & table["alternative"].notna()]
    sums = units.groupby("half")[["baseline", "scenario"]].sum()
    assert (sums["scenario"] / sums["baseline"]).tolist() == pytest.approx([1, 2.2])


@pytest.mark.parametrize(
    ("name", "code"),
    [
        ("misspelt-label-in-later-action", "unknown-label"),
        ("scenario-on-column-outside-model", "bad-scenario"),
    ],
)
def test_check_reports_invalid_scenario(name, code):
    assert [found.code for found in choicec.check(INPUTS / name / "model.choice")] == [code]


@pytest.mark.parametrize("split", ["", "split by half\n"])
@pytest.mark.parametrize(
    ("statement", "words"),
    [
        ("scenario s { price *= 2 where week > 999 }", "matches no row"),
        ("scenario s { price *= 2 where acv == 0 }", "matches no row"),
        ('scenario s { remove A where owner == "them" }', "matches no row"),
        ('scenario s { price *= 2\nremove where owner in ("us", "thme") }', "is never"),
        ('scenario s { price *= 2\nprice *= if(owner == "thme", 2, 1) }', "is never"),
        ("scenario s { weight *= 2 }", "weights"),
        ("scenario s { units *= 2 }", "outcome"),
        ('scenario s { sku = "B" for A }', "identifies"),
        ("scenario s { shelf = 2 }", "no effect"),
        ("let unused = margin\nscenario s { margin *= margin }", "no effect"),
        ("scenario s { add D like B { shelf = 2 } }", "no effect"),
        ("scenario s { }\nask a = change(units, s, where = week > 999)", "matches no row"),
        ("optimize s { maximize units\nshelf within 5% }", "no effect"),
        ("ask a = elasticity(shelf)", "does not read"),
    ],
)
def test_statement_without_effect_is_an_error(market, split, statement, words):
    assert words in get_compile_error(f"{SALES}weights weight\n{split}{statement}", market).message


def test_action_may_match_in_one_group_only(market, tmp_path):
    text = SALES + "split by half\nscenario s { price *= 2 for B where week == 3 }"
    fit_spec(text, market, draws=20).save(tmp_path / "fit.nc")
    fit = choicec.load_fit(tmp_path / "fit.nc")
    for scenario in ("s", "price *= 2 for B where week == 3"):
        table = fit.scenario(scenario)
        assert set(table.loc[table["change"].abs() > 1e-12, "group"]) == {"1"}
    assert (fit["0"].scenario("s")["change"] == 0).all()
    assert get_error(fit["0"].scenario, "price *= 2 where week == 3").code == "bad-scenario"
    assert get_error(fit.scenario, "price *= 2 where week == 999").code == "bad-scenario"
    assert get_error(fit.scenario, "s", data=market.query("week != 3")).code == "bad-scenario"
    assert "split by" in get_error(fit.scenario, "half = 1").message
    assert fit.ask("change(units, s, where = week == 3)")["group"].tolist() == ["1"]


def test_actions_may_depend_on_each_other(market):
    fit = fit_spec(SALES, market, draws=20)
    for first, second in [
        ("shelf = 2 for B\nprice *= shelf", "price *= 2 for B"),
        ("price = 2 where acv == 0\nacv = 1", "price = if(acv == 0, 2, price)\nacv = 1"),
    ]:
        pd.testing.assert_frame_equal(fit.scenario(first), fit.scenario(second))


def test_precomputed_log_price_must_change_with_price():
    fit = fit_spec(
        "log(units) ~ log_price", read_input("scenario-on-column-outside-model"), draws=20
    )
    both = fit.scenario("price *= 1.05\nlog_price += log(1.05)").set_index("quantity")["change"]
    assert 1 + both["revenue"] == pytest.approx(1.05 * (1 + both["units"]))
    alone = fit.scenario("log_price += log(1.05)")
    assert alone["quantity"].tolist() == ["units"] and "log_price" in alone.attrs["notes"][0]
    assert get_error(fit.elasticities).code == "unknown-column"


def test_wide_assignment_is_validated_by_alternative():
    data = samples.simulate_wide(100).drop(columns="price_d")
    lets = "let price_d = time_d / 2\nlet rich = income / 10\n"
    fit = fit_spec(f"{gallery.WIDE}{lets}utility ~ price | rich", data, draws=20)
    assert "price_d" in get_error(fit.scenario, "price *= 2").message
    assert get_error(fit.scenario, "income *= 2 for a").code == "varies-within-case"
    assert get_error(fit.scenario, "time *= 2 for a").code == "bad-scenario"
    change = get_column(fit.scenario("time *= 1.0001 for d"), "units", "change")["d"]
    elasticity = fit.elasticities().set_index(["responding", "changed"])["estimate"]["d", "d"]
    assert elasticity == pytest.approx(change / 1e-4, rel=1e-3) and abs(elasticity) > 0.01


def test_assigned_label_uses_the_columns_spelling():
    data = samples.simulate_panel().assign(shop=lambda frame: "0" + frame["shop"].str[1:])
    fit = fit_spec("y ~ x + shop", data, draws=20)
    expected = fit.predict(data.assign(shop="007"))["mean"]
    np.testing.assert_allclose(fit.predict(scenario="shop = 7")["mean"], expected)


@pytest.mark.parametrize("size", ["", "market_size 9000"])
def test_shares_by_owner_are_fractions_of_the_market(market, size):
    fit = fit_spec(SALES + size, market, draws=20)
    table = fit.scenario("price *= 1.1 for A", by="owner")
    assert set(table.query("owner == 'us'")["alternative"].dropna()) == {"A"}
    by_owner = table[table["alternative"].isna() & (table["quantity"] == "share")]
    for column in ("baseline", "scenario"):
        shares = get_column(fit.scenario("price *= 1.1 for A"), "share", column)
        assert by_owner[column].tolist() == pytest.approx([shares["B"] + shares["C"], shares["A"]])


def test_breakdown_includes_levels_that_the_scenario_creates(market):
    fit = fit_spec(SALES + "roles { owner: owner }", market, draws=20)
    table = fit.scenario('owner = "new" for C', by="owner")
    totals = table[table["alternative"].isna() & (table["quantity"] == "units")]
    assert totals["owner"].tolist() == ["them", "us", "new"]
    assert totals["scenario"].sum() == pytest.approx(market["units"].sum())


def test_check_accepts_group_specific_questions(market):
    questions = (
        "scenario s { remove B where week == 3 }\nask a = change(units, s, where = half == 1)"
    )
    assert not compile_text(f"{SALES}split by half\n{questions}", market).diagnostics


def test_scenario_lags_read_market_means_of_excluded_rows(market):
    term = "I(price / lag(market_mean(price), along = week, fill = 1))"
    fit = fit_spec(f"keep week > 2\n{SALES.replace('log(price)', term)}", market, draws=20)
    scenario = fit.predict(scenario="price *= 1.1 for B")["probability"]
    edited = market.assign(price=market["price"] * np.where(market["sku"] == "B", 1.1, 1))
    expected = fit.predict(edited)["probability"]
    np.testing.assert_allclose(scenario, expected[scenario.index])
