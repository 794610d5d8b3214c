"""The encoding and nesting of cluster keys."""

import numpy as np
import pandas as pd
import pytest

from choicec.compiler.clustering.cluster_keys import encode_levels, is_nested
from tests.support import compile_text


@pytest.mark.parametrize(
    ("numbers", "expected"),
    [
        ([3, -2, 3, 0], [2, 0, 2, 1]),
        ([1, 1.5, 1, 0], [1, 2, 1, 0]),
        ([7, np.nan, 5, np.nan], [1, 2, 0, 2]),
        ([1e15, 0, 5, 0], [2, 0, 1, 0]),
        ([1e300, -np.inf, 1e300, 0], [2, 0, 2, 1]),
    ],
)
def test_numbers_are_encoded_in_order_with_missing_values_last(numbers, expected):
    frame = pd.DataFrame({"y": [1.0, 2.5, 2.0, 4.0]})
    scope = compile_text("y ~ 1", frame).designs[None].scope
    assert encode_levels(scope, np.array(numbers, dtype=float)).tolist() == expected


@pytest.mark.parametrize("row", [0, 25_000, -1])
def test_one_row_in_another_cluster_breaks_nesting(row):
    inner = np.arange(50_000) // 10
    outer = inner // 5
    assert is_nested(inner, outer)
    outer[row] += 1
    assert not is_nested(inner, outer)
