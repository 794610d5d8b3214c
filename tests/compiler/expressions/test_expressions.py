"""Every function and operator, against pandas."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from tests import samples
from tests.support import build_design, build_model_matrix, get_compile_error

D = samples.simulate_panel(4, 6).sample(frac=1, random_state=0).reset_index(drop=True)
D["gaps"] = D["x"].where(D["t"] > 2)
BY_SHOP = D.groupby("shop")["x"]


def compute_expected_lag(frame, steps):
    table = frame.set_index(["shop", "t"])["x"]
    return table.reindex(list(zip(frame["shop"], frame["t"] - steps, strict=True))).to_numpy()


VALUES = {
    "x + 2 * z - price / 4": D.x + 2 * D.z - D.price / 4,
    "x - z - price": D.x - D.z - D.price,
    "x / price / w": D.x / D.price / D.w,
    "-x ^ 2": -(D.x**2),
    "price ^ -1": 1 / D.price,
    "price ^ 2 ^ 0.5": D.price ** (2**0.5),
    "log(price) + log10(w) + log1p(count)": np.log(D.price) + np.log10(D.w) + np.log1p(D["count"]),
    "exp(x) * sqrt(price) * abs(z)": np.exp(D.x) * np.sqrt(D.price) * D.z.abs(),
    "logistic(x)": expit(D.x),
    "min(x, z, 0.5) + max(x, 0)": D[["x", "z"]].min(axis=1).clip(upper=0.5) + D.x.clip(lower=0),
    "clip(x, -0.5, 0.5)": D.x.clip(-0.5, 0.5),
    "if(x > 0, log(x), z)": np.where(D.x > 0, np.log(D.x.abs()), D.z),
    "if(missing(gaps), 0, gaps)": D.gaps.fillna(0),
    "x > 0 and not z > 0 or w == 3": (D.x > 0) & ~(D.z > 0) | (D.w == 3),
    "t < 3 or gaps > 0": (D.t < 3) | (D.gaps > 0),
    'kind in ("p", "q")': D.kind != "r",
    'kind != "p"': D.kind != "p",
    "t in (1, 3)": D.t.isin([1, 3]),
    "t in (2)": D.t == 2,
    'label(region, w) == "east_1"': (D.region == "east") & (D.w == 1),
    'if(x > 0, "up", "down") == "up"': D.x > 0,
    'date >= "2023-01-16"': D.t >= 3,
    'date in ("2023-01-02", "2023-01-09")': D.t <= 2,
    'date - "2023-01-02"': 7 * (D.t - 1),
    "years(date)": 7 * (D.t - 1) / 365.25,
    "center(x)": D.x - D.x.mean(),
    "scale(log(price))": (np.log(D.price) - np.log(D.price).mean()) / np.log(D.price).std(),
    "minmax(date)": (D.t - 1) / 5,
    "x / sd(x) + mean(z)": D.x / D.x.std() + D.z.mean(),
    "scale(x, by = shop)": (D.x - BY_SHOP.transform("mean")) / BY_SHOP.transform("std"),
    "mean(x, by = (shop, won))": D.groupby(["shop", "won"])["x"].transform("mean"),
    "lag(x, along = t, by = shop, fill = 0)": np.nan_to_num(compute_expected_lag(D, 1)),
    "lag(x, n = 2, along = date, by = shop, fill = z)": np.where(
        D.t > 2, compute_expected_lag(D, 2), D.z
    ),
    "baseline(x)": D.x,
}


@pytest.mark.parametrize("expression", VALUES)
def test_expression_matches_pandas(expression):
    column = build_model_matrix(f"let v = {expression}\ny ~ 0 + v", D)["v"]
    np.testing.assert_allclose(column, np.asarray(VALUES[expression], float), atol=1e-12)


def test_lag_uses_previous_period_not_previous_row():
    gapped = D[D["t"] != 3]
    column = build_model_matrix(
        "let v = lag(x, along = t, by = shop, fill = 9)\ny ~ 0 + v", gapped
    )["v"]
    assert (column == np.nan_to_num(compute_expected_lag(gapped, 1), nan=9)).all()
    assert (column[gapped["t"] == 4] == 9).all()


@pytest.mark.parametrize("frequency", ["MS", "ME", "QS", "YE", "D", "2W"])
def test_lag_follows_the_spacing_of_dates(frequency):
    frame = D.assign(date=pd.date_range("2019-12-01", periods=6, freq=frequency)[D["t"] - 1])
    column = build_model_matrix(
        "let v = lag(x, along = date, by = shop, fill = 0)\ny ~ 0 + v", frame
    )
    assert (column["v"] == np.nan_to_num(compute_expected_lag(D, 1))).all()


def test_lag_reads_rows_excluded_by_keep():
    text = "let v = lag(x, along = t, by = shop)\nkeep not missing(v)\ny ~ 0 + v"
    assert (build_model_matrix(text, D)["v"] == compute_expected_lag(D, 1)[D["t"] > 1]).all()


def test_cross_has_column_per_product_pair():
    columns = build_model_matrix("y ~ 0 + cross(x, of = shop, per = t)", D)
    table = D.pivot(index="t", columns="shop", values="x")
    assert len(columns) == 4 * 3
    expected = np.where(D["shop"] == "s01", table["s03"][D["t"]], 0)
    assert (columns["cross(x, of = shop, per = t)[s01,s03]"] == expected).all()


def test_transform_state_uses_only_training_rows():
    text = "keep w < 3\nholdout t > 4\ny ~ 0 + center(x)"
    fitted = D.query("w < 3 and t <= 4")["x"]
    np.testing.assert_allclose(build_model_matrix(text, D)["center(x)"], fitted - fitted.mean())
    held = build_design(text, D).holdout.predictors.main.common[0].values
    np.testing.assert_allclose(held, D.query("w < 3 and t > 4")["x"] - fitted.mean())


def test_market_aggregates_use_only_available_rows():
    frame = samples.simulate_long(30)
    frame.loc[frame["av"] == 0, "price"] = np.nan
    text = "available av\nutility ~ I(price / market_mean(price)) + I(time * market_sum(time)) | 0"
    available_rows = frame[frame["av"] == 1]
    means, sums = (
        available_rows.groupby("id")[["price", "time"]].transform(f) for f in ("mean", "sum")
    )
    first, second = build_model_matrix(samples.LONG + text, frame).values()
    np.testing.assert_allclose(first, available_rows["price"] / means["price"])
    np.testing.assert_allclose(second, available_rows["time"] * sums["time"])


@pytest.mark.parametrize(
    ("term", "code", "words"),
    [
        ("log(x)", "not-finite", "log(x)"),
        ("I(1 / (t - 1))", "not-finite", "4 rows"),
        ("log(gaps + 10)", "missing-value", "`gaps` is missing in 8 rows"),
        ("log(kind)", "wrong-type", "must hold numbers"),
        ("date", "wrong-type", "dates"),
        ("years(t)", "wrong-type", "does not hold dates"),
        ('I(kind == "z")', "unknown-label", "never"),
        ('I(kind < "q")', "wrong-type", "text"),
        ('I(date > "soon")', "wrong-type", "not a date"),
        ("I(date > 5)", "wrong-type", "not a date"),
        ("scale(t, by = date)", "not-finite", "does not vary"),
        ("poly(w, 3)", "unidentified", "distinct values"),
        ("spline(w, df = 4)", "unidentified", "distinct values"),
        ("I(0 * t)", "unidentified", "zero in every row"),
        ('C(kind, ref = "z")', "unknown-label", "no level"),
        ("lag(x, along = t, by = shop)", "missing-value", "no earlier value"),
        ("lag(x, along = t, fill = 0)", "duplicate-row", "several values"),
        ("cross(x, of = won, per = t)", "duplicate-row", "several values"),
        ("prize", "unknown-column", "prize"),
    ],
)
def test_invalid_term_reports_diagnostic(term, code, words):
    diagnostic = get_compile_error(f"y ~ {term}", D)
    assert (diagnostic.code, words in diagnostic.message) == (code, True), diagnostic.message
