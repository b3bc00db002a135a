"""Better minima, from moving features to what the model has left out. All problems go together."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import numpy as np

from keenfit.engine.ir.graph import Array
from keenfit.search.doubts import STAND_IN, hidden_gain
from keenfit.search.features.placement import PeakPlacer
from keenfit.search.landscape import UNSOUND, Landscape
from keenfit.search.proposers.base import Need, Proposal, Standing
from keenfit.search.proposers.fringes import moved_fringes
from keenfit.search.proposers.guesses import guesses
from keenfit.search.proposers.peaks import broadest, has_bump, moved_peaks
from keenfit.search.proposers.waves import moved_waves
from keenfit.solve.minima import Minima

PROGRESS = 0.5  # in χ²: a gain that is worth another round
_SAME = 1e-3  # in χ²
_VAGUE, _HOP = 9.0, 2.5  # a parameter within three errors of 0 is moved by so many
_FIRST_STEPS, _MOST_STEPS = 15, 100


def best_for_each(problems: Array, values: Array, keep: int, same: Array) -> Array:
    """The places of the ``keep`` lowest finite values of each problem that differ by more than ``same``."""
    order = np.lexsort((values, problems))
    order = order[np.isfinite(values[order])]
    is_first = np.diff(problems[order], prepend=-1) > 0
    distinct = is_first | (np.diff(values[order], prepend=-np.inf) > same[order])
    order, is_first = order[distinct], is_first[distinct]
    count = np.arange(len(order))
    return np.asarray(order[count - np.maximum.accumulate(count * is_first) < keep])


@np.errstate(all="ignore")
def try_starts(landscape: Landscape, minima: Minima, rows: Array, offered: Iterable[Proposal]) -> Array:
    """Put a better minimum in the place of each problem's, if one of its starts leads there. Returns the gains."""
    gains, unit, starts, owners = np.zeros(len(rows)), landscape.unit(minima.reached), [], []
    for values, problems, keep in offered:
        # What cannot be afforded is left from the end, where the moves are less likely.
        usable = np.flatnonzero(np.isfinite(landscape.space.to_solver(values)).all(axis=1))[: landscape.affordable // 8]
        if usable.size:
            problems = problems[usable]
            theta, reached = landscape.screen(values[usable], rows[problems], amplitudes=True)
            # Peaks of one kind have changed places for nothing. Where all are as good as before, the fit is a saddle.
            idle = abs(reached - minima.reached[problems]) < 1e-3 * _SAME * unit[problems]
            chosen = best_for_each(problems, np.where(idle, np.inf, reached), keep, _SAME * unit[problems])
            starts.append(theta[chosen])
            owners.append(problems[chosen])
    if not sum(map(len, starts)):
        return gains
    problems = np.concatenate(owners)
    tries = landscape.descend(np.concatenate(starts), rows[problems], _FIRST_STEPS)
    unfinished = np.where(tries.exhausted, tries.reached, np.inf)
    if (again := best_for_each(problems, unfinished, 2, _SAME * unit[problems])).size and landscape.affordable:
        tries[again] = landscape.descend(tries.theta[again], rows[problems[again]], _MOST_STEPS)
    np.minimum.at(unit, problems, landscape.unit(tries.reached))
    scores = _scores(landscape, tries, unit[problems])
    best = best_for_each(problems, scores, 1, 0 * scores)
    gained = _scores(landscape, minima[problems[best]], unit[problems[best]]) - scores[best]
    best, gained = best[gained > _SAME / 10], gained[gained > _SAME / 10]
    minima[problems[best]], gains[problems[best]] = tries[best], gained
    return gains


def _scores(landscape: Landscape, minima: Minima, unit: Array) -> Array:
    """A run that has not ended may be running away, and in a likelihood collapsing."""
    return np.asarray(landscape.scores(minima, unit) + UNSOUND * ~minima.converged)


def moves_from(landscape: Landscape, minima: Minima, rows: Array, need: Array, seed: int = 0) -> Iterator[Proposal]:
    """Yield the starts in which a feature of each problem's minimum has been moved."""
    standing = Standing(
        landscape.space.to_user(minima.theta), rows, landscape.strengths(minima), need, landscape.space.user_limits()
    )
    rng = np.random.default_rng(seed)
    for placer in landscape.placers:
        yield from (
            moved_peaks(placer, standing, rng) if isinstance(placer, PeakPlacer) else moved_waves(placer, standing)
        )
    for term, places in landscape.called:
        yield from guesses(landscape, term, places, standing)
    for term, places in landscape.fringed:
        yield from moved_fringes(term, places, landscape.space.free, standing)


def leaves_a_bump(landscape: Landscape, theta: Array, rows: Array) -> Array:
    """With one peak there is nothing that a move has not tried."""
    placers = [one for one in landscape.placers if isinstance(one, PeakPlacer) and one.shape[0] > 1]
    values = landscape.space.to_user(theta)
    return np.asarray(
        np.any([np.zeros(len(rows), dtype=bool), *(has_bump(one, values, rows) for one in placers)], axis=0)
    )


def stand_ins(landscape: Landscape, minima: Minima) -> Array:
    """(problems, p): the amplitudes of each problem's broadest peak, if that may be standing in for a background."""
    space, chosen = landscape.space, np.zeros(minima.theta.shape, dtype=bool)
    may_go = space.free & (space.lower <= 0) & (space.upper >= 0)
    is_weak = landscape.strengths(minima) < STAND_IN * hidden_gain(landscape.cost)
    may_go = may_go & (is_weak | (space.upper < np.inf))  # of a fraction, it may be the rest that is weak
    for placer in landscape.placers:
        if isinstance(placer, PeakPlacer) and may_go[:, list(landscape.cost.structure.amplitudes)].any():
            chosen |= broadest(placer, space.to_user(minima.theta))
    return np.asarray(chosen & may_go)


def _from_background(landscape: Landscape, minima: Minima, rows: Array, need: Array) -> Iterator[Proposal]:
    """A broad peak may hide the very bump that it should be. That shows once the rest has been fitted without it."""
    space, absent = landscape.space, stand_ins(landscape, minima) & (need >= Need.USUAL)[:, None]
    if (some := np.flatnonzero(absent.any(axis=1))).size:
        held = space._replace(
            lower=np.where(absent[some], 0, space.lower), upper=np.where(absent[some], 0, space.upper)
        )
        bare = landscape.descend(minima.theta[some], rows[some], _FIRST_STEPS, held)
        for proposal in moves_from(landscape, bare, rows[some], np.full(len(some), Need.FINER)):
            yield proposal._replace(problems=some[proposal.problems])


def _hops(landscape: Landscape, minima: Minima, need: Array) -> Iterator[Proposal]:
    """Beside a minimum that leaves a width or the like vague, another may lie just over a low ridge."""
    vague = landscape.sizes
    problems, which = np.nonzero((landscape.strengths(minima)[:, vague] < _VAGUE) & (need >= Need.USUAL)[:, None])
    if problems.size:
        roots, places = minima.root[problems], np.array(vague)[which]
        own = roots[np.arange(len(roots)), places]
        steps = _HOP * (roots @ own[..., None])[..., 0] / np.linalg.norm(own, axis=1)[:, None]
        theta = np.vstack([minima.theta[problems] + side * steps for side in (1, -1)])
        lower = np.where(
            landscape.space.lower == 0, 0.2 * np.tile(minima.theta[problems], (2, 1)), landscape.space.lower
        )
        yield Proposal(landscape.space.to_user(np.clip(theta, lower, landscape.space.upper)), np.tile(problems, 2), 4)


def relocate(landscape: Landscape, minima: Minima, rows: Array, need: Any) -> Array:
    """Improves the ``minima`` in place, for as long as that gains. Returns what each has gained."""
    gains, active, need = np.zeros(len(rows)), np.flatnonzero(minima.started), np.broadcast_to(need, len(rows))
    for round_ in range(2 + 2 * sum(len(placer.amplitudes) for placer in landscape.placers)):
        if not (active.size and landscape.has_moves and landscape.affordable):
            break
        problems = (some := minima[active]), rows[active], need[active]
        offered = chain(
            moves_from(landscape, *problems, round_), _from_background(landscape, *problems) if not round_ else ()
        )
        gained = try_starts(landscape, some, rows[active], chain(offered, _hops(landscape, some, need[active])))
        minima[active] = some
        gains[active] += gained
        active = active[gained > PROGRESS]
    return gains
