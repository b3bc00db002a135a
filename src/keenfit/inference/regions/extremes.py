"""Rays from the minima can miss what a profile does at 0 and at infinity. These functions look at both.

A ray may leap over a pole at 0, as that of a lifetime does. And a profile may come down again far from every minimum,
and stay low out to infinity, as that of a mixing ratio does.
"""

from __future__ import annotations

import math

import numpy as np

from keenfit.engine.ir.graph import Array
from keenfit.inference.assessment.fit import Fit
from keenfit.inference.estimate import Ends, Interval
from keenfit.inference.uncertainty.held import each_alone, held_minima, scales_of
from keenfit.search.doubts import curved_parameters
from keenfit.search.strategy import may_have_several_minima
from keenfit.solve import profiles
from keenfit.solve.minima import Minima
from keenfit.solve.objective import ONLY_ROW

# These are distances from the fit, in its error or its value, whichever is more. No period divides them all.
_FAR = 1e5 * np.array([1, math.e, 10 * math.pi])
_RUNGS = np.geomspace(1, 1e-8, 64)  # lead back from the nearest of those
_TOWARDS_0 = np.geomspace(1, 1e-3, 11)
_LEVEL = 0.05  # in χ²: what the profile may change by along a plateau
_NEARLY_LEVEL = 0.01  # the same for the cost without a refit, as a share of its rise
_MIRRORED = 1e-3  # in χ²


@np.errstate(all="ignore")
def checked_at_extremes(fit: Fit, k: int, rise: float, interval: Interval) -> Interval:
    """Return the interval of parameter k at this rise without a gap about 0, and with what is allowed far out."""
    cost = fit.cost
    space = fit.space
    # A function that is called may never return at such values. A reciprocal has its infinity at a limit.
    can_be_probed = cost.likelihood.compiled and k not in space.transform.places
    if not (can_be_probed and may_have_several_minima(cost, space) and k in curved_parameters(cost, space)):
        return interval
    interval = Interval.of([part for piece in interval.pieces for part in _split_at_0(fit, k, rise, piece)])
    if not fit.searches:
        return interval
    pieces = list(interval.pieces)
    for side, end, limit in ((-1, interval[0], space.lower[k]), (1, interval[1], space.upper[k])):
        plateau = _allowed_plateau(fit, k, rise, side) if math.isinf(limit) and math.isfinite(end) else None
        if plateau is not None and not _is_a_copy(fit, k, plateau, *interval):
            inner = _end_of(fit, k, rise, _with_parameter_at(plateau, k, end + (plateau[k] - end) * _RUNGS), end)
            pieces.append((-math.inf, inner) if side < 0 else (inner, math.inf))
    return Interval.of(pieces)


def _split_at_0(fit: Fit, k: int, rise: float, piece: Ends) -> list[Ends]:
    """Return the parts of a piece that lie on either side of a gap about 0, or the piece itself if it has none."""
    theta = fit.solution.theta
    low, high = piece
    if not (low < 0 < high and low <= theta[k] <= high and 0 < abs(theta[k]) < math.inf):
        return [piece]
    own_end, other_end = (high, low) if theta[k] > 0 else (low, high)
    inner = _end_of(fit, k, rise, _with_parameter_at(theta, k, theta[k] * _TOWARDS_0), math.nan)
    if math.isnan(inner):
        return [piece]
    parts = [(min(inner, own_end), max(inner, own_end))]
    beyond = other_end * _TOWARDS_0[1] if math.isfinite(other_end) else -theta[k] * _FAR[0]
    points = _with_parameter_at(theta, k, beyond * (_TOWARDS_0 if math.isfinite(other_end) else _RUNGS))
    if fit.searches and not _is_a_copy(fit, k, points[0], *parts[0]):
        inner = _end_of(fit, k, rise, points, 0.0)
        parts.append((min(inner, other_end), max(inner, other_end)))
    return parts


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
    # Most costs grow without bound or oscillate, which shows without a refit.
    rises = fit.problem(fit.cost).objective.values(points, ONLY_ROW.repeat(len(points))) - solution.fmin
    if not np.ptp(rises) < _LEVEL * solution.unit + _NEARLY_LEVEL * rises[0]:
        return None
    first = _profile_at(fit, k, points[:1])
    if not first.reached[0] < solution.fmin + rise:
        return None
    farther = _profile_at(fit, k, _with_parameter_at(first.theta[0], k, points[1:, k]))
    return first.theta[0] if (abs(farther.reached - first.reached) < _LEVEL * solution.unit).all() else None


def _is_a_copy(fit: Fit, k: int, plateau: Array, low: float, high: float) -> bool:
    """Return whether a far piece is only a known one with its sign turned, or with another parameter in its place."""
    best = fit.solution.theta
    has_taken_its_place = (plateau > low) & (plateau < high) & (abs(plateau - best[k]) < abs(plateau - best))
    if has_taken_its_place[curved_parameters(fit.cost, fit.space)].any():
        return True
    if plateau[k] * best[k] > 0:
        return False
    mirrored = _profile_at(fit, k, _with_parameter_at(best, k, -best[[k]]))
    return bool(abs(mirrored.reached[0] - fit.solution.fmin) < _MIRRORED * fit.solution.unit)


def _end_of(fit: Fit, k: int, rise: float, points: Array, otherwise: float) -> float:
    """Return where the profile first passes this rise along some points, of which the first is allowed."""
    level = fit.solution.fmin + rise
    rungs = _profile_at(fit, k, points)
    # A run that has not ended only bounds the profile from above.
    is_excluded = (rungs.reached >= level) & ~rungs.exhausted
    if not is_excluded[1:].any():
        return otherwise
    outside = 1 + int(is_excluded[1:].argmax())
    inside = rungs[outside - 1 : outside]
    if not inside.reached[0] < level:
        return float(inside.theta[0, k])
    held = each_alone(fit, np.array([k]))
    move = held * (rungs.theta[outside, k] - inside.theta[0, k])
    # The ray must not leap over the rung that is known to be excluded.
    ends = np.sort([inside.theta[0, k], rungs.theta[outside, k]])
    between = fit.space.with_limits(np.where(held, ends[0], fit.space.lower), np.where(held, ends[1], fit.space.upper))

    def profile(_: Array, starts: Array, fallback: Array) -> Minima:
        return held_minima(fit, held, starts, fallback=fallback)

    ray = profiles.Rays(inside.theta, inside.value, held, move / 2, level - inside.value)
    return float(profiles.crossings(between, ray, profile).ends[0, k])
