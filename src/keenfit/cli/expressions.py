"""Formulas of columns, such as T^2 or log(counts), where a command expects one column."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from keenfit.engine.derivatives.forward import Derivatives
from keenfit.engine.ir.graph import Array, parameter, substitute, symbol, walk
from keenfit.engine.targets import twin
from keenfit.errors import InputError
from keenfit.files.table import Table
from keenfit.models.formula import parse
from keenfit.models.shape import SHAPES

_SIGNS = re.compile(r"[-+*/^(²³−]")
_POSITION = re.compile(r"col(?:umn)?_?(\d+)")


class Computed(NamedTuple):
    """The values of a formula. Its ``errors`` follow from those in the cells of its ``columns``, if there are any."""

    values: Array
    errors: Array | None
    columns: list[str]


def looks_like_a_formula(text: str) -> bool:
    """Return whether the text has a sign of arithmetic."""
    return bool(_SIGNS.search(text))


def computed(table: Table, text: str, resolve: Callable[[str], str]) -> Computed:
    """Return a formula's value in each row of a table. ``resolve`` gives the full name of a column."""
    root, names = parse(text)
    if not names or any(node.op in SHAPES for node in walk([root])):
        raise InputError(f"{text.strip()!r} is no column of {table.source}, and no formula of its columns.")
    columns = [resolve(_column_meant(table, name)) for name in names]
    errors = [table.errors(column) for column in columns]
    if any(isinstance(own, tuple) for own in errors):
        raise InputError(f"The asymmetric errors in {table.source} cannot be carried through {text.strip()!r}.")
    root = substitute(root, {symbol(name): parameter(place) for place, name in enumerate(names)})
    arrays = [np.ma.filled(table[column], np.nan) for column in columns]
    with np.errstate(all="ignore"):
        values, *slopes = twin.evaluate([root, *Derivatives(careful=True).gradient(root, len(names))], arrays)
    values = values * np.ones(table.rows)
    is_empty = np.asarray(np.isnan(arrays).any(axis=0))
    shifts = [slope * np.ma.filled(own, np.nan) for slope, own in zip(slopes, errors, strict=True) if own is not None]
    # The first entry gives the sum its shape, and makes it NaN where the value is.
    propagated = _masked(np.hypot.reduce([0 * values, *shifts]), is_empty) if shifts else None
    return Computed(_masked(values, is_empty), propagated, columns)


def _column_meant(table: Table, name: str) -> str:
    """Return the column that a name in a formula stands for: col3 is the third, unless it is a heading."""
    position = _POSITION.fullmatch(name)
    return f"column {position[1]}" if position and name not in table else name


def _masked(values: Array, is_empty: Array) -> Array:
    return np.ma.MaskedArray(values, is_empty) if is_empty.any() else values
