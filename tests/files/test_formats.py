"""Spreadsheets, Parquet, npy and ROOT."""

import datetime as dt
import zipfile
from unittest import mock

import awkward as ak
import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet
import pytest
import uproot
from uhi.typing.plottable import PlottableHistogram

from keenfit.errors import InputError
from keenfit.files.reading import read

ROWS = [["x", "y"], [1, 1.234], [2, 2.5], [3, 1e-20]]


@pytest.fixture
def workbook(tmp_path):
    def workbook(**sheets):
        book = openpyxl.Workbook()
        book.remove(book.active)
        for name, rows in sheets.items():
            sheet = book.create_sheet(name)
            for row in rows:
                sheet.append(row)
        book.save(tmp_path / "book.xlsx")
        return tmp_path / "book.xlsx"

    return workbook


def test_a_sheet_as_people_lay_it_out(workbook):
    rows = [[], [None, "Pendulum"], *([None, *row] for row in ROWS), [None, 4, "4,5"], [None, 5], [None, "Sum", 8]]
    table = read(workbook(notes=[["Measured on", dt.date(2024, 1, 1)], ["Room", 12]], data=rows))
    assert table.names == ("x", "y")
    assert table["y"].tolist() == [1.234, 2.5, 1e-20, 4.5, None]
    assert table.place(0) == "row 4"
    assert "Sum" in table.notes[1]


def test_several_sheets(workbook):
    path = workbook(first=ROWS, second=[["z"], [7], [8]])
    with pytest.raises(InputError, match=r"'first', 'second'.*sheet=.*--sheet"):
        read(path)
    assert read(path, sheet="second").names == read(path, sheet="2").names == ("z",)
    with pytest.raises(InputError, match="Did you mean 'second'"):
        read(path, sheet="secnod")


@pytest.mark.parametrize("cell", ["#DIV/0!", True, dt.date(2024, 1, 1)])
def test_a_bad_cell_in_a_sheet(workbook, cell):
    with pytest.raises(InputError, match=r"row 5, column 2 \(y\)"):
        read(workbook(data=[*ROWS, [4, cell], [5, 1]]))["y"]


@pytest.mark.parametrize(
    "cells",
    [
        [dt.datetime(2024, 1, 1), dt.datetime(2024, 1, 1, 0, 1, 30)],
        [dt.time(12), dt.time(12, 1, 30)],
        [dt.timedelta(hours=30), dt.timedelta(hours=30, seconds=90)],
    ],
)
def test_times_in_a_sheet(workbook, cells):
    assert read(workbook(data=[["t", "y"], *([cell, 1] for cell in cells)]))["t"].tolist() == [0, 90]


def test_parquet(tmp_path):
    columns = {
        "n": [1, None, 3],
        "t": [dt.datetime(2024, 1, 1, hour) for hour in range(3)],
        "wait": [dt.timedelta(seconds=1.5), None, dt.timedelta(0)],
        "text": ["1+-1", "2+-1", "3+-2"],
        "inf": [1, np.inf, 3],
        "lists": [[1], [2], []],
    }
    pyarrow.parquet.write_table(pa.table(columns), tmp_path / "a.parquet")
    table = read(tmp_path / "a.parquet")
    assert table["n"].tolist() == [1, None, 3]
    assert table["t"].tolist() == [0, 3600, 7200]
    assert table["wait"].tolist() == [1.5, None, 0]
    assert table.errors("text").tolist() == [1, 1, 2]
    with pytest.raises(InputError, match=r"row 2, column 5 \(inf\)"):
        table["inf"]
    with pytest.raises(InputError, match="not one real number"):
        table["lists"]


@pytest.mark.parametrize(
    ("array", "expected"),
    [
        (np.array([1, 2], ">i4"), {"column 1": [1, 2]}),
        (np.array([[1, 2], [3, 4], [5, 6]]), {"column 1": [1, 3, 5], "column 2": [2, 4, 6]}),
        (
            np.array([(1, "2024-01-01"), (2, "2024-01-02")], [("x", "f4"), ("t", "M8[D]")]),
            {"x": [1, 2], "t": [0, 86400]},
        ),
    ],
)
def test_npy(tmp_path, array, expected):
    np.save(tmp_path / "a.npy", array)
    assert {name: column.tolist() for name, column in read(tmp_path / "a.npy").items()} == expected


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.array([{}, {}]), "never unpickled"),
        (np.zeros((2, 2, 2)), "shape"),
        (np.zeros((2, 5000)), "transpose"),
        (np.array([np.arange(8), np.ones(8)]), "transpose"),
        (np.array([1j]), "complex"),
    ],
)
def test_npy_that_is_no_table(tmp_path, array, message):
    np.save(tmp_path / "a.npy", array)
    with pytest.raises(InputError, match=message):
        read(tmp_path / "a.npy")[1]


@pytest.fixture
def root_file(tmp_path):
    branches = {"mass": np.array([1.5, 2.5], "f4"), "jets": ak.Array([[1.0], [2.0, 3.0]])}
    with uproot.recreate(tmp_path / "a.root") as file:
        file.mktree("folder/tree", {"mass": "f4", "jets": "var * float64"}).extend(branches)
        file.mkrntuple("ntuple", branches)
        file["spectrum"] = np.histogram([0.5, 1.5, 1.6], bins=2, range=(0, 2))
    return tmp_path / "a.root"


@pytest.mark.parametrize("name", ["folder/tree", "ntuple"])
def test_root_tree(root_file, name):
    table = read(f"{root_file}:{name}")
    assert table["mass"].tolist() == [1.5, 2.5]
    with pytest.raises(InputError, match="several values an entry"):
        table["jets"]


def test_root_histogram_outlives_its_file(root_file):
    histogram = read(f"{root_file}:spectrum")
    root_file.unlink()
    assert isinstance(histogram, PlottableHistogram)
    assert histogram.values().tolist() == histogram.variances().tolist() == [1, 2]
    assert [tuple(edges) for edges in histogram.axes[0]] == [(0, 1), (1, 2)]


def test_root_object_by_sheet(root_file):
    assert read(root_file, sheet="ntuple")["mass"].tolist() == read(root_file, sheet=1)["mass"].tolist() == [1.5, 2.5]


def test_root_object_must_be_named(root_file):
    with pytest.raises(InputError, match=r"several objects.*spectrum"):
        read(root_file)
    with pytest.raises(InputError, match="Did you mean 'spectrum'"):
        read(f"{root_file}:spectra")


@pytest.mark.parametrize("kind", ["npz", "parquet", "root"])
def test_the_directory_of_many_columns_is_parsed_once(tmp_path, kind):
    columns = {f"c{k}": np.arange(3.0) + k for k in range(5)}
    path = tmp_path / f"a.{kind}"
    if kind == "root":
        with uproot.recreate(path) as file:
            file.mktree("tree", dict.fromkeys(columns, "f8")).extend(columns)
    elif kind == "npz":
        np.savez(path, **columns)
    else:
        pyarrow.parquet.write_table(pa.table(columns), path)
    module, name = {"npz": (zipfile, "ZipFile"), "parquet": (pyarrow.parquet, "ParquetFile"), "root": (uproot, "open")}[
        kind
    ]
    with mock.patch.object(module, name, wraps=getattr(module, name)) as opening:
        table = read(path)
        assert [table[k][0] for k in range(1, 5)] == [0, 1, 2, 3]
    assert opening.call_count == 1
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(InputError, match="changed since it was opened"):
        table["c4"]
