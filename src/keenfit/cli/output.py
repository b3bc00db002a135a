"""What a command prints and writes of one fit."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from keenfit import report, results
from keenfit.cli.options import Shared
from keenfit.cli.paths import kind_of
from keenfit.cli.sources import Source
from keenfit.cli.streams import print_out
from keenfit.files.saved.strict_json import encoded
from keenfit.files.writing import write_atomically
from keenfit.report.document import Cell, Document, Grid
from keenfit.report.rounding import measured
from keenfit.results.result import Result, record_of

# The members of a result that --json prints as they are.
_MEMBERS = (
    "names",
    "values",
    "errors",
    "valid",
    "chi2",
    "ndof",
    "reduced_chi2",
    "pvalue",
    "fmin",
    "fractions",
    "covariance",
    "correlation",
)


class Fitted(NamedTuple):
    """All that the command has found in one file."""

    result: Result
    source: Source
    replicas: results.Ensemble | None
    derived: Mapping[str, results.Measured]
    peaks: results.Peaks | None

    def more(self) -> Document:
        """Return what is shown below the summary."""
        document: Document = []
        if self.derived:
            rows: list[list[Cell]] = [[name, measured(*value)] for name, value in self.derived.items()]
            document.append(Grid("", ["derived", "value ± error"], rows))
        for table in (self.peaks, self.replicas):
            if table is not None:
                document += table._document()
        return document

    def record(self) -> dict[str, Any]:
        """Return the object that --json prints."""
        record = {name: getattr(self.result, name) for name in _MEMBERS}
        record["findings"] = [finding._asdict() for finding in self.result.findings]
        record["columns"] = self.source.used
        record["notes"] = self.source.notes
        intervals = record_of(self.result).summary.intervals
        if intervals:
            record["intervals"] = intervals
        if self.replicas is not None:
            record["bootstrap"] = _record_of_replicas(self.replicas)
        if self.derived:
            record["derived"] = _as_pairs(self.derived)
        if self.peaks:
            record["peaks"] = [_as_pairs(peak._asdict()) for peak in self.peaks]
        return record


def _record_of_replicas(replicas: results.Ensemble) -> dict[str, Any]:
    return {
        "replicas": len(replicas),
        "valid": replicas.valid.sum(),
        "errors": dict(zip(replicas.names, np.sqrt(replicas.spread.diagonal()), strict=True)),
        "spread": replicas.spread,
        "total_covariance": replicas.total_covariance,
    }


def _as_pairs(values: Mapping[str, results.Measured]) -> dict[str, tuple[float, float]]:
    return {name: (value, error) for name, (value, error) in values.items()}


def print_json(record: Any) -> None:
    """Print JSON, with null for each number that is not finite."""
    print_out(encoded(record, not_finite=lambda _: None))


def show(fitted: Fitted, as_json: bool) -> None:
    """Print the summary of a fit and what follows it, or its JSON."""
    if as_json:
        print_json(fitted.record())
        return
    texts = [str(fitted.result), report.as_text(fitted.more())]
    print_out("\n\n".join(filter(None, texts)) + "\n")


def write_files(result: Result, more: Document, shared: Shared) -> None:
    """Write those of the saved result, the figure and the page that the options ask for."""
    if shared.save is not None:
        result.save(shared.save)
    if shared.plot is None and shared.report is None:
        return  # without loading Matplotlib
    options = report.Options(shared.logx, shared.logy or None)
    if shared.plot is not None:
        write_figure(shared.plot, lambda canvas: results.draw_result(result, canvas, options))
    if shared.report is not None:
        write_atomically(shared.report, results.page_of(result, options, more).encode())


def write_figure(path: str, draw: Callable[[report.Canvas], Any]) -> None:
    """Write a figure in the format that its path ends in."""
    write_atomically(path, report.rendered(draw, kind_of(path)))
