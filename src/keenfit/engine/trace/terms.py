"""Short arrays of traced values, such as the lines of a multiplet. NumPy indexes and adds them up as objects."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from keenfit.engine.trace.vocabulary import Untraceable

MOST_TERMS = 64


class Terms(np.ndarray):
    """SciPy's functions, unlike NumPy's, do not take objects by themselves."""

    def __array_ufunc__(self, ufunc: np.ufunc, method: Any, *args: Any, **options: Any) -> Any:
        if method == "__call__" and not options and ufunc.signature is None:
            return term_by_term(ufunc, args)
        if "out" in options:
            options["out"] = tuple(map(_plain, options["out"]))
        result = getattr(ufunc, method)(*map(_plain, args), **options)
        return result.view(Terms) if isinstance(result, np.ndarray) else result


def _plain(value: Any) -> Any:
    return value.view(np.ndarray) if isinstance(value, Terms) else value


def boxed(value: Any) -> Terms:
    """As the one element of an array. For the points of the data, that axis of length 1 stands for all of them."""
    box = np.empty(1, object)
    box[0] = value
    return box.reshape(()).view(Terms)


def term_by_term(function: Any, args: Sequence[Any]) -> Any:
    is_along_x = any(not isinstance(arg, np.ndarray) and getattr(arg, "ndim", 0) for arg in args)
    if is_along_x and any(isinstance(arg, Terms) and arg.size == 1 < arg.ndim for arg in args):
        raise Untraceable("it combines each point with every other")
    each = np.broadcast(*(arg if isinstance(arg, np.ndarray | list | tuple) else boxed(arg) for arg in args))
    if each.size > MOST_TERMS:
        raise Untraceable(f"it computes with an array of more than {MOST_TERMS} terms")
    terms = np.empty(each.size, object)
    for k, operands in enumerate(each):
        terms[k] = function(*operands)
    return terms.reshape(each.shape).view(Terms)
