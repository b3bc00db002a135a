"""A start is knowledge. These functions give the reasons for which a fit does not give way to a lower minimum."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from keenfit.costs.goodness import DEVIATIONS_IN_A_MEDIAN
from keenfit.costs.search_data import Leftover
from keenfit.engine.ir.graph import Array
from keenfit.minima.solution import BAD_FIT, Solution
from keenfit.models.features import overall_factors
from keenfit.search.features.placement import PeakPlacer, WavePlacer
from keenfit.search.features.residuals import leftover_of, pulls_in_order
from keenfit.search.features.staying import keep_their_signs, kept_by, kept_share, placed_by, room_of_steps
from keenfit.solve.objective import ONLY_ROW

AnyPlacer = PeakPlacer | WavePlacer

# A rival must gain so much in χ² on a fit that has kept its start, and on one that has left it.
DECISIVELY = 9.0
CLEARLY = 1.0
_LITTLE = 0.25  # of the misfit that two minima share, or of what a peak is worth
_VERY_LITTLE = 0.05  # of that peak, if the rival has no misfit
_REAL = 25.0  # in χ²: a peak that is surely there
_OF_A_WIDTH = 4.0  # about what a peak is worth in χ², over the square of its width in errors
_BROADENED = 2.0  # a rival may broaden a peak by this factor and still mean the same one
_MOSTLY = 0.5  # of a feature, which the rival leaves in its residuals
_STRUCTURE = 3.5  # standard deviations by which neighbouring residuals must agree to show a misfit
_FEWEST_PULLS = 3


class Misfit(NamedTuple):
    """These are in χ²: the variance of the ``noise`` of a point, and what the model misses in ``structure``."""

    noise: float = 1.0
    structure: float = 0.0


class _Worth(NamedTuple):
    """A feature of one fit has this ``size`` in χ², and a rival has this ``share`` of it left in its residuals."""

    size: float
    share: float


@np.errstate(all="ignore")
def misfit_of(one: Solution) -> Misfit:
    """Return what the residuals of a solution are made of."""
    leftovers = [leftover_of(view, one.values[None, places], ONLY_ROW) for view, places in one.cost.searchable]
    pulls = np.concatenate([np.empty(0), *(pulls_in_order(leftover)[0] for leftover in leftovers)])
    if pulls.size < _FEWEST_PULLS:
        return Misfit()
    noise = (DEVIATIONS_IN_A_MEDIAN * float(np.median(abs(np.diff(pulls))))) ** 2 / 2
    in_common = float(pulls[1:] @ pulls[:-1])
    is_significant = in_common > _STRUCTURE * math.sqrt(len(pulls)) * float(np.mean(pulls**2))
    return Misfit(max(noise, 1.0) if one.misfit > BAD_FIT else 1.0, in_common if is_significant else 0.0)


def _has_mixed_signs(one: Solution) -> bool:
    amplitudes = one.theta[list(one.cost.structure.amplitudes)]
    return bool((amplitudes > 0).any() and (amplitudes < 0).any())


def _brings_mixed_signs(first: Solution, rival: Solution) -> bool:
    """Return whether only the rival has both peaks and dips, with which a model can imitate nearly anything."""
    return _has_mixed_signs(rival) and not _has_mixed_signs(first)


def objection_without_a_start(first: Solution, rival: Solution, gain: float, shared: Misfit) -> str:
    """Return why the best fit so far does not give way to a rival that gains so much; or nothing, if it does."""
    is_little = first.misfit > BAD_FIT and gain < shared.noise * DECISIVELY + _LITTLE * shared.structure
    return "it gains little by bands of opposite signs" if is_little and _brings_mixed_signs(first, rival) else ""


@np.errstate(all="ignore")
def objection(
    placers: Sequence[AnyPlacer], first: Solution, rival: Solution, given: Array, gain: float, shared: Misfit
) -> str:
    """Return why a valid fit from the user's start does not give way to a rival that gains so much; or nothing.

    ``given`` is that start, and ``shared`` the misfit that even the rival has. Each placer knows some of the features.
    """
    if not rival.sound:
        return "it is no valid fit"
    is_dubious = shared.structure > 0 or _brings_mixed_signs(first, rival)
    least_real = _REAL * shared.noise
    # A start that places no feature is taken as a whole.
    start_is_borne_out = not any(placed_by(placer, given).any() for placer in placers)
    for placer in placers:
        is_changed = _changed_by(placer, first, rival)
        for k in np.flatnonzero(kept_by(placer, first.values[None], given)[0]).tolist():
            size, share = _worth_of(placer, k, first, rival)
            if not size > least_real:
                continue
            start_is_borne_out = True
            is_still_in_the_data = share > _MOSTLY and share**2 * size > least_real
            has_a_known_size = size < math.inf  # a feature without an amplitude has none
            is_replaced_for_little = has_a_known_size and gain < size * (_LITTLE if is_dubious else _VERY_LITTLE)
            if is_changed[k] and (is_still_in_the_data or is_replaced_for_little):
                return "it changes or abandons what your start describes, which the data does show"
    needed = DECISIVELY if kept_share(placers, first.values[None], given)[0] == 1 else CLEARLY
    # A narrower peak has had so many more places in which to find a fluctuation.
    needed += 2 * math.log(max((_narrowing(placer, first, rival) for placer in placers), default=1.0))
    if gain < shared.noise * needed:
        return "that is too little to overrule your start"
    if start_is_borne_out and gain < shared.noise * needed + _LITTLE * shared.structure:
        return "that is little beside the misfit of both"
    return ""


def _own_values(placer: AnyPlacer, first: Solution, rival: Solution) -> Array:
    return np.array([first.values[placer.places], rival.values[placer.places]])


def _changed_by(placer: AnyPlacer, first: Solution, rival: Solution) -> Array:
    """Return the mask of the features that the rival has moved, broadened or turned over."""
    if isinstance(placer, WavePlacer):
        return np.asarray(~kept_by(placer, rival.values[None], first.values)[0])
    both = _own_values(placer, first, rival)
    positions = placer.measure(both)
    place, rivals_place = positions.places
    width, rivals_width = placer.widths(positions)
    has_stayed = abs(rivals_place - place) <= width + room_of_steps(placer, width)
    is_the_same = (has_stayed & (rivals_width <= _BROADENED * width)).all(axis=1)
    return np.asarray(~(is_the_same & keep_their_signs(placer, both[:1], both[1:])[0]))


def _narrowing(placer: AnyPlacer, first: Solution, rival: Solution) -> float:
    """Return the greatest factor by which the rival has narrowed a peak, which is at least 1."""
    if isinstance(placer, WavePlacer):
        return 1.0
    width, rivals_width = placer.widths(placer.measure(_own_values(placer, first, rival)))
    return float(np.nanmax(np.where(rivals_width > 0, np.minimum(width, placer.spans) / rivals_width, 1), initial=1))


def _worth_of(placer: AnyPlacer, k: int, first: Solution, rival: Solution) -> _Worth:
    """Return what feature k of the first fit is worth: no more than its amplitude shows, or than its width does."""
    amplitudes = placer.amplitudes[k]
    size, share = _worth_of_amplitude(placer, k, first, rival) if amplitudes else _Worth(math.inf, 0.0)
    for width in placer.places[list(placer.witnesses[k][len(amplitudes) :])]:
        size = min(size, _OF_A_WIDTH * first.theta[width] ** 2 / first.variances[width])
    return _Worth(size, share)


def _worth_of_amplitude(placer: AnyPlacer, k: int, first: Solution, rival: Solution) -> _Worth:
    """Return the worth of the curve that feature k adds to the first fit."""
    view, _ = first.cost.searchable[placer.number]
    axes = placer.axes if isinstance(placer, PeakPlacer) else (placer.axis,)

    def leftover(own: Array) -> Leftover:
        return leftover_of(view, own[None], ONLY_ROW, axes)

    own, rivals = _own_values(placer, first, rival)
    without = own.copy()
    without[list(placer.amplitudes[k])] = 0
    curve = np.nan_to_num(leftover(without).deviation - leftover(own).deviation)
    if overall_factors(view.model.root).issuperset(placer.amplitudes[k]):
        curve -= np.median(curve)  # such an amplitude takes the baseline with it, which is no part of the feature
    left = leftover(rivals)
    if left.whitening is None:
        # The variance of counts grows with the feature, and is taken halfway.
        variance = left.variance + left.counts * np.maximum(curve, 0) / 2
        weighted = np.nan_to_num(curve / variance, posinf=0, neginf=0)
    else:
        weighted = curve @ left.whitening.T @ left.whitening
    size = (weighted * curve).sum()
    return _Worth(size, (weighted * np.nan_to_num(left.deviation)).sum() / size)
