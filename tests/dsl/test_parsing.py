import json
import os
from pathlib import Path

import jsonschema
import pytest

import choicec
from choicec.dsl import limits
from choicec.dsl.ir.printing import format_expression
from choicec.dsl.registry.statements import KEYWORDS, STATEMENTS
from choicec.dsl.syntax.formatter import get_semantic_content
from choicec.dsl.syntax.parsing import Parser

EVERY = Path(__file__).with_name("every_statement.choice").read_text(encoding="utf-8")


def get_check_codes(spec):
    return [diagnostic.code for diagnostic in choicec.check(spec, data=False)]


def test_the_sample_and_the_vocabulary_cover_every_statement():
    kinds = {statement.kind for statement in choicec.parse(EVERY).statements}
    assert kinds == set(STATEMENTS)


def test_a_spec_round_trips_through_json_and_fits_the_schema(run):
    spec = choicec.parse(EVERY)
    assert choicec.Spec.model_validate_json(spec.model_dump_json()) == spec
    schema = json.loads(run("schema").stdout)
    validator = jsonschema.Draft202012Validator(schema)
    assert validator.is_valid(json.loads(choicec.parse("y ~ log(x)\nkeep x").model_dump_json()))
    assert not validator.is_valid({"statements": [{"kind": "let"}]})


@pytest.mark.parametrize("keyword", KEYWORDS)
def test_keywords_can_name_columns(keyword):
    (equation,) = choicec.parse(f"{keyword} ~ {keyword}_x + {keyword}").statements
    assert (format_expression(equation.left), format_expression(equation.parts[0])) == (
        keyword,
        f"{keyword}_x + {keyword}",
    )


@pytest.mark.parametrize(
    ("written", "read"),
    [
        ("a+b*c^2", "a + b * c^2"),
        ("(a+b)*c", "(a + b) * c"),
        ("-(a^2)", "-a^2"),
        ("(-a)^2", "(-a)^2"),
        ("a-(b-c)", "a - (b - c)"),
        ("(a or b) and not c", "(a or b) and not c"),
        ("order or android", "order or android"),
        ("`price` + `unit price`", "price + `unit price`"),
        ("मूल्य + ราคา + e\u0301", "मूल्य + ราคา + é"),
        (r'x == "C:\new # y"', r'x == "C:\new # y"'),
    ],
)
def test_expression_is_printed_in_canonical_form(written, read):
    assert format_expression(choicec.parse(f"keep {written}").statements[0].value) == read


@pytest.mark.parametrize(
    "text",
    [
        "y ~ a +\nb",
        "y ~ a\n  + b",
        "y ~ a + # why\n\n  b",
        "y ~ (a\n+\nb\n)",
        "\ufeffy ~ a +\r\nb\r\n",
    ],
)
def test_statement_continues_across_lines(text):
    assert (
        get_semantic_content(choicec.parse(text))[0]
        == get_semantic_content(choicec.parse("y ~ a + b"))[0]
    )


def test_spans_use_one_based_character_columns():
    name = choicec.parse('# é\n  let ü = "🧀" ==\n   größe').statements[0].value.operands[1]
    assert (name.span.line, name.span.column, name.span.end_column) == (3, 4, 9)


def test_parser_recovers_after_each_invalid_statement():
    draft = Parser().parse_partial(
        "y ~ log(x\nkeep a = 1\nlet z = 2\npool x by\nprior x ~ Normal(0, 1)"
    )
    assert [diagnostic.span.line for diagnostic in draft.errors] == [1, 2, 4]
    assert [statement.kind for statement in draft.spec.statements] == ["let", "prior"]


def test_cached_statement_gets_updated_span():
    parser = Parser()
    parser.parse_partial(EVERY)
    moved = "\n# A new line.\n" + EVERY.replace("\nweights", "\n   weights")
    assert parser.parse_partial(moved).spec == choicec.parse(moved)


def test_a_long_sum_needs_no_recursion():
    assert get_check_codes(choicec.parse("y ~ " + " + ".join(f"x{n}" for n in range(2000)))) == []


@pytest.mark.parametrize(
    "text",
    [
        "#" * (limits.MAX_SPEC_CHARACTERS + 1),
        "y ~ " + "log(" * 2000 + "x" + ")" * 2000,
        "y ~ I(" + "-" * 2000 + "x)",
        "nests " + "{ a " * 500 + "}" * 500,
        "y ~ x40\n" + "\n".join(f"let x{n + 1} = x{n}" for n in reversed(range(40))),
        "y ~ (" + " + ".join(f"x{n}" for n in range(60)) + ")^60",
    ],
    ids=["size", "calls", "signs", "nests", "lets", "terms"],
)
def test_oversized_spec_reports_limit(text, tmp_path):
    (tmp_path / "big.choice").write_text(text)
    assert get_check_codes(tmp_path / "big.choice") == ["limit"]


BASE = """data "sales.csv"
let p = log(price)
allow few-levels, collinear
units ~ p + deal
pool p, deal by store: partial
prior p ~ Normal(-1, 1)
"""


@pytest.fixture
def extended(tmp_path):
    (tmp_path / "shared").mkdir()
    (tmp_path / "shared" / "base.choice").write_text(BASE)

    def load(text):
        (tmp_path / "own.choice").write_text(f'extends "shared/base.choice"\n{text}')
        return choicec.load(tmp_path / "own.choice")

    return load


def filter_statements(spec, kind):
    return [statement for statement in spec.statements if statement.kind == kind]


def test_extends_overrides_statement_with_same_target(extended):
    spec = extended("prior p ~ Normal(-2, 1)\nprior deal ~ Normal(0, 1)\nlog(units) ~ p + deal")
    priors = [format_expression(prior.distribution) for prior in filter_statements(spec, "prior")]
    assert priors == ["Normal(-2, 1)", "Normal(0, 1)"]
    assert [format_expression(equation.left) for equation in spec.equations] == ["log(units)"]
    assert get_check_codes(spec) == []


def test_drop_removes_only_named_target(extended):
    spec = extended("drop pool deal\ndrop prior p\ndrop allow few-levels")
    assert [format_expression(term) for term in filter_statements(spec, "pool")[0].terms] == ["p"]
    assert filter_statements(spec, "prior") == []
    assert spec.allowed_codes == {"collinear"}


def test_a_bases_paths_are_relative_to_the_base(extended, tmp_path):
    (tmp_path / "shared" / "sales.csv").write_text("units,price,store\n1,2,a\n")
    (diagnostic,) = choicec.check(extended("drop pool\nunits ~ p + dael"))
    assert (diagnostic.code, Path(diagnostic.span.file).name) == ("unknown-column", "own.choice")


def test_extends_depth_is_limited(tmp_path):
    for number in range(limits.MAX_NESTING + 2):
        (tmp_path / f"{number}.choice").write_text(f'extends "{number + 1}.choice"')
    assert get_check_codes(tmp_path / "0.choice") == ["limit"]


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="there are no named pipes here")
def test_extends_rejects_named_pipe(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "own.choice").write_text('extends "pipe"')
    assert get_check_codes(tmp_path / "own.choice") == ["unreadable-file"]
