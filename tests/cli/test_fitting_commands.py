"""`fit`, `explain` and `simulate` on the command line: output, exit status and Ctrl-C."""

import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pandas as pd
import pytest

from choicec.cli import main

HEATING = Path(__file__).parents[2] / "specs" / "heating_two_level.choice"
CRACKERS = HEATING.with_name("crackers.choice")


@pytest.fixture
def choicec(monkeypatch, capsys, tmp_path):
    """Runs a command in an empty folder, and gives its status, output and errors."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["choicec", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            main()
        return stopped.value.code, *capsys.readouterr()

    monkeypatch.chdir(tmp_path)
    return run


def test_results_go_to_standard_output_and_warnings_do_not(choicec):
    status, output, errors = choicec("fit", HEATING, "--method", "mle")
    assert status == 0 and "lambda[plain]" in output and "log-likelihood -1001.8" in output
    assert "warning[lambda-at-bound]" in errors and "warning" not in output


@pytest.mark.parametrize("method", ["mle", "laplace", "nuts"])
def test_json_has_the_documented_fields(choicec, method):
    status, output, _ = choicec(
        "fit", CRACKERS, "--method", method, "--seed", 1, "--format", "json"
    )
    record = json.loads(output, parse_constant=pytest.fail)
    price = record["parameters"]["price"]
    assert status == 0 and record["method"] == method and record["diagnostics"] == []
    wald_fields = ["z", "p_value"] if method == "mle" else []
    assert list(price) == ["estimate", "sd", "lower", "upper", "ess_bulk", "r_hat", *wald_fields]
    assert price["lower"] < price["estimate"] < price["upper"] < 0
    assert (record["log_likelihood"] is None) == (method != "mle")
    assert (record["divergences"] is None) == (price["r_hat"] is None) == (method != "nuts")


def test_invalid_spec_exits_1_and_shows_source_line(choicec):
    Path("bad.choice").write_text(f'extends "{CRACKERS}"\nutility ~ prise')
    status, output, errors = choicec("fit", "bad.choice")
    assert (status, output) == (1, "") and "2 | utility ~ prise" in errors and "`price`" in errors
    status, output, _ = choicec("fit", "bad.choice", "--format", "json")
    [diagnostic] = json.loads(output)["diagnostics"]
    assert (status, diagnostic["code"], diagnostic["line"], diagnostic["column"]) == (
        1,
        "unknown-column",
        2,
        11,
    )


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["fit", "absent.choice"], 1, "cannot read"),
        (["fit", CRACKERS, "--data", "absent.csv"], 1, "cannot read"),
        (["fit", CRACKERS, "--data", "."], 1, "cannot read"),
        (["fit", CRACKERS, "--out", "absent/fit.nc"], 1, "no folder"),
        (["fit", CRACKERS, "--method", "vi"], 2, "vi"),
        (["fit", CRACKERS, "--draws", "0"], 2, "draws"),
        (["fit"], 2, "SPEC"),
        (["simulate", CRACKERS], 1, "no value is given"),
        (["simulate", CRACKERS, "--set", "price"], 2, "NAME=NUMBER"),
    ],
)
def test_errors_have_expected_exit_status(choicec, arguments, status, words):
    actual_status, _, errors = choicec(*arguments)
    assert actual_status == status and words in errors


def test_an_input_is_never_overwritten(choicec):
    Path("data.csv").write_text("x,y\n1,2\n2,5\n3,6\n4,7\n")
    Path("line.choice").write_text('data "data.csv"\ny ~ x')
    for name in ("data.csv", "line.choice"):
        before = Path(name).read_text()
        assert choicec("fit", "line.choice", "--out", name)[0] == 1
        assert Path(name).read_text() == before


def test_explain_shows_the_equations_the_tree_and_every_prior(choicec):
    status, output, _ = choicec("explain", HEATING)
    assert status == 0 and "utility[gc] = " in output and "plain  (lambda[plain])" in output
    lines = json.loads(choicec("explain", HEATING, "--format", "json")[1])["parameters"]
    assert len(lines) == 17 and all("~" in line["prior"] and line["meaning"] for line in lines)


def test_simulate_takes_the_output_of_fit(choicec):
    Path("fit.json").write_text(choicec("fit", CRACKERS, "--method", "mle", "--format", "json")[1])
    options = ["--parameters", "fit.json", "--set", "price=-6", "--seed", 1, "--out", "new.csv"]
    assert choicec("simulate", CRACKERS, *options)[0] == 0 and len(pd.read_csv("new.csv")) == 3156
    output = choicec("fit", CRACKERS, "--method", "mle", "--data", "new.csv", "--format", "json")[1]
    price = json.loads(output)["parameters"]["price"]
    assert abs(price["estimate"] + 6) < 3 * price["sd"]


@pytest.mark.skipif(sys.platform == "win32", reason="it needs a pseudo-terminal")
def test_ctrl_c_while_sampling_leaves_no_traceback_and_no_file(tmp_path):
    terminal, stderr = os.openpty()
    # A test run in the background passes on an ignored SIGINT, so restore the usual handler.
    start = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler); "
    start += "from choicec.cli import main; main()"
    command = [sys.executable, "-c", start, "fit", CRACKERS, "--tune", "900000", "--out", "f.nc"]
    with subprocess.Popen(
        command,
        stderr=stderr,
        cwd=tmp_path,
        env=os.environ | {"TERM": "xterm"},
    ) as process:
        os.close(stderr)
        shown = b""
        while b"Sampling" not in shown:
            shown += os.read(terminal, 4096)
        process.send_signal(signal.SIGINT)
        with suppress(OSError):  # Linux ends a terminal's output with an error.
            while chunk := os.read(terminal, 4096):
                shown += chunk
    os.close(terminal)
    assert process.returncode == 130 and b"Traceback" not in shown and not any(tmp_path.iterdir())
