"""A Python function becomes its trace where that gives the function's own values, and an opaque call otherwise."""

from __future__ import annotations

import copy
import linecache
import os
from collections.abc import Callable, Sequence
from types import CodeType, FrameType
from typing import Any

import numpy as np

from keenfit.engine.derivatives.differences import opaque
from keenfit.engine.ir.graph import ZERO, Array, Node, as_array, make_unshared, symbol, walk
from keenfit.engine.ir.operation import Op, define
from keenfit.engine.ir.printing import Text
from keenfit.engine.math.complexes import Complex
from keenfit.engine.runtime.caches import MODELS, BoundedSet, cached
from keenfit.engine.targets import twin
from keenfit.engine.trace.vocabulary import Untraceable
from keenfit.errors import InputError
from keenfit.models.functions.called import Called
from keenfit.models.functions.signatures import Adapter
from keenfit.models.functions.snapshots import Memory

DIFFERS = "it gives other values on arrays than when it is traced"
_TOLERANCE = 1e-9  # relative; powers and special functions are worked out in another way than NumPy's
_NUDGE = 1e-13  # some hundred roundings of a parameter
# The data alone could all lie where a peak at the trial parameters is 0.
_ORDINARY = np.array([0.37, 0.83, 1.29, 2.11, -0.59])
_BETWEEN_VARIABLES = 1 / 7  # each variable is shifted by this much from the last, so that their differences are not 0
_MADE_UP_NUMBERS = 0.6, 0.9  # the least made-up value of a parameter, and the width of their range
_GOLDEN_RATIO = 0.618
_LIBRARIES = ("keenfit", "numpy", "scipy", "numba", "numba_stats", "astropy", "pint", "pandas")
_LONGEST_LINE = 100  # characters of the user's source that a finding quotes
_passed = BoundedSet()  # the code, graph and variables of the traces that have passed their first check


class Trace:
    """A trace is a function's graph, in symbols that are named after its arguments.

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


def trace_function(
    called: Called,
    memory: Memory | None,
    points: Callable[[str], Array] | None = None,
    columns: Sequence[str] = (),
) -> Node:
    """Return a call of the function, with its trace if that is sound.

    ``memory`` is ``memory_of`` the function. ``points`` gives a few values of each column, for a first check.
    """
    arrays, scalars = _symbols(called.variables, called.parameters)
    key = called.variables, called.grid is not None
    root = memory.graphs.get(key) if memory else None
    if root is None:
        try:
            root = graph_of(called)
            code = _code_behind(called.function)
            if (code, root, arrays) not in _passed:
                if any(node.op in (Op.SHAPE, Op.DENSITY) for node in walk([root])):
                    return root  # a function that builds an expression of shapes has no values of its own
                _check_first(Trace(called, root), [points(name) for name in columns] if points else [], memory)
            if code:
                _passed.add((code, root, arrays))
        except InputError:
            raise
        except Exception as error:
            return _call_of(called, _reason(error), arrays, scalars)
        if memory and memory.is_timeless and not called.has_read_grid:
            memory.graphs[key] = root
    return make_unshared(Op.CALL, (root, *arrays, *scalars), Trace(called, root))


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

    cause = str(error) if isinstance(error, Untraceable) else f"tracing it raised {type(error).__name__}: {error}"
    own = [(frame, number) for frame, number in traceback.walk_tb(error.__traceback__) if _is_users(frame)]
    if not own:
        return cause
    frame, number = own[-1]
    path = frame.f_code.co_filename
    located = f"{cause.rstrip('.')}, in line {number} of {os.path.basename(path)}"
    text = linecache.getline(path, number).strip()
    return f"{located}: {text[:_LONGEST_LINE]}" if text else located


def _is_users(frame: FrameType) -> bool:
    from keenfit.models.functions.surroundings import INSTALLED

    package = str(frame.f_globals.get("__name__")).partition(".")[0]
    return package not in _LIBRARIES and not frame.f_code.co_filename.startswith(INSTALLED)


def _check_first(trace: Trace, from_data: Sequence[Array], memory: Memory | None) -> None:
    """Raise Untraceable for a trace that is wrong already at made-up values.

    This only spares a fit with a wrong trace. What decides is the check at the minimum.
    """
    from keenfit.models.functions.standins import remembers

    called = trace.function
    # A function without a snapshot has somewhere to keep what it works out from the made-up values.
    if memory is None and remembers(called, *_symbols(called.variables, called.parameters)):
        raise Untraceable("it keeps values from one call for the next")
    if trace.is_plainly_wrong(_made_up_points(called, from_data), _made_up_numbers(called)):
        raise Untraceable(DIFFERS)


def _made_up_points(called: Called, from_data: Sequence[Array]) -> list[Array]:
    """Return ordinary values for each variable, followed by a few of the data's if there are any."""
    own = [_ORDINARY + k * _BETWEEN_VARIABLES for k in range(len(called.variables))]
    return [np.append(values, from_data[k]) for k, values in enumerate(own)] if from_data else own


def _made_up_numbers(called: Called) -> list[float]:
    """Return each parameter's default; or else a number near 1, spread by the golden ratio so that no two are alike."""
    low, width = _MADE_UP_NUMBERS
    return [called.hints.get(name) or low + width * (k * _GOLDEN_RATIO % 1) for k, name in enumerate(called.parameters)]


@cached(MODELS)
def _symbols(variables: tuple[str, ...], parameters: tuple[str, ...]) -> tuple[tuple[Node, ...], tuple[Node, ...]]:
    return tuple(map(symbol, variables)), tuple(map(symbol, parameters))


def graph_of(function: Called) -> Node:
    """Return the function's graph, from a call of its copy on tracers. This is the only way that one is traced."""
    from keenfit.models.functions.standins import rehearse

    root, function.has_read_grid = rehearse(function, *_symbols(function.variables, function.parameters))
    return _real(root)


def _real(root: Node | Complex) -> Node:
    if isinstance(root, Complex) and root.imag is not ZERO:
        raise Untraceable("it returns complex numbers")
    return root.real if isinstance(root, Complex) else root
