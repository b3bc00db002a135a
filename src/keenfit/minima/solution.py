"""These are what the solver hands over: the minima of a batch, and each of them by itself."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from keenfit.costs import goodness
from keenfit.costs.cost import Cost
from keenfit.costs.experiment import Experiment
from keenfit.costs.term import Term
from keenfit.engine.ir.graph import Array
from keenfit.engine.runtime.caches import PARTS, cached, lazy
from keenfit.errors import Finding
from keenfit.solve.errors.roots import as_square
from keenfit.solve.errors.suspects import on_limits
from keenfit.solve.space import ParameterSpace

BAD_FIT = 3.1  # standard deviations of misfit: one sound fit in a thousand


class OtherMinimum(NamedTuple):
    """This is a minimum that was not taken, ``gap`` away in χ². The gap of a fit that failed is infinite."""

    values: Array
    gap: float
    why: str = ""  # a lower one was not taken


@dataclass(eq=False)
class Solution:
    """A solution is one minimum, with the ``root`` of theta's covariance and the ``unit`` that counts as 1 in χ².

    A fit has ``started`` if the cost had a value anywhere. The masks mark the parameters that are ``undetermined`` by
    the data, ``unbounded`` since they have run to infinity, ``pressed`` against a limit or a wall, or ``profiled``
    for their errors although they are not pressed.
    """

    cost: Cost
    space: ParameterSpace
    theta: Array
    fmin: float
    unit: float
    root: Array
    converged: bool
    started: bool
    undetermined: Array
    unbounded: Array
    pressed: Array
    profiled: Array
    abandoned: OtherMinimum | None = None  # where the fit from the user's start ended
    rival: OtherMinimum | None = None  # a lower minimum, to which this one did not give way
    bad_data: bool = False

    @classmethod
    def clear(cls, cost: Cost, space: ParameterSpace, theta: Array, fmin: float, unit: float, root: Array) -> Solution:
        """Return the solution for a minimum with nothing special about it."""
        none = _no_parameters(len(theta))
        return cls(cost, space, theta, fmin, unit, root, True, True, none, none, none, none)

    @classmethod
    def of_row(
        cls, batch: Cost, row: int, space: ParameterSpace, theta: Array, fmin: float, unit: float, root: Array
    ) -> Solution:
        """Return the solution for a row that was not examined. It is a clear minimum, unless its data is bad."""
        one = cls.clear(batch.rows(row), space, theta, fmin, unit, root)
        is_bad = batch.extent.bad_rows
        if is_bad is not None and is_bad[row]:
            return replace(one, theta=np.nan * theta, fmin=np.nan, converged=False, started=False, bad_data=True)
        return one

    @lazy
    def values(self) -> Array:
        return self.space.to_user(self.theta)

    @property
    def variances(self) -> Array:
        """The variance of each theta."""
        return np.asarray((self.root * self.root).sum(axis=1))

    @property
    def errors(self) -> Array:
        """The errors of the values as the solver has them, before any correction for weights or scatter."""
        root = self.space.transform.roots_to_user(self.root, self.values)
        return np.asarray(np.hypot.reduce(root, axis=1, initial=0.0))

    @lazy
    def sound(self) -> bool:
        """Whether this is a minimum that determines every parameter that matters."""
        if not self.converged or (self.undetermined.any() and not self.has_lost_a_background):
            return False
        # A model that collapses onto its data gains without bound, until the numbers give out. That looks like a wall.
        return not (self._is_on_a_wall and self._collapse_of_a_term())

    @property
    def _is_on_a_wall(self) -> bool:
        return bool(self.pressed.any() and (self.pressed & ~on_limits(self.space, self.theta, self.root)).any())

    @lazy
    def has_lost_a_background(self) -> bool:
        """Whether all that is undetermined is the shape of a background whose yield is 0."""
        if not (self.converged and self.undetermined.any()):
            return False
        lower, upper = self.space.user_limits()
        values = np.where(self.limited, np.where(self.theta == self.space.upper, upper, lower), self.values)
        for term, places in self.cost.having(Term):
            idle = False if term.predictor is None else term.predictor.idle_parameters(values[places])
            if (self.undetermined[places] & ~np.asarray(idle)).any():
                return False
        return True

    @lazy
    def limited(self) -> Array:
        """The mask of the parameters that rest on a limit or a wall."""
        return np.asarray((on_limits(self.space, self.theta, self.root) | self.pressed) & ~self.unbounded)

    @lazy
    def misfit(self) -> float:
        """A quick measure of how far the data lies from the model, in standard deviations."""
        if not self.started:
            return np.inf
        fitted = len(self.space.free_places)
        return float(goodness.misfit(self.cost, self.values[None], np.array([self.fmin]), fitted)[0])

    @lazy
    def collapse(self) -> Finding | None:
        """The finding of a term whose model has collapsed onto its data, if that is why the fit is not sound."""
        return None if self.sound or not self.started else self._collapse_of_a_term()

    def _collapse_of_a_term(self) -> Finding | None:
        for term, places in self.cost.having(Experiment):
            finding = term.collapse(self.values[places], self.space.free[places])
            if finding:
                return finding
        return None


@cached(PARTS)
def _no_parameters(size: int) -> Array:
    return np.broadcast_to(False, size)


class Solutions:
    """These are the minima of all the rows of a cost. A cost without rows has one.

    Most rows are clear minima, and are all in the arrays. One that needed care is also among the ``examined``, with a
    cost and a space of its own. If they are ``regular``, all rows are clear, and none is near a limit.
    """

    def __init__(
        self, cost: Cost, space: ParameterSpace, theta: Array, fmin: Array, unit: Array, root: Array, regular: bool
    ) -> None:
        self.cost = cost
        self.space = space
        self.theta = theta
        self.fmin = fmin
        self.unit = unit
        self.root = root
        self.regular = regular
        self.examined: dict[int, Solution] = {}
        self._misfit: Array | None = None

    @classmethod
    def of(cls, one: Solution) -> Solutions:
        """Return the batch that has only this solution."""
        arrays = one.theta[None].copy(), np.array([one.fmin]), np.array([one.unit]), as_square(one.root)[None]
        found = cls(one.cost, one.space, *arrays, regular=False)
        found.examined[0] = one
        return found

    def __len__(self) -> int:
        return len(self.theta)

    def __getitem__(self, k: int) -> Solution:
        if k in self.examined:
            return self.examined[k]
        theta = self.theta[k].copy()
        root = self.root[k].copy()
        if self.cost.extent.batch is not None:
            return Solution.of_row(self.cost, k, self.space, theta, self.fmin.item(k), self.unit.item(k), root)
        one = Solution.clear(self.cost, self.space, theta, self.fmin.item(k), self.unit.item(k), root)
        if self._misfit is not None:
            one.misfit = self._misfit.item(k)
        return one

    def __setitem__(self, k: int, one: Solution) -> None:
        self.theta[k] = one.theta
        self.fmin[k] = one.fmin if one.started else np.inf
        self.unit[k] = one.unit
        self.root[k] = as_square(one.root)
        self.examined[k] = one
        self.regular = False
        if self.cost.extent.batch is None:
            self.cost = one.cost
            self.space = one.space
        if self._misfit is not None:
            self._misfit[k] = one.misfit

    @property
    def usable(self) -> Array:
        """A new mask of the rows whose data can be fitted."""
        bad = self.cost.extent.bad_rows
        return np.array([True]).repeat(len(self.theta)) if bad is None else ~bad

    @property
    def sound(self) -> Array:
        """The mask of the rows whose solution is sound."""
        sound = self.usable
        for k, one in self.examined.items():
            sound[k] = one.sound
        return sound

    @property
    def limited(self) -> Array:
        """The mask of the rows with a parameter on a limit, on a wall or at infinity."""
        return self.limited_in(self.space.free)

    def limited_in(self, parameters: Array) -> Array:
        """Return in which rows one of the parameters in this mask is on a limit, on a wall or at infinity."""
        limited = np.zeros(len(self), dtype=bool)
        if (np.isfinite([self.space.lower, self.space.upper]) & parameters).any():
            limited = np.asarray((on_limits(self.space, self.theta, self.root) & parameters).any(axis=1))
        for k, one in self.examined.items():
            limited[k] = ((one.limited | one.unbounded) & parameters).any()
        return limited

    @property
    def misfit(self) -> Array:
        """The misfit of each row, which is worked out once."""
        if self._misfit is not None:
            return self._misfit
        if len(self.examined) == len(self.theta):
            misfit = np.empty(len(self.theta))
        else:
            misfit = goodness.misfit(self.cost, self.space.to_user(self.theta), self.fmin, len(self.space.free_places))
        for k, one in self.examined.items():
            misfit[k] = one.misfit
        self._misfit = misfit
        return misfit
