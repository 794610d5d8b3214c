"""What each plot draws, against the fit's tables and the data."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from tests import gallery
from tests.support import fit_spec

pytestmark = pytest.mark.filterwarnings("ignore::choicec.SpecWarning")
INTERVAL_COLUMNS = ["estimate", "lower", "upper"]
NEST_MEMBERS = {
    "nested": {"ab": ["a", "b"], "cd": ["c", "d"]},
    "total": {f"b{k}": [f"p{j:02}" for j in range(3 * k, 3 * k + 3)] for k in range(4)},
}


@cache
def get_fit(name):
    return fit_spec(*gallery.get_example(name), "laplace", chains=1, draws=200)


def get_data(name):
    return gallery.get_example(name)[1]


def get_texts(artists):
    return [artist.get_text() for artist in artists]


def get_line(axes, label):
    [line] = [line for line in axes.lines if line.get_label() == label]
    return line


def read_intervals(axes):
    """Return the markers and interval ends in `axes`, indexed by the tick label at their height."""
    markers, segments = axes.lines[0], np.array(axes.collections[0].get_segments())
    assert_allclose(markers.get_ydata(), axes.get_yticks())
    assert_allclose(segments[:, 0, 1], axes.get_yticks())
    values = np.column_stack([markers.get_xdata(), segments[:, :, 0]])
    return pd.DataFrame(values, get_texts(axes.get_yticklabels()), INTERVAL_COLUMNS)


def read_band(axes, along):
    """Return the filled band's `min` and `max` at each value of the coordinate `along`."""
    vertices = pd.DataFrame(axes.collections[0].get_paths()[0].vertices, columns=["x", "y"])
    return vertices.groupby(along)["y" if along == "x" else "x"].agg(["min", "max"])


@pytest.mark.parametrize("name", ["poisson", "nested", "total"])
def test_coefficients_match_the_summary(name):
    fit = get_fit(name)
    drawn = pd.concat(map(read_intervals, fit.plot.coefficients().axes))
    expected = fit.summary()[INTERVAL_COLUMNS]
    is_scale = expected.index.str.match(r"lambda|sd\(|cor\(|concentration|total:alpha")
    assert sorted(drawn.index) == sorted(expected.index[~is_scale])
    assert_allclose(drawn, expected.loc[drawn.index])


@pytest.mark.parametrize("name", NEST_MEMBERS)
def test_tree_shows_each_lambda_beside_its_members(name):
    fit = get_fit(name)
    [axes] = fit.plot.tree().axes
    heights = {text.get_text(): text.get_position()[1] for text in axes.texts}
    for nest, members in NEST_MEMBERS[name].items():
        values = fit.summary().loc[f"lambda[{nest}]", INTERVAL_COLUMNS]
        label = "{}\nλ {:.2f} ({:.2f} to {:.2f})".format(nest, *values)
        member_heights = [heights.pop(member) for member in members]
        assert np.ptp(member_heights) == len(members) - 1
        assert heights.pop(label) == pytest.approx(np.mean(member_heights))
    assert not heights


@pytest.mark.parametrize("name", ["nested", "total"])
def test_heat_map_cells_match_the_elasticities(name):
    fit = get_fit(name)
    [axes] = fit.plot.elasticities().axes
    changed, responding = get_texts(axes.get_xticklabels()), get_texts(axes.get_yticklabels())
    expected = fit.elasticities().set_index(["responding", "changed"])["estimate"]
    assert len(axes.texts) == len(expected)
    for text in axes.texts:
        column, row = text.get_position()
        elasticity = expected[responding[row], changed[column]]
        assert text.get_text() == f"{elasticity:.2f}"
        assert np.sign(axes.images[0].get_array()[row, column]) == np.sign(elasticity)


@pytest.mark.parametrize(
    ("name", "scenario"), [("nested", "price *= 1.1"), ("total", "price *= 1.1 for b0")]
)
def test_scenario_plot_matches_the_share_changes(name, scenario):
    fit = get_fit(name)
    drawn = read_intervals(fit.plot.scenario(scenario).axes[0])
    table = fit.scenario(scenario).query("quantity == 'share'").dropna(subset="alternative")
    assert list(drawn.index) == list(table["alternative"])
    assert_allclose(drawn, table[["change", "lower", "upper"]])


@pytest.mark.parametrize("product", [None, "p01"])
def test_time_plot_matches_the_data_and_the_scenario_by_week(product):
    fit, data = get_fit("total"), get_data("total")
    [axes] = fit.plot.over_time("remove p00", of=product).axes
    rows = data if product is None else data[data["sku"] == product]
    actual = rows.groupby("week")["units"].sum()
    assert_allclose(get_line(axes, "actual").get_xydata(), actual.reset_index())

    table = fit.scenario("remove p00", by="week").query("quantity == 'units'")
    table = table[table["alternative"].fillna("all") == (product or "all")]
    _, baseline, scenario = axes.lines
    assert_allclose(baseline.get_ydata(), table["baseline"])
    assert_allclose(scenario.get_ydata(), table["scenario"])
    assert_allclose(read_band(axes, "x"), table[["scenario_lower", "scenario_upper"]])


@pytest.mark.parametrize(("name", "outcome"), [("poisson", "count"), ("total", "units")])
def test_predictive_plots_compare_the_outcomes_quantiles(name, outcome):
    fit = get_fit(name)
    posterior, prior = fit.plot.posterior_predictive().axes[0], fit.plot.prior_predictive().axes[0]
    levels = get_line(posterior, "data").get_ydata()
    observed = np.quantile(get_data(name)[outcome], levels)
    for axes in (posterior, prior):
        assert_allclose(get_line(axes, "data").get_xdata(), observed)

    if name == "poisson":
        # `predictive_draws` would add this sample's overdispersion, which the plot omits.
        means = fit.predict()["mean"]
        draws = np.random.default_rng(0).poisson(means, (200, len(means)))
    else:
        draws = fit.predictive_draws()
    replicated = np.median(np.quantile(draws, levels, axis=1), axis=1)
    # The two sets of draws are independent, and a quantile of counts moves in steps of 1.
    assert_allclose(get_line(posterior, "model").get_xdata(), replicated, rtol=0.1, atol=1)
    posterior_band, prior_band = read_band(posterior, "y"), read_band(prior, "y")
    for band in (posterior_band, prior_band):
        assert ((band["min"] <= observed) & (observed <= band["max"])).mean() > 0.5
    assert np.ptp(prior_band, axis=1).mean() > 3 * np.ptp(posterior_band, axis=1).mean()


@pytest.mark.parametrize("name", ["nested", "total"])
def test_predictive_plots_compare_the_overall_shares(name):
    fit, data = get_fit(name), get_data(name)
    counts = (
        data.groupby("sku")["units"].sum() if name == "total" else data["choice"].value_counts()
    )
    observed = counts / counts.sum()
    interval_widths = []
    for figure in (fit.plot.prior_predictive(), fit.plot.posterior_predictive()):
        drawn = read_intervals(figure.axes[-1])
        assert sorted(drawn.index) == sorted(observed.index)
        assert_allclose(get_line(figure.axes[-1], "data").get_xdata(), observed[drawn.index])
        interval_widths.append((drawn["upper"] - drawn["lower"]).mean())
    assert interval_widths[0] > 3 * interval_widths[1]

    column = "units" if name == "total" else "probability"
    predicted = fit.predict().groupby("alternative")[column].sum()
    assert_allclose(drawn["estimate"], (predicted / predicted.sum())[drawn.index], rtol=0.05)
