"""A fit saved in any format version loads and reproduces its recorded query results."""

import json

import h5py
import pytest

import choicec
from choicec.storage.result_serialization import FORMAT_VERSION
from tests import samples
from tests.saved_fits.record import DIRECTORY, KINDS, VERSION_1_KINDS, compute_query_results

RECORDED_FITS = [
    (version, kind)
    for version in range(1, FORMAT_VERSION + 1)
    for kind in (VERSION_1_KINDS if version == 1 else KINDS)
]
_INTERVALS = ("scenario_lower", "scenario_upper", "lower", "upper")
# Version 1's answers were recorded when scenarios started from predicted units, not from those
# sold, and when predictive noise was drawn in another way.
REDEFINED_COLUMNS = {
    (1, "regression", "scenario"): ("baseline", "scenario", "scenario_lower", "scenario_upper"),
    (1, "sales", "scenario"): ("baseline", "scenario", "change", *_INTERVALS),
    (1, "regression", "predict"): ("predictive_lower", "predictive_upper"),
    (1, "split", "scenario"): _INTERVALS,
    (1, "split", "predict"): ("predictive_lower", "predictive_upper"),
}


def approximate_cell(cell):
    return pytest.approx(cell, rel=1e-6, abs=1e-9) if isinstance(cell, float) else cell


@pytest.mark.filterwarnings("ignore::choicec.SpecWarning")
@pytest.mark.parametrize(("version", "kind"), RECORDED_FITS)
def test_saved_fit_reproduces_recorded_results(version, kind, tmp_path):
    path = DIRECTORY / f"version_{version}" / f"{kind}.nc"
    with h5py.File(path) as file:
        assert file["choicec"].attrs["format_version"] == version
    recorded = json.loads(path.with_suffix(".json").read_text())
    opened = choicec.load_fit(path)
    opened.save(tmp_path / "again.nc")
    actual = compute_query_results(opened)
    assert compute_query_results(choicec.load_fit(tmp_path / "again.nc")) == actual
    for name, table in recorded.items():
        for column, cells in table.items():
            if column in REDEFINED_COLUMNS.get((version, kind, name), ()):
                assert actual[name][column].keys() == cells.keys()
                assert None not in actual[name][column].values()
            else:
                assert actual[name][column] == {
                    row: approximate_cell(x) for row, x in cells.items()
                }, name


@pytest.mark.filterwarnings("ignore::choicec.SpecWarning")
def test_version_1_scenarios_start_from_the_units_sold():
    def get_baselines(kind):
        table = choicec.load_fit(DIRECTORY / "version_1" / f"{kind}.nc").scenario("dearer")
        return table[table["quantity"].isin(["units", "volume"])].set_index("alternative")[
            "baseline"
        ]

    expected = samples.simulate_market(1, 10).groupby("sku")["units"].sum()
    assert get_baselines("sales")[expected.index].to_numpy() == pytest.approx(expected.to_numpy())
    expected = samples.simulate_panel(6, 8).query("t <= 7")["volume"].sum()
    assert get_baselines("regression").tolist() == [pytest.approx(expected)]
