"""This module reads and checks a constraint as the user gives it."""

from __future__ import annotations

from typing import Any

import numpy as np

from keenfit.containers.column import Column
from keenfit.containers.labels import Labels, misplaced, permutation
from keenfit.containers.refusals import refuse_complex, refuse_masked, refuse_ragged, refuse_unit
from keenfit.containers.unwrapping import unwrap
from keenfit.costs.constraints.term import ConstraintTerm
from keenfit.costs.cost import Cost
from keenfit.data.arrays import NOT_FINITE, column_of, refuse
from keenfit.data.blind_numbers import refuse_blind
from keenfit.data.covariances import cholesky_of
from keenfit.data.cubes import Cube
from keenfit.data.own_errors import are_independent, own_covariance, own_errors, sources_of
from keenfit.data.pairing import by_label, taken, with_common_labels
from keenfit.engine.ir.graph import Array
from keenfit.errors import InputError, listed

_IF_MASKED = "Leave the constraint out instead."


class Constraint(Cost):
    """An earlier measurement of one parameter, or of several together. Add it to a cost.

    Parameters
    ----------
    name
        A parameter or a formula of parameters, such as ``"ns/nb"``; or a list of them.
    value
        The measured value, or one for each name. For ``fit_many`` it may have a leading axis.
    error
        Its standard deviation; for several names, their covariance matrix (or their independent errors). Leave it
        out if the value has an uncertainty of its own, as a number of the uncertainties package does.

    Examples
    --------
    >>> known = Constraint("sigma", 0.10, 0.01)
    """

    def __init__(self, name: Any, value: Any, error: Any = None) -> None:
        names = _names_of(name)
        measured = _measured_values(names, value, is_single=isinstance(name, str))
        has_labelled_rows = len(measured.labels) == 2
        cube = Cube((len(measured.values),), measured.labels[:1]) if has_labelled_rows else None
        if measured.uncertainty is not None:
            measured = _by_name(names, measured, -1)
            error = _own_error(measured, error)
        errors = _errors_of(names, error, measured)
        measured = _by_name(names, with_common_labels(measured), -1)
        covariance = _as_covariance(_in_order(names, errors, measured))
        term = ConstraintTerm(
            texts=names,
            measured=measured.values.copy(),  # whatever its size, since nothing guards it
            covariance_root=cholesky_of("the constraint's covariance", covariance, measured),
            cube=cube,
            sources=sources_of([measured]),
        )
        super().__init__(term)


def _names_of(name: Any) -> tuple[str, ...]:
    """Return one name, or a list of them, as a tuple."""
    if isinstance(name, str):
        return (name,)
    names = tuple(name) if np.iterable(name) else ()
    if not names or not all(isinstance(one, str) for one in names) or len(set(names)) < len(names):
        raise InputError(f"A constraint needs a name or a list of different names, not {name!r}.")
    return names


def _measured_values(names: tuple[str, ...], value: Any, *, is_single: bool) -> Column:
    """Return the values as (names,) or (rows, names). For a single name the user gives them without that last axis."""
    refuse_blind(f"The value of {listed(names)}", value)
    measured = unwrap(f"the value of {listed(names)}", value)
    refuse_ragged(measured)
    refuse_complex(measured)
    refuse_unit(measured)
    refuse_masked(measured, _IF_MASKED)
    if is_single:
        labels = (*measured.labels, Labels()) if measured.labels else ()
        measured = measured.rearranged(lambda array: array[..., None])._replace(labels=labels)
    if measured.values.shape[-1:] != (len(names),) or measured.values.ndim > 2:
        raise InputError(f"The constraint has {len(names)} names, but its values have shape {measured.values.shape}.")
    refuse(measured, ~np.isfinite(measured.values), NOT_FINITE)
    return measured


def _own_error(measured: Column, given: Any) -> Array:
    """Return the errors, or the covariance, that came with a constraint's values."""
    if given is not None:
        raise InputError(f"{measured.name} has an uncertainty of its own. Leave out the error.")
    if measured.values.ndim > 1:
        raise InputError(f"{measured.name} has uncertainties, but a constraint's error is the same in all rows.")
    return own_errors(measured, measured.name).values if are_independent(measured) else own_covariance(measured)


def _errors_of(names: tuple[str, ...], error: Any, measured: Column) -> Column:
    """Return the argument ``error`` as a column: a number, an error for each name, or a covariance."""
    if error is None:
        raise InputError(f"The constraint on {listed(names)} needs an error. To hold a parameter, use fixed=.")
    errors = column_of(f"the error of {listed(names)}", error, measured, difference=True)
    refuse_masked(errors, _IF_MASKED)
    if errors.values.ndim == 1 and errors.values.size != len(names):
        raise InputError(
            f"{errors.name} has {errors.values.size} values. Give one for each name: a constraint is symmetric, and"
            " the same in all rows."
        )
    return errors


def _as_covariance(errors: Column) -> Array:
    """Return a covariance as it is, and independent errors as a diagonal one."""
    if errors.values.ndim >= 2:
        return errors.values
    is_sound = (errors.values > 0) & (errors.values < np.inf)
    refuse(errors, ~is_sound, "; it must be above 0. To hold a parameter, use fixed=.")
    return np.diag(np.atleast_1d(errors.values) ** 2)


def _in_order(names: tuple[str, ...], errors: Column, measured: Column) -> Column:
    """Return labelled errors in the order of the names; or in that of the values, if their labels are not the names."""
    if errors.values.shape not in ((len(names),), (len(names), len(names))):
        return errors  # the shape has its own check
    for axis in range(len(errors.labels)):
        errors = _by_name(names, errors, axis)
        if measured.labels:
            errors = by_label(errors, axis, measured.labels[-1]._replace(kind="headings"), measured.name)
    if len(errors.labels) == 2:
        errors = by_label(errors, 1, errors.labels[0], "its own rows")
    return errors


def _by_name(names: tuple[str, ...], data: Column, axis: int) -> Column:
    """Return the column with one axis in the order of the names, if its labels are those names."""
    own = data.labels[axis].texts if data.labels else []
    order = permutation(own, names)
    if order:
        labels = list(data.labels)
        labels[axis] = Labels("", names, "headings")
        return taken(data, axis, order)._replace(labels=tuple(labels))
    stray = misplaced(own, names)
    if stray:
        raise InputError(
            f"The index of {data.name} has {stray} in another place than the constraint's names. Select the names"
            " with .loc; to pair them by position, pass .to_numpy()."
        )
    return data
