"""`pm.set_data` by column name gives what `predict` gives on the edited table."""

import numpy as np
import pymc as pm
import pytensor
import pytest
from pytensor.graph.replace import graph_replace

import choicec
from tests import gallery, samples
from tests.support import compile_text, disable_pytensor_compilation, fit_quietly

BARE = pytensor.compile.Mode("py", None)


@pytest.fixture(autouse=True)
def interpreted():
    with disable_pytensor_compilation():
        yield


def evaluate_at_estimate(model, fit, name):
    """Return the variable `name` at the maximum likelihood estimate."""
    result, replacements = fit.fitted.result, {}
    estimate = dict(zip(result.names, result.table["estimate"], strict=True))
    for variable in result.variables:
        values, tensor = np.array([estimate[x] for x in variable.names]), model[variable.name]
        replacements[tensor] = tensor.type.filter_variable(values if tensor.ndim else values[0])
    output = graph_replace(model[name], replacements, strict=False)
    return output.eval(mode=BARE)


def perturb_columns(frame, columns):
    rng = np.random.default_rng(1)
    return {name: frame[name] * rng.uniform(0.5, 1.6, len(frame)) for name in columns}


REGRESSIONS = [
    "let v = log(price) - center(x, by = shop)\ny ~ scale(v) + kind:minmax(z) + x:z + years(date)",
    "y ~ poly(x, 2):C(kind, coding = sum) + spline(z, df = 5) + fourier(price, 7, 1)",
    "keep t > 2\ny ~ lag(x, 1, date, shop, fill = 0) + lag(z, 3, date, shop, fill = price)",
    "keep block < 2\ny ~ x + z + cross(log(price), of = kind2, per = (t, block))",
    "y ~ if(x > 0 and not z > 1 or price in (2, 3), clip(x, -1, 1), -max(z, price, 2) ^ 2)",
    "y ~ offset(if(x > 0, a * x ^ b, z)) + offset(price / 2)\n"
    "param a[region] ~ Normal(0, 1)\nparam b ~ Normal(1, 1)",
]


@pytest.mark.parametrize("text", REGRESSIONS)
def test_set_data_updates_linear_predictor(text):
    frame = samples.simulate_panel()
    number = frame["shop"].str[1:].astype(int)
    frame = frame.assign(kind2=[f"p{x % 3}" for x in number], block=number // 3)
    model = compile_text(text, frame)
    fit, edits = fit_quietly(model, draws=10), perturb_columns(frame, ["x", "z", "price"])
    pm.set_data(edits, model=model.pymc)
    expected = fit.predict(frame.assign(**edits))["mean"].loc[fit.predict().index]
    actual = evaluate_at_estimate(model.pymc, fit, "linear_predictor")
    assert actual == pytest.approx(expected.to_numpy(), abs=1e-7)


def assert_probabilities_match_predict(model, frame, edits):
    fit = fit_quietly(model, draws=10)
    pm.set_data(edits, model=model.pymc)
    actual = evaluate_at_estimate(model.pymc, fit, "probability")
    expected = fit.predict(frame.assign(**edits))["probability"].to_numpy()
    is_listed = np.array(model.pymc.coords["alternative"]) != "outside"
    listed = actual[:, is_listed].ravel()
    assert listed[listed > 0] == pytest.approx(expected[expected > 0], abs=1e-9)
    return evaluate_at_estimate(model.pymc, fit, "utility")


def test_set_data_updates_wide_prices_and_availability():
    frame = samples.simulate_wide()
    complete_prices = frame["price_d"].copy()
    frame.loc[frame["av_d"] == 0, "price_d"] = np.nan
    text = "let t = { a: time_a, cd: 2 * time, else: 0 }\nutility ~ price + t | income\n"
    edits = perturb_columns(frame, ["price_a", "time_a", "time_c", "income"])
    edits |= {"price_d": complete_prices, "av_d": 1 - frame["av_d"] / 2, "av_b": frame["id"] % 2}
    model = compile_text(gallery.WIDE + text + gallery.NESTS, frame)
    utility = assert_probabilities_match_predict(model, frame, edits)
    assert (np.isneginf(utility[:, 1]) == (edits["av_b"] == 0)).all()


def test_availability_changes_market_means_in_long_data():
    frame = samples.simulate_long()
    model = compile_text(gallery.LONG + "utility ~ price + I(time / market_mean(price))", frame)
    edits = perturb_columns(frame, ["price"]) | {"av": (frame["alt"] != "a") * 1}
    assert_probabilities_match_predict(model, frame, edits)
    assert model.pymc["price"] in model.pymc.free_RVs
    assert model.pymc["price_data"].get_value() == pytest.approx(edits["price"])


def test_set_data_updates_sales_with_outside_good():
    text, frame = gallery.get_example("market size")
    edits = perturb_columns(frame, ["price", "feature"]) | {"acv": np.full(len(frame), 0.7)}
    assert_probabilities_match_predict(compile_text(text, frame), frame, edits)


def test_setting_the_outcome_changes_the_likelihood():
    frame, text = samples.simulate_panel(), "log(volume) ~ x"
    model, edits = compile_text(text, frame).pymc, perturb_columns(frame, ["volume"])
    pm.set_data(edits, model=model)
    observed = model.rvs_to_values[model["log(volume)"]].eval(mode=BARE)
    assert observed == pytest.approx(np.log(edits["volume"]))


@pytest.mark.parametrize(
    ("text", "column"),
    [
        ("let high = price > 2\nkeep high\ny ~ log(price)", "price"),
        ("y ~ t + C(t > 5)", "t"),
        ('y ~ x + if(x > 0, "up", "down")', "x"),
        ("y ~ w + center(x, by = w)", "w"),
        ("y ~ t + lag(x, along = t, by = shop, fill = 0)", "t"),
        ("y ~ t + (1 | t)", "t"),
        ("weights w\ny ~ w", "w"),
    ],
)
def test_set_data_rejects_structural_column(text, column):
    frame = samples.simulate_panel()
    model = compile_text(text, frame).pymc
    assert not {column, f"{column}_data"} & {variable.name for variable in model.data_vars}
    with pytest.raises(choicec.SpecError, match=f"`{column}` cannot be set"):
        pm.set_data({column: frame[column] + 1}, model=model)


def test_availability_is_fixed_if_a_factor_depends_on_it():
    frame = samples.simulate_long()
    text = 'utility ~ price:if(market_sum(1) > 3, "many", "few")'
    with pytest.raises(choicec.SpecError, match="`av` cannot be set"):
        pm.set_data(
            {"av": np.ones(len(frame))}, model=compile_text(gallery.LONG + text, frame).pymc
        )


def test_cached_columns_are_recomputed_after_set_data():
    frame = samples.simulate_panel(2, 10)
    model = compile_text("y ~ 0 + offset(log(price))", frame).pymc
    evaluate = pytensor.function([], model["linear_predictor"], mode="NUMBA")
    assert "CachedValue" in str(evaluate.maker.fgraph)
    assert evaluate() == pytest.approx(np.log(frame["price"]))
    pm.set_data({"price": 2 * frame["price"]}, model=model)
    assert evaluate() == pytest.approx(np.log(2 * frame["price"]))


def test_invalid_values_are_errors():
    frame = samples.simulate_wide()
    frame.loc[frame["av_d"] == 0, "price_d"] = np.nan
    model = compile_text(gallery.WIDE + "utility ~ price", frame)
    fit = fit_quietly(model, draws=10)
    with pytest.raises(choicec.SpecError, match="has shape"):
        pm.set_data({"price_a": [1.0, 2.0]}, model=model.pymc)
    with pytest.raises(choicec.SpecError, match="no numeric column `time_a`"):
        pm.set_data({"time_a": frame["time_a"]}, model=model.pymc)
    for value, message in ((1.0, "`price` is missing"), (2.0, "between 0 and 1")):
        pm.set_data({"av_d": np.full(len(frame), value)}, model=model.pymc)
        with pytest.raises(ValueError, match=message):
            evaluate_at_estimate(model.pymc, fit, "probability")


def test_do_can_make_a_column_depend_on_a_random_variable():
    frame = samples.simulate_wide(60)
    model = compile_text(samples.WIDE + "utility ~ price", frame).pymc
    with model:
        markup = pm.Normal("markup", 1.0, 0.1)
    changed = pm.do(model, {"price_a": markup * frame["price_a"].to_numpy()})
    point = changed.initial_point() | {"price_scaled__": np.array(-1.0)}
    outputs = [changed.logp(), changed.dlogp([changed["markup"]])]
    evaluate = changed.compile_fn(outputs, inputs=changed.value_vars, mode=BARE)
    above, below = (evaluate(point | {"markup": 1 + h})[0] for h in (1e-5, -1e-5))
    assert evaluate(point)[1] == pytest.approx((above - below) / 2e-5, rel=1e-5)
    assert abs(above - below) > 1e-6
