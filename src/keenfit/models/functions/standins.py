"""A copy of a function that sees stand-ins for the libraries and built-ins that cannot take tracers.

The functions that it calls are copied in turn. Nothing of the user's or of a library is changed, so threads are safe.
"""

from __future__ import annotations

import builtins
import cmath
import dis
import math
import sys
from collections.abc import Callable, Iterator
from functools import partial, reduce
from itertools import pairwise
from types import BuiltinFunctionType, CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from keenfit.engine.ir.graph import Array, Node, where
from keenfit.engine.math.complexes import Complex
from keenfit.engine.trace import arrays
from keenfit.engine.trace.arrays import ARRAY_FUNCTIONS, holds_tracers, is_each_point, vectorised
from keenfit.engine.trace.branches import explore
from keenfit.engine.trace.rehearsal import EACH_POINT, Length, Rehearsal, current, rehearsal
from keenfit.engine.trace.tracing import Tracer, number_of, traced_call
from keenfit.engine.trace.vocabulary import NAMES, Untraceable, apply
from keenfit.models.functions.called import Called
from keenfit.models.functions.signatures import Adapter

# Their code is not followed: what of it can be traced is known by name.
_NOT_FOLLOWED = frozenset(["numpy", "scipy", "numba", "pandas", "pint", "keenfit", *sys.stdlib_module_names]) - {
    "__main__"
}
_OF_TYPES = ("TypeError", "AttributeError", "KeyError", "ImportError", "NameError")
_PLAIN = frozenset([float, int, str, bool, complex, type(None), np.float64, np.ndarray, np.ufunc])


def _package(value: Any) -> str:
    return str(getattr(value, "__module__", None) or "").partition(".")[0]


def _where_traced(original: Callable[..., Any], replacement: Callable[..., Any], *args: Any, **options: Any) -> Any:
    return (replacement if holds_tracers([*args, *options.values()]) else original)(*args, **options)


def by_name(name: str, *args: Any, **options: Any) -> Tracer:
    """The vocabulary's function, on tracers."""
    node = apply(name, [number_of(arg) for arg in args], {key: number_of(value) for key, value in options.items()})
    return Tracer.of(node, any(isinstance(arg, Tracer) and arg.ndim for arg in (*args, *options.values())))


def _of_math(function: Any, *args: Any) -> Any:
    name = {"phase": "angle"}.get(function.__name__, function.__name__)
    if name in ("fsum", "prod"):
        return reduce(np.add if name == "fsum" else np.multiply, args[0])
    if name == "log" and args[1:]:
        return by_name("log", args[0]) / by_name("log", args[1])
    if name not in NAMES or name == "remainder":  # which differs from NumPy's
        return function(*args)
    return by_name(name, *(arg + 0j if function.__module__ == "cmath" else arg for arg in args))


class _Converter:
    """For float and its like, which are also handed to NumPy and to isinstance as types."""

    def __init__(self, kind: type) -> None:
        self.kind, self.dtype = kind, np.dtype(kind)

    def __call__(self, *args: Any) -> Any:
        if not any(isinstance(arg, Tracer) for arg in args):
            return self.kind(*args)
        return args[0] + 1j * args[1] if args[1:] else args[0].astype(self.dtype)

    def __or__(self, other: Any) -> Any:
        return self.kind | _original(other)

    __ror__ = __or__


def _original(value: Any) -> Any:
    if type(value) is tuple:
        return tuple(map(_original, value))
    if type(value) is _Converter:
        return value.kind
    return vars(value)[" original"] if type(value) is _Proxy else value.args[0] if type(value) is partial else value


def _chosen(condition: Any, a: Any, b: Any) -> Any:
    return np.where(condition, a, b) if isinstance(condition, Tracer) else a if condition else b


def _extreme(builtin: Any, ufunc: np.ufunc, *args: Any, **options: Any) -> Any:
    if len(args) == 1 and isinstance(args[0], Tracer):
        return builtin(args[0].on_grid(f"it calls {builtin.__name__} on a whole array"))
    items = args if args[1:] else list(args[0])
    # Unlike NumPy's, it keeps the first where one is NaN.
    return (
        reduce(lambda a, b: _chosen(ufunc(b, a), b, a), items)
        if holds_tracers(items) and not options
        else builtin(items, **options)
    )


def _sum(terms: Any, start: Any = 0) -> Any:
    return sum(terms.on_grid("it calls sum on a whole array") if isinstance(terms, Tracer) else terms, start)


def _range(*args: Any) -> Any:
    return [EACH_POINT] if isinstance(args[-1], Length) and args[:-1] in ((), (0,)) else range(*args)


def _enumerate(items: Any, start: int = 0) -> Iterator[tuple[Any, Any]]:
    return zip([EACH_POINT], items, strict=True) if isinstance(items, Tracer) and not start else enumerate(items, start)


def _type(*args: Any) -> Any:
    kind = type(*(arg.sample if isinstance(arg, Tracer) else _original(arg) for arg in args))
    return _CONVERTERS.get(kind, kind)


_CONVERTERS: dict[Any, _Converter] = {kind: _Converter(kind) for kind in (float, complex, np.float64, np.complex128)}
_BUILTINS = vars(builtins) | {
    "float": _CONVERTERS[float],
    "complex": _CONVERTERS[complex],
    "min": partial(_extreme, min, np.less),
    "max": partial(_extreme, max, np.greater),
    "sum": _sum,
    "len": lambda items: items.shape[0] if isinstance(items, Tracer) and items.ndim else len(items),
    "range": _range,
    "enumerate": _enumerate,
    "type": _type,
    "isinstance": lambda value, kinds: isinstance(value.sample if type(value) is Tracer else value, _original(kinds)),
    "__import__": lambda *args, **options: stand_in(__import__(*args, **options)),
}


class _Scope(dict[str, Any]):
    """A function's globals. What it assigns to them stays here."""

    def __init__(self, names: dict[str, Any]) -> None:
        super().__init__(
            {key: names.get(key) for key in ("__name__", "__package__", "__spec__")}, __builtins__=_BUILTINS
        )
        self._names = names

    def __missing__(self, name: str) -> Any:
        return stand_in(self._names[name])


def _catches(code: CodeType) -> bool:
    """Whether it has a handler for what some values would raise. That of a `with` block is no such."""
    names = [step.opname for step in dis.get_instructions(code)] if code.co_exceptiontable else []
    handlers = sum(name == "PUSH_EXC_INFO" and after != "WITH_EXCEPT_START" for name, after in pairwise(names))
    is_bare = handlers > names.count("CHECK_EXC_MATCH")
    is_harmless = all(name in _OF_TYPES for name in code.co_names if name.endswith(("Error", "Exception", "Warning")))
    inner = (one for one in code.co_consts if isinstance(one, CodeType))
    return is_bare or (bool(handlers) and not is_harmless) or any(map(_catches, inner))


class _Copy:
    """It is made on the first call, since a function may refer to itself."""

    def __init__(self, function: FunctionType) -> None:
        self._function, self._copy = function, None  # type: FunctionType, FunctionType | None

    def __getattr__(self, name: str) -> Any:
        return stand_in(getattr(self._function, name))

    def __call__(self, *args: Any, **options: Any) -> Any:
        if self._copy is None:
            function = self._function
            if _catches(function.__code__) and _package(function) != "astropy":
                raise Untraceable(f"{function.__name__} catches exceptions, which a trace would not raise")
            cells = function.__closure__ and tuple(map(_cell_of, function.__closure__))
            defaults = function.__defaults__ and tuple(map(stand_in, function.__defaults__))
            self._copy = FunctionType(function.__code__, _Scope(function.__globals__), None, defaults, cells)
            self._copy.__kwdefaults__ = {key: stand_in(value) for key, value in (function.__kwdefaults__ or {}).items()}
        return explore(self._copy, args, options)


def _cell_of(cell: CellType) -> CellType:
    try:
        return CellType(stand_in(cell.cell_contents))
    except ValueError:  # it has no value yet
        return CellType()


class _Proxy:
    """Of a module, a class or an object. What is assigned to it stays here."""

    def __init__(self, original: Any) -> None:
        vars(self)[" original"] = original

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(_original(self))

    def __getattr__(self, name: str) -> Any:
        return stand_in(getattr(_original(self), name))

    def __call__(self, *args: Any, **options: Any) -> Any:
        original = _original(self)
        return (
            stand_in(original(*args, **options))
            if isinstance(original, type)
            else stand_in(original.__call__)(*args, **options)
        )

    def __getitem__(self, key: Any) -> Any:
        return stand_in(_original(self)[key])

    def __iter__(self) -> Iterator[Any]:
        return map(stand_in, _original(self))

    def __len__(self) -> int:
        return len(_original(self))

    def __bool__(self) -> bool:
        return bool(_original(self))

    def __eq__(self, other: object) -> Any:
        return _original(self) == _original(other)

    def __hash__(self) -> int:
        return hash(_original(self))


def stand_in(value: Any) -> Any:
    if type(value) in _PLAIN:
        return value
    known = rehearsal("it needs stand-ins").stand_ins
    if id(value) not in known:
        known[id(value)] = value, value  # for a container that holds itself
        known[id(value)] = value, _stand_in(value)
    return known[id(value)][1]


def _stand_in(value: Any) -> Any:
    kind = type(value)
    if kind in (list, tuple):
        return kind(map(stand_in, value))
    if kind is dict:
        return {key: stand_in(item) for key, item in value.items()}
    if isinstance(value, ModuleType):
        return _Proxy(value)
    if kind is MethodType:
        owner = stand_in(value.__self__)
        return MethodType(stand_in(value.__func__), owner) if type(owner) is _Proxy else getattr(owner, value.__name__)
    if kind is partial:
        return partial(stand_in(value.func), *stand_in(value.args), **stand_in(value.keywords))
    if isinstance(value, Adapter):
        return value.around(stand_in(value.func))
    if (known := _of_a_library(value)) is not None:
        return known
    if _package(value if isinstance(value, type | FunctionType) else kind) in _NOT_FOLLOWED:
        return value
    if kind is FunctionType:
        return _Copy(value)
    is_data = isinstance(value, np.ndarray | tuple | Tracer) or (
        isinstance(value, type) and issubclass(value, BaseException)
    )
    return value if is_data else _Proxy(value)


def _of_a_library(value: Any) -> Any:
    kind, name = type(value), getattr(value, "__name__", "") if callable(value) else ""
    package = _package(value if isinstance(value, type | FunctionType | BuiltinFunctionType) else kind)
    if package in ("numpy", "builtins") and kind.__hash__ is not None:
        if value in _CONVERTERS:
            return _CONVERTERS[value]
        if value in ARRAY_FUNCTIONS:
            return partial(_where_traced, value, ARRAY_FUNCTIONS[value])
    if value is np.vectorize:
        return lambda function, *args, **options: partial(vectorised, function)
    if kind is np.vectorize:
        return partial(vectorised, stand_in(value.pyfunc))
    if kind in arrays.POLYNOMIALS:
        return partial(_where_traced, value, arrays.Polynomial(kind, value.coef, value.domain, value.window))
    if kind is np.poly1d:
        return partial(np.polyval, value.coeffs)
    if callable(value) and any(value is getattr(module, name, None) for module in (math, cmath)):
        return partial(_where_traced, value, partial(_of_math, value))
    if package == "numba":
        if name == "prange":
            return _range
        if hasattr(value, "py_func"):
            return stand_in(value.py_func)
        return partial(vectorised, stand_in(value._dispatcher.py_func)) if hasattr(value, "_dispatcher") else None
    if package in ("scipy", "numba_stats") or hasattr(kind, "__wrapper_address__"):
        from keenfit.models.functions.libraries import of_statistics

        if (known := of_statistics(value, _Copy)) is not None:
            return known
        # numba-stats reaches SciPy's C functions through objects whose classes have their names.
        name = name or kind.__name__
        if name in NAMES and (package != "numba_stats") and (package != "scipy" or ".special" in value.__module__):
            return partial(_where_traced, value, partial(by_name, name)) if callable(value) else partial(by_name, name)
    return None


def rehearse(
    called: Called, variables: tuple[Node, ...], parameters: tuple[Node, ...], grid: list[Array] | None
) -> tuple[Node | Complex, bool]:
    """The function's graph, and whether it has read the ``grid``."""
    state = Rehearsal(variables, None if grid is None else dict(zip(variables, grid, strict=True)))
    token = current.set(state)

    def whole(*args: Any) -> Any:
        result = called.direct(*args, function=stand_in(called.function))
        return result[0] if is_each_point(result) else result

    try:
        root = traced_call(lambda *args: explore(whole, args, {}), variables, parameters)
    finally:
        current.reset(token)
    # As a factor, it leaves the form of the model in sight.
    return apply("multiply", (where(state.raises, math.nan, 1), root), {}), state.has_read_grid
