"""The library has the functions that a kernel calls. Each is defined in its module on first use."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from keenfit.engine.ir.graph import Node
from keenfit.engine.ir.operation import OPERATIONS
from keenfit.engine.runtime.jit import literal, scipy_address
from keenfit.engine.targets.assembly import Writer
from keenfit.engine.targets.vector_math import VectorMath

if TYPE_CHECKING:
    from keenfit.engine.targets.codegen import Site

_MOST_INLINED = 8  # more copies of exp and log take longer to compile than their calls take to run


class LibraryCall(NamedTuple):
    """This is the code of an operation that calls a function, whose name ``declare`` gives.

    It runs lane by lane, unless there is a ``vector`` form and every lane is within the ``reach`` of that.
    """

    declare: Callable[[Library, Node], str]
    vector: Callable[[VectorMath, str], str] | None = None
    reach: float = math.inf

    def __call__(self, at: Site) -> str:
        return at.library.call(self, at.node, at.kind, at.args())

    @property
    def can_inline(self) -> bool:
        return self.vector is not None and self.reach == math.inf


def libm(name: str, vector: Callable[[VectorMath, str], str] | None = None, reach: float = math.inf) -> LibraryCall:
    """Return the code of an operation that calls the C library's function of this name."""
    return LibraryCall(lambda library, node: library.libm(name, len(node.args)), vector, reach)


SCIPY = LibraryCall(lambda library, node: library.scipy(node.op, len(node.args)))


class Library:
    """A library adds functions and constants to the module of one kernel. Its methods return their names."""

    def __init__(self, out: Writer, nodes: Sequence[Node]) -> None:
        codes = [OPERATIONS[node.op].code for node in nodes if node.axes]
        self._inline = sum(isinstance(code, LibraryCall) and code.can_inline for code in codes) <= _MOST_INLINED
        self._out = out
        self._numbered: dict[object, int] = {}

    def call(self, code: LibraryCall, node: Node, kind: str, args: Sequence[str]) -> str:
        """Write the call of an operation's function, on doubles or on vectors."""
        if kind == "double":
            return _write_call(self._out, code.declare(self, node), kind, args)
        if self._inline and code.vector and code.can_inline:
            return code.vector(VectorMath(self._out), *args)
        return _write_call(self._out, self._define_vector(code, node), kind, args)

    def array(self, values: Sequence[float]) -> str:
        """Define a constant array."""
        name = f"@array{self._number(values)}"
        cells = ", ".join(f"double {literal(value)}" for value in values)
        self._out.definitions[name] = f"{name} = private constant [{len(values)} x double] [{cells}]"
        return name

    def pad(self) -> str:
        """Define the function that fills one vector with the last values of a column, repeating the final one."""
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

    def libm(self, name: str, arity: int) -> str:
        """Declare a function of the C library."""
        self._out.definitions[f"@{name}"] = f"declare double @{name}({', '.join(['double'] * arity)}) nounwind"
        return f"@{name}"

    def scipy(self, function: str, arity: int) -> str:
        """Define a function that calls SciPy's of this name, at its address in this process."""
        definitions = self._out.definitions
        name = f"@scipy.{function}"
        args = ", ".join(f"double %a{k}" for k in range(arity))
        if name not in definitions:
            out = Writer(1, definitions)
            pointer = out.value(f"inttoptr i64 {scipy_address(function, arity)} to ptr")
            result = out.value(f"call double {pointer}({args}, i32 0)")
            out.line(f"ret double {result}")
            definitions[name] = out.function(f"internal double {name}({args})")
        return name

    def lookup(self, edges: tuple[float, ...], values: tuple[float, ...]) -> str:
        """Define a step function, which finds its step by bisection."""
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

    def _define_vector(self, code: LibraryCall, node: Node) -> str:
        """Define the form of an operation's function that takes whole vectors."""
        name = f"@vector{self._number((node.op, node.payload))}"
        if name in self._out.definitions:
            return name
        out = Writer(self._out.width, self._out.definitions)
        args = [f"%a{k}" for k in range(len(node.args))]
        if code.vector and code.can_inline:
            value = code.vector(VectorMath(out), *args)
        else:
            if code.vector:
                _return_if_within_reach(out, code.vector, code.reach, *args)
            value = _lane_by_lane(out, code.declare(self, node), args)
        out.line(f"ret {out.vector} {value}")
        listed = ", ".join(f"{out.vector} {arg}" for arg in args)
        out.definitions[name] = out.function(f"internal {out.vector} {name}({listed})")
        return name


def _return_if_within_reach(out: Writer, vector_form: Callable[[VectorMath, str], str], reach: float, x: str) -> None:
    size = out.intrinsic("fabs", out.vector, x)
    is_near = out.across("and", "i1", out.value(f"fcmp olt {out.vector} {size}, {out.splat(reach)}"))
    out.line(f"br i1 {is_near}, label %near, label %far")
    out.start("near")
    out.line(f"ret {out.vector} {vector_form(VectorMath(out), x)}")
    out.start("far")


def _lane_by_lane(out: Writer, function: str, args: Sequence[str]) -> str:
    vector = "poison"
    for lane in range(out.width):
        scalars = [out.value(f"extractelement {out.vector} {arg}, i32 {lane}") for arg in args]
        result = _write_call(out, function, "double", scalars)
        vector = out.value(f"insertelement {out.vector} {vector}, double {result}, i32 {lane}")
    return vector


def _write_call(out: Writer, function: str, kind: str, args: Sequence[str]) -> str:
    return out.value(f"call {kind} {function}({', '.join(f'{kind} {arg}' for arg in args)})")
