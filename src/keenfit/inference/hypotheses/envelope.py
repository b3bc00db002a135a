"""An envelope counts the choice among models as a nuisance (Dauncey et al., J. Instrumentation 10, 2015, P04015).

``gaps`` are the heights of the models' minima above the lowest, with a penalty for each free parameter.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from keenfit.costs.comparing import has_same_columns, with_covariances_held, with_data_of
from keenfit.costs.intervals import confidence
from keenfit.costs.simulation import expect
from keenfit.engine.ir.graph import Array
from keenfit.errors import InputError
from keenfit.inference.assessment.fit import Fit
from keenfit.inference.hypotheses.asymptotic import asymptotic_limits
from keenfit.inference.hypotheses.background import LEAST_RISE, background_fit, toys_needed
from keenfit.inference.hypotheses.limits import MEDIAN, Limit, limit_of
from keenfit.inference.hypotheses.statistic import Test
from keenfit.inference.uncertainty.held import free_index
from keenfit.inference.uncertainty.intervals import deviations, intervals


def refuse_incomparable(first: Fit, other: Fit) -> None:
    """Refuse two fits whose minima are not those of likelihoods of the same data."""
    for fit in (first, other):
        kind = fit.cost.likelihood
        if kind.weighted or kind.robust or any(term.likelihood.scatter for term in fit.cost.terms):
            raise InputError(
                "An envelope compares likelihoods, and weights, a robust loss or missing errors give none."
            )
    if not has_same_columns(other.cost, first.cost):
        raise InputError("The costs of an envelope must have the same data.")
    for (own, _), (rival, _) in zip(other.cost.predictors, first.cost.predictors, strict=True):
        if own.prediction.extended != rival.prediction.extended:
            raise InputError("Some of these models are extended and some are not, so their minima cannot be compared.")


def interval(fits: Sequence[Fit], gaps: Sequence[float], name: str, cl: float | None) -> tuple[float, float]:
    """Return the lowest and the highest value of a parameter that any model allows."""
    rise = deviations(cl) ** 2
    ends = []
    for fit, gap in zip(fits, gaps, strict=True):
        if gap < rise:
            ends += intervals(fit, [free_index(fit, name)], math.sqrt(rise - gap))
    return min(low for low, _ in ends), max(high for _, high in ends)


def _without_signal(tests: Sequence[Test], gaps: Sequence[float], what: str) -> tuple[list[Array], Array]:
    """Return each model's values without the signal, and its height there above the best minimum."""
    backgrounds = []
    heights = []
    for test, gap in zip(tests, gaps, strict=True):
        background = background_fit(test)
        if background.floating.any():
            raise InputError(f"{what} of an envelope needs the signal's position and shape to be fixed.")
        backgrounds.append(background.values)
        heights.append(gap + float(test.rise(background.minimum)[0]))
    return backgrounds, np.array(heights)


def significance(fits: Sequence[Fit], gaps: Sequence[float], name: str) -> float:
    """Return the significance of a parameter above 0, with the best model for each hypothesis."""
    tests = [Test(fit, name) for fit in fits]
    _, heights = _without_signal(tests, gaps, "The significance")
    leader = tests[int(np.argmin(gaps))]
    return math.sqrt(heights.min()) if leader.best > 0 else 0.0


def upper_limit(fits: Sequence[Fit], gaps: Sequence[float], name: str, cl: float, penalty: float) -> Limit:
    """Return the asymptotic upper limit of a parameter, with the best model at each of its values.

    The expected data is that of the model which does best without a signal, and all the models compete on it.
    """
    tests = [Test(fit, name) for fit in fits]
    leader = tests[int(np.argmin(gaps))]
    backgrounds, heights = _without_signal(tests, gaps, "The limit")
    floor = heights.min() if leader.best < 0 else 0.0  # a negative best value counts as 0
    chosen = int(heights.argmin())
    asimov = expect(fits[chosen].cost, backgrounds[chosen])
    # Errors that moved with the model would make the expected data favour other values than its own.
    costs = [with_data_of(with_covariances_held(fit.cost, fit.values), asimov) for fit in fits]

    def rise(point: float) -> float:
        return min(gap + float(test.rise(test.at(point))[0]) for test, gap in zip(tests, gaps, strict=True)) - floor

    def expected_minima(points: Array) -> Array:
        models = zip(tests, costs, backgrounds, strict=True)
        minima = [test.at(points, cost, start).reached + penalty * test.fit.fitted for test, cost, start in models]
        return np.asarray(np.min(minima, axis=0))

    [base] = expected_minima(np.zeros(1))

    def expected_rises(points: Array) -> Array:
        return np.asarray(np.maximum(expected_minima(points) - base, LEAST_RISE))

    ceiling = min(test.highest for test in tests)
    alpha = 1 - confidence(cl)
    ends = asymptotic_limits(rise, expected_rises, leader.best, leader.two_errors_upwards(), ceiling, alpha)
    if toys_needed(tests[chosen], asimov, backgrounds[chosen], float(ends[MEDIAN]), "The limit"):
        raise InputError(
            "Too few events carry the signal for an asymptotic limit, and an envelope has none by toys. Take the"
            " weakest limit of its results."
        )
    return limit_of(ends, alpha, name, ceiling)
