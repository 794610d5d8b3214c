"""A sandwich's uncentred algebra, against explicitly centred scores."""

import numpy as np
import pytest

from choicec.inference.uncertainty.sandwich import Partition, Sandwich


@pytest.mark.parametrize("has_copies", [False, True])
def test_meat_and_projections_equal_those_of_centred_sums(has_copies):
    rng = np.random.default_rng(0)
    sums, sizes, axes = rng.normal(5, 1, (3, 40)), rng.integers(1, 6, 40), rng.normal(size=(2, 3))
    shares, copies = sizes / sizes.sum(), sizes if has_copies else None
    sandwich = Sandwich(sums, np.eye(3), Partition(np.arange(40), None, shares, 40, 1.2, copies))
    centred = np.sqrt(1.2) * (sums - np.outer(sums.sum(axis=1), shares))
    np.testing.assert_allclose(sandwich.meat, centred / sizes**has_copies @ centred.T, rtol=1e-11)
    np.testing.assert_allclose(sandwich.project_sums(axes), axes @ centred, rtol=1e-9)
