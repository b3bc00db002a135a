"""Turn graphs into one function of LLVM text.

The function works through tasks: one block of the data for one problem. Each node is computed in the outermost loop
that binds its axes. The outermost loop runs on vectors, and loops inside it run one value at a time.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from keenfit.engine.ir.graph import DATA, SUMS, Node, make, walk
from keenfit.engine.math.functions import STEPS
from keenfit.engine.runtime.jit import literal
from keenfit.engine.targets.assembly import Writer
from keenfit.engine.targets.library import Library
from keenfit.engine.targets.vector_math import INLINE

# The table of whole numbers that a kernel reads: these, each other axis's length, and two for each column
# (its address and its stride from row to row).
HEADER = ("parameters", "blocks", "length", "padded", "offsets", "scalars", "scalar_stride", "block")
_ARITHMETIC = {"add": "fadd", "sub": "fsub", "mul": "fmul", "div": "fdiv"}
_COMPARISONS = {"lt": "olt", "le": "ole", "eq": "oeq"}
_EDGED = {"sqrt", "power", "log", "arcsin", "arccos", "arccosh", *STEPS}
_MOST_INLINED = 8


class _Scope:
    """The values that one loop computes. ``before`` is the place just ahead of the loop now open inside it."""

    def __init__(self, parent: _Scope | None, axis: str | None) -> None:
        self.parent = parent
        self.axes: frozenset[str] = parent.axes | {axis} if parent and axis else frozenset()
        self.vector_axis: str | None = (parent and parent.vector_axis) or axis
        self.values: dict[Node, str] = {}
        self.spread: dict[Node, str] = {}
        self.truths: dict[Node, str] = {}
        self.before: list[Any] | None = None

    def owner(self, node: Node) -> _Scope | None:
        return self if node in self.values else self.parent and self.parent.owner(node)

    def __contains__(self, node: object) -> bool:
        return node in self.values or (self.parent is not None and node in self.parent)


class Generator:
    """With ``per_point`` the outputs are stored for each point; otherwise one value of each is stored for each task."""

    def __init__(self, outputs: Sequence[Node], width: int, per_point: bool) -> None:
        self.outputs, self.order, self.per_point = outputs, walk(outputs), per_point
        self.scalars = [node.payload for node in self.order if node.op == "scalar"]
        self.columns = [node.payload for node in self.order if node.op == "column"]
        self.axes = list(dict.fromkeys(axis for axis, _ in self.columns if axis != DATA))
        self.out = Writer(width, {})
        self._library = Library(self.out, sum(node.op in INLINE for node in self.order if node.axes) <= _MOST_INLINED)
        self._pointers: dict[Node, str] = {}
        self._lengths: dict[str, str] = {}
        # Where a last bit decides between a number and NaN, or between two branches, round exactly as NumPy does.
        edged = [arg for node in self.order if node.op in _EDGED for arg in node.args]
        self._exact = set(walk(edged, keep=lambda node: node.op in (*_ARITHMETIC, "neg", "abs", "square", "where")))

    def text(self) -> str:
        out = self.out
        self._stack = out.place()
        out.jump("task")
        out.line("%task_number = phi i64 [%first, %entry], [%next_task, %finish]")
        out.line("%doubtful = phi i64 [0, %entry], [%now_doubtful, %finish]")
        scope = _Scope(None, None)
        self._locate(scope)
        self._compute(self.outputs, scope)
        if self.per_point:
            self._vector_loop(DATA, [], scope, self.outputs)
            flagged = "0"
        else:
            flagged = self._store_totals(scope)
        out.jump("finish")
        out.line(f"%now_doubtful = add i64 %doubtful, {flagged}")
        out.line("%next_task = add i64 %task_number, 1")
        out.line(f"br i1 {out.value('icmp slt i64 %next_task, %last')}, label %task, label %done")
        out.start("done")
        out.line("ret i64 %now_doubtful")
        kernel = out.function("i64 @kernel(ptr %table, ptr %theta, ptr %rows, ptr noalias %out, i64 %first, i64 %last)")
        return "\n".join([*out.definitions.values(), kernel])

    def _at(self, pointer: str, index: str | int) -> str:
        return self.out.value(f"getelementptr double, ptr {pointer}, i64 {index}")

    def _load(self, kind: str, pointer: str, index: str | int) -> str:
        return self.out.value(f"load {kind}, ptr {self._at(pointer, index)}, align 8")

    def _locate(self, scope: _Scope) -> None:
        """Find this task's parameters, scalars and stretch of each column."""
        value = self.out.value
        self._header = header = {name: self._load("i64", "%table", k) for k, name in enumerate(HEADER)}
        self._problem = problem = value(f"udiv i64 %task_number, {header['blocks']}")
        block = value(f"urem i64 %task_number, {header['blocks']}")
        self._begin = value(f"mul i64 {block}, {header['block']}")
        row = self._load("i64", "%rows", problem)
        # Without offsets, the first two entries of the table are read in their place and ignored.
        ragged = value(f"icmp ne i64 {header['offsets']}, 0")
        offsets = self._at(value(f"inttoptr i64 {header['offsets']} to ptr"), row)
        ends = value(f"select i1 {ragged}, ptr {offsets}, ptr %table")
        low, high = self._load("i64", ends, 0), self._load("i64", ends, 1)
        length = value(f"select i1 {ragged}, i64 {value(f'sub i64 {high}, {low}')}, i64 {header['length']}")
        start = value(f"add i64 {value(f'select i1 {ragged}, i64 {low}, i64 0')}, {self._begin}")
        left = value(f"sub i64 {length}, {self._begin}")
        left = value(f"select i1 {value(f'icmp sgt i64 {left}, 0')}, i64 {left}, i64 0")
        most = header["block"]
        self._lengths[DATA] = value(f"select i1 {value(f'icmp slt i64 {left}, {most}')}, i64 {left}, i64 {most}")
        for k, axis in enumerate(self.axes):
            self._lengths[axis] = self._load("i64", "%table", len(HEADER) + k)
        theta = self._at("%theta", value(f"mul i64 {problem}, {header['parameters']}"))
        scalars = self._at(
            value(f"inttoptr i64 {header['scalars']} to ptr"), value(f"mul i64 {row}, {header['scalar_stride']}")
        )
        for node in self.order:
            if node.op == "const":
                scope.values[node], scope.spread[node] = literal(node.payload), self.out.splat(node.payload)
            elif node.op == "parameter":
                scope.values[node] = self._load("double", theta, node.payload)
            elif node.op == "scalar":
                scope.values[node] = self._load("double", scalars, self.scalars.index(node.payload))
            elif node.op == "first":
                scope.values[node] = value(f"uitofp i1 {value(f'icmp eq i64 {block}, 0')} to double")
            elif node.op == "table":
                self._pointers[node] = self._library.array(node.payload[1])
                self._lengths[node.payload[0]] = str(len(node.payload[1]))
            elif node.op == "column":
                at = len(HEADER) + len(self.axes) + 2 * self.columns.index(node.payload)
                stride = self._load("i64", "%table", at + 1)
                pointer = self._at(self._load("ptr", "%table", at), value(f"mul i64 {row}, {stride}"))
                self._pointers[node] = self._at(pointer, start) if node.payload[0] == DATA else pointer

    def _store_totals(self, scope: _Scope) -> str:
        """Returns 1 if the first output is finite and another is not."""
        out, value = self.out, self.out.value
        target = self._at("%out", value(f"mul i64 %task_number, {len(self.outputs)}"))
        for k, node in enumerate(self.outputs):
            out.line(f"store double {scope.values[node]}, ptr {self._at(target, k)}")
        first = others = scope.values[self.outputs[0]]
        for node in dict.fromkeys(self.outputs[1:]):
            others = value(f"fadd double {others}, {scope.values[node]}")
        finite = [value(f"fcmp oeq double {value(f'fsub double {v}, {v}')}, 0.0") for v in (first, others)]
        return value(f"zext i1 {value(f'xor i1 {finite[0]}, {finite[1]}')} to i64")

    def _compute(self, targets: Sequence[Node], scope: _Scope) -> None:
        """Compute all below ``targets`` that needs no further axis. Sums that can share a loop do."""
        stage: dict[Node, int] = {}
        stages: dict[int, list[Node]] = {}
        for node in walk(targets, skip=scope):
            stage[node] = max([stage.get(arg, 0) for arg in node.args], default=0)
            if node.axes <= scope.axes:
                if node.op in SUMS:
                    stage[node] = len(self.order) if node.payload == DATA else stage[node] + 1
                stages.setdefault(stage[node], []).append(node)
        for _, nodes in sorted(stages.items()):
            sums = [node for node in nodes if node.op in SUMS]
            for axis in dict.fromkeys(node.payload for node in sums):
                loop = self._serial_loop if scope.vector_axis else self._vector_loop
                loop(axis, [node for node in sums if node.payload == axis], scope)
            for node in nodes:
                if node.op not in SUMS:
                    scope.values[node] = self._operation(node, scope)

    def _kind(self, node: Node, scope: _Scope) -> str:
        return self.out.vector if scope.vector_axis in node.axes else "double"

    def _use(self, node: Node, kind: str, scope: _Scope) -> str:
        owner = scope.owner(node)
        assert owner is not None
        if kind == self._kind(node, scope):
            return owner.values[node]
        if node not in owner.spread:
            owner.spread[node] = self.out.spread(owner.values[node], place=owner.before)
        return owner.spread[node]

    def _operation(self, node: Node, scope: _Scope) -> str:
        out, op, kind = self.out, node.op, self._kind(node, scope)
        exact = node in self._exact
        flags = "" if exact else "contract "
        mask = "i1" if kind == "double" else out.mask
        zero, one = (literal(v) if kind == "double" else out.splat(v) for v in (0.0, 1.0))
        if op in ("frozen", "exp_like"):
            return self._use(node.args[0], kind, scope)
        if op == "where":
            condition = node.args[0]
            truth = scope.truths.get(condition) if self._kind(condition, scope) == kind else None
            truth = truth or out.value(f"fcmp une {kind} {self._use(condition, kind, scope)}, {zero}")
            a, b = (self._use(arg, kind, scope) for arg in node.args[1:])
            return out.value(f"select {mask} {truth}, {kind} {a}, {kind} {b}")
        if op == "div" and not exact and (owner := scope.owner(node.args[1])) not in (scope, None) and not owner.axes:
            inverse = make("recip", node.args[1:])
            if inverse not in owner.values:
                owner.values[inverse] = out.value(f"fdiv double 1.0, {owner.values[node.args[1]]}", owner.before)
            return out.value(
                f"fmul contract {kind} {self._use(node.args[0], kind, scope)}, {self._use(inverse, kind, scope)}"
            )
        args = [self._use(arg, kind, scope) for arg in node.args]
        if op in _ARITHMETIC:
            return out.value(f"{_ARITHMETIC[op]} {flags}{kind} {args[0]}, {args[1]}")
        if op in _COMPARISONS:
            scope.truths[node] = out.value(f"fcmp {_COMPARISONS[op]} {kind} {args[0]}, {args[1]}")
            return out.value(f"select {mask} {scope.truths[node]}, {kind} {one}, {kind} {zero}")
        if op == "neg":
            return out.value(f"fneg {kind} {args[0]}")
        if op == "square":
            return out.value(f"fmul {flags}{kind} {args[0]}, {args[0]}")
        if op == "recip":
            return out.value(f"fdiv {kind} {one}, {args[0]}")
        if op == "absorb":
            a, b = (out.value(f"fcmp oeq {kind} {arg}, {zero}") for arg in args)
            product = out.value(f"fmul {kind} {args[0]}, {args[1]}")
            return out.value(f"select {mask} {out.value(f'or {mask} {a}, {b}')}, {kind} {zero}, {kind} {product}")
        return self._library.call(node, kind, args)

    def _arrays(self, axis: str, targets: Sequence[Node], scope: _Scope) -> list[Node]:
        return [node for node in walk(targets, skip=scope) if node in self._pointers and node.payload[0] == axis]

    def _serial_loop(self, axis: str, sums: Sequence[Node], scope: _Scope) -> None:
        out, inner = self.out, _Scope(scope, axis)
        scope.before, entry, body, done = out.place(), out.block, out.label(), out.label()
        out.jump(body)
        phis, index, terms = out.place(), out.name(), [node.args[0] for node in sums]
        for node in self._arrays(axis, terms, scope):
            inner.values[node] = self._load("double", self._pointers[node], index)
        self._compute(terms, inner)
        for node, term in zip(sums, terms, strict=True):
            kind = self._kind(node, scope)
            [(_, initial, old, scope.values[node])] = self._accumulate(node, kind, self._use(term, kind, inner))
            phis.append(f"{old} = phi {kind} [{initial}, %{entry}], [{scope.values[node]}, %{out.block}]")
        following = out.value(f"add i64 {index}, 1")
        phis.append(f"{index} = phi i64 [0, %{entry}], [{following}, %{out.block}]")
        out.line(f"br i1 {out.value(f'icmp slt i64 {following}, {self._lengths[axis]}')}, label %{body}, label %{done}")
        out.start(done)
        scope.before = None

    def _vector_loop(self, axis: str, sums: Sequence[Node], scope: _Scope, stored: Sequence[Node] = ()) -> None:
        """The body runs over the whole vectors, then once more on a padded copy of the rest, whose spare lanes are
        put back as they were. So it is written once, and no iteration pays for a mask."""
        out, value, inner = self.out, self.out.value, _Scope(scope, axis)
        targets, length = [*(node.args[0] for node in sums), *stored], self._lengths[axis]
        rest = value(f"and i64 {length}, {out.width - 1}")
        whole = value(f"sub i64 {length}, {rest}")
        copies = {node: value(f"alloca {out.vector}", self._stack) for node in self._arrays(axis, targets, scope)}
        for node, copy in copies.items():
            out.line(
                f"call void {self._library.pad()}(ptr {copy}, ptr {self._at(self._pointers[node], whole)}, i64 {rest})"
            )
        scope.before, entry = out.place(), out.block
        phase, body, after, done = (out.label() for _ in range(4))
        out.jump(phase)
        is_rest, phase_phis = value(f"phi i1 [false, %{entry}], [true, %{after}]"), out.place()
        count = value(f"select i1 {is_rest}, i64 {rest}, i64 {whole}")
        skipped = value(f"add i64 {self._begin}, {value(f'select i1 {is_rest}, i64 {whole}, i64 0')}")
        sources = {
            node: value(f"select i1 {is_rest}, ptr {copy}, ptr {self._pointers[node]}") for node, copy in copies.items()
        }
        out.line(f"br i1 {value(f'icmp sgt i64 {count}, 0')}, label %{body}, label %{after}")
        out.start(body)
        body_phis, index = out.place(), out.name()
        for node, source in sources.items():
            inner.values[node] = self._load(out.vector, source, index)
        lanes = "<" + ", ".join(f"double {literal(lane)}" for lane in range(out.width)) + ">"
        position = value(f"add i64 {skipped}, {index}")
        inner.values[make("index")] = value(
            f"fadd {out.vector} {out.spread(value(f'sitofp i64 {position} to double'))}, {lanes}"
        )
        self._compute(targets, inner)
        self._store_points(stored, position, inner)
        running = {
            node: self._accumulate(node, out.vector, self._use(node.args[0], out.vector, inner)) for node in sums
        }
        following, latch = value(f"add i64 {index}, {out.width}"), out.block
        body_phis.append(f"{index} = phi i64 [0, %{phase}], [{following}, %{latch}]")
        out.line(f"br i1 {value(f'icmp slt i64 {following}, {count}')}, label %{body}, label %{after}")
        out.start(after)
        after_phis = out.place()
        out.line(f"br i1 {is_rest}, label %{done}, label %{phase}")
        out.start(done)
        scope.before = None
        used = value(f"fcmp olt {out.vector} {lanes}, {out.spread(value(f'sitofp i64 {rest} to double'))}")
        for node, accumulators in running.items():
            finals = []
            for kind, initial, old, new in accumulators:
                kept, ended = out.name(), out.name()
                phase_phis.append(f"{kept} = phi {kind} [{initial}, %{entry}], [{ended}, %{after}]")
                body_phis.append(f"{old} = phi {kind} [{kept}, %{phase}], [{new}, %{latch}]")
                after_phis.append(f"{ended} = phi {kind} [{kept}, %{phase}], [{new}, %{latch}]")
                finals.append(value(f"select {out.mask} {used}, {kind} {ended}, {kind} {kept}"))
            scope.values[node] = self._across_lanes(node, finals, length)

    def _store_points(self, stored: Sequence[Node], position: str, scope: _Scope) -> None:
        if stored:
            value, padded = self.out.value, self._header["padded"]
            line = value(f"mul i64 {value(f'mul i64 {self._problem}, {len(stored)}')}, {padded}")
            target = self._at("%out", value(f"add i64 {line}, {position}"))
            for node in stored:
                self.out.line(
                    f"store {self.out.vector} {self._use(node, self.out.vector, scope)}, ptr {target}, align 8"
                )
                target = self._at(target, padded)

    def _accumulate(self, node: Node, kind: str, term: str) -> list[tuple[str, str, str, str]]:
        """Each accumulator's type, first value, and names before and after this term."""
        out, value, vector, integers = self.out, self.out.value, self.out.vector, self.out.integers
        if node.op == "sum":
            old = out.name()
            return [(kind, "zeroinitializer", old, value(f"fadd contract {kind} {old}, {term}"))]
        if node.op == "largest":
            old, lowest = out.name(), out.splat(-math.inf) if kind == vector else literal(-math.inf)
            greater = f"{out.mask if kind == vector else 'i1'} {value(f'fcmp ogt {kind} {term}, {old}')}"
            return [(kind, lowest, old, value(f"select {greater}, {kind} {term}, {kind} {old}"))]
        # A running product whose exponent is moved to a whole number. An exponent field of 0, or of 2047 and more
        # (infinite, NaN or negative), sets a high bit in the third accumulator.
        product, exponents, strays = out.name(), out.name(), out.name()
        bits = value(f"bitcast {vector} {value(f'fmul {vector} {product}, {term}')} to {integers}")
        exponent = value(f"lshr {integers} {bits}, splat (i64 52)")
        mantissa = value(
            f"or {integers} {value(f'and {integers} {bits}, splat (i64 {2**52 - 1})')}, splat (i64 {1023 << 52})"
        )
        below, above = (value(f"add {integers} {exponent}, splat (i64 {step})") for step in (-1, 1))
        return [
            (vector, out.splat(1.0), product, value(f"bitcast {integers} {mantissa} to {vector}")),
            (integers, "zeroinitializer", exponents, value(f"add {integers} {exponents}, {exponent}")),
            (
                integers,
                "zeroinitializer",
                strays,
                value(f"or {integers} {strays}, {value(f'or {integers} {below}, {above}')}"),
            ),
        ]

    def _across_lanes(self, node: Node, finals: Sequence[str], length: str) -> str:
        out, value = self.out, self.out.value
        if node.op == "sum":
            return out.across("fadd", "double", finals[0], "-0.0")
        if node.op == "largest":
            return out.across("fmax", "double", finals[0])
        exponent = value(f"sub i64 {out.across('add', 'i64', finals[1])}, {value(f'mul i64 {length}, 1023')}")
        scaled = value(f"fmul double {value(f'sitofp i64 {exponent} to double')}, {literal(math.log(2))}")
        logarithm = value(
            f"fadd double {scaled}, {out.intrinsic('log', 'double', out.across('fmul', 'double', finals[0], '1.0'))}"
        )
        sound = value(f"icmp ult i64 {out.across('or', 'i64', finals[2])}, 2048")
        return value(f"select i1 {sound}, double {logarithm}, double {literal(math.nan)}")
