"""This module fits a weighted straight line in closed form, in one pass over the data.

The sums are taken about a provisional line and centre, from a sample, so that neither a far origin of x nor a large
trend in y cancels in them. If those turn out to be poor, the pass is repeated about better ones.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from keenfit.costs.cost import Cost
from keenfit.costs.curves import PlainSquares, plain_squares
from keenfit.data.arrays import strided
from keenfit.engine.ir.graph import Array, column, parameter, scalar
from keenfit.minima.problems import unit_of
from keenfit.minima.solution import Solution
from keenfit.solve.objective import ONLY_ROW
from keenfit.solve.space import ParameterSpace

_SAMPLE = 1024  # points, for the provisional line
_MOST_PASSES = 5  # one nearly always does, and each further one gains most of the digits of a float
_LEAST_MOMENT = 1e-14  # of the moment about the provisional centre; less is only the rounding of a difference
_NO_OFFSET = 4  # spacings of the floats, within which the centre cannot be moved
_MOST_CANCELLED = 100  # times what is left of a sum: a pass may lose two digits


class _Line(NamedTuple):
    """This is the line that has this ``height`` at x = ``centre``."""

    centre: float
    height: float
    slope: float


class _Sums(NamedTuple):
    """These are the sums about a provisional line.

    The weighted mean of x lies ``offset`` from its centre. ``moment`` is the weighted sum of squares about that mean,
    unless it ``is_lost`` in rounding. ``gradient`` is that of ``chi2`` by the height and the slope.
    """

    chi2: float
    gradient: Array
    weight: float
    offset: float
    moment: float
    is_lost: bool


def solve_line(cost: Cost, space: ParameterSpace) -> Solution | None:
    """Return the line, or None if all x are equal or there is more to the cost than independent errors in y."""
    [term] = cost.terms
    squares = plain_squares(term)
    if squares is None or squares.objective_of is None:
        return None
    line = _line_through_a_sample(squares)
    for _ in range(_MOST_PASSES):
        sums = _sums_about(line, squares, space)
        height = line.height + line.slope * sums.offset  # at the mean of x
        mean = line.centre + sums.offset
        if sums.is_lost:
            if not abs(sums.offset) > _NO_OFFSET * np.spacing(abs(line.centre)):
                return None
            line = _Line(mean, height, line.slope)
            continue
        rise = -sums.gradient[0] / (2 * sums.weight)
        tilt = -(sums.gradient[1] - sums.offset * sums.gradient[0]) / (2 * sums.moment)
        height += rise
        slope = line.slope + tilt
        gain = sums.weight * rise**2 + sums.moment * tilt**2
        was_near_line = gain <= _MOST_CANCELLED * (sums.chi2 - gain) + sums.weight * squares.rounding
        was_near_mean = sums.weight * sums.offset**2 <= _MOST_CANCELLED * sums.moment
        if was_near_line and was_near_mean:
            intercept = height - slope * sums.offset - slope * line.centre
            fmin = max(float(sums.chi2 - gain), 0.0)
            unit = float(unit_of(cost, space).at(np.array(fmin)))
            root = np.array([[1, -mean], [0, 1]]) * np.sqrt(unit / np.array([sums.weight, sums.moment]))
            return Solution.clear(cost, space, np.array([intercept, slope]), fmin, unit, root)
        rounding_of_mean = (mean - line.centre) - sums.offset
        line = _Line(mean, height + slope * rounding_of_mean, slope)
    return None


def _line_through_a_sample(squares: PlainSquares) -> _Line:
    """Return the unweighted line through some of the points."""
    x = strided(squares.x, _SAMPLE)
    y = strided(squares.y, _SAMPLE)
    centre = float(x.mean())
    height = float(y.mean())
    with np.errstate(all="ignore"):
        slope = np.nan_to_num((x - centre) @ (y - height) / ((x - centre) @ (x - centre)))
    return _Line(centre, height, float(slope))


def _sums_about(line: _Line, squares: PlainSquares, space: ParameterSpace) -> _Sums:
    """Return the sums of one pass over all the points."""
    assert squares.objective_of is not None
    graph = parameter(0) + parameter(1) * (column("x0") - scalar("centre"))
    objective = squares.objective_of(graph, space, centre=line.centre)
    quadratics = objective.quadratics(np.array([[line.height, line.slope]]), ONLY_ROW)
    [chi2] = quadratics.value
    [hessian] = quadratics.hessian
    weight = hessian[0, 0] / 2
    offset = hessian[0, 1] / hessian[0, 0]
    moment = hessian[1, 1] / 2 - weight * offset**2
    is_lost = not (moment > _LEAST_MOMENT * hessian[1, 1] and np.isfinite(chi2 + moment))
    return _Sums(chi2, quadratics.gradient[0], weight, offset, moment, is_lost)
