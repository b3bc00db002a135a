"""Python functions as graphs: traced where the trace gives the function's own values, and called where it does not."""

from __future__ import annotations

import copy
import linecache
import os
from collections.abc import Callable, Sequence
from types import CodeType
from typing import Any

import numpy as np

from keenfit.engine.derivatives.differences import opaque
from keenfit.engine.ir.graph import ZERO, Array, Node, as_array, make_unshared, symbol, walk
from keenfit.engine.ir.operation import Op, define
from keenfit.engine.ir.printing import Text
from keenfit.engine.math.complexes import Complex
from keenfit.engine.runtime.caches import MODELS, BoundedSet, cached
from keenfit.engine.targets import twin
from keenfit.engine.trace.tracing import traced_call
from keenfit.engine.trace.vocabulary import Untraceable
from keenfit.errors import InputError
from keenfit.models.functions.called import Called, arguments_of, plain_code
from keenfit.models.functions.closed import Closed, close
from keenfit.models.functions.reach import is_self_contained
from keenfit.models.functions.signatures import Adapter

DIFFERS = "it gives other values on arrays than when it is traced"
_TOLERANCE = 1e-9  # relative; powers and special functions are worked out in another way than NumPy's
_NUDGE = 1e-13  # some hundred roundings of a parameter
# The data alone could all lie where a peak at the trial parameters is 0.
_ORDINARY = np.array([0.37, 0.83, 1.29, 2.11, -0.59])
_LIBRARIES = ("keenfit", "numpy", "scipy", "numba", "numba_stats", "astropy", "pint", "pandas")
_LONGEST_LINE = 100
_needs_stand_ins = BoundedSet()  # the code of functions; it only spares a try
_passed = BoundedSet()  # the code, graph and variables of the traces that have passed their first check


class Trace:
    """A function's graph, in symbols that are named after its arguments.

    It is the payload of a CALL node, whose arguments are that graph and then what the function is called with.
    """

    def __init__(self, function: Called, root: Node) -> None:
        self.function = function
        self.root = root

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()  # a worker needs the graph alone, and a lambda could not travel

    @np.errstate(all="ignore")
    def agrees(self, points: Sequence[Array], numbers: Sequence[float]) -> bool:
        """Return whether the graph has the function's values at these points, its NaNs and infinities included."""
        points = self._comparable(points)
        direct = self.function.attempt(*points, *numbers)
        if direct is not None:
            return self._gives(direct, points, numbers)
        # A function that raises at one point has no answer for any, where the graph has NaN for that point alone.
        has_value = np.broadcast_to(np.isfinite(self._at(points, numbers)), len(points[0]))
        if has_value.all():
            return False
        if self.function.has_read_grid or not has_value.any():
            return True
        return self.agrees([x[has_value] for x in points], numbers)

    @np.errstate(all="ignore")
    def is_plainly_wrong(self, points: Sequence[Array], numbers: Sequence[float]) -> bool:
        """Return whether the graph differs from the function at made-up values, where both have a value there."""
        points = self._comparable(points)
        direct = self.function.attempt(*points, *numbers)
        if direct is None:
            return False
        compared = np.isfinite(direct)
        has_value = np.isfinite(self._at(points, numbers))
        if has_value.any():
            compared &= has_value
        return not self._gives(direct, points, numbers, compared)

    def _comparable(self, points: Sequence[Array]) -> Sequence[Array]:
        """Return the points to call the function on: all of the data, if the graph has taken numbers from it."""
        return self.function.grid if self.function.has_read_grid and self.function.grid else points

    def _gives(self, direct: Array, points: Sequence[Array], numbers: Sequence[float], compared: Any = True) -> bool:
        """Return whether the graph gives these values, at the points that are ``compared``."""
        recorded = self._at(points, numbers)
        if recorded.tobytes() == direct.tobytes():
            return True
        is_finite = np.isfinite(direct)
        is_identical = (direct == recorded) | (np.isnan(direct) & np.isnan(recorded))
        gap = np.where(is_identical | np.logical_not(compared), 0, abs(direct - recorded))
        allowed = np.where(is_finite, _TOLERANCE * abs(direct), 0)
        if (gap <= allowed).all():
            return True
        # Where terms cancel, both are only as good as the last bits of the arguments allow.
        for k in range(len(numbers)):
            nudged = [value * (1 + _NUDGE) if j == k else value for j, value in enumerate(numbers)]
            allowed += np.nan_to_num(abs(self._at(points, nudged) - recorded), posinf=0)
        allowed += _NUDGE * abs(direct).max(where=is_finite, initial=0)
        return bool((gap <= allowed).all())

    def _at(self, points: Sequence[Array], numbers: Sequence[float]) -> Array:
        arrays, scalars = _symbols(self.function.variables, self.function.parameters)
        program = twin.program_of((self.root,), arrays + scalars)
        known = [*map(as_array, points), *map(np.float64, numbers)]
        return as_array(program.run(twin.Frame(program.axes, (), {}, ()), known)[0])

    def is_stale(self) -> bool:
        """Return whether the function now has another graph, as it has once a global that it reads is changed."""
        try:
            return graph_of(copy.copy(self.function)) is not self.root
        except Exception:
            return True

    def abandon(self, arguments: Sequence[Node]) -> Node:
        """Return a call of the function itself, in place of the graph."""
        count = len(self.function.variables)
        return _call_of(copy.copy(self.function), DIFFERS, arguments[:count], arguments[count:])


define(Op.CALL, arity=None, payload=Trace, text=lambda node, args: Text(args[0].words))


def trace_function(called: Called, points: Callable[[str], Array] | None = None, columns: Sequence[str] = ()) -> Node:
    """Return a call of the function, with its trace if that is sound.

    ``points`` gives a few values of each variable's column, for a first check of the trace.
    """
    arrays, scalars = _symbols(called.variables, called.parameters)
    try:
        closed = close(called.function)
        root = _graph_of_closed(closed, called.variables) if closed else None
        trace = Trace(called, graph_of(called) if root is None else root)
        code = _code_behind(called.function)
        if (code, trace.root, arrays) not in _passed:
            if any(node.op in (Op.SHAPE, Op.DENSITY) for node in walk([trace.root])):
                return trace.root  # one that builds an expression of shapes has no values of its own
            _check_first(trace, [points(name) for name in columns] if points else [])
            if code:
                _passed.add((code, trace.root, arrays))
        return make_unshared(Op.CALL, (trace.root, *arrays, *scalars), trace)
    except InputError:
        raise
    except Exception as error:
        return _call_of(called, _reason(error), arrays, scalars)


def _code_behind(function: Any) -> CodeType | None:
    """Return the code that a function, a method or a callable object runs first."""
    if isinstance(function, Adapter):
        return _code_behind(function.func)
    code = getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None)
    return code if isinstance(code, CodeType) else None


def _call_of(function: Called, reason: str, arrays: Sequence[Node], scalars: Sequence[Node]) -> Node:
    """Return the node that calls the function as it is."""
    from keenfit.models.functions.surroundings import Surroundings

    function.reason = reason
    function.has_read_grid = False
    function.surroundings = Surroundings(function.function)
    return opaque(function, arrays, scalars)


def _reason(error: Exception) -> str:
    """Return why a trace stopped, with the last line of the user's own that it reached."""
    import traceback

    from keenfit.models.functions.surroundings import INSTALLED

    cause = str(error) if isinstance(error, Untraceable) else f"tracing it raised {type(error).__name__}: {error}"
    own = [
        (frame.f_code.co_filename, number)
        for frame, number in traceback.walk_tb(error.__traceback__)
        if str(frame.f_globals.get("__name__")).partition(".")[0] not in _LIBRARIES
        and not frame.f_code.co_filename.startswith(INSTALLED)
    ]
    if not own:
        return cause
    path, number = own[-1]
    located = f"{cause.rstrip('.')}, in line {number} of {os.path.basename(path)}"
    text = linecache.getline(path, number).strip()
    return f"{located}: {text[:_LONGEST_LINE]}" if text else located


def _check_first(trace: Trace, points: Sequence[Array]) -> None:
    """Raise Untraceable for a trace that is wrong already at made-up values.

    This only spares a fit with a wrong trace. What decides is the check at the minimum, which is never skipped.
    """
    called = trace.function
    if not is_self_contained(called.function):
        from keenfit.models.functions.standins import remembers

        # Such a function would go on using what it worked out from the made-up values.
        if remembers(called, *_symbols(called.variables, called.parameters)):
            raise Untraceable("it keeps values from one call for the next")
    xs = [np.append(_ORDINARY + k / 7, points[k] if points else ()) for k in range(len(called.variables))]
    numbers = [called.hints.get(name) or 0.6 + 0.9 * (k * 0.618 % 1) for k, name in enumerate(called.parameters)]
    if trace.is_plainly_wrong(xs, numbers):
        raise Untraceable(DIFFERS)


@cached(MODELS)
def _symbols(variables: tuple[str, ...], parameters: tuple[str, ...]) -> tuple[tuple[Node, ...], tuple[Node, ...]]:
    return tuple(map(symbol, variables)), tuple(map(symbol, parameters))


def graph_of(function: Called) -> Node:
    """Return the function's graph: by a plain call on tracers if that is safe and will do, and else from a copy."""
    symbols = _symbols(function.variables, function.parameters)
    code = plain_code(function.function)
    if code not in _needs_stand_ins and is_self_contained(function.function):
        try:
            return _real(traced_call(function.direct, *symbols))
        except InputError:
            raise
        except Exception:  # the second try will name the cause, if it stays
            pass
    from keenfit.models.functions.standins import rehearse

    root, function.has_read_grid = rehearse(function, *symbols, function.grid)
    if code:
        _needs_stand_ins.add(code)
    return _real(root)


def _real(root: Node | Complex) -> Node:
    if isinstance(root, Complex) and root.imag is not ZERO:
        raise Untraceable("it returns complex numbers")
    return root.real if isinstance(root, Complex) else root


@cached(MODELS)
def _graph_of_closed(closed: Closed, variables: tuple[str, ...]) -> Node | None:
    """Return the graph of a closed function, or None if it needs more than it holds, such as the grid."""
    function = closed.function()
    try:
        return graph_of(Called(function, arguments_of(function), variables))
    except Untraceable:
        return None
