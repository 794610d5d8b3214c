"""Text that spells numbers or dates is read as such, or refused. It is never misread."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import choicec
from tests.faults.test_data_types import read_column
from tests.support import compile_text, get_compile_error

ROW_COUNT = 120
OUTCOME = np.random.default_rng(0).normal(size=ROW_COUNT)


def create_frame(**columns):
    return pd.DataFrame({"y": OUTCOME} | {k: np.resize(x, ROW_COUNT) for k, x in columns.items()})


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1.99 EUR", 1.99),
        ("CHF 1'200.50", 1200.5),
        ("R$ 1,99", 1.99),
        ("1,99 zł", 1.99),
        ("12,50 kr.", 12.5),
        ("₹1,23,456.50", 123456.5),
        ("$ (1.99)", -1.99),
        ("(1.99 €)", -1.99),
        ("1.99 €-", -1.99),
    ],
)
def test_amount_of_money_is_a_number(text, expected):
    assert read_column(pd.DataFrame({"x": [text]})) == [expected]


@pytest.mark.parametrize(
    "texts",
    [
        [f"{1 + index / 10:.1f} kg" for index in range(20)],
        [f"{index}k" for index in range(20)],
        [f'="{1 + index / 10:.2f}"' for index in range(20)],
        [f"1:{index:02}:00" for index in range(60)],
        ["1.49", "1,99", "2.49", "2,99"],
        ["1.49", "1.99", "2.49", *["#DIV/0!"] * 5],
    ],
)
def test_probable_numbers_are_a_factor_only_by_request(texts):
    frame = create_frame(x=texts)
    assert get_compile_error("y ~ x", frame).code == "ambiguous-data"
    assert len(compile_text("y ~ C(x)", frame).parameters) == len(set(texts)) + 1


@pytest.mark.parametrize(
    "texts",
    [
        ["64 GB", "128 GB", "256 GB"],
        ["0.5 L", "1.5 L", "2.25 L"],
        ["50-", "55-", "60-"],
        ["1", "2", "3", *["4+"] * 5],
        [f"CAD{index:03}" for index in range(20)],
        [f"{index:02}:00" for index in range(24)],
        [f"{index}-{index + 4}" for index in range(0, 100, 5)],
    ],
)
def test_levels_with_digits_stay_a_factor(texts):
    assert len(compile_text("y ~ x", create_frame(x=texts)).parameters) == len(set(texts)) + 1


def test_percentages_beside_plain_numbers_must_agree_in_scale():
    assert read_column(pd.DataFrame({"x": ["5%", "0", "0.2"]})) == [0.05, 0, 0.2]
    with pytest.raises(choicec.SpecError, match="could be a percentage"):
        read_column(pd.DataFrame({"x": ["5%", "10", "20%"]}))


@pytest.mark.parametrize(
    ("texts", "options", "expected"),
    [
        (["01/15/60", "01/15/75", "01/15/24"], "", ["1960-01-15", "1975-01-15", "2024-01-15"]),
        (["02.01.2024", "03.01.2024"], '{ dates: "month_first" }', ["2024-02-01", "2024-03-01"]),
        (["02.01.2024", "13.01.2024"], '{ dates: "month_first" }', ["2024-01-02", "2024-01-13"]),
        (["02.01.2024", "02.15.2024"], "", ["2024-02-01", "2024-02-15"]),
        (["02.01.2024", "03.01.2024"], "", ["2024-01-02", "2024-01-03"]),
    ],
)
def test_century_and_order_of_dates(texts, options, expected):
    assert read_column(pd.DataFrame({"x": texts}), options) == expected


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas])
def test_ids_stored_as_text_beside_typed_numbers_are_a_factor(convert):
    frame = create_frame(store=["1", "2", "10"], price=["3", "4", "5", "7"])
    parameters = compile_text("y ~ store + price", convert(frame)).parameters
    assert list(parameters) == ["intercept", "store[2]", "store[10]", "price", "sigma"]
    values = {"intercept": 0, "price": 1, "sigma": 1}
    simulated = choicec.simulate(choicec.parse("y ~ price"), values, convert(frame))
    assert pd.api.types.is_string_dtype(simulated["store"].dtype)
    assert "store" in compile_text("y ~ store", convert(frame.astype(str))).parameters
