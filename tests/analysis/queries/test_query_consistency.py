"""Consistency between query results, for every model in the gallery."""

import numpy as np
import pytest

import choicec
from tests import gallery
from tests.support import fit_spec

pytestmark = pytest.mark.filterwarnings("ignore::choicec.SpecWarning", "error::RuntimeWarning")
PER_DRAW_OPTIONS = {"draws": 3, "by_draw": True}


def find_perturbable_column(text):
    return next((name for name in ("price", "x") if name in text.split("~", 1)[1]), None)


@pytest.mark.parametrize("name", gallery.NAMES)
def test_query_results_are_mutually_consistent(name, tmp_path):
    text, data = gallery.get_example(name)
    fit = fit_spec(f"{text}\nscenario same {{ }}", data, "laplace", draws=20, chains=1)
    same = fit.scenario("same", draws=3)
    assert (same["baseline"] == same["scenario"]).all() and (same["change"].dropna() == 0).all()

    fit.save(tmp_path / "fit.nc")
    predicted = fit.predict(draws=3)
    assert choicec.load_fit(tmp_path / "fit.nc").predict(draws=3).equals(predicted)
    assert np.isfinite(predicted.select_dtypes("number")).all(axis=None)
    assert np.isfinite(fit.predictive_draws(draws=3)).all(axis=None)

    if column := find_perturbable_column(text):
        elasticities = fit.elasticities(column, **PER_DRAW_OPTIONS)
        changed = elasticities.columns.get_level_values("changed")
        scope = f" for {changed[0]}" if isinstance(changed[0], str) else ""
        up, down = (
            fit.scenario(f"{column} *= {1 + step}{scope}", **PER_DRAW_OPTIONS).xs(
                "units", axis=1, level=1
            )
            for step in (1e-5, -1e-5)
        )
        actual = elasticities.xs(changed[0], axis=1, level="changed") if scope else elasticities
        slopes = ((up - down) / 2e-5)[actual.columns] if scope else (up - down) / 2e-5
        assert actual.to_numpy() == pytest.approx(slopes.to_numpy(), rel=1e-3, abs=1e-4)

    if fit.spec.layout:
        diversion = fit.diversion(**PER_DRAW_OPTIONS)
        first = diversion.columns[0][0]
        launch = fit.launch(first, by="product", **PER_DRAW_OPTIONS).to_numpy()
        assert (diversion > -1e-9).all(axis=None)
        assert diversion.T.groupby(level=0).sum().to_numpy() == pytest.approx(1)
        assert np.sort(diversion[first], axis=1)[:, -1] == pytest.approx(
            launch[:, :-1].max(axis=1) / launch[:, -1], rel=1e-6
        )
