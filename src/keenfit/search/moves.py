"""Starts that differ from a minimum in where one or two of its features are."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from keenfit.engine.ir.graph import Array
from keenfit.models.features import places_of
from keenfit.search.equations import LOOSELY
from keenfit.search.placement import PeakPlacer, Placer, Positions, WavePlacer
from keenfit.search.scans import ANYWHERE, BUMPS, find_bumps
from keenfit.search.tones import TONES, find_chirps, find_pulses, find_tones

_WORTH_A_TRY = 0.3  # of a part's own gain in χ²: what a scan must promise elsewhere, if the fit is good as it is
_WEAKEST = (BUMPS, 3, 2, 1, 1, 1)  # how many bumps the weakest peak tries, the next weakest, and so on
_MOST_PAIRS = 12
_MOST_WAVE_PAIRS = 1024  # moves grow with the square of the waves, so of over 32 only the weakest move in a round
_MOST_CORNERS = 4  # parameters whose limits are tried in every combination
_SURELY_MORE = 20.0  # in χ², than the greatest bump of noise
_BROAD = 0.1  # of the data
_FIRM = 25.0  # in χ²: a peak that is surely there
_KNOWN_WIDTH = (1 / 2.5, 2.5)  # the widths that are scanned for, beside one that is fixed
_ORDERS = (-8, -4, -3, -2, -1, 1, 2, 3, 4, 8)
_SLIDES = np.linspace(-math.pi, math.pi, 64, endpoint=False)  # of a pulse
_FRINGES = math.pi * np.array([-2, -1, 1, 2])
TURNS = (
    math.pi / 4 * np.array([0, 3, -2, 1])
)  # spread evenly over half a turn, for a square or a free sign, and over a whole


class Need(IntEnum):
    """How much reason a problem has to try moves."""

    SLIGHT = 0  # like other rows it has a good start, and misfit: only for a bump that rivals a peak
    FINER = 1  # it has tried them on coarser data: only for a bump that stands out from the noise
    USUAL = 2  # also those that rearrange its peaks
    GREAT = 3  # it fits badly: all


class Standing(NamedTuple):
    """Of each problem: its parameters, its row of the data, the ``strengths`` in χ² with which each parameter differs
    from 0, and its ``Need``."""

    values: Array
    rows: Array
    strengths: Array
    need: Array
    limits: Array  # (2, p)

    @property
    def poor(self) -> Array:
        return np.asarray(self.need == Need.GREAT)

    def bar(self, strengths: Array, points: int, is_broad: Any = False) -> Array:
        """What a scan must promise, for a part with these strengths to be moved."""
        noise = 2 * math.log(points) + np.where(is_broad, -2, 8)  # about the most that it gives, or safely more
        return np.where(self.poor, 0, np.minimum(_WORTH_A_TRY * strengths, np.where(self.need, noise, np.inf)))


class Proposal(NamedTuple):
    """Starts of one kind, the problem of each, and how many for each problem are worth a descent."""

    values: Array
    problems: Array
    keep: int


def strengths_of(placer: Placer, standing: Standing) -> Array:
    """(problems, parts). One without a witness is taken to be needed."""
    own = standing.strengths[:, placer.places]
    return np.stack([own[:, list(some)].min(axis=1, initial=np.inf) for some in placer.witnesses], axis=1)


def proposals(placer: PeakPlacer | WavePlacer, standing: Standing, rng: np.random.Generator) -> Iterator[Proposal]:
    moves = _PeakMoves(placer, standing, rng) if isinstance(placer, PeakPlacer) else _WaveMoves(placer, standing)
    for own, problems, keep in moves.all():
        if len(problems):
            values = standing.values[problems]
            values[:, placer.places] = own
            yield Proposal(values, problems, keep)


def _within_limits(placer: Placer, standing: Standing, measure: Callable[[Array], Array]) -> Array:
    """(problems, 2): how far the limits let any of its parts go. A scan beyond would crowd out what lies within."""
    own, limits = standing.values[:, placer.places], standing.limits[:, placer.places]
    movers = sorted({k for mask in placer.movers for k in places_of(mask & placer.free)})
    if len(movers) > _MOST_CORNERS or not np.isfinite(limits[:, movers]).all():
        return np.tile([-np.inf, np.inf], (len(own), 1))
    corners = np.repeat(own[None], 1 << len(movers), 0)
    corners[..., movers] = np.array([*itertools.product(*limits[:, movers].T)])[:, None]
    reached = measure(corners.reshape(-1, own.shape[1])).reshape(len(corners), len(own), -1)
    low, high = reached.min(axis=(0, 2)), reached.max(axis=(0, 2))
    return np.stack([np.nan_to_num(low, nan=-np.inf), np.nan_to_num(high, nan=np.inf)], axis=1)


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


def _without(placer: Placer, values: Array, absent: Array) -> Array:
    """With 0 for the amplitudes that belong to these parts alone, from where they are solved for."""
    for place in {place for own in placer.amplitudes for place in own if placer.free >> place & 1}:
        values[absent[:, [place in own for own in placer.amplitudes]].all(axis=1), place] = 0
    return values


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
        within = _within_limits(placer, standing, lambda values: placer.measure(values).places[..., 0])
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
        return _without(placer, values, moved & afresh | is_void), problems


class _WaveMoves:
    """A move is the new cycles of one or two waves; they are NaN for the problems that are not to try it."""

    def __init__(self, placer: WavePlacer, standing: Standing) -> None:
        self._placer, self._standing = placer, standing
        self._values = np.ascontiguousarray(standing.values[:, placer.places])
        self._cycles, self._strengths = placer.cycles(self._values), strengths_of(placer, standing)
        weakest = np.argsort(np.minimum(self._strengths, 1e300).mean(axis=0), kind="stable").tolist()
        self._movable = [k for k in weakest if placer.movers[k] & placer.free]
        self._waves = self._movable[: max(_MOST_WAVE_PAIRS // len(weakest), 2)]

    def _tones(self) -> Iterator[tuple[int, Array]]:
        """For each wave, those that are worth a try: (tones, problems)."""
        placer, leftover, in_x = self._placer, self._placer.leftovers(self._values, self._standing.rows), None
        within = _within_limits(placer, self._standing, placer.cycles)
        for k in self._waves:
            if placer.waves[k].is_folded:
                phases = placer.progress(self._values, k, leftover.coordinates[0])
                tones = find_pulses(leftover, phases, placer.most_cycles, within)
            elif in_x is not None and placer.is_straight(k):
                tones = in_x
            else:
                phases = placer.progress(self._values, k, leftover.coordinates[0])
                tones = find_tones(leftover, phases, placer.farthest_cycles, within, placer.most_cycles)
                in_x = tones if placer.is_straight(k) else in_x
            worth = tones.gain > self._standing.bar(self._strengths[:, k], leftover.deviation.shape[1])[:, None]
            yield k, np.where(worth, tones.cycles, np.nan).T[: max(TONES + 1 - len(self._waves), 2)]

    def _with_another(self, k: int, other: int, tones: Array) -> list[dict[int, Array]]:
        placer, now = self._placer, np.where(self._standing.need > Need.SLIGHT, self._cycles.T, np.nan)
        is_tied = placer.movers[k] & placer.movers[other] & placer.free
        moves = [{k: now[other]}] if is_tied else [{k: now[other], other: now[k]}] * (k < other)
        # A product of two waves has the sum and the difference of their frequencies.
        moves.append({k: abs(tones[0] - now[other])})
        if set(placer.amplitudes[other]) <= set(placer.amplitudes[k]):
            moves += [{k: abs(tones[0] - one) / 2, other: (tones[0] + one) / 2} for one in (now[other], tones[1])]
        return moves

    def _beating_with(self, k: int) -> list[int]:
        """The waves of known frequency that multiply this one."""
        own, others = set(self._placer.amplitudes[k]), enumerate(self._placer.amplitudes)
        return [j for j, amplitudes in others if j not in self._movable and set(amplitudes) <= own]

    def _to_sideband(self, k: int, other: int, tones: Array) -> list[dict[int, Array]]:
        now = np.where(self._standing.need > Need.SLIGHT, self._cycles.T, np.nan)
        centres = [one + side * now[other] * n for one, n in ((tones[0], 1), (now[k], 2)) for side in (1, -1)]
        return [{k: abs(cycles), other: now[other]} for cycles in centres]

    def all(self) -> Iterator[tuple[Array, Array, int]]:
        placer, now = self._placer, self._cycles.T
        jumps, pairs, aliases = (list[dict[int, Array]]() for _ in range(3))
        for k, tones in self._tones():
            # A square has twice the frequency of its argument. A wave may have locked on to a harmonic.
            harmonics = [np.where(self._standing.poor, now[k] * factor, np.nan) for factor in (0.5, 2)]
            if placer.waves[k].is_folded:
                yield (
                    *self._made(
                        [{k: cycles} for cycles in (*tones, now[k], now[k] / 2, now[k] / 3, tones[0] / 2)], _SLIDES
                    ),
                    6,
                )
                continue
            jumps += [{k: cycles} for cycles in (*tones, *tones / 2, *harmonics)]
            pairs += [move for other in self._waves if other != k for move in self._with_another(k, other, tones)]
            pairs += [move for other in self._beating_with(k) for move in self._to_sideband(k, other, tones)]
            for rate in (placer.steps, placer.steps / 2):
                folded = abs((now[k] + rate / 2) % rate - rate / 2)
                aliases.append({k: np.where(folded < now[k] - 0.5, folded, np.nan)})
        yield *self._made(jumps), 4
        yield *self._made(pairs), 3
        yield *self._made(aliases), 2
        for k in placer.chirping:
            yield *self._chirps(k), 4
        if not placer.has_free_phase:  # far from where its phase is 0, a wave fits nearly as well a fringe further on
            steps = placer.half_turns(self._values).T
            steps = np.where((steps < 1) & (self._standing.need > Need.SLIGHT), steps, np.nan)
            yield *self._made([{k: now[k] + n * steps[k]} for k in self._waves for n in _ORDERS], afresh=False), 3
        if placer.has_free_phase and placer.term.features.peaks:  # the fringes of a peak may be one off
            same = np.where(self._standing.need > Need.FINER, now, np.nan)
            yield *self._made([{k: same[k]} for k in self._waves], _FRINGES), 2

    def _chirps(self, k: int) -> tuple[Array, Array]:
        """The scan is slow, and so is for those alone whose wave is worth less than what it leaves over."""
        placer, standing = self._placer, self._standing
        leftover = placer.leftovers(self._values, standing.rows)
        left = np.nansum(leftover.deviation**2 / leftover.variance, axis=1)
        if not (some := np.flatnonzero((standing.need >= Need.USUAL) & (self._strengths[:, k] < left))).size:
            return self._values[some], some
        leftover = placer.leftovers(self._values[some], standing.rows[some])
        x = (leftover.coordinates[0] - placer.ends[placer.axis, 0]) / np.ptp(placer.ends[placer.axis])
        chirps, bar = find_chirps(leftover, x, placer.most_cycles), standing.bar(self._strengths[:, k], x.shape[-1])
        among, which = np.nonzero(chirps.gain > bar[some, None])
        turns = TURNS if placer.has_free_phase else TURNS[:1]
        tries = np.array([*itertools.product(range(len(among)), (1, 0.5), turns)]).reshape(-1, 3)
        if not len(problems := some[among[chosen := tries[:, 0].astype(np.int64)]]):
            return self._values[problems], problems
        values = placer.bend(self._values[problems], k, chirps.halves[among, which][chosen] * tries[:, 1:2])
        moved = np.tile(np.arange(len(placer.waves)) == k, (len(values), 1))
        values = placer.tune(values, placer.cycles(values), moved * tries[:, 2:], np.where(moved, 1, LOOSELY))
        return _without(placer, values, moved), problems

    def _made(self, moves: list[dict[int, Array]], turns: Array = TURNS, afresh: bool = True) -> tuple[Array, Array]:
        turns = turns if self._placer.has_free_phase else turns[:1]
        tries = [(move, both) for move in moves for both in itertools.product(turns, repeat=len(move))]
        cycles = np.repeat(self._cycles[None], len(tries), 0)
        turned, moved = np.zeros_like(cycles), np.zeros(cycles.shape, dtype=bool)
        for k, (move, both) in enumerate(tries):
            for (wave, wanted), turn in zip(move.items(), both, strict=True):
                cycles[k, :, wave], turned[k, :, wave], moved[k, :, wave] = wanted, turn, True
        worth = (~moved | (cycles > 0)).all(axis=2)
        if not len(problems := np.nonzero(worth)[1]):
            return self._values[problems], problems
        weights = np.where(moved[worth], 1, LOOSELY)
        values = self._placer.tune(self._values[problems], cycles[worth], turned[worth], weights)
        return _without(self._placer, values, moved[worth] & afresh), problems
