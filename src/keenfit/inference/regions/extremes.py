"""Rays from the minima can miss what a profile does at 0 and at infinity. These functions look at both.

A ray that goes far may leap over a ridge, such as the pole of a lifetime at 0. And a profile may come down again far
from every minimum, and stay low out to infinity, as that of a mixing ratio does.
"""

from __future__ import annotations

import math

import numpy as np

from keenfit.engine.ir.graph import Array
from keenfit.inference.assessment.fit import Fit
from keenfit.inference.estimate import Ends, Interval
from keenfit.inference.uncertainty.held import each_alone, held_minima, scales_of
from keenfit.search.budget import work_of
from keenfit.search.doubts import curved_parameters
from keenfit.search.landscape import solve_linear
from keenfit.search.naming.hints import may_repeat
from keenfit.search.strategy import may_have_several_minima
from keenfit.solve import profiles
from keenfit.solve.minima import Minima
from keenfit.solve.objective import ONLY_ROW

# These are distances from the fit, in its error or its value, whichever is more. No period divides them all.
_FAR = 1e2 * np.array([1, math.e, 10 * math.pi, 100 * math.e, 1000 * math.pi, 1e4 * math.e])
_RUNGS = np.geomspace(1, 1e-8, 64)  # lead back from one of those
# A long piece is checked at rungs between these distances, in the same unit.
_ABOUT_THE_CENTRE = (0.1, 100)
_ABOUT_0 = (1e-3, 10)
_WORK_OF_RUNGS = 1e7  # operations for one step at those of one ladder
_FEWEST_RUNGS = 6
_MOST_RUNGS = 48
_LEVEL = 0.05  # in χ²: what the profile may change by along a plateau
_NEARLY_LEVEL = 0.01  # the same for the cost without a refit, as a share of its rise
_MIRRORED = 1e-5  # in χ²


@np.errstate(all="ignore")
def checked_at_extremes(fit: Fit, k: int, rise: float, interval: Interval) -> Interval:
    """Return parameter k's interval without the ridges that its rays have leapt, and with what is allowed far out."""
    cost = fit.cost
    space = fit.space
    # A function that is called may never return at such values. A reciprocal has its infinity at a limit.
    can_be_probed = cost.likelihood.compiled and k not in space.transform.places
    if not (can_be_probed and may_have_several_minima(cost, space) and k in curved_parameters(cost, space)):
        return interval
    interval = Interval.of([part for piece in interval.pieces for part in _split_at_ridges(fit, k, rise, piece)])
    if not fit.searches:
        return interval
    pieces = list(interval.pieces)
    for side, end, limit in ((-1, interval[0], space.lower[k]), (1, interval[1], space.upper[k])):
        plateau = _allowed_plateau(fit, k, rise, side) if math.isinf(limit) and math.isfinite(end) else None
        if plateau is not None and not _is_a_copy(fit, k, plateau, *interval):
            inner = _inner_end(fit, k, rise, plateau, end)
            pieces.append((-math.inf, inner) if side < 0 else (inner, math.inf))
    return Interval.of(pieces)


def _split_at_ridges(fit: Fit, k: int, rise: float, piece: Ends) -> list[Ends]:
    """Return the parts of the fit's own piece that ridges separate, if its rays have come far enough to leap one."""
    theta = fit.solution.theta
    low, high = piece
    has_come_far = low < 0 < high or math.isinf(high - low)
    if not (has_come_far and low <= theta[k] <= high and math.isfinite(theta[k])):
        return [piece]
    places = _rungs_within(fit, k, low, high)
    rungs = _profile_at(fit, k, _with_parameter_at(theta, k, places))
    is_allowed = ~_are_excluded(fit, rise, rungs) | (places == theta[k])
    # Each stretch of allowed rungs is a part, from its first rung to the one before its stop.
    changes = np.flatnonzero(np.diff(is_allowed, prepend=False, append=False))
    parts = []
    for first, stop in changes.reshape(-1, 2).tolist():
        begin = _crossing(fit, k, rise, rungs[first : first + 1], places[first - 1]) if first else low
        end = _crossing(fit, k, rise, rungs[stop - 1 : stop], places[stop]) if stop < len(places) else high
        parts.append(((begin, end), rungs.theta[first + int(rungs.reached[first:stop].argmin())]))
    own = next(ends for ends, _ in parts if ends[0] <= theta[k] <= ends[1])
    return [ends for ends, lowest in parts if ends is own or (fit.searches and not _is_a_copy(fit, k, lowest, *own))]


def _rungs_within(fit: Fit, k: int, low: float, high: float) -> Array:
    """Return rising places between these ends, in steps that grow with the distance from the minimum and from 0."""
    centre = fit.solution.theta[k]
    size = max(scales_of(fit)[k], abs(centre))
    count = int(np.clip(_WORK_OF_RUNGS / work_of(fit.cost), _FEWEST_RUNGS, _MOST_RUNGS))
    about_the_centre = size * np.geomspace(*_ABOUT_THE_CENTRE, count)
    about_0 = size * np.geomspace(*_ABOUT_0, count)
    places = np.concatenate([[centre], centre - about_the_centre, centre + about_the_centre, -about_0, about_0])
    return np.unique(places[((places > low) & (places < high)) | (places == centre)])


def _are_excluded(fit: Fit, rise: float, minima: Minima) -> Array:
    """Return which points of a profile lie above the rise. A run that has not ended only bounds it from above."""
    return np.asarray((minima.reached >= fit.solution.fmin + rise) & ~minima.exhausted)


def _with_parameter_at(theta: Array, k: int, places: Array) -> Array:
    points = theta[None].repeat(len(places), axis=0)
    points[:, k] = places
    return points


def _profile_at(fit: Fit, k: int, points: Array) -> Minima:
    return held_minima(fit, each_alone(fit, np.full(len(points), k)), points)


def _allowed_plateau(fit: Fit, k: int, rise: float, side: int) -> Array | None:
    """Return the theta of the profile far out on this side, if it is level there and below the rise."""
    solution = fit.solution
    size = max(scales_of(fit)[k], abs(solution.theta[k]))
    points = _with_parameter_at(solution.theta, k, solution.theta[k] + side * size * _FAR)
    # Most costs grow without bound or oscillate, which shows without a whole refit.
    linear = fit.cost.linear(fit.space.free_places)
    points, reached = solve_linear(fit.cost, fit.problem(fit.cost), points, ONLY_ROW.repeat(len(points)), linear)
    rises = reached - solution.fmin
    if not (abs(np.diff(rises)) < _LEVEL * solution.unit + _NEARLY_LEVEL * rises[1:]).any():
        return None
    far = _profile_at(fit, k, points)
    is_allowed = far.reached < solution.fmin + rise
    is_level = is_allowed[:-1] & is_allowed[1:] & (abs(np.diff(far.reached)) < _LEVEL * solution.unit)
    # The farthest points may be lost in rounding. But where the cost may repeat, two can also be level by chance.
    is_a_plateau = is_level.all() if may_repeat(fit.cost)[k] and fit.cost.has_a_model else is_level.any()
    return far.theta[is_level.argmax()] if is_a_plateau else None


def _is_a_copy(fit: Fit, k: int, theta: Array, low: float, high: float) -> bool:
    """Return whether the piece at theta is a known one with its sign turned, or with another parameter in its place."""
    best = fit.solution.theta
    has_taken_its_place = (theta > low) & (theta < high) & (abs(theta - best[k]) < abs(theta - best))
    if has_taken_its_place[curved_parameters(fit.cost, fit.space)].any():
        return True
    if theta[k] * best[k] > 0:
        return False
    # The minimum itself may lie as good as at infinity, where both signs are alike in any model.
    place = min(low, high, best[k], key=lambda one: abs(one) if one * best[k] > 0 else math.inf)
    own, mirrored = _profile_at(fit, k, _with_parameter_at(best, k, np.array([place, -place]))).reached
    return bool(abs(mirrored - own) < _MIRRORED * fit.solution.unit)


def _inner_end(fit: Fit, k: int, rise: float, plateau: Array, known_end: float) -> float:
    """Return where the profile first passes the rise, on the way in from a plateau to the known end."""
    places = known_end + (plateau[k] - known_end) * _RUNGS
    rungs = _profile_at(fit, k, _with_parameter_at(plateau, k, places))
    excluded = np.flatnonzero(_are_excluded(fit, rise, rungs)[1:])
    if not excluded.size:
        return known_end
    last_inside = excluded.item(0)
    return _crossing(fit, k, rise, rungs[last_inside : last_inside + 1], places[last_inside + 1])


def _crossing(fit: Fit, k: int, rise: float, inside: Minima, outside: float) -> float:
    """Return where the profile passes the rise, between one of its points and a place that is known to be excluded."""
    level = fit.solution.fmin + rise
    place = float(inside.theta[0, k])
    if not inside.reached[0] < level:
        return place
    held = each_alone(fit, np.array([k]))
    lower = np.where(held, min(place, outside), fit.space.lower)
    upper = np.where(held, max(place, outside), fit.space.upper)

    def profile(_: Array, starts: Array, fallback: Array) -> Minima:
        return held_minima(fit, held, starts, fallback=fallback)

    ray = profiles.Rays(inside.theta, inside.value, held, held * (outside - place) / 2, level - inside.value)
    return float(profiles.crossings(fit.space.with_limits(lower, upper), ray, profile).ends[0, k])
