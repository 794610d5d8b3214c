"""Checks on `prior`, `param`, `fix`, `tie` and `pool`."""

import re
from collections.abc import Iterator
from contextlib import suppress

from choicec.dsl import limits
from choicec.dsl.checks.consumers import list_random_terms
from choicec.dsl.checks.dispersion import check_dispersion_pooling
from choicec.dsl.checks.nests import list_nest_members
from choicec.dsl.diagnostics import Diagnostic, SpecError, create_diagnostic, suggest_name
from choicec.dsl.ir import statements as st
from choicec.dsl.ir.expressions import (
    Expression,
    Name,
    find_names,
    get_literal_label,
    get_literal_number,
)
from choicec.dsl.ir.formula_parts import expand_formula_parts
from choicec.dsl.ir.formulas import Term, expand_formula
from choicec.dsl.ir.nodes import Node
from choicec.dsl.ir.parameter_references import LAMBDA, parse_reference
from choicec.dsl.ir.printing import format_expression
from choicec.dsl.ir.spec import Spec
from choicec.dsl.registry.distributions import parse_prior
from choicec.dsl.registry.families import FAMILIES

POOLING_MODES = ("none", "partial", "complete")
DRIFT_MODES = ("random_walk", "ar1")
PARTIAL_OPTIONS = ("correlated", "negative", "positive")


def check_priors(spec: Spec) -> Iterator[Diagnostic]:
    for prior in spec.find_all(st.Prior):
        with suppress(SpecError):  # check_expressions reports a malformed distribution.
            is_lkj = parse_prior(prior.distribution).distribution == "LKJ"
            if is_lkj != (parse_reference(prior.target).key.role == "cor"):
                message = "`LKJ` is the prior for correlations, and the only one"
                yield create_diagnostic(
                    "bad-prior", prior, message, "Write `prior cor(group) ~ LKJ(2)`."
                )
    for param in spec.params.values():
        with suppress(SpecError):
            if parse_prior(param.distribution).distribution == "LKJ":
                message = "a param is a number, and `LKJ` is a prior for correlations"
                yield create_diagnostic("bad-prior", param, message, "Use another distribution.")


def check_constraints(spec: Spec) -> Iterator[Diagnostic]:
    for tie in spec.find_all(st.Tie):
        references = [parse_reference(target) for target in tie.targets]
        if tie.by and (tie.by.name != "depth" or list(map(str, references)) != ["lambda"]):
            message = "only `lambda` can be tied `by`, and only by `depth`"
            yield create_diagnostic("bad-constraint", tie, message, "Write `tie lambda by depth`.")
    for statement in (*spec.find_all(st.Fix), *spec.find_all(st.Tie)):
        for target in get_parameter_targets(statement):
            if parse_reference(target).key.role == "cor":
                message = "a correlation cannot be fixed or tied"
                hint = "For no correlation, write the group term with `||`."
                yield create_diagnostic("bad-constraint", target, message, hint)


def _check_drift(drift: st.Pool, along: Name) -> Iterator[Diagnostic]:
    mode = drift.mode
    if mode.function not in DRIFT_MODES:
        message = f"there is no process `{mode.function}`"
        hint = suggest_name(mode.function, DRIFT_MODES)
        yield create_diagnostic("bad-pooling", mode, message, hint)
    elif mode.arguments or [keyword.name for keyword in mode.keywords] not in ([], ["step"]):
        message = f"the only option of `{mode.function}` is `step = n`"
        hint = "Set its `sd(...)` or `rho(...)` with `prior` or `fix`."
        yield create_diagnostic("bad-pooling", mode, message, hint)
    elif mode.keywords:
        step = get_literal_number(mode.keywords[0].value) or 0
        if step % 1 or not 1 <= step <= limits.MAX_DRIFT_PERIODS:
            message = f"`step` must be a whole number from 1 to {limits.MAX_DRIFT_PERIODS:,}"
            yield create_diagnostic("bad-pooling", mode, message, "Write `step = 4`.")
    if len(drift.hierarchy) > 1:
        message = "a term drifts by one group in each `pool` line"
        hint = "Write a line for each group; their drifts add up."
        yield create_diagnostic("bad-pooling", drift.hierarchy[1][0], message, hint)
    if along.name in (column.name for level in drift.hierarchy for column in level):
        message = f"`{along.name}` is both the time column and part of the series"
        yield create_diagnostic("bad-pooling", along, message, "Remove it from `by`.")


def check_pooling(spec: Spec) -> Iterator[Diagnostic]:
    yield from check_dispersion_pooling(spec)
    for pool in spec.find_all(st.Pool):
        if pool.along:
            yield from _check_drift(pool, pool.along)
            continue
        mode = pool.mode
        options = [
            get_literal_label(argument) or format_expression(argument)
            for argument in mode.arguments
        ]
        if mode.function in DRIFT_MODES:
            message = f"`{mode.function}` needs a time column"
            hint = f"Write `pool intercept by sku along week: {mode.function}`."
            yield create_diagnostic("bad-pooling", mode, message, hint)
        elif mode.function not in POOLING_MODES:
            message = f"there is no pooling `{mode.function}`"
            yield create_diagnostic(
                "bad-pooling", mode, message, suggest_name(mode.function, POOLING_MODES)
            )
        elif mode.keywords or (options and mode.function != "partial"):
            message = "only `partial` takes options, and they have no values"
            yield create_diagnostic(
                "bad-pooling", mode, message, "Write `partial(correlated, negative)`."
            )
        elif {"negative", "positive"} <= set(options):
            message = "a coefficient cannot be both negative and positive"
            yield create_diagnostic("bad-pooling", mode, message, "Keep one sign.")
        for option in options:
            if option not in PARTIAL_OPTIONS:
                message = f"`partial` has no option `{option}`"
                yield create_diagnostic(
                    "bad-pooling", mode, message, suggest_name(option, PARTIAL_OPTIONS)
                )


def check_targets(spec: Spec) -> Iterator[Diagnostic]:
    """Report references to unknown terms or nests.

    Levels and groups are checked later, against the data.
    """
    valid_names = collect_parameter_names(spec)
    factors = {factor for names in valid_names.values() for factor in names}
    factors |= {match.group(1) for name in factors if (match := re.match(r"(\w+)\(", name))}
    nests = spec.find_first(st.Nests)
    nest_names = [
        member.label.text for member in list_nest_members(spec) if member.members is not None
    ]
    for statement in spec.statements:
        for target in get_parameter_targets(statement):
            reference = parse_reference(target)
            if reference.key == LAMBDA and reference.index and nests and not nests.by:
                if reference.index.rpartition("/")[2] not in nest_names:
                    message = f"there is no nest `{reference.index}`"
                    hint = suggest_name(reference.index, nest_names)
                    yield create_diagnostic("unknown-parameter", target, message, hint)
            elif not reference.key.factors <= factors and not spec.find_first(st.Instrument):
                name = ":".join(sorted(reference.key.factors))
                message = f"the model has no term or parameter `{name}`"
                yield create_diagnostic(
                    "unknown-parameter", target, message, suggest_name(name, valid_names)
                )


def get_parameter_targets(statement: Node) -> tuple[Expression, ...]:
    match statement:
        case st.Prior(target=target) | st.Fix(target=target):
            return (target,)
        case st.Tie(targets=targets) | st.Pool(terms=targets):
            return targets
    return ()


def collect_parameter_names(spec: Spec) -> dict[str, frozenset[str]]:
    formulas = [part.formula for part in expand_formula_parts(spec)]
    parameter_names = ["intercept", *spec.params]
    if spec.total:
        formulas.append(expand_formula(spec.total.parts[0]))
        parameter_names += ["total", "alpha", *(name.name for name in find_names(spec.total))]
    if spec.scale:
        formulas.append(expand_formula(spec.scale.parts[0]))
        parameter_names.append("scale")
    if spec.family.function in FAMILIES:
        parameter_names += FAMILIES[spec.family.function].parameters
    if spec.find_first(st.Nests):
        parameter_names += [
            "lambda",
            *["allocation"] * (spec.find_all(st.Nests)[0].mode == "overlapping"),
        ]
    if classes := spec.find_first(st.Classes):
        parameter_names += ["membership", *(name.name for name in find_names(classes))]
        formulas += [expand_formula(classes.formula)] if classes.formula else []
    formulas += [group.formula for formula in formulas for group in formula.groups]
    terms: list[Term] = [term for formula in formulas for term in formula.terms]
    terms += list_random_terms(spec)
    return {parameter_name: frozenset([parameter_name]) for parameter_name in parameter_names} | {
        t.name: t.key.factors for t in terms
    }
