import json
import runpy
import sys
from pathlib import Path

import pandas as pd
import pytest

from choicec import cli

SHIPPED = Path(__file__).parents[2] / "specs" / "comparables"
INJECTION_NAME = "<script>$x^$"


@pytest.fixture
def command(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)

    def run(*words, status=0):
        monkeypatch.setattr(sys, "argv", ["choicec", *map(str, words)])
        with pytest.raises(SystemExit) as stopped:
            cli.main()
        out, err = capfd.readouterr()
        assert (stopped.value.code or 0) == status, out + err
        return json.loads(out) if "json" in words else out + err

    return run


@pytest.fixture
def small(command, simulated):
    """Its ids look like spreadsheet formulas, and a driver like markup and mathematics."""
    table = (
        simulated(60).rename(columns={"purity": INJECTION_NAME}).assign(id=lambda t: "=" + t["id"])
    )
    table.to_csv("small.csv", index=False)
    rules = f"drivers country, `{INJECTION_NAME}`\nadjust volume\nboundary customer"
    Path("small.choice").write_text(f'data "small.csv"\ncomparables price of id {{ {rules} }}')
    return "small.choice"


def test_the_shipped_spec_runs_without_warnings_and_prices_quotes(command):
    result = command("run", SHIPPED / "contracts.choice", "--format", "json")
    assert result["diagnostics"] == []
    strongest = {g["group"]: max(g["weights"], key=g["weights"].get) for g in result["groups"]}
    assert strongest == {"adhesives": "end_use", "pigments": "country", "resins": "product_group"}
    assert len(result["rows"]) == 1200
    for row in result["rows"]:
        assert row["id"] not in row["comparables"] and len(row["comparables"]) <= 10
        assert (row["reference_price"] is None) == (row["comparables"] == [])
    assert Path("contracts.html").read_text(encoding="utf-8").count("<img") == 6
    assert command("predict", "contracts.nc", "--format", "json")["rows"] == result["rows"]
    peers = command("peers", "contracts.nc", "C0001", "--format", "json")["rows"]
    assert [row["peer"] for row in peers] == result["rows"][0]["comparables"]
    command("predict", "contracts.nc", SHIPPED / "quotes.csv", "--out", "quotes.csv")
    assert (pd.read_csv("quotes.csv")["gap"].abs() < 0.3).tolist() == [True] * 6


def test_shipped_data_match_generator():
    generated = runpy.run_path(str(SHIPPED / "make_data.py"))["simulate"](400, seed=1)
    pd.testing.assert_frame_equal(
        generated, pd.read_csv(SHIPPED / "contracts.csv"), check_dtype=False
    )


def test_user_text_is_escaped_in_report_and_csv(command, small):
    assert "contracts with no reference price" in command("run", small)
    page = Path("small.html").read_text(encoding="utf-8")
    assert "&lt;script&gt;" in page and "<script>" not in page
    command("predict", "small.nc", "--out", "prices.csv")
    written = pd.read_csv("prices.csv")
    assert written["id"].str.startswith("'=").all()
    assert written["comparables"].dropna().str.startswith("'=").all()


def test_explain_fit_and_tune(command, small):
    assert "the same customer" in command("explain", small)
    assert command("explain", small, "--format", "json")["kind"] == "comparables"
    (group,) = command("fit", small, "--format", "json")["groups"]
    assert group["group"] is None and sum(group["weights"].values()) == pytest.approx(1)
    tuned = command("tune", small, "--format", "json")
    assert tuned["groups"][0]["current"] == pytest.approx(group["r2"])
    assert tuned["block"].startswith("learner { n_estimators: ")


def test_reuse_requires_same_data_and_seed(command, small):
    import choicec

    command("fit", small, "--out", "small.nc")
    assert choicec.compile(small).reuse("small.nc") is not None
    assert choicec.compile(small).reuse("small.nc", seed=5) is None
    assert choicec.compile(small, pd.read_csv("small.csv")[1:]).reuse("small.nc") is None


@pytest.mark.parametrize(
    "words",
    [
        "simulate small.choice",
        "fit small.choice --method mle",
        "fit small.choice --draws 100",
        "scenario small.choice rise",
        "elasticity small.choice",
        "predict small.choice --scenario rise",
        "predict small.choice --predictive",
    ],
)
def test_other_commands_are_refused(command, small, words):
    assert "does not apply to a comparables model" in command(*words.split(), status=1)


@pytest.mark.parametrize("name", ["tune", "peers"])
def test_tune_and_peers_need_a_comparables_spec(command, name):
    assert "needs a `comparables` block" in command(
        name, SHIPPED.parent / "crackers.choice", status=1
    )
