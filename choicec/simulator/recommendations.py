"""The solution of an `optimize` block, as edits of the page's cells."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from choicec.analysis.markets.equilibrium import get_equilibrium
from choicec.analysis.scenarios.scenario_data import ScenarioData
from choicec.compiler.data.values import format_number_label
from choicec.dsl.diagnostics import format_list
from choicec.dsl.ir.expressions import Name
from choicec.simulator.baseline import Baseline, Group
from choicec.simulator.catalog import Catalog
from choicec.simulator.scenario import format_diagnostic
from choicec.simulator.state import Edit

_SIGNIFICANT_DIGITS = 6
_RELATIVE_TOLERANCE = 1e-9


def build_optimal_edits(baseline: Baseline, name: str) -> dict[str, Any]:
    """Return the `edits`, `removed` products and `notes` of the `optimize` block `name`."""
    catalog, frames = baseline.catalog, []
    removed, added, notes = list[str](), list[str](), list[str]()
    for group in baseline.groups:
        optimum = group.context.get_optimum(name)
        equilibrium = get_equilibrium(optimum.data)
        data = equilibrium.get_estimated_data() if equilibrium else optimum.data
        frames += [_tabulate_values(catalog, group, data, x) for x in _list_numeric(catalog)]
        group_removed, group_added = optimum.space.assortment.split_changes(optimum.choice.changes)
        removed, added = removed + group_removed, added + group_added
        notes += map(format_diagnostic, optimum.diagnostics)
    edits, averaged = [], []
    for (product, column), rows in pd.concat(frames).groupby(["product", "column"]):
        selected = rows[rows["is_in_view"]] if rows["is_in_view"].any() else rows
        if _are_close(selected["after"], selected["before"]):
            continue
        text = _format_uniform_change(rows) or _format_uniform_change(selected)
        if text is None:
            text = _format_mean_change(selected)
            averaged.append(product)
        edits.append(Edit(product=str(product), column=str(column), text=text))
    if averaged:
        notes.append(
            f"The best prices of {format_list(averaged)} differ between markets, and the table "
            "has their average. Filter to one market for its own."
        )
    if added:
        notes.append(f"It also adds {format_list(dict.fromkeys(added))}, which the table omits.")
    return {"edits": edits, "removed": [*dict.fromkeys(removed)], "notes": [*dict.fromkeys(notes)]}


def _format_uniform_change(rows: pd.DataFrame) -> str | None:
    """Return the value or the change in percent that all `rows` share, if there is one."""
    values, factors = rows["after"], rows["after"] / rows["before"]
    if _are_close(values, values.iloc[0]):
        return format_number_label(float(f"{values.iloc[0]:.{_SIGNIFICANT_DIGITS}g}"))
    return _format_mean_change(rows) if _are_close(factors, factors.iloc[0]) else None


def _format_mean_change(rows: pd.DataFrame) -> str:
    return f"{rows['after'].sum() / rows['before'].sum() - 1:+.2%}"


def _are_close(first: ArrayLike, second: ArrayLike) -> bool:
    return bool(np.allclose(first, second, _RELATIVE_TOLERANCE, 0, equal_nan=True))


def _list_numeric(catalog: Catalog) -> list[str]:
    """Omit a derived price whose source is editable, since that edit already changes it."""
    omitted = catalog.price_column if catalog.price_source in catalog.columns else None
    return [name for name, x in catalog.columns.items() if x.levels is None and name != omitted]


def _tabulate_values(
    catalog: Catalog, group: Group, data: ScenarioData, column: str
) -> pd.DataFrame:
    """Return `column` before and after the optimum `data`, in the rows of fitted products."""
    fitted, node = group.context.baseline, Name(name=column)
    index = data.index[data.inside[data.index] & (data.origins[data.index] >= 0)]
    origins, products = data.origins[index], catalog.label_products(data).to_texts()[index]
    rows = pd.DataFrame(
        {
            "product": products,
            "column": column,
            "before": fitted.scope.evaluate_numbers(node)[origins],
            "after": data.scope.evaluate_numbers(node)[index],
            "is_in_view": group.filtered.row_mask[origins],
        }
    )
    return rows.iloc[np.flatnonzero(products == catalog.label_products(fitted).to_texts()[origins])]
