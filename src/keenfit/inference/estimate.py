"""The numbers of a result, which need no data: what is saved, printed and propagated."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from keenfit.engine.graph import Array
from keenfit.errors import Finding, InputError, suggest
from keenfit.models.prediction import Prediction


class UnknownName(InputError, KeyError):
    def __str__(self) -> str:
        return str(self.args[0])


class ByName(dict[str, Any]):
    """A dictionary that cannot be changed, and that suggests what a wrong key may have meant."""

    def __missing__(self, name: str) -> Any:
        raise UnknownName(f"There is no {name!r} here. {suggest(name, self)}")

    def _refuse(self, *args: Any, **options: Any) -> Any:
        raise TypeError("A result cannot be changed. Copy it with dict(...).")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (dict(self),)


def read_only(array: Array) -> Array:
    array.flags.writeable = False
    return array


class Curve(NamedTuple):
    """One part's model, with the places of its parameters, and 1 of each variable's unit if the data had units."""

    prediction: Prediction
    places: Array
    units: tuple[Any, ...] = ()


@dataclass(frozen=True)
class Estimate:
    """The covariance is ``root @ root.T``, except that ``unknown`` (else 0) holds the errors that are infinite
    or NaN."""

    names: tuple[str, ...]
    values: Array
    root: Array
    unknown: Array

    def index(self, name: str) -> int:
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


class Quality(NamedTuple):
    chi2: float | None = None
    ndof: int | None = None
    pvalue: float | None = None


@dataclass(frozen=True)
class Summary:
    """All that is shown of a result.

    ``title`` has a line for each part of the fit, and ``data`` names its columns. ``statistic`` is what ``fmin`` is
    called. ``states`` marks the parameters that are "fixed", "at limit" or "undetermined"; ``intervals`` holds the
    one-sigma profile intervals, if they were asked for.
    """

    title: str
    data: str
    estimate: Estimate
    valid: bool
    fmin: float
    statistic: str
    quality: Quality
    findings: tuple[Finding, ...]
    states: Mapping[str, str]
    fractions: Mapping[str, tuple[float, float]]
    intervals: Mapping[str, tuple[float, float]] = field(default_factory=dict)
