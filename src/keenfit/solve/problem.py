"""A problem is all that the solver knows of a fit."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from keenfit.engine.ir.graph import Array
from keenfit.solve.objective import Objective
from keenfit.solve.space import ParameterSpace


class Unit(NamedTuple):
    """This says what counts as 1 in χ²: ``least``; or, with ``dof`` above 0, the value over that, if it is more."""

    dof: float = 0.0
    least: float = 1.0

    def at(self, value: Array) -> Array:
        return np.maximum(value / self.dof, self.least) if self.dof else np.full(np.shape(value), self.least)


def _none_is_linear(free: tuple[int, ...]) -> tuple[int, ...]:
    return ()


class Problem(NamedTuple):
    """A problem is an objective, the space in which it is minimised, and what is known of its form.

    ``linear`` picks, from the free parameters, those in which there is one minimum when the others are held. ``rough``
    is an objective that is cheaper and leads to nearly the same minimum, if the derivatives are numerical.
    """

    objective: Objective
    space: ParameterSpace
    unit: Unit = Unit()
    linear: Callable[[tuple[int, ...]], tuple[int, ...]] = _none_is_linear
    rough: Objective | None = None

    def within(self, space: ParameterSpace) -> Problem:
        """Return the same problem in other limits, which may differ from run to run."""
        return Problem(self.objective, space, self.unit, self.linear, self.rough)

    def of_runs(self, which: Array | slice | list[int] | int) -> Problem:
        """Return the problem of some runs of a batch."""
        return self if self.space.lower.ndim == 1 else self.within(self.space.of_runs(which))

    def holding(self, which: Array | int | list[int], theta: Array) -> Problem:
        """Return the problem with these parameters fixed where ``theta`` has them."""
        return self.within(self.space.holding(which, theta))

    def are_linear(self, parameters: Array) -> bool:
        """Return whether the parameters in this mask are linear all together."""
        places = tuple(np.flatnonzero(parameters).tolist())
        return len(self.linear(places)) == len(places)


class Tolerance(NamedTuple):
    """A run ends when less than ``goal`` of χ² will be left to gain after a step that gains less than ``close``.

    It may take ``most`` evaluations. ``full_steps`` trusts the quadratic model from the first step, as it can be
    trusted for linear parameters. Without ``errors``, the run's last curvature need not be precise, and a large problem
    keeps no matrices. Without ``valleys``, a run is not finished in straighter coordinates or in more digits.
    """

    goal: float = 1e-13
    close: float = 1e-6
    most: int = 400
    full_steps: bool = False
    errors: bool = True
    valleys: bool = True


VALUE_ONLY = Tolerance(goal=1e-8, close=1e-3, most=200, errors=False)
# This is enough to tell whether a start leads to something lower.
ROUGH = Tolerance(goal=1e-3, close=0.03, most=200, errors=False)
