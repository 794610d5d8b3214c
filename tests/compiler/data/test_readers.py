"""Reading CSV, Excel and Parquet files, including locale and spreadsheet formatting."""

import gzip

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest

import choicec
from choicec.compiler.data.readers import read_table
from choicec.compiler.data.values import Dates, to_labels
from tests import samples
from tests.support import compile_text, fit_spec, get_compile_error, get_estimates


def read_x_column(path, options=""):
    table = read_table(choicec.parse(f'data "{path}" {options}\ny ~ x'))
    value = table.get_values(table.find_column("x"), None)
    return list(value if isinstance(value, np.ndarray) else to_labels(value).to_texts()), value


def write_csv(directory, text):
    path = directory / "data.csv"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def write_workbook(directory, *rows):
    workbook = openpyxl.Workbook()
    for row in rows:
        workbook.active.append(row)
    workbook.save(directory / "data.xlsx")
    return directory / "data.xlsx"


CSV_CASES = {
    "a byte-order mark and CRLF": ("\ufeffx,y\r\n1,2\r\n3,4\r\n", [1, 3]),
    "a title and empty rows": ("Weekly sales\n\n X ,y\n1,2\n\n,\n3,4\n", [1, 3]),
    "a wrapped header": ('y;"unit\nprice";x\n1;2;3\n4;5;6\n', [3, 6]),
    "decimal commas": ("x;y\n1,5;2\n1.234,5;4\n", [1.5, 1234.5]),
    "thousands points beside decimal commas": ("x\ty\n1.234\t0,5\n987\t1,5\n", [1234, 987]),
    "three decimals": ("x\ty\n1.234\t5\n2.5\t1\n", [1.234, 2.5]),
    "money": ('x,y\n"$1,234.50",1\n($2.00),2\n3.5-,3\n', [1234.5, -2, -3.5]),
    "per cent": ("x,y\n85%,1\n7.5 %,2\n", [0.85, 0.075]),
    "wide digits": ("x,y\n\uff11\uff0e\uff15,1\n2,2\n", [1.5, 2]),
    "true and false": ("x,y\nTRUE,1\nfalse,2\n", [1, 0]),
    "a totals row": ("name,x,y\na,1,2\nb,3,4\nTotal,4,6\n", [1, 3]),
    "a brand called Total": ("name,x,y\na,1,2\nb,3,4\nTotal,5,1\n", [1, 3, 5]),
    "codes": ("x,y\n007,1\n7,2\n", ["007", "7"]),
    "a label called NA": ("x,y\nNA,1\nEU,2\n", ["NA", "EU"]),
    "odd spaces": ("x,y\nOwn\u00a0label,1\n Own label\u200b,2\n", ["Own label"] * 2),
    "day first": ("x,y\n01/02/2024,1\n13/02/2024,2\n", ["2024-02-01", "2024-02-13"]),
    "named months": ('x,y\n"Feb 1, 2024",1\n13-Feb-24,2\n', ["2024-02-01", "2024-02-13"]),
}


@pytest.mark.parametrize("name", CSV_CASES)
def test_csv_cells_are_parsed(name, tmp_path):
    text, expected = CSV_CASES[name]
    assert read_x_column(write_csv(tmp_path, text))[0] == expected


@pytest.mark.parametrize(
    ("text", "words", "option", "expected"),
    [
        ("x;y\n1.234;2\n", "1.234 or 1234", 'decimal: ","', [1234]),
        ("x,y\n01/02/2024,2\n", "day or its month", 'dates: "month_first"', ["2024-01-02"]),
        ("x,y\nCafé,2\n".encode("cp1252"), "not utf-8", 'encoding: "cp1252"', ["Café"]),
        ("x,y\na,1\nA,2\n", "one label or several", 'letter_case: "exact"', ["a", "A"]),
    ],
)
def test_ambiguous_file_requires_option(text, words, option, expected, tmp_path):
    path = write_csv(tmp_path, text)
    with pytest.raises(choicec.SpecError, match=words) as caught:
        read_x_column(path)
    assert option.partition(":")[0] in caught.value.diagnostics[0].hint
    assert read_x_column(path, f"{{ {option} }}")[0] == expected


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "is empty"),
        ("x,y\n1,2\n3,4,5\n", "line 3 has 3 cells"),
        ("x,y\n1,2\n2,2\n#DIV/0!,4\n", "`#DIV/0!` in line 4"),
        ("x,x,y\n1,2,3\n", None),
    ],
)
def test_malformed_file_reports_cause(text, words, tmp_path):
    with pytest.raises(choicec.SpecError, match=words or "2 columns called `x`"):
        choicec.compile(choicec.parse("y ~ x"), write_csv(tmp_path, text))


def test_excel_numbers_ignore_decimal_option(tmp_path):
    path = write_workbook(tmp_path, ["Report"], [], ["x", "y"], [2.575, "1,5"], [1.734, "2,5"])
    assert read_x_column(path)[0] == read_x_column(path, '{ decimal: "," }')[0] == [2.575, 1.734]


def test_excel_text_parses_thousands_separators(tmp_path):
    assert read_x_column(write_workbook(tmp_path, ["x", "y"], ["2.575", "1,5"], [12, "2,5"]))[
        0
    ] == [2575, 12]
    with pytest.raises(choicec.SpecError, match="could be"):
        read_x_column(write_workbook(tmp_path, ["x", "y"], ["2.575", 1], [12, 2]))


def test_excel_dates_are_read_as_dates(tmp_path):
    texts, value = read_x_column(
        write_workbook(tmp_path, ["x", "y"], [pd.Timestamp("2024-02-01"), 1])
    )
    assert isinstance(value, Dates) and texts == ["2024-02-01"]


def test_estimates_are_equal_across_formats(tmp_path):
    frame, text = samples.simulate_panel(4, 8), "y ~ x + kind + years(date) + C(w)"
    frame.to_parquet(tmp_path / "a.parquet")
    frame.to_excel(tmp_path / "a.xlsx", index=False)
    (tmp_path / "a.tsv.gz").write_bytes(gzip.compress(frame.to_csv(sep="\t").encode()))
    others = [pa.table(frame), frame.convert_dtypes(), frame.astype(str), frame.set_index("kind")]
    for data in [*tmp_path.iterdir(), *others]:
        assert get_estimates(fit_spec(text, data)) == pytest.approx(
            get_estimates(fit_spec(text, frame))
        )


def test_codes_keep_their_leading_zeros_after_a_space(tmp_path):
    rows = (f"{row % 7}, {row % 3:03}" for row in range(30))
    (tmp_path / "a.csv").write_text("\n".join(["y, store", *rows]))
    assert "store[002]" in compile_text("y ~ store", tmp_path / "a.csv").parameters


@pytest.mark.parametrize("retyped", ["Retail.", "\uff32\uff45\uff54\uff41\uff49\uff4c"])
def test_labels_merge_after_punctuation_and_width_normalisation(retyped):
    frame = pd.DataFrame({"y": range(7), "kind": ["Farm", "Retail"] * 3 + [retyped]})
    model = compile_text("y ~ kind", frame)
    assert model.parameters == ["intercept", "kind[Retail]", "sigma"]
    assert [diagnostic.code for diagnostic in model.diagnostics] == ["merged-labels"]


def test_units_row_is_identified_in_error(tmp_path):
    (tmp_path / "a.csv").write_text("y,x\nkg,$\n1,2\n3,5\n4,4\n2,7\n")
    assert (
        "line 2, which looks like a row of units"
        in get_compile_error("y ~ x", tmp_path / "a.csv").message
    )
