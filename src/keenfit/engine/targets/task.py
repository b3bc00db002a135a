"""How a kernel finds the inputs of a task, which is one block of the data for one problem, and stores its outputs."""

from __future__ import annotations

from collections.abc import Sequence

from keenfit.engine.ir.graph import DATA, ColumnName
from keenfit.engine.ir.operation import Op
from keenfit.engine.ir.schedule import Schedule
from keenfit.engine.targets.assembly import Writer

# The table of whole numbers that a kernel reads: these, each other axis's length, and two for each column
# (its address and its stride from row to row). Another thread may set "stop" while the kernel runs.
HEADER = ("parameters", "blocks", "length", "padded", "offsets", "scalars", "scalar_stride", "block", "stop")
STOP = HEADER.index("stop")


class Task:
    """``begin`` is the index of its first point, and ``lengths`` has that of each axis."""

    def __init__(self, out: Writer, schedule: Schedule) -> None:
        self._out, value = out, out.value
        self._scalar_names, self._columns, self._axes = schedule.scalars, schedule.columns, schedule.axes
        self._header = header = {name: out.load("i64", "%table", k) for k, name in enumerate(HEADER)}
        self._problem = problem = value(f"udiv i64 %task_number, {header['blocks']}")
        self._block = block = value(f"urem i64 %task_number, {header['blocks']}")
        self.begin = value(f"mul i64 {block}, {header['block']}")
        self._row = row = out.load("i64", "%rows", problem)
        # Without offsets, the first two entries of the table are read in their place and ignored.
        ragged = value(f"icmp ne i64 {header['offsets']}, 0")
        offsets = out.offset(value(f"inttoptr i64 {header['offsets']} to ptr"), row)
        ends = value(f"select i1 {ragged}, ptr {offsets}, ptr %table")
        low, high = out.load("i64", ends, 0), out.load("i64", ends, 1)
        length = value(f"select i1 {ragged}, i64 {value(f'sub i64 {high}, {low}')}, i64 {header['length']}")
        self._start = value(f"add i64 {value(f'select i1 {ragged}, i64 {low}, i64 0')}, {self.begin}")
        left = value(f"sub i64 {length}, {self.begin}")
        left = value(f"select i1 {value(f'icmp sgt i64 {left}, 0')}, i64 {left}, i64 0")
        most = header["block"]
        self.lengths = {DATA: value(f"select i1 {value(f'icmp slt i64 {left}, {most}')}, i64 {left}, i64 {most}")}
        for k, axis in enumerate(self._axes):
            self.lengths[axis] = out.load("i64", "%table", len(HEADER) + k)
        self._theta = out.offset("%theta", value(f"mul i64 {problem}, {header['parameters']}"))
        scalars = value(f"inttoptr i64 {header['scalars']} to ptr")
        self._scalars = out.offset(scalars, value(f"mul i64 {row}, {header['scalar_stride']}"))
        self.lengths |= {n.payload.axis: str(len(n.payload.values)) for n in schedule.leaves if n.op is Op.TABLE}

    def load_parameter(self, index: int) -> str:
        return self._out.load("double", self._theta, index)

    def load_scalar(self, name: str) -> str:
        return self._out.load("double", self._scalars, self._scalar_names.index(name))

    def is_first_block(self) -> str:
        return self._out.value(f"uitofp i1 {self._out.value(f'icmp eq i64 {self._block}, 0')} to double")

    def is_stopped(self) -> str:
        word = self._out.value(f"load atomic i64, ptr {self._out.offset('%table', STOP)} monotonic, align 8")
        return self._out.value(f"icmp ne i64 {word}, 0")

    def locate_column(self, column: ColumnName) -> str:
        out, at = self._out, len(HEADER) + len(self._axes) + 2 * self._columns.index(column)
        stride = out.load("i64", "%table", at + 1)
        pointer = out.offset(out.load("ptr", "%table", at), out.value(f"mul i64 {self._row}, {stride}"))
        return out.offset(pointer, self._start) if column.axis == DATA else pointer

    def store_totals(self, totals: Sequence[str]) -> str:
        """Returns 1 if the first is finite and another is not."""
        out, value = self._out, self._out.value
        target = out.offset("%out", value(f"mul i64 %task_number, {len(totals)}"))
        for k, total in enumerate(totals):
            out.line(f"store double {total}, ptr {out.offset(target, k)}")
        first = others = totals[0]
        for total in dict.fromkeys(totals[1:]):
            others = value(f"fadd double {others}, {total}")
        finite = [value(f"fcmp oeq double {value(f'fsub double {v}, {v}')}, 0.0") for v in (first, others)]
        return value(f"zext i1 {value(f'xor i1 {finite[0]}, {finite[1]}')} to i64")

    def store_points(self, vectors: Sequence[str], position: str) -> None:
        out, padded = self._out, self._header["padded"]
        line = out.value(f"mul i64 {out.value(f'mul i64 {self._problem}, {len(vectors)}')}, {padded}")
        target = out.offset("%out", out.value(f"add i64 {line}, {position}"))
        for vector in vectors:
            out.line(f"store {out.vector} {vector}, ptr {target}, align 8")
            target = out.offset(target, padded)
