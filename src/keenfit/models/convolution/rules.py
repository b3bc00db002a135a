"""This module says how finely a convolution is integrated, and finds the narrow peaks that its nodes follow."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from keenfit.engine.ir.graph import Array, Node, parameter, scalar, sum_of, walk
from keenfit.engine.ir.operation import Op
from keenfit.engine.ir.structure import depending_on
from keenfit.models.convolution.profiles import NODES
from keenfit.models.features import places_of
from keenfit.models.shape import Landmark

Evaluate = Callable[[Sequence[Node], Array], Array]  # it gives (nodes, points) at the present parameters
OfPoints = Callable[[Array], Array]

_MOST_PEAKS = 6  # of one formula; more are an oscillation, which needs more nodes everywhere
_MOST_CANDIDATES = 64  # turning points or zeros that are looked into, which bounds the search
_FLAT = 1e-9  # a relative rise, or share of the area, that may be rounding
_NARROW = 0.05  # of the range; the nodes find a wider peak by themselves
_POINTS_IN_A_RANGE = 1024  # of the grid on which peaks are looked for
_NEAR_A_ZERO = 2.0 ** np.arange(-39, -8)  # in ranges: distances that close in from the grid's step towards rounding
_DISTANCES = 2.0 ** np.arange(-40, 1)  # in ranges: those at which a peak's fall is measured
_CLEAR_FALL = 1e-6  # of a peak's height: a smaller fall is too near to rounding to show its form
_PARABOLIC = 2.8  # a parabola falls 4 times as far at twice the distance; below this it has ceased to be one
_ZOOMS = 9  # each narrows an interval sixteenfold, which together reaches rounding
_POINTS_IN_A_ZOOM = 33
_STEPS_IN_A_WIDTH = 64  # for the differences that give a peak's slope and curvature


class NarrowPeak(NamedTuple):
    """A narrow peak lies at ``offset + slopes @ theta``, so that the nodes move with it as the parameters change."""

    offset: float
    slopes: Array
    width: float


class ConvolutionRule(NamedTuple):
    """A rule holds what a convolution's graph depends on: the nodes of a stretch, and each formula's count of peaks."""

    nodes: int = NODES
    peaks: tuple[tuple[Node, int], ...] = ()

    def landmarks(self, formula: Node) -> list[Landmark]:
        """Return a landmark for each narrow peak of the formula. Their numbers come from ``peak_scalars``."""
        for j, (node, count) in enumerate(self.peaks):
            if node is formula:
                return [_landmark(f"peak {j} {i}", places_of(formula.varies)) for i in range(count)]
        return []


def _landmark(name: str, places: Sequence[int]) -> Landmark:
    shift = sum_of(scalar(f"{name} by {k}") * parameter(k) for k in places)
    return Landmark(scalar(name) + shift, scalar(f"{name} width"))


def peak_scalars(peaks: Mapping[Node, Sequence[NarrowPeak]]) -> dict[str, float]:
    """Return the numbers of each formula's narrow peaks, under the names that their landmarks have for them."""
    scalars = {}
    for j, of_formula in enumerate(peaks.values()):
        for i, peak in enumerate(of_formula):
            name = f"peak {j} {i}"
            scalars[name] = peak.offset
            scalars[f"{name} width"] = peak.width
            scalars |= {f"{name} by {k}": slope for k, slope in enumerate(peak.slopes.tolist())}
    return scalars


@np.errstate(all="ignore")
def narrow_peaks(
    form: Node, x: Node, ends: tuple[float, float], theta: Array, evaluate: Evaluate, jet: OfPoints
) -> list[NarrowPeak]:
    """Return a formula's narrow peaks near the range, or near 0 as a resolution's are, the largest first.

    ``jet`` gives the formula's value and its gradient at points.
    """

    def heights(points: Array) -> Array:
        values = evaluate([form], points.ravel())[0]
        return np.asarray(np.nan_to_num(values, posinf=0).reshape(points.shape))

    size = ends[1] - ends[0]
    places = _turning_points(heights, _search_grid(form, x, ends, evaluate))
    if not places.size:
        return []
    widths, areas = _widths_and_areas(heights, places, size)
    narrow = [k for k in np.argsort(-areas, kind="stable") if widths[k] < _NARROW * size]
    chosen = [k for k in narrow[:_MOST_PEAKS] if areas[k] > _FLAT * areas.max()]
    return [_follow(places[k], widths[k], theta, jet) for k in chosen]


def _search_grid(form: Node, x: Node, ends: tuple[float, float], evaluate: Evaluate) -> Array:
    """Return points around the range and around 0, with more where a part of the formula passes through 0."""
    low, high = ends
    size = high - low
    around_range = np.linspace(low - size, high + size, 3 * _POINTS_IN_A_RANGE)
    even = np.union1d(around_range, np.linspace(-size, size, _POINTS_IN_A_RANGE))
    zeros = np.append(_zeros(form, x, even, evaluate), 0)
    return np.union1d(even, zeros[:, None] + size * np.append(-_NEAR_A_ZERO, _NEAR_A_ZERO))


def _zeros(form: Node, x: Node, grid: Array, evaluate: Evaluate) -> Array:
    """Return where a part of the formula passes through 0. A peak too narrow for any grid lies at such a place."""
    moving = depending_on(form, [x])
    parts = [node for node in walk([form]) if node in moving and node.op in (Op.ADD, Op.SUB, Op.LOG) and not node.axes]
    parts = parts[:_MOST_CANDIDATES]
    if not parts:
        return np.empty(0)
    signs = np.sign(evaluate(parts, grid))
    which, before = np.argwhere(signs[:, :-1] * signs[:, 1:] < 0)[:_MOST_CANDIDATES].T
    if not which.size:
        return np.empty(0)

    def nearness(points: Array) -> Array:
        values = evaluate(parts, points.ravel()).reshape(len(parts), *points.shape)
        return np.asarray(-np.nan_to_num(abs(values[which, np.arange(len(which))]), nan=np.inf))

    return _zoom_in(grid[before], grid[before + 1], nearness)


def _turning_points(heights: OfPoints, grid: Array) -> Array:
    """Return the places of the highest maxima and minima that the grid shows."""
    values = heights(grid)
    rises = np.diff(values)
    sloping = np.flatnonzero(abs(rises) > _FLAT * abs(values[1:]))
    turns = np.flatnonzero(rises[sloping[:-1]] * np.sign(rises[sloping[1:]]) < 0)
    highest_first = np.argsort(-abs(values[sloping[turns] + 1]), kind="stable")
    turns = turns[highest_first[:_MOST_CANDIDATES]]
    if not turns.size:
        return np.empty(0)
    before = sloping[turns]
    after = sloping[turns + 1] + 1
    signs = np.sign(rises[before])
    return _zoom_in(grid[before], grid[after], lambda points: signs[:, None] * heights(points))


def _widths_and_areas(heights: OfPoints, places: Array, size: float) -> tuple[Array, Array]:
    """Return the distance at which each peak ceases to fall like a parabola, or infinity; and roughly its area."""
    distances = size * _DISTANCES
    tops = heights(places)[:, None]
    sides = (heights(places[:, None] + distances) + heights(places[:, None] - distances)) / 2
    falls = abs(tops - sides)
    has_ceased = (falls[:, :-1] > _CLEAR_FALL * abs(tops)) & (falls[:, 1:] < _PARABOLIC * falls[:, :-1])
    first = has_ceased.argmax(axis=1)
    widths = np.where(has_ceased.any(axis=1), distances[first], np.inf)
    return widths, falls[np.arange(len(places)), first] * distances[first]


def _zoom_in(lows: Array, highs: Array, score: OfPoints) -> Array:
    """Return the place in each interval at which the score is greatest."""
    each = np.arange(len(lows))
    for _ in range(_ZOOMS):
        points = np.linspace(lows, highs, _POINTS_IN_A_ZOOM, axis=1)
        best = score(points).argmax(axis=1)
        lows = points[each, np.maximum(best - 1, 0)]
        highs = points[each, np.minimum(best + 1, _POINTS_IN_A_ZOOM - 1)]
    return np.asarray((lows + highs) / 2)


def _follow(place: float, width: float, theta: Array, jet: OfPoints) -> NarrowPeak:
    """Return the peak with the slopes at which it must move so that its two sides stay level."""
    step = width / _STEPS_IN_A_WIDTH
    below, middle, above = jet(place + np.array([-step, 0, step])).T
    tilts = (above - below)[1:] / (2 * step)
    curvature = (above - 2 * middle + below)[0] / step**2
    slopes = np.nan_to_num(np.where(np.isfinite(theta), -tilts / curvature, 0), posinf=0, neginf=0)
    return NarrowPeak(float(place - np.nansum(slopes * theta)), slopes, float(width / 2))
