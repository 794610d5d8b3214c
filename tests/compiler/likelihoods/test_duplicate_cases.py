"""Choices with equal predictors are merged, whatever their order and availability."""

import numpy as np
import pandas as pd
import pytest

from choicec.compiler.likelihoods.nested_logit.packing import (
    merge_duplicate_cases,
    pack_nested_logit,
)
from tests.support import compile_text

CASE_COUNT = 30_000


@pytest.mark.parametrize("unique_count", [50, 20_000, CASE_COUNT])
@pytest.mark.parametrize("statement", ["", "available offered"])
def test_merging_leaves_one_case_for_each_distinct_predictor(unique_count, statement):
    rng = np.random.default_rng(0)
    pattern = rng.permutation(CASE_COUNT) % unique_count
    prices = rng.uniform(1, 3, (unique_count, 3))[pattern]
    frame = pd.DataFrame(prices, columns=["price_a", "price_b", "price_c"])
    frame = frame.assign(offered_a=1, offered_b=1, offered_c=pattern % 2)
    frame["y"] = np.array(["a", "b", "c"])[rng.integers(0, 2 + frame["offered_c"])]
    model = compile_text(f"choice y among a, b, c\nutility ~ price\n{statement}\n", frame)
    design = model.designs[None]
    merged = merge_duplicate_cases(pack_nested_logit(design.shares, design.parameters))
    assert merged.lanes.case_count == unique_count
    assert (merged.counts * merged.weights[:, None]).sum() == CASE_COUNT
