"""Properties of the text reader, over generated tables."""

import re
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keenfit.errors import InputError
from keenfit.files.formats import bulk
from keenfit.files.formats.text import read_text
from keenfit.files.options import CellOptions

seeded = settings(derandomize=True, max_examples=150, deadline=None, database=None)

floats = st.floats(allow_nan=False, allow_infinity=False)
tables = st.integers(2, 4).flatmap(
    lambda width: st.lists(st.lists(floats, min_size=width, max_size=width), min_size=5, max_size=12)
)
dialects = st.sampled_from([(",", "."), (", ", "."), (";", ","), (";", "."), ("\t", ","), (" ", "."), ("   ", ",")])
slips = st.sampled_from(["", "NaN", "1.O", "oops", "1..2", "#N/A", '"', "1 2", "1,2,3", "# note"])


def parse(contents):
    return read_text(contents, "data", None, CellOptions())


def cells_of(rows, mark):
    return [[f"{value:.17e}".replace(".", mark) for value in row] for row in rows]


def lines_of(cells, separator, header=True):
    names = [["a", "b", "c", "d"][: len(cells[0])]] if header else []
    return [separator.join(row) for row in names + cells]


def outcome(contents):
    """All that a user could see of a file."""
    try:
        table = parse(contents)
        return {name: table[name].tolist() for name in table}, [table.line(row) for row in range(table.rows)]
    except InputError as error:
        return str(error)


@seeded
@given(
    tables,
    dialects,
    st.booleans(),
    st.sampled_from([[], ["A title", ""], ["# a remark on 3 things, or 4; or 5"]]),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_floats_come_back_exactly(rows, dialect, header, preamble, line_end, encoding):
    separator, mark = dialect
    lines = preamble + lines_of(cells_of(rows, mark), separator, header)
    table = parse(line_end.join(lines).encode(encoding))
    assert np.column_stack(list(table.values())).tobytes() == np.array(rows).tobytes()
    assert table.line(table.rows - 1) == len(lines)


@seeded
@given(tables, dialects, st.booleans(), slips, st.data())
def test_a_slip_loses_no_row_silently(rows, dialect, header, slip, data):
    separator, mark = dialect
    cells = cells_of(rows, mark)
    row = data.draw(st.integers(0, len(rows) - 1))
    cells[row][data.draw(st.integers(0, len(rows[0]) - 1))] = slip
    lines = lines_of(cells, separator, header)
    try:
        table = parse("\n".join(lines).encode())
        columns = list(table.values())
    except InputError as error:
        assert re.search(rf"line {row + 1 + header}\b", str(error))
        return
    by_line = {table.line(index): [column[index] for column in columns] for index in range(table.rows)}
    for index, values in enumerate(rows):
        if index != row:
            assert by_line[index + 1 + header][: len(values)] == values
    noted = any(re.search(rf"ine {row + 1 + header}\b", note) for note in table.notes)
    assert row + 1 + header in by_line or noted or lines[row + header].startswith("# ")


@seeded
@given(tables, dialects, st.one_of(st.just("1"), slips), st.sampled_from(["", "\n", "\nTotal"]), st.data())
def test_the_quick_ways_agree_with_the_slow_one(rows, dialect, slip, footer, data):
    separator, mark = dialect
    cells = cells_of(rows * 6, mark)
    cells[data.draw(st.integers(8, len(cells) - 1))][data.draw(st.integers(0, len(rows[0]) - 1))] = slip
    contents = ("\n".join(lines_of(cells, separator)) + footer).encode()
    slow = outcome(contents)
    with mock.patch.multiple(bulk, HEAD_BYTES=400, TAIL_BYTES=120):
        assert outcome(contents) == slow


@seeded
@given(st.one_of(st.binary(max_size=60), st.text('0123456789.,;:/+-e \t\n\n"#x±', max_size=60).map(str.encode)))
def test_anything_is_read_or_refused(contents):
    result = outcome(contents)
    assert isinstance(result, str) or all(len(column) == len(result[1]) for column in result[0].values())


@pytest.mark.parametrize(("separator", "reader"), [(",", "read_as_numbers"), (" ", "read_as_text")])
def test_a_large_file_is_read_in_bulk(load, monkeypatch, separator, reader):
    values = np.random.default_rng(1).normal(size=(60_000, 2))
    results = []
    original = getattr(bulk, reader)
    monkeypatch.setattr(bulk, reader, lambda *args: results.append(original(*args)) or results[-1])
    table = load(f"x{separator}y\r\n" + "".join(f"{x!r}{separator}{y!r}\r\n" for x, y in values.tolist()))
    assert results[0] is not None
    np.testing.assert_array_equal(np.column_stack([table["x"], table["y"]]), values)
    assert table.line(59_999) == 60_001
