"""Generates a starter spec for a table: proposes candidates from its columns, and validates them by
compiling.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from choicec.api.model import compile
from choicec.api.specs import parse
from choicec.api.starter import layouts
from choicec.api.starter.candidate import CandidateSpec, Driver
from choicec.api.starter.columns import ColumnRoles
from choicec.api.starter.scanner import propose_scanner_specs
from choicec.api.starter.surveys import propose_survey_specs
from choicec.compiler.data.readers import read_table
from choicec.compiler.data.table import Table
from choicec.dsl.diagnostics import SpecError, create_error, format_list, suggest_name
from choicec.dsl.ir.printing import quote_text
from choicec.dsl.ir.spec import Spec

_TITLE = "# A starter spec, guessed from the columns. Check each line."
_MAX_OUTCOMES = 10
_MAX_CANDIDATES = 20
"""Of one kind of layout."""
_MAX_LISTED_COLUMNS = 8
_TOLERATED_CODES = frozenset({"never-chosen", "merged-labels", "no-model"})


@dataclass(frozen=True)
class StarterSpec:
    text: str
    warnings: list[str]
    """The guesses that the columns support only weakly. `text` has them as comments."""


def generate_starter_spec(
    path: Path, output_directory: Path, outcome: str | None = None
) -> StarterSpec:
    """Return a spec for the data at `path` that passes `check` when saved in `output_directory`.

    It explains the column `outcome`, which is inferred if None.
    """
    table = read_table(Spec(), path)
    if not len(table):
        raise create_error(
            "no-data", None, f"{path} has no rows", "It needs a header and rows below it."
        )
    roles = ColumnRoles(table)
    outcome = None if outcome is None else _resolve_outcome(table, roles, outcome)
    location = Path(os.path.relpath(path.resolve(), output_directory.resolve())).as_posix()
    data_statement = f"data {quote_text(location)}"
    for lines in propose_survey_specs(roles.values) if outcome is None else ():
        text = "\n".join([_TITLE, data_statement, *lines, ""])
        with suppress(SpecError):
            compile(parse(text), table)
            return StarterSpec(text, [])
    fallback = None
    for name, candidate in _propose_candidates(roles, outcome):
        header = [
            _TITLE,
            *(f"# Unsure: {warning}" for warning in candidate.warnings),
            data_statement,
        ]
        if (drivers := _select_drivers(candidate, table)) is None:
            continue
        footer = _describe_unused_columns(roles, table, name, candidate, drivers)
        text = "\n".join([*header, *candidate.render(drivers), *footer, ""])
        spec = StarterSpec(text, candidate.warnings)
        if candidate.drivers[:1] == drivers[:1] or (drivers and candidate.left_side == "utility"):
            return spec
        fallback = fallback or spec
    if fallback:
        return fallback
    subject = f"`{outcome}` cannot" if outcome else f"no column of {path} can"
    hint = "A model needs a choice, a column with two values, or a number that varies."
    raise create_error("no-data", None, f"{subject} serve as an outcome", hint)


def _resolve_outcome(table: Table, roles: ColumnRoles, name: str) -> str:
    if (column := table.find_column(name)) not in roles.values:
        message = f"`--outcome` names `{name}`, which is not a readable column of the data"
        raise create_error("unknown-column", None, message, suggest_name(name, roles.values))
    return str(column)


def _propose_candidates(
    roles: ColumnRoles, outcome: str | None
) -> Iterator[tuple[str, CandidateSpec]]:
    """Yield each candidate after its outcome, or after "" for a choice, the most likely first."""
    for propose in (layouts.propose_wide_choices, layouts.propose_long_choices):
        yield from (("", each) for each in islice(propose(roles, outcome), _MAX_CANDIDATES))
    outcomes = [(outcome, True)] if outcome else islice(roles.rank_outcomes(), _MAX_OUTCOMES)
    for name, is_certain in outcomes:
        if name not in roles.numbers and roles.count_levels(name) != 2:
            continue
        warnings = [f"the outcome may not be `{name}`. Name it with `--outcome`."] * (
            not is_certain
        )
        proposers = [propose_scanner_specs, layouts.propose_sales] * (
            name in roles.quantities or (name == outcome and name in roles.numbers)
        )
        for propose_for_outcome in (*proposers, layouts.propose_regressions):
            for candidate in islice(propose_for_outcome(roles, name), _MAX_CANDIDATES):
                yield name, replace(candidate, warnings=warnings + candidate.warnings)


def _select_drivers(candidate: CandidateSpec, table: Table) -> list[Driver] | None:
    """Return the drivers of `candidate` that bind to `table` together with no diagnostic, or None
    if it fails without any.
    """

    def is_valid(drivers: Sequence[Driver]) -> bool:
        try:
            diagnostics = compile(parse("\n".join(candidate.render(drivers))), table).diagnostics
        except SpecError as failure:
            diagnostics = failure.diagnostics
        tolerated = _TOLERATED_CODES if drivers else _TOLERATED_CODES | {"unused-definition"}
        return all(diagnostic.code in tolerated for diagnostic in diagnostics)

    if is_valid(candidate.drivers):
        return candidate.drivers
    if not is_valid([]):
        return None
    accepted: list[Driver] = []
    for driver in candidate.drivers:
        accepted += [driver] * is_valid([*accepted, driver])
    return accepted


def _describe_unused_columns(
    roles: ColumnRoles, table: Table, outcome: str, candidate: CandidateSpec, drivers: list[Driver]
) -> list[str]:
    used = candidate.used_columns | {driver.column for driver in drivers}
    reasons, names_by_heading = roles.find_exclusions(outcome), defaultdict(list)
    for name in (name for name in table.names if name not in used):
        heading = f"Left out as {reasons[name]}" if name in reasons else "Other columns"
        names_by_heading[heading].append(name)
    lines = [
        re.sub(r"[\r\n]", " ", f"# {heading}: {format_list(names, _MAX_LISTED_COLUMNS)}")
        for heading, names in sorted(names_by_heading.items())
    ]
    return ["", *lines] if lines else []
