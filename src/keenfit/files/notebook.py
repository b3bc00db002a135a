"""A table's first and last rows as HTML."""

from __future__ import annotations

from collections.abc import Iterable
from html import escape
from typing import TYPE_CHECKING

import numpy as np

from keenfit.errors import InputError

if TYPE_CHECKING:
    from keenfit.files.table import Table

_END_ROWS, _COLUMNS = 5, 20
_MOST_CELLS = 20_000_000  # a column is loaded whole to show its ends, and a glance must not fill the memory


def as_html(table: Table) -> str:
    """A column that cannot be parsed is left blank, with the cause below the table."""
    rows: list[int | None] = list(range(min(table.rows, 2 * _END_ROWS)))
    if table.rows > len(rows):
        rows[_END_ROWS:] = [None, *range(table.rows - _END_ROWS, table.rows)]
    headings, columns, problems = [""], [["…" if row is None else str(row) for row in rows]], []
    for position, name in enumerate(table.names[:_COLUMNS], 1):
        heading, cells = name, ["…"] * len(rows)
        if position * table.rows <= _MOST_CELLS:
            try:
                heading, cells = table.label(name), _cells(table, name, rows)
            except InputError as error:
                cells = [""] * len(rows)
                problems.append(str(error))
        headings.append(heading)
        columns.append(cells)
    if len(table) > _COLUMNS:
        headings.append("…")
        columns.append(["…"] * len(rows))
    body = "".join(f"<tr>{_tagged('td', row)}</tr>" for row in zip(*columns, strict=True))
    title = f"{table.source}: {table.rows:,} rows, {len(table):,} columns"
    return (
        f'<div class="tex2jax_ignore mathjax_ignore">{_tagged("p", [title])}'
        f"<table><thead><tr>{_tagged('th', headings)}</tr></thead><tbody>{body}</tbody></table>"
        f"{_tagged('p', [*table.notes, *problems])}</div>"
    )


def _cells(table: Table, name: str, rows: list[int | None]) -> list[str]:
    errors = table.errors(name)
    # Asymmetric errors have columns of their own.
    parts = [table[name], errors] if isinstance(errors, np.ndarray) else [table[name]]

    def cell(row: int) -> str:
        return " ± ".join(f"{part[row]:.10g}" for part in parts if not np.ma.is_masked(part[row]))

    return ["…" if row is None else cell(row) for row in rows]


def _tagged(tag: str, texts: Iterable[str]) -> str:
    return "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts)
