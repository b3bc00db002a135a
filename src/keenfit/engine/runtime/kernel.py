"""A kernel is a compiled graph, and a run is a kernel together with its data."""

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

_SIGNATURE = [*[ctypes.c_void_p] * 4, ctypes.c_int64, ctypes.c_int64]  # NativeCall names these arguments
BLOCK = 16384  # points of one task, whose sums are added in a fixed order
_LONGEST_TASK = 200_000_000  # operations; Ctrl-C is seen between tasks, and a longer one must be told to stop
_LEAST_USEFUL = 8  # times what a block repeats: the least work that is left to its points
_LITTLE_REPEATED = 64  # the same, for blocks that are shortened only so that all threads get some
_A_FUNCTION = 25  # a call of exp or its like counts as so many operations
_TASK_OVERHEAD = 30  # points' worth of operations, to enter and leave a loop
_GRAIN = 6_000_000  # operations that are worth handing to another thread
_WORTH_THREADS = 2 * _GRAIN  # less work is done by the calling thread alone
_CELLS_AT_ONCE = 1 << 17  # of one call of a user's function, so that its arrays stay in the processor's cache
_LONG_QUADRATURE = 32  # nodes for each point; with no more than these, the function gets all points in one call
_SHORT_ROW = 16  # points; a row with fewer takes as long, since its time goes on overhead
_UNLIKE = 3  # rows that differ in length by this factor are worth treating apart
_FLOAT64 = np.dtype(np.float64)
_NO_SCALARS = np.zeros(1)
_LONG_TEXT = 15_000  # lines of a kernel, from which optimising it takes over a second
_PASSES = 4  # a fit's few dozen passes, weighed by what an operation saves against what a line costs to optimise


class Inputs(NamedTuple):
    """The inputs of a kernel are the data of one problem, or of many rows.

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
        """Return the number of points in the longest row."""
        if self.offsets is not None:
            return int(np.diff(self.offsets).max())
        for values in self.columns.values():
            return int(values.shape[-1])
        return 0

    def row(self, index: int) -> Inputs:
        """Return the inputs of one row, as those of a single problem."""
        if self.offsets is None:
            columns = {name: values[index] if values.ndim == 2 else values for name, values in self.columns.items()}
        else:
            own = slice(self.offsets[index], self.offsets[index + 1])
            columns = {name: values[own] for name, values in self.columns.items()}
        return Inputs(columns, self._scalars_of(index), self.grids)

    def rows(self, chosen: slice | Array) -> Inputs:
        """Return the inputs of some rows. Those of a slice share their memory with these."""
        if self.offsets is None:
            columns = {name: values[chosen] if values.ndim == 2 else values for name, values in self.columns.items()}
            return Inputs(columns, self._scalars_of(chosen), self.grids)
        places = self.places_of(chosen)
        columns = {name: values[places] for name, values in self.columns.items()}
        return Inputs(columns, self._scalars_of(chosen), self.grids, offsets_of_rows(self.offsets, chosen))

    def places_of(self, chosen: slice | Array) -> slice | Array:
        """Return where the points of these rows lie in columns that hold the rows end to end."""
        assert self.offsets is not None
        if isinstance(chosen, slice):
            return slice(self.offsets[chosen.start], self.offsets[chosen.stop])
        offsets = offsets_of_rows(self.offsets, chosen)
        return np.asarray(np.arange(offsets[-1]) + np.repeat(self.offsets[chosen] - offsets[:-1], np.diff(offsets)))

    def _scalars_of(self, rows: int | slice | Array) -> dict[str, Any]:
        return {name: value[rows] if np.ndim(value) else value for name, value in self.scalars.items()}

    def points(self, chosen: slice | Array) -> Inputs:
        """Return the inputs with only these points of each row."""
        columns = {name: np.ascontiguousarray(values[..., chosen]) for name, values in self.columns.items()}
        return self._replace(columns=columns)

    def updated(self, columns: Mapping[str, Array] | None = None, **scalars: Any) -> Inputs:
        """Return the inputs with these columns and scalars added or replaced."""
        return Inputs({**self.columns, **(columns or {})}, {**self.scalars, **scalars}, self.grids, self.offsets)

    def named(self) -> dict[str, Any]:
        """Return all the inputs by name, as the NumPy twin takes them."""
        return {**self.columns, **self.scalars, **self.grids}


def offsets_of_rows(offsets: Array, chosen: slice | Array) -> Array:
    """Return the offsets that these rows have when they are put end to end without the others."""
    return np.append(0, np.cumsum(offsets[1:][chosen] - offsets[:-1][chosen]))


def of_like_length(lengths: Array) -> list[Array]:
    """Return the places of these rows in groups, within which it wastes little to treat all as the longest.

    There is only one group if that holds for all of them together.
    """
    padded = np.maximum(lengths, _SHORT_ROW)
    if padded.max() <= _UNLIKE * padded.mean():
        return [np.arange(len(lengths))]
    classes = np.floor(np.log(padded.max() / padded) / math.log(_UNLIKE))
    return [np.flatnonzero(classes == one) for one in np.unique(classes)]


class Work(NamedTuple):
    """This counts the operations that a kernel does for each point, and besides them for each task."""

    each_point: int
    each_task: int


class Kernel:
    """A kernel is the machine code for a tuple of outputs.

    Sums over the data must enter the outputs linearly, because the results of blocks are added up. The ``external``
    nodes are computed by NumPy, for ``external_points`` at a time, and fed to the kernel as columns.
    """

    def __init__(self, outputs: tuple[Node, ...], per_point: bool) -> None:
        self.outputs = outputs
        self.per_point = per_point
        self.external = tuple(_find_external(outputs))
        self.external_points = _points_in_one_call(self.external)
        fed = {node: _feed(node, f"external {k}") for k, node in enumerate(self.external)}
        roots = transform(outputs, lambda node: node, fed)
        self.size = sum(bool(node.axes) for node in walk(roots)) + 1
        self._operations = _operations_by_axes(roots)

        generator = Generator(roots, register_width(), per_point)
        self.width = generator.out.width
        self.scalars = generator.schedule.scalars
        self.columns = generator.schedule.columns
        self.axes = generator.schedule.axes
        self.grids = tuple(one for one in self.columns if one.axis != DATA)
        self.work = self.count_work({})

        text = generator.text()
        self._lines = text.count("\n")
        is_long = self._lines > _LONG_TEXT  # it is then compiled once the size of the data is known
        self._text = text if is_long else ""
        self._code = None if is_long else MachineCode(text, "kernel", _SIGNATURE)

    def code_for(self, inputs: Inputs, work: Work) -> MachineCode:
        """Return the machine code for this much work.

        Optimising takes time as the square of a kernel's length, which only much data repays for a very long one.
        """
        if self._code is not None:
            return self._code
        points = max((values.size for values in inputs.columns.values()), default=1)
        is_repaid = _PASSES * (points * work.each_point + work.each_task) > self._lines**2
        return self._optimised if is_repaid else self._unoptimised

    @lazy
    def _optimised(self) -> MachineCode:
        return MachineCode(self._text, "kernel", _SIGNATURE)

    @lazy
    def _unoptimised(self) -> MachineCode:
        return MachineCode(in_short_blocks(self._text), "kernel", _SIGNATURE, level=0)

    def count_work(self, grids: Mapping[str, Array]) -> Work:
        """Return the work with these grids. One that is not given counts as a single value."""
        lengths = {axis: len(grids[name]) for axis, name in self.grids if name in grids}
        each_point = 0
        each_task = 0
        for axes, count in self._operations.items():
            operations = count * math.prod([lengths.get(axis, 1) for axis in axes])
            if DATA in axes:
                each_point += operations
            else:
                each_task += operations
        return Work(each_point, each_task)

    def __reduce__(self) -> tuple[Any, ...]:
        return compile_kernel, (self.outputs, self.per_point)


def _operations_by_axes(roots: Sequence[Node]) -> Mapping[frozenset[str], int]:
    """Return how many operations run along each set of axes, counting the length of each table among them."""
    counts = Counter[frozenset[str]]()
    for node, extent in nested_extents(roots, {}).items():
        is_function = isinstance(OPERATIONS[node.op].code, LibraryCall)
        counts[node.axes] += extent * _A_FUNCTION if is_function else extent
    return counts


def _points_in_one_call(external: Sequence[Node]) -> int:
    """Return how many points a user's function gets at once: all, unless each has a long quadrature of its own."""
    extents = nested_extents(external, {})
    nodes_of_a_point = max([extent for node, extent in extents.items() if DATA in node.axes], default=1)
    return max(_CELLS_AT_ONCE // nodes_of_a_point, 1) if nodes_of_a_point > _LONG_QUADRATURE else sys.maxsize


def _feed(node: Node, name: str) -> Node:
    """Return the node that reads the values of an external one from the column of this name."""
    return column(name, *node.axes) if node.axes else total(column(name, "single"), "single")


@cached(MODELS)
def compile_kernel(outputs: tuple[Node, ...], per_point: bool = False) -> Kernel:
    """Return the kernel that gives these outputs once for each problem, or else for each point."""
    return Kernel(outputs, per_point)


def _find_external(outputs: Sequence[Node]) -> list[Node]:
    """Return what NumPy must compute for a kernel: opaque calls, or the nearest node above with at most one axis."""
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
    """Native code calls a kernel with these, as ``function(table, theta, rows, out, first, last)``.

    The addresses hold as long as their run lives. ``work`` counts the operations of one problem.
    """

    function: int
    table: int
    work: int


def _block_length(work: Work, width: int) -> int:
    """Return how many points one task takes.

    Points with integrals of their own come in shorter blocks, unless what each block repeats would outweigh them.
    """
    each_point, each_task = work
    most = max(_GRAIN, _LITTLE_REPEATED * each_task)
    if most > _LONGEST_TASK:
        most = max(_LONGEST_TASK, _LEAST_USEFUL * each_task)
    block = BLOCK
    while block * each_point > most and block > width:
        block //= 2
    while 0 < block * each_point < each_task:  # as where each block is normalised on a large simulation
        block *= 2
    return block


class Run:
    """A run is a kernel with its inputs. Call it with parameters (problems, p) and the data's row for each problem.

    It returns (problems, outputs) or (problems, outputs, points), and whether any problem is *doubtful*: its first
    output is finite while another is not. With ``longest``, it may be called only on rows of at most so many points.
    """

    def __init__(
        self,
        kernel: Kernel,
        inputs: Inputs,
        parameters: int,
        functions: Sequence[Opaque] = (),
        longest: int | None = None,
    ) -> None:
        self._kernel = kernel
        self._inputs = inputs
        self._parameters = parameters
        self._functions = functions
        work = kernel.count_work(inputs.grids) if kernel.grids else kernel.work
        self._code = kernel.code_for(inputs, work)

        length = self._length = inputs.length if longest is None else longest
        block = self._block = _block_length(work, kernel.width)
        self._blocks = -(-length // block) or 1
        self._padded = -(-length // kernel.width) * kernel.width
        self._work = work.each_point * min(length, block) + work.each_task + _TASK_OVERHEAD * kernel.size

        scalars = [*map(inputs.scalars.__getitem__, kernel.scalars)]
        if np.ndarray in map(type, scalars):
            self._scalars = np.ascontiguousarray(np.stack(np.broadcast_arrays(*scalars), axis=-1), dtype=np.float64)
        else:
            self._scalars = np.array(scalars, np.float64) if scalars else _NO_SCALARS
        if not kernel.external:
            self._table = self._tabulate(inputs.columns, inputs.grids)

    def _tabulate(self, columns: Mapping[str, Array], grids: Mapping[str, Array]) -> array[int]:
        """Return the table through which the kernel finds its inputs. ``HEADER`` describes it."""
        kernel = self._kernel
        offsets = self._inputs.offsets
        scalars = self._scalars
        table = [
            self._parameters,
            self._blocks,
            self._length,
            self._padded,
            0 if offsets is None else address(offsets),
            address(scalars),
            scalars.shape[1] if scalars.ndim == 2 else 0,
            self._block,
            0,  # the flag that stops a long task
        ]
        table += [0] * len(kernel.axes)
        for axis, name in kernel.columns:
            values = columns[name] if axis == DATA else grids[name]
            is_float64 = values.dtype is _FLOAT64 or values.dtype == _FLOAT64  # the first test is far quicker
            if not is_float64 or not values.flags.c_contiguous:
                raise TypeError(f"The column {name} is not contiguous float64.")
            table += address(values), values.shape[1] if values.ndim == 2 else 0
            if axis != DATA:
                table[len(HEADER) + kernel.axes.index(axis)] = values.shape[-1]
        return array("q", table)

    def for_native_loop(self) -> NativeCall | None:
        """Return how native code can call this run; or None if it needs NumPy, several blocks or a long task."""
        if self._kernel.external or self._blocks > 1 or self._work > _LONGEST_TASK:
            return None
        return NativeCall(self._code.address, self._table.buffer_info()[0], self._work)

    def __call__(self, theta: Array, rows: Array) -> tuple[Array, bool]:
        """Run the kernel. ``theta`` is contiguous float64, and ``rows`` contiguous int64."""
        if self._kernel.external:
            return self._with_external(theta, rows) if len(theta) else self._run(array("q"), theta, rows)
        if self._inputs.offsets is None or self._kernel.per_point or len(rows) < 2:
            return self._run(self._table, theta, rows)
        return self._run_grouped_by_length(self._inputs.offsets, theta, rows)

    def _run_grouped_by_length(self, offsets: Array, theta: Array, rows: Array) -> tuple[Array, bool]:
        """Run the kernel on each group of rows of like length, so that short rows do not take the time of long ones."""
        if self._blocks == 1 and len(rows) * self._work < _WORTH_THREADS:
            return self._run(self._table, theta, rows)
        lengths = offsets[rows + 1] - offsets[rows]
        answers = np.empty((len(rows), len(self._kernel.outputs)))
        any_doubtful = False
        for group in of_like_length(lengths):
            run = self._on_rows_up_to(int(lengths[group].max()))
            answers[group], doubtful = run._run(run._table, theta[group], rows[group])
            any_doubtful |= doubtful
        return answers, any_doubtful

    def _on_rows_up_to(self, longest: int) -> Run:
        """Return the run for those of the rows that have at most so many points."""
        if longest == self._length:
            return self
        return Run(self._kernel, self._inputs, self._parameters, self._functions, longest)

    def _run(self, table: array[int], theta: Array, rows: Array) -> tuple[Array, bool]:
        kernel = self._kernel
        count = len(theta)
        outputs = len(kernel.outputs)
        tasks = count * self._blocks
        out = np.empty((count, outputs, self._padded) if kernel.per_point else (tasks, outputs))
        pointers = table.buffer_info()[0], address(theta), address(rows), address(out)
        if tasks * self._work < _WORTH_THREADS:
            doubtful = self._code.call(*pointers, 0, tasks) if tasks else 0
        elif self._work > _LONGEST_TASK:
            doubtful = sum(in_parallel(partial(self._long_task, table, (theta, rows, out)), range(tasks)))
        else:
            doubtful = self._share_out(pointers, tasks)
        if kernel.per_point:
            return out[..., : self._length], False
        if self._blocks > 1:
            with np.errstate(all="ignore"):  # unlike sum, cumsum adds the blocks in a fixed order
                out = out.reshape(count, self._blocks, outputs).cumsum(axis=1)[:, -1].copy()
        return out, doubtful > 0

    def _share_out(self, pointers: tuple[int, ...], tasks: int) -> int:
        """Run the tasks on all threads, and return how many were doubtful."""
        step = -(-_GRAIN // self._work)

        def run_from(first: int) -> int:
            return int(self._code.call(*pointers, first, min(first + step, tasks)))

        return sum(in_parallel(run_from, range(0, tasks, step)))

    def _long_task(self, shared: array[int], arrays: tuple[Array, ...], task: int) -> int:
        """Run one task in such a way that Ctrl-C can stop it."""
        table = shared[:]  # so that stopping it leaves the run as it was
        return watch(
            lambda: int(self._code.call(table.buffer_info()[0], *map(address, arrays), task, task + 1)),
            stop=partial(table.__setitem__, STOP, 1),
        )

    def _external_values(self, inputs: Inputs, theta: Array) -> list[Array]:
        """Return the values of the kernel's external nodes, from as few calls of the user's function as may be."""
        nodes = self._kernel.external
        step = self._kernel.external_points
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
        """Run one problem at a time, each after NumPy has computed its external nodes."""
        is_ragged = self._inputs.offsets is not None
        answers = []
        for k, row in enumerate(rows):
            inputs = self._inputs.row(row)
            run = Run(self._kernel, inputs, self._parameters) if is_ragged else self
            values = self._external_values(inputs, theta[k])
            fed = {f"external {j}": np.ascontiguousarray(value).reshape(-1) for j, value in enumerate(values)}
            table = run._tabulate({**run._inputs.columns, **fed}, {**inputs.grids, **fed})
            answers.append(run._run(table, theta[k : k + 1], rows[k : k + 1]))
        if len(answers) == 1:
            return answers[0]
        return np.concatenate([out for out, _ in answers]), any(doubtful for _, doubtful in answers)
