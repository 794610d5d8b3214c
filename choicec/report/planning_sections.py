"""The report's opening sections: forecasts, decompositions and promotions."""

from collections.abc import Iterator

import pandas as pd

from choicec.analysis.queries.planning.plots import plot_waterfall
from choicec.report.html import Finding, Section
from choicec.report.query_results import RunResults
from choicec.report.text import format_number

_TITLES = {"forecast": "Forecast", "decompose": "Why sales changed", "promotion": "Promotions"}
_LISTED_EVENT_COUNT = 50


def build_planning_sections(results: RunResults) -> Iterator[Section]:
    """Each section leads with the total, which is evaluated apart since intervals do not add."""
    fit = results.fit
    for kind, tables in results.blocks.items():
        for name, table in tables.items():
            title = f"{_TITLES.get(kind, kind.capitalize())}: {name}"
            section = Section(
                title, [*table.attrs["notes"]], table.attrs["diagnostics"], tables=[table]
            )
            if kind == "forecast":
                total = table if len(table) == 1 else fit.forecast(name, by=[])
                section.notes.insert(0, f"In total: {_describe_measures(total)}.")
            elif kind == "decompose":
                total = table if table.columns[0] == "driver" else fit.decompose(name, by=[])
                section.figures.append(plot_waterfall(total))
            elif kind == "promotion":
                summary = _describe_measures(fit.promotions(name, by=[]))
                section.notes.insert(0, f"Over all {len(table):,} events: {summary}.")
                section.notes.append("The largest events follow; `choicec promotions` lists all.")
                largest = table.nlargest(_LISTED_EVENT_COUNT, "incremental")
                section.tables = [largest.loc[:, ~table.columns.str.endswith(("_lower", "_upper"))]]
            if kind in ("forecast", "promotion"):
                section.finding = Finding(_TITLES[kind], name.replace("_", " "), section.notes[:1])
            yield section


def _describe_measures(total: pd.DataFrame) -> str:
    """Describe each nonzero column of the one-row `total` that its interval's columns follow."""
    row, names = total.iloc[0], list(total.columns)
    return "; ".join(
        f"{name.replace('_', ' ')} {format_number(row[name], 3)} "
        f"({format_number(row[lower], 3)} to {format_number(row[upper], 3)})"
        for name, lower, upper in zip(names, names[1:], names[2:], strict=False)
        if lower.endswith("lower") and abs(row[name]) > 0
    )
