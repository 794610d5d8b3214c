import numpy as np
import pandas as pd
import pytest

import choicec

RULES = "drivers country, use, strength, signed\nadjust volume\nboundary grade"
BEFORE = "split by family\nlet strength = scale(purity)\nkeep volume < 500"


@pytest.fixture(scope="module")
def table(simulated):
    table = simulated()
    table.loc[table.index[table["family"] == "paint"][:5], "country"] = "Z"
    return table.assign(signed=pd.date_range("2024-01-01", periods=len(table)))


@pytest.fixture(scope="module")
def fit(table, fitted):
    return fitted(table, RULES, BEFORE)


@pytest.fixture(scope="module")
def loaded(fit, tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "fit.nc"
    fit.save(path)
    return choicec.load_fit(path)


@pytest.mark.parametrize("name", ["predict", "peers", "weights", "effects", "summary", "coverage"])
def test_a_loaded_fit_gives_the_same_tables(fit, loaded, name):
    pd.testing.assert_frame_equal(getattr(loaded, name)(), getattr(fit, name)(), check_exact=True)


def test_a_loaded_fit_keeps_its_warnings_hashes_and_trees(fit, loaded):
    assert fit.diagnostics and loaded.diagnostics == fit.diagnostics
    assert loaded.hashes == fit.hashes
    matrix = np.random.default_rng(0).normal(size=(5, 8))
    assert (
        loaded["paint"].booster().predict(matrix) == fit["paint"].booster().predict(matrix)
    ).all()


def test_single_family_round_trips(fit, tmp_path):
    fit["paint"].save(tmp_path / "paint.nc")
    again = choicec.load_fit(tmp_path / "paint.nc")
    pd.testing.assert_frame_equal(
        again.predict(), fit.predict().query("group == 'paint'"), check_index_type=False
    )


def test_fitted_contract_is_excluded_from_own_peers(table, fit, loaded):
    fitted_rows = table[table["volume"] < 500]
    pd.testing.assert_frame_equal(loaded.predict(fitted_rows), fit.predict())


def test_quote_without_id_or_price_matches_batch_result(table, loaded):
    quotes = table.drop(columns=["id", "price"]).iloc[20:30]
    together = loaded.predict(quotes)
    assert together["reference_price"].notna().all() and together["gap"].isna().all()
    pd.testing.assert_frame_equal(loaded.predict(quotes.iloc[[3]]), together.iloc[[3]])
    assert together["comparables"].iloc[3][0] == table["id"][23]


def test_volume_adjustment_is_clamped_to_observed_range(table, loaded):
    quotes = table.iloc[[20] * 4].assign(id="new", volume=[20, 200, 1e5, 1e9])
    prices = loaded.predict(quotes)
    small, large, huge, absurd = prices["reference_price"]
    assert large / small == pytest.approx(10**-0.15, abs=0.05) and large > huge == absurd
    assert prices["note"].tolist() == ["", "", *["volume is outside the family's range"] * 2]


def test_a_level_of_another_family_is_noted_and_a_new_grade_has_no_peers(table, loaded):
    quotes = table.iloc[[20, 20]].assign(country=["Z", "A"], grade=["x", "new"])
    prices = loaded.predict(quotes)
    assert prices["note"].tolist() == ["country is new to the family", "no peers"]
    assert prices["reference_price"].isna().tolist() == [False, True]


@pytest.mark.parametrize(
    ("change", "code", "words"),
    [
        ({"country": "Atlantis"}, "unseen-level", "`country` is `Atlantis`"),
        ({"family": "soap"}, "unseen-level", "no family `soap`"),
        ({"volume": "lots"}, "wrong-type", "`volume` must hold numbers"),
        ({"signed": "soon"}, "wrong-type", "`signed`"),
        ({"volume": np.nan}, "missing-value", "`volume` is missing"),
        ({"price": -1}, "bad-value", "above zero"),
    ],
)
def test_invalid_quotes_raise_diagnostics(table, loaded, change, code, words):
    with pytest.raises(choicec.SpecError, match=words) as raised:
        loaded.predict(table.iloc[:2].assign(**change))
    assert [diagnostic.code for diagnostic in raised.value.diagnostics] == [code]
