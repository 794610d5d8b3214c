"""`choicec init --example` gives an installed user something to run."""

from pathlib import Path

import pytest

import choicec
from choicec.api import examples

SPECS = Path(__file__).parents[2] / "specs"


def test_every_spec_with_data_is_an_example():
    listed = {path.name for paths in examples.list_examples().values() for path in paths}
    assert {path.name for path in SPECS.rglob("*.choice")} - listed == {"orange_juice.choice"}


@pytest.mark.parametrize("name", examples.list_examples())
def test_copied_example_includes_bases_and_data(name, run, tmp_path):
    result = run("init", "--example", name, "--out", tmp_path / "new")
    copies = sorted(path for path in tmp_path.rglob("*") if path.is_file())
    assert result.exit_code == 0 and sorted(map(Path, result.stdout.splitlines())) == copies
    assert not [
        diagnostic for path in tmp_path.rglob("*.choice") for diagnostic in choicec.check(path)
    ]


def test_edited_copy_is_overwritten_only_with_force(tmp_path):
    spec, data = examples.copy_example("crackers", tmp_path)
    assert examples.copy_example("crackers", tmp_path) == [spec, data]
    spec.write_text("mine")
    data.unlink()
    with pytest.raises(choicec.SpecError, match="already exists"):
        examples.copy_example("crackers", tmp_path)
    assert spec.read_text() == "mine" and not data.exists()
    examples.copy_example("crackers", tmp_path, force=True)
    assert spec.read_bytes() == (SPECS / "crackers.choice").read_bytes()


def test_usage_errors_list_examples(run, tmp_path):
    with pytest.raises(choicec.SpecError, match=r"The examples are .*toothpaste"):
        examples.copy_example("../tests", tmp_path)
    for words in ((), ("a.csv", "--example", "crackers")):
        result = run("init", *words)
        assert result.exit_code == 2 and "toothpaste" in result.stderr
