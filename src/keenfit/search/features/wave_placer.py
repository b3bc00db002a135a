"""This module measures the frequencies of a model's waves, and finds the parameters that give them others.

A frequency is counted in cycles across the data, so it has no unit and may change along x.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from keenfit.costs.cost import Cost
from keenfit.costs.search_data import Leftovers
from keenfit.engine.derivatives.forward import Derivatives
from keenfit.engine.ir.graph import Array, Node, parameter, substitute, symbol
from keenfit.engine.runtime.caches import MODELS, cached, lazy
from keenfit.models.features import Wave, places_of
from keenfit.models.model import variable
from keenfit.search.features.equations import Equations, table_of
from keenfit.search.features.placer import Placer, union_of

_SHORT = 0.03  # the quantile of the gaps between points that counts as short; the very shortest may be an accident
_UNEVEN = 2.5  # points are uneven if their typical gap is so many times their short ones
# These bound the work of a scan.
_MOST_CYCLES = 1 << 15  # unless the data has more than two points for each
_MOST_INTEGRATED = 600  # cycles in a density, whose integral must follow them
_CYCLES_FOR_A_POINT = 200  # of uneven data
_FARTHEST = 1 << 13  # cycles across uneven data

# These symbols stand for x at the ends of the data, and halfway between them.
_LOW = symbol("low")
_MIDDLE = symbol("middle")
_HIGH = symbol("high")


class _WaveGraphs(NamedTuple):
    """These are the equations that tie the frequencies and phases of some waves to the parameters."""

    cycles: Equations  # of each wave across the data
    phases: Equations  # of each wave in the middle of the data
    halves: dict[int, Equations]  # of each wave whose frequency can change at will: its cycles in each half of the data
    is_straight: list[bool]  # the wave's phase grows evenly with x
    movers: list[int]  # for each wave, the mask of the parameters that change its frequency


@cached(MODELS)
def _wave_graphs(waves: tuple[Wave, ...], free: int, size: int) -> _WaveGraphs:
    """Return the graphs of these waves of a term, which has ``size`` parameters. ``free`` is a mask of those."""
    # Derivatives are taken by parameters only, so x becomes one more after the term's own.
    x = parameter(size)
    phases = [substitute(wave.phase, {variable(wave.axis): x}) for wave in waves]
    in_slopes = [Derivatives(careful=True).of(phase, size).varies for phase in phases]
    is_straight = [not mask & x.varies for mask in in_slopes]
    movers = [mask & ~x.varies for mask in in_slopes]
    of_frequencies = union_of(movers)
    of_phases = union_of(phase.varies for phase in phases) & ~of_frequencies
    cycles = [_cycles_between(phase, x, _LOW, _HIGH) for phase in phases]
    middles = [substitute(phase, {x: _MIDDLE}) for phase in phases]
    return _WaveGraphs(
        cycles=Equations(cycles, places_of(of_frequencies & free), logarithmic=True),
        phases=Equations(middles, places_of(of_phases & free), logarithmic=False),
        halves=_halves(phases, x, in_slopes, free),
        is_straight=is_straight,
        movers=movers,
    )


def _halves(phases: list[Node], x: Node, in_slopes: list[int], free: int) -> dict[int, Equations]:
    """Return the equations for the cycles in each half of the data, of each wave that can choose both.

    The slope of such a wave's phase depends on x, and on at least two free parameters.
    """
    halves = {}
    for k, phase in enumerate(phases):
        unknowns = places_of(in_slopes[k] & free)
        if in_slopes[k] & x.varies and len(unknowns) > 1:
            cycles = [_cycles_between(phase, x, _LOW, _MIDDLE), _cycles_between(phase, x, _MIDDLE, _HIGH)]
            halves[k] = Equations(cycles, unknowns, logarithmic=False)
    return halves


def _cycles_between(phase: Node, x: Node, first: Node, last: Node) -> Node:
    """Return the cycles by which a phase grows between two values of x."""
    return (substitute(phase, {x: last}) - substitute(phase, {x: first})) / math.tau


class _Sampling(NamedTuple):
    """The data has so many ``gaps`` between its distinct points, and spans so many typical or short ones."""

    gaps: int
    typical_steps: float
    short_steps: float


def _sampling_of(x: Array) -> _Sampling:
    """Return how densely these points sample their range."""
    gaps = np.diff(np.unique(x))
    if not gaps.size:
        return _Sampling(0, 1.0, 1.0)
    ranks = [(len(gaps) - 1) // 2, int(_SHORT * (len(gaps) - 1))]
    typical_steps, short_steps = gaps.sum() / np.partition(gaps, ranks)[ranks]
    return _Sampling(len(gaps), float(typical_steps), float(short_steps))


class WavePlacer(Placer):
    """This is the placer of those waves of a term that run along the same variable."""

    def __init__(self, cost: Cost, number: int, free: Array, waves: tuple[Wave, ...]) -> None:
        super().__init__(cost, number, free)
        graphs = _wave_graphs(waves, self.free, len(self.places))
        self._graphs = graphs
        self.waves = waves
        self.axis = waves[0].axis
        self.amplitudes = [wave.amplitudes for wave in waves]
        self.witnesses = self.amplitudes
        self.movers = graphs.movers
        self.chirping = list(graphs.halves)  # the waves whose frequency can change at will along x
        self.has_free_phase = bool(graphs.phases.unknowns)
        self.has_free_form = bool(self.chirping) or any(wave.is_distorted for wave in waves)
        low, high = self.ends[self.axis]
        self._points = {_LOW: low, _MIDDLE: (low + high) / 2, _HIGH: high}
        sampling = _sampling_of(self.coordinates[self.axis])
        self.steps = sampling.typical_steps  # the rate of sampling, in cycles
        self.most_cycles = self._most_cycles(sampling)
        self.farthest_cycles = self._farthest_cycles(sampling)

    def _most_cycles(self, sampling: _Sampling) -> float:
        """Return the cycles of the fastest wave that the data's short steps could show."""
        prediction = self.term.prediction
        most = min(sampling.short_steps, max(2 * _MOST_CYCLES, sampling.gaps)) / 2
        if prediction.kind != "curve":
            most = min(most, sampling.gaps + 1)
        if prediction.panels:
            most = min(most, _MOST_INTEGRATED)
        return most

    def _farthest_cycles(self, sampling: _Sampling) -> float:
        """Return up to how many cycles a scan looks.

        Points at uneven times have no aliases, and show a strong wave that is far faster than their closest pairs.
        """
        is_uneven = sampling.short_steps > _UNEVEN * sampling.typical_steps
        if self.term.prediction.kind == "curve" and is_uneven:
            return max(self.most_cycles, min(_CYCLES_FOR_A_POINT * sampling.gaps, _FARTHEST))
        return self.most_cycles

    @lazy
    def leftovers(self) -> Leftovers:
        """Return the function that gives the data minus the model, along the variable of these waves."""
        return self.term.leftovers((self.axis,))

    def is_straight(self, k: int) -> bool:
        """Return whether the phase of wave k grows evenly with x."""
        return self._graphs.is_straight[k]

    def cycles(self, values: Array) -> Array:
        """Return the cycles that the waves make across the data, as (problems, waves)."""
        return np.asarray(abs(table_of(self._graphs.cycles.nodes, values, self._inputs, self._points)))

    def _phases(self, values: Array) -> Array:
        """Return the phases in the middle of the data, as (problems, waves)."""
        return table_of(self._graphs.phases.nodes, values, self._inputs, self._points)

    def share_of_span(self, x: Array) -> Array:
        """Return how far across the data these points lie, from 0 to 1."""
        low, high = self.ends[self.axis]
        return np.asarray((x - low) / (high - low))

    @np.errstate(all="ignore")
    def progress(self, values: Array, k: int, x: Array) -> Array:
        """Return how far the phase of wave k has come at these points, from 0 to 1."""
        if self.is_straight(k):
            return self.share_of_span(x)
        known = {variable(self.axis): np.atleast_2d(x)}
        phase = table_of([self.waves[k].phase], values, self._inputs, known)[..., 0]
        phase = phase - phase.min(axis=1, keepdims=True)
        return np.asarray(phase / phase.max(axis=1, keepdims=True))

    @np.errstate(all="ignore")
    def half_turns(self, values: Array) -> Array:
        """Return the change of its cycles that turns each wave over in the middle of the data, as (problems, waves).

        This holds for a wave with no free phase, whose phase is proportional to its frequency.
        """
        return np.asarray(self.cycles(values) * math.pi / abs(self._phases(values)))

    def bend(self, values: Array, k: int, halves: Array) -> Array:
        """Return the values at which wave k has so many cycles in each half of the data, given as (problems, 2)."""
        return self._graphs.halves[k].solve(values, self._inputs, self._points, halves, np.ones_like(halves))

    @np.errstate(all="ignore")
    def tune(self, values: Array, cycles: Array, turns: Array, weights: Array) -> Array:
        """Return the values at which the waves have these ``cycles``, and ``turns`` radians more in the middle.

        The ``weights`` say which wave has its way where several share a parameter. All three are (problems, waves).
        """
        graphs = self._graphs
        before = self._phases(values)
        values = graphs.cycles.solve(values, self._inputs, self._points, np.log(cycles), weights)
        now = self._phases(values)
        # The new frequency has moved the phase. It goes back by the shortest way, since whole turns change nothing.
        wanted = now + (np.nan_to_num(before - now) + math.pi) % math.tau - math.pi + turns
        return graphs.phases.solve(values, self._inputs, self._points, wanted, weights)
