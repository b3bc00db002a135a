"""This module fits the hypothesis without a signal, and says what a test can expect if that is true."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from keenfit.costs.cost import Cost
from keenfit.costs.curves import gaussian_squares
from keenfit.costs.simulation import expectations, is_read_in_pieces
from keenfit.engine.ir.graph import Array
from keenfit.errors import InputError
from keenfit.inference.hypotheses.statistic import Test
from keenfit.solve.minima import Minima

LEAST_RISE = 1e-300  # this stands for none, so that its root can be divided by
# For a single count, the asymptotic limit is 17% too low at 4 events, and 4% at this many.
_ENOUGH_EVENTS = 50.0
# The toys at each trial value number from the fewest, which give a limit to 4%, to the most, which give it to 1.5%.
_FEWEST_TOYS = 1500
_MOST_TOYS = 10_000
# Between them time decides, which is counted in points. A toy costs its points, some more, and its matrix.
_POINTS_IN_ALL_TOYS = 2e6
_POINTS_FOR_ANY_TOY = 100
_MATRIX_ENTRIES_IN_A_POINT = 10
_ROUND_DIGITS = -2  # the number is one of whole hundreds
# Where one hypothesis expects nothing, these keep the logarithm of the likelihood ratio finite.
_LEAST_BACKGROUND = 1e-9  # of what is expected with the signal
_LEAST_LOGARITHM = -20


class Background(NamedTuple):
    """This is the fit without a signal. ``floating`` marks the parameters that mean nothing there.

    ``with_signal`` is the minimum at the value of the signal that is tested, if there is one.
    """

    values: Array
    floating: Array
    minimum: Minima
    with_signal: Minima | None


def background_fit(test: Test, signal: float | None = None) -> Background:
    """Return the fit without a signal, together with the fit at this value of it."""
    null = test.without_signal()
    floating = test.floating(null)
    if not null.started[0]:
        raise InputError(
            f"Without {test.name} the model cannot give this data, so CLs does not exist. Use interval({test.name!r})."
        )
    with_signal = None if signal is None else test.at(signal)
    if _may_have_several_minima(test):
        starts = [_nominal_values(test)]
        if with_signal is not None:
            starts.append(test.values_of(with_signal))
        null = _lowest(test, 0.0, null, starts)
        if with_signal is not None:
            with_signal = _lowest(test, signal, with_signal, [test.values_of(null)])
    return Background(test.values_of(null), floating, null, with_signal)


def _may_have_several_minima(test: Test) -> bool:
    """Return whether each held fit should be tried from other starts too, as systematics of shape call for."""
    return bool(test.fit.cost.parameters.morphs and test.fit.searches)


def _nominal_values(test: Test) -> Array:
    """Return the fit's values, with the constrained parameters put back where they were before the fit."""
    fit = test.fit
    nominal = np.array([fit.cost.parameters.hints.get(name, 0.0) for name in fit.cost.names])
    return np.where(fit.space.free & np.isin(fit.cost.names, [*fit.priors]), nominal, fit.values)


def _lowest(test: Test, points: Any, minima: Minima, starts: list[Array], cost: Cost | None = None) -> Minima:
    """Return the minima at these points, with those replaced that one of the starts improves on."""
    for start in starts:
        other = test.at(points, cost, start, minima.reached)
        is_lower = other.converged & (other.reached < minima.reached)
        minima[is_lower] = other[is_lower]
    return minima


def asimov_rises(test: Test, asimov: Cost, background: Array, other: Array | None = None) -> Callable[[Array], Array]:
    """Return the profile of the data that the background expects, as a function. ``other`` is a second start."""
    fit = test.fit
    base = test.at(0.0, asimov, background).value[0]
    unit = test.unit / (fit.solution.unit if fit.cost.likelihood.has_free_scale else 1)
    starts = [other] if other is not None and _may_have_several_minima(test) else []

    def rises(points: Array) -> Array:
        minima = _lowest(test, points, test.at(points, asimov, background), starts, asimov)
        return np.asarray(np.maximum(minima.reached - base, LEAST_RISE) / unit)

    return rises


def toys_needed(test: Test, asimov: Cost, background: Array, signal: float, what: str) -> int:
    """Return how many toys a test of this signal takes, or 0 if the asymptotic formulas are accurate for it."""
    cost = test.fit.cost
    events = _deciding_events(test, asimov, background, signal)
    if events >= _ENOUGH_EVENTS:
        return 0
    if cost.likelihood.weighted or is_read_in_pieces(cost):
        raise InputError(
            f"{what} rests on about {events:.0f} events, too few for the asymptotic formulas, and data that is weighted"
            " or read in pieces has no toys. Pass toys=0 for the asymptotic answer, which may exclude too much."
        )
    if not cost.likelihood.compiled:
        return _FEWEST_TOYS
    points = cost.extent.size + _POINTS_FOR_ANY_TOY + len(cost.names) ** 2 // _MATRIX_ENTRIES_IN_A_POINT
    return int(np.clip(round(_POINTS_IN_ALL_TOYS / points, _ROUND_DIGITS), _FEWEST_TOYS, _MOST_TOYS))


@np.errstate(all="ignore")
def _deciding_events(test: Test, asimov: Cost, background: Array, signal: float) -> float:
    """Return the mean of the Poisson count that is as skewed as the log of the likelihood ratio for this signal."""
    if not math.isfinite(signal):
        return math.inf
    values = np.where(test.mask, signal, background)
    variance = gaussian_squares(asimov, values)
    third_moment = 0.0
    for without, present in expectations(asimov, background, values):
        ratios = np.maximum(present, 0) / np.maximum(without, _LEAST_BACKGROUND * present)
        logs = np.nan_to_num(np.log(ratios), neginf=_LEAST_LOGARITHM)
        variance += float(present @ logs**2)
        third_moment += float(present @ abs(logs) ** 3)
    return variance**3 / third_moment**2 if third_moment > 0 else math.inf
