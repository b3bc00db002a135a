"""This module finds the errors and the validity of each row's minimum. One fit is a batch of one."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from keenfit.costs import integrals
from keenfit.costs.experiment import Experiment
from keenfit.engine.ir.graph import Array
from keenfit.errors import Finding
from keenfit.inference.uncertainty import variances
from keenfit.minima.solution import Solutions
from keenfit.solve.errors.roots import root_of
from keenfit.solve.objective import ONLY_ROW

# How far other nodes of a numerical integral may move a result and its errors, in units of the errors.
_MOST_SHIFT = 0.1
_MOST_STRETCH = 0.1

Objection = tuple[int, Finding]  # a row, and what makes it invalid


class Assessment(NamedTuple):
    """An assessment has an entry for each row. The ``roots`` of the covariances are those of theta.

    ``objections`` make a sound minimum invalid.
    """

    values: Array
    roots: Array
    has_errors: Array
    valid: Array
    objections: dict[int, list[Finding]]


def needs_no_assessment(found: Solutions) -> bool:
    """Return whether this is one clear minimum whose errors are the solver's own, as most are."""
    cost = found.cost
    kind = cost.likelihood
    if not (found.regular and kind.exact) or kind.scatter or cost.extent.batch is not None or len(cost.terms) > 1:
        return False
    [term] = cost.terms
    if variances.needs_correction(cost) or (term.predictor is None and cost.templates):
        return False
    space = found.space
    if not space.transform.keeps_fixed_values(space.lower, space.upper):
        return False
    return not term.rows_in_doubt(ONLY_ROW, lambda: found.misfit).size


def assess(found: Solutions, given: Array, resampled: bool = False) -> Assessment:
    """Return the assessment of each row. Rows that are ``resampled`` data themselves get no bootstrap of their own."""
    values = _values(found, given)
    # A row that was examined may have a cost of its own, and so is assessed as a batch by itself.
    apart = {} if found.cost.extent.batch is None else found.examined
    if apart:
        values = values.copy()
    together = found.usable
    for k, one in found.examined.items():
        together[k] = one.started and k not in apart
    roots, has_errors = _errors(found, values, together, resampled)
    valid = has_errors & found.sound if found.examined else has_errors.copy()
    objections: dict[int, list[Finding]] = {}
    for k, finding in _objections(found, values, valid):
        objections.setdefault(k, []).append(finding)
        valid[k] = False
    for k, one in apart.items():
        own = assess(Solutions.of(one), given[k] if given.ndim == 2 else given, resampled)
        values[k] = own.values[0]
        roots[k] = own.roots[0]
        has_errors[k] = own.has_errors[0]
        valid[k] = own.valid[0]
        if own.objections:
            objections[k] = own.objections[0]
    return Assessment(values, roots, has_errors, valid, objections)


def _values(found: Solutions, given: Array) -> Array:
    """Return the user's values of each row. Their last bit matters only on a limit, or where they are fixed."""
    space = found.space
    if found.regular and space.transform.keeps_fixed_values(space.lower, space.upper):
        return space.to_user(found.theta)
    return space.exact_values(found.theta, given)


def _errors(found: Solutions, values: Array, wanted: Array, resampled: bool) -> tuple[Array, Array]:
    """Return the roots of the covariances, by the method that suits the cost; and which wanted rows have them."""
    cost = found.cost
    space = found.space
    roots = found.root.copy()
    spare = variances.spare_points(cost, space)
    is_corrected = variances.needs_correction(cost)
    if spare is None and not is_corrected and not cost.templates:
        return roots, wanted
    has_errors = wanted if spare is None else wanted & (spare > 0)
    is_sparse = np.zeros(len(values), dtype=bool)
    with np.errstate(all="ignore"):
        if not resampled:
            for term, places in cost.templates:
                is_sparse |= term.needs_bootstrap(values[:, places]) & has_errors
        [rows] = (has_errors & ~is_sparse).nonzero()
        if is_corrected and rows.size:
            sandwich = variances.sandwich(cost, space, found.theta[rows], rows, roots[rows])
            roots[rows] = sandwich.root
            has_errors[rows] = sandwich.sound | (spare is not None)
        elif spare is not None:
            roots *= np.sqrt(variances.scatter_factor(spare, found.fmin, found.unit)).reshape(-1, 1, 1)
        excess = variances.template_totals(cost, space, values)
        if excess is not None:
            roots[has_errors] = variances.without_totals(roots[has_errors], excess[has_errors])
    for k in is_sparse.nonzero()[0].tolist():
        roots[k] = root_of(variances.bootstrap_covariance(cost.rows(k), space, found.theta[k], roots[k] @ roots[k].T))
    roots[~has_errors] = 0
    return roots, has_errors


def _objections(found: Solutions, values: Array, valid: Array) -> list[Objection]:
    """Return what the terms, and other nodes of their integrals, have against the rows that are valid so far."""
    rows = valid.nonzero()[0]
    if not rows.size:
        return []
    raised = []
    for term, places in found.cost.having(Experiment):
        doubtful = term.rows_in_doubt(rows, lambda: found.misfit)
        if doubtful.size:
            raised += term.objections(values.take(places, axis=1), found.space.free[places], doubtful, found.misfit)
    return raised if found.cost.likelihood.exact else raised + _inexact_integrals(found, rows)


def _inexact_integrals(found: Solutions, rows: Array) -> list[Objection]:
    """Return an objection to each of these rows whose result depends on the nodes of a numerical integral."""
    other_cost = integrals.with_other_nodes(found.cost)
    if other_cost is None:
        return []
    own = found.cost.objective(found.space).quadratics(found.theta[rows], rows)
    other = other_cost.objective(found.space).quadratics(found.theta[rows], rows)
    change = own._replace(packed=np.where(np.isfinite(own.packed), other.packed - own.packed, 0))
    roots = found.root[rows]
    curvatures = 2 * found.unit[rows]  # of the cost, along each column of a root
    shifts = np.linalg.norm(change.gradient[:, None] @ roots, axis=(1, 2)) / curvatures
    # An error changes by half the share that its curvature does.
    stretches = abs((change.hessian @ roots * roots).sum(axis=1)).max(axis=1) / curvatures / 2
    return [
        (k, _inexact_integral(shift, stretch))
        for k, shift, stretch in zip(rows.tolist(), shifts, stretches, strict=True)
        if not (shift < _MOST_SHIFT and stretch < _MOST_STRETCH)
    ]


def _inexact_integral(shift: float, stretch: float) -> Finding:
    message = (
        "The model's numerical integrals cannot be made accurate enough for this data: with other nodes the result"
        f" moves by {shift:.2g} standard deviations, and its errors by {stretch:.0%}. The density has an edge or a"
        " singularity that the quadrature cannot follow. Use variables in which its edges are ends of the range, a"
        " built-in shape, or in Binned the cumulative distribution with cdf=True."
    )
    return Finding("inexact-integral", message)


def unknown_errors(found: Solutions, assessment: Assessment) -> Array:
    """Return, as (rows, p), 0 for an error that is a number. Any other is infinite, or NaN if the fit failed."""
    space = found.space
    unknown = np.zeros(found.theta.shape)
    for k, one in found.examined.items():
        unknown[k, one.undetermined | one.unbounded] = np.inf
        if not one.converged:
            unknown[k, space.free] = np.nan
    if not all(assessment.has_errors.tolist()):
        unknown[~assessment.has_errors[:, None] & space.free] = np.nan
    if not found.regular:  # no regular minimum has an infinite value
        unknown[space.transform.are_infinite(assessment.values) & space.free] += np.inf
    return unknown
