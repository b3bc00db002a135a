"""The objective of a global fit is the profile in its shared parameters: the sum of the minima of all its data sets.

One step for all the parameters together is as quick on clean data. But then all the sets have one trust region, and
the few that are far from a parabola hold up the rest. Here each set is a run of the loop, with a region of its own.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from keenfit.engine.ir.graph import Array
from keenfit.engine.runtime.blas import serial_algebra
from keenfit.inference.pooling.groups import Bundle
from keenfit.solve.curvature.arrow import Elimination, roots_where_curved
from keenfit.solve.curvature.quadratics import Quadratics
from keenfit.solve.errors.suspects import TRUSTED
from keenfit.solve.minima import Minima
from keenfit.solve.minimiser import go_downhill
from keenfit.solve.objective import Objective
from keenfit.solve.problem import Problem, Tolerance
from keenfit.solve.profiles import held_minima
from keenfit.solve.space import ParameterSpace

# What thousands of sets leave to gain must add up to less than the loop on the shared parameters can notice.
_OF_A_SET = Tolerance(goal=1e-14, close=1e-7, most=100)
_AS_LOW = 1e-3  # in χ²: a barrier keeps a run from gaining the last of this
_CELLS_AT_ONCE = 1 << 22  # of the sets' Hessians, when the profile is wanted at many points
_ABSORBED = 1e-10  # of a shared parameter's curvature: what rounding leaves when the sets' own take it all up
_MARGIN = 10.0  # times the precision of numerical derivatives, which leave more than rounding does


class SetMinima(NamedTuple):
    """These are the minima of a bundle's sets at some shared values, and their blocks of the arrow eliminated.

    ``runs`` has all the sets at one point after the other. The arrays have an axis of points, and then one of sets.
    """

    bundle: Bundle
    runs: Minima
    elimination: Elimination

    def _arranged(self, entries: Array) -> Array:
        return entries.reshape(*self.elimination.roots.shape[:2], *entries.shape[1:])

    @property
    def theta(self) -> Array:
        return self._arranged(self.runs.theta)

    @property
    def value(self) -> Array:
        return self._arranged(self.runs.reached)

    @property
    def gradient(self) -> Array:
        return self._arranged(self.runs.gradient)

    @property
    def hessian(self) -> Array:
        return self._arranged(self.runs.hessian)

    @property
    def converged(self) -> Array:
        return self._arranged(self.runs.converged)

    @property
    def met_wall(self) -> Array:
        return self._arranged(self.runs.met_wall)

    def responses(self) -> Array:
        """Return the derivatives of all of each set's parameters by its outer ones."""
        outer = self.bundle.outer
        responses = self.elimination.responses()
        responses[:, :, outer, np.arange(len(outer))] = 1
        return responses

    def corner(self, counted: Array | bool = True) -> Array:
        """Return the sum of the counted sets' Hessians in the outer parameters."""
        outer = self.bundle.outer
        corners = self.hessian[:, :, outer[:, None], outer]
        return np.asarray(corners.sum(axis=1, where=np.asarray(counted)[..., None, None]))

    def gradient_variances(self, experiments: Array, robustness: float | None) -> Array:
        """Return how the gradient of each set scatters. ``robustness`` is as for the ``Profile``."""
        variances = 2 * (1 if robustness is None else robustness) * self.hessian
        if robustness is not None:
            return variances
        for group, span in self.bundle.spans():
            if not group.cost.likelihood.weighted:
                continue
            theta = np.ascontiguousarray(self.theta[:, span].reshape(-1, self.runs.size))
            own = group.cost.objective(group.space).gradient_variance(theta, group.rows_in(experiments))
            if own is not None:
                variances[:, span] = np.nan_to_num(own, posinf=0, neginf=0).reshape(variances[:, span].shape)
        return variances


class Follower:
    """A follower keeps the sets of a bundle at their minima while the shared parameters move.

    Each run starts from the lowest point so far of its experiment, moved as the curvature there predicts.
    """

    def __init__(self, bundle: Bundle) -> None:
        first = bundle.groups[0]
        self.bundle = bundle
        self.objective = bundle.objective()
        self._problem = Problem(self.objective, bundle.space, first.unit)
        self._tolerance = _OF_A_SET._replace(full_steps=first.is_linear)
        experiments = first.cost.extent.batch if bundle.rows is None else None
        self._lowest = np.full(experiments or 1, np.inf)
        self._theta = np.repeat(bundle.theta[None], len(self._lowest), 0)
        self._responses = np.zeros((*self._theta.shape, len(bundle.outer)))

    @np.errstate(all="ignore")
    def minima_at(self, held: Array, experiments: Array) -> SetMinima:
        """Return the sets' minima at each of some points. ``held`` has the theta of the outer parameters there."""
        bundle = self.bundle
        if bundle.rows is not None:
            experiments = np.zeros(len(held), np.int64)
        problem = self._problem.within(self._limits_at(held))
        rows = bundle.rows_in(experiments)
        runs = go_downhill(problem, self._predicted(held, experiments), rows, self._tolerance)
        if not runs.all_regular:
            self._start_again(problem, runs, rows)
        found = SetMinima(bundle, runs, _eliminated(runs, problem.space, bundle.outer, len(held)))
        # Many points of one experiment are probes in all directions, of which none is a better start for the next.
        if bundle.rows is None or len(held) == 1:
            self._remember(found, experiments)
        return found

    def _limits_at(self, held: Array) -> ParameterSpace:
        """Return the limits of each run."""
        bundle = self.bundle
        lower = np.tile(bundle.lower, (len(held), 1))
        upper = np.tile(bundle.upper, (len(held), 1))
        lower[:, bundle.outer] = np.repeat(held, len(bundle.theta), 0)
        upper[:, bundle.outer] = lower[:, bundle.outer]
        return bundle.space.with_limits(lower, upper)

    def _predicted(self, held: Array, experiments: Array) -> Array:
        """Return the start of each run."""
        bundle = self.bundle
        known = self._theta[experiments]
        moves = _finite(held - known[:, 0, bundle.outer])
        responses = self._responses[experiments].reshape(len(held), bundle.theta.size, len(bundle.outer))
        predicted = known + (responses @ moves[..., None]).reshape(known.shape)
        # A start on a limit that the set did not have may be one where its cost does not exist.
        is_beyond = (predicted <= bundle.lower) | (predicted >= bundle.upper)
        return np.where(is_beyond, known, predicted).reshape(-1, known.shape[2])

    def _start_again(self, problem: Problem, runs: Minima, rows: Array) -> None:
        """Minimise the runs that have failed again, in place, with all the means that any profile has.

        Those lead a set in from behind a wall, find an edge that stops it, and move it to where its cost exists.
        """
        which = np.flatnonzero(~runs.converged)
        if not which.size:
            return
        first = self.bundle.theta[which % len(self.bundle.theta)]
        starts = np.where(runs.started[which, None], runs.theta[which], first)
        sizes = np.where(first != 0, abs(first), 1)
        again = held_minima(problem.of_runs(which), starts, rows[which], first, sizes, self._tolerance)
        is_as_low = again.reached < runs.reached[which] + _AS_LOW * again.unit
        is_better = (again.reached < runs.reached[which]) | (again.converged & is_as_low)
        runs[which[is_better]] = again[is_better]

    def _remember(self, found: SetMinima, experiments: Array) -> None:
        """Keep the minima of those experiments that are lower than they have been."""
        totals = found.value.sum(axis=1)
        is_lower = totals < self._lowest[experiments]
        if is_lower.any():
            self._lowest[experiments[is_lower]] = totals[is_lower]
            self._theta[experiments[is_lower]] = found.theta[is_lower]
            self._responses[experiments[is_lower]] = found.responses()[is_lower]


def _finite(numbers: Array) -> Array:
    return np.where(np.isfinite(numbers), numbers, 0)


def _eliminated(runs: Minima, limits: ParameterSpace, outer: Array, points: int) -> Elimination:
    """Return the elimination of the own parameters that can follow the outer ones: those that no limit holds.

    The loop has left a root of the inverse in each run. It serves unless a limit holds a parameter or it is imprecise.
    """
    # The derivatives by a fixed parameter may not exist, and must not spoil the others.
    runs.hessian[~np.isfinite(runs.hessian)] = 0
    roots = _finite(runs.root / np.sqrt(2 * runs.unit)[:, None, None])
    if not runs.all_regular:
        follows = (runs.theta > limits.lower) & (runs.theta < limits.upper)
        odd = np.flatnonzero((follows != limits.free).any(axis=1) | ~(runs.conditioning > TRUSTED))
        roots[odd] = roots_where_curved(runs.hessian[odd], follows[odd])
    shape = points, len(runs) // points, runs.size
    border = runs.hessian[..., outer]
    return Elimination.of(roots.reshape(*shape, runs.size), border.reshape(*shape, len(outer)))


class _Reached(NamedTuple):
    """These are the minima of one bundle at ``some`` points. ``slopes`` are those of its outer theta by the shared."""

    some: slice
    minima: SetMinima
    slopes: Array


class Profile(Objective):
    """This is the sum of the sets' minima, as a function of the shared theta in ``space``. A row is an experiment.

    Its gradient is that of the sets with their own parameters held, and its Hessian is Schur's complement. With
    ``robustness``, the variance of a gradient is that many times what its curvature implies.
    """

    def __init__(self, bundles: Sequence[Bundle], space: ParameterSpace, robustness: float | None) -> None:
        self._followers = [Follower(bundle) for bundle in bundles]
        self._transform = space.transform
        self._robustness = robustness
        self.newton = all(follower.objective.newton for follower in self._followers)
        self.has_false_edges = any(follower.objective.has_false_edges for follower in self._followers)
        self.precision = max(follower.objective.precision for follower in self._followers)

    def _held(self, bundle: Bundle, theta: Array) -> tuple[Array, Array]:
        """Return the theta of the bundle's outer parameters, and their derivatives by the shared theta."""
        ours = self._transform.of(bundle.where)
        theirs = bundle.space.transform.of(bundle.outer)
        held = theta[:, bundle.where]
        if ours == theirs:
            return held, np.ones(held.shape)
        values = ours.to_user(held)
        return theirs.to_solver(values), ours.slopes(values) / theirs.slopes(values)

    def _reach(self, theta: Array, rows: Array) -> Iterator[_Reached]:
        """Yield the minima of each bundle, at no more points at once than memory allows."""
        for follower in self._followers:
            sets, size = follower.bundle.theta.shape
            at_once = max(_CELLS_AT_ONCE // (sets * size * size), 1)
            held, slopes = self._held(follower.bundle, theta)
            for begin in range(0, len(theta), at_once):
                some = slice(begin, begin + at_once)
                yield _Reached(some, follower.minima_at(held[some], rows[some]), slopes[some])

    @np.errstate(all="ignore")
    def minima_at(self, theta: Array) -> list[SetMinima]:
        """Return the minima of each bundle, where ``theta`` has a row for each experiment."""
        experiments = np.arange(len(theta))
        return [follower.minima_at(self._held(follower.bundle, theta)[0], experiments) for follower in self._followers]

    @np.errstate(all="ignore")
    def values(self, theta: Array, rows: Array) -> Array:
        """Return the profile, or NaN where a set is still on its way down, since that would pass for a rise."""
        values = np.zeros(len(theta))
        for some, minima, _ in self._reach(theta, rows):
            values[some] += np.where(minima.converged, minima.value, np.nan).sum(axis=1)
        return values

    @np.errstate(all="ignore")
    @serial_algebra()
    def quadratics(self, theta: Array, rows: Array) -> Quadratics:
        whole = Quadratics.zeros(*theta.shape)
        before_elimination = np.zeros(theta.shape)
        for some, minima, slopes in self._reach(theta, rows):
            where = minima.bundle.where
            corner = minima.corner()
            complement = minima.elimination.complement(corner)
            whole.value[some] += minima.value.sum(axis=1)
            whole.gradient[some, where] += minima.gradient[..., minima.bundle.outer].sum(axis=1) * slopes
            whole.hessian[some, where[:, None], where] += complement * slopes[:, None] * slopes[..., None]
            # The curvature of a barrier is as large as one likes, and says nothing of what the data would have given.
            of_the_data = minima.corner(~minima.met_wall) if minima.met_wall.any() else corner
            before_elimination[some, where] += abs(np.einsum("rii->ri", of_the_data)) * slopes**2
        self._drop_what_is_absorbed(whole, before_elimination)
        return whole

    def _drop_what_is_absorbed(self, whole: Quadratics, before_elimination: Array) -> None:
        """Clear, in place, the derivatives by each shared parameter for which the sets' own make up entirely."""
        rounding = max(_ABSORBED, _MARGIN * self.precision) * before_elimination
        is_left = ~(abs(np.einsum("rii->ri", whole.hessian)) < rounding)
        whole.gradient[:] *= is_left
        whole.hessian[:] *= is_left[:, None] & is_left[..., None]

    @np.errstate(all="ignore")
    def gradient_variance(self, theta: Array, rows: Array) -> Array:
        whole = np.zeros((*theta.shape, theta.shape[1]))
        for some, minima, slopes in self._reach(theta, rows):
            where = minima.bundle.where
            responses = minima.responses() * slopes[:, None, None]
            variances = minima.gradient_variances(rows[some], self._robustness)
            whole[some, where[:, None], where] += (responses.swapaxes(2, 3) @ variances @ responses).sum(axis=1)
        return whole
