"""These starts differ from a minimum in the frequencies of one or two of its waves.

A wave belongs to the model, and a tone to what the model has left out of the data. Frequencies are in cycles across the
data.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator

import numpy as np

from keenfit.costs.search_data import Leftover
from keenfit.engine.ir.graph import Array
from keenfit.search.features.equations import LOOSELY
from keenfit.search.features.placement import WavePlacer
from keenfit.search.features.tones import TONES, Tones, find_chirps, find_pulses, find_tones
from keenfit.search.proposers.base import Need, Proposal, Standing
from keenfit.search.proposers.moves import (
    TURNS,
    Offer,
    as_proposals,
    range_within_limits,
    strengths_of,
    zero_amplitudes,
)

_MOST_WAVE_PAIRS = 1024  # moves grow with the square of the waves, so of over 32 only the weakest move in a round
_HUGE = 1e300  # in the place of an infinite strength, so that a mean over problems stays finite
_MULTIPLES = (1, 2, 3)  # of its period, which a train of pulses tries
_ORDERS = (-8, -4, -3, -2, -1, 1, 2, 3, 4, 8)  # half turns by which a wave with no free phase may be off
# These are added to a phase in the place of the usual turns.
_SLIDES = np.linspace(-math.pi, math.pi, 64, endpoint=False)  # a narrow pulse must nearly meet its place
_WHOLE_FRINGES = math.pi * np.array([-2, -1, 1, 2])

# So many starts of each kind are worth a descent, for each problem.
_KEPT_PULSES = 6
_KEPT_JUMPS = 4
_KEPT_OF_PAIRS = 3
_KEPT_ALIASES = 2
_KEPT_CHIRPS = 4
_KEPT_ORDERS = 3
_KEPT_FRINGES = 2

# A move has the new cycles of one or two waves in each problem. They are NaN for the problems that do not try it.
_Move = dict[int, Array]


def moved_waves(placer: WavePlacer, standing: Standing) -> Iterator[Proposal]:
    """Return the proposals in which some of the placer's waves have another frequency or phase."""
    return as_proposals(placer, standing, _WaveMoves(placer, standing).offers())


class _WaveMoves:
    """These are the moves of one placer's waves, for all problems at once.

    The ``tones`` that its methods take are the cycles that are worth a try for a wave, as (tones, problems).
    """

    def __init__(self, placer: WavePlacer, standing: Standing) -> None:
        self._placer = placer
        self._standing = standing
        self._values = np.ascontiguousarray(standing.values[:, placer.places])
        self._cycles = placer.cycles(self._values).T  # (waves, problems)
        self._strengths = strengths_of(placer, standing)
        by_weakness = np.argsort(np.minimum(self._strengths, _HUGE).mean(axis=0), kind="stable").tolist()
        self._movable = [k for k in by_weakness if placer.movers[k] & placer.free]
        self._waves = self._movable[: max(_MOST_WAVE_PAIRS // len(by_weakness), 2)]  # those that move in this round

    def offers(self) -> Iterator[Offer | None]:
        """Yield the starts of each kind of move."""
        placer = self._placer
        jumps: list[_Move] = []
        of_pairs: list[_Move] = []
        aliases: list[_Move] = []
        for k, tones in self._tones_for_each_wave():
            if placer.waves[k].is_folded:
                yield self._offer(self._periods_of_pulses(k, tones), _KEPT_PULSES, _SLIDES)
            else:
                jumps += self._jumps(k, tones) + self._octaves(k)
                of_pairs += self._moves_with_another(k, tones)
                aliases += self._slowest_aliases(k)
        yield self._offer(jumps, _KEPT_JUMPS)
        yield self._offer(of_pairs, _KEPT_OF_PAIRS)
        yield self._offer(aliases, _KEPT_ALIASES)
        for k in placer.chirping:
            yield self._chirps(k)
        if not placer.has_free_phase:
            yield self._offer(self._other_orders(), _KEPT_ORDERS, afresh=False)
        elif placer.term.features.peaks:
            yield self._fringes_under_a_peak()

    # The scans

    def _tones_for_each_wave(self) -> Iterator[tuple[int, Array]]:
        """Yield each wave with the tones that it should try. They are NaN where they promise too little."""
        placer = self._placer
        leftover = placer.leftovers(self._values, self._standing.rows)
        within = range_within_limits(placer, self._standing, placer.cycles)
        count = max(TONES + 1 - len(self._waves), 2)  # the more waves there are, the fewer tones each tries
        along_x: Tones | None = None  # one scan serves all the plain waves whose phase grows evenly
        for k in self._waves:
            if placer.waves[k].is_folded or not placer.is_straight(k):
                tones = self._scan(k, leftover, within)
            else:
                along_x = along_x or self._scan(k, leftover, within)
                tones = along_x
            bar = self._standing.bar(self._strengths[:, k], leftover.deviation.shape[1])
            yield k, np.where(tones.gain > bar[:, None], tones.cycles, np.nan).T[:count]

    def _scan(self, k: int, leftover: Leftover, within: Array) -> Tones:
        """Return the strongest tones that have the form of wave k, and whose phase grows as its own does."""
        placer = self._placer
        phases = placer.progress(self._values, k, leftover.coordinates[0])
        if placer.waves[k].is_folded:
            return find_pulses(leftover, phases, placer.most_cycles, within)
        return find_tones(leftover, phases, placer.farthest_cycles, within, placer.most_cycles)

    # The kinds of move

    def _periods_of_pulses(self, k: int, tones: Array) -> list[_Move]:
        """Return the moves of a train of pulses to the tones, and to multiples of its period or of the best tone's.

        They lead out of a minimum in which the pulses miss those of the data, or only every second or third meets one.
        """
        slower = [self._cycles[k] / multiple for multiple in _MULTIPLES]
        return [{k: cycles} for cycles in (*tones, *slower, tones[0] / 2)]

    def _jumps(self, k: int, tones: Array) -> list[_Move]:
        """Return the moves of a wave to each tone, and to half of it, since a square has twice its argument's cycles.

        They lead out of a minimum in which the wave fits noise or a side lobe, while the real one is left over.
        """
        return [{k: cycles} for cycles in (*tones, *tones / 2)]

    def _octaves(self, k: int) -> list[_Move]:
        """Return the moves of a wave to half and to twice its frequency, for the problems that fit badly.

        They lead out of a minimum in which the wave has locked on to a harmonic.
        """
        cycles = np.where(self._standing.poor, self._cycles[k], np.nan)
        return [{k: cycles * 0.5}, {k: cycles * 2}]

    def _moves_with_another(self, k: int, tones: Array) -> list[_Move]:
        """Return all the moves of a wave that involve the frequency of another."""
        moves = []
        for other in self._waves:
            if other != k:
                moves += self._exchanges(k, other) + self._beats(k, other, tones)
        for other in range(len(self._placer.waves)):
            if other not in self._movable and self._may_multiply(other, k):
                moves += self._sidebands(k, other, tones)
        return moves

    def _may_multiply(self, other: int, k: int) -> bool:
        """Return whether another wave may be a factor of wave k, as it has no amplitude that wave k lacks."""
        amplitudes = self._placer.amplitudes
        return set(amplitudes[other]) <= set(amplitudes[k])

    def _exchanges(self, k: int, other: int) -> list[_Move]:
        """Return the move that gives a wave the frequency of another, and that one its own unless they are tied.

        It leads out of a minimum in which a wave has the frequency that belongs to one of another form.
        """
        placer = self._placer
        now = self._cycles
        if placer.movers[k] & placer.movers[other] & placer.free:
            return [{k: now[other]}]
        if k < other:  # each pair comes here twice
            return [{k: now[other], other: now[k]}]
        return []

    def _beats(self, k: int, other: int, tones: Array) -> list[_Move]:
        """Return the moves that make the best tone the sum or the difference of two waves' frequencies.

        A product of two waves shows both of these. The moves lead out of a minimum in which it explains only one.
        """
        now = self._cycles
        moves = [{k: abs(tones[0] - now[other])}]
        if self._may_multiply(other, k):
            for second_tone in (now[other], tones[1]):
                moves.append({k: abs(tones[0] - second_tone) / 2, other: (tones[0] + second_tone) / 2})
        return moves

    def _sidebands(self, k: int, other: int, tones: Array) -> list[_Move]:
        """Return the moves of a wave that is multiplied by another of fixed frequency, and so shows as two sidebands.

        They put a sideband on the best tone, or lead out of a minimum in which the upper one sits on the data's lower
        one, or the reverse. The other wave is named so that its phase is tried too.
        """
        now = self._cycles
        shift = now[other]
        carriers = (tones[0] + shift, tones[0] - shift, now[k] + 2 * shift, now[k] - 2 * shift)
        return [{k: abs(cycles), other: shift} for cycles in carriers]

    def _slowest_aliases(self, k: int) -> list[_Move]:
        """Return the moves of a wave to the slowest frequency that looks the same at the data's points.

        They lead out of a minimum in which it is faster than the sampling. A square has aliases at half that rate.
        """
        now = self._cycles[k]
        moves = []
        for rate in (self._placer.steps, self._placer.steps / 2):
            alias = abs((now + rate / 2) % rate - rate / 2)
            moves.append({k: np.where(alias < now - 0.5, alias, np.nan)})
        return moves

    def _other_orders(self) -> list[_Move]:
        """Return the moves that change the frequency of a wave with no free phase by some half turns of that phase.

        They lead out of a minimum in the wrong order of interference: far from where its phase is 0, a wave fits nearly
        as well a fringe further on.
        """
        steps = self._placer.half_turns(self._values).T
        # A periodogram tells apart the orders that differ by a cycle or more.
        steps = np.where(steps < 1, steps, np.nan)
        return [{k: self._cycles[k] + order * steps[k]} for k in self._waves for order in _ORDERS]

    def _fringes_under_a_peak(self) -> Offer | None:
        """Return the starts in which a wave keeps its frequency, and its phase has moved by half or a whole turn.

        They lead out of a minimum in which the centre of a pattern, as behind a double slit, is one fringe off.
        """
        same = np.where(self._standing.need > Need.FINER, self._cycles, np.nan)
        return self._offer([{k: same[k]} for k in self._waves], _KEPT_FRINGES, _WHOLE_FRINGES)

    def _chirps(self, k: int) -> Offer | None:
        """Return the starts in which wave k follows a chirp in the leftover, or half of it, as a square would.

        They lead out of a minimum in which the wave keeps step with the data along only a part of it.
        """
        placer = self._placer
        standing = self._standing
        scanned = self._problems_worth_a_scan_for_chirps(k)
        if not scanned.size:
            return None
        leftover = placer.leftovers(self._values[scanned], standing.rows[scanned])
        phases = placer.share_of_span(leftover.coordinates[0])
        chirps = find_chirps(leftover, phases, placer.most_cycles)
        bar = standing.bar(self._strengths[:, k], phases.shape[-1])
        among, which = np.nonzero(chirps.gain > bar[scanned, None])
        if not among.size:
            return None
        tries = itertools.product(range(len(among)), (1, 0.5), self._possible(TURNS))
        chosen, factors, turns = map(np.array, zip(*tries, strict=True))
        problems = scanned[among[chosen]]
        halves = chirps.halves[among, which][chosen] * factors[:, None]
        values = placer.bend(self._values[problems], k, halves)
        is_moved = np.zeros((len(values), len(placer.waves)), dtype=bool)
        is_moved[:, k] = True
        values = placer.tune(values, placer.cycles(values), is_moved * turns[:, None], np.where(is_moved, 1, LOOSELY))
        zero_amplitudes(placer, values, is_moved)
        return Offer(values, problems, _KEPT_CHIRPS)

    def _problems_worth_a_scan_for_chirps(self, k: int) -> Array:
        """Return the problems in which wave k is worth less than what it leaves over. The scan is too slow for all."""
        leftover = self._placer.leftovers(self._values, self._standing.rows)
        chi2 = np.nansum(leftover.deviation**2 / leftover.variance, axis=1)
        return np.flatnonzero((self._standing.need >= Need.USUAL) & (self._strengths[:, k] < chi2))

    # From moves to starts

    def _possible(self, turns: Array) -> Array:
        """Return the turns that are worth trying. With no free phase they all give the same start."""
        return turns if self._placer.has_free_phase else turns[:1]

    def _offer(self, moves: list[_Move], keep: int, turns: Array = TURNS, afresh: bool = True) -> Offer | None:
        """Return the starts that these moves lead to, with each of the ``turns`` added to each moved wave's phase.

        Other waves stay as they are where they can. If ``afresh``, the amplitude of a moved wave starts from 0.
        """
        turns = self._possible(turns)
        tries = [(move, own_turns) for move in moves for own_turns in itertools.product(turns, repeat=len(move))]
        cycles = np.repeat(self._cycles.T[None], len(tries), 0)  # (tries, problems, waves)
        added = np.zeros_like(cycles)
        is_moved = np.zeros(cycles.shape, dtype=bool)
        for number, (move, own_turns) in enumerate(tries):
            for k, turn in zip(move, own_turns, strict=True):
                cycles[number, :, k] = move[k]
                added[number, :, k] = turn
                is_moved[number, :, k] = True
        is_tried = (~is_moved | (cycles > 0)).all(axis=2)
        _, problems = np.nonzero(is_tried)
        if not len(problems):
            return None
        is_moved = is_moved[is_tried]
        weights = np.where(is_moved, 1, LOOSELY)
        values = self._placer.tune(self._values[problems], cycles[is_tried], added[is_tried], weights)
        if afresh:
            zero_amplitudes(self._placer, values, is_moved)
        return Offer(values, problems, keep)
