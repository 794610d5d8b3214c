"""Maps labels in new data to the fitted levels that they denote."""

import re
from collections import defaultdict
from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd

from choicec.compiler.data import cell_parsers
from choicec.compiler.data.values import Labels, build_labels, parse_decimal, sort_levels
from choicec.dsl.diagnostics import create_error, format_list
from choicec.dsl.ir.nodes import Node
from choicec.dsl.registry.settings import DataOptions

_DECIMAL_COMMA = re.compile(r"-?\d+,\d\d?")
_PERIOD_OR_COMPACT_DATE = re.compile(
    r"(19|20)\d\d(\d{4}|[-/ ]?[-/ MQW]\d\d?|[- ][a-z]{3})|(\d\d?|Q\d|[a-z]{3,9})[-/ ](19|20)?\d\d",
    re.IGNORECASE,
)


def match_levels(
    labels: Labels, fitted_levels: Sequence[str], options: DataOptions, name: str, node: Node | None
) -> Labels:
    """Return `labels` with each level spelt and ordered as in `fitted_levels`.

    A label denotes a fitted level that is the same text, number, boolean or date, or that would
    have been merged with it in the fitted data. Other labels are unseen levels, and are unchanged.
    """
    exact_levels, new_levels = set(fitted_levels), set(labels.levels)
    unmatched = [label for label in labels.levels if label not in exact_levels]
    levels_by_key: dict[Hashable, set[str]] = defaultdict(set)
    for level, keys in _build_keys(fitted_levels if unmatched else (), options).items():
        for key in keys:
            levels_by_key[key].add(level)
    replacements: dict[str, str] = {}
    for label, keys in _build_keys(unmatched, options).items():
        matches = sorted({level for key in keys for level in levels_by_key.get(key, ())})
        if not matches:
            continue
        # Data that hold both 7 and 007 keep them apart, so only one of them can be the fitted 007.
        if (
            len(matches) > 1
            or matches[0] in new_levels
            or _is_ambiguous(label, matches[0], options)
        ):
            message = (
                f"`{label}` in `{name}` could be a new level, or the fit's {format_list(matches)}"
            )
            hint = "Spell it as in the fitted data, or give a new level a distinct label."
            raise create_error("ambiguous-data", node, message, hint)
        replacements[label] = matches[0]
        new_levels.add(matches[0])
    texts = [replacements.get(label, label) for label in labels.levels]
    is_ordered = tuple(fitted_levels) != sort_levels(fitted_levels)
    return build_labels(labels.codes, texts, fitted_levels if is_ordered else ())


def _build_keys(labels: Sequence[str], options: DataOptions) -> dict[str, set[Hashable]]:
    """Return the values that each of `labels` may denote: texts, Decimals and tagged dates."""
    keys: dict[str, set[Hashable]] = {}
    for label in labels:
        number = parse_decimal(
            label.replace(",", ".") if _DECIMAL_COMMA.fullmatch(label) else label
        )
        text = label if options.letter_case == "exact" else cell_parsers.normalize_label(label)
        keys[label] = {text, number, cell_parsers.TRUE_FALSE.get(label.lower())}
        keys[label].discard(None)
    texts = pd.Series(
        [x for x in labels if cell_parsers.is_date_like(x) or _PERIOD_OR_COMPACT_DATE.fullmatch(x)]
    )
    if len(texts):
        readings = [cell_parsers.parse_dates(texts, day_first) for day_first in (True, False)]
        for days in (*readings, cell_parsers.parse_periods(texts)):
            for label, day in zip(texts[~np.isnan(days)], days[~np.isnan(days)], strict=True):
                keys[label].add(("date", day))
    return keys


def _is_ambiguous(label: str, level: str, options: DataOptions) -> bool:
    """Return whether `label` could differ from `level`: as a1 from A1, or by its date order."""
    if cell_parsers.normalize_label(label) == cell_parsers.normalize_label(level):
        is_code = parse_decimal(label) is None and not cell_parsers.is_same_word([level, label])
        return is_code and options.letter_case is None
    if not cell_parsers.is_date_like(label):
        return False
    day, month = (cell_parsers.parse_dates(pd.Series([label]), order)[0] for order in (True, False))
    return bool(abs(day - month) > 0)
