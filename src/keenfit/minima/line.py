"""The weighted straight line in closed form, in one pass over the data."""

from __future__ import annotations

import numpy as np

from keenfit.costs.cost import Cost
from keenfit.costs.curves import plain_squares
from keenfit.data.arrays import strided
from keenfit.engine.ir.graph import column, parameter, scalar
from keenfit.minima.problems import unit_of
from keenfit.minima.solution import Solution
from keenfit.solve.objective import ONLY_ROW
from keenfit.solve.space import ParameterSpace


def solve_line(cost: Cost, space: ParameterSpace) -> Solution | None:
    """Return the line, or None if all x are equal or there is more to the cost than independent errors in y.

    The sums are taken about a provisional centre and line, from a sample, so that neither a far origin of x nor a large
    trend in y cancels in them.
    """
    [term] = cost.terms
    squares = plain_squares(term)
    if squares is None or squares.objective_of is None:
        return None
    x, y = strided(squares.x, 1024), strided(squares.y, 1024)
    centre, level = float(x.mean()), float(y.mean())
    with np.errstate(all="ignore"):
        theta = np.array([[level, np.nan_to_num((x - centre) @ (y - level) / ((x - centre) @ (x - centre)))]])
    for _ in range(5):
        objective = squares.objective_of(
            parameter(0) + parameter(1) * (column("x0") - scalar("centre")), space, centre=centre
        )
        sums = objective.quadratics(theta, ONLY_ROW)
        [value], [gradient], [hessian] = sums.value, sums.gradient, sums.hessian
        weight, offset = hessian[0, 0] / 2, hessian[0, 1] / hessian[0, 0]
        moment = hessian[1, 1] / 2 - weight * offset**2
        if not (moment > 1e-14 * hessian[1, 1] and np.isfinite(value + moment)):
            if not abs(offset) > 4 * np.spacing(abs(centre)):
                return None
            theta[0, 0], centre = theta[0, 0] + theta[0, 1] * offset, centre + offset
            continue
        rise, tilt = -gradient[0] / (2 * weight), -(gradient[1] - offset * gradient[0]) / (2 * moment)
        gain, slope = weight * rise**2 + moment * tilt**2, theta[0, 1] + tilt
        height = theta[0, 0] + theta[0, 1] * offset + rise  # at the true centre, centre + offset
        if gain <= 100 * (value - gain) + weight * squares.rounding and weight * offset**2 <= 100 * moment:
            fmin = max(float(value - gain), 0.0)
            unit = float(unit_of(cost, space).at(np.array(fmin)))
            root = np.array([[1, -(centre + offset)], [0, 1]]) * np.sqrt(unit / np.array([weight, moment]))
            return Solution.clear(
                cost, space, np.array([height - slope * offset - slope * centre, slope]), fmin, unit, root
            )
        moved = centre + offset
        theta, centre = np.array([[height + slope * ((moved - centre) - offset), slope]]), moved
    return None
