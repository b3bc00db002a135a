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

# In χ², what a rival must gain: on a fit that has kept its start, on one that has left it, and on one without.
DECISIVELY, CLEARLY, BARELY = 9.0, 1.0, 0.01
_LITTLE = 0.25  # of the misfit that two minima share
_REAL = 25.0  # in χ²: a band that is surely there
_NEAR, _RESIZED = 1.5, 5.0  # a band that stays within so many widths, and this factor of its width, is still the same
_NEAR_A_STEP = 0.02  # of the data, for a band without a width
_SAME_WAVE = 1.0  # cycles across the data
_STRUCTURE = 3.5  # standard deviations by which neighbouring residuals must agree to show a misfit


@np.errstate(all="ignore")
def _on_one_scale(solutions: Sequence[Solution]) -> Array:
    """Their minima in one unit of χ²; infinite for those that are no fit at all."""
    if not (started := [one for one in solutions if one.started]):
        return np.full(len(solutions), np.inf)
    values = np.array([one.fmin for one in solutions])
    if started[0].cost.estimates_its_scale:  # each has a scale of its own, in which it would seem as good as any
        common, thetas = min(started, key=lambda one: math.prod(_scales(one.cost))), [one.theta for one in solutions]
        values = common.cost.objective(common.space).values(np.array(thetas), ONLY_ROW.repeat(len(thetas)))
    values = values / min(one.unit for one in started)
    for k, one in enumerate(solutions):
        if not one.started or one.collapse or _is_impossible(one):
            values[k] = np.inf
        else:
            values[k] += sum(term.handicap(one.values[places]) for term, places in one.cost.having(ModelTerm))
    return np.asarray(np.nan_to_num(values, nan=np.inf, posinf=np.inf))


@np.errstate(all="ignore")
def _penalties(solutions: Sequence[Solution], land: Landscape) -> Array:
    thetas, unsound = np.array([one.theta for one in solutions]), np.array([not one.sound for one in solutions])
    curvatures = np.array([2 / one.variances for one in solutions])
    return np.asarray(land.penalties(thetas, curvatures, unsound) + UNSOUND * unsound)


def best_among(solutions: Sequence[Solution], land: Landscape) -> Solution:
    return solutions[int(np.argmin(_on_one_scale(solutions) + _penalties(solutions, land))) if solutions[1:] else 0]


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
    (own, other), (own_penalty, penalty) = _on_one_scale([first, rival]), _penalties([first, rival], land)
    if not (first.sound and own < np.inf):
        is_better = other + penalty < own + own_penalty - CLEARLY * (not rival.sound)
        # A likelihood that has not converged may have no bound at all.
        runs_away = rival.sound and other < np.inf and not (first.converged or first.cost.likelihood.is_squares)
        return _in_place_of(first, rival, given, math.inf) if is_better or runs_away or not first.started else first
    gap, has_start = own - other, bool((first.space.free & ~np.isnan(given)).any())
    is_kept = has_start and not first.abandoned and kept_share(land, first.values[None], given)[0] == 1
    # An alias or a spike that the user has asked for is not suspect.
    if not (gain := gap - penalty + (min(own_penalty, penalty) if is_kept else own_penalty)) > BARELY:
        return first
    shared = misfit_of(rival) if has_start or first.misfit > BAD_FIT else Misfit()
    little = _LITTLE * shared.structure + shared.noise * (DECISIVELY if is_kept or not has_start else CLEARLY)
    if not has_start:
        gives_way = not (first.misfit > BAD_FIT and gain < little and _mixes_signs(rival) > _mixes_signs(first))
    elif first.abandoned or (gain < CLEARLY and (first.limited | first.unbounded).any()):
        gives_way = rival.sound
    else:
        gives_way = rival.sound and gain > little and not _leaves_picture(land, first, rival, given, gain, shared)
    if gives_way:
        return _in_place_of(first, rival, given, gap)
    is_news = gain > CLEARLY * shared.noise and gap > (first.rival.gap if first.rival else 0)
    return replace(first, rival=OtherMinimum(rival.values, gap)) if is_news else first


def _mixes_signs(one: Solution) -> bool:
    amplitudes = one.theta[list(one.cost.parameters.amplitudes)]
    return bool((amplitudes > 0).any() and (amplitudes < 0).any())


def _in_place_of(first: Solution, rival: Solution, given: Array, gap: float) -> Solution:
    if np.isnan(given).any():
        return rival
    values, before = first.abandoned or (first.values, 0.0)
    return replace(rival, abandoned=OtherMinimum(values, before + gap))
