"""A function is traced as a copy, which sees a stand-in for everything that it can reach.

A library that cannot take tracers is replaced by something that can. The user's functions, objects and containers are
copied as they are met, so that whatever the function stores goes into the copies. Nothing of the user's or of a library
is changed, which also makes tracing safe for other threads.
"""

from __future__ import annotations

import builtins
import copy
import inspect
import math
import numbers
import sys
from collections import deque
from collections.abc import Callable, Iterator, MutableSet
from functools import partial
from types import BuiltinMethodType, CellType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from keenfit.engine.ir.graph import ZERO, Array, Node, symbol, walk, where
from keenfit.engine.math.complexes import Complex
from keenfit.engine.trace.arrays import is_each_point
from keenfit.engine.trace.branches import explore
from keenfit.engine.trace.rehearsal import Rehearsal, current, rehearsal
from keenfit.engine.trace.tracing import Expression, Tracer, traced_call
from keenfit.engine.trace.vocabulary import Untraceable, apply
from keenfit.models.functions.bytecode import facts_of
from keenfit.models.functions.called import Called
from keenfit.models.functions.known_functions import of_a_library
from keenfit.models.functions.python_standins import BUILTINS, CONVERTERS, Converter
from keenfit.models.functions.reach import NO_VALUE, SIMPLE_TYPES, contents_of, package_of
from keenfit.models.functions.signatures import Adapter

# Their code is not followed: what of it can be traced is known by name.
_NOT_FOLLOWED = {"numpy", "scipy", "numba", "pandas", "pint", "keenfit", *sys.stdlib_module_names} - {"__main__"}
_ORIGINAL = " original"  # the attribute of a proxy, which no attribute of the user's can be called
_OPERATORS = ("add", "sub", "mul", "truediv", "pow", "matmul")


def _original(value: Any) -> Any:
    """Return the class or object that a stand-in stands for."""
    if type(value) is tuple:
        return tuple(map(_original, value))
    if value is BUILTINS["range"]:
        return range
    if type(value) is Converter:
        return value.kind
    if type(value) is _Proxy:
        return vars(value)[_ORIGINAL]
    return value.args[0] if type(value) is partial else value


def _type(value: Any) -> Any:
    """Stand in for ``type``. A tracer has the type of what it stands for."""
    kind = type(value.sample if type(value) is Tracer else _original(value))
    return CONVERTERS.get(kind) or (stand_in(kind) if type(value) is _Proxy else kind)


def _isinstance(value: Any, kinds: Any) -> bool:
    if type(value) is Tracer:
        value = value.sample
    elif type(value) is _Proxy:
        value = _original(value)
    return isinstance(value, _original(kinds))


def _issubclass(kind: Any, kinds: Any) -> bool:
    return issubclass(_original(kind), _original(kinds))


def _super(*args: Any) -> _Proxy:
    """Stand in for ``super``. Without arguments it finds the class and the object in its caller, as Python's does."""
    if not args:
        caller = inspect.currentframe().f_back  # type: ignore[union-attr]
        assert caller is not None
        args = caller.f_locals["__class__"], caller.f_locals[caller.f_code.co_varnames[0]]
    return _Proxy(super(*_original(args)))


def _import(*args: Any, **options: Any) -> Any:
    return stand_in(__import__(*args, **options))


_BUILTINS = {
    **vars(builtins),
    **BUILTINS,
    "type": _type,
    "isinstance": _isinstance,
    "issubclass": _issubclass,
    "super": _super,
    "__import__": _import,
}


class _Scope(dict[str, Any]):
    """These are the globals of a function's copy. What it assigns to them stays here."""

    def __init__(self, originals: dict[str, Any]) -> None:
        for key in ("__name__", "__package__", "__spec__"):
            self[key] = originals.get(key)
        self["__builtins__"] = _BUILTINS
        self.originals = originals

    def __missing__(self, name: str) -> Any:
        return stand_in(self.originals[name])


def _shared(original: Any, make: Callable[[Any], Any]) -> Any:
    """Return the one stand-in of a scope or an outer variable, so that each function sees what another assigns."""
    known = rehearsal("it needs stand-ins").shared
    if id(original) not in known:
        known[id(original)] = original, make(original)
    return known[id(original)][1]


def _cell_like(cell: CellType) -> CellType:
    contents = contents_of(cell)
    return CellType() if contents is NO_VALUE else CellType(stand_in(contents))


class _Copy:
    """This stands in for a function. Its copy is made on the first call, since a function may refer to itself."""

    def __init__(self, function: FunctionType) -> None:
        self._function = function
        self._copy: FunctionType | None = None

    def __getattr__(self, name: str) -> Any:
        return stand_in(getattr(self._function, name))

    def __call__(self, *args: Any, **options: Any) -> Any:
        if self._copy is None:
            self._copy = self._copied()
        return explore(self._copy, args, options)

    def _copied(self) -> FunctionType:
        """Return a function with the same code, whose globals, outer variables and defaults are stand-ins."""
        function = self._function
        # Astropy's handlers are about units and shapes, which are the same for all values.
        if facts_of(function.__code__).catches and package_of(function) != "astropy":
            raise Untraceable(f"{function.__name__} catches exceptions, which a trace would not raise")
        scope = _shared(function.__globals__, _Scope)
        cells = tuple(_shared(cell, _cell_like) for cell in function.__closure__ or ())
        duplicate = FunctionType(function.__code__, scope, None, stand_in(function.__defaults__), cells)
        duplicate.__kwdefaults__ = stand_in(function.__kwdefaults__)
        return duplicate


class _Proxy:
    """This stands in for a module, a class or an object. What is assigned to it stays here."""

    def __init__(self, original: Any) -> None:
        vars(self)[_ORIGINAL] = original

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return stand_in(type(_original(self)))

    def __getattr__(self, name: str) -> Any:
        original = _original(self)
        was_assigned_to = len(vars(self)) > 1
        member = getattr(type(original), name, None) if was_assigned_to else None
        if isinstance(member, property):
            return stand_in(member.fget)(self)  # it may be worked out from what was assigned
        return stand_in(getattr(original, name))

    def __call__(self, *args: Any, **options: Any) -> Any:
        original = _original(self)
        if isinstance(original, type):
            return stand_in(original(*args, **options))
        return stand_in(original.__call__)(*args, **options)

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


def _forwarded(name: str) -> Callable[..., Any]:
    """Return a special method for proxies, which calls the stand-in of the original's."""

    def method(self: _Proxy, *args: Any) -> Any:
        own = getattr(_original(self), name, None)
        return NotImplemented if own is None else stand_in(own)(*args)

    return method


for _operator in _OPERATORS:
    for _name in (f"__{_operator}__", f"__r{_operator}__"):
        setattr(_Proxy, _name, _forwarded(_name))


def stand_in(value: Any) -> Any:
    """Return what a function that is being traced sees in place of the value. It is the same each time."""
    if type(value) in SIMPLE_TYPES or type(value) in (_Proxy, _Copy):
        return value
    known = rehearsal("it needs stand-ins").stand_ins
    if id(value) in known:
        return known[id(value)][1]
    # The value itself is kept too, so that no other can come to have its id.
    if isinstance(value, dict | list | deque):
        duplicate = copy.copy(value)
        known[id(value)] = value, duplicate  # before its items, since a container may hold itself
        for key in list(duplicate) if isinstance(duplicate, dict) else range(len(duplicate)):
            duplicate[key] = stand_in(duplicate[key])
    else:
        known[id(value)] = value, _new_stand_in(value)
    return known[id(value)][1]


def _new_stand_in(value: Any) -> Any:
    """Return a stand-in for anything but a container that could hold itself."""
    kind = type(value)
    if isinstance(value, np.ndarray):
        return value.copy() if value.dtype == object else value  # an array of numbers cannot take a tracer
    if isinstance(value, tuple):
        return getattr(kind, "_make", tuple)(map(stand_in, value))
    if isinstance(value, ModuleType):
        return _Proxy(value)
    if kind is MethodType or (kind is BuiltinMethodType and not isinstance(value.__self__, ModuleType | None)):
        return _method_of_stand_in(value)
    if kind is partial:
        return partial(stand_in(value.func), *stand_in(value.args), **stand_in(value.keywords))
    if isinstance(value, Adapter):
        return value.around(stand_in(value.func))
    return _of_function_or_object(value)


def _of_function_or_object(value: Any) -> Any:
    """Return the stand-in that a library's function or object has, or else one that follows the user's own code."""
    known = of_a_library(value, _Copy)
    if known is not None:
        return known
    is_function = type(value) is FunctionType
    package = package_of(value if is_function or isinstance(value, type) else type(value))
    if is_function and package == "keenfit":
        return partial(_call_with_originals, value)
    if package in _NOT_FOLLOWED:
        return _of_library_object(value)
    if is_function:
        return _Copy(value)
    is_exception = isinstance(value, type) and issubclass(value, BaseException)
    return value if is_exception or isinstance(value, numbers.Number | str) else _Proxy(value)


def _call_with_originals(function: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
    """Call a function of keenfit's, such as ``density``, which may keep its arguments after the trace has ended."""
    named = {key: _without_stand_ins(value) for key, value in options.items()}
    return function(*map(_without_stand_ins, args), **named)


def _without_stand_ins(value: Any) -> Any:
    """Return the value as the function itself would have had it, where its copy has a stand-in."""
    for original, replacement in rehearsal("it needs stand-ins").stand_ins.values():
        if replacement is value:
            return original
    if type(value) is partial:
        return _call_with_originals(partial, value.func, *value.args, **value.keywords)
    if type(value) is not FunctionType or not isinstance(value.__globals__, _Scope):
        return value
    # The copy has defined this function, which therefore sees the copy's stand-ins.
    cells = tuple(CellType(_without_stand_ins(contents_of(cell))) for cell in value.__closure__ or ())
    defaults = tuple(map(_without_stand_ins, value.__defaults__ or ()))
    inner = FunctionType(value.__code__, value.__globals__.originals, value.__name__, defaults, cells)
    inner.__kwdefaults__ = _call_with_originals(dict, **value.__kwdefaults__ or {})
    return inner


def _method_of_stand_in(method: Any) -> Any:
    """Return a bound method as that of the stand-in of its owner."""
    owner = stand_in(method.__self__)
    if type(owner) is not _Proxy:
        return getattr(owner, method.__name__)
    return MethodType(stand_in(method.__func__), owner) if type(method) is MethodType else method


def _of_library_object(value: Any) -> Any:
    """Return an object of a library as it is, unless it is there to hold things, as a table or a namespace is."""
    if callable(value) or isinstance(value, Expression):
        return value
    if hasattr(type(value), "__setitem__") or isinstance(value, MutableSet):
        return copy.copy(value)
    is_namespace = hasattr(value, "__dict__") and all(name.startswith("_") for name in dir(type(value)))
    return _Proxy(value) if is_namespace else value


def _run(called: Called, state: Rehearsal, variables: tuple[Node, ...], parameters: tuple[Node, ...]) -> Node | Complex:
    """Return the graph of one call of the function's copy."""

    def whole(*args: Any) -> Any:
        result = called.direct(*args, function=replacement)
        return result[0] if is_each_point(result) else result

    state.raises = ZERO
    token = current.set(state)
    try:
        replacement = stand_in(called.function)
        # The copy of a plain function explores its own paths. Anything else may branch before it comes to one.
        explored = whole if type(replacement) is _Copy else lambda *args: explore(whole, args, {})
        root = traced_call(explored, variables, parameters)
    finally:
        current.reset(token)
    if state.raises is ZERO:
        return root
    # As a factor, the condition leaves the form of the model in sight.
    return apply("multiply", (where(state.raises, math.nan, 1), root), {})  # type: ignore[no-any-return]


def _rehearsal_on(variables: tuple[Node, ...], grid: list[Array] | None) -> Rehearsal:
    return Rehearsal(variables, None if grid is None else dict(zip(variables, grid, strict=True)))


def rehearse(called: Called, variables: tuple[Node, ...], parameters: tuple[Node, ...]) -> tuple[Node | Complex, bool]:
    """Return the function's graph, and whether the function has taken numbers from the grid of its variables."""
    state = _rehearsal_on(variables, called.grid)
    root = _run(called, state, variables, parameters)
    return root, state.has_read_grid


def remembers(called: Called, variables: tuple[Node, ...], parameters: tuple[Node, ...]) -> bool:
    """Return whether a call of the function uses something that it worked out from the arguments of an earlier one."""
    earlier_variables = tuple(symbol(f"earlier {one.payload}") for one in variables)
    earlier_parameters = tuple(symbol(f"earlier {one.payload}") for one in parameters)
    state = _rehearsal_on(earlier_variables + variables, called.grid and called.grid * 2)
    _run(called, state, earlier_variables, earlier_parameters)
    try:
        second = Complex.of(_run(called, state, variables, parameters))
    except Untraceable:
        return False  # it compares the arguments with the earlier ones, so it will notice other points
    return not {*earlier_variables, *earlier_parameters}.isdisjoint(walk([second.real, second.imag]))
