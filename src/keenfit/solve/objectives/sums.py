"""The objective of several terms."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import numpy as np

from keenfit.engine.ir.graph import Array
from keenfit.engine.runtime.caches import lazy
from keenfit.solve.curvature.arrow import BlockArrow
from keenfit.solve.curvature.quadratics import Gradients, Quadratics, triangle_of
from keenfit.solve.objective import Objective

T = TypeVar("T")
_MANY_PARAMETERS = 100  # with fewer, the dense Cholesky factor takes less time than the terms


class Summed(Objective):
    """``places`` says where each objective's parameters are among all ``size``."""

    def __init__(self, objectives: Sequence[Objective], places: Sequence[Array], size: int) -> None:
        self._parts, self._size = list(zip(objectives, places, strict=True)), size
        self.newton = all(objective.newton for objective in objectives)
        self.precision = max(objective.precision for objective in objectives)
        self.has_blocks = (
            size >= _MANY_PARAMETERS and len(places) * self._width**2 + self._is_shared.sum() ** 2 < size**2 / 2
        ) or any(objective.has_blocks for objective in objectives)

    def _each(
        self, ask: Callable[[Objective], Callable[..., T]], theta: Array, rows: Array
    ) -> Iterator[tuple[T, Array]]:
        return ((ask(objective)(theta.take(places, axis=1), rows), places) for objective, places in self._parts)

    @lazy
    def _cells(self) -> list[Array]:
        size = self._size
        return [np.concatenate([[0], 1 + at, 1 + size + (size * at[:, None] + at).ravel()]) for _, at in self._parts]

    @np.errstate(all="ignore")
    def quadratics(self, theta: Array, rows: Array) -> Quadratics:
        whole = Quadratics.zeros(len(theta), self._size)
        for (part, _), cells in zip(self._each(lambda one: one.quadratics, theta, rows), self._cells, strict=True):
            whole.packed[:, cells] += part.packed
        return whole

    @np.errstate(all="ignore")
    def values(self, theta: Array, rows: Array) -> Array:
        return np.asarray(np.sum([value for value, _ in self._each(lambda one: one.values, theta, rows)], axis=0))

    @np.errstate(all="ignore")
    def gradients(self, theta: Array, rows: Array) -> Gradients:
        value, gradient = np.zeros(len(theta)), np.zeros(theta.shape)
        for part, places in self._each(lambda one: one.gradients, theta, rows):
            value += part.value
            gradient[:, places] += part.gradient
        return Gradients(value, gradient)

    def folds(self, theta: Array, rows: Array) -> Array | None:
        whole = np.zeros(theta.shape)
        for part, places in self._each(lambda one: one.folds, theta, rows):
            whole[:, places] += 0 if part is None else part
        return whole

    def gradient_variance(self, theta: Array, rows: Array) -> Array | None:
        variance = np.zeros((len(theta), self._size, self._size))
        for part, places in self._each(lambda one: one.gradient_variance, theta, rows):
            if part is None:
                return None
            variance[:, places[:, None], places] += part
        return variance

    def triangles(self, theta: Array, rows: Array) -> Array | None:
        blocks = []
        for triangles, places in self._each(lambda one: one.triangles, theta, rows):
            if triangles is None:
                return None
            blocks.append(np.zeros((len(theta), len(places) + 1, self._size + 1)))
            blocks[-1][..., np.append(places, -1)] = triangles
        return triangle_of(np.concatenate(blocks, axis=1))

    @lazy
    def _is_shared(self) -> Array:
        return np.asarray(np.bincount(np.concatenate([places for _, places in self._parts])) > 1)

    @lazy
    def _width(self) -> int:
        return max(int(np.count_nonzero(~self._is_shared[places])) for _, places in self._parts)

    @np.errstate(all="ignore")
    def block_arrow(self, theta: Array, row: Array, convex: bool = False) -> BlockArrow:
        is_shared, width, count = self._is_shared, self._width, len(self._parts)
        shared, ranks = np.flatnonzero(is_shared), np.cumsum(is_shared) - 1
        gradient, own, corner = np.zeros(self._size), np.full((count, width), self._size), np.zeros((len(shared),) * 2)
        diagonal, border = np.zeros((count, width, width)), np.zeros((count, width, len(shared)))
        positive = np.zeros(self._size, dtype=bool)
        for k, (objective, places) in enumerate(self._parts):
            part = objective.block_arrow(theta.take(places, axis=1), row, convex)
            common, hessian = is_shared[places], np.nan_to_num(part.dense())
            positive[places] |= False if part.positive is None else part.positive
            mine, at = np.flatnonzero(~common), ranks[places[common]]
            gradient[places] += part.gradient
            own[k, : len(mine)], diagonal[k, : len(mine), : len(mine)] = places[mine], hessian[mine][:, mine]
            border[k, : len(mine)][:, at] = hessian[mine][:, common]
            corner[at[:, None], at] += hessian[common][:, common]
        return BlockArrow(gradient, own, shared, diagonal, border, corner, positive)


class ProfiledScale(Objective):
    """Points whose common error is unknown, with that error profiled: n log(sum of squares).

    ``count`` is n, for all rows or for each; ``floor`` is the variance that is nothing but rounding.
    """

    newton = False

    def __init__(self, inner: Objective, count: Array, floor: float) -> None:
        self._inner, self._count, self._floor, self.precision = inner, count, floor, inner.precision

    def _variance(self, squares: Array, rows: Array) -> tuple[Array, Array]:
        count = self._count[rows] if self._count.ndim else self._count
        return squares / count + self._floor, count

    def values(self, theta: Array, rows: Array) -> Array:
        variance, count = self._variance(self._inner.values(theta, rows), rows)
        return np.asarray(count * np.log(variance))

    def quadratics(self, theta: Array, rows: Array) -> Quadratics:
        whole = self._inner.quadratics(theta, rows)
        variance, count = self._variance(whole.value, rows)
        whole.packed[:] /= variance[:, None]
        whole.value[:] = count * np.log(variance)
        return whole

    def triangles(self, theta: Array, rows: Array) -> Array | None:
        if (triangles := self._inner.triangles(theta, rows)) is None:
            return None
        return np.asarray(triangles / np.sqrt(self._variance(self._inner.values(theta, rows), rows)[0])[:, None, None])
