"""`instrument` beside partially pooled intercepts, whose levels also move the price."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import multivariate_normal

import choicec
from tests.support import fit_spec

STORE_COUNT, WEEK_COUNT = 40, 10
INSTRUMENT = "\ninstrument price ~ z\n"


@pytest.fixture(scope="module")
def panel():
    rng = np.random.default_rng(1)
    store, week = np.divmod(np.arange(STORE_COUNT * WEEK_COUNT), WEEK_COUNT)
    level, cost = rng.normal(size=(2, STORE_COUNT))[:, store]
    z, shock, noise, promo = rng.normal(size=(4, len(store)))
    price = 3 + 0.8 * level + 0.4 * cost + 0.5 * z + 0.4 * shock + 0.2 * noise
    y = 2 - 1.5 * price + level + 0.5 * promo + 0.5 * shock
    frame = pd.DataFrame({"store": store, "week": week, "z": z, "promo": promo, "price": price})
    return frame.assign(y=y, units=rng.poisson(1000 * np.exp(y)) + 1, size=1e5)


def test_log_likelihood_is_that_of_two_equations_with_correlated_effects(panel):
    fit = fit_spec("y ~ price + (1 | store)" + INSTRUMENT, panel)
    b = fit.summary()["estimate"]
    errors = [
        panel["y"] - b["intercept"] - b["price"] * panel["price"],
        panel["price"] - b["price:intercept"] - b["price:z"] * panel["z"],
    ]
    between = np.array([[1, 0], [b["price:loading(intercept|store)"], 1]])
    between *= [b["sd(intercept|store)"], b["sd(price:intercept|store)"]]
    within = np.array([[1, b["residual(price)"]], [0, 1]]) * [b["sigma"], b["price:sigma"]]
    covariance = np.kron(between @ between.T, np.ones((WEEK_COUNT, WEEK_COUNT)))
    covariance += np.kron(within @ within.T, np.eye(WEEK_COUNT))
    by_store = np.hstack([x.to_numpy().reshape(STORE_COUNT, -1) for x in errors])
    expected = multivariate_normal(cov=covariance).logpdf(by_store).sum()
    assert fit.log_likelihood == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(
    ("text", "method"),
    [
        ("y ~ price + promo + (1 | store)", "nuts"),
        ("y ~ price + promo + (1 | store) + (1 | week)", "laplace"),
        ("y ~ price + promo + (1 + promo | store)", "mle"),
        ("units ~ price + promo + (1 | store)\nfamily negative_binomial", "laplace"),
        (
            "sales units of store per week\nfamily log_share\nutility ~ price + promo\n"
            "pool intercept by store: partial",
            "laplace",
        ),
    ],
)
def test_price_coefficient_is_recovered(panel, text, method):
    table = fit_spec(text + INSTRUMENT, panel, method, draws=200, chains=2).summary()
    assert abs(table["estimate"]["price"] + 1.5) < 3 * table["sd"]["price"] < 0.3


def test_new_weeks_keep_each_stores_whole_level(panel, tmp_path):
    text = "y ~ price + promo + (1 | store)\nkeep week < 8" + INSTRUMENT
    fit_spec(text, panel, "laplace", draws=50).save(tmp_path / "fit.nc")
    later = panel.query("week >= 8")
    errors = later["y"].to_numpy() - choicec.load_fit(tmp_path / "fit.nc").predict(later)["mean"]
    assert errors.std() < 0.6
