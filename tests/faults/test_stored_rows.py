"""A saved fit holds only the cells that it needs, and answers as the live fit does."""

from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest

import choicec
from tests import samples
from tests.samples import LONG, SALES, WIDE
from tests.support import fit_quietly, fit_spec, get_codes

pytestmark = pytest.mark.filterwarnings("ignore::choicec.SpecWarning")

INPUTS = Path(__file__).parent / "inputs"
PANEL = samples.simulate_panel(4, 10)
MARKET = samples.simulate_market(2, 8).assign(
    client=lambda x: np.where(x["store"] == 1, "Ours", "Secret")
)
DEMAND = SALES + "available acv\nutility ~ log(price)"


def save_and_load(fit, directory):
    fit.save(directory / "fit.nc")
    return choicec.load_fit(directory / "fit.nc")


def find_stored_values(path, values):
    """Return a mask of the `values` that occur in any data column of the file at `path`."""
    with h5py.File(path) as file:
        return np.isin(values, np.concatenate([x[()] for x in file["columns"].values()]))


def assert_same_answers(live, saved, scenario="price *= 1.1"):
    for ask in (
        lambda fit: fit.predict(),
        lambda fit: fit.scenario(scenario),
        lambda fit: fit.elasticities("price"),
    ):
        pd.testing.assert_frame_equal(ask(saved), ask(live), check_index_type=False)


def test_saved_fit_holds_excluded_rows(tmp_path):
    directory = INPUTS / "saved-fit-holds-excluded-rows"
    frame = pd.read_csv(directory / "data.csv")
    fit = fit_quietly(choicec.compile(directory / "model.choice"))
    assert_same_answers(fit, save_and_load(fit, tmp_path))
    is_stored = find_stored_values(tmp_path / "fit.nc", frame["units"])
    assert (is_stored == (frame["retailer"] == "North")).all()
    for retailer in set(frame["retailer"]) - {"North"}:
        assert retailer.encode() not in (tmp_path / "fit.nc").read_bytes()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("keep t > 5\nlog(volume) ~ log(price)", {"price": "t > 5", "volume": "t > 5"}),
        ("weights t > 5\nlog(volume) ~ log(price)", {"price": "t > 5", "volume": "t > 5"}),
        (
            "keep t > 5\nholdout t > 9\nlet before = lag(price, 2, along = t, by = shop)\n"
            "log(volume) ~ log(price) + before + lag(x, along = date, by = shop)",
            {"price": "t > 3", "x": "t > 4", "volume": "t > 5"},
        ),
        (
            "keep t > 5\nlet before = lag(price, along = t, by = shop)\n"
            "log(volume) ~ log(price) + lag(before * x, along = t, by = shop)",
            {"price": "t > 3", "x": "t > 4", "volume": "t > 5"},
        ),
        (
            'keep shop == "s00" and t > 2\n'
            "log(volume) ~ cross(log(price), of = shop, per = t) + log(price)",
            {"price": "t > 2", "volume": "t > 2 and shop == 's00'"},
        ),
    ],
)
def test_only_the_cells_that_are_read_are_stored(text, expected, tmp_path):
    fit = fit_spec(text, PANEL, draws=20)
    saved = save_and_load(fit, tmp_path)
    assert_same_answers(fit, saved)
    assert_same_answers(fit, save_and_load(saved, tmp_path))
    for column, condition in expected.items():
        is_stored = find_stored_values(tmp_path / "fit.nc", PANEL[column])
        assert (is_stored == PANEL.eval(condition)).all(), column


@pytest.mark.parametrize(("kept", "expected"), [("Ours", []), ("Secret", ["merged-labels"])])
def test_warning_about_a_label_is_stored_only_with_its_rows(kept, expected, tmp_path):
    frame = PANEL.assign(client=np.where(PANEL["t"] > 5, "Ours", "Secret"))
    frame.loc[0, "client"] = "SECRET"
    fit = fit_spec(f'keep client == "{kept}"\ny ~ x', frame, draws=20)
    assert (
        get_codes(fit) == ["merged-labels"] and get_codes(save_and_load(fit, tmp_path)) == expected
    )


def test_one_group_is_saved_without_the_others(tmp_path):
    frame = PANEL.assign(volume=PANEL["volume"].where(PANEL["shop"] != "s03", 0))
    text = 'split by shop\nholdout shop == "s00" and t > 8\nlog(volume) ~ log(price)'
    fits = fit_quietly(choicec.compile(choicec.parse(text), frame, keep_going=True), draws=20)
    assert list(save_and_load(fits, tmp_path).failures) == ["s03"]
    assert_same_answers(fits["s01"], save_and_load(fits["s01"], tmp_path)["s01"])
    is_stored = find_stored_values(tmp_path / "fit.nc", frame["price"])
    assert (is_stored == (frame["shop"] == "s01")).all()
    with h5py.File(tmp_path / "fit.nc") as file:
        contents = file["choicec"]["contents"][()].tobytes()
    assert b"s01" in contents and b"s02" not in contents and b"s03" not in contents


@pytest.mark.parametrize(
    "text",
    [
        'keep client == "Ours"\n' + DEMAND + "\nnests by segment > brand",
        "keep mean(store, by = client) < 1.5\n" + DEMAND + "\nmarket_size size",
        "keep store == 1 and week > 6\n"
        + DEMAND
        + " + feature:lag(market_mean(cost), along = week, by = store)",
        "keep store == 1 and week < 4\n"
        + DEMAND
        + ' + I(feature * (sku == "p11" or sku == "p01"))',
    ],
)
def test_sales_fit_drops_the_labels_of_excluded_markets(text, tmp_path):
    fit = fit_spec(text + "\nroles { owner: client }", MARKET, draws=20)
    assert_same_answers(fit, save_and_load(fit, tmp_path), "price *= 1.1 for p01")
    assert b"Secret" not in (tmp_path / "fit.nc").read_bytes()


@pytest.mark.parametrize(
    ("layout", "sample"), [(WIDE, samples.simulate_wide), (LONG, samples.simulate_long)]
)
def test_choice_fit_keeps_the_labels_that_its_spec_names(layout, sample, tmp_path):
    text = 'available av\nkeep area != "farm"\nutility ~ price + I(time * (area != "farm"))'
    frame = sample(90)
    fit = fit_spec(layout + text, frame, draws=20)
    saved = save_and_load(fit, tmp_path)
    assert_same_answers(fit, saved, "price *= 1.1 for a")
    pd.testing.assert_frame_equal(saved.predict(frame), fit.predict(frame))


def test_scenario_reads_the_same_history_after_saving(tmp_path):
    text = """keep t > 5
        log(volume) ~ log(price) + x + z + lag(price, along = t, by = shop)
        scenario conditional { price *= 1.1 where x > 0 }"""
    fit = fit_spec(text, PANEL, draws=20)
    saved = save_and_load(fit, tmp_path)
    assert_same_answers(fit, saved, "conditional")
    future = PANEL.query("t == 10").assign(t=11)
    pd.testing.assert_frame_equal(saved.predict(future), fit.predict(future))
    with pytest.raises(choicec.SpecError, match="saved fit holds no `z`"):
        saved.scenario("price *= 1.1 where z > 0")


def test_comparables_family_is_saved_without_the_others(tmp_path):
    contracts = pd.read_csv(Path(__file__).parents[2] / "specs" / "comparables" / "contracts.csv")
    contracts = contracts.groupby("family").head(40)
    text = """split by family
    comparables price of contract_id {
      drivers product_group, country, volume
      top 3
      learner { n_estimators: 5 }
    }"""
    fit = fit_spec(text, contracts, "nuts")["resins"]
    saved = save_and_load(fit, tmp_path)
    pd.testing.assert_frame_equal(saved["resins"].peers(), fit.peers())
    contents = (tmp_path / "fit.nc").read_bytes()
    is_stored = [f'"{name}"'.encode() in contents for name in contracts["contract_id"]]
    assert (is_stored == (contracts["family"] == "resins")).all()


@pytest.mark.parametrize(
    "text",
    [
        "log(units) ~ log(price)\nholdout week > mean(week, by = client) + 2",
        "log(units) ~ log(price)\nweights mean(week, by = client) * 2",
        SALES + "utility ~ log(price)\navailable acv * (mean(price, by = client) > 0)",
    ],
)
def test_group_statistics_of_excluded_rows_are_not_saved(text, tmp_path):
    fit = fit_spec(f'{text}\nkeep client == "Ours"', MARKET)
    assert_same_answers(fit, save_and_load(fit, tmp_path))
    assert b"Secret" not in (tmp_path / "fit.nc").read_bytes()
