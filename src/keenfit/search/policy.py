"""This is the one policy of the search, for one fit or for the rows of a batch, with a start or without.

A minimum is first improved by *moves*, which change a little of it, for as long as one of them gains. While it is
still in doubt, the *restarts* are asked in turn for fresh starts, and the best that each leads to is improved by moves
too. The search ends when no doubt is left, when some laps through the restarts have gained nothing, or when its budget
is spent.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from keenfit.costs import goodness
from keenfit.engine.ir.graph import Array
from keenfit.minima.solution import BAD_FIT
from keenfit.search.allowance import allowance
from keenfit.search.budget import MILLISECOND
from keenfit.search.drawing.candidates import fixed_values
from keenfit.search.landscape import Landscape
from keenfit.search.penalties import SUSPECT
from keenfit.search.proposers import backgrounds, draws, features, lines, nearby, others, scatter
from keenfit.search.proposers.base import Errand, Need, Proposal, Proposer, Standing
from keenfit.search.proposers.peaks import has_bump
from keenfit.search.trials import SAME, Pace, Tries, compared, follow
from keenfit.solve.minima import Minima

# Within each kind, the cheaper and likelier proposers come first.
PROPOSERS = (
    Proposer("signs", nearby.signs, 0.05 * MILLISECOND, is_a_move=True),
    Proposer("peaks", features.peaks, MILLISECOND, is_a_move=True, need=Need.FINER),
    Proposer("waves", features.waves, MILLISECOND, is_a_move=True, need=Need.FINER),
    Proposer("fringes", features.fringes, MILLISECOND, is_a_move=True, need=Need.FINER),
    Proposer("guesses", features.guesses, MILLISECOND, is_a_move=True, need=Need.FINER),
    Proposer("stand-ins", backgrounds.stand_ins, MILLISECOND, is_a_move=True, need=Need.USUAL),
    Proposer("hops", nearby.hops, 0.1 * MILLISECOND, is_a_move=True, need=Need.USUAL),
    Proposer("fellows", others.fellows, 0.1 * MILLISECOND, needs_a_minimum=False),
    Proposer("dimensions", draws.dimensions, 0.3 * MILLISECOND, needs_a_minimum=False, is_random=True),
    Proposer("draws", draws.draws, 1.5 * MILLISECOND, needs_a_minimum=False, is_random=True),
    Proposer("background", backgrounds.background, 3 * MILLISECOND, needs_a_minimum=False, is_random=True),
    Proposer("lines", lines.lines, 0.3 * MILLISECOND),
    Proposer("parts", others.parts, 10 * MILLISECOND, needs_a_minimum=False),
    Proposer("redraws", draws.redraws, 5 * MILLISECOND, is_random=True),
    Proposer("swaps", scatter.swaps, 0.1 * MILLISECOND),
    Proposer("scatter", scatter.scatter, 0.2 * MILLISECOND, is_random=True),
)

_OF_MOVES = Pace(first_steps=15, stragglers=2, more_steps=100, fewest=0, with_amplitudes=True)
_OF_RESTARTS = Pace(first_steps=30, stragglers=4, more_steps=200, fewest=8, with_amplitudes=False)
_OF_CALLED_RESTARTS = Pace(first_steps=15, stragglers=2, more_steps=40, fewest=8, with_amplitudes=False)
_STEPS_OF_A_RESTART = 60  # it is not begun unless so many can be afforded

PROGRESS = 0.5  # in χ²: a gain that is worth another round
_DISTINCT = 0.02  # in χ²
_RIVAL = 25.0  # in χ²
_LEAST_GAIN = 1e-4  # in χ², for a minimum to take another's place
# A problem is given up after so many laps without a gain.
_LAPS_IF_POOR = 3
_LAPS_OF_CALLS = 2
_LAPS_IF_UNCONFIRMED = 1
_MOST_LAPS = 12
_SINGULAR = 1e-14  # a conditioning
_WITHOUT_ERRORS = 1.5  # standard deviations, which are added to a misfit that ignores the errors given
_SAMPLED = 12  # rows of a batch, on which a restart must gain before it is tried on all that fit badly


class Mandate(NamedTuple):
    """This says how far a search is to go.

    A minimum that fits well is confirmed once so many ``arrivals`` have led to it independently. A search that
    ``is_metered`` has only what its ``allowance`` grants. A replica fits badly by design, so it ``ignores_misfit``.
    """

    arrivals: float
    is_metered: bool = False
    ignores_misfit: bool = False


def climb(standing: Standing) -> Array:
    """Improve the minima in place by moves, for as long as that gains. Return what each has gained in χ²."""
    land = standing.land
    moves = [proposer for proposer in PROPOSERS if proposer.is_a_move]
    gains = np.zeros(len(standing.rows))
    active = np.flatnonzero(standing.minima.started)
    for _ in range(2 + 2 * land.features):
        if not (active.size and land.affordable):
            break
        some = standing.of(active)
        tries = follow(some, (proposal for move in moves for proposal in _asked(move, some)), _OF_MOVES)
        if tries is None:
            break
        best = tries.best()
        best = best.taken(best.gains > _LEAST_GAIN)
        standing.minima[active[best.problems]] = best.minima
        gains[active[best.problems]] += best.gains
        active = active[best.problems[best.gains > PROGRESS]]
    return gains


def _asked(proposer: Proposer, standing: Standing) -> Iterator[Proposal]:
    """Yield a proposer's starts for the problems that need them, and charge the budget if there are any."""
    problems = np.flatnonzero(standing.need >= proposer.need)
    if not problems.size:
        return
    is_for_all = len(problems) == len(standing.rows)
    land = standing.land
    if proposer.is_a_move and not land.affordable:
        return
    for proposal in proposer.propose(standing if is_for_all else standing.of(problems)):
        land.budget.spend(proposer.overhead * max(land.features, 1))
        yield proposal if is_for_all else proposal._replace(problems=problems[proposal.problems])
        if not land.affordable:
            return


class Search:
    """A search keeps the ``best`` minimum of each of some rows, and what each has gained in χ² on its first.

    That of a single row also keeps the other minima that it has ``met``.
    """

    def __init__(self, land: Landscape, rows: Array, errand: Errand, mandate: Mandate) -> None:
        count = len(rows)
        self.land = land
        self.rows = rows
        self.errand = errand
        self.mandate = mandate
        self.best = Minima.nowhere(count, len(land.cost.names))
        self.gains = np.zeros(count)
        self.met: list[Minima] = []
        self.misfit = np.full(count, np.inf)  # in standard deviations
        self._is_sound = np.zeros(count, dtype=bool)
        self._lacking = np.full(count, float(mandate.arrivals))  # arrivals
        self._idle = np.zeros(count)  # laps since the last gain
        self._has_been_asked: dict[str, Array] = {}  # about each problem's present minimum

    def resume(self, minima: Minima, is_sound: Array, misfit: Array, need: Array, lacking: Array) -> None:
        """Go on from these minima, which have this misfit and lack so many arrivals. They are improved by moves."""
        self.best = minima
        self.misfit = np.where(need > Need.SLIGHT, np.maximum(misfit, self._misfit_of_bumps(minima, self.rows)), misfit)
        self._is_sound = is_sound
        self._lacking = lacking
        climbed = minima.copy()
        gains = climb(Standing(self.land, climbed, self.rows, need, self.errand))
        self.met.append(climbed)
        self._take(Tries(climbed, np.arange(len(gains)), gains), np.full(len(gains), np.nan))

    @property
    def in_doubt(self) -> Array:
        """The mask of the problems for which restarts are still worth asking."""
        laps = np.where((self._lacking > 0) | ~self._is_sound, _LAPS_IF_UNCONFIRMED, 0)
        laps[~(self.misfit < BAD_FIT)] = _LAPS_IF_POOR if self.land.cost.likelihood.compiled else _LAPS_OF_CALLS
        # The rows of a batch share their starts, so more laps would bring little that is new.
        return np.asarray(self._idle < np.minimum(laps, _MOST_LAPS if len(self.rows) == 1 else 1) - SAME)

    def explore(self, until_started: bool = False) -> None:
        """Ask the restarts in turn while a problem is in doubt, or only until all have a minimum."""
        restarts = [proposer for proposer in PROPOSERS if not proposer.is_a_move]
        for lap in range(_MOST_LAPS):
            # The user's values are kept while that gains, since they may say which peak is which.
            kept = fixed_values(self.land.space) if (self._idle > 1 - SAME).any() else self.errand.kept
            self.errand = self.errand._replace(laps=lap, kept=kept)
            for proposer in restarts:
                problems = np.flatnonzero(self.in_doubt)
                if not problems.size or (until_started and self.best.started.all()):
                    return
                self._idle[problems] += 1 / len(restarts)
                self._ask(proposer, problems)

    def on_a_sample(self, sample: Landscape) -> Search:
        """Return a search of a sample of this single problem's data, which goes on from its minimum and its doubts."""
        search = Search(sample, self.rows, self.errand, self.mandate)
        search.best = sample.descend(self.best.theta, self.rows, _OF_RESTARTS.first_steps)
        search.met.append(search.best.copy())
        search.misfit = self.misfit.copy()
        search._is_sound = self._is_sound.copy()
        search._lacking = self._lacking.copy()
        return search

    def ask_first_restart(self) -> None:
        """Try the likeliest restart on every problem, whether it is in doubt or not."""
        self._ask(next(proposer for proposer in PROPOSERS if not proposer.is_a_move), np.arange(len(self.rows)))

    def _ask(self, proposer: Proposer, problems: Array) -> None:
        """Try a restart on those of these problems to which it can bring something new, if that can be afforded."""
        land = self.land
        if land.budget.left < proposer.overhead + _STEPS_OF_A_RESTART * land.work and self.met:
            return
        if proposer.needs_a_minimum:
            problems = problems[self.best.started[problems]]
        if not proposer.is_random:
            has_been_asked = self._has_been_asked.setdefault(proposer.name, np.zeros(len(self.rows), dtype=bool))
            problems = problems[~has_been_asked[problems]]
            has_been_asked[problems] = True
        if len(problems) <= 2 * _SAMPLED:
            self._restart(proposer, problems)
            return
        # Where the model does not describe the data, every row fits badly and nothing helps. A sample shows that.
        is_poor = (self.misfit[problems] > BAD_FIT) & self.best.started[problems]
        poor = problems[is_poor]
        worst = poor[np.argsort(-self.misfit[poor], kind="stable")[:_SAMPLED]]
        sample = np.union1d(worst, draws.spread_over(poor, _SAMPLED))
        rest = np.setdiff1d(problems, sample) if self._restart(proposer, sample) else problems[~is_poor]
        self._restart(proposer, rest)

    def _restart(self, proposer: Proposer, problems: Array) -> bool:
        """Try a restart on these problems. Return whether it has led to a lower minimum in any."""
        if not problems.size:
            return False
        land = self.land
        standing = self._standing(self.best[problems], problems, self.misfit[problems])
        pace = _OF_RESTARTS if land.cost.likelihood.compiled else _OF_CALLED_RESTARTS
        tries = follow(standing, _asked(proposer, standing), pace)
        return tries is not None and self.consider(tries._replace(problems=problems[tries.problems]))

    def consider(self, tries: Tries, need: Need = Need.USUAL) -> bool:
        """Improve the most promising of these minima by moves, and take those that then gain. Return if any did.

        One that fits well has this ``need``.
        """
        land = self.land
        chosen = self._worth_climbing(tries)
        misfit = self._misfit_of(chosen.minima, self.rows[chosen.problems])
        has_moved = climb(self._standing(chosen.minima, chosen.problems, misfit, need)) > 0
        if has_moved.any():
            chosen = compared(land, self.best, self.rows, chosen.minima, chosen.problems)
            misfit[has_moved] = np.nan
        if len(self.rows) == 1:
            self.met.append(chosen.minima)
        has_gained = self._take(chosen, misfit)
        self._count_arrivals(Minima.joined([tries.minima, chosen.minima]), np.append(tries.problems, chosen.problems))
        return has_gained

    def _standing(self, minima: Minima, problems: Array, misfit: Array, need: Need = Need.USUAL) -> Standing:
        needs = np.where((misfit < BAD_FIT) & _are_sound(minima), need, Need.GREAT)
        return Standing(self.land, minima, self.rows[problems], needs, self.errand)

    def _worth_climbing(self, tries: Tries) -> Tries:
        """Return the best of these minima that are new. Only for a single problem need they gain as they are."""
        if len(self.rows) > 1 or not self.land.has_moves:
            best = tries.best()
            return best.taken(best.gains > _LEAST_GAIN)
        values = tries.minima.value
        is_new = tries.minima.started
        for minima in self.met:
            is_new &= (abs(values[:, None] - minima.value) > SAME * self.land.unit(values)[:, None]).all(axis=1)
        return tries.taken(is_new).best(2 if self.errand.laps else 1)

    def _count_arrivals(self, minima: Minima, problems: Array) -> None:
        """Count the runs of one restart that have ended in the best minimum of their problem."""
        land = self.land
        best = self.best.value[problems]
        gaps = np.where(minima.converged, abs(minima.value - best) / land.unit(best), np.inf)
        arrivals = np.bincount(problems[gaps < SAME], minlength=len(self.rows))
        # Where features are moved, the runs of one restart may all have been led by the same bump.
        self._lacking -= np.minimum(arrivals, 1) if land.has_moves else arrivals
        # Where two minima are nearly as low, there may be more, and the widest need not be the lowest.
        if self.mandate.arrivals > 1:
            self._lacking[problems[(gaps > _DISTINCT) & (gaps < _RIVAL) & minima.regular]] = np.inf

    def _take(self, tries: Tries, misfit: Array) -> bool:
        """Put the best of these minima in place where it gains. Return whether any problem has advanced.

        ``misfit`` has theirs, with NaN where it is not known.
        """
        taken = tries.places_of_best()
        taken = taken[tries.gains[taken] > _LEAST_GAIN]
        if not taken.size:
            return False
        minima, problems, gains = tries.taken(taken)
        # A run in a flat valley may or may not count as ended, and that is no reason to prefer its end to a sound one.
        is_as_low = abs(minima.value - self.best.reached[problems]) < PROGRESS * self.land.unit(minima.value)
        is_the_same = self._is_sound[problems] & is_as_low & (gains > PROGRESS) & (gains < SUSPECT / 2)
        self.best[problems] = minima
        self.gains[problems] += np.where(is_the_same, 0, gains)
        self._is_sound[problems] = is_the_same | _are_sound(minima)
        is_known = not np.isnan(misfit[taken]).any()
        self.misfit[problems] = misfit[taken] if is_known else self._misfit_of(minima, self.rows[problems])
        advanced = problems[(gains > PROGRESS) & ~is_the_same]
        if advanced.size:
            self._begin_afresh(advanced)
        return bool(advanced.size)

    def _begin_afresh(self, problems: Array) -> None:
        """Forget what has been tried on the earlier minima of these problems, and renew the budget."""
        self._idle[problems] = 0
        self._lacking[problems] = np.maximum(self._lacking[problems], self.mandate.arrivals)
        for proposer in PROPOSERS:
            if proposer.needs_a_minimum and proposer.name in self._has_been_asked:
                self._has_been_asked[proposer.name][problems] = False
        if self.mandate.is_metered:
            minima = self.best[problems]
            is_suspect = np.ones(len(problems), dtype=bool)
            granted = allowance(self.land, minima, self.rows[problems], self._is_sound[problems], is_suspect, True)
            self.land.budget.renew(granted)

    def _misfit_of(self, minima: Minima, rows: Array) -> Array:
        """Return in standard deviations how badly these minima fit. Errors that are merely understated do not count."""
        land = self.land
        if self.mandate.ignores_misfit or not len(rows):
            return np.zeros(len(rows))
        cost = land.cost.rows(rows)
        values = land.space.to_user(minima.theta)
        misfit = goodness.misfit(cost, values, minima.value / land.gain, len(land.space.free_places))
        if not (misfit < BAD_FIT).all() and len(cost.searchable) == len(cost.data_terms) == 1:
            [(view, places)] = cost.searchable
            of_any_scale = view.misfit_of_any_scale(values.take(places, axis=1))
            if of_any_scale is not None:
                misfit = np.minimum(misfit, of_any_scale + _WITHOUT_ERRORS)
        return np.where(np.isnan(misfit), np.inf, np.maximum(misfit, self._misfit_of_bumps(minima, rows)))

    def _misfit_of_bumps(self, minima: Minima, rows: Array) -> Array:
        """Return a bad misfit where the residuals have a bump that noise does not make, which χ² may well miss.

        With one peak there is nothing that a move has not tried.
        """
        misfit = np.full(len(rows), -np.inf)
        for placer in self.land.peak_placers:
            if placer.shape[0] > 1 and not self.mandate.ignores_misfit:
                misfit[has_bump(placer, self.land.space.to_user(minima.theta), rows)] = BAD_FIT + 1
        return misfit


def _are_sound(minima: Minima) -> Array:
    """Return which runs have reached a minimum that determines every parameter."""
    return np.asarray(minima.converged & (minima.conditioning > _SINGULAR))
