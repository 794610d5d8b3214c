"""Checks on a `comparables` block, and on the other statements of its spec."""

import math
from collections.abc import Iterator

from choicec.dsl.checks.expressions import check_expressions
from choicec.dsl.diagnostics import Diagnostic, SpecError, create_diagnostic
from choicec.dsl.ir import comparables_rules
from choicec.dsl.ir import statements as st
from choicec.dsl.ir.comparables_rules import (
    ComparablesRules,
    get_rule_number,
    parse_comparables_rules,
    parse_learner_settings,
)
from choicec.dsl.ir.nodes import Node
from choicec.dsl.ir.spec import Spec


def check_comparables(spec: Spec) -> Iterator[Diagnostic]:
    block = spec.find_first(st.Comparables)
    if block is None:
        return
    if spec.layout:
        message = f"`comparables` and `{spec.layout.kind}` are two kinds of model"
        yield create_diagnostic(
            "misplaced-statement", block, message, "Give each a file of its own."
        )
        return
    yield from _check_sample_options(spec)
    yield from _check_duplicate_rules(block)
    yield from _check_values(block)
    rules = parse_comparables_rules(spec)
    yield from _check_drivers(rules)
    yield from _check_target_leakage(spec, rules)
    conditions = [st.Keep(value=rule.where) for rule in block.rules if rule.where]
    yield from check_expressions(Spec(statements=tuple(conditions)))


def _check_sample_options(spec: Spec) -> Iterator[Diagnostic]:
    for statement in spec.find_all(st.Sample):
        for entry in statement.options.entries:
            if entry.key.text != "seed":
                message = f"`{entry.key.text}` does not apply to a comparables model"
                hint = "Nothing is sampled here, so `sample` takes only `seed`."
                yield create_diagnostic("misplaced-statement", entry, message, hint)


def _check_duplicate_rules(block: st.Comparables) -> Iterator[Diagnostic]:
    seen: set[tuple[object, ...]] = set()
    for index, rule in enumerate(block.rules):
        is_independent = rule.kind == "match" or rule.where is not None
        entries: list[tuple[Node, str]] = [
            (c, f"`{c.name}` in `{rule.kind}`") for c in rule.columns
        ]
        for node, description in entries or [(rule, f"`{rule.kind}`")]:
            key = description, index if is_independent else None
            if key in seen:
                message = f"{description} is given twice"
                yield create_diagnostic(
                    "duplicate-statement", node, message, "Keep one of the two."
                )
            seen.add(key)


def _check_values(block: st.Comparables) -> Iterator[Diagnostic]:
    for rule in block.rules:
        if rule.kind == "match" and not 0 <= get_rule_number(rule) <= 1:
            message = f"`match` takes a fraction, and {get_rule_number(rule):g} is more than 1"
            hint = "For two columns out of four, write `match 0.5 of a, b, c, d`."
            yield create_diagnostic("bad-comparables", rule.value, message, hint)
        elif rule.kind == "top":
            top = get_rule_number(rule)
            if not (top.is_integer() and 1 <= top <= comparables_rules.MAX_PEERS):
                hint = f"Give a whole number from 1 to {comparables_rules.MAX_PEERS:,}."
                yield create_diagnostic(
                    "bad-comparables", rule.value, f"`top` cannot be {top:g}", hint
                )
        elif rule.kind == "learner":
            try:
                parse_learner_settings(rule)
            except SpecError as error:
                yield from error.diagnostics


def _check_drivers(rules: ComparablesRules) -> Iterator[Diagnostic]:
    if len(rules.drivers) == len(rules.adjusted):
        message = (
            "every driver is in `adjust`, so nothing is left to find peers by"
            if rules.drivers
            else "the block has no `drivers`"
        )
        hint = "List the columns that may explain price: `drivers country, segment`."
        yield create_diagnostic("bad-comparables", rules.block, message, hint)
    if len(rules.drivers) > comparables_rules.MAX_DRIVERS:
        message = f"there are {len(rules.drivers)} drivers, and the limit is "
        message += str(comparables_rules.MAX_DRIVERS)
        yield create_diagnostic("limit", rules.block, message, "Leave out the weakest.")
    combination_count = math.prod(
        math.comb(len(m.columns), m.required_count) for m in rules.matches if m.fraction <= 1
    )
    if combination_count > comparables_rules.MAX_MATCH_COMBINATIONS:
        message = f"`match` can be met in more than {comparables_rules.MAX_MATCH_COMBINATIONS} ways"
        hint = "List fewer columns: any fraction of ten is within the limit."
        yield create_diagnostic("limit", rules.matches[0].columns[0], message, hint)


def _check_target_leakage(spec: Spec, rules: ComparablesRules) -> Iterator[Diagnostic]:
    price, identifier = rules.block.price.name, rules.block.identifier.name
    if price == identifier:
        message = f"`{price}` cannot be both the price and the contract's name"
        hint = "Write `comparables price of contract_id`."
        yield create_diagnostic("bad-comparables", rules.block.identifier, message, hint)
    for name, column in (rules.keys | rules.drivers).items():
        if price in spec.find_source_variables([column], with_keywords=True):
            verb = "is" if name == price else "is computed from"
            message = f"`{name}` {verb} the price, so it would pick peers that pay the same"
            yield create_diagnostic(
                "bad-comparables", column, message, "Leave it out of the block."
            )
        elif name == identifier:
            message = f"`{name}` names each contract, so no two contracts share it"
            yield create_diagnostic(
                "bad-comparables", column, message, "Leave it out of the block."
            )
