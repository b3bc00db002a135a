"""Events drawn from any density."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from keenfit.engine.ir.graph import Array, Node
from keenfit.errors import InputError
from keenfit.models.normalisation.quadrature import Panels
from keenfit.models.normalisation.refinement import refine
from keenfit.models.prediction import Prediction

_CELLS_IN_A_PANEL = 64  # the density is smooth across a panel, so it is nearly flat across a cell
_JOINT_CELLS = 1 << 18  # in several variables together: a few megabytes
_FEW_COMBINATIONS = 32  # of categories, in each of which one continuous variable can have its fine cells
_OFTEN = 1 << 16  # events, from which a kernel is worth its compiling
_NEGLIGIBLE = 1e-9  # of the peak or of the mass: no sample is large enough to show it
_LEAST_MOVES, _STRAGGLERS = 4, 0.005  # Metropolis steps end once all but this share of events have moved so often
_MOST_STEPS = 5000  # a proposal that needs more does not resemble the density


class Sampler:
    """In one variable it inverts the distribution on cells far finer than any feature, which refinement has found.

    So it does in each category. In several, or with given columns, such cells only propose, and Metropolis steps make
    the result exact.
    """

    def __init__(self, prediction: Prediction, theta: Array) -> None:
        self._prediction, self._theta = refine(prediction, theta, whole=True), theta
        self._fitted, categories = sorted(prediction.lowering.fitted), prediction.lowering.categories
        self._given = [k for k in range(len(prediction.intervals)) if k not in self._fitted]
        continuous, combinations = (
            len(self._fitted) - len(categories),
            math.prod(len(one.values) for one in categories.values()),
        )
        if combinations > _JOINT_CELLS:
            raise InputError(
                f"The categories have {combinations:,} combinations; events can be drawn from {_JOINT_CELLS:,}."
            )
        self._is_exact = not self._given and (not continuous or (continuous == 1 and combinations <= _FEW_COMBINATIONS))
        marginals = [self._marginal(k) for k in self._fitted]
        if len(marginals) == 1:
            self._cells, masses = [marginals[0][0]], marginals[0][1]
        else:
            count = max(round((_JOINT_CELLS / combinations) ** (1 / max(continuous, 1))), 4)
            self._cells = [
                marginal[0] if self._is_exact or k in categories else self._coarsen(k, *marginal, count)
                for k, marginal in zip(self._fitted, marginals, strict=True)
            ]
            middles = np.meshgrid(*[(cells.lows + cells.highs) / 2 for cells in self._cells], indexing="ij")
            masses = self._volumes() * self._average(
                self._prediction.graph(), {f"x{k}": m.ravel() for k, m in zip(self._fitted, middles, strict=True)}
            )
            masses = masses if self._is_exact else masses + 0.02 * masses.mean()
        self._cumulative = np.append(0, np.cumsum(masses)) / masses.sum()
        self._heights = masses / self._volumes()

    def _volumes(self) -> Array:
        sizes = [np.where(highs > lows, highs - lows, 1.0) for lows, highs in self._cells]
        return np.asarray(np.prod(np.meshgrid(*sizes, indexing="ij"), axis=0)).ravel()

    def _average(self, graph: Node, columns: Mapping[str, Array]) -> Array:
        """The density, averaged over typical values of the given columns."""
        prediction, length = self._prediction, len(next(iter(columns.values())))
        cases = zip(*[prediction.anchors[k] for k in self._given], strict=True) if self._given else [()]
        given = [
            {f"x{k}": np.full(length, value) for k, value in zip(self._given, case, strict=True)} for case in cases
        ]
        values = np.mean([prediction.evaluate([graph], self._theta, {**columns, **case})[0] for case in given], axis=0)
        if not np.isfinite(values).all() or values.min() < -_NEGLIGIBLE * values.max() or values.max() <= 0:
            at = int(np.argmin(np.nan_to_num(values, nan=-np.inf, posinf=-np.inf)))
            place = ", ".join(
                f"{prediction.model.variables[int(name[1:])]} = {x[at]:.6g}" for name, x in columns.items()
            )
            raise InputError(f"The model is {values[at]:.3g} at {place}, so it is no density at these parameters.")
        return np.asarray(np.maximum(values, 0))

    def _marginal(self, k: int) -> tuple[Panels, Array]:
        prediction = self._prediction
        graph = prediction.graph(*prediction.lowering.along(k, "point"))
        if k in prediction.lowering.categories:
            values = np.array(prediction.lowering.categories[k].values)
            return Panels(values, values), self._average(graph, {f"x{k}": values})
        panels = prediction.panels[k]
        steps = np.linspace(0, 1, _CELLS_IN_A_PANEL if self._is_exact else 8, endpoint=False)
        cells = panels.cut((panels.lows[:, None] + (panels.highs - panels.lows)[:, None] * steps).ravel())[0]
        size, middle = cells.highs - cells.lows, (cells.lows + cells.highs) / 2
        heights = self._average(graph, {f"x{k}": np.append(middle - size / 12**0.5, middle + size / 12**0.5)})
        return cells, heights.reshape(2, -1).mean(axis=0) * size

    def _coarsen(self, k: int, cells: Panels, masses: Array, count: int) -> Panels:
        """About ``count`` cells with equal shares of the root of the mass, which leaves enough for the tails."""
        shares = np.cumsum(np.sqrt(masses))
        cuts = cells.lows[np.searchsorted(shares, np.linspace(0, shares[-1], count, endpoint=False))]
        gaps = np.flatnonzero(cells.lows[1:] > cells.highs[:-1])
        last = np.searchsorted(shares, shares[-1] * (1 - _NEGLIGIBLE))
        whole = Panels(np.append(cells.lows[0], cells.lows[gaps + 1]), np.append(cells.highs[gaps], cells.highs[-1]))
        first = np.searchsorted(shares, shares[-1] * _NEGLIGIBLE)
        return whole.cut(np.append(cuts, [cells.lows[first], cells.highs[last]]))[0]

    def _propose(self, count: int, rng: np.random.Generator) -> tuple[dict[str, Array], Array]:
        chosen = np.searchsorted(self._cumulative[1:-1], rng.random(count), "right")
        places = np.unravel_index(chosen, [len(cells.lows) for cells in self._cells])
        columns = {}
        for k, cells, at in zip(self._fitted, self._cells, places, strict=True):
            lows = cells.lows[at]
            columns[f"x{k}"] = lows + (cells.highs[at] - lows) * rng.random(count)
        return columns, chosen

    def draw(self, count: int, rng: np.random.Generator, given: Mapping[str, Array] | None = None) -> dict[str, Array]:
        """Columns x0, x1, ... of ``count`` events, with the given ones passed through."""
        columns, chosen = self._propose(count, rng)
        prediction, given = self._prediction, dict(given or {})
        if self._is_exact or not count:
            return columns | given

        def weight(points: dict[str, Array], cells: Array) -> Array:
            density = prediction.evaluate([prediction.graph()], self._theta, points | given, count >= _OFTEN)[0]
            return np.asarray(density / self._heights[cells])

        present, moves = weight(columns, chosen), np.zeros(count)
        for _ in range(_MOST_STEPS):
            others, chosen = self._propose(count, rng)
            offered = weight(others, chosen)
            taken = rng.random(count) * present < offered
            present, moves = np.where(taken, offered, present), moves + taken
            columns = {name: np.where(taken, others[name], values) for name, values in columns.items()}
            if np.mean(moves < _LEAST_MOVES) < _STRAGGLERS:
                return columns | given
        raise InputError("The model cannot be sampled: for some events it is far narrower than the sample as a whole.")
