"""Checks on `classes` and `nests overlapping`."""

from collections import Counter
from collections.abc import Iterator

from choicec.dsl import limits
from choicec.dsl.diagnostics import Diagnostic, create_diagnostic
from choicec.dsl.ir import statements as st
from choicec.dsl.ir.expressions import Bar, get_literal_number
from choicec.dsl.ir.formulas import expand_formula
from choicec.dsl.ir.nodes import Node
from choicec.dsl.ir.parameter_references import parse_reference
from choicec.dsl.ir.printing import format_expression
from choicec.dsl.ir.spec import Spec


def is_pooled_across_classes(spec: Spec, pool: st.Pool) -> bool:
    """Return whether `pool` applies to the latent classes of `spec` instead of a column."""
    names = [[name.name for name in level] for level in pool.hierarchy]
    return (
        spec.find_first(st.Classes) is not None
        and names == [["class"]]
        and pool.mode.function == "complete"
    )


def check_classes(spec: Spec) -> Iterator[Diagnostic]:
    classes = spec.find_first(st.Classes)
    if classes is None:
        return
    if get_literal_number(classes.count) not in range(2, limits.MAX_CLASSES + 1):
        message = f"the number of classes must be a whole number from 2 to {limits.MAX_CLASSES}"
        yield create_diagnostic("bad-option", classes.count, message, "Start with 2 or 3.")
    if classes.formula is not None and expand_formula(classes.formula).offsets:
        yield create_diagnostic(
            "bad-formula", classes.formula, "membership takes plain terms", "Remove the offset."
        )
    for instrument in spec.find_all(st.Instrument):
        message = "latent classes cannot be combined with an instrument"
        hint = "Fit each in a spec of its own, and compare them."
        yield create_diagnostic("not-supported", instrument, message, hint)
    for node in _find_unsupported_pooling(spec, classes):
        message = (
            f"in latent classes, only terms of the utility vary, and only by `{classes.by.name}`"
        )
        hint = f"Write `pool price by {classes.by.name}: partial`."
        yield create_diagnostic("not-supported", node, message, hint)


def _find_unsupported_pooling(spec: Spec, classes: st.Classes) -> Iterator[Node]:
    """Yield the group effects that are not integrated out together with a person's class."""
    yield from (node for node in classes.walk() if isinstance(node, Bar))
    for pool in spec.find_all(st.Pool):
        names = [name.name for level in pool.hierarchy for name in level]
        is_membership = any("membership" in parse_reference(x).key.factors for x in pool.terms)
        is_supported = names == [classes.by.name] and not is_membership
        if pool.along or (pool.mode.function == "partial" and not is_supported):
            yield pool
    for node in (node for equation in spec.find_all(st.Equation) for node in equation.walk()):
        if isinstance(node, Bar) and format_expression(node.group) != classes.by.name:
            yield node


def check_overlaps(spec: Spec) -> Iterator[Diagnostic]:
    nests = spec.find_first(st.Nests)
    if nests is None or nests.mode != "overlapping":
        return
    if nests.by or spec.family.function == "log_share":
        message = "overlapping nests need a written tree, and choices or counts"
        yield create_diagnostic(
            "bad-nest", nests, message, "Write `nests overlapping { a { x, y }, b { x, z } }`."
        )
    members = [node for node in nests.walk() if isinstance(node, st.Member)]
    membership_counts = Counter(member.label.text for member in members if member.members is None)
    for siblings in (nests.members, *(member.members for member in members if member.members)):
        labels = [member.label.text for member in siblings]
        for index, member in enumerate(siblings):
            if member.label.text in labels[:index]:
                yield create_diagnostic(
                    "bad-nest",
                    member,
                    f"`{member.label.text}` is in this nest twice",
                    "List it once.",
                )
            elif member.allocation is not None and membership_counts[member.label.text] < 2:
                message = f"`{member.label.text}` is in one nest, so all of it belongs there"
                yield create_diagnostic("bad-nest", member, message, "Remove the allocation.")
