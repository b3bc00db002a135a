"""What is shown, apart from how: the blocks that text, HTML, Markdown and LaTeX are all made from."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from keenfit.errors import Finding
from keenfit.report.rounding import Rounded

Cell = str | Rounded  # a string may come from the user, so each format escapes it


class Typeset(str):
    """A label that the user wrote for a plot, which may hold Matplotlib's ``$math$``. Names from data never do."""

    __slots__ = ()


class Paragraph(NamedTuple):
    text: str
    style: str = "plain"  # or "title" or "alarm"


class Grid(NamedTuple):
    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]

    def numeric(self) -> list[bool]:
        """Which columns hold numbers, and so are set to the right."""
        return [any(isinstance(row[k], Rounded) for row in self.rows) for k in range(len(self.header))]


class Findings(NamedTuple):
    findings: Sequence[Finding]


Block = Paragraph | Grid | Findings
Document = list[Block]


def printable(text: str) -> str:
    """With control characters spelled out, so that a name cannot steer a terminal or break a line."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


def shortened(text: str, most: int) -> str:
    """Cut in the middle, since both ends of a long title say something."""
    return text if len(text) <= most else f"{text[: most * 2 // 3]} ... {text[-(most // 3 - 5) :]}"
