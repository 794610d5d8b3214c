"""`rival_mean`, against pandas."""

import numpy as np
import pandas as pd
import pytest

import choicec

FORMULA = "log(units) ~ log(price) + rival_mean(log(price), of = sku, per = (store, week))"


@pytest.fixture(scope="module")
def data():
    """A ragged panel, in which some products have no rival."""
    rng = np.random.default_rng(0)
    store, week, sku = np.indices((2, 30, 3)).reshape(3, -1)
    data = pd.DataFrame({"store": store, "week": week, "sku": np.array(list("abc"))[sku]})
    data = data.sample(frac=0.75, random_state=0).reset_index(drop=True)
    log_price = pd.Series(rng.normal(0, 0.2, len(data)))
    markets = log_price.groupby([data["store"], data["week"]])
    rival = (markets.transform("sum") - log_price) / (markets.transform("size") - 1).clip(lower=1)
    units = np.exp(rng.normal(3 - 2 * log_price + rival, 0.05))
    return data.assign(price=np.exp(log_price), rival=rival, units=units)


@pytest.mark.parametrize("statement", ["", 'keep sku != "a"', "holdout week > 25"])
def test_rival_mean_equals_precomputed_column(data, statement, tmp_path):
    actual, expected = (
        choicec.compile(choicec.parse(f"{formula}\n{statement}"), data=data).fit("mle")
        for formula in (FORMULA, "log(units) ~ log(price) + rival")
    )
    assert actual.log_likelihood == pytest.approx(expected.log_likelihood)
    actual.save(tmp_path / "fit.nc")
    loaded = choicec.load_fit(tmp_path / "fit.nc")
    assert np.allclose(loaded.predict()["mean"], expected.predict()["mean"])


def test_elasticities_are_by_product(data):
    fit = choicec.compile(choicec.parse(FORMULA), data=data).fit("mle")
    table = fit.elasticities().set_index(["responding", "changed"])["estimate"]
    assert table["a", "a"] == pytest.approx(-2, abs=0.1)
    assert 0.3 < table["a", "b"] < 0.6


def test_pymc_predictor_follows_rival_prices(data):
    import pymc as pm

    model = choicec.compile(choicec.parse(FORMULA), data=data).pymc
    rival_name = next(name for name in model.named_vars if name.startswith("rival_mean"))
    fixed = pm.do(model, {"intercept": 0.0, "log(price)": 0.0, rival_name: 1.0})
    pm.set_data({"price": data["price"] ** 2}, model=fixed)
    assert np.allclose(fixed["linear_predictor"].eval(mode="FAST_COMPILE"), 2 * data["rival"])
