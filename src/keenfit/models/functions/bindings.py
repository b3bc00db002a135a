"""The globals and outer variables that a function reads, as they stood at one moment."""

from __future__ import annotations

import contextlib
import dis
import numbers
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any

import numpy as np

from keenfit.engine.runtime.caches import PARTS, cached

_MOST_FUNCTIONS = 32  # helpers that are followed; a model has a few, and a library thousands


class Bindings:
    """Of the function, and of those of its own module that it calls. What they assign to themselves is left out."""

    def __init__(self, function: Any = None) -> None:
        first = getattr(function, "func", getattr(function, "__func__", function))
        functions, written = [first] if isinstance(first, FunctionType) else [], set[str]()
        self._known: list[tuple[FunctionType, str, Any]] = []
        for one in functions:
            written |= _names(one.__code__)[1]
            for name, value in _read_by(one):
                self._known.append((one, name, value))
                own = isinstance(value, FunctionType) and value.__globals__ is one.__globals__
                if own and value not in functions and len(functions) < _MOST_FUNCTIONS:
                    functions.append(value)
        self._known = [entry for entry in self._known if entry[1] not in written]

    def __reduce__(self) -> tuple[Any, ...]:
        return Bindings, ()  # another process has globals of its own

    def rebound(self) -> str:
        """The first name that now stands for another value, or nothing."""
        for function, name, before in self._known:
            now = dict(_read_by(function)).get(name, before)
            comparable = all(isinstance(value, numbers.Number | str | np.ndarray) for value in (before, now))
            if now is not before and not (comparable and np.array_equal(now, before)):
                return name
        return ""


def _read_by(function: FunctionType) -> Iterator[tuple[str, Any]]:
    for name in _names(function.__code__)[0] & function.__globals__.keys():
        yield name, function.__globals__[name]
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # it has no value yet
            yield name, cell.cell_contents


@cached(PARTS)
def _names(code: CodeType) -> tuple[frozenset[str], frozenset[str]]:
    """The globals that it and the functions inside it read, and the globals and outer variables that they write."""
    steps = list(dis.get_instructions(code))
    read = {step.argval for step in steps if step.opname == "LOAD_GLOBAL"}
    written = {step.argval for step in steps if step.opname in ("STORE_GLOBAL", "STORE_DEREF")}
    for inner in (constant for constant in code.co_consts if isinstance(constant, CodeType)):
        read, written = read | _names(inner)[0], written | _names(inner)[1]
    return frozenset(read), frozenset(written)
