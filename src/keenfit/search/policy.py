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

from keenfit.engine.ir.graph import Array
from keenfit.minima.solution import BAD_FIT
from keenfit.search.allowance import allowance
from keenfit.search.doubts import UNEASY
from keenfit.search.drawing.candidates import fixed_values
from keenfit.search.evidence import Evidence, are_sound, misfit_of, with_bumps
from keenfit.search.landscape import Landscape
from keenfit.search.penalties import SUSPECT
from keenfit.search.proposers import backgrounds, draws, features, lines, others, scatter, signs
from keenfit.search.proposers.base import Errand, Need, Proposal, Proposer, Standing
from keenfit.search.trials import SAME, Pace, Tries, compared, follow
from keenfit.solve.minima import Minima
from keenfit.solve.objective import ONLY_ROW

# Within each kind, the cheaper and likelier proposers come first.
PROPOSERS = (
    signs.SIGNS,
    features.PEAKS,
    features.WAVES,
    features.FRINGES,
    features.GUESSES,
    backgrounds.STAND_INS,
    others.FELLOWS,
    lines.LINES,
    draws.DIMENSIONS,
    draws.DRAWS,
    backgrounds.BACKGROUND,
    others.PARTS,
    draws.REDRAWS,
    lines.COMBS,
    scatter.SCATTER,
)

_OF_MOVES = Pace(first_steps=15, stragglers=2, more_steps=100, fewest=0, with_amplitudes=True)
_OF_RESTARTS = Pace(first_steps=30, stragglers=4, more_steps=200, fewest=8, with_amplitudes=False)
_OF_CALLED_RESTARTS = Pace(first_steps=15, stragglers=2, more_steps=40, fewest=8, with_amplitudes=False)
_STEPS_OF_A_RESTART = 60  # it is not begun unless so many can be afforded
PROGRESS = 0.5  # in χ²: a gain that is worth another round
_LEAST_GAIN = 1e-4  # in χ², for a minimum to take another's place
_MOST_LAPS = 12
_WEIGHT_OF_AN_ARRIVAL = 2  # restarts that find nothing
_SAMPLED = 12  # rows of a batch, on which a restart must gain before it is tried on all that fit badly


class Mandate(NamedTuple):
    """This says how far a search is to go.

    A minimum that fits well is confirmed once so many ``arrivals`` have led to it independently. A search that
    ``is_metered`` has only what its ``allowance`` grants. A replica fits badly by design, so it ``ignores_misfit``.
    """

    arrivals: float
    is_metered: bool = False
    ignores_misfit: bool = False


def _proposers_for(land: Landscape, errand: Errand, moves: bool) -> list[Proposer]:
    """Return the moves, or else the restarts, that have anything to offer in this landscape."""
    return [one for one in PROPOSERS if one.is_a_move == moves and one.applies(land, errand)]


def _asked(proposer: Proposer, standing: Standing) -> Iterator[Proposal]:
    """Yield a proposer's starts for the problems that need them, for as long as the budget lasts."""
    budget = standing.land.budget
    overhead = proposer.overhead_in(standing.land)
    if proposer.is_a_move and budget.left < overhead:
        return
    problems = (standing.need >= proposer.need).nonzero()[0]
    if not problems.size:
        return
    is_for_all = len(problems) == len(standing.rows)
    for proposal in proposer.propose(standing if is_for_all else standing.of(problems)):
        budget.spend(overhead)
        yield proposal if is_for_all else proposal._replace(problems=problems[proposal.problems])
        if budget.left < overhead:
            return


def climb(standing: Standing) -> Array:
    """Improve the minima in place by moves, for as long as that gains. Return what each has gained in χ²."""
    land = standing.land
    moves = _proposers_for(land, standing.errand, moves=True)
    gains = np.zeros(len(standing.rows))
    active = standing.minima.started.nonzero()[0]
    for _ in range(2 + 2 * land.features):
        if not (active.size and land.affordable):
            break
        some = standing.of(active)
        tries = follow(some, (proposal for move in moves for proposal in _asked(move, some)), _OF_MOVES)
        if tries is None:
            break
        best = tries.best_above(_LEAST_GAIN)
        standing.minima[active[best.problems]] = best.minima
        gains[active[best.problems]] += best.gains
        active = active[best.problems[best.gains > PROGRESS]]
    return gains


class Search:
    """A search keeps the ``best`` minimum of each of some rows, and what each has gained in χ² on its first.

    That of a single row also keeps the other minima that it has ``met``.
    """

    def __init__(self, land: Landscape, rows: Array, errand: Errand, mandate: Mandate) -> None:
        self.land = land
        self.rows = rows
        self.errand = errand
        self.mandate = mandate
        self.best = Minima.nowhere(len(rows), len(land.cost.names))
        self.gains = np.zeros(len(rows))
        self.evidence = Evidence.none(len(rows))
        self.met: list[Minima] = []
        self._laps = 0  # that have been begun
        self._still_to_ask: list[Proposer] = []  # in this lap
        self._share_of_a_lap = 0.0  # that each restart is
        self._was_asked: dict[Proposer, Array] = {}  # about each problem's present minimum

    def resume(self, minima: Minima, evidence: Evidence, need: Array) -> None:
        """Go on from these minima, and improve them by the moves that each has need of."""
        self.best = minima
        self.evidence = evidence
        climbed = minima.copy()
        gains = climb(Standing(self.land, climbed, self.rows, need, self.errand))
        self.met.append(climbed)
        if not self.mandate.ignores_misfit and need.max() > Need.SLIGHT:
            evidence.misfit = with_bumps(evidence.misfit, self.land, minima, self.rows)
        gainers = (gains > 0).nonzero()[0]
        advanced = self._take(Tries(climbed[gainers], gainers, gains[gainers]))
        evidence.lacking[advanced] -= 1  # the moves have led there once

    def on_a_sample(self, sample: Landscape) -> Search:
        """Return a search of a sample of this single problem's data, which goes on from its minimum and its doubts."""
        search = Search(sample, self.rows, self.errand, self.mandate)
        search.best = sample.descend(self.best.theta, self.rows, _OF_RESTARTS.first_steps)
        search.evidence = self.evidence.of(ONLY_ROW)
        search.met.append(search.best.copy())
        return search

    def explore(self, until_started: bool = False) -> None:
        """Ask the restarts in turn while a problem is in doubt, or only until all have a minimum."""
        while not (until_started and self.best.started.all()):
            problems = self.evidence.in_doubt(self.land)
            if not (problems.size and (self._still_to_ask or self._begin_a_lap())):
                return
            restart = self._still_to_ask.pop(0)
            self.evidence.idle[problems] += self._share_of_a_lap
            if self._can_afford(restart):
                self._ask(restart, problems)

    def _begin_a_lap(self) -> bool:
        """Line up the restarts that can be afforded. Return whether there are any, and another lap is allowed."""
        errand = self.errand
        self._laps += 1
        # The user's values are kept while that gains, since they may say which peak is which.
        kept = fixed_values(self.land.space) if self.evidence.has_had_an_idle_lap() else errand.kept
        self.errand = errand._replace(laps=self._laps - 1, kept=kept)
        restarts = _proposers_for(self.land, errand, moves=False) if self._laps <= _MOST_LAPS else []
        self._still_to_ask = [restart for restart in restarts if self._can_afford(restart)]
        self._share_of_a_lap = 1 / max(len(self._still_to_ask), 1)
        return bool(self._still_to_ask)

    def _can_afford(self, restart: Proposer) -> bool:
        """Return whether the budget allows a restart to be begun. The first minimum is found at any price."""
        land = self.land
        return not self.met or land.budget.left > restart.overhead_in(land) + _STEPS_OF_A_RESTART * land.work

    def _ask(self, restart: Proposer, problems: Array) -> None:
        """Try a restart on those of these problems to which it can bring something new."""
        if restart.needs_a_minimum:
            problems = problems[self.best.started[problems]]
        if not restart.is_random:
            was_asked = self._was_asked.setdefault(restart, np.zeros(len(self.rows), dtype=bool))
            problems = problems[~was_asked[problems]]
            was_asked[problems] = True
        if len(problems) <= 2 * _SAMPLED:
            self._restart(restart, problems)
            return
        # Where the model does not describe the data, every row fits badly and nothing helps. A sample shows that.
        misfit = self.evidence.misfit
        is_poor = (misfit[problems] > BAD_FIT) & self.best.started[problems]
        poor = problems[is_poor]
        worst = poor[np.argsort(-misfit[poor], kind="stable")[:_SAMPLED]]
        sample = np.union1d(worst, draws.spread_over(poor, _SAMPLED))
        has_helped = self._restart(restart, sample)
        self._restart(restart, np.setdiff1d(problems, sample) if has_helped else problems[~is_poor])

    def _restart(self, restart: Proposer, problems: Array) -> bool:
        """Try a restart on these problems. Return whether any has advanced."""
        if not problems.size:
            return False
        standing = self._standing(self.best[problems], problems, self.evidence.misfit[problems])
        pace = _OF_RESTARTS if self.land.cost.likelihood.compiled else _OF_CALLED_RESTARTS
        tries = follow(standing, _asked(restart, standing), pace)
        return tries is not None and self.consider(tries._replace(problems=problems[tries.problems]))

    def consider(self, tries: Tries) -> bool:
        """Improve the most promising of these minima by moves, and take those that gain. Return if any has advanced."""
        land = self.land
        runs = tries.minima
        problems = tries.problems
        chosen = self._worth_climbing(tries)
        advanced = chosen.problems
        if chosen.problems.size:
            misfit = self._misfit_of(chosen.minima, chosen.problems)
            has_moved = climb(self._standing(chosen.minima, chosen.problems, misfit)).any()
            if has_moved:
                chosen = compared(land, self.best, self.rows, chosen.minima, chosen.problems)
                runs = Minima.joined([runs, chosen.minima])
                problems = np.append(problems, chosen.problems)
            if len(self.rows) == 1:
                self.met.append(chosen.minima)
            best = chosen.places_of_best(above=_LEAST_GAIN)
            advanced = self._take(chosen.taken(best), None if has_moved else misfit[best])
        has_arrived = self.evidence.count_arrivals(land, self.best, runs, problems, self.mandate.arrivals > 1)
        if self.mandate.is_metered:  # a restart that leads back to the same minimum speaks against another
            has_arrived[advanced] = False
            self.evidence.idle[has_arrived] += _WEIGHT_OF_AN_ARRIVAL * self._share_of_a_lap
        return bool(advanced.size)

    def _standing(self, minima: Minima, problems: Array, misfit: Array) -> Standing:
        need = np.where((misfit < BAD_FIT) & are_sound(minima), Need.USUAL.value, Need.GREAT.value)
        return Standing(self.land, minima, self.rows[problems], need, self.errand)

    def _misfit_of(self, minima: Minima, problems: Array) -> Array:
        if self.mandate.ignores_misfit:
            return np.zeros(len(problems))
        return misfit_of(self.land, minima, self.rows[problems])

    def _worth_climbing(self, tries: Tries) -> Tries:
        """Return the best of these minima, if they gain; or for a single problem with moves, if they are new."""
        if len(self.rows) > 1 or not self.land.has_moves:
            return tries.best_above(_LEAST_GAIN)
        values = tries.minima.value[:, None]
        known = np.concatenate([np.empty(0), *(minima.value for minima in self.met)])
        is_known = (abs(values - known) < SAME * self.land.unit(values)).any(axis=1)
        new = tries.taken(~is_known)
        return new.taken(new.places_of_best(count=2 if self.errand.laps else 1))

    def _take(self, better: Tries, misfit: Array | None = None) -> Array:
        """Put these minima in the place of their problems' best. Return the problems that have advanced by that."""
        minima, problems, gains = better
        if not problems.size:
            return problems
        evidence = self.evidence
        # A run in a flat valley may or may not count as ended, and that is no reason to prefer its end to a sound one.
        is_as_low = abs(minima.value - self.best.reached[problems]) < PROGRESS * self.land.unit(minima.value)
        is_the_same = evidence.is_sound[problems] & is_as_low & (gains > PROGRESS) & (gains < SUSPECT / 2)
        gains = np.where(is_the_same, 0, gains)
        self.best[problems] = minima
        self.gains[problems] += gains
        evidence.is_sound[problems] = is_the_same | are_sound(minima)
        evidence.misfit[problems] = self._misfit_of(minima, problems) if misfit is None else misfit
        advanced = problems[gains > PROGRESS]
        if advanced.size:
            self._begin_afresh(advanced)
        return np.asarray(advanced)

    def _begin_afresh(self, problems: Array) -> None:
        """Forget what has been tried on the earlier minima of these problems, and renew the budget."""
        evidence = self.evidence
        evidence.idle[problems] = 0
        evidence.lacking[problems] = np.maximum(evidence.lacking[problems], self.mandate.arrivals)
        if self.mandate.arrivals > 1:
            evidence.lacking[problems[evidence.misfit[problems] > UNEASY]] = np.inf
        for restart, was_asked in self._was_asked.items():
            if restart.needs_a_minimum:
                was_asked[problems] = False
        if self.mandate.is_metered:
            are_suspect = np.ones(len(problems), dtype=bool)
            minima = self.best[problems]
            granted = allowance(self.land, minima, self.rows[problems], evidence.of(problems), are_suspect, True)
            budget = self.land.budget
            # What was granted for a poor fit lapses with it. Its confirmation may take as long as its search has.
            if (evidence.misfit < BAD_FIT).all() and evidence.is_sound.all():
                budget.left = min(budget.left, budget.spent)
            budget.renew(granted)
