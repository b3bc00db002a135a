"""All the findings of a fit, and everything else that is shown of it."""

from __future__ import annotations

import math

from keenfit.costs.experiment import Experiment
from keenfit.costs.term import Family, Term
from keenfit.errors import CHANGED, Finding
from keenfit.inference.assessment.asymmetry import asymmetry
from keenfit.inference.assessment.fit import Fit
from keenfit.inference.assessment.verdict import failures, remarks
from keenfit.inference.estimate import Intervals, Summary
from keenfit.inference.uncertainty.held import BetterMinimum
from keenfit.inference.uncertainty.intervals import intervals


def findings_of(fit: Fit) -> tuple[Finding, ...]:
    """The gravest first."""
    found, parts, outdated = failures(fit) + remarks(fit), fit.cost.data_terms, fit.outdated
    if outdated:
        found.append(Finding("function-changed", f"The residuals and profiles could not be checked. {CHANGED}"))
    free, notes = fit.space.free & ~fit.solution.unbounded, list[Finding]()
    for number, (term, places) in enumerate(parts):
        looked_at = fit.solution.started and not outdated
        own = (
            term.remarks(fit.values[places], free[places], fit.valid)
            if looked_at and isinstance(term, Experiment)
            else []
        )
        for kept, new in ((found, own), (notes, notes_of(term))):
            kept += [finding.in_part(number, term.label) if len(parts) > 1 else finding for finding in new]
    profiled, codes = asymmetry(fit) if fit.valid and not outdated else [], {finding.code for finding in found}
    return (*found, *(finding for finding in profiled if finding.code not in codes), *notes)


def notes_of(term: Term) -> list[Finding]:
    reasons = dict.fromkeys(function.reason for function in term.predictor.model.functions) if term.predictor else {}
    slower = "The model runs in NumPy with numerical derivatives, which is slower, because"
    return [*term.notes, *(Finding("not-compiled", f"{slower} {reason}.") for reason in reasons)]


def _statistic(fit: Fit) -> str:
    kind, terms = fit.cost.likelihood, fit.cost.terms
    if kind.determinant or (len(terms) > 1 and any(term.likelihood.scatter for term in terms)):
        return Family.EVENTS.value
    if kind.is_squares and (kind.robust or kind.scatter):
        return "loss" if kind.robust else "sum of squares"
    return str(kind.family.value)


def _columns(fit: Fit) -> str:
    named = []
    for predictor, _ in fit.cost.predictors:
        named += [
            f"{name} = {axis.label}"
            for name, axis in zip(predictor.model.variables, predictor.axes, strict=True)
            if axis.label not in ("", name)
        ]
        if predictor.y_axis is not None and predictor.y_axis.label not in ("", "y"):
            named.append(f"y = {predictor.y_axis.label}")
    return ", ".join(dict.fromkeys(named))


def _skewed_intervals(fit: Fit) -> Intervals:
    """Return the intervals of the parameters whose error misleads, as ``interval()`` gives them."""
    found = dict(fit.skewed_intervals)
    # Errors that come from the scatter were checked at one error, and Student's t reaches further.
    wider = [place for place in found if fit.dofs[place] < math.inf]
    try:
        found.update(zip(wider, intervals(fit, wider, 1.0) if wider else [], strict=True))
    except BetterMinimum:
        return {}
    return {fit.cost.names[place]: ends for place, ends in found.items()}


def summary_of(fit: Fit, findings: tuple[Finding, ...], fmin: float) -> Summary:
    solution, states = fit.solution, dict[str, str]()
    marks = {
        "at limit": solution.limited | solution.unbounded,
        "undetermined": solution.undetermined,
        "fixed": ~fit.space.free,
    }
    for state, mask in marks.items():
        states |= {name: state for name, flag in zip(fit.cost.names, mask, strict=True) if flag}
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
        skewed_intervals=_skewed_intervals(fit),
    )
