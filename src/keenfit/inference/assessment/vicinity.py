"""This is the one rule for the checks that a summary makes on a function that is not compiled.

Such a function may be slow, and at wild values it may never return, as when it solves a differential equation. So a
check that nobody has asked for calls it only in the *vicinity* of the minimum, and only a few times as often as a fit
does. A check that needs more is given up.
"""

from __future__ import annotations

import numpy as np

from keenfit.costs.cost import Cost
from keenfit.engine.ir.graph import Array
from keenfit.inference.assessment.fit import Fit
from keenfit.inference.uncertainty.held import scales_of
from keenfit.solve.curvature.quadratics import Quadratics
from keenfit.solve.objective import ONLY_ROW, Objective
from keenfit.solve.problem import Problem
from keenfit.solve.space import ParameterSpace

_FARTHEST = 5.0  # errors
# A usual fit takes so many steps with rough derivatives, and then so many with precise ones.
_ROUGH_STEPS = 10
_PRECISE_STEPS = 2
_FITS = 5  # usual ones, whose calls the checks of one summary may take
# The cost is a parabola in a parameter if its rises to the two sides differ by no more than these together.
_LOPSIDED = 0.05  # of their sum
_NEGLIGIBLE = 0.01  # in χ²
_NEAREST_TO_ZERO = 0.1  # of its value, for a parameter that keeps its sign


class OutOfReach(Exception):
    """A check would have to call the user's function outside the vicinity, or more often than it may."""


class NearbyFit(Fit):
    """This is a fit whose problems raise ``OutOfReach`` before they would break the rule.

    ``vicinity`` has the limits within which they call the function.
    """

    def __init__(self, fit: Fit) -> None:
        self.__dict__.update(vars(fit))
        self.vicinity = _vicinity_of(fit)
        # These are the calls for one set of numerical derivatives.
        self._rough_price = 1 + fit.fitted
        self._precise_price = 1 + 2 * fit.fitted
        if not fit.cost.likelihood.is_squares:
            self._precise_price += fit.fitted * (fit.fitted - 1)
        self._calls_left = _FITS * (_ROUGH_STEPS * self._rough_price + _PRECISE_STEPS * self._precise_price)

    def problem(self, cost: Cost) -> Problem:
        plain = super().problem(cost)
        if plain.rough is None:
            return plain._replace(objective=_Metered(plain.objective, self, self._precise_price))
        rough = _Metered(plain.rough, self, self._rough_price)
        if cost.likelihood.is_squares:  # rough derivatives then lead to the two digits that a summary shows
            return plain._replace(objective=rough, rough=None)
        return plain._replace(objective=_Metered(plain.objective, self, self._precise_price), rough=rough)

    @np.errstate(all="ignore")
    def drawn_in(self, points: Array) -> tuple[Array, Array]:
        """Return these thetas drawn towards the minimum into the vicinity, and the share of its way that each keeps."""
        theta = self.solution.theta
        moves = points - theta
        allowed = self.vicinity.clip(points) - theta
        shares = np.where(allowed == moves, 1, allowed / moves).min(axis=1)
        return self.vicinity.clip(theta + shares[:, None] * moves), shares

    def pay_for(self, theta: Array, price: int) -> None:
        """Take so many calls for each of these vectors from those that are left, if the rule allows them."""
        calls = price * len(theta)
        if calls > self._calls_left or (theta < self.vicinity.lower).any() or (theta > self.vicinity.upper).any():
            raise OutOfReach
        self._calls_left -= calls


class _Metered(Objective):
    """This objective pays the fit before each answer. One with derivatives has this ``price``."""

    def __init__(self, inner: Objective, fit: NearbyFit, price: int) -> None:
        self._inner = inner
        self._fit = fit
        self._price = price
        self.newton = inner.newton
        self.precision = inner.precision
        self.has_walls = inner.has_walls
        self.has_false_edges = inner.has_false_edges

    def quadratics(self, theta: Array, rows: Array) -> Quadratics:
        self._fit.pay_for(theta, self._price)
        return self._inner.quadratics(theta, rows)

    def values(self, theta: Array, rows: Array) -> Array:
        self._fit.pay_for(theta, 1)
        return self._inner.values(theta, rows)

    def triangles(self, theta: Array, rows: Array) -> Array | None:
        self._fit.pay_for(theta, self._price)
        return self._inner.triangles(theta, rows)

    def softened(self, softness: float) -> Objective:
        return _Metered(self._inner.softened(softness), self._fit, self._price)

    def folds(self, theta: Array, rows: Array) -> Array | None:
        self._fit.pay_for(theta, self._price)
        return self._inner.folds(theta, rows)


def _vicinity_of(fit: Fit) -> ParameterSpace:
    """Return the limits of the vicinity: some errors to each side, or the whole range between the user's limits.

    Many a function breaks down where a rate or a width turns negative. So a parameter keeps its sign, unless a limit
    allows the other one, or the cost is a parabola in it, as in an offset or an amplitude.
    """
    space = fit.space
    theta = fit.solution.theta
    reaches = np.where(space.has_users_range, np.inf, _FARTHEST * scales_of(fit))
    lower = np.maximum(theta - reaches, space.lower)
    upper = np.minimum(theta + reaches, space.upper)
    has_no_limit = np.isinf(np.where(theta > 0, space.lower, space.upper))
    for k in np.flatnonzero((lower < 0) & (upper > 0) & has_no_limit).tolist():
        if not _is_a_parabola_in(fit, k):
            (lower if theta[k] > 0 else upper)[k] = _NEAREST_TO_ZERO * theta[k]
    return space._replace(lower=lower, upper=upper)


def _is_a_parabola_in(fit: Fit, k: int) -> bool:
    """Return whether the cost rises alike when parameter k alone loses half its value, and when it gains as much."""
    solution = fit.solution
    points = np.tile(solution.theta, (2, 1))
    points[:, k] *= [0.5, 1.5]
    values = fit.cost.objective(fit.space).values(fit.space.clip(points), ONLY_ROW.repeat(2))
    inwards, outwards = (values - solution.fmin) / solution.unit
    return bool(abs(inwards - outwards) < _LOPSIDED * (inwards + outwards) + _NEGLIGIBLE)
