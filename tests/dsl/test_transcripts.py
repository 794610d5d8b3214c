"""Each spec in bad/ lies beside what `choicec check --strict` says of it.

To add a case, write the spec and run these tests with UPDATE_TRANSCRIPTS=1. Then read the result.
"""

import os
import re
from pathlib import Path

import pytest

BAD = Path(__file__).with_name("bad")


@pytest.mark.parametrize("spec", sorted(BAD.glob("*.choice")), ids=lambda path: path.stem)
def test_transcript(spec, run, monkeypatch):
    monkeypatch.chdir(BAD)
    result = run("check", "--strict", spec.name)
    transcript = spec.with_suffix(".txt")
    if os.environ.get("UPDATE_TRANSCRIPTS"):
        transcript.write_text(result.output, encoding="utf-8")
    assert result.exit_code == 1
    assert result.output == transcript.read_text(encoding="utf-8")
    assert not re.search(r"\b_[A-Z]{2,}|\$END|LPAR|RPAR|__ANON|Token\(", result.output)
