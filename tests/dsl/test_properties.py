"""Property tests: no input raises an exception, and formatting changes only whitespace."""

import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as some

import choicec
from choicec.dsl.ir.printing import format_expression
from choicec.dsl.registry.keywords import CLAUSES
from choicec.dsl.registry.statements import KEYWORDS
from choicec.dsl.syntax.formatter import format_spec, get_semantic_content
from tests.dsl.fuzz import assert_frontend_invariants

EVERY = Path(__file__).with_name("every_statement.choice").read_text(encoding="utf-8")
TOKENS = re.findall(r'#.*|"[^"\n]*"|`[^`]*`|[\w.]+|\s+|.', EVERY)
WORDS = [*KEYWORDS, *CLAUSES, *sorted(set(TOKENS)), "\n", "\r\n", "é", "価", "🧀", "\x0c", "\0"]
FINDINGS = ['extends "a\0b"']

names = some.sampled_from(["x", "price", "a.b", "größe", "`unit price`", "sales", "in", "by"])
atoms = names | some.sampled_from(["0", "01", "2.50", "1e-3", '"a # b"', "'it\"s'"])
gaps = some.sampled_from(["", " ", "  \t", "\n", "\n\n   ", " # why\n", "\n# own line\n "])
operators = some.sampled_from([*"+-*/^:<", "==", " and ", " or "])


def _build_format_strategy(form, *parts):
    return some.tuples(*parts).map(lambda filled: form.format(*filled))


expressions = some.recursive(
    atoms,
    lambda inner: some.one_of(
        _build_format_strategy("({}{}{}{}{}{})", gaps, inner, gaps, operators, gaps, inner),
        _build_format_strategy("log({}{},{}by ={}){}", gaps, inner, gaps, inner, some.just("")),
        _build_format_strategy("(-{}{})", gaps, inner),
        _build_format_strategy("{{{}a:{},{}'b c' :{}{}}}", gaps, inner, gaps, inner, gaps),
        _build_format_strategy("({}|{}{})", inner, gaps, names),
        _build_format_strategy("({} in ({},{}))", inner, atoms, atoms),
    ),
    max_leaves=6,
)
statements = some.one_of(
    _build_format_strategy("let {}={}{}", names, gaps, expressions),
    _build_format_strategy("y~{}{}+{}", expressions, gaps, expressions),
    _build_format_strategy(
        "scenario s{{{}x*={} for a ,{}b\nremove c{}}}", gaps, expressions, gaps, gaps
    ),
    _build_format_strategy("nests{{{}n{{a,{}'b'}}\n\n\nc{}}}", gaps, gaps, gaps),
)


@settings(max_examples=200)
@given(some.text() | some.lists(some.sampled_from(WORDS), max_size=25).map(" ".join))
def test_any_text_is_parsed_and_checked_without_a_crash(text):
    assert_frontend_invariants(text)


@given(some.lists(some.tuples(some.integers(0, len(TOKENS) - 1), some.sampled_from(["", *WORDS]))))
def test_check_does_not_raise_on_mutated_spec(damage):
    tokens = list(TOKENS)
    for position, word in damage:
        tokens[position] = word
    assert_frontend_invariants("".join(tokens))


@pytest.mark.parametrize("text", FINDINGS)
def test_check_does_not_raise_on_fuzzer_regressions(text):
    assert_frontend_invariants(text)


@settings(max_examples=150)
@given(some.lists(statements, max_size=4).map("\n".join))
def test_format_then_parse_is_the_identity(text):
    formatted = format_spec(text)
    assert get_semantic_content(choicec.parse(formatted)) == get_semantic_content(
        choicec.parse(text)
    )
    assert "".join(formatted.split()) == "".join(text.split())
    assert format_spec(formatted) == formatted


@given(expressions.filter(lambda text: "{" not in text))
def test_term_name_round_trips(text):
    name = format_expression(choicec.parse(f"keep {text}").statements[0].value)
    assert format_expression(choicec.parse(f"keep {name}").statements[0].value) == name
