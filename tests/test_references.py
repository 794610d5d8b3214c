"""The command and Python reference pages list exactly the public interface."""

import inspect
import re
from pathlib import Path

import pytest
import typer.main

import choicec
from choicec.api.comparables import ComparablesFit
from choicec.api.plots import Plots
from choicec.cli import app

DOCS = Path(__file__).parent.parent / "docs"
COMMANDS = typer.main.get_command(app).commands
INTERNAL = {"get_contexts", "batches", "input_paths", "list_largest_products"}


def test_the_commands_and_their_options_are_listed():
    page = (DOCS / "commands.md").read_text(encoding="utf-8")
    assert set(re.findall(r"^\| `([a-z][a-z-]*)", page, re.MULTILINE)) == set(COMMANDS)
    options = {
        parameter.opts[0]
        for command in COMMANDS.values()
        for parameter in command.params
        if parameter.opts[0].startswith("--") and not parameter.hidden
    }
    assert set(re.findall(r"--[a-z][a-z-]*", page)) - {"--help"} == options


@pytest.mark.parametrize("owner", [choicec, choicec.Model, choicec.Fit, Plots, ComparablesFit])
def test_every_public_name_is_listed(owner):
    page = (DOCS / "python.md").read_text(encoding="utf-8")
    listed = set(re.findall(r"[`.](\w+)", page))
    assert {name for name in dir(owner) if not name.startswith("_")} - INTERNAL <= listed


@pytest.mark.parametrize("owner", [choicec, choicec.Model, choicec.Fit, Plots, ComparablesFit])
def test_public_signatures_can_be_inspected(owner):
    """Python evaluates annotations on request, when names for type checkers are undefined."""
    members = [getattr(owner, name) for name in dir(owner) if not name.startswith("_")]
    signatures = [inspect.signature(member) for member in members if inspect.isfunction(member)]
    assert signatures
