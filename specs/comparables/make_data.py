"""Simulates the contracts and quotes beside this file: `python specs/comparables/make_data.py`.

log10 price is a family's level, plus an effect of each driver, plus negotiation noise. Each family
has its own strength for each driver, and its own discount for volume.
"""

from pathlib import Path

import numpy as np
import pandas as pd

LEVELS = {
    "product_group": ["basic", "standard", "modified", "specialty"],
    "country": ["PL", "ES", "IT", "FR", "DE", "CH"],
    "end_use": ["construction", "packaging", "automotive", "medical"],
    "segment": ["distributor", "converter", "brand owner"],
}
# The price level, the sd of log10 price that each driver adds, and the elasticity to volume.
FAMILIES = {
    "adhesives": (8.0, {"product_group": 0.04, "country": 0.03, "end_use": 0.10, "segment": 0.05}),
    "pigments": (21.0, {"product_group": 0.05, "country": 0.10, "end_use": 0.03, "segment": 0.04}),
    "resins": (2.5, {"product_group": 0.11, "country": 0.05, "end_use": 0.04, "segment": 0.03}),
}
ELASTICITIES = {"adhesives": -0.08, "pigments": -0.06, "resins": -0.12}
GRADES = {"industrial": 0.0, "food": 0.02, "pharma": 0.05}
NOISE = 0.045


def simulate_family(name: str, contract_count: int, rng: np.random.Generator) -> pd.DataFrame:
    level, strengths = FAMILIES[name]
    table = pd.DataFrame({"family": [name] * contract_count})
    log_price = np.log10(level) + rng.normal(0, NOISE, contract_count)
    for driver, labels in LEVELS.items():
        codes, steps = rng.integers(len(labels), size=contract_count), np.arange(len(labels))
        table[driver] = np.array(labels)[codes]
        log_price += strengths[driver] * (codes - steps.mean()) / steps.std()
    table["grade"] = rng.choice(list(GRADES), contract_count, p=[0.75, 0.243, 0.007])
    table["volume"] = np.ceil(rng.lognormal(np.log(200), 1.2, contract_count)).astype(int)
    log_price += table["grade"].map(GRADES) + ELASTICITIES[name] * np.log10(table["volume"] / 200)
    return table.assign(price=np.round(10**log_price, 2))


def simulate(count: int, seed: int, prefix: str = "C") -> pd.DataFrame:
    """`count` contracts in each family."""
    rng = np.random.default_rng(seed)
    families = [simulate_family(name, count, rng) for name in FAMILIES]
    table = pd.concat(families, ignore_index=True)
    table.insert(0, "contract_id", [f"{prefix}{row + 1:04d}" for row in range(len(table))])
    return table


if __name__ == "__main__":
    folder = Path(__file__).parent
    simulate(400, seed=1).to_csv(folder / "contracts.csv", index=False)
    simulate(2, seed=2, prefix="Q").to_csv(folder / "quotes.csv", index=False)
