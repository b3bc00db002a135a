"""The LLVM target: a schedule as one function, which works through tasks.

The outermost loop runs on vectors, and loops inside it run one value at a time.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, cast

from keenfit.engine.ir.graph import Node, make, walk
from keenfit.engine.ir.operation import OPERATIONS, Kept, Op, Reduction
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
    """The values that one loop computes. ``before`` is the place just ahead of the loop now open inside it."""

    def __init__(
        self,
        out: Writer,
        parent: _Scope | None = None,
        axis: str | None = None,
        fetch: Fetch | None = None,
    ) -> None:
        self.out, self.parent, self._fetch = out, parent, fetch
        self.vector_axis: str | None = (parent and parent.vector_axis) or axis
        self.values: dict[Node, str] = {}
        self.spread: dict[Node, str] = {}
        self.truths: dict[Node, str] = {}
        self.before: list[Any] | None = None

    def owner(self, node: Node) -> _Scope:
        if self._fetch and node not in self.values and (fetched := self._fetch(node, self.before)):
            self.values[node] = fetched
        return self if node in self.values or self.parent is None else self.parent.owner(node)

    def kind(self, node: Node) -> str:
        return self.out.vector if self.vector_axis in node.axes else "double"

    def use(self, node: Node, kind: str) -> str:
        """The node's value in this type. One number is spread over a vector outside the loops that use it."""
        owner = self.owner(node)
        if kind == self.kind(node):
            return owner.values[node]
        if node not in owner.spread:
            value, is_literal = owner.values[node], node.op is Op.CONST
            owner.spread[node] = (
                self.out.splat(node.payload) if is_literal else self.out.spread(value, place=owner.before)
            )
        return owner.spread[node]


class Site:
    """The place where one node's code is written: what an operation's definition works with."""

    def __init__(self, node: Node, scope: _Scope, task: Task, library: Library, exact: bool) -> None:
        self.node, self.out, self.task, self.library, self.kind = node, scope.out, task, library, scope.kind(node)
        self.mask, self._scope, self._exact = "i1" if self.kind == "double" else scope.out.mask, scope, exact

    def arg(self, k: int) -> str:
        return self._scope.use(self.node.args[k], self.kind)

    def args(self) -> list[str]:
        return [self._scope.use(arg, self.kind) for arg in self.node.args]

    def address(self, k: int) -> str:
        """Of the values that this argument has kept."""
        return self._scope.use(self.node.args[k], "double")

    def literal(self, value: float) -> str:
        return literal(value) if self.kind == "double" else self.out.splat(value)

    def instruction(self, name: str, *operands: str) -> str:
        return self.out.value(f"{name} {self.kind} {', '.join(operands)}")

    def arithmetic(self, name: str, a: str, b: str) -> str:
        """An instruction that may be fused with another, unless it must round exactly."""
        return self.instruction(name if self._exact else f"{name} contract", a, b)

    def intrinsic(self, name: str) -> str:
        return self.out.intrinsic(name, self.kind, *self.args())

    def select(self, truth: str, a: str, b: str) -> str:
        return self.out.value(f"select {self.mask} {truth}, {self.kind} {a}, {self.kind} {b}")

    def compare(self, predicate: str) -> str:
        """1 or 0. The mask is kept for ``truth``."""
        truth = self._scope.truths[self.node] = self.instruction(f"fcmp {predicate}", *self.args())
        return self.select(truth, self.literal(1), self.literal(0))

    def truth(self, k: int) -> str:
        """Where this argument is not 0, as a mask."""
        condition, scope = self.node.args[k], self._scope
        known = scope.truths.get(condition) if scope.kind(condition) == self.kind else None
        return known or self.instruction("fcmp une", self.arg(k), self.literal(0))

    def times_reciprocal(self) -> str | None:
        """A quotient as a product, if it is in a loop and one division ahead of all loops can serve it."""
        divisor = self.node.args[1]
        if self._exact or (owner := self._scope.owner(divisor)) is self._scope or owner.parent:
            return None
        if (inverse := make(Op.RECIP, (divisor,))) not in owner.values:
            owner.values[inverse] = self.out.value(f"fdiv double 1.0, {owner.values[divisor]}", owner.before)
        return self.arithmetic("fmul", self.arg(0), self._scope.use(inverse, self.kind))


class Generator:
    """Writes the kernel of these outputs, once, for registers of so many doubles."""

    def __init__(self, outputs: Sequence[Node], register: int, per_point: bool) -> None:
        self.schedule = schedule_of(outputs, per_point)
        self._is_small = sum(bool(node.axes) for node in walk(outputs)) < _MOST_NODES
        # A loop with another inside has no stages. Two registers at a time hide its latency instead.
        self.out = Writer(register * (2 if self._is_small and any(map(is_nested, self.schedule.body)) else 1), {})
        self._library, self._pointers = Library(self.out, walk(outputs)), dict[Node, str]()
        self._allocated: list[str] = []

    def text(self) -> str:
        out, schedule = self.out, self.schedule
        self._stack = out.place()
        out.jump("task")
        out.line("%task_number = phi i64 [%first, %entry], [%next_task, %finish]")
        out.line("%doubtful = phi i64 [0, %entry], [%now_doubtful, %finish]")
        self._task, scope = Task(out, schedule), _Scope(out)
        for leaf in schedule.leaves:
            (self._pointers if leaf.axes else scope.values)[leaf] = self._write_node(leaf, scope)
        self._write_steps(schedule.body, scope)
        totals = [scope.values[node] for node in schedule.totals]
        flagged = self._task.store_totals(totals) if totals else "0"
        self._free()
        out.jump("finish")
        out.line(f"%now_doubtful = add i64 %doubtful, {flagged}")
        out.line("%next_task = add i64 %task_number, 1")
        out.line(f"br i1 {out.value('icmp slt i64 %next_task, %last')}, label %task, label %done")
        out.start("done")
        out.line("ret i64 %now_doubtful")
        kernel = out.function("i64 @kernel(ptr %table, ptr %theta, ptr %rows, ptr noalias %out, i64 %first, i64 %last)")
        return "\n".join([*out.definitions.values(), kernel])

    def _write_node(self, node: Node, scope: _Scope) -> str:
        if not callable(code := OPERATIONS[node.op].code):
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
        """Only loops within loops can make a task last much longer than reading its inputs does."""
        out, leave, stay = self.out, self.out.label(), self.out.label()
        out.line(f"br i1 {self._task.is_stopped()}, label %{leave}, label %{stay}")
        out.start(leave)
        self._free()
        out.line("ret i64 0")
        out.start(stay)

    def _write_serial_loop(self, loop: Loop, scope: _Scope) -> None:
        out, inner, length = self.out, _Scope(self.out, scope, loop.axis), self._task.lengths[loop.axis]
        scope.before, entry, body, done = out.place(), out.block, out.label(), out.label()
        out.jump(body)
        phis, index = out.place(), out.name()
        for node in loop.arrays:
            inner.values[node] = out.load("double", self._pointers[node], index)
        self._write_steps(loop.body, inner)
        for node in loop.reductions:
            kind = scope.kind(node)
            [(_, initial, old, new)] = _reduction_of(node).accumulate(out, kind, inner.use(node.args[0], kind))
            phis.append(f"{old} = phi {kind} [{initial}, %{entry}], [{new}, %{out.block}]")
            scope.values[node] = new
        following = out.value(f"add i64 {index}, 1")
        phis.append(f"{index} = phi i64 [0, %{entry}], [{following}, %{out.block}]")
        out.line(f"br i1 {out.value(f'icmp slt i64 {following}, {length}')}, label %{body}, label %{done}")
        out.start(done)
        scope.before = None

    def _write_vector_loop(self, loop: Loop, scope: _Scope) -> None:
        """The stages run over strips of whole vectors, then once more on a padded copy of the rest, whose spare lanes
        are not kept. So they are written once, and no turn pays for a mask."""
        out, value, length = self.out, self.out.value, self._task.lengths[loop.axis]
        stages = stages_of(loop, out.width) if self._is_small else (loop,)
        rest = value(f"and i64 {length}, {out.width - 1}")
        whole = value(f"sub i64 {length}, {rest}")
        copies = {node: value(f"alloca {out.vector}", self._stack) for node in loop.arrays}
        for node, copy in copies.items():
            tail = out.offset(self._pointers[node], whole)
            out.line(f"call void {self._library.pad()}(ptr {copy}, ptr {tail}, i64 {rest})")
        kept = [node for node in loop.reductions if isinstance(OPERATIONS[node.op].code, Kept)]
        scope.values |= {node: self._allocate(length) for node in kept}
        scope.before, entry = out.place(), out.block
        head, body, done, begin, end = out.label(), out.label(), out.label(), out.name(), out.name()
        out.jump(head)
        phis, left = out.place(), value(f"sub i64 {whole}, {begin}")
        out.line(f"br i1 {value(f'icmp slt i64 {begin}, {length}')}, label %{body}, label %{done}")
        out.start(body)
        is_rest = value(f"icmp eq i64 {left}, 0")
        if len(stages) > 1:
            left = value(f"select i1 {value(f'icmp slt i64 {left}, {STRIP}')}, i64 {left}, i64 {STRIP}")
        addresses = {
            node: value(f"select i1 {is_rest}, ptr {copy}, ptr {out.offset(self._pointers[node], begin)}")
            for node, copy in copies.items()
        }
        count = value(f"select i1 {is_rest}, i64 {rest}, i64 {left}")
        strip = Strip(out, self._stack, scope.before, addresses, begin, count)
        for stage in stages:
            self._write_stage(stage, scope, strip)
        out.line(f"{end} = add i64 {begin}, {count}")
        phis.append(f"{begin} = phi i64 [0, %{entry}], [{end}, %{out.block}]")
        out.line(f"br label %{head}")
        out.start(done)
        scope.before = None
        for node, finals in strip.finals().items():
            scope.values[node] = _reduction_of(node).finish(out, finals, length)

    def _write_stage(self, stage: Loop, scope: _Scope, strip: Strip) -> None:
        out, running = self.out, {}
        ahead, entry, body, done, index = out.place(), out.block, out.label(), out.label(), out.name()
        out.jump(body)
        phis, inner = out.place(), _Scope(out, scope, stage.axis, partial(strip.fetch, index))
        self._write_steps(stage.body, inner)
        position = out.value(f"add i64 {strip.begin}, {index}")
        if stage.stored:
            vectors = [inner.use(node, out.vector) for node in stage.stored]
            self._task.store_points(vectors, out.value(f"add i64 {self._task.begin}, {position}"))
        for node in stage.reductions:
            code, term = OPERATIONS[node.op].code, inner.use(node.args[0], out.vector)
            if isinstance(code, Reduction):
                running[node] = code.accumulate(out, out.vector, term)
            else:
                out.line(f"store {out.vector} {term}, ptr {out.offset(scope.values[node], position)}, align 8")
        strip.offer(inner.values, index)
        following, latch = out.value(f"add i64 {index}, {out.width}"), out.block
        phis.append(f"{index} = phi i64 [0, %{entry}], [{following}, %{latch}]")
        out.line(f"br i1 {out.value(f'icmp slt i64 {following}, {strip.count}')}, label %{body}, label %{done}")
        out.start(done)
        for node, accumulators in running.items():
            for one in accumulators:
                so_far = strip.carry(node, one, ahead)
                phis.append(f"{one.before} = phi {one.kind} [{so_far}, %{entry}], [{one.after}, %{latch}]")

    def _allocate(self, length: str) -> str:
        """Room for so many values and a spare vector, until the task ends. A thread's stack may be too small."""
        out = self.out
        out.definitions["@malloc"] = "declare noalias ptr @malloc(i64) nounwind\ndeclare void @free(ptr) nounwind"
        size = out.value(f"mul i64 {out.value(f'add i64 {length}, {out.width}')}, 8")
        self._allocated.append(out.value(f"call ptr @malloc(i64 {size})"))
        return self._allocated[-1]

    def _free(self) -> None:
        for memory in self._allocated:
            self.out.line(f"call void @free(ptr {memory})")


def _reduction_of(node: Node) -> Reduction:
    return cast(Reduction, OPERATIONS[node.op].code)
