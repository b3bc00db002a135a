"""This module asks the profiles of suspects how far each can move, and whether it is determined at all."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from keenfit.engine.ir.graph import Array
from keenfit.solve.minima import Minima
from keenfit.solve.problem import VALUE_ONLY, Problem, Tolerance
from keenfit.solve.profiles import Rays, crossings, held_minima
from keenfit.solve.rises import reaches_alone, rounding_in, straight_rises

# A profile is flat if it has risen by less than this, in χ², at a quarter of the way to where it rises by 1. That
# leaves room for a sixth power, and none for a plateau.
FLAT = 1e-4
_PART_OF_THE_WAY = 0.25
_ERRATIC = 0.9  # a rise there that is this high shows that the end was only where the minimiser lost its way
_LOWER = 1e-3  # in χ²: a profile that falls by so much has shown the minimum to be none
_MOST_ROUNDING = 0.01  # of that fall, or of 1 in χ² if that is less
_RESOLUTION = 0.02  # of an error, where the profile jumps
_PRECISELY = Tolerance(goal=1e-12, close=1e-8, most=200, errors=False)  # for a rise that may be next to nothing
_SIDES = np.array([-1.0, 1.0])


class Suspects(NamedTuple):
    """Each suspect is the parameter at ``places`` in one of the ``runs``.

    Its profile keeps the parameters in ``held`` as they are, apart from itself. ``paths`` say how the others are
    expected to follow it. ``reaches`` are first guesses of its error, or NaN.
    """

    runs: Array
    places: Array
    held: Array
    paths: Array
    reaches: Array

    def taken(self, which: Array) -> Suspects:
        return Suspects(*(array[which] for array in self))

    def on_both_sides(self) -> Suspects:
        """Return each suspect twice in a row, with its path pointing down and then up."""
        twice = self.taken(np.arange(len(self.runs)).repeat(2))
        return twice._replace(paths=twice.paths * np.resize(_SIDES, len(twice.runs))[:, None])


class Verdicts(NamedTuple):
    """For each suspect, ``moves`` lead to where its profile has risen by 1; or along it, if it ``is_flat``."""

    moves: Array
    is_flat: Array


class Prober:
    """A prober follows profiles from some minima, and remembers in ``lower`` any better point that it meets.

    Its runs are finished in ``valleys`` only if the minima lie in one. A run that meets one only on its way has lost
    a parameter to infinity or to 0, and following that to the end would take long and change next to nothing.
    """

    def __init__(self, problem: Problem, minima: Minima, rows: Array, escapes: Array, valleys: bool) -> None:
        self._problem = problem
        self._minima = minima
        self._rows = rows
        self._escapes = escapes
        self._valleys = valleys
        self.lower = minima.copy()

    def straight_rises(self, runs: Array, moves: Array) -> Array:
        """Return the rise of χ² at the end of each move, where nothing is minimised over."""
        return straight_rises(self._problem, self._minima, self._rows, runs, moves)

    def rises(self, suspects: Suspects, distances: Array) -> tuple[Array, Array]:
        """Return the rise of each profile at this distance along its path, and the move of all the parameters."""
        centres = self._minima.theta[suspects.runs]
        reached = self._minimise(suspects, centres + distances[:, None] * suspects.paths, centres, _PRECISELY)
        rises = (reached.reached - self._minima.value[suspects.runs]) / self._minima.unit[suspects.runs]
        return rises, reached.theta - centres

    def room(self, suspects: Suspects) -> Array:
        """Return how far each suspect can go along its path before it meets its own limit."""
        space = self._problem.space.of_runs(suspects.runs)
        centres = self._minima.theta[suspects.runs]
        rooms = np.where(suspects.paths > 0, space.upper - centres, centres - space.lower)
        return np.asarray(rooms[np.arange(len(rooms)), suspects.places])

    def verdicts(self, suspects: Suspects) -> Verdicts:
        """Return what the profile of each suspect says. Its error is the longer of its two sides."""
        sides = suspects.on_both_sides()
        moves, is_endless = self._ends(sides)
        lengths = abs(moves[np.arange(len(moves)), sides.places])
        pairs = lengths.reshape(-1, 2)
        # A side that a boundary cuts short has no room to show whether it rises.
        is_open = (lengths > _PART_OF_THE_WAY * pairs.max(axis=1).repeat(2)) & ~is_endless
        is_flat = is_endless.copy()
        tested = np.flatnonzero(is_open & ~is_endless.reshape(-1, 2).any(axis=1).repeat(2))
        if tested.size:
            part = sides.taken(tested)._replace(paths=moves[tested] / lengths[tested, None])
            rises, _ = self.rises(part, _PART_OF_THE_WAY * lengths[tested])
            is_flat[tested] = ~((rises > FLAT) & (rises < _ERRATIC))
        has_no_way = ~(pairs.max(axis=1) > 0)
        # A profile that never rises has been followed to infinity, which says nothing of how the others move.
        moves[is_endless] = sides.paths[is_endless]
        chosen = 2 * np.arange(len(pairs)) + np.where(is_flat, np.inf, lengths).reshape(-1, 2).argmax(axis=1)
        return Verdicts(moves[chosen], is_flat.reshape(-1, 2).any(axis=1) | has_no_way)

    def _ends(self, sides: Suspects) -> tuple[Array, Array]:
        """Return the move to where each side's profile has risen by 1 or meets its limit; and which never do."""
        room = self.room(sides)
        reaches = sides.reaches.copy()
        unknown = np.flatnonzero(np.isnan(reaches) & (room > 0))
        reaches[unknown] = np.minimum(self._reaches_alone(sides.taken(unknown)), room[unknown])
        # A profile is never above the objective along the parameter alone.
        is_endless = np.isinf(reaches)
        moves = np.zeros(sides.paths.shape)
        which = np.flatnonzero(~is_endless & (room > 0))
        if not which.size:
            return moves, is_endless
        some = sides.taken(which)
        minima = self._minima[some.runs]
        itself = np.eye(minima.size, dtype=bool)[some.places]
        rays = Rays(minima.theta, minima.value, itself, reaches[which, None] * some.paths, minima.unit)

        def profile(rays: Array, starts: Array, inside: Array) -> Minima:
            return self._minimise(some.taken(rays), starts, inside, VALUE_ONLY)

        found = crossings(self._problem.space.of_runs(some.runs), rays, profile, _RESOLUTION)
        moves[which] = np.nan_to_num(found.ends - minima.theta)
        is_endless[which] = np.isinf(found.lengths)
        return moves, is_endless

    def _reaches_alone(self, sides: Suspects) -> Array:
        """Return, to a decade, how far each suspect alone moves before χ² has risen by 1; or infinity."""
        signs = sides.paths[np.arange(len(sides.runs)), sides.places]
        alone = reaches_alone(self._problem, self._minima, self._rows, sides.runs, sides.places, signs)
        # In a corner it cannot move alone at all. The curvature with the barrier then gives a distance to begin from.
        with_barrier = np.nan_to_num(self._minima.reaches[sides.runs, sides.places], posinf=0)
        return np.where(self._minima.met_wall[sides.runs], np.maximum(alone, with_barrier), alone)

    def _minimise(self, suspects: Suspects, starts: Array, fallback: Array, tolerance: Tolerance) -> Minima:
        """Return the minima with each suspect held at its start, and with those that it keeps where they were."""
        runs = suspects.runs
        problem = self._problem.of_runs(runs)
        itself = np.eye(starts.shape[1], dtype=bool)[suspects.places]
        starts = np.where(suspects.held & ~itself, self._minima.theta[runs], problem.space.clip(starts))
        held = problem.holding(suspects.held | itself, starts)
        tolerance = tolerance._replace(valleys=self._valleys)
        reached = held_minima(held, starts, self._rows[runs], fallback, self._escapes[runs], tolerance)
        self._remember_lower(runs, reached)
        return reached

    def _remember_lower(self, runs: Array, reached: Minima) -> None:
        """Keep the points that are lower than the minima of their runs.

        A flat profile is followed so far that the objective may lose its digits. What rounding gains there is no gain.
        """
        gains = (self._minima.value[runs] - reached.reached) / self._minima.unit[runs]
        lower = np.flatnonzero(gains > _LOWER)
        if not lower.size:
            return
        rounding = rounding_in(self._problem.of_runs(runs[lower]), reached.theta[lower], self._rows[runs[lower]])
        real = lower[rounding / reached.unit[lower] < _MOST_ROUNDING * np.minimum(gains[lower], 1)]
        self.lower.keep_lower(runs[real], reached[real])
