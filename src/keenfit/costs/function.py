"""The user's own cost function, differentiated numerically."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass
from inspect import Parameter
from typing import Any, NamedTuple

import numpy as np

from keenfit.costs.cost import Cost
from keenfit.costs.term import Agreement, Extent, Family, Likelihood, Parameters, Term
from keenfit.engine.derivatives.steps import parabola, stencil
from keenfit.engine.ir.graph import Array
from keenfit.errors import InputError, listed
from keenfit.models.functions.called import name_of
from keenfit.solve.curvature.quadratics import Quadratics
from keenfit.solve.objective import DIFFERENCED_COST, Objective
from keenfit.solve.space import ParameterSpace

_IN_ORDER = Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD


class Call(NamedTuple):
    """A function that takes the first ``positional`` parameters in order and the rest by name; or, if that is None,
    all of them as one array."""

    function: Callable[..., Any]
    names: tuple[str, ...]
    positional: int | None

    def at(self, theta: Array) -> Any:
        if self.positional is None:
            return self.function(theta.copy())
        named = zip(self.names[self.positional :], theta[self.positional :], strict=True)
        return self.function(*theta[: self.positional], **dict(named))


def _arguments(function: Callable[..., Any]) -> list[Parameter]:
    """Return the arguments of a function. One that does not tell, as some in C, is taken to accept anything."""
    try:
        return list(inspect.signature(function).parameters.values())
    except ValueError:
        return [Parameter("args", Parameter.VAR_POSITIONAL), Parameter("named", Parameter.VAR_KEYWORD)]


def _hands_on_in_order(function: Callable[..., Any]) -> bool:
    """Return whether the function is a wrapper that shows the names of another, but takes no keywords itself."""
    if not hasattr(function, "__wrapped__") or not inspect.isfunction(function):
        return False
    kinds = {one.kind for one in inspect.signature(function, follow_wrapped=False).parameters.values()}
    return kinds == {Parameter.VAR_POSITIONAL}


def call_in_order(function: Callable[..., Any], names: tuple[str, ...]) -> Call:
    """Return the call for a start that is a sequence: with one array, unless the function takes separate numbers."""
    arguments = _arguments(function)
    in_order = [one for one in arguments if one.kind in _IN_ORDER]
    needed = [one.name for one in in_order if one.default is one.empty]
    kinds = {one.kind for one in arguments}
    is_starred = Parameter.VAR_POSITIONAL in kinds
    # A function of *args and **kwargs is mostly a wrapper, which says nothing of the one inside it.
    takes_numbers = len(needed) > 1 or (is_starred and not in_order and Parameter.VAR_KEYWORD not in kinds)
    if takes_numbers and (len(names) < len(needed) or (len(names) > len(in_order) and not is_starred)):
        raise InputError(
            f"{name_of(function)} takes {listed(needed)}, but start has {len(names)} values. Give start as a mapping"
            " from each name to its value."
        )
    return Call(function, names, len(names) if takes_numbers else None)


def call_by_names(function: Callable[..., Any], started: list[str], fixed: list[str]) -> Call:
    """Return the call for a start that is a mapping. Names that the function lacks go to its ** or else its *."""
    arguments = _arguments(function)
    given = list(dict.fromkeys([*started, *fixed]))
    named = [one for one in arguments if one.kind not in (one.VAR_KEYWORD, one.VAR_POSITIONAL)]
    missing = [one.name for one in named if one.default is one.empty and one.name not in given]
    if missing:
        raise InputError(
            f"start has no value for {missing[0]}, an argument of {name_of(function)}. It names: {', '.join(given)}."
        )
    own = [one.name for one in named if one.name in given]
    others = [name for name in given if name not in own]
    kinds = {one.kind for one in arguments}
    in_order = [one.name for one in named if one.kind is one.POSITIONAL_ONLY and one.name in given]
    if others and Parameter.VAR_POSITIONAL in kinds and Parameter.VAR_KEYWORD not in kinds:
        in_order = [one.name for one in named if one.kind in _IN_ORDER] + others
    elif _hands_on_in_order(function):
        in_order = [one.name for one in named if one.kind in _IN_ORDER][: len(own)]
    expected = [one.name for one in named if one.kind in _IN_ORDER][: len(in_order)]
    unplaced = [name for name in expected if name not in given]
    unplaced += [name for name in others if name in in_order and name not in started]
    if unplaced:
        raise InputError(f"{name_of(function)} takes its arguments in order, so start must name {unplaced[0]} too.")
    by_name = own + others if Parameter.VAR_KEYWORD in kinds else own
    return Call(function, tuple(dict.fromkeys(in_order + by_name)), len(in_order))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FunctionTerm(Term):
    """``ndata`` is the number of points, if the function is a χ²."""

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
        return _Differences(self._value, space)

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
        # Off the minimum too, where a change that only moves the minimum is of the first order.
        return np.array([self._value(values), self._value(values * (1 + 1e-6))])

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


def function_cost(call: Call, errordef: float, ndata: int | None) -> Cost:
    """Return the cost that is this function of the user's, divided by ``errordef``."""
    return Cost(FunctionTerm(call=call, errordef=errordef, ndata=ndata))


class _Differences(Objective):
    """Each step is tuned to raise the function by a set small amount, so it is a set small part of the error."""

    precision = DIFFERENCED_COST

    def __init__(self, function: Callable[[Array], float], space: ParameterSpace) -> None:
        self._function, self._space = function, space
        self._steps: dict[int, float] = {}

    def values(self, theta: Array, rows: Array) -> Array:
        return np.array([self._function(point) for point in theta])

    def quadratics(self, theta: Array, rows: Array) -> Quadratics:
        with np.errstate(all="ignore"):
            return Quadratics(np.array([self._at(point) for point in theta]), theta.shape[1])

    def _at(self, point: Array) -> Array:
        count, centre = len(point), self._function(point)
        gradient, hessian, probes = np.zeros(count), np.zeros((count, count)), {}

        def rise(shifts: dict[int, float]) -> float:
            moved = point.copy()
            moved[list(shifts)] += list(shifts.values())
            return self._function(moved) - centre

        for i in np.flatnonzero(self._space.free).tolist() if math.isfinite(centre) else ():
            probes[i], (gradient[i], hessian[i, i]) = self._along(i, point[i], max(1e-5, 1e-8 * abs(centre)), rise)
            for j in (j for j in probes if j != i):
                corners = 2 if probes[i][0][0] * probes[i][1][0] < 0 and probes[j][0][0] * probes[j][1][0] < 0 else 1
                pairs = zip(probes[i][:corners], probes[j], strict=False)
                hessian[i, j] = hessian[j, i] = sum(
                    (rise({i: a, j: b}) - ra - rb) / (corners * a * b) for (a, ra), (b, rb) in pairs
                )
        return np.concatenate([[centre], gradient, hessian.ravel()])

    def _along(
        self, i: int, value: float, wanted: float, rise: Callable[[dict[int, float]], float]
    ) -> tuple[list[tuple[float, float]], tuple[float, float]]:
        step, ceiling = self._steps.get(i, 1e-4 * (abs(value) or 1.0)), math.inf
        for attempt in range(24):
            a, b = stencil(value, step, self._space.lower[i], self._space.upper[i])
            probes = [(a, rise({i: a})), (b, rise({i: b}))]
            first, second = parabola(*probes[0], *probes[1])
            step, bend, slope = abs(a), abs(second) * a * a / 2, abs(first * a)
            if not math.isfinite(bend + slope):
                better = ceiling = step / 100
            elif not bend + slope:
                better = step * 1e4 if attempt < (3 if value else 10) else step
            else:
                # Where the function is straight, its slope limits the step instead.
                better = step * min(
                    math.sqrt(wanted / bend) if bend else 100, 1e4 * wanted / slope if slope else 100, 100
                )
                ceiling = step if better < step / 3 else ceiling
            if 1 / 3 < min(better, ceiling) / step < 3:
                break
            step = min(better, ceiling / 2)
        if bend + slope:
            self._steps[i] = abs(a)
        return probes, (first, second)
