"""This module finds upper limits by CLs: by the asymptotic formulas where those are accurate, and else by toys."""

from __future__ import annotations

from typing import Any, NamedTuple

from keenfit.costs.intervals import confidence
from keenfit.costs.simulation import expect
from keenfit.data.sizes import TOYS, count_of
from keenfit.engine.ir.graph import Array
from keenfit.errors import encodable, warn
from keenfit.inference.assessment.fit import Fit
from keenfit.inference.hypotheses.asymptotic import asymptotic_limits
from keenfit.inference.hypotheses.background import asimov_rises, background_fit, toys_needed
from keenfit.inference.hypotheses.by_toys import limits_by_toys
from keenfit.inference.hypotheses.statistic import Test, without_default_bound
from keenfit.inference.hypotheses.toys import ToyMaker

MEDIAN = 3  # the place of the median expected limit, after the observed one and two bands


class _Ends(NamedTuple):
    observed: float
    expected: tuple[float, ...]
    cl: float


class Limit(_Ends):
    """A limit is ``observed`` at the level ``cl``. The five ``expected`` without a signal run from −2σ to +2σ.

    ``toys`` is the number of toys at each trial value, or 0 if the limit is asymptotic.
    """

    toys = 0

    @property
    def method(self) -> str:
        """The way that the limit was found: ``"asymptotic"`` or ``"toys"``."""
        return "toys" if self.toys else "asymptotic"

    def __str__(self) -> str:
        low2, low1, median, high1, high2 = self.expected
        method = f"by {self.toys:,} toys" if self.toys else "asymptotic"
        return encodable(
            f"< {self.observed:.4g} at {100 * self.cl:g}% CL, {method}"
            f" (expected {median:.4g}; 1σ: {low1:.4g} to {high1:.4g}; 2σ: {low2:.4g} to {high2:.4g})"
        )

    def __repr__(self) -> str:
        return f"Limit(observed={self.observed}, expected={self.expected}, cl={self.cl}, toys={self.toys})"

    def __float__(self) -> float:
        return self.observed


def upper_limit(fit: Fit, name: str, cl: float, toys: Any, rng: Any, executor: Any) -> Limit:
    """Return the upper limit of a parameter. ``toys`` is their number, 0 for none, or None to use them if needed."""
    test = Test(without_default_bound(fit, name), name)
    alpha = 1 - confidence(cl)
    background = background_fit(test)
    # A negative best value counts as 0.
    floor = float(test.rise(background.minimum)[0]) if test.best < 0 else 0.0
    count = 0 if toys is None else count_of("toys", toys, TOYS, 0)
    if not count:
        test.refuse_floating(background.floating, "upper_limit")
        asimov = expect(test.fit.cost, background.values)
        ends = asymptotic_limits(
            lambda point: float(test.rise(test.at(point))[0]) - floor,
            asimov_rises(test, asimov, background.values),
            test.best,
            test.two_errors_upwards(),
            test.highest,
            alpha,
        )
        if toys is None:
            count = toys_needed(test, asimov, background.values, float(ends[MEDIAN]), "The limit")
        rng = 0 if rng is None else rng  # toys that the user has not asked for must give the same answer each time
    if count:
        maker = ToyMaker(test, count, rng, executor, background.floating)
        ends = limits_by_toys(maker, background.minimum, floor, alpha)
    return limit_of(ends, alpha, name, test.highest, count)


def limit_of(ends: Array, alpha: float, name: str, ceiling: float, toys: int = 0) -> Limit:
    """Return the limit with these observed and expected ends, and warn if it is only the parameter's own ceiling."""
    observed, *expected = ends.tolist()
    limit = Limit(observed, tuple(expected), 1 - alpha)
    limit.toys = toys
    if observed >= ceiling:
        message = f"No value of {name} up to its limit, {ceiling:g}, is excluded, so that is all the upper limit says."
        warn(f"{message} Raise it with limits=.")
    return limit
