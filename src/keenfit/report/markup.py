"""A document as Markdown, and its tables as LaTeX."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable

from keenfit.report.document import Block, Cell, Document, Findings, Grid, Paragraph, printable
from keenfit.report.rounding import Rounded


def as_markdown(document: Document) -> str:
    """Return the document as Markdown, in which no name can act as markup."""
    return "\n\n".join(map(_markdown_block, document)) + "\n"


def _markdown_block(block: Block) -> str:
    if isinstance(block, Paragraph):
        return _markdown(block.text) if block.style == "plain" else f"**{_markdown(block.text)}**"
    if isinstance(block, Findings):
        return "\n".join(f"- **{_markdown(f.code)}**: {_markdown(f.message)}" for f in block.findings)
    rule = "|" + "".join("--:|" if numeric else ":--|" for numeric in block.numeric())
    table = "\n".join([_markdown_row(block.header), rule, *map(_markdown_row, block.rows)])
    return f"{_markdown(block.caption)}\n\n{table}" if block.caption else table


def _markdown_row(cells: Iterable[Cell]) -> str:
    return "| " + " | ".join(str(cell) if isinstance(cell, Rounded) else _markdown(cell) for cell in cells) + " |"


def _markdown(text: str) -> str:
    text = re.sub(r"[\\`*_\[\]|#]", r"\\\g<0>", printable(text))
    # Not every dialect lets a backslash escape these, but all of them read entities.
    text = re.sub(r"[&<>$~^]", lambda match: f"&#{ord(match[0])};", text)
    return text.strip()


def as_latex(document: Document) -> str:
    """Return each table as a ``tabular`` that needs no package. The rest goes into comments."""
    return "\n".join(map(_latex_block, document)) + "\n"


def _latex_block(block: Block) -> str:
    if isinstance(block, Paragraph):
        return _comment(block.text)
    if isinstance(block, Findings):
        return "\n".join(_comment(f"{f.code}: {f.message}") for f in block.findings)
    return _tabular(block)


def _comment(text: str) -> str:
    return "% " + printable(text).replace("^^", "^ ^")  # to TeX, ^^M is the end of a line


def _tabular(grid: Grid) -> str:
    alignment = "".join("r" if numeric else "l" for numeric in grid.numeric())
    header, *rows = (" & ".join(map(_latex, cells)) + r" \\" for cells in (grid.header, *grid.rows))
    body = [rf"\begin{{tabular}}{{{alignment}}}", r"\hline", header, r"\hline", *rows, r"\hline", r"\end{tabular}", ""]
    return "\n".join([_comment(grid.caption), *body] if grid.caption else body)


def _greek(letter: str) -> str:
    """Return the command for a Greek letter."""
    name = unicodedata.name(letter).split()[-1].lower().replace("lamda", "lambda")
    return rf"$\{name.capitalize() if letter.isupper() else name}$"


_LATEX = {
    **{char: "\\" + char for char in "&%$#_{}"},
    **{char: f"{{{char}}}" for char in "[]*"},  # after \\, these would be read as its arguments
    **{char: f"${char}$" for char in "<>|"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "²": "$^2$",
    "±": r"$\pm$",
    "−": "$-$",
    "×": r"$\times$",
    "µ": r"$\mu$",
    **{char: _greek(char) for char in "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ"},
}


def _latex(cell: Cell) -> str:
    if isinstance(cell, str):
        return "".join(_LATEX.get(char, char) for char in printable(cell))
    body = _latex_number(cell.value)
    if cell.error:
        body += rf" \pm {_latex_number(cell.error)}"
    if cell.error and cell.exponent:
        body = f"({body})"
    if cell.exponent:
        body += rf" \times 10^{{{cell.exponent}}}"
    return f"${body}$"


def _latex_number(text: str) -> str:
    text = re.sub(r"e([-+]\d+)", lambda match: rf" \times 10^{{{int(match[1])}}}", text)
    return text.replace("inf", r"\infty").replace("nan", r"\mathrm{NaN}").replace("%", r"\%")
