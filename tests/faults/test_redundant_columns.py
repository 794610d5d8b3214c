"""Structural redundancy is coded away as in R, and only confounded terms are refused."""

from pathlib import Path

import numpy as np
import pandas as pd
import patsy
import pytest
import statsmodels.formula.api as smf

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
CONJOINT = "choice chosen of concept per task\n"


def fit_fault(directory):
    return fit_quietly(choicec.compile(INPUTS / directory / "model.choice"))


def read_data(directory):
    return pd.read_csv(INPUTS / directory / "data.csv", keep_default_na=False, na_values=[""])


def simulate_unbalanced(row_count=150):
    """`sku` is nested in `brand`; brand b0 has no size `l`, and is never promoted."""
    rng = np.random.default_rng(1)
    sku = rng.integers(8, size=row_count)
    frame = pd.DataFrame(rng.normal(size=(row_count, 2)), columns=["x", "y"]).assign(
        sku=[f"k{code}" for code in sku],
        brand=[f"b{code // 3}" for code in sku],
        size=rng.choice(list("lms"), row_count),
        promo=rng.integers(2, size=row_count) * (sku > 2),
        weight=(sku // 3) ** 2,
        t=rng.integers(6, size=row_count),
    )
    frame["feature"] = rng.integers(2, size=row_count) * (1 - frame["promo"])
    return frame.query("brand != 'b0' or size != 'l'").reset_index(drop=True)


UNBALANCED = simulate_unbalanced()


@pytest.mark.parametrize(
    ("directory", "expected"),
    [
        ("factor-beside-outside-good", -402.13),
        ("uncentred-polynomial", -291.42),
        ("factor-by-respondent-trait", -178.26),
        ("interaction-with-empty-cell", -311.98),
        ("nested-factor", -340.21),
    ],
)
def test_log_likelihood_matches_r(directory, expected):
    fit = fit_fault(directory)
    assert fit.log_likelihood == pytest.approx(expected, abs=0.006)
    assert get_codes(fit) == []


@pytest.mark.parametrize(
    "formula",
    [
        "brand * size",
        "brand:size",
        "brand / sku",
        "brand + sku",
        "sku + brand",
        "brand * promo",
        "promo * feature",
        "x + brand:x + sku:x",
        "brand * size * promo",
    ],
)
def test_rank_and_predictions_match_least_squares(formula):
    matrix = np.asarray(patsy.dmatrix(formula, UNBALANCED))
    expected = matrix @ np.linalg.lstsq(matrix, UNBALANCED["y"])[0]
    fit = fit_spec(f"y ~ {formula}\ncluster none", UNBALANCED)
    assert len(fit.summary()) == np.linalg.matrix_rank(matrix) + 1
    for rows in (slice(None), slice(3, 4)):
        predictions = fit.predict(UNBALANCED[rows])["mean"]
        np.testing.assert_allclose(predictions, expected[rows], atol=1e-4)


@pytest.mark.parametrize(
    "text",
    [
        "y ~ weight + brand",
        "y ~ brand * weight",
        "y ~ x + I(2 * x + 1e9)",
        "let copy = label(brand)\ny ~ brand + copy",
        "y ~ t + C(t):I(1 + 0 * x)",
        "y ~ weight\npool intercept by brand: none\npool intercept by t: none",
    ],
)
def test_confounded_terms_are_refused(text):
    assert get_compile_error(text, UNBALANCED).code == "unidentified"


@pytest.mark.parametrize(
    ("formula", "cells"),
    [
        ("brand * size", {"brand": "b0", "size": "l"}),
        ("brand / sku", {"brand": "b1", "sku": "k0"}),
        ("brand + sku", {"brand": "b2", "sku": "k4"}),
        ("brand * promo", {"brand": "b0", "promo": 1}),
        ("promo * feature", {"promo": 1, "feature": 1}),
        ("fourier(t, period = 4, order = 2)", {"t": 0.5}),
    ],
)
def test_inestimable_prediction_is_an_error_after_saving(formula, cells, tmp_path):
    fit = fit_spec(f"y ~ {formula}", UNBALANCED)
    fit.save(tmp_path / "fit.nc")
    loaded = choicec.load_fit(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(loaded.predict(UNBALANCED[:5]), fit.predict(UNBALANCED[:5]))
    with pytest.raises(choicec.SpecError, match="not estimable"):
        loaded.predict(UNBALANCED[:1].assign(**cells))


def test_fixed_coefficient_resolves_the_redundancy_instead():
    model = compile_text("y ~ brand * size\nfix size[m] = 0", UNBALANCED)
    assert model.describe().omitted == []


def test_explain_lists_omitted_columns():
    text = str(compile_text("y ~ brand * size + fourier(t, 4, 2)", UNBALANCED).describe())
    assert "brand:size[b2,s] is aliased with" in text
    assert "[sin2] has no effect in any fitted row" in text


def test_explain_lists_empty_cells():
    frame = UNBALANCED.query("brand != 'b1' or size != 'm'")
    omitted = compile_text("y ~ brand * size", frame).describe().omitted
    assert "brand:size has no rows for [b1,m]" in omitted


def test_main_effect_of_an_interacted_trait_is_omitted_from_a_utility():
    frame = read_data("factor-by-respondent-trait")
    fit = fit_spec(CONJOINT + "utility ~ brand * sex + price | 0", frame)
    assert fit.log_likelihood == pytest.approx(-178.26, abs=0.006)
    assert "cancels" in get_compile_error(CONJOINT + "utility ~ brand + sex | 0", frame).message


def test_spline_omits_knots_tied_at_the_boundary():
    fit = fit_fault("spline-with-tied-knots")
    prediction = fit.predict(pd.DataFrame({"discount": [0.4]}))["mean"].item()
    assert prediction == pytest.approx(1.56, abs=0.02)
    model = choicec.compile(INPUTS / "spline-with-tied-knots" / "model.choice")
    assert "omits 1 column" in str(model.describe())


@pytest.mark.parametrize(
    ("formula", "origin", "name"),
    [
        ("t + I(t^2)", 150, "I(t^2)"),
        ("t + I(t^2)", 45_000, "I(t^2)"),
        ("x + t", 1.7e9, "t"),
        ("x * t", 1e7, "x:t"),
        ("x + t + I(x * t)", 2000, "I(x * t)"),
    ],
)
def test_estimate_does_not_depend_on_the_origin(formula, origin, name):
    text = f"y ~ {formula}\ncluster none"
    expected, actual = (
        fit_spec(text, UNBALANCED.assign(t=UNBALANCED["t"] + shift)) for shift in (0, origin)
    )
    rows = (fit.summary().loc[name, ["estimate", "sd"]] for fit in (actual, expected))
    np.testing.assert_allclose(*rows, rtol=2e-3)
    assert get_codes(actual) == get_codes(expected)


def test_choice_attribute_far_from_the_origin_does_not_cancel():
    frame, text = read_data("factor-by-respondent-trait"), CONJOINT + "utility ~ price | 0"
    shifted = fit_spec(text, frame.assign(price=frame["price"] + 1e7))
    assert get_estimates(shifted) == pytest.approx(get_estimates(fit_spec(text, frame)), rel=1e-3)


@pytest.mark.parametrize(
    "utility",
    ["brand + price | 0", "0 + inside + brand + price", "0 + C(brand, ref = Cora) + price"],
)
def test_spellings_of_brand_constants_beside_an_outside_good_agree(utility):
    text = f"{CONJOINT}outside none\nlet inside = 1\nutility ~ {utility}"
    fit = fit_spec(text, read_data("factor-beside-outside-good"))
    assert fit.log_likelihood == pytest.approx(-402.135, abs=0.001)


def test_chooser_factor_without_intercepts_keeps_every_level():
    frame = read_data("factor-by-respondent-trait")
    fits = (fit_spec(f"{CONJOINT}utility ~ price | {part}", frame) for part in ("0 + sex", "sex"))
    assert next(fits).log_likelihood == pytest.approx(next(fits).log_likelihood)


def test_two_way_fixed_effects_match_least_squares():
    frame, fit = read_data("two-way-fixed-effects"), fit_fault("two-way-fixed-effects")
    expected = smf.ols("np.log(units) ~ np.log(price) + store + C(week)", frame).fit()
    assert get_estimates(fit)["log(price)"] == pytest.approx(-1.776, abs=5e-4)
    assert fit.log_likelihood == pytest.approx(expected.llf)
    np.testing.assert_allclose(fit.predict(frame[-3:])["mean"], fit.predict(frame)["mean"][-3:])


@pytest.mark.parametrize(
    ("lines", "formula"),
    [
        (["intercept by brand", "intercept by sku", "intercept by t"], "x + sku + C(t)"),
        (["x by brand", "x by t"], "x:brand + x:C(t)"),
    ],
)
def test_unpooled_groups_are_additive_in_any_order(lines, formula):
    expected = smf.ols(f"y ~ {formula}", UNBALANCED).fit().llf
    texts = (
        "y ~ x" + "".join(f"\npool {x}: none" for x in order) for order in (lines, lines[::-1])
    )
    first, second = (fit_spec(text, UNBALANCED) for text in texts)
    assert first.log_likelihood == pytest.approx(expected)
    assert get_estimates(first) == pytest.approx(get_estimates(second), abs=1e-5)
