"""`diff`: what changed between two fits."""

import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
import pandas as pd

from choicec.analysis.queries.planning.data_changes import compare_data
from choicec.analysis.queries.planning.fitted_panel import FittedPanel
from choicec.analysis.queries.registry import QUERIES
from choicec.api.fit import Fit, SplitFit
from choicec.api.loading import load_fit
from choicec.dsl.diagnostics import SpecError, SpecWarning, create_error
from choicec.dsl.ir import statements as st
from choicec.dsl.ir.nodes import strip_spans
from choicec.dsl.ir.spec import Spec

_LISTED_ROW_COUNT = 25
_MIN_RELATIVE_CHANGE = 1e-9


@dataclass(frozen=True, repr=False)
class FitDiff:
    spec: pd.DataFrame
    """The statements that were added or removed."""
    data: pd.DataFrame
    estimates: pd.DataFrame
    """`old`, `new`, `difference`, `z` and `significant` for each `item`, the largest `z` first."""
    answers: pd.DataFrame
    notes: list[str]

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        return {name: getattr(self, name) for name in ("spec", "data", "estimates", "answers")}

    def format_sections(self, format_table: Callable[[pd.DataFrame], str]) -> str:
        """Return the tables as text, with only the largest changes of estimates and answers."""
        sections = []
        for name, table in self.tables.items():
            title = name.capitalize()
            if "z" in table:
                title += (
                    f" ({table['significant'].sum():,} of {len(table):,} changed significantly)"
                )
                table = table[table["difference"] != 0].head(_LISTED_ROW_COUNT)
            sections.append(f"{title}\n{format_table(table) if len(table) else 'No change.'}")
        return "\n\n".join([*sections, *self.notes])

    def __repr__(self) -> str:
        return self.format_sections(lambda table: table.to_string(index=False))


def diff(
    old: Fit | SplitFit | str | os.PathLike[str], new: Fit | SplitFit | str | os.PathLike[str]
) -> FitDiff:
    """Return what changed from the fit `old` to the fit `new`. Each may be a saved fit's path."""
    fits = [load_fit(x) if isinstance(x, str | os.PathLike) else x for x in (old, new)]
    if not all(isinstance(fit, Fit | SplitFit) for fit in fits):
        message = "`old` and `new` must be fits of regression, choice or sales models"
        raise create_error("bad-argument", None, message, "Pass two fits, or their saved files.")
    threshold = NormalDist().inv_cdf((1 + fits[1].interval) / 2)
    with warnings.catch_warnings(action="ignore", category=SpecWarning):
        answers = [_index_by_item(list(_iterate_answers(fit)), fit.interval) for fit in fits]
    estimates = [_index_by_item([_tabulate_parameters(fit)], fit.interval) for fit in fits]
    notes = [
        "`z` is the difference over its sd, with the fits taken as independent, and `significant` "
        f"means beyond {threshold:.2f}. Fits that share rows should differ by less than that."
    ]
    settings = [f"`{fit.method}`" for fit in fits]
    notes += [f"The method changed from {' to '.join(settings)}."] * (len(set(settings)) > 1)
    codes = [{diagnostic.code for diagnostic in fit.diagnostics} for fit in fits]
    notes += [f"The new fit has the warning `{code}`." for code in sorted(codes[1] - codes[0])]
    return FitDiff(
        _compare_specs(fits[0].spec, fits[1].spec),
        compare_data(*(FittedPanel(list(fit.get_contexts().values())) for fit in fits)),
        _compare_items(estimates, threshold),
        _compare_items(answers, threshold),
        notes,
    )


def _compare_specs(old: Spec, new: Spec) -> pd.DataFrame:
    records = []
    for change, spec, other in (("removed", old, new), ("added", new, old)):
        other_statements, lines = [*map(strip_spans, other.statements)], spec.lines
        for statement in spec.statements:
            if strip_spans(statement) not in other_statements:
                span = statement.span
                texts = lines.get(span.file, [])[span.line - 1 : span.end_line] if span else []
                if span and texts:
                    texts[-1] = texts[-1][: span.end_column - 1]
                records.append((change, " ".join(map(str.strip, texts)) or statement.kind))
    return pd.DataFrame(records, columns=["status", "statement"])


def _tabulate_parameters(fit: Fit | SplitFit) -> tuple[str, pd.DataFrame, str]:
    summary = fit.summary()[["estimate", "lower", "upper"]]
    return "", summary.reset_index(), "estimate"


def _iterate_answers(fit: Fit | SplitFit) -> Iterator[tuple[str, pd.DataFrame, str]]:
    """Yield the title of each answer, its table and the column of its estimate."""
    yield "ask", fit.ask(), "estimate"
    with suppress(SpecError):  # A model with no price has no elasticities.
        table = fit.elasticities()
        is_own = (table["responding"] == table["changed"]) | table["changed"].isna()
        yield "elasticity", table[is_own].drop(columns="changed"), "estimate"
    for method, record in QUERIES.items():
        for name in fit.spec.list_block_names(record.statement or ""):
            table = getattr(fit, method)(name)
            column = record.estimate_column or table.columns[table.columns.get_loc("lower") - 1]
            yield f"{record.statement} {name}", table, column
    for name in (block.name.text for block in fit.spec.find_all(st.Optimize)):
        yield f"optimize {name}", fit.scenario(name), "change"


def _index_by_item(tables: list[tuple[str, pd.DataFrame, str]], mass: float) -> pd.DataFrame:
    """Return the `estimate` and `sd` of every row of `tables`, indexed by its title and labels."""
    parts = []
    for title, table, column in tables:
        leading = table.iloc[:, : table.columns.get_loc(column)]
        labels = leading.select_dtypes(exclude="float")
        items = [
            ", ".join(str(x) for x in (title, *row) if not pd.isna(x) and x != "")
            for row in labels.to_numpy(object)
        ]
        sd = (table["upper"] - table["lower"]) / (2 * NormalDist().inv_cdf((1 + mass) / 2))
        parts.append(pd.DataFrame({"estimate": table[column], "sd": sd}).set_axis(items))
    rows = pd.concat(parts).astype(float)
    return rows[~rows.index.duplicated()]


def _compare_items(sides: list[pd.DataFrame], threshold: float) -> pd.DataFrame:
    old, new = sides[0].align(sides[1], join="outer", axis=0)
    change = new["estimate"] - old["estimate"]
    change = change.mask(change.abs() <= _MIN_RELATIVE_CHANGE * old["estimate"].abs(), 0.0)
    z = (change / np.hypot(old["sd"], new["sd"])).mask(change == 0, 0.0)
    z = z.where(np.isfinite(z))  # An exact quantity has no uncertainty to compare with.
    table = pd.DataFrame(
        {"old": old["estimate"], "new": new["estimate"], "difference": change, "z": z}
    )
    table = table.assign(significant=z.abs() > threshold).rename_axis("item").reset_index()
    return table.sort_values("z", key=np.abs, ascending=False, kind="stable", ignore_index=True)
