"""These starts differ from a minimum in where one or two of its peaks are.

A peak belongs to the model, and a bump to what the model has left out of the data. This module chooses the moves, and
``peak_starts`` turns them into parameters.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from keenfit.engine.ir.graph import Array
from keenfit.search.features.boxes import BUMPS
from keenfit.search.features.placement import PeakPlacer
from keenfit.search.features.scans import ANYWHERE, find_bumps
from keenfit.search.proposers.base import Need, Proposal, Standing, greatest_of_noise
from keenfit.search.proposers.moves import Offer, as_proposals, range_within_limits
from keenfit.search.proposers.peak_starts import FIRM, Move, PresentPeaks, Step

_SURELY_MORE = 20.0  # in χ², than the greatest bump of noise
_BROAD = 0.1  # of the data
_KNOWN_WIDTH = 2.5  # where widths are fixed, only bumps within this factor of them count

# These bound the number of moves.
_BUMPS_TRIED = (BUMPS, 3, 2, 1, 1, 1)  # by the weakest peak, by the next weakest, and so on
_BUMPS_TRIED_IF_TIED = 4  # by each peak, twice
_MOST_PAIRS = 12
_MOST_UNTIED_CHAINS = 4
_WIDTH_DRAWS = 4

# So many starts of each kind are worth a descent, for each problem.
_KEPT_NEW_WIDTHS = 1
_KEPT_OF_A_LONE_PEAK = 5
_KEPT_SHIFTS = 2
_KEPT_RELOCATIONS = 3
_KEPT_EXCHANGES = 3


class _Split(NamedTuple):
    """A weak peak joins a stronger one, its host. All three numbers are in widths of the host."""

    shift: float  # of the weak peak; the host goes as far the other way
    width: float
    hosts_width: float


_ABOVE = _Split(shift=0.5, width=0.7, hosts_width=0.7)
_BELOW = _Split(shift=-0.5, width=0.7, hosts_width=0.7)
_AS_A_FOOT = _Split(shift=0.1, width=2.0, hosts_width=0.7)
_SPLITS_TRIED = ((_ABOVE, _BELOW, _AS_A_FOOT), (_ABOVE,))  # by the weakest peak, and by the next weakest


class _Pair(NamedTuple):
    """These are the numbers of two peaks in each problem."""

    first: Array
    second: Array


def moved_peaks(placer: PeakPlacer, standing: Standing, rng: np.random.Generator) -> Iterator[Proposal]:
    """Return the proposals in which some of the placer's peaks have moved."""
    return as_proposals(placer, standing, _PeakMoves(placer, standing, rng).offers())


def has_bump(placer: PeakPlacer, values: Array, rows: Array) -> Array:
    """Return for each problem whether its residuals have a bump that noise does not make.

    A misfit over all the points may well miss such a bump.
    """
    leftover = placer.leftovers(np.ascontiguousarray(values[:, placer.places]), rows)
    bounds = np.full((len(rows), len(ANYWHERE)), ANYWHERE)
    greatest = find_bumps(leftover, bounds, upward=False, resolved=True).gain[:, 0]
    return np.asarray(greatest > greatest_of_noise(leftover.deviation.shape[1]) + _SURELY_MORE)


def broadest(placer: PeakPlacer, values: Array) -> Array:
    """Return which of the ``values`` are the amplitudes of each problem's broadest peak, if that is broad at all."""
    positions = placer.measure(values[:, placer.places])
    breadths = _breadths(placer, placer.widths(positions))
    broadest_peak = breadths.argmax(axis=1)
    chosen = np.zeros(values.shape, dtype=bool)
    for k, amplitudes in enumerate(placer.amplitudes):
        is_chosen = (broadest_peak == k) & (breadths[:, k] > _BROAD)
        chosen[:, placer.places[list(amplitudes)]] |= is_chosen[:, None]
    return chosen


def _breadths(placer: PeakPlacer, widths: Array) -> Array:
    """Return the width of each peak as a share of the data, along the variable in which that is greatest."""
    return np.asarray((widths / placer.spans).max(axis=2))


def _only_adds_events(placer: PeakPlacer) -> bool:
    """Return whether the model is a density of normalised shapes, in which a peak cannot fill a dip."""
    prediction = placer.term.prediction
    return prediction.kind == "density" and all(prediction.lowering.terms[k].normalised for k in (0, -1))


class _PeakMoves:
    """These are the moves of one placer's peaks, for all problems at once.

    A peak is named by an array with its number in each problem, since the weakest is not the same one in all.
    """

    def __init__(self, placer: PeakPlacer, standing: Standing, rng: np.random.Generator) -> None:
        self._placer = placer
        self._standing = standing
        self._rng = rng
        self._now = PresentPeaks(placer, standing, rng)
        self._each = np.arange(len(standing.values))
        self._by_weakness = self._movable_by_weakness()
        self._may_rearrange = standing.need >= Need.USUAL
        self._is_broad = _breadths(placer, self._now.widths) > _BROAD
        leftover = placer.leftovers(self._now.values, standing.rows)
        self._points = leftover.deviation.shape[1]
        self._bumps = find_bumps(leftover, self._bounds_of_scan(), _only_adds_events(placer), placer.has_free_width)

    def _movable_by_weakness(self) -> Array:
        """Return the peaks that can move, the weakest first, as (peaks, problems)."""
        placer = self._placer
        is_movable = np.array([bool(mask & placer.free) for mask in placer.movers])
        strengths = np.where(is_movable, self._now.strengths, np.nan)  # NaN is sorted last
        return np.argsort(strengths, axis=1, kind="stable").T[: is_movable.sum()]

    def _bounds_of_scan(self) -> Array:
        """Return the widths and the places that a bump may have for a peak to fill it, as ``find_bumps`` takes them."""
        placer = self._placer
        of_widths = np.full((len(self._each), 2), [0, np.inf])
        if not placer.has_free_width:
            widths = self._now.widths[..., 0]
            fixed = np.array([widths.min(axis=1) * (1 / _KNOWN_WIDTH), widths.max(axis=1) * _KNOWN_WIDTH]).T
            of_widths = np.where(fixed[:, 1:] > 0, fixed, of_widths)  # a step has no width, and suits any bump
        of_places = range_within_limits(placer, self._standing, lambda values: placer.measure(values).places[..., 0])
        return np.hstack([of_widths, of_places])

    def offers(self) -> Iterator[Offer | None]:
        """Yield the starts of each kind of move. The likelier come first, since the budget may end before the last."""
        yield from self._offers_of_new_places()
        if len(self._placer.peak_of_scale) > math.prod(self._placer.shape):
            yield self._now.offer(self._new_widths(), _KEPT_NEW_WIDTHS)

    def _offers_of_new_places(self) -> Iterator[Offer | None]:
        now = self._now
        placer = self._placer
        relocations = self._relocations()
        # Where the peaks are one pattern that moves as a whole, a good fit has all its lines in their order.
        is_one_pattern = len(set(placer.movers)) == 1 and not self._standing.poor.any()
        if len(self._by_weakness) == 1 or is_one_pattern:
            yield now.offer(relocations, _KEPT_OF_A_LONE_PEAK, afresh=True, together=placer.has_tied_peaks)
            return
        pairs = self._some_pairs()
        if placer.has_tied_peaks:
            both_ways = _in_both_orders(pairs)
            relocations += self._relocations_of_tied_peaks()
            yield now.offer(relocations + self._shifts_by_a_line(both_ways), _KEPT_SHIFTS, together=True)
            chains = self._chains(both_ways, bumps=2) + self._double_relocations(both_ways)
        else:
            chains = self._chains(pairs[:_MOST_UNTIED_CHAINS], bumps=1)
        yield now.offer(relocations, _KEPT_RELOCATIONS, afresh=True)
        yield now.offer(self._swaps(pairs) + chains, _KEPT_EXCHANGES)
        kept_splits = 2 + len(self._by_weakness) // 2
        yield now.offer(self._splits(), kept_splits, only=self._may_split())

    def _some_pairs(self) -> list[_Pair]:
        """Return a random choice of pairs of peaks, each with the weaker first."""
        pairs = list(itertools.combinations(self._by_weakness, 2))
        return [_Pair(*pairs[k]) for k in self._rng.permutation(len(pairs))[:_MOST_PAIRS]]

    # The kinds of move

    def _new_widths(self) -> list[Move]:
        """Return the moves that leave all peaks in place, and share each one's width anew among its several widths.

        They lead out of a minimum in which one width has gone to 0 beside another, as in a Voigt profile.
        """
        move = [self._to_peak(peak, peak, only=self._may_rearrange) for peak in self._by_weakness]
        return [move] * _WIDTH_DRAWS

    def _relocations(self) -> list[Move]:
        """Return the moves of one peak to a bump.

        They lead out of a minimum in which a peak fits noise, or lies outside the data, while a real one is left over.
        """
        return [
            [self._to_bump(peak, bump)]
            for peak, tried in zip(self._by_weakness, _BUMPS_TRIED, strict=False)
            for bump in range(tried)
        ]

    def _relocations_of_tied_peaks(self) -> list[Move]:
        """Return further moves of each peak to a bump, since a strong peak may be the wrong line of its multiplet.

        Each comes twice, because chance decides which of the other peaks stay in place.
        """
        peaks = self._by_weakness[:_MOST_PAIRS]
        moves = [[self._to_bump(peak, bump)] for bump in range(_BUMPS_TRIED_IF_TIED) for peak in peaks]
        return moves + moves

    def _shifts_by_a_line(self, pairs: list[_Pair]) -> list[Move]:
        """Return the moves of one peak to the place of another, in which the peaks that are tied to it go along.

        They lead out of a minimum in which a multiplet has the right spacing, but is off by one or more lines.
        """
        return [[self._to_peak(first, second, only=self._may_rearrange)] for first, second in pairs]

    def _swaps(self, pairs: list[_Pair]) -> list[Move]:
        """Return the moves in which two peaks change places.

        They lead out of a minimum in which two peaks of different shapes each sit where the other belongs.
        """
        return [
            [self._to_peak(first, second, only=self._may_rearrange), self._to_peak(second, first)]
            for first, second in pairs
        ]

    def _chains(self, pairs: list[_Pair], bumps: int) -> list[Move]:
        """Return the moves in which a peak goes to one of the greatest ``bumps``, and another takes its place.

        They lead out of a minimum in which a peak sits where an idle one belongs, and has left its own bump empty.
        """
        return [
            [self._to_bump(second, bump), self._to_peak(first, second)]
            for first, second in pairs
            for bump in range(bumps)
        ]

    def _double_relocations(self, pairs: list[_Pair]) -> list[Move]:
        """Return the moves of one peak to the greatest bump, and of another to the second or the third.

        They lead out of a minimum in which both the place and the spacing of a multiplet are wrong.
        """
        return [[self._to_bump(first, 0), self._to_bump(second, bump)] for first, second in pairs for bump in (1, 2)]

    def _splits(self) -> list[Move]:
        """Return the moves in which a weak peak joins a stronger one.

        They lead out of a minimum in which one peak covers two that overlap, or a narrow one and its broad foot.
        """
        moves = []
        for rank, splits in enumerate(_SPLITS_TRIED):
            peak = self._by_weakness[rank]
            hosts = self._by_weakness[rank + 1 :][-_MOST_PAIRS:]
            for host, split in itertools.product(hosts, splits):
                joins = self._to_peak(peak, host, split.shift, split.width)
                makes_room = self._to_peak(host, host, -split.shift, split.hosts_width)
                moves.append([joins, makes_room])
        return moves

    def _may_split(self) -> Array:
        """Return which problems try splits: those that fit badly, or have a peak to spare."""
        has_weak_peak = self._now.strengths.min(axis=1) < FIRM
        return np.asarray(self._standing.poor | has_weak_peak)

    # The steps that moves are made of

    def _to_bump(self, peak: Array, bump: int) -> Step:
        """Return the step of a peak to a bump, for the problems in which that promises enough. Bump 0 is greatest."""
        bumps = self._bumps
        bar = self._standing.bar(self._now.strengths[self._each, peak], self._points, self._is_broad[self._each, peak])
        return Step(peak, bumps.places[:, bump], bumps.widths[:, bump], bumps.gain[:, bump] > bar)

    def _to_peak(
        self, peak: Array, other: Array, shift: float = 0.0, factor: float = 1.0, only: Array | bool = True
    ) -> Step:
        """Return the step of a peak to ``shift`` widths beside another, with ``factor`` times the width of that one.

        It is for the problems in ``only`` in which the other peak lies in the data.
        """
        now = self._now
        place = now.positions.places[self._each, other]
        width = now.widths[self._each, other]
        return Step(peak, place + shift * width, factor * width, now.is_in_the_data[self._each, other] & only)


def _in_both_orders(pairs: list[_Pair]) -> list[_Pair]:
    """Return each pair followed by its reverse."""
    return [ordered for pair in pairs for ordered in (pair, _Pair(pair.second, pair.first))]
