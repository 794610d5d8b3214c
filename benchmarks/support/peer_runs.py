"""One peer's whole process, under nutpie with four chains: `INPUT PEER CSV [--compile-only]`.

It prints a JSON record. Its `seconds` run from the start of the process, which `measure_process`
provides, to the last draw. They exclude the convergence diagnostics.
"""

import json
import os
import resource
import sys
import time

import nutpie
import pandas as pd

from benchmarks.support import datasets, peers

CHAINS = 4


def build_peer_model(name, frame):
    if name in ("cheese", "juice_slopes"):
        import bambi

        formula = datasets.FORMULAS[name]
        if name == "juice_slopes":
            frame["series"] = frame["store"].astype(str) + frame["sku"].astype(str)
        model = bambi.Model(formula.replace("store:sku", "series"), frame)
        model.build()
        return model.backend.model
    if name == "crackers":
        nests = [["sunshine", "keebler", "nabisco"], ["private"]]
        return peers.build_nested_logit(frame, ["price", "disp", "feat"], nests)
    if name == "choices":
        nests = [[f"a{j}" for j in range(first, first + 4)] for first in (0, 4, 8)]
        return peers.build_nested_logit(frame, ["price", "quality", "promo"], nests)
    assert name == "electricity", f"there is no peer for the input {name}"
    return peers.build_mixed_logit(frame, datasets.ELECTRICITY, list("1234"), "id")


def main(name, peer, path, *flags):
    start = float(os.environ["BENCHMARK_START_TIME"])
    model = build_peer_model(name, pd.read_csv(path))
    stored = [v.name for v in model.free_RVs + model.deterministics if v.name != "mu"]
    compiled = nutpie.compile_pymc_model(model, var_names=stored)
    if "--compile-only" in flags:
        return
    trace = nutpie.sample(
        compiled,
        chains=CHAINS,
        seed=1,
        adaptation="low_rank" if peer == "tuned" else "diag",
        progress_bar=False,
        save_warmup=False,
    )
    record = {"seconds": time.time() - start}
    record["peak"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(json.dumps(record | compute_convergence_diagnostics(trace)))


def compute_convergence_diagnostics(trace):
    import arviz

    draws = trace["posterior"].to_dataset()
    draws = draws[
        [n for n in draws if n.split("_")[0] != "z" and not n.endswith(("_offset", "__"))]
    ]
    return {
        "ess": min(float(x.min()) for x in arviz.ess(draws).values()),
        "r_hat": max(float(x.max()) for x in arviz.rhat(draws).values()),
        "divergences": int(trace["sample_stats"]["diverging"].sum()),
        "means": {name: x.values.tolist() for name, x in draws.mean(["chain", "draw"]).items()},
    }


if __name__ == "__main__":
    main(*sys.argv[1:])
