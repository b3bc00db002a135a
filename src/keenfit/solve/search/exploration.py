"""The search for the best minimum: many candidates as one batch, then fresh draws of one part of the best at a time."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from keenfit.costs import goodness, integrals
from keenfit.costs.cost import Cost
from keenfit.costs.search_data import Searchable, SearchData, thin
from keenfit.costs.term import Term
from keenfit.engine.ir.graph import Array
from keenfit.objective.objective import Objective
from keenfit.objective.space import ParameterSpace
from keenfit.solve.newton.descent import descend
from keenfit.solve.newton.minimiser import Minima, Tolerance, minimise, unit_of
from keenfit.solve.search.draws import StartSampler
from keenfit.solve.solution import BAD_FIT, Solution

_SAMPLES = (1 << 11, 1 << 16)  # points; the second is for features that are too narrow for the first
_WORK = 500_000  # candidates times points in one round
_SUSPECT = 25.0  # how much better in χ² a spike or an alias must fit to be preferred
_UNSOUND = 4.0  # the same for a minimum that does not determine all its parameters


def draw_starts(
    cost: Cost,
    space: ParameterSpace,
    count: int,
    given: Array,
    rng: np.random.Generator,
    around: Array | None = None,
    blind: bool = False,
) -> Array:
    """(count, p) values that keep the entries of ``given`` that are not NaN. They look where the data stands
    out from the model at ``around``; or everywhere alike, if ``blind``."""
    values = np.tile(given, (count, 1))
    ends = space.outer_limits()
    for part, places in sorted(cost.having(Term), key=lambda pair: isinstance(pair[0], Searchable)):
        if not np.isnan(values[0, places]).any():
            continue
        near = None if around is None else around[places]
        if not isinstance(part, Searchable) or (search_data := part.search_data(near)) is None:
            values[:, places] = np.where(np.isnan(values[:, places]), _hints(part, 1.0), values[:, places])
        else:
            search_data = search_data._replace(heights=np.ones_like(search_data.heights)) if blind else search_data
            values[:, places] = StartSampler(search_data, ends[0, places], ends[1, places], rng).draw(
                count, values[:, places]
            )
    return values


def _hints(term: Term, default: float) -> list[float]:
    known = term.parameters
    return [known.hints.get(name, default) for name in known.names]


def solve_linear(
    cost: Cost, space: ParameterSpace, objective: Objective, theta: Array, rows: Array, linear: Sequence[int]
) -> tuple[Array, Array]:
    """The candidates with their linear parameters solved for, and their values."""
    theta = np.ascontiguousarray(np.clip(theta, space.lower, space.upper))
    if not linear:
        return theta, np.nan_to_num(objective.values(theta, rows), nan=np.inf, posinf=np.inf, neginf=np.inf)
    others = [k for k in range(theta.shape[1]) if k not in linear]
    if cost.likelihood.is_squares:
        theta[:, linear] = 0  # a wild amplitude would drown the answer in rounding
    exactly_quadratic = cost.likelihood.is_squares and not cost.likelihood.robust and len(cost.terms) == 1
    tolerance = (
        Tolerance(math.inf, math.inf, 3, full_steps=True)
        if exactly_quadratic
        else Tolerance(1e-3, 0.1, 3, full_steps=cost.likelihood.is_squares)
    )
    held, unit = space.holding(others, theta), unit_of(cost, space)
    minima = minimise(objective, held, theta, rows, unit, tolerance)
    # Above a huge offset, what is left after the step is lost in the rounding of what it gained.
    if (again := np.flatnonzero(minima.value < 1e-10 * minima.last_gain)).size and cost.likelihood.is_squares:
        minima.states[again] = minimise(
            objective, held.of_problems(again), minima.theta[again], rows[again], unit, tolerance
        ).states
    return minima.theta, minima.reached


class Search:
    """On one sample of the data."""

    def __init__(self, cost: Cost, space: ParameterSpace, given: Array, sample: int) -> None:
        self.whole, self.space, self.given = cost, space, given
        thinned = thin(cost, sample)
        self.cost = integrals.for_search(
            thinned, lambda: draw_starts(cost, space, 1, given, np.random.default_rng(0))[0]
        )
        self.rng = np.random.default_rng(0)
        self.gain = cost.extent.size / thinned.extent.size if cost.extent.size else 1.0
        self.objective, self.unit = (
            self.cost.objective(space, rough=not cost.likelihood.compiled),
            unit_of(self.cost, space),
        )
        free = space.free_places
        work = _WORK / (self.cost.extent.size + 50) / max(1, len(free) / 8) ** 2
        self.count = int(
            np.clip(work, 100, 2000 if cost.likelihood.is_squares else 300)
            if cost.likelihood.compiled
            else np.clip(work / 4, 60, 400)
        )
        self.fixed = np.where(space.free, np.nan, space.flipped(space.lower))
        self.linear = (
            list(cost.linear(free))
            if cost.likelihood.compiled or not cost.likelihood.is_squares
            else self._quadratic_in(free)
        )
        self.samplers = [
            (StartSampler(search_data, space.lower[places], space.upper[places], self.rng), places)
            for search_data, places in self._search_data()
        ]
        self.widths = [k for k, name in enumerate(cost.names) if name in cost.parameters.widths and space.free[k]]
        self.found: Minima | None = None

    def _search_data(self) -> list[tuple[SearchData, Array]]:
        return [
            (search_data, places)
            for part, places in self.whole.having(Searchable)
            if (search_data := part.search_data(None)) is not None
        ]

    def _quadratic_in(self, free: tuple[int, ...]) -> list[int]:
        """The linear parameters of a function that cannot be looked into: χ² has no third difference along them."""
        points, chosen = self.space.flipped(draw_starts(self.whole, self.space, 40, self.fixed, self.rng)), list[int]()
        for k in free:
            steps, tried = np.zeros_like(points), [*chosen, k]
            steps[:, tried] = points[:, tried] * self.rng.uniform(0.1, 0.3, (len(points), len(tried)))
            line = np.clip(points[:, None] - np.arange(4)[:, None] * steps[:, None], self.space.lower, self.space.upper)
            values = self.objective.values(line.reshape(4 * len(points), -1), np.zeros(4 * len(points), dtype=np.int64))
            values = values.reshape(-1, 4)
            values = values[np.isfinite(values).all(axis=1) & (line[:, 3] == points - 3 * steps).all(axis=1)]
            if len(values) > 2 and (abs(np.diff(values, 3)[:, 0]) <= 1e-11 * values.max(axis=1)).all():
                chosen.append(k)
        return chosen

    def penalties(self, theta: Array, hessian: Array, unit: Array) -> Array:
        """In units of χ², for widths that rest on two or three points and for frequencies beyond the sampling rate."""
        values = self.space.flipped(theta)
        with np.errstate(all="ignore"):
            events = theta[:, self.widths] ** 2 * hessian[:, self.widths, self.widths] / (4 * unit[:, None])
        span = min((sampler.span for sampler, _ in self.samplers), default=0)
        narrow = (theta[:, self.widths] < 0.01 * span) & (not self.whole.likelihood.is_squares)
        suspect = (narrow & ~(events > 3)).any(axis=1)
        # A width on one event curves the wrong way, and what it gains has no bound.
        collapsing = (narrow & ((events < -0.25) | (theta[:, self.widths] < 1e-13 * span))).any(axis=1)
        for sampler, places in self.samplers:
            suspect |= sampler.aliased(values[:, places])
        return np.asarray(_SUSPECT * suspect + 1e6 * collapsing)

    def _ranked(self, minima: Minima, count: int) -> Minima:
        """The best that differ. Runs that have not ended get only some of the places: they may be collapsing."""
        unit = self.gain * self.unit.at(minima.reached.min())
        scores = minima.reached + unit * (
            self.penalties(minima.theta, minima.hessian, np.full(len(minima.value), unit))
            + _UNSOUND * (minima.conditioning < 1e-12)
        )
        chosen: list[int] = []
        for ended in (True, False):
            order = _sorted_where(scores, minima.converged == ended)
            distinct = [
                k for k, step in zip(order, np.diff(scores[order], prepend=-np.inf), strict=True) if step > 1e-3 * unit
            ]
            chosen += distinct[:count]
        key = scores[chosen] + np.where(minima.converged[chosen] | self.whole.likelihood.is_squares, 0, np.inf)
        return minima[[chosen[k] for k in np.argsort(key, kind="stable")]]

    def explore(self, values: Array, seeds: Sequence[Array] = ()) -> None:
        """Descend from the most promising of these candidates, and from all the seeds."""
        rows = np.zeros(len(values) + len(seeds), dtype=np.int64)
        theta, reached = solve_linear(
            self.cost, self.space, self.objective, self.space.flipped(values), rows[: len(values)], self.linear
        )
        order = _sorted_where(reached, np.isfinite(reached))
        share = max(self.count // (40 if self.whole.likelihood.is_squares else 12), 6)
        # The best candidates crowd into the same valley, so some from further down go along.
        order = np.concatenate([order[:share], order[share : len(order) // 2][:: max(1, len(order) // share)]])
        starts = np.vstack([*(self.space.flipped(seed) for seed in seeds), theta[order]])
        for most, keep in (
            (30 if self.whole.likelihood.compiled else 15, 6 if self.whole.likelihood.compiled else 2),
            (300 if self.whole.likelihood.compiled else 40, 4),
        ):
            if not len(starts):
                return
            minima = minimise(
                self.objective,
                self.space,
                starts,
                rows[: len(starts)],
                self.unit,
                Tolerance(1e-6, 1e-3, most if self.whole.likelihood.is_squares else min(most, 60)),
            )
            if not minima.started.any():
                return
            minima = self._ranked(minima, keep)
            starts = minima.theta
        states = minima.states if self.found is None else np.vstack([self.found.states, minima.states])
        self.found = self._ranked(Minima(states, len(self.fixed)), 4)

    def fresh(self, given: Array) -> Array:
        return draw_starts(self.whole, self.space, self.count, given, self.rng)

    def mutations(self, given: Array) -> Array:
        assert self.found is not None
        best, open_ = self.space.flipped(self.found.theta[0]), np.isnan(given)
        nonlinear = set(np.flatnonzero(open_).tolist()) - set(self.linear)
        groups = [frozenset(places[group].tolist()) for sampler, places in self.samplers for group in sampler.groups()]
        groups += (
            [frozenset([k]) for k in sorted(nonlinear)]
            if not self.whole.likelihood.compiled or len(nonlinear) < 5
            else []
        )
        # Groups that differ only in linear parameters are the same draw, and the widest of them is kept.
        widest = {frozenset(group & nonlinear): group for group in sorted(groups, key=len) if group & nonlinear}
        chosen = list(widest.values())
        if len(chosen) > 12:
            chosen = [chosen[k] for k in self.rng.permutation(len(chosen))[:12]]
        batches = [np.empty((0, len(best)))]
        for group in chosen:
            kept = best.copy()
            kept[[k for k in group if open_[k]]] = np.nan
            batches.append(
                draw_starts(self.whole, self.space, max(self.count // (2 * len(chosen)), 12), kept, self.rng, best)
            )
        return np.vstack(batches)

    def best_value(self) -> float:
        return math.inf if self.found is None else float(self.found.value[0])

    def fits_well(self) -> bool:
        if self.found is None or not self.found.converged[0] or self.found.conditioning[0] < 1e-14:
            return False
        return bool(
            goodness.misfit(
                self.cost,
                self.space.flipped(self.found.theta[:1]),
                self.found.value[:1] / self.gain,
                int(self.space.free.sum()),
            )[0]
            < BAD_FIT
        )

    def run(self, seeds: Sequence[Array]) -> list[Solution]:
        """The user's starts are kept while that gives a good fit, since they may say which peak is which."""
        given, idle = self.given if np.isnan(self.given).any() else self.fixed, 0
        self.explore(self.fresh(given), seeds)
        for round_ in range(4 + 2 * len(self.fixed) if self.whole.likelihood.compiled else 6):
            before = self.best_value()
            if self.found is not None:
                self.explore(self.mutations(given))
            if idle or self.found is None:
                self.explore(self.fresh(given))
            gained = self.found is not None and before - self.best_value() > 0.5 * self.gain * self.found.unit[0]
            idle = 0 if gained else idle + 1
            if idle >= (3 if self.whole.likelihood.compiled else 2) or (idle and self.fits_well()):
                break
            given = self.fixed if idle or round_ > 2 else given
        if self.found is None:
            return []
        near = self.found.value < self.found.value[0] + 2 * _SUSPECT * self.gain * self.found.unit[0]
        solutions = [descend(self.whole, self.space, self.space.flipped(self.found.theta[0]))]
        if self.gain > 1 or not solutions[0].sound or integrals.stricter(self.whole) or not self.found.converged.all():
            solutions += [
                descend(self.whole, self.space, self.space.flipped(theta)) for theta in self.found.theta[near][1:4]
            ]
        return solutions

    def score(self, solution: Solution, unit: float) -> float:
        if not solution.started or solution.collapse:
            return math.inf
        with np.errstate(all="ignore"):
            curvature = np.diag(2 * solution.unit / solution.variances)
        penalty = self.penalties(solution.theta[None], curvature[None], np.array([solution.unit]))[0]
        return float(solution.fmin / unit + penalty + _UNSOUND * (not solution.sound))


def _sorted_where(scores: Array, wanted: Array) -> Array:
    order = np.argsort(scores, kind="stable")
    return np.asarray(order[(wanted & np.isfinite(scores))[order]])


def search_minimum(
    cost: Cost, space: ParameterSpace, given: Array, first: Solution | None, margin: float = 0.01
) -> Solution | None:
    """The best solution found. ``first`` stands unless another is better by ``margin`` in χ²."""
    best, seeds = first, [] if first is None or not first.started else [first.values]
    if len(cost.data_terms) > 1:
        seeds += _from_parts(cost, space, given)
    for sample in _SAMPLES:
        search = Search(cost, space, given, sample)
        solutions = ([] if best is None else [best]) + search.run(seeds)
        if solutions:
            unit = min((s.unit for s in solutions if s.started), default=1.0)
            best = min(solutions, key=lambda s: search.score(s, unit) - margin * (s is first))
        if search.gain == 1 or (best is not None and best.sound and best.misfit < BAD_FIT):
            break
        # A feature may be too narrow for the small sample.
        seeds = [] if best is None or not best.started else [best.values]
    return best


def _from_parts(cost: Cost, space: ParameterSpace, given: Array) -> list[Array]:
    """Starts for a sum, from fitting each part alone: with each part's opinion of the shared parameters, and
    with the median."""
    opinions = np.full((len(cost.terms), len(given)), np.nan)
    for k, (part, places) in enumerate(cost.having(Term)):
        own, known = space.of(places), given[places]
        if not isinstance(part, Searchable):
            opinions[k, places] = _hints(part, np.nan)
        elif (
            solution := search_minimum(Cost(part), own, known, None) if own.free.any() else None
        ) is not None and solution.started:
            opinions[k, places] = solution.values
    if np.isnan(opinions).all(axis=0).any():
        return []
    typical = np.where(space.free, np.nanmedian(opinions, axis=0), space.flipped(space.lower))
    return [typical, *np.where(np.isnan(opinions) | ~space.free, typical, opinions)[:8]]
