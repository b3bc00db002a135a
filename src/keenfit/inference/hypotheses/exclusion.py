"""This module finds CLs at one value of a parameter (Read, Journal of Physics G 28, 2002, 2693)."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from keenfit.costs.simulation import expect
from keenfit.data.arrays import number_of
from keenfit.data.sizes import TOYS, count_of
from keenfit.errors import InputError, encodable
from keenfit.inference.assessment.fit import Fit
from keenfit.inference.hypotheses.asymptotic import BANDS, log_cls, score_from_zero
from keenfit.inference.hypotheses.background import asimov_rises, background_fit, toys_needed
from keenfit.inference.hypotheses.by_toys import cls_by_toys
from keenfit.inference.hypotheses.limits import Limit
from keenfit.inference.hypotheses.statistic import Test
from keenfit.inference.hypotheses.toys import ToyMaker


class CLs(NamedTuple):
    """A hypothesis is excluded at 95% if ``observed`` is below 0.05. The five ``expected`` without a signal run from
    −2σ to +2σ. ``toys`` is their number for each hypothesis, or 0 if the test is asymptotic."""

    observed: float
    expected: tuple[float, ...]
    toys: int = 0

    def __str__(self) -> str:
        low2, low1, median, high1, high2 = self.expected
        method = f"by {self.toys:,} toys" if self.toys else "asymptotic"
        return encodable(
            f"CLs = {self.observed:.3g}, {method}"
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
    """Return CLs at this value of a parameter. ``toys`` is their number, 0 for none, or None to use them if needed."""
    test = Test(fit, name)
    point = number_of("value", value)
    if not 0 < point <= test.highest or point == np.inf:
        raise InputError(
            f"CLs tests a value of {name} above 0 and within its limits ({test.lowest:g}, {test.highest:g}), not"
            f" {point:g}."
        )
    background = background_fit(test, point)
    with_signal = background.with_signal
    assert with_signal is not None
    statistic = float(test.rise(with_signal)[0]) if test.best < point else 0.0
    count = 0 if toys is None else count_of("toys", toys, TOYS, 0)
    if not count:
        test.refuse_floating(background.floating, "cls")
        asimov = expect(fit.cost, background.values)
        if toys is None:
            count = toys_needed(test, asimov, background.values, point, "The test")
        if not count:
            expected_rises = asimov_rises(test, asimov, background.values, test.values_of(with_signal))
            [reach] = np.sqrt(expected_rises(np.array([point])))
            return _asymptotic_cls(statistic, reach, from_zero=test.lowest == 0)
        rng = 0 if rng is None else rng  # toys that the user has not asked for must give the same answer each time
    maker = ToyMaker(test, count, rng, executor, background.floating)
    [ratios] = cls_by_toys(maker, background.minimum, with_signal, np.array([statistic]), from_zero=False)
    observed, *expected = np.minimum(ratios, 1).tolist()
    return CLs(observed, tuple(np.maximum.accumulate(expected).tolist()), count)


def _asymptotic_cls(statistic: float, reach: float, from_zero: bool) -> CLs:
    """Return CLs of a signal that lies ``reach`` standard deviations above 0. One that starts ``from_zero`` has q̃."""
    score = score_from_zero(statistic, reach) if from_zero else np.sqrt(statistic)
    observed, *expected = np.exp(log_cls(np.append(score, reach - BANDS), reach)).tolist()
    return CLs(observed, tuple(expected))
