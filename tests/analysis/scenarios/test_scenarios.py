"""Scenarios and questions, against closed forms and against predicting on edited data."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import choicec
from tests import gallery, samples
from tests.support import fit_quietly, fit_spec, get_estimates

pytestmark = pytest.mark.filterwarnings("ignore::choicec.SpecWarning")
SPECS = Path(__file__).parents[3] / "specs"


def get_column(table, name="change", quantity="units"):
    return table[table["quantity"] == quantity].set_index("alternative")[name]


def test_removal_satisfies_iia_only_without_nests():
    data = samples.simulate_wide()
    one = data[data["av_d"] == 1][:1]
    flat, nested = (
        get_column(fit_spec(gallery.get_example(name)[0], data).scenario("remove a", data=one))
        for name in ("mnl", "nested")
    )
    assert flat["a"] == -1 and flat[["c", "d"]].tolist() == pytest.approx([flat["b"]] * 2)
    assert nested["b"] > nested["c"] > 0 and nested["c"] == pytest.approx(nested["d"])


def test_removing_nest_increases_remaining_shares():
    after = fit_spec(*gallery.get_example("nested")).scenario("remove ab", by_draw=True, draws=50)
    assert (after[["c", "d"]] > 0).all(axis=None) and np.isfinite(after).all(axis=None)


def test_heating_cost_increase_gives_nonproportional_substitution():
    fit = fit_quietly(choicec.compile(SPECS / "heating_one_level.choice"), "nuts", chains=1)
    one = pd.read_csv(SPECS / "data/heating.csv")[:1]
    gains = get_column(fit.scenario("ic *= 1.5 for ec, er", data=one))
    assert gains["ec"] < 0 and gains["er"] < 0
    assert abs(gains["gc"] / gains["gr"] - 1) > 0.05


@pytest.mark.parametrize("name", ["nested", "equations", "map", "mixed, signed"])
def test_a_scenario_equals_a_prediction_on_edited_data(name):
    text, data = gallery.get_example(name)
    fit = fit_spec(text, data, "laplace", chains=1, draws=20)
    edited = data.assign(price_a=data["price_a"] + (data["area"] == "city"), av_c=0)
    actions = 'price += 1 for a where area == "city"; remove c'.replace("; ", "\n")
    assert fit.predict(scenario=actions)["probability"].to_numpy() == pytest.approx(
        fit.predict(edited)["probability"]
    )


@pytest.mark.parametrize(("name", "old"), [("mnl", "a"), ("long", "a"), ("tree", "p03")])
def test_cloned_alternative_has_same_demand(name, old):
    fit = fit_spec(*gallery.get_example(name))
    after = get_column(fit.scenario(f"add copy like {old} {{ }}"), "scenario")
    assert after["copy"] == pytest.approx(after[old])
    higher_priced = get_column(
        fit.scenario(f"add copy like {old} {{ price = 2 * price }}"), "scenario"
    )
    assert 0 < higher_priced["copy"] < after["copy"]


def test_elasticity_is_invariant_to_price_scaling():
    plain, scaled = (
        fit_spec(f"{gallery.SALES}utility ~ {term}", samples.simulate_market()).elasticities(
            "price"
        )
        for term in ("log(price)", "scale(log(price))")
    )
    assert scaled["estimate"].to_numpy() == pytest.approx(plain["estimate"], rel=1e-5)


@pytest.mark.parametrize(
    ("elasticity", "units", "revenue"), [(-0.4921, -0.0237, 0.0251), (-1, -0.0476, 0)]
)
def test_price_increase_matches_constant_elasticity_formula(elasticity, units, revenue):
    fit = fit_spec(
        f"""log(volume) ~ log(price)
        fix log(price) = {elasticity}
        scenario rise {{ price *= 1.05 }}
        ask own = elasticity(price)
        ask sold = change(units, rise)
        ask taken = change(revenue, rise)
        expect own < 0
        expect P(sold > 0) > 0.5""",
        samples.simulate_panel(),
    )
    assert fit.ask()["estimate"].tolist() == pytest.approx([elasticity, units, revenue], abs=5e-5)
    assert fit.expectations()["holds"].tolist() == [True, False]


def test_willingness_to_pay_and_surplus_match_their_closed_forms():
    data = samples.simulate_wide()
    fit = fit_spec(gallery.WIDE + "utility ~ price + time | 0", data)
    coefficients = get_estimates(fit)
    assert fit.willingness_to_pay()["estimate"].item() == pytest.approx(
        -coefficients["time"] / coefficients["price"]
    )
    price, time, availability = (
        data.filter(like=f"{x}_").to_numpy() for x in ("price", "time", "av")
    )
    weight = availability * np.exp(coefficients["price"] * price + coefficients["time"] * time)
    loss = np.log(weight[:, 1:].sum(axis=1) / weight.sum(axis=1)).sum() / -coefficients["price"]
    assert fit.consumer_surplus("remove a")["estimate"][0] == pytest.approx(loss)


def test_launch_interval_covers_true_cannibalisation():
    truth = json.loads((SPECS / "toothpaste/truth.json").read_text())["launches"]
    fit = fit_quietly(choicec.compile(SPECS / "toothpaste/nested.choice"), "nuts", chains=1)
    for product, expected in truth.items():
        overall = fit.launch(product, draws=300)
        assert (
            overall["fraction_lower"][0]
            < expected["cannibalisation"]
            < overall["fraction_upper"][0]
        )
        weekly = fit.launch(product, by="week", draws=300).groupby("source")["units"].sum()
        assert weekly[overall["source"]].tolist() == pytest.approx(overall["units"], abs=1e-6)


def test_cost_and_market_size_keep_baseline_unless_assigned():
    fit = fit_spec(
        gallery.DEMAND + "market_size size * market_mean(price)\n"
        "let paid = margin * price\nroles { price: price, cost: paid }",
        samples.simulate_market().assign(margin=0.5),
    )
    price_increase, size_increase = (fit.scenario(f"{name} *= 1.1") for name in ("price", "size"))
    assert get_column(price_increase).dropna().to_numpy() == pytest.approx(
        get_column(price_increase, quantity="share")
    )
    assert get_column(size_increase).to_numpy() == pytest.approx(0.1)
    profit, revenue = (
        get_column(price_increase, "scenario", x)["p01"] for x in ("profit", "revenue")
    )
    assert profit == pytest.approx(revenue * 0.6 / 1.1)


def test_outside_range_warning_uses_per_series_range():
    data = samples.simulate_panel()
    data["price"] *= np.where(data["shop"] == "s00", 10, 1)
    rise = 'price *= 2 where shop == "s01"'
    within, pooled = (
        fit_spec(f"y ~ log(price){terms}", data).scenario(rise).attrs["diagnostics"]
        for terms in (" + shop", "")
    )
    assert [diagnostic.code for diagnostic in within] == ["outside-range"] and not pooled


def test_a_cached_fit_is_reused_only_for_the_same_spec_and_data(tmp_path):
    path, data = tmp_path / "fit.nc", samples.simulate_panel()
    model = choicec.compile(choicec.parse("y ~ x"), data)
    fit_quietly(model).save(path)
    assert model.reuse(path, "mle", seed=1) is not None
    for other in (("y ~ x + z", data), ("y ~ x", data[1:])):
        assert choicec.compile(choicec.parse(other[0]), other[1]).reuse(path, "mle", seed=1) is None
