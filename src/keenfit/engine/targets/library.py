"""The functions that a kernel calls, each defined in its module on first use."""

from __future__ import annotations

from collections.abc import Sequence

from keenfit.engine.ir.graph import Node
from keenfit.engine.math.functions import FUNCTIONS
from keenfit.engine.runtime.jit import literal, scipy_address
from keenfit.engine.targets.assembly import Writer
from keenfit.engine.targets.vector_math import INLINE, TRIGONOMETRIC_REACH, VectorMath

_INTRINSICS = {"sqrt": "sqrt", "abs": "fabs", "floor": "floor", "ceil": "ceil", "rint": "rint"}


class Library:
    def __init__(self, out: Writer, inline: bool) -> None:
        self._out, self._inline = out, inline
        self._numbered: dict[object, int] = {}

    def call(self, node: Node, kind: str, args: Sequence[str]) -> str:
        out = self._out
        if node.op in _INTRINSICS:
            return out.intrinsic(_INTRINSICS[node.op], kind, *args)
        if node.op in FUNCTIONS and FUNCTIONS[node.op].carried:
            return args[0]
        if kind == "double":
            return _called(out, self._scalar(node), kind, args)
        if self._inline and node.op in INLINE:
            return INLINE[node.op](VectorMath(out), *args)
        return _called(out, self._vector(node), kind, args)

    def array(self, values: Sequence[float]) -> str:
        name = f"@array{self._number(values)}"
        cells = ", ".join(f"double {literal(value)}" for value in values)
        self._out.definitions[name] = f"{name} = private constant [{len(values)} x double] [{cells}]"
        return name

    def pad(self) -> str:
        """Fills one vector with the last ``count`` values of a column, repeating the final one."""
        self._out.definitions["@pad"] = f"""define internal void @pad(ptr %to, ptr %from, i64 %count) nounwind {{
entry:
%last = sub i64 %count, 1
%any = icmp sgt i64 %count, 0
br i1 %any, label %loop, label %done
loop:
%lane = phi i64 [0, %entry], [%next, %loop]
%inside = icmp slt i64 %lane, %last
%at = select i1 %inside, i64 %lane, i64 %last
%source = getelementptr double, ptr %from, i64 %at
%target = getelementptr double, ptr %to, i64 %lane
%value = load double, ptr %source
store double %value, ptr %target
%next = add i64 %lane, 1
%more = icmp slt i64 %next, {self._out.width}
br i1 %more, label %loop, label %done
done:
ret void
}}"""
        return "@pad"

    def _number(self, key: object) -> int:
        return self._numbered.setdefault(key, len(self._numbered))

    def _scalar(self, node: Node) -> str:
        definitions, arity = self._out.definitions, len(node.args)
        if node.op == "lookup":
            return self._lookup(*node.payload)
        if libm := FUNCTIONS[node.op].libm:
            definitions[f"@{libm}"] = f"declare double @{libm}({', '.join(['double'] * arity)}) nounwind"
            return f"@{libm}"
        name, args = f"@scipy.{node.op}", ", ".join(f"double %a{k}" for k in range(arity))
        if name not in definitions:
            out = Writer(1, definitions)
            pointer = out.value(f"inttoptr i64 {scipy_address(node.op, arity)} to ptr")
            out.line(f"ret double {out.value(f'call double {pointer}({args}, i32 0)')}")
            definitions[name] = out.function(f"internal double {name}({args})")
        return name

    def _lookup(self, edges: tuple[float, ...], values: tuple[float, ...]) -> str:
        name = f"@lookup{self._number((edges, values))}"
        self._out.definitions[name] = f"""define internal double {name}(double %x) nounwind {{
entry:
br label %search
search:
%low = phi i64 [0, %entry], [%new_low, %search]
%high = phi i64 [{len(edges)}, %entry], [%new_high, %search]
%both = add i64 %low, %high
%middle = lshr i64 %both, 1
%past = add i64 %middle, 1
%edge_at = getelementptr double, ptr {self.array(edges)}, i64 %middle
%edge = load double, ptr %edge_at
%below = fcmp olt double %x, %edge
%new_low = select i1 %below, i64 %low, i64 %past
%new_high = select i1 %below, i64 %middle, i64 %high
%more = icmp slt i64 %new_low, %new_high
br i1 %more, label %search, label %found
found:
%value_at = getelementptr double, ptr {self.array(values)}, i64 %new_low
%value = load double, ptr %value_at
ret double %value
}}"""
        return name

    def _vector(self, node: Node) -> str:
        name = f"@vector{self._number((node.op, node.payload))}"
        if name in self._out.definitions:
            return name
        out, args = Writer(self._out.width, self._out.definitions), [f"%a{k}" for k in range(len(node.args))]
        if node.op in INLINE:
            value = INLINE[node.op](VectorMath(out), *args)
        else:
            if node.op in ("sin", "cos"):
                size = out.intrinsic("fabs", out.vector, args[0])
                near = out.across(
                    "and", "i1", out.value(f"fcmp olt {out.vector} {size}, {out.splat(TRIGONOMETRIC_REACH)}")
                )
                out.line(f"br i1 {near}, label %near, label %far")
                out.start("near")
                out.line(f"ret {out.vector} {VectorMath(out).sine(args[0], int(node.op == 'cos'))}")
                out.start("far")
            value = "poison"
            for lane in range(out.width):
                scalars = [out.value(f"extractelement {out.vector} {arg}, i32 {lane}") for arg in args]
                result = _called(out, self._scalar(node), "double", scalars)
                value = out.value(f"insertelement {out.vector} {value}, double {result}, i32 {lane}")
        out.line(f"ret {out.vector} {value}")
        listed = ", ".join(f"{out.vector} {arg}" for arg in args)
        out.definitions[name] = out.function(f"internal {out.vector} {name}({listed})")
        return name


def _called(out: Writer, function: str, kind: str, args: Sequence[str]) -> str:
    return out.value(f"call {kind} {function}({', '.join(f'{kind} {arg}' for arg in args)})")
