"""The figure of actual against fitted volume."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, MaxNLocator, NullFormatter

from choicec.analysis.evaluation.fitted_volumes import summarize_products
from choicec.analysis.plots import BLUE, GREY, ORANGE, Figure, apply_style, truncate_label

_MAX_BARS = 25
_MAX_TIME_PANELS = 6
_OUTLIER_COUNT = 10


@apply_style
def plot_fitted_volumes(volumes: pd.DataFrame) -> Figure:
    """Draw each product's totals, above the largest products' series in `volumes`."""
    products = summarize_products(volumes)
    panel_count = min(len(products), _MAX_TIME_PANELS) if volumes.index.nlevels > 1 else 0
    column_count = 2 if panel_count > 1 else 1
    row_count = -(-panel_count // column_count)
    totals_height = 3.2 if len(products) > _MAX_BARS else 0.9 + 0.24 * len(products)
    heights = [totals_height, *([0.3 + 1.5 * row_count] if panel_count else [])]
    figure = Figure((7.5, sum(heights)), layout="constrained")
    top, *bottom = figure.subfigures(len(heights), 1, squeeze=False, height_ratios=heights)[:, 0]
    if len(products) <= _MAX_BARS:
        axes = top.subplots()
        _draw_totals(axes, products, "Total volume")
    else:
        scatter_axes, axes = top.subplots(1, 2)
        _draw_scatter(scatter_axes, products)
        outliers = (products["fitted"] - products["actual"]).abs().nlargest(_OUTLIER_COUNT).index
        _draw_totals(axes, products.loc[outliers], f"The {len(outliers)} largest errors")
    top.legend(*axes.get_legend_handles_labels(), loc="outside upper right", ncols=2)
    for subfigure in bottom:
        periods = volumes.index.get_level_values(1).unique()
        for number, product in enumerate(products.index[:panel_count], 1):
            axes = subfigure.add_subplot(row_count, column_count, number)
            _draw_series(axes, volumes.loc[product].reindex(periods), product)
        which = f", for the {panel_count} largest" if panel_count < len(products) else ""
        subfigure.suptitle(f"By {periods.name}{which}", x=0.01, ha="left", fontsize=10)
    return figure


def _draw_totals(axes: Axes, products: pd.DataFrame, title: str) -> None:
    positions = np.arange(len(products))
    for column, offset, color in (("actual", -0.19, ORANGE), ("fitted", 0.19, BLUE)):
        axes.barh(positions + offset, products[column], 0.38, color=color, label=column)
    axes.set_yticks(positions, [*map(truncate_label, products.index)])
    axes.set(ylim=(len(products) - 0.4, -0.6), title=title)
    axes.xaxis.set_major_locator(MaxNLocator(4))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def _draw_scatter(axes: Axes, products: pd.DataFrame) -> None:
    values = products[["actual", "fitted"]].to_numpy()
    limits = [values.min(), values.max()]
    axes.plot(limits, limits, color=GREY, linewidth=0.8)
    axes.plot(*values.T, "o", color=BLUE, markersize=3, alpha=0.5, markeredgewidth=0)
    positive = values[values > 0]
    if values.min() >= 0 and len(positive) and positive.max() > 30 * positive.min():
        # Unlike a log scale, this one keeps products that sold nothing.
        for set_scale in (axes.set_xscale, axes.set_yscale):
            set_scale("symlog", linthresh=max(positive.min(), 1e-6 * positive.max()))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(EngFormatter(sep=""))
        axis.set_minor_formatter(NullFormatter())
    axes.set(xlabel="actual", ylabel="fitted", title=f"Total volume of all {len(products):,}")


def _draw_series(axes: Axes, series: pd.DataFrame, product: object) -> None:
    positions = np.arange(len(series))
    axes.plot(positions, series["actual"], ".", color=ORANGE, markersize=3)
    axes.plot(positions, series["fitted"], color=BLUE, linewidth=1)
    ticks = np.unique(np.linspace(0, len(series) - 1, 3).astype(int))
    axes.set_xticks(ticks, [truncate_label(series.index[tick]) for tick in ticks], fontsize=8)
    axes.yaxis.set_major_formatter(EngFormatter(sep=""))
    axes.set_title(truncate_label(product), fontsize=9)
