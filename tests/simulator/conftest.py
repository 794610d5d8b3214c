import pytest

from tests.market_samples import COSTS, SALES, simulate_sales
from tests.support import fit_spec

MARKET_SPEC = f"""{SALES}{COSTS}market_size 5000
utility ~ log(price)
optimize best {{
  maximize profit for Us
  price within 10%
}}
optimize shelf {{
  maximize profit for Us
  price between 1 and 4
  price ends in 0.49, 0.99
}}
"""


@pytest.fixture(scope="session")
def market_fit():
    """Six products of three owners in weeks 0 to 29."""
    return fit_spec(MARKET_SPEC, simulate_sales(), "laplace", draws=100, chains=1)


@pytest.fixture
def fit_path(market_fit, tmp_path):
    market_fit.save(tmp_path / "market.nc")
    return tmp_path / "market.nc"
