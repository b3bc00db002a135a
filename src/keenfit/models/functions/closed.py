"""Functions whose graph can depend on nothing but their code and a few numbers, and so need tracing only once."""

from __future__ import annotations

from collections.abc import Callable
from types import CodeType, FunctionType
from typing import Any, NamedTuple

import numpy as np

from keenfit.models.functions.bytecode import facts_of
from keenfit.models.functions.called import plain_code

# Built-ins, and what a function may take from NumPy, that give the same answer every time.
_TIMELESS = {"abs", "pow", "where", "pi", "e", "inf"} | {k for k, one in vars(np).items() if type(one) is np.ufunc}
_IN_FORMULAS = {
    *("abs", "sqrt", "square", "power", "exp", "expm1", "log", "log10", "log1p", "pi", "e"),
    *("sin", "cos", "tan", "arctan", "sinh", "cosh", "tanh"),
}


class Closed(NamedTuple):
    """All that there is to a function. ``known`` has each global with its value and type."""

    code: CodeType
    known: tuple[tuple[str, Any, type], ...]
    defaults: tuple[float, ...]
    name: str

    def function(self) -> Callable[..., Any]:
        return FunctionType(self.code, {name: value for name, value, _ in self.known}, self.name, self.defaults)


def close(function: Any) -> Closed | None:
    """Return all that there is to the function, or None if it can reach more than NumPy and global numbers."""
    code = plain_code(function)
    if not code or code.co_freevars or code.co_kwonlyargcount or CodeType in map(type, code.co_consts):
        return None
    known, scope, defaults = [], function.__globals__, function.__defaults__ or ()
    for name in code.co_names:
        if name in scope:
            if (value := scope[name]) is not np and type(value) not in (float, int, np.ufunc):
                return None
            known.append((name, value, type(value)))
        elif name not in _TIMELESS:
            return None
    if defaults and not {*map(type, defaults)} <= {float, int}:
        return None
    return Closed(code, tuple(known), defaults, function.__name__)


def is_formula(closed: Closed) -> bool:
    """Return whether the function means just what the same text would as a formula.

    It does if it is one run of arithmetic and elementary functions: with no branch, no mask, nothing changed in place
    and no global number.
    """
    values = {name: value for name, value, _ in closed.known}

    def is_elementary(name: str) -> bool:
        if name not in values:
            return name in _IN_FORMULAS
        return values[name] is np or getattr(values[name], "__name__", "") in _IN_FORMULAS

    if 0 in closed.code.co_consts:
        return False  # a graph drops whatever is multiplied by 0, even where that would be NaN
    return facts_of(closed.code).is_straight and all(map(is_elementary, closed.code.co_names))


class ReadAsFormula:
    """A function that was read as a formula, and what it was when it was read."""

    __slots__ = ("closed", "function")

    def __init__(self, function: Callable[..., Any], closed: Closed) -> None:
        self.function = function
        self.closed = closed

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()  # a worker needs the graph alone, and a lambda could not travel

    def has_changed(self) -> bool:
        """Return whether the function now has other code, or reads other globals."""
        scope = self.function.__globals__
        for name, value, _ in self.closed.known:
            if scope.get(name) is not value:
                return True
        return self.function.__code__ != self.closed.code
