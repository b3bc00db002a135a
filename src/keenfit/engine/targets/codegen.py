"""The LLVM target writes a schedule as one function, which works through tasks.

The outermost loop runs on vectors, and loops inside it run one value at a time.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, cast

from keenfit.engine.ir.graph import Node, make, walk
from keenfit.engine.ir.operation import OPERATIONS, Accumulator, Kept, Op, Reduction
from keenfit.engine.ir.schedule import Loop, schedule_of
from keenfit.engine.runtime.jit import literal
from keenfit.engine.targets.assembly import Writer
from keenfit.engine.targets.library import Library
from keenfit.engine.targets.stages import is_nested, stages_of
from keenfit.engine.targets.strips import STRIP, Strip
from keenfit.engine.targets.task import Task

_MOST_NODES = 300  # a longer turn has enough work that does not wait, and more values than the nearest cache holds

Fetch = Callable[[Node, list[Any] | None], str | None]


class _Scope:
    """A scope has the values that one loop computes. ``before`` is the place ahead of the loop now open inside it."""

    def __init__(
        self,
        out: Writer,
        parent: _Scope | None = None,
        axis: str | None = None,
        fetch: Fetch | None = None,
    ) -> None:
        self.out = out
        self.parent = parent
        self._fetch = fetch
        self.vector_axis: str | None = (parent and parent.vector_axis) or axis
        self.values: dict[Node, str] = {}
        self.spread: dict[Node, str] = {}
        self.truths: dict[Node, str] = {}
        self.before: list[Any] | None = None

    def owner(self, node: Node) -> _Scope:
        """Return the innermost scope that has the node's value."""
        if self._fetch and node not in self.values:
            fetched = self._fetch(node, self.before)
            if fetched:
                self.values[node] = fetched
        return self if node in self.values or self.parent is None else self.parent.owner(node)

    def kind(self, node: Node) -> str:
        """Return the LLVM type of the node's value here."""
        return self.out.vector if self.vector_axis in node.axes else "double"

    def use(self, node: Node, kind: str) -> str:
        """Return the node's value in this type. One number is spread over a vector outside the loops that use it."""
        owner = self.owner(node)
        if kind == self.kind(node):
            return owner.values[node]
        if node.op is Op.CONST:
            return self.out.splat(node.number)
        if node not in owner.spread:
            owner.spread[node] = self.out.spread(owner.values[node], place=owner.before)
        return owner.spread[node]


class Site:
    """A site is where one node's code is written. The definition of an operation works with it."""

    def __init__(self, node: Node, scope: _Scope, task: Task, library: Library, exact: bool) -> None:
        self.node = node
        self.out = scope.out
        self.task = task
        self.library = library
        self.kind = scope.kind(node)
        self.mask = "i1" if self.kind == "double" else scope.out.mask
        self._scope = scope
        self._exact = exact

    def arg(self, k: int) -> str:
        return self._scope.use(self.node.args[k], self.kind)

    def args(self) -> list[str]:
        return [self._scope.use(arg, self.kind) for arg in self.node.args]

    def address(self, k: int) -> str:
        """Return the address of the values that this argument has kept."""
        return self._scope.use(self.node.args[k], "double")

    def literal(self, value: float) -> str:
        return literal(value) if self.kind == "double" else self.out.splat(value)

    def instruction(self, name: str, *operands: str) -> str:
        return self.out.value(f"{name} {self.kind} {', '.join(operands)}")

    def arithmetic(self, name: str, a: str, b: str) -> str:
        """Write an instruction that may be fused with another, unless it must round exactly."""
        return self.instruction(name if self._exact else f"{name} contract", a, b)

    def intrinsic(self, name: str) -> str:
        return self.out.intrinsic(name, self.kind, *self.args())

    def select(self, truth: str, a: str, b: str) -> str:
        return self.out.value(f"select {self.mask} {truth}, {self.kind} {a}, {self.kind} {b}")

    def compare(self, predicate: str) -> str:
        """Compare the arguments, and return 1 or 0. The mask is kept for ``truth``."""
        truth = self._scope.truths[self.node] = self.instruction(f"fcmp {predicate}", *self.args())
        return self.select(truth, self.literal(1), self.literal(0))

    def truth(self, k: int) -> str:
        """Return the mask of where this argument is not 0."""
        condition = self.node.args[k]
        scope = self._scope
        known = scope.truths.get(condition) if scope.kind(condition) == self.kind else None
        return known or self.instruction("fcmp une", self.arg(k), self.literal(0))

    def times_reciprocal(self) -> str | None:
        """Return a quotient as a product, if it is in a loop and one division ahead of all loops can serve it."""
        divisor = self.node.args[1]
        if self._exact:
            return None
        owner = self._scope.owner(divisor)
        if owner is self._scope or owner.parent:
            return None
        inverse = make(Op.RECIP, (divisor,))
        if inverse not in owner.values:
            owner.values[inverse] = self.out.value(f"fdiv double 1.0, {owner.values[divisor]}", owner.before)
        return self.arithmetic("fmul", self.arg(0), self._scope.use(inverse, self.kind))


class _Counter:
    """A counter opens a loop that runs at least once, with an ``index`` that starts at 0."""

    def __init__(self, out: Writer) -> None:
        self._out = out
        self._entry = out.block
        self._body, self._done = out.labels(2)
        self.index = out.name()
        out.jump(self._body)
        self._phis = out.place()

    def carry(self, accumulator: Accumulator, start: str, last_block: str) -> None:
        """Hand an accumulator on from each turn, which ends in ``last_block``, to the next."""
        sources = f"[{start}, %{self._entry}], [{accumulator.after}, %{last_block}]"
        self._phis.append(f"{accumulator.before} = phi {accumulator.kind} {sources}")

    def repeat(self, step: int, end: str) -> None:
        """Close the loop: it goes on while the index, raised by ``step``, is below ``end``."""
        out = self._out
        following = out.value(f"add i64 {self.index}, {step}")
        self._phis.append(f"{self.index} = phi i64 [0, %{self._entry}], [{following}, %{out.block}]")
        out.branch_if_less(following, end, self._body, self._done)
        out.start(self._done)


class _Rest(NamedTuple):
    """These are the ``length`` points from ``begin`` on that fill no vector. ``copies`` has them for each array."""

    begin: str
    length: str
    copies: dict[Node, str]


class Generator:
    """A generator writes the kernel of these outputs, once, for registers of so many doubles."""

    def __init__(self, outputs: Sequence[Node], register: int, per_point: bool) -> None:
        self.schedule = schedule_of(outputs, per_point)
        nodes = walk(outputs)
        self._is_small = sum(bool(node.axes) for node in nodes) < _MOST_NODES
        # A loop with another inside has no stages. Two registers at a time hide its latency instead.
        is_doubled = self._is_small and any(map(is_nested, self.schedule.body))
        self.out = Writer(2 * register if is_doubled else register, {})
        self._library = Library(self.out, nodes)
        self._pointers: dict[Node, str] = {}  # the address of each column and table
        self._allocated: list[str] = []

    def text(self) -> str:
        """Return the LLVM module. Its kernel runs a range of tasks, and returns how many of them were doubtful."""
        out = self.out
        self._stack = out.place()
        out.jump("task")
        out.line("%task_number = phi i64 [%first, %entry], [%next_task, %finish]")
        out.line("%doubtful = phi i64 [0, %entry], [%now_doubtful, %finish]")
        is_doubtful = self._write_task()
        out.jump("finish")
        out.line(f"%now_doubtful = add i64 %doubtful, {is_doubtful}")
        out.line("%next_task = add i64 %task_number, 1")
        out.branch_if_less("%next_task", "%last", "task", "done")
        out.start("done")
        out.line("ret i64 %now_doubtful")
        kernel = out.function("i64 @kernel(ptr %table, ptr %theta, ptr %rows, ptr noalias %out, i64 %first, i64 %last)")
        return "\n".join([*out.definitions.values(), kernel])

    def _write_task(self) -> str:
        """Write the work of one task, and return the flag that says whether its totals are doubtful."""
        self._task = Task(self.out, self.schedule)
        scope = _Scope(self.out)
        for leaf in self.schedule.leaves:
            known = self._pointers if leaf.axes else scope.values
            known[leaf] = self._write_node(leaf, scope)
        self._write_steps(self.schedule.body, scope)
        totals = [scope.values[node] for node in self.schedule.totals]
        is_doubtful = self._task.store_totals(totals) if totals else "0"
        self._free()
        return is_doubtful

    def _write_node(self, node: Node, scope: _Scope) -> str:
        code = OPERATIONS[node.op].code
        if not callable(code):
            raise TypeError(f"A {node.op} has no code until it is lowered.")
        return code(Site(node, scope, self._task, self._library, node in self.schedule.exact))

    def _write_steps(self, steps: Sequence[Node | Loop], scope: _Scope) -> None:
        for step in steps:
            if not isinstance(step, Loop):
                scope.values[step] = self._write_node(step, scope)
            elif scope.vector_axis:
                self._write_way_out()
                self._write_serial_loop(step, scope)
            else:
                self._write_vector_loop(step, scope)

    def _write_way_out(self) -> None:
        """Leave the kernel if it was told to stop. Only loops within loops can make a task last long."""
        out = self.out
        leave = out.label()
        stay = out.label()
        out.line(f"br i1 {self._task.is_stopped()}, label %{leave}, label %{stay}")
        out.start(leave)
        self._free()
        out.line("ret i64 0")
        out.start(stay)

    def _write_serial_loop(self, loop: Loop, scope: _Scope) -> None:
        """Write a loop inside another, which takes one value of its own axis in each turn."""
        out = self.out
        scope.before = out.place()
        counter = _Counter(out)
        inner = _Scope(out, scope, loop.axis)
        for node in loop.arrays:
            inner.values[node] = out.load("double", self._pointers[node], counter.index)
        self._write_steps(loop.body, inner)
        for node in loop.reductions:
            kind = scope.kind(node)
            [accumulator] = _reduction_of(node).accumulate(out, kind, inner.use(node.args[0], kind))
            counter.carry(accumulator, accumulator.initial, out.block)
            scope.values[node] = accumulator.after
        counter.repeat(1, self._task.lengths[loop.axis])
        scope.before = None

    def _write_vector_loop(self, loop: Loop, scope: _Scope) -> None:
        """Write an outermost loop, whose stages run over strips of whole vectors.

        They then run once more on a padded copy of the rest, whose spare lanes are not kept. So they are written once,
        and no turn pays for a mask.
        """
        out = self.out
        length = self._task.lengths[loop.axis]
        stages = stages_of(loop, out.width) if self._is_small else (loop,)
        rest = self._pad_rest(loop.arrays, length)
        for node in loop.reductions:
            if isinstance(OPERATIONS[node.op].code, Kept):
                scope.values[node] = self._allocate(length)
        scope.before = out.place()

        entry = out.block
        head, body, done = out.labels(3)
        begin = out.name()
        end = out.name()
        out.jump(head)
        phis = out.place()
        left = out.value(f"sub i64 {rest.begin}, {begin}")
        out.branch_if_less(begin, length, body, done)
        out.start(body)
        strip = self._next_strip(begin, left, rest, scope.before, is_short=len(stages) > 1)
        for stage in stages:
            self._write_stage(stage, scope, strip)
        out.line(f"{end} = add i64 {begin}, {strip.count}")
        phis.append(f"{begin} = phi i64 [0, %{entry}], [{end}, %{out.block}]")
        out.line(f"br label %{head}")
        out.start(done)

        scope.before = None
        for node, finals in strip.finals().items():
            scope.values[node] = _reduction_of(node).finish(out, finals, length)

    def _pad_rest(self, arrays: Sequence[Node], length: str) -> _Rest:
        """Copy what is left of each array after its last whole vector into a vector of its own."""
        out = self.out
        count = out.value(f"and i64 {length}, {out.width - 1}")
        begin = out.value(f"sub i64 {length}, {count}")
        copies = {node: out.value(f"alloca {out.vector}", self._stack) for node in arrays}
        for node, copy in copies.items():
            tail = out.offset(self._pointers[node], begin)
            out.line(f"call void {self._library.pad()}(ptr {copy}, ptr {tail}, i64 {count})")
        return _Rest(begin, count, copies)

    def _next_strip(self, begin: str, left: str, rest: _Rest, before: list[Any], is_short: bool) -> Strip:
        """Return the strip from ``begin`` on. If no points are ``left`` in whole vectors, it is the padded rest."""
        out = self.out
        is_rest = out.value(f"icmp eq i64 {left}, 0")
        whole = out.smaller(left, STRIP) if is_short else left
        addresses = {
            node: out.choose(is_rest, "ptr", copy, out.offset(self._pointers[node], begin))
            for node, copy in rest.copies.items()
        }
        return Strip(out, self._stack, before, addresses, begin, out.choose(is_rest, "i64", rest.length, whole))

    def _write_stage(self, stage: Loop, scope: _Scope, strip: Strip) -> None:
        """Write the loop in which one stage passes over a strip, one vector in each turn."""
        out = self.out
        ahead = out.place()
        counter = _Counter(out)
        inner = _Scope(out, scope, stage.axis, partial(strip.fetch, counter.index))
        self._write_steps(stage.body, inner)
        running = self._write_results(stage, scope, inner, out.value(f"add i64 {strip.begin}, {counter.index}"))
        strip.offer(inner.values, counter.index)
        last_block = out.block
        counter.repeat(out.width, strip.count)
        for node, accumulators in running.items():
            for accumulator in accumulators:
                counter.carry(accumulator, strip.carry(node, accumulator, ahead), last_block)

    def _write_results(
        self, stage: Loop, scope: _Scope, inner: _Scope, position: str
    ) -> dict[Node, Sequence[Accumulator]]:
        """Store what a turn has computed, or add it to its reductions. Return the accumulators of each of those."""
        out = self.out
        if stage.stored:
            vectors = [inner.use(node, out.vector) for node in stage.stored]
            self._task.store_points(vectors, out.value(f"add i64 {self._task.begin}, {position}"))
        running = {}
        for node in stage.reductions:
            code = OPERATIONS[node.op].code
            vector = inner.use(node.args[0], out.vector)
            if isinstance(code, Reduction):
                running[node] = code.accumulate(out, out.vector, vector)
            else:
                out.line(f"store {out.vector} {vector}, ptr {out.offset(scope.values[node], position)}, align 8")
        return running

    def _allocate(self, length: str) -> str:
        """Return room for so many values and a spare vector, until the task ends. A thread's stack may be too small."""
        out = self.out
        out.definitions["@malloc"] = "declare noalias ptr @malloc(i64) nounwind\ndeclare void @free(ptr) nounwind"
        count = out.value(f"add i64 {length}, {out.width}")
        size = out.value(f"mul i64 {count}, 8")
        self._allocated.append(out.value(f"call ptr @malloc(i64 {size})"))
        return self._allocated[-1]

    def _free(self) -> None:
        for memory in self._allocated:
            self.out.line(f"call void @free(ptr {memory})")


def _reduction_of(node: Node) -> Reduction:
    return cast(Reduction, OPERATIONS[node.op].code)
