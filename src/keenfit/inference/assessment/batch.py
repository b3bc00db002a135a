"""The errors and the validity of each row's minimum. One fit is a batch of one."""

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
_MOST_SHIFT, _MOST_STRETCH = 0.1, 0.1


class Assessment(NamedTuple):
    """``roots`` of the covariances are in the solver's space. ``objections`` make a sound minimum invalid."""

    values: Array
    roots: Array
    has_errors: Array
    valid: Array
    objections: dict[int, list[Finding]]


def needs_no_assessment(found: Solutions) -> bool:
    """Whether it is one clear minimum whose errors are the solver's own, as most are."""
    cost, space, kind = found.cost, found.space, found.cost.likelihood
    if not (found.regular and kind.exact) or kind.scatter or cost.extent.batch is not None or len(cost.terms) > 1:
        return False
    [term] = cost.terms
    if variances.needs_correction(cost) or (term.predictor is None and cost.templates):
        return False
    for k in space.transform.places:
        if space.lower.item(k) == space.upper.item(k):
            return False
    return not (isinstance(term, Experiment) and term.rows_in_doubt(ONLY_ROW, found.misfit).size)


def assess(found: Solutions, given: Array, resampled: bool = False) -> Assessment:
    """Rows that are ``resampled`` data themselves get no bootstrap of their own."""
    cost, space = found.cost, found.space
    # Away from the limits, and with no reciprocal fixed, the last bit of a reciprocal does not matter.
    plain = found.regular and all([space.lower.item(k) < space.upper.item(k) for k in space.transform.places])  # noqa: C419
    values = space.to_user(found.theta) if plain else space.exact_values(found.theta, given)
    together = found.usable
    # A row that was examined may have a cost of its own, and so is a batch by itself.
    apart = {} if cost.extent.batch is None else found.examined
    for k, one in found.examined.items():
        together[k] = one.started and k not in apart
    if apart:
        values = values.copy()
    roots, has_errors = _errors(found, values, together, resampled)
    valid = has_errors & found.sound if found.examined else has_errors.copy()
    objections: dict[int, list[Finding]] = {}
    for k, finding in _objections(found, values, valid):
        objections.setdefault(k, []).append(finding)
        valid[k] = False
    for k, one in apart.items():
        own = assess(Solutions.of(one), given[k] if given.ndim == 2 else given, resampled)
        [values[k]], [roots[k]], [has_errors[k]], [valid[k]] = own[:4]
        if own.objections:
            objections[k] = own.objections[0]
    return Assessment(values, roots, has_errors, valid, objections)


def _errors(found: Solutions, values: Array, wanted: Array, resampled: bool) -> tuple[Array, Array]:
    """By the method that suits the cost; and which of the wanted rows have them."""
    cost, space, roots = found.cost, found.space, found.root.copy()
    spare, templates = variances.spare_points(cost, space), cost.templates
    corrected = variances.needs_correction(cost)
    if spare is None and not corrected and not templates:
        return roots, wanted
    has_errors, sparse = wanted if spare is None else wanted & (spare > 0), np.zeros(len(values), dtype=bool)
    with np.errstate(all="ignore"):
        for term, places in [] if resampled else templates:
            sparse |= term.needs_bootstrap(values[:, places]) & has_errors
        if corrected and (rows := np.flatnonzero(has_errors & ~sparse)).size:
            better = variances.sandwich(cost, space, found.theta[rows], rows, roots[rows])
            roots[rows], has_errors[rows] = better.root, better.sound | (spare is not None)
        elif spare is not None:
            roots *= np.sqrt(variances.scatter_factor(spare, found.fmin, found.unit)).reshape(-1, 1, 1)
        if (excess := variances.template_totals(cost, space, values)) is not None:
            roots[has_errors] = variances.without_totals(roots[has_errors], excess[has_errors])
    for k in np.flatnonzero(sparse).tolist():
        roots[k] = root_of(variances.bootstrap_covariance(cost.rows(k), space, found.theta[k], roots[k] @ roots[k].T))
    roots[~has_errors] = 0
    return roots, has_errors


def _objections(found: Solutions, values: Array, valid: Array) -> list[tuple[int, Finding]]:
    terms = found.cost.having(Experiment)
    other = None if found.cost.likelihood.exact else integrals.with_other_nodes(found.cost)
    if not (terms or other) or not (rows := valid.nonzero()[0]).size:
        return []
    raised = []
    for term, places in terms:
        if (asked := term.rows_in_doubt(rows, found.misfit)).size:
            raised += term.objections(values.take(places, axis=1), found.space.free[places], asked, found.misfit)
    if other is None:
        return raised
    own, rival = (cost.objective(found.space).quadratics(found.theta[rows], rows) for cost in (found.cost, other))
    change = own._replace(packed=np.where(np.isfinite(own.packed), rival.packed - own.packed, 0))
    roots, units = found.root[rows], found.unit[rows]
    shifts = np.linalg.norm(change.gradient[:, None] @ roots, axis=(1, 2)) / (2 * units)
    stretches = abs((change.hessian @ roots * roots).sum(axis=1)).max(axis=1) / (4 * units)
    return raised + [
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
    """(rows, p): 0, or what stands for an error that is no number: infinity, or NaN if the fit failed."""
    unknown, space = np.zeros(found.theta.shape), found.space
    for k, one in found.examined.items():
        unknown[k, one.undetermined | one.unbounded] = np.inf
        unknown[k, space.free & (not one.converged)] = np.nan
    if not all(assessment.has_errors.tolist()):
        unknown[~assessment.has_errors[:, None] & space.free] = np.nan
    if not found.regular:  # a theta near 0 is faint, and so not regular
        unknown[space.transform.are_infinite(assessment.values) & space.free] += np.inf
    return unknown
