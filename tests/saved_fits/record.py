"""Records a small fit of each kind, with its answers: `python -m tests.saved_fits.record`.

Run it for each new format version or kind of model. Existing files are never written again, because
they stand for the files that users hold.
"""

import json
from pathlib import Path

import pandas as pd

from choicec.storage.result_serialization import FORMAT_VERSION
from tests import samples
from tests.contracts.test_likelihoods import ALL_CASES
from tests.samples import SALES, WIDE
from tests.support import fit_spec

DIRECTORY = Path(__file__).parent
VERSION_1_KINDS = ("regression", "choice", "sales", "split", "classes", "comparables")
_CONTRACT_KINDS = ("ordered", "rank", "best_worst", "scaled_logit", "random_coefficients")
KINDS = (*VERSION_1_KINDS, "filtered", "drift", "gmm", *_CONTRACT_KINDS)
PRICE_INCREASE = "\nscenario dearer { price *= 1.05 }"
PRICE_INCREASE_A = "\nscenario dearer { price *= 1.05 for a }"


def generate_fits():
    panel, wide, short = (
        samples.simulate_panel(6, 8),
        samples.simulate_wide(200),
        {"draws": 20, "chains": 1},
    )
    regression = "holdout t > 7\nlog(volume) ~ scale(log(price)) + kind + years(date) + (1 | shop)"
    yield fit_spec(regression + PRICE_INCREASE, panel, "nuts", **short)
    choice = WIDE + "available av\nutility ~ price + time | income\nnests { ab { a, b }, c, d }"
    yield fit_spec(choice + PRICE_INCREASE_A, wide, "mle", **short)
    sales = SALES + "available acv\nutility ~ log(price)\nnests by segment > brand"
    yield fit_spec(
        sales + PRICE_INCREASE_A.replace("for a", "for b0"),
        samples.simulate_market(1, 10),
        "nuts",
        **short,
    )
    yield fit_spec(
        "volume ~ scale(price)\nsplit by w" + PRICE_INCREASE, panel.query("w < 3"), "mle", **short
    )
    classes = WIDE + "available av\nutility ~ price + time | 0\nclasses 2 by person"
    yield fit_spec(classes + PRICE_INCREASE_A, wide, "nuts", **short)
    contracts = pd.read_csv(DIRECTORY.parents[1] / "specs" / "comparables" / "contracts.csv")
    comparables = """comparables price of contract_id {
      drivers product_group, country, volume
      adjust volume
      boundary grade
      top 3
      learner { n_estimators: 15 }
    }"""
    yield fit_spec(comparables, contracts.query("family == 'resins'").head(80), "nuts")
    filtered = """keep t > 2 and region != "west"
    cluster by shop
    log(volume) ~ log(price) + lag(log(price), along = date, by = shop)"""
    yield fit_spec(filtered + PRICE_INCREASE, samples.simulate_panel(16, 6), "nuts", **short)
    drift = """log(volume) ~ log(price)
    pool intercept by shop along t: ar1
    pool sigma by shop: none"""
    yield fit_spec(drift + PRICE_INCREASE, samples.simulate_panel(4, 12), "laplace", **short)
    instrumented = "log(volume) ~ price\ninstrument price ~ cost" + PRICE_INCREASE
    yield fit_spec(instrumented, panel.assign(cost=panel["price"].round(1)), "gmm", **short)
    for case in map(ALL_CASES.get, _CONTRACT_KINDS):
        data = case.data.query("task % 15 == 0")
        yield fit_spec(case.text + "\nscenario dearer { x *= 1.05 }", data, "mle", **short)


def compute_query_results(fit):
    tables = {"summary": fit.summary(), "predict": fit.predict().head(12)}
    if fit.spec.kind == "comparables":
        tables |= {"weights": fit.weights(), "peers": fit.peers().head(12)}
    else:
        tables["scenario"] = fit.scenario("dearer").head(12)
    return {
        name: json.loads(table.reset_index().to_json(orient="columns", double_precision=12))
        for name, table in tables.items()
    }


if __name__ == "__main__":
    directory = DIRECTORY / f"version_{FORMAT_VERSION}"
    directory.mkdir(exist_ok=True)
    for kind, fit in zip(KINDS, generate_fits(), strict=True):
        if not (path := directory / f"{kind}.nc").exists():
            fit.save(path)
            path.with_suffix(".json").write_text(json.dumps(compute_query_results(fit)) + "\n")
