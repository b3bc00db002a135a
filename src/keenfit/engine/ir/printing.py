"""This module writes graphs as formulas that the parser can read again."""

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
    """The rank says how tightly a piece of text binds."""

    COMPARISON = 0
    SUM = 1
    PRODUCT = 2
    SIGN = 3
    POWER = 4
    ATOM = 5


class Text(NamedTuple):
    """This is a piece of a formula."""

    words: str
    rank: Rank = Rank.ATOM

    def within(self, least: int) -> str:
        """Return the words, in brackets if they bind less tightly than this rank."""
        return self.words if self.rank >= least else f"({self.words})"


def infix(sign: str, rank: Rank) -> Callable[[Node, Sequence[Text]], Text]:
    """Return the function that spells an operation with its sign between the arguments."""
    groups_from_left = rank not in (Rank.COMPARISON, Rank.POWER)
    left = rank if groups_from_left else rank + 1
    return lambda node, args: Text(args[0].within(left) + sign + args[1].within(rank + 1), rank)


def spell_call(node: Node, args: Sequence[Text]) -> Text:
    return Text(f"{node.op}({', '.join(arg.words for arg in args)})")


def number(value: float) -> str:
    """Return a number as a formula has it, with every digit."""
    if math.isnan(value):
        return "(1e999 - 1e999)"
    if math.isinf(value):
        return "1e999" if value > 0 else "-1e999"
    return repr(value).removesuffix(".0")


def numbers(values: Iterable[float]) -> str:
    return f"[{', '.join(map(number, values))}]"


def formula_of(root: Node) -> str:
    """Return the graph as text. A part that is deep, or long and repeated, is named and defined after the formula."""
    order = walk([root])
    depths: dict[Node, int] = {}
    uses = Counter(arg for node in order for arg in node.args)
    written: dict[Node, Text] = {}
    definitions: list[str] = []
    for node in order:
        spell = OPERATIONS[node.op].text or spell_call
        text = spell(node, [written[arg] for arg in node.args])
        depth = 1 + max([depths[arg] for arg in node.args], default=0)
        is_long_and_repeated = uses[node] > 1 and len(text.words) > _LONGEST_REPEATED
        if node is not root and (depth > _DEEPEST or is_long_and_repeated):
            name = f"part_{len(definitions) + 1}_"
            definitions.append(f"; {name} = {text.words}")
            text = Text(name)
            depth = 0
        written[node] = text
        depths[node] = depth
        # A text goes after its last use, or a long sum would keep all its beginnings.
        for arg in node.args:
            uses[arg] -= 1
            if not uses[arg]:
                del written[arg]
    return written[root].words + "".join(definitions)
