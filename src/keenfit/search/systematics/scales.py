"""A loosely known scale of a template may have a second minimum further up, where variations take the excess back.

With the scale held, what they add is nearly linear in them and has one minimum. So the scale's profile shows the other,
and this module climbs that profile rung by rung.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from keenfit.costs.cost import Cost
from keenfit.engine.ir.graph import Array
from keenfit.search.systematics.fits import BARELY, Fits, Lower
from keenfit.solve.minima import Minima
from keenfit.solve.problem import ROUGH, VALUE_ONLY

_LOOSE = 0.25  # a relative error
_MOST_TRIED = 3  # scales of one problem
_MOST_RUNGS = 6
# A climb ends where the profile has risen by this much in χ², and goes as this power of the distance or a higher one.
_HIGH = 2.0
_STEEP = 1.5


class _Climbs(NamedTuple):
    """Each climb raises one scale of one problem, and has come to this ``theta``."""

    problems: Array
    places: Array  # of the scales among the parameters
    theta: Array


class _Rung(NamedTuple):
    """This is the next point on the profile of each climb."""

    minima: Minima  # of the other parameters
    scales: Array  # the values at which the scales are held
    has_room: Array  # the scale is still below its upper limit


def errors_of_scales(cost: Cost, root: Array) -> Array:
    """Return the errors from this root of a covariance, with 0 for each parameter that has a measurement of its own."""
    measured = cost.parameters.morphs.union(*cost.measurements())
    errors = np.sqrt(np.einsum("...ij,...ij->...i", root, root))
    return np.asarray(errors * [name not in measured for name in cost.names])


@np.errstate(all="ignore")
def beyond_scales(fits: Fits, theta: Array, fmin: Array, errors: Array) -> Lower | None:
    """Return the minima with a larger scale that are lower than these, if there are any.

    A problem whose ``fmin`` is infinite is left out.
    """
    can_rise = (theta < fits.space.upper) & np.isfinite(fmin[:, None] + errors)
    errors = np.where(can_rise, errors, 0)
    problems, starts = _where_profiles_turn(fits, theta, fmin, errors)
    if not problems.size:
        return None
    freed = fits.minimise(problems, starts, VALUE_ONLY)
    gains = np.where(freed.converged, fmin[problems] - freed.reached, 0)
    # The greatest gain of each problem comes last, and so stays.
    best = {problems[k]: k for k in np.argsort(gains).tolist() if gains[k] > BARELY}
    if not best:
        return None
    return Lower(np.array([*best], np.int64), freed[[*best.values()]])


def _loosest_scales(theta: Array, errors: Array) -> _Climbs:
    """Return a climb for each of the few scales of a problem that have the largest relative errors."""
    relative = np.where(errors > 0, errors / abs(theta), 0)
    loosest = np.argsort(-relative, axis=1, kind="stable")[:, :_MOST_TRIED]
    problems, ranks = np.nonzero(np.take_along_axis(relative, loosest, axis=1) > _LOOSE)
    return _Climbs(problems, loosest[problems, ranks], theta[problems])


def _where_profiles_turn(fits: Fits, theta: Array, fmin: Array, errors: Array) -> tuple[Array, Array]:
    """Return the problem and the theta of each rung at which the profile of a loose scale has fallen or levels off."""
    climbs = _loosest_scales(theta, errors)
    turned_problems = [climbs.problems[:0]]
    turned_theta = [theta[:0]]
    for _ in range(_MOST_RUNGS):
        problems, places, _ = climbs
        if not problems.size:
            break
        rung = _next_rung(fits, climbs, errors[problems, places])
        held = rung.minima
        rise = held.reached - fmin[problems]
        # If the profile goes as some power of the distance, its slope times the distance is that power times its rise.
        slope = held.gradient[np.arange(len(problems)), places]
        rise_of_tangent = slope * (rung.scales - theta[problems, places])
        has_turned = held.started & ((rise < -BARELY) | (rise_of_tangent < rise / 2 - BARELY))
        turned_problems.append(problems[has_turned])
        turned_theta.append(held.theta[has_turned])
        goes_on = held.started & rung.has_room & ((rise < _HIGH) | (rise_of_tangent < _STEEP * rise))
        climbs = _Climbs(problems[goes_on], places[goes_on], held.theta[goes_on])
    return np.concatenate(turned_problems), np.concatenate(turned_theta)


def _next_rung(fits: Fits, climbs: _Climbs, errors: Array) -> _Rung:
    """Return the profile where each scale is raised by its own size or by twice its error, whichever is more."""
    starts = climbs.theta.copy()
    limits = fits.space.of_runs(climbs.problems)
    lower = np.full(starts.shape, limits.lower)
    upper = np.full(starts.shape, limits.upper)
    at_scales = (np.arange(len(starts)), climbs.places)
    now = starts[at_scales]
    highest = upper[at_scales]
    raised = now + np.maximum(abs(now), 2 * errors)
    scales = np.minimum(raised, highest)
    starts[at_scales] = scales
    lower[at_scales] = scales
    upper[at_scales] = scales
    minima = fits.minimise(climbs.problems, starts, ROUGH, limits._replace(lower=lower, upper=upper))
    return _Rung(minima, scales, raised < highest)
