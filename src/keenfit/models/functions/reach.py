"""These helpers read what a function can reach besides its arguments: its globals and its outer variables."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from types import CellType, FunctionType
from typing import Any

import numpy as np

from keenfit.models.functions.bytecode import facts_of

NO_VALUE = object()  # it stands for the value of a variable that has not been assigned
# Nothing can be stored in a value of these types.
SIMPLE_TYPES = frozenset([float, int, complex, bool, str, type(None), np.float64, np.int64, np.ufunc])


def package_of(value: Any) -> str:
    """Return the name of the package in which a function or a class was defined."""
    return str(getattr(value, "__module__", None) or "").partition(".")[0]


def variables_of(function: FunctionType) -> Iterator[tuple[str, Callable[[], Any]]]:
    """Yield the name of each global and outer variable that the function reads, with a way to read its value."""
    scope = function.__globals__
    for name in facts_of(function.__code__).globals_read:
        if name in scope:
            yield name, partial(scope.get, name, NO_VALUE)
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        yield name, partial(contents_of, cell)


def contents_of(cell: CellType) -> Any:
    """Return the value of an outer variable."""
    try:
        return cell.cell_contents
    except ValueError:
        return NO_VALUE
