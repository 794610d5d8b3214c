"""The families of outcome, and their options.

Each regression family but `ordered` has a module of its name in
`compiler/likelihoods/regression/families`.
"""

from dataclasses import dataclass

from choicec.dsl import limits
from choicec.dsl.diagnostics import create_error, format_list, suggest_name
from choicec.dsl.ir.expressions import (
    Expression,
    get_literal_label,
    get_literal_number,
    get_series_items,
)
from choicec.dsl.ir.printing import format_expression
from choicec.dsl.ir.spec import ModelKind, Spec
from choicec.dsl.registry.functions import match_arguments


@dataclass(frozen=True)
class Family:
    models: tuple[ModelKind, ...]
    links: tuple[str, ...] = ()
    """The default comes first."""
    parameters: tuple[str, ...] = ()
    required_options: tuple[str, ...] = ()
    inverts_shares: bool = False
    """Whether each row of a market is an observation: its share, inverted to a utility."""
    has_cutpoints: bool = False
    """Whether cutpoints between the outcome's `levels` replace the intercept."""


_LEVELS_HINT = 'List each level once, lowest first: `levels = ("Low", "Medium", "High")`.'
_REGRESSION: tuple[ModelKind, ...] = ("regression",)
FAMILIES = {
    "normal": Family(_REGRESSION, ("identity", "log"), ("sigma",)),
    "student_t": Family(_REGRESSION, ("identity", "log"), ("sigma", "nu")),
    "lognormal": Family(_REGRESSION, ("log",), ("sigma",)),
    "gamma": Family(_REGRESSION, ("log",), ("alpha",)),
    "poisson": Family(_REGRESSION, ("log",)),
    "negative_binomial": Family(_REGRESSION, ("log",), ("alpha",)),
    "zero_inflated_poisson": Family(_REGRESSION, ("log",), ("zero_probability",)),
    "zero_inflated_negative_binomial": Family(_REGRESSION, ("log",), ("alpha", "zero_probability")),
    "bernoulli": Family(_REGRESSION, ("logit", "probit")),
    "binomial": Family(_REGRESSION, ("logit", "probit"), required_options=("trials",)),
    "beta": Family(_REGRESSION, ("logit",), ("concentration",)),
    "ordered": Family(_REGRESSION, ("logit", "probit"), ("cutpoint",), has_cutpoints=True),
    "multinomial": Family(("choice", "sales")),
    "quasi_multinomial": Family(("sales",), (), ("concentration",)),
    "dirichlet_multinomial": Family(("sales",), (), ("concentration",)),
    "log_share": Family(("sales",), (), ("sigma",), inverts_shares=True),
}


@dataclass(frozen=True)
class ResolvedFamily:
    name: str
    link: str
    trials: Expression | None = None
    levels: tuple[str, ...] | None = None


def resolve_family(spec: Spec) -> ResolvedFamily:
    call = spec.family
    name = call.function
    valid_names = [
        candidate for candidate, family in FAMILIES.items() if spec.kind in family.models
    ]
    if name not in valid_names:
        message = f"a {spec.kind} model has no family `{name}`"
        raise create_error("unknown-family", call, message, suggest_name(name, valid_names))
    links, required = FAMILIES[name].links, FAMILIES[name].required_options
    optional = ("link",) * bool(links) + ("levels",) * FAMILIES[name].has_cutpoints
    options = match_arguments(call, required + optional, required)
    link = get_literal_label(options["link"]) if "link" in options else (*links, "identity")[0]
    if link is None or ("link" in options and link not in links):
        message = f"the {name} family does not take this link"
        raise create_error(
            "bad-argument", options["link"], message, f"Its links: {format_list(links)}."
        )
    levels = _parse_levels(options["levels"]) if "levels" in options else None
    return ResolvedFamily(name, link, options.get("trials"), levels)


def _parse_levels(node: Expression) -> tuple[str, ...]:
    levels = []
    for item in get_series_items(node):
        is_number = get_literal_number(item) is not None
        label = format_expression(item) if is_number else get_literal_label(item)
        if label is None or label in levels:
            problem = "is listed twice" if label else "is not a label or a number"
            message = f"`{format_expression(item)}` {problem}"
            raise create_error("bad-argument", item, message, _LEVELS_HINT)
        levels.append(label)
    if not 2 <= len(levels) <= limits.MAX_ORDERED_LEVELS:
        message = f"`levels` must list from 2 to {limits.MAX_ORDERED_LEVELS} levels"
        raise create_error("bad-argument", node, message, _LEVELS_HINT)
    return tuple(levels)


def has_cutpoints(spec: Spec) -> bool:
    family = FAMILIES.get(spec.family.function)
    return family is not None and family.has_cutpoints


def inverts_shares(spec: Spec) -> bool:
    return FAMILIES[spec.family.function].inverts_shares
