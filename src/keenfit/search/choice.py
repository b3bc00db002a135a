"""Which of two minima stands. A start is knowledge, and may also be a rough guess."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from keenfit.costs import integrals
from keenfit.costs.cost import Cost
from keenfit.costs.goodness import DEVIATIONS_IN_A_MEDIAN, impossible
from keenfit.costs.search_data import for_comparing
from keenfit.engine.ir.graph import Array
from keenfit.minima.solution import BAD_FIT, OtherMinimum, Solution
from keenfit.search.features.placement import PeakPlacer, Placer, WavePlacer
from keenfit.search.features.residuals import leftover_of, pulls_in_order
from keenfit.search.landscape import Landscape
from keenfit.search.penalties import UNSOUND, penalties_of
from keenfit.solve.objective import ONLY_ROW

# In χ², what a rival must gain: on a fit that has kept its start, on one that has left it, and on one without.
DECISIVELY, CLEARLY, BARELY = 9.0, 1.0, 0.01
_LITTLE = 0.25  # of the misfit that two minima share, or of what a peak is worth
_VERY_LITTLE = 0.05  # of that peak, if the rival has no misfit
_REAL = 25.0  # in χ²: a peak that is surely there
_NEAR, _RESIZED = 1.5, 5.0  # a peak that stays within so many widths, and this factor of its width, is still the same
_OF_A_WIDTH = 4.0  # about what a peak is worth in χ², over the square of its width in errors
_BROADENED = 2.0  # a rival may broaden a peak by this factor and still mean the same one
_NEAR_A_STEP = 0.02  # of the data, for a peak without a width
_SAME_WAVE = 1.0  # cycles across the data
_STRUCTURE = 3.5  # standard deviations by which neighbouring residuals must agree to show a misfit


def _trusted_value(one: Solution) -> float:
    """Return a solution's minimum. One that is not sound may owe it to coarse integrals, so finer ones check it."""
    finer = None if one.sound or not one.started else integrals.stricter(one.cost)
    if finer is None:
        return one.fmin
    return float(np.maximum(one.fmin, finer.objective(one.space).values(one.theta[None], ONLY_ROW)[0]))


@np.errstate(all="ignore")
def _on_one_scale(solutions: Sequence[Solution]) -> Array:
    """Their minima in one unit of χ²; infinite for those that are no fit at all."""
    if not (started := [one for one in solutions if one.started]):
        return np.full(len(solutions), np.inf)
    values = np.array([_trusted_value(one) for one in solutions])
    if started[0].cost.likelihood.robust:  # each may have a scale of its own, in which it would seem as good as any
        common, thetas = min(started, key=lambda one: math.prod(_scales(one.cost))), [one.theta for one in solutions]
        cost = for_comparing(common.cost)
        values = cost.objective(common.space).values(np.array(thetas), ONLY_ROW.repeat(len(thetas)))
    values = values / min(one.unit for one in started)
    for k, one in enumerate(solutions):
        if not one.started or one.collapse or impossible(one.cost, one.values[None])[0]:
            values[k] = np.inf
        else:
            values[k] += sum(term.handicap(one.values[places]) for term, places in one.cost.searchable)
    return np.asarray(np.nan_to_num(values, nan=np.inf, posinf=np.inf))


@np.errstate(all="ignore")
def _penalties(solutions: Sequence[Solution], land: Landscape) -> Array:
    thetas, unsound = np.array([one.theta for one in solutions]), np.array([not one.sound for one in solutions])
    curvatures = np.array([2 / one.variances for one in solutions])
    return np.asarray(penalties_of(land, thetas, curvatures, unsound) + UNSOUND * unsound)


def best_among(solutions: Sequence[Solution], land: Landscape) -> Solution:
    return solutions[int(np.argmin(_on_one_scale(solutions) + _penalties(solutions, land))) if solutions[1:] else 0]


def _scales(cost: Cost) -> list[float]:
    return [term.robust_scale for term, _ in cost.searchable if term.robust_scale is not None]


def placed_by(placer: Placer, given: Array) -> Array:
    """The features of which the start says where they are."""
    unknown = sum(1 << k for k in np.flatnonzero(np.isnan(given[placer.places])).tolist())
    return np.array([not mask & unknown for mask in placer.movers])


@np.errstate(all="ignore")
def kept_by(placer: PeakPlacer | WavePlacer, values: Array, given: Array) -> Array:
    """(problems, parts): those that a fit has left where the start put them."""
    own, start = values[:, placer.places], np.where(np.isnan(given), values, given)[:, placer.places]
    if isinstance(placer, WavePlacer):
        before, after = np.split(placer.cycles(np.vstack([start, own])), 2)
        return np.asarray(placed_by(placer, given) & (abs(after - before) < _SAME_WAVE))
    positions = placer.measure(np.vstack([start, own]))
    (before, after), (width, now) = np.split(positions.places, 2), np.split(placer.widths(positions), 2)
    reach = _NEAR * np.maximum(width, np.minimum(now, 2 * width)) + _NEAR_A_STEP * placer.spans * (width == 0)
    is_alike = (now <= _RESIZED * width) & (width <= _RESIZED * now) & (now < placer.spans)
    kept = (abs(after - before) <= reach) & is_alike
    signs = np.stack([(start * own >= 0)[:, list(some)].all(axis=1) for some in placer.amplitudes], axis=1)
    return np.asarray(placed_by(placer, given) & kept.all(axis=2) & signs)


def kept_share(land: Landscape, values: Array, given: Array) -> Array:
    """Of the features that the start places, the share that each fit has left there; NaN if there are none."""
    if not (count := sum(int(placed_by(placer, given).sum()) for placer in land.placers)):
        return np.full(len(values), np.nan)
    return np.asarray(sum(kept_by(placer, values, given).sum(axis=1) for placer in land.placers) / count)


class Misfit(NamedTuple):
    """In χ²: the variance of the ``noise`` of a point, and what the model misses in ``structure`` over many."""

    noise: float = 1.0
    structure: float = 0.0


@np.errstate(all="ignore")
def misfit_of(one: Solution) -> Misfit:
    parts = [
        pulls_in_order(leftover_of(term, one.values[None, places], ONLY_ROW))[0] for term, places in one.cost.searchable
    ]
    if (pulls := np.concatenate([np.empty(0), *parts])).size < 3:
        return Misfit()
    noise, structure = (
        (DEVIATIONS_IN_A_MEDIAN * float(np.median(abs(np.diff(pulls))))) ** 2 / 2,
        float(pulls[1:] @ pulls[:-1]),
    )
    return Misfit(
        max(noise, 1.0) if one.misfit > BAD_FIT else 1.0,
        structure * (structure > _STRUCTURE * math.sqrt(len(pulls)) * float(np.mean(pulls**2))),
    )


@np.errstate(all="ignore")
def _part_in(placer: PeakPlacer | WavePlacer, k: int, first: Solution, rival: Solution) -> tuple[float, float]:
    """The size in χ² of part k of the first fit, and the share of it that the rival leaves in its residuals."""
    term, own = first.cost.searchable[placer.number][0], first.values[placer.places]
    without, axes = own.copy(), placer.axes if isinstance(placer, PeakPlacer) else (placer.axis,)
    without[list(placer.amplitudes[k])] = 0
    present, absent, other = (
        leftover_of(term, one[None], ONLY_ROW, axes) for one in (own, without, rival.values[placer.places])
    )
    part = np.nan_to_num(absent.deviation - present.deviation)
    weights = np.nan_to_num(part / (other.variance + other.counts * np.maximum(part, 0) / 2), posinf=0, neginf=0)
    weights = weights if other.whitening is None else part @ other.whitening.T @ other.whitening
    size = (weights * part).sum()
    return size, (weights * np.nan_to_num(other.deviation)).sum() / size


@np.errstate(all="ignore")
def _changes(placer: PeakPlacer | WavePlacer, first: Solution, rival: Solution) -> tuple[Array, float]:
    """The parts that the rival has moved, broadened or turned over; and the most by which it has narrowed one."""
    both = np.array([first.values, rival.values])
    if isinstance(placer, WavePlacer):
        return ~kept_by(placer, both[1:], first.values)[0], 1.0
    positions, own = placer.measure(both[:, placer.places]), both[:, placer.places]
    (here, there), (width, other) = positions.places, placer.widths(positions)
    stays = (abs(there - here) <= width + _NEAR_A_STEP * placer.spans * (width == 0)) & (other <= _BROADENED * width)
    signs = [(own[0] * own[1] >= 0)[list(some)].all() for some in placer.amplitudes]
    return ~(stays.all(axis=1) & signs), float(
        np.nanmax(np.where(other > 0, np.minimum(width, placer.spans) / other, 1), initial=1)
    )


def _objection(land: Landscape, first: Solution, rival: Solution, given: Array, gain: float, shared: Misfit) -> str:
    """Why a valid fit from the user's start does not give way to a rival that gains so much; nothing if it does."""
    if not rival.sound:
        return "it is no valid fit"
    is_unlike = shared.structure > 0 or _mixes_signs(rival) > _mixes_signs(first)
    has_a_peak, narrowing = not any(placed_by(placer, given).any() for placer in land.placers), 1.0
    for placer in land.placers:
        kept, (changed, narrowed) = kept_by(placer, first.values[None], given)[0], _changes(placer, first, rival)
        narrowing = max(narrowing, narrowed)
        for k in np.flatnonzero(kept).tolist():
            size, share = _part_in(placer, k, first, rival) if placer.amplitudes[k] else (math.inf, 0.0)
            for width in placer.places[list(placer.witnesses[k][len(placer.amplitudes[k]) :])]:
                size = min(size, _OF_A_WIDTH * first.theta[width] ** 2 / first.variances[width])
            if not size > _REAL * shared.noise:
                continue
            has_a_peak = True
            # The data still shows it; or others stand in for it, and gain little beside what it is worth.
            is_left = share > 0.5 and share**2 * size > _REAL * shared.noise
            if changed[k] and (is_left or gain < size * (_LITTLE if is_unlike else _VERY_LITTLE) < math.inf):
                return "it changes or abandons what your start describes, which the data does show"
    # A narrower peak has had so many more places in which to find a fluctuation.
    needed = (DECISIVELY if kept_share(land, first.values[None], given)[0] == 1 else CLEARLY) + 2 * math.log(narrowing)
    if gain < shared.noise * needed:
        return "that is too little to overrule your start"
    is_little = has_a_peak and gain < shared.noise * needed + _LITTLE * shared.structure
    return "that is little beside the misfit of both" if is_little else ""


def choose(first: Solution, rival: Solution | None, given: Array, land: Landscape) -> Solution:
    """``first`` is the fit from the user's start, or the best so far. The one that stands knows of the other."""
    if rival is None or not rival.started:
        return first
    (own, other), (own_penalty, penalty) = _on_one_scale([first, rival]), _penalties([first, rival], land)
    if not (first.sound and own < np.inf):
        is_better = other + penalty < own + own_penalty - CLEARLY * (not rival.sound)
        # A likelihood that has not converged may have no bound at all.
        runs_away = rival.sound and other < np.inf and not (first.converged or first.cost.likelihood.is_squares)
        return _in_place_of(first, rival, given, math.inf) if is_better or runs_away or not first.started else first
    gap, has_start = own - other, bool((first.space.free & ~np.isnan(given)).any())
    is_believed = (
        has_start and not first.abandoned and (gap > BARELY or kept_share(land, first.values[None], given)[0] == 1)
    )
    # An alias or a spike that the user has asked for is not suspect, and only a lower minimum is ever a rival to it.
    if not (gain := gap - penalty + (min(own_penalty, penalty) if is_believed else own_penalty)) > BARELY:
        return first
    shared, why = misfit_of(rival) if has_start or first.misfit > BAD_FIT else Misfit(), ""
    if not has_start:
        is_little = first.misfit > BAD_FIT and gain < shared.noise * DECISIVELY + _LITTLE * shared.structure
        is_unlike = _mixes_signs(rival) > _mixes_signs(first)
        why = "it gains little by bands of opposite signs" if is_little and is_unlike else ""
    elif not (rival.sound and (first.abandoned or (gain < CLEARLY and (first.limited | first.unbounded).any()))):
        why = _objection(land, first, rival, given, gain, shared)
    if not why:
        return _in_place_of(first, rival, given, gap)
    is_news = gain > CLEARLY * shared.noise and gap > max(first.rival.gap if first.rival else 0, BARELY)
    return replace(first, rival=OtherMinimum(rival.values, gap, why)) if is_news else first


def _mixes_signs(one: Solution) -> bool:
    amplitudes = one.theta[list(one.cost.structure.amplitudes)]
    return bool((amplitudes > 0).any() and (amplitudes < 0).any())


def _in_place_of(first: Solution, rival: Solution, given: Array, gap: float) -> Solution:
    if np.isnan(given).any():
        return rival
    values, before, _ = first.abandoned or OtherMinimum(first.values, 0.0)
    return replace(rival, abandoned=OtherMinimum(values, before + gap))
