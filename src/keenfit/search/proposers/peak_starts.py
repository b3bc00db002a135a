"""This module turns moves of peaks into starts. It decides what happens to the peaks that a move does not name."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from keenfit.engine.ir.graph import Array
from keenfit.search.features.equations import LOOSELY
from keenfit.search.features.placement import PeakPlacer, Positions
from keenfit.search.proposers.base import Standing
from keenfit.search.proposers.moves import Offer, strengths_of, zero_amplitudes

FIRM = 25.0  # in χ²: a peak that is surely there
_MARGIN = 0.1  # of the data: a peak is still in it if it lies outside by this and its width
_SHARES_OF_A_WIDTH = (0.3, 1.2)  # between which each of several widths of one peak is drawn
_RANGE_OF_HOLDS = 100  # the ratio of the firmest hold on a peak that should stay to the loosest
# Where peaks share a width, a firm peak that stays has its way first, then one that moves, and then the others.
_WIDTH_OF_A_MOVED_PEAK = LOOSELY**0.5
_WIDTH_OF_A_WEAK_PEAK = LOOSELY**0.25  # times the hold on its place
_DOUBTING_EVERY = 4  # one move in so many does not trust the width of a firm peak either


class Step(NamedTuple):
    """A step sends one peak to a place, with a width. Each field has an entry for each problem."""

    peak: Array
    place: Array
    width: Array
    is_worth_it: Array


Move = list[Step]  # the steps are taken at once, by the problems for which they are all worth it


class _Plan(NamedTuple):
    """A plan says where the peaks should go. It has a start for each move and each problem that tries the move."""

    move_count: int
    moves: Array  # the number of the move of each start
    problems: Array  # of each start
    places: Array  # (starts, peaks, variables)
    widths: Array  # in the same shape, and NaN for a peak that no step names
    is_moved: Array  # (starts, peaks)


class PresentPeaks:
    """These are one placer's peaks at the minimum of each problem, from which all moves set out."""

    def __init__(self, placer: PeakPlacer, standing: Standing, rng: np.random.Generator) -> None:
        self._placer = placer
        self._rng = rng
        self.values = np.ascontiguousarray(standing.values[:, placer.places])
        self.positions = placer.measure(self.values)
        self.widths = placer.widths(self.positions)
        low, high = placer.bounds
        margin = self.widths + _MARGIN * placer.spans
        places = self.positions.places
        self.is_in_the_data = ((places > low - margin) & (places < high + margin)).all(axis=2)
        self.strengths = np.where(self.is_in_the_data, strengths_of(placer, standing), 0)

    def offer(
        self, moves: list[Move], keep: int, afresh: bool = False, together: bool = False, only: Array | bool = True
    ) -> Offer | None:
        """Return the starts that these moves lead to, for the problems in ``only``; or None if there are none.

        Other peaks stay where they can, unless those that are tied to a moved one are to go ``together`` with it. If
        ``afresh``, the amplitude of a moved peak starts from 0.
        """
        moves = [move for move in moves if all(step.is_worth_it.any() for step in move)]
        if not moves:
            return None
        plan = self._plan(moves, together, only)
        if not len(plan.problems):
            return None
        strengths = self.strengths[plan.problems]
        wanted = Positions(plan.places, self._wanted_reaches(plan))
        holds = self._holds(plan)
        weights = np.where(plan.is_moved, 1, holds)
        width_weights = _width_weights(plan, holds, strengths)
        values = self._placer.place(self.values[plan.problems], wanted, weights, width_weights)
        # An amplitude that peaks share is worth nothing if none of them is surely there.
        is_absent = (strengths < FIRM) & self._shares_amplitudes()
        if afresh:
            is_absent |= plan.is_moved
        zero_amplitudes(self._placer, values, is_absent)
        return Offer(values, plan.problems, keep)

    def _plan(self, moves: list[Move], together: bool, only: Array | bool) -> _Plan:
        """Return where these moves send the peaks."""
        now = self.positions.places
        each = np.arange(len(now))
        places = np.repeat(now[None], len(moves), 0)
        widths = np.full(places.shape, np.nan)
        is_moved = np.zeros(places.shape[:-1], dtype=bool)
        is_tried = np.full((len(moves), len(now)), only)
        for k, move in enumerate(moves):
            for step in move:
                if together:
                    distance = step.place - now[each, step.peak]
                    places[k] += self._placer.tied[step.peak][..., None] * distance[:, None]
                places[k, each, step.peak] = step.place
                widths[k, each, step.peak] = step.width
                is_moved[k, each, step.peak] = True
                is_tried[k] &= step.is_worth_it
        tried_moves, problems = np.nonzero(is_tried)
        return _Plan(len(moves), tried_moves, problems, places[is_tried], widths[is_tried], is_moved[is_tried])

    def _wanted_reaches(self, plan: _Plan) -> Array:
        """Return the reach that each scale should have, as (starts, scales). A peak with no new width keeps its own."""
        placer = self._placer
        scales_of_peak = np.bincount(placer.peak_of_scale, minlength=placer.shape[0])
        is_one_of_several = scales_of_peak[placer.peak_of_scale] > len(placer.axes)
        # Of several widths of one peak none is known to be the greatest, and equal ones might be a saddle.
        drawn = self._rng.uniform(*_SHARES_OF_A_WIDTH, (plan.move_count, len(is_one_of_several)))
        shares = np.where(is_one_of_several, drawn, 1)[plan.moves]
        reaches = plan.widths[:, placer.peak_of_scale, placer.axis_of_scale] * shares
        return np.where(reaches > 0, reaches, self.positions.reaches[plan.problems])

    def _holds(self, plan: _Plan) -> Array:
        """Return the weight with which each peak stays in its place, as (starts, peaks).

        Tied peaks cannot all stay, so chance decides which do. Nothing holds a peak that lies outside the data.
        """
        exponents = self._rng.uniform(-1, 0, (plan.move_count, self._placer.shape[0]))
        holds = LOOSELY * _RANGE_OF_HOLDS**exponents
        return np.asarray(self.is_in_the_data[plan.problems] * holds[plan.moves])

    def _shares_amplitudes(self) -> Array:
        """Return which peaks have the same amplitudes as another."""
        amplitudes = self._placer.amplitudes
        return np.array([amplitudes.count(own) > 1 for own in amplitudes])


def _width_weights(plan: _Plan, holds: Array, strengths: Array) -> Array:
    """Return how much say each peak has in a width that it shares, as (starts, peaks)."""
    trusts_firm_peaks = plan.moves % _DOUBTING_EVERY < _DOUBTING_EVERY - 1
    is_trusted = ~plan.is_moved & (strengths > FIRM) & trusts_firm_peaks[:, None]
    weights = np.where(plan.is_moved, _WIDTH_OF_A_MOVED_PEAK, holds * _WIDTH_OF_A_WEAK_PEAK)
    return np.where(is_trusted, 1, weights)
