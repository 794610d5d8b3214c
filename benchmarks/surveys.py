"""Times each survey model beside mlogit, MASS or glm, from a data frame to the `mle` fit.

    python -m benchmarks.surveys [ROW_COUNT ...]

It needs `Rscript`, with mlogit and MASS, on the path. The peers give inverse-Hessian errors, as
`cluster none` does. The default, which tests for clustering too, has a column of its own.

mlogit fits `wtp_space` in preference space, which has the same maximum. The scale part of its
formula raises an error on these data in mlogit 1.1.3, so `scale` is timed beside the simpler logit
without it, and has no log-likelihood gap.
"""

import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import choicec
from benchmarks.support.timing import print_row, time_call

TERMS = "x1 + x2 + x3 + x4"
SLOPES = {"x1": 1.0, "x2": -0.5, "x3": 0.25, "x4": 0.0}
CUTPOINTS = {f"cutpoint[{k}]": k - 2.5 for k in range(1, 5)}
ORDERED = "family ordered(link = {}, levels = (1, 2, 3, 4, 5))\ny ~ " + TERMS
MODELS = {
    "rank": (f"rank y of item per task\nutility ~ {TERMS} | 0", SLOPES),
    "best_worst": (f"best_worst y, worst of item per task\nutility ~ {TERMS} | 0", SLOPES),
    "unlabelled": (f"choice y per task\nutility ~ {TERMS}", SLOPES),
    "wtp_space": (f"choice y per task\nutility ~ {TERMS}\nwtp_space x2", SLOPES),
    "scale": (
        f"choice y per task\nutility ~ {TERMS}\nscale ~ wave",
        SLOPES | {"scale:wave": 0.5},
    ),
    "ordered_logit": (ORDERED.format("logit"), SLOPES | CUTPOINTS),
    "ordered_probit": (ORDERED.format("probit"), SLOPES | CUTPOINTS),
    "probit": (f"family bernoulli(link = probit)\ny ~ {TERMS}", SLOPES | {"intercept": 0.2}),
}
ROW_COUNTS = (2_000, 20_000, 200_000)
ITEM_COUNT = 5


def simulate_survey(text, truth, row_count):
    rng, rows = np.random.default_rng(0), np.arange(row_count)
    columns = {name: rng.normal(size=row_count).round(4) for name in SLOPES}
    frame = pd.DataFrame({"task": rows // ITEM_COUNT, "item": rows % ITEM_COUNT + 1} | columns)
    frame["wave"] = frame["task"] % 2
    return choicec.simulate(choicec.parse(text), truth, data=frame, seed=1)


def time_choicec(text, frame):
    """Return the median seconds of three fits, after one that warms up, and the log-likelihood."""

    def fit_model():
        return choicec.compile(choicec.parse(text), data=frame).fit("mle", progress=False, seed=1)

    runs = [time_call(fit_model) for _ in range(4)][1:]
    return float(np.median([seconds for _, seconds in runs])), runs[0][0].log_likelihood


def time_peer(name, frame):
    with tempfile.TemporaryDirectory() as directory:
        frame.to_csv(path := Path(directory) / "survey.csv", index=False)
        output = subprocess.check_output(["Rscript", Path(__file__).with_suffix(".R"), name, path])
    return map(float, output.split())


def main():
    warnings.simplefilter("ignore", choicec.SpecWarning)
    print_row("Model", "Rows", "Default", "`cluster none`", "R", "Speed-up", "Log-likelihood gap")
    print_row(*["---"] * 7)
    for name, (text, truth) in MODELS.items():
        for row_count in map(int, sys.argv[1:] or ROW_COUNTS):
            frame = simulate_survey(text, truth, row_count)
            default, log_likelihood = time_choicec(text, frame)
            plain = time_choicec(text + "\ncluster none", frame)[0]
            peer, expected = time_peer(name, frame)
            seconds = (f"{1000 * x:,.0f} ms" for x in (default, plain, peer))
            gap = "n/a" if name == "scale" else f"{log_likelihood - expected:.1e}"
            print_row(name, f"{row_count:,}", *seconds, f"{peer / plain:.1f}x", gap)


if __name__ == "__main__":
    main()
