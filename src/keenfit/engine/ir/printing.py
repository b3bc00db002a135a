"""Graphs as formulas."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from enum import IntEnum
from typing import NamedTuple

from keenfit.engine.ir.graph import Node, walk
from keenfit.engine.ir.operation import OPERATIONS

_LONGEST_REPEATED = 200  # characters; repeating longer parts would make the text grow exponentially
_DEEPEST = 40  # well within what the parser takes
UNNAMED_VARIABLE = "the variable"


class Rank(IntEnum):
    """How tightly a piece of text binds."""

    COMPARISON, SUM, PRODUCT, SIGN, POWER, ATOM = range(6)


class Text(NamedTuple):
    words: str
    rank: Rank = Rank.ATOM

    def within(self, least: int) -> str:
        return self.words if self.rank >= least else f"({self.words})"


def infix(sign: str, rank: Rank) -> Callable[[Node, Sequence[Text]], Text]:
    left = rank + (rank in (Rank.COMPARISON, Rank.POWER))  # these do not group from the left
    return lambda node, args: Text(args[0].within(left) + sign + args[1].within(rank + 1), rank)


def spell_call(node: Node, args: Sequence[Text]) -> Text:
    return Text(f"{node.op}({', '.join(arg.words for arg in args)})")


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
    written: dict[Node, Text] = {}
    definitions: list[str] = []
    for node in order:
        text, _ = written[node] = (OPERATIONS[node.op].text or spell_call)(node, [written[arg] for arg in node.args])
        depths[node] = 1 + max([depths[arg] for arg in node.args], default=0)
        if node is not root and (depths[node] > _DEEPEST or (uses[node] > 1 and len(text) > _LONGEST_REPEATED)):
            written[node], depths[node] = Text(f"part_{len(definitions) + 1}_"), 0
            definitions.append(f"; {written[node].words} = {text}")
        for arg in node.args:
            uses[arg] -= 1
            if not uses[arg]:
                del written[arg]
    return written[root].words + "".join(definitions)
