import warnings

import numpy as np
import pandas as pd
import pytest

import choicec


@pytest.fixture(scope="session")
def fitted():
    """Fits a block's lines, with other statements before it, and keeps the warnings quiet."""

    def fit(table, rules, before="", **options):
        spec = choicec.parse(f"{before}\ncomparables price of id {{\n{rules}\n}}")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", choicec.SpecWarning)
            return choicec.compile(spec, table).fit(**options)

    return fit


@pytest.fixture(scope="session")
def simulated():
    """Contracts whose log10 price is a known sum; the columns `true_*` are its parts."""

    def simulate(count=300, seed=0, noise=0.05):
        random = np.random.default_rng(seed)
        country, use = random.integers(6, size=count), random.integers(3, size=count)
        table = pd.DataFrame(
            {
                "id": [f"c{row:05d}" for row in range(count)],
                "family": np.array(["glue", "paint"])[np.arange(count) % 2],
                "country": np.array(list("FADCEB"))[country],
                "use": np.array(["toys", "cars", "food"])[use],
                "purity": random.normal(size=count),
                "volume": random.lognormal(4, 1, count),
                "grade": random.choice(["x", "y"], count),
                "shoe_size": random.normal(size=count),
                "customer": [f"k{k}" for k in random.integers(count // 2, size=count)],
            }
        )
        table["true_country"], table["true_use"] = 0.07 * (country - 2.5), 0.04 * (use - 1)
        table["true_purity"] = 0.05 * table["purity"]
        table["true_volume"] = -0.15 * np.log10(table["volume"] / np.exp(4))
        total = table.filter(like="true_").sum(axis=1) + random.normal(0, noise, count)
        return table.assign(price=10 ** (1 + total))

    return simulate
