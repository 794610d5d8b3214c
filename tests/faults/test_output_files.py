"""No output replaces an input, or without `--force` a file that choicec did not write as such."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import h5py
import pandas as pd
import pytest

import choicec
from choicec.api.model import Model
from choicec.dsl.registry.settings import Sampling
from choicec.execution.checkpoints import CheckpointStore
from choicec.storage.input_paths import restore_input_paths
from tests import samples
from tests.support import compile_text, fit_quietly, fit_spec

pytestmark = pytest.mark.filterwarnings("ignore::choicec.SpecWarning")

INPUTS = Path(__file__).parent / "inputs"
VERSION_1 = Path(__file__).parents[1] / "saved_fits" / "version_1"
FIT = ("fit", "model.choice", "--method", "mle")
RUN = ("run", "model.choice", "--method", "mle")
SIMULATE = ("simulate", "model.choice", "--set=intercept=1", "--set=log(price)=-1", "--set=sigma=1")


@pytest.fixture
def project(tmp_path, monkeypatch):
    directory = shutil.copytree(INPUTS / "output-replaces-data" / "project", tmp_path / "project")
    monkeypatch.chdir(directory)
    return directory


@pytest.fixture
def assert_refused(run):
    """Asserts that a command fails with `code`, before any fit, and leaves `path` as it was."""

    def check(path, *arguments, code="file-exists"):
        path = Path(path)
        before = path.exists() and path.read_bytes()
        with pytest.MonkeyPatch.context() as patch, pytest.raises(choicec.SpecError) as caught:
            patch.setattr(Model, "fit", lambda *_, **__: pytest.fail("the fit started"))
            run(*arguments)
        assert caught.value.diagnostics[0].code == code
        assert (path.exists() and path.read_bytes()) == before

    return check


def test_output_replaces_data(run, assert_refused, project, monkeypatch):
    run(*FIT, "--out", "fit.nc")
    monkeypatch.chdir(project.parent)
    command = ("predict", "project/fit.nc", "--out", "project/data.csv")
    assert_refused("project/data.csv", *command)
    assert_refused("project/data.csv", *command, "--force")
    assert run("predict", "project/fit.nc", "--out", "data.csv").exit_code == 0


def test_saved_fit_finds_its_inputs_after_either_moves(run, assert_refused, project, monkeypatch):
    shutil.copy("data.csv", "other.csv")
    run(*FIT, "--data", "other.csv", "--out", "fit.nc")
    monkeypatch.chdir(project.parent)
    shutil.copy("project/fit.nc", "copy.nc")
    for target in ("project/other.csv", "project/data.csv"):
        assert_refused(target, "predict", "copy.nc", "--out", target, "--force")
    project.rename("moved")
    assert_refused("moved/other.csv", "predict", "moved/fit.nc", "--out=moved/other.csv", "--force")


def test_version_1_inputs_are_found_beside_the_fit(project, monkeypatch):
    spec = choicec.load("model.choice")
    monkeypatch.chdir(project.parent)
    input_paths = restore_input_paths({}, spec, Path("project/fit.nc"))
    assert {path.name for path in input_paths} == {"fit.nc", "model.choice", "data.csv"}


def test_links_bases_and_partitions_are_inputs(assert_refused, project):
    Path("link.csv").symlink_to("data.csv")
    Path("child.choice").write_text('extends "model.choice"\n')
    assert_refused("data.csv", "predict", "child.choice", "--out", "link.csv", "--force")
    assert_refused("model.choice", "fit", "child.choice", "--out", "model.choice", "--force")
    pd.read_csv("data.csv").assign(part=1).to_parquet("parts", partition_cols=["part"])
    (partition,) = Path("parts").rglob("*.parquet")
    assert_refused(partition, *SIMULATE, "--data", "parts", "--out", partition, "--force")


def test_shelves_are_inputs(run, assert_refused, project):
    frame = samples.simulate_market(1, 10)
    frame.to_csv("sales.csv", index=False)
    frame.query("week == week.max()").to_csv("shelf.csv", index=False)
    text = f'data "sales.csv"\n{samples.SALES}available acv\nutility ~ log(price)\n'
    Path("plain.choice").write_text(text)
    Path("shelf.choice").write_text(text + 'scenario shelf { market "shelf.csv" }')
    options = ("--out", "shelf.csv", "--force")
    assert_refused("shelf.csv", "scenario", "shelf.choice", "shelf", *options)
    run("fit", "plain.choice", "--method", "mle", "--out", "plain.nc")
    assert_refused("shelf.csv", "scenario", "plain.nc", 'market "shelf.csv"', *options)


def test_compare_protects_the_data_of_every_model(assert_refused, project):
    shutil.copy("data.csv", "second.csv")
    Path("second.choice").write_text('data "second.csv"\nlog(units) ~ price\n')
    command = ("compare", "model.choice", "second.choice", "--out", "second.csv", "--force")
    assert_refused("second.csv", *command)


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("model.nc", RUN),
        ("model.html", RUN),
        ("other.csv", (*FIT, "--out", "other.csv")),
        ("other.choice", (*FIT, "--out", "other.choice")),
        ("other.csv", ("predict", "model.choice", "--out", "other.csv")),
        ("other.csv", ("optimize", "model.choice", "--out", "other.csv")),
        ("other.csv", (*SIMULATE, "--out", "other.csv")),
        ("other.png", ("compare", "model.choice", "--pooling", "price", "--plot", "other.png")),
        ("data.choice", ("init", "data.csv")),
    ],
)
def test_unrelated_file_is_not_replaced(assert_refused, project, name, command):
    Path(name).write_text("<!doctype html>\nnotes\n")
    assert_refused(name, *command)


def test_run_replaces_its_own_outputs_and_with_force_others(run, assert_refused, project):
    with h5py.File("model.nc", "w") as file:
        file["temperature"] = [1.0]
    assert_refused("model.nc", *RUN)
    Path("model.html").write_text("notes")
    assert run(*RUN, "--force").exit_code == run(*RUN, "--reuse").exit_code == 0
    assert_refused("model.html", *FIT, "--out", "model.html")


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_table_is_replaced_until_it_is_edited(run, assert_refused, project, monkeypatch, name):
    run(*FIT, "--out", "fit.nc")
    assert run("predict", "fit.nc", "--out", name).exit_code == 0
    monkeypatch.chdir(project.rename(project.with_name("moved")))
    command = ("predict", "fit.nc", "--draws", 5, "--out", name)
    assert run(*command).exit_code == 0
    with open(name, "a") as file:
        file.write("my note\n")
    assert_refused(name, *command)
    assert run(*command, "--force").exit_code == run(*command).exit_code == 0


def test_simulated_data_are_replaced_only_by_simulated_data(run, assert_refused, project):
    for seed in (1, 2):
        assert run(*SIMULATE, "--seed", seed, "--out", "drawn.csv").exit_code == 0
    assert_refused("drawn.csv", "predict", "model.choice", "--out", "drawn.csv")


@pytest.mark.parametrize(
    "command",
    [
        ("predict", "model.choice", "--out", "table.txt"),
        (*FIT, "--out", "parameters.csv"),
        (*FIT, "--out", "absent/fit.nc"),
    ],
)
def test_unwritable_output_is_refused_before_the_fit(assert_refused, project, command):
    assert_refused(command[-1], *command, code="unwritable-file")


def test_python_outputs_follow_the_same_rules(project, monkeypatch):
    fit = fit_quietly(choicec.compile("model.choice"))
    table = fit.predict()
    monkeypatch.chdir(project.parent)
    Path("notes.csv").write_text("notes")
    Path("notes.nc").write_text("notes")
    for write_refused in (
        lambda: fit.save("notes.nc"),
        lambda: fit.save("project/data.csv", force=True),
        lambda: fit.save("project/model.choice", force=True),
        lambda: choicec.export(table, "notes.csv"),
        lambda: choicec.export(table, "project/data.csv", force=True),
        lambda: choicec.export(fit.summary(), "project/data.csv", force=True),
    ):
        with pytest.raises(choicec.SpecError, match="file-exists"):
            write_refused()
    fit.save("notes.nc", force=True)
    choicec.load_fit("notes.nc").save("notes.nc")
    choicec.export(table, "notes.csv", force=True)
    choicec.export(table.head(3), "notes.csv")
    assert len(pd.read_csv("notes.csv")) == 3


def test_output_encoding_loses_fit(tmp_path):
    directory = shutil.copytree(INPUTS / "output-encoding-loses-fit", tmp_path / "project")
    process = subprocess.run(
        [sys.executable, "-m", "choicec", *FIT, "--out", "fit.nc"],
        cwd=directory,
        env=os.environ | {"PYTHONIOENCODING": "cp1252"},
        capture_output=True,
    )
    assert process.returncode == 0 and rb"\u" in process.stdout
    assert "log(price)" in choicec.load_fit(directory / "fit.nc").summary().index


@pytest.mark.parametrize(
    ("command", "names"), [((*FIT, "--out", "a.nc"), ["a.nc"]), (RUN, ["model.nc", "model.html"])]
)
def test_files_are_written_before_printing(run, project, monkeypatch, command, names):
    def fail_to_print(_):
        raise BrokenPipeError

    monkeypatch.setattr("choicec.cli.output.print_text", fail_to_print)
    with pytest.raises(BrokenPipeError):
        run(*command)
    assert all(map(os.path.exists, names))


def test_split_fit_deletes_only_its_own_checkpoints(run, project):
    frame = samples.simulate_panel(groups=3)
    frame.to_csv("shops.csv")
    Path("model.choice").write_text('data "shops.csv"\nsplit by shop\ny ~ x\n')
    slower = compile_text("split by shop\ny ~ z", frame)
    results = fit_quietly(slower, checkpoint="fit.nc.parts")
    checkpoints = set(Path("fit.nc.parts").glob("*.npz"))
    assert run(*FIT, "--out", "fit.nc").exit_code == 0
    assert set(Path("fit.nc.parts").glob("*.npz")) == checkpoints and len(checkpoints) == 3

    # A run that has finished no group yet survives the removal of the empty directory.
    group, fit = next(iter(results.items()))
    store = CheckpointStore(Path("other.nc.parts"), fit.fitted.study, "laplace", Sampling())
    shutil.rmtree("other.nc.parts")
    store.save_result(group, fit.fitted.result)
    resumed = CheckpointStore(Path("other.nc.parts"), fit.fitted.study, "laplace", Sampling())
    assert resumed.load_result(group) is not None


def test_version_1_fit_is_not_reused_even_when_saved_again(tmp_path):
    old_fit = choicec.load_fit(VERSION_1 / "choice.nc")
    old_fit.save(tmp_path / "again.nc")
    model, settings = (
        choicec.compile(old_fit.spec, samples.simulate_wide(200)),
        {"draws": 20, "chains": 1},
    )
    fit_quietly(model, **settings).save(tmp_path / "new.nc")
    assert model.reuse(tmp_path / "new.nc", "mle", **settings) is not None
    for path in (VERSION_1 / "choice.nc", tmp_path / "again.nc"):
        assert model.reuse(path, "mle", **settings) is None


def test_one_group_is_not_reused_as_the_whole_fit(tmp_path):
    text, frame = "split by shop\ny ~ x", samples.simulate_panel(groups=3)
    fit_spec(text, frame)["s01"].save(tmp_path / "group.nc")
    assert compile_text(text, frame).reuse(tmp_path / "group.nc", "mle") is None
