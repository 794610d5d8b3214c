"""Checks that the statements define exactly one consistent model."""

from collections.abc import Callable, Iterator

from choicec.dsl import limits
from choicec.dsl.diagnostics import Diagnostic, SpecError, create_diagnostic, suggest_name
from choicec.dsl.ir import statements as st
from choicec.dsl.ir.expressions import Call, Map, Name
from choicec.dsl.ir.printing import format_expression
from choicec.dsl.ir.spec import Spec
from choicec.dsl.registry.codes import ERRORS, WARNINGS
from choicec.dsl.registry.families import resolve_family
from choicec.dsl.registry.settings import parse_data_options, parse_sampling_settings
from choicec.dsl.registry.statements import STATEMENTS
from choicec.dsl.syntax.inheritance import get_override_targets

ROLES = ("price", "cost", "owner", "units", "volume")


def check_duplicates(spec: Spec) -> Iterator[Diagnostic]:
    seen: dict[object, st.Statement] = {}
    for statement in spec.statements:
        definition = STATEMENTS[statement.kind]
        if definition.is_cumulative:
            continue
        for keyword, subject in get_override_targets(statement):
            canonical_keyword = definition.conflicts_with or keyword
            earlier = seen.setdefault((canonical_keyword, subject), statement)
            if earlier is not statement:
                line = f" on line {earlier.span.line}" if earlier.span else ""
                description = f"{earlier.kind} {subject}".strip()
                message = f"there is already a `{description}`{line}"
                yield create_diagnostic(
                    "duplicate-statement", statement, message, "Keep one of the two."
                )
        for options in (node for node in statement.walk() if isinstance(node, Map)):
            keys = set()
            for entry in options.entries:
                if entry.key.text in keys:
                    message = f"`{entry.key.text}` is given twice"
                    yield create_diagnostic(
                        "duplicate-statement", entry, message, "Keep one of the two."
                    )
                keys.add(entry.key.text)


def check_placement(spec: Spec) -> Iterator[Diagnostic]:
    for statement in spec.statements:
        kinds = STATEMENTS[statement.kind].model_kinds
        # `columns`, and a second statement that declares a model kind, have their own diagnostics.
        is_model_kind = statement.kind in kinds or isinstance(statement, st.Layout)
        if spec.kind not in kinds and not (is_model_kind or statement.kind == "columns"):
            description = "a formula" if statement.kind == "equation" else f"`{statement.kind}`"
            message = f"{description} does not apply to a {spec.kind} model"
            hint = (
                "Remove it. `comparables` goes with `let`, `keep`, `holdout` and `split by`."
                if spec.kind == "comparables"
                else f"It needs a {' or '.join(f'`{kind}`' for kind in kinds)} statement."
            )
            yield create_diagnostic("misplaced-statement", statement, message, hint)
    columns = spec.find_first(st.Columns)
    if columns and not spec.among:
        message = "`columns` applies only to wide data"
        hint = "It goes with `choice column among a, b`."
        yield create_diagnostic("misplaced-statement", columns, message, hint)
    elif columns and any(columns.pattern.count(x) != 1 for x in ("{attribute}", "{alternative}")):
        message = "the pattern must hold {attribute} and {alternative}, once each"
        yield create_diagnostic(
            "bad-option", columns, message, 'Write "{alternative}.{attribute}".'
        )
    outside = spec.find_first(st.MarketSize) or spec.find_first(st.Outside)
    if spec.find_first(st.MarketSize) and spec.find_first(st.Outside):
        message = "`market_size` and `outside` both give the outside good"
        yield create_diagnostic(
            "duplicate-statement", spec.find_first(st.Outside), message, "Keep one."
        )
    if spec.total and (spec.kind == "choice" or outside or spec.family.function == "log_share"):
        message = "`total` needs a sales model of counts with no outside good"
        hint = "Model category growth by `total` or by `market_size`, not both."
        yield create_diagnostic("misplaced-statement", spec.total, message, hint)
    nests = spec.find_first(st.Nests)
    if nests and spec.family.function == "log_share" and not spec.find_first(st.Instrument):
        message = "with `log_share`, nests put each product's own share on the right side"
        hint = "Add `instrument price ~ z1 + z2`; it covers the within-nest shares too."
        yield create_diagnostic("bad-instrument", nests, message, hint)


def check_equations(spec: Spec) -> Iterator[Diagnostic]:
    equations, layout, total = spec.equations, spec.layout, spec.total
    if not equations and not spec.find_first(st.Comparables):
        example = "utility ~ price" if spec.layout else "y ~ x"
        yield create_diagnostic(
            "no-model", None, "the spec has no formula", f"Add one: `{example}`."
        )
    totals = [e for e in equations if total and format_expression(e.left) == "total"]
    for extra in totals if spec.layout else equations[1:]:
        message = f"`{format_expression(extra.left)}` is a second formula, and the model takes one"
        hint = "Keep one. Equations for alternatives need a `choice` or `sales` statement."
        yield create_diagnostic("duplicate-statement", extra, message, hint)
    for equation in spec.find_all(st.Equation):
        is_utility = layout is not None and equation is not total and equation is not spec.scale
        if len(equation.parts) > (3 if is_utility else 1):
            hint = (
                "A utility is `generic | chooser | specific`."
                if is_utility
                else "Put a group term in brackets, `(1 | group)`; a utility needs `choice`."
            )
            yield create_diagnostic("bad-formula", equation.parts[-1], "one `|` too many", hint)
        if is_utility and isinstance(equation.left, Call):
            message = "the left side must be `utility`, an alternative or a nest"
            yield create_diagnostic("bad-formula", equation.left, message, "Write `utility ~ ...`.")


def check_options(spec: Spec) -> Iterator[Diagnostic]:
    has_family = spec.kind != "comparables"
    readers: list[Callable[[Spec], object]] = [parse_sampling_settings, parse_data_options]
    for read in [*readers, resolve_family] if has_family else readers:
        try:
            read(spec)
        except SpecError as error:
            yield from error.diagnostics
    if (cluster := spec.find_first(st.Cluster)) and len(
        cluster.columns
    ) > limits.MAX_CLUSTER_COLUMNS:
        message = f"`cluster by` takes at most {limits.MAX_CLUSTER_COLUMNS} columns"
        hint = "Leave out any column whose levels lie within another's."
        yield create_diagnostic("limit", cluster, message, hint)
    for entry in (entry for roles in spec.find_all(st.Roles) for entry in roles.options.entries):
        role = entry.key.text
        if role not in ROLES:
            message = f"there is no role `{role}`"
            yield create_diagnostic("bad-option", entry.key, message, suggest_name(role, ROLES))
        elif role != "volume" and not isinstance(entry.value, Name):
            message = "a role names one column"
            yield create_diagnostic(
                "bad-option", entry.value, message, "Define it with `let` first."
            )


def check_allowed_codes(spec: Spec) -> Iterator[Diagnostic]:
    for code in (code for allow in spec.find_all(st.Allow) for code in allow.codes):
        if code.text in ERRORS:
            message = f"`{code.text}` is an error, and only warnings can be allowed"
            yield create_diagnostic("unknown-code", code, message, "Remove it, and mend the error.")
        elif code.text not in WARNINGS:
            message = f"there is no warning `{code.text}`"
            yield create_diagnostic(
                "unknown-code", code, message, suggest_name(code.text, WARNINGS)
            )
