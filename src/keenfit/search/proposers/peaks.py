"""These starts differ from a minimum in where one or two of its peaks are."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from keenfit.engine.ir.graph import Array
from keenfit.search.features.equations import LOOSELY
from keenfit.search.features.placement import PeakPlacer, Positions
from keenfit.search.features.scans import ANYWHERE, BUMPS, find_bumps
from keenfit.search.proposers.base import Need, Proposal, Standing
from keenfit.search.proposers.moves import as_proposals, strengths_of, within_limits, without

_WEAKEST = (BUMPS, 3, 2, 1, 1, 1)  # how many bumps the weakest peak tries, the next weakest, and so on
_MOST_PAIRS = 12
_SURELY_MORE = 20.0  # in χ², than the greatest bump of noise
_BROAD = 0.1  # of the data
_FIRM = 25.0  # in χ²: a peak that is surely there
_KNOWN_WIDTH = (1 / 2.5, 2.5)  # the widths that are scanned for, beside one that is fixed


def moved_peaks(placer: PeakPlacer, standing: Standing, rng: np.random.Generator) -> Iterator[Proposal]:
    return as_proposals(placer, standing, _PeakMoves(placer, standing, rng).all())


def has_bump(placer: PeakPlacer, values: Array, rows: Array) -> Array:
    """Whether the residuals have one that noise does not make. A misfit over all points may well miss it."""
    leftover = placer.leftovers(np.ascontiguousarray(values[:, placer.places]), rows)
    gains = find_bumps(leftover, np.tile(ANYWHERE, (len(rows), 1)), upward=False, resolved=True).gain[:, 0]
    return np.asarray(gains > 2 * math.log(leftover.deviation.shape[1]) + _SURELY_MORE)


def _breadth(placer: PeakPlacer, widths: Array) -> Array:
    return np.asarray((widths / placer.spans).max(axis=2))


def broadest(placer: PeakPlacer, values: Array) -> Array:
    """(problems, p): the amplitudes of each problem's broadest peak, if that is broad at all."""
    breadth = _breadth(placer, placer.widths(placer.measure(values[:, placer.places])))
    chosen, first = np.zeros(values.shape, dtype=bool), breadth.argmax(axis=1)
    for k, amplitudes in enumerate(placer.amplitudes):
        chosen[:, placer.places[list(amplitudes)]] |= ((first == k) & (breadth[:, k] > _BROAD))[:, None]
    return chosen


class _Step(NamedTuple):
    """For each problem: the peak that goes to this place with this width, if that is ``worth`` it."""

    peak: Array
    place: Array
    width: Array
    worth: Array


class _PeakMoves:
    def __init__(self, placer: PeakPlacer, standing: Standing, rng: np.random.Generator) -> None:
        self._placer, self._standing, self._rng = placer, standing, rng
        self._values = np.ascontiguousarray(standing.values[:, placer.places])
        self._now = now = placer.measure(self._values)
        self._widths, self._each = placer.widths(now), np.arange(len(self._values))
        margin = self._widths + 0.1 * placer.spans
        self._present = ((now.places > placer.bounds[0] - margin) & (now.places < placer.bounds[1] + margin)).all(
            axis=2
        )
        self._strengths = np.where(self._present, strengths_of(placer, standing), 0)
        movable = np.array([bool(mask & placer.free) for mask in placer.movers])
        self._by_weakness = np.argsort(np.where(movable, self._strengths, np.nan), axis=1, kind="stable").T[
            : movable.sum()
        ]
        known = self._widths[..., 0]
        scanned = np.stack([known.min(axis=1), known.max(axis=1)], axis=1) * _KNOWN_WIDTH
        scanned = np.where(placer.has_free_width | ~(scanned[:, 1:] > 0), [0, np.inf], scanned)
        term = placer.term
        upward = term.prediction.kind == "density" and all(
            term.prediction.lowering.terms[k].normalised for k in (0, -1)
        )
        within = within_limits(placer, standing, lambda values: placer.measure(values).places[..., 0])
        leftover, scanned = placer.leftovers(self._values, standing.rows), np.hstack([scanned, within])
        self._bumps, self._points = (
            find_bumps(leftover, scanned, upward, placer.has_free_width),
            leftover.deviation.shape[1],
        )
        self._is_broad = _breadth(placer, self._widths) > _BROAD
        self._is_tied = placer.tied.sum() > len(placer.tied)

    def _to_bump(self, peak: Array, k: int) -> _Step:
        gain, places, widths = (one[:, k] for one in self._bumps)
        at = self._each, peak
        return _Step(
            peak, places, widths, gain > self._standing.bar(self._strengths[at], self._points, self._is_broad[at])
        )

    def _to_peak(self, peak: Array, other: Array, shift: float = 0.0, factor: float = 1.0, only: Any = True) -> _Step:
        place, width = self._now.places[self._each, other], self._widths[self._each, other]
        return _Step(peak, place + shift * width, factor * width, self._present[self._each, other] & only)

    def all(self) -> Iterator[tuple[Array, Array, int]]:
        weakest, count = self._by_weakness, len(self._by_weakness)
        relocations = [
            [self._to_bump(peak, k)] for peak, most in zip(weakest, _WEAKEST, strict=False) for k in range(most)
        ]
        if len(self._placer.peak_of_scale) > math.prod(self._placer.shape):
            # A width that has gone to 0 beside another of its peak may never come back.
            anew = [self._to_peak(peak, peak, only=self._standing.need >= Need.USUAL) for peak in weakest]
            yield *self._made([anew] * 4), 1
        rearranges = self._standing.need >= Need.USUAL
        if count == 1:
            yield *self._made(relocations, afresh=True), 5
            return
        pairs = list(itertools.combinations(weakest, 2))
        pairs = [pairs[k] for k in self._rng.permutation(len(pairs))[:_MOST_PAIRS]]
        swaps = [[self._to_peak(a, b, only=rearranges), self._to_peak(b, a)] for a, b in pairs]
        # One peak takes another's place, and that one the bump; or two peaks take two bumps.
        ordered = [pair for a, b in pairs for pair in ((a, b), (b, a))] if self._is_tied else pairs[:4]
        chains = [[self._to_bump(b, k), self._to_peak(a, b)] for a, b in ordered for k in range(1 + self._is_tied)]
        if self._is_tied:
            chains += [[self._to_bump(a, 0), self._to_bump(b, k)] for a, b in ordered for k in (1, 2)]
            relocations += [[self._to_bump(peak, k)] for k in (0, 1, 2, 3) * 2 for peak in weakest[:_MOST_PAIRS]]
            shifts = relocations + [[self._to_peak(a, b, only=rearranges)] for a, b in ordered]
            yield *self._made(shifts, together=True), 2
        yield *self._made(relocations, afresh=True), 3
        yield *self._made(swaps + chains), 3
        # A weak peak shares a bump with another, which may be two bumps or have a broad foot.
        splits = [
            [self._to_peak(peak, other, shift, factor), self._to_peak(other, other, -shift, rest)]
            for k, peak in enumerate(weakest[:2])
            for other in weakest[k + 1 :][-_MOST_PAIRS:]
            for shift, factor, rest in ((0.5, 0.7, 0.7), (-0.5, 0.7, 0.7), (0.1, 2.0, 0.7))[: 3 - 2 * k]
        ]
        yield *self._made(splits, shared=True), 2 + count // 2

    def _made(
        self, moves: list[list[_Step]], afresh: bool = False, together: bool = False, shared: bool = False
    ) -> tuple[Array, Array]:
        """Other peaks stay where they can; or those that are tied to one move ``together`` with it."""
        moves = [steps for steps in moves if all(step.worth.any() for step in steps)]
        if not moves:
            return self._values[:0], self._each[:0]
        placer, now, count = self._placer, self._now, len(moves)
        places, widths = (np.repeat(one[None], count, 0) for one in (now.places, np.full_like(self._widths, np.nan)))
        moved, worth = np.zeros(places.shape[:3], dtype=bool), np.ones(places.shape[:2], dtype=bool)
        for k, steps in enumerate(moves):
            for peak, place, width, is_worth in steps:
                if together:
                    places[k] += placer.tied[peak][..., None] * (place - now.places[self._each, peak])[:, None]
                at = k, self._each, peak
                places[at], widths[at], moved[at] = place, width, True
                worth[k] &= is_worth
        if shared:
            worth &= self._standing.poor | ((self._strengths.min(axis=1) < _FIRM) & (self._standing.need > Need.SLIGHT))
        kinds, problems = np.nonzero(worth)
        if not len(problems):
            return self._values[problems], problems
        places, widths, moved = places[worth], widths[worth], moved[worth]
        # Of several widths of one peak none is known to be the greatest, and equal ones might be a saddle.
        scales = placer.peak_of_scale, placer.axis_of_scale
        several = np.bincount(scales[0], minlength=placer.shape[0])[scales[0]] > len(placer.axes)
        shares = np.where(several, self._rng.uniform(0.3, 1.2, (count, len(several))), 1)[kinds]
        reaches = widths[:, *scales] * shares
        wanted = Positions(places, np.where(reaches > 0, reaches, now.reaches[problems]))
        holding = self._present[problems] * (LOOSELY * 100 ** self._rng.uniform(-1, 0, (count, placer.shape[0])))[kinds]
        # A width that the peaks share is kept if it is that of a peak that is surely there.
        firm = ~moved & (self._strengths[problems] > _FIRM) & (kinds % 4 < 3)[:, None]
        width_weights = np.where(firm, 1, np.where(moved, LOOSELY**0.5, holding * LOOSELY**0.25))
        values = placer.place(self._values[problems], wanted, np.where(moved, 1, holding), width_weights)
        # An amplitude that peaks share is worth nothing either, if none of them is surely there.
        is_void = (self._strengths[problems] < _FIRM) & np.array(
            [placer.amplitudes.count(own) > 1 for own in placer.amplitudes]
        )
        return without(placer, values, moved & afresh | is_void), problems
