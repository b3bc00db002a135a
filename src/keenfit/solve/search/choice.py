"""Which of two minima stands. A start is knowledge, and may also be a rough guess."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from keenfit.costs.cost import Cost
from keenfit.costs.least_squares.term import SquaresTerm
from keenfit.costs.modelled import ModelTerm
from keenfit.costs.reports import Objects
from keenfit.costs.search_data import Leftover
from keenfit.engine.ir.graph import Array
from keenfit.objective.objective import ONLY_ROW
from keenfit.solve.search.landscape import UNSOUND, Landscape
from keenfit.solve.search.placement import BandPlacer, Placer, WavePlacer
from keenfit.solve.solution import BAD_FIT, OtherMinimum, Solution

# In χ², what a rival must gain: on a fit that is the user's picture, on another from a start, and on one without.
DECISIVELY, CLEARLY, BARELY = 9.0, 1.0, 0.01
_LITTLE = 0.25  # of the misfit that two minima share
_REAL = 25.0  # in χ²: a band that is surely there
_NEAR, _RESIZED = 1.5, 5.0  # a band that stays within so many widths, and this factor of its width, is still the same
_NEAR_A_STEP = 0.02  # of the data, for a band without a width
_SAME_WAVE = 1.0  # cycles across the data
_STRUCTURE = 3.5  # standard deviations by which neighbouring residuals must agree to show a misfit


@np.errstate(all="ignore")
def ranks(solutions: Sequence[Solution], land: Landscape) -> Array:
    """In one unit of χ², with the search's penalties, and infinite for those that are no fit at all."""
    if not (started := [one for one in solutions if one.started]):
        return np.full(len(solutions), np.inf)
    unit, values = min(one.unit for one in started), np.array([one.fmin for one in solutions])
    thetas = np.array([one.theta for one in solutions])
    if started[0].cost.estimates_its_scale:  # each has a scale of its own, in which it would seem as good as any
        common = min(started, key=lambda one: math.prod(_scales(one.cost)))
        values = common.cost.objective(common.space).values(thetas, ONLY_ROW.repeat(len(thetas)))
    curvatures, unsound = (
        np.array([2 / one.variances for one in solutions]),
        np.array([not one.sound for one in solutions]),
    )
    scores = values / unit + land.penalties(thetas, curvatures, unsound)
    for k, one in enumerate(solutions):
        if not one.started or one.collapse or _is_impossible(one):
            scores[k] = np.inf
        else:
            scores[k] += UNSOUND * (not one.sound)
            scores[k] += sum(term.handicap(one.values[places]) for term, places in one.cost.having(ModelTerm))
    return np.asarray(np.nan_to_num(scores, nan=np.inf, posinf=np.inf))


def _scales(cost: Cost) -> list[float]:
    return [term.scale for term, _ in cost.having(SquaresTerm) if term.scatter and term.is_robust]


def _is_impossible(one: Solution) -> bool:
    return any(term.impossible(one.values[None, places])[0] for term, places in one.cost.having(Objects))


def placed_by(placer: Placer, given: Array) -> Array:
    """The bands or waves of which the start says where they are."""
    unknown = sum(1 << k for k in np.flatnonzero(np.isnan(given[placer.places])).tolist())
    return np.array([not mask & unknown for mask in placer.movers])


@np.errstate(all="ignore")
def kept_by(placer: BandPlacer | WavePlacer, values: Array, given: Array, any_width: Any = False) -> Array:
    """(problems, parts): those that a fit has left where the start put them."""
    own, start = values[:, placer.places], np.where(np.isnan(given), values, given)[:, placer.places]
    if isinstance(placer, WavePlacer):
        before, after = np.split(placer.cycles(np.vstack([start, own])), 2)
        return np.asarray(placed_by(placer, given) & (abs(after - before) < _SAME_WAVE))
    positions = placer.measure(np.vstack([start, own]))
    (before, after), (width, now) = np.split(positions.places, 2), np.split(placer.widths(positions), 2)
    reach = _NEAR * np.maximum(width, np.minimum(now, 2 * width)) + _NEAR_A_STEP * placer.spans * (width == 0)
    is_alike = (now <= _RESIZED * width) & (width <= _RESIZED * now) & (now < placer.spans)
    kept = (abs(after - before) <= reach) & (is_alike | np.reshape(any_width, (-1, 1, 1)))
    signs = np.stack([(start * own >= 0)[:, list(some)].all(axis=1) for some in placer.amplitudes], axis=1)
    return np.asarray(placed_by(placer, given) & kept.all(axis=2) & signs)


def kept_share(land: Landscape, values: Array, given: Array) -> Array:
    """Of the bands and waves that the start places, the share that each fit has left there; NaN if there are none."""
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
        _pulls_in_order(_leftover(term, (0,), one.values[places]))[0] for term, places in one.cost.having(ModelTerm)
    ]
    if (pulls := np.concatenate([np.empty(0), *parts])).size < 3:
        return Misfit()
    noise, structure = float(np.mean(np.diff(pulls) ** 2)) / 2, float(pulls[1:] @ pulls[:-1])
    return Misfit(
        max(noise, 1.0) if one.misfit > BAD_FIT else 1.0,
        structure * (structure > _STRUCTURE * math.sqrt(len(pulls)) * float(np.mean(pulls**2))),
    )


def _leftover(term: ModelTerm, axes: tuple[int, ...], values: Array) -> Leftover:
    axes = axes if all(term.prediction.intervals[k] for k in axes) else (min(term.prediction.lowering.fitted),)
    return term.leftovers(axes)(np.ascontiguousarray(values[None]), ONLY_ROW)


def _pulls_in_order(leftover: Leftover) -> Array:
    pulls = np.nan_to_num(leftover.deviation / np.sqrt(leftover.variance + leftover.counts), posinf=0, neginf=0)
    order = np.argsort(leftover.coordinates[0], kind="stable")
    return np.take_along_axis(pulls, np.broadcast_to(order, pulls.shape), 1)


@np.errstate(all="ignore")
def explained_and_left(placer: BandPlacer | WavePlacer, values: Array, rows: Array) -> tuple[Array, Array]:
    """In χ², for each problem: what the bands and waves of a term explain beside a constant, and the misfit."""
    own = np.ascontiguousarray(values[:, placer.places])
    bare = own * ~np.isin(np.arange(own.shape[1]), placer.term.movables.amplitudes)
    now, without = placer.leftovers(own, rows), placer.leftovers(bare, rows)
    weights, pulls = 1 / (now.variance + now.counts), _pulls_in_order(now)
    # Where a density has no value without them, they are all that there is.
    parts = np.where(np.isfinite(without.deviation), without.deviation - now.deviation, now.variance * now.counts)
    parts = parts - (np.nansum(weights * parts, axis=1) / np.nansum(weights, axis=1))[:, None]
    if placer.term.likelihood.scatter:
        left = abs((pulls[:, 1:] * pulls[:, :-1]).sum(axis=1))
    else:
        left = np.nansum(pulls**2 - now.variance * weights, axis=1)
    return np.nansum(weights * parts**2, axis=1), left


@np.errstate(all="ignore")
def _part_in(placer: BandPlacer | WavePlacer, k: int, first: Solution, rival: Solution) -> tuple[float, float]:
    """The size in χ² of part k of the first fit, and the share of it that the rival leaves in its residuals."""
    term, own = first.cost.having(ModelTerm)[placer.number][0], first.values[placer.places]
    without, axes = own.copy(), placer.axes if isinstance(placer, BandPlacer) else (placer.axis,)
    without[list(placer.amplitudes[k])] = 0
    present, absent, other = (_leftover(term, axes, one) for one in (own, without, rival.values[placer.places]))
    part = np.nan_to_num(absent.deviation - present.deviation)
    weights = np.nan_to_num(part / (other.variance + other.counts * np.maximum(part, 0) / 2), posinf=0, neginf=0)
    size = (weights * part).sum()
    return size, (weights * np.nan_to_num(other.deviation)).sum() / size


@np.errstate(all="ignore")
def _leaves_picture(
    land: Landscape, first: Solution, rival: Solution, given: Array, gain: float, shared: Misfit
) -> bool:
    """Whether the rival takes away a band or wave that the user has placed, and that is surely there.

    It is if the data still shows it; or, where other bands stand in for it, if the rival has turned one of them over or
    has a misfit too, and gains little beside that band.
    """
    is_unlike = shared.structure > 0 or _mixes_signs(rival) > _mixes_signs(first)
    for placer in land.placers:
        here, there = kept_by(placer, np.array([first.values, rival.values]), given, any_width=np.array([False, True]))
        for k in (k for k in np.flatnonzero(here & ~there).tolist() if placer.amplitudes[k]):
            size, share = _part_in(placer, k, first, rival)
            if share > 0.5 and share**2 * size > _REAL * shared.noise:
                return True
            if is_unlike and size > max(_REAL * shared.noise, gain / _LITTLE):
                return True
    return False


def choose(first: Solution, rival: Solution | None, given: Array, land: Landscape) -> Solution:
    """``first`` is the fit from the user's start, or the best so far. The one that stands knows of the other."""
    if rival is None or not rival.started:
        return first
    own, other = ranks([first, rival], land)
    is_valid, has_start = first.sound and own < np.inf, bool((first.space.free & ~np.isnan(given)).any())
    if not is_valid:
        is_better = other < own - CLEARLY * (not rival.sound)
        # A likelihood that has not converged may have no bound at all.
        runs_away = rival.sound and other < np.inf and not (first.converged or first.cost.likelihood.is_squares)
        return _in_place_of(first, rival, given, math.inf) if is_better or runs_away or not first.started else first
    if not (gain := own - other) > BARELY:
        return first
    if first.abandoned or not (has_start or _mixes_signs(rival) > _mixes_signs(first)):
        return _in_place_of(first, rival, given, gain) if rival.sound or not has_start else first
    shared = misfit_of(rival)
    if not has_start and not (first.misfit > BAD_FIT and gain < DECISIVELY * shared.noise + _LITTLE * shared.structure):
        return rival
    if gain < CLEARLY * shared.noise:
        return (
            _in_place_of(first, rival, given, gain)
            if rival.sound and (first.limited | first.unbounded).any()
            else first
        )
    needed = (
        shared.noise * (DECISIVELY if kept_share(land, first.values[None], given)[0] == 1 else CLEARLY)
        + _LITTLE * shared.structure
    )
    if has_start and rival.sound and gain > needed and not _leaves_picture(land, first, rival, given, gain, shared):
        return _in_place_of(first, rival, given, gain)
    known = OtherMinimum(rival.values, gain + UNSOUND * (not rival.sound))
    return replace(first, rival=first.rival if first.rival and first.rival.gap > known.gap else known)


def _mixes_signs(one: Solution) -> bool:
    amplitudes = one.theta[list(one.cost.parameters.amplitudes)]
    return bool((amplitudes > 0).any() and (amplitudes < 0).any())


def _in_place_of(first: Solution, rival: Solution, given: Array, gain: float) -> Solution:
    if first.abandoned:
        return replace(rival, abandoned=first.abandoned._replace(gap=first.abandoned.gap + gain))
    return rival if np.isnan(given).any() else replace(rival, abandoned=OtherMinimum(first.values, gain))
