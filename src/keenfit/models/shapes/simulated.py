"""Smooth shapes from simulation: a kernel estimate of events, and a morph between histograms."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from keenfit.engine.ir.graph import ONE, ZERO, Array, Node, frozen, lookup, sum_of, where
from keenfit.engine.ir.printing import numbers
from keenfit.engine.math.functions import maximum, minimum
from keenfit.engine.runtime.caches import LARGE, cached
from keenfit.engine.trace.tracing import Expression
from keenfit.errors import InputError
from keenfit.models.shape import FACTORIES, SPELLINGS, Feature, Role, Shape, Span, constructor, shape_node, spell_shape
from keenfit.models.shapes.tabulated import MOST_BINS, checked_histogram, flat_column, flat_numbers, paired_numbers
from keenfit.models.shapes.two_way import entry

_FEWEST_EVENTS, _MOST_MORPHED = 20, 64
_SHARPENINGS = 2  # more would bring back the noise of the bins, which would pass for information on the position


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
    x, weights = x[weights != 0], weights[weights != 0]
    if not weights.sum() > 0 or weights.sum() ** 2 < _FEWEST_EVENTS * (weights @ weights) or not np.ptp(x):
        raise InputError(f"kde needs at least {_FEWEST_EVENTS} events that differ, or weights that are worth so many.")
    if bandwidth is not None and not (isinstance(bandwidth, int | float) and 0 < bandwidth < np.inf):
        raise InputError(f"bandwidth is {bandwidth!r}; it must be a number above 0.")
    return shape_node("interpolated", (), of, tuple(tuple(one.tolist()) for one in smoothed(x, weights, bandwidth)))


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


class _Piecewise:
    """A polynomial in each interval, by its coefficients from the highest power down. It is flat outside them."""

    def __init__(self, edges: Array, coefficients: Array) -> None:
        sizes, powers = np.diff(edges), np.arange(len(coefficients))[::-1, None]
        ends = np.zeros((2, len(coefficients)))
        ends[:, -1] = coefficients[-1, 0], (coefficients[:, -1] * sizes[-1] ** powers[:, 0]).sum()
        self.edges, self.origins = edges, np.append(edges[0], edges)
        self.density = np.column_stack([ends[0], coefficients, ends[1]])
        below = np.cumsum((coefficients * sizes ** (powers + 1) / (powers + 1)).sum(axis=0))
        self.area, self.running = float(below[-1]), np.vstack([self.density / (powers + 1), np.append([0, 0], below)])

    def _horner(self, rows: Array, x: Node) -> Node:
        index = lookup(x, self.edges, range(len(self.origins)))
        offset, value = x - entry(self.origins, index), ZERO
        for row in rows:
            value = value * offset + entry(row / self.area, index)
        return value

    def at(self, x: Node) -> Node:
        return self._horner(self.density, x)

    def below(self, x: Node) -> Node:
        return self._horner(self.running, x)

    def moments(self) -> tuple[float, float]:
        """The mean and the standard deviation."""
        nodes, weights = np.polynomial.legendre.leggauss(3)
        offsets = np.diff(self.edges) * (nodes[:, None] + 1) / 2
        mass = (
            np.polynomial.polynomial.polyval(offsets, self.density[::-1, 1:-1], False)
            * weights[:, None]
            * np.diff(self.edges)
        )
        x = self.edges[:-1] + offsets
        mean = float(np.average(x, weights=mass))
        return mean, float(np.sqrt(np.average((x - mean) ** 2, weights=mass)))


def _clipped(a: Node | None, b: Node | None, low: float, high: float) -> list[Node]:
    return [ONE * far if end is None else minimum(maximum(end, low), high) for end, far in ((a, low), (b, high))]


@cached(LARGE)
def _interpolated(points: tuple[float, ...], heights: tuple[float, ...]) -> Shape:
    x, y = np.array(points), np.array(heights)
    line = _Piecewise(x, np.array([np.diff(y) / np.diff(x), y[:-1]]))
    spread = line.moments()[1]

    def mass(a: Node | None, b: Node | None, span: Span) -> Node:
        low, high = _clipped(a, b, points[0], points[-1])
        return line.below(high) - line.below(low)

    features = [
        Feature(ONE * place, ONE * size)
        for place, size in ((points[0], 1e-4 * spread), (x[y.argmax()], spread / 4), (points[-1], 1e-4 * spread))
    ]
    return Shape(
        "interpolated",
        (),
        lambda t, span: where((t >= points[0]) * (t <= points[-1]), line.at(t), 0),
        mass,
        features=lambda: features,
    )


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
        values, histograms = list(histograms), list(histograms.values())
    if values is None or not isinstance(histograms, list | tuple):
        raise InputError("morph needs a mapping from each value of its parameter to the histogram there.")
    places = flat_numbers("values", values, "morph")
    if not 2 <= len(np.unique(places)) == len(places) == len(histograms) <= _MOST_MORPHED:
        raise InputError(f"morph needs from 2 to {_MOST_MORPHED} histograms, each at another value of its parameter.")
    tables = [tuple(tuple(one.tolist()) for one in checked_histogram(histograms[j])) for j in np.argsort(places)]
    return shape_node("morph", (parameter,), of, (tuple(tables), tuple(np.sort(places).tolist())))


def _smooth(counts: Sequence[float], edges: Sequence[float]) -> _Piecewise:
    """A quadratic spline that is never negative, has a continuous slope and nearly keeps the contents of the bins."""
    from scipy.interpolate import BSpline

    ends, wanted = np.array(edges), np.array(counts) / np.diff(edges)
    knots = np.concatenate(
        [ends[0] - (ends[1] - ends[0]) * np.array([2, 1]), ends, ends[-1] + (ends[-1] - ends[-2]) * np.array([1, 2])]
    )
    heights = wanted.copy()
    for _ in range(_SHARPENINGS + 1):
        spline = BSpline(knots, np.pad(heights, 1, "edge"), 2)
        means = np.diff(spline.antiderivative()(ends)) / np.diff(ends)
        heights = heights * wanted / np.maximum(means, 1e-9 * wanted.max())
    return _Piecewise(
        ends, np.array([spline(ends[:-1], 2) / 2, spline(ends[:-1], 1), np.maximum(spline(ends[:-1]), 0)])
    )


@cached(LARGE)
def _morph(tables: tuple[tuple[tuple[float, ...], ...], ...], values: tuple[float, ...]) -> Shape:
    splines = [_smooth(*table) for table in tables]
    means, spreads = np.array([spline.moments() for spline in splines]).T.tolist()
    low, high = min(edges[0] for _, edges in tables), max(edges[-1] for _, edges in tables)

    def weights(m: Node) -> list[Node]:
        steps = [
            where(m < a, 0, where(m > b, 1, (m - a) / (b - a)))
            if b == values[-1]
            else where(m < a, 0, where(m < b, (m - a) / (b - a), 1))
            for a, b in itertools.pairwise(values)
        ]
        return [before - after for before, after in itertools.pairwise([ONE, *steps, ZERO])]

    def moments(m: Node) -> tuple[Node, Node]:
        mean, spread = (sum_of(w * own for w, own in zip(weights(m), row, strict=True)) for row in (means, spreads))
        return mean, spread

    def mixed(x: Node, m: Node, is_running: bool) -> Node:
        mean, spread = moments(m)
        parts = zip(weights(m), splines, means, spreads, strict=True)
        return sum_of(
            w * (one.below(moved) if is_running else one.at(moved) * (size / spread))
            for w, one, middle, size in parts
            for moved in [middle + (x - mean) * (size / spread)]
        )

    def mass(a: Node | None, b: Node | None, span: Span, m: Node) -> Node:
        begin, end = _clipped(a, b, low, high)
        return mixed(end, m, True) - mixed(begin, m, True)

    return Shape(
        "morph",
        (Role("parameter", limits=(values[0], values[-1]), guess=(values[0], values[-1])),),
        lambda x, span, m: where((x >= low) * (x <= high), maximum(mixed(x, m, False), 0), 0),
        mass,
        unit_area=False,
        features=lambda m: [Feature(frozen(moments(m)[0]), moments(m)[1] / 4)],
    )


def _spell_morph(node: Node, texts: list[str]) -> str:
    tables, values = node.payload.settings[-2:]
    listed = ", ".join(f"[{numbers(counts)}, {numbers(edges)}]" for counts, edges in tables)
    return spell_shape(node, [texts[1], f"[{listed}]", numbers(values)], texts[0])


FACTORIES.update(interpolated=_interpolated, morph=_morph)
SPELLINGS.update(interpolated=SPELLINGS["histogram"], morph=_spell_morph)
