"""Values with their covariance."""

from __future__ import annotations

import re
from itertools import starmap
from math import hypot
from operator import add
from typing import NamedTuple

import numpy as np

from keenfit.engine.ir.graph import Array
from keenfit.errors import InputError, suggest

_FEW = 8  # parameters, for which plain Python is quicker than NumPy
MOST_IN_A_MATRIX = 20_000  # parameters, whose covariance takes 3 GB


class UnknownName(InputError, KeyError):
    """Also a KeyError, which is what users of mappings expect."""


class Estimate(NamedTuple):
    """The covariance is ``root @ root.T``, except that ``unknown`` (else 0) holds the errors that are infinite or NaN.

    In a global fit, ``own @ own.T`` is added among the parameters that have the same number in ``blocks``; a shared
    one has −1. With weighted data, ``ties @ ties.T`` is taken off between those of different blocks.
    """

    names: tuple[str, ...]
    values: Array
    root: Array
    unknown: Array
    own: Array | None = None
    blocks: Array | None = None
    ties: Array | None = None

    def index(self, name: str) -> int:  # type: ignore[override]
        if name is None:
            raise UnknownName("No parameter was named. A workspace without its signal has no poi: give it a patch.")
        if name not in self.names:
            hint = f"It has several entries: name one, such as '{name}[0]'." if f"{name}[0]" in self.names else ""
            if sum(word in self.names for word in re.findall(r"\w+", str(name))) > 1:
                hint = "derive() takes a formula. For its profile, write the model with it as a parameter."
            raise UnknownName(f"{name!r} is not a parameter. {hint or suggest(name, self.names)}")
        return self.names.index(name)

    def of(self, places: Array) -> Estimate:
        """Of some of the parameters, without blocks."""
        names, root = tuple(self.names[k] for k in places), self.root[places]
        if self.own is not None and self.blocks is not None:
            present, owners = np.unique(self.blocks[places], return_inverse=True)
            apart = np.zeros((len(places), len(present), self.own.shape[1]))
            apart[np.arange(len(places)), owners] = self.own[places]
            root = np.hstack([root, apart.reshape(len(places), len(present) * self.own.shape[1])])
            if self.ties is not None and np.count_nonzero(present >= 0) > 1:
                scale = np.hypot.reduce(root, axis=1)[:, None] + 1e-300
                rows, ties = np.nan_to_num(root / scale), np.nan_to_num(self.ties[places] / scale)
                sizes, vectors = np.linalg.eigh(rows @ rows.T - ties @ ties.T * (owners != owners[:, None]))
                root = scale * vectors * np.sqrt(np.maximum(sizes, 0)) * (scale > 1e-300)
        return Estimate(names, self.values[places], root, self.unknown[places])

    @property
    def errors(self) -> Array:
        if self.own is None and len(self.names) <= _FEW:
            return np.array([*map(add, starmap(hypot, self.root.tolist()), self.unknown.tolist())])
        root = self.root if self.own is None else np.hstack([self.root, self.own])
        return np.asarray(np.hypot.reduce(root, axis=1, initial=0.0) + self.unknown)

    def _products(self, divisors: Array) -> Array:
        if len(self.names) > MOST_IN_A_MATRIX:
            raise InputError(
                f"A matrix of {len(self.names):,} parameters is too large; the most is {MOST_IN_A_MATRIX:,}. derive()"
                " uses the covariance of those that it needs."
            )
        rows = self.root / divisors[:, None]
        matrix = rows @ rows.T
        if self.own is not None and self.blocks is not None:
            own, order = self.own / divisors[:, None], np.argsort(self.blocks, kind="stable")
            if self.ties is not None:
                matrix -= (ties := self.ties / divisors[:, None]) @ ties.T
                own = np.hstack([own, ties])
            for shift in range(own.shape[1]):
                pairs = np.array([order[: len(order) - shift], order[shift:]])
                i, j = pairs[:, self.blocks[pairs[0]] == self.blocks[pairs[1]]]
                matrix[i, j] = matrix[j, i] = matrix[i, j] + (own[i] * own[j]).sum(axis=1)
        return np.asarray(matrix)

    @property
    def covariance(self) -> Array:
        with np.errstate(all="ignore"):
            covariance, lost = self._products(np.ones(len(self.values))), np.flatnonzero(self.unknown)
        covariance[lost] = covariance[:, lost] = np.nan
        covariance[lost, lost] = self.unknown[lost]
        return covariance

    @property
    def correlation(self) -> Array:
        """A fixed parameter is correlated with nothing."""
        errors = self.errors
        correlation = self._products(np.where(self.unknown != 0, np.nan, np.where(errors > 0, errors, 1)))
        np.clip(correlation, -1, 1, out=correlation)
        np.fill_diagonal(correlation, 1)
        return correlation

    def error_of(self, gradient: Array) -> Array:
        """The error of quantities whose derivatives by the parameters are the rows of ``gradient`` (p, ...).

        An estimate with blocks must first be cut down by ``of``.
        """
        assert self.own is None
        used = (self.unknown != 0) | self.root.any(axis=1)  # a fixed parameter's derivative may not exist
        with np.errstate(all="ignore"):
            error = np.hypot.reduce(np.tensordot(self.root[used].T, gradient[used], 1), axis=0, initial=0.0)
        for k in np.flatnonzero(self.unknown):
            error = error + np.where(gradient[k] != 0, self.unknown[k], 0)
        return np.asarray(error)
