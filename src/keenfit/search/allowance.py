"""A search from the user's start may do as much work as the fit has given cause for, and no more."""

from __future__ import annotations

import numpy as np

from keenfit.costs.search_data import Leftover
from keenfit.engine.ir.graph import Array
from keenfit.minima.solution import BAD_FIT
from keenfit.search.budget import CLOSE_LOOK, GLANCE, LOOK, MILLISECOND, THOROUGH
from keenfit.search.doubts import is_a_chi2, witnesses_of
from keenfit.search.evidence import Evidence
from keenfit.search.features.residuals import leftover_of, pulls_in_order, weights_of
from keenfit.search.landscape import Landscape
from keenfit.solve.minima import Minima

_LEAST_FOR_A_POINT = 0.3  # in χ²
_LEAST_LEFT = 25.0  # in χ²: so much may hide in the residuals of any fit
# A fit that leaves a small share of its data unexplained has seldom gone astray: no model describes real data exactly.
# So it gets only this power of that share of a thorough search, or of a close look if its misfit gives no cause. It
# gets more once the search has bettered its start.
_POWER = 2.5
_POWER_AFTER_A_GAIN = 1
_WORTH_A_LOOK = 0.05  # a share
_FOR_A_FEATURE = MILLISECOND  # is what it takes to work out its moves


def allowance(
    land: Landscape, minima: Minima, rows: Array, evidence: Evidence, is_suspect: Array, has_gained: bool
) -> float:
    """Return the operations that may be spent on these minima.

    Each gets a glance. One that is suspect, or leaves much unexplained, gets a look; and one that is not sound gets a
    thorough search.
    """
    shares = unexplained_shares(land, minima, rows)
    looks = float(np.where(is_suspect, 1, np.minimum(shares / _WORTH_A_LOOK, 1)).sum())
    causes = shares ** (_POWER_AFTER_A_GAIN if has_gained else _POWER)
    causes[~evidence.is_sound] = 1
    fits_well = (evidence.misfit < BAD_FIT) & evidence.is_sound
    if any(view.has_xerr for view, _ in land.whole.searchable):  # through their bars, a wrong curve fits well too
        fits_well[:] = False
    return (
        GLANCE.of(land.work, len(rows))
        + LOOK.of(land.work, looks)
        + _FOR_A_FEATURE * land.features * min(looks, 1)
        + CLOSE_LOOK.of(land.work) * float(causes[fits_well].sum())
        + THOROUGH.of(land.work) * float(causes[~fits_well].sum())
    )


@np.errstate(all="ignore")
def unexplained_shares(land: Landscape, minima: Minima, rows: Array) -> Array:
    """Return the share of all that stands out in the data which each minimum leaves in its residuals.

    It is 1 for a cost without a model, whose data shows nothing.
    """
    if not land.cost.has_a_model:
        return np.ones(len(rows))
    values = land.space.to_user(minima.theta)
    explained = np.zeros(len(rows))
    left = np.zeros(len(rows))
    for view, places in land.cost.searchable:
        if view.size:
            leftover = leftover_of(view, values[:, places], rows)
            explained += _explained_beside_a_constant(leftover)
            left += _left_beside_noise(leftover)
    in_chi2 = land.unit(minima.value) / land.gain if is_a_chi2(land.cost) else 1.0
    witnesses = witnesses_of(land.cost, land.space)
    if witnesses:  # a steep background explains much, and says nothing of whether the features are in their places
        explained = np.minimum(explained, land.strengths(minima)[:, witnesses].max(axis=1) * in_chi2)
    left = np.maximum(left, _LEAST_LEFT)
    whole = left + explained
    if is_a_chi2(land.cost):  # no minimum lies far below what chance leaves
        left = np.minimum(left, np.maximum(minima.value / land.gain - _LEAST_FOR_A_POINT * land.cost.extent.size, 0))
    shares = left / whole
    return np.where(shares < 1, shares, 1.0)


def _explained_beside_a_constant(leftover: Leftover) -> Array:
    """Return by how much in χ² the model fits better than a constant does."""
    weights = weights_of(leftover)
    readings = np.where(weights > 0, leftover.readings, 0)
    deviation = np.where(weights > 0, leftover.deviation, 0)
    level = (weights * readings).sum(axis=1, keepdims=True) / weights.sum(axis=1, keepdims=True)
    return np.asarray(np.maximum((weights * ((readings - level) ** 2 - deviation**2)).sum(axis=1), 0))


def _left_beside_noise(leftover: Leftover) -> Array:
    """Return how much of χ² is not noise: its excess over chance, or what neighbouring residuals have in common."""
    pulls = pulls_in_order(leftover)
    weights = weights_of(leftover)
    by_chance = np.where(weights > 0, leftover.variance * weights, 0).sum(axis=1)
    in_common = (pulls[:, 1:] * pulls[:, :-1]).sum(axis=1)
    return np.asarray(np.maximum((pulls * pulls).sum(axis=1) - by_chance, in_common))
