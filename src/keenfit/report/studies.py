"""The summaries of binning studies, impacts and profiles."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from keenfit.engine.ir.graph import Array
from keenfit.inference.binnings import InEachBinning
from keenfit.inference.estimate import Summary
from keenfit.inference.uncertainty.impacts import Impact
from keenfit.report.document import Cell, Document, Grid, Paragraph
from keenfit.report.results import quoted
from keenfit.report.rounding import Quoted, decimals, measured, number, to_error

_PRECISION_OF_IMPACTS = 0.1  # as a share of the largest, which so gets three digits


def binnings_document(summaries: Mapping[str, Summary], parameters: Sequence[InEachBinning]) -> Document:
    """Return a table of each parameter in each of these fits, of which the first is the unbinned one."""
    unbinned = next(iter(summaries.values()))
    values = [quoted(summary, range(len(summary.estimate.names))) for summary in summaries.values()]
    rows: list[list[Cell]] = []
    for parameter in parameters:
        for fit, (label, note) in enumerate(zip(parameter.labels, parameter.notes, strict=True)):
            value = values[fit][parameter.name].with_error()
            if fit == 0:
                rows.append([parameter.name, label, value, "", "", note])
            else:
                shift = decimals(parameter.shifts[fit], signed=True)
                rows.append(["", label, value, shift, decimals(parameter.ratios[fit]), note])
    header = ["parameter", "fit", "value ± error", "shift/σ", "error/σ", "note"]
    if not any(any(parameter.notes) for parameter in parameters):
        header.pop()
    return [
        Paragraph("The same events, unbinned and in bins", "title"),
        Paragraph(unbinned.title),
        Grid("", header, [row[: len(header)] for row in rows]),
        Paragraph("σ is the unbinned error. The fits share their events, so fine bins give shifts well below 1."),
    ]


def impacts_document(name: str, impacts: Sequence[Impact], note: str) -> Document:
    """Return a table of the impacts on the parameter ``name``, all to the same decimal place."""
    changes = [change for impact in impacts for change in (impact.down, impact.up)]
    largest = max((abs(change) for change in changes if not math.isnan(change)), default=0.0)
    precision = _PRECISION_OF_IMPACTS * largest
    rows: list[list[Cell]] = [
        [source, measured(pull, constraint), to_error(down, precision), to_error(up, precision)]
        for source, pull, constraint, down, up in impacts
    ]
    return [
        Paragraph(f"Impacts on {name}", "title"),
        Grid("", ["source", "pull ± constraint", "at −1σ", "at +1σ"], rows),
        Paragraph(
            f"The last two columns are the change of {name} when the source is held one fitted error from its best"
            " value. Pull and constraint are in units of the source's prior error." + note
        ),
    ]


def profile_document(name: str, points: Array, rise: Array, best: Quoted) -> Document:
    """Return a table of the rise at each point of a profile."""
    rows = [[to_error(point, best.precision), number(height)] for point, height in zip(points, rise, strict=True)]
    return [Paragraph(f"Profile of {name} = {best.with_error()}", "title"), Grid("", [name, "rise"], rows)]
