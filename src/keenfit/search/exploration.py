"""The search for the best minimum of one problem: many candidates as one batch; then its features are moved to
what it has left out, and one part of it at a time is drawn afresh."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Self

import numpy as np

from keenfit.costs import goodness, integrals
from keenfit.costs.cost import Cost
from keenfit.costs.search_data import simplified
from keenfit.costs.term import Term
from keenfit.engine.ir.graph import Array
from keenfit.engine.runtime.caches import lazy
from keenfit.engine.runtime.progress import progress
from keenfit.minima.descent import descend
from keenfit.minima.solution import BAD_FIT, Solution
from keenfit.models.features import places_of
from keenfit.search.choice import best_among
from keenfit.search.drawing.candidates import Candidates, are_lost, fixed_values, hints_of, tamed
from keenfit.search.features.placement import WavePlacer
from keenfit.search.landscape import BRIEF, SUSPECT, THOROUGH, Budget, Effort, Landscape
from keenfit.search.naming.labels import relabelled
from keenfit.search.proposers.base import Need
from keenfit.search.relocation import PROGRESS, leaves_a_bump, relocate, stand_ins
from keenfit.solve.minima import Minima
from keenfit.solve.objective import ONLY_ROW
from keenfit.solve.space import ParameterSpace

SAMPLE, ALL = 1 << 11, 1 << 60  # points: enough to compare starts or to show a symmetry; and to show any peak
_WORK_OF_A_ROUND = 2e7  # operations, for one step of all its candidates
_FIRST_ROUND = 160  # candidates; most fits need no more
_FEWEST, _MOST, _MOST_FOR_A_LIKELIHOOD, _MOST_CALLED = 60, 2000, 300, 400
_MOST_GROUPS = 12
_STEPS_ON_ALL = 8
_WITHOUT_ERRORS = 1.5  # standard deviations, which are added to a misfit that ignores the errors given
_KEPT = 4  # minima
_SAME = 1e-3  # in χ²


def landscape_of(cost: Cost, space: ParameterSpace, size: int, budget: Budget) -> Landscape:
    """Of a simpler cost with about so many points in each row."""

    def example() -> Array:
        return np.asarray(Candidates(cost.rows(0), space, np.random.default_rng(0)).draw(1, fixed_values(space))[0])

    simple = simplified(integrals.for_search(cost, example), size)
    # A sample stands for all the points, so its value is scaled up. A histogram of events has lost none of them.
    ratios = [
        a.extent.size / max(b.extent.size, 1)
        for a, b in zip(cost.terms, simple.terms, strict=True)
        if a.likelihood.family is b.likelihood.family
    ]
    if noise := [k for k in space.free_places if cost.names[k] in cost.parameters.noise]:
        # The simpler cost has errors of its own, so these wait for the last descent.
        guesses = np.array([cost.parameters.hints.get(name, 1.0) for name in cost.names])
        space = space.holding(noise, np.clip(guesses, space.lower, space.upper))
    return Landscape(simple, space, budget, max([*ratios, 1.0]))


class Search:
    def __init__(self, cost: Cost, space: ParameterSpace, budget: Budget) -> None:
        self.land = land = landscape_of(cost, space, SAMPLE, budget)
        self.whole, self.space, self.rng = cost, land.space, np.random.default_rng(0)
        kind, self.fixed = cost.likelihood, fixed_values(land.space)
        if kind.compiled:
            count = np.clip(_WORK_OF_A_ROUND / land.work, _FEWEST, _MOST if kind.is_squares else _MOST_FOR_A_LIKELIHOOD)
        else:
            count = np.clip(_WORK_OF_A_ROUND / 160 / (land.cost.extent.size + 50), _FEWEST, _MOST_CALLED)
        self.count, self.found, self.agreeing = int(count), Minima.blank(0, len(self.fixed)), 0

    @lazy
    def candidates(self) -> Candidates:
        return Candidates(self._looked_at, self.space, self.rng)

    @property
    def _looked_at(self) -> Cost:
        """A sample of points would hide how closely they lie; a histogram hides nothing."""
        return self.whole if self.land.gain > 1 else self.land.cost

    def _ranked(self, minima: Minima, count: int) -> Minima:
        """The best that differ. Runs that have not ended get only some of the places: they may be collapsing."""
        scores = self.land.scores(minima, self.land.unit(np.full(len(minima.value), minima.reached.min())))
        chosen: list[int] = []
        for ended in (True, False):
            order = _sorted_where(scores, minima.converged == ended)
            chosen += order[np.diff(scores[order], prepend=-np.inf) > _SAME][:count].tolist()
        key = scores[chosen] + np.where(minima.converged[chosen] | self.whole.likelihood.is_squares, 0, np.inf)
        return minima[[chosen[k] for k in np.argsort(key, kind="stable")]]

    def explore(self, values: Array, open_: Array, seeds: Sequence[Array] = ()) -> None:
        """Descend from the most promising of these candidates, and from all the seeds."""
        land, kind = self.land, self.whole.likelihood
        values = values[: max(land.affordable // 8, 0 if len(self.found.value) or seeds else _FEWEST)]
        theta, reached = land.screen(values, ONLY_ROW.repeat(len(values)))
        if (lost := are_lost(self.whole, reached)).sum() > 0.8 * len(values):
            theta[lost], reached[lost] = land.screen(tamed(values[lost], open_, self.rng), ONLY_ROW.repeat(lost.sum()))
        order, share = (
            _sorted_where(reached, np.isfinite(reached)),
            max(len(values) // (40 if kind.is_squares else 12), 6),
        )
        # The best candidates crowd into the same valley, so some from further down go along.
        order = np.concatenate([order[:share], order[share : len(order) // 2][:: max(1, len(order) // share)]])
        starts = np.vstack([*(self.space.to_solver(seed) for seed in seeds), theta[order]])
        stages = ((30, 6), (300 if kind.is_squares else 60, _KEPT)) if kind.compiled else ((15, 2), (40, _KEPT))
        reached = np.empty(0)
        for most, keep in stages:
            if (
                not len(starts)
                or not (minima := land.descend(starts, ONLY_ROW.repeat(len(starts)), most)).started.any()
            ):
                return
            reached = reached if reached.size else minima.reached[minima.converged]
            minima = self._ranked(minima, keep)
            starts = minima.theta
            if minima.converged.all():
                break
        self._add(minima)
        best = self.found.value[:1]
        self.agreeing = int((abs(reached - best) < _SAME * land.unit(best)).sum())

    def _add(self, minima: Minima) -> None:
        self.found = self._ranked(Minima.joined([self.found, minima]), _KEPT)

    def relocate(self, count: int = 1) -> Self:
        if self.land.has_moves and len((best := self.found[list(range(min(count, len(self.found.value))))]).value):
            need = Need.USUAL if self.fits_well() else Need.GREAT
            if relocate(self.land, best, ONLY_ROW.repeat(len(best.value)), need).any():
                self._add(best)
        return self

    @lazy
    def background(self) -> Minima:
        """Fits without any feature, if there are such: starts that owe nothing to a lucky draw."""
        land, bare = self.land, self.fixed.copy()
        bare[[k for k in self.whole.structure.amplitudes if self.space.lower[k] <= 0 <= self.space.upper[k]]] = 0
        if not (land.placers and (absent := np.flatnonzero((bare == 0) & self.space.free)).size):
            return self.found[:0]
        land = Landscape(land.cost, self.space.holding(absent, np.nan_to_num(bare)), land.budget, land.gain)
        theta, reached = land.screen(self.candidates.draw(_FEWEST, bare), ONLY_ROW.repeat(_FEWEST))
        minima = land.descend(theta[np.argsort(reached, kind="stable")[:_KEPT]], ONLY_ROW.repeat(_KEPT), 20)
        return minima[_sorted_where(minima.reached, minima.started)]

    def build(self, which: slice) -> None:
        """The fits of the background differ in what was drawn for the shapes of the absent peaks."""
        best = self.background[which].copy()
        if relocate(self.land, best, ONLY_ROW.repeat(len(best.value)), Need.GREAT).any():
            self._add(best)

    def is_in_doubt(self) -> bool:
        """Whether the best so far has a peak that may be noise, or may be standing in for the background."""
        best, witnesses = self.found[:1], [k for k, _ in self.whole.structure.witnesses]
        return bool((self.land.strengths(best)[:, witnesses] < SUSPECT).any() or stand_ins(self.land, best).any())

    def mutations(self, given: Array) -> Array:
        best, open_ = self.space.to_user(self.found.theta[0]), np.isnan(given)
        nonlinear = set(np.flatnonzero(open_).tolist()) - set(self.land.solvable)
        groups = self.candidates.groups()
        if not self.whole.likelihood.compiled or len(nonlinear) < 5:
            groups += [frozenset([k]) for k in sorted(nonlinear)]
        for placer in (one for one in self.land.placers if isinstance(one, WavePlacer) and one.has_free_form):
            timing = {int(placer.places[k]) for wave in placer.waves for k in places_of(wave.phase.varies)}
            groups.append(frozenset(placer.places.tolist()) - timing)
        # Groups that differ only in linear parameters are the same draw, and the widest of them is kept.
        chosen = list(
            {frozenset(group & nonlinear): group for group in sorted(groups, key=len) if group & nonlinear}.values()
        )
        if len(chosen) > _MOST_GROUPS:
            chosen = [chosen[k] for k in self.rng.permutation(len(chosen))[:_MOST_GROUPS]]
        batches, near = [np.empty((0, len(best)))], Candidates(self._looked_at, self.space, self.rng, best)
        for group in chosen:
            kept = best.copy()
            kept[[k for k in group if open_[k]]] = np.nan
            batches.append(near.draw(max(self.count // (2 * len(chosen)), 12), kept))
        return np.vstack(batches)

    def best_value(self) -> float:
        return float(self.found.value[0]) if len(self.found.value) else math.inf

    def misfit(self) -> float:
        """Errors that are merely understated are no reason to go on."""
        best, cost = self.found[:1], self.land.cost
        values = self.space.to_user(best.theta)
        misfit = float(goodness.misfit(cost, values, best.value / self.land.gain, len(self.space.free_places))[0])
        term = cost.terms[0].searchable if misfit > BAD_FIT and len(cost.terms) == 1 else None
        of_any_scale = None if term is None else term.misfit_of_any_scale(values)
        return misfit if of_any_scale is None else min(misfit, float(of_any_scale[0]) + _WITHOUT_ERRORS)

    def fits_well(self) -> bool:
        best = self.found[:1]
        return (
            bool(len(best.value) and best.converged[0] and best.conditioning[0] > 1e-14 and self.misfit() < BAD_FIT)
            and not leaves_a_bump(self.land, best.theta, ONLY_ROW)[0]
        )

    def open(self, given: Array, seeds: Sequence[Array]) -> None:
        kind = self.whole.likelihood
        count = min(self.count, _FIRST_ROUND) if kind.compiled else self.count
        self.explore(self.candidates.draw(count, given), np.isnan(given), seeds)
        if self.land.is_complex:
            self.explore_by_dimensions(count, given)

    def explore_by_dimensions(self, count: int, given: Array) -> None:
        if len(values := self.candidates.draw_by_dimensions(count, given)):
            self.explore(values, np.isnan(given))

    def go_on(self, given: Array, rounds: int) -> Minima:
        """The user's starts are kept while that gives a good fit, since they may say which peak is which."""
        kind, land, idle = self.whole.likelihood, self.land, 0
        if rounds and land.placers and land.affordable and (not self.fits_well() or self.is_in_doubt()):
            self.build(slice(1))
        # Moves keep the form of a pulse or a chirp, which may be wrong too; and errors in x let many waves fit well.
        has_xerr = any(term.has_xerr for term, _ in self.whole.searchable)
        is_plain = not any(isinstance(one, WavePlacer) and (one.has_free_form or has_xerr) for one in land.placers)
        for round_ in range(rounds):
            is_confirmed = idle or (not round_ and kind.compiled and is_plain and (self.agreeing > 1 or land.placers))
            if not land.affordable or idle >= (3 if kind.compiled else 2) or (is_confirmed and self.fits_well()):
                break
            before = self.best_value()
            if before < math.inf:
                self.explore(self.mutations(given), np.isnan(given))
            if idle or not round_ or before == math.inf:
                self.explore(self.candidates.draw(self.count, given), np.isnan(given))
                self.explore_by_dimensions(self.count, given)
            if not round_:
                self.build(slice(1, None))
            self.relocate(1 + 2 * bool(idle))
            best = self.best_value()
            idle = 0 if best < math.inf and before - best > PROGRESS * land.unit(np.array(best)) else idle + 1
            given = self.fixed if idle or round_ > 2 else given
        # A gain in one part may make up for too much loss in another, and fit nearly as well as the true losses.
        values = self.space.to_user(self.found.theta[:1])
        if rounds and (values < 0).any() and len(self.candidates.draw_by_dimensions(1, self.fixed)):
            self._add(land.descend(self.space.to_solver(np.where(self.space.free, abs(values), values)), ONLY_ROW, 100))
        return self.found


def _sorted_where(scores: Array, wanted: Array) -> Array:
    order = np.argsort(scores, kind="stable")
    return np.asarray(order[(wanted & np.isfinite(scores))[order]])


@np.errstate(all="ignore")
def search_minimum(
    cost: Cost,
    space: ParameterSpace,
    given: Array,
    seeds: Sequence[Array] = (),
    effort: Effort = THOROUGH,
    narrower: Sequence[ParameterSpace] = (),
) -> Solution | None:
    """With ``narrower`` spaces, it is the minimum that lies downhill from the best in the most promising of them."""
    with progress("Search", 100) as advance:
        budget = Budget(advance)
        searches = [Search(cost, one, budget) for one in narrower or [space]]
        budget.grant(effort.of(searches[0].land.work))
        if effort is BRIEF and searches[0].land.affordable < 8 * _FEWEST:
            return None
        if len(cost.data_terms) > 1 and effort is not BRIEF:
            seeds = [*seeds, *_from_parts(cost, searches[0].space if len(searches) == 1 else space, given)]
        kept = given if np.isnan(given).any() else searches[0].fixed
        for search in searches:
            search.open(kept, seeds)
        for search in sorted(searches, key=Search.best_value):
            if search.relocate().fits_well():
                break
        search = min(searches, key=Search.best_value)
        rounds = 0 if effort is BRIEF else 4 + 2 * len(given) if cost.likelihood.compiled else 6
        if not len((found := search.go_on(kept, rounds)).value):
            return None
        land = search.land
        is_near = found.value < found.value[0] + 2 * SUSPECT * land.unit(found.value[0])
        is_plain = land.cost is cost and found.converged[0] and found.conditioning[0] > 1e-12
        if effort is BRIEF and not is_plain and not found.converged[0]:
            return None
        starts = found.theta[is_near][: 1 if is_plain else _KEPT]
        if land.has_moves and land.cost.extent.size < cost.extent.size:
            land = landscape_of(cost, search.space, ALL, budget)
        if land.cost.extent.size > search.land.cost.extent.size:  # a peak may be too narrow or weak for the sample
            budget.grant(effort.of(land.work, steps=0.25))
            starts = _on_all_data(search, land, starts)
        starts = relabelled(search.land, starts, ONLY_ROW.repeat(len(starts)), given)
        solutions = [_finished(cost, space, land, start) for start in starts]
        # A run that has not ended is ranked last, since it may be collapsing. It may as well be stuck at an edge.
        lowest = int(np.argmin(found.reached))
        if not found.converged[lowest] and not any(solution.sound for solution in solutions):
            at_an_edge = _finished(cost, space, land, found.theta[lowest])
            if at_an_edge.sound:
                solutions.append(at_an_edge)
    return best_among(solutions, land)


def _finished(cost: Cost, space: ParameterSpace, land: Landscape, start: Array) -> Solution:
    """The simpler cost's minimum may lie just where the true one has no value, as with a chance below 0."""
    if (solution := descend(cost, space, space.to_user(start))).started:
        return solution
    [root], rng = land.descend(start[None], ONLY_ROW, 1).root, np.random.default_rng(0)
    steps = np.geomspace(1, 10, _FEWEST)[:, None] * rng.standard_normal((_FEWEST, len(start))) @ root.T
    points = np.clip(start + steps, space.lower, space.upper)
    values = cost.objective(space).values(points, ONLY_ROW.repeat(_FEWEST))
    order = _sorted_where(values, np.isfinite(values))
    return descend(cost, space, space.to_user(points[order[0]])) if order.size else solution


def _on_all_data(search: Search, land: Landscape, starts: Array) -> Array:
    """The starts, with the first one's features moved to what the whole data shows."""
    fits_well = search.fits_well()
    best = land.descend(starts[:1], ONLY_ROW, _STEPS_ON_ALL)
    if search.is_in_doubt() or not fits_well:
        absent = list(land.cost.structure.amplitudes)
        theta = search.background.theta[:1]
        bare = land.descend(theta, ONLY_ROW[: len(theta)], _STEPS_ON_ALL, land.space.holding(absent, theta))
        best = Minima.joined([best, bare])
    need = Need.FINER if search.misfit() < BAD_FIT else Need.GREAT
    relocate(land, best, ONLY_ROW.repeat(len(best.value)), need)
    k = int(np.nanargmin(land.scores(best, land.unit(best.reached.min().repeat(len(best.value))))))
    return np.vstack([best.theta[k], starts[1 : 1 if best.converged[k] else None]])


def _from_parts(cost: Cost, space: ParameterSpace, given: Array) -> list[Array]:
    """Starts for a sum, from fitting each part alone: with each part's opinion of the shared parameters, and
    with the median."""
    opinions = np.full((len(cost.terms), len(given)), np.nan)
    for k, (part, places) in enumerate(cost.having(Term)):
        own, known = space.of(places), given[places]
        if part.predictor is None:
            opinions[k, places] = hints_of(part, np.nan)
        elif (
            solution := search_minimum(Cost(part), own, known) if own.free.any() else None
        ) is not None and solution.started:
            opinions[k, places] = solution.values
    if np.isnan(opinions).all(axis=0).any():
        return []
    typical = np.where(space.free, np.nanmedian(opinions, axis=0), space.to_user(space.lower))
    return [typical, *np.where(np.isnan(opinions) | ~space.free, typical, opinions)[:8]]
