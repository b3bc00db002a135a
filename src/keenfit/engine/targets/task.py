"""A task is one block of the data for one problem. This code finds its inputs and stores its outputs."""

from __future__ import annotations

from collections.abc import Sequence

from keenfit.engine.ir.graph import DATA, ColumnName
from keenfit.engine.ir.operation import Op
from keenfit.engine.ir.schedule import Schedule
from keenfit.engine.targets.assembly import Writer

# A kernel reads a table of whole numbers: these, each other axis's length, and two for each column
# (its address and its stride from row to row). Another thread may set "stop" while the kernel runs.
HEADER = ("parameters", "blocks", "length", "padded", "offsets", "scalars", "scalar_stride", "block", "stop")
STOP = HEADER.index("stop")


class Task:
    """This writes the code that locates a task. ``begin`` indexes its first point, and ``lengths`` are by axis."""

    def __init__(self, out: Writer, schedule: Schedule) -> None:
        self._out = out
        self._scalar_names = schedule.scalars
        self._columns = schedule.columns
        self._axes = schedule.axes
        header = self._header = {name: out.load("i64", "%table", k) for k, name in enumerate(HEADER)}
        self._problem = out.value(f"udiv i64 %task_number, {header['blocks']}")
        self._block = out.value(f"urem i64 %task_number, {header['blocks']}")
        self.begin = out.value(f"mul i64 {self._block}, {header['block']}")
        self._row = out.load("i64", "%rows", self._problem)

        row_start, row_length = self._locate_row()
        self._start = out.value(f"add i64 {row_start}, {self.begin}")
        self.lengths = {DATA: self._points_in_block(row_length)}
        for k, axis in enumerate(self._axes):
            self.lengths[axis] = out.load("i64", "%table", len(HEADER) + k)
        for leaf in schedule.leaves:
            if leaf.op is Op.TABLE:
                self.lengths[leaf.table.axis] = str(len(leaf.table.values))

        self._theta = out.offset("%theta", out.value(f"mul i64 {self._problem}, {header['parameters']}"))
        scalars = out.value(f"inttoptr i64 {header['scalars']} to ptr")
        self._scalars = out.offset(scalars, out.value(f"mul i64 {self._row}, {header['scalar_stride']}"))

    def _locate_row(self) -> tuple[str, str]:
        """Return where the row starts in the columns, and its length."""
        out = self._out
        is_ragged = out.value(f"icmp ne i64 {self._header['offsets']}, 0")
        offsets = out.offset(out.value(f"inttoptr i64 {self._header['offsets']} to ptr"), self._row)
        # Without offsets, the first two entries of the table are read in their place and ignored.
        ends = out.choose(is_ragged, "ptr", offsets, "%table")
        low = out.load("i64", ends, 0)
        high = out.load("i64", ends, 1)
        length = out.choose(is_ragged, "i64", out.value(f"sub i64 {high}, {low}"), self._header["length"])
        return out.choose(is_ragged, "i64", low, 0), length

    def _points_in_block(self, row_length: str) -> str:
        out = self._out
        left = out.value(f"sub i64 {row_length}, {self.begin}")
        left = out.choose(out.value(f"icmp sgt i64 {left}, 0"), "i64", left, 0)  # a short row has ended before
        return out.smaller(left, self._header["block"])

    def load_parameter(self, index: int) -> str:
        return self._out.load("double", self._theta, index)

    def load_scalar(self, name: str) -> str:
        return self._out.load("double", self._scalars, self._scalar_names.index(name))

    def is_first_block(self) -> str:
        """Return 1.0 in the first block of a row, and else 0.0."""
        is_first = self._out.value(f"icmp eq i64 {self._block}, 0")
        return self._out.value(f"uitofp i1 {is_first} to double")

    def is_stopped(self) -> str:
        word = self._out.value(f"load atomic i64, ptr {self._out.offset('%table', STOP)} monotonic, align 8")
        return self._out.value(f"icmp ne i64 {word}, 0")

    def locate_column(self, column: ColumnName) -> str:
        """Return the address of the task's part of a column."""
        out = self._out
        at = len(HEADER) + len(self._axes) + 2 * self._columns.index(column)
        stride = out.load("i64", "%table", at + 1)
        pointer = out.offset(out.load("ptr", "%table", at), out.value(f"mul i64 {self._row}, {stride}"))
        return out.offset(pointer, self._start) if column.axis == DATA else pointer

    def store_totals(self, totals: Sequence[str]) -> str:
        """Store the totals. Return 1 if the first is finite and another is not, and else 0."""
        out = self._out
        target = out.offset("%out", out.value(f"mul i64 %task_number, {len(totals)}"))
        for k, total in enumerate(totals):
            out.line(f"store double {total}, ptr {out.offset(target, k)}")
        together = totals[0]
        for total in dict.fromkeys(totals[1:]):
            together = out.value(f"fadd double {together}, {total}")
        differ = out.value(f"xor i1 {self._is_finite(totals[0])}, {self._is_finite(together)}")
        return out.value(f"zext i1 {differ} to i64")

    def _is_finite(self, number: str) -> str:
        difference = self._out.value(f"fsub double {number}, {number}")
        return self._out.value(f"fcmp oeq double {difference}, 0.0")

    def store_points(self, vectors: Sequence[str], position: str) -> None:
        """Store one vector of each output, at this position along the data."""
        out = self._out
        padded = self._header["padded"]
        first_line = out.value(f"mul i64 {self._problem}, {len(vectors)}")
        line_start = out.value(f"mul i64 {first_line}, {padded}")
        target = out.offset("%out", out.value(f"add i64 {line_start}, {position}"))
        for vector in vectors:
            out.line(f"store {out.vector} {vector}, ptr {target}, align 8")
            target = out.offset(target, padded)
