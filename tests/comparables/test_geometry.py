"""Skewed drivers and interacting categories."""

import numpy as np
import pandas as pd
import pytest

import choicec


def simulate_contracts(log_price, random, **drivers):
    expected = 10 * np.exp(log_price)
    prices = expected * random.lognormal(0, 0.1, len(expected))
    return pd.DataFrame({"id": range(len(expected)), "price": prices, **drivers}), expected


@pytest.mark.parametrize("shift", [0, -1000])
def test_lognormal_driver_prices_its_lowest_decile_without_bias(fitted, shift, tmp_path):
    random = np.random.default_rng(0)
    volume, purity = random.lognormal(4, 2, 1500), random.normal(size=1500)
    log_price = -0.3 * np.log(volume) + 0.1 * purity
    table, expected = simulate_contracts(log_price, random, volume=volume + shift, purity=purity)
    fit = fitted(table, "drivers volume, purity")
    errors = fit.predict()["reference_price"] / expected - 1
    assert abs(errors[volume < np.quantile(volume, 0.1)].mean()) < 0.06
    fit.save(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(choicec.load_fit(tmp_path / "fit.nc").predict(), fit.predict())


@pytest.mark.parametrize("seed", range(3))
def test_interacting_text_drivers_score_as_binary_columns_do(fitted, seed):
    random = np.random.default_rng(seed)
    a, b = random.integers(2, size=(2, 300))
    table, _ = simulate_contracts(0.6 * (a ^ b), random, a=a, b=b)
    as_text = table.assign(a=np.array(["p", "q"])[a], b=np.array(["r", "s"])[b])
    r2 = fitted(as_text, "drivers a, b").r2
    assert r2 > 0.85 and r2 == pytest.approx(fitted(table, "drivers a, b").r2, abs=0.01)


def test_peers_share_the_levels_of_interacting_categories(fitted, tmp_path):
    random = np.random.default_rng(2)
    (a, b), z = random.integers(4, size=(2, 1000)), random.normal(size=1000)
    drivers = {"a": np.array(list("pqrs"))[a], "b": np.array(list("wxyz"))[b], "z": z}
    table, expected = simulate_contracts(0.6 * ((a + b) % 2) + 0.2 * z, random, **drivers)
    fitted(table, "drivers a, b, z").save(tmp_path / "fit.nc")
    prices = choicec.load_fit(tmp_path / "fit.nc").predict(table)["reference_price"]
    assert np.abs(prices / expected - 1).mean() < 0.05
