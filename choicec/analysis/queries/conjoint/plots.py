"""Charts of importances, part-worths and willingness to pay."""

import pandas as pd
from matplotlib.ticker import PercentFormatter

from choicec.analysis.plots import (
    BLUE,
    GREY,
    MAX_ROWS,
    Figure,
    apply_style,
    create_figure,
    truncate_label,
)

_MAX_LEVEL_ROWS = 60


def summarize_attributes(importances: pd.DataFrame) -> pd.DataFrame:
    """Return one row for each attribute of the table `importances`, the most important first."""
    columns = {"importance_lower": "lower", "importance_upper": "upper"}
    table = importances.groupby("attribute")[["importance", *columns]].first()
    return table.rename(columns=columns).sort_values("importance", ascending=False)


def _plot_bars(table: pd.DataFrame, column: str, labels: list[str], title: str) -> Figure:
    figure, (axes,) = create_figure(len(table))
    positions = range(len(table))
    axes.barh(positions, table[column], color=BLUE, alpha=0.6)
    axes.hlines(positions, table["lower"], table["upper"], color="black", linewidth=1)
    axes.axvline(0, color=GREY, linewidth=0.7)
    axes.set_yticks(positions, list(map(truncate_label, labels)))
    axes.set(ylim=(len(table) - 0.4, -0.6), title=title)
    return figure


@apply_style
def plot_importances(importances: pd.DataFrame) -> Figure:
    table = summarize_attributes(importances).head(MAX_ROWS)
    figure = _plot_bars(table, "importance", list(table.index), "Attribute importance")
    figure.axes[0].xaxis.set_major_formatter(PercentFormatter(1))
    return figure


@apply_style
def plot_part_worths(importances: pd.DataFrame) -> Figure:
    table = importances.head(_MAX_LEVEL_ROWS)
    suffix = f" (the first {len(table)} of {len(importances):,})" * (len(table) < len(importances))
    labels = list(table["attribute"] + ": " + table["level"])
    return _plot_bars(table, "part_worth", labels, f"Zero-centred part-worths{suffix}")


@apply_style
def plot_wtp_distribution(distribution: pd.DataFrame) -> Figure:
    terms = distribution["term"].unique()[:MAX_ROWS]
    table = distribution.pivot(index="term", columns="percentile", values="estimate").loc[terms]
    figure, (axes,) = create_figure(len(table))
    positions = range(len(table))
    axes.hlines(positions, table[10], table[90], color=BLUE, linewidth=1)
    axes.hlines(positions, table[25], table[75], color=BLUE, linewidth=7, alpha=0.55)
    axes.plot(table[50], positions, "o", color="black", markersize=4)
    axes.axvline(0, color=GREY, linewidth=0.7)
    axes.set_yticks(positions, list(map(truncate_label, terms)))
    title = "Willingness to pay across people: median, middle 50% and middle 80%"
    axes.set(ylim=(len(table) - 0.4, -0.6), title=title)
    return figure
