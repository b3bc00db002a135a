"""Numbers, errors, dates and times in cells."""

import pytest

from keenfit.errors import InputError


@pytest.fixture
def column(load):
    return lambda cells, name="v", **options: load(
        f"n\t{name}\n" + "".join(f"{i}\t{cell}\n" for i, cell in enumerate(cells)), **options
    )


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["+1.", "-.5", "1E3", "1.5D+02", "−2"], [1, -0.5, 1000, 150, -2]),
        (["1,5", "1,234", "2e-1"], [1.5, 1.234, 0.2]),
        (["1,234.5", "999.5", "2,000"], [1234.5, 999.5, 2000]),
        (["1.234,5", "0,5"], [1234.5, 0.5]),
        (["1\u00a0234,5", "1'234,5"], [1234.5, 1234.5]),
        (["1.234", "2.345"], [1.234, 2.345]),
        (["1", "", "3"], [1, None, 3]),
    ],
)
def test_numbers(column, cells, values):
    assert column(cells)["v"].tolist() == values


@pytest.mark.parametrize(
    "cell", ["none", "inf", "1e999", "#N/A", "#DIV/0!", "2.5V", "2,5", "1_0", "0x10", "10²", "3+--1"]
)
def test_a_bad_cell_matters_only_in_its_column(column, cell):
    table = column(["1.5", cell, "3.5"])
    assert table["n"].tolist() == [0, 1, 2]
    with pytest.raises(InputError, match=r"line 3, column 2 \(v\)"):
        table["v"]


def test_three_digits_after_a_comma(column):
    cells = ["1,234", "2,345"]
    with pytest.raises(InputError, match=r"line 2.*decimal=.*--decimal"):
        column(cells)["v"]
    assert column(cells, decimal=",")["v"].tolist() == [1.234, 2.345]
    assert column(cells, decimal=".")["v"].tolist() == [1234, 2345]


def test_other_columns_settle_the_mark(load):
    table = load("x;n\n0,5;700\n1,5;1.400\n")
    assert table["n"].tolist() == [700, 1400]
    assert "thousands" in table.notes[0]


@pytest.mark.parametrize("sign", ["+-", " +- ", "±", " ± ", "+/-"])
@pytest.mark.parametrize("separator", [",", " "])
def test_values_with_errors(load, sign, separator):
    table = load(f"x{separator}n\n1{separator}189{sign}13\n2{separator}-1.5e-1{sign}0.5\n")
    assert table["n"].tolist() == [189, -0.15]
    assert table.errors("n").tolist() == [13, 0.5]
    assert table.errors("x") is None


def test_a_missing_error(column):
    with pytest.raises(InputError, match=r"line 3.*no error"):
        column(["1+-1", "2", "3+-1"]).errors("v")


@pytest.mark.parametrize(
    ("cells", "seconds", "start"),
    [
        (["2024-02-28", "", "2024-03-01"], [0, None, 172800], "2024-02-28 00:00:00"),
        (["2024-01-01T12:00:00.25", "2024-01-01 12:00:00.250000001"], [0, 1e-9], "2024-01-01 12:00:00.25"),
        (["2024-03-31T01:30+01:00", "2024-03-31T03:30+02:00"], [0, 3600], "2024-03-31 00:30:00 UTC"),
        (["01.02.2024 10:00", "02.02.2024 10:00:00,5"], [0, 86400.5], "2024-02-01 10:00:00"),
        (["12/01/2024", "13/01/2024"], [0, 86400], "2024-01-12 00:00:00"),
        (["1/12/24 11:00 PM", "1/13/24 12:00 AM"], [0, 3600], "2024-01-12 23:00:00"),
        (["31 Jan 2024", "Feb 1, 2024"], [0, 86400], "2024-01-31 00:00:00"),
        (["23:59:58", "00:00:01"], [0, 3], "23:59:58"),
        (["0:59.5", "1:00.0"], [0, 0.5], "0:59.5"),
    ],
)
def test_dates_and_times(column, cells, seconds, start):
    table = column(cells)
    assert table["v"].tolist() == seconds
    assert table.label("v") == f"v / s since {start}"


def test_day_or_month_first(column):
    cells = ["01/02/2024", "01/03/2024"]
    with pytest.raises(InputError, match=r"dayfirst=.*--dayfirst or --monthfirst"):
        column(cells)["v"]
    assert column(cells, dayfirst=True)["v"][1] == 29 * 86400
    assert column(cells, dayfirst=False)["v"][1] == 86400


@pytest.mark.parametrize(
    "cells",
    [
        ["2024-01-01", "2024-02-30"],
        ["24-01-05", "24-01-06"],
        ["2024-01-01 10:00Z", "2024-01-01 11:00"],
        ["0:30", "1:00"],
    ],
)
def test_doubtful_dates(column, cells):
    with pytest.raises(InputError, match=r"line [23], column 2"):
        column(cells)["v"]


def test_the_heading_tells_minutes_from_hours(column):
    assert column(["0:30", "1:00"], "t (mm:ss)")["t"][1] == 30
    assert column(["0:30", "1:00"], "t (hh:mm)")["t"][1] == 1800


@pytest.mark.parametrize("header", ["date time T", "date T"])
def test_a_date_and_its_time_are_read_together(load, header):
    table = load(f"{header}\n2024-01-01 12:00:00 1.5\n2024-01-03 12:00:10 2.5\n")
    assert table[1].tolist() == table[2].tolist() == [0, 172810]
    assert table["T"].tolist() == [1.5, 2.5]
