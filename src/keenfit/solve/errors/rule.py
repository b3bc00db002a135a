"""This is the one rule for the errors at a minimum that is not regular.

The parameters whose curvature cannot be trusted are held, and the others get their covariance from the curvature. Each
held parameter then adds a column to the covariance's root: the move of all the parameters to where its profile has
risen by 1. It is undetermined only if that profile is flat.

Where the objective is a parabola, this gives the inverse of the Hessian again. That stands too where the profile shows
that a limit only cuts a parabola short. So errors do not change as a minimum comes to rest on a limit.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from keenfit.engine.ir.graph import Array
from keenfit.solve.errors.continuation import continued_parabolas
from keenfit.solve.errors.probes import FLAT, Prober, Suspects
from keenfit.solve.errors.roots import as_square
from keenfit.solve.errors.suspects import (
    ON_A_LIMIT,
    ON_A_WALL,
    ONE_LOOK,
    TRUSTED,
    has_weak_direction,
    look,
    on_limits,
    pressed_ranks,
    weak_directions,
)
from keenfit.solve.loop.trust_region import NOISE
from keenfit.solve.minima import Minima
from keenfit.solve.minimiser import minimise
from keenfit.solve.problem import Problem, Tolerance
from keenfit.solve.transform import AS_GOOD_AS_INFINITE
from keenfit.solve.valleys import finish_by_qr

# A straight move confirms the parabola if the rise at its end is within this factor of 1, which is a tenth in an error.
_CONFIRMING = 1.25
_ROUGHLY = 100.0  # within this factor, the parabola still gives a first guess
_WEAKLY_CONFIRMING = 2.0  # a narrow valley is seldom straight, and its textbook error stands if it is right locally
# A weak parameter is probed a tenth of its error away. If that is far, a tenth of its value will do, or else ten times
# the error that it would have alone.
_NEAR = 0.1
_BEYOND_ITS_OWN_ERROR = 10.0
_SLOPING = 1.9  # a profile that goes as a lower power of the distance owes a tenth of its rise to its first slope
_STEPS_AFTER_CREEPING = 300  # with the idle parameters held; a run that needs more was not held up by them
_INVOLVED = 3e-3  # a parameter's share in a flat direction, in units of the errors that each would have alone


class Errors(NamedTuple):
    """These are the errors of a batch of minima. The masks have an entry for each parameter of each run.

    ``pressed`` parameters rest on a limit or a wall. ``profiled`` ones do not, but their errors come from their
    profiles too. ``lower`` has each run's minimum, or a better point if a profile has met one.
    """

    root: Array
    pressed: Array
    profiled: Array
    undetermined: Array
    lower: Minima


@np.errstate(all="ignore")
def errors_at(problem: Problem, minima: Minima, rows: Array, idle: Array) -> Errors:
    """Return the errors at these minima, whose ``idle`` parameters are known."""
    ranks = pressed_ranks(problem, minima, rows)
    # What stops a value whose square is beyond the floats is no wall of the objective's.
    has_overflowed = (ranks >= ON_A_WALL) & ~(abs(minima.theta) < AS_GOOD_AS_INFINITE)
    ranks[has_overflowed] = 0
    idle = idle | has_overflowed
    examination = _Examination(problem, minima, rows, ranks, idle & (ranks == 0))
    examination.profile_idle()
    examination.profile_weak()
    examination.find_root_of_the_rest()
    examination.profile_pressed()
    root = examination.with_parabolas_continued(examination.root_with_whole_profiles())
    pressed = (ranks > 0) & ~examination.undetermined
    profiled = examination.held & (ranks == 0) & ~examination.undetermined
    return Errors(root, pressed, profiled, examination.undetermined, examination.prober.lower)


def finished_without_idle(problem: Problem, minima: Minima, rows: Array, idle: Array, tolerance: Tolerance) -> Minima:
    """Return the minima, where the runs that had not converged have gone on with their ``idle`` parameters held.

    A run may stall in such a parameter, as in m at the 0 of m², while the others still have a minimum.
    """
    which = np.flatnonzero(idle.any(axis=1) & ~minima.converged)
    if not which.size:
        return minima
    if minima.exhausted[which].all():  # they have been tried in their valleys too, or were given up
        tolerance = tolerance._replace(most=min(tolerance.most, _STEPS_AFTER_CREEPING), valleys=False)
    rest = problem.of_runs(which).holding(idle[which], minima.theta[which])
    finished = minima.copy()
    finished[which] = minimise(rest, minima.theta[which], rows[which], tolerance)
    return finished


def needs_the_rule(problem: Problem, minima: Minima, idle: Array) -> Array:
    """Return which runs have a suspect: a parameter that is ``idle`` or on a limit, a wall, or a weak direction."""
    is_held = on_limits(problem.space, minima.theta, minima.root) | idle
    return np.asarray(is_held.any(axis=1) | minima.met_wall | has_weak_direction(problem, minima))


def _reach_of_parabola(slopes: Array, curvatures: Array) -> Array:
    """Return the distance t at which ``slopes * t + curvatures * t**2`` has risen to 1."""
    return np.asarray(2 / (slopes + np.sqrt(slopes**2 + 4 * curvatures)))


class _Examination:
    """An examination applies the rule to some runs, step by step.

    ``held`` parameters are left out of ``root``, and have ``columns`` of their own unless they are ``flat``. The
    ``undetermined`` ones are those, and all that move with them.
    """

    def __init__(self, problem: Problem, minima: Minima, rows: Array, ranks: Array, idle: Array) -> None:
        self._problem = problem
        self._minima = minima
        self._rows = rows
        self._ranks = ranks
        self._idle = idle
        self.held = (ranks > 0) | idle
        self.flat = np.zeros(ranks.shape, dtype=bool)
        self.undetermined = np.zeros(ranks.shape, dtype=bool)
        self.root = minima.root.copy()
        self.columns = np.zeros(self.root.shape)
        self._seen = minima.copy()
        # A run's Hessian belongs to the point before its last step, which matters in a narrow valley.
        self._look_again(np.flatnonzero(self.held.any(axis=1) | minima.met_wall | problem.objective.newton))
        escapes = np.nan_to_num(self._seen.reaches, posinf=0) * (ranks > 0)
        is_in_a_valley = bool(has_weak_direction(problem, self._seen).any() or self._seen.by_qr.any())
        self.prober = Prober(problem, minima, rows, escapes, is_in_a_valley)

    def _rest(self, which: Array) -> Problem:
        """Return the problem of these runs in the parameters that are not held."""
        return self._problem.of_runs(which).holding(self.held[which], self._minima.theta[which])

    def _look_again(self, which: Array) -> None:
        if which.size:
            self._seen[which] = look(self._rest(which), self._minima.theta[which], self._rows[which])

    def _record(self, suspects: Suspects, moves: Array, is_flat: Array) -> None:
        """Hold these suspects, each with its move as its column; or as a direction in which nothing is determined."""
        runs = suspects.runs
        self.held[runs, suspects.places] = True
        self.columns[runs[~is_flat], :, suspects.places[~is_flat]] = moves[~is_flat]
        flat = suspects.taken(is_flat)
        self.flat[flat.runs, flat.places] = True
        scaled = np.nan_to_num(abs(moves[is_flat]) / self._seen.reaches[flat.runs])
        own = scaled[np.arange(len(scaled)), flat.places]
        is_involved = scaled > _INVOLVED * np.maximum(own, 1 / _INVOLVED * self._idle[flat.runs, flat.places])[:, None]
        np.logical_or.at(self.undetermined, flat.runs, is_involved)
        self.undetermined |= self.flat

    def _record_profiles(self, suspects: Suspects) -> None:
        """Record what the profiles of these suspects say.

        A run that has not converged has none to speak of. Nor has a value whose square is beyond the floats.
        """
        is_in_range = abs(self._minima.theta[suspects.runs, suspects.places]) < AS_GOOD_AS_INFINITE
        has_profile = self._minima.converged[suspects.runs] & is_in_range
        if not has_profile.all():
            self._record_flat(suspects.taken(~has_profile))
        if has_profile.any():
            self._record(suspects.taken(has_profile), *self.prober.verdicts(suspects.taken(has_profile)))

    def _record_flat(self, suspects: Suspects) -> None:
        self._record(suspects, suspects.paths, np.ones(len(suspects.runs), dtype=bool))

    def profile_idle(self) -> None:
        runs, places = np.nonzero(self._idle)
        if not runs.size:
            return
        paths = np.eye(self._minima.size)[places]
        self._record_profiles(Suspects(runs, places, self.held[runs], paths, np.full(len(runs), np.nan)))

    def profile_weak(self) -> None:
        """Hold the weak parameters whose curvature is not confirmed, along a straight line or by a nearby profile."""
        which = np.flatnonzero(has_weak_direction(self._problem, self._seen))
        if not which.size:
            return
        suspects = Suspects(*map(np.concatenate, zip(*map(self._weak_suspects, which.tolist()), strict=True)))
        # Among linear parameters the curvature is the whole truth.
        is_involved = abs(suspects.paths) > _INVOLVED * self._seen.reaches[suspects.runs] / self._reaches_of(suspects)
        is_linear = np.array([self._problem.are_linear(mask) for mask in is_involved], dtype=bool)
        is_flat = ~self._minima.converged[suspects.runs] | (is_linear & np.isinf(suspects.reaches))
        self._record_flat(suspects.taken(is_flat))
        suspects = suspects.taken(~is_flat)
        suspects = suspects.taken(~self._is_straight(suspects))
        if suspects.runs.size:
            self._probe_weak(suspects)
        self._look_again(which[self.held[which].any(axis=1)])

    def _weak_suspects(self, run: int) -> Suspects:
        one = np.array([run])
        weak = weak_directions(self._rest(one).of_runs(0), self._seen[one], self._rows[one])
        own = np.eye(self._minima.size, dtype=bool)[weak.places]
        held = self.held[run] | np.logical_or.accumulate(own)
        return Suspects(one.repeat(len(own)), weak.places, held, weak.paths, weak.errors)

    def _reaches_of(self, suspects: Suspects) -> Array:
        """Return, as a column, the error that each suspect would have alone."""
        return np.asarray(self._seen.reaches[suspects.runs, suspects.places, None])

    def _is_straight(self, suspects: Suspects) -> Array:
        """Return which suspects' paths rise by about 1 at one error to either side."""
        sides = suspects.on_both_sides()
        moves = np.nan_to_num(sides.reaches, posinf=0)[:, None] * sides.paths
        rises = self.prober.straight_rises(sides.runs, moves).reshape(-1, 2)
        return np.asarray(_is_near(rises, 1, _WEAKLY_CONFIRMING).all(axis=1))

    def _probe_weak(self, suspects: Suspects) -> None:
        """Compare the profiles nearby with what the curvature predicts, and follow those that disagree to the end."""
        values = abs(self._minima.theta[suspects.runs, suspects.places])
        distances = np.maximum(_NEAR * values, _BEYOND_ITS_OWN_ERROR * self._reaches_of(suspects)[:, 0])
        distances = np.minimum(distances, _NEAR * suspects.reaches)
        sides = suspects.on_both_sides()
        lengths = np.minimum(distances.repeat(2), self.prober.room(sides) / 2)
        rises = self.prober.rises(sides, lengths)[0].reshape(-1, 2)
        predicted = ((lengths / sides.reaches) ** 2).reshape(-1, 2)
        is_longer = lengths.reshape(-1, 2) >= lengths.reshape(-1, 2).max(axis=1, keepdims=True)
        noise = max(NOISE, self._problem.objective.precision)
        is_level = rises < np.where(predicted > 0, np.clip(predicted / _WEAKLY_CONFIRMING**2, noise, FLAT), FLAT)
        is_flat = (is_level & is_longer).any(axis=1)
        self._record_flat(suspects.taken(is_flat))
        differs = ~is_flat & ~_is_near(rises.sum(axis=1), predicted.sum(axis=1), _WEAKLY_CONFIRMING)
        self._record_profiles(suspects._replace(reaches=distances).taken(differs))

    def find_root_of_the_rest(self) -> None:
        """Find the covariance of the parameters that are not held. If even they have none, they are undetermined."""
        everyone = np.arange(len(self._seen))
        imprecise = np.flatnonzero(~(self._seen.conditioning > TRUSTED) & ~self._seen.by_qr)
        rest = self._rest(everyone)
        if not rest.objective.newton:
            finish_by_qr(rest, self._seen, self._rows, imprecise, tolerance=ONE_LOOK)
        self.root = self._seen.root.copy()
        self.undetermined |= rest.space.free & ~(self._seen.conditioning[:, None] > 0)

    def profile_pressed(self) -> None:
        """Find the column of each pressed parameter: from the parabola where that holds, or else by its profile."""
        runs, places = np.nonzero((self._ranks > 0) & self._minima.converged[:, None])
        if not runs.size:
            return
        ranks = self._ranks[runs, places]
        is_earlier = (self._ranks[runs] > 0) & (self._ranks[runs] < ranks[:, None])
        parabolas = self._parabolas(runs, places)
        suspects = Suspects(runs, places, self.flat[runs] | is_earlier, parabolas.paths, parabolas.reaches)
        rooms = self.prober.room(suspects.on_both_sides()).reshape(-1, 2)
        inwards = np.where(rooms[:, 1] > rooms[:, 0], 1, -1)
        moves = (inwards * np.nan_to_num(parabolas.reaches, posinf=0))[:, None] * parabolas.paths
        is_on_limit = ranks == ON_A_LIMIT
        rises, gains = self._at_ends(suspects, moves)
        holds = is_on_limit & _is_near(rises, 1, _CONFIRMING) & (gains < _CONFIRMING - 1) & (abs(moves).any(axis=1))
        corrected = moves * ((rises - gains) ** (-1 / parabolas.powers))[:, None]
        self._record(suspects.taken(holds), corrected[holds], ~holds[holds])
        is_a_guess = np.isfinite(parabolas.reaches) & (_is_near(rises, 1, _ROUGHLY) | ~is_on_limit)
        doubtful = suspects._replace(reaches=np.where(is_a_guess, parabolas.reaches, np.nan)).taken(~holds)
        if doubtful.runs.size:
            found = self.prober.verdicts(doubtful)
            # A profile that sets out uphill is not flat, whatever becomes of it. The parabola then stands.
            uphill = np.sign(self._seen.gradient[runs, places]) * inwards
            does_rise = self.prober.straight_rises(runs, uphill[:, None] * moves) > 1 / _ROUGHLY
            stands = found.is_flat & (is_a_guess & does_rise & (parabolas.powers < _SLOPING))[~holds]
            self._record(doubtful, np.where(stands[:, None], moves[~holds], found.moves), found.is_flat & ~stands)

    def root_with_whole_profiles(self) -> Array:
        """Return the root of the covariance, in which no parameter on a wall has less error than its whole profile.

        Its own column was found with the earlier ones held, and so could not follow a wall that bends or has a corner.
        """
        root = self.root + self.columns
        is_later = (self._ranks > ON_A_WALL) | (
            (self._ranks == ON_A_WALL) & (self._ranks == ON_A_LIMIT).any(axis=1)[:, None]
        )
        runs, places = np.nonzero(is_later & ~self.undetermined & self._minima.converged[:, None])
        if not runs.size:
            return root
        errors = np.linalg.norm(root[runs, places], axis=1)
        paths = np.einsum("sij,sj->si", root[runs], root[runs, places]) / errors[:, None] ** 2
        moves, is_flat = self.prober.verdicts(Suspects(runs, places, self.flat[runs], paths, errors))
        lacking = 1 - (errors / moves[np.arange(len(runs)), places]) ** 2
        added = np.zeros(root.shape)
        added[runs, :, places] = moves * np.sqrt(np.where(is_flat | ~(lacking > 0), 0, lacking))[:, None]
        for run in np.flatnonzero(added.any(axis=(1, 2))).tolist():
            root[run] = as_square(np.hstack([root[run], added[run]]))
        return root

    def with_parabolas_continued(self, by_profiles: Array) -> Array:
        """Return the root, in which the curvature has replaced the profiles of the pressed parameters that allow it."""
        is_tried = self._minima.converged & ~self._on_the_objectives_wall(by_profiles)
        ranks = self._ranks * (is_tried[:, None] & ~self.undetermined)
        if not ranks.any():
            return by_profiles
        stands, columns = continued_parabolas(self._seen, self.root, ranks, np.linalg.norm(by_profiles, axis=2))
        continued = self.root + np.where(stands[:, None], columns, self.columns)
        return np.where(np.reshape(stands.any(axis=1), (-1, 1, 1)), continued, by_profiles)

    def _on_the_objectives_wall(self, root: Array) -> Array:
        """Return which runs rest where the objective itself ends or breaks, so that no parabola goes on behind it."""
        on_linear_limits = self._problem.space.on_linear_limits(self._minima.theta, root)
        return np.asarray(((self._ranks >= ON_A_WALL) & ~on_linear_limits).any(axis=1))

    def _parabolas(self, runs: Array, places: Array) -> _Parabolas:
        """Return the profile of each of these held parameters as the slope and the curvature predict it."""
        seen = self._seen
        ties = np.nan_to_num(seen.hessian[runs, places], posinf=0, neginf=0)
        paths = np.eye(seen.size)[places] - self._times_covariance(runs, ties) / (2 * seen.unit[runs, None])
        slopes = abs(seen.gradient[runs, places]) / seen.unit[runs]
        curvatures = np.maximum((ties * paths).sum(axis=1), 0) / (2 * seen.unit[runs])
        reaches = _reach_of_parabola(slopes, curvatures)
        return _Parabolas(paths, reaches, 2 - slopes * reaches)

    def _times_covariance(self, runs: Array, vectors: Array) -> Array:
        """Return each vector times the covariance of the rest in its run. A run's vectors follow one another."""
        turns = np.arange(len(runs)) - np.searchsorted(runs, runs)
        stacked = np.zeros((len(self.root), turns.max() + 1, vectors.shape[1]))
        stacked[runs, turns] = vectors
        return np.asarray((stacked @ self.root @ self.root.swapaxes(1, 2))[runs, turns])

    def _at_ends(self, suspects: Suspects, moves: Array) -> tuple[Array, Array]:
        """Return the rise of χ² at the end of each move, and how much of it the other parameters could take back."""
        runs = suspects.runs
        space = self._problem.space.of_runs(runs)
        ends = space.within_linear_limits(self._minima.theta[runs] + moves)
        there = self._problem.objective.gradients(ends, self._rows[runs])
        unit = self._minima.unit[runs]
        slopes = np.nan_to_num(there.gradient, posinf=0, neginf=0) / unit[:, None]
        gains = (self._times_covariance(runs, slopes) * slopes).sum(axis=1) / 4
        # Another parameter that is on its limit gains only if its slope has turned.
        has_turned = (self._ranks[runs] == ON_A_LIMIT) & (slopes * self._seen.gradient[runs] < 0)
        has_turned[np.arange(len(runs)), suspects.places] = False
        lifted = slopes**2 * unit[:, None] / (2 * abs(self._seen.diagonal[runs]))
        return (there.value - self._minima.value[runs]) / unit, gains + lifted.sum(axis=1, where=has_turned)


class _Parabolas(NamedTuple):
    """Along ``paths`` the profile has risen by 1 at ``reaches``, where it goes as the distance to these ``powers``."""

    paths: Array
    reaches: Array
    powers: Array


def _is_near(found: Array, expected: Array | float, factor: float) -> Array:
    return np.asarray((found > expected / factor) & (found < expected * factor))
