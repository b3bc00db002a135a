"""A placer says where a term's peaks or waves are, and finds the parameters that put them elsewhere."""

from __future__ import annotations

from collections.abc import Iterator

from keenfit.costs.cost import Cost
from keenfit.engine.ir.graph import Array
from keenfit.models.features import Features, Peak, Wave
from keenfit.search.features.peak_graphs import position_parameters
from keenfit.search.features.peak_placer import PeakPlacer, Positions
from keenfit.search.features.placer import Placer, union_of
from keenfit.search.features.wave_placer import WavePlacer

__all__ = ["PeakPlacer", "Placer", "Positions", "WavePlacer", "placers_of", "position_parameters"]


def placers_of(cost: Cost, free: Array) -> list[PeakPlacer | WavePlacer]:
    """Return the placers of all the peaks and waves in the cost that the ``free`` parameters can move."""
    placers: list[PeakPlacer | WavePlacer] = []
    for number, (term, _) in enumerate(cost.searchable):
        if term.size:
            placers += _placers_of_term(cost, number, free, term.features)
    return [placer for placer in placers if union_of(placer.movers) & placer.free]


def _placers_of_term(cost: Cost, number: int, free: Array, features: Features) -> Iterator[PeakPlacer | WavePlacer]:
    """Yield a placer for each group of the term's peaks, and of its waves, that lie along the same variables."""
    peaks_along: dict[tuple[int, ...], list[Peak]] = {}
    for peak in features.peaks:
        axes = tuple(locus.axis for locus in peak.loci)
        peaks_along.setdefault(axes, []).append(peak)
    for peaks in peaks_along.values():
        yield PeakPlacer(cost, number, free, tuple(peaks))

    waves_along: dict[int, list[Wave]] = {}
    for wave in features.waves:
        waves_along.setdefault(wave.axis, []).append(wave)
    for waves in waves_along.values():
        yield WavePlacer(cost, number, free, tuple(waves))
