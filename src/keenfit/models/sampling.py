"""This module draws events from any density."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from keenfit.engine.ir.graph import Array, Node
from keenfit.errors import InputError
from keenfit.models.normalisation.quadrature import Panels
from keenfit.models.normalisation.refinement import refine
from keenfit.models.prediction import Prediction

_CELLS_IN_A_PANEL = 64  # the density is smooth across a panel, so it is nearly flat across a cell
_PROPOSING_CELLS_IN_A_PANEL = 8  # cells that only propose may be coarser
_JOINT_CELLS = 1 << 18  # in several variables together: a few megabytes
_FEWEST_CELLS = 4  # along one of several variables
_FEW_COMBINATIONS = 32  # of categories, in each of which one continuous variable can have its fine cells
_EVERYWHERE = 0.02  # of the mean mass is added to each cell that proposes, since its middle may miss a peak
_GAUSS_OFFSET = 12**0.5  # the nodes of Gauss's rule of two points lie a cell's size over this from its middle
_OFTEN = 1 << 16  # events, from which a kernel is worth its compiling
_NEGLIGIBLE = 1e-9  # of the peak or of the mass: no sample is large enough to show it
_LEAST_MOVES = 4  # an event that has moved so often has forgotten its first proposal
_STRAGGLERS = 0.005  # the share of events that may have moved less often when the Metropolis steps end
_MOST_STEPS = 5000  # a proposal that needs more does not resemble the density


class _Marginal(NamedTuple):
    """A marginal has cells along one variable, and the density's mass in each."""

    cells: Panels
    masses: Array

    def coarser_cells(self, count: int) -> Panels:
        """Return about ``count`` cells with equal shares of the root of the mass, which leaves enough for the tails."""
        shares = np.cumsum(np.sqrt(self.masses))
        cuts = self.cells.lows[np.searchsorted(shares, np.linspace(0, shares[-1], count, endpoint=False))]
        first = np.searchsorted(shares, shares[-1] * _NEGLIGIBLE)
        last = np.searchsorted(shares, shares[-1] * (1 - _NEGLIGIBLE))
        return self.cells.joined().cut_at(np.append(cuts, [self.cells.lows[first], self.cells.highs[last]]))


class Sampler:
    """A sampler draws from cells that are far finer than any feature, which refinement has found.

    In one continuous variable that is exact, also in each of a few categories. In several, or with given columns, the
    cells only propose, and Metropolis steps make the result exact.
    """

    def __init__(self, prediction: Prediction, theta: Array) -> None:
        lowering = prediction.lowering
        self._prediction = refine(prediction, theta, whole=True)
        self._theta = theta
        self._fitted = sorted(lowering.fitted)
        self._given = sorted(lowering.given)
        combinations = math.prod(len(one.values) for one in lowering.categories.values())
        if combinations > _JOINT_CELLS:
            raise InputError(
                f"The categories have {combinations:,} combinations; events can be drawn from {_JOINT_CELLS:,}."
            )
        continuous = len(lowering.continuous)
        has_fine_cells = continuous == 0 or (continuous == 1 and combinations <= _FEW_COMBINATIONS)
        self._is_exact = has_fine_cells and not self._given
        marginals = {k: self._marginal(k) for k in self._fitted}
        if len(marginals) == 1:
            [(cells, masses)] = marginals.values()
            self._cells = [cells]
        else:
            self._cells = self._joint_cells(marginals, _JOINT_CELLS / combinations)
            masses = self._joint_masses()
        self._cumulative = np.append(0, np.cumsum(masses)) / masses.sum()
        self._heights = masses / self._volumes()

    def _marginal(self, k: int) -> _Marginal:
        prediction = self._prediction
        graph = prediction.graph(*prediction.lowering.along(k, "point"))
        if k in prediction.lowering.categories:
            values = np.array(prediction.lowering.categories[k].values)
            return _Marginal(Panels(values, values), self._average(graph, {f"x{k}": values}))
        panels = prediction.panels[k]
        steps = np.linspace(0, 1, _CELLS_IN_A_PANEL if self._is_exact else _PROPOSING_CELLS_IN_A_PANEL, endpoint=False)
        cells = panels.cut_at(panels.across(steps).ravel())
        sizes = cells.highs - cells.lows
        middles = (cells.lows + cells.highs) / 2
        nodes = np.append(middles - sizes / _GAUSS_OFFSET, middles + sizes / _GAUSS_OFFSET)
        heights = self._average(graph, {f"x{k}": nodes}).reshape(2, -1).mean(axis=0)
        return _Marginal(cells, heights * sizes)

    def _joint_cells(self, marginals: Mapping[int, _Marginal], most: float) -> list[Panels]:
        """Return the cells along each of several variables, of which the continuous ones make about ``most``."""
        continuous = self._prediction.lowering.continuous
        if self._is_exact or not continuous:
            return [marginal.cells for marginal in marginals.values()]
        count = max(round(most ** (1 / len(continuous))), _FEWEST_CELLS)
        return [one.coarser_cells(count) if k in continuous else one.cells for k, one in marginals.items()]

    def _joint_masses(self) -> Array:
        middles = np.meshgrid(*[(cells.lows + cells.highs) / 2 for cells in self._cells], indexing="ij")
        columns = {f"x{k}": grid.ravel() for k, grid in zip(self._fitted, middles, strict=True)}
        masses = self._volumes() * self._average(self._prediction.graph(), columns)
        return np.asarray(masses if self._is_exact else masses + _EVERYWHERE * masses.mean())

    def _volumes(self) -> Array:
        """Return the volume of each joint cell. A category counts as 1 wide."""
        sizes = [np.where(highs > lows, highs - lows, 1.0) for lows, highs in self._cells]
        return np.asarray(np.prod(np.meshgrid(*sizes, indexing="ij"), axis=0)).ravel()

    def _average(self, graph: Node, columns: Mapping[str, Array]) -> Array:
        """Return the density at these points, averaged over typical values of the given columns."""
        prediction = self._prediction
        length = len(next(iter(columns.values())))
        cases = zip(*[prediction.anchors[k] for k in self._given], strict=True) if self._given else [()]
        in_cases = []
        for case in cases:
            given = {f"x{k}": np.full(length, value) for k, value in zip(self._given, case, strict=True)}
            in_cases.append(prediction.evaluate([graph], self._theta, {**columns, **given})[0])
        values = np.mean(in_cases, axis=0)
        self._refuse_no_density(values, columns)
        return np.asarray(np.maximum(values, 0))

    def _refuse_no_density(self, values: Array, columns: Mapping[str, Array]) -> None:
        if np.isfinite(values).all() and values.max() > 0 and values.min() >= -_NEGLIGIBLE * values.max():
            return
        worst = int(np.argmin(np.nan_to_num(values, nan=-np.inf, posinf=-np.inf)))
        names = {f"x{k}": name for k, name in enumerate(self._prediction.model.variables)}
        place = ", ".join(f"{names[key]} = {x[worst]:.6g}" for key, x in columns.items())
        raise InputError(f"The model is {values[worst]:.3g} at {place}, so it is no density at these parameters.")

    def _propose(self, count: int, rng: np.random.Generator) -> tuple[dict[str, Array], Array]:
        """Return the columns of events that are drawn from the cells, and the number of each event's cell."""
        chosen = np.searchsorted(self._cumulative[1:-1], rng.random(count), "right")
        indices = np.unravel_index(chosen, [len(cells.lows) for cells in self._cells])
        columns = {}
        for k, cells, index in zip(self._fitted, self._cells, indices, strict=True):
            lows = cells.lows[index]
            columns[f"x{k}"] = lows + (cells.highs[index] - lows) * rng.random(count)
        return columns, chosen

    def draw(self, count: int, rng: np.random.Generator, given: Mapping[str, Array] | None = None) -> dict[str, Array]:
        """Return the columns x0, x1, ... of ``count`` events, with the given ones passed through."""
        given = dict(given or {})
        columns, chosen = self._propose(count, rng)
        if self._is_exact or not count:
            return columns | given
        present = self._importance(columns | given, chosen)
        moves = np.zeros(count)
        for _ in range(_MOST_STEPS):
            others, chosen = self._propose(count, rng)
            offered = self._importance(others | given, chosen)
            is_taken = rng.random(count) * present < offered
            present = np.where(is_taken, offered, present)
            columns = {name: np.where(is_taken, others[name], values) for name, values in columns.items()}
            moves += is_taken
            if np.mean(moves < _LEAST_MOVES) < _STRAGGLERS:
                return columns | given
        raise InputError("The model cannot be sampled: for some events it is far narrower than the sample as a whole.")

    def _importance(self, columns: Mapping[str, Array], cells: Array) -> Array:
        """Return the density at events, over that with which their cells have proposed them."""
        prediction = self._prediction
        density = prediction.evaluate([prediction.graph()], self._theta, columns, often=len(cells) >= _OFTEN)[0]
        return np.asarray(density / self._heights[cells])
