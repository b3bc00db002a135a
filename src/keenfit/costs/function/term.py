"""This module defines the term whose value is that of a user's own cost function."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from keenfit.costs.function.calls import Call
from keenfit.costs.function.differences import Differences
from keenfit.costs.term import Agreement, Extent, Family, Likelihood, Parameters, Term
from keenfit.engine.ir.graph import Array
from keenfit.engine.runtime.unchanging import unchanging
from keenfit.errors import InputError
from keenfit.models.functions.called import name_of
from keenfit.solve.objective import Objective
from keenfit.solve.space import ParameterSpace

_BESIDE = 1e-6  # a relative move, small enough to stay where the function is defined


@unchanging(kw_only=True)
class FunctionTerm(Term):
    """This term is a function divided by ``errordef``. If it is a χ², ``ndata`` is its number of points."""

    call: Call
    errordef: float
    ndata: int | None

    @property
    def parameters(self) -> Parameters:
        return Parameters(self.call.names)

    @property
    def likelihood(self) -> Likelihood:
        return Likelihood(Family.OTHER)

    @property
    def extent(self) -> Extent:
        return Extent(1)

    def title(self) -> str:
        return f"Minimum of {name_of(self.call.function)}"

    def objective(self, space: ParameterSpace, rough: bool = False) -> Objective:
        return Differences(self._value, space)

    @np.errstate(all="ignore")
    def _answer(self, theta: Array) -> Any:
        return self.call.at(theta)

    def _value(self, theta: Array) -> float:
        try:
            answer = self._answer(theta)
        except (ArithmeticError, ValueError):
            return math.nan
        if np.size(answer) != 1 or answer is None:
            raise InputError(f"{name_of(self.call.function)} must return one number, not {answer!r:.60}.")
        return float(np.asarray(answer).item()) / self.errordef

    def fingerprint(self, values: Array) -> Array:
        # A change that only moves the minimum shows at first order beside it, and hardly at all on it.
        return np.array([self._value(values), self._value(values * (1 + _BESIDE))])

    def fault(self, values: Array) -> str:
        try:
            self._answer(values)
        except (ArithmeticError, ValueError) as error:
            return f": it raised {type(error).__name__}: {error}"
        return ""

    @property
    def has_chi2(self) -> bool:
        return True

    def agreement(self, values: Array, fmin: Array, free: Array | None = None) -> Agreement | None:
        return None if self.ndata is None else Agreement(fmin, self.ndata, self.ndata, 2 * self.ndata)
