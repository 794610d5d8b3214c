"""NUTS converges on the shipped choice models at its default settings."""

from pathlib import Path

import pytest

import choicec


@pytest.mark.parametrize("name", ["heating_one_level", "heating_two_level", "crackers"])
def test_shipped_choice_model_converges_by_default(name):
    model = choicec.compile(Path(__file__).parents[2] / "specs" / f"{name}.choice")
    assert not model.diagnostics
    fit = model.fit(seed=1, progress=False)
    assert fit.divergences == 0 and fit.summary()["r_hat"].max() <= 1.01
