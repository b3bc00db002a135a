"""Gaussian constraints: what is known about parameters from elsewhere."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from keenfit.costs.base import Agreement, Cost, Resample
from keenfit.data.arrays import NOT_FINITE, Column, column_of, refuse, refuse_masked
from keenfit.data.covariances import cholesky_of
from keenfit.data.labels import Labels, misplaced, permutation
from keenfit.data.pairing import by_label, taken, with_common_labels
from keenfit.engine.ir.graph import Array
from keenfit.errors import InputError, listed
from keenfit.objective.base import Objective, ParameterSpace, pack, triangle_of


class Constraint(Cost):
    """An earlier measurement of one parameter, or of several together. Add it to a cost.

    Parameters
    ----------
    name
        A parameter, or a list of them.
    value
        The measured value, or one for each name. For ``fit_many`` it may have a leading axis.
    error
        Its standard deviation; for several names, their covariance matrix (or their independent errors).

    Examples
    --------
    >>> known = Constraint("sigma", 0.10, 0.01)
    """

    is_squares = True

    def __init__(self, name: Any, value: Any, error: Any) -> None:
        self.names = (name,) if isinstance(name, str) else tuple(name) if np.iterable(name) else ()
        if (
            not self.names
            or not all(isinstance(one, str) for one in self.names)
            or len(set(self.names)) < len(self.names)
        ):
            raise InputError(f"A constraint needs a name or a list of different names, not {name!r}.")
        measured = column_of(f"the value of {listed(self.names)}", value)
        if measured.unit is not None:
            raise InputError(f"{measured.name} has a unit. Give plain numbers, in the units of the data.")
        refuse_masked(measured, "Leave the constraint out instead.")
        if isinstance(name, str):
            measured = measured._replace(values=measured.values[..., None], labels=())
        if measured.values.shape[-1:] != (len(self.names),) or measured.values.ndim > 2:
            raise InputError(
                f"The constraint has {len(self.names)} names, but its values have shape {measured.values.shape}."
            )
        refuse(measured, ~np.isfinite(measured.values), NOT_FINITE)
        errors = column_of(f"the error of {listed(self.names)}", error, measured)
        refuse_masked(errors, "Leave the constraint out instead.")
        measured, errors = _in_order(self.names, measured, errors)
        if errors.values.ndim < 2:
            refuse(
                errors,
                ~((errors.values > 0) & (errors.values < np.inf)),
                "; it must be above 0. To hold a parameter, use fixed=.",
            )
            errors = errors._replace(values=np.diag(np.atleast_1d(errors.values) ** 2))
        self.root = cholesky_of("the constraint's covariance", errors.values, measured)
        self.measured = measured.values.copy()  # whatever its size, since nothing guards it
        self.batch, self.size = len(self.measured) if self.measured.ndim == 2 else None, len(self.names)

    def title(self) -> str:
        if self.batch is not None:
            return f"Constraint on {listed(self.names)}"
        pairs = zip(self.names, self.measured, np.linalg.norm(self.root, axis=1), strict=True)
        return "Constraint: " + ", ".join(f"{name} = {value:.10g} ± {error:.3g}" for name, value, error in pairs)

    def objective(self, space: ParameterSpace, rough: bool = False) -> Objective:
        return _Quadratic(self.measured, np.linalg.inv(self.root))

    def hints(self) -> Mapping[str, float]:
        return dict(zip(self.names, np.atleast_2d(self.measured)[0].tolist(), strict=True))

    def linear(self, free: tuple[int, ...]) -> tuple[int, ...]:
        return free

    def is_parabola(self, free: tuple[int, ...]) -> bool:
        return True

    def _with(self, measured: Array) -> Cost:
        return self.changed(measured=measured, batch=len(measured) if measured.ndim == 2 else None)

    def rows(self, begin: int, end: int) -> Cost:
        return self if self.batch is None else self._with(self.measured[begin:end])

    def row(self, index: int) -> Cost:
        return self if self.batch is None else self._with(self.measured[index])

    def simulated(self, values: Array, count: int, rng: np.random.Generator) -> Cost:
        return self._with(values + rng.standard_normal((count, self.size)) @ self.root.T)

    def resampled(self, values: Array, count: int, rng: np.random.Generator, what: Resample) -> Cost:
        return self if what == "templates" else self.simulated(self.measured, count, rng)

    def expected(self, values: Array) -> Cost:
        return self._with(values)

    def agreement(self, values: Array, fmin: Array, free: Array | None = None) -> Agreement:
        return Agreement(fmin, self.size, self.size, 2 * self.size)

    def pulls(self, values: Array) -> Array:
        return np.asarray((self.measured - values) / np.linalg.norm(self.root, axis=1))


def _in_order(names: tuple[str, ...], measured: Column, errors: Column) -> tuple[Column, Column]:
    """Labels that are the names put the values in their order. Other labels pair the errors with the values."""
    measured = _by_name(names, with_common_labels(measured), -1)
    if errors.values.shape in ((len(names),), (len(names), len(names))):
        for axis in range(len(errors.labels)):
            errors = _by_name(names, errors, axis)
            if measured.labels:
                errors = by_label(errors, axis, measured.labels[-1]._replace(kind="headings"), measured.name)
        if len(errors.labels) == 2:
            errors = by_label(errors, 1, errors.labels[0], "its own rows")
    return measured, errors


def _by_name(names: tuple[str, ...], data: Column, axis: int) -> Column:
    own = data.labels[axis].texts if data.labels else []
    if order := permutation(own, names):
        labels = list(data.labels)
        labels[axis] = Labels("", names, "headings")
        return taken(data, axis, order)._replace(labels=tuple(labels))
    if stray := misplaced(own, names):
        raise InputError(
            f"The index of {data.name} has {stray} in another place than the constraint's names. Select the names"
            " with .loc; to pair them by position, pass .to_numpy()."
        )
    return data


class _Quadratic(Objective):
    has_information = True

    def __init__(self, measured: Array, whitening: Array) -> None:
        self._measured, self._whitening = measured, whitening

    def _residuals(self, theta: Array, rows: Array) -> Array:
        return np.asarray(
            (theta - (self._measured[rows] if self._measured.ndim == 2 else self._measured)) @ self._whitening.T
        )

    def evaluate(self, theta: Array, rows: Array) -> Array:
        with np.errstate(all="ignore"):
            residuals, hessian = self._residuals(theta, rows), 2 * self._whitening.T @ self._whitening
            return pack(
                (residuals**2).sum(axis=1), 2 * residuals @ self._whitening, np.tile(hessian, (len(theta), 1, 1))
            )

    def triangle(self, theta: Array, rows: Array) -> Array:
        return triangle_of(
            np.concatenate(
                [np.tile(self._whitening, (len(theta), 1, 1)), self._residuals(theta, rows)[..., None]], axis=2
            )
        )
