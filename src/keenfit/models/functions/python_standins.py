"""These stand in for Python's built-in functions and its modules ``math`` and ``cmath``, which take no tracers."""

from __future__ import annotations

import cmath
from collections.abc import Callable, Iterator
from functools import partial, reduce
from typing import Any

import numpy as np

from keenfit.engine.trace.arrays import holds_tracers
from keenfit.engine.trace.rehearsal import EACH_POINT, Length
from keenfit.engine.trace.tracing import Tracer, number_of
from keenfit.engine.trace.vocabulary import NAMES, Untraceable, apply

# In math these have another meaning than in NumPy and SciPy, or take whole numbers alone.
_DIFFERENT_IN_MATH = ("remainder", "isclose", "comb", "factorial")


def where_traced(original: Callable[..., Any], replacement: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """Call the replacement if an argument holds tracers, and otherwise the original."""
    function = replacement if holds_tracers([*args, *options.values()]) else original
    return function(*args, **options)


def by_name(name: str, *args: Any, **options: Any) -> Tracer:
    """Apply the vocabulary's function of this name to tracers."""
    node = apply(name, [number_of(arg) for arg in args], {key: number_of(value) for key, value in options.items()})
    is_array = any(isinstance(arg, Tracer) and arg.ndim for arg in (*args, *options.values()))
    return Tracer.of(node, is_array)


def trace_math_call(function: Any, *args: Any, **options: Any) -> Any:
    """Return the tracer for a call of a function of ``math`` or ``cmath``, or raise ``Untraceable``."""
    name = "angle" if function is cmath.phase else function.__name__
    call = f"it calls {function.__module__}.{function.__name__}"
    if name in ("fsum", "prod"):
        [items] = args
        if isinstance(items, Tracer):
            items = items.on_grid(f"{call} on a whole array")
        return reduce(np.add if name == "fsum" else np.multiply, [*options.values(), *items])
    if options or name not in NAMES or name in _DIFFERENT_IN_MATH:
        raise Untraceable(call)
    if function.__module__ == "cmath":
        args = tuple(arg + 0j for arg in args)  # so that the root of −1 has a value
    if name == "log" and len(args) == 2:
        return by_name("log", args[0]) / by_name("log", args[1])
    return by_name(name, *args)


class Converter:
    """This stands in for ``float`` and its like, which are also handed to NumPy and to ``isinstance`` as types."""

    def __init__(self, kind: type) -> None:
        self.kind = kind
        self.dtype = np.dtype(kind)

    def __call__(self, *args: Any) -> Any:
        if not any(isinstance(arg, Tracer) for arg in args):
            return self.kind(*args)
        if len(args) == 1:
            return args[0].astype(self.dtype)
        real, imaginary = args
        return real + 1j * imaginary

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # NumPy would take the converter for an array of that type
            raise AttributeError(name)
        return getattr(self.kind, name)

    def __or__(self, other: Any) -> Any:
        return self.kind | (other.kind if isinstance(other, Converter) else other)

    __ror__ = __or__


def _extreme(builtin: Any, is_beyond: np.ufunc, *args: Any, **options: Any) -> Any:
    """Stand in for ``min`` or ``max``. Unlike NumPy's, they keep the first value where one is NaN."""
    if len(args) == 1 and isinstance(args[0], Tracer):
        return builtin(args[0].on_grid(f"it calls {builtin.__name__} on a whole array"), **options)
    items = args if len(args) > 1 else list(args[0])
    if options or not holds_tracers(items):
        return builtin(items, **options)

    def better(best: Any, item: Any) -> Any:
        is_better = is_beyond(item, best)
        if isinstance(is_better, Tracer):
            return np.where(is_better, item, best)
        return item if is_better else best

    return reduce(better, items)


def _sum(items: Any, start: Any = 0) -> Any:
    if isinstance(items, Tracer):
        items = items.on_grid("it calls sum on a whole array")
    return sum(items, start)


def _len(items: Any) -> int:
    return items.shape[0] if isinstance(items, Tracer) and items.ndim else len(items)


def _range(*args: Any) -> Any:
    """Stand in for ``range``. A loop over all the points is run once, for each point alike."""
    is_over_points = isinstance(args[-1], Length) and args[:-1] in ((), (0,))
    return [EACH_POINT] if is_over_points else range(*args)


def _enumerate(items: Any, start: int = 0) -> Iterator[tuple[Any, Any]]:
    if not isinstance(items, Tracer):
        return enumerate(items, start)
    if start:
        raise Untraceable("it counts the points")
    return zip([EACH_POINT], items, strict=True)


CONVERTERS: dict[Any, Converter] = {kind: Converter(kind) for kind in (float, complex, np.float64, np.complex128)}
BUILTINS: dict[str, Any] = {
    "float": CONVERTERS[float],
    "complex": CONVERTERS[complex],
    "min": partial(_extreme, min, np.less),
    "max": partial(_extreme, max, np.greater),
    "sum": _sum,
    "len": _len,
    "range": _range,
    "enumerate": _enumerate,
}
