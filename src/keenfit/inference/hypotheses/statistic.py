"""Every test of one parameter has the rise of its profile as its statistic. This module finds that for the data.

The statistics and their asymptotic forms are those of Cowan, Cranmer, Gross and Vitells, European Physical Journal C 71
(2011) 1554.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from keenfit.costs.cost import Cost
from keenfit.engine.ir.graph import Array
from keenfit.errors import InputError, listed
from keenfit.inference.assessment.fit import Fit
from keenfit.inference.uncertainty.held import free_index, held_minima, scales_of
from keenfit.inference.uncertainty.intervals import intervals
from keenfit.minima.descent import descend_rows
from keenfit.search.naming.symmetries import canonicalise
from keenfit.solve.minima import Minima
from keenfit.solve.objective import ONLY_ROW


class Test:
    """A test is about one parameter of a fit, called the signal. It is at place ``k``, which ``mask`` marks.

    ``best`` is its fitted value, which may lie from ``lowest`` to ``highest``. ``unit`` is the rise of the cost that is
    one standard deviation of it.
    """

    def __init__(self, fit: Fit, name: str) -> None:
        self.fit = fit
        self.name = name
        self.k = free_index(fit, name)
        self.mask = np.arange(len(fit.values)) == self.k
        self.best = float(fit.values[self.k])
        self.unit = float(fit.units[self.k])
        self.lowest, self.highest = fit.space.range_of(self.k, scales_of(fit))

    @property
    def error(self) -> float:
        """The error of the signal; or, if it has none, a number of a likely size."""
        error = float(self.fit.estimate.errors[self.k])
        return error if 0 < error < math.inf else abs(self.best) or 1.0

    def two_errors_upwards(self) -> float:
        """Return two standard deviations upwards, by the profile, since the curvature at 0 may say nothing."""
        [(_, high)] = intervals(self.fit, [self.k], 2.0)
        reach = high - max(self.best, 0)
        return reach if 0 < reach < math.inf else 2 * self.error

    def at(
        self, points: Any, cost: Cost | None = None, around: Array | None = None, known: Array | None = None
    ) -> Minima:
        """Return the minima of the fit's cost, or of another, with the signal held at each of these values.

        The other parameters start at the values ``around``, or by default at the fit's. ``known`` are the costs that
        other starts have reached.
        """
        fit = self.fit
        values = np.where(self.mask, np.atleast_1d(points)[:, None], fit.values if around is None else around)
        return held_minima(fit, np.tile(self.mask, (len(values), 1)), fit.space.to_solver(values), cost, known=known)

    def values_of(self, minimum: Minima) -> Array:
        """Return the user's values at one minimum."""
        return self.fit.space.to_user(minimum.theta[0])

    def rise(self, minima: Minima) -> Array:
        """Return how far these minima lie above the fit's, in squared standard deviations."""
        return np.asarray(np.maximum(minima.reached - self.fit.solution.fmin, 0) / self.unit)

    def without_signal(self) -> Minima:
        """Return the minimum with the signal at 0."""
        if not (self.lowest <= 0 <= self.highest and self.fit.space.transform.can_be_zero(self.k)):
            raise InputError(
                f"{self.name} cannot be 0, so there is no hypothesis without it. Test a yield, a fraction or an"
                " amplitude."
            )
        return self.at(0.0)

    def floating(self, minimum: Minima) -> Array:
        """Return which other free parameters mean nothing at this minimum, as the position of an absent peak does."""
        is_flat = (minimum.diagonal[0] == 0) & (minimum.gradient[0] == 0)
        return np.asarray(is_flat & self.fit.space.free & ~self.mask & minimum.started[0])

    def has_no_sign(self) -> bool:
        """Return whether another parameter can make up for the signal's sign, as half a turn of a phase does."""
        fit = self.fit
        theta = fit.solution.theta[None]
        lower = np.where(self.mask, -np.inf, fit.space.lower)
        upper = np.where(self.mask, np.inf, fit.space.upper)
        wanted = np.where(self.mask, -fit.values, fit.values)
        unit = np.array([fit.solution.unit])
        turned = canonicalise(fit.cost, fit.space.with_limits(lower, upper), theta, ONLY_ROW, unit, wanted)
        return bool(turned[0, self.k] * theta[0, self.k] < 0)

    def refuse_floating(self, floating: Array, method: str) -> None:
        """Refuse an asymptotic answer of this method if some parameters mean nothing without the signal."""
        if floating.any():
            names = listed(np.array(self.fit.cost.names)[floating])
            verb = "means" if floating.sum() == 1 else "mean"
            raise InputError(
                f"Without {self.name}, {names} {verb} nothing, so the fit finds a peak in any noise and the asymptotic"
                f" formula is false. Calibrate it with {method}({self.name!r}, toys=1000), or fix {names}."
            )


def without_default_bound(fit: Fit, name: str) -> Fit:
    """Return the fit without the bound that a workspace puts on every strength, which is no part of any test."""
    k = free_index(fit, name)
    space = fit.space
    if not (fit.cost.likelihood.constants and k in space.inferred and space.upper[k] < math.inf):
        return fit
    lifted = space._replace(upper=np.where(np.arange(len(fit.values)) == k, np.inf, space.upper))
    return Fit(descend_rows(fit.cost, lifted, fit.solution.theta[None].copy()), fit.values, searches=fit.searches)


def last_crossing(points: Array, margins: Array, beyond: float) -> float:
    """Return where the margins, which start above 0, fall below it for the last time; or else ``beyond``."""
    last = int(np.flatnonzero(margins >= 0)[-1])
    if last == len(points) - 1:
        return beyond
    return float(points[last] + (points[last + 1] - points[last]) * margins[last] / (margins[last] - margins[last + 1]))
