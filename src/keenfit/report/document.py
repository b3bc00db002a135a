"""What is shown, apart from how: the blocks that text, HTML, Markdown and LaTeX are all made from."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

from keenfit.errors import Finding
from keenfit.report.rounding import Rounded

Cell = str | Rounded  # a string may come from the user, so each format escapes it


class Typeset(str):
    """A label that the user wrote for a plot, which may hold Matplotlib's ``$math$``. Names from data never do."""

    __slots__ = ()


class Paragraph(NamedTuple):
    """A paragraph of text, which each format wraps by itself."""

    text: str
    style: Literal["plain", "title", "alarm"] = "plain"


class Grid(NamedTuple):
    """A table, whose caption may be empty."""

    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]

    def numeric(self) -> list[bool]:
        """Return which columns hold numbers, and so are set to the right."""
        return [any(isinstance(row[k], Rounded) for row in self.rows) for k in range(len(self.header))]


class Findings(NamedTuple):
    """A list of findings, each shown with its code."""

    findings: Sequence[Finding]


Block = Paragraph | Grid | Findings
Document = list[Block]


def printable(text: str) -> str:
    """Return the text with its control characters spelled out, so that a name cannot steer a terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


def shortened(text: str, most: int) -> str:
    """Return a text of at most this length. It is cut in the middle, since both ends of a title say something."""
    if len(text) <= most:
        return text
    gap = " ... "
    head = most * 2 // 3
    tail = most // 3 - len(gap)
    return text[:head] + gap + text[-tail:]


def stride(count: int, most: int) -> int:
    """Return the smallest n for which every n-th of so many items makes no more than ``most``."""
    return math.ceil(count / most)
