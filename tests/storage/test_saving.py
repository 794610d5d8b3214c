"""A fit round-trips through one netCDF file."""

import arviz as az
import pytest

import choicec
from tests import samples
from tests.support import fit_spec

P = samples.simulate_panel()


def test_fit_round_trips_with_special_character_names(tmp_path):
    frame = P.assign(kind=P["kind"].map({"p": "a/b", "q": "Café, 1", "r": "[x]"}), chain=P["z"])
    text = "holdout t > 18\nlog(volume) ~ kind + I(x / price) + scale(chain) + (1 + x | shop)"
    fit = fit_spec(text, frame, "nuts", draws=20)
    fit.save(tmp_path / "fit.nc")
    loaded = choicec.load_fit(tmp_path / "fit.nc")
    assert loaded.summary().equals(fit.summary()) and loaded.draws().equals(fit.draws())
    assert loaded.diagnostics and loaded.idata.equals(fit.idata)
    for name in ("spec", "diagnostics", "hashes", "seed", "divergences", "holdout_log_density"):
        assert getattr(loaded, name) == getattr(fit, name)
    assert "sigma" in az.summary(az.from_netcdf(tmp_path / "fit.nc"), kind="stats").index


def test_columns_that_the_spec_does_not_use_are_not_saved(tmp_path):
    fit_spec("y ~ x", P.assign(customer="Confidential Ltd")).save(tmp_path / "fit.nc")
    assert b"Confidential" not in (tmp_path / "fit.nc").read_bytes()


def test_split_fit_round_trips(tmp_path):
    fits = fit_spec("y ~ scale(x)\nsplit by region, w", P, "laplace", draws=10)
    fits.save(tmp_path / "fit.nc")
    loaded = choicec.load_fit(tmp_path / "fit.nc")
    assert list(loaded) == list(fits) and loaded.summary().equals(fits.summary())


def test_failed_save_preserves_existing_file(tmp_path, monkeypatch):
    def raise_disk_full(temporary_path, _):
        temporary_path.write_text("half")
        raise OSError(28, "No space left on device")

    path = tmp_path / "fit.nc"
    path.write_text("before")
    monkeypatch.setattr("pathlib.Path.write_bytes", raise_disk_full)
    with pytest.raises(choicec.SpecError, match="No space left"):
        fit_spec("y ~ x", P).save(path, force=True)
    assert path.read_text() == "before" and list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("kept", [0, 0.01, 0.6])
def test_truncated_file_raises_spec_error(kept, tmp_path):
    path = tmp_path / "fit.nc"
    fit_spec("y ~ x", P).save(path)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(choicec.SpecError, match="damaged"):
        choicec.load_fit(path)
