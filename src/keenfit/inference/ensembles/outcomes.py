"""This module keeps of each fit in a batch its numbers and its findings, and enough to be that fit again."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from keenfit.costs import goodness
from keenfit.costs.cost import Cost
from keenfit.costs.term import Agreement
from keenfit.engine.ir.graph import Array
from keenfit.inference.assessment.batch import Assessment, assess, unknown_errors
from keenfit.inference.assessment.chances import ALARM, SUSPICIOUS, event_misfits, tails
from keenfit.inference.assessment.fit import Fit
from keenfit.inference.assessment.verdict import failures, remarks
from keenfit.minima.descent import descend
from keenfit.minima.solution import Solution, Solutions
from keenfit.solve.space import ParameterSpace

_MOST_WITH_MATRICES = 100  # parameters; 1,000 toys of 600 would hold 6 GB
_VECTORS_KEPT = 3  # values, errors and theta
_SINGLE_NUMBERS_KEPT = 7  # the other fields of Outcomes and States, but for their two matrices
_UNUSUAL = 1.5  # standard deviations of χ² either way; nearer to its mean, neither tail is at an alarm


class Outcomes(NamedTuple):
    """These arrays have an entry for each fit, which is NaN where it failed.

    ``codes`` has a tuple of those of its findings that need no further pass over its data. With many parameters no
    ``covariance`` is kept.
    """

    values: Array
    errors: Array
    covariance: Array
    chi2: Array
    fmin: Array
    valid: Array
    codes: Array


class States(NamedTuple):
    """These are the solver's own arrays, with an entry for each fit. ``examined`` has a ``Solution`` or None."""

    theta: Array
    fmin: Array
    unit: Array
    root: Array
    examined: Array

    def solution(self, k: int, batch: Cost, row: int, space: ParameterSpace) -> Solution:
        """Return the solution of fit k, whose data is this row of the batch."""
        examined = self.examined[k]
        if isinstance(examined, Solution):
            return examined
        if not self.root[k].size and np.isfinite(self.theta[k]).all():  # its matrix was too large to keep
            return descend(batch.rows(row), space, space.to_user(self.theta[k]))
        return Solution.of_row(batch, row, space, self.theta[k], self.fmin.item(k), self.unit.item(k), self.root[k])


def numbers_kept(parameters: int) -> int:
    """Return how many numbers ``record`` keeps of one fit."""
    matrix = 0 if parameters > _MOST_WITH_MATRICES else parameters**2
    return _VECTORS_KEPT * parameters + 2 * matrix + _SINGLE_NUMBERS_KEPT


def record(found: Solutions, given: Array, resampled: bool = False) -> tuple[Array, ...]:
    """Return the arrays of the ``Outcomes`` of these fits, and then those of their ``States``."""
    assessment = assess(found, given, resampled)
    keeps_matrices = found.theta.shape[1] <= _MOST_WITH_MATRICES
    errors, covariance = _errors_and_covariances(found, assessment, keeps_matrices)
    numbers = assessment.values.copy(), errors, covariance, _chi2(found, assessment.values), found.fmin.copy()
    for array in numbers:
        array[~assessment.valid] = np.nan
    outcomes = Outcomes(*numbers, assessment.valid, _codes(found, assessment, given, resampled))
    return *outcomes, *_states(found, keeps_matrices)


@np.errstate(all="ignore")
def _errors_and_covariances(found: Solutions, assessment: Assessment, keeps_matrices: bool) -> tuple[Array, Array]:
    """Return each row's errors and covariance in the user's values. An error that is no number is infinite."""
    roots = found.space.transform.roots_to_user(assessment.roots, assessment.values)
    errors = np.sqrt(np.einsum("rij,rij->ri", roots, roots))
    rows, places = np.nonzero(unknown_errors(found, assessment))
    errors[rows, places] = np.inf
    if not keeps_matrices:
        return errors, np.empty((len(found), 0, 0))
    covariances = roots @ roots.swapaxes(1, 2)
    covariances[rows, places, places] = np.inf
    return errors, covariances


@np.errstate(all="ignore")
def _chi2(found: Solutions, values: Array) -> Array:
    """Return the χ² of each row, or NaN if the cost has none."""
    chi2 = goodness.chi2(found.cost, values, found.fmin)
    return np.full(len(found), np.nan) if chi2 is None else np.maximum(chi2, 0)


def _states(found: Solutions, keeps_matrices: bool) -> States:
    examined = np.full(len(found), None)
    if not keeps_matrices:
        return States(found.theta, found.fmin, found.unit, np.empty((len(found), 0, 0)), examined)
    for k, solution in found.examined.items():
        examined[k] = solution
    return States(found.theta, found.fmin, found.unit, found.root, examined)


def _codes(found: Solutions, assessment: Assessment, given: Array, resampled: bool) -> Array:
    """Return the codes of each row's findings.

    Valid rows that were not examined get them together, by the verdict's own tests. Of the others the verdict is asked.
    """
    is_clear = assessment.valid.copy()
    is_clear[list(found.examined)] = False
    has_scatter = any(term.likelihood.scatter for term in found.cost.terms)
    codes = np.empty(len(found), dtype=object)
    codes.fill(("errors-from-scatter",) if has_scatter else ())
    marks = {"at-limit": found.limited}
    if not resampled:  # resampled data scatters twice as much, so its χ² tests nothing
        marks["poor-fit"], marks["too-good"] = _alarms(found, assessment.values)
    for code, is_marked in marks.items():
        for k in np.flatnonzero(is_marked & is_clear).tolist():
            codes[k] += (code,)
    for k in np.flatnonzero(~is_clear).tolist():
        if found.usable[k]:
            fit = Fit.of(found[k], given[k] if given.ndim == 2 else given, resampled=True)
            codes[k] = tuple(dict.fromkeys(finding.code for finding in failures(fit) + remarks(fit)))
        else:
            codes[k] = ("bad-data",)
    return codes


@np.errstate(all="ignore")
def _alarms(found: Solutions, values: Array) -> tuple[Array, Array]:
    """Return which rows fit worse than chance allows, and which better."""
    is_poor = np.zeros(len(found), dtype=bool)
    is_too_good = np.zeros(len(found), dtype=bool)
    agreement = goodness.agreement(found.cost, values, found.fmin)
    if agreement is None:
        for _, misfits in event_misfits(found.cost, values, found.misfit):
            is_poor |= misfits > 0
    elif agreement.mean is not None:
        fitted = len(found.space.free_places)
        excess = goodness.excess(agreement.chi2, agreement.mean - fitted, agreement.variance - 2 * fitted)
        rows = np.flatnonzero(~(abs(excess) < _UNUSUAL) & found.usable)
        if rows.size:
            worse, better = tails(Agreement(*(one[rows] if np.ndim(one) else one for one in agreement)), fitted)
            is_poor[rows] = worse < ALARM
            is_too_good[rows] = better < ALARM
        if is_poor.any():  # the misfit takes a pass over the data
            is_poor &= found.misfit > SUSPICIOUS
    return is_poor, is_too_good
