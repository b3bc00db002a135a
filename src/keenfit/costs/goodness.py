"""Terms that can tell how well their model fits. ``values`` has one row for each row of the data, and ``fmin`` one
entry."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from keenfit.costs.cost import Cost
from keenfit.costs.reports import Objects
from keenfit.costs.term import Term
from keenfit.engine.ir.graph import Array
from keenfit.solve.space import ParameterSpace

_PLAIN = (int, float)
DEVIATIONS_IN_A_MEDIAN = 1.4826  # of the absolute values of Gaussian numbers
IMPOSSIBLE = 100.0  # the misfit of a model that cannot give the data


class Agreement(NamedTuple):
    """How a fit's χ² or deviance compares with what chance gives. ``mean`` and ``variance`` are those expected at the
    true parameters, from ``count`` independent measurements; they are None where no p-value has a meaning. ``third`` is
    the third cumulant, if it is not that of a scaled χ²."""

    chi2: Any
    count: Any
    mean: Any = None
    variance: Any = None
    third: Any = None

    def completed(self) -> Agreement:
        if self.mean is None or self.third is not None:
            return self
        return self._replace(third=2 * self.variance**2 / np.maximum(self.mean, 1e-300))


class HasChi2:
    """A term with a χ² or a deviance."""

    @abstractmethod
    def agreement(self, values: Array, fmin: Array, free: Array | None = None) -> Agreement | None:
        """With ``free``, the variance of one row allows for fitting those parameters, where counting them is not
        enough."""

    def pulls(self, values: Array) -> Array | None:
        return None

    def misses(self, values: Array) -> Array | None:
        """Its data minus its model."""
        return None


class HasOwnMisfit:
    """A term that may have no χ² with a known distribution, and judges its fit in another way."""

    @abstractmethod
    def misfit(self, values: Array) -> Array | None:
        """As the function ``misfit``; or None if its χ² will do."""


class HasDistances:
    """A term without a χ², whose fit is tested by statistics that toys calibrate."""

    @abstractmethod
    def distances(self, toys: Term) -> Callable[[Term, Array], list[Array]]:
        """What gives those statistics, for each row of a term like this one. ``toys`` show where its data tends to
        lie."""


def term_values(cost: Cost, values: Array, fmin: Array) -> list[tuple[Term, Array, Array]]:
    """Each term with its own parameters and its own value, where the whole has ``fmin``."""
    if len(cost.terms) == 1:
        return [(cost.terms[0], values, fmin)]
    rows, found = np.arange(len(values)), []
    for term, places in cost.having(Term):
        own = values.take(places, axis=1)
        found.append((term, own, term.objective(ParameterSpace.unlimited(len(places))).values(own, rows)))
    return found


def agreement(cost: Cost, values: Array, fmin: Array, free: Array | None = None) -> Agreement | None:
    if len(terms := cost.having(HasChi2)) < len(cost.terms):
        return None
    parts = [
        term.agreement(own, value, None if free is None else free[places])
        for (term, places), (_, own, value) in zip(terms, term_values(cost, values, fmin), strict=True)
    ]
    if len(parts) == 1 or len(known := [part.completed() for part in parts if part is not None]) < len(parts):
        return parts[0] if len(parts) == 1 else None
    chi2, *moments = (
        None if any(one is None for one in entries) else sum(entries) for entries in zip(*known, strict=True)
    )
    # Sums of squares in different, unknown units do not add.
    return Agreement(None if any(term.likelihood.scatter for term in cost.terms) else chi2, *moments)


def chi2(cost: Cost, values: Array, fmin: Array) -> Array | None:
    """The first entry of ``agreement``, without the work of the others where that is the minimum itself."""
    kind = cost.likelihood
    if (
        kind.weighted
        or kind.robust
        or kind.constants
        or kind.determinant
        or (len(cost.terms) > 1 and any(term.likelihood.scatter for term in cost.terms))
    ):
        return None if (whole := agreement(cost, values, fmin)) is None else whole.chi2
    return fmin if len(cost.having(HasChi2)) == len(cost.terms) else None


def impossible(cost: Cost, values: Array) -> Array:
    """For each of these parameter vectors: whether the cost is no likelihood there, as with a negative density."""
    found = np.zeros(len(values), dtype=bool)
    for term, places in cost.having(Objects):
        found |= term.impossible(values.take(places, axis=1))
    return found


def misfit(cost: Cost, values: Array, fmin: Array, fitted: int) -> Array:
    """A quick measure, in standard deviations, of how much worse than chance each row fits."""
    if len(cost.terms) == 1:
        return term_misfit(cost.terms[0], values, fmin, fitted)
    scores = [term_misfit(*part, 0) for part in term_values(cost, values, fmin)]
    # The worst of several terms is a little worse by chance.
    worst = np.fmax.reduce(scores) - np.log10(len(scores))
    return np.asarray(np.fmax(worst, _excess_of(agreement(cost, values, fmin), fitted, len(fmin))))


def term_misfit(term: Term, values: Array, fmin: Array, fitted: int) -> Array:
    if isinstance(term, HasOwnMisfit) and (own := term.misfit(values)) is not None:
        return own
    return _excess_of(term.agreement(values, fmin) if isinstance(term, HasChi2) else None, fitted, len(fmin))


def _excess_of(found: Agreement | None, fitted: int, rows: int) -> Array:
    if found is None or found.mean is None:
        return np.zeros(rows)
    return excess(found.chi2, found.mean - fitted, found.variance - 2 * fitted)


def excess(chi2: Array, mean: Any, variance: Any) -> Array:
    """Standard deviations by which a χ²-like number exceeds its mean (Wilson and Hilferty's cube root)."""
    if type(mean) in _PLAIN and type(variance) in _PLAIN and mean > 0 and variance > 0:  # the common case
        spread = variance / (9 * mean * mean)
        slope, offset = mean ** (-1 / 3) / spread**0.5, (spread - 1) / spread**0.5
        return (
            np.array([math.cbrt(chi2.item()) * slope + offset])
            if chi2.shape == (1,)
            else np.cbrt(chi2) * slope + offset
        )
    with np.errstate(all="ignore"):
        spread = np.divide(variance, 9 * mean * mean)
        score = (np.cbrt(np.divide(chi2, mean)) - 1 + spread) / np.sqrt(spread)
        return np.where(np.minimum(mean, variance) > 0, score, 0.0)


def pulls(cost: Cost, values: Array) -> Array | None:
    known = [own for term, places in cost.having(HasChi2) if (own := term.pulls(values[places])) is not None]
    return np.concatenate(known) if len(known) == len(cost.terms) else None
