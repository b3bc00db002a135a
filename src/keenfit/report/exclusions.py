"""An exclusion scan as a summary, and as a table.

A signal has up to two kinds of test, by the names of their fields in ``SignalTest``: "cls" and "limit".
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from keenfit.errors import plural
from keenfit.inference.hypotheses.exclusion import CLs, SignalTest
from keenfit.inference.hypotheses.limits import Limit
from keenfit.report.document import Cell, Document, Grid, Paragraph, shortened
from keenfit.report.rounding import DIGITS_OF_A_LIMIT, DIGITS_WITHOUT_ERROR, measured, number
from keenfit.report.sizes import LONGEST_NOTE, MOST_NOTES

ALPHA = 0.05  # a signal whose CLs is below this is excluded at 95%
_HEADINGS = {"cls": "CLs", "limit": "limit"}
# The endings of the columns that each kind of test has in a table.
_ENDINGS = ("", "_expected_minus2", "_expected_minus1", "_expected", "_expected_plus1", "_expected_plus2", "_toys")


def _kinds(rows: Sequence[SignalTest]) -> list[str]:
    """Return the kinds of test that any signal has."""
    return [kind for kind in _HEADINGS if any(getattr(row, kind) for row in rows)]


def coordinates_of(labels: Sequence[str], row: SignalTest) -> list[Any]:
    """Return a signal's coordinate along each label, which is empty if the signal has too few."""
    return [*row.coordinates, *[""] * len(labels)][: len(labels)]


def _median_expected(test: CLs | Limit) -> float:
    _, _, median, _, _ = test.expected
    return median


def exclusion_table(labels: Sequence[str], rows: Sequence[SignalTest]) -> tuple[list[str], list[list[Any]]]:
    """Return the headings and the rows of a table with all the numbers of each signal."""
    kinds = _kinds(rows)
    outcomes = ["best", "best_error", *(kind + ending for kind in kinds for ending in _ENDINGS), "note"]
    axes = [f"signal_{label}" if label in ("signal", *outcomes) else label for label in labels]
    table = []
    for row in rows:
        best = row.best or (math.nan, math.nan)
        numbers = [value for kind in kinds for value in _all_numbers(getattr(row, kind))]
        table.append([row.name, *coordinates_of(labels, row), *best, *numbers, row.note])
    return ["signal", *axes, *outcomes], table


def _all_numbers(test: CLs | Limit | None) -> list[float]:
    return [math.nan] * len(_ENDINGS) if test is None else [test.observed, *test.expected, test.toys]


def exclusion_document(labels: Sequence[str], rows: Sequence[SignalTest]) -> Document:
    """Return the summary of a scan: how many signals are excluded, a row for each, and their notes."""
    kinds = _kinds(rows)
    header = ["signal", *labels, "best fit"]
    for kind in kinds:
        header += [_HEADINGS[kind], "expected"]
    document: Document = [Paragraph(_title(rows), "title")]
    document.append(Grid("", header, [_cells(labels, kinds, row) for row in rows]))
    if kinds:
        document.append(Paragraph(_method(rows)))
    noted = [row for row in rows if row.note]
    for row in noted[:MOST_NOTES]:
        document.append(Paragraph(f"{row.name}: {shortened(row.note, LONGEST_NOTE)}", "plain" if row.best else "alarm"))
    if len(noted) > MOST_NOTES:
        document.append(Paragraph(f"{len(noted) - MOST_NOTES} more have a note."))
    return document


def _cells(labels: Sequence[str], kinds: Sequence[str], row: SignalTest) -> list[Cell]:
    cells: list[Cell] = [row.name]
    for coordinate in coordinates_of(labels, row):
        cells.append(coordinate if isinstance(coordinate, str) else number(coordinate, DIGITS_WITHOUT_ERROR))
    cells.append(measured(*row.best) if row.best else "")
    for kind in kinds:
        test = getattr(row, kind)
        if test is None:
            cells += ["", ""]
        else:
            cells += [number(test.observed, DIGITS_OF_A_LIMIT), number(_median_expected(test), DIGITS_OF_A_LIMIT)]
    return cells


def _title(rows: Sequence[SignalTest]) -> str:
    signals = plural(len(rows), "signal")
    tests = [row.cls for row in rows if row.cls]
    if not tests:
        return signals
    observed = sum(test.observed < ALPHA for test in tests)
    expected = sum(_median_expected(test) < ALPHA for test in tests)
    verb = "is" if observed == 1 else "are"
    return f"{signals}, of which {observed:,} {verb} excluded at 95% ({expected:,} expected)"


def _method(rows: Sequence[SignalTest]) -> str:
    by_toys = sum(any(test and test.toys for test in (row.cls, row.limit)) for row in rows)
    if by_toys == 0:
        return "Tested by the asymptotic formulas."
    if by_toys == len(rows):
        return "Tested by toys."
    return f"{by_toys:,} were tested by toys, and the others by the asymptotic formulas."
