"""A fit saved under version 1 of the formula coding is bound again under that version."""

import json
from pathlib import Path

import numpy as np
import pytest

import choicec

DIRECTORY = Path(__file__).parent / "inputs" / "coding-version-1"


@pytest.mark.filterwarnings("ignore::choicec.SpecWarning")
@pytest.mark.parametrize("name", ["outside", "crossed", "instrument"])
def test_saved_fit_gives_its_recorded_predictions(name):
    expected = json.loads((DIRECTORY / "predictions.json").read_text())[name]
    predictions = choicec.load_fit(DIRECTORY / f"{name}.nc").predict()
    column = "probability" if name == "outside" else "mean"
    np.testing.assert_allclose(predictions[column].head(len(expected)), expected, rtol=1e-6)
