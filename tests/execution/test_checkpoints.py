import json

import numpy as np
import pytest

import choicec
from choicec.inference import driver
from tests import samples
from tests.scale.splits import SHOPS, SPLIT, assert_identical, fit_split


@pytest.fixture
def fitted(monkeypatch):
    """Lists the shops as they are fitted. One that is in `faults` raises that instead."""

    class Log(list):
        faults: dict

    log, fit = Log(), driver.fit_model
    log.faults = {}

    def noting(lowered, *rest):
        shop = SHOPS[lowered.design.index[0] // 20]
        if shop in log.faults:
            raise log.faults[shop]
        log.append(shop)
        return fit(lowered, *rest)

    monkeypatch.setattr(driver, "fit_model", noting)
    return log


def test_interrupted_run_resumes_with_generated_seed(tmp_path, fitted):
    fitted.faults["s09"] = KeyboardInterrupt()
    with pytest.raises(KeyboardInterrupt):
        fit_split(checkpoint=tmp_path, seed=None)
    fitted.faults.clear()
    resumed = fit_split(checkpoint=tmp_path, seed=None)
    assert fitted == SHOPS
    assert_identical(resumed, fit_split(seed=resumed.seed))


@pytest.mark.parametrize(
    ("change", "refits"),
    [
        ({"text": "# A comment.\n" + SPLIT}, 0),
        ({"text": SPLIT + "prior log(price) ~ Normal(-1, 1)"}, 12),
        ({"data": samples.simulate_panel(seed=1)}, 12),
        ({"data": samples.simulate_panel().assign(y=lambda f: f["y"] + (f.index == 25))}, 1),
        ({"seed": 2}, 12),
        ({"method": "laplace"}, 12),
    ],
)
def test_checkpoint_requires_same_spec_data_and_settings(tmp_path, fitted, change, refits):
    fit_split(checkpoint=tmp_path, method="mle")
    fit_split(checkpoint=tmp_path, **{"method": "mle"} | change)
    assert len(fitted) == 12 + refits


@pytest.mark.parametrize(
    "text", ["y ~ cross(x, of = shop, per = t)", "y ~ z\nweights 1 + (x > mean(x))"]
)
def test_a_change_refits_every_group_that_reads_it(tmp_path, fitted, text):
    frame = samples.simulate_panel(groups=3)
    for data in (frame, frame.assign(x=frame["x"] + 3 * (frame.index == 25))):
        fit_split(f"split by shop\n{text}", data, checkpoint=tmp_path, method="mle")
    assert fitted == SHOPS[:3] * 2


def test_corrupt_checkpoint_is_refitted_and_contains_no_pickle(tmp_path, fitted):
    first = fit_split(checkpoint=tmp_path, method="mle")
    damaged, intact, *_ = tmp_path.glob("*.npz")
    with np.load(intact, allow_pickle=False) as arrays:
        assert all(array.dtype != object for array in arrays.values())
    damaged.write_bytes(damaged.read_bytes()[:300])
    assert_identical(fit_split(checkpoint=tmp_path, method="mle"), first)
    assert len(fitted) == 13


def test_failed_group_is_isolated_and_retried(tmp_path, fitted):
    fitted.faults["s03"] = MemoryError("no room")
    fit = fit_split(checkpoint=tmp_path / "parts", method="mle")
    assert list(fit.failures) == ["s03"] and len(fit) == 11
    assert fit.diagnostics[-1].message == "s03: the fit stopped with MemoryError: no room"
    fit.save(tmp_path / "fit.nc")
    assert choicec.load_fit(tmp_path / "fit.nc").failures == fit.failures
    fitted.faults.clear()
    assert list(fit_split(checkpoint=tmp_path / "parts", method="mle")) == SHOPS
    assert fitted[11:] == ["s03"]


def test_a_run_where_every_group_fails_raises(fitted):
    fitted.faults.update(dict.fromkeys(SHOPS, ValueError("odd")))
    with pytest.raises(choicec.SpecError, match="s00: the fit stopped"):
        fit_split(method="mle")


@pytest.mark.filterwarnings("ignore::choicec.SpecWarning")
def test_fit_command_reports_failed_group_and_saves_others(tmp_path, run):
    frame, spec, saved = (
        samples.simulate_panel(groups=4),
        tmp_path / "shops.choice",
        tmp_path / "shops.nc",
    )
    spec.write_text('data "shops.parquet"\nsplit by shop\ny ~ x + log(price)\n')
    frame.assign(price=frame["price"].where(frame.index != 25, 0)).to_parquet(
        tmp_path / "shops.parquet"
    )
    command = ("fit", spec, "--method", "mle", "--out", saved, "--format", "json")
    result = run(*command)
    record = json.loads(result.stdout)
    assert result.exit_code == 1 and len(record["groups"]) == 3
    assert "error[not-finite]: s01: `log(price)`" in result.stderr
    assert "not-finite" in [diagnostic["code"] for diagnostic in record["diagnostics"]]
    assert len(list(tmp_path.glob("shops.nc.parts/*.npz"))) == 3
    assert len(choicec.load_fit(saved).predict()) == 60
    frame.to_parquet(tmp_path / "shops.parquet")
    assert run(*command).exit_code == 0 and not (tmp_path / "shops.nc.parts").exists()
