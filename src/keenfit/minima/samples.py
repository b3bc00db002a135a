"""A fit of much data converges on ever larger samples first, so that the whole needs only two or three passes."""

from __future__ import annotations

import numpy as np

from keenfit.costs.cost import Cost
from keenfit.costs.search_data import thin
from keenfit.engine.ir.graph import Array
from keenfit.minima.problems import rough_problem_of
from keenfit.solve.errors.suspects import TRUSTED
from keenfit.solve.minima import Minima
from keenfit.solve.minimiser import go_downhill
from keenfit.solve.objective import ONLY_ROW
from keenfit.solve.problem import Tolerance, Unit
from keenfit.solve.space import ParameterSpace

_THINNINGS = (256, 32, 4)  # each sample is close enough to the next for a single step
_SMALLEST_SAMPLE = 1 << 11  # a smaller one takes no less time
_LARGEST_SAMPLE = 1 << 20
_FIRST_SAMPLE = Tolerance(goal=1e-3, close=0.1, most=60)
_ONE_STEP = Tolerance(goal=1e4, close=100, most=60)  # from the minimum of a smaller sample
_CHANCE = 10.0  # in χ², beside 2 for each parameter: what a fit may gain on the truth
_CLEAR = 3.0  # errors


def approach_on_samples(cost: Cost, space: ParameterSpace, theta: Array) -> Array:
    """Return a start that is closer to the minimum, or the same one."""
    tolerance = _FIRST_SAMPLE
    for size in _sample_sizes(cost.extent.size):
        sample = thin(cost, size)
        if sample is cost:
            break
        problem = rough_problem_of(sample, space)
        gain = cost.extent.size / size
        unit = Unit(problem.unit.dof / gain, problem.unit.least * gain)
        minimum = go_downhill(problem._replace(unit=unit), theta, ONLY_ROW, tolerance)
        if not minimum.converged[0]:
            continue
        # From a good start, the noise of a sample would only lead away.
        if tolerance is _FIRST_SAMPLE:
            gained = (problem.objective.values(theta, ONLY_ROW)[0] - minimum.value[0]) / minimum.unit[0]
            if gained < _CHANCE + 2 * len(space.free_places):
                continue
        if _shows_everything(cost, space, minimum):
            theta = minimum.theta
            tolerance = _ONE_STEP
    return theta


def _sample_sizes(points: int) -> list[int]:
    sizes = [points // thinning for thinning in _THINNINGS]
    sizes[-1] = min(sizes[-1], _LARGEST_SAMPLE)
    return [size for size in sizes if _SMALLEST_SAMPLE <= size <= _LARGEST_SAMPLE]


def _shows_everything(cost: Cost, space: ParameterSpace, minimum: Minima) -> bool:
    """Return whether a sample's minimum is clear of all limits and has every amplitude, a weak signal's too."""
    theta = minimum.theta[0]
    margins = _CLEAR * np.hypot.reduce(minimum.root[0], axis=1)
    # Of a function that cannot be looked into, any parameter may be an amplitude.
    is_amplitude = np.full(len(cost.names), not cost.likelihood.compiled)
    is_amplitude[[*cost.linear(space.free_places), *cost.structure.amplitudes]] = True
    is_inside = np.minimum(theta - space.lower, space.upper - theta) > margins
    is_present = ~is_amplitude | (abs(theta) > margins)
    return bool(minimum.conditioning[0] > TRUSTED and (is_inside & is_present)[space.free].all())
