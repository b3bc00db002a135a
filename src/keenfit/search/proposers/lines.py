"""This proposer scans the cost along each parameter by itself. It needs to know nothing of the model."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from keenfit.engine.ir.graph import Array
from keenfit.search.landscape import Landscape
from keenfit.search.proposers.base import Proposal

# A ladder leads away from the minimum on both sides, in rungs of equal ratio. It begins at so many errors, and ends at
# so many errors or values, whichever is more.
_RUNGS = 30
_NEAREST = 2.0
_FARTHEST_IN_ERRORS = 3e4
_FARTHEST_IN_VALUES = 1e3
# Between the user's limits there is a point for every so many errors, since another minimum may be as narrow as this.
_ERRORS_IN_A_STEP = 2.0
_FEWEST_IN_A_RANGE = 32
_MOST_IN_A_RANGE = 4096
_WORK_OF_A_RANGE = 2e8  # operations for each problem, which is about 20 ms
_WORK_OF_ALL_RANGES = 2e9
_WORK_OF_ALL_LINES = 5e8
_WORK_OF_SOLVING = 5e5  # operations for one step of all the points of a line
_LEAST_DIP = 1e-6  # in χ²; on a plateau, the points differ by rounding
_MOST_DIPS = 64  # along one line


def scanned_parameters(land: Landscape) -> list[int]:
    """Return the free parameters along which the cost may have several minima."""
    parameters = land.cost.parameters
    settled = {*parameters.nuisances, *parameters.noise}
    return [k for k in land.space.free_places if k not in land.linear and land.cost.names[k] not in settled]


def dips_along_lines(land: Landscape, theta: Array, errors: Array, rows: Array) -> Iterator[Proposal]:
    """Yield, for each parameter, the points at which the cost dips as that one moves away from each problem's minimum.

    A function that is called may be slow or never return at wild values, so it is scanned only between two limits.
    The lines end when their work is spent, and those between the user's limits come first.
    """
    has_users_range = land.space.has_users_range
    spent = 0.0
    for k in sorted(scanned_parameters(land), key=lambda k: not has_users_range[k]):
        places = _places_along(land, k, theta[:, k], errors[:, k])
        if places.shape[1] == 1:
            continue
        spent += places.shape[1] * land.work
        if spent > (_WORK_OF_ALL_RANGES if has_users_range[k] else _WORK_OF_ALL_LINES):
            return
        yield _dips(land, k, theta, places, rows)


def _places_along(land: Landscape, k: int, centres: Array, errors: Array) -> Array:
    """Return a rising row of thetas of parameter k for each problem. Its own minimum is among them."""
    low = land.space.lower[k]
    high = land.space.upper[k]
    parts = [centres[:, None]]
    if land.cost.likelihood.compiled:
        farthest = np.maximum(_FARTHEST_IN_ERRORS * errors, _FARTHEST_IN_VALUES * abs(centres))
        rungs = np.geomspace(_NEAREST * errors, farthest, _RUNGS, axis=1)
        parts += [centres[:, None] - rungs, centres[:, None] + rungs, -centres[:, None]]
    if np.isfinite(high - low):
        wanted = (high - low) / (_ERRORS_IN_A_STEP * np.median(errors)) if land.space.has_users_range[k] else 0
        count = int(max(min(wanted, _WORK_OF_A_RANGE / land.work, _MOST_IN_A_RANGE), _FEWEST_IN_A_RANGE))
        parts.append(np.tile(np.linspace(low, high, count), (len(centres), 1)))
    return np.sort(np.clip(np.hstack(parts), low, high), axis=1)


@np.errstate(all="ignore")
def _dips(land: Landscape, k: int, theta: Array, places: Array, rows: Array) -> Proposal:
    """Return the points at these places that are lower than their neighbours.

    The linear parameters follow where that is cheap: in least squares, which takes one step, and for little data.
    """
    problems, count = places.shape
    points = np.repeat(theta, count, axis=0)
    points[:, k] = places.ravel()
    # Rungs beyond a limit have all been put on it, and only the first of them is looked at.
    is_new = np.diff(places, axis=1, prepend=-np.inf).ravel() > 0
    owners = np.arange(problems).repeat(count)[is_new]
    points = points[is_new]
    if land.cost.likelihood.is_squares or count * land.work < _WORK_OF_SOLVING:
        points, reached = land.screen(land.space.to_user(points), rows[owners])
    else:
        reached = np.nan_to_num(land.objective.values(points, rows[owners]), nan=np.inf, posinf=np.inf)
    depth = _LEAST_DIP * land.unit(reached)
    is_first = np.diff(owners, prepend=-1) > 0
    is_last = np.diff(owners, append=problems) > 0
    falls = np.where(is_first, points[:, k] == land.space.lower[k], reached < np.roll(reached, 1) - depth)
    rises = np.where(is_last, points[:, k] == land.space.upper[k], reached < np.roll(reached, -1) - depth)
    is_dip = falls & rises & np.isfinite(reached) & (points[:, k] != theta[owners, k])
    return Proposal(land.space.to_user(points[is_dip]), owners[is_dip], _MOST_DIPS)
