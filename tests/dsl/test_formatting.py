from pathlib import Path

import pytest

import choicec
from choicec.dsl.syntax import formatter
from choicec.dsl.syntax.formatter import format_spec

EVERY = Path(__file__).with_name("every_statement.choice").read_text(encoding="utf-8")
UNFORMATTED, FORMATTED = "y~x+z #why\n", "y ~ x + z  #why\n"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("", ""),
        (EVERY, EVERY),
        ("\n\n  # a  \n\n\n\ny~-1+a : b+I( x ^ -2 )", "# a\n\ny ~ -1 + a:b + I(x^-2)\n"),
        ("choice c among '01',01,`a b`,\"a\"", "choice c among '01', 01, `a b`, \"a\"\n"),
        ("y~a\n+b+\n        c", "y ~ a\n  + b +\n  c\n"),
        ("pool x by a>b :partial ( negative )", "pool x by a > b: partial(negative)\n"),
        (
            "nests{ # why\n\nn{a,b}\n    m{\nc\n# last\n\n}}",
            "nests {  # why\n  n { a, b }\n  m {\n    c\n    # last\n  } }\n",
        ),
        ("y~x\r\n\r\nkeep x>0\r\n", "y ~ x\r\n\r\nkeep x > 0\r\n"),
    ],
    ids=range(8),
)
def test_format_spec_output(before, after):
    assert format_spec(before) == after


def test_fmt_rewrites_valid_files_and_skips_invalid(run, tmp_path):
    (tmp_path / "a.choice").write_text("y~(x\n")
    (tmp_path / "b.choice").write_text(UNFORMATTED)
    result = run("fmt", tmp_path)
    assert result.exit_code == 1 and "never closed" in result.stderr
    assert [path.read_text() for path in sorted(tmp_path.iterdir())] == ["y~(x\n", FORMATTED]


@pytest.mark.parametrize("flag", ["--check", "--diff"])
def test_check_and_diff_write_nothing(run, tmp_path, flag):
    path = tmp_path / "a.choice"
    path.write_text(UNFORMATTED)
    result = run("fmt", flag, path)
    assert (result.exit_code, path.read_text()) == (1, UNFORMATTED)
    assert (f"-{UNFORMATTED}+{FORMATTED}" if flag == "--diff" else str(path)) in result.stdout
    path.write_text(FORMATTED)
    assert run("fmt", flag, path).exit_code == 0


def test_fmt_reads_stdin(run):
    assert (
        run("fmt", "-", input=UNFORMATTED).stdout
        == run("fmt", input=UNFORMATTED).stdout
        == FORMATTED
    )
    assert run("fmt", "-", input="y ~").stdout == ""
    assert "not UTF-8" in run("fmt", "-", input=b"y ~ \xe9").stderr


def test_formatter_rejects_semantic_change(monkeypatch):
    monkeypatch.setattr(formatter._LineWriter, "render_tokens", lambda *_: "y ~ x - z  #why\n")
    with pytest.raises(choicec.SpecError, match="would change what the spec means"):
        format_spec(UNFORMATTED)
