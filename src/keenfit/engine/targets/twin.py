"""The NumPy twin of the compiler. It needs no schedule: each axis is a dimension, and broadcasting does the loops."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from keenfit.engine.derivatives.differences import Opaque, share_call
from keenfit.engine.ir.graph import ARRAYS, DATA, Array, Node, as_array, walk
from keenfit.engine.ir.operation import OPERATIONS, Op
from keenfit.engine.runtime.caches import PARTS, cached


class Frame:
    """What one run of a program is given."""

    __slots__ = ("axes", "functions", "inputs", "lengths", "theta")

    def __init__(self, axes: Sequence[str], theta: Any, inputs: Mapping[str, Any], functions: Sequence[Opaque]) -> None:
        self.axes, self.theta, self.inputs, self.functions = axes, theta, inputs, functions
        self.lengths: dict[str, int] = {}

    def dimension(self, axis: str) -> int:
        return -1 - self.axes.index(axis)

    def along(self, axis: str, array: Any) -> Array:
        self.lengths[axis] = len(array)
        return as_array(array).reshape(-1, *[1] * self.axes.index(axis))


class Program(NamedTuple):
    """Straight-line code. A step is (function, the registers of its arguments, the register of its result).

    Register 0 holds the frame, and the known values follow it. ``registers`` starts with the constants in place.
    """

    steps: tuple[tuple[Callable[..., Any], tuple[int, ...], int], ...]
    registers: tuple[Any, ...]
    results: tuple[int, ...]
    axes: tuple[str, ...]

    def run(self, frame: Frame, known: Sequence[Any] = ()) -> list[Any]:
        """The caller silences NumPy's warnings."""
        held = [frame, *known, *self.registers]
        for function, args, result in self.steps:
            if len(args) == 2:  # unpacking a list would take as long as a small ufunc does
                held[result] = function(held[args[0]], held[args[1]])
            elif len(args) == 1:
                held[result] = function(held[args[0]])
            else:
                held[result] = function(*[held[arg] for arg in args])
        return [held[result] for result in self.results]


@cached(PARTS)
def program_of(roots: tuple[Node, ...], known: tuple[Node, ...] = ()) -> Program:
    place = {node: k for k, node in enumerate(known, 1)}
    order = walk(roots, skip=place)
    arrays, calls = [node for node in order if node.op in ARRAYS], [node for node in order if node.op is Op.OPAQUE]
    # Arrays come first, since they give the axes their lengths; and then what the opaque calls need, so that one call
    # of the user's function can serve them all.
    if arrays or calls:
        order = walk([*arrays, *(arg for call in calls for arg in call.args), *roots], skip=place)
    last_use = {arg: node for node in order for arg in node.args}
    constants = [node for node in order if node.op is Op.CONST]
    place |= {node: k for k, node in enumerate(constants, 1 + len(known))}
    registers: list[Any] = [np.float64(node.payload) for node in constants]
    kept, free = {*roots, *(arg for call in calls for arg in call.args)}, list[int]()
    steps: list[tuple[Callable[..., Any], tuple[int, ...], int]] = []

    def add_step(function: Callable[..., Any], args: Sequence[int]) -> int:
        if not free:
            registers.append(None)
            free.append(len(known) + len(registers))
        steps.append((function, tuple(args), free.pop()))
        return steps[-1][2]

    for node in order:
        if node in place:
            continue
        operation, args = OPERATIONS[node.op], [place[arg] for arg in node.args]
        if operation.value is None:
            raise TypeError(f"A {node.op} has no value until it is lowered.")
        # The next result overwrites an array that is no longer needed, which frees it.
        free += {place[arg] for arg in node.args if last_use[arg] is node and arg not in kept}
        if node.op is Op.OPAQUE:
            ready = [call for call in calls if call not in place and all(arg in place for arg in call.args)]
            served = [call for call in ready if share_call(call, node)]
            needed = [*dict.fromkeys(arg for call in served for arg in call.args)]
            answers = add_step(partial(operation.value, served, needed), [0, *(place[arg] for arg in needed)])
            place |= {call: add_step(itemgetter(call), [answers]) for call in served}
            free.append(answers)
        elif operation.reads_frame:
            place[node] = add_step(partial(operation.value, node), [0, *args])
        else:
            place[node] = add_step(operation.value, args)
    axes = DATA, *sorted({node.payload.axis for node in arrays} - {DATA})
    return Program(tuple(steps), tuple(registers), tuple(place[root] for root in roots), axes)


@np.errstate(all="ignore")
def evaluate(
    roots: Sequence[Node],
    theta: Any = (),
    inputs: Mapping[str, Any] | None = None,
    functions: Sequence[Opaque] = (),
    known: Mapping[Node, Any] | None = None,
) -> list[Array]:
    """The value of each root for one parameter vector.

    ``inputs`` holds the scalars, symbols and columns by name. The last dimension of a result runs along the data; each
    other axis that is still open has a dimension before it. Entries of ``theta`` and ``known`` may be arrays.
    """
    program = program_of(tuple(roots), tuple(known or ()))
    frame = Frame(program.axes, theta, inputs or {}, functions)
    values = map(as_array, program.run(frame, list(known.values()) if known else ()))
    return list(map(_drop_spare_dimensions, values, roots) if frame.lengths else values)


def _drop_spare_dimensions(value: Array, root: Node) -> Array:
    if len(root.axes) > 1 or (not root.axes and value.size != 1):
        return value
    return value.reshape(-1 if root.axes else ())
