"""The `decompose` query: a due-to analysis of the change in units between two periods."""

from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np
import pandas as pd
from scipy import sparse

from choicec.analysis.analysis_context import AnalysisContext
from choicec.analysis.evaluation.predictive_checks import get_observed_outcomes
from choicec.analysis.prediction.projection import Projection
from choicec.analysis.queries.draw_table import DrawTable
from choicec.analysis.queries.planning.fitted_panel import FittedPanel, find_block, get_by_columns
from choicec.analysis.queries.planning.period_pairs import CasePairs, pair_cases
from choicec.analysis.queries.planning.shapley import Effects, PairedEffects
from choicec.analysis.scenarios.action_checks import create_unmatched_error
from choicec.analysis.scenarios.actions import select_action_rows
from choicec.analysis.scenarios.quantities import get_units_label
from choicec.compiler.arrays import Bools, Floats, Ints
from choicec.compiler.data.values import is_constant_within_groups, select_group_values
from choicec.compiler.design import Design
from choicec.dsl.diagnostics import attach_source_context, create_error
from choicec.dsl.ir import statements as st
from choicec.dsl.ir.printing import format_expression

_RESULT_COLUMNS = ("driver", "estimate", "lower", "upper")
_NEGLIGIBLE_FRACTION = 1e-10


def evaluate_decomposition(
    contexts: Sequence[AnalysisContext],
    name: str | None = None,
    start: str | None = None,
    end: str | None = None,
    by: str | Sequence[str] | None = None,
    of: str | None = None,
) -> DrawTable:
    fitted = FittedPanel(contexts)
    block = None if name is None and (start or end) else find_block(fitted.spec, st.Decompose, name)
    if fitted.spec.find_first(st.Consumers):
        message = "`decompose` needs logit or nested logit shares, and the spec has `consumers`"
        raise create_error("not-supported", block, message, "Compare scenarios instead.")
    quantity_clause = block and block.find_clause("of")
    quantity = of or (quantity_clause.columns[0].name if quantity_clause else "units")
    if quantity not in ("units", "volume"):
        raise create_error(
            "bad-option", None, f"`of` cannot be {of!r}", "Give `units` or `volume`."
        )
    masks, conditions = _select_periods(fitted, block, {"start": start, "end": end})
    columns = get_by_columns(by, block, _RESULT_COLUMNS)
    cells, is_counted = np.full(len(masks[0]), -1), masks[0] | masks[1]
    cells[is_counted], cell_labels = fitted.build_cells(columns, np.flatnonzero(is_counted))
    totals, streams = np.zeros((2, len(cell_labels))), []
    series, owners = _encode_series(fitted, columns), _map_owners(fitted)
    period_counts = [len(np.unique(fitted.panel.period[mask])) for mask in masks]
    for context, posterior in zip(contexts, fitted.posteriors, strict=True):
        design = context.baseline.fitted
        rows = np.flatnonzero(is_counted[design.index])
        if not len(rows):
            continue
        projection = Projection(context.baseline, posterior)
        if not projection.response_model.is_anchored:
            message = f"`decompose` needs a quantity, and `{fitted.spec.family.function}` has none"
            raise create_error("not-supported", block, message, "Compare scenarios instead.")
        entries = (
            projection.get_unit_values(quantity, block)[rows],
            (cells[design.index[rows]], rows),
        )
        sums = sparse.csc_array(entries, (len(cell_labels), len(design.index)))
        observed = get_observed_outcomes(design) * fitted.row_counts[design.index]
        totals += [sums @ (observed * mask[design.index]) for mask in masks]
        pairs = _pair_fitted_cases(fitted, design, masks, series, period_counts)
        streams.append(
            PairedEffects(projection, pairs, sums, fitted.time_columns, owners).iterate_draws()
        )

    draws = zip(*streams, strict=True)
    first = next(draws)
    tolerance = _NEGLIGIBLE_FRACTION * np.abs(totals).sum()
    names = (
        name for effects in first for name, x in effects.items() if np.abs(x).max() > tolerance
    )
    drivers = list(dict.fromkeys(names))

    def stack_effects(groups: tuple[Effects, ...]) -> Floats:
        table = np.zeros((len(cell_labels), len(drivers) + 1))
        for effects in groups:
            for index, driver in enumerate(drivers):
                table[:, index] += effects.get(driver, 0.0)
        table[:, -1] = totals[1] - totals[0] - table.sum(axis=1)
        return table.ravel()

    labels = cell_labels.merge(pd.DataFrame({"driver": [*drivers, "unexplained"]}), how="cross")
    unit = get_units_label(fitted.designs[0]) if quantity == "units" else quantity
    start_total, end_total = totals.sum(axis=1).tolist()
    note = (
        f"The rows sum to the actual change in {unit}: from {round(start_total, 2):,.15g} where "
        f"`{conditions[0]}` to {round(end_total, 2):,.15g} where `{conditions[1]}`."
    )
    stream: Iterator[Floats] = map(stack_effects, chain([first], draws))
    return DrawTable(
        labels,
        stream,
        fitted.posteriors[0],
        [note, *fitted.describe_weights()],
        attributes={"start": start_total, "end": end_total},
    )


def _select_periods(
    fitted: FittedPanel, block: st.Decompose | None, texts: dict[str, str | None]
) -> tuple[list[Bools], list[str]]:
    """Return the fitted rows of each period, and its condition. `texts` override `block`."""
    lines = []
    for kind, text in texts.items():
        clause = block and block.find_clause(kind)
        text = format_expression(clause.value) if text is None and clause and clause.value else text
        if not isinstance(text, str):
            message = f"`{kind}` must be a condition in text, and is {text!r}"
            raise create_error("bad-option", None, message, f'Write `{kind}="week <= 52"`.')
        lines.append(f"{kind} {text}\n")
    spec = fitted.spec
    if block is None or any(texts.values()):
        spec = fitted.contexts[0].parse_inline_statements(f"decompose _ {{\n{''.join(lines)}}}")
        block = spec.find_all(st.Decompose)[0]
    masks, conditions, case = [], [], fitted.scope.rows.case
    with attach_source_context(spec):
        for kind in texts:
            clause = block.find_clause(kind)
            assert clause and clause.value
            masks.append(select_action_rows(fitted.data, (), clause.value) & fitted.row_mask)
            conditions.append(format_expression(clause.value))
            if not masks[-1].any():
                raise create_unmatched_error(clause, f"`{kind}`")
        if (is_shared := masks[1] & np.isin(case, case[masks[0]])).any():
            message = f"`start` and `end` overlap in {fitted.scope.rows.describe_rows(is_shared)}"
            raise create_error("bad-argument", clause, message, "Select two separate periods.")
    return masks, conditions


def _encode_series(fitted: FittedPanel, by: Sequence[str]) -> Ints:
    """Return a code for the series of each row's case, within the levels of `by`."""
    rows, row_mask = fitted.scope.rows, fitted.row_mask
    columns = [*fitted.panel.series_columns, *by]
    case_columns = [
        name
        for name in columns
        if is_constant_within_groups(
            rows.case[row_mask], rows.case_count, fitted.encode_columns([name])[row_mask]
        )
    ]
    return fitted.encode_columns(case_columns)


def _pair_fitted_cases(
    fitted: FittedPanel, design: Design, masks: list[Bools], series: Ints, period_counts: list[int]
) -> CasePairs:
    """`masks` and `series` are by row of the panel."""
    rows, is_inside = design.scope.rows, fitted.row_mask[design.index]
    start, end = (np.unique(rows.case[mask[design.index]]) for mask in masks)
    case_series, periods, weights = (
        select_group_values(x[design.index][is_inside], rows.case[is_inside], rows.case_count)[0]
        for x in (series, fitted.panel.period, fitted.row_counts)
    )
    return pair_cases(
        (start, end), case_series, periods, weights, (period_counts[0], period_counts[1])
    )


def _map_owners(fitted: FittedPanel) -> dict[str, str]:
    """Return the owner of each product of a regression with `cross`."""
    products, owners = fitted.data.products, fitted.data.owners
    if fitted.spec.layout or not (products and owners):
        return {}
    index = np.unique(products.codes, return_index=True)[1]
    return dict(zip(products.to_texts()[index], owners.to_texts()[index], strict=True))
