"""An estimate holds the values of parameters, with their covariance."""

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
_NEXT_TO_NOTHING = 1e-300  # an error that stands in for 0 as a divisor


class UnknownName(InputError, KeyError):
    """This is raised for a name that is no parameter. It is a KeyError too, which users of mappings expect."""


class Estimate(NamedTuple):
    """The covariance is ``root @ root.T``, except that ``unknown`` (else 0) holds the errors that are infinite or NaN.

    A global fit keeps its covariance in memory that grows only as the number of its data sets. ``blocks`` has the set
    of each parameter, or −1 for a shared one, and ``own @ own.T`` is added among the parameters of one set. Where a
    set's own scatter moves the shared parameters, ``ties @ ties.T`` is taken off between those of different sets.
    """

    names: tuple[str, ...]
    values: Array
    root: Array
    unknown: Array
    own: Array | None = None
    blocks: Array | None = None
    ties: Array | None = None

    def index(self, name: str) -> int:  # type: ignore[override]
        """Return the place of a parameter, or refuse a name that is none."""
        if name is None:
            raise UnknownName("No parameter was named. A workspace without its signal has no poi: give it a patch.")
        if name not in self.names:
            raise UnknownName(f"{name!r} is not a parameter. {self._advice_on(name)}")
        return self.names.index(name)

    def _advice_on(self, name: str) -> str:
        """Return what a user may have meant by a name that is no parameter."""
        if sum(word in self.names for word in re.findall(r"\w+", str(name))) > 1:
            return "derive() and interval() take a formula. For anything else, write the model with it as a parameter."
        if f"{name}[0]" in self.names:
            return f"It has several entries: name one, such as '{name}[0]'."
        return suggest(name, self.names)

    def of(self, places: Array) -> Estimate:
        """Return the estimate of some of the parameters, which has a plain root and no blocks."""
        names = tuple(self.names[k] for k in places)
        return Estimate(names, self.values[places], self._plain_root(places), self.unknown[places])

    def _plain_root(self, places: Array) -> Array:
        """Return a root of the covariance of these parameters, in which each set among them has columns of its own."""
        if self.own is None or self.blocks is None:
            return np.asarray(self.root[places])
        present, owners = np.unique(self.blocks[places], return_inverse=True)
        count = len(places)
        width = self.own.shape[1]
        apart = np.zeros((count, len(present), width))
        apart[np.arange(count), owners] = self.own[places]
        root = np.hstack([self.root[places], apart.reshape(count, len(present) * width)])
        if self.ties is None or np.count_nonzero(present >= 0) < 2:
            return root
        return _without_ties(root, self.ties[places], owners)

    @property
    def errors(self) -> Array:
        """Return the standard error of each parameter."""
        if self._is_small:
            return np.array(self.listed_errors())
        root = self.root if self.own is None else np.hstack([self.root, self.own])
        return np.asarray(np.hypot.reduce(root, axis=1, initial=0.0) + self.unknown)

    def listed_errors(self) -> list[float]:
        """Return the errors as a list. A few of them are quicker to work out without NumPy."""
        if not self._is_small:
            return list(self.errors.tolist())
        return list(map(add, starmap(hypot, self.root.tolist()), self.unknown.tolist()))

    @property
    def _is_small(self) -> bool:
        return self.own is None and len(self.names) <= _FEW

    def _covariance_in(self, units: Array) -> Array:
        """Return the covariance of the parameters, each in its own unit, without regard to the ``unknown`` errors."""
        if len(self.names) > MOST_IN_A_MATRIX:
            raise InputError(
                f"A matrix of {len(self.names):,} parameters is too large; the most is {MOST_IN_A_MATRIX:,}. derive()"
                " uses the covariance of those that it needs."
            )
        root = self.root / units[:, None]
        matrix: Array = root @ root.T
        if self.own is None or self.blocks is None:
            return matrix
        own = self.own / units[:, None]
        if self.ties is not None:
            # The ties are taken off everywhere, and put back within each set.
            ties = self.ties / units[:, None]
            matrix -= ties @ ties.T
            own = np.hstack([own, ties])
        _add_within_blocks(matrix, own, self.blocks)
        return matrix

    @property
    def covariance(self) -> Array:
        """Return the covariance, with NaN between a parameter whose error is unknown and any other."""
        with np.errstate(all="ignore"):
            covariance = self._covariance_in(np.ones(len(self.values)))
        lost = np.flatnonzero(self.unknown)
        covariance[lost] = np.nan
        covariance[:, lost] = np.nan
        covariance[lost, lost] = self.unknown[lost]
        return covariance

    @property
    def correlation(self) -> Array:
        """Return the correlations. A fixed parameter is correlated with nothing."""
        errors = self.errors
        correlation = self._covariance_in(np.where(self.unknown != 0, np.nan, np.where(errors > 0, errors, 1)))
        np.clip(correlation, -1, 1, out=correlation)
        np.fill_diagonal(correlation, 1)
        return correlation

    def error_of(self, gradient: Array) -> Array:
        """Return the errors of quantities whose derivatives by the parameters are the rows of ``gradient``.

        An estimate with blocks must first be cut down by ``of``.
        """
        assert self.own is None
        used = (self.unknown != 0) | self.root.any(axis=1)  # a fixed parameter's derivative may not exist
        with np.errstate(all="ignore"):
            error = np.hypot.reduce(np.tensordot(self.root[used].T, gradient[used], 1), axis=0, initial=0.0)
        for k in np.flatnonzero(self.unknown):
            error = error + np.where(gradient[k] != 0, self.unknown[k], 0)
        return np.asarray(error)


def _without_ties(root: Array, ties: Array, blocks: Array) -> Array:
    """Return a root of the covariance from which ``ties @ ties.T`` is taken off between different blocks."""
    errors = np.hypot.reduce(root, axis=1)[:, None]
    units = errors + _NEXT_TO_NOTHING
    root = np.nan_to_num(root / units)
    ties = np.nan_to_num(ties / units)
    variances, directions = np.linalg.eigh(root @ root.T - ties @ ties.T * (blocks != blocks[:, None]))
    return np.asarray(errors * directions * np.sqrt(np.maximum(variances, 0)))


def _add_within_blocks(matrix: Array, root: Array, blocks: Array) -> None:
    """Add ``root @ root.T`` to the matrix, in place, among the parameters of each block.

    No block has more parameters than the root has columns. So once they are sorted, those of one block are that near.
    """
    order = np.argsort(blocks, kind="stable")
    for distance in range(min(root.shape[1], len(order))):
        pairs = np.array([order[: len(order) - distance], order[distance:]])
        first, second = pairs[:, blocks[pairs[0]] == blocks[pairs[1]]]
        matrix[first, second] += (root[first] * root[second]).sum(axis=1)
        matrix[second, first] = matrix[first, second]
