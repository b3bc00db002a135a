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
from keenfit.search.budget import Budget
from keenfit.search.landscape import Landscape, solve_linear
from keenfit.search.naming.hints import may_be_periodic, may_repeat
from keenfit.search.naming.labels import has_terms_of_one_form, relabelled
from keenfit.search.naming.levels import EQUAL, Levels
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
        copies = _with_baselines_shifted(levels, preferences, natural_copies(levels, preferences))
        near_copies = list(_near_copies(levels, preferences, copies))
    _move_if_as_good(found, rows, copies, levels.theta)
    for starts in near_copies:
        _move_if_as_good(found, rows, starts, copies)


def put_in_order(found: Solutions, given: Array) -> None:
    """Give the terms of one form their natural names, in place. Their signs must be natural already."""
    cost = found.cost
    if not has_terms_of_one_form(cost):
        return
    rows = np.flatnonzero(found.sound)
    land = Landscape(cost, cost, found.space, Budget())
    theta = found.theta[rows]
    _move_if_as_good(found, rows, relabelled(land, theta, rows, given), theta)


@np.errstate(all="ignore")
def meet_constraints(found: Solutions, given: Array) -> None:
    """Move each minimum to that copy for the data alone which lies nearest to the constraints, if that is as good.

    A constraint breaks the symmetries of a model, so that the cost itself no longer shows them.
    """
    cost = found.cost
    measured = {name: value for own in cost.measurements() for name, (value, _) in own.items()}
    if not (measured and cost.has_a_model and cost.likelihood.compiled):
        return
    data = Cost(*(term for term, _ in cost.data_terms))
    places = np.array([cost.names.index(name) for name in data.names])
    space = found.space.of(places)
    is_measured = np.array([name in measured for name in data.names]) & space.free
    wanted = np.where(is_measured, [measured.get(name, np.nan) for name in data.names], given[places])
    rows = np.flatnonzero(found.sound)
    theta = found.theta[np.ix_(rows, places)]
    copies = (
        relabelled(Landscape(data, data, space, Budget()), theta, rows, wanted)
        if has_terms_of_one_form(data)
        else theta
    )
    may_differ = (((copies * wanted < 0) | may_be_periodic(data)) & is_measured).any(axis=1)
    if may_differ.any():
        copies = copies.copy()
        sample = thin(data, _ENOUGH) if data.extent.batch is None else data
        some = rows[may_differ]
        copies[may_differ] = canonicalise(sample, space, copies[may_differ], some, found.unit[some], wanted)
    starts = found.theta[rows]
    starts[:, places] = copies
    _move_if_as_good(found, rows, starts, found.theta[rows])


def _turn_plain_signs(found: Solutions, sample: Cost, rows: Array, given: Array) -> bool:
    """Turn the wrong signs of curved parameters in the rows in which that alone is a symmetry. Return if it is in any.

    Most copies differ only in the sign of a width, and this finds them in far fewer steps than a walk takes.
    """
    theta = found.theta[rows]
    is_wrong = (theta * natural_signs(given) < 0) & ~may_be_periodic(found.cost) & found.space.free
    is_wrong[:, list(found.cost.linear(found.space.free_places))] = False
    turned = np.where(is_wrong, -theta, theta)
    is_symmetric = (~is_wrong | (found.space.lower == -found.space.upper)).all(axis=1)  # so are the limits
    problems = (is_wrong.any(axis=1) & is_symmetric & (found.space.linear_limits is None)).nonzero()[0]
    if not problems.size:
        return False
    levels = Levels(sample, found.space, theta, rows, found.unit[rows])
    # Beside 0 the other sign is as good in any model, so the cost must be the same on the slope too.
    on_the_slope = theta[problems] + found.root[rows[problems]].sum(axis=2)
    signs = np.where(is_wrong[problems], -1.0, 1.0)
    points = np.concatenate([turned[problems], on_the_slope, signs * on_the_slope])
    at_the_mirror, above, above_the_mirror = np.split(levels.rises(points, np.tile(problems, 3)), 3)
    is_a_copy = (abs(at_the_mirror) < EQUAL) & (abs(above_the_mirror - above) < EQUAL * (1 + above))
    _mirror(found, rows[problems[is_a_copy]], signs[is_a_copy])
    return bool(is_a_copy.any())


def _mirror(found: Solutions, rows: Array, signs: Array) -> None:
    """Multiply the parameters of these rows by signs that are a symmetry of the cost. Their errors stay as they are."""
    found.theta[rows] *= signs
    found.root[rows] *= signs[..., None]
    for row, own in zip(rows.tolist(), signs, strict=True):
        one = found.examined.get(row)
        if one is not None:
            found.examined[row] = replace(one, theta=one.theta * own, root=one.root * own[:, None])


def _rows_to_name(found: Solutions, given: Array, searched: bool) -> Array:
    """Return the rows that may have a more natural copy, and may have got away from it. This reads no data."""
    cost = found.cost
    linear = cost.linear(found.space.free_places)
    curved = [k for k in found.space.free_places if k not in linear]
    has_wrong_sign = found.theta * natural_signs(given) < 0
    # A linear parameter cannot turn its sign unless one of the others makes up for it.
    may_have_a_better_copy = (has_wrong_sign | may_repeat(cost)).take(curved, axis=1).any(axis=1)
    if not may_have_a_better_copy.any():
        return np.empty(0, np.int64)
    is_far_from_start = searched | _may_have_left_the_start(found, given, has_wrong_sign, curved)
    is_worth_moving = found.usable
    for k, one in found.examined.items():
        is_far_from_start[k] |= one.abandoned is not None
        # A row of a batch that has failed would take a slow descent of its own, for little.
        is_worth_moving[k] = one.started and (one.sound or cost.extent.batch is None)
    return np.flatnonzero(may_have_a_better_copy & is_far_from_start & is_worth_moving)


def _may_have_left_the_start(found: Solutions, given: Array, has_wrong_sign: Array, curved: list[int]) -> Array:
    """Return in which rows a descent has turned a sign of the start, or may have slipped by an epoch's periods."""
    cost = found.cost
    is_phase = np.array([name in cost.parameters.phases for name in cost.names])  # those are wrapped in any case
    has_a_sign = (given != 0) & found.space.free & ~is_phase
    has_an_epoch = (may_be_periodic(cost) & ~is_phase)[curved].any()
    # A slip shows only once the period is known, and only for one compiled fit is it cheap to find that every time.
    may_have_slipped = has_an_epoch and cost.extent.batch is None and cost.likelihood.compiled
    return np.asarray((has_wrong_sign & has_a_sign).any(axis=1) | may_have_slipped)


def _with_baselines_shifted(levels: Levels, preferences: Preferences, theta: Array) -> Array:
    """Return theta with each phase moved by half its period, where that mends the sign of an amplitude.

    Since a·sin²(x) + c is −a·sin²(x + π/2) + (c + a), the baseline must change too. So the linear parameters are solved
    for again, and the new point is kept if the cost is the same there.
    """
    cost = levels.cost
    space = levels.space
    linear = cost.linear(space.free_places)
    if len(linear) < 2:  # there is no baseline beside the amplitude
        return theta
    theta = theta.copy()
    is_a_phase = preferences.is_periodic & ~preferences.has_a_sign
    for k in np.flatnonzero(is_a_phase).tolist():
        problems = np.flatnonzero((preferences.wrong_signs(theta) & preferences.is_amplitude).any(axis=1))
        if not problems.size:
            break
        turned = theta[problems]
        turned[:, k] += preferences.periods[problems, k] / 2
        turned = preferences.brought_home(turned, problems)
        turned, _ = solve_linear(cost, problem_of(cost, space), turned, levels.rows[problems], linear)
        has_better_signs = preferences.faults(turned) < preferences.faults(theta[problems])
        is_taken = levels.are_kept(turned, problems) & has_better_signs
        theta[problems[is_taken]] = turned[is_taken]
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
