"""This module refits with some parameters held. Intervals, profiles, contours, impacts and tests are built on it.

It works in the solver's theta. Each function takes a batch of runs, and ``held`` has a row of flags for each run.
"""

from __future__ import annotations

import numpy as np

from keenfit.costs.cost import Cost
from keenfit.costs.goodness import impossible
from keenfit.engine.ir.graph import Array
from keenfit.errors import InputError
from keenfit.inference.assessment.fit import Fit
from keenfit.search.systematics.folds import unfold
from keenfit.search.systematics.scales import errors_of_scales
from keenfit.solve import profiles
from keenfit.solve.minima import Minima

_REAL_GAIN = 0.02  # in χ²: a minimum that is lower by less would change no interval by more than a per cent
_NOTABLE_GAIN = 1e-4  # in χ²: a second start that gains less has found the same minimum


class BetterMinimum(Exception):
    """A profile has met a minimum, at these ``values``, that is lower than the fit's by ``gain`` in χ²."""

    def __init__(self, values: Array, gain: float) -> None:
        self.values = values
        self.gain = gain


def free_index(fit: Fit, name: str) -> int:
    """Return the place of a parameter, which must be free."""
    k = fit.estimate.index(name)
    if not fit.space.free[k]:
        raise InputError(f"{name} is fixed, so it has no profile.")
    return k


def each_alone(fit: Fit, places: Array) -> Array:
    """Return the flags of runs that each hold one of the parameters at these places."""
    return np.asarray(np.arange(len(fit.values)) == places[:, None])


def scales_of(fit: Fit) -> Array:
    """Return the error of each theta. Where it has none, return half its size, or else 1."""
    theta = fit.solution.theta
    errors = np.sqrt((fit.root**2).sum(axis=1))
    guesses = np.where(theta != 0, 0.5 * abs(theta), 1.0)
    return np.where((errors > 0) & ~fit.solution.undetermined, errors, guesses)


def with_followers(fit: Fit, held: Array, moves: Array) -> Array:
    """Return the moves of the held parameters, with those of the others that follow from their correlations."""
    root = fit.solution.root
    errors = np.sqrt((root**2).sum(axis=1))
    moves = moves.copy()
    for move, is_held in zip(moves, held, strict=True):
        if (errors[is_held] > 0).all():
            causes = np.linalg.lstsq(root[is_held] / errors[is_held, None], move[is_held] / errors[is_held])[0]
            move[~is_held] = root[~is_held] @ causes
    return moves


def predicted_minima(fit: Fit, held: Array, targets: Array) -> Array:
    """Return where the correlations expect the minima, within the limits, if the held parameters go to ``targets``."""
    theta = fit.solution.theta
    moves = np.nan_to_num(targets - theta, posinf=0, neginf=0) * held
    return fit.space.clip(theta + with_followers(fit, held, moves))


def held_minima(
    fit: Fit,
    held: Array,
    starts: Array,
    cost: Cost | None = None,
    fallback: Array | None = None,
    known: Array | None = None,
    stays_near: bool = False,
) -> Minima:
    """Return the minima of the fit's cost, or of another, with the ``held`` parameters kept as in ``starts``.

    Where the cost does not exist at a start, the free parameters begin at ``fallback``, or by default at the fit's
    minimum. ``known`` are the costs that other starts have reached. If the search ``stays_near``, it does not try
    larger values of loosely constrained scale factors.
    """
    space = fit.space
    cost = cost or fit.cost
    problem = fit.problem(cost)
    rows = np.arange(len(starts)) if cost.extent.batch else np.zeros(len(starts), dtype=np.int64)
    fallbacks = np.broadcast_to(fit.solution.theta if fallback is None else fallback, starts.shape)
    escapes = _steps_off_the_limits(fit)

    def minimise(which: Array | slice, pinned: Array, theta: Array) -> Minima:
        rest = problem.holding(pinned[which], theta[which])
        minima = profiles.held_minima(rest, theta[which], rows[which], fallbacks[which], escapes)
        if fit.searches and cost.parameters.morphs:
            errors = errors_of_scales(cost, fit.solution.root) if cost is fit.cost and not stays_near else None
            unfold(cost, rest.space, minima, rows[which], space, None if known is None else known[which], errors)
        return minima

    pinned = held | fit.solution.unbounded
    minima = minimise(slice(None), pinned, starts)
    if fit.solution.profiled.any():
        # Such a parameter may rest where it has no slope, as m does at the 0 of m², though it would gain by leaving.
        aside = space.clip(starts + scales_of(fit) * (fit.solution.profiled & ~pinned))
        other = minimise(slice(None), pinned, aside)
        is_lower = other.reached < minima.reached - _NOTABLE_GAIN * fit.solution.unit
        minima[is_lower] = other[is_lower]
    if fit.solution.has_lost_a_background:
        # The shape of a background with no events would run away, to gain by being negative where the data has none.
        has_run_away = impossible(cost, space.to_user(minima.theta))
        if has_run_away.any():
            pinned = pinned | fit.solution.undetermined
            starts = np.where(pinned & ~held, fit.solution.theta, starts)
            minima[has_run_away] = minimise(has_run_away, pinned, starts)
    return minima


def _steps_off_the_limits(fit: Fit) -> Array:
    """Return a step of about one error off its limit for each parameter that is on one, and 0 for the others."""
    theta = fit.solution.theta
    space = fit.space
    steps = np.minimum(scales_of(fit), (space.upper - space.lower) / 2) * fit.solution.limited
    return np.asarray(np.where(theta - space.lower <= space.upper - theta, steps, -steps))


def better_among(fit: Fit, minima: Minima) -> BetterMinimum | None:
    """Return the lowest of these minima, if it is better than the fit's and the model is possible there."""
    best = int(np.argmin(np.where(minima.converged, minima.reached, np.inf)))
    gain = (fit.solution.fmin - minima.reached[best]) / fit.solution.unit
    if not (minima.converged[best] and gain > _REAL_GAIN):
        return None
    values = fit.space.to_user(minima.theta[best])
    return None if impossible(fit.cost, values[None])[0] else BetterMinimum(values, float(gain))


def checked_minima(fit: Fit, held: Array, starts: Array, fallback: Array | None = None) -> Minima:
    """Return the held minima, or raise ``BetterMinimum`` if one of them is lower than the fit's."""
    minima = held_minima(fit, held, starts, fallback=fallback)
    better = better_among(fit, minima)
    if better is not None:
        raise better
    return minima


def crossings(fit: Fit, held: Array, moves: Array, rises: Array, is_geometric: bool = False) -> profiles.Crossings:
    """Return where the profile reaches ``rises`` along each ray of held parameters.

    ``moves`` are first guesses of the way there. A ray that does not get so high slides along the limit that it meets,
    and ends on a limit or at infinity. Geometric rays go on by equal factors.
    """
    centres = np.tile(fit.solution.theta, (len(held), 1))
    floors = np.full(len(held), fit.solution.fmin)
    rays = profiles.Rays(centres, floors, held, with_followers(fit, held, moves), rises)

    def profile(which: Array, starts: Array, inside: Array) -> Minima:
        return checked_minima(fit, held[which], starts, inside)

    return profiles.crossings(fit.space, rays, profile, is_geometric=is_geometric)
