"""The tests of all the signals of a patch set."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from keenfit import report
from keenfit.errors import optional_module
from keenfit.inference.hypotheses.exclusion import SignalTest
from keenfit.report.document import Document
from keenfit.results.rows import NamedRows


@dataclass(frozen=True, repr=False)
class Exclusion(NamedRows[SignalTest]):
    """The tests of many signals.

    ``scan[name]`` is one of them. It has its ``name``, its ``coordinates`` along the ``labels``, the ``best`` value and
    error of the parameter of interest, its ``cls`` and ``limit``, and a ``note`` if it failed.
    """

    labels: tuple[str, ...]
    rows: tuple[SignalTest, ...]

    def _document(self) -> Document:
        return report.exclusion_document(self.labels, self.rows)

    def to_frame(self) -> Any:
        """Return a pandas data frame with a row for each signal."""
        header, rows = report.exclusion_table(self.labels, self.rows)
        return optional_module("pandas", "to_frame", "pandas").DataFrame(rows, columns=header)

    def plot(self, ax: Any = None) -> Any:
        """Draw the observed and expected contours at 95%, and return the Axes.

        Signals that lie along one line are drawn as curves.
        """
        return report.draw_exclusion(report.Canvas(ax), self.labels, self.rows)
