"""Answers that were wrong when features were combined."""

import numpy as np
import pandas as pd
import pytest

import choicec
from tests.support import fit_spec, get_estimates

pytestmark = pytest.mark.filterwarnings("ignore::choicec.SpecWarning")

SALES = "sales units of sku per week\navailable acv\nutility ~ "


@pytest.fixture(scope="module")
def sales():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"week": np.repeat(np.arange(40), 3), "sku": list("ABC") * 40, "acv": 1})
    data["price"], data["promo"] = rng.uniform(2, 3, 120), rng.integers(0, 2, 120)
    return data.assign(units=rng.poisson(np.exp(8 - data["price"] + 0.4 * data["promo"])))


def test_money_values_are_the_same_for_a_price_centred_on_the_market(sales):
    plain = fit_spec(SALES + "price + promo", sales, draws=20)
    centred = fit_spec(SALES + "I(price - market_mean(price)) + promo", sales, draws=20)
    for query in (
        lambda fit: fit.willingness_to_pay(),
        lambda fit: fit.consumer_surplus("price *= 1.1 for A"),
        lambda fit: fit.consumer_surplus("remove A"),
    ):
        expected = query(plain)["estimate"].to_numpy()
        assert query(centred)["estimate"].to_numpy() == pytest.approx(expected, rel=1e-3)


def test_markets_without_sales_get_no_units(sales):
    fit = fit_spec(SALES + "price", sales, draws=20)
    plan = sales.assign(units=sales["units"].where(sales["week"] < 39))
    table = fit.predict(plan)
    assert table["probability"].notna().all()
    for column in ("units", "predictive_upper"):
        assert table[column].isna().tolist() == plan["units"].isna().tolist()
    with pytest.raises(choicec.SpecError, match="missing for whole markets"):
        fit.scenario("price *= 1.1 for A", data=plan)


def test_editing_availability_equals_the_scenario(sales):
    fit = fit_spec(SALES + "price", sales, draws=20)
    edited = fit.predict(sales.assign(acv=(sales["sku"] != "A") * 1))
    scenario = fit.predict(sales, scenario="acv = 0 for A")
    assert edited["units"].sum() == pytest.approx(sales["units"].sum())
    assert edited["units"].to_numpy() == pytest.approx(scenario["units"].to_numpy())


@pytest.mark.parametrize("year_lengths", [(12, 12, 12), (13, 13, 13), (52, 53, 52)])
def test_lag_crosses_the_year_end_of_period_codes(year_lengths):
    codes = [
        202000 + 100 * year + period + 1
        for year, length in enumerate(year_lengths)
        for period in range(length)
    ]
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"code": codes, "x": rng.normal(size=len(codes))})
    data["y"] = 2 * data["x"].shift(fill_value=0) + rng.normal(0, 0.01, len(codes))
    fit = fit_spec("let previous = lag(x, along = code, fill = 0)\ny ~ previous", data, draws=20)
    assert get_estimates(fit)["sigma"] < 0.02
    forecast = fit.predict(pd.DataFrame({"code": [202301], "x": 0.0}))["mean"].item()
    assert forecast == pytest.approx(2 * data["x"].iloc[-1], abs=0.02)


@pytest.mark.parametrize(
    "condition", ["price < regular", "price == 2.5", "price < lag(price, along = week, fill = 0)"]
)
def test_a_threshold_adds_nothing_to_an_elasticity(condition):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"week": range(200), "price": rng.choice([2, 2.5, 3], 200), "regular": 3})
    log_units = 7 - 1.5 * np.log(data["price"]) + 0.5 * (data["price"] < 3)
    data["units"] = np.exp(rng.normal(log_units, 0.1))
    fit = fit_spec(f"keep week > 9\nlog(units) ~ log(price) + I({condition})", data, draws=20)
    row = fit.elasticities().iloc[0]
    expected = pytest.approx(get_estimates(fit)["log(price)"])
    assert row["estimate"] == expected and row.get("short_run", row["estimate"]) == expected


def test_a_threshold_acts_as_a_fixed_column_in_a_sales_model(sales):
    data = sales.assign(price=(2 * sales["price"]).round() / 2)
    data["discounted"] = (data["price"] < 3) * 1
    fixed, derived = (
        fit_spec(f"{SALES}price + {term}", data, draws=20)
        for term in ("discounted", "I(price < 3)")
    )
    assert derived.elasticities()["estimate"].to_numpy() == pytest.approx(
        fixed.elasticities()["estimate"].to_numpy(), rel=1e-4
    )


def test_among_takes_owners_and_rejects_unknown_labels(sales):
    data = sales.assign(owner=np.where(sales["sku"] == "C", "them", "us"))
    fit = fit_spec(SALES + "price\nroles { owner: owner }", data, draws=20)
    assert set(fit.elasticities(among="us")["changed"]) == {"A", "B"}
    with pytest.raises(choicec.SpecError, match="no alternative, nest or owner `Z`"):
        fit.elasticities(among=["A", "Z"])


def test_split_results_keep_the_row_order_and_the_breakdown(sales):
    data = sales.assign(group=sales["week"] % 2)
    fit = fit_spec("log(units) ~ price\nsplit by sku", data, draws=20)
    assert fit.predictive_draws().columns.get_level_values(-1).tolist() == data.index.tolist()
    assert fit.elasticities(among=["B"])["group"].tolist() == ["B"]
    table = fit.scenario("price *= 1.1", by="group")
    assert set(table["group"]) == set("ABC") and set(table["by_group"]) == {"0", "1"}


def test_a_market_product_takes_the_nest_of_its_model(sales, tmp_path):
    data = sales.assign(segment=np.where(sales["sku"] == "C", "y", "x"))
    fit = fit_spec(SALES + "price\nnests by segment\nfix lambda(x) = 0.5", data, draws=20)
    shelf = pd.DataFrame({"sku": list("ANC"), "like": list("ABC"), "price": 2.5, "acv": 1})
    shelf.to_csv(tmp_path / "shelf.csv", index=False)
    actual = fit.predict(scenario=f'market "{tmp_path / "shelf.csv"}"')["probability"]
    expected = fit.predict(data.assign(price=2.5))["probability"]
    assert actual.to_numpy() == pytest.approx(expected.to_numpy())


def test_full_distribution_has_an_elasticity(sales):
    fit = fit_spec(SALES + "price", sales.assign(acv=[1, 1, 0.8] * 40), draws=20)
    shares = sales["units"] / sales.groupby("week")["units"].transform("sum")
    expected = np.average(1 - shares, weights=sales["units"] * (sales["sku"] == "A"))
    assert fit.elasticities("acv")["estimate"][0] == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(("own_sd", "shared_sd"), [(0, 0), (0.4, 0), (0.2, 0.3)])
def test_binomial_predictive_intervals_allow_for_overdispersion(own_sd, shared_sd):
    rng = np.random.default_rng(0)
    week, store = np.indices((200, 8)).reshape(2, -1)
    data = pd.DataFrame({"week": week, "store": store, "x": rng.normal(size=1600)})
    data["visits"] = rng.integers(200, 600, 1600)
    log_odds = rng.normal(0.5 * data["x"] - 1, own_sd) + rng.normal(0, shared_sd, 200)[week]
    data["orders"] = rng.binomial(data["visits"], 1 / (1 + np.exp(-log_odds)))
    text = "orders ~ x + C(store)\nfamily binomial(trials = visits)"
    fit, new = fit_spec(text, data[week < 100], draws=200), data[week >= 100]
    table = fit.predict(new)
    is_covered = new["orders"].between(table["predictive_lower"], table["predictive_upper"])
    assert is_covered.mean() == pytest.approx(0.94, abs=0.035)
    totals = fit.predictive_draws(new).T.groupby(new["week"].to_numpy()).sum()
    errors = new.groupby("week")["orders"].sum() - totals.mean(axis=1)
    assert (errors / totals.std(axis=1)).std() == pytest.approx(1, abs=0.25)


@pytest.mark.parametrize(
    "text",
    [
        "sales units of sku per store, week\nutility ~ log(price)",
        "units ~ log(price) + sku + C(store)\nfamily negative_binomial",
    ],
)
def test_sums_of_small_counts_carry_the_whole_shared_shock(text):
    rng = np.random.default_rng(0)
    store, week, sku = np.indices((20, 120, 3)).reshape(3, -1)
    data = pd.DataFrame({"store": store, "week": week, "sku": np.array(list("ABC"))[sku]})
    data["price"] = rng.lognormal(0, 0.15, len(data))
    data["units"] = rng.poisson(3 * rng.lognormal(0, 0.3, (120, 3))[week, sku] / data["price"] ** 2)
    fit, new = fit_spec(text, data[week < 60], draws=100), data[week >= 60]
    cells = (3 * week + sku)[week >= 60]
    totals = fit.predictive_draws(new).T.groupby(cells).sum()
    errors = new["units"].groupby(cells).sum() - totals.mean(axis=1)
    assert (errors / totals.std(axis=1)).std() == pytest.approx(1, abs=0.2)
