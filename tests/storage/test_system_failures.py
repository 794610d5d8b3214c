"""System failures preserve existing files, and oversized jobs are rejected before allocation."""

import errno
import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import h5py
import pytest
import xarray as xr

import choicec
from choicec.storage.atomic_write import replace_atomically
from tests import samples
from tests.support import fit_spec

resource = pytest.importorskip("resource")
P = samples.simulate_panel(4, 10)
CRACKERS = Path(__file__).parents[2] / "specs" / "crackers.choice"


def run_python(*arguments, limits=(), **options):
    def apply_limits():
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        for kind, limit in limits:
            resource.setrlimit(kind, (limit, limit))

    # Without -B, a cap on file size would leave bytecode files cut short.
    command = [sys.executable, "-B", *map(str, arguments)]
    return subprocess.run(
        command, preexec_fn=apply_limits, capture_output=True, text=True, **options
    )


@pytest.fixture(scope="module")
def fit():
    return fit_spec("y ~ x", P)


@pytest.fixture
def saved(fit, tmp_path):
    fit.save(tmp_path / "fit.nc")
    return tmp_path / "fit.nc"


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGKILL"])
def test_signal_during_write_preserves_existing_file(name, tmp_path):
    (path := tmp_path / "report.html").write_text("before")
    script = f"""
import pathlib, signal
from choicec.storage.atomic_write import replace_atomically
with replace_atomically(pathlib.Path("report.html")) as scratch:
    scratch.write_text("half")
    signal.raise_signal(signal.{name})
"""
    assert run_python("-c", script, cwd=tmp_path).returncode == -getattr(signal, name)
    assert path.read_text() == "before"
    assert [entry for entry in tmp_path.iterdir() if not entry.name.startswith(".")] == [path]


def test_full_disk_preserves_existing_fit(saved, tmp_path):
    (tmp_path / "fit.choice").write_text("y ~ z")
    P.to_csv(tmp_path / "data.csv")
    before = saved.read_bytes()
    arguments = ["run", "fit.choice", "--data", "data.csv", "--method", "mle"]
    file_size_limits = [(resource.RLIMIT_FSIZE, len(before) // 2)]
    process = run_python("-m", "choicec", *arguments, limits=file_size_limits, cwd=tmp_path)
    assert process.returncode == 1 and "cannot write fit.nc" in process.stderr
    assert "Traceback" not in process.stderr
    assert saved.read_bytes() == before and not list(tmp_path.glob(".*"))


def test_full_disk_preserves_existing_report(run, tmp_path, monkeypatch):
    def raise_disk_full(temporary_path, *_, **__):
        temporary_path.write_bytes(b"half")
        raise OSError(errno.ENOSPC, "")

    monkeypatch.chdir(tmp_path)
    Path("fit.choice").write_text("y ~ x")
    Path("fit.html").write_text("before")
    P.to_csv("data.csv")
    monkeypatch.setattr(Path, "write_text", raise_disk_full)
    with pytest.raises(choicec.SpecError, match=r"fit\.html: No space left"):
        run("run", "fit.choice", "--data", "data.csv", "--method", "mle", "--force")
    assert Path("fit.html").read_text() == "before" and not list(tmp_path.glob(".*"))


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_stdout_on_full_disk_reports_error():
    with open("/dev/full", "w") as full:
        command = [sys.executable, "-m", "choicec", "schema"]
        process = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert process.returncode == 1 and "No space left" in process.stderr
    assert "unwritable-file" in process.stderr and "Traceback" not in process.stderr


def test_concurrent_writes_are_atomic_and_last_wins(fit, saved):
    with replace_atomically(saved) as slower:
        slower.write_text("first half, ")
        with ThreadPoolExecutor() as pool:
            pool.submit(fit.save, saved).result()
        assert choicec.load_fit(saved).summary().equals(fit.summary())
        with slower.open("a") as file:
            file.write("second half")
    assert saved.read_text() == "first half, second half"


def test_loaded_fit_is_unaffected_by_file_overwrite(fit, saved):
    loaded = choicec.load_fit(saved)
    fit_spec("y ~ z", P).save(saved)
    assert loaded.predict().equals(fit.predict())


@pytest.mark.parametrize("fault", ["cut short", "not a folder"])
def test_check_tolerates_invalid_parser_cache(fault, tmp_path):
    def check():
        environment = os.environ | {"CHOICEC_CACHE": str(tmp_path / "cache")}
        process = run_python("-m", "choicec", "check", "--no-data", CRACKERS, env=environment)
        assert process.returncode == 0 and "Traceback" not in process.stderr

    if fault == "cut short":
        check()
        os.truncate(tmp_path / "cache" / "parser.lark-cache", 1000)
    else:
        (tmp_path / "cache").write_text("")
    check()


def test_newer_format_version_suggests_upgrade(saved):
    with h5py.File(saved, "r+") as file:
        file["choicec"].attrs["format_version"] = 99
    with pytest.raises(choicec.SpecError, match=r"(?s)format version 99.*Upgrade"):
        choicec.load_fit(saved)


@pytest.mark.parametrize("kind", ["netCDF", "HDF5", "text", "part"])
def test_load_fit_rejects_other_file_types(kind, saved):
    if kind == "netCDF":
        xr.Dataset({"a": ("b", [1])}).to_netcdf(saved, engine="h5netcdf")
    elif kind == "text":
        P.to_csv(saved)
    else:
        with h5py.File(saved, "w" if kind == "HDF5" else "r+") as file:
            file.pop("columns", None)
            file["other"] = [1, 2]
    with pytest.raises(choicec.SpecError, match="not a saved choicec fit"):
        choicec.load_fit(saved)


def test_load_fit_detects_corrupt_draws(fit, saved):
    contents = bytearray(saved.read_bytes())
    with h5py.File(saved) as file:
        stored = file["posterior/x"].id
        start = stored.get_offset() or stored.get_chunk_info(0).byte_offset
    contents[start + 100 : start + 116] = bytes(16)
    saved.write_bytes(contents)
    with pytest.raises(choicec.SpecError, match="damaged"):
        choicec.load_fit(saved)


def test_oversized_jobs_are_rejected_within_memory_limit():
    script = """
import json, numpy as np, pandas as pd, choicec
rng, rows = np.random.default_rng(0), 300_000
frame = pd.DataFrame({name: rng.normal(size=rows) for name in "yabc"})
frame["id"] = range(rows)
texts = {
    "size": "y ~ a" + " + a" * 300_000,
    "nesting": "y ~ " + "abs(" * 100_000 + "a" + ")" * 100_000,
    "power": "y ~ (" + " + ".join(f"x{n}" for n in range(40)) + ")^20",
    "product": "y ~ " + " * ".join(f"x{n}" for n in range(40)),
    "basis": "y ~ poly(a, 100000)",
    "design": "y ~ spline(a, df = 20):spline(b, df = 20):spline(c, df = 20)",
    "groups": "split by id\\ny ~ a",
}
found = {}
for name, text in texts.items():
    try:
        choicec.compile(choicec.parse(text), frame)
    except choicec.SpecError as failure:
        found[name] = failure.diagnostics[0].code
try:
    choicec.compile(choicec.parse("y ~ a"), frame[:50]).fit(draws=10**6, chains=1000)
except choicec.SpecError as failure:
    found["draws"] = failure.diagnostics[0].code
print(json.dumps([[*texts, "draws"], found]))
"""
    process = run_python(
        "-c", script, limits=[(resource.RLIMIT_DATA, 2**30), (resource.RLIMIT_CPU, 60)]
    )
    assert process.returncode == 0, process.stderr
    names, error_codes = json.loads(process.stdout)
    others = {"basis": "bad-argument", "draws": "bad-option"}
    assert error_codes == dict.fromkeys(names, "limit") | others


def test_shared_definitions_are_evaluated_once():
    lets = "".join(f"let y{n + 1} = (y{n} + y{n}) / 2\n" for n in range(27))
    asks = "".join(f"ask a{n + 1} = (a{n} + a{n} + a{n} + a{n}) / 4\n" for n in range(19))
    fit = fit_spec(f"let y0 = y\n{lets}y27 ~ x\nask a0 = coef(x)\n{asks}", samples.simulate_panel())
    assert fit.ask()["estimate"].to_numpy() == pytest.approx(fit.summary().loc["x", "estimate"])
    assert len(fit.predict()) == 240
