"""CLs at one value of a parameter (Read, Journal of Physics G 28, 2002, 2693)."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from keenfit.costs.simulation import expect
from keenfit.data.arrays import number_of
from keenfit.data.sizes import TOYS, count_of
from keenfit.engine.ir.graph import Array
from keenfit.errors import InputError, encodable
from keenfit.inference.assessment.fit import Fit
from keenfit.inference.hypotheses.limits import BANDS, Limit, asimov_rises, background_fit, ratios_by_toys, toys_needed
from keenfit.inference.hypotheses.significance import Test


class CLs(NamedTuple):
    """A hypothesis is excluded at 95% if ``observed`` is below 0.05. The five ``expected`` without a signal run from
    −2σ to +2σ. ``toys`` is their number for each hypothesis, or 0 if the test is asymptotic."""

    observed: float
    expected: tuple[float, ...]
    toys: int = 0

    def __str__(self) -> str:
        low2, low1, median, high1, high2 = self.expected
        return encodable(
            f"CLs = {self.observed:.3g}, {f'by {self.toys:,} toys' if self.toys else 'asymptotic'}"
            f" (expected {median:.3g}; 1σ: {low1:.3g} to {high1:.3g}; 2σ: {low2:.3g} to {high2:.3g})"
        )

    def __float__(self) -> float:
        return self.observed


class SignalTest(NamedTuple):
    """``best`` is the value and error of the parameter of interest, or None if the ``note`` says why there is none."""

    name: str
    coordinates: tuple[float | str, ...]
    best: tuple[float, float] | None
    cls: CLs | None
    limit: Limit | None
    note: str = ""


def cls(fit: Fit, name: str, value: Any, toys: Any, rng: Any, executor: Any) -> CLs:
    from scipy.special import log_ndtr

    test, point = Test(fit, name), number_of("value", value)
    low, high = fit.space.user_limits()[:, test.k]
    if not 0 < point <= high or point == np.inf:
        raise InputError(
            f"CLs tests a value of {name} above 0 and within its limits ({low:g}, {high:g}), not {point:g}."
        )
    background, floating, null, present = background_fit(test, point)
    assert present is not None
    seen = float(test.rise(present)[0]) if test.best < point else 0.0
    if toys is None or not (toys := count_of("toys", toys, TOYS, 0)):
        test.refuse_floating(floating, "cls")
        asimov = expect(fit.cost, background)
        if toys == 0 or not (toys := toys_needed(test, asimov, background, point, "The test")):
            others: Array = fit.space.to_user(present.theta[0])
            [reach] = np.sqrt(asimov_rises(test, asimov, background, others)(np.array([point])))
            # With its lower limit at 0, a deficit counts as no signal: that is q̃.
            score = (seen + reach**2) / (2 * reach) if low == 0 and seen > reach**2 else np.sqrt(seen)
            scores = np.append(score, reach - BANDS)
            observed, *expected = np.exp(log_ndtr(-scores) - log_ndtr(reach - scores)).tolist()
            return CLs(observed, tuple(expected))
        rng = 0 if rng is None else rng
    [ratios] = ratios_by_toys(
        test,
        null,
        present,
        np.array([seen]),
        False,
        lambda *given: test.toys(toys, rng, executor, floating, *given),
    )
    observed, *expected = np.minimum(ratios, 1).tolist()
    return CLs(observed, tuple(np.maximum.accumulate(expected).tolist()), toys)
