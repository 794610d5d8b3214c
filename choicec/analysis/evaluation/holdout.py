"""Accuracy on the rows that `holdout` excluded from a fit."""

from collections.abc import Sequence

import pandas as pd

from choicec.analysis.evaluation import scoring
from choicec.analysis.evaluation.panel import (
    Level,
    LevelsLike,
    Panel,
    find_time_column,
    get_spec_columns,
    parse_levels,
)
from choicec.dsl.diagnostics import attach_source_context, create_error
from choicec.dsl.ir import statements as st
from choicec.storage.fit_context import FittedModel


def score_holdout(fits: Sequence[FittedModel], by: LevelsLike | None = None) -> pd.DataFrame:
    """Score the held-out rows of `fits`, the `split by` groups of one study, at levels `by`."""
    with attach_source_context(fits[0].spec):
        return _score_holdout(fits, parse_levels(by))


def _score_holdout(fits: Sequence[FittedModel], levels: Sequence[Level] | None) -> pd.DataFrame:
    scored_fits = [fit for fit in fits if fit.design.holdout]
    if not scored_fits:
        statement = fits[0].spec.find_first(st.Holdout)
        hint = "Add a line such as `holdout week > 100` and fit again, or use `backtest`."
        raise create_error("no-data", statement, "the fit has no held-out rows", hint)
    selection = scored_fits[0].design.selection
    scope, row_mask = selection.scope, scoring.get_scored_rows(selection)
    target_rows = selection.holdout_mask
    if (
        len(fits) == 1
        and (split_rows := selection.get_dependency_rows(fits[0].design.index[0])) is not None
    ):
        target_rows = target_rows & (selection.split.codes == selection.split.codes[split_rows[0]])
    # Only the spec's own columns are used, so that a saved fit gives the same scores.
    columns = get_spec_columns(scope)
    panel = Panel.from_scope(scope, row_mask, find_time_column(scope, row_mask, columns), columns)
    held_out, fitted = (panel.period[row_mask & x] for x in (target_rows, ~selection.holdout_mask))
    naive_window = len(set(held_out)) if held_out.min() > fitted.max() else None
    codes = scoring.encode_levels(selection, panel, levels)
    evaluation = scoring.evaluate_fits(
        scored_fits, selection, panel, codes, ~selection.holdout_mask, target_rows, naive_window
    )
    table = scoring.summarize_sums(evaluation.sums)
    skipped = scoring.describe_skipped_rows(evaluation.skipped_row_count)
    table.attrs["notes"] = evaluation.notes + skipped
    return table
