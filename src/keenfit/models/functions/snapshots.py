"""A snapshot holds all that a function's graph can depend on. It is the key of the one cache in front of tracing.

It consists of code, numbers and parts of libraries, so it keeps nothing of the user's alive. A function that can reach
a list, an object or anything else that it could change has no snapshot, and is traced anew for each cost.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Hashable
from functools import partial
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from keenfit.engine.runtime.caches import MODELS, cached
from keenfit.engine.trace.vocabulary import NAMES
from keenfit.models.functions.bytecode import facts_of
from keenfit.models.functions.reach import SIMPLE_TYPES, contents_of, package_of
from keenfit.models.functions.signatures import Adapter

if TYPE_CHECKING:
    from keenfit.engine.ir.graph import Node
    from keenfit.models.model import Model

_DEEPEST = 12  # helpers within helpers; this also ends the walk through a function that calls itself
_LARGEST_ARRAY = 4096  # elements; a snapshot has a copy of each
_PACKAGES = ("numpy", "scipy", "math", "cmath", "keenfit")  # a function cannot leave its arguments in these
_LIBRARY_FUNCTIONS = (FunctionType, BuiltinFunctionType, type(np.where))

# What has one of these names, in one of these modules, gives the same answer every time. Random numbers do not.
_TIMELESS_MODULES = ("numpy", "math", "cmath", "scipy", "scipy.special")
_TIMELESS_ATTRIBUTES = frozenset(
    [
        *NAMES,
        *vars(math),
        *("special", "euler_gamma", "newaxis", "float64", "astype", "shape"),
        *("array", "asarray", "atleast_1d", "zeros", "ones", "piecewise", "sum", "dot"),
    ]
)
_TIMELESS_BUILTINS = frozenset(
    ["abs", "pow", "min", "max", "sum", "float", "complex", "len", "range", "enumerate", "zip"]
)
_IN_FORMULAS = frozenset(
    [
        *("abs", "sqrt", "square", "power", "exp", "expm1", "log", "log10", "log1p", "pi", "e"),
        *("sin", "cos", "tan", "arctan", "sinh", "cosh", "tanh"),
    ]
)


class FunctionSnapshot(NamedTuple):
    """This is the snapshot of a plain function. It has a snapshot of each value that the function reads."""

    code: CodeType
    name: str
    globals: tuple[tuple[str, Hashable], ...]
    defaults: tuple[Hashable, ...]
    keyword_defaults: tuple[Hashable, ...]
    outer_variables: tuple[Hashable, ...]


class _NoSnapshot(Exception):
    """The value could be changed by a call, or could keep that call's arguments."""


def snapshot_of(function: Any) -> Hashable | None:
    """Return the snapshot of a function, a partial or an adapter; or None if it has none."""
    try:
        return _of_function(function, 0) if type(function) is FunctionType else _snapshot(function, 0)
    except _NoSnapshot:
        return None


def _snapshot(value: Any, depth: int) -> Any:
    """Return the snapshot of a value that a function reads. A part of a library is its own snapshot."""
    kind = type(value)
    if kind is np.ufunc or (kind is ModuleType and value.__name__.partition(".")[0] in _PACKAGES):
        return value
    if kind in SIMPLE_TYPES:  # unlike the number itself, this tells 1 from 1.0 and 0.0 from -0.0
        return kind, value.hex() if isinstance(value, float) else repr(value)
    if kind in _LIBRARY_FUNCTIONS and package_of(value) in _PACKAGES:
        return value
    if depth > _DEEPEST:
        raise _NoSnapshot
    return _of_function(value, depth + 1) if kind is FunctionType else _of_container(value, depth + 1)


def _of_function(function: FunctionType, depth: int) -> FunctionSnapshot:
    code = function.__code__
    facts = facts_of(code)
    scope = function.__globals__
    # A subclass of dict may make up its entries as they are read.
    if facts.reaches_outside or facts.catches or function.__dict__ or type(scope) is not dict:
        raise _NoSnapshot
    read = []
    for name in facts.globals_read:
        if name in scope:
            value = scope[name]
            read.append((name, value if value is np else _snapshot(value, depth)))  # NumPy is by far the commonest
    return FunctionSnapshot(
        code,
        function.__name__,
        tuple(read),
        _of_each(function.__defaults__, depth) if function.__defaults__ else (),
        _of_each(function.__kwdefaults__.items(), depth) if function.__kwdefaults__ else (),
        _of_each(map(contents_of, function.__closure__), depth) if function.__closure__ else (),
    )


def _of_container(value: Any, depth: int) -> Hashable:
    """Return the snapshot of a tuple, of an array of numbers, or of what wraps a function."""
    kind = type(value)
    if kind is tuple:
        return "tuple", _of_each(value, depth)
    if kind is np.ndarray and not value.dtype.hasobject and value.size <= _LARGEST_ARRAY:
        return "array", value.dtype, value.shape, value.tobytes()
    if kind is partial:
        return "partial", _of_each([value.func, value.args, *value.keywords.items()], depth)
    if kind is Adapter:
        names = tuple(argument.name for argument in value.arguments)
        defaults = tuple(argument.default for argument in value.arguments if argument.default is not argument.empty)
        return "adapter", names, value.packed, value.by_name, _of_each([value.func, defaults], depth)
    raise _NoSnapshot


def _of_each(values: Any, depth: int) -> tuple[Hashable, ...]:
    return tuple([_snapshot(value, depth) for value in values])


def _is_timeless(snapshot: Any) -> bool:
    """Return whether everything in the snapshot gives the same answer every time."""
    if isinstance(snapshot, FunctionSnapshot):
        attributes = facts_of(snapshot.code).attributes_read
        if not (attributes <= _TIMELESS_ATTRIBUTES and _builtins_read(snapshot) <= _TIMELESS_BUILTINS):
            return False
    if isinstance(snapshot, tuple):
        return all(map(_is_timeless, snapshot))
    if isinstance(snapshot, ModuleType):
        return snapshot.__name__ in _TIMELESS_MODULES
    if isinstance(snapshot, (np.ufunc, *_LIBRARY_FUNCTIONS)):
        name = snapshot.__name__
        namesakes = [getattr(sys.modules.get(module), name, None) for module in _TIMELESS_MODULES]
        return name in _TIMELESS_ATTRIBUTES and snapshot in namesakes
    return True


def _builtins_read(snapshot: FunctionSnapshot) -> frozenset[str]:
    return facts_of(snapshot.code).globals_read.difference(name for name, _ in snapshot.globals)


def _is_formula(snapshot: Hashable) -> bool:
    """Return whether a timeless function means just what the same text would as a formula.

    It does if it is one run of arithmetic and NumPy's elementary functions: with no branch, no mask, nothing changed in
    place, and no number from outside.
    """
    if not isinstance(snapshot, FunctionSnapshot) or snapshot.outer_variables or snapshot.keyword_defaults:
        return False
    if not all(isinstance(default, tuple) and default[0] in (float, int) for default in snapshot.defaults):
        return False
    libraries = [value for _, value in snapshot.globals if value is not np]
    if not all(isinstance(value, np.ufunc) and value.__name__ in _IN_FORMULAS for value in libraries):
        return False
    facts = facts_of(snapshot.code)
    # A graph drops whatever is multiplied by 0, even where that would be NaN.
    is_exact = facts.is_straight and not facts.has_zero
    return is_exact and facts.attributes_read | _builtins_read(snapshot) <= _IN_FORMULAS


class Memory:
    """A memory holds what tracing has found for one snapshot. It stays empty unless the function ``is_timeless``.

    ``graphs`` are keyed by the function's variables, and by whether it was offered their grid. For a function that
    ``is_formula``, ``models`` has the finished model for the names of the data's columns.
    """

    def __init__(self, snapshot: Hashable) -> None:
        self.snapshot = snapshot
        self.is_timeless = _is_timeless(snapshot)
        self.is_formula = self.is_timeless and _is_formula(snapshot)
        self.graphs: dict[tuple[tuple[str, ...], bool], Node] = {}
        self.models: dict[tuple[str, ...] | None, Model] = {}


memory_for = cached(MODELS)(Memory)


def memory_of(function: Any) -> Memory | None:
    """Return the memory of all functions with the snapshot that this one has now, or None if it has none."""
    snapshot = snapshot_of(function)
    return None if snapshot is None else memory_for(snapshot)


class ReadAsFormula:
    """This is a function that was read as a formula, with its snapshot from that time."""

    __slots__ = ("function", "snapshot")

    def __init__(self, function: Callable[..., Any], snapshot: Any) -> None:
        self.function = function
        self.snapshot: FunctionSnapshot = snapshot

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()  # a worker needs the graph alone, and a lambda could not travel

    def has_changed(self) -> bool:
        """Return whether the function now has other code, or reads other globals."""
        scope = self.function.__globals__
        for name, library in self.snapshot.globals:  # a part of a library is its own snapshot
            if scope.get(name) is not library:
                return True
        return self.function.__code__ != self.snapshot.code
