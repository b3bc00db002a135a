"""The table's interface, and the ways to name a file."""

import gzip
import io
import pickle
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest

from keenfit.errors import InputError
from keenfit.files import reading
from keenfit.files.reading import read

TEXT = "# run 7\nTime (s),voltage,note\n0,1.5,ok\n\n1,,ok\n2,3.5,ok\n"


def test_columns(load):
    table = load(TEXT)
    assert list(table) == ["Time (s)", "voltage", "note"]
    assert type(table[1]) is np.ndarray
    assert table["voltage"].mask.tolist() == [False, True, False]
    assert "note" in table
    assert table.get("nothing") is None
    assert [table.line(row) for row in range(table.rows)] == [3, 5, 6]
    assert table.place(1) == "line 5"
    assert "3 rows of 'Time (s)', 'voltage', 'note'" in repr(table)
    with pytest.raises(ValueError, match="read-only"):
        table[1][0] = 5


@pytest.mark.parametrize("column", [1, "1", np.int64(1), "Time (s)", "time"])
def test_resolve(load, column):
    assert load(TEXT).resolve(column) == "Time (s)"


@pytest.mark.parametrize(("column", "message"), [("votlage", "Did you mean 'voltage'"), (0, "1 to 3"), ("4", "1 to 3")])
def test_unknown_column(load, column, message):
    with pytest.raises(InputError, match=message):
        load(TEXT).resolve(column)


def test_a_heading_never_hides_a_position(load):
    table = load("x-axis,1,2\nsecond,Volt,Volt\n0,1.5,2.5\n1,2.5,3.5\n")
    assert table["1"].tolist() == [0, 1]


def test_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(TEXT.encode("utf-16"))))
    table = read("-")
    assert (table.source, table.rows) == ("standard input", 3)


@pytest.mark.parametrize(
    ("contents", "options", "message"),
    [
        ("", {}, "is empty"),
        ("x,y\n", {}, "no rows of numbers"),
        (gzip.compress(gzip.compress(b"1,2\n")), {}, "compressed"),
        (pickle.dumps([1.5, 2.5]), {}, "pickle"),
        (b"PK\x03\x04 cut short", {}, "spreadsheet"),
        (b"PAR1\x15 cut short", {}, "Parquet"),
        (b"\x93NUMPY cut short", {}, "npy"),
        (b"root\0 cut short", {}, "ROOT"),
        (TEXT, {"decimal": ";"}, "--decimal"),
        (TEXT, {"separator": "::"}, "--separator"),
        (TEXT, {"sheet": 2}, "--sheet"),
    ],
    ids=lambda value: value if isinstance(value, str) and value.isalpha() else "",
)
def test_unreadable(load, contents, options, message):
    with pytest.raises(InputError, match=message):
        load(contents, **options)


def test_no_such_file(tmp_path):
    for path in (tmp_path / "absent.csv", tmp_path):
        with pytest.raises(InputError, match="cannot be read"):
            read(path)


def test_size_limit(load, monkeypatch):
    monkeypatch.setattr(reading, "MAX_TEXT_BYTES", 10)
    with pytest.raises(InputError, match="limit"):
        load(TEXT)


@pytest.mark.processes
def test_readers_load_on_first_use():
    heavy = {"pyarrow", "python_calamine", "charset_normalizer", "uproot", "pandas", "h5py", "astropy", "awkward"}
    script = f"import sys, keenfit.files.reading; print(sorted({heavy} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"


def test_a_notebook_shows_the_ends_of_a_table(load):
    rows = "".join(f"{row},{row + 0.5}+-0.25,<i>\n" for row in range(100, 199))
    table = load(f"<script>alert(1)</script>\nt,<b>y</b>,kind\n{rows}199,,<i>\n")
    page = ElementTree.fromstring(table._repr_html_())
    cells = [[cell.text for cell in row] for row in page.iter("tr")]
    assert cells[:2] == [[None, "t", "<b>y</b>", "kind"], ["0", "100", "100.5 ± 0.25", None]]
    assert [row[1] for row in cells[5:8]] == ["104", "…", "195"]
    assert cells[-1] == ["99", "199", None, None]
    assert {element.tag for element in page.iter()} == {"div", "p", "table", "thead", "tbody", "tr", "th", "td"}
    assert "100 rows" in page[0].text and "<script>" in page[2].text and "(kind)" in page[-1].text
