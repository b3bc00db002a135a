"""A profile is the minimum of a problem with some parameters held. This module finds where it has risen by so much."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from keenfit.engine.ir.graph import Array
from keenfit.solve.minima import Minima
from keenfit.solve.minimiser import minimise
from keenfit.solve.problem import VALUE_ONLY, Problem, Tolerance
from keenfit.solve.space import ParameterSpace

_FARTHEST = 1e9  # times the first guess: a profile that has not crossed by then never does
_MOST_FOLDS = 250.0  # factors of e; beyond them the square of a parameter overflows
_MOST_ROUNDS = 80
_GROWTH = 4.0  # of the distance, from one round to the next
# Newton's step on a profile is final if the error that it leaves, which goes as the square of the last, is this small.
_SMALL_ERROR = 3e-6
_LEAST_BEND = 0.02  # that a profile is taken to have, where it seems straight
_MUCH_NEARER = 6.0  # times: a start from which a point of a profile is worth trying again
_ESCAPES = (1.0, -1.0, 4.0, -4.0, 16.0, -16.0)  # in the sizes of a parameter's escape


def held_minima(
    problem: Problem, starts: Array, rows: Array, fallback: Array, escapes: Array, tolerance: Tolerance = VALUE_ONLY
) -> Minima:
    """Return the minima of a problem whose runs each hold some parameters at their starts.

    A run that fails begins again with its free parameters at ``fallback``. If the objective exists at neither, they
    are moved by their ``escapes``: a parameter that rests on a boundary may have to leave it when another is held.
    """
    minima = minimise(problem, starts, rows, tolerance)
    fallback = problem.space.clip(np.broadcast_to(fallback, starts.shape))
    failed = np.flatnonzero(~minima.converged)
    if failed.size:
        minima.keep_lower(failed, minimise(problem.of_runs(failed), fallback[failed], rows[failed], tolerance))
    escapes = np.broadcast_to(escapes, starts.shape) * problem.space.free
    lost = np.flatnonzero(~minima.started & escapes.any(axis=1))
    if lost.size:
        part = problem.of_runs(lost)
        escaped = _lowest_escape(part, fallback[lost], rows[lost], escapes[lost])
        minima.keep_lower(lost, minimise(part, escaped, rows[lost], tolerance))
    return minima


def _lowest_escape(problem: Problem, theta: Array, rows: Array, escapes: Array) -> Array:
    """Return for each run the lowest of the points that are reached by moving one parameter, or all, by its escape."""
    alone = [escapes * axis for axis in np.eye(theta.shape[1])[escapes.any(axis=0)]]
    moves = np.array([factor * move for move in (escapes, *alone) for factor in _ESCAPES])
    points = problem.space.clip(theta + moves)
    values = problem.objective.values(points.reshape(-1, theta.shape[1]), np.tile(rows, len(points)))
    values = np.where(np.isfinite(values), values, np.inf).reshape(len(points), -1)
    return np.asarray(points[values.argmin(axis=0), np.arange(len(theta))])


class Rays(NamedTuple):
    """Each ray sets out from a minimum, at ``centres`` with the value ``floors``, to where the profile has ``rises``.

    ``moves`` are first guesses of the whole way. Along a ray the ``held`` parameters keep that direction, and the
    others are minimised over.
    """

    centres: Array
    floors: Array
    held: Array
    moves: Array
    rises: Array


class Crossings(NamedTuple):
    """``ends`` has all the parameters at the end of each ray, which lies at ``lengths`` times its first guess.

    A ray that has not crossed ends on a limit, or has an infinite length.
    """

    ends: Array
    lengths: Array
    has_crossed: Array


# It takes which rays, their starts, and their last points inside; and returns the minima with those rays' parameters
# held.
Profile = Callable[[Array, Array, Array], Minima]


class _Straight:
    """Along these rays the held parameters change by equal amounts. One that meets its limit stays there."""

    def __init__(self, space: ParameterSpace, rays: Rays) -> None:
        self._rays = rays
        self._rooms = np.where(rays.moves > 0, space.upper - rays.centres, space.lower - rays.centres) / rays.moves
        self.room = np.where(rays.held & (rays.moves != 0), self._rooms, 0).max(axis=1)

    def at(self, which: Array, lengths: Array) -> tuple[Array, Array]:
        """Return the parameters this far along these rays, and how fast they change there."""
        moves = self._rays.moves[which]
        points = self._rays.centres[which] + np.where(moves != 0, lengths[:, None] * moves, 0)
        return points, moves * (lengths[:, None] <= self._rooms[which])


class _Geometric:
    """These rays set out as straight ones do, but go on by equal factors."""

    def __init__(self, space: ParameterSpace, rays: Rays) -> None:
        self._centres = rays.centres
        self._rates = np.where(rays.held, rays.moves / rays.centres, 0)
        limits = np.where(rays.moves > 0, space.upper, space.lower)
        folds = np.clip(np.log(np.maximum(limits / rays.centres, 0)), -_MOST_FOLDS, _MOST_FOLDS)
        self.room = np.where(rays.held, folds / self._rates, np.inf).min(axis=1)

    def at(self, which: Array, lengths: Array) -> tuple[Array, Array]:
        """Return the parameters this far along these rays, and how fast they change there."""
        points = self._centres[which] * np.exp(lengths[:, None] * self._rates[which])
        return points, points * self._rates[which]


@np.errstate(all="ignore")
def crossings(
    space: ParameterSpace, rays: Rays, profile: Profile, resolution: float = 1e-7, is_geometric: bool = False
) -> Crossings:
    """Return where the profile crosses along each ray. Where it jumps, the place is found to ``resolution``."""
    line = _Geometric(space, rays) if is_geometric else _Straight(space, rays)
    count = len(rays.held)
    lengths = np.minimum(1.0, line.room)
    inner = np.zeros(count)  # the longest way that has stayed below the rise
    outer = np.full(count, np.inf)  # the shortest that has not
    leaps = np.zeros(count)  # from how far inside that one was reached
    misses = np.full(count, np.inf)  # how far the last height was from 1
    inside = rays.centres.copy()  # the minimum at the inner end
    paths = rays.moves.copy()  # how that minimum moves with the length
    nearest = rays.centres.copy()  # the last minimum that was found, moved to the present length
    which = np.flatnonzero(line.room > 0)
    for _ in range(_MOST_ROUNDS):
        if not which.size:
            break
        here = lengths[which]
        held = rays.held[which]
        points, speeds = line.at(which, here)
        followed = inside[which] + (here - inner[which])[:, None] * paths[which]
        minima = profile(which, space.of_runs(which).clip(np.where(held, points, followed)), inside[which])
        # The root of the rise is nearly linear along the ray, and the held parameters' gradient is its exact slope.
        heights = np.sqrt(np.maximum(minima.reached - rays.floors[which], 0) / rays.rises[which])
        slopes = np.where(held, minima.gradient * speeds, 0).sum(axis=1) / (2 * heights * rays.rises[which])
        bends = abs(1 - slopes * here / heights) + _LEAST_BEND
        is_final = ((1 - heights) ** 2 * bends < _SMALL_ERROR) & minima.converged & (slopes > 0)
        is_below = heights < 1
        below = which[is_below]
        paths[below] = (minima.theta - inside[which])[is_below] / (here - inner[which])[is_below, None]
        inside[below] = minima.theta[is_below]
        inner[below] = here[is_below]
        outer[which[~is_below]] = here[~is_below]
        leaps[which[~is_below]] = (here - inner[which])[~is_below]
        outer[below[inner[below] >= outer[below]]] = np.inf
        nearest[which] = np.where(is_final[:, None], minima.theta, inside[which])
        newton = here + (1 - heights) / slopes
        # From beside a pole Newton's steps crawl, and halving the bracket is quicker.
        is_crawling = (abs(1 - heights) > misses[which] / 2) & np.isfinite(outer[which])
        misses[which] = abs(1 - heights)
        trusted = np.where(is_crawling, np.nan, newton)
        guesses = np.where(is_final, newton, _next_lengths(here, trusted, heights, inner[which], outer[which]))
        # After a long leap the other parameters may have lost their valley. So an outer end that the profile shows no
        # sign of reaching is tried again from nearby.
        is_in_doubt = (
            is_below
            & ~((newton > here) & (newton < outer[which]))
            & (outer[which] - here < leaps[which] / _MUCH_NEARER)
        )
        guesses = np.where(is_in_doubt & ~is_final, outer[which], guesses)
        lengths[which] = np.minimum(guesses, line.room[which])
        is_endless = np.isinf(outer[which]) & (inner[which] > _FARTHEST) & ~is_final
        lengths[which[is_endless]] = np.inf
        outer[which[is_final]] = np.minimum(outer[which], lengths[which])[is_final]
        is_bracketed = outer[which] - inner[which] < resolution * np.maximum(inner[which], resolution)
        which = which[~(is_final | is_endless | is_bracketed | (inner[which] >= line.room[which]))]
    points, _ = line.at(np.arange(count), lengths)
    return Crossings(space.clip(np.where(rays.held, points, nearest)), lengths, np.isfinite(outer))


def _next_lengths(here: Array, newton: Array, heights: Array, inner: Array, outer: Array) -> Array:
    """Return the next length to try: Newton's, where that lies in the bracket and does not leap."""
    outwards = np.where(newton > here, np.minimum(newton, _GROWTH * here), _GROWTH * here)
    inwards = outer / np.maximum(np.nan_to_num(heights, posinf=0), _GROWTH)
    halfway = np.where(inner > 0, (inner + outer) / 2, inwards)
    bracketed = np.where((newton > inner) & (newton < outer), newton, halfway)
    return np.where(np.isinf(outer), outwards, bracketed)
