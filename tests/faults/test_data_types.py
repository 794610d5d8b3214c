"""Typed data keep their types in every container, and ambiguous text gets a message."""

import bz2
import datetime
import gzip
import lzma
import uuid
import zipfile
from compression import zstd
from decimal import Decimal
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import choicec
from choicec.compiler.data.readers import read_table
from choicec.compiler.data.values import Dates, Labels, coerce_dates, to_labels
from tests.support import (
    build_design,
    compile_text,
    fit_quietly,
    fit_spec,
    get_compile_error,
    get_estimates,
)

INPUTS = Path(__file__).parent / "inputs"
FRAME = pd.DataFrame({"x": [1.99, 2.575, 3.0], "y": [5, 6, 8], "store": ["007", "012", "007"]})


def compile_input(name, data=None):
    return choicec.compile(INPUTS / name / "model.choice", data=data)


def count_rows(model):
    return len(model._get_single_lowered().design.index)


def load_table(data, options=""):
    if isinstance(data, Path):
        return read_table(choicec.parse(f'data "{data.as_posix()}" {options}\ny ~ x'))
    return read_table(choicec.parse(f'data "unused.csv" {options}\ny ~ x'), data)


def read_column(data, options=""):
    """Return the column `x` as numbers, or as the labels of its text or dates."""
    value = load_table(data, options).get_values("x", None)
    return list(value if isinstance(value, np.ndarray) else to_labels(value).to_texts())


def write_text(directory, text):
    (directory / "data.csv").write_bytes(text.encode() if isinstance(text, str) else text)
    return directory / "data.csv"


def write_sheet(directory, cells):
    book = openpyxl.Workbook()
    for row in [["x", "y"], *([cell, 1] for cell in cells)]:
        book.active.append(row)
    book.save(directory / "data.xlsx")
    return directory / "data.xlsx"


@pytest.mark.parametrize(
    ("name", "parameter", "expected"),
    [
        ("r-row-names", "price", -193.38),
        ("excel-numbers-reparsed", "price", -191.42),
        ("compressed-and-binary-tables", "price", -193.38),
        ("month-dates", "years(month)", 1),
    ],
)
def test_input_gives_expected_estimate(name, parameter, expected):
    tolerance = 0.01 if name == "month-dates" else 1e-4
    estimate = get_estimates(fit_quietly(compile_input(name)))[parameter]
    assert estimate == pytest.approx(expected, rel=tolerance)


def test_dotted_thousands_are_ambiguous_until_decimal_is_given():
    with pytest.raises(choicec.SpecError, match=r"`1\.412` in `units` could be 1\.412 or 1412"):
        compile_input("dotted-thousands")
    path = (INPUTS / "dotted-thousands" / "data.csv").as_posix()
    fit = fit_spec(f'data "{path}" {{ decimal: "," }}\nlog(units) ~ log(price)')
    assert get_estimates(fit)["log(price)"] == pytest.approx(-1.9, abs=0.01)


@pytest.mark.parametrize(
    ("name", "row_count"), [("time-zone-moves-dates", 27), ("float32-comparison", 60)]
)
def test_keep_selects_expected_rows(name, row_count):
    assert count_rows(compile_input(name)) == row_count


def test_long_decimal_ids_stay_distinct():
    assert (
        sum(x.startswith("intercept[") for x in compile_input("long-decimal-ids").parameters) == 30
    )


@pytest.mark.parametrize("container", ["pandas", "arrow", "a.parquet", "a.feather"])
@pytest.mark.parametrize("dtype", [int, float, str])
def test_categorical_of_numbers_is_a_factor(container, dtype, tmp_path):
    frame = pd.read_csv(INPUTS / "categorical-of-numbers" / "data.csv")
    frame["store"] = frame["store"].astype(dtype).astype("category")
    frame.to_parquet(tmp_path / "a.parquet")
    frame.to_feather(tmp_path / "a.feather")
    data = {"pandas": frame, "arrow": pa.table(frame)}.get(container, tmp_path / container)
    parameters = compile_input("categorical-of-numbers", data).parameters
    assert parameters == ["intercept", "store[205]", "store[990]", "sigma"]
    assert len(build_design("keep store > 101\nunits ~ log(store)", data).index) == sum(
        frame["store"].astype(float) > 101
    )


@pytest.mark.parametrize("container", ["pandas", "polars", "a.parquet", "a.feather", "a.dta"])
def test_ordered_categorical_has_its_first_level_as_reference(container, tmp_path):
    levels = ["Small", "Medium", "Large"]
    frame = pd.DataFrame({"y": [1, 2, 4, 1.2, 2.2, 4.2]})
    frame["size"] = pd.Categorical(levels * 2, levels, ordered=True)
    frame.to_parquet(tmp_path / "a.parquet")
    frame.to_feather(tmp_path / "a.feather")
    frame.to_stata(tmp_path / "a.dta")
    enum = pl.from_pandas(frame).with_columns(pl.col("size").cast(pl.String).cast(pl.Enum(levels)))
    fit = fit_spec(
        "y ~ size", {"pandas": frame, "polars": enum}.get(container, tmp_path / container)
    )
    assert list(get_estimates(fit))[:3] == ["intercept", "size[Medium]", "size[Large]"]
    assert get_estimates(fit)["size[Large]"] == pytest.approx(3, abs=1e-4)
    fit.save(tmp_path / "fit.nc")
    predicted = choicec.load_fit(tmp_path / "fit.nc").predict(pd.DataFrame({"size": ["Large"]}))
    assert predicted["mean"][0] == pytest.approx(4.1, abs=0.02)


TYPED_COLUMNS = {
    "float32": (np.array([1.99, 0.1], np.float32), [1.99, 0.1]),
    "float16": (np.array([1.99, 0.1], np.float16), [1.99, 0.1]),
    "decimal": ([Decimal("1.99"), Decimal("0.10")], [1.99, 0.1]),
    "duration": (pd.to_timedelta(["36h", "6h"]), [1.5, 0.25]),
    "time": ([datetime.time(6), datetime.time(18)], [0.25, 0.75]),
    "numbers among text": ([2.575, "1,5"], [2.575, 1.5]),
    "month period": (pd.period_range("2021-12", periods=2, freq="M"), ["2021-12", "2022-01"]),
    "day period": (pd.period_range("2021-12-31", periods=2), ["2021-12-31", "2022-01-01"]),
    "time zone": (
        pd.date_range("2024-02-01", periods=2, tz="Asia/Tokyo"),
        ["2024-02-01", "2024-02-02"],
    ),
    "long integers": ([10**18 + 1, 10**18 + 2], [str(10**18 + 1), str(10**18 + 2)]),
    "bytes": ([b"a", b"b"], ["a", "b"]),
    "uuid": ([uuid.UUID(int=1), uuid.UUID(int=2)], [str(uuid.UUID(int=n)) for n in (1, 2)]),
}


@pytest.mark.parametrize("name", TYPED_COLUMNS)
def test_typed_column_keeps_its_values(name, tmp_path):
    cells, expected = TYPED_COLUMNS[name]
    frame = pd.DataFrame({"x": cells})
    assert read_column(frame, '{ decimal: "," }') == expected
    if name != "numbers among text":
        frame.to_parquet(tmp_path / "a.parquet")
        frame.to_feather(tmp_path / "a.feather")
        assert (
            read_column(tmp_path / "a.parquet") == read_column(tmp_path / "a.feather") == expected
        )


def test_long_id_in_a_condition_matches_one_id():
    frame = pd.DataFrame({"id": 10**18 + np.arange(8), "y": np.arange(8.0)})
    for literal in (f"{10**18 + 1}", f'"{10**18 + 1}"'):
        assert len(build_design(f"keep id != {literal}\ny ~ 1", frame).index) == 7


@pytest.mark.parametrize("ids", [[1.2e17, 1.3e17], ["1.23457E+17", "1.23458E+17"]])
def test_rounded_ids_are_refused_as_labels(ids):
    frame = pd.DataFrame({"id": ids * 3, "y": np.arange(6.0)})
    assert "rounded ID" in get_compile_error("y ~ C(id)", frame).message


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        ([2.575, -1.734, "3,5"], "", [2.575, -1.734, 3.5]),
        ([2.575, 1e-7, "1.234"], '{ decimal: "," }', [2.575, 1e-7, 1234]),
        ([datetime.timedelta(hours=36), datetime.time(6)], "", [1.5, 0.25]),
        ([7, "A1", "B2", 1.5], "", ["7", "A1", "B2", "1.5"]),
    ],
)
def test_sheet_cells_keep_their_types(cells, options, expected, tmp_path):
    assert read_column(write_sheet(tmp_path, cells), options) == expected


def test_dates_that_a_spreadsheet_swapped_are_refused(tmp_path):
    cells = [datetime.date(2024, 1, 3), datetime.date(2024, 8, 3), "15/03/2024", "22/03/2024"]
    with pytest.raises(choicec.SpecError, match="swapped the day and month"):
        read_column(write_sheet(tmp_path, cells))


def test_time_cells_as_labels_are_clock_times(tmp_path):
    table = load_table(write_sheet(tmp_path, [datetime.time(9), datetime.time(18, 30)]))
    assert table.get_labels("x", None).levels == ("09:00:00", "18:30:00")


def test_intervals_are_an_ordered_factor():
    frame = pd.DataFrame({"x": pd.cut([1, 7, 50], [0, 5, 10, 100])})
    assert load_table(frame).get_values("x", None).levels == ("(0, 5]", "(5, 10]", "(10, 100]")


def test_partly_labelled_stata_variable_is_not_a_factor(tmp_path):
    frame = pd.DataFrame({"x": [31, 45, 99, 52], "y": range(4)})
    frame.to_stata(tmp_path / "a.dta", value_labels={"x": {99: "refused"}})
    assert "holds numbers, but `refused`" in get_compile_error("y ~ x", tmp_path / "a.dta").message


def test_parquet_files_with_different_types_are_unified(tmp_path):
    pd.DataFrame({"x": [1, 2]}).to_parquet(tmp_path / "a.parquet")
    pd.DataFrame({"x": [2.5]}).to_parquet(tmp_path / "b.parquet")
    assert read_column(tmp_path) == [1, 2, 2.5]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["7", "NA"], ["7", None]),
        (["14/01/2024", "NA"], ["2024-01-14", None]),
        (["EU", "NA"], ["EU", "NA"]),
        (["1", "none"], ["1", "none"]),
    ],
)
def test_na_is_a_missing_label_only_among_numbers_or_dates(cells, expected):
    assert list(load_table(pd.DataFrame({"x": cells})).get_labels("x", None).to_texts()) == expected


def test_hidden_sheet_is_read_only_by_name(tmp_path):
    book = openpyxl.load_workbook(write_sheet(tmp_path, [1, 2]))
    hidden = book.create_sheet("Old", 0)
    for row in (["x", "y"], [9, 9]):
        hidden.append(row)
    hidden.sheet_state, book.active = "hidden", 1
    book.save(tmp_path / "data.xlsx")
    assert read_column(tmp_path / "data.xlsx") == [1, 2]
    assert read_column(tmp_path / "data.xlsx", '{ sheet: "Old" }') == [9]


def write_zip(path, *names):
    with zipfile.ZipFile(path, "w") as archive:
        for name in names:
            archive.writestr(name, FRAME.to_csv())


def write_parquet_parts(path):
    path.mkdir()
    FRAME[:2].to_parquet(path / "part-0.parquet")
    FRAME[2:].to_parquet(path / "part-1.parquet")
    (path / "_SUCCESS").touch()


WRITERS = {
    "a.CSV.GZ": lambda path: path.write_bytes(gzip.compress(FRAME.to_csv().encode())),
    "a.csv.bz2": lambda path: path.write_bytes(bz2.compress(FRAME.to_csv().encode())),
    "a.csv.xz": lambda path: path.write_bytes(lzma.compress(FRAME.to_csv().encode())),
    "a.csv.zst": lambda path: path.write_bytes(zstd.compress(FRAME.to_csv().encode())),
    "a.zip": lambda path: write_zip(path, "export/a.csv", "__MACOSX/export/._a.csv"),
    "a.parquet.gz": lambda path: path.write_bytes(gzip.compress(FRAME.to_parquet())),
    "a.feather": FRAME.to_feather,
    "a.arrow": lambda path: pl.from_pandas(FRAME).write_ipc(path),
    "a.dta": FRAME.astype({"x": np.float32}).to_stata,
    "a.dta.gz": FRAME.to_stata,
    "parts": write_parquet_parts,
}


@pytest.mark.parametrize("name", WRITERS)
def test_container_gives_the_same_columns(name, tmp_path):
    WRITERS[name](tmp_path / name)
    table = load_table(tmp_path / name)
    assert list(table.get_values("x", None)) == list(FRAME["x"])
    assert list(table.get_values("store", None).to_texts()) == list(FRAME["store"])


@pytest.mark.parametrize("name", sorted(set(WRITERS) - {"parts"}))
@pytest.mark.parametrize("fraction", [0, 0.1, 0.6])
def test_truncated_container_gets_a_diagnostic(name, fraction, tmp_path):
    path = tmp_path / name
    WRITERS[name](path)
    path.write_bytes(path.read_bytes()[: int(fraction * path.stat().st_size)])
    with pytest.raises(choicec.SpecError, match=r"cannot read|is empty"):
        load_table(path)


def test_unsupported_inputs_name_the_cause(tmp_path):
    write_zip(tmp_path / "two.zip", "a.csv", "b.csv")
    (tmp_path / "a.rds").write_bytes(b"\x8b")
    (tmp_path / "empty").mkdir()
    write_parquet_parts(tmp_path / "delta")
    (tmp_path / "delta" / "_delta_log").mkdir()
    causes = {
        "two.zip": "one file",
        "a.rds": "not supported",
        "empty": "no Parquet",
        "delta": "Delta",
    }
    for name, cause in causes.items():
        with pytest.raises(choicec.SpecError, match=cause):
            load_table(tmp_path / name)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le"])
def test_utf16_hint_names_both_encodings(encoding, tmp_path):
    path = write_text(tmp_path, "x\ty\n1\t2\n".encode(encoding))
    with pytest.raises(choicec.SpecError) as caught:
        load_table(path)
    assert all(f'"{name}"' in caught.value.diagnostics[0].hint for name in ("cp1252", "utf-16"))
    assert read_column(path, '{ encoding: "utf-16" }') == [1]


UNAMBIGUOUS_TEXTS = {
    "write.table": ('"x" "y"\n"1" 2.5 7\n"2" 3.5 8\n', [2.5, 3.5]),
    "text row names": ("x,y\nMazda RX4,21,6\nValiant,18,6\n", [21, 18]),
    "padded rows": ("x,y\n1,2,\n3,4,\n", [1, 3]),
    "repeated header": ("x,y\n1,2\nx,y\n3,4\n", [1, 3]),
    "Qualtrics": ('x,y\nAge?,Rate it\n"{""ImportId"":""Q1""}",{}\n31,4\n', [31]),
    "three decimals beside a point": ("x\ty\n3.459\t0.5\n3.519\t1\n", [3.459, 3.519]),
    "three decimals beside a small integer": ("x,y\n3.459,1\n4,2\n", [3.459, 4]),
    "dotted dates": ("x,y\n07.01.24,1\n14.01.24,2\n", ["2024-01-07", "2024-01-14"]),
    "SAS dates": ("x,y\n07JAN2024,1\n14jan2024,2\n", ["2024-01-07", "2024-01-14"]),
    "UTC offsets": (
        "x,y\n2024-03-31T00:00:00+01:00,1\n2024-04-01 00:00:00-0500,2\n2024-04-02T00:00Z,3\n",
        ["2024-03-31", "2024-04-01", "2024-04-02"],
    ),
    "compact dates": (
        "x,y\n" + "".join(f"2024010{day},1\n" for day in range(1, 6)),
        [f"2024-01-0{day}" for day in range(1, 6)],
    ),
    "one number like a date": ("x,y\n20240107,1\n20240107,2\n", [20240107] * 2),
}


@pytest.mark.parametrize("name", UNAMBIGUOUS_TEXTS)
def test_unambiguous_text_is_read(name, tmp_path):
    text, expected = UNAMBIGUOUS_TEXTS[name]
    assert read_column(write_text(tmp_path, text)) == expected


@pytest.mark.parametrize(
    ("text", "option", "expected"),
    [
        ("x,y\n3.170,1\n828,2\n", 'decimal: ","', [3170, 828]),
        ("x|y\n3.170|1\n1.828|2\n", 'decimal: "."', [3.17, 1.828]),
        ("x,y\n24-01-07,1\n24-01-28,2\n", 'dates: "year_first"', ["2024-01-07", "2024-01-28"]),
        ("x,y\nAge?,Rate it\nyears,1 to 5\n1,2\n3,4\n5,6\n", "skip_rows: 2", [1, 3, 5]),
    ],
)
def test_ambiguous_text_names_the_option(text, option, expected, tmp_path):
    path = write_text(tmp_path, text)
    with pytest.raises(choicec.SpecError) as caught:
        read_column(path)
    assert option in caught.value.diagnostics[0].hint
    assert read_column(path, f"{{ {option} }}") == expected


def test_skip_rows_keeps_the_rows_of_a_file_without_labels(tmp_path):
    spec = choicec.parse('data "survey.csv" { skip_rows: 2 }\ny ~ x')
    for labels in ("", "Age?,Rate it\nyears,points\n"):
        table = read_table(spec, write_text(tmp_path, f"x,y\n{labels}1,2\n3,4\n5,6\n"))
        assert list(table.get_values("x", None)) == [1, 3, 5]


@pytest.mark.parametrize("text", ["x,y\n2,27,101\n2,54,267\n", "x,y\n1,2,note\n3,4,\n"])
def test_extra_cells_that_are_not_row_names_are_refused(text, tmp_path):
    with pytest.raises(choicec.SpecError, match="header has 2 names, and the rows have 3"):
        load_table(write_text(tmp_path, text))


def test_integer_labels_with_a_decimal_point_are_merged():
    frame = pd.DataFrame({"y": range(5), "store": ["7", "8", "7", "8", "7.0"]})
    assert compile_text("y ~ C(store)", frame).parameters == ["intercept", "store[8]", "sigma"]


@pytest.mark.parametrize(
    "label",
    [
        "2021-04",
        "2021/04",
        "04/2021",
        "Apr 2021",
        "april 2021",
        "Apr-21",
        "2021M04",
        "2021Q2",
        "Q2 2021",
    ],
)
def test_period_label_is_its_first_day(label):
    value = coerce_dates(Labels(np.array([0, -1]), (label,)))
    assert isinstance(value, Dates) and list(to_labels(value).to_texts()) == ["2021-04-01", None]


@pytest.mark.parametrize("label", ["2021", "2021-13", "01/02/2021", "12 oz", "May"])
def test_other_label_is_not_coerced_to_a_date(label):
    assert isinstance(coerce_dates(Labels(np.array([0]), (label,))), Labels)


@pytest.mark.parametrize("spelling", ["%Y-%m", "%b %Y", "%Y%m%d", "%d.%m.%y", "period"])
def test_month_spelling_gives_the_fit_of_typed_dates(spelling):
    months, random = pd.date_range("2021-01", periods=18, freq="MS"), np.random.default_rng(0)
    frame = pd.DataFrame(
        {"month": months, "x": random.normal(size=18), "y": random.normal(size=18)}
    )
    spelt = months.to_period() if spelling == "period" else months.strftime(spelling)
    text = (
        'keep month >= "2021-03-01" and month < 20220501\ny ~ years(month) + lag(x, along = month)'
    )
    fit = fit_spec(text, frame.assign(month=spelt))
    assert get_estimates(fit) == pytest.approx(get_estimates(fit_spec(text, frame)))


def test_month_labels_remain_a_factor():
    frame = pd.DataFrame({"month": ["2021-01", "2021-02"] * 3, "y": np.arange(6.0)})
    assert compile_text("y ~ month", frame).parameters == ["intercept", "month[2021-02]", "sigma"]
