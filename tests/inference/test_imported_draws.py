"""`fit_from_idata` gives a whole `Fit` from another sampler's draws."""

import numpy as np
import pytest
import xarray as xr

import choicec
from choicec.report.text import format_fit
from tests import gallery, samples
from tests.support import compile_text, fit_quietly, get_codes

TEXT = (
    f"{gallery.WIDE}utility ~ price + time\n{gallery.NESTS}cluster none\n"
    'scenario rise { price *= 0.999 where alternative == "a" }\n'
)


@pytest.fixture(scope="module")
def model():
    return compile_text(TEXT, samples.simulate_wide())


@pytest.fixture(scope="module")
def original(model):
    return fit_quietly(model, "nuts", draws=400, chains=2)


@pytest.fixture
def posterior(original):
    return original.idata["posterior"].to_dataset()


@pytest.mark.filterwarnings("ignore::choicec.SpecWarning")
def test_draws_are_matched_by_name_and_label_and_survive_saving(
    model, original, posterior, tmp_path
):
    reordered = posterior.isel(intercept_level=[2, 0, 1]).transpose(..., "draw", "chain")
    fit = model.fit_from_idata(xr.DataTree.from_dict({"posterior": reordered.assign(extra=1.0)}))
    assert fit.draws().equals(original.draws())
    fit.save(tmp_path / "imported.nc")
    loaded = choicec.load_fit(tmp_path / "imported.nc")
    assert loaded.scenario("rise").equals(original.scenario("rise"))
    assert loaded.idata.equals(fit.idata)
    header = format_fit(loaded)
    assert "Imported draws: 2 chains of 400 draws" in header and "used as given" in header
    scores = choicec.compare({"imported": loaded, "original": original})["elpd"]
    assert scores["imported"] == pytest.approx(scores["original"])


def test_a_parameter_that_do_set_is_read_from_constant_data(model, posterior):
    constants = xr.Dataset({"time": ("time_dim_0", [0.25])})
    groups = {"posterior": posterior.drop_vars("time"), "constant_data": constants}
    assert set(model.fit_from_idata(xr.DataTree.from_dict(groups)).draws()["time"]) == {0.25}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: x.drop_vars(["price", "lambda"]), "has no lambda, price"),
        (lambda x: x.isel(intercept_level=[0, 1]), "`intercept` has no label c"),
        (lambda x: x.drop_vars("intercept_level"), "its labels are 0, 1"),
        (lambda x: x.isel(intercept_level=[0, 1, 2, 2]), "repeated or unknown labels: c"),
        (lambda x: x.assign(price=x["intercept"]), "`price` must have no dimension"),
        (lambda x: x.assign(price=x["price"] * np.nan), "`price` is nan"),
        (lambda x: x.assign({"lambda": -x["lambda"]}), "`lambda` is -"),
        (lambda x: x.mean("draw"), "no `posterior` group"),
    ],
)
def test_unsuitable_draws_are_errors(model, posterior, change, message):
    with pytest.raises(choicec.SpecError, match=message):
        model.fit_from_idata(change(posterior))


def test_chains_that_disagree_and_divergences_are_reported(model, posterior):
    statistics = xr.Dataset({"diverging": posterior["price"] < posterior["price"].quantile(0.01)})
    shifted = posterior.assign(time=posterior["time"] + posterior["chain"])
    with pytest.warns(choicec.SpecWarning):
        fit = model.fit_from_idata(
            xr.DataTree.from_dict({"posterior": shifted, "sample_stats": statistics})
        )
    assert {"r-hat", "divergences"} <= set(get_codes(fit)) and fit.divergences == 8


@pytest.mark.filterwarnings("ignore::choicec.SpecWarning")
def test_imported_draws_give_optimal_prices_and_a_report(tmp_path):
    text = "log(volume) ~ log(price)\nroles { price: price, units: volume }\n"
    text += "optimize best {\nmaximize revenue\nprice within 10%\n}"
    model = compile_text(text, samples.simulate_panel(4, 20))
    fit = model.fit_from_idata(fit_quietly(model, "laplace", draws=50, chains=1).idata)
    choicec.write_report(fit, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "Imported draws: 1 chain of 50 draws" in page and "best" in page
    (tmp_path / "notes.html").write_text("my notes")
    with pytest.raises(choicec.SpecError, match="file-exists"):
        choicec.write_report(fit, tmp_path / "notes.html")
