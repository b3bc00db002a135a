"""What a fit says of its systematics: their pulls, and their impacts on a parameter."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from keenfit import report
from keenfit.data.sizes import DRAWN, count_of
from keenfit.inference.uncertainty.impacts import Impact
from keenfit.inference.uncertainty.nuisances import Nuisance
from keenfit.report.document import Document
from keenfit.results.rows import NamedRows


@dataclass(frozen=True, repr=False)
class Nuisances(NamedRows[Nuisance]):
    """The constrained parameters, the most pulled first.

    ``nuisances[name]`` is a row with ``pull`` and ``constraint``: that parameter's fitted shift and error, in units of
    its prior error.
    """

    rows: tuple[Nuisance, ...]

    def _document(self) -> Document:
        return [report.nuisance_grid("", self.rows)]

    def plot(self, ax: Any = None, *, most: int = 40) -> Any:
        """Draw the ``most`` that are pulled or constrained furthest, and return the Axes."""
        return report.draw_nuisances(report.Canvas(ax), self.rows[: count_of("most", most, DRAWN)])


@dataclass(frozen=True, repr=False)
class Impacts(NamedRows[Impact]):
    """How far each systematic moves the parameter ``name``. ``impacts[source]`` is one row."""

    name: str
    rows: tuple[Impact, ...]
    note: str = ""

    def _document(self) -> Document:
        return report.impacts_document(self.name, self.rows, self.note)

    def plot(self, ax: Any = None, *, most: int = 25) -> Any:
        """Draw the ``most`` largest impacts as bars, with each source's pull on top, and return the Axes."""
        return report.draw_impacts(report.Canvas(ax), self.name, self.rows[: count_of("most", most, DRAWN)])
