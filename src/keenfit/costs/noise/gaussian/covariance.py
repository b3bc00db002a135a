"""The covariance of correlated points is kept as its Cholesky root, and the inverse of that."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from keenfit.costs.columns import Points
from keenfit.costs.noise.base import T
from keenfit.data.covariances import inverse_of_root
from keenfit.data.own_errors import Growth
from keenfit.engine.ir.graph import Array
from keenfit.engine.runtime.caches import lazy

_SAME_CURVE = 1e-3  # relative; a smaller change of the curve is not worth another fit
NO_NEW_READING = "The errors of the data are correlated, so that of a new reading is not known. Give yerr."


@dataclass(frozen=True, eq=False, repr=False)
class Covariance:
    """This is the covariance of the readings of one data set, or of each row of a batch.

    A shared error that is in proportion to the readings would pull the fit below them (Peelle's puzzle). So with
    ``growth`` it is taken from the curve, as in the t0 method (Ball and others, JHEP 05, 2010, 075).
    """

    root: Array
    whitening: Array  # the inverse of the root
    given_root: Array  # as it was before any error was taken from the curve
    growth: Growth | None = None
    shifted_at: Array | None = None  # the readings, or the curve, that the shifts of the growth belong to

    @classmethod
    def of(cls, root: Array) -> Covariance:
        return cls(root, inverse_of_root(root), root)

    @lazy
    def _matrix(self) -> Array:
        return np.asarray(self.root @ self.root.T)

    def growing(self, growth: Growth, data: Points) -> Covariance:
        """Return the covariance of these points, some of whose errors grow with the readings."""
        kept = data.given_indices(slice(None))
        return replace(self, growth=Growth(growth.shifts[kept], growth.slopes[kept]), shifted_at=data.y)

    def following(self, curve: Array) -> Covariance:
        """Return the covariance with the errors that grow taken from this curve, or itself if that changes little."""
        assert self.growth is not None and self.shifted_at is not None
        change = curve - self.shifted_at
        if not np.isfinite(curve).all() or abs(change).max() <= _SAME_CURVE * abs(curve).max():
            return self
        shifts, slopes = self.growth
        moved = shifts + slopes * change[:, None]
        root = np.linalg.cholesky(self._matrix - shifts @ shifts.T + moved @ moved.T)
        return Covariance(root, inverse_of_root(root), self.given_root, Growth(moved, slopes), curve)

    def errors(self, data: Points) -> Array:
        """Return the standard deviation of each reading. It is infinite where a row of a batch masks it."""
        masking = 1 if data.each_yerr is None else data.each_yerr
        return np.asarray(np.linalg.norm(self.root, axis=1) * masking)

    def widened(self, added: Array, used: Any = True) -> Array:
        """Return the matrix with these variances added. A point that is not used has variance 1 and no correlation."""
        identity = np.eye(len(self.root))
        matrices = self._matrix + added[..., None] * identity
        if np.all(used):
            return np.asarray(matrices)
        return np.where(used[..., None] & used[..., None, :], matrices, identity)

    def whitening_of(self, data: Points) -> Array:
        """Return what makes the residuals of these points independent. Projected ones have that for each problem."""
        if data.tilt is None:
            return self.whitening
        used = data.used
        roots = np.linalg.cholesky(self.widened(data.tilt * data.tilt, used))
        return np.asarray(inverse_of_root(roots) * used[..., None, :])


def following_the_curve(term: T, values: Array) -> T:
    """Return a correlated term whose errors that grow are taken from its curve at these parameters."""
    covariance = term.noise.covariance
    if covariance.growth is None or term.data.batch is not None:
        return term
    moved = covariance.following(term.means(values[None])[0])
    return term if moved is covariance else replace(term, noise=replace(term.noise, covariance=moved))


def on_kept_points(term: T) -> T:
    """Return one row of a correlated batch, with the covariance of the points that it does not mask."""
    kept = term.data.selection.kept
    if kept is None:
        return term
    rows_of_root = term.noise.covariance.root[kept]
    covariance = Covariance.of(np.linalg.cholesky(rows_of_root @ rows_of_root.T))
    return replace(term, data=term.data.changed(each_yerr=None), noise=replace(term.noise, covariance=covariance))
