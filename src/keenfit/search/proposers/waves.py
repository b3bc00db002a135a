"""These starts differ from a minimum in the frequencies of one or two of its waves."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator

import numpy as np

from keenfit.engine.ir.graph import Array
from keenfit.search.features.equations import LOOSELY
from keenfit.search.features.placement import WavePlacer
from keenfit.search.features.tones import TONES, find_chirps, find_pulses, find_tones
from keenfit.search.proposers.base import Need, Proposal, Standing
from keenfit.search.proposers.moves import as_proposals, strengths_of, within_limits, without

_MOST_WAVE_PAIRS = 1024  # moves grow with the square of the waves, so of over 32 only the weakest move in a round
_ORDERS = (-8, -4, -3, -2, -1, 1, 2, 3, 4, 8)
_SLIDES = np.linspace(-math.pi, math.pi, 64, endpoint=False)  # of a pulse
_FRINGES = math.pi * np.array([-2, -1, 1, 2])
TURNS = (
    math.pi / 4 * np.array([0, 3, -2, 1])
)  # spread evenly over half a turn, for a square or a free sign, and over a whole


def moved_waves(placer: WavePlacer, standing: Standing) -> Iterator[Proposal]:
    return as_proposals(placer, standing, _WaveMoves(placer, standing).all())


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
        within = within_limits(placer, self._standing, placer.cycles)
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
        return without(placer, values, moved), problems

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
        return without(self._placer, values, moved[worth] & afresh), problems
