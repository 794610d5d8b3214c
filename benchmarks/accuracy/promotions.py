"""Coverage of the true promotion effects by 94% intervals, in panels with demand shocks.

python -m benchmarks.accuracy.promotions [REPLICATIONS]
"""

import sys

import pandas as pd

from tests.scanner_panel import PROMOTION, SALES, ScannerPanel
from tests.support import fit_spec


def score_replication(seed: int) -> list[dict[str, object]]:
    panel = ScannerPanel(seed=seed)
    fit = fit_spec(SALES + PROMOTION, panel.to_frame(), "laplace", draws=400, chains=1, seed=seed)
    total, records = fit.promotions(by=[]).iloc[0], []
    for name, truth in panel.compute_promotion_sources().items():
        prefix = "" if name == "incremental" else f"{name}_"
        is_covered = total[f"{prefix}lower"] < truth < total[f"{prefix}upper"]
        records.append({"measure": name, "coverage": is_covered, "bias": total[name] / truth - 1})
    return records


if __name__ == "__main__":
    seeds = range(int(sys.argv[1]) if len(sys.argv) > 1 else 200)
    rows = pd.DataFrame([record for seed in seeds for record in score_replication(seed)])
    print(rows.groupby("measure", sort=False).mean().round(3))
