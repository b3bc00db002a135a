"""A second look at the rows whose minimum is in doubt, with no more work than each has given cause for."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from keenfit.costs.cost import Cost
from keenfit.costs.goodness import DEVIATIONS_IN_A_MEDIAN
from keenfit.engine.ir.graph import Array
from keenfit.engine.runtime.caches import lazy
from keenfit.minima.descent import descend, descend_rows
from keenfit.minima.problems import problem_of
from keenfit.minima.solution import BAD_FIT, OtherMinimum, Solutions
from keenfit.search.choice import choose, explained_and_left, kept_share
from keenfit.search.doubts import doubtful_rows
from keenfit.search.drawing.candidates import fixed_values
from keenfit.search.exploration import ALL, landscape_of
from keenfit.search.landscape import BRIEF, THOROUGH, Budget, Landscape
from keenfit.search.naming.labels import relabelled
from keenfit.search.proposers.base import Need
from keenfit.search.proposers.lines import dips_along_lines
from keenfit.search.relocation import best_for_each, leaves_a_bump, relocate
from keenfit.search.rows import best_of, draw_bank, spread_over
from keenfit.search.starts import search_row
from keenfit.solve.minima import Minima
from keenfit.solve.minimiser import go_downhill
from keenfit.solve.problem import Tolerance

_WORST_BY_CHANCE = 4.5  # standard deviations of misfit, among thousands of sound rows
_SHIFTED = 0.5  # a lower quartile of misfits above it shows that most rows fit badly; it is −0.67 for sound ones
_MOST_IN_VAIN = 3  # searches; after them only the rows that fit worse than is usual in this batch are searched
_SAMPLED = 12  # rows
_MOSTLY = 0.75  # of its peaks must stay where they were put, for a start to have been good
_NEAR = 2.0  # and a model without peaks must keep each parameter that is not linear within this factor
_FAIRLY, _SURELY = 4.0, 200.0  # merits of a start: with the first a search is brief, and with the second it is one scan
_LEAST_LEFT = 20.0  # in χ², by a fit that is poor
_WORTH_A_DESCENT = 0.1  # in χ²
_FOR_NEARNESS = 1e-3  # in χ², for each factor of e in the distance
_ROWS_IN_A_SCAN = 64  # each has up to thousands of points on a line, and all of those are in memory
_STEPS = 40  # of a descent from a dip
_MANY_TERMS = 8
_TRIAL = Tolerance(goal=1e-4, close=1e-2, most=40)


class Review:
    """``misfit`` is that of each row; a replica has none, since it fits worse than its data did by design."""

    def __init__(self, found: Solutions, given: Array, resampled: bool = False) -> None:
        self.found, self.given, self._resampled = found, given, resampled
        self.unexplained = np.zeros(len(found), dtype=bool)  # the rows where moves have left something over
        self.cost, self.space, count = found.cost, found.space, len(found)
        # The misfit that is as rare among so many rows as BAD_FIT is for one.
        self._bad_fit = min(math.sqrt(BAD_FIT**2 + 2 * math.log(count)), _WORST_BY_CHANCE)

    @lazy
    def land(self) -> Landscape:
        return landscape_of(self.cost, self.space, ALL, Budget())

    @property
    def misfit(self) -> Array:
        return np.zeros(len(self.found)) if self._resampled else np.nan_to_num(self.found.misfit, nan=np.inf)

    def _badness(self) -> Array:
        """Above ``BAD_FIT`` where draws may find what moving a peak does not."""
        found, curved = self.found, np.ones(len(self.given), dtype=bool)
        curved[list(self.cost.linear(self.space.free_places))] = False
        is_suspect = found.limited_in(curved) | self.unexplained | self._have_ousted_a_background()
        misfit = np.maximum(self.misfit, (self._bad_fit + 1) * is_suspect)
        return np.where(found.usable, np.where(found.sound, misfit, np.inf), 0)

    def _have_ousted_a_background(self) -> Array:
        """A peak that has left its start to do that has no background under it to which it could be moved back."""
        ousted = np.zeros(len(self.found), dtype=bool)
        lost = [k for k, one in self.found.examined.items() if one.has_lost_a_background]
        if lost and not np.isnan(self.given).any():
            ousted[lost] = kept_share(self.land, self.space.to_user(self.found.theta[lost]), self.given) < _MOSTLY
        return ousted

    @np.errstate(all="ignore")
    def _merit(self, rows: Array) -> Array:
        """Of the start: 0 if the fit has left it, or else what the features are worth over the χ² that they
        leave.

        With much, a fit is poor because no model describes its data exactly, and seldom because it has gone astray.
        """
        land, theta = self.land, self.found.theta[rows]
        values = self.space.to_user(theta)
        if np.isnan(share := kept_share(land, values, self.given)).all():
            ratios = np.delete(values / self.given, land.linear, axis=1)
            share = ((ratios > 1 / _NEAR) & (ratios < _NEAR) | np.delete(~self.space.free, land.linear)).all(axis=1)
        is_good = (share >= _MOSTLY) & self.found.sound[rows]
        if not (land.placers and is_good.any()):
            return np.where(is_good, _FAIRLY, 0)
        terms = {placer.number: placer for placer in land.placers}.values()
        explained, left = np.sum([explained_and_left(placer, values, rows) for placer in terms], axis=0)
        return np.where(is_good, explained / np.maximum(left, _LEAST_LEFT), 0)

    def _offer(self, rows: Array, minima: Minima) -> bool:
        """Returns whether one of these minima was taken."""
        found, space, taken = self.found, self.space, False
        for k, theta in zip(rows.tolist(), relabelled(self.land, minima.theta, rows, self.given), strict=True):
            first = found[k]
            found[k] = choose(first, descend(self.cost.rows(k), space, space.to_user(theta)), self.given, self.land)
            self.unexplained[k] &= found.examined[k].theta is first.theta
            taken |= found.examined[k].theta is not first.theta
        return taken

    def _at_present(self, rows: Array) -> Minima:
        return self.land.descend(self.found.theta[rows], rows, 1 if self.land.cost is self.cost else 12)

    def relocate(self, rows: Array) -> None:
        """Move their features to what they have left out."""
        if not (rows.size and self.land.has_moves):
            return
        land, found = self.land, self.found
        is_good = (merit := self._merit(rows)) >= _FAIRLY
        land.budget.grant(
            np.where(merit >= _SURELY, 1, 4 * is_good).sum() * BRIEF.of(land.work)
            + (~is_good).sum() * THOROUGH.of(land.work, steps=0.25)
        )
        is_poor, minima = (self.misfit[rows] > BAD_FIT) | ~found.sound[rows], self._at_present(rows)
        is_usual = self.misfit[rows] < self._usual_misfit()
        need = np.where(is_poor, np.where(is_usual & (merit >= _SURELY), Need.SLIGHT, Need.GREAT), Need.USUAL)
        better = np.flatnonzero(relocate(land, minima, rows, need) > _WORTH_A_DESCENT)
        self._offer(rows[better], minima[better])
        if not self._resampled:
            # A scan takes the errors to be independent, and so cannot clear correlated data. Nor can it clear data with
            # errors in x, through whose bars a wrong curve passes if it is steep enough.
            is_blind = any(term.is_correlated or term.has_xerr for term, _ in self.cost.searchable)
            self.unexplained[rows] = (is_blind | leaves_a_bump(land, found.theta[rows], rows)) & (merit < _SURELY)

    def try_bank(self, rows: Array, bank: Array) -> bool:
        land = self.land
        land.budget.grant(len(rows) * THOROUGH.of(land.work))
        before, minima = self._at_present(rows).reached, best_of(land, rows, bank)
        hopeful = (minima.reached < before - _WORTH_A_DESCENT * land.unit(minima.reached)) | (
            minima.converged & ~self.found.sound[rows]
        )
        rows, minima = rows[hopeful], minima[hopeful]
        relocate(land, minima, rows, Need.GREAT)
        return self._offer(rows, minima)

    def follow_the_others(self, rows: Array) -> None:
        """A peak that is faint in each row is plain in what most of them agree on."""
        found = self.found
        if found.sound.sum() < _SAMPLED:
            return
        self._try_starts(rows, np.tile(np.median(found.theta[found.sound], axis=0), (len(rows), 1)))

    def restore_signs(self) -> None:
        """Try the start's signs in each row in which a parameter that is not linear has lost its own.

        Many models are nearly symmetric under such a change, and the mirror image may fit well enough to pass.
        """
        found = self.found
        is_turned = (found.theta * self.given < 0) & found.sound[:, None]
        is_curved = np.array([name not in self.cost.parameters.phases for name in self.cost.names])
        is_curved[list(self.cost.linear(self.space.free_places))] = False
        rows = np.flatnonzero((is_turned & is_curved).any(axis=1))
        if rows.size:
            self._try_starts(rows, np.where(is_turned, -found.theta, found.theta)[rows])

    def scan_lines(self) -> None:
        """Look along each parameter for a lower minimum, in every row that has reached one."""
        rows = np.flatnonzero(self.found.usable & np.isfinite(self.found.fmin))
        for begin in range(0, len(rows), _ROWS_IN_A_SCAN):
            self._scan_lines_of(rows[begin : begin + _ROWS_IN_A_SCAN])

    def _scan_lines_of(self, rows: Array) -> None:
        land = self.land
        land.budget.grant(len(rows) * THOROUGH.of(land.work))
        minima = self._at_present(rows)
        errors = np.linalg.norm(self.found.root[rows], axis=2)
        errors = np.where(errors > 0, errors, np.maximum(abs(minima.theta), 1))
        dips = [dip for dip in dips_along_lines(land, minima.theta, errors, rows) if len(dip.problems)]
        if not dips:
            return
        problems = np.concatenate([dip.problems for dip in dips])
        tries = land.descend(self.space.to_solver(np.vstack([dip.values for dip in dips])), rows[problems], _STEPS)
        unit = land.unit(minima.reached)
        gains = land.scores(minima, unit)[problems] - land.scores(tries, unit[problems])
        # Of equal minima, such as the periods of an angle, the nearest is taken.
        distances = np.linalg.norm((tries.theta - minima.theta[problems]) / errors[problems], axis=1)
        is_better = tries.converged & (gains > _WORTH_A_DESCENT)
        ranks = np.where(is_better, _FOR_NEARNESS * np.log1p(distances) - gains, np.inf)
        best = best_for_each(problems, ranks, 1, np.zeros(len(ranks)))
        self._offer(rows[problems[best]], tries[best])

    def _try_starts(self, rows: Array, starts: Array) -> None:
        """Descend in these rows from these thetas, and offer the minima that are better."""
        found = self.found
        minima = go_downhill(problem_of(self.cost, self.space), starts, rows, _TRIAL)
        is_better = minima.reached < found.fmin[rows] - _WORTH_A_DESCENT * found.unit[rows]
        is_better |= minima.converged & ~found.sound[rows]
        self._offer(rows[is_better], minima[is_better])

    def draw_for(self, rows: Array) -> bool:
        """Try candidates that these rows share, and the minima of rows that fit well."""
        found, scores = self.found, self._badness()
        known = self.space.to_user(found.theta[(scores <= BAD_FIT) & found.usable][:32])
        bank = draw_bank(self.cost, self.space, fixed_values(self.space), known, rows)
        # Where errors are understated every row fits badly, and nothing helps: a sample with the worst rows shows that.
        sample = np.union1d(spread_over(rows, _SAMPLED), rows[np.argsort(-scores[rows], kind="stable")[:_SAMPLED]])
        if (helped := self.try_bank(sample, bank)) and (rest := np.setdiff1d(rows, sample)).size:
            self.try_bank(rest, bank)
        return helped

    def search(self, k: int, thoroughly: bool = False) -> bool:
        """Returns whether that has found a sound fit in the place of this row's."""
        found, cost = self.found, self.cost.rows(k)
        merit = 0 if thoroughly or not self.misfit[k] > BAD_FIT else self._merit(np.array([k]))[0]
        if merit >= _SURELY:
            return False
        before = found[k]
        for effort in (BRIEF, THOROUGH)[int(merit < _FAIRLY) :]:
            first = found[k]
            found[k] = choose(first, search_row(cost, self.space, self.given, first, effort), self.given, self.land)
            if found[k].theta is first.theta:
                break
        return found[k].sound and not (before.sound and found[k].fmin > before.fmin - _WORTH_A_DESCENT * before.unit)

    def rescue(self) -> None:
        """Search for the rows that have failed or fit badly. What helps one is tried on the others."""
        scores, tried, in_vain = self._badness(), np.zeros(len(self.found), dtype=bool), 0
        if not (bad := np.flatnonzero(scores > BAD_FIT)).size:
            return
        # Some of many rows fit badly by chance. Once one is in trouble, each is searched as it would be alone.
        if not (scores > self._bad_fit).any() and (
            sum(len(one.movers) for one in self.land.placers) == 1 or not self.draw_for(bad)
        ):
            return
        if bad.size > _MOST_IN_VAIN and not self.draw_for(bad):
            in_vain = _MOST_IN_VAIN - 1
        while (bad := np.flatnonzero(((scores := self._badness()) > BAD_FIT) & ~tried)).size:
            if in_vain >= _MOST_IN_VAIN and not (bad := bad[self.misfit[bad] > self._usual_misfit()]).size:
                break
            k = int(bad[np.argmax(scores[bad])])
            tried[k], was_sound = True, self.found[k].sound
            if not self.search(k):
                in_vain += was_sound or bad.size > 20
                continue
            in_vain = 0
            if (others := bad[bad != k]).size:
                self.try_bank(others, self.found[k].values[None])

    def _usual_misfit(self) -> float:
        """Where errors are understated every row fits badly, and only one that stands out from the rest has missed
        something."""
        misfits = self.misfit[self.found.usable & np.isfinite(self.found.fmin)]
        if not misfits.size or np.quantile(misfits, 0.25) < _SHIFTED:
            return BAD_FIT
        typical = float(np.median(misfits))
        return max(typical + self._bad_fit * DEVIATIONS_IN_A_MEDIAN * float(np.median(abs(misfits - typical))), BAD_FIT)


@np.errstate(all="ignore")
def review(found: Solutions, given: Array, always: bool = False, resampled: bool = False, moved: bool = False) -> None:
    """With ``always`` every row is searched. The peaks of rows that have been ``moved`` have had their chance."""
    if found.cost.extent.batch is None and len(found.cost.data_terms) > _MANY_TERMS:
        _review_terms(found, given)
        moved = True
    look = Review(found, given, resampled)
    look.restore_signs()
    if not (rows := np.flatnonzero(found.usable if always else doubtful_rows(found, given, look.misfit))).size:
        return
    if not moved:
        look.relocate(rows)
        look.relocate(np.flatnonzero(look.unexplained))  # a full descent may have led on to where a move can help
    elif len(found) > 1:
        look.follow_the_others(rows)
    if not always:
        look.rescue()
    elif found.cost.extent.batch is None:
        look.search(0, thoroughly=True)
    else:
        look.draw_for(rows)
        look.rescue()


def _review_terms(found: Solutions, given: Array) -> None:
    """Each by itself, with the parameters that it shares held: a step of the whole sum takes far longer."""
    cost, first = found.cost, found[0]
    if not first.started:
        return
    theta, rivals = first.theta.copy(), []
    is_shared = np.bincount(np.concatenate([places for _, places in cost.data_terms]), minlength=len(given)) > 1
    for view, places in cost.searchable:
        space = found.space.of(places).holding(is_shared[places], theta[places])
        if any(view.features) and space.free.any():
            own = descend_rows(Cost(view.term), space, theta[None, places])
            before = own.theta.copy()
            look = Review(own, np.where(space.free, given[places], space.to_user(space.lower)))
            look.relocate(np.flatnonzero(doubtful_rows(own, look.given, look.misfit)))
            theta[places] = own.theta[0] if (own.theta != before).any() else theta[places]
            rivals += [(places, rival)] if (rival := own[0].rival) else []
    if (theta != first.theta).any() and (
        other := descend(cost, found.space, found.space.to_user(theta))
    ).fmin < first.fmin:
        gap = (first.fmin - other.fmin) / other.unit if first.sound else math.inf
        found[0] = replace(other, abandoned=OtherMinimum(first.values, gap)) if other.sound >= first.sound else first
    if rivals:
        places, rival = max(rivals, key=lambda pair: pair[1].gap)
        values = found[0].values.copy()
        values[places] = rival.values
        found[0] = replace(found[0], rival=rival._replace(values=values))
