"""Fits and tables as plain text and as JSON records."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any

import pandas as pd

from choicec.analysis.evaluation.fit_statistics import format_statistics
from choicec.analysis.export import flatten_table
from choicec.analysis.model_description import format_headline
from choicec.api.fit import Fit, SplitFit
from choicec.dsl.diagnostics import SpecError, format_count

_MAX_EFFECTS = 40
_MAX_ROWS = 200
_NOTE_WIDTH = 100


def format_number(value: float, digits: int = 4) -> str:
    if math.isnan(value):
        return ""
    return f"{value:,.0f}" if 10**digits <= abs(value) + 0.5 < 1e15 else f"{value + 0:.{digits}g}"


def align_columns(
    header: Sequence[str], rows: Sequence[Sequence[str]], is_text: Sequence[bool]
) -> str:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    pads = [str.ljust if text else str.rjust for text in is_text]
    lines = (
        "  ".join(
            pad(cell, width) for pad, cell, width in zip(pads, row, widths, strict=True)
        ).rstrip()
        for row in (header, ["-" * width for width in widths], *rows)
    )
    return "\n".join(lines)


def to_records(table: pd.DataFrame) -> list[dict[str, Any]]:
    flat = flatten_table(table).astype(object)
    return [
        {str(k): v for k, v in row.items()}
        for row in flat.where(flat.notna(), None).to_dict("records")
    ]


def format_cells(table: pd.DataFrame) -> tuple[list[str], list[list[str]], list[bool]]:
    """Return the header and cells of `table` as strings, and whether each column is non-numeric.

    Empty columns are dropped.
    """
    flat = flatten_table(table)
    flat = flat.dropna(axis=1, how="all") if len(flat) else flat
    formats = {"ess_bulk": "{:,.0f}", "r_hat": "{:.3f}", "weight": "{:.2f}", "elpd": "{:,.1f}"}
    formats["z"] = "{:.2f}"
    if "change" in flat:
        formats |= dict.fromkeys(("change", "lower", "upper"), "{:+.2%}")
        if flat["change"].notna().all():  # Only a new product has no interval of change.
            flat = flat.drop(columns=["scenario_lower", "scenario_upper"], errors="ignore")
    if "bias" in flat:
        formats |= {"wmape": "{:.1%}", "bias": "{:+z.1%}", "coverage": "{:.1%}"}

    def format_cell(name: str, value: Any) -> str:
        if pd.isna(value):
            return "(all)" if name == "alternative" else ""
        if isinstance(value, bool):
            return "yes" if value else "no"
        if isinstance(value, float):
            return (
                formats[name].format(round(value, 12) + 0)
                if name in formats
                else format_number(value)
            )
        return str(value)

    header = list(map(str, flat.columns))
    rows = [
        [format_cell(*pair) for pair in zip(header, row, strict=True)]
        for row in flat.itertuples(index=False)
    ]
    return header, rows, [not pd.api.types.is_numeric_dtype(dtype) for dtype in flat.dtypes]


def format_table(table: pd.DataFrame) -> str:
    if "incremental" in table:  # With every interval, a row of `promotions` has 30 columns.
        table = table.loc[:, ~table.columns.str.endswith(("_lower", "_upper"))]
    text, omitted_row_count = (
        align_columns(*format_cells(table.iloc[:_MAX_ROWS])),
        len(table) - _MAX_ROWS,
    )
    return (
        text + f"\n... and {format_count(omitted_row_count, 'more row')}; "
        "`--out` or `--format json` gives all." * (omitted_row_count > 0)
    )


def format_scores(scores: pd.DataFrame) -> str:
    """Format the table of a backtest or of `holdout`, above its notes."""
    notes = "\n".join(textwrap.fill(note, _NOTE_WIDTH) for note in scores.attrs["notes"])
    return f"{format_table(scores)}\n\n{notes}" if len(scores) else notes


def build_scores_record(scores: pd.DataFrame) -> dict[str, Any]:
    return {"rows": to_records(scores), "notes": scores.attrs["notes"]}


def get_holdout_scores(fit: Fit) -> pd.DataFrame:
    """Return the `holdout` scores, or no rows and the cause if only the density can be computed."""
    try:
        return fit.holdout_scores()
    except SpecError as failure:
        scores = pd.DataFrame()
        scores.attrs["notes"] = [f"They have no forecast: {failure.diagnostics[0].message}."]
        return scores


def format_method_summary(fit: Fit) -> str:
    return f"{_describe_method(fit)}\n{fit.fitted.result.describe_errors()}"


def _describe_method(fit: Fit) -> str:
    chain_count, draw_count, _ = fit.fitted.result.draws.shape
    interval = f"{fit.interval * 100:g}%"
    if fit.method == "mle":
        log_likelihood_text = f"log-likelihood {fit.log_likelihood:.4f}"
        return f"Maximum likelihood: {log_likelihood_text}; {interval} confidence intervals."
    if gmm := fit.fitted.result.gmm:
        steps = {1: "One-step GMM (2SLS weights)", 2: "Two-step GMM"}
        name = steps[fit.fitted.result.settings.gmm_steps]
        return f"{name}: objective {gmm.objective:.4f}; {interval} confidence intervals."
    size = f"{format_count(chain_count, 'chain')} of {draw_count:,} draws"
    if fit.method == "imported":
        return f"Imported draws: {size}; {interval} highest-density intervals."
    method_text = {
        "laplace": f"Laplace approximation: {draw_count:,} draws",
        "nuts": f"NUTS: {size}, {format_count(fit.divergences or 0, 'divergence')}",
        "metropolis": f"Metropolis, selected instead of NUTS by a pilot run: {size}",
        "split_hmc": f"Split HMC, selected instead of NUTS by a pilot run: {size}",
        "gibbs": f"Gibbs, selected instead of NUTS by a pilot run: {size}",
    }[fit.sampler or fit.method]
    return f"{method_text}, seed {fit.seed}; {interval} highest-density intervals."


def format_group_heading(group: str | None) -> str:
    return "" if group is None else f"== {group} ==\n"


def format_fit(fit: Fit | SplitFit) -> str:
    if isinstance(fit, SplitFit):
        return "\n\n".join(
            format_group_heading(group) + format_fit(group_fit) for group, group_fit in fit.items()
        )
    full_summary, common_summary = fit.summary(), fit.summary(effects=False)
    effect_count = len(full_summary) - len(common_summary)
    parts = [
        f"{format_headline(fit.fitted.design)}\n{format_method_summary(fit)}",
        format_table(full_summary if effect_count <= _MAX_EFFECTS else common_summary),
    ]
    if effect_count > _MAX_EFFECTS:
        parts.append(
            f"{effect_count:,} coefficients of single levels are in `--format json` and the "
            "saved fit."
        )
    parts.append(format_statistics(fit.statistics()))
    if fit.fitted.result.gmm:
        parts.append(f"Instrument tests\n{format_table(fit.instrument_tests())}")
    if fit.holdout_log_density is not None:
        parts.append(f"Held-out log predictive density: {fit.holdout_log_density:.2f}")
        parts.append(f"Accuracy in the held-out rows\n{format_scores(get_holdout_scores(fit))}")
    return "\n\n".join(parts)


def build_fit_record(fit: Fit | SplitFit) -> dict[str, object]:
    diagnostics = [diagnostic.to_record() for diagnostic in fit.diagnostics]
    if isinstance(fit, SplitFit):
        groups = [
            {"group": group, **build_fit_record(group_fit)} for group, group_fit in fit.items()
        ]
        return {"method": fit.method, "groups": groups, "diagnostics": diagnostics}
    record: dict[str, object] = {
        "method": fit.method,
        "sampler": fit.sampler,
        "log_likelihood": fit.log_likelihood,
        "statistics": fit.statistics().to_dict(),
        "parameters": fit.summary().to_dict("index"),
        "divergences": fit.divergences,
        "cluster_keys": fit.cluster_keys,
        "diagnostics": diagnostics,
    }
    if fit.holdout_log_density is not None:
        record["holdout_log_density"] = fit.holdout_log_density
        record["holdout"] = build_scores_record(get_holdout_scores(fit))
    if gmm := fit.fitted.result.gmm:
        record["gmm_objective"] = gmm.objective
        record["instrument_tests"] = to_records(fit.instrument_tests())
    if fit.fitted.result.robust_errors:
        record["robust_errors"] = fit.fitted.result.robust_errors
    return record
