"""This module measures where a model's peaks are and how wide, and finds the parameters that put them elsewhere."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from keenfit.costs.cost import Cost
from keenfit.costs.search_data import Leftovers
from keenfit.engine.ir.graph import Array, Node
from keenfit.engine.runtime.caches import lazy
from keenfit.models.features import Peak
from keenfit.search.features.equations import table_of
from keenfit.search.features.peak_graphs import peak_graphs
from keenfit.search.features.placer import Placer

_OFFSETS = np.geomspace(1e-9, 10, 21)  # in spans of the data: where a peak's width is looked for
_GRID = np.linspace(0, 1, 65)  # in shares of an interval: where a peak's place is looked for
_ENDS = _GRID[[0, -1]]
_REFINEMENTS = 3  # each lays the grid across one step of the last
# A spike has at most so many points within two widths. One that lies far outside the data is absent, and no spike.
_POINTS_ON_A_SPIKE = 2
_FAR_OUTSIDE = 3  # widths


class Positions(NamedTuple):
    """These say where the peaks of each problem are, and how wide."""

    places: Array  # (problems, peaks, variables)
    reaches: Array  # (problems, scales): the distance from its peak at which each scale is 1


class _Crossings(NamedTuple):
    """Some curves first pass through 0 ``at`` these places, or NaN, between the points ``low`` and ``high``."""

    at: Array
    low: Array
    high: Array


class PeakPlacer(Placer):
    """This is the placer of those peaks of a term that lie along the same one or two variables."""

    def __init__(self, cost: Cost, number: int, free: Array, peaks: tuple[Peak, ...]) -> None:
        super().__init__(cost, number, free)
        graphs = peak_graphs(peaks, self.free, len(self.places))
        self._graphs = graphs
        self.amplitudes = [peak.amplitudes for peak in peaks]
        self.witnesses = [peak.witnesses for peak in peaks]
        self.movers = graphs.movers
        self.axes = tuple(locus.axis for locus in peaks[0].loci)
        self.shape = (len(peaks), len(self.axes))  # of the places of one problem
        self.bounds = self.ends[list(self.axes)].T  # the data's low ends, and its high ones
        spans = self.bounds[1] - self.bounds[0]
        self.spans = np.where(spans > 0, spans, 1.0)
        self.peak_of_scale, self.axis_of_scale = np.divmod(graphs.locus_of_scale, len(self.axes))
        self.has_free_width = bool(graphs.widths.unknowns)
        # Two peaks are tied if a free parameter moves both.
        self.tied = np.array([[bool(one & other & self.free) for other in self.movers] for one in self.movers])

    @lazy
    def leftovers(self) -> Leftovers:
        """Return the function that gives the data minus the model, along the variables of these peaks."""
        return self.term.leftovers(self.axes)

    @lazy
    def has_tied_peaks(self) -> bool:
        """Return whether a free parameter moves two of the peaks."""
        return bool(np.triu(self.tied, 1).any())

    @np.errstate(all="ignore")
    def measure(self, values: Array) -> Positions:
        """Return the positions of the peaks. The place of a peak that is nowhere is NaN."""
        places = self._places(values)
        return Positions(places.reshape(-1, *self.shape), self._reaches(values, places))

    def widths(self, positions: Positions) -> Array:
        """Return the widths in the shape of the places: the greatest reach of each locus, or 0 for a step."""
        widths = np.zeros((math.prod(self.shape), len(positions.reaches)))
        np.maximum.at(widths, self._graphs.locus_of_scale, positions.reaches.T)
        return widths.T.reshape(-1, *self.shape)

    def has_spike(self, values: Array) -> Array:
        """Return for each problem whether a peak is so narrow that only a point or two can feel it."""
        positions = self.measure(values)
        places = positions.places[..., 0]
        widths = self.widths(positions)[..., 0]
        x = self._distinct_x
        points_on_it = np.searchsorted(x, places + 2 * widths) - np.searchsorted(x, places - 2 * widths)
        margin = _FAR_OUTSIDE * widths
        is_in_the_data = (places >= x[0] - margin) & (places <= x[-1] + margin)
        is_spike = (points_on_it <= _POINTS_ON_A_SPIKE) & (widths > 0) & is_in_the_data
        return np.asarray(is_spike.any(axis=1))

    def place(self, values: Array, wanted: Positions, weights: Array, width_weights: Array) -> Array:
        """Return the values with the peaks moved to the wanted positions, as nearly as their parameters allow.

        Both weights are (problems, peaks). They say which peak has its way where several share a parameter.
        """
        graphs = self._graphs
        known = self._by_symbol(wanted.places)
        of_loci = weights.repeat(len(self.axes), axis=1)
        of_tilts = weights[:, graphs.peak_of_tilt] == 1  # a peak that is only held loosely keeps its tilt
        values = graphs.positions.solve(values, self._inputs, known, 0, np.hstack([of_loci, of_tilts]))
        if self.has_tied_peaks and self.has_free_width:
            # Not all have gone where they were wanted, and a width is measured from where its peak really is.
            with np.errstate(all="ignore"):
                known = self._by_symbol(self._places(values))
        known |= dict(zip(graphs.offsets, wanted.reaches.T, strict=True))
        return graphs.widths.solve(values, self._inputs, known, 0, width_weights[:, self.peak_of_scale])

    def _by_symbol(self, places: Array) -> dict[Node, Array]:
        """Return the places of each locus under its symbol in the graphs."""
        return dict(zip(self._graphs.places, places.reshape(len(places), -1).T, strict=True))

    @lazy
    def _distinct_x(self) -> Array:
        return np.unique(self.coordinates[self.axes[0]])

    @lazy
    def _bounds_of_loci(self) -> Array:
        return np.tile(self.bounds, self.shape[0])

    def _places(self, values: Array) -> Array:
        """Return where the zero of each locus vanishes, as (problems, loci)."""
        low, high = self._bounds_of_loci[:, None].repeat(len(values), axis=1)
        if self._graphs.are_straight:
            levels = self._zeros_at(values, _between(low, high, _ENDS))
            return np.asarray(low + (high - low) * levels[:, 0] / (levels[:, 0] - levels[:, 1]))
        found = self._search_grid(values, low, high)
        places = found.at
        for _ in range(_REFINEMENTS):
            found = self._search_grid(values, found.low, found.high)
            places = np.where(np.isnan(places), np.nan, found.at)
        return places

    def _search_grid(self, values: Array, low: Array, high: Array) -> _Crossings:
        """Return where the zero of each locus first changes its sign, on a grid between these ends."""
        x = _between(low, high, _GRID)
        return _first_crossings(x, self._zeros_at(values, x))

    def _zeros_at(self, values: Array, x: Array) -> Array:
        """Return the value of each locus's zero at these points. Both are (problems, points, loci)."""
        known = dict(zip(self._graphs.places, x.transpose(2, 0, 1), strict=True))
        return table_of(self._graphs.zeros, values, self._inputs, known)

    def _reaches(self, values: Array, places: Array) -> Array:
        """Return the distance from these places at which each scale has the size 1, as (problems, scales)."""
        graphs = self._graphs
        if not graphs.offsets:
            return np.empty((len(values), 0))
        offsets = _OFFSETS[:, None] * self.spans[self.axis_of_scale]
        known = dict(zip(graphs.places, places.T[..., None], strict=True))
        known |= dict(zip(graphs.offsets, offsets.T[:, None], strict=True))
        # A scale is mostly a power of the offset, and so a straight line in logarithms.
        levels = np.log(abs(table_of(graphs.widths.nodes, values, self._inputs, known)))
        log_offsets = np.log(offsets)[None].repeat(len(values), axis=0)
        reaches = np.exp(_first_crossings(log_offsets, levels).at)
        # A peak that is broader or narrower than all the offsets is given the nearest of them.
        nearest = np.where(levels[:, -1] < 0, offsets[-1], offsets[0])
        return np.where(np.isnan(reaches), nearest, reaches)


def _between(low: Array, high: Array, shares: Array) -> Array:
    """Return the points at these shares of the way from low to high, as (problems, points, loci)."""
    return np.asarray(low[:, None] + (high - low)[:, None] * shares[:, None])


def _first_crossings(x: Array, levels: Array) -> _Crossings:
    """Return where each curve first passes through 0. Both arguments are (problems, points, curves)."""
    passes = levels[:, :-1] * np.sign(levels[:, 1:]) <= 0
    problems = np.arange(len(levels))[:, None]
    curves = np.arange(levels.shape[2])
    first = passes.argmax(axis=1)
    before = (problems, first, curves)
    after = (problems, first + 1, curves)
    level = levels[before]
    share = level / (level - levels[after])
    share[np.isnan(share)] = 0.5  # a level is infinite, or both are 0
    low = x[before]
    high = x[after]
    return _Crossings(np.where(passes.any(axis=1), low + share * (high - low), np.nan), low, high)
