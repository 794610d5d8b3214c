"""The planning blocks in `run`, their commands, the `volume` role and `diff`."""

import json

import pytest

import choicec
from tests.scanner_panel import PROMOTION, REGRESSION, SALES, ScannerPanel
from tests.support import fit_spec, get_compile_error

pytestmark = pytest.mark.filterwarnings("ignore::choicec.SpecWarning")
DATA = ScannerPanel(week_count=30).to_frame()
BLOCKS = f"""
forecast next {{
  plan "plan.csv"
  by sku
}}
decompose growth {{
  start week <= 15
  end week > 15
  by owner
}}
{PROMOTION}"""


def test_run_opens_with_the_blocks_and_saves_the_plan(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    DATA.query("store != 's2'").to_csv("sales.csv", index=False)
    (tmp_path / "plan.csv").write_text("sku,week,price\na,31,1.7\nb,31,3.5\n")
    model = "split by store\n" + SALES.replace(" + store", "")
    (tmp_path / "m.choice").write_text(f'data "sales.csv"\n{model}{BLOCKS}')
    assert run("fmt", "--diff", "m.choice").stdout == ""
    options = "--method", "laplace", "--draws", 10, "--chains", 1, "--format", "json"
    record = json.loads(run("run", "m.choice", *options).stdout)
    page = (tmp_path / "m.html").read_text(encoding="utf-8")
    titles = [
        "Forecast: next",
        "Why sales changed: growth",
        "Promotions: deals",
        "Price sensitivity",
    ]
    assert sorted(titles, key=page.index) == titles

    def get_rows(*arguments):
        return json.loads(run(*arguments, "--format", "json").stdout)["rows"]

    forecast = record["forecasts"]["next"]["rows"]
    assert get_rows("forecast", "m.nc", "plan.csv", "--by", "sku") == forecast
    (tmp_path / "plan.csv").unlink()
    assert get_rows("forecast", "m.nc", "next") == forecast
    assert get_rows("promotions", "m.nc") == record["promotions"]["deals"]["rows"]
    conditions = "--start", "week <= 15", "--end", "week > 15", "--by", "owner"
    assert get_rows("decompose", "m.nc", *conditions) == record["decompose"]["growth"]["rows"]
    assert "0 of" in run("diff", "m.nc", "m.nc").stdout


def test_volume_adds_up_pack_sizes():
    fit = fit_spec(SALES + "scenario rise { price *= 1.1 for b }", DATA)
    table = (
        fit.scenario("rise", draws=2)
        .fillna({"alternative": "all"})
        .set_index(["quantity", "alternative"])
    )
    expected = table.loc["units", "scenario"].iloc[:4] @ [64, 128, 64, 32]
    assert table.loc[("volume", "all"), "scenario"] == pytest.approx(expected)
    assert table.loc[("volume", "all"), "baseline"] == pytest.approx(DATA["units"] @ DATA["size"])
    change = fit.ask("change(volume, rise)", draws=2)["estimate"].item()
    assert change == pytest.approx(table.loc[("volume", "all"), "change"])


@pytest.mark.parametrize("role", ["size", "units + size", "size / units", "units * units"])
def test_volume_must_be_units_times_a_size(role):
    assert get_compile_error(SALES.replace("units * size", role), DATA).code == "bad-option"


def test_diff_reports_the_spec_data_estimates_and_answers():
    text = REGRESSION + "ask own = elasticity(price)\n"
    old = fit_spec(text, DATA[DATA["week"] <= 26])
    revised = DATA.assign(units=DATA["units"] * (1 + DATA["deal"]))
    result = choicec.diff(old, fit_spec(text + "scenario rise { price *= 1.1 }  # New", revised))
    assert result.spec.to_numpy().tolist() == [["added", "scenario rise { price *= 1.1 }"]]
    details = result.data.set_index("item")["detail"]
    assert details["rows"] == "48 added, 0 removed"
    assert details["units"] == f"revised in {DATA.query('week <= 26')['deal'].sum()} rows"
    assert details["week"] == "adds 27, 28, 29, 30"
    assert result.estimates.loc[result.estimates["significant"], "item"].tolist() == ["deal"]
    answers = result.answers.set_index("item")
    assert answers.loc["ask, own", "old"] == old.ask()["estimate"].item()
    assert answers["old"].isna()["scenario rise, units"]
    assert "No change." in repr(choicec.diff(old, old))


def test_explain_lists_the_blocks_and_the_volume_role(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    DATA.to_csv("sales.csv", index=False)
    (tmp_path / "plan.csv").write_text("sku,week,price\na,31,1.7\n")
    blocks = BLOCKS.replace("deal = 0", "deal = 0 for a, b where week > 2\n  spend 5")
    (tmp_path / "m.choice").write_text(f'data "sales.csv"\n{SALES}{blocks}')
    lines = json.loads(run("explain", "m.choice", "--format", "json").stdout)["planning"]
    expected = [line.removesuffix(" {") for line in blocks.splitlines() if line not in ("", "}")]
    assert [line.split(":")[0] for line in lines] == ["volume = units * size", *expected]
    assert "\n  ".join(["Planning", *lines]) in run("explain", "m.choice").stdout
