"""The estimates of several models side by side, as a DataFrame or a file."""

import os
from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from choicec.analysis.evaluation.fit_statistics import format_statistic
from choicec.analysis.export import write_workbook
from choicec.analysis.table_formats import TEXT_FORMATTERS
from choicec.api.fit import Fit, SplitFit
from choicec.dsl.diagnostics import create_error
from choicec.storage.input_paths import list_input_paths
from choicec.storage.outputs import OutputKind, open_output

_STAR_THRESHOLDS = (0.05, 0.01, 0.001)


def export_estimates(
    fits: Mapping[str, Fit | SplitFit], target: str | os.PathLike[str], *, force: bool = False
) -> None:
    """Write the estimates and statistics of `fits` side by side, to a .md, .tex or .xlsx file.

    Each `split by` group has its own column. `force` is as in `export`.
    """
    path, columns = Path(target), _flatten_fits(fits)
    input_paths = [x for fit in columns.values() for x in list_input_paths(fit.fitted.study)]
    with open_output(path, OutputKind.ESTIMATES, input_paths, force) as temporary_path:
        if formatter := TEXT_FORMATTERS.get(path.suffix.lower()):
            temporary_path.write_text(formatter(*build_estimate_cells(columns)), encoding="utf-8")
        else:
            estimates, statistics = _build_tables(columns)
            write_workbook({"Estimates": estimates, "Statistics": statistics}, temporary_path)


def build_estimate_cells(
    fits: Mapping[str, Fit | SplitFit],
) -> tuple[list[str], list[list[str]], str]:
    """Return the header, rows and note of a table with each sd in parentheses below its
    estimate.
    """
    columns = _flatten_fits(fits)
    estimates, statistics = _build_tables(columns)
    rows = []
    for name, values in estimates.iterrows():
        pairs = [_format_estimate(values[model]) for model in columns]
        rows += [[str(name), *(pair[0] for pair in pairs)], ["", *(pair[1] for pair in pairs)]]
    rows += [
        [str(name), *("" if pd.isna(x) else format_statistic(str(name), x) for x in values)]
        for name, values in statistics.iterrows()
    ]
    rows.append(["method", *(fit.method for fit in columns.values())])
    if any(fit.cluster_keys for fit in columns.values()):
        rows.append(["clustered by", *(", ".join(fit.cluster_keys) for fit in columns.values())])
    note = "Standard errors or posterior sds in parentheses."
    if "p_value" in estimates.columns.get_level_values(1):
        legend = (f"{'*' * count} p < {x}" for count, x in enumerate(_STAR_THRESHOLDS, 1))
        note += f" {', '.join(legend)}."
    return ["", *columns], rows, note


def _flatten_fits(fits: Mapping[str, Fit | SplitFit]) -> dict[str, Fit]:
    is_valid = isinstance(fits, Mapping) and all(
        isinstance(x, Fit | SplitFit) for x in fits.values()
    )
    if not is_valid or not fits:
        hint = 'Pass fits of regression, choice or sales models by name: {"flat": a, "nested": b}.'
        raise create_error("bad-argument", None, "`fits` must map names to fits", hint)
    columns: dict[str, Fit] = {}
    for name, fit in fits.items():
        columns |= (
            {str(name): fit}
            if isinstance(fit, Fit)
            else {f"{name}: {group}": x for group, x in fit.items()}
        )
    return columns


def _build_tables(fits: Mapping[str, Fit]) -> tuple[pd.DataFrame, pd.DataFrame]:
    summaries = {
        name: fit.summary(effects=False).filter(["estimate", "sd", "p_value"])
        for name, fit in fits.items()
    }
    statistics = {name: fit.statistics() for name, fit in fits.items()}
    return pd.concat(summaries, axis=1), pd.concat(statistics, axis=1)


def _format_estimate(values: pd.Series) -> tuple[str, str]:
    if pd.isna(values["estimate"]):
        return "", ""
    stars = "*" * sum(values.get("p_value", 1.0) < x for x in _STAR_THRESHOLDS)
    return f"{values['estimate']:.4g}{stars}", f"({values['sd']:.3g})" if values["sd"] > 0 else ""
