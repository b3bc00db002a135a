"""Tables of many columns are read rightly, and the work follows the file's size and the columns that are used."""

import io
import pickle
from unittest import mock

import numpy as np
import openpyxl
import pyarrow.compute as pc
import pytest

from keenfit.errors import InputError
from keenfit.files import names
from keenfit.files.formats import bulk
from keenfit.files.layout import rows


def numbers(height, width):
    return np.random.default_rng(0).normal(size=(height, width)).round(4)


def written(values, separator=",", mark=".", form="{}", above=()):
    header = [form.format(f"c{index}") for index in range(values.shape[1])]
    cells = [["" if np.isnan(value) else repr(value).replace(".", mark) for value in row] for row in values.tolist()]
    return "".join(separator.join(row) + "\n" for row in [*above, header, *cells])


def arrow_calls_in(work):
    """Count the calls of the Arrow functions with which any treatment of a column of text begins."""
    with mock.patch.multiple(pc, cast=mock.Mock(wraps=pc.cast), equal=mock.Mock(wraps=pc.equal)):
        work()
        return pc.cast.call_count + pc.equal.call_count


@pytest.mark.parametrize(("separator", "mark"), [(",", "."), (";", ","), ("\t", "."), ("  ", ","), (", ", ".")])
@pytest.mark.parametrize(("height", "width"), [(15, 1500), (130, 200)])
@pytest.mark.parametrize("is_large", [False, True])
def test_unused_columns_cost_no_call_of_arrow(load, monkeypatch, separator, mark, height, width, is_large):
    if is_large:
        monkeypatch.setattr(bulk, "HEAD_BYTES", 4000)
    values = numbers(height, width)
    if separator.strip():
        values[3:, 5::7][::2] = np.nan

    def read_two():
        table = load(written(values, separator, mark))
        assert len(table) == width
        np.testing.assert_array_equal(np.ma.filled(table["c5"], np.nan), values[:, 5])
        np.testing.assert_array_equal(np.ma.filled(table[width], np.nan), values[:, -1])

    assert arrow_calls_in(read_two) < 50


def test_a_wide_sheet(load):
    values = numbers(15, 300)
    book = openpyxl.Workbook()
    for row in [[f"c{index}" for index in range(300)], ["V"] * 300, *values.tolist()]:
        book.active.append(row)
    file = io.BytesIO()
    book.save(file)
    assert arrow_calls_in(lambda: load(file.getvalue())) < 50
    table = pickle.loads(pickle.dumps(load(file.getvalue())))
    assert table["c299"].tolist() == values[:, -1].tolist()
    assert table.unit("c299") == "V"


def test_each_cell_is_matched_once_and_only_in_the_head(load, monkeypatch):
    monkeypatch.setattr(rows, "HEAD_ROWS", 240)
    with mock.patch.object(rows, "is_value", wraps=rows.is_value) as matching:
        assert load(written(numbers(95, 300))).rows == 95
    assert matching.call_count < 65 * 300


def test_many_long_settings_leave_room_for_the_data(load, monkeypatch):
    monkeypatch.setattr(rows, "HEAD_ROWS", 240)
    values = numbers(15, 200)
    table = load(written(values, above=[["Operator", *["Lise Meitner"] * 199]] * 100))
    assert table["c7"].tolist() == values[:, 7].tolist()


def test_quoted_names_in_a_line_that_is_longer_than_a_field_of_the_csv_module(load):
    values = numbers(15, 300)
    stem = "long, " * 80
    table = load(written(values, form=f'"{stem}{{}}"'))
    assert table[f"{stem}c7"].tolist() == values[:, 7].tolist()


def test_a_look_up_does_not_go_through_the_columns_again(load):
    table = load(written(numbers(15, 300), form="{} (mV)"))
    with mock.patch.object(names, "tidy", wraps=names.tidy) as tidying:
        for index in range(300):
            assert table.resolve(f"C{index}") == f"c{index} (mV)"
            assert table.headed(f"c{index} (mV)") == [f"c{index} (mV)"]
    assert tidying.call_count < 10 * 300


@pytest.mark.parametrize("height", [20, 200])
def test_short_and_long_columns_are_parsed_alike(load, height):
    cells = ["1'234.5 ± 0.5", "−2.5D1+-1"] * (height // 2)
    table = load("t;v\n" + "".join(f"{row};{cell}\n" for row, cell in enumerate(cells)))
    assert table["v"][:2].tolist() == [1234.5, -25]
    assert table.errors("v")[:2].tolist() == [0.5, 1]
    cells[5] = "１２.5"  # digits that Python's patterns know, and Arrow's do not
    with pytest.raises(InputError, match=r"line 7.*is not a number"):
        load("t;v\n" + "".join(f"{row};{cell}\n" for row, cell in enumerate(cells)))["v"]


@pytest.mark.parametrize("sizes", [{}, {"TAIL_BYTES": 120}, {"HEAD_BYTES": 400, "TAIL_BYTES": 120}])
def test_a_table_of_text_can_be_sent_to_another_process_before_its_columns_are_used(load, monkeypatch, sizes):
    for name, size in sizes.items():
        monkeypatch.setattr(bulk, name, size)
    values = numbers(100, 3)
    table = pickle.loads(pickle.dumps(load(written(values))))
    assert table["c2"].tolist() == values[:, 2].tolist()
