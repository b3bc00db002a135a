"""CLs upper limits: by the asymptotic formulas where those are accurate, and by toys where they are not."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from keenfit.costs.cost import Cost
from keenfit.costs.curves import gaussian_squares
from keenfit.costs.experiment import Experiment
from keenfit.costs.intervals import confidence
from keenfit.costs.simulation import expect, expectations, is_read_in_pieces
from keenfit.data.sizes import TOYS, count_of
from keenfit.engine.ir.graph import Array
from keenfit.errors import InputError, encodable, warn
from keenfit.inference.assessment.fit import Fit
from keenfit.inference.hypotheses.significance import TIE, Test, Toys, last_crossing
from keenfit.inference.uncertainty.held import free_index
from keenfit.inference.uncertainty.intervals import intervals
from keenfit.minima.descent import descend_rows
from keenfit.solve.minima import Minima

BANDS = np.arange(-2.0, 3.0)
_DEFICIT = 0.7  # the share of toys without signal that lie as low as the data, below which they are weighted
# Toys without signal that are as low as the data: if they can be weighted; and if not, and they are a small share.
_FEWEST_WEIGHTED, _FEWEST_COUNTED, _DEEP = 5, 200, 0.05
# For a single count, the asymptotic limit is 17% too low at 4 events, and 4% at this many.
_ENOUGH_EVENTS = 50.0
# Toys at each trial value. The most give a limit to 1.5% and the fewest to 4%; between them, time decides.
_FEWEST_TOYS, _MOST_TOYS, _POINTS_IN_TOYS = 1500, 10_000, 2e6
_MOST_GRIDS, _COARSE = 16, 0.45  # a limit is not interpolated across a greater share of it


class _Ends(NamedTuple):
    observed: float
    expected: tuple[float, ...]
    cl: float


class Limit(_Ends):
    """An upper limit: ``observed``, and the five ``expected`` without a signal from −2σ to +2σ, at the level ``cl``.

    ``toys`` is the number of toys at each trial value, or 0 if the limit is asymptotic.
    """

    toys = 0

    @property
    def method(self) -> str:
        """``"asymptotic"`` or ``"toys"``."""
        return "toys" if self.toys else "asymptotic"

    def __str__(self) -> str:
        low2, low1, median, high1, high2 = self.expected
        return encodable(
            f"< {self.observed:.4g} at {100 * self.cl:g}% CL, {f'by {self.toys:,} toys' if self.toys else 'asymptotic'}"
            f" (expected {median:.4g}; 1σ: {low1:.4g} to {high1:.4g}; 2σ: {low2:.4g} to {high2:.4g})"
        )

    def __repr__(self) -> str:
        return f"Limit(observed={self.observed}, expected={self.expected}, cl={self.cl}, toys={self.toys})"

    def __float__(self) -> float:
        return self.observed


def reach_of(test: Test) -> float:
    """Two standard deviations upwards. The curvature at a limit of 0 may say nothing, so the profile is asked."""
    reach = intervals(test.fit, [test.k], 2.0)[0][1] - max(test.best, 0)
    return reach if 0 < reach < math.inf else 2 * test.error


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


def background_fit(test: Test, signal: float | None = None) -> tuple[Array, Array, Minima, Minima | None]:
    """The values without a signal, which parameters mean nothing there, and that minimum; and the one with a signal.

    Each is tried again from the other, since a likelihood with many systematics may have several.
    """
    null, floating = test.without_signal()
    if not null.started[0]:
        raise InputError(
            f"Without {test.name} the model cannot give this data, so CLs does not exist. Use interval({test.name!r})."
        )
    present, to_user = None if signal is None else test.at(signal), test.fit.space.to_user
    if test.fit.cost.parameters.morphs and test.fit.searches:
        nominal = np.array([test.fit.cost.parameters.hints.get(name, 0.0) for name in test.fit.cost.names])
        others = [
            np.where(test.fit.space.free & np.isin(test.fit.cost.names, [*test.fit.priors]), nominal, test.fit.values)
        ]
        null = _lowest(test, 0.0, null, others + ([] if present is None else [to_user(present.theta[0])]))
        present = present and _lowest(test, signal, present, [to_user(null.theta[0])])
    return to_user(null.theta[0]), floating, null, present


def _lowest(test: Test, point: Any, minimum: Minima, starts: list[Array], cost: Cost | None = None) -> Minima:
    for other in (test.at(point, cost, start, minimum.reached) for start in starts):
        lower = other.converged & (other.reached < minimum.reached)
        minimum[lower] = other[lower]
    return minimum


def toys_needed(test: Test, asimov: Cost, background: Array, signal: float, what: str) -> int:
    """0 if the asymptotic formulas are accurate for this signal."""
    cost = test.fit.cost
    if (events := _deciding_events(test, asimov, background, signal)) >= _ENOUGH_EVENTS:
        return 0
    if cost.likelihood.weighted or is_read_in_pieces(cost):
        raise InputError(
            f"{what} rests on about {events:.0f} events, too few for the asymptotic formulas, and data that is weighted"
            " or read in pieces has no toys. Pass toys=0 for the asymptotic answer, which may exclude too much."
        )
    affordable = round(_POINTS_IN_TOYS / (cost.extent.size + 100 + len(cost.names) ** 2 // 10), -2)
    return int(np.clip(affordable * cost.likelihood.compiled, _FEWEST_TOYS, _MOST_TOYS))


def asimov_rises(test: Test, asimov: Cost, background: Array, other: Array | None = None) -> Callable[[Array], Array]:
    """The profile of the data that the background expects. ``other`` is a second start."""
    fit, base = test.fit, test.at(0.0, asimov, background).value[0]
    unit = test.unit / (fit.solution.unit if fit.cost.likelihood.has_free_scale else 1)
    starts = [other] if other is not None and fit.cost.parameters.morphs and fit.searches else []
    return lambda points: (
        np.maximum(_lowest(test, points, test.at(points, asimov, background), starts, asimov).reached - base, 1e-300)
        / unit
    )


def _without_default_bound(fit: Fit, name: str) -> Fit:
    """A workspace bounds every strength, by default at 10. That says nothing of where its limit lies."""
    k, space = free_index(fit, name), fit.space
    if not (fit.cost.likelihood.constants and k in space.inferred and space.upper[k] < math.inf):
        return fit
    lifted = space._replace(upper=np.where(np.arange(len(fit.values)) == k, np.inf, space.upper))
    return Fit(descend_rows(fit.cost, lifted, fit.solution.theta[None].copy()), fit.values, searches=fit.searches)


def upper_limit(fit: Fit, name: str, cl: float, toys: Any, rng: Any, executor: Any) -> Limit:
    test, alpha = Test(_without_default_bound(fit, name), name), 1 - confidence(cl)
    fit = test.fit
    background, floating, null, _ = background_fit(test)
    ceiling = float(fit.space.user_limits()[1, test.k])
    # A negative best value counts as 0.
    floor = float(test.rise(null)[0]) if test.best < 0 else 0.0
    if toys is None or not (toys := count_of("toys", toys, TOYS, 0)):
        test.refuse_floating(floating, "upper_limit")
        asimov = expect(fit.cost, background)
        limit = asymptotic_limit(
            lambda point: float(test.rise(test.at(point))[0]) - floor,
            asimov_rises(test, asimov, background),
            test.best,
            reach_of(test),
            ceiling,
            alpha,
        )
        if toys == 0 or not (toys := toys_needed(test, asimov, background, limit.expected[2], "The limit")):
            return unless_capped(limit, name, ceiling)
        rng = 0 if rng is None else rng
    limit = _limit_by_toys(test, null, floor, ceiling, alpha, partial(test.toys, toys, rng, executor, floating))
    limit.toys = toys
    return unless_capped(limit, name, ceiling)


def unless_capped(limit: Limit, name: str, ceiling: float) -> Limit:
    if limit.observed >= ceiling:
        message = f"No value of {name} up to its limit, {ceiling:g}, is excluded, so that is all the upper limit says."
        warn(f"{message} Raise it with limits=.")
    return limit


@np.errstate(all="ignore")
def _deciding_events(test: Test, asimov: Cost, background: Array, signal: float) -> float:
    """The mean of the one Poisson count that is as skewed as the logarithm of the likelihood ratio for this signal."""
    values, variance, skew = np.where(test.mask, signal, background), 0.0, 0.0
    if not math.isfinite(signal):
        return math.inf
    variance += gaussian_squares(asimov, values)
    for without, present in expectations(asimov, background, values):
        logs = np.nan_to_num(np.log(np.maximum(present, 0) / np.maximum(without, 1e-9 * present)), neginf=-20)
        variance, skew = variance + float(present @ logs**2), skew + float(present @ abs(logs) ** 3)
    return variance**3 / skew**2 if skew > 0 else math.inf


def asymptotic_limit(
    rise: Callable[[float], float],
    rises: Callable[[Array], Array],
    best: float,
    guess: float,
    ceiling: float,
    alpha: float,
) -> Limit:
    """From the profiles of the data and of what the background expects. ``guess`` is about two errors."""
    from scipy.special import log_ndtr, ndtr, ndtri

    targets = ndtri(1 - alpha * ndtr(BANDS)) + BANDS

    def excess(points: Array) -> Array:
        inside = np.minimum(points, ceiling)
        expected = np.sqrt(rises(inside))
        seen = max(rise(inside[0]), 0.0) if inside[0] > best else 0.0
        reach = expected[0]
        score = math.sqrt(seen) if seen <= reach**2 else (seen + reach**2) / (2 * reach)
        return np.where(
            points > ceiling,
            -1,
            np.append(log_ndtr(-score) - log_ndtr(reach - score) - math.log(alpha), targets - expected[1:]),
        )

    ends = _falling_root(excess, np.append(max(best, 0) + guess, targets * guess / 2))
    ends = np.where(ends > ceiling * (1 - 1e-5), ceiling, ends)  # the root of the step there is not exact
    return Limit(float(ends[0]), tuple(ends[1:].tolist()), 1 - alpha)


def ratios_by_toys(
    test: Test, null: Minima, minima: Minima, observed: Array, from_zero: bool, run: Callable[..., Toys]
) -> Array:
    """(points, 6): CLs of the ``observed`` statistics and of the expected ones, at the points of these minima.

    With ``from_zero`` a negative best value counts as 0.
    """
    from scipy.special import ndtr

    def statistics(truth: Array, points: Array, rivals: Array | None = None) -> tuple[Array, Array]:
        is_shifted = from_zero and test.fit.space.lower[test.k] < 0
        best, rises, odds = run(truth, np.append(points, 0.0) if is_shifted else points, rivals)
        rises = rises[:, : len(points)] - np.where(is_shifted & (best < 0), rises[:, -1], 0)[:, None]
        return np.where(best[:, None] < points, np.maximum(rises, 0), 0), odds

    is_exact = all(term.is_chance_of_its_toys() for term, _ in test.fit.cost.having(Experiment))
    points, table, background = minima.theta[:, test.k], [], test.fit.space.to_user(null.theta[0])
    own_odds = np.exp(np.minimum(test.rise(null) - test.rise(minima), 0) / 2)
    without, odds = statistics(background, points, minima.theta.copy() if is_exact else None)
    for j in range(len(points)):
        signal = statistics(test.fit.space.to_user(minima.theta[j]), points[j : j + 1])[0][:, 0]
        marks = np.append(observed[j], np.quantile(without[:, j], ndtr(-BANDS), method="nearest"))[:, None] - TIE
        beyond = without[:, j] >= marks
        counts = np.maximum(beyond.sum(axis=1), 1)
        ratio = (signal >= marks).mean(axis=1) * len(without) / counts
        if is_exact:
            # Hardly a toy with signal is as low as a deficit. Those without one are, and can be weighted to it.
            sums, squares = beyond @ odds[:, j], beyond @ odds[:, j] ** 2
            effective = np.where(counts < _DEFICIT * len(without), sums**2 / np.maximum(squares, 1e-300), 0)
            ratio = np.where(effective > (signal >= marks).sum(axis=1), sums / counts, ratio)
        # What lies beyond a deficit that the toys do not reach lies just beyond it, and has nearly the data's odds.
        if counts[0] < (_FEWEST_WEIGHTED if is_exact else min(_FEWEST_COUNTED, _DEEP * len(without))):
            ratio[0] = own_odds[j]
        table.append(ratio)
    return np.array(table)


def _limit_by_toys(
    test: Test, null: Minima, floor: float, ceiling: float, alpha: float, run: Callable[..., Toys]
) -> Limit:
    points, table, best = np.zeros(1), np.ones((1, 6)), max(test.best, 0)
    new = np.linspace(0, 1, 13)[1:] ** 1.4 * (best + 2 * reach_of(test))
    for _ in range(_MOST_GRIDS):
        minima = test.at(new := np.unique(np.minimum(new, ceiling)))
        observed = np.where(new > test.best, np.maximum(test.rise(minima) - floor, 0), 0)
        order = np.argsort(points := np.append(points, new), kind="stable")
        table = np.vstack([table, ratios_by_toys(test, null, minima, observed, True, run)])
        points, table = points[order], table[order]
        if (table[-1] >= alpha).any() and points[-1] < ceiling:
            new = points[-1] * np.array([1.2, 1.45, 1.75, 2.1])
        elif not (new := _finer_points(points, table >= alpha, best)).size:
            break
    logs = np.log(np.maximum(table, alpha / 20) / alpha)
    ends = [last_crossing(points, column, ceiling) for column in logs.T]
    return Limit(ends[0], tuple(np.maximum.accumulate(ends[1:]).tolist()), 1 - alpha)


def _finer_points(points: Array, is_allowed: Array, best: float) -> Array:
    """After a large excess the observed limit lies just above the best value, and the expected ones just above 0."""
    found = [np.empty(0)]
    for column, origin in zip(is_allowed.T, [best, *0 * BANDS], strict=True):
        low, high = np.maximum(np.append(points, np.nan)[np.flatnonzero(column)[-1] :][:2] - origin, 0)
        if high - low > _COARSE * high:
            found.append(origin + (np.geomspace(low, high, 5) if low else high * 2.0 ** np.arange(-4, 1))[1:-1])
    return np.concatenate(found)
