"""Shares that keep each fitted row's demand shock, so that their baseline is as observed."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from choicec.compiler.arrays import Ints
from choicec.compiler.likelihoods.nested_logit.inversion import build_demand_shock_columns
from choicec.compiler.likelihoods.predictor_evaluation import ColumnTranslator
from choicec.compiler.likelihoods.response_model import Prediction
from choicec.compiler.predictors.design_matrix import IndexedColumn
from choicec.compiler.predictors.linear_predictors import Predictor
from choicec.compiler.predictors.parameter_vector import ONE

if TYPE_CHECKING:
    from choicec.compiler.likelihoods.nested_logit.likelihood import NestedLogitLikelihood
    from choicec.compiler.likelihoods.nested_logit.residuals import SharesResiduals


def anchor_utilities(
    shares: NestedLogitLikelihood,
    translator: ColumnTranslator,
    residuals: SharesResiduals,
    origins: Ints,
) -> NestedLogitLikelihood:
    """Return `shares` with the utilities that the observed shares imply in closed form, plus the
    scenario's change. Terms that it leaves alone cancel, and baseline inclusive values are 0.
    """
    fitted = residuals.model.shares
    observed = replace(
        fitted,
        rows=replace(fitted.rows, outside=None),
        counts=residuals.baseline_shares,
        predictor=Predictor([], [], []),
    )
    implied = [
        translator.translate_column(x.take_rows(origins))
        for x in build_demand_shock_columns(observed)
    ]
    baseline = fitted.predictor.take_rows(origins).pieces
    change = translator.subtract_predictors(shares.predictor.pieces, baseline, len(origins))
    anchored = replace(shares, predictor=Predictor([], change + _merge_offsets(implied), []))
    if shares.total and fitted.total:
        cases = fitted.rows.case[origins[shares.rows.case_starts]]
        baseline = fitted.total.predictor.take_rows(cases).pieces
        change = translator.subtract_predictors(shares.total.predictor.pieces, baseline, len(cases))
        level = IndexedColumn(np.log(residuals.baseline_volumes[cases]), ONE)
        total = replace(shares.total, predictor=Predictor([], change, [level]))
        anchored = replace(anchored, total=total)
    return anchored


def calibrate_shares(
    shares: NestedLogitLikelihood,
    scenario: Iterator[Prediction],
    baseline: Iterator[Prediction],
    residuals: SharesResiduals,
    origins: Ints,
    cases: Ints,
) -> Iterator[Prediction]:
    """Scale each draw of `scenario` by whatever makes that draw's `baseline` the observed one.

    `origins` gives each row its fitted row or -1, and `cases` each case its fitted case.
    """
    for after, before in zip(scenario, baseline, strict=True):
        ratios = residuals.baseline_shares / np.maximum(before.rate, 1e-300)
        rate = after.rate * np.append(ratios, 1.0)[origins]
        sums, volume = np.bincount(shares.rows.case, rate), None
        if after.volume is not None and before.volume is not None:
            volume = after.volume * (residuals.baseline_volumes / before.volume)[cases]
            volume *= sums ** after.parameters[shares.inclusive_value]
        linear = after.linear - before.linear[cases] + np.log(sums)
        yield replace(after, rate=rate / sums[shares.rows.case], linear=linear, volume=volume)


def _merge_offsets(pieces: list[IndexedColumn]) -> list[IndexedColumn]:
    """Sum the `pieces` that have no coefficient into one offset."""
    offsets = [piece for piece in pieces if np.all(piece.index == ONE)]
    total = np.sum([piece.values for piece in offsets if piece.values is not None], axis=0)
    return [IndexedColumn(total, ONE), *(piece for piece in pieces if piece not in offsets)]
