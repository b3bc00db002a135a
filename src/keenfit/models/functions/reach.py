"""What a function can reach besides its arguments, and so whether it is safe to call on tracers."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from types import BuiltinFunctionType, CellType, FunctionType, ModuleType
from typing import Any

import numpy as np

from keenfit.models.functions.bytecode import facts_of
from keenfit.models.functions.signatures import Adapter

NO_VALUE = object()  # of a variable that has not been assigned
# Nothing can be stored in a value of these types.
SIMPLE_TYPES = frozenset([float, int, complex, bool, str, type(None), np.float64, np.int64, np.ufunc])
_MATHEMATICS = ("numpy", "scipy", "math", "cmath", "keenfit")
_LIBRARY_FUNCTIONS = (FunctionType, BuiltinFunctionType, type(np.where))
_REFLECTION = frozenset(["globals", "vars", "setattr", "exec", "eval", "__import__"])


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


def is_self_contained(function: Any) -> bool:
    """Return whether a call of the function has nowhere to leave its arguments, and hides no exception.

    Only such a function is itself called on tracers. Any other is run as a copy.
    """
    pending = [function]
    seen = set()
    while pending:
        value = pending.pop()
        if type(value) in SIMPLE_TYPES or id(value) in seen:
            continue
        seen.add(id(value))
        reachable = _reachable_from(value)
        if reachable is None:
            return False
        pending += reachable
    return True


def _reachable_from(value: Any) -> list[Any] | None:
    """Return the values that this one gives access to, or None if a tracer could be left in it."""
    kind = type(value)
    if kind is ModuleType:
        return [] if value.__name__.partition(".")[0] in _MATHEMATICS else None
    if kind is np.ndarray:
        return None if value.dtype == object else []
    if kind in _LIBRARY_FUNCTIONS and package_of(value) in _MATHEMATICS:
        return []
    if kind is tuple:
        return list(value)
    if kind is partial:
        return [value.func, *value.args, *value.keywords.values()]
    if isinstance(value, Adapter):
        return [value.func]
    if kind is not FunctionType:
        return None
    facts = facts_of(value.__code__)
    if facts.reaches_outside or facts.catches or value.__dict__ or facts.globals_read & _REFLECTION:
        return None
    defaults = [*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()]
    return [read() for _, read in variables_of(value)] + defaults
