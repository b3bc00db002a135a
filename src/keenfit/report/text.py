"""A document as plain text."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence

from rich.cells import cell_len

from keenfit.errors import encodable
from keenfit.report.document import Block, Cell, Document, Findings, Grid, Paragraph, printable
from keenfit.report.rounding import Rounded
from keenfit.report.sizes import LINE_WIDTH

_INDENT = "  "
_BETWEEN_COLUMNS = "   "


def as_text(document: Document) -> str:
    """Return the document as text, with an empty line around each table and list."""
    lines: list[str] = []
    for before, block in zip([None, *document], document, strict=False):
        continues_text = isinstance(before, Paragraph) and isinstance(block, Paragraph)
        if before is not None and not continues_text:
            lines.append("")
        lines += _lines(block)
    return "\n".join(line.rstrip() for line in lines)


def for_terminal(text: str) -> str:
    """Return the text as one line, with no control character and none that standard output cannot encode."""
    return encodable(printable(text))


def _lines(block: Block) -> list[str]:
    if isinstance(block, Paragraph):
        return [for_terminal(block.text)] if block.style == "title" else _wrapped(block.text)
    if isinstance(block, Findings):
        lines = ["Findings"]
        for finding in block.findings:
            lines += _wrapped(f"{finding.code}: {finding.message}", _INDENT)
        return lines
    return _table(block)


def _wrapped(text: str, indent: str = "") -> list[str]:
    wrapper = textwrap.TextWrapper(LINE_WIDTH, indent, indent + _INDENT, break_long_words=False, break_on_hyphens=False)
    return wrapper.wrap(for_terminal(text))


def _table(grid: Grid) -> list[str]:
    columns = []
    for place, is_numeric in enumerate(grid.numeric()):
        texts = _lined_up([row[place] for row in grid.rows])
        columns.append(_padded([grid.header[place], *texts], to_the_right=is_numeric))
    return _wrapped(grid.caption) + [_INDENT + _BETWEEN_COLUMNS.join(cells) for cells in zip(*columns, strict=True)]


def _lined_up(cells: Sequence[Cell]) -> list[str]:
    """Return the texts of a column, padded so that the ± signs of its errors stand below each other."""
    texts = [str(cell) for cell in cells]
    if not any(isinstance(cell, Rounded) and cell.error for cell in cells):
        return texts
    tails = [len(text) - text.index(" ± ") if " ± " in text else 0 for text in texts]
    return [text + " " * (max(tails) - tail) for text, tail in zip(texts, tails, strict=True)]


def _padded(texts: Sequence[str], to_the_right: bool) -> list[str]:
    """Return the texts with spaces that make them equally wide on a terminal."""
    texts = [for_terminal(text) for text in texts]
    width = max(map(cell_len, texts))
    spaces = [" " * (width - cell_len(text)) for text in texts]
    return [space + text if to_the_right else text + space for text, space in zip(texts, spaces, strict=True)]
