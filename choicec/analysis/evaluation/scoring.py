"""wMAPE, bias and interval coverage of a fit and its baselines, by level of aggregation."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from operator import itemgetter
from statistics import NormalDist

import numpy as np
import pandas as pd

from choicec.analysis.evaluation import baselines, targets
from choicec.analysis.evaluation.baselines import BaselineForecast, Observations
from choicec.analysis.evaluation.panel import Level, Panel, encode_groups
from choicec.analysis.evaluation.row_forecasts import (
    compute_mean_units,
    create_outcome_accumulator,
    decorrelate_posteriors,
)
from choicec.analysis.prediction.projection import Posterior, Projection
from choicec.analysis.prediction.row_predictions import sample_replicates
from choicec.compiler.arrays import Bools, Floats, Ints
from choicec.compiler.data.values import compact_codes, is_constant_within_groups
from choicec.compiler.design import Design
from choicec.compiler.predictors.price_terms import find_price_column
from choicec.compiler.selection.outcomes import read_counts
from choicec.compiler.selection.row_selection import RowSelection
from choicec.dsl.diagnostics import create_error, format_count, format_list
from choicec.dsl.ir import statements as st
from choicec.dsl.ir.expressions import Name
from choicec.dsl.ir.formula_parts import expand_formula_parts
from choicec.dsl.ir.spec import Spec
from choicec.storage.fit_context import FittedModel

MODEL, NAIVE, LOG_LOG = "model", "naive", "log-log"
ROW_LEVEL, TOTAL_LEVEL = "row", "total"
_MAX_DRAWS = 1000
_MAX_NEGATIVE_SHARE = 0.05
"""Of a positive outcome's rows, such as net returns, beyond which it has no log-log model."""


@dataclass(frozen=True)
class Evaluation:
    """The scores of one set of target rows."""

    sums: pd.DataFrame
    """By `model` and `level`: sums that add up over folds. See `summarize_sums`."""
    skipped_row_count: int
    notes: list[str]


@dataclass(frozen=True)
class _GroupForecast:
    """One fit's forecasts. The arrays follow `index`, the scored rows of the selection."""

    posterior: Posterior
    index: Ints
    actual: Floats
    mean: Floats
    draws: Iterator[Floats]
    baselines: dict[str, BaselineForecast]


def has_known_totals(spec: Spec, selection: RowSelection) -> bool:
    """Whether the scored rows of each case add up to a total that the model is given."""
    is_closed = targets.uses_observed_totals(spec) and selection.scope.rows.outside is None
    return spec.kind == "choice" or is_closed


def get_scored_rows(selection: RowSelection) -> Bools:
    """Return the rows on offer. A sales model's outside good is not a sale, so is left out."""
    scope, row_mask = selection.scope, selection.row_mask & (selection.availability != 0)
    if scope.spec.kind == "sales" and scope.rows.inside is not None:
        return np.asarray(row_mask & scope.rows.inside)
    return np.asarray(row_mask)


def encode_levels(
    selection: RowSelection, panel: Panel, requested: Sequence[Level] | None
) -> dict[str, Ints]:
    """Return each level's group code by row, with the row first and the total last.

    A default level that only adds up known market totals has no error, so is left out.
    """
    scope, row_mask = selection.scope, get_scored_rows(selection)
    rows, requested_names = scope.rows, [", ".join(level) for level in requested or ()]
    levels = {} if scope.spec.kind == "choice" else {ROW_LEVEL: np.arange(len(rows))}
    for level in [*(panel.default_levels if requested is None else requested), ()]:
        name, codes = ", ".join(level) or TOTAL_LEVEL, encode_groups(scope, level)
        is_exact = has_known_totals(scope.spec, selection) and is_constant_within_groups(
            rows.case[row_mask], rows.case_count, codes[row_mask]
        )
        if name in requested_names or not is_exact:
            levels[name] = codes
    return levels


def evaluate_fits(
    fits: Sequence[FittedModel],
    selection: RowSelection,
    panel: Panel,
    levels: dict[str, Ints],
    history_rows: Bools,
    target_rows: Bools,
    naive_window: int | None,
) -> Evaluation:
    """Score each `split by` group's fit on its `target_rows`; baselines use `history_rows`."""
    forecasts = [*_forecast_groups(fits, selection, panel, history_rows, target_rows, naive_window)]
    if not forecasts:
        message = "none of the rows to score can be forecast"
        hint = "A `split by` group, and a lag of the outcome, need fitted rows before them."
        raise create_error("no-data", selection.scope.spec.find_first(st.Split), message, hint)
    index = np.concatenate([forecast.index for forecast in forecasts])
    cells = {name: compact_codes(codes[index])[0] for name, codes in levels.items()}
    sums = pd.DataFrame(_score_levels(forecasts, cells, selection.weights[index]))
    skipped_row_count = int((get_scored_rows(selection) & target_rows).sum()) - len(index)
    has_log_log = LOG_LOG in set(sums["model"])
    notes = [
        _describe_columns(forecasts[0].posterior.summariser.mass),
        *_describe_method(fits[0].design, selection, panel, naive_window, has_log_log),
    ]
    return Evaluation(sums, skipped_row_count, notes)


def _forecast_groups(
    fits: Sequence[FittedModel],
    selection: RowSelection,
    panel: Panel,
    history_rows: Bools,
    target_rows: Bools,
    naive_window: int | None,
) -> Iterator[_GroupForecast]:
    scored_rows = get_scored_rows(selection)
    offered_rows = selection.row_mask & (selection.availability != 0)
    histories = dict(selection.iterate_split_groups(scored_rows & history_rows))
    # A sales row that is not on offer is known to sell nothing, so its lag reveals no outcome.
    future_rows = ~history_rows & (selection.availability != 0)
    target_rows = targets.drop_unsimulated_lags(selection, offered_rows & target_rows, future_rows)
    target_indexes = dict(selection.iterate_split_groups(target_rows))
    counts = read_counts(selection) if selection.scope.spec.layout else None
    fits = [fit for fit in fits if len(target_indexes.get(fit.group, ()))]
    posteriors = [Posterior.from_fit(fit, _MAX_DRAWS) for fit in fits]
    for fit, posterior in zip(fits, decorrelate_posteriors(posteriors), strict=True):
        design, history = fit.design, histories[fit.group]
        index, target_data = targets.select_predictable_targets(
            design, posterior, selection, history, target_indexes[fit.group], counts, future_rows
        )
        is_scored = scored_rows[index]
        index = index[is_scored]
        history_outcome, actual = (
            targets.read_outcome(design, selection, rows) if counts is None else counts[rows]
            for rows in (history, index)
        )
        projection = Projection(target_data, posterior, keep_shocks=False)
        yield _GroupForecast(
            posterior,
            index,
            actual,
            compute_mean_units(projection)[is_scored],
            map(itemgetter(is_scored), sample_replicates(projection)),
            _forecast_baselines(
                design, selection, panel, history, history_outcome, index, actual, naive_window
            ),
        )


def _score_levels(
    forecasts: Sequence[_GroupForecast], cells: dict[str, Ints], weights: Floats
) -> Iterator[dict[str, object]]:
    """`cells` gives each level's codes, and `weights` the weights, of the concatenated rows."""
    posterior = forecasts[0].posterior
    collectors = {
        level: create_outcome_accumulator(posterior, int(codes.max()) + 1)
        for level, codes in cells.items()
    }
    for _ in range(len(posterior)):
        outcomes = weights * np.concatenate([next(forecast.draws) for forecast in forecasts])
        for level, codes in cells.items():
            collectors[level].add(np.bincount(codes, outcomes))
    actual = weights * np.concatenate([forecast.actual for forecast in forecasts])
    mean = weights * np.concatenate([forecast.mean for forecast in forecasts])
    references = {
        name: BaselineForecast(
            weights * np.concatenate([x.baselines[name].mean for x in forecasts]),
            weights**2 * np.concatenate([x.baselines[name].variance for x in forecasts]),
        )
        for name in (NAIVE, LOG_LOG)
        if all(name in forecast.baselines for forecast in forecasts)
    }
    z_score = NormalDist().inv_cdf((1 + posterior.summariser.mass) / 2)
    for level, codes in cells.items():
        observed, interval = (
            np.bincount(codes, actual),
            itemgetter("lower", "upper")(collectors[level].build_columns()),
        )
        yield _sum_errors(MODEL, level, observed, np.bincount(codes, mean), *interval)
        for name, baseline in references.items():
            centre = np.bincount(codes, baseline.mean)
            margin = z_score * np.sqrt(np.bincount(codes, baseline.variance))
            yield _sum_errors(name, level, observed, centre, centre - margin, centre + margin)


def summarize_sums(sums: pd.DataFrame, keys: Iterable[str] = ()) -> pd.DataFrame:
    """Pool `sums` within `keys`: errors are relative to the total absolute actual volume."""
    totals = sums.groupby([*keys, "model", "level"], sort=False).sum(numeric_only=True)
    volume = totals["volume"].where(totals["volume"] > 0)
    scores = {
        "wmape": totals["absolute_error"] / volume,
        "bias": (totals["error"] / volume).round(12) + 0,
        "coverage": totals["covered"] / totals["count"],
        "count": totals["count"],
    }
    return pd.DataFrame(scores).reset_index()


def describe_skipped_rows(row_count: int) -> list[str]:
    cause = "they need a level that the fit lacks, or a lag of an outcome that is not forecast"
    return [f"Not scored, by any model: {format_count(row_count, 'row')}, since {cause}."][
        :row_count
    ]


def _sum_errors(
    model: str, level: str, actual: Floats, predicted: Floats, lower: Floats, upper: Floats
) -> dict[str, object]:
    tolerance = 1e-9 * np.abs(actual)
    return {
        "model": model,
        "level": level,
        "volume": np.abs(actual).sum(),
        "error": (predicted - actual).sum(),
        "absolute_error": np.abs(predicted - actual).sum(),
        "covered": int(((lower - tolerance <= actual) & (actual <= upper + tolerance)).sum()),
        "count": len(actual),
    }


def _forecast_baselines(
    design: Design,
    selection: RowSelection,
    panel: Panel,
    history_index: Ints,
    history_outcome: Floats,
    index: Ints,
    actual: Floats,
    naive_window: int | None,
) -> dict[str, BaselineForecast]:
    """`actual` is used only for market totals, and only where the model is given them too."""
    spec, all_rows = design.spec, np.concatenate([history_index, index])
    sorted_rows, positions = np.unique(all_rows, return_inverse=True)
    scope = selection.create_subset_evaluator(sorted_rows, design.scope.state.create_replay_state())
    columns = [
        scope.evaluate_numbers(Name(name=name))[positions] for name in _find_regressors(design)
    ]
    if columns and (columns[0] > 0).all():
        columns = [np.log(columns[0]), *(x for x in columns[1:] if np.isfinite(x).all())]
    else:
        columns = []
    regressors = np.reshape(columns, (len(columns), len(all_rows))).T
    series, product = (
        compact_codes(panel.series[all_rows])[0],
        compact_codes(panel.product[all_rows])[0],
    )
    period, weights = panel.period[all_rows], selection.weights[all_rows]
    history, future = (
        Observations(series[part], product[part], period[part], weights[part], regressors[part])
        for part in (slice(len(history_index)), slice(len(history_index), None))
    )
    cases = compact_codes(selection.scope.rows.case[index])[0]
    if spec.kind == "choice":
        shares = baselines.forecast_shares(history, history_outcome, future, cases, naive_window)
        return {NAIVE: shares}
    forecasts = {NAIVE: baselines.forecast_naive(history, history_outcome, future, naive_window)}
    positive = history_outcome[history_outcome > 0]
    has_log_scale = len(positive) and positive.min() < positive.max()
    if columns and has_log_scale and np.mean(history_outcome < 0) <= _MAX_NEGATIVE_SHARE:
        forecasts[LOG_LOG] = baselines.forecast_log_log(history, history_outcome, future)
    if not has_known_totals(spec, selection):
        return forecasts
    totals = np.bincount(cases, actual)
    return {name: baselines.scale_to_totals(x, cases, totals) for name, x in forecasts.items()}


def _find_regressors(design: Design) -> list[str]:
    """Return the price, then the formula's plain numeric columns; nothing without a price."""
    spec, scope, price = design.spec, design.scope, find_price_column(design)
    if spec.kind == "choice" or price is None or not scope.has_variable(price):
        return []
    terms = (term for part in expand_formula_parts(spec) for term in part.formula.terms)
    names = [
        factor.name
        for term in terms
        for factor in term.factors
        if isinstance(factor, Name)
        and factor.name not in spec.lets
        and scope.has_variable(factor.name)
    ]
    numeric = (
        name for name in names if isinstance(scope.evaluate_expression(Name(name=name)), np.ndarray)
    )
    return [*dict.fromkeys([price, *numeric])]


def _describe_columns(mass: float) -> str:
    return (
        "`wmape` is the absolute error and `bias` the forecast minus the actual, both relative to "
        f"the actual volume. `coverage` is the share of actuals inside their {mass:.0%} "
        "predictive interval."
    )


def _describe_method(
    design: Design,
    selection: RowSelection,
    panel: Panel,
    naive_window: int | None,
    has_log_log: bool,
) -> list[str]:
    spec = design.spec
    series = (
        f"each series ({format_list(panel.series_columns)})" if panel.series_columns else "all rows"
    )
    span = f"its last {format_count(naive_window, 'period')}" if naive_window else "the fitted rows"
    notes = [f"`{NAIVE}` is the mean of {series} over {span}."]
    if has_log_log:
        price, *others = _find_regressors(design)
        terms = format_list([f"log({price})", *others])
        notes[0] += f" `{LOG_LOG}` regresses the log outcome on {terms} within {series}."
    if spec.kind == "sales" and has_known_totals(spec, selection):
        notes.append(
            "Each market's total units are taken as known, so only shares are forecast and "
            "`bias` is 0. The baselines are rescaled to the same totals. "
            "To forecast the totals too, add `total` or `market_size`."
        )
    elif spec.kind == "sales" and not spec.total:
        notes.append("Each market's size, with the outside good, is taken as known.")
    elif spec.kind == "choice":
        notes.append("The number of choices is taken as known, so `bias` is 0.")
    if targets.find_outcome_lags(spec) and spec.kind == "choice":
        notes.append("Lagged choices are not simulated, so only the next choice is scored.")
    elif targets.find_outcome_lags(spec):
        notes.append("Lags of the outcome use the model's own forecasts in the scored rows.")
    if columns := targets.find_concurrent_outcome_uses(spec):
        notes.append(
            f"The predictors or `available` read {format_list(columns)} in the row being forecast. "
            "Those inputs are taken as known, so the scores may be optimistic."
        )
    return notes
