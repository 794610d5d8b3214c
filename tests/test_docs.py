"""Runs the examples of README.md and docs/*.md.

Each page runs from top to bottom in a fresh folder that holds a copy of specs/ and looks like the
repository's root, so later blocks see the files and Python names of earlier ones.

```choice             must check without errors, against its data if that file exists. A block with
                      no formula, `comparables` or `extends` is a fragment, and need only parse.
```choice fragment    need only parse.
```choice CODE        must report this diagnostic, such as `unknown-column`.
```ANY title="NAME"   is saved as NAME. If that is a shipped file, the block must quote its lines.
```python             is run. Use `assert` to pin a figure that the page quotes.
```console            each line that starts `choicec` or `uv run choicec`, with or without `$ `, is
                      run and must exit with 0. End it with `# exit 1` to expect a failure, or with
                      `# slow` to have only its options checked. Other lines are only for show,
                      and there is no shell: no pipes or redirection, though `*` is expanded.

Fits that do not say otherwise get a seed, and NUTS takes 2 chains of 200 draws. A block marked
`output="NAME"` exports data and is not run: NAME is copied from the `reference` fixture, and
without that the page's examples stop there. Relative links must lead somewhere.
"""

import glob
import re
import shlex
import shutil
import sys
import textwrap
from pathlib import Path

import pytest

import choicec
from choicec import cli
from choicec.dsl.ir import statements as st

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^ *```(\w*)([^\n]*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"^(?:\$ )?(?:uv run )?choicec (.*)$", re.MULTILINE)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "specs", tmp_path / "project" / "specs")
    monkeypatch.chdir(tmp_path / "project")


@pytest.fixture
def short_fits(monkeypatch):
    fit = choicec.Model.fit

    def short(model, method="nuts", **given):
        cheap = {"seed": 1} | ({"draws": 200, "chains": 2} if method == "nuts" else {})
        return fit(model, method, **cheap | {k: v for k, v in given.items() if v is not None})

    monkeypatch.setattr(choicec.Model, "fit", short)


def write_or_verify_file(name, text):
    if (ROOT / name).is_file():
        lines = iter((ROOT / name).read_text(encoding="utf-8").splitlines())
        assert all(line in lines for line in text.splitlines() if line), f"{name} has changed"
    else:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text, encoding="utf-8")


def check_spec(text, name, words):
    if words and words != ["fragment"]:
        Path(name := name or "example.choice").write_text(text, encoding="utf-8")
        assert set(words) <= {diagnostics.code for diagnostics in choicec.check(name)}, text
        return
    spec = choicec.parse(text)
    if not words and any(spec.find_all(kind) for kind in (st.Equation, st.Comparables, st.Extends)):
        diagnostics = choicec.check(name or spec)
        assert not [f"{f.code}: {f.message}" for f in diagnostics if f.severity == "error"], text


def run_command(line, monkeypatch, capsys):
    words = shlex.split(line, comments=True)
    words = [path for word in words for path in ("*" in word and glob.glob(word)) or [word]]
    if line.endswith("# slow") or words[0] == "lsp":
        words.append("--help")
    expected = re.search(r"# exit (\d+)$", line)
    monkeypatch.setattr(sys, "argv", ["choicec", *words])
    with pytest.raises(SystemExit) as exit_info:
        cli.main()
    captured = capsys.readouterr()
    status = int(expected[1]) if expected else 0
    assert (exit_info.value.code or 0) == status, f"choicec {line}\n{captured.out}{captured.err}"


@pytest.mark.filterwarnings("ignore::choicec.SpecWarning")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
@pytest.mark.slow
def test_examples_run(page, request, folder, short_fits, monkeypatch, capsys):
    names = {"__name__": "__docs__"}
    for language, options, indented in BLOCK.findall(page.read_text(encoding="utf-8")):
        text, words = textwrap.dedent(indented), shlex.split(options)
        for name in (word.removeprefix("output=") for word in words if word.startswith("output=")):
            shutil.copy(request.getfixturevalue("reference") / "data" / name, name)
        title = next((word[6:] for word in words if word.startswith("title=")), None)
        if title:
            write_or_verify_file(title, text)
        if language == "choice":
            check_spec(text, title, [word for word in words if "=" not in word])
        elif language == "python":
            exec(compile(text, f"an example in {page.name}", "exec"), names)
        elif language == "console":
            for line in COMMAND.findall(text.replace("\\\n", " ")):
                run_command(line, monkeypatch, capsys)


@pytest.mark.parametrize("page", [*PAGES, ROOT / "specs" / "README.md"], ids=lambda p: p.name)
def test_relative_links_resolve(page):
    prose = re.sub(r"`[^`\n]*`", "", BLOCK.sub("", page.read_text(encoding="utf-8")))
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
