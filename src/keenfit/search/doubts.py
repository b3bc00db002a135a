"""Whether a minimum needs a second look. Every fit asks, so the answer takes no pass over the data beyond its
misfit."""

from __future__ import annotations

import math
from itertools import starmap
from operator import mul
from typing import Any

import numpy as np

from keenfit.costs.cost import Cost
from keenfit.costs.term import Family
from keenfit.engine.ir.graph import Array
from keenfit.minima.solution import BAD_FIT, Solutions

_REAL = 25.0  # in χ²: a peak that noise does not make
_VAGUE = 9.0  # in χ²
_HIDDEN_SHARE = 0.05  # of the events: a narrow peak that a coarse histogram of a sample of them may miss
# A broad peak that stands in for the background seems far more needed than it is. So after a fit that has strayed from
# its start, or whose misfit is uneasy, a peak counts as faint up to this many times the gain that may be hidden.
STAND_IN, _UNEASY = 30.0, 1.5


def hidden_gain(cost: Cost) -> float:
    """In χ²: the most that a model can have left out, if its misfit is no more than chance allows."""
    kind, size = cost.likelihood, cost.extent.size
    if kind.family is Family.EVENTS:
        return _REAL + 5 + _HIDDEN_SHARE * size
    return _REAL + (
        size if kind.scatter or kind.robust or cost.parameters.noise else (BAD_FIT + 2) * math.sqrt(2 * size)
    )


def _is_faint(bound: float, room: Any, variance: Any, is_unsettled: Any) -> Any:
    """``room`` is a witness's distance from 0, or from an upper limit at which the rest of the model is gone."""
    return room * room < bound * variance * (1 + STAND_IN * is_unsettled)


def _has_strayed(values: Any, start: Any, variance: Any, is_width: Any) -> Any:
    """By more than a factor of 3, and by more than 3 errors. A width that has shrunk is no cause for doubt."""
    is_far = ((values - start) ** 2 > 9 * variance) & ((3 * values - start) * (values - 3 * start) > 0)
    return is_far > (is_width & (abs(values) < abs(start)))


def _is_vague(values: Any, variance: Any, is_width: Any) -> Any:
    """A width that may as well be 0 may have collapsed there."""
    return is_width & (values * values < _VAGUE * variance)


def _are_widths(cost: Cost) -> list[bool]:
    return [name in cost.structure.peak_widths for name in cost.names]


@np.errstate(all="ignore")
def faint_rows(found: Solutions, given: Array, misfit: Array) -> Array:
    """Those with a feature that may be worth less than one that was missed."""
    faint, space, bound = np.zeros(len(found), dtype=bool), found.space, hidden_gain(found.cost)
    if witnesses := _witnesses(found):
        theta, variances = found.theta, np.einsum("rij,rij->ri", found.root, found.root)
        room = np.minimum(abs(theta[:, witnesses]), space.upper[witnesses] - theta[:, witnesses])
        if _is_faint(bound, room, variances[:, witnesses], True).any():
            strayed = _has_strayed(theta, space.to_solver(given), variances, _are_widths(found.cost))
            is_unsettled = (misfit > _UNEASY) | strayed.any(axis=1)
            faint = _is_faint(bound, room, variances[:, witnesses], is_unsettled[:, None]).any(axis=1)
        faint |= _is_vague(theta, variances, np.array(_are_widths(found.cost))).any(axis=1)
    return faint


def _witnesses(found: Solutions) -> list[int]:
    if not (known := found.cost.structure.witnesses):
        return []
    free = found.space.free_places
    return [k for k, movers in known if not set(movers).isdisjoint(free)]


def is_clear(found: Solutions, given: Array, start: Array, resampled: bool) -> bool:
    """Return whether every row fits well, with no faint peak, and with the signs of its ``start``, which is a theta."""
    misfit = np.zeros(len(found)) if resampled else found.misfit
    if len(misfit) > 1:
        has_changed_sign = (found.theta * start < 0).any()
        return bool((misfit < BAD_FIT).all() and not has_changed_sign and not faint_rows(found, given, misfit).any())
    # For one row, plain Python is quicker.
    [theta] = found.theta.tolist()
    first = start.tolist()
    score = misfit.item()
    if not score < BAD_FIT or min(map(mul, theta, first)) < 0:
        return False
    return not (_may_be_faint(found, theta, first, score) and faint_rows(found, given, misfit)[0])


def _may_be_faint(found: Solutions, theta: list[float], start: list[float], misfit: float) -> bool:
    """Return whether the only row may be among the ``faint_rows``."""
    cost = found.cost
    structure = cost.structure
    if not structure.witnesses:
        return False
    [root] = found.root.tolist()
    errors = list(starmap(math.hypot, root))
    variances = list(map(mul, errors, errors))
    are_widths = list(map(structure.peak_widths.__contains__, cost.names))
    if any(map(_is_vague, theta, variances, are_widths)):
        return True
    is_unsettled = misfit > _UNEASY or any(map(_has_strayed, theta, start, variances, are_widths))
    bound = hidden_gain(cost)
    for k, _ in structure.witnesses:
        room = min(abs(theta[k]), found.space.upper.item(k) - theta[k])
        if _is_faint(bound, room, variances[k], is_unsettled):
            return True
    return False


def doubtful_rows(found: Solutions, given: Array, misfit: Array) -> Array:
    """Nothing says how faint the peaks of a called function are; but beside its calls a scan of points costs little."""
    kind = found.cost.likelihood
    if not kind.compiled and kind.family is not Family.EVENTS:
        return found.usable
    return np.asarray(
        found.usable & (~found.sound | found.limited | ~(misfit < BAD_FIT) | faint_rows(found, given, misfit))
    )
