"""This module gathers all the findings of a fit, and everything else that is shown of it."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import compress

from keenfit.costs.experiment import Experiment
from keenfit.costs.term import Family, Term
from keenfit.engine.ir.graph import Array
from keenfit.errors import CHANGED, Finding
from keenfit.inference.assessment.asymmetry import asymmetry
from keenfit.inference.assessment.fit import Fit
from keenfit.inference.assessment.verdict import failures, remarks
from keenfit.inference.estimate import Interval, Summary
from keenfit.inference.regions.minima import findings_on_other_minima


def findings_of(fit: Fit) -> tuple[Finding, ...]:
    """Return all the findings of a fit, the gravest first."""
    found = failures(fit) + remarks(fit)
    if fit.outdated:
        found.append(Finding("function-changed", f"The residuals and profiles could not be checked. {CHANGED}"))
    elif fit.solution.started:
        found += _of_each_part(fit, partial(_remarks_of, fit))
        codes = {finding.code for finding in found}
        if fit.valid:
            found += [finding for finding in asymmetry(fit) if finding.code not in codes]
            found += findings_on_other_minima(fit, {finding.code for finding in found})
    return (*found, *_of_each_part(fit, lambda term, _: notes_of(term)))


def _of_each_part(fit: Fit, find: Callable[[Term, Array], list[Finding]]) -> list[Finding]:
    """Return what is found in each part, from its term and its places. Of several parts, a finding names its own."""
    parts = fit.cost.data_terms
    found = []
    for number, (term, places) in enumerate(parts):
        found += [finding.in_part(number, term.label) if len(parts) > 1 else finding for finding in find(term, places)]
    return found


def _remarks_of(fit: Fit, term: Term, places: Array) -> list[Finding]:
    """Return what a term says of its own residuals."""
    if not isinstance(term, Experiment):
        return []
    is_fitted = fit.space.free & ~fit.solution.unbounded
    return term.remarks(fit.values[places], is_fitted[places], fit.valid)


def notes_of(term: Term) -> list[Finding]:
    """Return the findings that a term has before any fit, such as that its model could not be compiled."""
    reasons = dict.fromkeys(function.reason for function in term.predictor.model.functions) if term.predictor else {}
    slower = "The model runs in NumPy with numerical derivatives, which is slower, because"
    return [*term.notes, *(Finding("not-compiled", f"{slower} {reason}.") for reason in reasons)]


def _statistic(fit: Fit) -> str:
    """Return what the minimum of this cost is called."""
    kind = fit.cost.likelihood
    terms = fit.cost.terms
    if kind.determinant or (len(terms) > 1 and any(term.likelihood.scatter for term in terms)):
        return Family.EVENTS.value
    if kind.is_squares and (kind.robust or kind.scatter):
        return "loss" if kind.robust else "sum of squares"
    return str(kind.family.value)


def _columns(fit: Fit) -> str:
    """Return the words that say which column each variable is, where their names differ."""
    named = []
    for predictor, _ in fit.cost.predictors:
        for name, axis in zip(predictor.model.variables, predictor.axes, strict=True):
            if axis.label not in ("", name):
                named.append(f"{name} = {axis.label}")
        if predictor.y_axis is not None and predictor.y_axis.label not in ("", "y"):
            named.append(f"y = {predictor.y_axis.label}")
    return ", ".join(dict.fromkeys(named))


def summary_of(fit: Fit, findings: tuple[Finding, ...], fmin: float) -> Summary:
    """Return the summary of a fit with these findings. ``fmin`` is in the units of the user's own function."""
    solution = fit.solution
    states: dict[str, str] = {}
    marks = {
        "at limit": solution.limited | solution.unbounded,
        "undetermined": solution.undetermined,
        "fixed": ~fit.space.free,
    }
    for state, mask in marks.items():
        states |= dict.fromkeys(compress(fit.cost.names, mask), state)
    return Summary(
        fit.cost.title(),
        _columns(fit),
        fit.estimate,
        fit.valid,
        fmin,
        _statistic(fit),
        fit.quality,
        findings,
        states,
        fit.fractions,
        priors=fit.priors,
        skewed_intervals={fit.cost.names[k]: Interval(*ends) for k, ends in fit.skewed_intervals.items()},
    )
