"""This module says for each row how likely a fit as bad, or as good, is by chance."""

from __future__ import annotations

import math

import numpy as np

from keenfit.costs import goodness
from keenfit.costs.cost import Cost
from keenfit.costs.term import Agreement, Family, Term
from keenfit.engine.ir.graph import Array

ALARM = 0.002  # the share of sound fits that each tail of the goodness questions
SUSPICIOUS = 2.0  # of the quick misfit; no row below it is anywhere near an alarm
_UNBINNED_ALARM = 3.5  # standard deviations; a histogram of events is a rougher test than χ², so this is beyond ALARM
_THIRD_CUMULANT = 8  # of χ² with one degree of freedom, whose mean is 1 and whose variance is 2
_ALWAYS_LEFT = 0.1  # of the mean χ² of sparse bins: a fit takes this share only as far as it has a parameter for each


def tails(agreement: Agreement, fitted: int) -> tuple[Array, Array]:
    """Return the chances of a worse and of a better agreement; or NaN where there are no degrees of freedom."""
    from scipy.special import gammainc, gammaincc

    chi2, count, mean, variance, third = agreement
    is_chi2 = third is None and isinstance(variance, int | float) and mean is count and variance == 2 * count
    if not is_chi2:
        return _tails_by_cumulants(agreement, fitted)
    # This is the common case, and the cumulants would take longer than many a fit.
    half_dof = (count - fitted) / 2 if count > fitted else math.nan
    halves = np.maximum(chi2, 0).reshape(-1) / 2
    return gammaincc(half_dof, halves), gammainc(half_dof, halves)


@np.errstate(all="ignore")
def _tails_by_cumulants(agreement: Agreement, fitted: int) -> tuple[Array, Array]:
    """Return the same chances for any sum of independent terms, such as the deviance of sparse counts."""
    from scipy.special import gammainc, gammaincc

    chi2, count, mean, variance, third = (np.asarray(entry, dtype=np.float64) for entry in agreement.completed())
    chi2 = np.maximum(chi2, 0)
    # Each fitted parameter takes away one χ² term, but sparse bins may hold less than that.
    most_taken = mean * (1 - _ALWAYS_LEFT + _ALWAYS_LEFT * fitted / count)
    taken = np.where(variance == 2 * mean, fitted, np.minimum(fitted, most_taken))
    variance = np.fmax(variance - 2 * taken, 0.5 * variance * (1 - taken / mean))
    third = third - _THIRD_CUMULANT * taken
    mean = mean - taken
    mean = np.where((count > fitted) & (mean > 0) & (variance > 0), mean, np.nan)
    # A shifted gamma distribution has these three cumulants. For Gaussian errors it is the χ² distribution itself.
    scale = np.maximum(third / (2 * variance), variance / mean)
    start = mean - variance / scale
    worse = gammaincc(variance / scale**2, np.maximum((chi2 - start) / scale, 0))
    # Sparse counts do reach below the start of that distribution, so the lower tail is that of one from 0.
    better = gammainc(mean * mean / variance, chi2 * mean / variance)
    return np.ravel(worse), np.ravel(better)


def event_misfits(cost: Cost, values: Array, misfit: Array) -> list[tuple[Term, Array]]:
    """Return each term of events with its own misfit in the rows where that is alarming, and 0 in the others."""
    found = []
    is_alone = len(cost.terms) == 1
    for term, places in cost.having(Term):
        if term.likelihood.family is Family.EVENTS:
            own = misfit if is_alone else goodness.term_misfit(term, values.take(places, axis=1), 0 * misfit, 0)
            found.append((term, np.where((misfit > SUSPICIOUS) & (own > _UNBINNED_ALARM), own, 0)))
    return found
