"""Cells that stand for no reading, in every kind of file."""

import io

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet
import pytest

from keenfit.errors import InputError


def workbook(rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(stream := io.BytesIO())
    return stream.getvalue()


def parquet(**columns):
    pyarrow.parquet.write_table(pa.table(columns), stream := io.BytesIO())
    return stream.getvalue()


def npz(**arrays):
    np.savez(stream := io.BytesIO(), **arrays)
    return stream.getvalue()


@pytest.mark.parametrize("separator", [",", ";", "\t", "  "])
@pytest.mark.parametrize("row", [0, 1, 3])
@pytest.mark.parametrize("word", ["NaN", "nan", "-nan", "NA", "N/A", "null", "NULL", "no data", "--", "?", "."])
def test_a_row_of_no_readings_is_empty_wherever_it_stands(load, separator, row, word):
    rows = [[str(k), f"{k}.5"] for k in range(4)]
    rows[row] = [word, word]
    text = "".join(separator.join(cells) + "\n" for cells in [["x", "y"], *rows])
    table = load(text, missing=word if word in ("no data", "--", "?", ".") else None)
    assert table["y"].tolist() == [None if k == row else k + 0.5 for k in range(4)]
    assert table.notes == ("Column 'y': 1 cell was read as empty (marked as no reading).",)


@pytest.mark.parametrize(
    "contents",
    [
        "x;y\n1;2,5\n2;NA\n3;-99,990\n4;BDL\n",
        workbook([["x", "y"], [1, 2.5], [2, "NA"], [3, -99.99], [4, "BDL"]]),
        parquet(y=["2.5", "NA", "-99.99", "BDL"]),
        parquet(y=np.array([2.5, np.nan, -99.99, np.inf], "f4")),
        npz(y=[2.5, np.nan, -99.99, np.inf]),
    ],
    ids=["text", "sheet", "Parquet of text", "Parquet of floats", "npz"],
)
def test_marks_in_any_format(load, contents):
    table = load(contents, missing=["BDL", -99.99, "inf"])
    assert table["y"].tolist() == [2.5, None, None, None]
    assert "(named as missing)" in table.notes[-1]
    with pytest.raises(InputError, match=r"missing=|not a finite number"):
        load(contents)["y"]


def test_a_mark_leaves_headings_and_computed_times_alone(load):
    table = load("day,T\n2024-05-01,0\n2024-05-02,T\nNA,1.5\n", missing=["T", 0])
    assert table["T"].tolist() == [None, None, 1.5]
    assert table["day"].tolist() == [0, 86400, None]


def test_a_missing_value_takes_its_error_along(load):
    table = load("y\n5+-1\n-9+-9\nnan+/-nan\n6+-2\n", missing=-9)
    assert table.errors("y").tolist() == [1, None, None, 2]


def test_a_mark_is_a_word_or_a_number(load):
    with pytest.raises(InputError, match="missing"):
        load("1 2\n3 4\n", missing=[None])
