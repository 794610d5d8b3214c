"""The waterfall chart of a decomposition."""

import numpy as np
import pandas as pd
from matplotlib.ticker import EngFormatter, MaxNLocator

from choicec.analysis.plots import (
    BLUE,
    GREY,
    ORANGE,
    Figure,
    apply_style,
    create_figure,
    truncate_label,
)


@apply_style
def plot_waterfall(table: pd.DataFrame) -> Figure:
    """Draw `table`, a decomposition without `by`, from the start's total to the end's."""
    start, end, changes = table.attrs["start"], table.attrs["end"], table["estimate"].to_numpy()
    lefts, positions = start + np.cumsum(changes) - changes, np.arange(len(table)) + 1
    figure, (axes,) = create_figure(1.3 * (len(table) + 2), width=7.5)
    axes.use_sticky_edges = False
    colours = np.where(table["driver"] == "unexplained", GREY, np.where(changes < 0, ORANGE, BLUE))
    axes.barh(positions, changes, 0.65, left=lefts, color=colours)
    axes.hlines(
        positions, lefts + table["lower"], lefts + table["upper"], color="black", linewidth=1
    )
    all_positions = np.arange(len(table) + 2)
    axes.vlines([*lefts, end], all_positions[:-1], all_positions[1:], color=GREY, linewidth=0.6)
    axes.plot([start, end], all_positions[[0, -1]], "D", color="black", markersize=5)
    axes.set_yticks(all_positions, ["start", *map(truncate_label, table["driver"]), "end"])
    axes.set(ylim=(len(table) + 1.6, -0.6), title="The change by driver, with intervals")
    digits = 0 if np.abs(changes).max() >= 100 else 2
    texts = [f"{start:,.{digits}f}", *(f"{x:+,.{digits}f}" for x in changes), f"{end:,.{digits}f}"]
    right_axis = axes.secondary_yaxis("right")
    right_axis.set_yticks(all_positions, texts)
    right_axis.tick_params(length=0)
    right_axis.spines["right"].set_visible(False)
    axes.xaxis.set_major_locator(MaxNLocator(6))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    return figure
