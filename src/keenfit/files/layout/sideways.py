"""Tables with a quantity in each row, whose columns would mix those quantities."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np

from keenfit.errors import InputError
from keenfit.files.layout.cells import is_meant_as_value, is_plain_number, is_value, quoted
from keenfit.files.layout.rows import Row
from keenfit.files.layout.start import Layout
from keenfit.files.table import Floats

MOST_QUANTITIES = 12
_QUANTITY = re.compile(r"(?i)[xyt]|time|.+(?:\(\D+\)|\[\D+\]| / \S+)")


def refuse_sideways(rows: Sequence[Row], layout: Layout, source: str) -> None:
    """`rows` are the data rows at the top of the file."""
    columns = layout.shape.value_columns
    names = [layout.columns[index].name for index in columns]
    if len(rows) > MOST_QUANTITIES or len(columns) < 3:
        return
    labels = [row.lead for row in rows]
    if not all(map(is_value, filter(None, names))) and not {"x", "y"} <= set(labels):
        return
    if not any(map(is_meant_as_value, labels)) and len(set(labels)) == len(labels):
        quantities = sum(bool(_QUANTITY.fullmatch(label)) for label in labels)
        if len(columns) > len(rows) or 2 * quantities >= len(rows) or _rises_only_along_rows(rows, layout):
            raise _error(source, f"the rows are called {', '.join(map(quoted, labels[:4]))}")
    elif not any(names) and is_wide_and_ordered(_numbers(rows[0], layout), len(rows)):
        raise _error(source, f"it is {len(columns)} nameless columns wide, and only {len(rows)} high")


def is_wide_and_ordered(first_row: Floats, rows: int) -> bool:
    """Whether a table without names is one long row, a few very long ones, or a few that begin like x."""
    wide = rows <= MOST_QUANTITIES and len(first_row) > max(4, 2 * rows)
    return wide and (len(first_row) >= 5 * rows or _is_ordered(first_row))


def _rises_only_along_rows(rows: Sequence[Row], layout: Layout) -> bool:
    """Whether the first row goes up in equal steps, as the settings of an experiment do, and the second does not."""
    numbers = [_numbers(row, layout) for row in rows[:2]]
    even = [len(each) > 3 and _is_ordered(each) and np.allclose(np.diff(each, 2), 0) for each in numbers]
    return even == [True, False]


def _is_ordered(values: Floats) -> bool:
    return bool((values[1:] > values[:-1]).all() or (values[1:] < values[:-1]).all())


def _numbers(row: Row, layout: Layout) -> Floats:
    """Good enough to see an order. What is no plain number is NaN."""
    cells = (cell.replace(",", ".") for cell in layout.shape.value_cells(row))
    return np.array([float(cell) if is_plain_number(cell) else np.nan for cell in cells])


def _error(source: str, sign: str) -> InputError:
    return InputError(
        f"{source} seems to have its quantities in rows, not in columns: {sign}. "
        "Transpose it, so that each row is one point. If each row is a point already, give the columns names."
    )
