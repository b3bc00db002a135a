"""A review searches from the minima of the rows that are in doubt, and offers each row what it finds."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from keenfit.costs.cost import Cost
from keenfit.costs.goodness import DEVIATIONS_IN_A_MEDIAN
from keenfit.engine.ir.graph import Array
from keenfit.engine.runtime.progress import progress
from keenfit.minima.descent import descend, descend_rows
from keenfit.minima.problems import problem_of
from keenfit.minima.solution import BAD_FIT, OtherMinimum, Solution, Solutions
from keenfit.search.allowance import allowance
from keenfit.search.budget import THOROUGH, Budget
from keenfit.search.choice import choose
from keenfit.search.doubts import Doubts, doubts_of
from keenfit.search.drawing.candidates import fixed_values
from keenfit.search.evidence import Evidence, arrivals_needed
from keenfit.search.features.staying import kept_share
from keenfit.search.finishing import best_solution, carry_over
from keenfit.search.landscape import ALL, SAMPLE, landscape_of
from keenfit.search.naming.labels import relabelled
from keenfit.search.policy import PROGRESS, Mandate, Search
from keenfit.search.proposers.base import Errand, Need
from keenfit.solve.minimiser import go_downhill
from keenfit.solve.problem import Tolerance

_WORTH_A_DESCENT = 0.1  # in χ²
_STEPS_TO_SETTLE = 12  # from the true minimum to that of a simpler cost; one will do if it is the same
_TRIAL = Tolerance(goal=1e-4, close=1e-2, most=40)
_ELSEWHERE = 2.0  # errors
_MOSTLY = 0.75  # of its peaks must stay where they were put, for a start to have been good
_MANY_TERMS = 8
_FEWEST_FELLOWS = 12  # rows that fit well, for their agreement to say something of a row that is merely faint
_MOST_IN_VAIN = 3  # searches of single rows; after them, only the rows that stand out in their batch get one
_FEW_FAILURES = 20  # rows, all of which get a search of their own
_SHIFTED = 0.5  # a lower quartile of misfits above it shows that most rows fit badly; it is −0.67 for sound ones
_WORST_BY_CHANCE = 4.5  # standard deviations of misfit, among thousands of sound rows


class Review:
    """This reviews what was ``found`` from the ``given`` start, in place. With ``always``, every row is in doubt."""

    def __init__(self, found: Solutions, given: Array, always: bool = False, resampled: bool = False) -> None:
        self._found = found
        self._given = given
        self._always = always
        self._resampled = resampled
        self._land = landscape_of(found.cost, found.space, ALL, Budget())

    @np.errstate(all="ignore")
    def look_again(self, doubts: Doubts, may_move: bool = True) -> None:
        """Search all the rows in doubt together, and offer each its best minimum."""
        found = self._found
        rows = np.flatnonzero(found.usable if self._always else doubts.any)
        if not rows.size:
            return
        with progress("Search", 100) as advance:
            self._land.budget = Budget(advance=advance)
            search = self._resumed(rows, Doubts(*(mask[rows] for mask in doubts)), may_move)
            if found.cost.extent.batch is None:
                self._explore_alone(search)
            else:
                self._explore_together(search)

    def _resumed(self, rows: Array, doubts: Doubts, may_move: bool) -> Search:
        """Return the search of these rows, once it has improved their minima by moves."""
        found = self._found
        land = self._land
        minima = land.descend(found.theta[rows], rows, _STEPS_TO_SETTLE)
        is_unconfirmed = self._unconfirmed(rows, doubts)
        has_other_arrangements = doubts.is_poor & (len({one for placer in land.placers for one in placer.movers}) > 1)
        may_have_missed = doubts.is_faint | doubts.is_limited | has_other_arrangements | is_unconfirmed
        is_sound = found.sound[rows]
        need = np.select([doubts.is_poor, may_have_missed], [Need.GREAT, Need.USUAL], Need.SLIGHT)
        if not may_move:
            need[:] = Need.SLIGHT
        misfit = np.where(doubts.is_poor & (not self._resampled), found.misfit[rows], 0)
        evidence = Evidence(misfit, is_sound, np.where(is_unconfirmed, math.inf, 0))
        if self._always:
            land.budget.renew(len(rows) * THOROUGH.of(land.work))
        else:
            is_suspect = (may_have_missed & land.whole.likelihood.compiled) | doubts.has_lost_a_sign
            land.budget.renew(allowance(land, minima, rows, evidence, is_suspect, has_gained=False))
        errand = Errand(self._given, fixed_values(land.space), self._fellows(), np.random.default_rng(0))
        search = Search(land, rows, errand, Mandate(arrivals_needed(land), not self._always, self._resampled))
        search.resume(minima, evidence, need)
        return search

    def _unconfirmed(self, rows: Array, doubts: Doubts) -> Array:
        """Return which of these rows need a lap of restarts, however well they fit after their moves."""
        found = self._found
        land = self._land
        is_unconfirmed = doubts.is_unvouched | self._always
        # The misfit may be that of a constraint, which a copy of the minimum would meet.
        is_unconfirmed |= doubts.is_poor & (len(found.cost.data_terms) < len(found.cost.terms))
        if doubts.is_limited.any():
            is_curved = np.isin(np.arange(len(self._given)), land.linear, invert=True)
            is_unconfirmed |= found.limited_in(is_curved)[rows] | self._have_ousted_a_background()[rows]
        # A scan takes the errors to be independent, and so cannot clear correlated data. Nor can it clear data with
        # errors in x, through whose bars a wrong curve passes if it is steep enough.
        if not self._resampled and any(view.is_correlated or view.has_xerr for view, _ in found.cost.searchable):
            is_unconfirmed |= doubts.is_faint
        return np.asarray(is_unconfirmed)

    def _have_ousted_a_background(self) -> Array:
        """Return the rows in which a peak has left its start and taken the background's place.

        Moving the peak back cannot mend these, because no background is left under it.
        """
        found = self._found
        has_ousted = np.zeros(len(found), dtype=bool)
        rows = [k for k, one in found.examined.items() if one.has_lost_a_background]
        if rows and not np.isnan(self._given).any():
            has_ousted[rows] = (
                kept_share(self._land.placers, found.space.to_user(found.theta[rows]), self._given) < _MOSTLY
            )
        return has_ousted

    def _fellows(self) -> Array:
        """Return the values of the rows that fit well, from which the others may learn."""
        found = self._found
        if len(found) == 1:
            return found.theta[:0]
        return found.space.to_user(found.theta[found.sound & (self._resampled or found.misfit < BAD_FIT)])

    def _explore_alone(self, search: Search) -> None:
        """Go on with restarts for a single fit, on a sample if it has much data, and offer it the outcome."""
        found = self._found
        land = self._land
        searches = [search]
        if search.evidence.in_doubt(land).size:
            sample = (
                landscape_of(found.cost, found.space, SAMPLE, land.budget) if land.cost.extent.size > SAMPLE else land
            )
            if sample.cost.extent.size < land.cost.extent.size:
                coarse = search.on_a_sample(sample)
                coarse.explore()
                land.budget.renew(search.land.budget.granted)
                if coarse.gains[0] > PROGRESS:
                    carry_over(coarse, search)
                    searches.insert(0, coarse)
            else:
                search.explore()
        if self._is_worth_offering(search)[0]:
            found[0] = choose(found[0], best_solution(searches, found.cost, found.space), self._given, land)

    def _explore_together(self, search: Search) -> None:
        """Go on with the restarts that rows can share, and offer each its best minimum."""
        search.explore()
        problems = np.flatnonzero(self._is_worth_offering(search))
        self._offer(search.rows[problems], search.best.theta[problems])
        if np.isnan(self._given).any() and len(search.errand.fellows) >= _FEWEST_FELLOWS:
            self._follow_the_fellows(search.rows, np.median(search.errand.fellows, axis=0))

    def _follow_the_fellows(self, rows: Array, typical: Array) -> None:
        """Offer these rows the minimum that the values of a typical row lead to.

        Without a start, nothing else says where a peak that is faint in every row belongs. Its minima are then nearly
        equal, so that only the true cost can rank them.
        """
        found = self._found
        starts = np.tile(found.space.to_solver(typical), (len(rows), 1))
        minima = go_downhill(problem_of(found.cost, found.space), starts, rows, _TRIAL)
        is_lower = minima.reached < found.fmin[rows] - _WORTH_A_DESCENT * found.unit[rows]
        is_better = is_lower | (minima.converged & ~found.sound[rows])
        self._offer(rows[is_better], minima.theta[is_better])

    def _offer(self, rows: Array, starts: Array) -> None:
        """Let each of these rows choose between its minimum and the one that its theta leads to."""
        found = self._found
        for k, theta in zip(rows.tolist(), relabelled(self._land, starts, rows, self._given), strict=True):
            rival = descend(found.cost.rows(k), found.space, found.space.to_user(theta))
            found[k] = choose(found[k], rival, self._given, self._land)

    def _is_worth_offering(self, search: Search) -> Array:
        """Return which of the search's minima may be better than those of their rows."""
        found = self._found
        rows = search.rows
        best = search.best
        is_worth_it = (search.gains > _WORTH_A_DESCENT) | (~found.sound[rows] & best.converged & (search.gains > 0))
        # The simpler cost may have led to another valley by itself, without any gain that the search has seen.
        errors = np.linalg.norm(found.root[rows], axis=2)
        is_elsewhere = (abs(best.theta - found.theta[rows]) > _ELSEWHERE * errors)[:, self._land.space.free].any(axis=1)
        is_another_cost = self._land.cost is not self._land.whole
        may_differ = np.where(found.sound[rows], is_elsewhere & is_another_cost, best.regular | is_another_cost)
        return np.asarray(is_worth_it | (best.converged & may_differ))

    @np.errstate(all="ignore")
    def rescue(self, fit_alone: Callable[[int], Solution]) -> None:
        """Give the rows of a batch that still fail or fit badly the fit that each would get alone, the worst first."""
        found = self._found
        doubts = doubts_of(found, self._given, self._resampled)
        misfit = np.zeros(len(found)) if self._resampled else np.nan_to_num(found.misfit, nan=np.inf)
        is_sound = found.sound
        rows = np.flatnonzero(doubts.is_poor | self._have_ousted_a_background())
        if not rows.size:
            return
        usual = _usual_misfit(misfit[found.usable & np.isfinite(found.fmin)])
        in_vain = 0
        for k in rows[np.lexsort((-misfit[rows], is_sound[rows]))].tolist():
            if in_vain >= _MOST_IN_VAIN and not misfit[k] > usual:
                continue
            before = found[k]
            found[k] = choose(before, fit_alone(k), self._given, self._land)
            is_lower = found[k].fmin < before.fmin - _WORTH_A_DESCENT * before.unit
            if found[k].sound and (is_lower or not before.sound):
                in_vain = 0
            elif before.sound or len(rows) > _FEW_FAILURES:
                in_vain += 1


def _usual_misfit(misfits: Array) -> float:
    """Return the misfit above which a row stands out in its batch.

    Where the model does not describe the data every row fits badly, and only a worse one has missed something.
    """
    if not misfits.size or np.quantile(misfits, 0.25) < _SHIFTED:
        return BAD_FIT
    typical = float(np.median(misfits))
    spread = DEVIATIONS_IN_A_MEDIAN * float(np.median(abs(misfits - typical)))
    return max(typical + _WORST_BY_CHANCE * spread, BAD_FIT)


def review(
    found: Solutions, given: Array, doubts: Doubts, always: bool, resampled: bool, fit_alone: Callable[[int], Solution]
) -> None:
    """Search the rows that are in doubt, in place. ``fit_alone`` fits one row of a batch by itself."""
    cost = found.cost
    has_many_terms = cost.extent.batch is None and len(cost.data_terms) > _MANY_TERMS and cost.has_a_model
    if has_many_terms:
        _review_each_term(found, given)
        doubts = doubts_of(found, given, resampled)
    second_look = Review(found, given, always, resampled)
    second_look.look_again(doubts, may_move=not has_many_terms)
    if cost.extent.batch is not None and doubts.is_poor.any():
        second_look.rescue(fit_alone)


def _review_each_term(found: Solutions, given: Array) -> None:
    """Review each term of a sum alone, with its shared parameters held. A step of the whole sum takes far longer."""
    cost = found.cost
    first = found[0]
    if not first.started:
        return
    theta = first.theta.copy()
    rivals = []
    is_shared = np.bincount(np.concatenate([places for _, places in cost.data_terms]), minlength=len(given)) > 1
    for view, places in cost.searchable:
        space = found.space.of(places).holding(is_shared[places], theta[places])
        if not (any(view.features) and space.free.any()):
            continue
        own = descend_rows(Cost(view.term), space, theta[None, places])
        before = own.theta.copy()
        own_given = np.where(space.free, given[places], fixed_values(space))
        doubts = doubts_of(own, own_given)
        if doubts.any[0]:
            Review(own, own_given).look_again(doubts)
        if (own.theta != before).any():
            theta[places] = own.theta[0]
        if own[0].rival is not None:
            rivals.append((own[0].rival, places))
    if (theta != first.theta).any():
        other = descend(cost, found.space, found.space.to_user(theta))
        if other.fmin < first.fmin and other.sound >= first.sound:
            gap = (first.fmin - other.fmin) / other.unit if first.sound else math.inf
            found[0] = replace(other, abandoned=OtherMinimum(first.values, gap))
    if rivals:
        rival, places = max(rivals, key=lambda pair: pair[0].gap)
        values = found[0].values.copy()
        values[places] = rival.values
        found[0] = replace(found[0], rival=rival._replace(values=values))
