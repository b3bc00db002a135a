"""Profiles, contours and impacts, as users get them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from keenfit.data.sizes import DRAWN, count_of
from keenfit.engine.ir.graph import Array
from keenfit.inference.estimate import ByName
from keenfit.inference.uncertainty.impacts import Impact
from keenfit.report.shown import Shown

if TYPE_CHECKING:
    from keenfit.report.document import Document
    from keenfit.report.statistics import Nuisance


@dataclass(frozen=True, eq=False, repr=False)
class Profile(Shown):
    """The cost along one parameter. It unpacks as ``points, rise``.

    ``rise`` is above the minimum, in squared standard deviations; ``values`` has every parameter at each point.
    """

    name: str
    points: Array
    rise: Array
    values: Mapping[str, Array]
    best: float
    error: float

    def __iter__(self) -> Iterator[Array]:
        return iter((self.points, self.rise))

    def _document(self) -> Document:
        from keenfit.report.studies import profile_document

        return profile_document(self.name, self.points, self.rise, self.best, self.error)

    def plot(self, ax: Any = None) -> Any:
        """Draw it beside the parabola that the symmetric error implies, and return the Axes."""
        from keenfit.report.plots.canvas import Canvas
        from keenfit.report.plots.scans import draw_profiles

        return draw_profiles(Canvas(ax), [self])


@dataclass(frozen=True, eq=False, repr=False)
class Contour:
    """A closed outline in two parameters. ``points`` is (n, 2), and so is ``np.asarray(contour)``."""

    names: tuple[str, str]
    points: Array
    cl: float
    best: tuple[float, float]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.points, dtype=dtype, copy=copy)

    def __repr__(self) -> str:
        return f"<{100 * self.cl:.3g}% contour of {self.names[0]!r} and {self.names[1]!r}: {len(self.points)} points>"

    def plot(self, ax: Any = None) -> Any:
        """Draw it, and return the Axes. Pass those to another contour's ``plot`` to show several levels."""
        from keenfit.report.plots.canvas import Canvas
        from keenfit.report.plots.scans import draw_contour

        return draw_contour(Canvas(ax), self.names, self.points, self.cl, self.best)


@dataclass(frozen=True, repr=False)
class Nuisances(Shown):
    """The constrained parameters, the most pulled first. ``nuisances[name]`` is a row with ``pull`` and ``constraint``:
    its fitted shift and error, in units of its prior error."""

    rows: tuple[Nuisance, ...]

    def __iter__(self) -> Iterator[Nuisance]:
        return iter(self.rows)

    def __getitem__(self, name: str) -> Nuisance:
        found: Nuisance = ByName({row.name: row for row in self.rows})[name]
        return found

    def __len__(self) -> int:
        return len(self.rows)

    def _document(self) -> Document:
        from keenfit.report.results import nuisance_grid

        return [nuisance_grid("", self.rows)]

    def plot(self, ax: Any = None, *, most: int = 40) -> Any:
        """Draw the ``most`` that are pulled or constrained furthest, and return the Axes."""
        from keenfit.report.plots.canvas import Canvas
        from keenfit.report.plots.scans import draw_nuisances

        return draw_nuisances(Canvas(ax), self.rows[: count_of("most", most, DRAWN)])


@dataclass(frozen=True, repr=False)
class Impacts(Shown):
    """How far each systematic moves the parameter ``name``. ``impacts[source]`` is one row."""

    name: str
    rows: tuple[Impact, ...]
    note: str = ""

    def __iter__(self) -> Iterator[Impact]:
        return iter(self.rows)

    def __getitem__(self, source: str) -> Impact:
        found: Impact = ByName({row.source: row for row in self.rows})[source]
        return found

    def __len__(self) -> int:
        return len(self.rows)

    def _document(self) -> Document:
        from keenfit.report.studies import impacts_document

        return impacts_document(self.name, self.rows, self.note)

    def plot(self, ax: Any = None, *, most: int = 25) -> Any:
        """Draw the ``most`` largest impacts as bars, with each source's pull on top, and return the Axes."""
        from keenfit.report.plots.canvas import Canvas
        from keenfit.report.plots.scans import draw_impacts

        return draw_impacts(Canvas(ax), self.name, self.rows[: count_of("most", most, DRAWN)])
