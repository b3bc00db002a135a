"""A notebook shows a table by its first and last rows, as HTML."""

from __future__ import annotations

from collections.abc import Iterable
from html import escape
from typing import TYPE_CHECKING

import numpy as np

from keenfit.errors import InputError

if TYPE_CHECKING:
    from keenfit.files.table import Table

_ROWS_AT_EACH_END = 5
_COLUMNS = 20
_MOST_CELLS = 20_000_000  # a column is loaded whole to show its ends, and a glance must not fill the memory
_OMITTED = "…"


def as_html(table: Table) -> str:
    """Return a table as HTML. A column that cannot be parsed is left blank, with the cause below the table."""
    rows = _shown_rows(table.rows)
    omitted = [_OMITTED] * len(rows)
    # Each column is a heading followed by its cells.
    columns = [["", *(_OMITTED if row is None else str(row) for row in rows)]]
    problems = []
    for position, name in enumerate(table.names[:_COLUMNS], 1):
        if position * table.rows > _MOST_CELLS:
            columns.append([name, *omitted])
            continue
        try:
            columns.append([table.label(name), *_cells(table, name, rows)])
        except InputError as error:
            columns.append([name, *[""] * len(rows)])
            problems.append(str(error))
    if len(table) > _COLUMNS:
        columns.append([_OMITTED, *omitted])
    headings, *cells = zip(*columns, strict=True)
    body = "".join(f"<tr>{_tagged('td', row)}</tr>" for row in cells)
    title = f"{table.source}: {table.rows:,} rows, {len(table):,} columns"
    return (
        f'<div class="tex2jax_ignore mathjax_ignore">{_tagged("p", [title])}'
        f"<table><thead><tr>{_tagged('th', headings)}</tr></thead><tbody>{body}</tbody></table>"
        f"{_tagged('p', [*table.notes, *problems])}</div>"
    )


def _shown_rows(count: int) -> list[int | None]:
    """Return the indices of the rows to show, with None for those that are omitted."""
    if count <= 2 * _ROWS_AT_EACH_END:
        return list(range(count))
    return [*range(_ROWS_AT_EACH_END), None, *range(count - _ROWS_AT_EACH_END, count)]


def _cells(table: Table, name: str, rows: list[int | None]) -> list[str]:
    errors = table.errors(name)
    # Asymmetric errors have columns of their own.
    parts = [table[name], errors] if isinstance(errors, np.ndarray) else [table[name]]

    def cell(row: int) -> str:
        return " ± ".join(f"{part[row]:.10g}" for part in parts if not np.ma.is_masked(part[row]))

    return [_OMITTED if row is None else cell(row) for row in rows]


def _tagged(tag: str, texts: Iterable[str]) -> str:
    return "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts)
