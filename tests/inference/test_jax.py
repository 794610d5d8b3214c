import numpy as np
import pytest

import choicec
from choicec.inference.sampling import nuts
from tests import gallery
from tests.support import fit_spec

SETTINGS = {"chains": 2, "draws": 400, "tune": 150, "target_accept": 0.85}


@pytest.mark.parametrize("name", ["holdout", "nested"])
@pytest.mark.slow
def test_jax_samples_the_same_posterior(name, tmp_path, monkeypatch):
    tape_fit = fit_spec(*gallery.get_example(name), "nuts", **SETTINGS)
    monkeypatch.setattr(
        nuts, "_create_tape_backend", lambda *_: pytest.fail("the tape was sampled")
    )
    fit_spec(*gallery.get_example(name), "nuts", backend="jax", **SETTINGS).save(
        tmp_path / "fit.nc"
    )
    fit = choicec.load_fit(tmp_path / "fit.nc")
    actual, expected = fit.summary(), tape_fit.summary()
    assert list(actual.index) == list(expected.index) and actual["ess_bulk"].min() > 50
    noise = expected["sd"] * np.sqrt(1 / actual["ess_bulk"] + 1 / expected["ess_bulk"])
    assert ((actual["estimate"] - expected["estimate"]).abs() <= 4.5 * noise).all()
    np.testing.assert_allclose(actual["sd"], expected["sd"], rtol=0.3)
    assert fit.idata["posterior"].sizes == tape_fit.idata["posterior"].sizes
    assert set(fit.idata["posterior"]) == set(tape_fit.idata["posterior"])
    assert len(fit.predict()) == len(tape_fit.predict())
