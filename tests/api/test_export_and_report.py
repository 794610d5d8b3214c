"""Exported tables and the report."""

import pandas as pd
import pytest

import choicec
from tests import gallery, samples
from tests.support import fit_spec

pytestmark = pytest.mark.filterwarnings("ignore::choicec.SpecWarning")
INJECTION_LABELS = {"p01": "=1+1", "p02": "<script>alert(1)</script>", "p03": "$x^$"}


def test_export_escapes_formulas_in_csv_but_not_parquet(tmp_path):
    table = fit_spec(
        gallery.DEMAND, samples.simulate_market().replace(INJECTION_LABELS)
    ).diversion()
    for name in ("table.csv", "table.parquet"):
        choicec.export(table, tmp_path / name)
    written = pd.read_csv(tmp_path / "table.csv")
    assert "'=1+1" in set(written["removed"]) and "=1+1" not in set(written["gaining"])
    assert written["estimate"].to_numpy() == pytest.approx(table["estimate"])
    assert (
        pd.read_parquet(tmp_path / "table.parquet")["removed"].tolist() == table["removed"].tolist()
    )


def test_report_is_self_contained_and_failed_expectation_exits_1(run, tmp_path):
    samples.simulate_market().replace(INJECTION_LABELS).to_csv(tmp_path / "sales.csv", index=False)
    spec = tmp_path / "market.choice"
    spec.write_text(
        f"""data "sales.csv"\n{gallery.DEMAND}nests by brand
        scenario rise {{ price *= 1.05 for b0 }}
        ask own = elasticity(price, of = "p00")
        expect own > 0"""
    )
    options = ["--method", "laplace", "--seed", 1, "--out", spec.with_suffix(".nc")]
    assert run("run", spec, *options).exit_code == 1
    page = spec.with_suffix(".html").read_text()
    assert "<script" not in page and "&lt;script&gt;" in page
    assert 'src="http' not in page and 'href="http' not in page
    assert choicec.load_fit(spec.with_suffix(".nc")).hashes["data"] in page
    heading_offsets = [
        page.index(f">{title}</h2>") for title in ("Answers", "Warnings", "Evidence")
    ]
    assert heading_offsets == sorted(heading_offsets)
