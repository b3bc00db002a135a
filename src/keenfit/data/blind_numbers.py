"""Numbers that say that a hidden offset shifts them, so that none comes back in as if it were true."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from keenfit.errors import InputError


def _marking(operation: Callable[[Any, Any], Any]) -> Callable[[float, Any], Any]:
    """Return the operation as a method whose answer is blind too, since the offset is still in it."""

    def method(self: float, other: Any) -> Any:
        # Between two blind values the offset may cancel, as in the width of an interval, so the answer is plain.
        if isinstance(other, BlindNumber):
            return operation(float(self), float(other))
        answer = operation(float(self), other)
        is_plain_number = isinstance(other, int | float | np.ndarray) and not isinstance(other, BlindArray)
        return marked(answer) if is_plain_number else answer

    return method


class BlindNumber(float):
    """A float that holds a hidden offset. It does not know how large that is."""

    __slots__ = ()

    __add__ = __radd__ = _marking(operator.add)
    __mul__ = __rmul__ = _marking(operator.mul)
    __sub__ = _marking(operator.sub)
    __truediv__ = _marking(operator.truediv)
    __rsub__ = _marking(lambda own, other: other - own)
    __rtruediv__ = _marking(lambda own, other: other / own)

    def __neg__(self) -> BlindNumber:
        return BlindNumber(-float(self))

    def __abs__(self) -> BlindNumber:
        return BlindNumber(abs(float(self)))

    def __round__(self, digits: Any = None) -> Any:
        return marked(round(float(self), digits))


class BlindArray(np.ndarray[Any, Any]):
    """An array of blind values. Its entries, slices and mean are blind too; all else that NumPy computes is plain."""

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        plain = np.asarray(array)
        return plain if plain.ndim else plain[()]

    def __getitem__(self, index: Any) -> Any:
        return marked(np.asarray(self)[index])

    def mean(self, *args: Any, **options: Any) -> Any:
        return marked(np.asarray(self).mean(*args, **options))

    def __repr__(self) -> str:
        return repr(np.asarray(self))


def marked(values: Any) -> Any:
    """Return a number or an array of floats as a blind one."""
    if isinstance(values, np.ndarray):
        return values.view(BlindArray) if type(values) is np.ndarray and values.dtype == np.float64 else values
    return BlindNumber(values) if isinstance(values, float) else values


def is_blind(value: Any) -> bool:
    """Return whether a number, an array or any entry of a list or a dict holds a hidden offset."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return any(map(is_blind, value))
    return isinstance(value, BlindNumber | BlindArray)


def refuse_blind(what: str, value: Any) -> None:
    """Refuse a blind value where a true one is meant."""
    if is_blind(value):
        raise InputError(
            f"{what} comes from a blind fit, so a hidden offset shifts it and it cannot stand for a true value. Give a"
            " number of your own; or use the blind result's own toys(), profile() or derive()."
        )
