"""Where a term's features are at some parameters, and the parameters that put them elsewhere."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from keenfit.costs.cost import Cost
from keenfit.costs.search_data import Leftovers
from keenfit.engine.derivatives.forward import Derivatives
from keenfit.engine.ir.graph import ZERO, Array, Node, parameter, substitute, sum_of, symbol, terms_of, walk
from keenfit.engine.ir.operation import Op
from keenfit.engine.ir.structure import is_affine
from keenfit.engine.math.functions import log
from keenfit.engine.runtime.caches import MODELS, cached, lazy
from keenfit.models.features import Peak, Wave, places_of
from keenfit.models.model import variable
from keenfit.search.features.equations import Equations, table_of

_OFFSETS = np.geomspace(1e-9, 10, 21)  # in spans of the data: where a peak's width is looked for
_GRID = np.linspace(0, 1, 65)
_MOST_CYCLES, _MOST_INTEGRATED = 1 << 15, 600  # across uneven data; and in a density, whose integral must follow them
_CYCLES_FOR_A_POINT, _FARTHEST = 200, 1 << 13


class Placer:
    """Of the cost's model term with this ``number``. Only the ``free`` parameters may be moved."""

    amplitudes: list[tuple[int, ...]]
    witnesses: list[tuple[int, ...]]
    movers: list[int]  # for each feature, the mask of the term's parameters that move it

    def __init__(self, cost: Cost, number: int, free: Array) -> None:
        self.number, (term, places) = number, cost.searchable[number]
        self.term, self.places, self.free = term, places, sum(1 << k for k in np.flatnonzero(free[places]).tolist())
        self.coordinates = [term.coordinates(k) for k in range(len(term.axes))]
        self.ends = np.array([(np.nanmin(x), np.nanmax(x)) for x in self.coordinates])
        self._inputs = {**term.prediction.scalars, **{f"x{k}": ends.mean() for k, ends in enumerate(self.ends)}}
        self._inputs |= {f"end of x{k}": ends[1] for k, ends in enumerate(self.ends)}


class Positions(NamedTuple):
    """Of each problem: ``places`` (peaks, variables), and the distance at which each scale is 1."""

    places: Array
    reaches: Array


class _PeakGraphs(NamedTuple):
    zeros: list[Node]
    places: list[Node]
    offsets: list[Node]
    owners: Array  # the locus of each scale
    positions: Equations
    widths: Equations
    straight: bool
    movers: list[int]  # for each peak, the mask of the parameters that move it
    tilted: Array  # the peak of each further equation of the positions, which keeps it in one place for all events


def position_parameters(zero: Node) -> int:
    """Those that are simply added to x, if there are any: the others may be widths."""
    derivatives = Derivatives(careful=True)
    return sum(1 << k for k in places_of(zero.varies) if not derivatives.of(zero, k).varies) or zero.varies


@cached(MODELS)
def _peak_graphs(peaks: tuple[Peak, ...], free: int, size: int) -> _PeakGraphs:
    places, offsets, zeros, scales = (list[Node]() for _ in range(4))
    owners, movers = list[int](), list[int]()
    tilts: list[tuple[int, Node]] = []
    for peak in peaks:
        at = {variable(locus.axis): symbol(f"place {len(places) + k}") for k, locus in enumerate(peak.loci)}
        for locus, (x, place) in zip(peak.loci, at.items(), strict=True):
            for scale in locus.scales:
                offsets.append(symbol(f"offset {len(offsets)}"))
                scales.append(substitute(scale, at | {x: place + offsets[-1]}))
                owners.append(len(places))
            zeros.append(substitute(locus.zero, at))
            places.append(place)
            others = [node for node in walk([zeros[-1]]) if node.op is Op.SYMBOL and node.payload.startswith("x")]
            tilts += [(len(movers), substitute(zeros[-1], {one: symbol(f"end of {one.payload}")})) for one in others]
        movers.append(_union(position_parameters(locus.zero) for locus in peak.loci))
    straight = all(
        is_affine(substitute(zero, {place: parameter(size)}), 1 << size)
        for zero, place in zip(zeros, places, strict=True)
    )
    moving, widths = _union(movers), _union(scale.varies for scale in scales)
    equations = (
        Equations(
            [_straightened(zero) for zero in (*zeros, *(zero for _, zero in tilts))], places_of(moving & free), False
        ),
        Equations(scales, places_of(widths & free & ~moving), True),
    )
    tilted = np.array([peak for peak, _ in tilts], np.int64)
    return _PeakGraphs(zeros, places, offsets, np.array(owners, np.int64), *equations, straight, movers, tilted)


def _straightened(zero: Node) -> Node:
    """With the same root. A difference of powers, such as x/f - f/x, is a straight line in logarithms."""
    sides = [sum_of(abs(sign) * term for sign, term in terms_of(zero) if (sign > 0) is side) for side in (True, False)]
    is_straight = all(is_affine(zero, 1 << k) for k in places_of(position_parameters(zero)))
    return zero if is_straight or ZERO in sides else log(abs(sides[0] / sides[1]))


def _union(masks: Any) -> int:
    whole = 0
    for mask in masks:
        whole |= mask
    return whole


@np.errstate(all="ignore")
def _crossing(x: Array, levels: Array) -> tuple[Array, Array, Array]:
    """Where the levels (problems, points, curves) first pass through 0, and the points on each side; NaN if nowhere."""
    x, passes = np.broadcast_to(x, levels.shape), levels[:, :-1] * np.sign(levels[:, 1:]) <= 0
    problem, first, curve = np.arange(len(levels))[:, None], passes.argmax(axis=1), np.arange(levels.shape[2])
    (low, high), (before, after) = ([one[problem, first + k, curve] for k in (0, 1)] for one in (x, levels))
    share = np.nan_to_num(before / (before - after), nan=0.5)
    return np.where(passes.any(axis=1), low + share * (high - low), np.nan), low, high


class PeakPlacer(Placer):
    """Of the peaks that lie along the same variables."""

    def __init__(self, cost: Cost, number: int, free: Array, peaks: tuple[Peak, ...]) -> None:
        super().__init__(cost, number, free)
        self.axes, self.amplitudes = tuple(locus.axis for locus in peaks[0].loci), [peak.amplitudes for peak in peaks]
        self._graphs = graphs = _peak_graphs(peaks, self.free, len(self.places))
        self.witnesses = [peak.witnesses for peak in peaks]
        self.shape, self.movers = (len(peaks), len(self.axes)), graphs.movers
        self.bounds = self.ends[list(self.axes)].T
        self.spans = np.where(np.ptp(self.bounds, axis=0) > 0, np.ptp(self.bounds, axis=0), 1.0)
        self.peak_of_scale, self.axis_of_scale = np.divmod(graphs.owners, len(self.axes))
        self.sizes, self.has_free_width = graphs.widths.unknowns, bool(graphs.widths.unknowns)
        self.tied = np.array([[bool(one & other & self.free) for other in self.movers] for one in self.movers])

    @lazy
    def leftovers(self) -> Leftovers:
        return self.term.leftovers(self.axes)

    @np.errstate(all="ignore")
    def measure(self, values: Array) -> Positions:
        """NaN for a peak that is nowhere."""
        graphs, (low, high) = self._graphs, np.tile(self.bounds, self.shape[0])[:, None, :]
        low, high = (np.broadcast_to(end, (len(values), len(graphs.places))) for end in (low, high))
        for round_ in range(1 if graphs.straight else 4):
            x = low[:, None] + (high - low)[:, None] * (_GRID[[0, -1]] if graphs.straight else _GRID)[:, None]
            known = dict(zip(graphs.places, x.transpose(2, 0, 1), strict=True))
            levels = table_of(graphs.zeros, values, self._inputs, known)
            if graphs.straight:
                places = low + (high - low) * levels[:, 0] / (levels[:, 0] - levels[:, 1])
            else:
                found, low, high = _crossing(x, levels)
                places = np.where(np.isnan(places), np.nan, found) if round_ else found
        reaches = np.empty((len(values), 0))
        if graphs.offsets:
            offsets = _OFFSETS[:, None] * self.spans[self.axis_of_scale]
            known = dict(zip(graphs.places + graphs.offsets, [*places.T[..., None], *offsets.T[:, None]], strict=True))
            levels = np.log(abs(table_of(graphs.widths.nodes, values, self._inputs, known)))
            reaches = np.exp(_crossing(np.log(offsets), levels)[0])
            reaches = np.where(np.isnan(reaches), np.where(levels[:, -1] < 0, offsets[-1], offsets[0]), reaches)
        return Positions(places.reshape(-1, *self.shape), reaches)

    def widths(self, positions: Positions) -> Array:
        """In the shape of the places: the greatest of each locus, or 0 for a step."""
        widths = np.zeros((math.prod(self.shape), len(positions.reaches)))
        np.maximum.at(widths, self._graphs.owners, positions.reaches.T)
        return widths.T.reshape(-1, *self.shape)

    def has_spike(self, values: Array) -> Array:
        """Whether a peak is so narrow that only a point or two can feel it."""
        positions, x = self.measure(values), self._distinct
        places, widths = positions.places[..., 0], self.widths(positions)[..., 0]
        felt = np.searchsorted(x, places + 2 * widths) - np.searchsorted(x, places - 2 * widths)
        return np.asarray(
            ((felt <= 2) & (widths > 0) & (places >= x[0] - 3 * widths) & (places <= x[-1] + 3 * widths)).any(axis=1)
        )

    @lazy
    def _distinct(self) -> Array:
        return np.unique(self.coordinates[self.axes[0]])

    def place(self, values: Array, wanted: Positions, weights: Array, width_weights: Array) -> Array:
        """The weights (problems, peaks) say which peak has its way where they share a parameter."""
        graphs, places = self._graphs, wanted.places.reshape(len(values), -1).T
        known = dict(zip(graphs.places, places, strict=True))
        each = np.hstack([weights.repeat(len(self.axes), axis=1), weights[:, graphs.tilted] == 1])
        values = graphs.positions.solve(values, self._inputs, known, 0, each)
        if self.tied.sum() > len(self.tied) and self.has_free_width:  # not all have gone where they were wanted
            known = dict(zip(graphs.places, self.measure(values).places.reshape(len(values), -1).T, strict=True))
        known |= dict(zip(graphs.offsets, wanted.reaches.T, strict=True))
        return graphs.widths.solve(values, self._inputs, known, 0, width_weights[:, self.peak_of_scale])


class _WaveGraphs(NamedTuple):
    points: list[Node]
    rates: Equations
    phases: Equations
    straight: list[bool]
    movers: list[int]
    halves: dict[int, Equations]  # of each wave whose frequency can change at will: its cycles in each half of the data


@cached(MODELS)
def _wave_graphs(waves: tuple[Wave, ...], free: int, size: int) -> _WaveGraphs:
    points, x = [symbol(name) for name in ("low", "middle", "high")], parameter(size)
    phases = [substitute(wave.phase, {variable(wave.axis): x}) for wave in waves]
    rates = [Derivatives(careful=True).of(phase, size).varies for phase in phases]
    low, middle, high = ([substitute(phase, {x: point}) for phase in phases] for point in points)
    cycles = [(last - first) / (2 * math.pi) for first, last in zip(low, high, strict=True)]
    offsets = _union(phase.varies for phase in phases) & ~_union(rates)
    equations = (
        Equations(cycles, places_of(_union(rates) & free), True),
        Equations(middle, places_of(offsets & free), False),
    )
    straight, movers = [not rate >> size & 1 for rate in rates], [rate & ~(1 << size) for rate in rates]
    halves = {
        k: Equations([(middle[k] - low[k]) / math.tau, (high[k] - middle[k]) / math.tau], unknowns, False)
        for k, mask in enumerate(movers)
        if not straight[k] and len(unknowns := places_of(mask & free)) > 1
    }
    return _WaveGraphs(points, *equations, straight, movers, halves)


class WavePlacer(Placer):
    """Of the waves along one variable."""

    def __init__(self, cost: Cost, number: int, free: Array, waves: tuple[Wave, ...]) -> None:
        super().__init__(cost, number, free)
        self.axis, self.waves, self.amplitudes = waves[0].axis, waves, [wave.amplitudes for wave in waves]
        self._graphs = graphs = _wave_graphs(waves, self.free, len(self.places))
        self.witnesses = self.amplitudes
        self.movers, self.has_free_phase = graphs.movers, bool(graphs.phases.unknowns)
        self.chirping, (low, high) = list(graphs.halves), self.ends[self.axis]
        self.has_free_form = bool(self.chirping) or any(wave.is_distorted for wave in waves)
        self._points = dict(zip(graphs.points, (low, (low + high) / 2, high), strict=True))
        gaps = np.diff(np.unique(self.coordinates[self.axis]))
        # How many of its typical steps the data spans; and the fastest wave that its shortest ones could show.
        typical, short = gaps.sum() / np.quantile(gaps, [0.5, 0.03], method="lower") if gaps.size else (1.0, 1.0)
        self.steps, self.most_cycles = float(typical), min(float(short), max(2 * _MOST_CYCLES, len(gaps))) / 2
        if self.term.prediction.kind != "curve":
            self.most_cycles = min(self.most_cycles, len(gaps) + 1)
        if self.term.prediction.panels:
            self.most_cycles = min(self.most_cycles, _MOST_INTEGRATED)
        # Points at uneven times have no aliases, and show a strong wave that is far faster than their closest pairs.
        is_uneven = self.term.prediction.kind == "curve" and short > 2.5 * typical
        self.farthest_cycles = max(self.most_cycles, min(_CYCLES_FOR_A_POINT * len(gaps), _FARTHEST) * is_uneven)

    @lazy
    def leftovers(self) -> Leftovers:
        return self.term.leftovers((self.axis,))

    def cycles(self, values: Array) -> Array:
        """(problems, waves): across the data."""
        return np.asarray(abs(table_of(self._graphs.rates.nodes, values, self._inputs, self._points)))

    @np.errstate(all="ignore")
    def progress(self, values: Array, k: int, x: Array) -> Array:
        """How far wave k's phase has come at these points, from 0 to 1."""
        if self._graphs.straight[k]:
            return np.asarray((x - self.ends[self.axis, 0]) / np.ptp(self.ends[self.axis]))
        phase = table_of([self.waves[k].phase], values, self._inputs, {variable(self.axis): np.atleast_2d(x)})[..., 0]
        phase = phase - phase.min(axis=1, keepdims=True)
        return np.asarray(phase / phase.max(axis=1, keepdims=True))

    @np.errstate(all="ignore")
    def half_turns(self, values: Array) -> Array:
        """(problems, waves): the change of its cycles that turns a wave with no free phase over, in the middle."""
        phases = table_of(self._graphs.phases.nodes, values, self._inputs, self._points)
        return np.asarray(self.cycles(values) * math.pi / abs(phases))

    def bend(self, values: Array, k: int, halves: Array) -> Array:
        """With so many cycles of wave k in each half of the data."""
        return self._graphs.halves[k].solve(values, self._inputs, self._points, halves, np.ones_like(halves))

    def is_straight(self, k: int) -> bool:
        return self._graphs.straight[k]

    @np.errstate(all="ignore")
    def tune(self, values: Array, cycles: Array, turns: Array, weights: Array) -> Array:
        """All are (problems, waves). ``turns`` are added to the phases in the middle of the data."""
        graphs = self._graphs
        before = table_of(graphs.phases.nodes, values, self._inputs, self._points)
        values = graphs.rates.solve(values, self._inputs, self._points, np.log(cycles), weights)
        now = table_of(graphs.phases.nodes, values, self._inputs, self._points)
        wanted = now + (np.nan_to_num(before - now) + math.pi) % (2 * math.pi) - math.pi + turns
        return graphs.phases.solve(values, self._inputs, self._points, wanted, weights)


def placers_of(cost: Cost, free: Array) -> list[PeakPlacer | WavePlacer]:
    """For all that the ``free`` parameters can move."""
    placers: list[PeakPlacer | WavePlacer] = []
    for number, (term, _) in enumerate(cost.searchable):
        peaks, waves, _ = term.features
        for axes in dict.fromkeys(tuple(locus.axis for locus in peak.loci) for peak in peaks):
            own = tuple(peak for peak in peaks if tuple(locus.axis for locus in peak.loci) == axes)
            placers += [PeakPlacer(cost, number, free, own)] if term.size else []
        for axis in dict.fromkeys(wave.axis for wave in waves):
            own_waves = tuple(wave for wave in waves if wave.axis == axis)
            placers += [WavePlacer(cost, number, free, own_waves)] if term.size else []
    return [placer for placer in placers if _union(placer.movers) & placer.free]
