"""`consumers`: reads the agent table, and separates the terms that read its demographics.

What the model needs of that table is learned state, so a saved fit does not need the file.
"""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import TypedDict

import numpy as np

from choicec.compiler.arrays import Ints
from choicec.compiler.data.readers import read_table
from choicec.compiler.data.rows import Rows
from choicec.compiler.data.table import Table
from choicec.compiler.data.values import is_constant_within_groups
from choicec.compiler.expressions.expression_evaluator import ExpressionEvaluator
from choicec.compiler.expressions.learned_state import LearnedState
from choicec.compiler.selection.row_selection import validate_range
from choicec.dsl import limits
from choicec.dsl.checks.consumers import list_random_terms
from choicec.dsl.diagnostics import create_error, format_list
from choicec.dsl.ir import statements as st
from choicec.dsl.ir.expressions import Expression, Name
from choicec.dsl.ir.formula_parts import FormulaPart, expand_formula_parts
from choicec.dsl.ir.formulas import Term
from choicec.dsl.ir.printing import format_term_name
from choicec.dsl.ir.spec import resolve_statement_path

_STATE_KEY = "the agent table of `consumers`"


class AgentTable(TypedDict):
    """A population is the agents that have the same labels in `keys`."""

    keys: list[str]
    """The `per` columns that the file has."""
    labels: list[list[str]]
    """By [population, key]."""
    populations: list[int]
    """By agent, as are the remaining lists."""
    weights: list[float]
    nodes: list[list[float]]
    """For each random coefficient; empty if the file has none."""
    demographics: dict[str, list[float]]
    """By the name of a factor of a term."""
    columns: list[str]
    """The columns that those factors read."""


def get_agent_table(scope: ExpressionEvaluator) -> AgentTable:
    """Without a file, there is one agent, and it has no demographics."""
    statement = scope.spec.find_first(st.Consumers)
    if statement is None or statement.path is None:
        return AgentTable(
            keys=[],
            labels=[[]],
            populations=[0],
            weights=[1.0],
            nodes=[],
            demographics={},
            columns=[],
        )
    # All `split by` groups share the state of the unfiltered rows, so the file is read once.
    shared = scope.unfiltered[0] if scope.unfiltered else scope
    return shared.state.get_or_compute(_STATE_KEY, lambda: _read_agent_table(shared, statement))


def list_learned_agent_tables(learned: Mapping[str, object]) -> list[object]:
    return [value for key, value in learned.items() if key.endswith(_STATE_KEY)]


def list_demographic_terms(scope: ExpressionEvaluator) -> list[Term]:
    names = get_agent_table(scope)["demographics"].keys()
    terms = (term for part in expand_formula_parts(scope.spec) for term in part.formula.terms)
    return [term for term in terms if names & term.key.factors]


def remove_demographic_terms(
    scope: ExpressionEvaluator, parts: list[FormulaPart]
) -> list[FormulaPart]:
    """Return `parts` with only the terms of the mean utility."""
    if not (names := get_agent_table(scope)["demographics"].keys()):
        return parts
    result = []
    for part in parts:
        terms = tuple(term for term in part.formula.terms if not names & term.key.factors)
        if terms != part.formula.terms and (part.owner is not None or part.kind != "generic"):
            message = "a consumer's demographic belongs in the first part of `utility`"
            hint = 'Multiply it by a product\'s attribute there: `income:I(brand == "A")`.'
            raise create_error("bad-formula", scope.spec.find_first(st.Consumers), message, hint)
        result.append(replace(part, formula=replace(part.formula, terms=terms)))
    return result


def _read_agent_table(scope: ExpressionEvaluator, statement: st.Consumers) -> AgentTable:
    spec = scope.spec
    table = read_table(spec, resolve_statement_path(statement), statement)
    if not 0 < len(table) <= limits.MAX_AGENT_ROWS:
        message = (
            f"{statement.path} has {len(table):,} rows, and needs 1 to {limits.MAX_AGENT_ROWS:,}"
        )
        raise create_error("limit", statement, message, "Give a sample of each market's consumers.")
    rows = Rows(table, np.arange(len(table)), np.arange(len(table)))
    agents, span = ExpressionEvaluator(spec, rows, LearnedState()), statement.span
    keys = [name for name in scope.rows.keys if table.find_column(name)]
    labels = [agents.require_labels(Name(name=name, span=span)).to_texts() for name in keys]
    index_of: dict[tuple[str, ...], int] = {}
    cells = zip(*labels, strict=True) if keys else [()] * len(table)
    populations = np.array([index_of.setdefault(cell, len(index_of)) for cell in cells])
    weights = np.ones(len(table))
    if name := table.find_column("weights") or table.find_column("weight"):
        weights = agents.require_numbers(column := Name(name=name, span=span))
        validate_range(rows, column, weights < 0, "zero or more")
        is_empty = np.bincount(populations, weights)[populations] == 0
        validate_range(rows, column, is_empty, "positive for some consumer of each market")
    factors = _find_demographic_factors(scope, agents, populations)
    # Transforms such as `scale(income)` learn from the weighted agents.
    agents = ExpressionEvaluator(spec, rows, LearnedState(), weights / weights.mean())
    return AgentTable(
        keys=keys,
        labels=[list(map(str, cell)) for cell in index_of],
        populations=populations.tolist(),
        weights=weights.tolist(),
        nodes=[
            agents.require_numbers(Name(name=name, span=span)).tolist()
            for name in _list_node_columns(table, len(list_random_terms(spec)), statement)
        ],
        demographics={format_term_name(x): agents.require_numbers(x).tolist() for x in factors},
        columns=sorted({name for factor in factors for name in spec.find_source_columns(factor)}),
    )


def _list_node_columns(table: Table, dimension: int, statement: st.Consumers) -> list[str]:
    names = [f"nodes{index}" for index in range(dimension)]
    if not any(re.fullmatch(r"nodes\d+", name, re.IGNORECASE) for name in table.names):
        return []
    if missing := [name for name in names if not table.find_column(name)]:
        message = f"{statement.path} has columns of nodes, but not {format_list(missing)}"
        hint = "Give one for each term that is pooled by consumer, from `nodes0`, or give none."
        raise create_error("unknown-column", statement, message, hint)
    return names


def _find_demographic_factors(
    scope: ExpressionEvaluator, agents: ExpressionEvaluator, populations: Ints
) -> list[Expression]:
    spec = scope.spec

    def is_demographic(name: str, factor: Expression) -> bool:
        if not (agents.rows.has_column(name) and scope.rows.has_column(name)):
            return agents.rows.has_column(name)
        codes = agents.evaluate_labels(Name(name=name)).codes
        if is_constant_within_groups(populations, int(populations.max()) + 1, codes):
            return False
        message = f"`{name}` is a column of both the data and the consumers"
        raise create_error("ambiguous-data", factor, message, "Rename one of the two.")

    terms = (term for part in expand_formula_parts(spec) for term in part.formula.terms)
    factors = []
    for factor in {format_term_name(x): x for term in terms for x in term.factors}.values():
        flags = {is_demographic(name, factor) for name in spec.find_source_columns(factor)}
        if flags == {True, False}:
            message = f"`{format_term_name(factor)}` reads both a consumer's and a product's column"
            hint = "Write it as an interaction, such as `price:I(1 / income)`."
            raise create_error("bad-formula", factor, message, hint)
        factors += [factor] * (True in flags)
    return factors
