"""The choice among models as a discrete nuisance (Dauncey et al., Journal of Instrumentation 10, 2015, P04015)."""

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
from keenfit.inference.hypotheses import limits
from keenfit.inference.hypotheses.significance import Test
from keenfit.inference.uncertainty.held import free_index
from keenfit.inference.uncertainty.intervals import deviations, intervals


def refuse_incomparable(first: Fit, other: Fit) -> None:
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
    """From the lowest to the highest value that any model allows."""
    reach = deviations(cl)
    ends = [
        intervals(fit, [free_index(fit, name)], math.sqrt(reach**2 - gap))[0]
        for fit, gap in zip(fits, gaps, strict=True)
        if gap < reach**2
    ]
    return min(low for low, _ in ends), max(high for _, high in ends)


def _without_signal(tests: Sequence[Test], gaps: Sequence[float], what: str) -> tuple[list[Array], Array]:
    """Each model's values there, and its height above the best minimum."""
    backgrounds, heights = [], []
    for test, gap in zip(tests, gaps, strict=True):
        background, floating, null, _ = limits.background_fit(test)
        if floating.any():
            raise InputError(f"{what} of an envelope needs the signal's position and shape to be fixed.")
        backgrounds.append(background)
        heights.append(gap + float(test.rise(null)[0]))
    return backgrounds, np.array(heights)


def significance(fits: Sequence[Fit], gaps: Sequence[float], name: str) -> float:
    tests = [Test(fit, name) for fit in fits]
    heights = _without_signal(tests, gaps, "The significance")[1]
    return math.sqrt(heights.min()) if tests[int(np.argmin(gaps))].best > 0 else 0.0


def upper_limit(fits: Sequence[Fit], gaps: Sequence[float], name: str, cl: float, penalty: float) -> limits.Limit:
    """The expected data is that of the model which does best without a signal, and all the models compete on it."""
    tests = [Test(fit, name) for fit in fits]
    (backgrounds, heights), best = _without_signal(tests, gaps, "The limit"), tests[int(np.argmin(gaps))]
    chosen, floor = int(heights.argmin()), heights.min() if best.best < 0 else 0.0
    asimov = expect(fits[chosen].cost, backgrounds[chosen])
    # What these expect has errors that stand still.
    costs = [with_data_of(with_covariances_held(fit.cost, fit.values), asimov) for fit in fits]

    def expected(points: Array) -> Array:
        each = zip(tests, costs, backgrounds, strict=True)
        return np.asarray(
            np.min(
                [test.at(points, cost, start).reached + penalty * test.fit.fitted for test, cost, start in each], axis=0
            )
        )

    def seen(point: float) -> float:
        return min(gap + float(test.rise(test.at(point))[0]) for test, gap in zip(tests, gaps, strict=True)) - floor

    base, ceiling = expected(np.zeros(1))[0], min(float(test.fit.space.user_limits()[1, test.k]) for test in tests)
    limit = limits.asymptotic_limit(
        seen,
        lambda points: np.maximum(expected(points) - base, 1e-300),
        best.best,
        limits.reach_of(best),
        ceiling,
        1 - confidence(cl),
    )
    if limits.toys_needed(tests[chosen], asimov, backgrounds[chosen], limit.expected[2], "The limit"):
        raise InputError(
            "Too few events carry the signal for an asymptotic limit, and an envelope has none by toys. Take the"
            " weakest limit of its results."
        )
    return limits.unless_capped(limit, name, ceiling)
