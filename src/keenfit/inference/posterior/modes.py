"""A walker may leap to any mode of a posterior, by a proposal that owes nothing to where it is."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from keenfit.engine.ir.graph import Array

_TAILS = 5.0  # the degrees of freedom of a proposal, which must reach further than the posterior
_JITTER = 1e-12  # keeps a correlation matrix positive
_FEWEST_VISITS = 30  # for each parameter; a mode with fewer keeps the shape that it had
_EVEN_SHARE = 0.1  # of the proposals, which go to all modes alike, so that one that was left can be found again


class _Shape(NamedTuple):
    """This is Student's distribution with the mean of some points, and with a root of their covariance."""

    mean: Array
    root: Array

    @classmethod
    def of(cls, points: Array) -> _Shape:
        scale = points.std(axis=0)
        correlation = np.atleast_2d(np.cov((points / scale).T)) + _JITTER * np.eye(points.shape[1])
        return cls(points.mean(axis=0), np.linalg.cholesky(correlation) * scale[:, None])


class Modes:
    """This is a mixture of a shape for each mode, with these ``shares``."""

    def __init__(self, shapes: Sequence[_Shape], shares: Array) -> None:
        self._shapes = shapes
        self._shares = shares
        self._means = np.array([shape.mean for shape in shapes])
        self._roots = np.array([shape.root for shape in shapes])
        self._inverses = np.linalg.inv(self._roots)
        self.size = self._means.shape[1]
        self._dof = _TAILS + self.size
        self._log_heights = np.log(shares) - np.log(np.diagonal(self._roots, axis1=1, axis2=2)).sum(axis=1)

    @classmethod
    def of(cls, clouds: Sequence[Array]) -> Modes:
        """Return the mixture of equal shares, from some points around each mode."""
        return cls([_Shape.of(cloud) for cloud in clouds], np.full(len(clouds), 1 / len(clouds)))

    def _log_densities(self, points: Array) -> Array:
        """Return the logarithm of each mode's part of the density, but for a constant, as (modes, points)."""
        whitened = (points - self._means[:, None]) @ self._inverses.swapaxes(1, 2)
        falls = (self._dof + self.size) / 2 * np.log1p((whitened * whitened).sum(axis=2) / self._dof)
        return np.asarray(self._log_heights[:, None] - falls)

    def fitted_to(self, visited: Array) -> Modes:
        """Return the mixture in which each mode has the share and the shape of its own among these points."""
        owners = self._log_densities(visited).argmax(axis=0)
        shapes = []
        for k, shape in enumerate(self._shapes):
            own = visited[owners == k]
            is_enough = len(self._shapes) == 1 or len(np.unique(own[:, 0])) > _FEWEST_VISITS * self.size
            shapes.append(_Shape.of(own) if is_enough else shape)
        visits = np.bincount(owners, minlength=len(shapes)) / len(owners)
        return Modes(shapes, (1 - _EVEN_SHARE) * visits + _EVEN_SHARE / len(shapes))

    def propose(self, now: Array, random: Any) -> tuple[Array, Array]:
        """Return a new point for each walker, and the logarithm of the ratio of the densities that emcee asks for."""
        z = random.standard_normal(now.shape) / np.sqrt(random.chisquare(self._dof, (len(now), 1)) / self._dof)
        chosen = random.choice(len(self._shares), len(now), p=self._shares)
        new = self._means[chosen] + (self._roots[chosen] @ z[..., None])[..., 0]
        before, after = (np.logaddexp.reduce(self._log_densities(points), axis=0) for points in (now, new))
        return new, before - after
