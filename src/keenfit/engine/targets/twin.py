"""This is the NumPy twin of the compiler. It needs no schedule: each axis is a dimension, and broadcasting loops."""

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

# A step is a function, the registers of its arguments, and the register of its result. A plain tuple unpacks quickest.
Step = tuple[Callable[..., Any], tuple[int, ...], int]
_FRAME = 0  # the register that holds the frame


class Frame:
    """A frame holds what one run of a program is given."""

    __slots__ = ("axes", "functions", "inputs", "lengths", "theta")

    def __init__(self, axes: Sequence[str], theta: Any, inputs: Mapping[str, Any], functions: Sequence[Opaque]) -> None:
        self.axes = axes
        self.theta = theta
        self.inputs = inputs
        self.functions = functions
        self.lengths: dict[str, int] = {}

    def dimension(self, axis: str) -> int:
        """Return which dimension of NumPy's arrays runs along this axis. The data's is the last."""
        return -1 - self.axes.index(axis)

    def along(self, axis: str, array: Any) -> Array:
        """Return a flat array in the shape that runs along this axis, and note the length of the axis."""
        self.lengths[axis] = len(array)
        return as_array(array).reshape(-1, *[1] * self.axes.index(axis))


class Program(NamedTuple):
    """A program is a list of steps without branches.

    Register 0 holds the frame, and the known values follow it. ``registers`` starts with the constants in place.
    """

    steps: tuple[Step, ...]
    registers: tuple[Any, ...]
    results: tuple[int, ...]
    axes: tuple[str, ...]

    def run(self, frame: Frame, known: Sequence[Any] = ()) -> list[Any]:
        """Return the values of the roots. The caller silences NumPy's warnings."""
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
    """Return the program that computes the roots, given the values of the ``known`` nodes."""
    return _ProgramWriter(roots, known).program()


class _ProgramWriter:
    """A writer orders the nodes of one program, and gives each a register."""

    def __init__(self, roots: tuple[Node, ...], known: tuple[Node, ...]) -> None:
        self._roots = roots
        self._known_count = len(known)
        self._register_of = {node: k for k, node in enumerate(known, 1)}
        self._order = walk(roots, skip=self._register_of)
        self._arrays = [node for node in self._order if node.op in ARRAYS]
        self._calls = [node for node in self._order if node.op is Op.OPAQUE]
        arguments_of_calls = [arg for call in self._calls for arg in call.args]
        # Arrays come first, since they give the axes their lengths; and then what the opaque calls need, so that one
        # call of the user's function can serve them all.
        if self._arrays or self._calls:
            self._order = walk([*self._arrays, *arguments_of_calls, *roots], skip=self._register_of)
        self._kept = {*roots, *arguments_of_calls}
        self._registers: list[Any] = []
        self._free: list[int] = []
        self._steps: list[Step] = []

    def program(self) -> Program:
        for node in self._order:
            if node.op is Op.CONST:
                self._register_of[node] = self._new_register(np.float64(node.number))
        last_use = {arg: node for node in self._order for arg in node.args}
        for node in self._order:
            if node in self._register_of:
                continue
            # The next result overwrites an array that is no longer needed, which frees it.
            self._free += {
                self._register_of[arg] for arg in node.args if last_use[arg] is node and arg not in self._kept
            }
            self._write(node)
        results = tuple([self._register_of[root] for root in self._roots])
        other_axes = sorted({axis for node in self._arrays for axis in node.axes} - {DATA})
        return Program(tuple(self._steps), tuple(self._registers), results, (DATA, *other_axes))

    def _write(self, node: Node) -> None:
        operation = OPERATIONS[node.op]
        if operation.value is None:
            raise TypeError(f"A {node.op} has no value until it is lowered.")
        args = [self._register_of[arg] for arg in node.args]
        if node.op is Op.OPAQUE:
            self._write_call(node, operation.value)
        elif operation.reads_frame:
            self._register_of[node] = self._add_step(partial(operation.value, node), [_FRAME, *args])
        else:
            self._register_of[node] = self._add_step(operation.value, args)

    def _write_call(self, node: Node, answer: Callable[..., Any]) -> None:
        """Write one call of a user's function, which serves this node and all others that can share it."""
        done = self._register_of
        ready = [call for call in self._calls if call not in done and all(arg in done for arg in call.args)]
        served = [call for call in ready if share_call(call, node)]
        needed = list(dict.fromkeys(arg for call in served for arg in call.args))
        answers = self._add_step(partial(answer, served, needed), [_FRAME, *(done[arg] for arg in needed)])
        for call in served:
            done[call] = self._add_step(itemgetter(call), [answers])
        self._free.append(answers)

    def _add_step(self, function: Callable[..., Any], args: Sequence[int]) -> int:
        """Append a step, and return the register of its result."""
        result = self._free.pop() if self._free else self._new_register(None)
        self._steps.append((function, tuple(args), result))
        return result

    def _new_register(self, value: Any) -> int:
        self._registers.append(value)
        return self._known_count + len(self._registers)


@np.errstate(all="ignore")
def evaluate(
    roots: Sequence[Node],
    theta: Any = (),
    inputs: Mapping[str, Any] | None = None,
    functions: Sequence[Opaque] = (),
    known: Mapping[Node, Any] | None = None,
) -> list[Array]:
    """Return the value of each root for one parameter vector.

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
