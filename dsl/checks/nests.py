"""Checks on alternatives and the written nest tree."""

from collections.abc import Iterator, Sequence

from choicec.dsl.diagnostics import Diagnostic, create_diagnostic, format_list, suggest_name
from choicec.dsl.ir import statements as st
from choicec.dsl.ir.expressions import Label, Map
from choicec.dsl.ir.nodes import Node
from choicec.dsl.ir.spec import Spec, get_equation_owner


def list_nest_members(spec: Spec) -> list[st.Member]:
    nests = spec.find_first(st.Nests)
    return [node for node in nests.walk() if isinstance(node, st.Member)] if nests else []


def get_outside_label(spec: Spec) -> str | None:
    outside = spec.find_first(st.Outside)
    return outside.label.text if outside else "outside" if spec.find_first(st.MarketSize) else None


def check_tree(spec: Spec) -> Iterator[Diagnostic]:
    nests = spec.find_first(st.Nests)
    if nests is None:
        return
    overlapping = nests.mode == "overlapping"
    seen: dict[str, st.Member] = {}
    outside = get_outside_label(spec)
    for member in list_nest_members(spec):
        label = member.label.text
        earlier = seen.setdefault(label, member)
        is_shared = overlapping and member.members is None and earlier.members is None
        if earlier is not member and not (is_shared or _is_same_name_singleton(earlier, member)):
            if member.members is None and earlier.members is None:
                message, hint = f"`{label}` is listed twice", "Put each alternative in one nest."
            else:
                message, hint = f"`{label}` names two things", "Give each nest a name of its own."
            yield create_diagnostic("bad-nest", member.label, message, hint)
        if member.members == ():
            message = f"the nest `{label}` is empty"
            yield create_diagnostic(
                "bad-nest", member, message, "List its alternatives, or remove it."
            )
        if member.allocation is not None and not overlapping:
            message = "an allocation needs `nests overlapping`"
            yield create_diagnostic("bad-nest", member, message, f"Write just `{label}`.")
        for child in member.members or ():
            is_outside = child.label.text == outside and child.members is None
            if is_outside and len(member.members or ()) > 1:
                message = f"the outside good `{outside}` sits under the root"
                yield create_diagnostic("bad-nest", child, message, "Take it out of the nest.")


def check_labels(spec: Spec) -> Iterator[Diagnostic]:
    reference, outside = spec.find_first(st.Reference), get_outside_label(spec)
    if reference and outside and reference.label.text != outside:
        message = f"the outside good `{outside}` has utility 0, so it is already the reference"
        yield create_diagnostic("misplaced-statement", reference, message, "Remove this line.")
    choice = spec.find_first(st.Choice)
    if choice is None or not choice.among:
        return
    if len(choice.among) < 2:
        message = "a choice needs at least two alternatives"
        yield create_diagnostic("bad-choice", choice, message, "List them all after `among`.")
    for labels in ([a.label for a in choice.among], [a.code or a.label for a in choice.among]):
        seen = set()
        for label in labels:
            if label.text in seen:
                message = f"`{label.text}` is listed twice"
                yield create_diagnostic("bad-choice", label, message, "List each alternative once.")
            seen.add(label.text)
    yield from check_alternatives(spec, spec.among)


def check_alternatives(spec: Spec, alternatives: Sequence[str]) -> Iterator[Diagnostic]:
    """Check that every label in `spec` is a nest or one of `alternatives`, and that every
    alternative is in the nest tree.
    """
    members, nests = list_nest_members(spec), spec.find_first(st.Nests)
    leaves = [member.label for member in members if member.members is None]
    nest_names = [member.label.text for member in members if member.members is not None]
    used: list[Label] = [*leaves, *(outside.label for outside in spec.find_all(st.Outside))]
    used += [r.label for r in spec.find_all(st.Reference) if not r.sums_to_zero]
    valid_labels = {label.casefold() for label in alternatives}
    for label in used:
        if label.text.casefold() not in valid_labels:
            yield _create_unknown_label_diagnostic(label.text, label, "alternative", alternatives)
    if nests is None or not nests.by:
        valid_labels |= {name.casefold() for name in nest_names}
        for text, node in _iter_owner_labels(spec):
            if text.casefold() not in valid_labels:
                yield _create_unknown_label_diagnostic(
                    text, node, "alternative or nest", [*alternatives, *nest_names]
                )
    listed_labels = {label.text.casefold() for label in leaves} | {
        (get_outside_label(spec) or "").casefold()
    }
    unlisted = [label for label in alternatives if label.casefold() not in listed_labels]
    if nests and not nests.by and unlisted:
        message = f"no nest lists {format_list(unlisted)}"
        hint = "An unlisted alternative sits under the root. List it there to say so."
        yield create_diagnostic("unlisted-alternative", nests, message, hint)


def _iter_owner_labels(spec: Spec) -> Iterator[tuple[str, Node]]:
    for equation in spec.equations:
        if (owner := get_equation_owner(equation)) is not None:
            yield owner, equation.left
    for statement in spec.statements:
        if (
            statement.kind in ("let", "available", "equation", "keep", "holdout")
            or statement is spec.weights
        ):
            maps = (node for node in statement.walk() if isinstance(node, Map))
            keys = (entry.key for map_node in maps for entry in map_node.entries)
            yield from ((key.text, key) for key in keys if key.text != "else" or key.quoted)


def _create_unknown_label_diagnostic(
    text: str, node: Node, label_kind: str, valid_labels: Sequence[str]
) -> Diagnostic:
    hint = suggest_name(
        text, [*valid_labels, "utility"] if not isinstance(node, Label) else valid_labels
    )
    return create_diagnostic("unknown-label", node, f"there is no {label_kind} `{text}`", hint)


def _is_same_name_singleton(nest: st.Member, member: st.Member) -> bool:
    """Return whether `member` is the only member of `nest`.

    `private { private }` is valid, because the two are equivalent.
    """
    return nest.members == (member,)
