"""A short array holds traced values, such as the lines of a multiplet. NumPy indexes and adds them up as objects."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from keenfit.engine.trace.vocabulary import Untraceable

MOST_ELEMENTS = 64  # each element is a graph of its own, and all are compiled


class ShortArray(np.ndarray):
    """This array of objects applies a ufunc to each element, since SciPy's do not take objects by themselves."""

    def __array_ufunc__(self, ufunc: np.ufunc, method: Any, *args: Any, **options: Any) -> Any:
        if method == "__call__" and not options and ufunc.signature is None:
            return element_by_element(ufunc, args)
        if "out" in options:
            options["out"] = tuple(map(_plain, options["out"]))
        result = getattr(ufunc, method)(*map(_plain, args), **options)
        return result.view(ShortArray) if isinstance(result, np.ndarray) else result


def _plain(value: Any) -> Any:
    return value.view(np.ndarray) if isinstance(value, ShortArray) else value


def boxed(value: Any) -> ShortArray:
    """Return an array whose one element is the value. A boxed variable stands for all the points of the data."""
    box = np.empty(1, object)
    box[0] = value
    return box.reshape(()).view(ShortArray)


def element_by_element(function: Any, args: Sequence[Any]) -> Any:
    """Return the short array of the function's values, with the arguments broadcast against each other."""
    has_row_of_points = any(not isinstance(arg, np.ndarray) and getattr(arg, "ndim", 0) for arg in args)
    has_column_of_points = any(isinstance(arg, ShortArray) and arg.size == 1 < arg.ndim for arg in args)
    if has_row_of_points and has_column_of_points:
        raise Untraceable("it combines each point with every other")
    arrays = [arg if isinstance(arg, np.ndarray | list | tuple) else boxed(arg) for arg in args]
    together = np.broadcast(*arrays)
    if together.size > MOST_ELEMENTS:
        raise Untraceable(f"it computes with an array of more than {MOST_ELEMENTS} terms")
    elements = np.empty(together.size, object)
    for k, operands in enumerate(together):
        elements[k] = function(*operands)
    return elements.reshape(together.shape).view(ShortArray)
