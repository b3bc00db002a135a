"""Tests of one parameter: significance and Feldman-Cousins intervals.

The statistics and their asymptotic forms are those of Cowan, Cranmer, Gross and Vitells, European Physical Journal C 71
(2011) 1554.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from keenfit.costs.cost import Cost
from keenfit.costs.intervals import confidence
from keenfit.costs.simulation import simulate
from keenfit.data.sizes import TOYS, count_of
from keenfit.engine.ir.graph import Array
from keenfit.errors import FitError, InputError, listed, warn
from keenfit.inference.assessment.fit import Fit
from keenfit.inference.ensembles.batches import chunks, run_chunks, seeds_of
from keenfit.inference.uncertainty.held import free_index, held_minima
from keenfit.inference.uncertainty.intervals import intervals
from keenfit.minima.problems import problem_of, unit_of
from keenfit.search.folds import unfold
from keenfit.search.symmetries import canonicalise
from keenfit.search.toys import blind_bank, improve_toys
from keenfit.solve.minima import Minima
from keenfit.solve.minimiser import minimise
from keenfit.solve.objective import ONLY_ROW
from keenfit.solve.problem import VALUE_ONLY
from keenfit.solve.space import ParameterSpace

TIE = 1e-6  # toys of counts often repeat the data exactly, and must then count as being as extreme


class Toys(NamedTuple):
    """For each: the parameter's best value, its rises at the points, and each rival's likelihood over the truth's."""

    best: Array
    rises: Array
    odds: Array


class Test:
    """The profile of one parameter, on the data and on toys."""

    def __init__(self, fit: Fit, name: str) -> None:
        self.fit, self.name, self.k = fit, name, free_index(fit, name)
        self.mask = np.arange(len(fit.values)) == self.k
        self.best, self.unit = float(fit.values[self.k]), float(fit.units[self.k])

    def at(
        self, points: Any, cost: Cost | None = None, around: Array | None = None, known: Array | None = None
    ) -> Minima:
        fit = self.fit
        values = np.where(self.mask, np.atleast_1d(points)[:, None], fit.values if around is None else around)
        return held_minima(fit, np.tile(self.mask, (len(values), 1)), fit.space.to_solver(values), cost, known=known)

    def rise(self, minima: Minima) -> Array:
        return np.asarray(np.maximum(minima.reached - self.fit.solution.fmin, 0) / self.unit)

    def without_signal(self) -> tuple[Minima, Array]:
        """The fit with the parameter at 0, and which free parameters have no meaning there."""
        low, high = self.fit.space.user_limits()[:, self.k]
        if not low <= 0 <= high or self.k in self.fit.space.transform.places:
            raise InputError(
                f"{self.name} cannot be 0, so there is no hypothesis without it. Test a yield, a fraction or an"
                " amplitude."
            )
        null = self.at(0.0)
        return null, self.floating(null)

    def floating(self, minimum: Minima) -> Array:
        flat = (minimum.diagonal[0] == 0) & (minimum.gradient[0] == 0)
        return np.asarray(flat & self.fit.space.free & ~self.mask & minimum.started[0])

    def has_no_sign(self) -> bool:
        """Whether a change of another parameter, such as half a turn of a phase, makes up for its sign."""
        fit, theta = self.fit, self.fit.solution.theta[None]
        lower, upper = (
            np.where(self.mask, end, own) for end, own in zip((-np.inf, np.inf), fit.space[:2], strict=True)
        )
        wanted, space = np.where(self.mask, -fit.values, fit.values), fit.space._replace(lower=lower, upper=upper)
        turned = canonicalise(fit.cost, space, theta, ONLY_ROW, np.array([fit.solution.unit]), wanted)
        return bool(turned[0, self.k] * theta[0, self.k] < 0)

    def refuse_floating(self, floating: Array, method: str) -> None:
        if floating.any():
            names = listed(np.array(self.fit.cost.names)[floating])
            raise InputError(
                f"Without {self.name}, {names} mean{'s' * bool(floating.sum() == 1)} nothing, so the fit finds a peak"
                f" in any noise and the asymptotic formula is false. Calibrate it with"
                f" {method}({self.name!r}, toys=1000), or fix {names}."
            )

    def toys(
        self,
        count: Any,
        rng: Any,
        executor: Any,
        floating: Array,
        truth: Array,
        points: Any,
        rivals: Array | None = None,
    ) -> Toys:
        """Toys drawn at ``truth``. ``rivals`` are other parameters, in the solver's space."""
        fit, spans = self.fit, chunks(self.fit.cost, count_of("toys", count, TOYS, 10))
        if fit.cost.likelihood.weighted:
            raise InputError(
                "A test by toys needs to know how the weights are distributed, which the model does not say. Leave out"
                " toys=."
            )
        seeds = seeds_of(rng, len(spans))
        given = np.where(floating, np.nan, np.where(self.mask, max(self.best, self.error), truth))
        bank = blind_bank(fit.cost, fit.space, given) if floating.any() else None

        def arguments(j: int) -> tuple[Any, ...]:
            return (
                fit.cost,
                fit.space,
                truth,
                spans[j][1] - spans[j][0],
                seeds[j],
                self.k,
                np.atleast_1d(points),
                bank,
                np.empty((0, len(truth))) if rivals is None else rivals,
                fit.searches,
            )

        best, rises, odds = run_chunks(_toy_chunk, spans, arguments, "Toys", executor, fit.cost.likelihood.compiled)
        usable = ~np.isnan(rises).any(axis=1)
        if usable.mean() < 0.9:
            raise FitError(
                f"{(~usable).sum()} of {len(usable)} toys could not be fitted. Give limits within which the model"
                " exists."
            )
        scale = self.fit.solution.unit / self.unit if fit.cost.likelihood.robust or fit.cost.likelihood.noisy else 1
        return Toys(best[usable], rises[usable] * scale, odds[usable])

    @property
    def error(self) -> float:
        error = float(self.fit.estimate.errors[self.k])
        return error if 0 < error < math.inf else abs(self.best) or 1.0


def _toy_chunk(
    cost: Cost,
    space: ParameterSpace,
    truth: Array,
    count: int,
    seed: Any,
    k: int,
    points: Array,
    bank: Array | None,
    rivals: Array,
    searches: bool,
) -> Toys:
    toys, rows = simulate(cost, truth, count, np.random.default_rng(seed)), np.arange(count)

    def lowest(limits: ParameterSpace, starts: Array) -> tuple[Array, Array]:
        minima = minimise(problem_of(toys, space).within(limits), starts, rows, VALUE_ONLY)
        if searches:
            unfold(toys, limits, minima, rows, space)
        if (searches or bank is not None) and not limits.lower[k] == limits.upper[k] == 0:
            improve_toys(toys, limits, minima, bank)
        return minima.theta, np.where(minima.converged | (bank is None), minima.reached, np.inf)

    starts = np.tile(space.to_solver(truth), (count, 1))
    held = [
        lowest(space.holding(k, space.to_solver(np.where(np.arange(len(truth)) == k, point, truth))), starts)
        for point in points
    ]
    # From a point where the cost exists, which it may not with no signal.
    theta, free = lowest(space, np.where(np.isfinite(held[0][1])[:, None], held[0][0], starts))
    values = np.column_stack([value for _, value in held])
    free = np.minimum(free, values.min(axis=1))
    objective = toys.objective(space)
    costs = [objective.values(np.tile(one, (count, 1)), rows) for one in (*rivals, starts[0]) if len(rivals)]
    with np.errstate(invalid="ignore", over="ignore"):
        odds = np.nan_to_num(np.exp((costs[-1] - np.array(costs[:-1])).T / 2)) if costs else np.empty((count, 0))
        rises = (values - free[:, None]) / unit_of(cost, space).at(free)[:, None]
    return Toys(space.to_user(theta)[:, k], rises, np.minimum(odds, 1e100))


def significance(fit: Fit, name: str, toys: Any, rng: Any, executor: Any) -> float:
    from scipy.special import ndtri

    test = Test(fit, name)
    null, floating = test.without_signal()
    for term, places in fit.cost.templates if not null.started[0] else ():
        if not term.templates_are_exact:
            empty = np.flatnonzero(term.bin_means(np.where(test.mask, 0, fit.values)[None, places])[0] <= 0)
            raise InputError(
                f"Without {name} the templates cannot give this data: they are empty in bin {listed(empty, 4)} of the"
                " fit. That no background was simulated there does not show that there is none. Merge bins."
            )
    is_unsigned = floating.any() and test.has_no_sign()
    observed = float(test.rise(null)[0]) if test.best > 0 or is_unsigned else 0.0
    if toys is None or toys == 0:
        test.refuse_floating(floating, "significance")
        return fit.score_of(test.k, observed * test.unit)
    if not null.started[0]:
        return math.inf
    best, rises, _ = test.toys(toys, rng, executor, floating, fit.space.to_user(null.theta[0]), 0.0)
    beyond = int((np.where((best > 0) | is_unsigned, rises[:, 0], 0) >= observed - TIE).sum())
    score = max(float(-ndtri((beyond + 1) / (len(best) + 1))), 0.0)
    if not beyond:
        warn(
            f"None of {len(best):,} toys is as extreme as the data, so {score:.2f} is only a lower bound. Use more"
            " toys."
        )
    return score


def last_crossing(points: Array, margins: Array, beyond: float) -> float:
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
    limits, seed = fit.space.user_limits()[:, test.k], seeds_of(rng, 1)[0].generate_state(4).tolist()
    reach = float(ndtri((1 + level) / 2))

    def margin(point: float) -> float:
        minimum = test.at(point)
        if not minimum.started[0]:
            return -1.0
        truth = fit.space.to_user(minimum.theta[0])
        rises = test.toys(toys, seed, executor, test.floating(minimum), truth, point).rises[:, 0]
        return math.sqrt(np.quantile(rises, level, method="higher") + TIE) - math.sqrt(test.rise(minimum)[0])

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
        ends.append(last_crossing(np.array(points), np.array(margins), float(limit)))
    return ends[0], ends[1]
