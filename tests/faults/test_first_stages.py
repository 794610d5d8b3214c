"""An exactly identified `instrument` model gives the estimates of two-stage least squares."""

from pathlib import Path

import numpy as np
import pandas as pd
import patsy
import pytest

import choicec
from tests.support import (
    compile_text,
    fit_quietly,
    fit_spec,
    get_codes,
    get_compile_error,
    get_estimates,
)

INPUTS = Path(__file__).parent / "inputs"


def simulate_demand(row_count=400):
    rng = np.random.default_rng(0)
    z, w, shock, noise, level = rng.normal(size=(5, row_count))
    promo, cpi = rng.integers(2, size=row_count), np.exp(0.2 * level + 0.1 * z)
    price = np.exp(0.4 * z + 0.2 * w + 0.2 * shock + 0.1 * noise - 0.2 * promo)
    y = 1 - (1.5 + promo) * np.log(price) + 0.5 * w + shock
    columns = {"z": z + 0.5 * w, "w": w, "promo": promo, "cpi": cpi, "price": price, "y": y}
    index = np.arange(row_count)
    return pd.DataFrame(columns).assign(week=index // 4, sku=index % 4, share=np.exp(y) / 1e6)


DEMAND = simulate_demand()


def compute_two_stage_least_squares(regressors, instruments, frame=DEMAND):
    """Return the coefficient of the last column of the formula `regressors`."""
    x, z = (np.asarray(patsy.dmatrix(formula, frame)) for formula in (regressors, instruments))
    return np.linalg.solve(z.T @ x, z.T @ frame["y"])[-1]


@pytest.mark.parametrize(
    ("directory", "name", "expected"),
    [
        ("instrument-on-raw-column", "log(price)", -1.9092),
        ("instrument-drops-a-control", "log(price/cpi)", -1.2336),
    ],
)
def test_fault_matches_two_stage_least_squares(directory, name, expected):
    fit = fit_quietly(choicec.compile(INPUTS / directory / "model.choice"))
    assert get_estimates(fit)[name] == pytest.approx(expected, abs=1e-4)


CASES = {
    "let chain": (
        "let real = price / cpi\nlet p = log(real)\ny ~ p + log(cpi)\ninstrument real ~ z",
        "p", "np.log(cpi) + np.log(price / cpi)", "np.log(cpi) + z"),
    "lagged control": (
        "let last = lag(price, along = week, by = sku, fill = 1)\n"
        "y ~ log(price) + last\ninstrument price ~ z",
        "log(price)", "last + np.log(price)", "last + z"),
    "interaction": (
        "y ~ log(price) * promo\ninstrument log(price) ~ z + z:promo",
        "log(price):promo", "promo * np.log(price)", "promo * z"),
    "square": (
        "y ~ log(price) + I(log(price)^2)\ninstrument price ~ z + I(z^2)",
        "I(log(price)^2)", "np.log(price) + I(np.log(price)**2)", "z + I(z**2)"),
    "control in an offset": (
        "param b ~ Normal(0, 1)\ny ~ log(price) + offset(b * w)\ninstrument price ~ z",
        "log(price)", "w + np.log(price)", "w + z"),
    "no intercept": (
        "y ~ 0 + log(price)\ninstrument price ~ 0 + z", "log(price)", "0 + np.log(price)", "0 + z"),
    "distant instrument": (
        "y ~ log(price)\ninstrument price ~ I(z + 1e6)", "log(price)", "np.log(price)", "z"),
    "two-way fixed effects": (
        "y ~ log(price)\ninstrument price ~ z\n"
        "pool intercept by week: none\npool intercept by sku: none",
        "log(price)", "C(week) + C(sku) + np.log(price)", "C(week) + C(sku) + z"),
    "market intercepts": (
        "sales share of sku per week\nfamily log_share\nutility ~ log(price)\ninstrument price ~ z",
        "log(price)", "C(week) + C(sku) + np.log(price)", "C(week) + C(sku) + z"),
    "constant for the inside goods": (
        "sales share of sku per week\nfamily log_share\nmarket_size 1e4\nlet inside = 1\n"
        "utility ~ 0 + inside + log(price)\ninstrument price ~ z",
        "log(price)", "np.log(price)", "z"),
}  # fmt: skip


@pytest.mark.parametrize("case", CASES)
def test_estimate_matches_two_stage_least_squares(case):
    text, name, regressors, instruments = CASES[case]
    frame = DEMAND.assign(last=DEMAND.groupby("sku")["price"].shift(fill_value=1))
    expected = compute_two_stage_least_squares(regressors, instruments, frame)
    fit = fit_spec(text, DEMAND)
    assert get_estimates(fit)[name] == pytest.approx(expected, abs=2e-4)
    assert "weak-instrument" not in get_codes(fit)


def test_one_control_function_serves_an_interaction_without_its_own_instrument():
    fit = fit_spec("y ~ log(price) * promo + w\ninstrument log(price) ~ z", DEMAND)
    for name, truth in {"log(price)": -1.5, "log(price):promo": -1}.items():
        row = fit.summary().loc[name]
        assert abs(row["estimate"] - truth) < 3 * row["sd"] < 0.5


def test_first_stage_of_a_choice_model_includes_chooser_terms_for_the_reference():
    frame = DEMAND.assign(
        chosen=DEMAND["y"] == DEMAND.groupby("week")["y"].transform("max"),
        income=DEMAND["week"] % 7,
    )
    text = "choice chosen of sku per week\nutility ~ price | income\ninstrument price ~ z"
    assert "price:income[reference]" in compile_text(text, frame).parameters


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("y ~ log(price) + log(price / cpi)\ninstrument price ~ z", "no first stage includes"),
        ("y ~ w + offset(promo)\ninstrument price ~ z", "nothing to instrument"),
        ("y ~ price + w\ninstrument price ~ I(2 * w)", "0 instruments"),
        ("y ~ price\ninstrument price ~ I(2 * price)", "exactly"),
    ],
)
def test_invalid_first_stage_is_refused(text, expected):
    diagnostic = get_compile_error(text, DEMAND)
    assert diagnostic.code == "bad-instrument" and expected in diagnostic.message


@pytest.mark.parametrize("method", ["mle", "laplace", "nuts"])
def test_large_counts_do_not_trap_the_first_stage_at_the_wrong_sign(method):
    rng = np.random.default_rng(0)
    z, shock, noise = rng.normal(size=(3, 1000))
    log_price = 0.3 * z + 0.4 * shock + 0.1 * noise
    units = rng.poisson(np.exp(rng.normal(5 - 2 * log_price + 0.7 * shock, 0.2)))
    frame = pd.DataFrame({"z": z, "price": np.exp(log_price), "units": units})
    text = "units ~ log(price)\nfamily poisson\ninstrument price ~ z"
    summary = fit_spec(text, frame, method, chains=1, draws=200).summary()
    assert summary.loc["price:z", "estimate"] == pytest.approx(0.3, abs=0.04)
    assert summary.loc["log(price)", "estimate"] == pytest.approx(-2, abs=0.25)
