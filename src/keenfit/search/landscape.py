"""One cost as a search sees it: many starts at once, ranked, within a budget."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from keenfit.costs.cost import Cost
from keenfit.costs.search_data import Searchable
from keenfit.engine.ir.graph import Array
from keenfit.engine.runtime.caches import lazy
from keenfit.minima.problems import unit_of
from keenfit.search.drawing.candidates import Candidates, fixed_values
from keenfit.search.features.placement import PeakPlacer, WavePlacer, placers_of
from keenfit.solve.loop.trust_region import NARROW
from keenfit.solve.minima import Minima
from keenfit.solve.minimiser import go_downhill
from keenfit.solve.objective import Objective
from keenfit.solve.problem import Problem, Tolerance
from keenfit.solve.runs import run_loop
from keenfit.solve.space import ParameterSpace

# In χ²: how much better these must fit to be preferred.
SUSPECT = 25.0  # a spike on one point or on a handful of events, or a wave that is faster than the data was sampled
UNSOUND = 4.0  # a minimum that does not determine all its parameters
_FASTEST_WAVE = 0.05  # which is next to nothing, but decides between aliases
_NEGATIVE = 0.05  # and between a circuit and its equal with negative parts
_COLLAPSING = 1e6
_FEWEST_EVENTS = 5
_PROBES = 40
_STEP_IN_PYTHON = 500_000  # operations, for all the problems of a batch together
_LONGEST = 20  # times its operations: the most that a search spends, however slow a step is
_FEWEST_STEPS = 6  # a descent that is begun may take so many, whatever is left of the budget


class Effort(NamedTuple):
    """What a search may spend on one problem: so many operations, or so many steps of a descent if that is more.

    Unlike seconds, operations are the same every time. About 10¹⁰ take a second.
    """

    operations: float
    steps: int

    def of(self, work: float, steps: float = 1.0) -> float:
        return min(max(self.operations, steps * self.steps * work), _LONGEST * self.operations)


THOROUGH, BRIEF = Effort(2e10, 1000), Effort(3e7, 40)


class Budget:
    """``advance`` is told each per cent that is spent."""

    def __init__(self, advance: Callable[[int], None] | None = None) -> None:
        self.left, self._spent, self._shown, self._advance = 0.0, 0.0, 0, advance

    def grant(self, operations: float) -> None:
        """In the place of what is left."""
        self.left = operations

    def spend(self, work: float) -> None:
        self.left, self._spent = self.left - work, self._spent + work
        if self._advance and (per_cent := int(99 * self._spent / (self._spent + max(self.left, 1)))) > self._shown:
            self._advance(per_cent - self._shown)
            self._shown = per_cent


def work_of(cost: Cost) -> float:
    """Roughly, the operations of one step of a descent."""
    size = len(cost.names)
    return sum(term.work() for term, _ in cost.searchable) + cost.extent.size + 3 * size**3 + 3000


def solve_linear(
    cost: Cost,
    space: ParameterSpace,
    objective: Objective,
    theta: Array,
    rows: Array,
    linear: Sequence[int],
    nearly: Sequence[int] = (),
) -> tuple[Array, Array]:
    """The candidates with their ``linear`` parameters solved for, and those that are ``nearly`` so; and their
    values."""
    theta = np.ascontiguousarray(np.clip(theta, space.lower, space.upper))
    if not (linear or nearly):
        return theta, np.nan_to_num(objective.values(theta, rows), nan=np.inf, posinf=np.inf, neginf=np.inf)
    others = [k for k in range(theta.shape[1]) if k not in linear and k not in nearly]
    kind = cost.likelihood
    if kind.is_squares:
        theta[:, linear] = 0  # a wild amplitude would drown the answer in rounding
    exactly_quadratic = kind.is_squares and not kind.robust and len(cost.terms) == 1 and not nearly
    tolerance = (
        Tolerance(math.inf, math.inf, 3, full_steps=True)
        if exactly_quadratic
        else Tolerance(1e-3, 0.1, 4, full_steps=kind.is_squares)
    )
    held = Problem(objective, space.holding(others, theta), unit_of(cost, space))
    minima = run_loop(held, theta, rows, tolerance)
    # Above a huge offset, what is left after the step is lost in the rounding of what it gained.
    if (again := np.flatnonzero(minima.value < 1e-10 * minima.progress.predicted)).size and kind.is_squares:
        minima[again] = run_loop(held.of_runs(again), minima.theta[again], rows[again], tolerance)
    return minima.theta, minima.reached


class Landscape:
    """``gain`` is how many times χ² is exaggerated, if the cost stands for more data than it has."""

    def __init__(self, cost: Cost, space: ParameterSpace, budget: Budget, gain: float = 1.0) -> None:
        self.cost, self.space, self.budget, self.gain = cost, space, budget, gain
        self.objective, self._unit = cost.objective(space, rough=not cost.likelihood.compiled), unit_of(cost, space)
        self.linear, self.work = list(cost.linear(space.free_places)), work_of(cost)
        self._overhead = 0 if self.objective.for_native_loop() else _STEP_IN_PYTHON
        self._widths = [k for k in space.free_places if cost.names[k] in cost.structure.widths]

    @lazy
    def placers(self) -> list[PeakPlacer | WavePlacer]:
        return placers_of(self.cost, self.space.free)

    @lazy
    def sizes(self) -> list[int]:
        """The free parameters that set the widths of peaks."""
        placers = (placer for placer in self.placers if isinstance(placer, PeakPlacer))
        return sorted({int(placer.places[k]) for placer in placers for k in placer.sizes})

    @lazy
    def called(self) -> list[tuple[Searchable, Array]]:
        """The terms with a function that cannot be looked into."""
        return [pair for pair in self.cost.searchable if pair[0].model.functions and pair[0].size]

    @lazy
    def is_complex(self) -> bool:
        return any(term.model.is_complex for term, _ in self.cost.searchable)

    @lazy
    def fringed(self) -> list[tuple[Searchable, Array]]:
        terms = self.cost.searchable
        return [
            (term, at) for term, at in terms if term.features.fringes and all(term.prediction.intervals) and term.size
        ]

    @property
    def has_moves(self) -> bool:
        return bool(self.placers or self.called or self.fringed)

    @lazy
    def solvable(self) -> list[int]:
        """The linear parameters, those of a called function too: χ² has no third difference along them."""
        if not (self.called and self.cost.likelihood.is_squares):
            return self.linear
        space, rng, chosen = self.space, np.random.default_rng(0), list[int]()
        row = 0 if (bad := self.cost.extent.bad_rows) is None else int(np.argmin(bad))
        points = space.to_solver(Candidates(self.cost.rows(row), space, rng).draw(_PROBES, fixed_values(space)))
        for k in space.free_places:
            steps, tried = np.zeros_like(points), [*chosen, k]
            steps[:, tried] = points[:, tried] * rng.uniform(0.1, 0.3, (len(points), len(tried)))
            line = np.clip(points[:, None] - np.arange(4)[:, None] * steps[:, None], space.lower, space.upper)
            values = self.objective.values(line.reshape(4 * _PROBES, -1), np.full(4 * _PROBES, row)).reshape(-1, 4)
            values = values[np.isfinite(values).all(axis=1) & (line[:, 3] == points - 3 * steps).all(axis=1)]
            if len(values) > 2 and (abs(np.diff(values, 3)[:, 0]) <= 1e-11 * values.max(axis=1)).all():
                chosen.append(k)
        return chosen

    @property
    def affordable(self) -> int:
        """Steps."""
        return max(int(self.budget.left / self.work), 0)

    def unit(self, value: Array) -> Array:
        return self.gain * self._unit.at(value)

    def screen(self, values: Array, rows: Array, amplitudes: bool = False) -> tuple[Array, Array]:
        """From the user's values to the solver's, with the linear parameters solved for; and the cost there."""
        parts = [placer.places[list(own)] for placer in self.placers for own in placer.amplitudes] if amplitudes else []
        nearly = sorted({k for own in parts for k in own.tolist() if self.space.free[k]} - set(self.solvable))
        self.budget.spend(len(values) * self.work * (2 if self.cost.likelihood.quadratic and not nearly else 4))
        return solve_linear(
            self.cost, self.space, self.objective, self.space.to_solver(values), rows, self.solvable, nearly
        )

    def descend(self, theta: Array, rows: Array, most: int, within: ParameterSpace | None = None) -> Minima:
        most = min(most, max(int(self.budget.left / (len(theta) * self.work + self._overhead + 1)), _FEWEST_STEPS))
        problem = Problem(self.objective, within or self.space, self._unit)
        minima = go_downhill(problem, theta, rows, Tolerance(1e-6, 1e-3, most))
        steps = minima.progress.evaluations
        self.budget.spend(self.work * steps.sum() + self._overhead * steps.max(initial=0))
        return minima

    @np.errstate(all="ignore")
    def penalties(self, theta: Array, curvatures: Array, unsound: Array, doubts_speed: bool = True) -> Array:
        """In χ². ``curvatures`` are the Hessian's diagonal, in that unit too."""
        suspect, extra = np.zeros(len(theta), dtype=bool), np.zeros(len(theta))
        extra += _NEGATIVE * (theta < 0).any(axis=1) * self.is_complex
        if self._widths and not self.cost.likelihood.is_squares:
            widths = theta[:, self._widths]
            events, narrow = widths**2 * curvatures[:, self._widths] / 4, widths < 0.01 * self._span
            suspect |= (narrow & ~(events > _FEWEST_EVENTS)).any(axis=1)
            # A width on one event curves the wrong way, and what it gains has no bound.
            extra += _COLLAPSING * (narrow & ((events < -0.25) | (widths < 1e-13 * self._span))).any(axis=1)
        for placer in self.placers:
            values = self.space.to_user(theta)[:, placer.places]
            if isinstance(placer, WavePlacer):
                speeds = np.nan_to_num(placer.cycles(values) / placer.most_cycles)
                suspect |= (speeds > 1.001).any(axis=1) & doubts_speed
                extra += _FASTEST_WAVE * (speeds / (1 + speeds)).sum(axis=1)
            elif unsound.any() and placer.has_free_width:
                suspect[unsound] |= placer.has_spike(values[unsound])
        return np.asarray(SUSPECT * suspect + extra)

    @lazy
    def _span(self) -> float:
        spans = [float(np.ptp(term.coordinates(0))) for term, _ in self.cost.searchable if term.size]
        return min(spans, default=0.0)

    @np.errstate(all="ignore")
    def scores(self, minima: Minima, unit: Array) -> Array:
        """The values in this unit of χ², with their penalties."""
        curvatures = np.diagonal(minima.hessian, axis1=1, axis2=2) / unit[:, None]
        is_doubtful = ~minima.converged | (minima.conditioning < NARROW)
        penalties = self.penalties(minima.theta, curvatures, is_doubtful) + UNSOUND * (minima.conditioning < 1e-12)
        return np.asarray(minima.reached / unit + penalties)

    @np.errstate(all="ignore")
    def strengths(self, minima: Minima) -> Array:
        """(problems, p): by how much χ² would rise if each parameter were 0 and the free ones made up for it."""
        hessian, free = np.nan_to_num(minima.hessian, posinf=0, neginf=0), self.space.free
        curvatures = np.diagonal(hessian, axis1=1, axis2=2)
        scale = np.where(free & (curvatures > 0), curvatures**-0.5, 0)
        correlations = np.clip(hessian * scale[:, None] * scale[..., None], -1, 1) * (1 - np.eye(len(free)))
        values, vectors = np.linalg.eigh(correlations + np.eye(len(free)))
        inflation = (vectors**2 / np.maximum(abs(values), 1e-14)[:, None]).sum(axis=2)
        rises = minima.theta**2 * abs(curvatures) / inflation / 2
        return np.asarray(np.nan_to_num(rises / self.unit(minima.value)[:, None]))
