"""Candidate specs for choices, market shares and plain regressions."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from choicec.api.starter.candidate import CandidateSpec, Driver, format_names, wrap_items
from choicec.api.starter.columns import ColumnRoles, has_word
from choicec.compiler.data.identifier_columns import has_product_name, split_words
from choicec.compiler.data.values import Labels
from choicec.compiler.predictors.price_terms import is_money_name, is_units_name
from choicec.dsl.ir.formula_parts import extract_attribute, format_column_name
from choicec.dsl.ir.printing import quote_label, quote_name, quote_text
from choicec.dsl.ir.spec import DEFAULT_PATTERN

_WIDE_COLUMN_PATTERNS = (
    DEFAULT_PATTERN,
    "{attribute}.{alternative}",
    "{alternative}_{attribute}",
    "{alternative}.{attribute}",
    "{attribute}{alternative}",
)
_CHOICE_NAME = re.compile(r"choice|chosen|choose|depvar|selected|picked", re.IGNORECASE)
_MAX_ALTERNATIVES = 50
_MAX_DRIVERS = 8
_MIN_SERIES_ROWS = 3
MAX_UNPOOLED_LEVELS = 4
"""A group with no more levels cannot inform their sd, so is pooled with `none`."""


def propose_wide_choices(roles: ColumnRoles, outcome: str | None) -> Iterator[CandidateSpec]:
    texts = [name for name in roles.complete if isinstance(roles.values[name], Labels)]
    named = filter(_CHOICE_NAME.match, roles.complete)
    for name in [outcome] if outcome else dict.fromkeys([*named, *texts]):
        labels = roles.get_labels(name).levels
        if not 2 <= len(labels) <= _MAX_ALTERNATIVES or re.search('[\r\n"]', "".join(labels)):
            continue
        for aliases in _list_alternative_names(roles, name, labels):
            yield from _propose_wide_patterns(roles, name, dict(zip(aliases, labels, strict=True)))


def _list_alternative_names(
    roles: ColumnRoles, outcome: str, labels: tuple[str, ...]
) -> Iterator[Sequence[str]]:
    """Yield what the columns may call the alternatives that `outcome` codes as `labels`."""
    yield labels
    if not _CHOICE_NAME.match(outcome):
        return
    numbers = [re.sub(r"\D", "", label) for label in labels]
    if all(numbers) and len(set(numbers)) == len(labels):
        yield numbers
    prefixes = Counter(name.partition("_")[0] for name in reversed(roles.numbers) if "_" in name)
    repeated = [prefix for prefix, column_count in prefixes.items() if column_count > 1]
    if len(repeated) == len(labels):
        yield repeated[::-1]


def _propose_wide_patterns(
    roles: ColumnRoles, outcome: str, label_by_alias: dict[str, str]
) -> Iterator[CandidateSpec]:
    among = ", ".join(
        quote_label(alias) + f" = {quote_label(label)}" * (alias != label)
        for alias, label in label_by_alias.items()
    )
    is_guessed = any(alias not in label for alias, label in label_by_alias.items())
    for pattern in _WIDE_COLUMN_PATTERNS:
        by_alias = [
            {extract_attribute(c, pattern, x) for c in roles.values} for x in label_by_alias
        ]
        if not (attributes := sorted(filter(None, set.intersection(*by_alias)))):
            continue
        availability = [x for x in attributes if has_word(x, ("av", "avail", "available"))][:1]
        lines = [
            "",
            f"# One row for each choice. {outcome} names the alternative that was chosen.",
            f"choice {quote_name(outcome)} among {among}",
            *[f"columns {quote_text(pattern)}"] * (pattern != DEFAULT_PATTERN),
            *(f"available {quote_name(attribute)}" for attribute in availability),
        ]
        columns = (format_column_name(pattern, a, x) for a in attributes for x in label_by_alias)
        yield CandidateSpec(
            lines,
            "Attributes of the alternatives. Put the chooser's own traits after a `|`.",
            "utility",
            [Driver(quote_name(name)) for name in attributes if name not in availability],
            {outcome, *columns},
            warnings=["the codes in `among` follow the order of the columns."] * is_guessed,
        )


def propose_long_choices(roles: ColumnRoles, outcome: str | None) -> Iterator[CandidateSpec]:
    for name in [outcome] if outcome else filter(_CHOICE_NAME.match, roles.complete):
        if roles.count_levels(name) != 2:
            continue
        keys = [key for key in roles.groupings if key != name]
        for key_count in (1, 2):
            for alternative in sorted(keys[:_MAX_DRIVERS], key=roles.count_levels):
                for per in roles.find_unique_keys(
                    [alternative], keys, range(key_count, key_count + 1)
                ):
                    lines = [
                        "",
                        "# One row for each choice and alternative.",
                        f"choice {quote_name(name)} of {quote_name(alternative)} per "
                        f"{format_names(per)}",
                    ]
                    yield _build_utility(roles, name, lines, {name, alternative, *per})


def propose_sales(roles: ColumnRoles, outcome: str) -> Iterator[CandidateSpec]:
    for product in filter(has_product_name, roles.ids):
        for per in roles.find_unique_keys([product], [*roles.ids, *roles.times], range(1, 3)):
            lines = [
                "",
                "# One row for each product and market. Products compete within a market.",
                f"sales {quote_name(outcome)} of {quote_name(product)} per {format_names(per)}",
            ]
            used = {outcome, product, *per}
            if not roles.is_integer(outcome):
                lines.append("family log_share")
                lines += ["market_size 1"] * bool(np.nanmax(roles.numbers[outcome]) < 1)
            candidate = _build_utility(roles, outcome, lines, used)
            yield from _add_instruments(roles, candidate)
            yield candidate


def _add_instruments(roles: ColumnRoles, candidate: CandidateSpec) -> Iterator[CandidateSpec]:
    """Yield `candidate` with a first stage, if some columns are named as instruments."""
    names = [name for name in roles.measures if has_word(name, ("instrument",))]
    if names and roles.price and roles.price in roles.complete:
        start = f"instrument {quote_name(roles.price)} ~ "
        statement = "\n".join(wrap_items(start, list(map(quote_name, names)), " +"))
        yield replace(
            candidate,
            drivers=[replace(candidate.drivers[0], definition=statement), *candidate.drivers[1:]],
            used_columns=candidate.used_columns | set(names),
        )


def propose_regressions(roles: ColumnRoles, outcome: str) -> Iterator[CandidateSpec]:
    """Yield regressions with intercepts by two id columns, by one, and by none."""
    left_side, lines = describe_outcome(roles, outcome)
    keys = [*[*filter(has_product_name, roles.ids)][:1], *roles.ids]
    keys = [key for key in dict.fromkeys(keys) if key != outcome][:2]
    for series in dict.fromkeys([tuple(keys), tuple(keys[:1]), ()]):
        if series and roles.row_count < _MIN_SERIES_ROWS * roles.count_levels(*series):
            continue
        drivers = _list_drivers(roles, outcome, {outcome, *series})
        if series and not drivers:  # Periods are then the only candidates.
            drivers = [Driver(quote_name(n), n) for n in roles.times[:1] if n in roles.numbers]
        trailing_lines = [
            "",
            "# Each series has its own level, so slopes come from changes within a series.",
            f"pool intercept by {format_names(series)}: none",
        ]
        is_pooled = roles.count_levels(*series[:1]) > MAX_UNPOOLED_LEVELS
        yield CandidateSpec(
            [*format_roles(roles, outcome), *lines],
            "A regression: the outcome is on the left, and its drivers on the right.",
            left_side,
            drivers,
            {outcome, *series},
            trailing_lines * bool(series),
            f"by {format_names(series[:1])}: partial" * is_pooled,
        )


def describe_outcome(roles: ColumnRoles, outcome: str) -> tuple[str, list[str]]:
    """Return the left side for the column `outcome`, and the statements that go with it."""
    name = quote_name(outcome)
    lines = [f"keep not missing({name})"] * (outcome not in roles.complete)
    if outcome not in roles.numbers:
        level = roles.get_labels(outcome).levels[-1]
        return f"I({name} == {quote_text(level)})", [*lines, "family bernoulli"]
    values = roles.numbers[outcome][np.isfinite(roles.numbers[outcome])]
    if np.isin(values, (0, 1)).all():
        return name, [*lines, "family bernoulli"]
    if outcome not in (*roles.quantities, roles.price) or _is_logged(outcome):
        return name, lines
    if roles.is_positive(outcome):
        return f"log({name})", lines
    if np.mean(values <= 0) < 0.01:
        return f"log({name})", ["# Under 1% of rows are left out.", *lines, f"keep {name} > 0"]
    if np.mean(values < 0) >= 0.05:
        return name, lines
    lines += [f"keep {name} >= 0"] * bool((values < 0).any())
    if roles.is_integer(outcome):
        return name, [*lines, "family negative_binomial"]
    return f"log1p({name})", lines


def format_roles(roles: ColumnRoles, outcome: str, owner: str | None = None) -> list[str]:
    if roles.price in (None, outcome):
        return []
    entries = {"price": roles.price if roles.price != "price" else None, "cost": roles.cost}
    entries["owner"] = owner
    if outcome in roles.quantities and not (is_units_name(outcome) or is_money_name(outcome)):
        entries["units"] = outcome if not has_word(outcome, ("share",)) else None
    texts = [f"{role}: {quote_name(name)}" for role, name in entries.items() if name]
    return [f"roles {{ {', '.join(texts)} }}"] * bool(texts)


def format_log_term(roles: ColumnRoles, name: str) -> str:
    is_loggable = roles.is_positive(name) and not _is_logged(name)
    return f"log({quote_name(name)})" if is_loggable else quote_name(name)


def _is_logged(name: str) -> bool:
    return bool(split_words(name) & {"log", "ln"})


def _list_drivers(roles: ColumnRoles, outcome: str, used: set[str]) -> list[Driver]:
    drivers = [
        Driver(quote_name(name), name, is_pooled=roles.is_promotion(name))
        for name in roles.list_drivers(outcome, used)
    ]
    if roles.price in roles.complete and roles.price and roles.price != outcome:
        price = Driver(format_log_term(roles, roles.price), roles.price, is_pooled=True)
        drivers.insert(0, price)
    return drivers[:_MAX_DRIVERS]


def _build_utility(
    roles: ColumnRoles, outcome: str, lines: list[str], used: set[str]
) -> CandidateSpec:
    comment = "Each alternative also gets an intercept. Add `nests` for close substitutes."
    drivers = _list_drivers(roles, outcome, used)
    return CandidateSpec([*lines, *format_roles(roles, outcome)], comment, "utility", drivers, used)
