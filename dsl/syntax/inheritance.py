"""Resolves `extends` and `drop`, merging a chain of files into one spec."""

from collections.abc import Callable, Iterable
from itertools import compress
from pathlib import Path

from choicec.dsl import limits
from choicec.dsl.diagnostics import SpecError, create_error, suggest_name
from choicec.dsl.ir import statements as st
from choicec.dsl.ir.expressions import Expression
from choicec.dsl.ir.spec import Spec, resolve_statement_path
from choicec.dsl.registry.statement_definition import format_subject
from choicec.dsl.registry.statements import STATEMENTS
from choicec.dsl.syntax.parsing import parse_file

SpecReader = Callable[[Path, st.Extends], Spec]
Target = tuple[str, str]
"""A statement's keyword and subject. The subject is empty for a single-use statement."""
_DRIFT_SUFFIX = " along time"
"""A term's drift is a subject of its own, so that adding it keeps the term's other pooling."""


def get_override_targets(statement: st.Statement) -> list[Target]:
    subject = STATEMENTS[statement.kind].subject
    keys = subject.list_keys(statement) if subject else [""]
    is_drift = isinstance(statement, st.Pool) and statement.along is not None
    return [(statement.kind, key + _DRIFT_SUFFIX * is_drift) for key in keys]


def flatten_spec(
    spec: Spec, visited: tuple[Path, ...] = (), read_base: SpecReader = parse_file
) -> Spec:
    """Return `spec` with its bases merged in, and its `extends` and `drop` statements removed."""
    try:
        return _merge_base(spec, visited, read_base)
    except SpecError as error:
        error.sources = [*spec.sources, *error.sources]
        raise


def _merge_base(spec: Spec, visited: tuple[Path, ...], read_base: SpecReader) -> Spec:
    extends, drops = spec.find_all(st.Extends), spec.find_all(st.Drop)
    if not extends:
        if drops:
            message = "`drop` removes a statement of a base spec, and there is no `extends`"
            raise create_error("unknown-target", drops[0], message, "Use `keep` to leave out rows.")
        return spec
    if len(extends) > 1:
        hint = "Let the first base extend the second."
        raise create_error("duplicate-statement", extends[1], "a spec extends only one other", hint)
    base = _load_base(extends[0], visited, read_base)
    overrides = [s for s in spec.statements if not isinstance(s, st.Extends | st.Drop)]
    removed = {target for statement in overrides for target in get_override_targets(statement)}
    inherited = [
        target for statement in base.statements for target in get_override_targets(statement)
    ]
    for drop in drops:
        removed.update(_resolve_drop_targets(drop, inherited))
    if spec.layout is None and base.layout is None and spec.find_all(st.Equation):
        # A regression has one formula, so a new response replaces the old one.
        removed.update(target for target in inherited if target[0] == "equation")
    retained = (_remove_targets(statement, removed) for statement in base.statements)
    return Spec(
        statements=(*(statement for statement in retained if statement), *overrides),
        comments=spec.comments + base.comments,
        sources=spec.sources + base.sources,
    )


def _load_base(extends: st.Extends, visited: tuple[Path, ...], read_base: SpecReader) -> Spec:
    base = read_base(resolve_statement_path(extends), extends)
    path = resolve_statement_path(extends).resolve()
    if path in visited:
        message = f"{extends.path} ends up extending itself"
        raise create_error("cycle", extends, message, "Remove one `extends` from the loop.")
    if len(visited) >= limits.MAX_NESTING:
        message = f"more than {limits.MAX_NESTING} specs extend one another"
        raise create_error("limit", extends, message, "Merge some of them.")
    return flatten_spec(base, (*visited, path), read_base)


def _create_target(keyword: str, subject: Expression) -> Target:
    """`keyword` is as typed after `drop`, so it may name no statement."""
    rule = STATEMENTS[keyword].subject if keyword in STATEMENTS else None
    return keyword, rule.format_key(subject) if rule else format_subject(subject)


def _resolve_drop_targets(drop: st.Drop, inherited: list[Target]) -> Iterable[Target]:
    keyword = drop.keyword.text
    if drop.targets and (keyword, "") not in inherited:
        requested = []
        for target in (_create_target(keyword, subject) for subject in drop.targets):
            variants = (target, (keyword, target[1] + _DRIFT_SUFFIX))
            requested += [variant for variant in variants if variant in inherited] or [target]
    else:
        requested = [target for target in inherited if target[0] == keyword] or [
            ("equation", keyword)
        ]
    for target in requested:
        if target not in inherited:
            valid_names = [_format_target(target) for target in inherited]
            message = f"the base spec has no `{_format_target(target)}` to drop"
            raise create_error(
                "unknown-target", drop, message, suggest_name(_format_target(target), valid_names)
            )
    return requested


def _format_target(target: Target) -> str:
    return " ".join(target).removeprefix("equation ").strip()


def _remove_targets(statement: st.Statement, removed: set[Target]) -> st.Statement | None:
    keep_mask = [target not in removed for target in get_override_targets(statement)]
    subject = STATEMENTS[statement.kind].subject
    if subject and subject.is_divisible and any(keep_mask):
        retained = tuple(compress(getattr(statement, subject.field), keep_mask))
        return statement.model_copy(update={subject.field: retained})
    return statement if all(keep_mask) else None
