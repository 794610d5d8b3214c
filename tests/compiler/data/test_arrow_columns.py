"""Checks that read Arrow's buffers directly, against plain Python."""

import re

import pyarrow as pa
from hypothesis import given, settings
from hypothesis import strategies as st

from choicec.compiler.data.arrow_columns import (
    build_integer_labels,
    encode_texts,
    has_leading_zeros,
)
from choicec.compiler.data.values import build_labels

CELLS = st.lists(st.none() | st.text("07.-", max_size=3), max_size=4)


@settings(max_examples=200, derandomize=True)
@given(
    st.lists(CELLS, max_size=3), st.sampled_from([pa.string(), pa.large_string()]), st.booleans()
)
def test_leading_zeros_are_found_in_any_chunk_or_slice(chunks, text_type, skips_first):
    column = pa.chunked_array(chunks, text_type)[int(skips_first) :]
    expected = any(re.fullmatch(r"0\d+", cell or "") for cell in column.to_pylist())
    assert has_leading_zeros(column) == expected


@settings(max_examples=100, derandomize=True)
@given(st.lists(st.none() | st.sampled_from(["0", "2", " 2", "02", "10", "9", "x"]), max_size=5))
def test_integer_labels_equal_the_general_labels_when_they_apply(cells):
    codes, texts = encode_texts(pa.chunked_array([cells], pa.string()))
    labels, expected = build_integer_labels(codes, texts), build_labels(codes, texts.tolist())
    is_plain = texts.is_unique and len(texts) > 0 and not texts.isin(["02", "x"]).any()
    assert (labels is not None) == is_plain
    if labels:
        assert (labels.levels, labels.codes.tolist()) == (expected.levels, expected.codes.tolist())
