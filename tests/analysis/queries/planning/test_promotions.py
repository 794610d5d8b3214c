"""`promotions` against one scenario for each event, and against a simulation's truth."""

import numpy as np
import pandas as pd
import pytest

import choicec
from benchmarks.accuracy.promotions import score_replication
from tests.scanner_panel import CROSS, PROMOTION, REGRESSION, ROLES, SALES, ScannerPanel
from tests.support import build_model_matrix, fit_spec, get_compile_error

pytestmark = pytest.mark.filterwarnings("ignore::choicec.SpecWarning", "error::RuntimeWarning")
MODELS = {
    "sales": SALES,
    "regression": REGRESSION,
    "split": f"split by sku\nlog(units) ~ store + log(price) + deal{CROSS}\n{ROLES}",
    "rival mean": REGRESSION.replace("deal", "deal + rival_mean(price, sku, (store, week))"),
    "split sales": "split by store\n" + SALES.replace(" + store", ""),
}


@pytest.mark.parametrize("name", MODELS)
def test_event_equals_the_scenario_that_undoes_it(name):
    data = ScannerPanel(week_count=30).to_frame()
    data.loc[data["sku"] == "a", ["price", "deal"]] = 2.0, 0
    is_event = (data["sku"] == "a") & data["week"].isin([10, 11])
    data.loc[is_event | ((data["sku"] == "a") & (data["week"] == 13)), ["price", "deal"]] = 1.5, 1
    data.loc[(data["sku"] == "a") & (data["week"] == 20), "deal"] = 1
    fit = fit_spec(MODELS[name] + PROMOTION, data)
    event = fit.promotions(draws=2).set_index(["sku", "start"]).loc["a", 10]
    where = 'where sku == "a" and week in (10, 11)'
    table = fit.scenario(f"price = 2 {where}\ndeal = 0 {where}", by="sku", draws=2)
    table = table[table["alternative"].isna()]
    gains = (table["baseline"] - table["scenario"]).groupby([table["quantity"], table["sku"]]).sum()
    assert event["end"] == 11
    assert event["base"] + event["incremental"] == pytest.approx(data.loc[is_event, "units"].sum())
    assert event["incremental"] - event["pull_forward"] == pytest.approx(gains["units", "a"])
    assert event["own_products"] == pytest.approx(-gains["units", "b"], abs=1e-6)
    assert event["rivals"] == pytest.approx(-gains["units"][["c", "d"]].sum(), abs=1e-6)
    assert event["new_to_category"] == pytest.approx(gains["units"].sum())
    assert event["profit"] == pytest.approx(gains["profit"][["a", "b"]].sum())
    assert event["spend"] == pytest.approx(0.5 * data.loc[is_event, "units"].sum())
    assert event["return_on_spend"] == pytest.approx(event["profit"] / event["spend"])


def test_simulated_sources_lie_in_their_intervals():
    scores = pd.DataFrame([record for seed in range(6) for record in score_replication(seed)])
    assert (scores.groupby("measure")["coverage"].sum() >= 4).all()
    assert scores["bias"].abs().max() < 0.15


def test_written_spend_is_charged_to_profit():
    data = ScannerPanel(week_count=20).to_frame()
    fit = fit_spec(REGRESSION, data)
    plain, charged = (
        fit.promotions(f"deal = 0{x}", by=[], draws=2).iloc[0] for x in ("", "\nspend 10")
    )
    assert charged["spend"] == 10 * data["deal"].sum()
    assert charged["profit"] == pytest.approx(plain["profit"] - charged["spend"])


def test_regular_price_keeps_permanent_changes():
    price = [3, 3, 2, 2, 3, 3, 2.9, 3, 2.5, 2.5, 2.5, 2.5, 2.5, 2.5, 2, 2.5, 4, 4, 4, 4, 3]
    expected = [3, 3, 3, 3, 3, 3, 2.9, 3, 2.5, 2.5, 2.5, 2.5, 2.5, 2.5, 2.5, 2.5, 4, 4, 4, 4, 4]
    data = pd.DataFrame({"price": price, "week": range(len(price)), "y": np.sin(range(len(price)))})
    matrix = build_model_matrix(
        "let regular = regular_price(price, along = week, n = 3)\ny ~ 0 + regular", data
    )
    assert matrix["regular"].tolist() == expected


def test_saved_fit_holds_the_excluded_prices_that_regular_price_reads(tmp_path):
    fit = fit_spec(
        f"keep week > 10 and week < 25\n{REGRESSION}{PROMOTION}", ScannerPanel().to_frame()
    )
    fit.save(tmp_path / "fit.nc")
    loaded_table = choicec.load_fit(tmp_path / "fit.nc").promotions(draws=5)
    pd.testing.assert_frame_equal(loaded_table, fit.promotions(draws=5))


@pytest.mark.parametrize(
    ("lines", "code"),
    [
        ("spend 1", "bad-scenario"),
        ("price = price", "bad-scenario"),
        ("units = 0", "bad-scenario"),
        ("deal = 0\nspend fee", "unknown-column"),
        ("price = regular_price(price)", "bad-argument"),
        ("price = regular_price(price, along = week, n = 99)", "bad-argument"),
        ("price = regular_price(price, along = week)", "duplicate-row"),
    ],
)
def test_check_refuses_a_bad_block(lines, code):
    text = f"{REGRESSION}promotion deals {{\n{lines}\n}}"
    assert get_compile_error(text, ScannerPanel(2, 20).to_frame()).code == code


@pytest.mark.parametrize(
    "text", [SALES, REGRESSION.replace("log(units)", "units") + "family poisson\n"]
)
def test_events_sum_to_the_units_sold_when_many_rows_sell_nothing(text):
    data = ScannerPanel(week_count=30).to_frame()
    data["units"] = np.random.default_rng(0).binomial(data["units"], 0.001)
    events = fit_spec(text + PROMOTION, data).promotions(by="sku", draws=2)
    expected = (data["units"] * data["deal"]).groupby(data["sku"]).sum()
    np.testing.assert_allclose(events["base"] + events["incremental"], expected)
    assert (events["base"] > 0).all() and (data["units"] == 0).mean() > 0.3
