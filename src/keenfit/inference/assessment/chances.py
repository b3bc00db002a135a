"""How likely a fit as bad, or as good, is by chance: for each row."""

from __future__ import annotations

import numpy as np

from keenfit.costs import goodness
from keenfit.costs.cost import Cost
from keenfit.costs.term import Agreement, Family, Term
from keenfit.engine.ir.graph import Array

ALARM = 0.002  # the share of sound fits that each tail of the goodness questions
SUSPICIOUS = 2.0  # of the quick misfit; no row below it is anywhere near an alarm
_UNBINNED_ALARM = 3.5  # standard deviations


@np.errstate(all="ignore")
def tails(agreement: Agreement, fitted: int) -> tuple[Array, Array]:
    """The chances of a worse and of a better agreement; NaN where there are no degrees of freedom."""
    from scipy.special import gammainc, gammaincc

    chi2, count, mean, variance, third = (np.asarray(entry, dtype=np.float64) for entry in agreement.completed())
    # Each fitted parameter takes away one χ² term, but sparse bins may hold less than that.
    taken = np.where(variance == 2 * mean, fitted, np.minimum(fitted, mean * (0.9 + 0.1 * fitted / count)))
    variance = np.fmax(variance - 2 * taken, 0.5 * variance * (1 - taken / mean))
    chi2, mean, third = np.maximum(chi2, 0), mean - taken, third - 8 * taken
    mean = np.where((count > fitted) & (mean > 0) & (variance > 0), mean, np.nan)
    # A shifted gamma distribution with these three cumulants. For Gaussian errors it is the χ² distribution itself.
    scale = np.maximum(third / (2 * variance), variance / mean)
    worse = gammaincc(variance / scale**2, np.maximum((chi2 - (mean - variance / scale)) / scale, 0))
    # Sparse counts do reach below the start of that distribution, so the lower tail is that of one from 0.
    return np.ravel(worse), np.ravel(gammainc(mean * mean / variance, chi2 * mean / variance))


def event_misfits(cost: Cost, values: Array, misfit: Array) -> list[tuple[Term, Array]]:
    """For each set of events, its misfit in the rows where that is alarming, and 0 in the others."""
    found = []
    for term, places in cost.having(Term):
        if term.likelihood.family is Family.EVENTS:
            alone = len(cost.terms) == 1
            own = misfit if alone else goodness.term_misfit(term, values.take(places, axis=1), 0 * misfit, 0)
            found.append((term, np.where((misfit > SUSPICIOUS) & (own > _UNBINNED_ALARM), own, 0)))
    return found
