"""An interval has a piece around each minimum that its level allows, unless those pieces meet."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from keenfit.engine.ir.graph import Array
from keenfit.inference.assessment.fit import Fit
from keenfit.inference.estimate import Interval
from keenfit.inference.regions.extremes import checked_at_extremes
from keenfit.inference.uncertainty.held import each_alone, held_minima, scales_of
from keenfit.inference.uncertainty.intervals import intervals
from keenfit.search.survey import Others
from keenfit.solve import profiles
from keenfit.solve.errors.roots import as_square
from keenfit.solve.minima import Minima

# The profile between two minima is looked at evenly, and more closely near each, at these shares of the way.
_NEAR_A_MINIMUM = np.geomspace(1e-5, 0.03, 8)
_ON_THE_WAY = np.concatenate([_NEAR_A_MINIMUM, np.linspace(0.05, 0.95, 19), 1 - _NEAR_A_MINIMUM[::-1]])


class Pieces(NamedTuple):
    """Each piece has the theta of a minimum among the ``centres``, and ``ends`` that may overlap those of another."""

    centres: Array
    ends: Array


def whole_intervals(fit: Fit, which: Sequence[int], reach: float, student: bool = True) -> list[Interval]:
    """Return the intervals of the parameters at these places, at ``reach`` standard deviations, in pieces."""
    found = []
    for k, own in zip(which, intervals(fit, which, reach, student), strict=True):
        rise = fit.rise_at(k, fit.student(k, reach) if student else reach)
        found.append(checked_at_extremes(fit, k, rise, _interval_around_minima(fit, k, rise, own)))
    return found


def _interval_around_minima(fit: Fit, k: int, rise: float, own: tuple[float, float]) -> Interval:
    """Return the interval of parameter k around all the minima below this rise. ``own`` is that around the fit's."""
    if not len(fit.others_within(rise).gaps):
        return Interval(*own)
    centres, ends = pieces_around_minima(fit, k, rise)
    to_user = partial(fit.space.transform.interval_to_user, k)
    pieces = list(map(to_user, centres.tolist(), *ends.T.tolist()))
    if fit.solution.unbounded[k]:  # no ray sets out from infinity
        pieces[0] = own
    return Interval.of(pieces)


def pieces_around_minima(fit: Fit, k: int, rise: float) -> Pieces:
    """Return how far parameter k reaches from each minimum below this rise, the fit's own first."""
    own = Others(fit.solution.theta[None], as_square(fit.solution.root)[None], np.zeros(1))
    minima = Others(*map(np.concatenate, zip(own, fit.others_within(rise), strict=True)))
    count = len(minima.gaps)
    held = each_alone(fit, np.full(2 * count, k))
    gaps = minima.gaps.repeat(2) * fit.solution.unit
    steps = np.tile([-1, 1], count) * np.sqrt((rise - gaps) / fit.solution.unit)
    moves = steps[:, None] * _paths_of_one_error(fit, minima, k).repeat(2, axis=0)
    rays = profiles.Rays(minima.theta.repeat(2, axis=0), fit.solution.fmin + gaps, held, moves, rise - gaps)

    def profile(which: Array, starts: Array, inside: Array) -> Minima:
        return held_minima(fit, held[which], starts, fallback=inside)

    # A ray that leapt over a ridge would join two pieces. So none may pass a point that is known to be excluded.
    excluded = np.concatenate([fit.space.lower[[k]], _excluded_between(fit, minima, k, rise), fit.space.upper[[k]]])
    centres = minima.theta[:, k]
    beyond = np.clip(np.searchsorted(excluded, centres), 1, len(excluded) - 1).repeat(2)
    lower = np.where(held, excluded[beyond - 1, None], fit.space.lower)
    upper = np.where(held, excluded[beyond, None], fit.space.upper)
    ends = profiles.crossings(fit.space.with_limits(lower, upper), rays, profile).ends
    return Pieces(centres, ends[:, k].reshape(count, 2))


def _excluded_between(fit: Fit, minima: Others, k: int, rise: float) -> Array:
    """Return some rising thetas of parameter k, between those of the minima, at which its profile is above the rise."""
    ordered = minima.theta[np.argsort(minima.theta[:, k])]
    left = ordered[:-1].repeat(len(_ON_THE_WAY), axis=0)
    right = ordered[1:].repeat(len(_ON_THE_WAY), axis=0)
    if not len(left):
        return np.empty(0)
    on_the_line = left + np.resize(_ON_THE_WAY, len(left))[:, None] * (right - left)
    held = each_alone(fit, np.full(len(left), k))
    lowest = np.full(len(left), np.inf)
    for starts in (on_the_line, left, right):
        doubtful = lowest > fit.solution.fmin + rise
        if doubtful.any():
            found = held_minima(fit, held[doubtful], np.where(held, on_the_line, starts)[doubtful])
            lowest[doubtful] = found.reached
    is_between = (on_the_line[:, k] > left[:, k]) & (on_the_line[:, k] < right[:, k])
    return np.asarray(on_the_line[is_between & (lowest > fit.solution.fmin + rise), k])


def _paths_of_one_error(fit: Fit, minima: Others, k: int) -> Array:
    """Return how all the parameters move from each minimum when parameter k moves by one of its errors there."""
    errors = np.linalg.norm(minima.roots[:, k], axis=1, keepdims=True)
    correlated = (minima.roots @ minima.roots[:, k, :, None])[..., 0] / np.where(errors > 0, errors, 1)
    alone = each_alone(fit, np.array([k])) * scales_of(fit)
    return np.where(errors > 0, correlated, alone)
