"""A fit is determined by its spec, data and seed."""

import pytest

from tests import gallery
from tests.nested_choices import WIDE_DATA
from tests.samples import WIDE
from tests.support import fit_spec


def test_hashes_change_only_with_the_model_and_its_columns():
    text = WIDE + "utility ~ price"
    before = fit_spec(text, WIDE_DATA).hashes
    assert fit_spec("# A comment.\n" + text, WIDE_DATA.assign(income=0)).hashes == before
    assert fit_spec(text + " + time", WIDE_DATA).hashes["spec"] != before["spec"]
    assert (
        fit_spec(text, WIDE_DATA.assign(price_b=WIDE_DATA["price_b"] + 1e-9)).hashes["data"]
        != before["data"]
    )


@pytest.mark.parametrize("method", ["laplace", "nuts"])
def test_the_same_seed_gives_the_same_draws(method):
    first, again, other = (
        fit_spec(*gallery.get_example("mixed"), method, seed=seed, draws=100).draws()
        for seed in (5, 5, 6)
    )
    assert first.equals(again) and not first.equals(other)
