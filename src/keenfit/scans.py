"""Profiles, contours and impacts, as users get them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from keenfit.engine.graph import Array
from keenfit.inference.impacts import Impact


@dataclass(frozen=True, eq=False)
class Profile:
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


@dataclass(frozen=True, eq=False)
class Contour:
    """A closed outline in two parameters. ``points`` is (n, 2), and so is ``np.asarray(contour)``."""

    names: tuple[str, str]
    points: Array
    cl: float
    best: tuple[float, float]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.points, dtype=dtype, copy=copy)


@dataclass(frozen=True)
class Impacts:
    """How far each systematic moves the parameter ``name``. ``impacts[source]`` is one row."""

    name: str
    rows: tuple[Impact, ...]

    def __iter__(self) -> Iterator[Impact]:
        return iter(self.rows)

    def __getitem__(self, source: str) -> Impact:
        return {row.source: row for row in self.rows}[source]
