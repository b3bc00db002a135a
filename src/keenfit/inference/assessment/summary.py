"""All the findings of a fit, and everything else that is shown of it."""

from __future__ import annotations

from keenfit.costs.least_squares.diagnostics import diagnose
from keenfit.costs.least_squares.term import LeastSquares
from keenfit.costs.modelled import ModelCost
from keenfit.costs.sums import data_parts
from keenfit.costs.user import UserCost
from keenfit.errors import CHANGED, Finding
from keenfit.inference.assessment.fit import Fit
from keenfit.inference.assessment.verdict import failures, remarks
from keenfit.inference.estimate import Summary
from keenfit.inference.uncertainty.profiles import asymmetry


def findings_of(fit: Fit) -> tuple[Finding, ...]:
    """The gravest first."""
    found, parts = failures(fit) + remarks(fit), data_parts(fit.cost)
    if fit.outdated:
        message = f"The residuals and profiles could not be checked. {CHANGED}"
        return (*found, Finding("function-changed", message), *(note for part, _ in parts for note in part.notes))
    if fit.valid:
        for number, (part, places) in enumerate(parts):
            if isinstance(part, LeastSquares):
                own = diagnose(part.sample(), fit.values[places], (fit.space.free & ~fit.solution.unbounded)[places])
                found += [finding.in_part(number) for finding in own] if len(parts) > 1 else own
        found += asymmetry(fit)
    return tuple(found + (fit.cost.findings(fit.values) if fit.solution.started else list(fit.cost.notes)))


def _statistic(fit: Fit) -> str:
    parts = [part for part, _ in fit.cost.parts]
    if isinstance(fit.cost, UserCost):
        return "minimum"
    if any(part.of_events for part in parts) or (len(parts) > 1 and any(part.scatter for part in parts)):
        return "−2 ln L"
    if fit.cost.is_squares:
        return "loss" if fit.cost.weighted else "sum of squares" if fit.cost.scatter else "χ²"
    return "deviance"


def _columns(fit: Fit) -> str:
    named = []
    for part, _ in fit.cost.parts:
        if isinstance(part, ModelCost):
            named += [
                f"{name} = {axis.label}"
                for name, axis in zip(part.model.variables, part.axes, strict=True)
                if axis.label not in ("", name)
            ]
        if isinstance(part, LeastSquares) and part.measured.label not in ("", "y"):
            named.append(f"y = {part.measured.label}")
    return ", ".join(dict.fromkeys(named))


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
    )
