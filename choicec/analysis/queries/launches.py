"""Source-of-volume decomposition of a launch: cannibalization, rivals and category expansion."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from choicec.analysis.analysis_context import AnalysisContext
from choicec.analysis.prediction.projection import Posterior, Projection
from choicec.analysis.queries.draw_table import DrawTable
from choicec.analysis.scenarios.actions import remove_rows
from choicec.analysis.scenarios.contrasts import (
    compute_product_sums,
    list_available_products,
    list_breakdown_levels,
)
from choicec.analysis.scenarios.scenario_data import ScenarioData
from choicec.dsl.ir import statements as st


def evaluate_launch(
    context: AnalysisContext, products: str | Sequence[str], by: str | None
) -> DrawTable | None:
    """`products` are labels, or the name of a scenario that adds or removes products.

    Return None if none of them is available.
    """
    labels = [products] if isinstance(products, str) else products
    present = context.baseline
    if len(labels) == 1 and isinstance(context.find_statement(labels[0]), st.Scenario):
        absent = context.get_scenario_data(labels[0])
        present = absent.get_comparable_baseline(present)
        before, after = (set(list_available_products(data)) for data in (present, absent))
        names = after - before or before - after
        present, absent = (absent, present) if after - before else (present, absent)
    else:
        row_masks = [present.select_rows(str(label)) for label in labels]
        row_mask = np.logical_or.reduce(row_masks, initial=False)
        names = set(present.rows.products.to_texts()[row_mask])
        absent = remove_rows(present, row_mask)
    if not names & set(list_available_products(present)):
        return None
    table = _decompose_launch(present, absent, sorted(names), context.posterior, by)
    return replace(table, notes=context.notes)


def _decompose_launch(
    present: ScenarioData,
    absent: ScenarioData,
    launched: list[str],
    posterior: Posterior,
    by: str | None,
) -> DrawTable:
    """Decompose the units of `launched` by source, from the difference between `present` and
    `absent`.

    `by` is a column, such as the week, or `product` for each other product's loss.
    """
    by_product, rows = by == "product", present.rows
    column, products = None if by_product else by, list_available_products(present, absent)
    periods = list_breakdown_levels(present, column)
    units_with_launch, units_without_launch = (
        compute_product_sums(Projection(data, posterior), products, column, periods, ["units"])[
            ..., 0
        ]
        for data in (present, absent)
    )
    is_new = np.isin(products, launched)
    is_rival = ~is_new & (np.array(products) != (present.outside or ""))
    kinds = {"other products": is_rival}
    if present.owners:
        owner = np.full(len(products), -1)
        owner[rows.products.recode_to_levels(products)[present.index]] = present.owners.codes[
            present.index
        ]
        is_own = is_rival & np.isin(owner, owner[is_new])
        kinds = {"own products": is_own, "rivals": is_rival & ~is_own}
    launch_units, diverted_units = (
        units_with_launch[:, :, is_new].sum(axis=2),
        units_without_launch - units_with_launch,
    )
    sources: list[tuple[str | None, str]]
    if by_product:
        sources = [
            (name, kind)
            for index, name in enumerate(products)
            for kind, product_mask in kinds.items()
            if product_mask[index]
        ]
        parts = list(diverted_units[:, :, is_rival].transpose(2, 0, 1))
    else:
        sources, parts = (
            [(None, kind) for kind in kinds],
            [diverted_units[:, :, product_mask].sum(axis=2) for product_mask in kinds.values()],
        )
    # If category volume is fixed, the remainder is rounding error.
    incremental_units = launch_units - diverted_units[:, :, is_rival].sum(axis=2)
    parts += [
        np.where(
            np.abs(incremental_units) < 1e-9 * units_with_launch.sum(axis=2), 0.0, incremental_units
        ),
        launch_units,
    ]
    sources += [(None, "new to the category"), (None, "total")]
    records = [
        (name if by_product else period, kind) for period in periods for name, kind in sources
    ]
    labels = pd.DataFrame(records, columns=[by or "", "source"], dtype=object).iloc[
        :, int(by is None) :
    ]
    units = np.stack(parts, axis=2)
    with np.errstate(all="ignore"):
        fractions = units / np.where(launch_units > 0, launch_units, np.nan)[:, :, None]
    fraction_table = DrawTable(labels, fractions.reshape(len(units), -1), posterior)

    def build_summary(table: DrawTable) -> pd.DataFrame:
        columns = fraction_table.build_columns("fraction", "fraction_")
        return labels.assign(**table.build_columns("units"), **columns)

    return DrawTable(labels, units.reshape(len(units), -1), posterior, build_summary=build_summary)
