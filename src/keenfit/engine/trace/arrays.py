"""These stand in for NumPy's functions that make, convert or look at whole arrays, which cannot take tracers."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from keenfit.engine.ir.graph import walk
from keenfit.engine.math.complexes import Complex
from keenfit.engine.trace.branches import explore
from keenfit.engine.trace.rehearsal import Length, current, rehearsal
from keenfit.engine.trace.tracing import Expression, Tracer, number_of
from keenfit.engine.trace.vocabulary import Untraceable


def holds_tracers(value: Any) -> bool:
    """Return whether the value is a tracer or the number of points, or has one among its elements."""
    if isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.dtype == object):
        return any(map(holds_tracers, value.flat if isinstance(value, np.ndarray) else value))
    return isinstance(value, Expression | Length)


def is_each_point(value: Any) -> bool:
    """Return whether the value is the list that a loop over the points has made."""
    if not isinstance(value, list) or len(value) != 1:
        return False
    [one] = value
    if not isinstance(one, Tracer) or one.ndim:
        return False
    roots = [one.node.real, one.node.imag] if isinstance(one.node, Complex) else [one.node]
    return not rehearsal("it makes a list").variables.isdisjoint(walk(roots))


def _array(value: Any, dtype: Any = None, *, copy: Any = True, ndmin: int = 0) -> Any:
    """Stand in for ``np.array``."""
    if ndmin > 1:
        raise Untraceable("it makes an array of several dimensions")
    if is_each_point(value):
        value = value[0].as_array()
    if not isinstance(value, Tracer):
        return _array_of_objects(value, dtype, copy)
    if ndmin and not value.ndim:
        value = value.as_array()
    if dtype is not None and np.dtype(dtype) != value.dtype:
        return value.astype(dtype)
    return value.copy() if copy else value


def _array_of_objects(elements: Any, dtype: Any, copy: Any) -> Any:
    """Return the elements as an array of objects. It holds them as they are, so no type may round them."""
    if dtype is not None and np.dtype(dtype) not in (np.float64, np.complex128, object):
        raise Untraceable(f"it converts numbers to the type {np.dtype(dtype)}")
    if isinstance(elements, np.ndarray):
        return elements.copy() if copy else elements
    objects = np.empty(len(elements), object)
    for k, element in enumerate(elements):
        objects[k] = element
    return objects


def _as_it_is(value: Any, dtype: Any = None) -> Any:
    """Stand in for ``np.asarray``."""
    return _array(value, dtype, copy=False)


def _filled(shape: Any, fill_value: Any, dtype: Any = None) -> Any:
    """Stand in for ``np.full``, for an array as long as the data."""
    [length] = shape if isinstance(shape, tuple) and len(shape) == 1 else [shape]
    if not isinstance(length, Length):
        raise Untraceable("it makes an array of another shape than its variable's")
    if dtype is None:
        dtype = fill_value.dtype if isinstance(fill_value, Tracer) else type(fill_value)
    return Tracer.of(number_of(fill_value), True).astype(dtype)


def _piecewise(x: Tracer, condlist: Any, funclist: Sequence[Any], *args: Any, **options: Any) -> Any:
    """Stand in for ``np.piecewise``."""
    conditions = [condlist] if isinstance(condlist, Tracer) else list(condlist)
    pieces = [piece(x, *args, **options) if callable(piece) else piece for piece in funclist]
    whole: Any = np.zeros_like(x) + (pieces.pop() if len(pieces) > len(conditions) else 0)
    for condition, piece in zip(conditions, pieces, strict=True):
        whole = np.where(condition, piece, whole)
    return whole


def _reduction(combine: np.ufunc, function: Callable[..., Any]) -> Callable[..., Any]:
    """Return the stand-in of a reduction such as ``np.sum``, which may run over a list or over the grid."""
    is_logical = combine in (np.logical_or, np.logical_and)

    def over_points(array: Tracer, axis: int | None, options: Mapping[str, Any]) -> Any:
        if not array.ndim and axis is None and not options:
            return array != 0 if is_logical else array
        is_guard = array.dtype == bool and combine not in (np.add, np.multiply) and axis is None and not options
        if is_guard and not array.is_on_grid():
            return array.as_array(False)  # `if mask.any():` nearly always guards work on the masked points alone
        return _on_grid(function, (array,), {"axis": axis, **options})

    def reduction(items: Any, axis: int | None = None, **options: Any) -> Any:
        if isinstance(items, Tracer):
            return over_points(items, axis, options)
        if options:
            raise Untraceable(f"it calls {function.__name__} with {next(iter(options))}=")
        are_numbers = not any(np.ndim(item) for item in items)
        runs_over_list = axis == 0 or (are_numbers and axis in (None, -1))
        if is_each_point(items) or not runs_over_list:
            raise Untraceable(f"it calls {function.__name__} on a whole array")
        return reduce(combine, items, combine.identity) if is_logical else reduce(combine, items)

    return reduction


def _on_grid(function: Callable[..., Any], args: Sequence[Any], options: Mapping[str, Any]) -> Any:
    """Call NumPy's own function, with the values that each tracer has on the grid."""
    what = f"it calls {function.__name__}"
    if any(holds_tracers(arg) and not isinstance(arg, Tracer | Length) for arg in (*args, *options.values())):
        raise Untraceable(what)

    def real(value: Any) -> Any:
        return value.on_grid(what) if isinstance(value, Tracer) else value

    return function(*map(real, args), **{key: real(value) for key, value in options.items()})


def vectorised(function: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """Apply a function of single numbers at each point."""
    if not options and not holds_tracers(args) and any(type(arg) is np.ndarray and arg.ndim for arg in args):
        return np.vectorize(function)(*args)
    is_array = any(isinstance(arg, Tracer) and arg.ndim for arg in (*args, *options.values()))
    numbers = [arg.as_array(False) if isinstance(arg, Tracer) else arg for arg in args]
    result = explore(function, numbers, options)
    return Tracer.of(number_of(result), True) if is_array else result


def _dot(a: Any, b: Any) -> Any:
    """Stand in for ``np.dot``, where one side is a single number, or ``a`` lists the weights of the items in ``b``."""
    if any(not isinstance(side, list | tuple) and not np.ndim(side) for side in (a, b)):
        return np.multiply(*(_as_it_is(side) if isinstance(side, list | tuple) else side for side in (a, b)))
    if isinstance(a, Tracer) or isinstance(b, Tracer) or any(np.ndim(weight) for weight in a):
        raise Untraceable("it calls dot on a whole array")
    return sum(weight * item for weight, item in zip(a, b, strict=True))


def _mask_of(condition: Tracer) -> tuple[Any]:
    """Stand in for ``np.nonzero``. A mask selects the same points as their indices would."""
    return (condition != 0,) if condition.dtype != bool else (condition,)


# Each takes the place of NumPy's own where an argument holds tracers. It lists the arguments that it understands, so
# any other raises TypeError, which stops the trace.
ARRAY_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    np.array: _array,
    **dict.fromkeys((np.asarray, np.asanyarray, np.ascontiguousarray), _as_it_is),
    np.atleast_1d: lambda a: _array(a, copy=False, ndmin=1),
    np.squeeze: lambda a: _as_it_is(a),
    np.ravel: lambda a: _as_it_is(a).ravel(),
    np.reshape: lambda a, shape: _as_it_is(a).reshape(shape),
    np.round: lambda a, decimals=0: np.rint(a * 10.0**decimals) / 10.0**decimals,
    np.diff: lambda a: _on_grid(np.diff, (a,), {}) if isinstance(a, Tracer) else np.diff(_as_it_is(a)),
    np.zeros: lambda shape, dtype=float: _filled(shape, 0, dtype or float),
    np.ones: lambda shape, dtype=float: _filled(shape, 1, dtype or float),
    np.empty: lambda shape, dtype=float: _filled(shape, math.nan, dtype or float),
    np.full: _filled,
    np.ndim: lambda a: a.ndim,
    np.shape: lambda a: a.shape,
    np.size: lambda a: a.size,
    np.isscalar: lambda a: isinstance(a, Tracer) and not a.ndim,
    np.iscomplexobj: lambda a: a.dtype.kind == "c",
    np.where: lambda condition, *sides: np.where(condition, *sides) if sides else _mask_of(condition),
    np.nonzero: _mask_of,
    np.piecewise: _piecewise,
    np.sum: _reduction(np.add, np.sum),
    np.prod: _reduction(np.multiply, np.prod),
    np.max: _reduction(np.maximum, np.max),
    np.min: _reduction(np.minimum, np.min),
    np.any: _reduction(np.logical_or, np.any),
    np.all: _reduction(np.logical_and, np.all),
    np.dot: _dot,
    np.poly1d: lambda c: partial(np.polyval, list(c)),
}


def array_function(function: Any, args: Sequence[Any], options: Mapping[str, Any]) -> Any:
    """Apply one of NumPy's functions that is not elementwise: by its stand-in, or else to the values on the grid."""
    if function in ARRAY_FUNCTIONS:
        return ARRAY_FUNCTIONS[function](*args, **options)
    if current.get() is None:
        raise Untraceable(f"it calls {function.__name__}")
    return _on_grid(function, args, options)
