"""Figures from result tables. A long table is truncated, and the title gives the row counts."""

import io
from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure as BareFigure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from choicec.compiler.data.values import parse_float
from choicec.compiler.design import Design
from choicec.dsl.diagnostics import format_list

BLUE, ORANGE, GREY, GREEN = "#2563a8", "#d9730d", "#6b7280", "#2f855a"
MAX_ROWS = 25
_STYLE: Any = {
    "text.parse_math": False,  # A label such as "$2 off" is text.
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "font.size": 9,
    "legend.frameon": False,
}


class Figure(BareFigure):
    """Shows itself in a notebook without pyplot."""

    def png(self) -> bytes:
        buffer = io.BytesIO()
        with mpl.rc_context(_STYLE):
            self.savefig(buffer, format="png", dpi=130, metadata={"Software": None})
        return buffer.getvalue()

    _repr_png_ = png


def apply_style[**P](plot_function: Callable[P, Figure]) -> Callable[P, Figure]:
    @wraps(plot_function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> Figure:
        with mpl.rc_context(_STYLE):
            return plot_function(*args, **kwargs)

    return wrapper


def create_figure(
    row_count: float, panel_count: int = 1, width: float = 7.0
) -> tuple[Figure, list[Axes]]:
    figure = Figure((width, 1.1 + 0.24 * row_count), layout="constrained")
    return figure, list(figure.subplots(1, panel_count, squeeze=False)[0])


def truncate_label(label: object) -> str:
    text = str(label)
    return text if len(text) <= 36 else f"{text[:17]}…{text[-18:]}"


def _plot_intervals(
    axes: Axes,
    table: pd.DataFrame,
    estimate_column: str,
    colour: str = BLUE,
    shift: float = 0,
    label: str = "",
) -> None:
    y_positions = np.arange(len(table)) + shift
    axes.hlines(y_positions, table["lower"], table["upper"], color=colour, linewidth=2, alpha=0.55)
    axes.plot(table[estimate_column], y_positions, "o", color=colour, markersize=4, label=label)
    axes.set_yticks(range(len(table)), list(map(truncate_label, table.index)))
    axes.set_ylim(len(table) - 0.4, -0.6)


def _format_title(text: str, shown_count: int, total_count: int, criterion: str) -> str:
    return (
        text
        if shown_count == total_count
        else f"{text} (the {shown_count} {criterion} of {total_count:,})"
    )


@apply_style
def plot_coefficients(summary: pd.DataFrame) -> Figure:
    """Plot `summary` with one panel for each term, since terms have different units."""
    terms = list(summary.groupby([name.partition("[")[0] for name in summary.index], sort=False))[
        :12
    ]
    shown = [
        table.iloc[np.unique(np.linspace(0, len(table) - 1, 15).astype(int))] for _, table in terms
    ]
    heights = [len(table) + 0.6 for table in shown]
    figure = Figure((7, 0.4 + sum(0.2 * height + 0.3 for height in heights)), layout="constrained")
    panels = figure.subplots(len(shown), 1, height_ratios=heights, squeeze=False)[:, 0]
    for axes, table, (_, term_table) in zip(panels, shown, terms, strict=True):
        _plot_intervals(axes, table, "estimate")
        axes.axvline(0, color=GREY, linewidth=0.7)
        if len(table) < len(term_table):
            axes.set_title(
                f"{len(table)} of {len(term_table):,}", loc="right", fontsize=8, color=GREY
            )
    return figure


@apply_style
def plot_nest_tree(design: Design, summary: pd.DataFrame) -> Figure:
    """Plot the nest tree of `design`, down to the deepest level that keeps it within 45 nests."""
    assert design.shares is not None
    nests, labels, root = (
        design.shares.tree,
        design.scope.rows.alternatives.levels,
        len(design.shares.tree.parent),
    )
    depths = np.array([len(list(nests.iterate_ancestors(nest))) for nest in range(root + 1)])
    max_depth = max(
        [1, *(depth for depth in range(depths.max() + 1) if (depths <= depth).sum() <= 45)]
    )
    texts: list[tuple[int, float, str, bool]] = []
    edges: list[tuple[int, float, float]] = []
    line = iter(range(10**9))

    def lay_out_nest(nest: int, depth: int) -> float:
        child_nests = np.flatnonzero(nests.parent == nest)[::-1][: 45 if depth < max_depth else 0]
        membership = [
            index == nest or (depth == max_depth and nest in nests.iterate_ancestors(index))
            for index in nests.leaf_nest
        ]
        leaves = [labels[code] for code in nests.leaf_alternative[membership]]
        leaves += [
            labels[code]
            for code, membership in nests.shared.items()
            if nest in (index for index, _ in membership[1:])
        ]
        if len(nests.leaf_alternative) > MAX_ROWS and leaves:
            leaves = [format_list(map(truncate_label, leaves), 1)]
        heights = [lay_out_nest(child, depth + 1) for child in child_nests]
        for leaf in leaves:
            heights.append(next(line))
            texts.append(
                (depth + 1, heights[-1], leaf if len(leaves) == 1 else truncate_label(leaf), False)
            )
        middle = (min(heights) + max(heights)) / 2
        edges.extend((depth, middle, height) for height in heights)
        if nest != root:
            row = summary.loc[design.parameters.get_name(nests.lambdas[nest])]
            value = f"λ {row['estimate']:.2f} ({row['lower']:.2f} to {row['upper']:.2f})"
            texts.append((depth, middle, f"{truncate_label(nests.nests[nest][-1])}\n{value}", True))
        return middle

    lay_out_nest(root, 0)
    figure, (axes,) = create_figure(1.7 * next(line), width=2.6 + 1.9 * max_depth)
    for depth, start, end in edges:
        axes.plot(
            [depth, depth + 0.5, depth + 0.5, depth + 1],
            [start, start, end, end],
            color=GREY,
            linewidth=0.8,
        )
    box = {"boxstyle": "round,pad=0.25", "facecolor": "#e8f0fa", "edgecolor": BLUE}
    for x, y, text, is_nest in texts:
        style = {"ha": "center", "bbox": box} if is_nest else {"ha": "left"}
        axes.text(x + 0.03 * (not is_nest), y, text, va="center", fontsize=8, **style)
    axes.set(xlim=(0, max_depth + 1.9), ylim=(max(y for _, y, _, _ in texts) + 0.7, -0.7))
    axes.set_title("Nests: the lower λ, the closer the substitutes inside")
    axes.axis("off")
    return figure


@apply_style
def plot_elasticity_heat_map(table: pd.DataFrame, column: str) -> Figure:
    """Plot the elasticities in `table`.

    Own and cross elasticities differ in magnitude, so their colour scales are normalized
    separately.
    """
    rows, columns = (list(dict.fromkeys(table[side])) for side in ("responding", "changed"))
    matrix = (
        table.pivot(index="responding", columns="changed", values="estimate")
        .loc[rows, columns]
        .to_numpy(float)
    )
    is_own = np.equal.outer(np.array(rows, dtype=object), np.array(columns, dtype=object))
    figure, (axes,) = create_figure(4 + 1.25 * len(rows), width=min(3.6 + 0.5 * len(columns), 10))
    shades = np.zeros(matrix.shape)
    for cell_mask in (is_own, ~is_own):
        shades[cell_mask] = matrix[cell_mask] / max(
            np.nanmax(np.abs(matrix[cell_mask]), initial=0), 1e-12
        )
    axes.imshow(shades, cmap="RdBu", vmin=-1.7, vmax=1.7, aspect="auto")
    for (row, column_index), value in np.ndenumerate(matrix):
        if len(columns) <= 14 or is_own[row, column_index]:
            axes.text(
                column_index,
                row,
                f"{value:.2f}" if len(columns) <= 14 else f"{value:.1f}",
                ha="center",
                va="center",
                fontsize=7.5,
            )
    axes.set_xticks(
        range(len(columns)), list(map(truncate_label, columns)), rotation=40, ha="right"
    )
    axes.set_yticks(range(len(rows)), list(map(truncate_label, rows)))
    axes.set(
        xlabel=f"whose {column} rises by 1%",
        ylabel="per cent change in units of",
        title="Elasticities",
    )
    return figure


@apply_style
def plot_changes(table: pd.DataFrame, name: str) -> Figure:
    quantity = table["quantity"].iloc[0]
    rows = table[(table["quantity"] == quantity) & table["alternative"].notna()]
    if rows["change"].isna().sum() > 1:
        return _plot_scenario_levels(
            rows[rows["scenario"] != 0], f"{truncate_label(name)}: {quantity}"
        )
    rows = rows.dropna(subset="change")
    if rows["scenario"].any():
        # A removed product's -100% would squeeze the changes that matter.
        rows = rows[rows["scenario"] != 0].set_index("alternative")
    else:
        rows, quantity = table.set_index("quantity"), "the totals"
    shown = rows[rows["change"].abs().rank(ascending=False, method="first") <= MAX_ROWS]
    figure, (axes,) = create_figure(len(shown) + 1)
    _plot_intervals(axes, shown, "change")
    axes.axvline(0, color=GREY, linewidth=0.7)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.set_title(
        _format_title(
            f"{truncate_label(name)}: relative change in {quantity}",
            len(shown),
            len(rows),
            "largest",
        )
    )
    return figure


def _plot_scenario_levels(rows: pd.DataFrame, title: str) -> Figure:
    """Plot the scenario values of `rows`, for new products that have no baseline."""
    shown = rows.nlargest(MAX_ROWS, "scenario").set_index("alternative")
    figure, (axes,) = create_figure(len(shown) + 1)
    bounds = {end: shown[f"scenario_{end}"] for end in ("lower", "upper")}
    _plot_intervals(axes, shown.assign(**bounds), "scenario")
    axes.set_xlim(left=0)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.set_title(_format_title(title, len(shown), len(rows), "largest"))
    return figure


@apply_style
def plot_time_series(table: pd.DataFrame, name: str, subject: str) -> Figure:
    """`table` has a row a period: actual, baseline, scenario, lower and upper."""
    figure, (axes,) = create_figure(10)
    numbers = [parse_float(str(period)) for period in table.index]
    x = np.arange(len(table)) if None in numbers else np.array(numbers)
    if table["actual"].notna().any():
        axes.plot(x, table["actual"], ".", color=GREY, markersize=3, label="actual")
    axes.plot(x, table["baseline"], color=BLUE, linewidth=1, label="baseline")
    axes.plot(x, table["scenario"], color=ORANGE, linewidth=1, label=truncate_label(name))
    axes.fill_between(x, table["lower"], table["upper"], color=ORANGE, alpha=0.25, linewidth=0)
    if None in numbers:
        ticks = [
            int(t)
            for t in MaxNLocator(6, integer=True).tick_values(0, len(x) - 1)
            if 0 <= t < len(x)
        ]
        axes.set_xticks(ticks, [truncate_label(table.index[tick]) for tick in ticks])
    axes.set(xlabel=table.index.name, ylabel="units", title=f"Units of {subject}")
    figure.legend(loc="outside upper right", ncols=3)
    return figure


@apply_style
def plot_predictive_check(tables: Mapping[str, pd.DataFrame], source: str, outcome: str) -> Figure:
    shares = tables.get("shares")
    figure, panels = create_figure(
        max(8, 0 if shares is None else min(len(shares), MAX_ROWS)),
        len(tables),
        4 + 2.5 * len(tables),
    )
    for axes, (name, table) in zip(panels, tables.items(), strict=True):
        if name == "shares":
            shown = table[table["observed"].rank(ascending=False, method="first") <= MAX_ROWS]
            _plot_intervals(axes, shown, "estimate", label=source)
            axes.plot(shown["observed"], range(len(shown)), "x", color=ORANGE, label="data")
            axes.xaxis.set_major_formatter(PercentFormatter(1))
            axes.set_title(_format_title("Overall shares", len(shown), len(table), "largest"))
        else:
            axes.fill_betweenx(
                table.index, table["lower"], table["upper"], color=BLUE, alpha=0.3, linewidth=0
            )
            axes.plot(table["estimate"], table.index, color=BLUE, label=source)
            axes.plot(table["observed"], table.index, "--", color=ORANGE, label="data")
            typical = np.abs(table["observed"]).median() or 1.0
            if table["upper"].max() > 30 * typical:
                axes.set_xscale("symlog", linthresh=typical / 10)
            axes.yaxis.set_major_formatter(PercentFormatter(1))
            axes.set(xlabel=outcome, title="Rows below each value")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper right", ncols=2)
    return figure


@apply_style
def plot_shrinkage(summaries: Mapping[str, pd.DataFrame], term: str) -> Figure:
    """Each level's coefficient under each pooling. A fit with no levels shows as a band."""
    summaries = {name: s.set_axis(s.index.get_level_values(-1)) for name, s in summaries.items()}
    summaries = {name: s[~s.index.duplicated()] for name, s in summaries.items()}
    levels = {name: s[s.index.str.startswith(f"{term}[")] for name, s in summaries.items()}
    first = next((table for table in levels.values() if len(table)), pd.DataFrame({"estimate": []}))
    order = first.sort_values("estimate").index
    order = (
        order[np.unique(np.linspace(0, len(order) - 1, MAX_ROWS).astype(int))]
        if len(order)
        else order
    )
    figure, (axes,) = create_figure(1.3 * len(order) + 2)
    for fit_index, (name, table) in enumerate(levels.items()):
        colour = (ORANGE, BLUE, GREEN, GREY)[fit_index % 4]
        if len(table):
            level_table = table.reindex(order).set_axis(
                [label[len(term) + 1 : -1] for label in order]
            )
            _plot_intervals(axes, level_table, "estimate", colour, 0.25 * fit_index - 0.12, name)
        elif term in summaries[name].index:
            row = summaries[name].loc[term]
            axes.axvspan(
                *row[["lower", "upper"]], color=colour, alpha=0.25, linewidth=0, label=name
            )
    axes.set_title(_format_title(f"{term} by level", len(order), len(first), "spread evenly out"))
    figure.legend(loc="outside upper right", ncols=len(levels))
    return figure
