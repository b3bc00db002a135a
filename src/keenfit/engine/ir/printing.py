"""Graphs as formulas."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

from keenfit.engine.ir.graph import Node, walk

_COMPARISON, _SUM, _PRODUCT, _SIGN, _POWER, _ATOM = range(6)
_INFIX = {
    "lt": (" < ", _COMPARISON),
    "le": (" <= ", _COMPARISON),
    "eq": (" == ", _COMPARISON),
    "add": (" + ", _SUM),
    "sub": (" - ", _SUM),
    "mul": ("*", _PRODUCT),
    "div": ("/", _PRODUCT),
    "power": ("^", _POWER),
}
_LONGEST_REPEATED = 200
_DEEPEST = 40
UNNAMED_VARIABLE = "the variable"

Spelling = Callable[[Node, list[str]], str]
spellings: dict[str, Spelling] = {}  # for the operations that higher layers add


def number(value: float) -> str:
    if not math.isfinite(value):
        return "(1e999 - 1e999)" if math.isnan(value) else "1e999" if value > 0 else "-1e999"
    return repr(value).removesuffix(".0")


def numbers(values: Iterable[float]) -> str:
    return f"[{', '.join(map(number, values))}]"


def formula_of(root: Node) -> str:
    """The graph as text. A part that is deeply nested, or long and repeated, is named and defined after the formula."""
    order = walk([root])
    depths: dict[Node, int] = {}
    uses = Counter(arg for node in order for arg in node.args)
    written: dict[Node, tuple[str, int]] = {}
    definitions: list[str] = []
    for node in order:
        text, _ = written[node] = _written(node, [written[arg] for arg in node.args])
        depths[node] = 1 + max([depths[arg] for arg in node.args], default=0)
        if node is not root and (depths[node] > _DEEPEST or (uses[node] > 1 and len(text) > _LONGEST_REPEATED)):
            written[node], depths[node] = (f"part_{len(definitions) + 1}_", _ATOM), 0
            definitions.append(f"; {written[node][0]} = {text}")
        for arg in node.args:
            uses[arg] -= 1
            if not uses[arg]:
                del written[arg]
    return written[root][0] + "".join(definitions)


def _written(node: Node, args: list[tuple[str, int]]) -> tuple[str, int]:
    def operand(k: int, least: int) -> str:
        return args[k][0] if args[k][1] >= least else f"({args[k][0]})"

    payload: Any = node.payload
    if node.op in _INFIX and (node.op, args[0][0]) != ("power", "e"):  # the parser takes e^x for a slip
        sign, rank = _INFIX[node.op]
        return operand(0, rank + (rank in (_COMPARISON, _POWER))) + sign + operand(1, rank + 1), rank
    match node.op:
        case "const":
            return number(payload), _SIGN if payload < 0 else _ATOM
        case "symbol":
            return "x" if payload == UNNAMED_VARIABLE else payload, _ATOM
        case "neg":
            return "-" + operand(0, _POWER), _SIGN
        case "recip":
            return "1/" + operand(0, _SIGN), _PRODUCT
        case "square":
            return operand(0, _ATOM) + "^2", _POWER
        case "lookup":
            return f"lookup({args[0][0]}, {numbers(payload[0])}, {numbers(payload[1])})", _ATOM
    texts = [text for text, _ in args]
    return spellings[node.op](node, texts) if node.op in spellings else f"{node.op}({', '.join(texts)})", _ATOM
