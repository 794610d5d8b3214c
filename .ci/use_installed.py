"""Smoke-tests an installed choicec from an empty directory: `use_installed.py core|extras
CLONE`.
"""

import json
import subprocess
import sys
import urllib.request
from pathlib import Path

import numpy as np
import pandas as pd

import choicec

INSTALLED_AS = {
    "choicec": "",
    "dsl": "dsl",
    "compiler": "compiler",
    "grammar": "grammar",
    "specs": "examples",
}
SPEC = "heating_two_level.choice"
SPLIT = f'extends "{SPEC}"\nsplit by region'


def run_command(*arguments: str) -> str:
    return subprocess.run(
        ["choicec", *arguments], check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def check_installed_files(clone: Path) -> None:
    package = Path(choicec.__file__).parent
    assert package.is_relative_to(sys.prefix), package
    for source_directory, installed_directory in INSTALLED_AS.items():
        tracked = subprocess.check_output(
            ["git", "ls-files"], cwd=clone / source_directory, text=True
        )
        missing = [
            name
            for name in tracked.splitlines()
            if not (package / installed_directory / name).exists()
        ]
        assert not missing, f"{source_directory}/ lacks {missing}"


def check_core(clone: Path) -> None:
    check_installed_files(clone)
    assert "--example" in run_command("init", "--help")
    run_command("init", "--example", "heating_two_level")
    run_command("check", "--strict", SPEC)
    run_command("fmt", "--check", SPEC)
    result = json.loads(
        run_command("run", SPEC, "--seed", "1", "--draws", "250", "--format", "json")
    )
    assert result["parameters"]["ic"]["upper"] < 0
    assert "<img" in Path("heating_two_level.html").read_text(encoding="utf-8")

    import arviz

    from choicec.lsp.server import server

    assert server.name
    fit = choicec.load_fit("heating_two_level.nc")
    pd.read_csv("data/heating.csv").to_parquet("heating.parquet")
    np.testing.assert_allclose(
        fit.predict("heating.parquet").select_dtypes("float"), fit.predict().select_dtypes("float")
    )
    assert "ic" in arviz.summary(fit.idata).index
    assert choicec.compile(SPEC).pymc.observed_RVs


def check_extras(_: Path) -> None:
    run_command("init", "--example", "comparables")
    result = json.loads(run_command("run", "comparables/contracts.choice", "--format", "json"))
    assert result["groups"] and all(group["r2"] > 0.5 for group in result["groups"])

    short_run_options = ("--seed", "1", "--draws", "50", "--chains", "1", "--format", "json")
    result = json.loads(
        run_command("fit", SPEC, "--backend", "jax", "--tune", "100", *short_run_options)
    )
    assert result["parameters"]["ic"]["estimate"] < 0

    Path("split.choice").write_text(SPLIT)
    serial_result, parallel_result = (
        json.loads(run_command("fit", "split.choice", "--workers", workers, *short_run_options))
        for workers in "12"
    )
    assert serial_result == parallel_result and len(serial_result["groups"]) == 4

    command = [sys.executable, "-m", "choicec", "serve", "split.nc"]
    run_command("fit", "split.choice", "--method", "mle", "--out", "split.nc")
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout is not None
            origin, _, query = server.stdout.readline().strip().partition("?")
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            for path in ("", "static/main.js", "static/plotly.min.js", "api/fit"):
                assert opener.open(f"{origin}{path}?{query}").read()
        finally:
            server.terminate()


if __name__ == "__main__":
    {"core": check_core, "extras": check_extras}[sys.argv[1]](Path(sys.argv[2]))
    print(f"{sys.argv[1]}: fine on Python {sys.version.split()[0]}")
