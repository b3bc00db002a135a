"""With errors in x, each point is moved to its most likely true x, where it becomes an ordinary point.

There it carries the error of x along the tangent of the curve. Shifts in x are in units of that error throughout.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from keenfit.costs.columns import Points, at_places, of_rows
from keenfit.costs.noise.gaussian.projection import BACKING_OFF, NO_WORSE, SETTLED, TANGENT, Uncertain, project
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


@np.errstate(all="ignore")
def project_each(term: CurveTerm, values: Array, rows: Array) -> Points:
    """Return the projections of independent points."""
    data = term.data
    fields = data.x[0], data.y, data.xerr, data.yerr
    x, y, xerr, yerr = (_of_problems(field, rows, data.size) for field in fields)
    shift, slope, _ = project(term.predictor, values, Uncertain(x, y, xerr, yerr))
    return Points.of(
        x=[x + shift * xerr],
        y=np.where(slope != 0, y + slope * shift * yerr, y),  # a masked point has an infinite error
        each_yerr=yerr * np.hypot(1, slope),
        gain=data.gain,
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
        tilt = np.clip(_rise(above, below) / TANGENT, -_STEEPEST * yerr, _STEEPEST * yerr) * used
        misses = np.nan_to_num(y - scan.here + tilt * scan.shift)
        pulls = np.linalg.solve(covariance.widened(tilt * tilt, used), misses[..., None])[..., 0]
        move = scan.reach * (tilt * pulls - scan.shift)
        if attempt == _MOST_STEPS_TOGETHER or not (abs(move) > SETTLED).any():
            break
        there = curve(x + (scan.shift + move) * xerr)
        scan = scan.after(move, there, chi2(scan.shift + move, there) <= chi2(scan.shift, scan.here) + NO_WORSE)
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
