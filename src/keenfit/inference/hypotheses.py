"""Tests of one parameter: significance, CLs limits and Feldman-Cousins intervals.

The statistics and their asymptotic forms are those of Cowan, Cranmer, Gross and Vitells, European Physical Journal C 71
(2011) 1554.
"""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from keenfit.costs.base import Cost
from keenfit.costs.objective import Frame
from keenfit.costs.poisson import confidence
from keenfit.engine.graph import Array
from keenfit.errors import FitError, FitWarning, InputError, listed
from keenfit.inference.batches import chunks, count_of, run_chunks, seeds_of
from keenfit.inference.fit import Fit
from keenfit.inference.profiles import free_index, held_minima, intervals
from keenfit.solve.descent import settled
from keenfit.solve.minimiser import VALUE_ONLY, Minima, unit_of
from keenfit.solve.rows import best_of
from keenfit.solve.search import drawn

BANDS = np.arange(-2.0, 3.0)
_TIE = 1e-6  # toys of counts often repeat the data exactly, and must then count as being as extreme


class Limit(NamedTuple):
    """An upper limit, and those expected without a signal from −2σ to +2σ."""

    observed: float
    expected: tuple[float, ...]
    cl: float

    def __str__(self) -> str:
        low2, low1, median, high1, high2 = self.expected
        return (
            f"< {self.observed:.4g} at {100 * self.cl:g}% CL (expected {median:.4g}; 1σ: {low1:.4g} to {high1:.4g}; 2σ:"
            f" {low2:.4g} to {high2:.4g})"
        )

    def __float__(self) -> float:
        return self.observed


class Test:
    """The profile of one parameter, on the data and on toys."""

    def __init__(self, fit: Fit, name: str) -> None:
        self.fit, self.name, self.k = fit, name, free_index(fit, name)
        self.mask = np.arange(len(fit.values)) == self.k
        self.best, self.unit = float(fit.values[self.k]), float(fit.units[self.k])

    def at(self, points: Any, cost: Cost | None = None, around: Array | None = None) -> Minima:
        fit = self.fit
        values = np.where(self.mask, np.atleast_1d(points)[:, None], fit.values if around is None else around)
        return held_minima(fit, np.tile(self.mask, (len(values), 1)), fit.frame.flipped(values), cost)

    def rise(self, minima: Minima) -> Array:
        return np.asarray(np.maximum(minima.reached - self.fit.solution.fmin, 0) / self.unit)

    def without_signal(self) -> tuple[Minima, Array]:
        """The fit with the parameter at 0, and which free parameters have no meaning there."""
        low, high = self.fit.frame.outer_limits()[:, self.k]
        if not low <= 0 <= high or self.k in self.fit.frame.inverted:
            raise InputError(
                f"{self.name} cannot be 0, so there is no hypothesis without it. Test a yield, a fraction or an"
                " amplitude."
            )
        null = self.at(0.0)
        return null, (null.hessian[0].diagonal() == 0) & self.fit.frame.free & ~self.mask & null.started[0]

    def refuse_floating(self, floating: Array, method: str) -> None:
        if floating.any():
            names = listed(np.array(self.fit.cost.names)[floating])
            raise InputError(
                f"Without {self.name}, {names} mean{'s' * bool(floating.sum() == 1)} nothing, so the fit finds a peak"
                f" in any noise and the asymptotic formula is false. Calibrate it with"
                f" {method}({self.name!r}, toys=1000), or fix {names}."
            )

    def toys(
        self, truth: Array, points: Any, count: Any, rng: Any, executor: Any, floating: Array
    ) -> tuple[Array, Array]:
        """For toys drawn at ``truth``: each one's best value of the parameter, and its rises at the points."""
        fit, spans = self.fit, chunks(self.fit.cost, count_of("toys", count, 10))
        if fit.cost.weighted and not fit.cost.is_squares:
            raise InputError(
                "A test by toys needs to know how the weights are distributed, which the model does not say. Leave out"
                " toys=."
            )
        bank, seeds = None, seeds_of(rng, len(spans))
        if floating.any():
            given = np.where(floating, np.nan, np.where(self.mask, max(self.best, self.error), truth))
            bank = fit.frame.flipped(
                drawn(fit.cost, fit.frame, 48 * int(floating.sum()), given, np.random.default_rng(0), blind=True)
            )

        def arguments(j: int) -> tuple[Any, ...]:
            return (
                fit.cost,
                fit.frame,
                truth,
                spans[j][1] - spans[j][0],
                seeds[j],
                self.k,
                np.atleast_1d(points),
                bank,
            )

        best, rises = run_chunks(_toy_chunk, spans, arguments, "Toys", executor, fit.cost.traced)
        usable = ~np.isnan(rises).any(axis=1)
        if usable.mean() < 0.9:
            raise FitError(
                f"{(~usable).sum()} of {len(usable)} toys could not be fitted. Give limits within which the model"
                " exists."
            )
        return best[usable], rises[usable] * (self.fit.solution.unit / self.unit if fit.cost.weighted else 1)

    @property
    def error(self) -> float:
        error = float(self.fit.estimate.errors[self.k])
        return error if 0 < error < math.inf else abs(self.best) or 1.0


def _toy_chunk(
    cost: Cost, frame: Frame, truth: Array, count: int, seed: Any, k: int, points: Array, bank: Array | None
) -> tuple[Array, Array]:
    toys, rows = cost.simulated(truth, count, np.random.default_rng(seed)), np.arange(count)

    def lowest(limits: Frame, starts: Array) -> tuple[Array, Array]:
        minima = settled(toys, limits, starts, rows, VALUE_ONLY, frame)[1]
        theta, value = minima.theta, np.where(minima.converged | (bank is None), minima.reached, np.inf)
        if bank is not None and not limits.lower[k] == limits.upper[k] == 0:
            found, reached = best_of(toys, limits, rows, np.clip(bank, limits.lower, limits.upper))
            theta, value = np.where((reached < value)[:, None], found, theta), np.minimum(reached, value)
        return theta, value

    starts = np.tile(frame.flipped(truth), (count, 1))
    held = [
        lowest(frame.holding(k, frame.flipped(np.where(np.arange(len(truth)) == k, point, truth))), starts)
        for point in points
    ]
    # From a point where the cost exists, which it may not with no signal.
    theta, free = lowest(frame, np.where(np.isfinite(held[0][1])[:, None], held[0][0], starts))
    values = np.column_stack([value for _, value in held])
    free = np.minimum(free, values.min(axis=1))
    with np.errstate(invalid="ignore"):
        return frame.flipped(theta)[:, k], (values - free[:, None]) / unit_of(cost, frame).at(free)[:, None]


def significance(fit: Fit, name: str, toys: Any, rng: Any, executor: Any) -> float:
    from scipy.special import ndtri

    test = Test(fit, name)
    null, floating = test.without_signal()
    observed = float(test.rise(null)[0]) if test.best > 0 else 0.0
    if toys is None:
        test.refuse_floating(floating, "significance")
        return fit.score_of(test.k, observed * test.unit)
    if not null.started[0]:
        return math.inf
    best, rises = test.toys(fit.frame.flipped(null.theta[0]), 0.0, toys, rng, executor, floating)
    beyond = int((np.where(best > 0, rises[:, 0], 0) >= observed - _TIE).sum())
    score = max(float(-ndtri((beyond + 1) / (len(best) + 1))), 0.0)
    if not beyond:
        warnings.warn(
            f"None of {len(best):,} toys is as extreme as the data, so {score:.2f} is only a lower bound. Use more"
            " toys.",
            FitWarning,
            stacklevel=3,
        )
    return score


def _falling_root(function: Callable[[Array], Array], guesses: Array) -> Array:
    """Where each of several functions, positive just above 0, falls to 0; by false position, all in one batch."""
    low, high = np.zeros_like(guesses), np.full_like(guesses, np.inf)
    at_low, at_high, at, side = np.full_like(guesses, np.nan), np.zeros_like(guesses), guesses, np.zeros_like(guesses)
    for _ in range(60):
        value = np.clip(np.nan_to_num(function(at), nan=-50), -50, 50)
        if ((abs(value) < 1e-5) | (high - low < 1e-6 * low)).all():
            return at
        above = value > 0
        at_high, at_low = (
            np.where(above & (side > 0), at_high / 2, at_high),
            np.where(~above & (side < 0), at_low / 2, at_low),
        )
        low, at_low = np.where(above, at, low), np.where(above, value, at_low)
        high, at_high, side = np.where(above, high, at), np.where(above, at_high, value), np.where(above, 1, -1)
        with np.errstate(all="ignore"):
            between = low + (high - low) * at_low / (at_low - at_high)
        at = np.where(abs(value) < 1e-5, at, np.where(np.isinf(high), 2 * at, np.where(low > 0, between, at / 2)))
    return np.where(np.isinf(high), np.inf, at)


def upper_limit(fit: Fit, name: str, cl: float, toys: Any, rng: Any, executor: Any) -> Limit:
    from scipy.special import log_ndtr, ndtr, ndtri

    test, alpha = Test(fit, name), 1 - confidence(cl)
    null, floating = test.without_signal()
    if not null.started[0]:
        raise InputError(
            f"Without {name} the model cannot give this data, so CLs does not exist. Use interval({name!r})."
        )
    background, ceiling = fit.frame.flipped(null.theta[0]), float(fit.frame.outer_limits()[1, test.k])
    # A negative best value counts as 0.
    floor = float(test.rise(null)[0]) if test.best < 0 else 0.0
    if toys is not None:
        return _limit_by_toys(
            test,
            background,
            floor,
            ceiling,
            alpha,
            lambda truth, points: test.toys(truth, points, toys, rng, executor, floating),
        )
    test.refuse_floating(floating, "upper_limit")
    asimov = fit.cost.expected(background)
    base = test.at(0.0, asimov, background).value[0]
    unit = test.unit / (fit.solution.unit if fit.cost.has_free_scale else 1)
    targets = ndtri(1 - alpha * ndtr(BANDS)) + BANDS

    def excess(points: Array) -> Array:
        inside = np.minimum(points, ceiling)
        expected = np.sqrt(np.maximum(test.at(inside, asimov, background).reached - base, 1e-300) / unit)
        seen = max(float(test.rise(test.at(inside[0]))[0]) - floor, 0.0) if inside[0] > test.best else 0.0
        reach = expected[0]
        score = math.sqrt(seen) if seen <= reach**2 else (seen + reach**2) / (2 * reach)
        return np.where(
            points > ceiling,
            -1,
            np.append(log_ndtr(-score) - log_ndtr(reach - score) - math.log(alpha), targets - expected[1:]),
        )

    ends = np.minimum(
        _falling_root(excess, np.append(max(test.best, 0) + 2 * test.error, targets * test.error)), ceiling
    )
    return Limit(float(ends[0]), tuple(ends[1:].tolist()), 1 - alpha)


def _limit_by_toys(
    test: Test,
    background: Array,
    floor: float,
    ceiling: float,
    alpha: float,
    run: Callable[[Array, Any], tuple[Array, Array]],
) -> Limit:
    from scipy.special import ndtr

    def statistics(truth: Array, points: Array) -> Array:
        best, rises = run(truth, np.append(points, 0.0) if test.fit.frame.lower[test.k] < 0 else points)
        rises = rises[:, : len(points)] - np.where(best < 0, rises[:, -1], 0)[:, None]
        return np.where(best[:, None] < points, np.maximum(rises, 0), 0)

    # The curvature at a limit of 0 may say little, so the profile sets the scale of the scan.
    reach = intervals(test.fit, [test.k], 2.0)[0][1] - max(test.best, 0)
    reach = reach if 0 < reach < math.inf else 2 * test.error
    points, table = np.empty(0), np.empty((0, 6))
    new = np.linspace(0, 1, 13)[1:] ** 1.4 * (max(test.best, 0) + 2 * reach)
    for _ in range(8):
        new = np.unique(np.minimum(new, ceiling))
        minima, without = test.at(new), statistics(background, new)
        observed = np.where(new > test.best, np.maximum(test.rise(minima) - floor, 0), 0)
        for j, point in enumerate(new):
            signal = statistics(test.fit.frame.flipped(minima.theta[j]), new[j : j + 1])[:, 0]
            marks = np.append(observed[j], np.quantile(without[:, j], ndtr(-BANDS), method="nearest"))[:, None] - _TIE
            ratio = (signal >= marks).mean(axis=1) / np.maximum((without[:, j] >= marks).mean(axis=1), 1 / len(without))
            points, table = np.append(points, point), np.vstack([table, ratio])
        if (table[-1] < alpha).all() or points[-1] >= ceiling:
            break
        new = points[-1] * np.array([1.2, 1.45, 1.75, 2.1])
    points, logs = np.append(0, points), np.log(np.maximum(np.vstack([np.ones(6), table]), alpha / 20) / alpha)
    ends = [_last_crossing(points, column, ceiling) for column in logs.T]
    return Limit(ends[0], tuple(np.maximum.accumulate(ends[1:]).tolist()), 1 - alpha)


def _last_crossing(points: Array, margins: Array, beyond: float) -> float:
    """Where the margins, which start above 0, fall below it for the last time."""
    last = int(np.flatnonzero(margins >= 0)[-1])
    if last == len(points) - 1:
        return beyond
    return float(points[last] + (points[last + 1] - points[last]) * margins[last] / (margins[last] - margins[last + 1]))


def feldman_cousins(fit: Fit, name: str, cl: float | None, toys: Any, rng: Any, executor: Any) -> tuple[float, float]:
    """The values at which the data's likelihood ratio is not among the worst 1 − cl of that value's own toys.

    The other parameters are profiled at each value (Feldman and Cousins, Physical Review D 57, 1998, 3873).
    """
    from scipy.special import ndtri

    test, level = Test(fit, name), confidence(cl)
    limits, seed = fit.frame.outer_limits()[:, test.k], seeds_of(rng, 1)[0].generate_state(4).tolist()
    reach = float(ndtri((1 + level) / 2))

    def margin(point: float) -> float:
        minimum = test.at(point)
        if not minimum.started[0]:
            return -1.0
        truth = fit.frame.flipped(minimum.theta[0])
        floating = (minimum.hessian[0].diagonal() == 0) & fit.frame.free & ~test.mask
        rises = test.toys(truth, point, toys, seed, executor, floating)[1][:, 0]
        return math.sqrt(np.quantile(rises, level, method="higher") + _TIE) - math.sqrt(test.rise(minimum)[0])

    ends = []
    for end, limit in zip(intervals(fit, [test.k], reach + 1)[0], limits, strict=True):
        if math.isinf(end) or end == test.best:
            ends.append(end)
            continue
        points, margins = [test.best], [reach]
        # With counts the margin is a sawtooth, so the scan goes on past the first failure.
        for share in np.append(np.arange(1, 11) / 10, 1.15 ** np.arange(1, 30)):
            if points[-1] == limit or (share > 1 and margins[-1] < 0):
                break
            points.append(float(np.clip(test.best + share * (end - test.best), *limits)))
            margins.append(margin(points[-1]))
        for _ in range(3 if margins[-1] < 0 else 0):
            last = int(np.flatnonzero(np.array(margins) >= 0)[-1])
            points.insert(last + 1, (points[last] + points[last + 1]) / 2)
            margins.insert(last + 1, margin(points[last + 1]))
        ends.append(_last_crossing(np.array(points), np.array(margins), float(limit)))
    return ends[0], ends[1]
