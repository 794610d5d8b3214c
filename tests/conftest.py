import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from typer.testing import CliRunner

# The suite spreads over processes, so threads inside BLAS would only compete with them.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

settings.register_profile(
    "choicec",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=50,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("choicec")


@pytest.fixture(scope="session")
def reference():
    """The directory of reference data that neither the repository nor a package provides."""
    directory = Path(__file__).resolve().parents[2] / "shared" / "reference"
    if not directory.is_dir():
        from tests.support import skip_outside_ci

        skip_outside_ci(f"the reference data are not in {directory}")
    return directory


@pytest.fixture
def run():
    """Runs a command in this process."""
    from choicec.cli import app

    def invoke(*arguments, **options):
        return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False, **options)

    return invoke
