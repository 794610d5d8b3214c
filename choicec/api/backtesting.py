"""Rolling-origin backtests: refit on the past, forecast the next periods, and score them."""

import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from choicec.analysis.evaluation import scoring
from choicec.analysis.evaluation.folds import plan_folds
from choicec.analysis.evaluation.panel import (
    Level,
    LevelsLike,
    Panel,
    find_time_column,
    get_spec_columns,
    parse_levels,
    read_labels,
)
from choicec.analysis.scenarios.derived_table import DerivedTable
from choicec.api.fit import Fit
from choicec.api.model import compile_parametric_model
from choicec.api.specs import SpecLike, validate_spec
from choicec.compiler.arrays import Bools
from choicec.compiler.data.readers import read_table
from choicec.compiler.data.values import find_label
from choicec.compiler.expressions.learned_state import LearnedState
from choicec.compiler.pipeline import add_group_prefix, prepare_selection
from choicec.compiler.selection.row_selection import RowSelection, select_rows
from choicec.dsl.diagnostics import (
    Diagnostic,
    SpecError,
    SpecWarning,
    attach_source_context,
    create_error,
    format_count,
)
from choicec.dsl.ir import statements as st
from choicec.dsl.ir.spec import Spec
from choicec.dsl.registry.statements import QUERY_STATEMENTS


def backtest(
    spec: SpecLike | Sequence[SpecLike] | Mapping[str, SpecLike],
    data: object = None,
    *,
    along: str | None = None,
    horizon: int | None = None,
    folds: int | None = None,
    by: LevelsLike | None = None,
    by_fold: bool = False,
    **settings: Any,
) -> pd.DataFrame:
    """Return `wmape`, `bias` and `coverage` by `model` and `level`, beside two baselines.

    Each of `folds` refits on the periods of the column `along` up to its origin, and forecasts the
    next `horizon` periods. `by` is the columns of one level, or a list of levels. Several specs
    add a `spec` column, and `by_fold` a `fold` column. `settings` are those of `Model.fit`.
    """
    levels, specs = parse_levels(by), _name_specs(spec)
    tables = {}
    for name, source in specs.items():
        flat_spec, _ = validate_spec(source)
        with attach_source_context(flat_spec):
            tables[name] = _run_backtest(
                flat_spec, data, along, horizon, folds, levels, by_fold, settings
            )
        for diagnostic in tables[name].attrs["diagnostics"]:
            warnings.warn(diagnostic.render(flat_spec.sources), SpecWarning, stacklevel=2)
    return next(iter(tables.values())) if len(tables) == 1 else _stack_tables(tables)


def _name_specs(specs: SpecLike | Sequence[SpecLike] | Mapping[str, SpecLike]) -> dict[str, Any]:
    if isinstance(specs, Spec | str | os.PathLike):
        return {"": specs}
    if not isinstance(specs, Sequence | Mapping) or not specs:
        message = "`backtest` takes a spec, or a list or mapping of one or more specs"
        raise create_error(
            "bad-option", None, message, "Pass a path, or the result of `choicec.parse`."
        )
    if isinstance(specs, Mapping):
        return {str(name): spec for name, spec in specs.items()}
    paths = [f"spec {n}" if isinstance(x, Spec) else os.fspath(x) for n, x in enumerate(specs, 1)]
    stems = [Path(path).stem for path in paths]
    return dict(zip(stems if len(set(stems)) == len(stems) else paths, specs, strict=True))


def _stack_tables(tables: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """Each spec keeps its own baselines, since specs may differ in rows and in what is known."""
    stacked = pd.concat(tables, names=["spec"]).reset_index("spec").reset_index(drop=True)
    notes = [table.attrs["notes"] for table in tables.values()]
    common = [note for note in notes[0] if all(note in others for others in notes)]
    specific = [
        f"{name}: {note}"
        for name, table in tables.items()
        for note in table.attrs["notes"]
        if note not in common
    ]
    naive = stacked[stacked["model"] == scoring.NAIVE].groupby("spec").first()
    if not np.allclose(naive[["wmape", "count"]], naive[["wmape", "count"]].iloc[0]):
        specific.append(
            "The specs differ in their rows or in what is taken as known: "
            "compare each with its own baselines."
        )
    stacked.attrs = {
        "notes": common + specific,
        "folds": [{"spec": n, **fold} for n, t in tables.items() for fold in t.attrs["folds"]],
        "diagnostics": [x for table in tables.values() for x in table.attrs["diagnostics"]],
    }
    return stacked


def _run_backtest(
    spec: Spec,
    data: object,
    along: str | None,
    horizon: int | None,
    fold_count: int | None,
    levels: Sequence[Level] | None,
    by_fold: bool,
    settings: Mapping[str, Any],
) -> pd.DataFrame:
    if spec.kind == "comparables":
        message = "`backtest` does not apply to a comparables model"
        raise create_error(
            "misplaced-statement", spec.find_first(st.Comparables), message, "Use `holdout`."
        )
    has_holdout = spec.find_first(st.Holdout) is not None
    statements = tuple(s for s in spec.statements if s.kind not in ("holdout", *QUERY_STATEMENTS))
    spec = spec.model_copy(update={"statements": statements})
    selection = prepare_selection(spec, read_table(spec, data), LearnedState())
    panel = _build_panel(selection, along)
    scope, row_mask = selection.scope, scoring.get_scored_rows(selection)
    level_codes = scoring.encode_levels(selection, panel, levels)
    folds = plan_folds(int(panel.period[row_mask].max()) + 1, horizon, fold_count)
    horizon = folds[0].last_period - folds[0].first_period + 1
    times = read_labels(scope, str(panel.time_column)).to_texts()
    period_names = dict(zip(panel.period[row_mask], times[row_mask], strict=True))
    evaluations, fold_records = [], []
    diagnostics: dict[object, Diagnostic] = {}
    for number, fold in enumerate(folds, 1):
        start, end = period_names[fold.first_period], period_names[fold.last_period]
        fold_name = f"fold {number} ({panel.time_column} {start} to {end})"
        history_rows = panel.period < fold.first_period
        target_rows = ~history_rows & (panel.period <= fold.last_period)
        try:
            fit = _fit_history(selection, history_rows, settings)
            fits = [part.fitted for part in ([fit] if isinstance(fit, Fit) else fit.values())]
            # `keep`, `available` and `weights` reuse the constants learned from the history.
            replayed = select_rows(
                spec, scope.rows, LearnedState(dict(fits[0].design.scope.state.learned))
            )
            evaluation = scoring.evaluate_fits(
                fits, replayed, panel, level_codes, history_rows, target_rows, horizon
            )
        except SpecError as failure:
            raise SpecError(add_group_prefix(x, fold_name) for x in failure.diagnostics) from None
        evaluations.append(evaluation)
        fold_records.append({"fold": number, "start": start, "end": end})
        for diagnostic in fit.diagnostics:
            warning = add_group_prefix(diagnostic, fold_name).model_copy(
                update={"severity": "warning"}
            )
            diagnostics.setdefault((diagnostic.code, diagnostic.span), warning)
    sums = pd.concat([x.sums.assign(fold=number) for number, x in enumerate(evaluations, 1)])
    table = scoring.summarize_sums(sums, ["fold"] if by_fold else [])
    windows = "; ".join(f"{record['start']} to {record['end']}" for record in fold_records)
    notes = [
        f"{format_count(len(folds), 'fold')} of {format_count(horizon, 'period')} along "
        f"`{panel.time_column}`: {windows}. Each is forecast from a fit to all earlier periods, "
        "with its prices and other inputs as they were.",
        *evaluations[-1].notes,
        *scoring.describe_skipped_rows(sum(x.skipped_row_count for x in evaluations)),
        *["The folds replace the spec's `holdout`."] * has_holdout,
    ]
    table.attrs = {"notes": notes, "folds": fold_records, "diagnostics": [*diagnostics.values()]}
    return table


def _build_panel(selection: RowSelection, along: str | None) -> Panel:
    scope, row_mask = selection.scope, scoring.get_scored_rows(selection)
    if not row_mask.any():
        raise create_error(
            "no-data", scope.spec.find_first(st.Keep), "no rows are left", "Loosen `keep`."
        )
    columns = [*dict.fromkeys([*get_spec_columns(scope), *scope.rows.table.names])]
    along = along or find_time_column(scope, row_mask, columns)
    if along is None:
        hint = 'Name it with `along="week"` or `--along week`. Without time, use `holdout`.'
        raise create_error("unknown-column", None, "no column looks like a time", hint)
    return Panel.from_scope(scope, row_mask, along, columns)


def _fit_history(selection: RowSelection, history_rows: Bools, settings: Mapping[str, Any]) -> Any:
    """Fit on a table without the later rows, so that no learned constant can depend on them."""
    rows = selection.scope.rows
    history = DerivedTable(rows.table, np.unique(rows.source[history_rows]), {})
    spec = selection.scope.spec
    if spec.layout and not spec.among:
        products = rows.alternatives
        launched = set(products.levels) - set(products.to_texts()[history_rows])
        spec = _remove_nest_members(spec, sorted(launched))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", SpecWarning)
        return compile_parametric_model(spec, history, keep_going=True).fit(**settings)


def _remove_nest_members(spec: Spec, products: Sequence[str]) -> Spec:
    """Return `spec` without `products` in its written nests, and without the nests left empty."""

    def prune_members(members: Sequence[st.Member]) -> Iterator[st.Member]:
        for member in members:
            if member.members is None and find_label(member.label.text, products) is None:
                yield member
            elif children := tuple(prune_members(member.members or ())):
                yield member.model_copy(update={"members": children})

    statements = tuple(
        statement.model_copy(update={"members": tuple(prune_members(statement.members))})
        if isinstance(statement, st.Nests) and statement.members
        else statement
        for statement in spec.statements
    )
    return spec.model_copy(update={"statements": statements})
