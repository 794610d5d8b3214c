"""Recognises the export of a conjoint, ranking or MaxDiff survey, for `choicec init`."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from choicec.compiler.arrays import Bools
from choicec.compiler.data.survey_keys import find_matching_column, find_survey_keys
from choicec.compiler.data.table import normalize_name
from choicec.compiler.data.values import (
    Dates,
    Labels,
    Value,
    combine_labels,
    is_constant_within_groups,
    is_missing,
    take_rows,
    to_labels,
)
from choicec.dsl.ir.printing import quote_name, quote_text

_POSITION_PATTERN = re.compile(
    r"(concept|position|alt|alternative|option|profile|card|version)_?(id|no|num|number)?"
)
_ITEM_PATTERN = re.compile(
    r"(item|statement|claim|message|feature|object|option|alt|alternative)_?(id|name|label)?"
)
_BEST_PATTERN = re.compile(r"(is_)?(best|most)(_\w+)?")
_WORST_PATTERN = re.compile(r"(is_)?(worst|least)(_\w+)?")
_RANK_PATTERN = re.compile(r"rank(ing)?")
_RESPONSE_PATTERN = re.compile(r"(is_)?(choice|chosen|selected|picked|response|answer|y)")
_COMMENTS = {
    "choice": "# A conjoint survey: one row for each concept that a task showed.",
    "rank": "# Rankings: 1 is best, and an empty cell is unranked.",
    "best_worst": "# A MaxDiff survey: one row for each item that a task showed.",
}
_MAX_LEVEL_CODE = 12
_MAX_ATTRIBUTES = 30


@dataclass(frozen=True)
class _Response:
    kind: Literal["choice", "rank", "best_worst"]
    columns: list[str]
    """The table's columns that hold the response."""
    operands: list[str]
    """The layout statement's operands, as spec text."""
    lets: Sequence[str] = ()


def propose_survey_specs(values: Mapping[str, Value]) -> Iterator[list[str]]:
    """Yield the lines of specs for the columns `values`, in order of preference, if they are a
    survey's. The caller keeps the first that compiles.
    """
    if not (keys := find_survey_keys(values)):
        return
    case = combine_labels([to_labels(values[key]) for key in keys])
    if case.codes.min() < 0 or (response := _detect_response(values, case, len(keys))) is None:
        return
    columns = {name: x for name, x in values.items() if name not in (*keys, *response.columns)}
    position = find_matching_column(columns, _POSITION_PATTERN)
    outside = _find_no_choice_label(columns, position) if position else None
    is_inside = np.ones(len(case.codes), dtype=bool)
    if position and outside:
        is_inside = to_labels(values[position]).to_texts() != outside
    columns = {name: x for name, x in columns.items() if _varies_within_cases(x, case, is_inside)}
    item = None if response.kind == "choice" else _find_item(columns, len(keys))
    terms = [
        _format_attribute(name, take_rows(value, np.flatnonzero(is_inside)))
        for name, value in columns.items()
        if not _POSITION_PATTERN.fullmatch(normalize_name(name))
        and not (item and _is_determined_by(value, to_labels(values[item])))
    ][:_MAX_ATTRIBUTES]
    if not (terms or item):
        return
    alternative = item or (position if outside else None)
    of = f" of {quote_name(alternative)}" if alternative else ""
    layout = f"{response.kind} {', '.join(response.operands)}{of}"
    lines = ["", _COMMENTS[response.kind], *response.lets]
    lines.append(f"{layout} per {', '.join(map(quote_name, keys))}")
    no_intercept = []
    if outside and not item:
        lines.append(f"outside {quote_text(outside)}  # It has no attributes.")
        # A factor keeps all its levels, which are then the constants against the outside good.
        no_intercept = ["0"] * any(isinstance(x, Labels) for x in columns.values())
    lines.append("")
    lines += [
        f"roles {{ price: {quote_name(x)} }}" for x in columns if _is_price(x) and x != "price"
    ][:1]
    lines += ["# Each item's utility is measured from the first item's."] * bool(item)
    lines.append(f"utility ~ {' + '.join(no_intercept + terms) or '1'}")
    pooled = ", ".join(["intercept"] * bool(item) + terms)
    for mode in ("partial(correlated)", "partial") if len(keys) > 1 else ():
        pool = f"pool {pooled} by {quote_name(keys[0])}: {mode}"
        yield [*lines, "", "# Each respondent has part-worths of their own.", pool]
    yield lines


def _detect_response(values: Mapping[str, Value], case: Labels, key_count: int) -> _Response | None:
    best, worst = (find_matching_column(values, x) for x in (_BEST_PATTERN, _WORST_PATTERN))
    if best and worst:
        return _build_pick_response("best_worst", {"best": best, "worst": worst}, values, case)
    if rank := find_matching_column(values, _RANK_PATTERN):
        return _Response("rank", [rank], [quote_name(rank)])
    if key_count < 2 or not (column := find_matching_column(values, _RESPONSE_PATTERN)):
        return None
    if "-1" in to_labels(values[column]).levels:
        name = quote_name(column)
        lets = [f"let is_best = {name} == 1", f"let is_worst = {name} == -1"]
        return _Response("best_worst", [column], ["is_best", "is_worst"], lets)
    return _build_pick_response("choice", {"chosen": column}, values, case)


def _build_pick_response(
    kind: Literal["choice", "best_worst"],
    columns_by_role: Mapping[str, str],
    values: Mapping[str, Value],
    case: Labels,
) -> _Response | None:
    """The columns either mark the picked rows, or repeat the picked label throughout a task."""
    columns = list(columns_by_role.values())
    if not all(_is_determined_by(values[name], case) for name in columns):
        return _Response(kind, columns, list(map(quote_name, columns)))
    picks = [to_labels(values[name]) for name in columns]
    for name in filter(_is_alternative_name, values):
        labels = to_labels(values[name])
        matches = (pick.recode_to_levels(labels.levels) == labels.codes for pick in picks)
        if all((np.bincount(case.codes, is_match) == 1).all() for is_match in matches):
            lets = [
                f"let is_{role} = {quote_name(column)} == {quote_name(name)}"
                for role, column in columns_by_role.items()
            ]
            return _Response(kind, columns, [f"is_{role}" for role in columns_by_role], lets)
    return None


def _is_alternative_name(name: str) -> bool:
    return any(x.fullmatch(normalize_name(name)) for x in (_ITEM_PATTERN, _POSITION_PATTERN))


def _find_no_choice_label(columns: Mapping[str, Value], position: str) -> str | None:
    """Return the level of the column `position` whose rows are exactly those in which some
    attribute is empty.
    """
    labels = to_labels(columns[position])
    for is_empty in map(is_missing, columns.values()):
        code = int(labels.codes[is_empty.argmax()])
        if code >= 0 and np.array_equal(is_empty, labels.codes == code):
            return labels.levels[code]
    return None


def _find_item(columns: Mapping[str, Value], key_count: int) -> str | None:
    """Return the column that names what is compared, as opposed to describing it."""
    texts = [name for name, value in columns.items() if isinstance(value, Labels)]
    is_only_text = len(texts) == 1 and (key_count == 1 or len(columns) == 1)
    return texts[0] if is_only_text else find_matching_column(columns, _ITEM_PATTERN)


def _is_determined_by(value: Value, group: Labels) -> bool:
    return is_constant_within_groups(group.codes, len(group.levels), to_labels(value).codes)


def _varies_within_cases(value: Value, case: Labels, row_mask: Bools) -> bool:
    """Whether `value` is complete in the rows of `row_mask`, and differs within some case."""
    value = take_rows(value, np.flatnonzero(row_mask))
    if isinstance(value, Dates) or is_missing(value).any():
        return False
    return not _is_determined_by(value, Labels(case.codes[row_mask], case.levels))


def _is_price(name: str) -> bool:
    return "price" in normalize_name(name)


def _format_attribute(name: str, value: Value) -> str:
    """Consecutive small integers are the codes of levels, unless they are prices."""
    if isinstance(value, np.ndarray) and not _is_price(name):
        codes = np.unique(value)
        if codes[0] in (0, 1) and 2 < len(codes) <= _MAX_LEVEL_CODE and (np.diff(codes) == 1).all():
            return f"C({quote_name(name)})"
    return quote_name(name)
