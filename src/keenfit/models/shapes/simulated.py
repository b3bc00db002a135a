"""These are smooth shapes from simulation: a kernel estimate of events, and a morph between histograms."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np

from keenfit.engine.ir.graph import ONE, ZERO, Array, Node, frozen, lookup, sum_of, where
from keenfit.engine.ir.printing import numbers
from keenfit.engine.math.functions import maximum, minimum
from keenfit.engine.runtime.caches import LARGE, cached
from keenfit.engine.trace.tracing import Expression
from keenfit.errors import InputError
from keenfit.models.shape import (
    FACTORIES,
    SPELLINGS,
    THE_VARIABLE,
    WHOLE_LINE,
    End,
    Landmark,
    Role,
    Shape,
    Span,
    constructor,
    shape_node,
    spell_shape,
)
from keenfit.models.shapes.inputs import Histogram, checked_histogram, flat_column, flat_numbers, paired_numbers
from keenfit.models.shapes.tabulated import spell_with_two_lists
from keenfit.models.tables import MOST_BINS, Table

_FEWEST_EVENTS = 20  # fewer say nothing of a shape
_MOST_MORPHED = 64  # histograms; each is evaluated at every point
_SHARPENINGS = 2  # more would bring back the noise of the bins, which would pass for information on the position
_NEARLY_EMPTY = 1e-9  # of the highest bin: a spline's mean in a bin is not divided by below this
_SHARP_END = 1e-4  # of a shape's spread: it may jump at its ends, so the nodes of a convolution must crowd there
_PEAK_IN_SPREADS = 0.25  # a tabulated shape's peak is taken to be this narrow
_NODES_FOR_MOMENTS = 3  # they are exact for x² times a parabola


def kde(events: Any, weights: Any = None, *, bandwidth: float | None = None, of: Any = None) -> Expression:
    """A smooth density from simulated events, with no bias where the sample was cut. It is taken as exact.

    Parameters
    ----------
    events, weights
        Plain numbers, in the unit of the data. Weights may be negative.
    bandwidth
        The width of the kernel. By default cross-validation chooses it, and it grows where events are sparse.
    """
    from keenfit.models.shapes.smoothing import smoothed

    sample = flat_column("events", events, "kde")
    weights = np.ones(len(sample.values)) if weights is None else weights
    x, weights = paired_numbers(sample, flat_column("weights", weights, "kde", any_unit=True))
    if len(weights) != len(x):
        raise InputError(f"kde has {len(x):,} events but {len(weights):,} weights.")
    x = x[weights != 0]
    weights = weights[weights != 0]
    has_enough = weights.sum() > 0 and weights.sum() ** 2 >= _FEWEST_EVENTS * (weights @ weights)
    if not has_enough or not np.ptp(x):
        raise InputError(f"kde needs at least {_FEWEST_EVENTS} events that differ, or weights that are worth so many.")
    if bandwidth is not None and not (isinstance(bandwidth, int | float) and 0 < bandwidth < np.inf):
        raise InputError(f"bandwidth is {bandwidth!r}; it must be a number above 0.")
    knots, heights = smoothed(x, weights, bandwidth)
    return shape_node("interpolated", (), of, (tuple(knots.tolist()), tuple(heights.tolist())))


@constructor
def interpolated(points: Any, heights: Any, *, of: Any = None) -> Expression:
    """A density that runs straight from each of these points to the next, and is 0 outside them."""
    x, y = paired_numbers(
        flat_column("points", points, "interpolated"), flat_column("heights", heights, "interpolated", any_unit=True)
    )
    if not 2 <= len(x) == len(y) <= MOST_BINS or (np.diff(x) <= 0).any():
        raise InputError(f"interpolated needs from 2 to {MOST_BINS:,} points that increase, and a height for each.")
    if (y < 0).any() or not y.any():
        raise InputError("The heights of interpolated must not be negative, or all 0.")
    return shape_node("interpolated", (), of, (tuple(x.tolist()), tuple(y.tolist())))


class _Spline:
    """A spline has a polynomial in each interval, and is flat outside them. Its graphs have an area of 1.

    The ``coefficients`` are (powers, intervals), from the highest power of the distance from an interval's low edge.
    """

    def __init__(self, edges: Array, coefficients: Array) -> None:
        self._edges = edges
        self._coefficients = coefficients
        sizes = np.diff(edges)
        powers = np.arange(len(coefficients))[::-1, None]
        with_outside = np.pad(coefficients, ((0, 0), (1, 1)))
        with_outside[-1, 0] = coefficients[-1, 0]
        with_outside[-1, -1] = (coefficients[:, -1] * sizes[-1] ** powers[:, 0]).sum()
        areas = (coefficients * sizes ** (powers + 1) / (powers + 1)).sum(axis=0)
        below_edges = np.cumsum(areas)
        self._density = with_outside / below_edges[-1]
        self._distribution = np.vstack([with_outside / (powers + 1), [0, 0, *below_edges]]) / below_edges[-1]

    def at(self, x: Node) -> Node:
        return self._horner(self._density, x)

    def below(self, x: Node) -> Node:
        """Return the integral from the first edge up to x."""
        return self._horner(self._distribution, x)

    def _horner(self, rows: Array, x: Node) -> Node:
        offset = x - lookup(x, self._edges, [self._edges[0], *self._edges])
        value = ZERO
        for row in rows:
            value = value * offset + lookup(x, self._edges, row)
        return value

    def mean_and_spread(self) -> tuple[float, float]:
        """Return the mean and the standard deviation."""
        nodes, weights = np.polynomial.legendre.leggauss(_NODES_FOR_MOMENTS)
        sizes = np.diff(self._edges)
        offsets = sizes * (nodes[:, None] + 1) / 2
        heights = np.polynomial.polynomial.polyval(offsets, self._coefficients[::-1], tensor=False)
        masses = heights * weights[:, None] * sizes
        x = self._edges[:-1] + offsets
        mean = float(np.average(x, weights=masses))
        return mean, float(np.sqrt(np.average((x - mean) ** 2, weights=masses)))


class _Support:
    """The support is the interval outside which a tabulated shape is 0."""

    def __init__(self, low: float, high: float) -> None:
        ends = Table([low, high])
        self.low = ends.at(0)
        self.high = ends.at(1)

    def edges(self, *arguments: Node) -> list[Node]:
        return [self.low, self.high]

    def holds(self, x: Node) -> Node:
        return (x >= self.low) * (x <= self.high)

    def part_of(self, a: End, b: End) -> tuple[Node, Node]:
        """Return the ends of the part of an interval that lies in the support."""
        begin = self.low if a is None else self._clip(a)
        end = self.high if b is None else self._clip(b)
        return begin, end

    def _clip(self, x: Node) -> Node:
        return minimum(maximum(x, self.low), self.high)


@cached(LARGE)
def _interpolated(points: tuple[float, ...], heights: tuple[float, ...]) -> Shape:
    slopes = np.diff(heights) / np.diff(points)
    line = _Spline(np.array(points), np.array([slopes, heights[:-1]]))
    support = _Support(points[0], points[-1])
    _, spread = line.mean_and_spread()
    sizes = Table([points[np.argmax(heights)], _PEAK_IN_SPREADS * spread, _SHARP_END * spread])
    peak, peak_width, end_width = map(sizes.at, range(3))
    landmarks = [Landmark(support.low, end_width), Landmark(peak, peak_width), Landmark(support.high, end_width)]

    def density(x: Node, span: Span) -> Node:
        return where(support.holds(x), line.at(x), 0)

    def mass(a: End, b: End, span: Span) -> Node:
        begin, end = support.part_of(a, b)
        return line.below(end) - line.below(begin)

    tables = (density(THE_VARIABLE, WHOLE_LINE), line.below(THE_VARIABLE), peak)
    return Shape("interpolated", (), density, mass, landmarks=lambda: landmarks, edges=support.edges, tables=tables)


@constructor
def morph(parameter: Any, histograms: Any, values: Any = None, *, of: Any = None) -> Expression:
    """A shape that moves and changes with ``parameter``, from histograms at some of its values. They are taken as
    exact.

    Each is smoothed. Between two values, the two neighbours are shifted and stretched to the mean and the width that
    lie on a line between theirs, and are then mixed (Baak et al., Nuclear Instruments and Methods A 771, 2015, 39).

    Parameters
    ----------
    histograms
        ``{value: histogram}``, each as ``histogram`` takes it in one argument; or a list of them, with ``values``.
    """
    if isinstance(histograms, Mapping) and values is None:
        values = list(histograms)
        histograms = list(histograms.values())
    if values is None or not isinstance(histograms, list | tuple):
        raise InputError("morph needs a mapping from each value of its parameter to the histogram there.")
    places = flat_numbers("values", values, "morph")
    if not 2 <= len(np.unique(places)) == len(places) == len(histograms) <= _MOST_MORPHED:
        raise InputError(f"morph needs from 2 to {_MOST_MORPHED} histograms, each at another value of its parameter.")
    in_order = tuple(checked_histogram(histograms[j]) for j in np.argsort(places))
    return shape_node("morph", (parameter,), of, (in_order, tuple(np.sort(places).tolist())))


def _smoothed_histogram(histogram: Histogram) -> _Spline:
    """Return a quadratic spline that is never negative, has a continuous slope and nearly keeps the bins' contents."""
    from scipy.interpolate import BSpline

    edges = np.array(histogram.edges)
    sizes = np.diff(edges)
    knots = np.concatenate([edges[0] - sizes[0] * np.array([2, 1]), edges, edges[-1] + sizes[-1] * np.array([1, 2])])
    wanted = np.array(histogram.counts) / sizes
    heights = wanted
    for _ in range(_SHARPENINGS + 1):
        spline = BSpline(knots, np.pad(heights, 1, "edge"), 2)
        means = np.diff(spline.antiderivative()(edges)) / sizes
        heights = heights * wanted / np.maximum(means, _NEARLY_EMPTY * wanted.max())
    lows = edges[:-1]
    return _Spline(edges, np.array([spline(lows, 2) / 2, spline(lows, 1), np.maximum(spline(lows), 0)]))


class _Morph:
    """A morph mixes smoothed histograms, which belong to these increasing ``values`` of its parameter m."""

    def __init__(self, histograms: tuple[Histogram, ...], values: tuple[float, ...]) -> None:
        self._values = values
        self._splines = [_smoothed_histogram(histogram) for histogram in histograms]
        means, spreads = zip(*(spline.mean_and_spread() for spline in self._splines), strict=True)
        self._means = Table(means)
        self._spreads = Table(spreads)
        self._support = _Support(min(one.edges[0] for one in histograms), max(one.edges[-1] for one in histograms))

    def shape(self) -> Shape:
        ends = (self._values[0], self._values[-1])
        x = THE_VARIABLE
        return Shape(
            "morph",
            (Role("parameter", limits=ends, guess=ends),),
            self._density,
            self._mass,
            unit_area=False,
            landmarks=self._landmarks,
            edges=self._support.edges,
            tables=(self._density(x, WHOLE_LINE, x), self._distribution(x, x)),
        )

    def _weights(self, m: Node) -> list[Node]:
        """Return the weight of each histogram. It is 1 at its own value, and falls to 0 at its neighbours'."""
        ramps = []
        for low, high in itertools.pairwise(self._values):
            rising = (m - low) / (high - low)
            # At a value itself one ramp has the derivative: that above it, or at the last value that below.
            is_complete = m > high if high == self._values[-1] else m >= high
            ramps.append(where(m < low, 0, where(is_complete, 1, rising)))
        return [before - after for before, after in itertools.pairwise([ONE, *ramps, ZERO])]

    def _between(self, table: Table, m: Node) -> Node:
        """Return a quantity that each histogram has, interpolated to m."""
        return sum_of(weight * table.at(j) for j, weight in enumerate(self._weights(m)))

    def _stretches(self, m: Node) -> list[Node]:
        """Return how much wider each histogram is than the shape at m."""
        spread = self._between(self._spreads, m)
        return [self._spreads.at(j) / spread for j in range(len(self._splines))]

    def _places(self, x: Node, m: Node) -> list[Node]:
        """Return the place in each histogram that is moved to x."""
        offset = x - self._between(self._means, m)
        return [self._means.at(j) + offset * stretch for j, stretch in enumerate(self._stretches(m))]

    def _density(self, x: Node, span: Span, m: Node) -> Node:
        parts = zip(self._weights(m), self._splines, self._places(x, m), self._stretches(m), strict=True)
        mixed = sum_of(weight * (spline.at(place) * stretch) for weight, spline, place, stretch in parts)
        return where(self._support.holds(x), maximum(mixed, 0), 0)

    def _distribution(self, x: Node, m: Node) -> Node:
        parts = zip(self._weights(m), self._splines, self._places(x, m), strict=True)
        return sum_of(weight * spline.below(place) for weight, spline, place in parts)

    def _mass(self, a: End, b: End, span: Span, m: Node) -> Node:
        begin, end = self._support.part_of(a, b)
        return self._distribution(end, m) - self._distribution(begin, m)

    def _landmarks(self, m: Node) -> list[Landmark]:
        return [Landmark(frozen(self._between(self._means, m)), _PEAK_IN_SPREADS * self._between(self._spreads, m))]


@cached(LARGE)
def _morph(histograms: tuple[Histogram, ...], values: tuple[float, ...]) -> Shape:
    return _Morph(histograms, values).shape()


def _spell_morph(node: Node, texts: list[str]) -> str:
    histograms, values = node.payload.settings[-2:]
    variable, parameter = texts
    listed = ", ".join(f"[{numbers(counts)}, {numbers(edges)}]" for counts, edges in histograms)
    return spell_shape(node, [parameter, f"[{listed}]", numbers(values)], variable)


FACTORIES.update(interpolated=_interpolated, morph=_morph)
SPELLINGS.update(interpolated=spell_with_two_lists, morph=_spell_morph)
