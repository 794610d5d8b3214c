"""A coverage-guided fuzz of the parser, the checks and the formatter. It needs atheris:

    uv run --with atheris tests/dsl/fuzz.py -max_total_time=120

A finding is saved as crash-* in the working folder. Add it to FINDINGS in test_properties.py.
"""

import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).parent


def assert_frontend_invariants(text):
    """Assert that `text` is parsed and checked without an exception, and that formatting is
    idempotent.
    """
    from choicec.dsl.checks.static_analysis import analyze_spec
    from choicec.dsl.ir.symbol_index import find_occurrences
    from choicec.dsl.syntax.formatter import format_spec
    from choicec.dsl.syntax.parsing import Parser, parse_spec

    draft = Parser().parse_partial(text)
    # The fuzzer must not go reading files by names that it makes up.
    analysis = analyze_spec(
        draft, read_base=lambda path, _: parse_spec("y ~ x\nkeep x > 0", str(path))
    )
    for diagnostic in analysis.diagnostics:
        assert (
            diagnostic.message
            and diagnostic.hint
            and diagnostic.span.line >= 1
            and diagnostic.span.column >= 1
        )
        diagnostic.render(analysis.spec.sources)
    find_occurrences(analysis.spec)
    if not draft.errors:
        formatted = format_spec(text)
        assert format_spec(formatted) == formatted


def main():
    import atheris

    with atheris.instrument_imports(include=["choicec"]):
        assert_frontend_invariants(
            (HERE / "bad" / "warning_collider.choice").read_text(encoding="utf-8")
        )
    with tempfile.TemporaryDirectory() as directory:
        specs = [*HERE.rglob("*.choice"), *HERE.parents[1].glob("specs/**/*.choice")]
        texts = [path.read_text(encoding="utf-8") for path in specs]
        every = (HERE / "every_statement.choice").read_text(encoding="utf-8")
        for number, text in enumerate([*texts, *(f"y ~ x\n{line}" for line in every.split("\n"))]):
            Path(directory, str(number)).write_text(text, encoding="utf-8")
        arguments = [*sys.argv, "-max_len=400", "-timeout=10", directory]
        atheris.Setup(
            arguments, lambda data: assert_frontend_invariants(data.decode(errors="ignore"))
        )
        atheris.Fuzz()


if __name__ == "__main__":
    main()
