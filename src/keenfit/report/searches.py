"""The summaries of a scan over a mass, and of an envelope of models."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from keenfit.engine.ir.graph import Array
from keenfit.report.document import Cell, Document, Grid, Paragraph, shortened
from keenfit.report.rounding import decimals, measured, number, to_error

_MOST_ROWS = 60


def scan_document(name: str, points: Mapping[str, Array], table: Array, cl: float) -> Document:
    """A row of the table has the value, its error, the significance, and the observed and expected limits."""
    step, top = -(-len(table) // _MOST_ROWS), int(np.nanargmax(table[:, 2]))
    rows: list[list[Cell]] = [
        [
            *(number(values[k], 6) for values in points.values()),
            measured(*table[k, :2]),
            decimals(table[k, 2]),
            *map(number, table[k, [3, 6]]),
        ]
        for k in sorted({*range(0, len(table), step), top})
    ]
    where = ", ".join(f"{key} = {values[top]:g}" for key, values in points.items())
    return [
        Paragraph(f"Scan of {name} at {len(table):,} points, with upper limits at {100 * cl:g}% CL", "title"),
        Grid(f"One point in {step}" * (step > 1), [*points, name, "local σ", "limit", "expected"], rows),
        Paragraph(f"The largest excess is {table[top, 2]:.2f}σ at {where}, before allowing for the other points."),
    ]


def envelope_document(
    labels: Sequence[str],
    counts: Sequence[int],
    gaps: Sequence[float],
    intervals: Mapping[str, tuple[float, float, float]],
) -> Document:
    models: list[list[Cell]] = [
        [shortened(label, 70), number(count), decimals(gap)]
        for label, count, gap in zip(labels, counts, gaps, strict=True)
    ]
    rows: list[list[Cell]] = [
        [name, *(to_error(one, (ends[2] - ends[1]) / 2) for one in ends)] for name, ends in intervals.items()
    ]
    return [
        Paragraph(f"Envelope of {len(labels)} models", "title"),
        Grid("", ["model", "free parameters", "above the best, with its penalty"], models),
        *[Grid("In the envelope", ["parameter", "best", "1σ from", "to"], rows)] * bool(rows),
    ]
