"""Checks on `consumers` and `pool ... by consumer`."""

from collections.abc import Iterator

from choicec.dsl.diagnostics import Diagnostic, create_diagnostic
from choicec.dsl.ir import statements as st
from choicec.dsl.ir.expressions import Bar, Name, find_names
from choicec.dsl.ir.formulas import Term, expand_formula
from choicec.dsl.ir.spec import Spec
from choicec.dsl.registry.settings import parse_consumer_options

CONSUMER = "consumer"


def is_pooled_by_consumer(spec: Spec, pool: st.Pool) -> bool:
    """Return whether `pool` names the unobserved consumers of `spec` instead of a column."""
    names = (name.name for level in pool.hierarchy for name in level)
    return CONSUMER in names and spec.find_first(st.Consumers) is not None


def list_random_terms(spec: Spec) -> list[Term]:
    """Return the terms whose coefficients vary between consumers, in the order written."""
    terms: list[Term] = []
    for pool in spec.find_all(st.Pool):
        if is_pooled_by_consumer(spec, pool) and pool.mode.function == "partial":
            for target in pool.terms:
                is_intercept = isinstance(target, Name) and target.name == "intercept"
                terms += [Term()] if is_intercept else expand_formula(target).terms
    return terms


def check_consumers(spec: Spec) -> Iterator[Diagnostic]:
    statement = spec.find_first(st.Consumers)
    if statement is None or spec.kind != "sales":
        return
    options = parse_consumer_options(spec)
    if options.points and options.draws:
        message = "`points` and `draws` are two ways to integrate over consumers"
        yield create_diagnostic("bad-option", statement, message, "Keep one.")
    if spec.family.function != "log_share":
        message = "`consumers` needs `family log_share`, whose shares are inverted"
        yield create_diagnostic("not-supported", spec.family, message, "Remove the family.")
    if not (spec.find_first(st.MarketSize) or spec.find_first(st.Outside)):
        hint = "Add `market_size`, or name the good with `outside`."
        yield create_diagnostic(
            "not-supported", statement, "`consumers` needs an outside good", hint
        )
    if statement.path is None and not list_random_terms(spec):
        message = "no coefficient differs between the consumers"
        hint = "Add `pool price by consumer: partial`, or remove `consumers`."
        yield create_diagnostic("bad-pooling", statement, message, hint)
    for pool in (pool for pool in spec.find_all(st.Pool) if is_pooled_by_consumer(spec, pool)):
        is_alone = sum(map(len, pool.hierarchy)) == 1 and pool.along is None
        if not is_alone or pool.mode.function == "none" or pool.mode.arguments:
            message = "consumers are unobserved, and their coefficients are independent and normal"
            hint = "Write `pool TERM by consumer: partial`, with no other group or option."
            yield create_diagnostic("not-supported", pool, message, hint)
    for node in (node for equation in spec.equations for node in equation.walk()):
        if isinstance(node, Bar) and any(x.name == CONSUMER for x in find_names(node.group)):
            message = "a group term needs a column, and consumers are unobserved"
            hint = (
                "Write `pool TERM by consumer: partial`. A term that the formula lacks has mean 0."
            )
            yield create_diagnostic("not-supported", node, message, hint)
