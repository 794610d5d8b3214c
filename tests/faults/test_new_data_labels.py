"""Labels in new data are read by the fit's rules, in live and saved fits."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import choicec
from tests import samples
from tests.support import fit_quietly, fit_spec

INPUT = Path(__file__).parent / "inputs" / "new-data-label-spelling"


def fit_levels(levels, options=""):
    """Fit a pooled intercept whose value at `levels[index]` is near 10 times `index`."""
    noise = np.random.default_rng(0).normal(0, 0.1, 4 * len(levels))
    frame = pd.DataFrame({"store": levels * 4, "y": 10 * np.tile(range(len(levels)), 4) + noise})
    return fit_spec(f'data "unused.csv" {options}\ny ~ 1 + (1 | store)', frame)


def predict_means(fit, labels):
    return fit.predict(pd.DataFrame({"store": labels}))["mean"].tolist()


def test_store_7_is_the_fitted_007(tmp_path):
    fit = fit_quietly(choicec.compile(INPUT / "model.choice"))
    fit.save(tmp_path / "fit.nc")
    expected = fit.predict(pd.DataFrame({"store": ["007"], "price": [2]}))["mean"][0]
    assert expected == pytest.approx(142.84, rel=0.01)
    for candidate in (fit, choicec.load_fit(tmp_path / "fit.nc")):
        assert candidate.predict(INPUT / "new.csv")["mean"].item() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("levels", "label"),
    [
        (["007", "012", "020"], 7.0),
        ([7, 12, 20], "007"),
        ([7, 12, 20], "7.0"),
        ([1.5, 2.5, 3.5], "1,50"),
        (["Acme", "Best", "Cola"], "ACME."),
        ([True, False], 1),
        ([True, False], "TRUE"),
        (["2024-01-14", "2024-01-21", "2024-01-28"], "14/01/2024"),
        (["2024-01-14", "2024-01-21", "2024-01-28"], 20240114),
        (["2024-01", "2024-02", "2024-03"], "Jan 2024"),
    ],
)
def test_respelt_label_is_the_fitted_level(levels, label):
    assert predict_means(fit_levels(levels), [label]) == pytest.approx([0], abs=0.3)


@pytest.mark.parametrize(
    ("levels", "labels"),
    [
        (["007", "07", "020"], [7]),
        (["007", "012", "020"], ["007", "7"]),
        (["a1", "b1", "c1"], ["A1"]),
        (["2024-01-02", "2024-01-09", "2024-01-16"], ["01/02/2024"]),
    ],
)
def test_ambiguous_label_is_refused(levels, labels):
    with pytest.raises(choicec.SpecError, match="could be a new level"):
        predict_means(fit_levels(levels), labels)


@pytest.mark.filterwarnings("ignore::choicec.SpecWarning")
@pytest.mark.parametrize(
    ("levels", "options", "label", "expected"),
    [
        (["Acme", "Best", "Cola"], '{ letter_case: "exact" }', "ACME", 10),
        (["a1", "b1", "c1"], '{ letter_case: "ignore" }', "A1", 0),
        ([10**18 + 1, 2 * 10**18, 3 * 10**18], "", 10**18 + 2, 10),
    ],
)
def test_options_and_exact_ids_decide_whether_a_level_is_new(levels, options, label, expected):
    assert predict_means(fit_levels(levels, options), [label]) == pytest.approx([expected], abs=2)


@pytest.mark.parametrize("statement", ["", "split by store\n"])
def test_alternatives_and_groups_are_matched_in_any_order(statement):
    random = np.random.default_rng(0)
    index = pd.MultiIndex.from_product([["007", "012"], range(8), ["Small", "Medium", "Large"]])
    frame = index.to_frame(index=False, name=["store", "week", "sku"])
    frame = frame.assign(price=random.uniform(1, 2, 48), units=random.poisson(50, 48))
    ordered = pd.Categorical(frame["sku"], ["Small", "Medium", "Large"], ordered=True)
    text = f"{statement}sales units of sku per store, week\nutility ~ log(price)"
    fit = fit_spec(text, frame.assign(sku=ordered))
    respelt = frame.assign(store=frame["store"].astype(int), sku=frame["sku"].str.upper())
    pd.testing.assert_frame_equal(fit.predict(respelt), fit.predict(frame.assign(sku=ordered)))
    keys = ["store", "week", "alternative"]
    expected = fit_spec(text, frame).predict(frame).sort_values(keys)
    actual = fit.predict(frame).sort_values(keys)
    np.testing.assert_allclose(actual["probability"], expected["probability"], atol=0.005)


def test_saved_market_sheet_keeps_its_numbers(tmp_path):
    sheet = pd.DataFrame({"alt": ["a", "b"], "price": [2.575, 1.125], "av": 1})
    sheet.to_excel(tmp_path / "shelf.xlsx", index=False)
    action = f'market "{(tmp_path / "shelf.xlsx").as_posix()}"'
    text = f'data "unused.csv" {{ decimal: "," }}\n{samples.LONG}available av\nutility ~ price\n'
    fit = fit_spec(f"{text}scenario launch {{ {action} }}", samples.simulate_long(100))
    expected = fit.scenario("launch", draws=5)
    fit.save(tmp_path / "fit.nc")
    actual = choicec.load_fit(tmp_path / "fit.nc").scenario("launch", draws=5)
    pd.testing.assert_frame_equal(actual, expected)
