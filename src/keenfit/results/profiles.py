"""The profile of one parameter, and the contour of two."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from keenfit import report
from keenfit.containers.refusals import plain_numbers
from keenfit.engine.ir.graph import Array
from keenfit.inference.regions.polygons import encloses
from keenfit.report.document import Document
from keenfit.report.rounding import Quoted
from keenfit.report.shown import Shown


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

    def _reach(self, direction: int) -> float:
        """Return about how far from the best value the rise is 1, in the direction ±1; or infinity if it never is."""
        distances = direction * (np.asarray(self.points) - self.best)
        outwards = [place for place in np.argsort(distances) if distances[place] > 0]
        inner_distance = 0.0
        inner_height = 0.0
        for place in outwards:
            height = math.sqrt(max(self.rise[place], 0))  # which is linear in the distance, for a parabola
            if height >= 1:
                share = (1 - inner_height) / (height - inner_height)
                return float(inner_distance + share * (distances[place] - inner_distance))
            inner_distance = distances[place]
            inner_height = height
        return math.inf

    def _document(self) -> Document:
        interval = self.best - self._reach(-1), self.best + self._reach(1)
        return report.profile_document(self.name, self.points, self.rise, Quoted(self.best, self.error, interval))

    def plot(self, ax: Any = None) -> Any:
        """Draw the profile beside the parabola that the symmetric error implies, and return the Axes."""
        return report.draw_profiles(report.Canvas(ax), [self])


@dataclass(frozen=True, eq=False, repr=False)
class Contour:
    """A region of two parameters. ``loops`` are the closed outlines of its islands and holes, each (n, 2).

    ``points`` is the loop around the best fit, and so is ``np.asarray(contour)``.
    """

    names: tuple[str, str]
    loops: tuple[Array, ...]
    cl: float
    best: tuple[float, float]

    @property
    def points(self) -> Array:
        """The loop around the best fit."""
        return self.loops[0]

    def contains(self, x: Any, y: Any) -> Any:
        """Whether the region holds these values of its two parameters. They are numbers, or arrays that broadcast."""
        first, second = np.broadcast_arrays(plain_numbers("x", x), plain_numbers("y", y))
        is_inside = encloses(self.loops, np.column_stack([first.ravel(), second.ravel()]))
        return is_inside.reshape(first.shape) if first.ndim else bool(is_inside[0])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.points, dtype=dtype, copy=copy)

    def __repr__(self) -> str:
        first, second = self.names
        size = f"{len(self.loops)} loops" if len(self.loops) > 1 else f"{len(self.points)} points"
        return f"<{self.cl * 100:.3g}% contour of {first!r} and {second!r}: {size}>"

    def plot(self, ax: Any = None) -> Any:
        """Draw the contour, and return the Axes. Pass those to another contour's ``plot`` to show several levels."""
        return report.draw_contour(report.Canvas(ax), self.names, self.loops, self.cl, self.best)
