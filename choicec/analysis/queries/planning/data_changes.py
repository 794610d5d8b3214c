"""What differs between the rows of two fits."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import pandas as pd

from choicec.analysis.evaluation.panel import get_spec_columns, read_labels
from choicec.analysis.queries.planning.fitted_panel import FittedPanel
from choicec.compiler.data.values import to_labels
from choicec.dsl.diagnostics import SpecError, format_count, format_list
from choicec.dsl.ir.expressions import Name


def compare_data(old: FittedPanel, new: FittedPanel) -> pd.DataFrame:
    """Return a row for each difference in the fitted rows: `item`, `old`, `new` and `detail`."""
    keys = [x for x in _list_keys(old) if x in _list_keys(new)]
    names = [x for x in get_spec_columns(old.scope) if x in get_spec_columns(new.scope)]
    before, after = (_read_rows(fitted, keys, names) for fitted in (old, new))
    records = list(_iterate_changes(before, after, keys, old.time_column))
    return pd.DataFrame(records, columns=["item", "old", "new", "detail"])


def _list_keys(fitted: FittedPanel) -> list[str]:
    layout, time_columns = fitted.spec.layout, filter(None, [fitted.time_column])
    case_columns = [name.name for name in layout.per] if layout else []
    return list(dict.fromkeys([*fitted.panel.series_columns, *case_columns, *time_columns]))


def _read_rows(fitted: FittedPanel, keys: list[str], names: list[str]) -> pd.DataFrame:
    """Return the fitted rows in time order, with `keys` as text."""
    columns = {name: read_labels(fitted.scope, name).to_texts() for name in keys}
    for name in (name for name in names if name not in keys):
        with suppress(SpecError):  # The fit may name a column that it never parsed.
            value = fitted.scope.evaluate_expression(Name(name=name))
            columns[name] = value if isinstance(value, np.ndarray) else to_labels(value).to_texts()
    index = np.flatnonzero(fitted.row_mask)
    index = index[np.argsort(fitted.panel.period[index], kind="stable")]
    return pd.DataFrame(
        {name: values[index] for name, values in columns.items()}, range(len(index))
    )


def _iterate_changes(
    before: pd.DataFrame, after: pd.DataFrame, keys: list[str], time_column: str | None
) -> Iterator[tuple[str, str, str, str]]:
    is_keyed = bool(keys) and not any(x.duplicated(keys).any() for x in (before, after))
    matched = None
    row_change = f"{len(after) - len(before):+,}" if len(after) != len(before) else ""
    if is_keyed:
        matched = [
            x.merge(y[keys], on=keys).sort_values(keys)
            for x, y in ((before, after), (after, before))
        ]
        added, removed = (len(rows) - len(matched[0]) for rows in (after, before))
        row_change = f"{added:,} added, {removed:,} removed" if added or removed else ""
    if row_change:
        yield "rows", f"{len(before):,}", f"{len(after):,}", row_change
    for name in before.columns.intersection(after.columns):
        columns, changes = [before[name], after[name]], []
        is_numeric = all(map(pd.api.types.is_numeric_dtype, columns))
        if is_numeric:
            old, new = (f"mean {column.mean():.5g}" for column in columns)
        else:
            levels = [column.dropna().astype(str).unique().tolist() for column in columns]
            old, new = (
                f"{x[0]} to {x[-1]}" if name == time_column else format_count(len(x), "level")
                for x in levels
            )
            for verb, (first, second) in (("adds", levels[::-1]), ("drops", levels)):
                absent = pd.Index(first).difference(second, sort=False)
                changes += [f"{verb} {format_list(absent)}"] if len(absent) else []
        if matched:
            x, y = (rows[name].to_numpy() for rows in matched)
            is_equal = np.isclose(x, y, rtol=1e-9, atol=0) if is_numeric else x == y
            if revised_count := int((~is_equal & ~(pd.isna(x) & pd.isna(y))).sum()):
                changes.append(f"revised in {format_count(revised_count, 'row')}")
        if changes or old != new:
            yield name, old, new, "; ".join(changes)
