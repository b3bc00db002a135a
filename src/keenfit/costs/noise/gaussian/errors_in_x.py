"""With errors in x, each point is moved to its most likely true x, where it becomes an ordinary point.

There it carries the error of x along the tangent of the curve. Shifts in x are in units of that error throughout.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from keenfit.costs.columns import Points, at_places, of_rows
from keenfit.costs.noise.gaussian.projection.closest import STEEPEST, balancing_slope, chi2_of_each, project
from keenfit.costs.noise.gaussian.projection.state import Projected, Uncertain
from keenfit.costs.noise.gaussian.projection.walks import BACKING_OFF, NO_WORSE, SETTLED, TANGENT
from keenfit.engine.ir.graph import Array
from keenfit.engine.runtime.kernel import Inputs
from keenfit.solve.curvature.quadratics import Quadratics
from keenfit.solve.objective import DIFFERENCED_MODEL, EXACT, Objective
from keenfit.solve.space import ParameterSpace

if TYPE_CHECKING:
    from keenfit.costs.noise.gaussian.covariance import Covariance
    from keenfit.costs.points.curve import CurveTerm

_CELLS_AT_ONCE = 1 << 18  # so that the arrays of a projection stay small
_MOST_STEPS_TOGETHER = 100  # correlated points converge slowly, since their steps leave out the bend
_UNBALANCED = 1e-2  # in errors of x: a point that is pulled on by more has not settled
_STEP_OF_A_DIFFERENCE = 1e-4  # of the error that a parameter would have alone, or else of its value

Curve = Callable[[Array], Array]  # the model at values of x that have a row for each problem


class _Scan(NamedTuple):
    """This is how far each point has been shifted, the curve there, and the share of the next step to take."""

    shift: Array
    here: Array
    reach: Array

    def after(self, move: Array, there: Array, is_better: Array) -> _Scan:
        """Return the state after a trial step, which is taken where it is better."""
        return _Scan(
            np.where(is_better, self.shift + move, self.shift),
            np.where(is_better, there, self.here),
            np.where(is_better, np.minimum(2 * self.reach, 1), self.reach / BACKING_OFF),
        )


def _curve_of(term: CurveTerm, values: Array) -> Curve:
    graph = term.predictor.graph()
    return lambda x: term.predictor.evaluate(graph, values, Inputs(at_places([np.ascontiguousarray(x)])))


def _of_problems(field: Array | float, rows: Array, size: int) -> Array:
    """Return a field of the data with an entry for each point of each problem."""
    entries = np.empty((len(rows), size))
    entries[:] = of_rows(field, rows)
    return entries


def _uncertain_points(term: CurveTerm, rows: Array) -> Uncertain:
    data = term.data
    return Uncertain(*(_of_problems(field, rows, data.size) for field in (data.x[0], data.y, data.xerr, data.yerr)))


def project_each(term: CurveTerm, values: Array, rows: Array) -> Points:
    """Return the projections of independent points."""
    points = _uncertain_points(term, rows)
    return _ordinary_points(term, points, project(term.predictor, values, points))


@np.errstate(all="ignore")
def _ordinary_points(term: CurveTerm, points: Uncertain, found: Projected) -> Points:
    """Return points with errors in y alone, which have the same χ² and derivatives as these projected ones."""
    x, y, xerr, yerr = points
    return Points.of(
        x=[x + found.shift * xerr],
        y=np.where(found.slope != 0, y + found.slope * found.shift * yerr, y),  # a masked point has an infinite error
        each_yerr=yerr * np.hypot(1, found.slope),
        gain=term.data.gain,
    )


@np.errstate(all="ignore")
def project_together(term: CurveTerm, covariance: Covariance, values: Array, rows: Array) -> Points:
    """Return the projections of correlated points, which move together. Without errors in x they stay."""
    data = term.data
    yerr = _of_problems(covariance.errors(data), rows, data.size)
    still = data.of_problems(rows).changed(each_yerr=yerr, tilt=np.zeros(yerr.shape), common_yerr=1.0)
    if not data.has_xerr:
        return still
    x, y, xerr = (_of_problems(field, rows, data.size) for field in (data.x[0], data.y, data.xerr))
    used = np.isfinite(yerr)
    whitening = covariance.whitening if used.all() else covariance.whitening_of(still)
    curve = _curve_of(term, values)

    def chi2(shift: Array, there: Array) -> Array:
        residuals = (whitening @ (y - there)[..., None])[..., 0]
        return np.asarray((residuals**2 + shift * shift).sum(axis=1, keepdims=True))

    # By itself each point finds the right stretch of the curve, which steps that are taken together would not.
    alone = project(term.predictor, values, Uncertain(x, y, xerr, yerr)).shift
    scan = _Scan(alone, curve(x + alone * xerr), np.ones((len(values), 1)))
    for attempt in range(1, _MOST_STEPS_TOGETHER + 1):
        above = curve(x + (scan.shift + TANGENT) * xerr) - scan.here
        below = curve(x + (scan.shift - TANGENT) * xerr) - scan.here
        tilt = np.clip(_rise(above, below) / TANGENT, -STEEPEST * yerr, STEEPEST * yerr) * used
        misses = np.nan_to_num(y - scan.here + tilt * scan.shift)
        pulls = np.linalg.solve(covariance.widened(tilt * tilt, used), misses[..., None])[..., 0]
        move = scan.reach * (tilt * pulls - scan.shift)
        if attempt == _MOST_STEPS_TOGETHER or not (abs(move) > SETTLED).any():
            break
        there = curve(x + (scan.shift + move) * xerr)
        scan = scan.after(move, there, chi2(scan.shift + move, there) <= chi2(scan.shift, scan.here) + NO_WORSE)
    # A point that has not settled, as in a corner, gets the tilt at which it would have. Its χ² is then not too low.
    whitened = whitening @ np.nan_to_num(y - scan.here)[..., None]
    pulls = (whitening.swapaxes(-1, -2) @ whitened)[..., 0]
    balancing = yerr * balancing_slope(scan.shift, pulls * yerr)
    tilt = np.where((abs(tilt * pulls - scan.shift) > _UNBALANCED) & used, balancing, tilt)
    return Points.of(
        x=[np.ascontiguousarray(x + scan.shift * xerr)],
        y=np.ascontiguousarray(y + tilt * scan.shift),
        each_yerr=np.ascontiguousarray(np.hypot(yerr, tilt)),
        tilt=np.ascontiguousarray(tilt),
        common_yerr=1.0,
        gain=data.gain,
    )


def _rise(above: Array, below: Array) -> Array:
    """Return the rise of the curve over one step, from its changes to both sides, or to the one where it has any."""
    rise = np.select([np.isnan(below), np.isnan(above)], [above, -below], (above - below) / 2)
    return np.asarray(np.nan_to_num(rise, posinf=0, neginf=0))


class OnProjectedPoints(Objective):
    """This is least squares on points that are projected anew for each problem."""

    newton = False
    has_false_edges = True  # a point may be projected onto another stretch of the curve

    def __init__(self, term: CurveTerm, space: ParameterSpace, rough: bool) -> None:
        self._term = term
        self._space = space
        self._rough = rough
        self.precision = DIFFERENCED_MODEL if term.model.functions else EXACT

    def _spans(self, count: int) -> Iterator[slice]:
        """Yield a few of so many problems at a time."""
        term = self._term
        cells = term.data.size if term.noise.covariance is None else term.data.size**2
        step = max(1, _CELLS_AT_ONCE // cells)
        return (slice(begin, begin + step) for begin in range(0, count, step))

    def _on(self, moved: Points) -> Objective:
        objective: Objective = self._term.noise.objective_on(self._term, moved, self._space, self._rough)
        return objective

    def _projected(self, theta: Array, rows: Array) -> Objective:
        """Return the objective whose row k has the points as they are projected for problem k."""
        return self._on(self._term.noise.projected(self._term, self._space.to_user(theta), rows))

    def values(self, theta: Array, rows: Array) -> Array:
        parts = [(theta[span], rows[span]) for span in self._spans(len(theta))]
        return np.concatenate([self._projected(*part).values(part[0], np.arange(len(part[0]))) for part in parts])

    def triangles(self, theta: Array, rows: Array) -> Array:
        parts = [(theta[span], rows[span]) for span in self._spans(len(theta))]
        found = [self._projected(*part).triangles(part[0], np.arange(len(part[0]))) for part in parts]
        return np.concatenate([np.asarray(triangles) for triangles in found])

    def quadratics(self, theta: Array, rows: Array) -> Quadratics:
        answers = [self._quadratics(theta[span], rows[span]).packed for span in self._spans(len(theta))]
        return Quadratics(np.concatenate(answers), theta.shape[1])

    def _quadratics(self, theta: Array, rows: Array) -> Quadratics:
        """Return the quadratics of a few problems. A cornered point moves with its corner, which no tangent shows."""
        term = self._term
        own_rows = np.arange(len(theta))
        if term.noise.covariance is not None or term.likelihood.robust:
            return self._projected(theta, rows).quadratics(theta, own_rows)
        points = _uncertain_points(term, rows)
        found = project(term.predictor, self._space.to_user(theta), points)
        moved = _ordinary_points(term, points, found)
        is_cornered = found.is_cornered > 0
        if not is_cornered.any():
            return self._on(moved).quadratics(theta, own_rows)
        # Their places are put where the curve has derivatives, and their errors make them count for nothing.
        settled = moved.x[0][own_rows, is_cornered.argmin(axis=1), None]
        rest = moved.changed(
            x=[np.where(is_cornered, settled, moved.x[0])], each_yerr=np.where(is_cornered, np.inf, moved.yerr)
        )
        answers = self._on(rest).quadratics(theta, own_rows)
        for k in np.flatnonzero(is_cornered.any(axis=1)).tolist():
            self._add_cornered(answers, k, theta[k], rows[k], is_cornered[k])
        return answers

    @np.errstate(all="ignore")
    def _add_cornered(self, answers: Quadratics, k: int, theta: Array, row: int, is_cornered: Array) -> None:
        """Add the cornered points to the quadratics of problem k, in place, with derivatives by differences."""
        errors = np.sqrt(2 / answers.hessian[k].diagonal())
        steps = _STEP_OF_A_DIFFERENCE * np.where(np.isfinite(errors), errors, np.where(theta != 0, abs(theta), 1))
        around = theta + np.vstack([np.zeros(len(theta)), np.diag(steps), -np.diag(steps)])
        points = _uncertain_points(self._term, np.full(len(around), row))
        chi2 = chi2_of_each(project(self._term.predictor, self._space.to_user(around), points))[:, is_cornered]
        above, below = np.split(np.sqrt(chi2[1:]), 2)
        jacobian = np.nan_to_num((above - below) / (2 * steps[:, None]))
        gain = self._term.data.gain
        answers.value[k] += gain * chi2[0].sum()
        answers.gradient[k] += 2 * gain * jacobian @ np.sqrt(chi2[0])
        answers.hessian[k] += 2 * gain * jacobian @ jacobian.T
