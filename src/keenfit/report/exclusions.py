"""An exclusion scan as a summary, and as a table."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from keenfit.inference.hypotheses.exclusion import SignalTest
from keenfit.report.document import Cell, Document, Grid, Paragraph, shortened
from keenfit.report.rounding import measured, number

ALPHA = 0.05
_BANDS = ("expected_minus2", "expected_minus1", "expected", "expected_plus1", "expected_plus2")


def _kinds(rows: Sequence[SignalTest]) -> list[str]:
    return [kind for kind in ("cls", "limit") if any(getattr(row, kind) for row in rows)]


def _coordinates(labels: Sequence[str], row: SignalTest) -> list[Any]:
    return [*row.coordinates, *[""] * len(labels)][: len(labels)]


def exclusion_table(labels: Sequence[str], rows: Sequence[SignalTest]) -> tuple[list[str], list[list[Any]]]:
    kinds = _kinds(rows)
    header = [name for kind in kinds for name in (kind, *(f"{kind}_{band}" for band in (*_BANDS, "toys")))]
    own = ["signal", "best", "best_error", *header, "note"]
    table = []
    for row in rows:
        tests = [getattr(row, kind) for kind in kinds]
        numbers = [
            one for test in tests for one in ((test.observed, *test.expected, test.toys) if test else [math.nan] * 7)
        ]
        table.append([row.name, *_coordinates(labels, row), *(row.best or [math.nan] * 2), *numbers, row.note])
    return [own[0], *(f"signal_{label}" if label in own else label for label in labels), *own[1:]], table


def exclusion_document(labels: Sequence[str], rows: Sequence[SignalTest]) -> Document:
    kinds, table = _kinds(rows), list[list[Cell]]()
    for row in rows:
        places = [one if isinstance(one, str) else number(one, 6) for one in _coordinates(labels, row)]
        tests = [getattr(row, kind) for kind in kinds]
        numbers = [
            number(one, 3) if test else ""
            for test in tests
            for one in ((test.observed, test.expected[2]) if test else (0, 0))
        ]
        table.append([row.name, *places, measured(*row.best) if row.best else "", *numbers])
    header = [name for kind in kinds for name in ("CLs" if kind == "cls" else kind, "expected")]
    title = f"{len(rows):,} signal{'s' * (len(rows) != 1)}"
    if "cls" in kinds:
        tests = [(row.cls.observed, row.cls.expected[2]) for row in rows if row.cls]
        seen, expected = (sum(one < ALPHA for one in column) for column in zip(*tests, strict=True))
        title += f", of which {seen:,} {'is' if seen == 1 else 'are'} excluded at 95% ({expected:,} expected)"
    by_toys = sum(any(getattr(test, "toys", 0) for test in (row.cls, row.limit)) for row in rows)
    method = f"{by_toys:,} were tested by toys, and the others by" if 0 < by_toys < len(rows) else "Tested by"
    notes = [
        Paragraph(f"{row.name}: {shortened(row.note, 400)}", "plain" if row.best else "alarm")
        for row in rows
        if row.note
    ]
    return [
        Paragraph(title, "title"),
        Grid("", ["signal", *labels, "best fit", *header], table),
        *[Paragraph(f"{method} {'toys' if by_toys == len(rows) else 'the asymptotic formulas'}.")] * bool(kinds),
        *notes[:10],
        *[Paragraph(f"{len(notes) - 10} more have a note.")] * (len(notes) > 10),
    ]
