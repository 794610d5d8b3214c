"""The latency of one edit in `choicec serve`, over HTTP.

python -m benchmarks.simulator
"""

import statistics
import tempfile
from pathlib import Path

import httpx

import choicec
from benchmarks.support import datasets
from benchmarks.support.timing import print_row, time_call
from tests.simulator.support import build_state, serve_fit
from tests.support import fit_quietly, fit_spec

EDIT_COUNT = 9


def post_json(client, path, body):
    return client.post(path, json=body).raise_for_status().json()


def measure_view(client, view, rivals):
    """Return the milliseconds of the first edit in `view`, of the median one, and of a curve."""
    product = post_json(client, "/api/view", view)["products"][0]["name"]
    states = [
        build_state((product, "price", f"+{percent}%"), view=view, rivals=rivals).model_dump()
        for percent in range(1, EDIT_COUNT + 2)
    ]
    first, *others = (time_call(post_json, client, "/api/evaluate", x)[1] for x in states)
    curve = time_call(post_json, client, "/api/curve", {"state": states[0], "product": product})[1]
    return [f"{1000 * seconds:,.0f}" for seconds in (first, statistics.median(others), curve)]


def measure_fit(name, fit, directory, rivals):
    fit.save(path := directory / f"{name}.nc")
    with serve_fit(choicec.load_fit(path), path) as url:
        client = httpx.Client(base_url=url.partition("?")[0], trust_env=False, timeout=None)
        client.get(url)
        latest = {"start": client.get("/api/fit").json()["default_start"]}
        print_row(name, "latest", "fixed", *measure_view(client, latest, "fixed"))
        print_row(name, "latest", rivals, *measure_view(client, latest, rivals))
        print_row(name, "all", "fixed", *measure_view(client, {}, "fixed"))


if __name__ == "__main__":
    print_row("Fit", "Period", "Rivals", "First edit, ms", "Median edit, ms", "Curve, ms")
    with tempfile.TemporaryDirectory() as directory:
        model = choicec.compile(datasets.ROOT / "specs" / "toothpaste" / "decisions.choice")
        measure_fit("toothpaste", fit_quietly(model, "laplace"), Path(directory), "nash")
        juice = datasets.juice_sales()
        measure_fit(
            "orange juice", fit_spec(juice.spec, juice.frame, "laplace"), Path(directory), "follow"
        )
