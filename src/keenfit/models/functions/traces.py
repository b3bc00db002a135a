"""Python functions as graphs: traced where the trace gives the function's own values, and called where it does not."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from keenfit.engine.derivatives.differences import opaque
from keenfit.engine.ir.graph import Array, Node, make, symbol, walk
from keenfit.engine.ir.operation import Op, define
from keenfit.engine.ir.printing import Text
from keenfit.engine.targets import twin
from keenfit.engine.trace.tracing import traced_call
from keenfit.engine.trace.vocabulary import Untraceable
from keenfit.errors import InputError
from keenfit.models.functions.bindings import Bindings
from keenfit.models.functions.called import Called

DIFFERS = "it gives other values on arrays than when it is traced"
_TOLERANCE = 1e-9  # relative; powers and special functions are worked out in another way than NumPy's
_NUDGE = 1e-13  # some hundred roundings of a parameter
# The data alone could all lie where a peak at the trial parameters is 0.
_ORDINARY = np.array([0.37, 0.83, 1.29, 2.11, -0.59])


class Trace:
    """A function's graph in symbols named after its arguments. It is the payload of a "call" node, whose arguments are
    that graph and then what the function is called with."""

    def __init__(self, function: Called, root: Node) -> None:
        self.function, self.root = function, root

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()  # a worker needs the graph alone, and a lambda could not travel

    @np.errstate(all="ignore")
    def agrees(self, points: Sequence[Array], numbers: Sequence[float]) -> bool:
        """Whether the graph has the function's values, wherever the function has any."""
        if (direct := self.function.attempt(*points, *numbers)) is None:
            return False
        recorded, defined = self._at(points, numbers), np.isfinite(direct)
        gap, allowed = abs(direct - recorded), _TOLERANCE * abs(direct)
        if (gap <= allowed)[defined].all():
            return True
        # Where terms cancel, both are only as good as the last bits of the arguments allow.
        for k in range(len(numbers)):
            nudged = [value * (1 + _NUDGE * (j == k)) for j, value in enumerate(numbers)]
            allowed += np.nan_to_num(abs(self._at(points, nudged) - recorded))
        return bool((gap <= allowed + _NUDGE * abs(direct[defined]).max())[defined].all())

    def _at(self, points: Sequence[Array], numbers: Sequence[float]) -> Array:
        names = (*self.function.variables, *self.function.parameters)
        return twin.evaluate([self.root], (), dict(zip(names, (*points, *numbers), strict=True)))[0]

    def is_stale(self) -> bool:
        """Whether the function now has another graph, as it has once a global that it reads is changed."""
        try:
            return _graph_of(self.function) is not self.root
        except Exception:
            return True

    def abandoned(self, arguments: Sequence[Node]) -> Node:
        """A call of the function itself, in place of the graph."""
        self.function.reason, count = DIFFERS, len(self.function.variables)
        return opaque(self.function, arguments[:count], arguments[count:])


define(Op.CALL, arity=None, payload=Trace, text=lambda node, args: Text(args[0].words))


class FunctionGraph(NamedTuple):
    root: Node
    parameters: list[str]
    hints: dict[str, float]


def trace_function(
    function: Callable[..., Any], variables: Sequence[str], points: Sequence[Array] = ()
) -> FunctionGraph:
    """``points`` are a few values of each variable, for a first check of the trace."""
    called = Called(function, variables)
    leaves = [symbol(name) for name in (*variables, *called.parameters)]
    try:
        root = _graph_of(called)
        # One that builds an expression of shapes has no values of its own.
        if not any(node.op in (Op.SHAPE, Op.DENSITY) for node in walk([root])):
            trace = Trace(called, root)
            xs = [np.append(_ORDINARY + k / 7, points[k] if points else ()) for k in range(len(variables))]
            numbers = [
                called.hints.get(name) or 0.6 + 0.9 * (k * 0.618 % 1) for k, name in enumerate(called.parameters)
            ]
            if not trace.agrees(xs, numbers):
                raise Untraceable(DIFFERS)
            root = make(Op.CALL, (root, *leaves), trace)
    except InputError:
        raise
    except Exception as error:
        called.reason = (
            str(error) if isinstance(error, Untraceable) else f"tracing it raised {type(error).__name__}: {error}"
        )
        called.bindings = Bindings(function)
        root = opaque(called, leaves[: len(variables)], leaves[len(variables) :])
    hints = {name: called.hints[name] for name in called.parameters if name in called.hints}
    return FunctionGraph(root, called.parameters, hints)


def _graph_of(function: Called) -> Node:
    return traced_call(function.direct, [*map(symbol, function.variables)], [*map(symbol, function.parameters)])
