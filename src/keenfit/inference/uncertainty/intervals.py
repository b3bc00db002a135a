"""A profile interval reaches to where the profile has risen by so much. Several are found as one batch of fits."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from keenfit.costs.intervals import confidence
from keenfit.engine.ir.graph import Array
from keenfit.inference.assessment.fit import Fit
from keenfit.inference.uncertainty.held import checked_minima, crossings, each_alone, scales_of
from keenfit.solve.objective import ONLY_ROW

_SURELY_PRESENT = 200.0  # θ² times the curvature, for an amplitude that is ten of its own errors away from 0
# The profile of a parameter at infinity is scanned over this many decades below its value.
_DECADES = 32
# The step in which it crosses is then cut into so many parts, so many times. That leaves 4 millionths of a decade.
_PARTS = 8
_REFINEMENTS = 6


def deviations(cl: float | None) -> float:
    """Return how many Gaussian standard deviations a central interval reaches."""
    if cl is None:
        return 1.0
    from scipy.special import ndtri

    return float(-ndtri((1 - confidence(cl)) / 2))


def intervals(fit: Fit, which: Sequence[int], reach: float, student: bool = True) -> list[tuple[float, float]]:
    """Return the profile intervals of the parameters at these places, at ``reach`` standard deviations.

    With ``student``, Student's t widens those whose errors come from the scatter.
    """
    theta = fit.solution.theta
    places = np.repeat(which, 2)  # each parameter has a ray downwards, and then one upwards
    reaches = np.repeat([fit.student(k, reach) if student else reach for k in which], 2)
    steps = np.tile([-1, 1], len(which)) * reaches * scales_of(fit)[places]
    if _is_one_parabola(fit):
        ends = theta[places] + steps
    else:
        rises = np.array([fit.rise_at(k, far) for k, far in zip(places, reaches, strict=True)])
        ends = ends_of_rays(fit, places, steps, rises)
    pairs = ends.reshape(-1, 2).tolist()
    return [fit.space.transform.interval_to_user(k, theta[k], *pair) for k, pair in zip(which, pairs, strict=True)]


def _is_one_parabola(fit: Fit) -> bool:
    """Return whether the cost is a parabola that no limit cuts, so that every interval follows from its error."""
    space = fit.space
    return not space.confined[space.free].any() and fit.valid and fit.cost.is_parabola(space)


def ends_of_rays(fit: Fit, places: Array, steps: Array, rises: Array) -> Array:
    """Return the theta at which the profile of the parameter at each place has risen so far, about a step away."""
    held = each_alone(fit, places)
    moves = held * steps[:, None]
    ends = np.zeros(len(places))
    is_at_infinity = fit.solution.unbounded[places]
    is_pending = ~is_at_infinity
    wide = np.flatnonzero(is_pending & _spans_decades(fit)[places])
    if wide.size:
        found = crossings(fit, held[wide], moves[wide], rises[wide], is_geometric=True)
        ends[wide] = found.ends[held[wide]]
        is_pending[wide] = ~found.has_crossed | np.isnan(found.ends).any(axis=1)
    ends[is_pending] = crossings(fit, held[is_pending], moves[is_pending], rises[is_pending]).ends[held[is_pending]]
    for ray in np.flatnonzero(is_at_infinity):
        far_out = fit.solution.theta[places[ray]]
        leads_outwards = (steps[ray] > 0) == (far_out > 0)
        share = math.inf if leads_outwards else _share_from_infinity(fit, held[ray], rises[ray])
        ends[ray] = share * far_out
    return np.clip(ends, fit.space.lower[places], fit.space.upper[places])


def _spans_decades(fit: Fit) -> Array:
    """Return which amplitudes have an error above their value only because others can make up for their size."""
    theta = fit.solution.theta
    is_wide = np.zeros(len(theta), dtype=bool)
    vague = np.flatnonzero((scales_of(fit) > abs(theta)) & (theta != 0)).tolist()
    amplitudes = [k for k in vague if fit.cost.linear((k,))]
    if amplitudes and not fit.cost.is_linear(fit.space):
        [hessian] = fit.cost.objective(fit.space).quadratics(theta[None], ONLY_ROW).hessian
        is_present = theta**2 * hessian.diagonal() > _SURELY_PRESENT * fit.solution.unit
        is_wide[amplitudes] = is_present[amplitudes]
    return is_wide


def _share_from_infinity(fit: Fit, held: Array, rise: float) -> float:
    """Return at what share of its value the profile of a parameter that has run to infinity has risen so far."""
    theta = fit.solution.theta
    inside = 0.0  # powers of 10
    outside = -float(_DECADES)
    for round_, count in enumerate([_DECADES] + [_PARTS] * _REFINEMENTS):
        powers = np.linspace(inside, outside, count + 1)
        starts = fit.space.clip(np.where(held, theta * 10 ** powers[1:, None], theta))
        minima = checked_minima(fit, np.tile(held, (count, 1)), starts)
        has_crossed = minima.reached > fit.solution.fmin + rise
        if not has_crossed.any():
            return float(10**outside) if round_ else 0.0
        first = has_crossed.argmax()
        inside = powers[first]
        outside = powers[first + 1]
    return float(10 ** ((inside + outside) / 2))
