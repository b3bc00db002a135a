"""With errors in x, each point is moved to its most likely true x, where it becomes an ordinary point.

There it carries the error of x along the tangent of the curve. Shifts in x are in units of that error throughout.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from keenfit.costs.columns import Points, at_places, of_rows
from keenfit.engine.ir.graph import Array
from keenfit.engine.runtime.kernel import Inputs
from keenfit.solve.curvature.quadratics import Quadratics
from keenfit.solve.objective import DIFFERENCED_MODEL, EXACT, Objective
from keenfit.solve.space import ParameterSpace

if TYPE_CHECKING:
    from keenfit.costs.noise.gaussian.covariance import Covariance
    from keenfit.costs.points.curve import CurveTerm

_CELLS_AT_ONCE = 1 << 18  # so that the arrays of a projection stay small
_MOST_STEPS = 60
_MOST_STEPS_TOGETHER = 100  # correlated points converge more slowly, since their steps leave out the bend
_TANGENT = 1e-3  # the shift over which a slope is taken
_SETTLED = 1e-7  # a step that is no longer worth taking, in standard deviations
_LEAST_STEP = 4  # roundings of x, so that a difference is not 0
_ROUNDINGS_IN_A_STEP = 1e3  # of x; a smaller step is lost in the noise of the slope
_NO_WORSE = 1e-9  # in χ²; a step that loses less is rounding
_LEAST_CURVATURE = 0.3  # of Gauss and Newton's; the true one may be negative, far inside a bend
_BACKING_OFF = 4  # the factor by which a step is shortened when it has failed
_STEEPEST = 1e6  # times the error of y; a larger tilt would make the covariance singular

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
            np.where(is_better, np.minimum(2 * self.reach, 1), self.reach / _BACKING_OFF),
        )


def _curve_of(term: CurveTerm, values: Array) -> Curve:
    graph = term.predictor.graph()
    return lambda x: term.predictor.evaluate(graph, values, Inputs(at_places([np.ascontiguousarray(x)])))


def _of_problems(field: Array | float, rows: Array, size: int) -> Array:
    return np.broadcast_to(of_rows(field, rows), (len(rows), size))


@np.errstate(all="ignore")
def project_each(term: CurveTerm, values: Array, rows: Array) -> Points:
    """Return the projections of independent points, by Newton's method on the shift of each."""
    data = term.data
    x, y, xerr, yerr = (_of_problems(field, rows, data.size) for field in (data.x[0], data.y, data.xerr, data.yerr))
    curve = _curve_of(term, values)
    step = np.where(xerr > 0, np.maximum(_TANGENT * xerr, _LEAST_STEP * np.spacing(abs(x))), 0)
    settled = _SETTLED + _ROUNDINGS_IN_A_STEP * np.spacing(abs(x)) / xerr
    scan = _Scan(np.zeros(x.shape), curve(x), np.ones(x.shape))
    for attempt in range(1, _MOST_STEPS + 1):
        true_x = x + scan.shift * xerr
        first, second = _derivatives(curve, true_x, scan.here, step)
        slope = first * xerr / yerr
        bend = second * xerr**2 / yerr
        miss = (y - scan.here) / yerr
        curvature = np.maximum(1 + slope**2 - miss * bend, _LEAST_CURVATURE * (1 + slope**2))
        move = scan.reach * (miss * slope - scan.shift) / curvature
        if attempt == _MOST_STEPS or not (abs(move) * np.hypot(1, slope) > settled).any():
            break
        there = curve(x + (scan.shift + move) * xerr)
        after = ((y - there) / yerr) ** 2 + (scan.shift + move) ** 2
        scan = scan.after(move, there, after <= miss**2 + scan.shift**2 + _NO_WORSE)
    return Points.of(
        x=[np.ascontiguousarray(true_x)],
        y=np.ascontiguousarray(y + np.nan_to_num(slope * scan.shift * yerr)),
        each_yerr=np.ascontiguousarray(yerr * np.hypot(1, slope)),
        gain=data.gain,
    )


def _derivatives(curve: Curve, x: Array, here: Array, step: Array) -> tuple[Array, Array]:
    """Return the first and second derivatives by differences. At the edge of its domain they look to one side."""
    above = curve(x + step)
    below = curve(x - step)
    ahead = np.where(np.isfinite(above), step, 0)
    behind = np.where(np.isfinite(below), step, 0)
    above = np.where(ahead > 0, above, here)
    below = np.where(behind > 0, below, here)
    first = np.nan_to_num((above - below) / ((x + ahead) - (x - behind)))
    second = np.nan_to_num((above - 2 * here + below) / (ahead * behind), posinf=0, neginf=0)
    return first, second


@np.errstate(all="ignore")
def project_together(term: CurveTerm, covariance: Covariance, values: Array, rows: Array) -> Points:
    """Return the projections of correlated points, which move together. Without errors in x they stay."""
    data = term.data
    yerr = _of_problems(covariance.errors(data), rows, data.size)
    still = data.of_problems(rows).changed(each_yerr=yerr.copy(), tilt=np.zeros(yerr.shape), common_yerr=1.0)
    if not data.has_xerr:
        return still
    [x] = still.x
    y = still.y
    xerr = _of_problems(data.xerr, rows, data.size)
    used = np.isfinite(yerr)
    whitening = covariance.whitening if used.all() else covariance.whitening_of(still)
    curve = _curve_of(term, values)

    def chi2(shift: Array, there: Array) -> Array:
        residuals = (whitening @ (y - there)[..., None])[..., 0]
        return np.asarray((residuals**2 + shift * shift).sum(axis=1, keepdims=True))

    scan = _Scan(np.zeros(x.shape), curve(x), np.ones((len(values), 1)))
    for attempt in range(1, _MOST_STEPS_TOGETHER + 1):
        above = curve(x + (scan.shift + _TANGENT) * xerr) - scan.here
        below = curve(x + (scan.shift - _TANGENT) * xerr) - scan.here
        tilt = np.clip(_rise(above, below) / _TANGENT, -_STEEPEST * yerr, _STEEPEST * yerr) * used
        misses = np.nan_to_num(y - scan.here + tilt * scan.shift)
        pulls = np.linalg.solve(covariance.widened(tilt * tilt, used), misses[..., None])[..., 0]
        move = scan.reach * (tilt * pulls - scan.shift)
        if attempt == _MOST_STEPS_TOGETHER or not (abs(move) > _SETTLED).any():
            break
        there = curve(x + (scan.shift + move) * xerr)
        scan = scan.after(move, there, chi2(scan.shift + move, there) <= chi2(scan.shift, scan.here) + _NO_WORSE)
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

    def _pieces(self, theta: Array, rows: Array) -> Iterator[tuple[Objective, Array, Array]]:
        """Yield the objective for a few of the problems at a time, with their parameters and their rows in it."""
        term = self._term
        cells = term.data.size if term.noise.covariance is None else term.data.size**2
        step = max(1, _CELLS_AT_ONCE // cells)
        for begin in range(0, len(theta), step):
            some = theta[begin : begin + step]
            moved = term.noise.projected(term, self._space.to_user(some), rows[begin : begin + step])
            yield term.noise.objective_on(term, moved, self._space, self._rough), some, np.arange(len(some))

    def quadratics(self, theta: Array, rows: Array) -> Quadratics:
        answers = [objective.quadratics(some, own).packed for objective, some, own in self._pieces(theta, rows)]
        return Quadratics(np.concatenate(answers), theta.shape[1])

    def triangles(self, theta: Array, rows: Array) -> Array:
        pieces = self._pieces(theta, rows)
        return np.concatenate([np.asarray(objective.triangles(some, own)) for objective, some, own in pieces])
