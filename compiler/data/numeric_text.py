"""Refuses a bare term whose labels are probably numbers, where a factor would be a misreading."""

import re
from collections import Counter

import numpy as np
import pandas as pd

from choicec.compiler.data import cell_parsers
from choicec.compiler.data.identifier_columns import has_id_name
from choicec.compiler.data.values import Labels, parse_float
from choicec.dsl.diagnostics import create_error, format_list
from choicec.dsl.ir.expressions import Name
from choicec.dsl.ir.printing import format_expression

_QUANTITY = re.compile(r"(\D*?) ?[-+]?\d[\d,. ]*?([.,]\d+)? ?(\D*)")
_DURATION = re.compile(r"(\d+ days?,? )?\d+:\d\d(:\d\d(\.\d+)?)?")
_MAX_QUANTITY_LEVELS = 12
"""Up to this many labels such as `128 GB` are the levels of an attribute."""
_MAX_DURATION_LEVELS = 48
"""Up to this many labels such as `09:30` are time slots."""
_MAX_MARKERS = 2
_MIN_FRACTIONS = 3


def validate_factor_labels(node: Name, labels: Labels) -> None:
    """Raise if `labels` are numbers with units, durations, or numbers among stray text."""
    if node.name == "alternative" or has_id_name(node.name):
        return
    levels = [level for level in labels.levels if re.search(r"\d", level)]
    if len(levels) < _MIN_FRACTIONS or all(parse_float(x) is not None for x in labels.levels):
        return
    if cause := _describe_units(levels) or _describe_non_numeric_labels(labels.levels):
        name = format_expression(node)
        message = f"`{name}` could be a number or a factor: it holds {cause}"
        hint = f"For a slope, store plain numbers in `{name}`. For a factor, write `C({name})`."
        raise create_error("ambiguous-data", node, message, hint)


def _describe_units(levels: list[str]) -> str | None:
    if len(levels) > _MAX_DURATION_LEVELS and all(map(_DURATION.fullmatch, levels)):
        return f"{len(levels)} times or durations, such as `{levels[0]}`"
    if len(levels) <= _MAX_QUANTITY_LEVELS:
        return None
    matches = [match for level in levels if (match := _QUANTITY.fullmatch(level))]
    # A prefix on integers makes codes, such as `S12`.
    has_fractions = any(match[2] for match in matches)
    units = Counter((m[1], m[3]) for m in matches if (has_fractions if m[1] else m[3]))
    if len(matches) == len(levels) and any(x > len(levels) / 2 for x in units.values()):
        return f"{len(levels)} numbers with a unit, such as `{levels[0]}`"
    return None


def _describe_non_numeric_labels(levels: tuple[str, ...]) -> str | None:
    if sum(not re.fullmatch(r"\W*\d[\d\W]*", level) for level in levels) > _MAX_MARKERS:
        return None
    texts = pd.Series(levels)
    point, comma = (cell_parsers.parse_numbers(texts, mark) for mark in ".,")
    numbers = np.fmin(point, comma)
    is_marker = np.isnan(numbers)
    if is_marker.sum() > _MAX_MARKERS or texts.str.fullmatch(r"0\d+").any():
        return None
    if np.isnan(point[~is_marker]).any() and np.isnan(comma[~is_marker]).any():
        examples = [texts[np.isnan(x) & ~is_marker].iloc[0] for x in (comma, point)]
        return f"both decimal marks, as in `{examples[0]}` and `{examples[1]}`"
    has_fractions = (numbers[~is_marker] % 1 != 0).sum() >= _MIN_FRACTIONS
    if is_marker.any() and (has_fractions or (~is_marker).sum() > _MAX_QUANTITY_LEVELS):
        return f"numbers beside {format_list(f'`{text}`' for text in texts[is_marker])}"
    return None
