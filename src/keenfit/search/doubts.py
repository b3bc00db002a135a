"""These functions say whether a minimum needs a second look. Every fit asks, so most need no pass over the data."""

from __future__ import annotations

import math
from itertools import starmap
from operator import mul
from typing import Any, NamedTuple

import numpy as np

from keenfit.costs.cost import Cost
from keenfit.costs.term import Family, Term
from keenfit.engine.ir.graph import Array
from keenfit.minima.solution import BAD_FIT, Solutions
from keenfit.models.features import overall_factors
from keenfit.solve.objective import ONLY_ROW
from keenfit.solve.space import ParameterSpace

_REAL = 25.0  # in χ²: a peak that noise does not make
_VAGUE = 9.0  # in χ²
_HIDDEN_SHARE = 0.05  # of the events: a narrow peak that a coarse histogram of a sample of them may miss
_CHANCE = 2.0  # standard deviations, by which a measure may be low by luck
# A broad peak that stands in for the background seems far more needed than it is. So after a fit that has strayed from
# its start, or whose misfit is uneasy, a peak counts as faint up to this many times the gain that may be hidden.
STAND_IN = 30.0
_BESIDE_A_MISFIT = 10.0  # the same for a misfit that is not hidden
UNEASY = 1.5  # standard deviations of misfit
_FAR = 3.0  # a parameter has strayed if it is off its start by more than this factor, and by as many errors
_MOST_CORRELATION = 0.65  # of the signs of neighbouring residuals, which must be ruled out for them to pass as noise


class Doubts(NamedTuple):
    """These are masks of the rows of a fit, one for each cause for doubt."""

    is_poor: Array  # it has failed, or fits badly in a way that another minimum might mend
    is_faint: Array  # one of its features may be worth less than one that was missed
    is_unvouched: Array  # neither its misfit nor its features can tell whether a lower minimum exists
    is_limited: Array  # a parameter is on a limit, on a wall or at infinity
    has_lost_a_sign: Array  # of its start, in a curved parameter

    @property
    def any(self) -> Array:
        return np.asarray(self.is_poor | self.is_faint | self.is_unvouched | self.is_limited | self.has_lost_a_sign)

    @property
    def are_only_of_misfit(self) -> bool:
        return not (self.is_faint | self.is_unvouched | self.is_limited | self.has_lost_a_sign).any()


def curved_parameters(cost: Cost, space: ParameterSpace) -> list[int]:
    """Return the free parameters that are not linear."""
    linear = cost.linear(space.free_places)
    return [k for k in space.free_places if k not in linear]


def signed_parameters(cost: Cost, space: ParameterSpace) -> list[int]:
    """Return the curved parameters whose sign means something, which that of a phase does not."""
    return [k for k in curved_parameters(cost, space) if cost.names[k] not in cost.parameters.phases]


def has_curved_formulas(cost: Cost, space: ParameterSpace) -> bool:
    """Return whether a term without a model, such as templates with a ``scale=``, may have several minima."""
    for term, places in cost.having(Term):
        if term.predictor is None:
            free = tuple(np.flatnonzero(space.free[places]).tolist())
            if len(term.linear(free)) < len(free):
                return True
    return False


def hidden_gain(cost: Cost) -> float:
    """Return the most in χ² that a model can have left out, if its misfit is no more than chance allows."""
    kind = cost.likelihood
    size = cost.extent.size
    if kind.family is Family.EVENTS:
        return _REAL + _CHANCE + BAD_FIT + _HIDDEN_SHARE * size
    if kind.scatter or kind.robust or cost.parameters.noise:
        return _REAL + size
    return _REAL + (BAD_FIT + _CHANCE) * math.sqrt(2 * size)


def is_a_chi2(cost: Cost) -> bool:
    """Return whether the cost is 0 for a perfect fit, and about the number of points for a sound one."""
    kind = cost.likelihood
    is_altered = kind.scatter or kind.robust or kind.weighted or kind.constants or kind.determinant
    is_plain = kind.family is Family.COUNTS or (kind.is_squares and kind.quadratic)  # so it has no errors in x
    return is_plain and not (is_altered or cost.parameters.noise)


def _most_to_gain(cost: Cost, fmin: Any, is_unsettled: Any, least: Any = np.minimum, most: Any = np.maximum) -> Any:
    """Return the strength in χ² below which a feature is faint, since it could gain more elsewhere.

    It can gain no more than these minima leave over. ``least`` and ``most`` suit arrays, or else plain numbers.
    """
    hidden = hidden_gain(cost)
    allowance = 1 + STAND_IN * is_unsettled
    if not is_a_chi2(cost):
        return hidden * allowance
    size = cost.extent.size
    beyond_chance = most(fmin - size - BAD_FIT * math.sqrt(2 * size), 0)
    return least(hidden, most(fmin, _REAL)) * allowance + _BESIDE_A_MISFIT * beyond_chance


def _is_faint(to_gain: Any, room: Any, variance: Any) -> Any:
    """Return whether a witness is worth less than there is to gain.

    ``room`` is its distance from 0, or from an upper limit at which the rest of the model is gone.
    """
    return room * room < to_gain * variance


def _has_strayed(theta: Any, start: Any, variance: Any, is_width: Any) -> Any:
    """Return whether a parameter lies far from its start. A width that has shrunk is no cause for doubt."""
    is_significant = (theta - start) ** 2 > _FAR**2 * variance
    has_another_size = ((_FAR * theta - start) * (theta - _FAR * start) > 0) & (start != 0)  # 0 says nothing of a size
    has_shrunk = is_width & (abs(theta) < abs(start))
    return (is_significant & has_another_size) > has_shrunk


def _is_vague(theta: Any, variance: Any, is_width: Any) -> Any:
    """Return whether a width may as well be 0, and so may have collapsed there."""
    return is_width & (theta * theta < _VAGUE * variance)


def _are_widths(cost: Cost) -> list[bool]:
    """Return for each parameter whether it is the width of a peak."""
    return list(map(cost.structure.peak_widths.__contains__, cost.names))


def witnesses_of(cost: Cost, space: ParameterSpace) -> list[int]:
    """Return the parameters that show a feature to be there, if that feature is free to move."""
    free = frozenset(space.free_places)
    return [k for k, movers in cost.structure.witnesses if not free.isdisjoint(movers)]


def _faint_rows(found: Solutions, given: Array, misfit: Array) -> Array:
    """Return the rows with a feature that may be worth less than one that was missed."""
    space = found.space
    witnesses = witnesses_of(found.cost, space)
    if not witnesses:
        return np.zeros(len(found), dtype=bool)
    theta = found.theta
    variances = np.einsum("rij,rij->ri", found.root, found.root)
    is_width = np.array(_are_widths(found.cost))
    is_faint = _is_vague(theta, variances, is_width).any(axis=1)
    is_unsettled = misfit > UNEASY
    if not is_unsettled.all():
        is_unsettled |= _has_strayed(theta, space.to_solver(given), variances, is_width).any(axis=1)
    to_gain = _most_to_gain(found.cost, found.fmin, is_unsettled)
    own = theta.take(witnesses, axis=1)
    room = np.minimum(abs(own), space.upper.take(witnesses) - own)
    is_faint |= _is_faint(to_gain[:, None], room, variances.take(witnesses, axis=1)).any(axis=1)
    return np.asarray(is_faint)


def is_clear(found: Solutions, start: Array, resampled: bool) -> bool:
    """Return whether a regular minimum of one row is plainly beyond doubt, and has the signs of its ``start``.

    This is a shortcut to ``doubts_of`` in plain Python, which is quicker for one row. ``start`` is a theta.
    """
    cost = found.cost
    if len(found) > 1 or len(cost.terms) > 1 or not cost.has_a_model:
        return False
    [theta] = found.theta.tolist()
    first = start.tolist()
    misfit = 0.0 if resampled else found.misfit.item()
    if min(map(mul, theta, first)) < 0 and _is_a_matter_of_signs(cost, found.space, theta, first):
        return False
    if not (misfit < BAD_FIT or _can_outweigh_a_misfit(cost, found.space) or _are_noise(found, ONLY_ROW)[0]):
        return False
    if not cost.structure.witnesses:
        return True
    [root] = found.root.tolist()
    errors = list(starmap(math.hypot, root))
    variances = list(map(mul, errors, errors))
    is_width = _are_widths(cost)
    if any(map(_is_vague, theta, variances, is_width)):
        return False
    is_unsettled = misfit > UNEASY or any(map(_has_strayed, theta, first, variances, is_width))
    to_gain = _most_to_gain(cost, found.fmin.item(), is_unsettled, min, max)
    for k, _ in cost.structure.witnesses:
        room = min(abs(theta[k]), found.space.upper.item(k) - theta[k])
        if _is_faint(to_gain, room, variances[k]):
            return False
    return True


def _is_a_matter_of_signs(cost: Cost, space: ParameterSpace, theta: list[float], start: list[float]) -> bool:
    """Return whether a parameter has turned that is curved or an amplitude. The sign of a baseline says nothing."""
    turned = {k for k, product in enumerate(map(mul, theta, start)) if product < 0}
    return not turned <= set(cost.linear(space.free_places)).difference(cost.structure.amplitudes)


def has_one_feature(cost: Cost, space: ParameterSpace) -> bool:
    """Return whether the model has just one feature that can move, so that a scan shows every other place for it."""
    free = frozenset(space.free_places)
    return len({free.intersection(movers) for _, movers in cost.structure.witnesses} - {frozenset()}) == 1


def _may_be_excused(cost: Cost, space: ParameterSpace) -> bool:
    """Return whether the cost is the χ² of one model, in which a peak that has been missed would show as faint.

    That takes a free witness which is no factor of the whole model, since such a factor may be known from the baseline.
    """
    if not (is_a_chi2(cost) and cost.has_a_model and len(cost.terms) == 1):
        return False
    [(predictor, _)] = cost.predictors
    peaks = predictor.features.peaks
    telling = set(space.free_places).difference(overall_factors(predictor.model.root) if peaks else ())
    return all(not telling.isdisjoint(peak.witnesses) for peak in peaks)


def _can_outweigh_a_misfit(cost: Cost, space: ParameterSpace) -> bool:
    """Return whether the model has one feature, whose amplitude says exactly what it is worth since it is linear."""
    if not (has_one_feature(cost, space) and _may_be_excused(cost, space)):
        return False
    return not set(witnesses_of(cost, space)).isdisjoint(cost.linear(space.free_places))


def _excused(found: Solutions, rows: Array, is_faint: Array) -> Array:
    """Return which of these rows fit badly in a way that no other minimum can mend.

    That is so if the model's one feature is worth more than all the misfit. It is also so if the residuals are shown
    to be mostly noise, since the errors are then merely understated.
    """
    is_outweighed = ~is_faint[rows] & _can_outweigh_a_misfit(found.cost, found.space)
    return np.asarray(is_outweighed if is_outweighed.all() else is_outweighed | _are_noise(found, rows))


def _are_noise(found: Solutions, rows: Array) -> Array:
    """Return in which of these rows the residuals of a χ² are shown to be mostly independent of their neighbours."""
    cost = found.cost
    if _may_be_excused(cost, found.space):
        [(view, _)] = (cost if len(rows) == len(found) else cost.rows(rows)).searchable
        runs = view.misfit_of_any_scale(found.space.to_user(found.theta[rows]))
        if runs is not None:
            return np.asarray(runs < min(BAD_FIT, _MOST_CORRELATION * math.sqrt(view.size) - _CHANCE))
    return np.zeros(len(rows), dtype=bool)


@np.errstate(all="ignore")
def doubts_of(found: Solutions, given: Array, resampled: bool = False) -> Doubts:
    """Return the causes for doubt in each row. A replica fits worse than its data by design, so its misfit is none."""
    cost = found.cost
    space = found.space
    kind = cost.likelihood
    usable = found.usable
    is_sound = found.sound
    misfit = np.zeros(len(found)) if resampled else found.misfit
    is_faint = _faint_rows(found, given, misfit)
    is_poor = ~(is_sound & (misfit < BAD_FIT))
    misfitting = (is_poor & is_sound).nonzero()[0]
    if misfitting.size:
        is_poor[misfitting] = ~_excused(found, misfitting, is_faint)
    # Nothing says how faint the peaks of a called function are; but beside its calls a scan of points costs little.
    if not kind.compiled and kind.family is not Family.EVENTS:
        is_faint = usable
    is_turned = found.theta * given < 0
    has_lost_a_sign = is_turned.any() and is_turned[:, signed_parameters(cost, space)].any(axis=1)
    return Doubts(
        is_poor=is_poor & usable,
        is_faint=is_faint & usable,
        is_unvouched=usable & has_curved_formulas(cost, space),
        is_limited=usable & (not found.regular and found.limited),
        has_lost_a_sign=usable & has_lost_a_sign,
    )
