"""Compiled graphs, and running them on data."""

from __future__ import annotations

import ctypes
import math
import sys
from array import array
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from keenfit.engine.derivatives.differences import Opaque
from keenfit.engine.ir.graph import DATA, Array, Node, column, total, transform, walk
from keenfit.engine.ir.operation import OPERATIONS, Op
from keenfit.engine.ir.structure import nested_extents
from keenfit.engine.runtime.caches import MODELS, FrozenDict, cached, lazy
from keenfit.engine.runtime.jit import MachineCode, address, register_width
from keenfit.engine.runtime.threads import in_parallel, watch
from keenfit.engine.targets import twin
from keenfit.engine.targets.assembly import in_short_blocks
from keenfit.engine.targets.codegen import Generator
from keenfit.engine.targets.library import LibraryCall
from keenfit.engine.targets.task import HEADER, STOP

_SIGNATURE = [*[ctypes.c_void_p] * 4, ctypes.c_int64, ctypes.c_int64]
BLOCK = 16384  # points of one task, whose sums are added in a fixed order
_LONGEST_TASK = 200_000_000  # operations; Ctrl-C is seen between tasks, and a longer one must be told to stop
_LEAST_USEFUL = 8  # times what a block repeats: the least work that is left to its points
_LITTLE_REPEATED = 64  # the same, for blocks that are shortened only so that all threads get some
_A_FUNCTION = 25  # operations
_TASK_OVERHEAD = 30  # points' worth of operations, to enter and leave a loop
_GRAIN = 6_000_000  # operations that are worth handing to another thread
_CELLS_AT_ONCE = 1 << 17  # of one call of a user's function, so that its arrays stay in the processor's cache
_LONG_QUADRATURE = 32  # nodes for each point; with no more than these, the function gets all points in one call
_FLOAT64, _NO_SCALARS = np.dtype(np.float64), np.zeros(1)
_LONG_TEXT = 15_000  # lines of a kernel, from which optimising it takes over a second
_PASSES = 4  # a fit's few dozen passes, weighed by what an operation saves against what a line costs to optimise


class Inputs(NamedTuple):
    """The data of one problem or of many rows.

    A column along the data has shape (length,), shared by all rows, or (rows, length); with ``offsets``, row i is
    ``column[offsets[i]:offsets[i + 1]]``. ``grids`` are the columns along other axes. A scalar is a number or has one
    value for each row. All arrays are contiguous float64.
    """

    columns: Mapping[str, Array]
    scalars: Mapping[str, Any] = FrozenDict()
    grids: Mapping[str, Array] = FrozenDict()
    offsets: Array | None = None

    @property
    def length(self) -> int:
        """The number of points, in the longest row."""
        if self.offsets is not None:
            return int(np.diff(self.offsets).max())
        for values in self.columns.values():
            return int(values.shape[-1])
        return 0

    def row(self, index: int) -> Inputs:
        if self.offsets is not None:
            columns = {
                name: values[self.offsets[index] : self.offsets[index + 1]] for name, values in self.columns.items()
            }
        else:
            columns = {name: values[index] if values.ndim == 2 else values for name, values in self.columns.items()}
        return Inputs(columns, {name: v[index] if np.ndim(v) else v for name, v in self.scalars.items()}, self.grids)

    def rows(self, begin: int, end: int) -> Inputs:
        scalars = {name: v[begin:end] if np.ndim(v) else v for name, v in self.scalars.items()}
        if self.offsets is None:
            return Inputs({k: v[begin:end] if v.ndim == 2 else v for k, v in self.columns.items()}, scalars, self.grids)
        offsets = self.offsets[begin : end + 1]
        columns = {name: values[offsets[0] : offsets[-1]] for name, values in self.columns.items()}
        return Inputs(columns, scalars, self.grids, offsets - offsets[0])

    def points(self, chosen: slice | Array) -> Inputs:
        return self._replace(columns={k: np.ascontiguousarray(v[..., chosen]) for k, v in self.columns.items()})

    def updated(self, columns: Mapping[str, Array] | None = None, **scalars: Any) -> Inputs:
        return Inputs({**self.columns, **(columns or {})}, {**self.scalars, **scalars}, self.grids, self.offsets)

    def named(self) -> dict[str, Any]:
        return {**self.columns, **self.scalars, **self.grids}


class Kernel:
    """Machine code for a tuple of outputs. Sums over the data must enter the outputs linearly: blocks are added up."""

    def __init__(self, outputs: tuple[Node, ...], per_point: bool) -> None:
        self.outputs, self.per_point = outputs, per_point
        self.external = tuple(_find_external(outputs))
        inner = max([size for node, size in nested_extents(self.external, {}).items() if DATA in node.axes], default=1)
        self.external_points = max(_CELLS_AT_ONCE // inner, 1) if inner > _LONG_QUADRATURE else sys.maxsize
        fed = {node: _feed(node, f"external {k}") for k, node in enumerate(self.external)}
        roots = transform(outputs, lambda node: node, fed)
        self.size = sum(bool(node.axes) for node in walk(roots)) + 1
        # For each set of axes, how many operations run along it, and how often in the tables among them.
        extents = nested_extents(roots, {})
        counts = Counter[Any]()
        for node, size in extents.items():
            counts[node.axes] += size * (_A_FUNCTION if isinstance(OPERATIONS[node.op].code, LibraryCall) else 1)
        self.loops = tuple(counts.items())
        generator = Generator(roots, register_width(), per_point)
        schedule, self.width = generator.schedule, generator.out.width
        self.scalars, self.columns, self.axes = schedule.scalars, schedule.columns, schedule.axes
        text = generator.text()
        self._lines = text.count("\n")
        self._text = text if self._lines > _LONG_TEXT else ""
        self._code = None if self._text else MachineCode(text, "kernel", _SIGNATURE)
        self.grids, self.work = tuple(one for one in self.columns if one.axis != DATA), self.count_work({})

    def code_for(self, inputs: Inputs, each_point: int, each_task: int) -> MachineCode:
        """Return the machine code for this much work.

        Optimising takes time as the square of a kernel's length, which only much data repays for a very long one.
        """
        if self._code is not None:
            return self._code
        points = max((values.size for values in inputs.columns.values()), default=1)
        is_repaid = _PASSES * (points * each_point + each_task) > self._lines**2
        return self._optimised if is_repaid else self._unoptimised

    @lazy
    def _optimised(self) -> MachineCode:
        return MachineCode(self._text, "kernel", _SIGNATURE)

    @lazy
    def _unoptimised(self) -> MachineCode:
        return MachineCode(in_short_blocks(self._text), "kernel", _SIGNATURE, level=0)

    def count_work(self, lengths: Mapping[str, int]) -> tuple[int, int]:
        """The operations for each point and for each task, given the lengths of the grids."""
        work = [0, 0]
        for axes, count in self.loops:
            work[DATA not in axes] += count * math.prod([lengths.get(axis, 1) for axis in axes])
        return work[0], work[1]

    def __reduce__(self) -> tuple[Any, ...]:
        return compile_kernel, (self.outputs, self.per_point)


def _feed(node: Node, name: str) -> Node:
    return column(name, *node.axes) if node.axes else total(column(name, "single"), "single")


@cached(MODELS)
def compile_kernel(outputs: tuple[Node, ...], per_point: bool = False) -> Kernel:
    return Kernel(outputs, per_point)


def _find_external(outputs: Sequence[Node]) -> list[Node]:
    """What NumPy must compute for the kernel: opaque calls, or the nearest node above them with at most one axis."""
    external: list[Node] = []
    pending: set[Node] = set()
    for node in walk(outputs):
        if node.op is Op.OPAQUE or any(arg in pending for arg in node.args):
            if len(node.axes) > 1:
                pending.add(node)
            else:
                external.append(node)
    return external


class NativeCall(NamedTuple):
    """What native code needs to call a kernel: ``function(table, theta, rows, out, first, last)``.

    The addresses hold as long as their run lives. ``work`` counts the operations of one problem.
    """

    function: int
    table: int
    work: int


class Run:
    """A kernel with its inputs: call it with parameters (problems, p) and the row of the data for each problem.

    It returns (problems, outputs) or (problems, outputs, points), and whether any problem's first output was finite
    while another was not.
    """

    def __init__(self, kernel: Kernel, inputs: Inputs, parameters: int, functions: Sequence[Opaque] = ()) -> None:
        self._kernel, self._inputs, self._parameters, self._functions = kernel, inputs, parameters, functions
        self._length = length = inputs.length
        lengths = kernel.grids and [
            (axis, len(inputs.grids[name])) for axis, name in kernel.grids if name in inputs.grids
        ]
        each_point, each_task = kernel.count_work(dict(lengths)) if lengths else kernel.work
        self._code = kernel.code_for(inputs, each_point, each_task)
        # Points with integrals of their own come in shorter blocks, unless what each block repeats would outweigh them.
        block, most = BLOCK, max(_GRAIN, _LITTLE_REPEATED * each_task)
        most = max(_LONGEST_TASK, _LEAST_USEFUL * each_task) if most > _LONGEST_TASK else most
        while block * each_point > most and block > kernel.width:
            block //= 2
        while 0 < block * each_point < each_task:  # as where each block is normalised on a large simulation
            block *= 2
        self._block, self._blocks = block, -(-length // block) or 1
        self._padded = -(-length // kernel.width) * kernel.width
        self._work = each_point * min(length, block) + each_task + _TASK_OVERHEAD * kernel.size
        values = [*map(inputs.scalars.__getitem__, kernel.scalars)]
        if np.ndarray in map(type, values):
            self._scalars = np.ascontiguousarray(np.stack(np.broadcast_arrays(*values), axis=-1), dtype=np.float64)
        else:
            self._scalars = np.array(values, np.float64) if values else _NO_SCALARS
        if not kernel.external:
            self._table = self._tabulate({})

    def _tabulate(self, external: Mapping[str, Array]) -> array[int]:
        inputs, kernel, scalars = self._inputs, self._kernel, self._scalars
        offsets = 0 if inputs.offsets is None else address(inputs.offsets)
        start, stride = address(scalars), scalars.shape[1] if scalars.ndim == 2 else 0
        table = [self._parameters, self._blocks, self._length, self._padded, offsets, start, stride, self._block]
        table += [0] * (1 + len(kernel.axes))
        for axis, name in kernel.columns:
            values = external[name] if name in external else (inputs.columns if axis == DATA else inputs.grids)[name]
            if (values.dtype is not _FLOAT64 and values.dtype != _FLOAT64) or not values.flags.c_contiguous:
                raise TypeError(f"The column {name} is not contiguous float64.")
            table += address(values), values.shape[1] if values.ndim == 2 else 0
            if axis != DATA:
                table[len(HEADER) + kernel.axes.index(axis)] = values.shape[-1]
        return array("q", table)

    def for_native_loop(self) -> NativeCall | None:
        """None if NumPy has a part in it, the data has several blocks, or a task is long."""
        if self._kernel.external or self._blocks > 1 or self._work > _LONGEST_TASK:
            return None
        return NativeCall(self._code.address, self._table.buffer_info()[0], self._work)

    def __call__(self, theta: Array, rows: Array) -> tuple[Array, bool]:
        """``theta`` is contiguous float64 and ``rows`` contiguous int64."""
        if self._kernel.external:
            return self._with_external(theta, rows) if len(theta) else self._run(array("q"), theta, rows)
        return self._run(self._table, theta, rows)

    def _run(self, table: array[int], theta: Array, rows: Array) -> tuple[Array, bool]:
        kernel, count = self._kernel, len(theta)
        tasks = count * self._blocks
        out = np.empty((count, len(kernel.outputs), self._padded) if kernel.per_point else (tasks, len(kernel.outputs)))
        call, pointers = self._code.call, (table.buffer_info()[0], address(theta), address(rows), address(out))
        if tasks * self._work < 2 * _GRAIN:
            doubtful = tasks and call(*pointers, 0, tasks)
        elif self._work > _LONGEST_TASK:
            doubtful = sum(in_parallel(partial(self._long_task, table, (theta, rows, out)), range(tasks)))
        else:
            step = -(-_GRAIN // self._work)
            doubtful = sum(
                in_parallel(lambda first: call(*pointers, first, min(first + step, tasks)), range(0, tasks, step))
            )
        if kernel.per_point:
            return out[..., : self._length], False
        if self._blocks > 1:
            with np.errstate(all="ignore"):
                out = out.reshape(count, self._blocks, len(kernel.outputs)).cumsum(axis=1)[:, -1].copy()
        return out, doubtful > 0

    def _long_task(self, shared: array[int], arrays: tuple[Array, ...], task: int) -> int:
        table, call = shared[:], self._code.call  # so that stopping it leaves the run as it was
        return watch(
            lambda: int(call(table.buffer_info()[0], *map(address, arrays), task, task + 1)),
            stop=partial(table.__setitem__, STOP, 1),
        )

    def _external_values(self, inputs: Inputs, theta: Array) -> list[Array]:
        """In one call of the user's function; but in pieces if each point has a long quadrature of its own."""
        nodes, step = self._kernel.external, self._kernel.external_points
        if inputs.length <= step:
            return twin.evaluate(nodes, theta, inputs.named(), self._functions)
        along = [node for node in nodes if DATA in node.axes]
        others = [node for node in nodes if DATA not in node.axes]
        pieces = [
            twin.evaluate(along, theta, inputs.points(slice(begin, begin + step)).named(), self._functions)
            for begin in range(0, inputs.length, step)
        ]
        values = dict(zip(along, map(np.concatenate, zip(*pieces, strict=True)), strict=True))
        values.update(zip(others, twin.evaluate(others, theta, inputs.named(), self._functions), strict=True))
        return [values[node] for node in nodes]

    def _with_external(self, theta: Array, rows: Array) -> tuple[Array, bool]:
        kernel, ragged = self._kernel, self._inputs.offsets is not None
        answers = []
        for k, row in enumerate(rows):
            inputs = self._inputs.row(row)
            run = Run(kernel, inputs, self._parameters) if ragged else self
            values = self._external_values(inputs, theta[k])
            external = {f"external {j}": np.ascontiguousarray(value).reshape(-1) for j, value in enumerate(values)}
            answers.append(run._run(run._tabulate(external), theta[k : k + 1], rows[k : k + 1]))
        if len(answers) == 1:
            return answers[0]
        return np.concatenate([out for out, _ in answers]), any(doubtful for _, doubtful in answers)
