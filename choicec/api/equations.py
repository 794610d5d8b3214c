"""A spec from utility equations and a dict of nests, as pymc-marketing takes them."""

import os
from collections.abc import Iterable, Mapping, Sequence

from choicec.api.specs import parse, validate_spec
from choicec.dsl import limits
from choicec.dsl.diagnostics import create_error
from choicec.dsl.ir import statements as st
from choicec.dsl.ir.expressions import get_literal_label
from choicec.dsl.ir.printing import quote_label, quote_name, quote_text
from choicec.dsl.ir.spec import Spec
from choicec.dsl.syntax.formatter import format_spec

type Nests = Mapping[str, Sequence[str] | Nests]


def from_equations(
    equations: Sequence[str],
    nests: Nests | None = None,
    *,
    choice: str = "depvar",
    data: str | os.PathLike[str] | None = None,
) -> Spec:
    """A model of wide data, with the chosen alternative in the column `choice`.

    Each equation is `"alt ~ attributes | chooser's traits"`, and the last is the reference.
    `nests` maps a nest's name to its alternatives, or to another such dict. Coefficients are shared
    by name and never by position. The spec's text is `spec.sources[0].text`.
    """
    if isinstance(equations, str):
        message = "`equations` is one string"
        raise create_error(
            "bad-argument", None, message, "Pass a list, with one for each alternative."
        )
    alternatives = dict.fromkeys(map(_parse_alternative, equations))
    lines = [f"data {quote_text(_validate_literal(os.fspath(data)))}"] if data is not None else []
    if any(mark in choice for mark in "`\r\n"):
        raise create_error("bad-argument", None, f"{choice!r} cannot name a column", "Rename it.")
    lines += [f"choice {quote_name(choice)} among {_format_labels(alternatives)}", "", *equations]
    if nests:
        lines += ["", "nests {", *_format_nests(nests, 0), "}"]
    return validate_spec(parse(format_spec("\n".join(lines))))[0]


def _parse_alternative(equation: str) -> str:
    match parse(equation).statements:
        case (st.Equation(left=left, parts=parts),) if label := get_literal_label(left):
            if len(parts) <= 2:
                return label
            # In pymc-marketing a third part lists random coefficients, and here it would not.
            message = f"`{equation}` has a third part"
            hint = "For random coefficients, write a spec with `pool price by id: partial`."
            raise create_error("bad-formula", None, message, hint)
    message = f"`{equation}` is not one alternative's equation"
    raise create_error("bad-formula", None, message, "Write `gc ~ ic_gc + oc_gc | income`.")


def _format_nests(nests: Nests, depth: int) -> list[str]:
    if depth > limits.MAX_NESTING:
        message = f"the nests are more than {limits.MAX_NESTING} deep"
        raise create_error("limit", None, message, "Flatten them.")
    lines = []
    for name, members in nests.items():
        if isinstance(members, Mapping):
            inner = _format_nests(members, depth + 1)
        else:
            inner = [_format_labels([members] if isinstance(members, str) else members)]
        # A nest with no name is pymc-marketing's way to skip a level.
        if name == "":
            lines += inner
        elif len(inner) == 1:
            lines.append(f"{_format_labels([name])} {{ {inner[0]} }}")
        else:
            lines += [f"{_format_labels([name])} {{", *inner, "}"]
    return lines


def _format_labels(labels: Iterable[object]) -> str:
    return ", ".join(quote_label(_validate_literal(str(label))) for label in labels)


def _validate_literal(text: str) -> str:
    if "\n" in text or "\r" in text or ('"' in text and "'" in text):
        message = f"{text!r} cannot be written in a spec"
        raise create_error(
            "bad-argument", None, message, "Leave out line ends, or one kind of quote."
        )
    return text
