"""A document as plain text."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence

from rich.cells import cell_len

from keenfit.errors import encodable
from keenfit.report.document import Block, Cell, Document, Findings, Grid, Paragraph, printable
from keenfit.report.rounding import Rounded

_WIDTH = 100


def as_text(document: Document) -> str:
    lines: list[str] = []
    for before, block in zip([None, *document], document, strict=False):
        if before is not None and not (isinstance(before, Paragraph) and isinstance(block, Paragraph)):
            lines.append("")
        lines += _lines(block)
    return "\n".join(line.rstrip() for line in lines)


def for_terminal(text: str) -> str:
    """One line, with no control character and none that standard output cannot encode."""
    return encodable(printable(text))


def _lines(block: Block) -> list[str]:
    if isinstance(block, Paragraph):
        return [for_terminal(block.text)] if block.style == "title" else _wrapped(block.text, "")
    if isinstance(block, Findings):
        return ["Findings", *(line for f in block.findings for line in _wrapped(f"{f.code}: {f.message}", "  "))]
    return _table(block)


def _wrapped(text: str, indent: str) -> list[str]:
    wrapper = textwrap.TextWrapper(_WIDTH, indent, indent + "  ", break_long_words=False, break_on_hyphens=False)
    return wrapper.wrap(for_terminal(text))


def _table(grid: Grid) -> list[str]:
    columns = [
        _column(heading, [row[k] for row in grid.rows], numeric)
        for k, (heading, numeric) in enumerate(zip(grid.header, grid.numeric(), strict=True))
    ]
    caption = _wrapped(grid.caption, "")
    return caption + ["  " + "   ".join(cells) for cells in zip(*columns, strict=True)]


def _column(heading: str, cells: Sequence[Cell], numeric: bool) -> list[str]:
    texts = [str(cell) for cell in cells]
    if any(isinstance(cell, Rounded) and cell.error for cell in cells):
        # Line the errors up on their ± signs.
        tails = [len(text) - text.index(" ± ") if " ± " in text else 0 for text in texts]
        texts = [text + " " * (max(tails) - tail) for text, tail in zip(texts, tails, strict=True)]
    texts = [for_terminal(text) for text in (heading, *texts)]
    width = max(map(cell_len, texts))
    padding = [" " * (width - cell_len(text)) for text in texts]
    return [pad + text if numeric else text + pad for text, pad in zip(texts, padding, strict=True)]
