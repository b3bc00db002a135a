"""Values with their covariance."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from keenfit.engine.ir.graph import Array
from keenfit.errors import InputError, suggest


class UnknownName(InputError, KeyError):
    def __str__(self) -> str:
        return str(self.args[0])


class Estimate(NamedTuple):
    """The covariance is ``root @ root.T``, except that ``unknown`` (else 0) holds the errors that are infinite
    or NaN."""

    names: tuple[str, ...]
    values: Array
    root: Array
    unknown: Array

    def index(self, name: str) -> int:  # type: ignore[override]
        if name not in self.names:
            raise UnknownName(f"{name!r} is not a parameter. {suggest(name, self.names)}")
        return self.names.index(name)

    def of(self, places: Array) -> Estimate:
        """Of some of the parameters."""
        names = tuple(self.names[k] for k in places)
        return Estimate(names, self.values[places], self.root[places], self.unknown[places])

    @property
    def errors(self) -> Array:
        return np.asarray(np.hypot.reduce(self.root, axis=1, initial=0.0) + self.unknown)

    @property
    def covariance(self) -> Array:
        with np.errstate(all="ignore"):
            covariance, lost = self.root @ self.root.T, np.flatnonzero(self.unknown)
        covariance[lost] = covariance[:, lost] = np.nan
        covariance[lost, lost] = self.unknown[lost]
        return np.asarray(covariance)

    @property
    def correlation(self) -> Array:
        """A fixed parameter is correlated with nothing."""
        errors = self.errors
        rows = self.root / np.where(errors > 0, errors, 1)[:, None]
        rows[self.unknown != 0] = np.nan
        correlation = np.clip(rows @ rows.T, -1, 1)
        np.fill_diagonal(correlation, 1)
        return np.asarray(correlation)

    def error_of(self, gradient: Array) -> Array:
        """The error of quantities whose derivatives by the parameters are the rows of ``gradient`` (p, ...)."""
        used = (self.unknown != 0) | self.root.any(axis=1)  # a fixed parameter's derivative may not exist
        with np.errstate(all="ignore"):
            error = np.hypot.reduce(np.tensordot(self.root[used].T, gradient[used], 1), axis=0, initial=0.0)
        for k in np.flatnonzero(self.unknown):
            error = error + np.where(gradient[k] != 0, self.unknown[k], 0)
        return np.asarray(error)
