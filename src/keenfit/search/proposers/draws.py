"""These proposers draw starts at random, of the sizes that the model's graph and the data suggest."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from keenfit.costs.cost import Cost
from keenfit.engine.ir.graph import Array
from keenfit.models.features import places_of
from keenfit.search.drawing.candidates import MOST_AT_FIRST, Candidates, are_lost, first_draws, has_dimensions, tamed
from keenfit.search.landscape import Landscape
from keenfit.search.proposers.base import Errand, Proposal, Proposer, Standing, for_every_problem

# The first lap draws few starts, since most fits need no more. Later ones draw as many as this work allows.
_WORK_OF_A_LAP = 2e7  # operations, for one step of all its starts
_FEWEST = 60
_MOST_FOR_SQUARES = 2000
_MOST_FOR_A_LIKELIHOOD = 300  # whose screening is slower, and tells less
_WORK_OF_A_LAP_OF_CALLS = 1e9
_MOST_CALLED = 400
# One start in so many is followed downhill.
_ONE_IN_FOR_SQUARES = 40
_ONE_IN_FOR_A_LIKELIHOOD = 12
_FEWEST_FOLLOWED = 6
_FOLLOWED_IN_A_BATCH = 3
_ROWS_DRAWN_FOR = 8  # of a batch; all its rows share their starts
_PROBED = 20  # starts, which show whether the model exists at such values
_MOSTLY = 0.8
_MOST_GROUPS = 12  # that are drawn afresh in one lap
_FEWEST_FOR_A_GROUP = 12
_FEW_PARAMETERS = 5  # with fewer, each is also drawn afresh by itself


def spread_over(items: Array, count: int) -> Array:
    """Return up to so many of the items, evenly spaced among them."""
    if len(items) <= count:
        return items
    return np.asarray(items[np.linspace(0, len(items) - 1, count).astype(int)])


def _count(standing: Standing) -> int:
    """Return how many starts to draw in this lap."""
    land = standing.land
    kind = land.whole.likelihood
    if not kind.compiled:
        count = min(max(_WORK_OF_A_LAP_OF_CALLS / land.work, _FEWEST), _MOST_CALLED)
        return int(count) // min(len(standing.rows), _ROWS_DRAWN_FOR)
    most = _MOST_FOR_SQUARES if kind.is_squares else _MOST_FOR_A_LIKELIHOOD
    if not standing.errand.laps or len(standing.rows) > 1:
        most = MOST_AT_FIRST
    return int(min(max(_WORK_OF_A_LAP / land.work, _FEWEST), most))


def _shown(land: Landscape) -> Cost:
    """Return the cost that starts are drawn for. A sample hides how closely the points lie; a histogram does not."""
    return land.whole if land.gain > 1 else land.cost


def _candidates(standing: Standing) -> list[Candidates]:
    """Return what draws the starts, for a few of the problems' rows."""
    land = standing.land
    rows = spread_over(standing.rows, _ROWS_DRAWN_FOR).tolist()
    return [Candidates(_shown(land).rows(row), land.space, standing.errand.rng) for row in rows]


def _proposal(standing: Standing, values: Array) -> Proposal:
    """Return the proposal of these blind guesses to all the problems."""
    if len(standing.rows) > 1:
        return for_every_problem(standing, values, _FOLLOWED_IN_A_BATCH)
    one_in = _ONE_IN_FOR_SQUARES if standing.land.whole.likelihood.is_squares else _ONE_IN_FOR_A_LIKELIHOOD
    followed = max(len(values) // one_in, min(_FEWEST_FOLLOWED, len(values) // _FEWEST_FOLLOWED), 1)
    return for_every_problem(standing, values, followed, followed)


def drawn(standing: Standing, count: int, kept: Array) -> Proposal:
    """Return the proposal of so many starts from the model's graph, which keep the entries of ``kept`` that are set."""
    land = standing.land
    sources = _candidates(standing)
    values = np.vstack([source.draw(max(count // len(sources), 1), kept) for source in sources])
    probes = land.space.to_solver(values[:_PROBED])
    if are_lost(land.whole, land.values_at(probes, standing.rows[:1].repeat(len(probes)))).mean() > _MOSTLY:
        values = np.vstack([values, tamed(values, np.isnan(kept), standing.errand.rng)])
    return _proposal(standing, values)


def draws(standing: Standing) -> Iterator[Proposal]:
    """Yield starts that are drawn from what the arithmetic of the model says about each parameter."""
    yield drawn(standing, _count(standing), standing.errand.kept)


def dimensions(standing: Standing) -> Iterator[Proposal]:
    """Yield starts that are drawn from the dimension of each parameter in x and y. They are the quickest to make."""
    count = _count(standing)
    if not standing.errand.laps:
        count = min(count, first_draws(len(standing.land.curved)))
    sources = _candidates(standing)
    lots = [source.draw_by_dimensions(max(count // len(sources), 1), standing.errand.kept) for source in sources]
    yield _proposal(standing, np.concatenate(lots))


def redraws(standing: Standing) -> Iterator[Proposal]:
    """Yield the minimum of a single problem with one part of its model at a time drawn afresh."""
    land = standing.land
    if len(standing.rows) > 1:
        return
    [best] = standing.values
    rng = standing.errand.rng
    is_open = np.isnan(standing.errand.kept)
    candidates = Candidates(_shown(land).rows(int(standing.rows[0])), land.space, rng, around=best)
    groups = _groups(land, candidates, is_open)
    if len(groups) > _MOST_GROUPS:
        groups = [groups[k] for k in rng.permutation(len(groups))[:_MOST_GROUPS]]
    lots = []
    for group in groups:
        kept = best.copy()
        kept[[k for k in group if is_open[k]]] = np.nan
        lots.append(candidates.draw(max(_count(standing) // (2 * len(groups)), _FEWEST_FOR_A_GROUP), kept))
    if lots:
        yield _proposal(standing, np.vstack(lots))


def _groups(land: Landscape, candidates: Candidates, is_open: Array) -> list[frozenset[int]]:
    """Return the sets of parameters that it makes sense to draw afresh together."""
    curved = frozenset(np.flatnonzero(is_open).tolist()).difference(land.solvable)
    groups = candidates.groups()
    if land.called or len(curved) < _FEW_PARAMETERS:
        groups += [frozenset([k]) for k in sorted(curved)]
    # Moves keep the form of a pulse or a chirp, which may be wrong too. So all but its timing is a group.
    for placer in land.wave_placers:
        if placer.has_free_form:
            timing = {int(placer.places[k]) for wave in placer.waves for k in places_of(wave.phase.varies)}
            groups.append(frozenset(placer.places.tolist()) - timing)
    # Groups that differ only in linear parameters give the same draws, and the widest of them is kept.
    widest = {group & curved: group for group in sorted(groups, key=len) if group & curved}
    return list(widest.values())


def _has_a_model(land: Landscape, _: Errand) -> bool:
    return land.cost.has_a_model


def _has_dimensions(land: Landscape, _: Errand) -> bool:
    return has_dimensions(land.cost)


DIMENSIONS = Proposer("dimensions", dimensions, _has_dimensions, 0.3, needs_a_minimum=False, is_random=True)
DRAWS = Proposer("draws", draws, _has_a_model, 1.5, needs_a_minimum=False, is_random=True)
REDRAWS = Proposer("redraws", redraws, _has_a_model, 3.0, is_random=True)
