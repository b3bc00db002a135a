"""These objectives are made of others: a sum of them, and least squares with its unknown scale profiled."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from keenfit.engine.ir.graph import Array
from keenfit.engine.runtime.caches import lazy
from keenfit.solve.curvature.arrow import BlockArrow
from keenfit.solve.curvature.jacobian import triangle_of
from keenfit.solve.curvature.quadratics import Gradients, Quadratics
from keenfit.solve.objective import Objective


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

    def softened(self, softness: float) -> Objective:
        objectives = [part.objective.softened(softness) for part in self._parts]
        return Summed(objectives, [part.places for part in self._parts], self._size)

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
    def _is_shared(self) -> Array:
        """Return which parameters lie in the arrow's corner: those of several parts, or all if blocks save nothing."""
        is_shared = np.bincount(np.concatenate([part.places for part in self._parts])) > 1
        widest = max(np.count_nonzero(~is_shared[part.places]) for part in self._parts)
        saves_nothing = len(self._parts) * widest**2 > self._size**2 / 2
        return np.asarray(is_shared | saves_nothing)

    @np.errstate(all="ignore")
    def block_arrow(self, theta: Array, row: Array) -> BlockArrow:
        """Return the arrow in which the parameters that belong to one part alone form a block."""
        is_shared = self._is_shared
        shared = np.flatnonzero(is_shared)
        place_in_corner = np.cumsum(is_shared) - 1
        count = len(self._parts)
        width = max(np.count_nonzero(~is_shared[part.places]) for part in self._parts)
        arrow = BlockArrow(
            gradient=np.zeros(self._size),
            own=np.full((count, width), self._size),
            shared=shared,
            blocks=np.zeros((count, width, width)),
            border=np.zeros((count, width, len(shared))),
            corner=np.zeros((len(shared), len(shared))),
        )
        for k, part in enumerate(self._parts):
            whole = part.objective.block_arrow(part.own(theta), row)
            hessian = np.nan_to_num(whole.dense())
            is_common = is_shared[part.places]
            own = np.flatnonzero(~is_common)
            common = place_in_corner[part.places[is_common]]
            arrow.gradient[part.places] += whole.gradient
            arrow.own[k, : len(own)] = part.places[own]
            arrow.blocks[k, : len(own), : len(own)] = hessian[own][:, own]
            arrow.border[k, : len(own)][:, common] = hessian[own][:, is_common]
            arrow.corner[common[:, None], common] += hessian[is_common][:, is_common]
        return arrow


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
