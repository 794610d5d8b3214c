"""Saves a named input as a spec and its CSV: `python -m benchmarks.support.inputs NAME FOLDER`."""

import re
import sys
from pathlib import Path

import pyarrow as pa
from pyarrow import csv

from benchmarks.support import datasets, variety

_PLAIN = ("crackers", "cheese", "juice_slopes", "electricity")
_DIRICHLET = "family dirichlet_multinomial"
INPUTS = {
    **{name: getattr(datasets, name) for name in _PLAIN},
    # The peers of these two are Dirichlet-multinomial models.
    "deep_market": lambda: variety.append_statement(datasets.simulate_deep_market(), _DIRICHLET),
    "juice_sales": lambda: variety.append_statement(datasets.juice_sales(), _DIRICHLET),
    "choices": lambda: datasets.simulate_nested_choices(50_000, 12),
    "million": lambda: datasets.simulate_nested_choices(1_000_000, 10),
    **variety.GROWTH,
}

if __name__ == "__main__":
    name, folder = sys.argv[1], Path(sys.argv[2])
    case = INPUTS[name]()
    model = re.sub(r"(?m)^data .*\n", "", case.spec)
    (folder / f"{name}.choice").write_text(f'data "{name}.csv"\n{model}')
    csv.write_csv(pa.Table.from_pandas(case.frame), folder / f"{name}.csv")
