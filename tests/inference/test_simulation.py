"""Fits to simulated data recover the simulation's parameters."""

import pandas as pd
import pytest

import choicec
from tests import gallery, samples
from tests.support import compile_text, fit_quietly, fit_spec, get_estimates


@pytest.mark.parametrize(
    "name",
    ["log response", "two levels", "outside", "long", "tree", "market size", "total", "log_share"],
)
def test_fit_recovers_simulated_parameters(name):
    text, frame = gallery.get_example(name)
    text = text.replace("weights w", "")
    truth = get_estimates(fit_spec(text, frame, "laplace"))
    table = fit_spec(text, compile_text(text, frame).simulate(truth, seed=4), "laplace").summary()
    assert ((table["estimate"] - pd.Series(truth)).abs() < 4 * table["sd"]).all()


def test_group_effects_are_drawn_from_their_population():
    truth = {"intercept": 1, "x": 2, "sigma": 0.3, "cor(intercept,x|shop)": -0.6}
    truth |= {"sd(intercept|shop)": 1.5, "sd(x|shop)": 0.5}
    text = "y ~ x + (1 + x | shop)"
    frame = choicec.simulate(
        choicec.parse(text), truth, samples.simulate_panel(400, 6)[["x", "shop"]], seed=1
    )
    table = fit_spec(text, frame).summary().loc[list(truth)]
    assert ((table["estimate"] - pd.Series(truth)).abs() < 3 * table["sd"]).all()


def test_simulate_generates_columns_without_data():
    spec = choicec.parse("choice mode among bus = 1, car = 2\nutility ~ log(price) | income")
    truth = {"intercept[bus]": 0.5, "income[bus]": -1, "log(price)": -2}
    frame = choicec.simulate(spec, truth, rows=5000, seed=1)
    assert set(frame) == {"mode", "price_bus", "price_car", "income"}
    assert frame.equals(choicec.simulate(spec, truth, rows=5000, seed=1))
    assert get_estimates(fit_quietly(choicec.compile(spec, frame))) == pytest.approx(truth, abs=0.3)


def test_lag_source_rows_are_retained_with_missing_outcome():
    text = "let v = lag(x, along = t, by = shop)\nkeep not missing(v)\ny ~ v"
    frame = compile_text(text, samples.simulate_panel()).simulate(
        {"intercept": 0, "v": 1, "sigma": 1}, seed=1
    )
    assert (frame["y"].isna() == (frame["t"] == 1)).all() and len(frame) == 240


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"intercept": 0, "x": 1}, "no value is given for sigma"),
        ({"intercept": 0, "x": 1, "sigma": -1}, "must be positive"),
        ({"intercept": 0, "x": "1", "sigma": 1}, "finite number"),
        ({"intercep": 0, "x": 1, "sigma": 1}, "Did you mean `intercept`"),
    ],
)
def test_simulate_rejects_invalid_parameter_values(values, words):
    with pytest.raises(choicec.SpecError, match=words):
        compile_text("y ~ x", samples.simulate_panel()).simulate(values)
