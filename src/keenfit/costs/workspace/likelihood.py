"""−2 ln L of a workspace: Poisson counts in the bins, times Gaussian and Poisson auxiliary measurements."""

from __future__ import annotations

import math
from copy import copy
from typing import NamedTuple

import numpy as np

from keenfit.costs.tables import kernel
from keenfit.costs.tables.model import Tables, symmetric
from keenfit.costs.templates.template_set import rows_of
from keenfit.engine.ir.graph import Array
from keenfit.engine.runtime.jit import address
from keenfit.engine.targets.native import Floats, native
from keenfit.solve.curvature.arrow import BlockArrow
from keenfit.solve.curvature.quadratics import Quadratics
from keenfit.solve.objective import Objective
from keenfit.solve.objectives.barriers import barrier

NAN = math.nan
_MANY_PARAMETERS = 30  # with fewer, whole batches of toys take their steps together


class Measured(NamedTuple):
    """Of the parameters at ``places``. ``values`` may have rows. ``widths`` are standard deviations of Gaussian
    measurements, and events for each unit of the parameter in Poisson ones."""

    places: Array
    values: Array
    widths: Array


class Auxiliary(NamedTuple):
    normal: Measured
    poisson: Measured

    def with_values(self, normal: Array, poisson: Array) -> Auxiliary:
        return Auxiliary(self.normal._replace(values=normal), self.poisson._replace(values=poisson))

    def rows(self, which: slice | int) -> Auxiliary:
        return self.with_values(*(rows_of(one.values, which) for one in self))


def _poisson_jets(counts: Floats, means: Floats, out: Floats, size: int) -> int:
    """Each deviance, then its slopes by the means, then its curvatures."""
    for k in range(size):
        n = counts[k]
        mean = means[k]
        if n > 0:
            relative = (mean - n) / n
            out[k] = 2 * n * (relative - (math.log1p(relative) if relative > -0.5 else math.log(mean / n)))
            out[size + k] = 2 - 2 * n / mean
            out[2 * size + k] = 2 * n / (mean * mean)
        else:
            out[k] = 2 * mean if mean >= 0 else NAN
            out[size + k] = 2.0
            out[2 * size + k] = 0.0
    return 0


def constant_of(counts: Array, auxiliary: Auxiliary) -> Array:
    """What −2 ln L has beside the deviance, for all rows or for each."""
    from scipy.special import gammaln, xlogy

    saturated = [2 * (gammaln(n + 1) + n - xlogy(n, n)).sum(axis=-1) for n in (counts, auxiliary.poisson.values)]
    return np.asarray(sum(saturated) + np.log(2 * math.pi * auxiliary.normal.widths**2).sum())


class WorkspaceObjective(Objective):
    def __init__(self, tables: Tables, nominal: Array, counts: Array, auxiliary: Auxiliary, constant: Array) -> None:
        self._tables, self._nominal, (self._normal, self._poisson) = tables, nominal, auxiliary
        self._counts, self._constant = np.concatenate([counts, self._poisson.values], axis=-1), constant
        self.has_blocks = tables.count >= _MANY_PARAMETERS
        # An empty bin pulls its expectation down, and a shape systematic can take that to 0.
        self.has_walls = not self._counts.all()
        self._softness = 0.0

    def softened(self, softness: float) -> Objective:
        soft = copy(self)
        soft.has_walls = False
        soft._softness = softness
        return soft

    def _losses(self, theta: Array, rows: Array, means: Array) -> tuple[Array, Array, Array]:
        """The jets of the bins and then of the Poisson measurements, their counts, and the Gaussian pulls."""
        normal, poisson = self._normal, self._poisson
        means = np.concatenate([means, theta[:, poisson.places] * poisson.widths], axis=1)
        counts = self._counts[rows] if self._counts.ndim == 2 else np.repeat(self._counts[None], len(rows), 0)
        jets = np.empty((3, *means.shape))
        native(_poisson_jets).call(address(counts), address(means), address(jets), means.size)
        if self._softness:
            jets[:, counts == 0] += barrier(means[counts == 0], self._softness, np.log)
        measured = normal.values[rows] if normal.values.ndim == 2 else normal.values
        return jets, counts, (theta[:, normal.places] - measured) / normal.widths

    def values(self, theta: Array, rows: Array) -> Array:
        jets, _, pulls = self._losses(theta, rows, self._tables.jets(theta, self._nominal, rows).means)
        constant = self._constant[rows] if self._constant.ndim else self._constant
        return np.asarray(jets[0].sum(axis=1) + np.einsum("ij,ij->i", pulls, pulls) + constant)

    def folds(self, theta: Array, rows: Array) -> Array:
        pulls = self._losses(theta, rows, self._tables.jets(theta, self._nominal, rows).means)[0][1]
        return self._tables.folds(theta, self._nominal, rows, pulls[:, : self._tables.bins])

    def block_arrow(self, theta: Array, row: Array) -> BlockArrow:
        tables, normal, poisson, bins = self._tables, self._normal, self._poisson, self._tables.bins
        _, means, [slopes] = tables.jets(theta, self._nominal, row, kernel.SLOPES)
        (_, [pull], [stiffness]), _, [pulls] = self._losses(theta, row, means)
        gradient, added = np.zeros((2, tables.count + 1))
        gradient[normal.places], added[normal.places] = 2 * pulls / normal.widths, 2 / normal.widths**2
        gradient[poisson.places], added[poisson.places] = (
            pull[bins:] * poisson.widths,
            stiffness[bins:] * poisson.widths**2,
        )
        size, blocks = len(tables.shared), tables.own.shape
        common, own = slopes[:, :size], slopes[:, size:]
        gradient[tables.shared] += pull[:bins] @ common
        gradient[tables.own] += pull[:bins, None] * own
        scaled = common * np.sqrt(stiffness[:bins, None])
        corner, outer = scaled.T @ scaled, (own * stiffness[:bins, None])[..., None] * slopes[:, None]
        [bends] = tables.jets(theta, self._nominal, row, kernel.BENDS, pull).derivatives
        corner += symmetric(bends[:size, :size])
        if own.size:
            outer[..., :size] += bends[size:, :size].reshape(*blocks, size)
            outer[..., size:] += symmetric(bends[size:, size:].reshape(*blocks, -1))
        corner.flat[:: size + 1] += added[tables.shared]
        diagonal = outer[..., size:]
        np.einsum("bii->bi", diagonal)[...] += added[tables.own]
        border = np.ascontiguousarray(outer[..., :size])
        return BlockArrow(gradient[:-1], tables.own, tables.shared, diagonal, border, corner)

    @np.errstate(all="ignore")
    def quadratics(self, theta: Array, rows: Array) -> Quadratics:
        tables, normal, poisson, bins = self._tables, self._normal, self._poisson, self._tables.bins
        whole = Quadratics.zeros(*theta.shape)
        whole.value[:], gradient, hessian = self.values(theta, rows), whole.gradient, whole.hessian
        if self.has_blocks:
            for k in range(len(theta)):
                arrow = self.block_arrow(theta[k : k + 1], rows[k : k + 1])
                gradient[k], hessian[k] = arrow.gradient, arrow.dense()
            return whole
        _, means, slopes = tables.jets(theta, self._nominal, rows, kernel.SLOPES)
        (_, pull, stiffness), _, pulls = self._losses(theta, rows, means)
        gradient[:] = (pull[:, None, :bins] @ slopes)[:, 0]
        gradient[:, normal.places] += 2 * pulls / normal.widths
        gradient[:, poisson.places] += pull[:, bins:] * poisson.widths
        hessian[:] = symmetric(tables.jets(theta, self._nominal, rows, kernel.BENDS, pull[:, :bins]).derivatives)
        hessian += (slopes * stiffness[:, :bins, None]).swapaxes(1, 2) @ slopes
        hessian[:, normal.places, normal.places] += 2 / normal.widths**2
        hessian[:, poisson.places, poisson.places] += stiffness[:, bins:] * poisson.widths**2
        return whole
