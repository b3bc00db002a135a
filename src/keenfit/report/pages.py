"""A document as HTML: a fragment for notebooks, or a page that needs no other file."""

from __future__ import annotations

import html
from base64 import b64encode
from collections.abc import Sequence
from typing import NamedTuple

from keenfit.report.document import Block, Cell, Document, Findings, Grid, Paragraph, printable, shortened
from keenfit.report.sizes import LONGEST_PAGE_TITLE

# Colours are inherited or translucent, so that a dark notebook stays readable.
_STYLE = """
.keenfit p { margin: .25em 0; overflow-wrap: anywhere }
.keenfit .title { font-weight: 600 }
.keenfit .alarm { font-weight: 600; border-left: 4px solid #d55e00; background: #d55e0022; padding: .4em .7em }
.keenfit .scroll { overflow-x: auto; margin: .9em 0 }
.keenfit table { border-collapse: collapse; font-variant-numeric: tabular-nums; margin: 0 }
.keenfit th, .keenfit td { padding: .2em .8em; text-align: left; white-space: nowrap }
.keenfit thead th { border-bottom: 1px solid #888 }
.keenfit tbody tr:nth-child(even) { background: #8881 }
.keenfit .number { text-align: right }
.keenfit li { margin: .3em 0; overflow-wrap: anywhere }
"""
_PAGE_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1a1a1a; background: #fff; max-width: 60em; margin: 2em auto;
       padding: 0 1em }
h1 { font-size: 1.4em }
img { display: block; max-width: 100%; height: auto; margin: 1.2em 0 }
footer { color: #666; font-size: .85em; margin-top: 2em }
"""
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


class Picture(NamedTuple):
    """An image for a page. ``width`` is in CSS pixels; the image has more, to stay sharp in print."""

    description: str
    png: bytes
    width: int


def as_html(document: Document) -> str:
    """Return the document as a fragment of HTML, for a notebook."""
    return f"<style>{_STYLE}</style>\n{_division(document)}"


def as_page(document: Document, pictures: Sequence[Picture], footer: str) -> str:
    """Return a whole page. The first picture stands below the opening paragraphs, and the others at the end."""
    opening = next((k for k, block in enumerate(document) if not isinstance(block, Paragraph)), len(document))
    title = next((block.text for block in document if isinstance(block, Paragraph)), "Fit report")
    images = [
        f'<img alt="{_escaped(description)}" width="{width}" src="data:image/png;base64,{b64encode(png).decode()}">'
        for description, png, width in pictures
    ]
    body = "\n".join([_division(document[:opening]), *images[:1], _division(document[opening:]), *images[1:]])
    return f"""<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{_escaped(shortened(title, LONGEST_PAGE_TITLE))}</title>
<style>{_PAGE_STYLE}{_STYLE}</style>
</head>
<body>
<h1>Fit report</h1>
{body}
<footer>{_escaped(footer)}</footer>
</body>
</html>
"""


def _division(document: Document) -> str:
    # The other two classes keep MathJax from reading a name as a formula.
    return '<div class="keenfit tex2jax_ignore mathjax_ignore">\n' + "\n".join(map(_block, document)) + "\n</div>"


def _escaped(text: str) -> str:
    return html.escape(printable(text))


def _block(block: Block) -> str:
    if isinstance(block, Paragraph):
        return f'<p class="{block.style}">{_escaped(block.text)}</p>'
    if isinstance(block, Findings):
        items = "".join(f"<li><b>{_escaped(f.code)}</b>: {_escaped(f.message)}</li>" for f in block.findings)
        return f'<p class="title">Findings</p><ul>{items}</ul>'
    return _table(block)


def _table(grid: Grid) -> str:
    classes = [' class="number"' if numeric else "" for numeric in grid.numeric()]

    def row(cells: Sequence[Cell], tag: str) -> str:
        inner = (f"<{tag}{kind}>{_escaped(str(cell))}</{tag}>" for cell, kind in zip(cells, classes, strict=True))
        return f"<tr>{''.join(inner)}</tr>"

    caption = f'<p class="title">{_escaped(grid.caption)}</p>' if grid.caption else ""
    body = "\n".join(row(cells, "td") for cells in grid.rows)
    table = f"<table><thead>{row(grid.header, 'th')}</thead><tbody>\n{body}\n</tbody></table>"
    return f'<div class="scroll">{caption}{table}</div>'
