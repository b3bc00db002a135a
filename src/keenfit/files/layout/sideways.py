"""Stage 4 refuses a table with a quantity in each row, whose columns would mix those quantities."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np

from keenfit.errors import InputError
from keenfit.files.fields import Floats
from keenfit.files.layout.cells import is_meant_as_value, is_value, plain_number, quoted
from keenfit.files.layout.rows import Row
from keenfit.files.layout.start import Layout

_MOST_QUANTITIES = 12  # more rows than this are points
_FEWEST_POINTS = 3  # fewer columns than this are x and y
_FEWEST_EVEN_STEPS = 3  # two steps are equal by chance
_FEWEST_NAMELESS_POINTS = 5  # four columns may be x, y and their errors
_VERY_WIDE = 5  # columns for each row; nobody measures so many quantities at so few points
_LABELS_IN_A_MESSAGE = 4

_is_name_of_quantity = re.compile(r"(?i)[xyt]|time|.+(?:\(\D+\)|\[\D+\]| / \S+)").fullmatch


def refuse_sideways(rows: Sequence[Row], layout: Layout) -> None:
    """Refuse a table that lies sideways. `rows` are the data rows in the head."""
    columns = layout.shape.value_columns
    if len(rows) > _MOST_QUANTITIES or len(columns) < _FEWEST_POINTS:
        return
    headings = layout.columns
    names = [headings[index].name for index in columns if headings[index].name]
    labels = [row.lead for row in rows]
    # Words above the columns show that those are the quantities. Numbers there may be the first row of data.
    if not all(map(is_value, names)) and not {"x", "y"} <= set(labels):
        return
    if not any(map(is_meant_as_value, labels)) and len(set(labels)) == len(labels):
        if _are_quantities(rows, layout):
            shown = ", ".join(map(quoted, labels[:_LABELS_IN_A_MESSAGE]))
            raise _error(layout, f"the rows are called {shown}")
    elif not names and is_wide_and_ordered(_numbers(rows[0], layout), len(rows)):
        raise _error(layout, f"it is {len(columns)} nameless columns wide, and only {len(rows)} high")


def is_wide_and_ordered(first_row: Floats, rows: int) -> bool:
    """Return whether a table without names is one long row, a few very long ones, or a few that begin like x."""
    width = len(first_row)
    if rows > _MOST_QUANTITIES or width < _FEWEST_NAMELESS_POINTS or width <= 2 * rows:
        return False
    return width >= _VERY_WIDE * rows or _is_ordered(first_row)


def _are_quantities(rows: Sequence[Row], layout: Layout) -> bool:
    """Return whether rows that each have their own label are quantities, and not named samples."""
    if len(layout.shape.value_columns) > len(rows):
        return True
    if 2 * sum(bool(_is_name_of_quantity(row.lead)) for row in rows) >= len(rows):
        return True
    # The settings of an experiment go in equal steps, and what is measured does not.
    return _has_even_steps(_numbers(rows[0], layout)) and not _has_even_steps(_numbers(rows[1], layout))


def _has_even_steps(values: Floats) -> bool:
    return len(values) > _FEWEST_EVEN_STEPS and _is_ordered(values) and np.allclose(np.diff(values, 2), 0)


def _is_ordered(values: Floats) -> bool:
    return bool((values[1:] > values[:-1]).all() or (values[1:] < values[:-1]).all())


def _numbers(row: Row, layout: Layout) -> Floats:
    """Return a row's plain numbers, and NaN for its other values. That is good enough to see an order."""
    return np.array([plain_number(cell) for cell in layout.shape.value_cells(row)], dtype=np.float64)


def _error(layout: Layout, sign: str) -> InputError:
    return InputError(
        f"{layout.origin.source} seems to have its quantities in rows, not in columns: {sign}. "
        "Transpose it, so that each row is one point. If each row is a point already, give the columns names."
    )
