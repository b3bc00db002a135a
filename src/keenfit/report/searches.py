"""The summaries of a scan over a mass, and of an envelope of models."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from keenfit.report.document import Cell, Document, Grid, Paragraph, shortened, stride
from keenfit.report.rounding import DIGITS_WITHOUT_ERROR, Quoted, decimals, measured, number
from keenfit.report.sizes import LONGEST_LABEL, MOST_SCAN_POINTS

if TYPE_CHECKING:
    from keenfit.results.scan import Scan


def scan_document(scan: Scan) -> Document:
    """Return a table of the scan's points, or of a sample of them that holds the largest excess."""
    step = stride(len(scan), MOST_SCAN_POINTS)
    largest = int(np.nanargmax(scan.significance))
    rows = [_scan_row(scan, point) for point in sorted({*range(0, len(scan), step), largest})]
    caption = f"One point in {step}" if step > 1 else ""
    where = ", ".join(f"{name} = {values[largest]:g}" for name, values in scan.points.items())
    excess = f"{scan.significance[largest]:.2f}σ at {where}"
    return [
        Paragraph(f"Scan of {scan.name} at {len(scan):,} points, with upper limits at {100 * scan.cl:g}% CL", "title"),
        Grid(caption, [*scan.points, scan.name, "local σ", "limit", "expected"], rows),
        Paragraph(f"The largest excess is {excess}, before allowing for the other points."),
    ]


def _scan_row(scan: Scan, point: int) -> list[Cell]:
    _, _, median, _, _ = scan.expected[point]
    return [
        *(number(values[point], DIGITS_WITHOUT_ERROR) for values in scan.points.values()),
        measured(scan.values[point], scan.errors[point]),
        decimals(scan.significance[point]),
        number(scan.observed[point]),
        number(median),
    ]


def envelope_document(gaps: Mapping[str, float], counts: Sequence[int], common: Mapping[str, Quoted]) -> Document:
    """Return a table of the models with their ``counts`` of free parameters, and one of the ``common`` parameters."""
    models: list[list[Cell]] = [
        [shortened(label, LONGEST_LABEL), number(count), decimals(gap)]
        for (label, gap), count in zip(gaps.items(), counts, strict=True)
    ]
    document: Document = [
        Paragraph(f"Envelope of {len(gaps)} models", "title"),
        Grid("", ["model", "free parameters", "above the best, with its penalty"], models),
    ]
    if common:
        rows: list[list[Cell]] = [[name, value.alone(), *value.ends()] for name, value in common.items()]
        document.append(Grid("In the envelope", ["parameter", "best", "1σ from", "to"], rows))
    return document
