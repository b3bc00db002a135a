"""Functions that cannot be traced: their values by calling them, their derivatives by differences."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from keenfit.engine.derivatives.forward import Derivatives
from keenfit.engine.ir.graph import ZERO, Array, Node, as_array, make, sum_of
from keenfit.engine.ir.operation import Op, define

_CHANGE = 1e-4  # the relative change of the function that one step aims at
_BEND = 2e-3  # the most that the second difference may be of the first
_ROUNDING = 1e-9  # below this relative change, rounding shows in differences
_EPSILON = 2e-16  # the rounding of a double
_COARSEST = 1e-3  # the most rounding that a function is taken to have
_ABOVE_NOISE = 1e3  # roundings: the least change whose size can be trusted
_ATTEMPTS = 12  # to tune a step; each may change it by three or four orders of magnitude
_LEAP, _SHRINKAGE = 1e7, 1e6  # a step is tuned anew after a move of so many steps, or to a value so much smaller
_EXAMINED = 1024  # values, for their rounding


class OpaqueCall(NamedTuple):
    """The first ``variables`` arguments are arrays. ``taken`` lists the numbers by which it is differentiated."""

    function: Any  # or its slot, in a numbered model
    variables: int
    taken: tuple[int, ...] = ()


def opaque(function: Any, variables: Sequence[Node], arguments: Sequence[Node]) -> Node:
    """A call of ``function`` (or of the function in that slot) on arrays and then on numbers."""
    return make(Op.OPAQUE, (*variables, *arguments), OpaqueCall(function, len(variables)))


def share_call(a: Node, b: Node) -> bool:
    """Whether they call one function with the same numbers, so that one call can serve both."""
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


def stencil(value: float, step: float, low: float, high: float) -> tuple[float, float]:
    """Two exactly representable offsets from ``value`` that stay within the limits, centred where there is room."""
    step = min(max(step, 4 * float(np.spacing(abs(value)))), (high - low) / 4)
    if value - step > low and value + step < high:
        offsets = step, -step
    else:
        offsets = (step, 2 * step) if high - value > value - low else (-step, -2 * step)
    return (value + offsets[0]) - value, (value + offsets[1]) - value


def parabola(a: float, rise_a: Any, b: float, rise_b: Any) -> tuple[Any, Any]:
    """The first and second derivative at 0 of the parabola that rises by these amounts at the offsets a and b."""
    slope_a = rise_a / a
    second = (slope_a - rise_b / b) * (2 / (a - b))
    return slope_a - second * (a / 2), second


class Opaque:
    """One function during one fit. It tunes its steps to the function, so that no unit matters, and keeps them.

    With ``rough`` it takes forward differences and calls the second derivatives 0: enough to approach a minimum, at a
    quarter of the calls.
    """

    def __init__(self, function: Callable[..., Array], limits: tuple[Array, Array] | None = None, rough: bool = False):
        self._function, self._limits, self.rough = function, limits, rough
        self._epsilon: float | None = None  # the relative rounding of its values, once a step has shown it
        self._steps: dict[int, tuple[float, float]] = {}  # each with the value that it was tuned at

    def answer(self, calls: Sequence[Node], values: Mapping[Node, Any]) -> dict[Node, Array]:
        """The values of nodes that share one call."""
        node, count = calls[0], calls[0].payload.variables
        places = {call.args[:count]: np.broadcast_arrays(*[values[arg] for arg in call.args[:count]]) for call in calls}
        variables = [np.concatenate([place[k].ravel() for place in places.values()]) for k in range(count)]
        numbers = [as_array(values[arg]).item() for arg in node.args[count:]]
        limits = [self._limits_of(arg) for arg in node.args[count:]]
        jets = self._jets(variables, numbers, limits, {call.payload.taken for call in calls})
        cuts, begin = {}, 0
        for key, place in places.items():
            cuts[key] = slice(begin, begin := begin + place[0].size), place[0].shape
        return {
            call: jets[call.payload.taken][cuts[call.args[:count]][0]].reshape(cuts[call.args[:count]][1])
            for call in calls
        }

    def _limits_of(self, argument: Node) -> tuple[float, float]:
        if self._limits is None or argument.op is not Op.PARAMETER:
            return -np.inf, np.inf
        return float(self._limits[0][argument.payload]), float(self._limits[1][argument.payload])

    def _jets(
        self,
        variables: list[Array],
        numbers: list[float],
        limits: list[tuple[float, float]],
        wanted: set[tuple[int, ...]],
    ) -> dict[tuple[int, ...], Array]:
        centre = self._function(*variables, *numbers)
        jets = dict.fromkeys(wanted, np.zeros(len(centre))) | {(): centre}
        size = _norm(centre)
        if not np.isfinite(size):
            return jets

        def rise(shifts: Mapping[int, float]) -> Array:
            return self._function(*variables, *[v + shifts.get(k, 0.0) for k, v in enumerate(numbers)]) - centre

        probes = {}
        for k in sorted({k for taken in wanted for k in taken if limits[k][0] < limits[k][1]}):
            probes[k], jets[k,], jets[k, k] = self._along(k, numbers[k], limits[k], centre, rise)
        for i, j in (taken for taken in wanted if len(taken) == 2 and not self.rough):
            if i != j and i in probes and j in probes:
                # Both corners where both steps are centred: their first-order errors cancel.
                corners = 2 if probes[i][0][0] * probes[i][1][0] < 0 and probes[j][0][0] * probes[j][1][0] < 0 else 1
                pairs = zip(probes[i][:corners], probes[j], strict=False)
                jets[i, j] = sum((rise({i: a, j: b}) - ra - rb) / (corners * a * b) for (a, ra), (b, rb) in pairs)  # type: ignore[assignment]
        return jets

    def _tuned_step(self, k: int, value: float) -> float | None:
        """None where a search has leapt to a value of quite another size."""
        step, before = self._steps.get(k, (0.0, np.inf))
        shrunk = 0 < _SHRINKAGE * abs(value) < abs(before) and abs(before) > 100 * step
        return step if abs(value - before) < _LEAP * step and not shrunk else None

    def _along(
        self,
        k: int,
        value: float,
        limits: tuple[float, float],
        centre: Array,
        rise: Callable[[Mapping[int, float]], Array],
    ) -> tuple[list[tuple[float, Array]], Array, Array]:
        tuned, size = self._tuned_step(k, value), _norm(centre)
        step, ceiling = tuned or _CHANGE * (abs(value) or 1.0), np.inf
        for attempt in range(_ATTEMPTS):
            a, b = stencil(value, step, *limits)
            rise_a = rise({k: a})
            change = _norm(rise_a) / size if size else _CHANGE * np.sign(_norm(rise_a))  # from 0, any change is exact
            if self._epsilon is None and size and len(np.unique(rise_a[:_EXAMINED])) > 2:
                self._epsilon = _rounding_of(centre, rise_a)
            epsilon = self._epsilon or _EPSILON
            wanted, rounding = max(_CHANGE, epsilon ** (1 / 3)), _ROUNDING * epsilon / _EPSILON
            if self.rough and not attempt and (rounding if tuned else wanted / 30) < change < 30 * wanted:
                return [], rise_a / a, np.zeros_like(rise_a)
            rise_b = rise({k: b})
            first, second = parabola(a, rise_a, b, rise_b)
            step, bend = abs(a), abs(a) * _norm(second) / (_norm(first) or np.inf)
            enough = min(_ABOVE_NOISE * epsilon, wanted / 30)
            if not np.isfinite(change + bend):
                better = ceiling = step / 100
            elif change == 0:
                better = step * 1e4 if attempt < (3 if value else 9) else step
            elif change < enough:
                better = step * min(1e3, 10 * enough / change if epsilon > _EPSILON else 1e3)
            else:
                # On a large offset rounding asks for a longer step than the bend would like; their errors then balance.
                bend, noise = max(bend, 1e-100), epsilon / change
                straight = max(0.2 * _BEND / bend, (noise / bend**2) ** (1 / 3), 1e-3)
                better = step * min(straight, wanted / change)
                ceiling = better if straight < 0.2 else ceiling
            if 0.2 < min(better, ceiling) / step < (20 if change > rounding else 3):
                if change >= enough:  # a step that found nothing would only mislead the next point
                    self._steps[k] = step, value
                break
            step = min(better, ceiling)
        return [(a, rise_a), (b, rise_b)], first, np.zeros_like(second) if self.rough else second


def _rounding_of(centre: Array, rise: Array) -> float:
    """More than a double's, if the function answers in single precision or to so many decimals."""
    values = np.append(centre[:_EXAMINED], (centre + rise)[:_EXAMINED])
    with np.errstate(all="ignore"):
        if np.allclose(values.astype(np.float32), values, 1e-15, 0):
            return float(np.finfo(np.float32).eps) / 2
        size = abs(values).mean()
        steps = (
            10.0**-k / 2
            for k in range(16)
            if 10.0**-k > 1e-11 * size and np.allclose(values.round(k), values, 1e-15, 0)
        )
        return next((float(min(step / size, _COARSEST)) for step in steps), _EPSILON)


def _norm(values: Array) -> float:
    return float(np.abs(values).sum())
