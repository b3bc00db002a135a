"""A proposer is given the standing of some problems, and answers with proposals.

A problem is one row of the data with the best minimum that it has so far. A single fit is a batch of one.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from keenfit.engine.ir.graph import Array
from keenfit.engine.runtime.caches import lazy
from keenfit.search.budget import MILLISECOND
from keenfit.search.landscape import Landscape
from keenfit.solve.minima import Minima

_WORTH_A_TRY = 0.3  # of a feature's own gain in χ²: what a scan must promise elsewhere, if the fit is good as it is
# These are added to the greatest gain that a scan finds in noise.
_A_LITTLE_MORE = 4.0
_SAFELY_MORE = 8.0
_FOR_A_BROAD_PEAK = -2.0  # which may hide part of the bump that it should be


class Need(IntEnum):
    """This says how much reason a problem has to move its features."""

    SLIGHT = 0  # none, since they are beyond doubt
    FINER = 1  # it has moved them on coarser data, so only a bump that stands out from the noise is tried
    USUAL = 2  # it fits well, but its features may also be arranged otherwise
    GREAT = 3  # it fits badly, so every move is tried


class Errand(NamedTuple):
    """This is what a search knows beside its minima.

    ``given`` has the user's start, and ``kept`` the values that a fresh start is to keep; both have NaN elsewhere.
    ``fellows`` are the values at which other rows of the batch fit well. ``laps`` counts how often the search has
    gone through all its proposers.
    """

    given: Array
    kept: Array
    fellows: Array
    rng: np.random.Generator
    laps: int = 0


class Standing:
    """This holds each problem's minimum, its row of the data and its ``Need``. A minimum may not have started."""

    def __init__(self, land: Landscape, minima: Minima, rows: Array, need: Array, errand: Errand) -> None:
        self.land = land
        self.minima = minima
        self.rows = rows
        self.need = need
        self.errand = errand

    def of(self, problems: Array) -> Standing:
        """Return the standing of some of the problems."""
        return Standing(self.land, self.minima[problems], self.rows[problems], self.need[problems], self.errand)

    @lazy
    def values(self) -> Array:
        """The user's values at each minimum."""
        return self.land.space.to_user(self.minima.theta)

    @lazy
    def strengths(self) -> Array:
        """The rise in χ² that each minimum would have if a parameter were 0."""
        return self.land.strengths(self.minima)

    @lazy
    def limits(self) -> Array:
        """The lower and the upper limits of the values, as two rows."""
        return self.land.space.user_limits()

    @property
    def poor(self) -> Array:
        """The mask of the problems that fit badly."""
        return np.asarray(self.need == Need.GREAT)

    def bar(self, strengths: Array, points: int, is_broad: Any = False) -> Array:
        """Return what a scan of so many points must promise each problem, for a feature of this strength to move."""
        of_noise = greatest_of_noise(points) + np.where(is_broad, _FOR_A_BROAD_PEAK, _SAFELY_MORE)
        return np.where(self.poor, 0, np.minimum(_WORTH_A_TRY * strengths, of_noise))

    def bar_of_noise(self, points: int) -> Array:
        """Return the same where nothing says how strong the feature is."""
        return np.asarray(greatest_of_noise(points) + np.where(self.poor, 0, _A_LITTLE_MORE))


def greatest_of_noise(points: int) -> float:
    """Return about the greatest gain in χ² that a scan finds in so many points of noise."""
    return 2 * math.log(points)


class Proposal(NamedTuple):
    """These are starts of one kind, as the user's ``values``, and the problem that each is for.

    The ``keep`` lowest of each problem are worth a descent. Blind guesses that are low crowd into one valley, so
    ``others`` more may be taken from further down the list.
    """

    values: Array
    problems: Array
    keep: int
    others: int = 0


def for_every_problem(standing: Standing, values: Array, keep: int, others: int = 0) -> Proposal:
    """Return the proposal of the same starts to all the problems."""
    count = len(standing.rows)
    if count == 1:
        return Proposal(values, np.zeros(len(values), np.int64), keep, others)
    return Proposal(np.tile(values, (count, 1)), np.arange(count).repeat(len(values)), keep, others)


class Proposer(NamedTuple):
    """A proposer is asked wherever it ``applies``, about the problems whose ``need`` is at least its own.

    One that ``is_a_move`` changes a little of a minimum, and the others are restarts. One that ``needs_a_minimum`` is
    not asked about a problem that has none yet. One that ``is_random`` has new answers about the same minimum.
    ``overhead`` is the work of making one proposal, in milliseconds for each feature of the model.
    """

    name: str
    propose: Callable[[Standing], Iterable[Proposal]]
    applies: Callable[[Landscape, Errand], Any]
    overhead: float
    is_a_move: bool = False
    need: Need = Need.SLIGHT
    needs_a_minimum: bool = True
    is_random: bool = False

    def overhead_in(self, land: Landscape) -> float:
        """Return the operations of making one proposal in this landscape."""
        return self.overhead * MILLISECOND * max(land.features, 1)
