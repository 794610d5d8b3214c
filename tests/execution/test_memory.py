"""Memory bounds for predictions, traces and models with many groups."""

import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

from tests import samples
from tests.nested_choices import NESTED, WIDE_DATA
from tests.samples import WIDE
from tests.support import fit_spec


def test_prediction_memory_is_below_rows_times_draws(monkeypatch):
    monkeypatch.setattr("choicec.analysis.estimates._STORED_CELLS", 1_000_000)
    fit = fit_spec("y ~ x", samples.simulate_panel(), draws=1000, chains=1)
    row_count = 30_000
    tracemalloc.start()
    try:
        predicted = fit.predict({"x": np.linspace(-1, 1, row_count)}, draws=1000)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert len(predicted) == row_count and peak < 8 * row_count * 1000


def test_trace_holds_parameters_only():
    posterior = fit_spec(WIDE + NESTED, WIDE_DATA, "nuts", draws=50).idata["posterior"]
    per_draw = sum(x.isel(chain=0, draw=0).size for x in posterior.data_vars.values())
    assert per_draw < 20


MANY_GROUPS_SCRIPT = """
import numpy as np, pandas as pd, choicec
rng = np.random.default_rng(0)
group, x = rng.integers(30_000, size=183_000), rng.normal(size=183_000)
y = rng.normal(size=30_000)[group] + 0.5 * x + rng.normal(size=183_000)
frame = pd.DataFrame({"g": group, "x": x, "y": y})
choicec.compile(choicec.parse("y ~ x\\npool intercept by g: none"), frame)
model = choicec.compile(choicec.parse("y ~ x + (1 + x | g)"), frame)
assert len(model.pymc.coords["case"]) == 183_000
status = dict(line.split(":", 1) for line in open("/proc/self/status"))
print(model.fit("mle", draws=50).summary().loc["x", "estimate"], status["VmHWM"].split()[0])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="peak memory is read from /proc")
@pytest.mark.slow
def test_thirty_thousand_groups_build_and_fit_in_under_a_gigabyte():
    output = subprocess.run(
        [sys.executable, "-c", MANY_GROUPS_SCRIPT], capture_output=True, check=True
    ).stdout
    slope, kilobytes = map(float, output.split())
    assert slope == pytest.approx(0.5, abs=0.01) and kilobytes < 1e6
