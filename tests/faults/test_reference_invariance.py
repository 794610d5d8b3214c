"""The choice of `reference` changes no likelihood, slope or prediction."""

import itertools

import numpy as np
import pandas as pd
import pytest

import choicec
from tests.support import fit_spec, get_estimates


def simulate_sales():
    rng = np.random.default_rng(0)
    keys = itertools.product(range(3), range(20), range(3))
    frame = pd.DataFrame(keys, columns=["store", "week", "index"])
    frame["sku"] = frame["index"].map(dict(enumerate("abc")))
    frame["income"] = np.repeat(rng.normal(size=60), 3)
    frame["z"], noise, shock = rng.normal(size=(3, len(frame)))
    frame["price"] = np.exp(0.2 * frame["z"] + 0.1 * noise + 0.2 * frame["store"])
    taste = 0.3 * (frame["index"] - 1) * (frame["store"] + frame["income"])
    frame["units"] = rng.poisson(200 * np.exp(taste + 0.05 * shock) / frame["price"] ** 2)
    return frame


SALES = simulate_sales()
LAYOUT = "sales units of sku per store, week\ncluster none\n"
BY_STORE = "pool intercept by store: none\n"


@pytest.mark.parametrize(
    "model",
    [
        "utility ~ log(price) | income\ntotal ~ inclusive_value",
        "utility ~ log(price) | income\ntotal ~ inclusive_value + income",
        f"utility ~ log(price)\n{BY_STORE}total ~ inclusive_value",
        f"utility ~ log(price) | income\n{BY_STORE}total ~ inclusive_value + C(store)",
        f"utility ~ log(price)\n{BY_STORE}instrument price ~ z",
    ],
)
def test_fit_does_not_depend_on_the_reference(model):
    first, last = (fit_spec(f"{LAYOUT}{model}\nreference {label}", SALES) for label in "ac")
    assert first.log_likelihood == pytest.approx(last.log_likelihood, abs=1e-3)
    for name in {"log(price)", "total:inclusive_value"} & set(get_estimates(first).keys()):
        assert get_estimates(first)[name] == pytest.approx(get_estimates(last)[name], abs=1e-3)


def test_implicit_total_terms_apply_to_part_of_the_data_in_a_saved_fit(tmp_path):
    model = f"{LAYOUT}utility ~ log(price) | income\n{BY_STORE}total ~ inclusive_value"
    fit = fit_spec(model, SALES)
    fit.save(tmp_path / "implicit.nc")
    written = fit_spec(f"{model} + income + C(store)", SALES)
    assert set(get_estimates(fit).keys()) == set(get_estimates(written).keys())
    for store in range(3):
        rows = SALES[SALES["store"] == store].drop(columns="units")
        predicted = choicec.load_fit(tmp_path / "implicit.nc").predict(rows)["units"]
        np.testing.assert_allclose(predicted, written.predict(rows)["units"], rtol=0.01)
