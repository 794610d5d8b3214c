"""What other tools require of choicec. The language server's are in tests/editors."""

import ast
import json
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions, version
from pathlib import Path

import yaml
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
REQUIREMENTS = {
    canonicalize_name(requirement.name): requirement
    for group in (PROJECT["dependencies"], *PROJECT["optional-dependencies"].values())
    for requirement in map(Requirement, group)
}


def list_imported_modules():
    for directory in ("choicec", "compiler", "dsl", "grammar"):
        for path in (ROOT / directory).rglob("*.py"):
            for node in ast.walk(ast.parse(path.read_bytes())):
                if isinstance(node, ast.Import):
                    yield from (alias.name for alias in node.names)
                elif isinstance(node, ast.ImportFrom) and not node.level:
                    yield node.module


def test_hooks_request_a_supported_python():
    python_version = (ROOT / ".python-version").read_text().strip()
    assert python_version in SpecifierSet(PROJECT["requires-python"])
    for hook in yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text()):
        assert hook["language_version"] == f"python{python_version}"


def test_numba_is_bounded_to_the_tested_minor_version():
    installed, specifier = Version(version("numba")), REQUIREMENTS["numba"].specifier
    assert installed in specifier
    assert f"{installed.major}.{installed.minor + 1}" not in specifier


def test_every_imported_package_is_declared():
    packages = {module.partition(".")[0] for module in list_imported_modules()}
    # IPython is imported only by the extension that it loads. The others are fixed parts of a
    # declared package: h5netcdf's extra, pygls's types, distributed's core and Pydantic's core.
    exempt = {"choicec", "IPython", "h5py", "lsprotocol", "dask", "pydantic_core"}
    distributions = packages_distributions()
    undeclared = {
        package
        for package in packages - sys.stdlib_module_names - exempt
        if REQUIREMENTS.keys().isdisjoint(map(canonicalize_name, distributions[package]))
    }
    assert "numba" in packages and undeclared == set()


def test_sarif_text_doubles_braces(run, tmp_path):
    (tmp_path / "a.choice").write_text('data "a.csv" { decimal: "x" }\ny ~ x\nscenario s {\n')
    (tmp_path / "b.choice").write_text('data "b.csv"\ny ~ years(day)\n')
    (tmp_path / "b.csv").write_text("y,day\n1,01/02/2024\n2,03/04/2024\n4,05/06/2024\n")
    records = json.loads(run("check", tmp_path, "--format", "json").stdout)
    (log,) = json.loads(run("check", tmp_path, "--format", "sarif").stdout)["runs"]
    expected = [f"{record['message']}. {record['hint']}" for record in records]
    assert any("{" in text for text in expected)
    # SARIF's placeholders and escapes are those of `str.format`.
    assert [result["message"]["text"].format() for result in log["results"]] == expected
    assert any("{" in rule["help"]["text"].format() for rule in log["tool"]["driver"]["rules"])


def test_worker_watches_its_parent_without_reading_standard_input():
    script = """
import os, time
from choicec.execution.worker_process import watch_parent_pipe
watch_parent_pipe()
print(os.path.samestat(os.fstat(0), os.stat(os.devnull)), flush=True)
time.sleep(600)
"""
    command = [sys.executable, "-c", script]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline().strip() == b"True"
        process.stdin.close()
        assert process.wait(60) == 0
