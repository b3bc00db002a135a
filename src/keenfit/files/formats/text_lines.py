"""The readers of instruments' text formats keep each line with its number, for their messages."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple


class Line(NamedTuple):
    """A line of text, with its number from 1."""

    number: int
    text: str


def filled_lines(text: str) -> Iterator[Line]:
    """Yield the lines that hold anything, without their surrounding space."""
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if line:
            yield Line(number, line)
