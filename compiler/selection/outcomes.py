"""Reads and validates the choice or sales outcome."""

import numpy as np

from choicec.compiler.arrays import Bools, Floats
from choicec.compiler.data.values import find_label, mark_run_starts
from choicec.compiler.selection.row_selection import RowSelection, validate_range
from choicec.dsl.diagnostics import create_error, format_list, suggest_name
from choicec.dsl.ir import statements as st
from choicec.dsl.registry.families import inverts_shares


def read_counts(selection: RowSelection) -> Floats:
    """The units of each row: 1 for a chosen or best alternative, or the sales."""
    scope, row_mask = selection.scope, selection.row_mask
    layout, is_available = scope.spec.layout, selection.availability != 0
    assert layout is not None
    if isinstance(layout, st.Rank | st.BestWorst):  # Its likelihood validates the whole response.
        return np.asarray(row_mask & (scope.evaluate_numbers(layout.outcome) == 1), dtype=float)
    if isinstance(layout, st.Sales):
        return _read_sales(selection, layout)
    counts = (
        _read_wide_choices(selection, layout)
        if layout.among
        else _read_long_choices(selection, layout)
    )
    if (is_unavailable_choice := row_mask & ~is_available & (counts > 0)).any():
        rows = scope.rows
        labels = format_list(np.unique(rows.alternatives.to_texts()[is_unavailable_choice]))
        case_description = rows.describe_cases(np.unique(rows.case[is_unavailable_choice]))
        message = f"an alternative that is not available ({labels}) is chosen in {case_description}"
        hint = "Mend `available` or the data, or leave those cases out with `keep`."
        raise create_error("bad-choice", scope.spec.find_first(st.Available), message, hint)
    return counts


def validate_unique_rows(selection: RowSelection) -> None:
    rows, layout = selection.scope.rows, selection.scope.spec.layout
    if layout is None or layout.alternative is None:
        return
    codes = rows.alternatives.codes
    is_duplicate = selection.row_mask & ~mark_run_starts(rows.case) & ~mark_run_starts(codes)
    if is_duplicate.any():
        first = np.flatnonzero(is_duplicate)[0]
        is_same_cell = (rows.case == rows.case[first]) & (codes == codes[first])
        case = rows.describe_cases(rows.case[[first]]).partition(", in ")[0]
        message = f"`{rows.alternatives.levels[codes[first]]}` has several rows in {case}"
        message += f": {rows.describe_rows(is_same_cell)}"
        if is_duplicate.sum() >= is_same_cell.sum():
            message += f"; {is_duplicate.sum():,} rows are repeats in all"
        hint = "Add the repeats up, or list every column that tells the cases apart after `per`."
        raise create_error("duplicate-row", layout.alternative, message, hint)


def _read_wide_choices(selection: RowSelection, choice: st.Choice) -> Floats:
    scope, rows = selection.scope.copy_without_cache(), selection.scope.rows
    chosen = scope.require_labels(choice.outcome, selection.row_mask)
    alternative_labels = [
        (alternative.code or alternative.label).text for alternative in choice.among
    ]
    alternative_codes = [find_label(level, alternative_labels) for level in chosen.levels]
    lookup = np.array([*(-1 if code is None else code for code in alternative_codes), -1], np.int32)
    codes = lookup[chosen.codes]
    if (unknown := selection.row_mask & (codes < 0)).any():
        values = [chosen.levels[code] for code in np.unique(chosen.codes[unknown])]
        message = (
            f"`{choice.outcome.name}` is {format_list(values)} in {rows.describe_rows(unknown)}"
        )
        hint = (
            f"{suggest_name(values[0], alternative_labels)} Codes are named as `among train = 1, "
            "car = 2`."
        )
        raise create_error("unknown-label", choice.outcome, f"{message}, which `among` lacks", hint)
    return np.asarray(codes == rows.alternatives.codes, dtype=float)


def _read_long_choices(selection: RowSelection, choice: st.Choice) -> Floats:
    rows, row_mask = selection.scope.rows, selection.row_mask
    indicators = _read_units(selection, choice, row_mask)
    validate_range(
        rows,
        choice.outcome,
        row_mask & (indicators != 0) & (indicators != 1),
        "1 or 0, or yes or no",
    )
    chosen_counts, is_kept = np.bincount(rows.case, indicators), row_mask[rows.case_starts]
    for is_invalid, problem in (
        (chosen_counts == 0, "no alternative is"),
        (chosen_counts > 1, "several alternatives are"),
    ):
        if (is_invalid & is_kept).any():
            message = (
                f"{problem} chosen in {rows.describe_cases(np.flatnonzero(is_invalid & is_kept))}"
            )
            hint = "Each case needs exactly one chosen row. Does `per` list all of a case's keys?"
            raise create_error("bad-choice", choice.outcome, message, hint)
    return indicators


def _read_units(
    selection: RowSelection, layout: st.Choice | st.Sales, required_rows: Bools
) -> Floats:
    """Return the outcome of `layout` in `required_rows`, and 0 elsewhere.

    It may be missing for an unavailable alternative.
    """
    units = selection.scope.require_numbers(
        layout.outcome, required_rows & (selection.availability != 0)
    )
    return np.where(required_rows & ~np.isnan(units), units, 0.0)


def _read_sales(selection: RowSelection, sales: st.Sales) -> Floats:
    scope, rows, row_mask = selection.scope, selection.scope.rows, selection.row_mask
    size, is_available = scope.spec.find_first(st.MarketSize), selection.availability != 0
    in_data = row_mask if size is None or rows.inside is None else row_mask & rows.inside
    units = _read_units(selection, sales, in_data)
    hint = "Set returns to zero: `let sold = max(units, 0)`."
    validate_range(rows, sales.outcome, units < 0, "zero or more", hint)
    takes_shares = inverts_shares(scope.spec)
    if takes_shares:
        hint = (
            f"A zero has no log share. Use counts, or write `available {sales.outcome.name} > 0`."
        )
        validate_range(rows, sales.outcome, in_data & is_available & (units == 0), "positive", hint)
    else:
        hint = "This family counts units. Round them, or use `family log_share` for volumes."
        validate_range(rows, sales.outcome, units % 1 != 0, "a whole number", hint)
    if (is_unavailable_sale := ~is_available & (units > 0)).any():
        message = (
            f"units are sold where `available` is 0, in {rows.describe_rows(is_unavailable_sale)}"
        )
        hint = "Mend the availability, or give it a floor: `available max(acv, 0.01)`."
        raise create_error("bad-value", scope.spec.find_first(st.Available), message, hint)
    if size is None:
        return units
    outside_units = selection.market_sizes - np.bincount(rows.case, units)
    exceeds_market_size = row_mask[rows.case_starts] & (
        outside_units <= 0 if takes_shares else outside_units < 0
    )
    if exceeds_market_size.any():
        case_description = rows.describe_cases(np.flatnonzero(exceeds_market_size))
        message = (
            f"sales {'reach' if takes_shares else 'exceed'} `market_size` in {case_description}"
        )
        hint = "The market's size counts everyone who could buy, in the units of the sales."
        raise create_error("bad-value", size, message, hint)
    return np.where(
        in_data, units, (outside_units if takes_shares else np.round(outside_units))[rows.case]
    )
