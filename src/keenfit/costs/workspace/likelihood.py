"""This is −2 ln L of a workspace: Poisson counts in the bins, times Gaussian and Poisson auxiliary measurements."""

from __future__ import annotations

import math
from copy import copy
from typing import NamedTuple

import numpy as np

from keenfit.costs.tables.model import Tables, symmetric
from keenfit.costs.tables.walls import add_barriers
from keenfit.costs.workspace.auxiliary import Auxiliary
from keenfit.data.arrays import rows_of
from keenfit.engine.ir.graph import Array
from keenfit.engine.targets.native import Floats, native
from keenfit.solve.curvature.arrow import BlockArrow
from keenfit.solve.curvature.quadratics import Quadratics
from keenfit.solve.objective import Objective

NAN = math.nan
_MANY_PARAMETERS = 30  # with fewer, whole batches of toys take their steps together


class _Deviances(NamedTuple):
    """These are the deviances of some counts, with their first and second derivatives by the means."""

    values: Floats
    slopes: Floats
    bends: Floats


def _write_deviances(counts: Floats, means: Floats, size: int, out: _Deviances) -> int:
    """Write the deviance of each count, which is NaN if its mean is negative. This function is native."""
    for k in range(size):
        count = counts[k]
        mean = means[k]
        if count > 0:
            relative = (mean - count) / count
            logarithm = math.log1p(relative) if relative > -0.5 else math.log(mean / count)
            out.values[k] = 2 * count * (relative - logarithm)
            out.slopes[k] = 2 - 2 * count / mean
            out.bends[k] = 2 * count / (mean * mean)
        else:
            out.values[k] = 2 * mean if mean >= 0 else NAN
            out.slopes[k] = 2.0
            out.bends[k] = 0.0
    return 0


def _deviances(counts: Array, means: Array) -> _Deviances:
    """Return the deviances of means that are (problems, counts). The counts may be the same in all problems."""
    if counts.ndim == 1:
        counts = np.repeat(counts[None], len(means), axis=0)
    out = _Deviances(np.empty(means.shape), np.empty(means.shape), np.empty(means.shape))
    native(_write_deviances)(counts, means, means.size, out)
    return out


class _Losses(NamedTuple):
    """These are the parts of the cost for some problems."""

    deviances: _Deviances  # of the bins, and then of the auxiliary measurements that are counts
    pulls: Array  # of the Gaussian measurements


class WorkspaceObjective(Objective):
    """This objective has one block of parameters for each bin, if the tables have set those apart."""

    def __init__(self, tables: Tables, nominal: Array, counts: Array, auxiliary: Auxiliary, constant: Array) -> None:
        self._tables = tables
        self._nominal = nominal
        self._normal = auxiliary.normal
        self._counted = auxiliary.counted
        self._counts = np.concatenate([counts, auxiliary.counted.values], axis=-1)
        self._constant = constant
        self.has_blocks = tables.count >= _MANY_PARAMETERS
        self.has_walls = not self._counts.all()  # a shape systematic can take the mean of an empty bin to 0
        self._softness = 0.0

    def softened(self, softness: float) -> Objective:
        soft = copy(self)
        soft.has_walls = False
        soft._softness = softness
        return soft

    def values(self, theta: Array, rows: Array) -> Array:
        return self._summed(self._losses(theta, rows, self._means(theta)), rows)

    def folds(self, theta: Array, rows: Array) -> Array:
        slopes = self._losses(theta, rows, self._means(theta)).deviances.slopes
        return self._tables.folds(theta, self._nominal, rows, slopes[:, : self._tables.bins])

    @np.errstate(all="ignore")
    def quadratics(self, theta: Array, rows: Array) -> Quadratics:
        if not self.has_blocks:
            return self._dense_quadratics(theta, rows)
        whole = Quadratics.zeros(*theta.shape)
        whole.value[:] = self.values(theta, rows)
        for k in range(len(theta)):
            arrow = self.block_arrow(theta[k : k + 1], rows[k : k + 1])
            whole.gradient[k] = arrow.gradient
            whole.hessian[k] = arrow.dense()
        return whole

    def block_arrow(self, theta: Array, row: Array) -> BlockArrow:
        tables = self._tables
        _, means, [slopes] = tables.slopes(theta, self._nominal)
        losses = self._losses(theta, row, means)
        by_mean = losses.deviances.slopes[0, : tables.bins]
        by_mean_twice = losses.deviances.bends[0, : tables.bins]
        arrow = _arrow_of_bins(tables, slopes, by_mean, by_mean_twice)
        _add_bends(arrow, tables.half_bends(theta, self._nominal, row, by_mean)[0])
        [gradient], [diagonal] = self._of_measurements(losses)
        arrow.gradient[:] += gradient[:-1]
        np.einsum("ii->i", arrow.corner)[...] += diagonal[tables.shared]
        np.einsum("bii->bi", arrow.blocks)[...] += diagonal[tables.own]
        return arrow

    def _means(self, theta: Array) -> Array:
        return self._tables.values(theta, self._nominal).means

    def _losses(self, theta: Array, rows: Array, of_bins: Array) -> _Losses:
        """Return the parts of the cost, where the bins have these means."""
        normal = self._normal
        means = np.concatenate([of_bins, theta[:, self._counted.places] * self._counted.widths], axis=1)
        pulls = (theta[:, normal.places] - rows_of(normal.values, rows)) / normal.widths
        counts = rows_of(self._counts, rows)
        deviances = _deviances(counts, means)
        if self._softness:
            add_barriers(deviances, counts, means, self._softness)
        return _Losses(deviances, pulls)

    def _summed(self, losses: _Losses, rows: Array) -> Array:
        constant = self._constant[rows] if self._constant.ndim else self._constant
        squares = np.einsum("ij,ij->i", losses.pulls, losses.pulls)
        return np.asarray(losses.deviances.values.sum(axis=1) + squares + constant)

    def _of_measurements(self, losses: _Losses) -> tuple[Array, Array]:
        """Return the gradient of the auxiliary measurements, and the diagonal of their Hessian.

        Each is (problems, parameters + 1), since the tables pad their blocks with the place beyond the last.
        """
        normal = self._normal
        counted = self._counted
        bins = self._tables.bins
        gradient, diagonal = np.zeros((2, len(losses.pulls), self._tables.count + 1))
        gradient[:, normal.places] = 2 * losses.pulls / normal.widths
        diagonal[:, normal.places] = 2 / normal.widths**2
        gradient[:, counted.places] = losses.deviances.slopes[:, bins:] * counted.widths
        diagonal[:, counted.places] = losses.deviances.bends[:, bins:] * counted.widths**2
        return gradient, diagonal

    def _dense_quadratics(self, theta: Array, rows: Array) -> Quadratics:
        """Return the quadratics of many problems together, where every parameter is shared by all the bins."""
        tables = self._tables
        _, means, slopes = tables.slopes(theta, self._nominal)
        losses = self._losses(theta, rows, means)
        by_mean = losses.deviances.slopes[:, : tables.bins]
        by_mean_twice = losses.deviances.bends[:, : tables.bins]
        of_measurements, diagonal = self._of_measurements(losses)
        gradient = (by_mean[:, None] @ slopes)[:, 0] + of_measurements[:, :-1]
        hessian = symmetric(tables.half_bends(theta, self._nominal, rows, by_mean))
        hessian += (slopes * by_mean_twice[..., None]).swapaxes(1, 2) @ slopes
        np.einsum("rii->ri", hessian)[...] += diagonal[:, :-1]
        return Quadratics.of(self._summed(losses, rows), gradient, hessian)


def _arrow_of_bins(tables: Tables, slopes: Array, by_mean: Array, by_mean_twice: Array) -> BlockArrow:
    """Return the arrow that the bins' deviances have if the means are linear, with these rows of derivatives."""
    size = len(tables.shared)
    shared = slopes[:, :size]
    own = slopes[:, size:]
    gradient = np.zeros(tables.count + 1)
    gradient[tables.shared] = by_mean @ shared
    gradient[tables.own] = by_mean[:, None] * own
    scaled = shared * np.sqrt(by_mean_twice[:, None])
    weighted_own = (own * by_mean_twice[:, None])[..., None]
    return BlockArrow(
        gradient=gradient[:-1],
        own=tables.own,
        shared=tables.shared,
        blocks=weighted_own * own[:, None],
        border=weighted_own * shared[:, None],
        corner=scaled.T @ scaled,
    )


def _add_bends(arrow: BlockArrow, halves: Array) -> None:
    """Add to an arrow the second derivatives of the means, as ``Tables.half_bends`` gives them."""
    size = len(arrow.shared)
    arrow.corner[:] += symmetric(halves[:size, :size])
    if arrow.own.size:
        arrow.border[:] += halves[size:, :size].reshape(arrow.border.shape)
        arrow.blocks[:] += symmetric(halves[size:, size:].reshape(arrow.blocks.shape))
