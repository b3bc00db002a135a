"""What the solver hands over: the minima of a batch, and each of them by itself."""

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
    """``gap`` is its distance in χ² from the one that stands; it is infinite for a fit that failed."""

    values: Array
    gap: float
    why: str = ""  # a lower one was not taken


@dataclass(eq=False)
class Solution:
    """``theta`` and the covariance's ``root`` are in the solver's space. ``unbounded`` parameters have run to
    infinity."""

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
        none = _no_parameters(len(theta))
        return cls(cost, space, theta, fmin, unit, root, True, True, none, none, none, none)

    @classmethod
    def of_row(
        cls, batch: Cost, row: int, space: ParameterSpace, theta: Array, fmin: float, unit: float, root: Array
    ) -> Solution:
        """Of a row that was not examined: it is a clear minimum, unless its data is bad."""
        one = cls.clear(batch.rows(row), space, theta, fmin, unit, root)
        if (bad := batch.extent.bad_rows) is not None and bad[row]:
            return replace(one, theta=np.nan * theta, fmin=np.nan, converged=False, started=False, bad_data=True)
        return one

    @lazy
    def values(self) -> Array:
        return self.space.to_user(self.theta)

    @property
    def variances(self) -> Array:
        return np.asarray((self.root * self.root).sum(axis=1))

    @property
    def errors(self) -> Array:
        """From the curvature alone, in the user's terms."""
        return np.asarray(
            np.hypot.reduce(self.space.transform.roots_to_user(self.root, self.values), axis=1, initial=0.0)
        )

    @lazy
    def sound(self) -> bool:
        return self.converged and (not self.undetermined.any() or self.has_lost_a_background)

    @lazy
    def has_lost_a_background(self) -> bool:
        """Whether all that is undetermined is the shape of one whose yield is 0. The rest is then as without it."""
        if not (self.converged and self.undetermined.any()):
            return False
        values = np.where(
            self.limited,
            self.space.user_limits()[(self.space.upper == self.theta) * 1, np.arange(len(self.theta))],
            self.values,
        )
        for term, places in self.cost.having(Term):
            idle = False if term.predictor is None else term.predictor.idle_parameters(values[places])
            if (self.undetermined[places] & ~np.asarray(idle)).any():
                return False
        return True

    @lazy
    def limited(self) -> Array:
        return np.asarray((on_limits(self.space, self.theta, self.root) | self.pressed) & ~self.unbounded)

    @lazy
    def misfit(self) -> float:
        if not self.started:
            return np.inf
        fitted = len(self.space.free_places)
        return float(goodness.misfit(self.cost, self.values[None], np.array([self.fmin]), fitted)[0])

    @lazy
    def collapse(self) -> Finding | None:
        for term, places in self.cost.having(Experiment) if self.started and not self.sound else ():
            if finding := term.collapse(self.values[places], self.space.free[places]):
                return finding
        return None


@cached(PARTS)
def _no_parameters(size: int) -> Array:
    return np.broadcast_to(False, size)


class Solutions:
    """Of each row of a cost; a cost without rows has one.

    Most rows are clear minima, and are all in the arrays. One that needed care is also among the ``examined``, with a
    cost and a space of its own. If they are ``regular``, all rows are clear, and none is near a limit.
    """

    def __init__(
        self, cost: Cost, space: ParameterSpace, theta: Array, fmin: Array, unit: Array, root: Array, regular: bool
    ) -> None:
        self.cost, self.space, self.regular = cost, space, regular
        self.theta, self.fmin, self.unit, self.root = theta, fmin, unit, root
        self.examined: dict[int, Solution] = {}
        self._misfit: Array | None = None

    @classmethod
    def of(cls, one: Solution) -> Solutions:
        arrays = one.theta[None].copy(), np.array([one.fmin]), np.array([one.unit]), as_square(one.root)[None]
        found = cls(one.cost, one.space, *arrays, regular=False)
        found.examined[0] = one
        return found

    def __len__(self) -> int:
        return len(self.theta)

    def __getitem__(self, k: int) -> Solution:
        if k in self.examined:
            return self.examined[k]
        theta, root = self.theta[k].copy(), self.root[k].copy()
        one = Solution.of_row(self.cost, k, self.space, theta, self.fmin.item(k), self.unit.item(k), root)
        if self._misfit is not None and self.cost.extent.batch is None:
            one.misfit = self._misfit.item(k)
        return one

    def __setitem__(self, k: int, one: Solution) -> None:
        self.theta[k], self.unit[k], self.root[k] = one.theta, one.unit, as_square(one.root)
        self.fmin[k], self.examined[k], self.regular = one.fmin if one.started else np.inf, one, False
        if self.cost.extent.batch is None:
            self.cost, self.space = one.cost, one.space
        if self._misfit is not None:
            self._misfit[k] = one.misfit

    @property
    def usable(self) -> Array:
        bad = self.cost.extent.bad_rows
        return np.array([True]).repeat(len(self.theta)) if bad is None else ~bad

    @property
    def sound(self) -> Array:
        sound = self.usable
        for k, one in self.examined.items():
            sound[k] = one.sound
        return sound

    @property
    def limited(self) -> Array:
        """The rows with a parameter on a limit or at infinity."""
        return self.limited_in(self.space.free)

    def limited_in(self, parameters: Array) -> Array:
        limited = np.zeros(len(self), dtype=bool)
        if (np.isfinite(self.space[:2]) & parameters).any():
            limited = np.asarray((on_limits(self.space, self.theta, self.root) & parameters).any(axis=1))
        for k, one in self.examined.items():
            limited[k] = ((one.limited | one.unbounded) & parameters).any()
        return limited

    @property
    def misfit(self) -> Array:
        if self._misfit is None:
            if len(self.examined) == len(self.theta):
                self._misfit = np.empty(len(self.theta))
            else:
                self._misfit = goodness.misfit(
                    self.cost, self.space.to_user(self.theta), self.fmin, len(self.space.free_places)
                )
            for k, one in self.examined.items():
                self._misfit[k] = one.misfit
        return self._misfit
