"""Python functions as graphs: traced where the trace gives the function's own values, and called where it does not."""

from __future__ import annotations

import linecache
import os
from collections.abc import Callable, Sequence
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
from keenfit.models.functions.bindings import Bindings
from keenfit.models.functions.called import Called, arguments_of, plain_code
from keenfit.models.functions.closed import Closed, close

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
    """A function's graph in symbols named after its arguments. It is the payload of a CALL node, whose arguments are
    that graph and then what the function is called with."""

    def __init__(self, function: Called, root: Node) -> None:
        self.function, self.root = function, root

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()  # a worker needs the graph alone, and a lambda could not travel

    @np.errstate(all="ignore")
    def agrees(self, points: Sequence[Array], numbers: Sequence[float], everywhere: bool = True) -> bool:
        """Whether the graph has the function's values, wherever the function has any; or else wherever both do."""
        points = self.function.grid if self.function.has_read_grid and self.function.grid else points
        if (direct := self.function.attempt(*points, *numbers)) is None:
            return not everywhere
        if (recorded := self._at(points, numbers)).tobytes() == direct.tobytes():
            return True
        gap, allowed, defined = abs(direct - recorded), _TOLERANCE * abs(direct), np.isfinite(direct)
        if not everywhere and np.isfinite(recorded).any():
            defined &= ~np.isnan(recorded)
        if (gap <= allowed)[defined].all():
            return True
        # Where terms cancel, both are only as good as the last bits of the arguments allow.
        for k in range(len(numbers)):
            nudged = [value * (1 + _NUDGE * (j == k)) for j, value in enumerate(numbers)]
            allowed += np.nan_to_num(abs(self._at(points, nudged) - recorded))
        return bool((gap <= allowed + _NUDGE * abs(direct[defined]).max())[defined].all())

    def _at(self, points: Sequence[Array], numbers: Sequence[float]) -> Array:
        arrays, scalars = _symbols(self.function.variables, self.function.parameters)
        program = twin.program_of((self.root,), arrays + scalars)
        known = [*map(as_array, points), *map(np.float64, numbers)]
        return as_array(program.run(twin.Frame(program.axes, (), {}, ()), known)[0])

    def is_stale(self) -> bool:
        """Whether the function now has another graph, as it has once a global that it reads is changed."""
        try:
            return _graph_of(self.function) is not self.root
        except Exception:
            return True

    def abandon(self, arguments: Sequence[Node]) -> Node:
        """A call of the function itself, in place of the graph."""
        self.function.reason, count = DIFFERS, len(self.function.variables)
        return opaque(self.function, arguments[:count], arguments[count:])


define(Op.CALL, arity=None, payload=Trace, text=lambda node, args: Text(args[0].words))


def trace_function(called: Called, points: Callable[[str], Array] | None = None, columns: Sequence[str] = ()) -> Node:
    """A call of the function, with its trace if that is sound.

    ``points`` gives a few values of each variable's column, for a first check of the trace.
    """
    arrays, scalars = _symbols(called.variables, called.parameters)
    try:
        closed = close(called.function)
        root = _graph_of_closed(closed, called.variables) if closed else None
        trace = Trace(called, _graph_of(called) if root is None else root)
        key = plain_code(called.function), trace.root, arrays
        if key not in _passed:
            if any(node.op in (Op.SHAPE, Op.DENSITY) for node in walk([trace.root])):
                return trace.root  # one that builds an expression of shapes has no values of its own
            _check_first(trace, [points(name) for name in columns] if points else [])
            if key[0]:
                _passed.add(key)
        return make_unshared(Op.CALL, (trace.root, *arrays, *scalars), trace)
    except InputError:
        raise
    except Exception as error:
        called.reason, called.has_read_grid = _reason(error), False
        called.bindings = Bindings(called.function)
        return opaque(called, arrays, scalars)


def _reason(error: Exception) -> str:
    """With the last line of the user's own that was reached."""
    import sysconfig
    import traceback

    cause = str(error) if isinstance(error, Untraceable) else f"tracing it raised {type(error).__name__}: {error}"
    installed = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
    own = [
        (frame.f_code.co_filename, number)
        for frame, number in traceback.walk_tb(error.__traceback__)
        if str(frame.f_globals.get("__name__")).partition(".")[0] not in _LIBRARIES
        and not frame.f_code.co_filename.startswith(installed)
    ]
    if not own:
        return cause
    (path, number), text = own[-1], linecache.getline(*own[-1]).strip()
    return f"{cause.rstrip('.')}, in line {number} of {os.path.basename(path)}" + f": {text[:_LONGEST_LINE]}" * bool(
        text
    )


def _check_first(trace: Trace, points: Sequence[Array]) -> None:
    """It spares a fit with a wrong trace. What decides is the check at the minimum, which is never skipped."""
    called = trace.function
    xs = [np.append(_ORDINARY + k / 7, points[k] if points else ()) for k in range(len(called.variables))]
    numbers = [called.hints.get(name) or 0.6 + 0.9 * (k * 0.618 % 1) for k, name in enumerate(called.parameters)]
    if not trace.agrees(xs, numbers, everywhere=False):
        raise Untraceable(DIFFERS)


@cached(MODELS)
def _symbols(variables: tuple[str, ...], parameters: tuple[str, ...]) -> tuple[tuple[Node, ...], tuple[Node, ...]]:
    return tuple(map(symbol, variables)), tuple(map(symbol, parameters))


def _graph_of(function: Called) -> Node:
    """By a plain call on tracers if that will do, and else by a call of a copy with stand-ins."""
    symbols, code = _symbols(function.variables, function.parameters), plain_code(function.function)
    if code not in _needs_stand_ins:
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
    """None if it needs more than it holds, such as the grid."""
    function = closed.function()
    try:
        return _graph_of(Called(function, arguments_of(function), variables))
    except Untraceable:
        return None
