"""The record of a fit that was made in this process has its data, so that more can be built on it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from keenfit import inference
from keenfit.costs import goodness
from keenfit.costs.term import Term
from keenfit.engine.ir.graph import Array
from keenfit.engine.runtime.caches import lazy
from keenfit.errors import CHANGED, Finding, InputError, stated, warn
from keenfit.inference.assessment.fit import Fit
from keenfit.inference.assessment.verdict import failures, warnings_of
from keenfit.inference.estimate import Curve, Summary
from keenfit.inference.records.record import Record, Saved, T, Untrusted
from keenfit.minima.descent import descend

# A saved result holds up to this many pulls. More would make the file as large as the data.
MOST_PULLS = 100_000


class FitRecord(Record):
    """This record has the fit itself. ``errordef`` is the rise of the user's own function that is 1 in χ²."""

    has_data = True

    def __init__(self, fit: Fit, errordef: float = 1.0) -> None:
        self._fit = fit
        self._errordef = errordef
        self.estimate = fit.estimate
        self.valid = fit.valid
        self.fmin = fit.fmin * errordef
        self.intervals = {}

    @lazy
    def summary(self) -> Summary:
        return self._summary_of_fit()

    def _summary_of_fit(self) -> Summary:
        """Return the summary, and warn of a better minimum that a profile has met only now."""
        fit = self.fit("findings", calls=False)
        findings = inference.findings_of(fit)
        for finding in findings:
            if finding.code == "better-minimum" and fit.solution.rival is None:
                warn(finding.message)
        return inference.summary_of(fit, findings, self.fmin)

    def warnings(self) -> list[Finding]:
        return warnings_of(self._fit)

    @property
    def goodness(self) -> Fit:
        return self._fit

    @property
    def pvalue(self) -> float | None:
        return self._fit.quality.pvalue

    @property
    def fractions(self) -> Mapping[str, tuple[float, float]]:
        return self._fit.fractions

    @property
    def curves(self) -> Sequence[Curve | None]:
        return self._fit.curves

    @property
    def labels(self) -> Sequence[str]:
        return [term.label for term, _ in self._fit.cost.data_terms]

    def part(self, number: int) -> tuple[Term, Array]:
        return self._fit.cost.data_terms[number]

    def pulls(self) -> Array | None:
        if self._fit.solution.bad_data:
            return None
        return goodness.pulls(self.fit("pulls").cost, self._fit.values)

    def saved(self) -> Saved:
        pulls_left_out = self._fit.cost.extent.size > MOST_PULLS or self._fit.outdated
        pulls = None if pulls_left_out else self.pulls()
        return Saved(self.summary, self.curves, self.labels, self.intervals, pulls, pulls_left_out)

    def fit(self, what: str, *, reads: bool = True, calls: bool = True) -> Fit:
        if reads:
            self._fit.cost.verify()
        if calls and self._fit.outdated:
            raise InputError(f"{what} cannot be computed. {CHANGED}")
        return self._fit

    def build_on(self, what: str, job: Callable[[Fit], T], names: Sequence[str] = ()) -> T:
        fit = self.fit(what)
        if not (fit.solution.converged and fit.has_errors):
            raise Untrusted(f"{what} needs a fit that has converged. {failures(fit)[0].message}", self)
        try:
            return job(self._fit_with(names))
        except inference.BetterMinimum as better:
            improved = self._refitted(better.values)
            message = (
                f"{what} met a better minimum, lower by {self.fmin - improved.fmin:.3g}, at"
                f" {stated(fit.cost.names, improved._fit.values)}. This error's .result is that fit: use it."
            )
            raise Untrusted(message, improved) from None

    def _fit_with(self, names: Sequence[str]) -> Fit:
        """Return a fit among whose parameters these are. Only a global fit has others."""
        return self._fit

    def _refitted(self, values: Array) -> FitRecord:
        """Return the record of the same fit, begun at these values."""
        fit = self._fit
        solution = descend(fit.cost, fit.space, values)
        return FitRecord(Fit.of(solution, fit.values), self._errordef)
