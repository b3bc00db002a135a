"""A function that cannot be traced is opaque: its values come from calling it, and its derivatives from differences."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from keenfit.engine.derivatives.forward import Derivatives
from keenfit.engine.derivatives.steps import Probe, Slopes, StepTuner, norm
from keenfit.engine.ir.graph import ZERO, Array, Node, as_array, make, sum_of
from keenfit.engine.ir.operation import Op, define

Jets = dict[tuple[int, ...], Array]  # a value and its derivatives, keyed by the arguments that they are taken by


class OpaqueCall(NamedTuple):
    """This is the payload of an opaque node, whose first ``variables`` arguments are arrays.

    ``taken`` lists the other arguments by which the function is differentiated.
    """

    function: Any  # or its slot, in a numbered model
    variables: int
    taken: tuple[int, ...] = ()


def opaque(function: Any, variables: Sequence[Node], arguments: Sequence[Node]) -> Node:
    """Return a call of ``function``, or of the function in that slot, on arrays and then on numbers."""
    return make(Op.OPAQUE, (*variables, *arguments), OpaqueCall(function, len(variables)))


def share_call(a: Node, b: Node) -> bool:
    """Return whether two nodes call one function with the same numbers, so that one call can serve both."""
    count = a.payload.variables
    return bool(a.payload.function == b.payload.function and a.args[count:] == b.args[count:])


def _differentiate(d: Derivatives, node: Node, *slopes: Node) -> Node:
    def by(k: int) -> Node:
        taken = tuple(sorted((*node.payload.taken, k - node.payload.variables)))
        return make(Op.OPAQUE, node.args, node.payload._replace(taken=taken))

    return sum_of(d.times(by(k), slope) for k, slope in enumerate(slopes) if slope is not ZERO)


def _answer(calls: Sequence[Node], args: Sequence[Node], frame: Any, *values: Any) -> Any:
    return frame.functions[calls[0].payload.function].answer(calls, dict(zip(args, values, strict=True)))


# Its value is that of several nodes at once. It has no code: a kernel is fed its values as a column.
define(Op.OPAQUE, arity=None, payload=OpaqueCall, value=_answer, derivative=_differentiate)


class Opaque:
    """This serves one opaque function during one fit. It tunes its steps, so that no unit matters, and keeps them.

    With ``rough`` it takes forward differences and calls the second derivatives 0: enough to approach a minimum, at a
    quarter of the calls.
    """

    def __init__(self, function: Callable[..., Array], limits: tuple[Array, Array] | None = None, rough: bool = False):
        self._function = function
        self._limits = limits
        self.rough = rough
        self._tuner = StepTuner()

    def answer(self, calls: Sequence[Node], values: Mapping[Node, Any]) -> dict[Node, Array]:
        """Return the values of nodes that share one call, given the values of their arguments."""
        count = calls[0].payload.variables
        arguments = calls[0].args[count:]
        variables, stretches = _end_to_end([call.args[:count] for call in calls], values)
        numbers = [as_array(values[arg]).item() for arg in arguments]
        limits = [self._limits_of(arg) for arg in arguments]
        jets = self._jets(variables, numbers, limits, {call.payload.taken for call in calls})
        answers = {}
        for call in calls:
            stretch = stretches[call.args[:count]]
            answers[call] = jets[call.payload.taken][stretch.span].reshape(stretch.shape)
        return answers

    def _limits_of(self, argument: Node) -> tuple[float, float]:
        if self._limits is None or argument.op is not Op.PARAMETER:
            return -np.inf, np.inf
        lower, upper = self._limits
        return float(lower[argument.index]), float(upper[argument.index])

    def _jets(
        self,
        variables: list[Array],
        numbers: list[float],
        limits: list[tuple[float, float]],
        wanted: set[tuple[int, ...]],
    ) -> Jets:
        """Return the function's value and the wanted derivatives. Those that cannot be found are 0."""
        centre = self._function(*variables, *numbers)
        jets: Jets = dict.fromkeys(wanted, np.zeros(len(centre)))
        jets[()] = centre
        if not np.isfinite(norm(centre)):
            return jets

        def rise(shifts: Mapping[int, float]) -> Array:
            shifted = [value + shifts.get(k, 0.0) for k, value in enumerate(numbers)]
            return self._function(*variables, *shifted) - centre

        movable = {k for k, (low, high) in enumerate(limits) if low < high}
        slopes: dict[int, Slopes] = {}
        for k in sorted(movable.intersection(chain(*wanted))):
            slopes[k] = self._tuner.slopes(k, numbers[k], limits[k], centre, rise, self.rough)
            jets[k,] = slopes[k].first
            jets[k, k] = slopes[k].second
        pairs = [] if self.rough else [taken for taken in wanted if len(taken) == 2]
        for i, j in pairs:
            if i != j and i in slopes and j in slopes:
                jets[i, j] = _mixed_derivative(i, slopes[i].probes, j, slopes[j].probes, rise)
        return jets


class _Stretch(NamedTuple):
    """A stretch is where one set of points lies among all that a call is given. They had this ``shape``."""

    span: slice
    shape: tuple[int, ...]


def _end_to_end(
    sets: list[tuple[Node, ...]], values: Mapping[Node, Any]
) -> tuple[list[Array], dict[tuple[Node, ...], _Stretch]]:
    """Return one flat array for each variable, which holds all the sets of points; and the stretch of each set."""
    stretches = {}
    flat = []
    begin = 0
    for nodes in dict.fromkeys(sets):
        arrays = np.broadcast_arrays(*[values[node] for node in nodes])
        end = begin + arrays[0].size
        stretches[nodes] = _Stretch(slice(begin, end), arrays[0].shape)
        flat.append([array.ravel() for array in arrays])
        begin = end
    return [np.concatenate(pieces) for pieces in zip(*flat, strict=True)], stretches


def _mixed_derivative(
    i: int, along_i: Sequence[Probe], j: int, along_j: Sequence[Probe], rise: Callable[[Mapping[int, float]], Array]
) -> Any:
    """Return the second derivative by two arguments, from the corners that their probes span."""
    are_centred = all(first.offset * second.offset < 0 for first, second in (along_i, along_j))
    corners = 2 if are_centred else 1  # the first-order errors of opposite corners cancel
    return sum(
        (rise({i: a.offset, j: b.offset}) - a.rise - b.rise) / (corners * a.offset * b.offset)
        for a, b in zip(along_i[:corners], along_j, strict=False)
    )
