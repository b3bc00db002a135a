"""This module looks for a lower minimum on the other side of a shape systematic's parameter α.

A variation that differs from the nominal in the same direction on both sides folds the cost: the interpolation has an
even part, which may give a minimum on each side of α = 0, or two on one side.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from keenfit.costs.cost import Cost
from keenfit.engine.ir.graph import Array
from keenfit.search.systematics.fits import BARELY, Fits, Lower
from keenfit.search.systematics.scales import beyond_scales
from keenfit.solve.minima import Minima
from keenfit.solve.problem import ROUGH, VALUE_ONLY
from keenfit.solve.space import ParameterSpace

# The odd part of the cost balances its even part at a minimum, so the other side can be lower only if the even part
# falls outwards there. A unit constraint gives it a slope of 2α; the margin is for what other parameters add.
_FOLDED = -1.5
# Near α = ±0.8 the even part curves the other way, by a third as much as at 0. If that outweighs the constraint's
# curvature of 2, one side has two minima: it is bent.
_BENT = 5.0
_BEND = 0.8
_OUTSIDE_THE_BEND = 1.2
_INSIDE_THE_BEND = 0.4
_MIDDLE = 0.2  # a minimum this near 0 is on neither side

# The even part of the interpolation is α²(15 − 10α² + 3α⁴)/8 up to |α| = 1, and |α| beyond. Within, its slope over α is
# its curvature at 0 times 1 − α²(4/3 − 0.6α²).
_CURVATURE_AT_0 = 3.75
_SECOND_ORDER = 4 / 3
_FOURTH_ORDER = 0.6

_MOST_AT_ONCE = 6  # parameters of one problem that are tried in a round
_PAIRED = 4  # the first so many of those are also tried in pairs
_MOST_ROUNDS = 4
_SAME = 1e-6  # in χ²


class _Suspects(NamedTuple):
    """Each suspect is a parameter of a problem that may have another minimum. A problem's suspects are consecutive."""

    problems: Array
    places: Array  # of the parameters
    ranks: Array  # within the problem, from 0 for the most folded
    is_bent: Array


class _Tries(NamedTuple):
    """Each try is a start for a problem, in which the parameter at one of the ``places`` has crossed over."""

    problems: Array
    places: Array
    starts: Array


def unfold(
    cost: Cost,
    space: ParameterSpace,
    minima: Minima,
    rows: Array,
    base: ParameterSpace,
    known: Array | None = None,
    errors: Array | None = None,
) -> None:
    """Replace each of the ``minima`` by a lower one across a fold, if there is one. Those come without a covariance.

    Each minimum fits one of the data's ``rows`` within its own limits in ``space``, of which ``base`` has the common
    ones. One that has its ``known`` value has been unfolded before, and is left alone. ``errors`` are those of the
    parameters that multiply templates, such as a signal strength; with them, larger values of those are tried too.
    """
    if not cost.parameters.morphs:
        return
    fits = Fits(cost, space, rows, base)
    is_new = known is None or ~np.isclose(minima.reached, known, rtol=0, atol=_SAME)
    # An infinite value tells both searches to leave a problem out.
    lower = across_folds(fits, minima.theta, np.where(is_new, minima.reached, np.inf))
    if lower is not None:
        minima[lower.problems] = lower.minima
    if errors is None:
        return
    lower = beyond_scales(fits, minima.theta, np.where(is_new, minima.reached, np.inf), errors)
    if lower is not None:
        unfold(cost, space.of_runs(lower.problems), lower.minima, rows[lower.problems], base)
        minima[lower.problems] = lower.minima


def across_folds(fits: Fits, theta: Array, fmin: Array) -> Lower | None:
    """Return the lower minima that lie across a fold from these, if there are any.

    A problem whose ``fmin`` is infinite is left out. The others go on for some rounds, as long as they gain.
    """
    objective = fits.cost.objective(fits.base)
    theta = theta.copy()
    fmin = fmin.copy()
    may_cross = np.full(theta.shape, fits.space.free)
    lower: dict[int, Minima] = {}
    active = np.flatnonzero(np.isfinite(fmin))
    for _ in range(_MOST_ROUNDS):
        curvatures = objective.folds(theta[active], fits.rows[active]) if active.size else None
        if curvatures is None:
            break
        suspects = _suspects(active, abs(theta[active]), curvatures, may_cross[active])
        if not suspects.problems.size:
            break
        tries = _tries(suspects, theta)
        minima = _descend(fits, tries, fmin)
        reached = np.where(minima.converged, minima.reached, np.inf)
        gainers = []
        # The lowest try comes first, so no later one of the same problem gains.
        for k in np.argsort(reached).tolist():
            problem = tries.problems[k]
            if reached[k] < fmin[problem] - BARELY:
                theta[problem] = minima.theta[k]
                fmin[problem] = reached[k]
                lower[problem] = minima[[k]]
                may_cross[problem, tries.places[k]] = False
                gainers.append(problem)
        active = np.array(gainers, np.int64)
    if not lower:
        return None
    return Lower(np.array([*lower], np.int64), Minima.joined([*lower.values()]))


def _suspects(problems: Array, sizes: Array, curvatures: Array, may_cross: Array) -> _Suspects:
    """Return the most folded parameters of these problems, from each |α| and the even part's curvature at 0."""
    is_bent = (curvatures > _BENT) & (abs(sizes - _BEND) < _BEND)
    slopes = curvatures * _slope_for_unit_curvature(sizes)
    slopes = np.where(is_bent, 2 * _FOLDED, slopes)  # a bent parameter ranks with the clearly folded ones
    slopes = np.where(may_cross, slopes, 0)
    steepest = np.argsort(slopes, axis=1)[:, :_MOST_AT_ONCE]
    among, ranks = np.nonzero(np.take_along_axis(slopes, steepest, axis=1) < _FOLDED)
    places = steepest[among, ranks]
    return _Suspects(problems[among], places, ranks, is_bent[among, places])


def _slope_for_unit_curvature(sizes: Array) -> Array:
    """Return the slope over α of the interpolation's even part at each |α|, in units of its curvature at 0."""
    within = 1 - sizes**2 * (_SECOND_ORDER - _FOURTH_ORDER * sizes**2)
    beyond = 1 / (_CURVATURE_AT_0 * np.maximum(sizes, 1))
    return np.where(sizes < 1, within, beyond)


def _tries(suspects: _Suspects, theta: Array) -> _Tries:
    """Return the starts in which each suspect has crossed over: alone, alone to a second place, and in pairs."""
    alpha = theta[suspects.problems, suspects.places]
    across = _across(alpha, suspects.is_bent)
    again, second_places = _second_crossings(alpha, across, suspects.is_bent)
    leaders, partners = _pairs(suspects.ranks)

    moved = np.concatenate([np.arange(len(alpha)), again, leaders])  # the suspect of each try
    problems = suspects.problems[moved]
    places = suspects.places[moved]
    starts = theta[problems]
    numbers = np.arange(len(moved))
    starts[numbers, places] = np.concatenate([across, second_places, across[leaders]])
    of_pairs = numbers[len(alpha) + len(again) :]
    starts[of_pairs, suspects.places[partners]] = across[partners]
    return _Tries(problems, places, starts)


def _across(alpha: Array, is_bent: Array) -> Array:
    """Return where each α goes: to the other side of 0, or to the other side of its bend if it is bent.

    That leads out of the higher of the two minima that a fold makes.
    """
    sizes = abs(alpha)
    across_the_bend = np.where(sizes < _BEND, _OUTSIDE_THE_BEND, _INSIDE_THE_BEND)
    across_0 = -np.minimum(np.maximum(sizes, 0.5), 1)
    return np.asarray(np.where(is_bent, across_the_bend, across_0) * np.copysign(1, alpha))


def _second_crossings(alpha: Array, across: Array, is_bent: Array) -> tuple[Array, Array]:
    """Return the suspects that try a second value of α, and those values.

    From the middle, both sides are tried. From far out, so is the inner minimum that the other side may have too.
    """
    sizes = abs(alpha)
    is_in_the_middle = sizes < _MIDDLE
    is_far_out = (sizes > _BEND) & ~is_bent
    again = np.flatnonzero(is_in_the_middle | is_far_out)
    return again, np.where(is_in_the_middle, -across, across / 2)[again]


def _pairs(ranks: Array) -> tuple[Array, Array]:
    """Return the later and the earlier suspect of each pair among the first few of a problem.

    Pairs lead out of a minimum in which two variations make up for each other, and so can only change sides together.
    """
    column = ranks[:, None]
    later, suspects_between = np.nonzero((column > np.arange(_PAIRED)) & (column < _PAIRED))
    return later, later - 1 - suspects_between


def _descend(fits: Fits, tries: _Tries, fmin: Array) -> Minima:
    """Return the minimum of each try. It is found only roughly, unless it is lower than its problem's ``fmin``."""
    minima = fits.minimise(tries.problems, tries.starts, ROUGH)
    hopeful = np.flatnonzero(minima.reached < fmin[tries.problems] - BARELY)
    if hopeful.size:
        minima[hopeful] = fits.minimise(tries.problems[hopeful], minima.theta[hopeful], VALUE_ONLY)
    return minima
