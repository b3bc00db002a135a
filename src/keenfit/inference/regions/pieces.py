"""An interval has a piece around each minimum that its level allows, unless those pieces meet."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from keenfit.engine.ir.graph import Array
from keenfit.inference.assessment.fit import Fit
from keenfit.inference.estimate import Interval
from keenfit.inference.uncertainty.held import each_alone, held_minima, scales_of
from keenfit.inference.uncertainty.intervals import intervals
from keenfit.search.survey import Others
from keenfit.solve import profiles
from keenfit.solve.minima import Minima


def whole_intervals(fit: Fit, which: Sequence[int], reach: float, student: bool = True) -> list[Interval]:
    """Return the intervals of the parameters at these places, at ``reach`` standard deviations, in pieces."""
    found = []
    for k, own in zip(which, intervals(fit, which, reach, student), strict=True):
        rise = fit.rise_at(k, fit.student(k, reach) if student else reach)
        ends = ends_around_others(fit, k, rise)
        centres = fit.others_within(rise).theta[:, k]
        pieces = [
            fit.space.transform.interval_to_user(k, at, *pair) for at, pair in zip(centres, ends.tolist(), strict=True)
        ]
        found.append(Interval.of([own, *pieces]))
    return found


def ends_around_others(fit: Fit, k: int, rise: float) -> Array:
    """Return, for each other minimum below this rise, the thetas of parameter k at which its profile gets so high."""
    others = fit.others_within(rise)
    count = len(others.gaps)
    if not count:
        return np.empty((0, 2))
    held = each_alone(fit, np.full(2 * count, k))
    gaps = others.gaps.repeat(2) * fit.solution.unit
    steps = np.tile([-1, 1], count) * np.sqrt((rise - gaps) / fit.solution.unit)
    moves = steps[:, None] * _paths_of_one_error(fit, others, k).repeat(2, axis=0)
    rays = profiles.Rays(others.theta.repeat(2, axis=0), fit.solution.fmin + gaps, held, moves, rise - gaps)

    def profile(which: Array, starts: Array, inside: Array) -> Minima:
        return held_minima(fit, held[which], starts, fallback=inside)

    return profiles.crossings(fit.space, rays, profile).ends[:, k].reshape(count, 2)


def _paths_of_one_error(fit: Fit, others: Others, k: int) -> Array:
    """Return how all the parameters move from each minimum when parameter k moves by one of its errors there."""
    errors = np.linalg.norm(others.roots[:, k], axis=1, keepdims=True)
    correlated = (others.roots @ others.roots[:, k, :, None])[..., 0] / np.where(errors > 0, errors, 1)
    alone = each_alone(fit, np.array([k])) * scales_of(fit)
    return np.where(errors > 0, correlated, alone)
