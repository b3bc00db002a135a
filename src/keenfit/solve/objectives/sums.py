"""These objectives are made of others: a sum, one for each row, and least squares with its scale profiled."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from keenfit.engine.ir.graph import Array
from keenfit.engine.runtime.caches import lazy
from keenfit.engine.runtime.kernel import NativeCall
from keenfit.solve.curvature.arrow import BlockArrow
from keenfit.solve.curvature.jacobian import triangle_of
from keenfit.solve.curvature.quadratics import Gradients, Quadratics
from keenfit.solve.objective import ONLY_ROW, Objective
from keenfit.solve.objectives.native_sums import NativeSum


class _Part(NamedTuple):
    """A part of a sum is an objective, with the places of its parameters among all."""

    objective: Objective
    places: Array

    def own(self, theta: Array) -> Array:
        return theta.take(self.places, axis=1)


class Summed(Objective):
    """This is the sum of some objectives. ``places`` says where the parameters of each are among all ``size``."""

    def __init__(self, objectives: Sequence[Objective], places: Sequence[Array], size: int) -> None:
        self._parts = [_Part(*pair) for pair in zip(objectives, places, strict=True)]
        self._size = size
        self.newton = all(objective.newton for objective in objectives)
        self.precision = max(objective.precision for objective in objectives)
        self.has_blocks = any(objective.has_blocks for objective in objectives)
        self.has_walls = any(objective.has_walls for objective in objectives)
        self.has_false_edges = any(objective.has_false_edges for objective in objectives)

    def softened(self, softness: float) -> Objective:
        objectives = [part.objective.softened(softness) for part in self._parts]
        return Summed(objectives, [part.places for part in self._parts], self._size)

    def for_native_loop(self) -> NativeCall | None:
        return None if self._native is None else self._native.call

    @lazy
    def _native(self) -> NativeSum | None:
        calls = [part.objective.for_native_loop() for part in self._parts]
        # A sum within a sum would need more scratch than the loop has.
        if None in calls or any(isinstance(part.objective, Summed) for part in self._parts):
            return None
        return NativeSum([call for call in calls if call], [part.places for part in self._parts], self._size)

    @lazy
    def _cells(self) -> list[Array]:
        """Return where the packed quadratics of each part lie in those of the sum."""
        size = self._size
        cells = []
        for _, places in self._parts:
            in_hessian = (size * places[:, None] + places).ravel()
            cells.append(np.concatenate([[0], 1 + places, 1 + size + in_hessian]))
        return cells

    @np.errstate(all="ignore")
    def quadratics(self, theta: Array, rows: Array) -> Quadratics:
        whole = Quadratics.zeros(len(theta), self._size)
        for part, cells in zip(self._parts, self._cells, strict=True):
            whole.packed[:, cells] += part.objective.quadratics(part.own(theta), rows).packed
        return whole

    @np.errstate(all="ignore")
    def values(self, theta: Array, rows: Array) -> Array:
        return np.asarray(np.sum([part.objective.values(part.own(theta), rows) for part in self._parts], axis=0))

    @np.errstate(all="ignore")
    def gradients(self, theta: Array, rows: Array) -> Gradients:
        whole = Gradients(np.zeros(len(theta)), np.zeros(theta.shape))
        for part in self._parts:
            own = part.objective.gradients(part.own(theta), rows)
            whole.value[:] += own.value
            whole.gradient[:, part.places] += own.gradient
        return whole

    def folds(self, theta: Array, rows: Array) -> Array | None:
        whole = np.zeros(theta.shape)
        for part in self._parts:
            own = part.objective.folds(part.own(theta), rows)
            if own is not None:
                whole[:, part.places] += own
        return whole

    def gradient_variance(self, theta: Array, rows: Array) -> Array | None:
        whole = np.zeros((len(theta), self._size, self._size))
        for part in self._parts:
            own = part.objective.gradient_variance(part.own(theta), rows)
            if own is None:
                return None
            whole[:, part.places[:, None], part.places] += own
        return whole

    def triangles(self, theta: Array, rows: Array) -> Array | None:
        stacked = []
        for part in self._parts:
            own = part.objective.triangles(part.own(theta), rows)
            if own is None:
                return None
            widened = np.zeros((len(theta), len(part.places) + 1, self._size + 1))
            widened[..., np.append(part.places, -1)] = own
            stacked.append(widened)
        return triangle_of(np.concatenate(stacked, axis=1))

    @lazy
    def _assembly(self) -> _Assembly:
        return _Assembly([part.places for part in self._parts], self._size)

    @np.errstate(all="ignore")
    def block_arrow(self, theta: Array, row: Array) -> BlockArrow:
        """Return the arrow in which the parameters that belong to one part alone form a block."""
        answers = [part.objective.quadratics(part.own(theta), row).packed for part in self._parts]
        return self._assembly.arrow(np.concatenate(answers, axis=1)[0])


class _Assembly:
    """An assembly knows where each number of the parts' packed quadratics belongs in the arrow of their sum.

    The arrow's gradient, blocks, border and corner lie in one array, after a cell for all that it does not keep.
    """

    def __init__(self, places: Sequence[Array], size: int) -> None:
        self._is_shared = _in_the_corner(places, size)
        self._shared = np.flatnonzero(self._is_shared)
        self._place_in_corner = np.cumsum(self._is_shared) - 1
        owned = [part[~self._is_shared[part]] for part in places]
        count = len(places)
        width = max(map(len, owned))
        self._own = np.full((count, width), size)
        for k, own in enumerate(owned):
            self._own[k, : len(own)] = own
        shared = len(self._shared)
        self._shapes = [(size,), (count, width, width), (count, width, shared), (shared, shared)]
        self._ends = np.cumsum([1, *map(math.prod, self._shapes)])
        numbers = self._split(np.arange(self._ends[-1]))
        self._cells = np.concatenate([self._cells_of(k, part, numbers) for k, part in enumerate(places)])
        self._is_off_diagonal = np.concatenate([_off_diagonal(len(part)) for part in places])

    def _split(self, flat: Array) -> list[Array]:
        """Return the gradient, the blocks, the border and the corner, as views of the one array."""
        pieces = np.split(flat, self._ends)[1:-1]
        return [piece.reshape(shape) for piece, shape in zip(pieces, self._shapes, strict=True)]

    def _cells_of(self, k: int, places: Array, numbers: list[Array]) -> Array:
        """Return the cell of each number in the packed quadratics of part k."""
        gradient, blocks, border, corner = numbers
        is_shared = self._is_shared[places]
        own = np.flatnonzero(~is_shared)
        common = np.flatnonzero(is_shared)
        in_corner = self._place_in_corner[places[common]]
        hessian = np.zeros((len(places), len(places)), np.int64)
        hessian[own[:, None], own] = blocks[k, : len(own), : len(own)]
        hessian[own[:, None], common] = border[k, : len(own)][:, in_corner]
        hessian[common[:, None], common] = corner[in_corner[:, None], in_corner]
        return np.concatenate([[0], gradient[places], hessian.ravel()])

    def arrow(self, packed: Array) -> BlockArrow:
        """Return the arrow, from the packed quadratics of all the parts side by side."""
        # The derivatives by a fixed parameter may not exist, and must not spoil the others. The diagonal shows them.
        packed[self._is_off_diagonal & ~np.isfinite(packed)] = 0
        gradient, blocks, border, corner = self._split(np.bincount(self._cells, packed, self._ends[-1]))
        return BlockArrow(gradient, self._own, self._shared, blocks, border, corner)


def _in_the_corner(places: Sequence[Array], size: int) -> Array:
    """Return which parameters lie in the arrow's corner: those of several parts, or all if blocks save nothing."""
    is_shared = np.bincount(np.concatenate(places)) > 1
    widest = max(np.count_nonzero(~is_shared[part]) for part in places)
    saves_nothing = len(places) * widest**2 > size**2 / 2
    return np.asarray(is_shared | saves_nothing)


def _off_diagonal(size: int) -> Array:
    """Return which numbers of packed quadratics lie off the diagonal of the Hessian."""
    is_off = np.ones(1 + size + size * size, dtype=bool)
    is_off[: 1 + size] = False
    is_off[1 + size :: size + 1] = False
    return is_off


class ByRow(Objective):
    """This is a batch whose row k is the k-th of some objectives. Those have one row each, and are of one kind."""

    def __init__(self, objectives: Sequence[Objective]) -> None:
        self._objectives = objectives
        self.newton = all(objective.newton for objective in objectives)
        self.precision = max(objective.precision for objective in objectives)
        self.has_blocks = any(objective.has_blocks for objective in objectives)
        self.has_walls = any(objective.has_walls for objective in objectives)
        self.has_false_edges = any(objective.has_false_edges for objective in objectives)

    def softened(self, softness: float) -> Objective:
        return ByRow([objective.softened(softness) for objective in self._objectives])

    def _ask(self, question: Callable[[Objective, Array, Array], Array], theta: Array, rows: Array) -> Array:
        """Return the answers for all the vectors. Each objective is asked once, about all those of its row."""
        order = np.argsort(rows, kind="stable")
        theta = theta[order]
        present, counts = np.unique(rows, return_counts=True)
        only_row = np.zeros(len(rows), np.int64)
        answers = []
        begin = 0
        for row, count in zip(present.tolist(), counts.tolist(), strict=True):
            answers.append(question(self._objectives[row], theta[begin : begin + count], only_row[:count]))
            begin += count
        return np.asarray(np.concatenate(answers)[np.argsort(order)])

    def quadratics(self, theta: Array, rows: Array) -> Quadratics:
        packed = self._ask(lambda objective, some, row: objective.quadratics(some, row).packed, theta, rows)
        return Quadratics(packed, theta.shape[1])

    def values(self, theta: Array, rows: Array) -> Array:
        return self._ask(lambda objective, some, row: objective.values(some, row), theta, rows)

    def block_arrow(self, theta: Array, row: Array) -> BlockArrow:
        return self._objectives[int(row[0])].block_arrow(theta, ONLY_ROW)


class ProfiledScale(Objective):
    """This is least squares whose common error is unknown and profiled, which leaves n log(sum of squares).

    ``count`` is n, for all rows or for each. ``floor`` is the variance that is nothing but rounding.
    """

    newton = False

    def __init__(self, inner: Objective, count: Array, floor: float) -> None:
        self._inner = inner
        self._count = count
        self._floor = floor
        self.precision = inner.precision

    def _counts(self, rows: Array) -> Array:
        return self._count[rows] if self._count.ndim else self._count

    def _variances(self, squares: Array, rows: Array) -> Array:
        return np.asarray(squares / self._counts(rows) + self._floor)

    def values(self, theta: Array, rows: Array) -> Array:
        return np.asarray(self._counts(rows) * np.log(self._variances(self._inner.values(theta, rows), rows)))

    def quadratics(self, theta: Array, rows: Array) -> Quadratics:
        whole = self._inner.quadratics(theta, rows)
        variances = self._variances(whole.value, rows)
        whole.packed[:] /= variances[:, None]
        whole.value[:] = self._counts(rows) * np.log(variances)
        return whole

    def triangles(self, theta: Array, rows: Array) -> Array | None:
        triangles = self._inner.triangles(theta, rows)
        if triangles is None:
            return None
        variances = self._variances(self._inner.values(theta, rows), rows)
        return np.asarray(triangles / np.sqrt(variances)[:, None, None])
