"""Expressions: values that record what NumPy does to them."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from keenfit.engine.graph import Node, const, where
from keenfit.engine.printing import formula_of
from keenfit.engine.vocabulary import VOCABULARY, Untraceable

_LISTS = {"polyval": (0,), "interp": (1, 2), "select": (0, 1)}


def node_of(value: Any) -> Node:
    if isinstance(value, Expression):
        return value.node
    if isinstance(value, numbers.Real | np.bool_) or (
        type(value) is np.ndarray and not value.ndim and value.dtype.kind in "fiub"
    ):
        return const(float(value))
    raise Untraceable(
        f"it computes with {'an array' if isinstance(value, np.ndarray) else f'a {type(value).__name__}'}"
    )


def _applied(name: str, args: Sequence[Any], options: Mapping[str, Any]) -> Expression:
    if name not in VOCABULARY:
        raise Untraceable(f"it calls {name}")
    nodes = [
        [node_of(item) for item in arg] if k in _LISTS.get(name, ()) else None if arg is None else node_of(arg)
        for k, arg in enumerate(args)
    ]
    named = {
        key: node_of(value) for key, value in options.items() if not (key == "dtype" and np.dtype(value) == np.float64)
    }
    return Expression(VOCABULARY[name](*nodes, **named))


def _operator(name: str, reflected: bool = False) -> Callable[..., Expression]:
    return lambda *args: _applied(name, args[::-1] if reflected else args, {})


def _refusal(reason: str) -> Callable[..., NoReturn]:
    def refuse(*args: Any, **options: Any) -> NoReturn:
        raise Untraceable(reason)

    return refuse


class Expression:
    """A model under construction. Combine expressions with arithmetic and with NumPy's and SciPy's functions."""

    __slots__ = ("node",)

    def __init__(self, node: Node) -> None:
        self.node = node

    def __repr__(self) -> str:
        return formula_of(self.node)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **options: Any) -> Expression:
        if method != "__call__" or "out" in options:
            raise Untraceable(f"it calls {ufunc.__name__} on a whole array")
        return _applied(ufunc.__name__, args, options)

    def __array_function__(
        self, function: Any, types: Any, args: Sequence[Any], options: Mapping[str, Any]
    ) -> Expression:
        return _applied(function.__name__, args, options)

    def __setitem__(self, mask: Expression, value: Any) -> None:
        if not isinstance(mask, Expression):
            raise Untraceable("it sets an element of an array")
        self.node = where(mask.node, node_of(value), self.node)

    def copy(self) -> Expression:
        return Expression(self.node)

    clip = _operator("clip")
    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __floordiv__, __rfloordiv__ = _operator("floor_divide"), _operator("floor_divide", True)
    __mod__, __rmod__ = _operator("remainder"), _operator("remainder", True)
    __pow__, __rpow__ = _operator("power"), _operator("power", True)
    __neg__, __pos__, __abs__ = _operator("negative"), _operator("positive"), _operator("absolute")
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")
    __eq__, __ne__ = _operator("equal"), _operator("not_equal")  # type: ignore[assignment]
    __and__ = __rand__ = _operator("logical_and")
    __or__ = __ror__ = _operator("logical_or")
    __invert__ = _operator("logical_not")
    __bool__ = _refusal("it branches on a variable or parameter with `if` (np.where can be compiled)")
    __float__ = __int__ = __index__ = __complex__ = _refusal(
        "it needs plain numbers (NumPy's functions can be compiled)"
    )
    __array__ = _refusal("it hands its arguments to code that needs real arrays")
    __len__ = __iter__ = __getitem__ = _refusal("it looks at the elements of an array")
