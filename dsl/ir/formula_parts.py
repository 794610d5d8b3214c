"""Expands a spec's equations into parts, replacing alternative-specific column names with
attribute names.
"""

import re
from collections.abc import Container
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

from choicec.dsl.ir.expressions import rename_variables
from choicec.dsl.ir.formulas import Formula, expand_formula
from choicec.dsl.ir.spec import Spec, get_equation_owner

PartKind = Literal["generic", "chooser", "specific"]
_KINDS: tuple[PartKind, ...] = ("generic", "chooser", "specific")


@dataclass(frozen=True)
class FormulaPart:
    formula: Formula
    kind: PartKind
    owner: str | None
    """The alternative or nest whose equation this is; None for `utility` or a regression."""
    attributes: frozenset[str] = frozenset()
    """The names that were shortened, such as `ic` from `ic_gc`."""


def format_column_name(pattern: str, attribute: str, alternative: str) -> str:
    before, _, after = pattern.partition("{attribute}")
    return (
        before.replace("{alternative}", alternative)
        + attribute
        + after.replace("{alternative}", alternative)
    )


def extract_attribute(column: str, pattern: str, alternative: str) -> str | None:
    before, after = format_column_name(pattern, "\0", alternative).split("\0", 1)
    match = re.fullmatch(f"{re.escape(before)}(.+){re.escape(after)}", column, re.IGNORECASE)
    return match.group(1) if match else None


def expand_formula_parts(spec: Spec) -> list[FormulaPart]:
    parts = []
    among = {label.casefold() for label in spec.among}
    has_owners, to_attribute = (
        spec.layout is not None,
        partial(_to_attribute_name, spec.pattern, spec.params),
    )
    for equation in spec.equations:
        owner = get_equation_owner(equation) if has_owners else None
        for kind, expression in zip(_KINDS, equation.parts, strict=False):
            attributes: set[str] = set()
            formula = expression
            if owner is not None and owner.casefold() in among:
                formula = rename_variables(expression, partial(to_attribute, owner, attributes))
            expanded = expand_formula(formula)
            if spec.is_unlabelled:  # An intercept would belong to an arbitrary position.
                expanded = _remove_intercepts(expanded)
            parts.append(FormulaPart(expanded, kind, owner, frozenset(attributes)))
    return parts


def _remove_intercepts(formula: Formula) -> Formula:
    groups = (replace(group, formula=_remove_intercepts(group.formula)) for group in formula.groups)
    return replace(formula, intercept=False, groups=tuple(groups))


def has_intercepts(parts: list[FormulaPart]) -> bool:
    return all(part.formula.intercept for part in parts if part.kind != "specific")


def _to_attribute_name(
    pattern: str, params: Container[str], alternative: str, attributes: set[str], name: str
) -> str:
    attribute = extract_attribute(name, pattern, alternative)
    if attribute is None or name in params:
        return name
    attributes.add(attribute)
    return attribute
