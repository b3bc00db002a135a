"""Equal minima get their natural name. This module decides which fits need that, and moves them to their copies.

``preferences`` says what is natural, and ``walks`` finds the copies.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from keenfit.costs.cost import Cost
from keenfit.costs.search_data import thin
from keenfit.engine.ir.graph import Array
from keenfit.minima.descent import descend, descend_rows
from keenfit.minima.problems import problem_of
from keenfit.minima.solution import Solution, Solutions
from keenfit.search.landscape import solve_linear
from keenfit.search.naming.hints import may_be_periodic, may_repeat
from keenfit.search.naming.levels import Levels
from keenfit.search.naming.preferences import Preferences, natural_signs
from keenfit.search.naming.walks import natural_copies
from keenfit.solve.space import ParameterSpace

_ENOUGH = 2048  # points, to show a symmetry
_LITTLE = 0.3  # what the other sign may cost, as a share of what half the size does
_AS_GOOD = 1e-3  # in χ²: what two descents leave between equal minima


@np.errstate(all="ignore")
def canonicalise(cost: Cost, space: ParameterSpace, theta: Array, rows: Array, unit: Array, given: Array) -> Array:
    """Return the most natural copy of each row of ``theta``: a point at which the cost is the same.

    Each belongs to one of the cost's ``rows``, and has a ``unit`` that counts as 1 in χ². ``given`` is the user's
    start, with NaN where there is none.
    """
    levels = Levels(cost, space, theta, rows, unit)
    return natural_copies(levels, Preferences(levels, given))


def tidy(found: Solutions, given: Array, searched: bool) -> None:
    """Move each minimum that was ``searched`` for, or that has left its start, to its most natural copy."""
    rows = _rows_to_name(found, given, searched)
    if not rows.size:
        return
    sample = thin(found.cost, _ENOUGH) if found.cost.extent.batch is None else found.cost
    if _turn_plain_signs(found, sample, rows, given):
        rows = _rows_to_name(found, given, searched)
        if not rows.size:
            return
    levels = Levels(sample, found.space, found.theta[rows], rows, found.unit[rows])
    with np.errstate(all="ignore"):
        preferences = Preferences(levels, given)
        copies = _with_levels_shifted(levels, preferences, natural_copies(levels, preferences))
        near_copies = list(_near_copies(levels, preferences, copies))
    _move_if_as_good(found, rows, copies, levels.theta)
    for starts in near_copies:
        _move_if_as_good(found, rows, starts, copies)


def _turn_plain_signs(found: Solutions, sample: Cost, rows: Array, given: Array) -> bool:
    """Turn the wrong signs of curved parameters in the rows in which that alone is a symmetry. Return if it is in any.

    Most copies differ only in the sign of a width, and this finds them in far fewer steps than a walk takes.
    """
    theta = found.theta[rows]
    is_wrong = (theta * natural_signs(given) < 0) & ~may_be_periodic(found.cost) & found.space.free
    is_wrong[:, list(found.cost.linear(found.space.free_places))] = False
    turned = np.where(is_wrong, -theta, theta)
    problems = (is_wrong.any(axis=1) & found.space.contains(turned)).nonzero()[0]
    if not problems.size:
        return False
    levels = Levels(sample, found.space, theta, rows, found.unit[rows])
    copies = problems[levels.are_kept(turned[problems], problems)]
    _move_if_as_good(found, rows[copies], turned[copies], theta[copies])
    return bool(copies.size)


def _rows_to_name(found: Solutions, given: Array, searched: bool) -> Array:
    """Return the rows that may have a more natural copy. This takes no pass over the data."""
    cost = found.cost
    space = found.space
    linear = cost.linear(space.free_places)
    curved = [k for k in space.free_places if k not in linear]
    is_wrong = found.theta * natural_signs(given) < 0
    # A linear parameter cannot turn its sign unless one of the others makes up for it.
    is_open = (is_wrong | may_repeat(cost)).take(curved, axis=1)
    if not is_open.any():
        return np.empty(0, np.int64)
    is_periodic = may_be_periodic(cost)[curved]
    is_alone = cost.extent.batch is None
    is_phase = np.array([name in cost.parameters.phases for name in cost.names])
    has_lost_a_sign = is_wrong & (given != 0) & space.free & ~is_phase
    has_left = searched | has_lost_a_sign.any(axis=1)
    # A descent may also slip by some periods of an epoch. Only for one compiled fit is it cheap to ask that every time.
    has_left |= is_alone and cost.likelihood.compiled and (is_periodic & ~is_phase[curved]).any()
    is_usable = found.usable
    for k, one in found.examined.items():
        has_left[k] |= one.abandoned is not None
        # A row of a batch that has failed would take a slow descent of its own, for little.
        is_usable[k] = one.started and (one.sound or is_alone)
    return np.flatnonzero(is_open.any(axis=1) & has_left & is_usable)


def _with_levels_shifted(levels: Levels, preferences: Preferences, theta: Array) -> Array:
    """Return theta with a wrong amplitude turned by half a period, where the linear parameters can make up for that.

    Half a period turns a squared wave over about its middle, so that the level under it must change too.
    """
    cost = levels.cost
    space = levels.space
    linear = cost.linear(space.free_places)
    theta = theta.copy()
    for k in np.flatnonzero(preferences.is_periodic & ~preferences.has_a_sign).tolist():
        problems = np.flatnonzero((preferences.wrong_signs(theta) & preferences.is_amplitude).any(axis=1))
        if not (problems.size and len(linear) > 1):
            break
        turned = theta[problems]
        turned[:, k] += preferences.periods[problems, k] / 2
        turned = preferences.brought_home(turned, problems)
        turned, _ = solve_linear(cost, problem_of(cost, space), turned, levels.rows[problems], linear)
        is_better = levels.are_kept(turned, problems) & (
            preferences.faults(turned) < preferences.faults(theta[problems])
        )
        theta[problems[is_better]] = turned[is_better]
    return theta


def _near_copies(levels: Levels, preferences: Preferences, theta: Array) -> Iterator[Array]:
    """Yield theta with wrong signs turned that no exact symmetry turns, but that a descent may make up for."""
    is_wrong = preferences.wrong_signs(theta) & (levels.space.lower <= -theta) & (-theta <= levels.space.upper)
    is_nonlinear = is_wrong & ~preferences.is_linear
    if not is_nonlinear.any():
        return
    yield np.where(_matter_little(levels, theta, is_nonlinear), -theta, theta)
    # A peak that is divided by a negative width has a negative amplitude, whose size differs too if it is a fraction.
    is_width = is_wrong & [name in levels.cost.structure.peak_widths for name in levels.cost.names]
    is_amplitude = is_wrong & np.isin(np.arange(theta.shape[1]), levels.cost.structure.amplitudes)
    has_both = is_width.any(axis=1, keepdims=True) & is_amplitude.any(axis=1, keepdims=True)
    yield np.where(has_both & (is_width | is_amplitude), -theta, theta)


def _matter_little(levels: Levels, theta: Array, is_asked: Array) -> Array:
    """Return of which entries the model feels the size far more than the sign, as it does a film's thickness."""
    problems, places = np.nonzero(is_asked)

    def rises_at(factor: float) -> Array:
        points = theta[problems]
        points[np.arange(len(points)), places] *= factor
        return levels.rises(points, problems)

    matters_little = np.zeros(theta.shape, dtype=bool)
    matters_little[problems, places] = rises_at(-1) < _LITTLE * rises_at(0.5)
    return matters_little


def _move_if_as_good(found: Solutions, rows: Array, starts: Array, origins: Array) -> None:
    """Descend from the starts that differ from their origins, and take each minimum that is as good as its row's.

    Even an exact copy needs the descent, since its errors differ: an epoch is best known in the middle of the data.
    """
    has_moved = (abs(starts - origins) > 0).any(axis=1)
    is_examined = np.isin(rows, list(found.examined))
    for index in np.flatnonzero(has_moved & is_examined).tolist():
        before = found[rows.item(index)]
        _take_if_as_good(
            found, rows.item(index), descend(before.cost, before.space, found.space.to_user(starts[index]))
        )
    together = has_moved & ~is_examined
    if together.any():
        _move_together(found, rows[together], starts[together])


def _move_together(found: Solutions, rows: Array, starts: Array) -> None:
    """Descend in one batch for rows that are clear minima. Those that stay clear and equal need no solution each."""
    again = descend_rows(found.cost.rows(rows), found.space, starts)
    gains = (found.fmin[rows] - again.fmin) / found.unit[rows]
    is_clear = ~np.isin(np.arange(len(rows)), list(again.examined))
    is_equal = is_clear & (abs(gains) < _AS_GOOD)
    found.theta[rows[is_equal]] = again.theta[is_equal]
    found.root[rows[is_equal]] = again.root[is_equal]
    for index in np.flatnonzero(~is_equal & (gains > -_AS_GOOD)).tolist():
        _take_if_as_good(found, rows.item(index), again[index])


def _take_if_as_good(found: Solutions, row: int, other: Solution) -> None:
    before = found[row]
    if other.sound >= before.sound and other.fmin < before.fmin + _AS_GOOD * before.unit:
        found[row] = replace(other, abandoned=before.abandoned, rival=before.rival)
