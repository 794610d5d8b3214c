"""Revenue needs an outcome in units, and ratios are summarised by their median."""

import numpy as np
import pytest

import choicec
from tests import gallery, samples
from tests.faults.test_scenario_edits import INPUTS, fit_input, get_column, get_error, read_input
from tests.support import fit_quietly, fit_spec, get_compile_error, get_estimates

pytestmark = pytest.mark.filterwarnings("ignore::choicec.SpecWarning")


def test_log_units_column_has_no_revenue():
    fit = fit_input("outcome-is-not-units")
    assert get_error(fit.elasticities).code == "bad-outcome"
    table = fit.scenario("rise")
    assert table["quantity"].tolist() == ["log_units"] and "roles" in table.attrs["notes"][0]


@pytest.mark.parametrize(
    ("name", "roles", "has_revenue"),
    [
        ("units", "", True),
        ("UnitSales", "", True),
        ("qty_sold", "", True),
        ("y", "roles { units: y }", True),
        ("y", "", False),
        ("sales", "", False),
        ("dollar_volume", "", False),
        ("volume", "roles { units: log_units }", False),
    ],
)
def test_revenue_needs_units_by_role_or_name(name, roles, has_revenue):
    data = read_input("outcome-is-not-units").rename(columns={"units": name})
    text = f"log({name}) ~ log(price)\n{roles}\nscenario rise {{ price *= 1.05 }}\n"
    fit = fit_spec(text, data, draws=20)
    revenue = get_column(fit.scenario("rise"), "revenue", "change")
    slope = np.polyfit(np.log(data["price"]), np.log(data[name]), 1)[0]
    assert revenue.tolist() == pytest.approx([1.05 ** (1 + slope) - 1] * has_revenue, abs=1e-5)
    if not has_revenue:
        for statement in (
            "ask a = change(revenue, rise)",
            "optimize o { maximize revenue\nprice within 5% }",
        ):
            assert get_compile_error(text + statement, data).code == "bad-outcome"


def test_sales_in_money_are_not_multiplied_by_price():
    data = samples.simulate_market(1, 6).rename(columns={"units": "revenue"})
    fit = fit_spec(gallery.DEMAND.replace("units", "revenue"), data, draws=20)
    table = fit.scenario("price *= 1.1 for p01")
    assert set(table["quantity"]) == {"share", "revenue"}
    assert get_column(table, "revenue")["total"] == pytest.approx(data["revenue"].sum())


def test_change_from_a_baseline_near_zero_is_a_median():
    data = read_input("outcome-is-not-units")
    text = "log(units) ~ log(price)\nroles { cost: cost }\nscenario rise { price *= 1.05 }"
    data = data.assign(cost=np.average(data["price"], weights=data["units"]))
    fit = fit_spec(text, data, "laplace", draws=100, chains=1)
    change = get_column(fit.scenario("rise", data=data), "profit", "change").item()
    draws = fit.scenario("rise", data=data, by_draw=True).xs("profit", axis=1, level="quantity")
    assert change == pytest.approx(np.median(draws))


def test_chooser_elasticity_has_one_row_for_each_alternative():
    data = read_input("chooser-elasticity")
    fits = [
        fit_spec(
            f"choice mode among bus, train, car\nutility ~ 1 | income\nreference {label}", data
        )
        for label in ("bus", "car")
    ]
    up, down = (
        fits[0]
        .predict(data.assign(income=data["income"] * np.exp(step)), draws=2)
        .groupby("alternative", sort=False)["probability"]
        .sum()
        for step in (1e-4, -1e-4)
    )
    expected = np.log(up / down) / 2e-4
    for fit in fits:
        table = fit.elasticities("income", draws=2)
        assert table["estimate"].tolist() == pytest.approx(expected.tolist(), rel=1e-3)
        answer = fit.ask('elasticity(income, of = "car")', draws=2)["estimate"].item()
        assert answer == pytest.approx(expected["car"], rel=1e-3)


def test_chooser_elasticity_is_equal_in_long_and_wide_data():
    wide, long = (
        fit_spec(f"{layout}utility ~ price | income", data).elasticities("income", draws=2)
        for layout, data in (
            (gallery.WIDE, samples.simulate_wide()),
            (gallery.LONG, samples.simulate_long()),
        )
    )
    assert long["estimate"].tolist() == pytest.approx(wide["estimate"].tolist(), abs=1e-4)


def test_ratio_estimate_is_stable_across_seeds():
    model = choicec.compile(INPUTS / "ratio-mean-is-unstable" / "model.choice")
    fits = [fit_quietly(model, "laplace", seed=seed) for seed in range(6)]
    values = [fit.willingness_to_pay(draws=1000)["estimate"].item() for fit in fits]
    assert np.ptp(values) / abs(np.median(values)) < 0.25
    draws = fits[0].draws()
    ratios = -draws["quality"] / draws["price"]
    for question in ("-coef(quality) / coef(price)", "-coef(quality) * coef(price) ^ -1"):
        assert fits[0].ask(question)["estimate"].item() == pytest.approx(ratios.median())
    assert fits[0].ask("coef(price) / 2")["estimate"].item() == pytest.approx(
        draws["price"].mean() / 2
    )


def test_wtp_includes_offset_columns():
    data = samples.simulate_wide()
    data = data.assign(
        **{f"slow_{x}": (data[f"time_{x}"] > data["time_a"].median()) * 1 for x in "abcd"}
    )
    params = "param b ~ Normal(0, 5)\nparam c ~ Normal(0, 5)\n"
    linear, *offsets = (
        fit_spec(gallery.WIDE + text, data, draws=20)
        .willingness_to_pay()
        .set_index("term")["estimate"]
        for text in (
            "utility ~ price + time + slow | 0",
            params + "utility ~ price + offset(b * time + c * slow) | 0",
            params
            + "param w ~ LogNormal(0, 1)\nutility ~ 0 + offset(w * (b * time + c * slow - price))",
        )
    )
    for table in offsets:
        assert table.to_dict() == pytest.approx(linear.to_dict(), rel=1e-3)


def test_factor_price_has_no_slope():
    data = samples.simulate_wide()
    data = data.assign(**{f"price_{x}": data[f"price_{x}"].round().clip(1, 2) for x in "abcd"})
    fit = fit_spec(gallery.WIDE + "utility ~ C(price) + time", data, draws=20)
    for function in (fit.willingness_to_pay, fit.elasticities):
        assert "`C(price)` is a factor" in get_error(function).message
    assert get_column(fit.scenario("price = 2 for a"), "share", "change")["a"] < 0


def test_surplus_is_bounded_with_a_normal_price_coefficient():
    text = gallery.WIDE + "utility ~ price + time | 0\n"
    data, spread = (
        samples.simulate_wide(),
        "pool price by person: partial\nfix sd(price | person) = 0.8",
    )
    plain = fit_spec(text, data, draws=20)
    fit = fit_spec(text + spread, data, "laplace", draws=100, chains=1)
    assert get_estimates(fit)["price"] < 0
    for scenario in ("remove a", "price += 0.1"):
        expected = plain.consumer_surplus(scenario)["estimate"][0]
        draws = fit.consumer_surplus(scenario, by_draw=True)["total"] / expected
        assert draws.between(0.5, 2).all()
    assert fit.consumer_surplus("price += 0.1")["estimate"][1] == pytest.approx(-0.1)
    assert "both signs" in fit.consumer_surplus("remove a").attrs["notes"][0]
    assert "mean" in fit.willingness_to_pay().attrs["notes"][0]
    assert not plain.willingness_to_pay().attrs["notes"]
