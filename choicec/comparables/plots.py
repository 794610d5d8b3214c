"""Figures of one family."""

import numpy as np
from matplotlib.ticker import PercentFormatter

from choicec.analysis.plots import (
    BLUE,
    GREEN,
    GREY,
    Figure,
    apply_style,
    create_figure,
    truncate_label,
)
from choicec.comparables.contracts import Family
from choicec.comparables.pricing import PricedBatch
from choicec.comparables.result_tables import to_relative_change
from choicec.comparables.training import PROBES, TrainedPriceModel
from choicec.compiler.arrays import Floats
from choicec.compiler.data.values import Labels

_MAX_POINTS, _MAX_DRIVERS = 600, 20
_SWARM_BINS = 80


@apply_style
def plot_beeswarm(family: Family, price_model: TrainedPriceModel) -> Figure:
    """Plot each driver's SHAP effect on price, with one point per contract."""
    drivers = np.argsort(-price_model.weights, kind="stable")[:_MAX_DRIVERS]
    probe = len(family.varying_drivers) + int(price_model.importances[-len(PROBES) :].argmax())
    positions = np.linspace(
        0, len(price_model.shap_rows) - 1, min(_MAX_POINTS, len(price_model.shap_rows))
    )
    sample_indexes = positions.astype(int)
    effects = to_relative_change(price_model.shap[sample_indexes])
    figure, (axes,) = create_figure(1.6 * (len(drivers) + 1))
    scale = None
    axes.axvline(0, color="black", linewidth=0.6)
    for row, index in enumerate([*drivers, probe]):
        x = effects[:, index]
        y = row + _compute_swarm_offsets(x, float(np.ptp(effects)))
        value = None if index == probe else family.contracts.drivers[family.varying_drivers[index]]
        if value is None or isinstance(value, Labels):
            colour = GREY if value is None else GREEN
            axes.scatter(x, y, s=7, color=colour, linewidths=0, rasterized=True)
            continue
        ranks = _compute_relative_ranks(value[price_model.shap_rows[sample_indexes]])
        scale = axes.scatter(
            x, y, s=7, c=ranks, cmap="coolwarm", vmin=0, vmax=1, linewidths=0, rasterized=True
        )
    names = [
        f"{truncate_label(family.varying_drivers[index])}  {price_model.weights[index]:.2f}"
        for index in drivers
    ]
    axes.set_yticks(range(len(names) + 1), [*names, "best random probe"])
    axes.set_ylim(len(names) + 0.6, -0.6)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.set(xlabel="Effect on price (SHAP); categories in green", ylabel="Driver and weight")
    if scale is not None:
        bar = figure.colorbar(scale, ax=axes, aspect=30, label="A number's value")
        bar.set_ticks([0, 1], labels=["low", "high"])
    return figure


@apply_style
def plot_gaps(batch: PricedBatch) -> Figure:
    """Plot a histogram of the prices in `batch` relative to their reference prices."""
    gap = (batch.targets.price / batch.compute_quantiles()[1] - 1)[batch.peer_counts > 0]
    limit = max(float(np.quantile(np.abs(gap), 0.99)) if len(gap) else 0, 0.01)
    figure, (axes,) = create_figure(4)
    axes.hist(np.clip(gap, -limit, limit), bins=41, range=(-limit, limit), color=BLUE)
    axes.axvline(0, color="black", linewidth=0.6)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.set(xlabel="Price against reference price (the end bars hold the tails)")
    axes.set(ylabel="Contracts")
    return figure


def _compute_swarm_offsets(x: Floats, span: float) -> Floats:
    """Vertical offsets that stack dots of nearly equal x on alternate sides of their row."""
    bins = np.round(x / (span or 1) * _SWARM_BINS)
    order = np.argsort(bins, kind="stable")
    rank_in_bin = np.empty(len(x))
    rank_in_bin[order] = np.arange(len(x)) - np.searchsorted(bins[order], bins[order])
    offsets: Floats = np.ceil(rank_in_bin / 2) * np.where(rank_in_bin % 2, 1, -1)
    return offsets * 0.38 / max(float(np.abs(offsets).max()), 6)


def _compute_relative_ranks(values: Floats) -> Floats:
    distinct, ranks = np.unique(values, return_inverse=True)
    return ranks / max(len(distinct) - 1, 1)
