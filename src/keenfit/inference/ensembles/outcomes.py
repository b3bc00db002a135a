"""What is kept of each fit of a batch: its numbers and findings, and enough to be that fit again."""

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
_UNUSUAL = 1.5  # standard deviations of χ² either way; nearer to its mean, neither tail is at an alarm


class Outcomes(NamedTuple):
    """One entry for each fit, NaN where it failed. ``codes`` has a tuple: those of its findings that need no further
    pass over its data. With many parameters no ``covariance`` is kept."""

    values: Array
    errors: Array
    covariance: Array
    chi2: Array
    fmin: Array
    valid: Array
    codes: Array


class States(NamedTuple):
    """The solver's own arrays. ``examined`` has a ``Solution`` or None."""

    theta: Array
    fmin: Array
    unit: Array
    root: Array
    examined: Array

    def solution(self, k: int, batch: Cost, row: int, space: ParameterSpace) -> Solution:
        """Fit k, whose data is this row of the batch."""
        if isinstance(own := self.examined[k], Solution):
            return own
        if not self.root[k].size and np.isfinite(self.theta[k]).all():
            return descend(batch.rows(row), space, space.to_user(self.theta[k]))
        return Solution.of_row(batch, row, space, self.theta[k], self.fmin.item(k), self.unit.item(k), self.root[k])


def numbers_kept(parameters: int) -> int:
    """Return how many numbers ``record`` keeps of one fit: three vectors, two matrices, and a few single ones."""
    matrix = 0 if parameters > _MOST_WITH_MATRICES else parameters**2
    return 3 * parameters + 2 * matrix + 7


def record(found: Solutions, given: Array, resampled: bool = False) -> tuple[Array, ...]:
    """The arrays of ``Outcomes``, and then those of ``States``."""
    assessment = assess(found, given, resampled)
    values, valid = assessment.values, assessment.valid
    with np.errstate(all="ignore"):
        roots = found.space.transform.roots_to_user(assessment.roots, values)
        errors, chi2 = np.sqrt(np.einsum("rij,rij->ri", roots, roots)), goodness.chi2(found.cost, values, found.fmin)
        errors[unknown := np.nonzero(unknown_errors(found, assessment))] = np.inf
        is_large = values.shape[1] > _MOST_WITH_MATRICES
        covariance = np.empty((len(found), 0, 0)) if is_large else roots @ roots.swapaxes(1, 2)
        if not is_large:
            covariance[(*unknown, unknown[1])] = np.inf
    chi2 = np.full(len(found), np.nan) if chi2 is None else np.maximum(chi2, 0)
    numbers, examined = (values.copy(), errors, covariance, chi2, found.fmin.copy()), np.full(len(found), None)
    for array in numbers:
        array[~valid] = np.nan
    for k, one in () if is_large else found.examined.items():
        examined[k] = one
    codes = _codes(found, assessment, given, resampled)
    return *numbers, valid, codes, found.theta, found.fmin, found.unit, covariance if is_large else found.root, examined


def _codes(found: Solutions, assessment: Assessment, given: Array, resampled: bool) -> Array:
    """The verdict's own tests pick out the rows that have a finding. Where they are not enough, it is asked."""
    codes, clear = np.empty(len(found), dtype=object), assessment.valid.copy()
    clear[list(found.examined)] = False
    codes.fill(("errors-from-scatter",) * any(term.likelihood.scatter for term in found.cost.terms))
    marks = {"at-limit": found.limited} | ({} if resampled else _alarms(found, assessment.values))
    for code, marked in marks.items():
        for k in np.flatnonzero(marked & clear).tolist():
            codes[k] += (code,)
    for k in np.flatnonzero(~clear).tolist():
        if not found.usable[k]:
            codes[k] = ("bad-data",)
        else:
            fit = Fit.of(found[k], given[k] if given.ndim == 2 else given, True)
            codes[k] = tuple(dict.fromkeys(finding.code for finding in failures(fit) + remarks(fit)))
    return codes


@np.errstate(all="ignore")
def _alarms(found: Solutions, values: Array) -> dict[str, Array]:
    cost, fitted = found.cost, len(found.space.free_places)
    poor, good = np.zeros((2, len(found)), dtype=bool)
    if (whole := goodness.agreement(cost, values, found.fmin)) is None:
        for _, own in event_misfits(cost, values, found.misfit):
            poor |= own > 0
    elif whole.mean is not None:
        usual = abs(goodness.excess(whole.chi2, whole.mean - fitted, whole.variance - 2 * fitted)) < _UNUSUAL
        if (rows := np.flatnonzero(~usual & found.usable)).size:
            some = Agreement(*(one[rows] if np.ndim(one) else one for one in whole))
            poor[rows], good[rows] = (chance < ALARM for chance in tails(some, fitted))
            poor &= poor.any() and found.misfit > SUSPICIOUS
    return {"poor-fit": poor, "too-good": good}
