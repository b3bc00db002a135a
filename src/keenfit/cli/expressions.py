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
    """``errors`` follow from those in the cells of its ``columns``, if there are any."""

    values: Array
    errors: Array | None
    columns: list[str]


def looks_like_a_formula(text: str) -> bool:
    return bool(_SIGNS.search(text))


def computed(table: Table, text: str, resolve: Callable[[str], str]) -> Computed:
    root, names = parse(text)
    if not names or any(node.op in SHAPES for node in walk([root])):
        raise InputError(f"{text.strip()!r} is no column of {table.source}, and no formula of its columns.")
    columns = [
        resolve(f"column {m[1]}" if (m := _POSITION.fullmatch(name)) and name not in table else name) for name in names
    ]
    root = substitute(root, {symbol(name): parameter(k) for k, name in enumerate(names)})
    arrays = [np.ma.filled(table[name], np.nan) for name in columns]
    with np.errstate(all="ignore"):
        values, *slopes = twin.evaluate([root, *Derivatives(careful=True).gradient(root, len(names))], arrays)
    values, empty = values * np.ones(table.rows), np.isnan(arrays).any(axis=0)
    if any(isinstance(table.errors(name), tuple) for name in columns):
        raise InputError(f"The asymmetric errors in {table.source} cannot be carried through {text.strip()!r}.")
    parts = [
        slope * np.ma.filled(own, np.nan)
        for slope, own in zip(slopes, map(table.errors, columns), strict=True)
        if own is not None
    ]
    errors = np.hypot.reduce([0 * values, *parts]) if parts else None

    def masked(own: Array) -> Array:
        return np.ma.MaskedArray(own, empty) if empty.any() else own

    return Computed(masked(values), None if errors is None else masked(errors), columns)
