import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pandas as pd
import pytest
import yaml
from pygments.lexers import get_lexer_by_name, get_lexer_for_filename
from pygments.token import Error, Keyword

import choicec
from editors.vscode import write_grammar

ROOT = Path(__file__).parents[2]
EVERY = (ROOT / "tests/dsl/every_statement.choice").read_text(encoding="utf-8")
WITH_CHOICEC = os.environ | {
    "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
}


def test_pygments_lexer_tokenizes_every_statement():
    tokens = list(get_lexer_for_filename("a.choice").get_tokens(EVERY))
    assert "".join(text for _, text in tokens) == EVERY
    assert Error not in {kind for kind, _ in tokens}


def test_keywords_are_highlighted_only_where_they_are_keywords():
    text = "sales ~ price + mean(data, by = top)\npool price by g: none\nscenario s { remove a }"
    tokens = get_lexer_by_name("choice").get_tokens(text)
    assert [word for kind, word in tokens if kind is Keyword] == [
        "pool",
        "by",
        "scenario",
        "remove",
    ]


def test_the_textmate_grammar_is_current():
    assert write_grammar.PATH.read_text(encoding="utf-8") == write_grammar.build_grammar()


def test_helix_names_a_server_that_it_defines():
    settings = tomllib.loads((ROOT / "editors/helix/languages.toml").read_text())
    assert settings["language"][0]["language-servers"] == list(settings["language-server"])


def test_pre_commit_hooks_reject_invalid_spec(tmp_path):
    (tmp_path / "a.choice").write_text("y ~ (x")
    for hook in yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text()):
        command = [*hook["entry"].split(), *hook.get("args", []), tmp_path / "a.choice"]
        assert subprocess.run(command, env=WITH_CHOICEC, capture_output=True).returncode == 1


@pytest.mark.skipif(not shutil.which("bash"), reason="the action's step needs bash")
@pytest.mark.parametrize(("strict", "status"), [("false", 0), ("true", 1)])
def test_github_action_annotates_warning(tmp_path, strict, status):
    (tmp_path / "my specs").mkdir()
    (tmp_path / "my specs" / "a.choice").write_text("let z = 1\ny ~ x\n")
    step = yaml.safe_load((ROOT / "action.yml").read_text())["runs"]["steps"][-1]
    inputs = {"PATHS": "my specs\n", "DATA": "true", "STRICT": strict, "FORMAT": "true"}
    assert inputs.keys() == step["env"].keys()
    process = subprocess.run(
        ["bash", "-eo", "pipefail", "-c", step["run"]],
        env=WITH_CHOICEC | inputs | {"RUNNER_TEMP": str(tmp_path)},
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert process.returncode == status
    assert process.stdout.startswith("::warning file=my specs/a.choice,line=1")


def test_cell_magic_compiles_spec(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    from IPython.core.error import UsageError
    from IPython.core.interactiveshell import InteractiveShell
    from traitlets.config import Config

    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])  # The shell replaces it.
    shell = InteractiveShell(config=Config({"HistoryManager": {"enabled": False}}))
    shell.run_line_magic("load_ext", "choicec")
    shell.user_ns["frame"] = pd.DataFrame({"x": [1, 2, 3, 5], "y": [2, 1, 4, 4]})
    shell.run_cell_magic("choice", "model --data frame", "let z = 1\ny ~ x")
    assert shell.user_ns["model"].parameters == ["intercept", "x", "sigma"]
    assert "warning[unused-definition]" in capsys.readouterr().err
    assert isinstance(shell.run_cell_magic("choice", "", "y ~ x"), choicec.Spec)
    with pytest.raises(UsageError, match="no column `w`"):
        shell.run_cell_magic("choice", "--data frame", "y ~ w")
