"""This is a small writer of LLVM text."""

from __future__ import annotations

import itertools
import re
from typing import Any

from keenfit.engine.runtime.jit import literal

_LINES_IN_A_BLOCK = 200  # short enough that the square of it costs LLVM nothing


def in_short_blocks(module: str) -> str:
    """Return the module with its long blocks cut, since LLVM takes time as the square of a block's length."""
    return "".join(map(_function_in_short_blocks, re.split(r"(?m)^(?=define )", module)))


def _function_in_short_blocks(function: str) -> str:
    """Return the text of one LLVM function, with each long block cut into pieces that jump to one another."""
    lines: list[str] = []
    last_piece: dict[str, str] = {}
    block = None
    length = 0
    for line in function.split("\n"):
        length += 1
        if line.endswith(":"):
            block = line[:-1]
            length = 0
        elif block and length > _LINES_IN_A_BLOCK and " = " in line and " = phi " not in line:
            last_piece[block] = f"{block}.{len(lines)}"
            lines += [f"br label %{last_piece[block]}", f"{last_piece[block]}:"]
            length = 0
        elif line == "}":
            block = None
        lines.append(line)
    # A phi names the block that jumps to it, which is now the last piece of that block.
    return re.sub(r", %(\w+)\]", lambda match: f", %{last_piece.get(match[1], match[1])}]", "\n".join(lines))


class Writer:
    """A writer collects the lines of one function, whose vectors have ``width`` lanes.

    Its methods return the names of values. A line may be a list, which keeps a place for code that is written later.
    """

    def __init__(self, width: int, definitions: dict[str, str]) -> None:
        self.width = width
        self.definitions = definitions  # the text of all else in the module, by name
        self.vector = f"<{width} x double>"
        self.integers = f"<{width} x i64>"
        self.mask = f"<{width} x i1>"
        self.lines: list[Any] = ["entry:"]
        self.block = "entry"
        self._numbers = itertools.count()

    def name(self) -> str:
        return f"%v{next(self._numbers)}"

    def label(self) -> str:
        return f"b{next(self._numbers)}"

    def labels(self, count: int) -> list[str]:
        return [self.label() for _ in range(count)]

    def value(self, instruction: str, place: list[Any] | None = None) -> str:
        """Write an instruction, here or in a place that was kept, and return the name of its result."""
        name = self.name()
        (self.lines if place is None else place).append(f"{name} = {instruction}")
        return name

    def line(self, instruction: str) -> None:
        self.lines.append(instruction)

    def place(self) -> list[Any]:
        """Keep a place here for lines that are written later."""
        self.lines.append([])
        return self.lines[-1]  # type: ignore[no-any-return]

    def start(self, label: str) -> None:
        """Begin a new block. The one before must have ended."""
        self.lines.append(f"{label}:")
        self.block = label

    def jump(self, label: str) -> None:
        """End the block with a jump to a new one."""
        self.line(f"br label %{label}")
        self.start(label)

    def offset(self, pointer: str, index: str | int, place: list[Any] | None = None) -> str:
        """Return the address so many words of eight bytes further on."""
        return self.value(f"getelementptr double, ptr {pointer}, i64 {index}", place)

    def load(self, kind: str, pointer: str, index: str | int) -> str:
        return self.value(f"load {kind}, ptr {self.offset(pointer, index)}, align 8")

    def choose(self, condition: str, kind: str, a: str | int, b: str | int) -> str:
        """Return ``a`` if a single condition holds, and else ``b``."""
        return self.value(f"select i1 {condition}, {kind} {a}, {kind} {b}")

    def smaller(self, a: str, b: str | int) -> str:
        """Return the smaller of two whole numbers."""
        return self.choose(self.value(f"icmp slt i64 {a}, {b}"), "i64", a, b)

    def branch_if_less(self, a: str, b: str, then: str, otherwise: str) -> None:
        """End the block with a jump to one of two labels, by whether the whole number ``a`` is below ``b``."""
        is_less = self.value(f"icmp slt i64 {a}, {b}")
        self.line(f"br i1 {is_less}, label %{then}, label %{otherwise}")

    def splat(self, value: float) -> str:
        """Return a constant vector with this number in every lane."""
        return f"splat (double {literal(value)})"

    def spread(self, name: str, kind: str = "double", place: list[Any] | None = None) -> str:
        """Return a vector with this value in every lane."""
        vector = f"<{self.width} x {kind}>"
        first = self.value(f"insertelement {vector} poison, {kind} {name}, i32 0", place)
        return self.value(
            f"shufflevector {vector} {first}, {vector} poison, <{self.width} x i32> zeroinitializer", place
        )

    def intrinsic(self, name: str, kind: str, *args: str) -> str:
        """Call one of LLVM's own functions, on doubles or on vectors of them."""
        full = f"@llvm.{name}.{'f64' if kind == 'double' else f'v{self.width}f64'}"
        self.definitions[full] = f"declare {kind} {full}({', '.join([kind] * len(args))})"
        return self.value(f"call {kind} {full}({', '.join(f'{kind} {arg}' for arg in args)})")

    def across(self, name: str, result: str, value: str, initial: str = "") -> str:
        """Reduce the lanes of a vector to one value of the type ``result``. A sum or product needs ``initial``."""
        vector = f"<{self.width} x {result}>"
        full = f"@llvm.vector.reduce.{name}.v{self.width}{result.replace('double', 'f64')}"
        if not initial:
            self.definitions[full] = f"declare {result} {full}({vector})"
            return self.value(f"call {result} {full}({vector} {value})")
        self.definitions[full] = f"declare {result} {full}(double, {vector})"
        return self.value(f"call reassoc {result} {full}(double {initial}, {vector} {value})")

    def function(self, header: str) -> str:
        """Return the text of the whole function."""
        body = "\n".join(line if isinstance(line, str) else "\n".join(line) for line in self.lines)
        return f"define {header} nounwind {{\n{body}\n}}"
