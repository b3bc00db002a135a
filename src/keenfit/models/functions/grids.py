"""A function that is called may look along x, as a convolution or the solver of a differential equation does.

Such a function is always called on the whole grid. Points are left out of its answer, never out of its input.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from keenfit.engine.ir.graph import Array
from keenfit.errors import InputError
from keenfit.models.functions.called import Called, name_of

PLACE = "place"  # the column that says where in the flattened grid each point lies
_TOLERANCE = 1e-6  # of the function's spread; adaptive solvers do not repeat their last digits on other points
_ROUNDING = 1e-13  # of its size, for a function that has no spread
_NUDGE = 0.3  # of the smallest step: points move by so much to see whether others follow, and keep their order
_FIRST_KEPT = 4  # of so many first points the second and the last are kept, which gives another start and step
_SAME_PLACE = 1e-9  # of a step: points that differ by less were meant to be equal


class DataGrid(NamedTuple):
    """A grid has the variables as they were given. One data set has ``shape``; an axis of rows may come before it."""

    variables: tuple[Array, ...]
    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def places(self) -> Array:
        """Return the place of each point: (points,), or (rows, points) if the rows have variables of their own."""
        rows = np.broadcast_shapes(*[values.shape[: -len(self.shape)] for values in self.variables])
        return np.arange(float(math.prod(rows) * self.size)).reshape(*rows, self.size)

    def row(self, index: int) -> list[Array]:
        """Return the variables of one data set."""
        return [values[index] if values.ndim > len(self.shape) else values for values in self.variables]

    def flat(self, index: int = 0) -> list[Array]:
        """Return the variables of one data set, with one value for each point."""
        return [np.broadcast_to(values, self.shape).ravel() for values in self.row(index)]


@dataclass(frozen=True)
class OnGrid:
    """This calls a function on its whole grid, and takes places in that grid for its variables."""

    function: Called
    grid: DataGrid

    def __call__(self, places: Array, *numbers: float) -> Array:
        rows, indices = np.divmod(places.astype(np.int64), self.grid.size)
        whole = self.function.on_mesh(self.grid.row(rows[0]), numbers)
        if len(indices) < len(whole) and np.isnan(whole).all():
            # Points may have been masked for the very reason that the function raises there.
            points = [values[indices] for values in self.grid.flat(rows[0])]
            if is_pointwise(self.function, points, numbers):
                return self.function(*points, *numbers)
        return whole[indices]


def agree(values: Array | None, wanted: Array) -> bool:
    """Return whether the values are those wanted, as far as a numerical solver repeats itself."""
    if values is None:
        return False
    known = wanted[np.isfinite(wanted)]
    allowed = _TOLERANCE * np.ptp(known) + _ROUNDING * abs(known).max() if known.size else 0.0
    return bool(np.allclose(values, wanted, 0, allowed, equal_nan=True))


def _distinct(points: Sequence[Array]) -> tuple[Array, Array]:
    """Return where each distinct point first occurs, and for each point the number of its distinct one."""
    _, first_places, kinds = np.unique(points[0], return_index=True, return_inverse=True)
    for x in points[1:]:  # one variable at a time, which is far quicker than sorting rows
        pairs = kinds * len(x) + np.unique(x, return_inverse=True)[1]
        _, first_places, kinds = np.unique(pairs, return_index=True, return_inverse=True)
    return first_places, kinds


def _some(points: Sequence[Array]) -> Array:
    """Return a mask of points with another first point, step, last point, least and greatest value than all have.

    Those are what functions look at. A point is left out together with all its repeats, which would take its place.
    """
    first_places, kinds = _distinct(points)
    count = len(first_places)
    in_order = np.argsort(first_places)
    wanted = np.random.default_rng(0).random(count) < 0.5
    wanted[in_order[:_FIRST_KEPT]] = True
    wanted[in_order[[0, min(2, count - 1)]]] = False
    ends = [-1, *(int(pick(x)) for x in points for pick in (np.argmin, np.argmax))]
    wanted[kinds[ends]] = False
    if not wanted.any():
        wanted[in_order[count // 2]] = True
    return np.asarray(wanted[kinds])


@np.errstate(all="ignore")
def moves_alone(function: Called, x: Array, numbers: Sequence[float], whole: Array) -> bool:
    """Return whether the function's value at a point stays the same when other points move."""
    still = _some([x])
    shift = _NUDGE * np.diff(np.unique(x)).min(initial=np.ptp(x))
    inwards = np.where(x < x.mean(), 1, -0.5)  # the halves move by different amounts, so that the mean moves too
    values = function.attempt(np.where(still, x, x + shift * inwards), *numbers)
    return values is None or agree(np.where(still, values, whole), whole)


@np.errstate(all="ignore")
def is_pointwise(
    function: Called,
    points: Sequence[Array],
    numbers: Sequence[float],
    *,
    whole: Array | None = None,
    any_order: bool = False,
    any_factor: bool = False,
) -> bool:
    """Return whether the value at a point stays the same among fewer neighbours, or does but for a common factor."""
    if whole is None:
        whole = function.attempt(*points, *numbers)
    if whole is None:
        return False
    chosen = np.flatnonzero(_some(points))
    if any_order:
        chosen = np.random.default_rng(0).permutation(chosen)
    part = function.attempt(*[x[chosen] for x in points], *numbers)
    if part is None:
        return False
    if any_factor:
        top = np.argmax(np.nan_to_num(abs(part)))
        part = part * (whole[chosen][top] / part[top]) if part[top] else part
    mended = whole.copy()
    mended[chosen] = part
    return agree(mended, whole)


@np.errstate(all="ignore")
def locate(
    function: Called, grid: DataGrid, points: Sequence[Array], numbers: Sequence[float]
) -> tuple[DataGrid, Array] | None:
    """Return a grid that holds these points and on which the function is the fitted one, and their places in it.

    Return None if the function needs no grid. Refuse it if its values there would be those of another curve.
    """
    own = grid.flat()
    whole = function.on_mesh(grid.row(0), numbers)
    if all(map(np.array_equal, points, own)):
        return grid, grid.places
    if np.isnan(whole).all():
        return None
    ignores_neighbours = is_pointwise(function, own, numbers, whole=whole, any_order=True)
    if ignores_neighbours and _needs_no_data(function, points, own, numbers):
        return None
    steps = np.diff(own[0])
    if len(own) == 1 and ((steps >= 0).all() or (steps <= 0).all()):
        found = _with_points_added(function, own[0], points[0], whole, numbers)
    else:
        places = _look_up(points, own)
        found = None if places is None else (grid, places)
    if found is None:
        raise InputError(
            f"{name_of(function.function)} looks along its variable, so its values depend on the grid that it is given,"
            " and on these points it would not be the fitted curve. Ask for points of the fit's own grid, or call the"
            " function yourself with result.values."
        )
    return found


def _with_points_added(
    function: Called, own: Array, points: Array, whole: Array, numbers: Sequence[float]
) -> tuple[DataGrid, Array] | None:
    """Return an ordered grid with the points among its own, and their places; or None if that changes the curve."""
    sign = -1.0 if (np.diff(own) < 0).any() else 1.0
    x = sign * own
    # Readings that repeat a point must share its value, or there is no one curve.
    if not agree(whole[np.searchsorted(x, x)], whole):
        return None
    wanted = _snap(sign * points, np.unique(x))
    added = np.setdiff1d(wanted, x)
    joined = np.sort(np.append(x, added))
    old_places = np.arange(len(x)) + np.searchsorted(added, x)
    if not _same_curve(function, sign * joined, old_places, whole, numbers):
        return None
    return DataGrid((sign * joined,), joined.shape), np.searchsorted(joined, wanted).astype(np.float64)


def _needs_no_data(function: Called, points: Sequence[Array], own: Sequence[Array], numbers: Sequence[float]) -> bool:
    """Return whether the function has the same values at these points alone as it has when they follow the data's."""
    alone = function.attempt(*points, *numbers)
    together = function.attempt(*map(np.append, own, points), *numbers)
    if alone is None or together is None:
        return True  # it has no value at some of the points, and the prediction will show that
    return agree(np.append(together[: len(own[0])], alone), together)


def _snap(wanted: Array, x: Array) -> Array:
    """Return the points, with those that miss one of the increasing x by rounding alone moved onto it."""
    nearest = x[np.searchsorted((x[1:] + x[:-1]) / 2, wanted)]
    return np.where(abs(wanted - nearest) <= _SAME_PLACE * np.diff(x).min(initial=np.ptp(x)), nearest, wanted)


def _same_curve(function: Called, joined: Array, old: Array, whole: Array, numbers: Sequence[float]) -> bool:
    """Return whether the function has its values ``whole`` at the ``old`` places of a grid with added points."""
    if len(joined) == len(whole):
        return True
    values = function.attempt(joined, *numbers)
    if values is None or not agree(values[old], whole):
        return False
    if np.allclose(np.diff(joined), joined[1] - joined[0], _SAME_PLACE, 0):
        return True
    # A running sum keeps its old values when points are added at the end, however far away. So halve every step.
    finer = function.attempt(np.interp(np.arange(2 * len(joined) - 1) / 2, np.arange(len(joined)), joined), *numbers)
    return finer is not None and agree(finer[::2], values)


def _look_up(points: Sequence[Array], own: Sequence[Array]) -> Array | None:
    """Return the places of the points in the grid, or None unless each occurs there once."""
    size = len(own[0])
    first, kinds = _distinct([np.append(*pair) for pair in zip(own, points, strict=True)])
    if (np.bincount(kinds[:size], minlength=len(first))[kinds[size:]] != 1).any():
        return None
    return np.asarray(first[kinds[size:]], dtype=np.float64)
