"""A loosely known scale of a template may have a second minimum further up, where variations take the excess back.

With the scale held, what they add is nearly linear in them and has one minimum. So the scale's profile shows the other.
"""

from __future__ import annotations

import numpy as np

from keenfit.costs.cost import Cost
from keenfit.engine.ir.graph import Array
from keenfit.minima.problems import problem_of
from keenfit.solve.minima import Minima
from keenfit.solve.minimiser import minimise
from keenfit.solve.problem import ROUGH, VALUE_ONLY
from keenfit.solve.space import ParameterSpace

_LOOSE = 0.25  # a relative error
_MOST_TRIED, _MOST_RUNGS = 3, 6
_HIGH, _BARELY = 2.0, 1e-3  # in χ²
_STEEP = 1.5  # a profile that goes as this power of the distance, or a higher one, is still climbing


def errors_of_scales(cost: Cost, root: Array) -> Array:
    """0 for a parameter that has a measurement of its own."""
    measured = cost.parameters.morphs.union(*cost.measurements())
    return np.asarray(np.sqrt(np.einsum("...ij,...ij->...i", root, root)) * [one not in measured for one in cost.names])


@np.errstate(all="ignore")
def beyond_scales(
    cost: Cost, space: ParameterSpace, theta: Array, values: Array, errors: Array, rows: Array, base: ParameterSpace
) -> tuple[Array, Minima | None]:
    """The problems that have a lower minimum with a larger scale, and those minima."""
    errors = np.where((theta < space.upper) & np.isfinite(values[:, None] + errors), errors, 0)
    loose = np.where(errors > 0, errors / abs(theta), 0)
    loosest = np.argsort(-loose, axis=1, kind="stable")[:, :_MOST_TRIED]
    problems, rank = np.nonzero(np.take_along_axis(loose, loosest, axis=1) > _LOOSE)
    which, starts, owners, turns = loosest[problems, rank], theta[problems], list[Array](), list[Array]()
    for _ in range(_MOST_RUNGS):
        if not problems.size:
            break
        at, limits = (np.arange(len(problems)), which), space.of_runs(problems)
        lower, upper = (np.array(np.broadcast_to(ends, starts.shape)) for ends in (limits.lower, limits.upper))
        raised = starts[at] + np.maximum(abs(starts[at]), 2 * errors[problems, which])
        has_room = raised < upper[at]
        starts[at] = lower[at] = upper[at] = np.minimum(raised, upper[at])
        held = minimise(
            problem_of(cost, base).within(limits._replace(lower=lower, upper=upper)), starts, rows[problems], ROUGH
        )
        rise, climb = held.reached - values[problems], held.gradient[at] * (starts[at] - theta[problems, which])
        has_turned = held.started & ((rise < -_BARELY) | (climb < rise / 2 - _BARELY))
        owners, turns = [*owners, problems[has_turned]], [*turns, held.theta[has_turned]]
        goes_on = held.started & has_room & ((rise < _HIGH) | (climb < _STEEP * rise))
        problems, which, starts = problems[goes_on], which[goes_on], held.theta[goes_on]
    if not (problems := np.concatenate([problems[:0], *owners])).size:
        return problems, None
    freed = minimise(
        problem_of(cost, base).within(space.of_runs(problems)), np.vstack(turns), rows[problems], VALUE_ONLY
    )
    gains = np.where(freed.converged, values[problems] - freed.reached, 0)
    best = {problems[k]: k for k in np.argsort(gains).tolist() if gains[k] > _BARELY}
    return np.array([*best], np.int64), freed[[*best.values()]] if best else None
