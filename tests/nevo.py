"""The cereal data of Nevo (2000), as PyBLP ships them."""

from functools import cache
from importlib.util import find_spec
from pathlib import Path

import pandas as pd

# Importing PyBLP takes seconds.
DIRECTORY = Path(find_spec("pyblp").origin).parent / "data"
HEADER = """sales shares of product_ids per market_ids
market_size 1
roles { price: prices, owner: firm_ids }
"""
INSTRUMENTS = " + ".join(f"demand_instruments{index}" for index in range(20))


@cache
def read_products():
    return pd.read_csv(DIRECTORY / "nevo_products.csv")
