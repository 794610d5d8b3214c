"""Contracts between the statement registry, the grammar and the IR."""

import re
from importlib.resources import files
from typing import get_args

import pytest

import choicec
from choicec.dsl.ir import statements as st
from choicec.dsl.ir.spec import ModelKind
from choicec.dsl.registry.statements import KEYWORDS, STATEMENTS
from choicec.dsl.syntax.inheritance import get_override_targets

GRAMMAR = (files("choicec.grammar") / "choice.lark").read_text(encoding="utf-8")
BASE_SPECS = {
    "regression": "y ~ x",
    "choice": "choice y among a, b\nutility ~ x",
    "sales": "sales y of product per week\nutility ~ x",
    "comparables": "comparables y of id { drivers a, b }",
}


def test_registry_keywords_equal_grammar_keywords():
    assert set(re.findall(r'"(\w+)" _OPENS', GRAMMAR)) == set(KEYWORDS)


def test_registry_nodes_equal_ir_statements():
    nodes = get_args(get_args(st.Statement)[0])
    assert set(nodes) == {definition.node for definition in STATEMENTS.values()}


@pytest.mark.parametrize("kind", STATEMENTS)
def test_usage_parses_to_registered_node(kind):
    definition = STATEMENTS[kind]
    for example in definition.usage:
        [statement] = choicec.parse(example.replace(" ...", "")).statements
        assert type(statement) is definition.node
        for keyword, key in get_override_targets(statement):
            assert (keyword, bool(key)) == (kind, definition.subject is not None)
    assert definition.conflicts_with in (None, *KEYWORDS)
    for word in " ".join([*definition.block_keywords, *definition.clauses]).split():
        assert f"_{word.upper()}.2:" in GRAMMAR or word == "depth"


@pytest.mark.parametrize("model_kind", get_args(ModelKind))
def test_check_rejects_statements_outside_their_model_kinds(model_kind):
    for kind, definition in STATEMENTS.items():
        if model_kind not in definition.model_kinds and kind not in (
            *BASE_SPECS,
            "rank",
            "best_worst",
        ):
            example = definition.usage[0].replace(" ...", "")
            spec = choicec.parse(f"{example}\n{BASE_SPECS[model_kind]}")
            diagnostics = choicec.check(spec, data=False)
            assert ("misplaced-statement", 1) in [(d.code, d.span.line) for d in diagnostics], kind
