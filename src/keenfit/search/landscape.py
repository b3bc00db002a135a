"""A landscape is a cost as the search sees it: simpler, and evaluated for many starts at once within a budget."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from keenfit.costs import integrals
from keenfit.costs.cost import Cost
from keenfit.costs.search_data import Searchable, simplified
from keenfit.engine.ir.graph import Array
from keenfit.engine.runtime.caches import lazy
from keenfit.minima.problems import unit_of
from keenfit.search.budget import MILLISECOND, Budget, work_of
from keenfit.search.doubts import is_a_chi2
from keenfit.search.drawing.candidates import Candidates, fixed_values
from keenfit.search.features.placement import PeakPlacer, WavePlacer, placers_of
from keenfit.solve.minima import Minima
from keenfit.solve.minimiser import go_downhill
from keenfit.solve.objective import Objective
from keenfit.solve.problem import Problem, Tolerance, Unit
from keenfit.solve.runs import run_loop
from keenfit.solve.space import ParameterSpace

SAMPLE = 1 << 11  # points: enough to compare starts
ALL = 1 << 60  # and to show any peak
_CALL_OF_THE_LOOP = 0.25 * MILLISECOND  # with the Python around it
_STEP_IN_PYTHON = 0.05 * MILLISECOND  # for all the problems of a batch together
_FEWEST_STEPS = 6  # a descent that is begun may take so many, whatever is left of the budget
_ONE_EXACT_STEP = Tolerance(math.inf, math.inf, most=3, full_steps=True)
_A_FEW_STEPS = Tolerance(goal=1e-3, close=0.1, most=4)
_LOST_IN_ROUNDING = 1e-10  # of what a step has gained
_PROBES = (8, 32)  # points at which a called function is tested for linearity; most parameters fail on the first lot
_FEWEST_PROBES = 3
_NO_THIRD_DIFFERENCE = 1e-11  # of the value
_FAR_TOO_LARGE = 4.0  # a χ² for each point
_LARGE_FOR_ANY_DATA = 100.0  # a χ²
_LEAST_EIGENVALUE = 1e-14  # of a matrix of correlations


def solve_linear(
    cost: Cost, problem: Problem, theta: Array, rows: Array, linear: Sequence[int], nearly: Sequence[int] = ()
) -> tuple[Array, Array]:
    """Return the candidates with the parameters that are ``linear``, or ``nearly`` so, solved for; and their values.

    The value of a candidate that has none is infinite.
    """
    space = problem.space
    theta = np.ascontiguousarray(np.minimum(np.maximum(theta, space.lower), space.upper))
    if not (linear or nearly):
        values = problem.objective.values(theta, rows)
        return theta, np.where(np.isfinite(values), values, np.inf)
    kind = cost.likelihood
    tolerance = _A_FEW_STEPS
    if kind.is_squares:
        theta[:, linear] = 0  # a wild amplitude would drown the answer in rounding
        is_a_parabola = not kind.robust and len(cost.terms) == 1 and not nearly
        tolerance = _ONE_EXACT_STEP if is_a_parabola else tolerance._replace(full_steps=True)
    others = [k for k in range(theta.shape[1]) if k not in linear and k not in nearly]
    held = problem.holding(others, theta)
    minima = run_loop(held, theta, rows, tolerance)
    # Above a huge offset, what is left after the step is lost in the rounding of what it gained.
    is_rounded = minima.value < _LOST_IN_ROUNDING * minima.progress.predicted
    if kind.is_squares and is_rounded.any():
        again = np.flatnonzero(is_rounded)
        minima[again] = run_loop(held.of_runs(again), minima.theta[again], rows[again], tolerance)
    return minima.theta, minima.reached


def unit_of_a_search(cost: Cost, space: ParameterSpace) -> Unit:
    """Return what counts as 1 in χ². Beside a χ² that is far too large, a change of 1 means nothing."""
    if not is_a_chi2(cost):
        return unit_of(cost, space)
    return Unit(dof=cost.extent.gain * max(_FAR_TOO_LARGE * cost.extent.size, _LARGE_FOR_ANY_DATA))


class Landscape:
    """``cost`` is the simpler cost that is searched, and ``whole`` the one that it stands for.

    ``gain`` is how many times χ² is exaggerated, if the simpler cost is a sample that stands for all the points.
    """

    def __init__(self, cost: Cost, whole: Cost, space: ParameterSpace, budget: Budget, gain: float = 1.0) -> None:
        self.cost = cost
        self.whole = whole
        self.space = space
        self.budget = budget
        self.gain = gain
        self.objective: Objective = cost.objective(space, rough=not cost.likelihood.compiled)
        self.linear = list(cost.linear(space.free_places))
        self.work = work_of(cost)
        self._problem = Problem(self.objective, space, unit_of_a_search(cost, space))
        self._work_beside_a_step = 0 if self.objective.for_native_loop() else _STEP_IN_PYTHON

    def within(self, space: ParameterSpace) -> Landscape:
        """Return the same landscape in other limits, with the same budget."""
        return Landscape(self.cost, self.whole, space, self.budget, self.gain)

    @lazy
    def placers(self) -> list[PeakPlacer | WavePlacer]:
        return placers_of(self.cost, self.space.free)

    @lazy
    def peak_placers(self) -> list[PeakPlacer]:
        return [placer for placer in self.placers if isinstance(placer, PeakPlacer)]

    @lazy
    def wave_placers(self) -> list[WavePlacer]:
        return [placer for placer in self.placers if isinstance(placer, WavePlacer)]

    @lazy
    def features(self) -> int:
        """The number of the peaks and waves."""
        return sum(len(placer.amplitudes) for placer in self.placers)

    @lazy
    def called(self) -> list[tuple[Searchable, Array]]:
        """The terms with a function that cannot be looked into."""
        return [(view, places) for view, places in self.cost.searchable if view.model.functions and view.size]

    @lazy
    def fringed(self) -> list[tuple[Searchable, Array]]:
        """The terms with straight fringes in an image."""
        return [
            (view, places)
            for view, places in self.cost.searchable
            if view.features.fringes and all(view.prediction.intervals) and view.size
        ]

    @lazy
    def has_moves(self) -> bool:
        """Whether anything in the model can be moved to what it has left out of the data."""
        return bool(self.placers or self.called or self.fringed)

    @lazy
    def curved(self) -> list[int]:
        """The free parameters along which the cost may have several minima."""
        parameters = self.cost.parameters
        settled = {*parameters.nuisances, *parameters.noise}
        return [k for k in self.space.free_places if k not in self.linear and self.cost.names[k] not in settled]

    @lazy
    def solvable(self) -> list[int]:
        """The linear parameters, with those of a called function, which only its values can show."""
        if not (self.called and self.cost.likelihood.is_squares):
            return self.linear
        is_bad = self.cost.extent.bad_rows
        row = 0 if is_bad is None else int(np.argmin(is_bad))
        rng = np.random.default_rng(0)
        drawn = Candidates(self.cost.rows(row), self.space, rng).draw(sum(_PROBES), fixed_values(self.space))
        lots = np.split(self.space.to_solver(drawn), _PROBES[:1])
        chosen: list[int] = []
        for k in self.space.free_places:
            if self._is_a_parabola_in([*chosen, k], lots, row, rng):
                chosen.append(k)
        return chosen

    def _is_a_parabola_in(self, places: list[int], lots: list[Array], row: int, rng: np.random.Generator) -> bool:
        """Return whether the cost has no third difference where these parameters change together."""
        usable = 0
        for points in lots:
            steps = np.zeros_like(points)
            steps[:, places] = points[:, places] * rng.uniform(0.1, 0.3, (len(points), len(places)))
            lines = points[:, None] - np.arange(4)[:, None] * steps[:, None]
            lines = lines[self.space.contains(lines[:, -1])].reshape(-1, points.shape[1])
            values = self.values_at(lines, np.full(len(lines), row)).reshape(-1, 4)
            values = values[np.isfinite(values).all(axis=1)]
            if (abs(np.diff(values, 3)[:, 0]) > _NO_THIRD_DIFFERENCE * values.max(axis=1)).any():
                return False
            usable += len(values)
        return usable >= _FEWEST_PROBES

    @lazy
    def _nearly_linear(self) -> list[int]:
        """The amplitudes of features that are not exactly linear, as in a density or under an exponential."""
        amplitudes = {int(placer.places[k]) for placer in self.placers for own in placer.amplitudes for k in own}
        return sorted(amplitudes.intersection(self.space.free_places).difference(self.solvable))

    @lazy
    def span(self) -> float:
        """The least extent that the data of any term has in its first variable."""
        return min((float(np.ptp(view.coordinates(0))) for view, _ in self.cost.searchable if view.size), default=0.0)

    @property
    def affordable(self) -> int:
        """The number of steps that the budget still allows."""
        return max(int(self.budget.left / self.work), 0)

    def unit(self, value: Array) -> Array:
        """Return what counts as 1 in χ² beside these values of the cost."""
        return self.gain * self._problem.unit.at(value)

    def values_at(self, theta: Array, rows: Array) -> Array:
        """Return the cost at these points, with infinity where it has no value."""
        # A step has the derivatives too, which take about as long as the value does for each parameter.
        self.budget.spend(len(theta) * self.work / (1 + len(self.cost.names)))
        if not len(theta):
            return np.empty(0)
        return solve_linear(self.cost, self._problem, theta, rows, ())[1]

    def screen(self, values: Array, rows: Array, with_amplitudes: bool = False) -> tuple[Array, Array]:
        """Return theta for these values of the user's, with the linear parameters solved for; and the cost there."""
        nearly = self._nearly_linear if with_amplitudes else []
        steps = 2 if self.cost.likelihood.quadratic and not nearly else _A_FEW_STEPS.most
        self.budget.spend(len(values) * steps * self.work + _CALL_OF_THE_LOOP)
        return solve_linear(self.cost, self._problem, self.space.to_solver(values), rows, self.solvable, nearly)

    def descend(self, theta: Array, rows: Array, most: int, within: ParameterSpace | None = None) -> Minima:
        """Return where these starts lead in at ``most`` so many steps, or in as many as the budget allows."""
        work_of_a_step = len(theta) * self.work + self._work_beside_a_step + 1
        most = min(most, max(int(self.budget.left / work_of_a_step), _FEWEST_STEPS))
        problem = self._problem if within is None else self._problem.within(within)
        minima = go_downhill(problem, theta, rows, Tolerance(goal=1e-6, close=1e-3, most=most))
        steps = minima.progress.evaluations.tolist()
        self.budget.spend(self.work * sum(steps) + self._work_beside_a_step * max(steps, default=0) + _CALL_OF_THE_LOOP)
        return minima

    @np.errstate(all="ignore")
    def strengths(self, minima: Minima) -> Array:
        """Return by how much χ² would rise at each minimum if a parameter were 0, and the free ones made up for it."""
        hessian = np.where(np.isfinite(minima.hessian), minima.hessian, 0)
        curvatures = np.diagonal(hessian, axis1=1, axis2=2)
        scale = np.where(self.space.free & (curvatures > 0), curvatures**-0.5, 0)
        correlations = np.clip(hessian * scale[:, None] * scale[..., None], -1, 1)
        correlations[:, *np.diag_indices(minima.size)] = 1
        eigenvalues, vectors = np.linalg.eigh(correlations)
        inflation = (vectors**2 / np.maximum(abs(eigenvalues), _LEAST_EIGENVALUE)[:, None]).sum(axis=2)
        rises = minima.theta**2 * abs(curvatures) / inflation / 2
        return np.asarray(np.nan_to_num(rises / self.unit(minima.value)[:, None]))


def landscape_of(cost: Cost, space: ParameterSpace, size: int, budget: Budget) -> Landscape:
    """Return the landscape of a simpler cost, with about ``size`` points in each row."""

    def example() -> Array:
        return np.asarray(Candidates(cost.rows(0), space, np.random.default_rng(0)).draw(1, fixed_values(space))[0])

    simple = simplified(integrals.for_search(cost, example), size)
    # A sample stands for all the points, so its value is scaled up. A histogram of events has lost none of them.
    gain = 1.0
    for term, simpler in zip(cost.terms, simple.terms, strict=True):
        if term.likelihood.family is simpler.likelihood.family:
            gain = max(gain, term.extent.size / max(simpler.extent.size, 1))
    if cost.parameters.noise:
        # The simpler cost has errors of its own, so the parameters of the noise wait for the last descent.
        noise = [k for k in space.free_places if cost.names[k] in cost.parameters.noise]
        guesses = np.array([cost.parameters.hints.get(name, 1.0) for name in cost.names])
        space = space.holding(noise, space.clip(guesses))
    return Landscape(simple, cost, space, budget, gain)
