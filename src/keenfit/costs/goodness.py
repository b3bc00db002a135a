"""These functions say how well a cost fits. ``values`` has a row for each row of the data, and ``fmin`` an entry."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from keenfit.costs.cost import Cost
from keenfit.costs.experiment import Experiment
from keenfit.costs.term import Agreement, Term
from keenfit.engine.ir.graph import Array
from keenfit.solve.space import ParameterSpace

_PLAIN_NUMBERS = (int, float)
DEVIATIONS_IN_A_MEDIAN = 1.4826  # of the absolute values of Gaussian numbers
IMPOSSIBLE = 100.0  # the misfit of a model that cannot give the data


def term_values(cost: Cost, values: Array, fmin: Array) -> list[tuple[Term, Array, Array]]:
    """Return each term with its own parameters and its own value, where the whole cost has ``fmin``."""
    if len(cost.terms) == 1:
        return [(cost.terms[0], values, fmin)]
    rows = np.arange(len(values))
    found = []
    for term, places in cost.having(Term):
        own = values.take(places, axis=1)
        objective = term.objective(ParameterSpace.unlimited(len(places)))
        found.append((term, own, objective.values(own, rows)))
    return found


def has_chi2(cost: Cost) -> bool:
    """Return whether every term has a χ² or a deviance."""
    return all(term.has_chi2 for term in cost.terms)


def agreement(cost: Cost, values: Array, fmin: Array, free: Array | None = None) -> Agreement | None:
    """Return the sum of the terms' agreements, or None if a term has none."""
    if not has_chi2(cost):
        return None
    parts = []
    for (term, own, value), places in zip(term_values(cost, values, fmin), cost.places, strict=True):
        part = term.agreement(own, value, None if free is None else free[places])
        if part is None or len(cost.terms) == 1:
            return part
        parts.append(part.completed())
    whole = Agreement(*map(_sum_if_all_known, zip(*parts, strict=True)))
    return whole._replace(chi2=None) if _has_unknown_units(cost) else whole


def _sum_if_all_known(entries: tuple[Any, ...]) -> Any:
    return None if any(entry is None for entry in entries) else sum(entries)


def _has_unknown_units(cost: Cost) -> bool:
    """Return whether a sum has a term without errors, whose sum of squares cannot be added to the others."""
    return len(cost.terms) > 1 and any(term.likelihood.scatter for term in cost.terms)


def chi2(cost: Cost, values: Array, fmin: Array) -> Array | None:
    """Return the χ² of ``agreement``, without the work of its other entries where that is the minimum itself."""
    kind = cost.likelihood
    if kind.weighted or kind.robust or kind.constants or kind.determinant or _has_unknown_units(cost):
        whole = agreement(cost, values, fmin)
        return None if whole is None else whole.chi2
    return fmin if has_chi2(cost) else None


def impossible(cost: Cost, values: Array) -> Array:
    """Return for each parameter vector whether the cost is no likelihood there, as with a negative density."""
    found = np.zeros(len(values), dtype=bool)
    for term, places in cost.having(Experiment):
        found |= term.impossible(values.take(places, axis=1))
    return found


def misfit(cost: Cost, values: Array, fmin: Array, fitted: int) -> Array:
    """Return a quick measure, in standard deviations, of how much worse than chance each row fits."""
    if len(cost.terms) == 1:
        return term_misfit(cost.terms[0], values, fmin, fitted)
    scores = [term_misfit(term, own, value, 0) for term, own, value in term_values(cost, values, fmin)]
    # The worst of several terms is a little worse by chance.
    worst = np.fmax.reduce(scores) - np.log10(len(scores))
    of_the_whole = _excess_of(agreement(cost, values, fmin), fitted, len(fmin))
    return np.asarray(np.fmax(worst, of_the_whole))


def term_misfit(term: Term, values: Array, fmin: Array, fitted: int) -> Array:
    """Return the misfit of one term: by its own measure if it has one, or else by its χ²."""
    own = term.misfit(values)
    return _excess_of(term.agreement(values, fmin), fitted, len(fmin)) if own is None else own


def _excess_of(found: Agreement | None, fitted: int, rows: int) -> Array:
    if found is None or found.mean is None:
        return np.zeros(rows)
    return excess(found.chi2, found.mean - fitted, found.variance - 2 * fitted)


def one_row_of(score: float) -> Array:
    """Return the misfits of a batch of one. Every fit makes them, and ``np.array`` would take twice as long."""
    scores = np.empty(1)
    scores[0] = score
    return scores


def excess(chi2: Array, mean: Any, variance: Any) -> Array:
    """Return the standard deviations by which a χ²-like number exceeds its mean (Wilson and Hilferty's cube root)."""
    if type(mean) in _PLAIN_NUMBERS and type(variance) in _PLAIN_NUMBERS and mean > 0 and variance > 0:
        # This is the common case, in which Python's own arithmetic is quicker than NumPy's.
        spread = variance / (9 * mean * mean)
        slope = mean ** (-1 / 3) / spread**0.5
        offset = (spread - 1) / spread**0.5
        if chi2.shape == (1,):
            return one_row_of(math.cbrt(chi2.item()) * slope + offset)
        return np.asarray(np.cbrt(chi2) * slope + offset)
    with np.errstate(all="ignore"):
        spread = np.divide(variance, 9 * mean * mean)
        score = (np.cbrt(np.divide(chi2, mean)) - 1 + spread) / np.sqrt(spread)
        return np.where(np.minimum(mean, variance) > 0, score, 0.0)


def pulls(cost: Cost, values: Array) -> Array | None:
    """Return the pulls of all terms, or None if a term has none."""
    found = [term.pulls(values[places]) for term, places in cost.having(Experiment)]
    known = [own for own in found if own is not None]
    return np.concatenate(known) if len(known) == len(cost.terms) else None
