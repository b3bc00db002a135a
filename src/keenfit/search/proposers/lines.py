"""These proposers scan the cost along each parameter by itself. They need to know nothing of the model."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from keenfit.engine.ir.graph import Array
from keenfit.search.landscape import Landscape
from keenfit.search.proposers.base import Need, Proposal, Proposer, Standing
from keenfit.solve.minima import Minima

# A ladder leads away from the minimum on both sides, in rungs of equal ratio. It begins at so many errors, and ends at
# so many errors or values, whichever is more.
_RUNGS = np.linspace(0, 1, 30)
_TOWARDS_0 = np.geomspace(1e-6, 0.5, 20)
_NEAREST = 2.0
_FARTHEST_IN_ERRORS = 3e4
_FARTHEST_IN_VALUES = 1e3
# Between the user's limits there is a point for every so many errors, since another minimum may be as narrow as this.
_ERRORS_IN_A_STEP = 2.0
_FEWEST_IN_A_RANGE = 32
_MOST_IN_A_RANGE = 4096
# Where the ladder shows that the cost is rough, a comb has so many points on the way to the nearest ridge.
_TEETH_TO_A_RIDGE = 3
_MOST_TEETH = 4096
_FEWEST_TEETH = 64
_WORK_OF_A_RANGE = 2e8  # operations for each problem, which is about 20 ms
_WORK_OF_ALL_RANGES = 2e9
_WORK_OF_ALL_LINES = 5e8
_WORK_OF_SOLVING = 5e5  # operations for one step of all the points of a line
_STEPS_FOR_A_POINT = 2.5  # with its share of the descents from the dips
_POINTS_AT_ONCE = 1 << 15
_LEAST_DIP = 1e-6  # in χ²; on a plateau, the points differ by rounding
_WITHIN_A_MEASUREMENT = 5.0  # errors
_LEVEL = 0.1  # in χ², from one rung to the next
_DIPS_FOLLOWED = 12  # for each problem


class _Line(NamedTuple):
    """These are points along one parameter, in rising order for each problem in turn, and the cost at each."""

    place: int
    problems: Array
    theta: Array
    reached: Array


def _errors_of(minima: Minima) -> Array:
    """Return the error of each theta, or its size where it has none."""
    errors = np.sqrt(np.einsum("rij,rij->ri", minima.root, minima.root))
    return np.asarray(np.where(errors > 0, errors, np.maximum(abs(minima.theta), 1)))


def lines(standing: Standing) -> Iterator[Proposal]:
    """Yield the points at which the cost dips as one parameter moves away from each problem's minimum."""
    land = standing.land
    minima = standing.minima
    errors = _errors_of(minima)
    at_once = max(_POINTS_AT_ONCE // (_MOST_IN_A_RANGE if land.space.has_users_range.any() else 2 * len(_RUNGS)), 1)
    for begin in range(0, len(minima), at_once):
        lot = slice(begin, begin + at_once)
        values, problems = dips_along_lines(land, minima.theta[lot], errors[lot], standing.rows[lot])
        yield Proposal(values, begin + problems, _DIPS_FOLLOWED)


def combs(standing: Standing) -> Iterator[Proposal]:
    """Yield the same for a single problem, from scans that are far finer and so take far longer."""
    if len(standing.rows) == 1:
        minima = standing.minima
        dips = dips_along_lines(standing.land, minima.theta, _errors_of(minima), standing.rows, is_thorough=True)
        yield Proposal(*dips, _DIPS_FOLLOWED)


def dips_along_lines(
    land: Landscape, theta: Array, errors: Array, rows: Array, is_thorough: bool = False
) -> tuple[Array, Array]:
    """Return the values at which the cost dips along each curved parameter, and the problem of each.

    A function that is called may be slow or never return at wild values, so it is scanned only between two limits.
    The lines end when their work is spent, and those between the user's limits come first.
    """
    has_users_range = land.space.has_users_range
    scanned = []
    spent = 0.0
    for k in sorted(land.curved, key=lambda k: not has_users_range[k]):
        places = _places_along(land, k, theta[:, k], errors[:, k], is_thorough)
        if places.shape[1] == 1:
            continue
        spent += places.shape[1] * land.work
        is_too_long = spent > (_WORK_OF_ALL_RANGES if has_users_range[k] else _WORK_OF_ALL_LINES)
        if is_too_long or _STEPS_FOR_A_POINT * places.size > land.affordable:
            break
        scanned.append(_scan(land, k, theta, places, rows))
    if is_thorough:
        scanned += _combs(land, [line for line in scanned if not has_users_range[line.place]], theta, rows)
    dips = [_dips(land, line, theta) for line in scanned]
    thetas = np.concatenate([theta[:0], *(line.theta[is_dip] for line, is_dip in zip(scanned, dips, strict=True))])
    problems = np.concatenate([rows[:0], *(line.problems[is_dip] for line, is_dip in zip(scanned, dips, strict=True))])
    return land.space.to_user(thetas), problems


def _places_along(land: Landscape, k: int, centres: Array, errors: Array, is_thorough: bool) -> Array:
    """Return a rising row of thetas of parameter k for each problem. Its own minimum is among them.

    A fit that has run far away does not show the scale that matters, so a scan that ``is_thorough`` also has rungs
    about 0. A function that is called gets no rungs, since it may never return at such values.
    """
    low = land.space.lower[k]
    high = land.space.upper[k]
    centres = centres[:, None]
    parts = [centres]
    if land.cost.likelihood.compiled:
        nearest = _NEAREST * errors[:, None]
        farthest = np.maximum(_FARTHEST_IN_ERRORS * errors[:, None], _FARTHEST_IN_VALUES * abs(centres))
        rungs = nearest * (farthest / nearest) ** _RUNGS
        parts += [centres - rungs, centres + rungs, -centres]
        if is_thorough:
            parts += [centres * _TOWARDS_0, -centres * _TOWARDS_0]
    if np.isfinite(high - low):
        wanted = (high - low) / (_ERRORS_IN_A_STEP * np.median(errors)) if land.space.has_users_range[k] else 0
        work = min(_WORK_OF_A_RANGE, land.budget.left / (2 * _STEPS_FOR_A_POINT * len(centres)))
        affordable = min(work / land.work, _MOST_IN_A_RANGE)
        count = int(max(min(wanted, affordable), _FEWEST_IN_A_RANGE))
        parts.append(np.tile(np.linspace(low, high, count), (len(centres), 1)))
    return np.sort(np.minimum(np.maximum(np.concatenate(parts, axis=1), low), high), axis=1)


def _scan(land: Landscape, k: int, theta: Array, places: Array, rows: Array) -> _Line:
    """Return the cost of each problem with parameter k at its row of places.

    The linear parameters follow where that is cheap: in least squares, which takes one step, and for little data.
    """
    # Rungs beyond a limit have all been put on it, and only the first of them is looked at.
    is_new = np.ones(places.shape, dtype=bool)
    is_new[:, 1:] = places[:, 1:] > places[:, :-1]
    problems = np.nonzero(is_new)[0]
    points = theta[problems]
    points[:, k] = places[is_new]
    if land.cost.likelihood.is_squares or places.shape[1] * land.work < _WORK_OF_SOLVING:
        return _Line(k, problems, *land.screen(land.space.to_user(points), rows[problems]))
    return _Line(k, problems, points, land.values_at(points, rows[problems]))


def _combs(land: Landscape, ladders: list[_Line], theta: Array, rows: Array) -> list[_Line]:
    """Return even scans for a single problem, along the parameters whose ladders may have stepped over a minimum.

    A template that is shifted, or a wave, fits only within about one ridge's distance of the truth. The rungs of a
    ladder soon lie farther apart than that.
    """
    affordable = min(land.affordable / (2 * _STEPS_FOR_A_POINT), _WORK_OF_A_RANGE / land.work) / max(len(ladders), 1)
    teeth = int(min(affordable, _MOST_TEETH))
    combs = []
    for ladder in ladders if teeth >= _FEWEST_TEETH else ():
        k = ladder.place
        reach = _distance_to_a_ridge(land, ladder, theta) / _TEETH_TO_A_RIDGE * teeth / 2
        low, high = _range_that_matters(land, ladder)
        if high - low == np.inf and reach < np.inf:
            low = theta[0, k] - reach
            high = theta[0, k] + reach
        if high - low < np.inf:
            places = np.linspace(max(low, land.space.lower[k]), min(high, land.space.upper[k]), teeth)
            combs.append(_scan(land, k, theta, places[None], rows))
    return combs


def _range_that_matters(land: Landscape, ladder: _Line) -> tuple[float, float]:
    """Return the rungs beyond which the cost is level, as where a template has left the data; or infinities.

    A parameter that has a measurement of its own matters within a few of its errors.
    """
    k = ladder.place
    name = land.cost.names[k]
    for value, error in (own[name] for own in land.cost.measurements() if name in own):
        if k not in land.space.transform.places:
            return value - _WITHIN_A_MEASUREMENT * error, value + _WITHIN_A_MEASUREMENT * error
    places = ladder.theta[:, k]
    changes = np.flatnonzero(abs(np.diff(ladder.reached)) > _LEVEL * land.unit(ladder.reached[1:]))
    is_level_on_both_sides = changes.size and changes[0] > 0 and changes[-1] < len(places) - 2
    if not is_level_on_both_sides:
        return -np.inf, np.inf
    return places.item(changes[0]), places.item(changes[-1] + 1)


def _distance_to_a_ridge(land: Landscape, ladder: _Line, theta: Array) -> float:
    """Return how far the nearest ridge on a ladder lies from the minimum; or infinity, unless the cost is rough."""
    reached = ladder.reached
    height = _LEAST_DIP * land.unit(reached[1:-1])
    is_ridge = (reached[1:-1] > reached[:-2] + height) & (reached[1:-1] > reached[2:] + height)
    # One ridge on each side may be a pole, or the barrier to a mirror image.
    if is_ridge.sum() <= 2:
        return np.inf
    distances = abs(ladder.theta[1:-1, ladder.place] - theta[0, ladder.place])[is_ridge]
    return float(distances[distances > 0].min())


def _dips(land: Landscape, line: _Line, theta: Array) -> Array:
    """Return which points of a line are lower than their neighbours. An end counts only if it is on a limit."""
    k, problems, points, reached = line
    lifted = reached + _LEAST_DIP * land.unit(reached)
    is_same_problem = problems[1:] == problems[:-1]
    falls = points[:, k] == land.space.lower[k]
    falls[1:] = np.where(is_same_problem, lifted[1:] < reached[:-1], falls[1:])
    rises = points[:, k] == land.space.upper[k]
    rises[:-1] = np.where(is_same_problem, lifted[:-1] < reached[1:], rises[:-1])
    return np.asarray(falls & rises & np.isfinite(reached) & (points[:, k] != theta[problems, k]))


LINES = Proposer("lines", lines, lambda land, _: land.curved, 0.3)
COMBS = Proposer("combs", combs, lambda land, _: land.curved and land.cost.likelihood.compiled, 1.0, need=Need.GREAT)
