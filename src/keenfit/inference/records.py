"""What stands behind a result: a fit with its data, or the numbers that were saved."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeVar

from keenfit.costs import goodness
from keenfit.engine.ir.graph import Array
from keenfit.engine.runtime.caches import lazy
from keenfit.errors import CHANGED, FitWarning, InputError, stated, suggest
from keenfit.inference.assessment.fit import Fit
from keenfit.inference.assessment.verdict import failures
from keenfit.inference.estimate import Curve, Quality, Summary
from keenfit.objective.estimate import Estimate
from keenfit.solve.newton.descent import descend

if TYPE_CHECKING:
    from keenfit.inference.uncertainty.profiles import ProfilePoints

T = TypeVar("T")
Part = int | str | None
MOST_PULLS = 100_000  # in a saved result; more would make the file as large as the data


class Saved(NamedTuple):
    """``intervals`` are all that had been computed, whether or not the summary shows them."""

    summary: Summary
    curves: Sequence[Curve | None]
    labels: Sequence[str]
    intervals: Mapping[str, tuple[float, float]]
    pulls: Array | None
    pulls_left_out: bool


class Untrusted(Exception):
    """The minimum is none to build on. ``record`` is the fit to show for it."""

    def __init__(self, message: str, record: Record) -> None:
        self.message, self.record = message, record


class Record:
    """Of a saved result. ``curves`` and ``labels`` have an entry for each part; ``intervals`` grows as they are asked
    for."""

    has_data = False

    def __init__(self, saved: Saved) -> None:
        self._saved, self.intervals = saved, dict(saved.intervals)
        self.estimate: Estimate = saved.summary.estimate
        self.valid, self.fmin = saved.summary.valid, saved.summary.fmin

    @lazy
    def summary(self) -> Summary:
        return self._saved.summary

    @property
    def goodness(self) -> Fit | Quality:
        """Its ``chi2`` and ``ndof``."""
        return self.summary.quality

    @property
    def pvalue(self) -> float | None:
        return self.summary.quality.pvalue

    @property
    def fractions(self) -> Mapping[str, tuple[float, float]]:
        return self.summary.fractions

    @property
    def curves(self) -> Sequence[Curve | None]:
        return self._saved.curves

    @property
    def labels(self) -> Sequence[str]:
        return self._saved.labels

    def pulls(self) -> Array | None:
        if self._saved.pulls_left_out:
            self.fit("pulls")
        return self._saved.pulls

    def saved(self) -> Saved:
        return self._saved._replace(summary=self.summary)

    def fit(self, what: str, *, reads: bool = True, calls: bool = True) -> Fit:
        """For work that ``reads`` its data and ``calls`` its functions."""
        raise InputError(
            f"{what} needs the data, which a saved result does not hold. Fit again, with start=result.values."
        )

    def build_on(self, what: str, job: Callable[[Fit], T]) -> T:
        """Run what needs a minimum, if there is one."""
        return job(self.fit(what))

    def described(self, **changes: Any) -> Self:
        """The same, with another summary."""
        twin = copy.copy(self)
        twin.summary = replace(self.summary, **changes)
        return twin

    def number_of(self, part: Part) -> int:
        count, names = len(self.labels), [label for label in self.labels if label]
        if isinstance(part, str):
            if part not in names:
                raise InputError(f"No part is named {part!r}. {suggest(part, names)}")
            return self.labels.index(part)
        if part is None and count > 1:
            named = f", or by name: {', '.join(names)}" * bool(names)
            raise InputError(f"This fit has {count} parts. Say which with part=, from 0 to {count - 1}{named}.")
        if not count or (part or 0) not in range(count):
            raise InputError(f"There is no part {part or 0} with data; this fit has {count}, numbered from 0.")
        return part or 0

    def curve(self, part: Part) -> Curve:
        if (curve := self.curves[self.number_of(part)]) is None:
            raise InputError(
                "This fit has no model to evaluate. "
                + "A function that could not be traced is not kept in a saved result. " * (not self.has_data)
                + "Templates and workspaces have expected() instead, and minimize has none."
            )
        if self.has_data:
            self.fit("The model", reads=False)
        return curve

    def profile(self, name: str, points: Array | int, sigmas: float) -> ProfilePoints:
        from keenfit.inference.uncertainty import profiles

        scan, better = self.build_on("profile", lambda fit: profiles.profile(fit, name, points, sigmas))
        if better:
            where = stated(self.estimate.names, better.values)
            message = f"The profile met a better minimum, lower by {better.gain:.3g}, at {where}. Fit again from there."
            warnings.warn(message, FitWarning, stacklevel=4)
        return scan

    def intervals_of(self, names: Sequence[str], cl: float | None) -> dict[str, tuple[float, float]]:
        from keenfit.inference.uncertainty import profiles

        known, all_names = self.intervals if cl is None else {}, self.estimate.names

        def compute(fit: Fit) -> None:
            free, reach = [k for k in missing if fit.space.free[k]], profiles.deviations(fit, cl)
            found = dict(zip(free, profiles.intervals(fit, free, reach) if free else [], strict=True))
            known.update({all_names[k]: found.get(k, (float(fit.values[k]),) * 2) for k in missing})

        if missing := [k for k in map(self.estimate.index, names) if all_names[k] not in known]:
            self.build_on("interval", compute)
        return {name: known[name] for name in names}


class FitRecord(Record):
    """``errordef`` is the rise of the user's own function that is 1 in χ²."""

    has_data = True

    def __init__(self, fit: Fit, errordef: float = 1.0) -> None:
        self._fit, self._errordef, self.intervals = fit, errordef, {}
        self.estimate, self.valid, self.fmin = fit.estimate, fit.valid, fit.fmin * errordef

    @lazy
    def summary(self) -> Summary:
        from keenfit.inference.assessment.summary import findings_of, summary_of

        fit = self.fit("findings", calls=False)
        findings = findings_of(fit)
        for finding in findings if fit.solution.rival is None else ():
            if finding.code == "better-minimum":  # a profile has met it only now
                warnings.warn(finding.message, FitWarning, stacklevel=4)
        return summary_of(fit, findings, self.fmin)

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

    def pulls(self) -> Array | None:
        return None if self._fit.solution.bad_data else goodness.pulls(self.fit("pulls").cost, self._fit.values)

    def saved(self) -> Saved:
        left_out = self._fit.cost.extent.size > MOST_PULLS or self._fit.outdated
        return Saved(
            self.summary, self.curves, self.labels, self.intervals, None if left_out else self.pulls(), left_out
        )

    def fit(self, what: str, *, reads: bool = True, calls: bool = True) -> Fit:
        if reads:
            self._fit.cost.verify()
        if calls and self._fit.outdated:
            raise InputError(f"{what} cannot be computed. {CHANGED}")
        return self._fit

    def build_on(self, what: str, job: Callable[[Fit], T]) -> T:
        from keenfit.inference.uncertainty import profiles

        fit = self.fit(what)
        if not (fit.solution.converged and fit.has_errors):
            raise Untrusted(f"{what} needs a fit that has converged. {failures(fit)[0].message}", self)
        try:
            return job(fit)
        except profiles.BetterMinimum as better:
            improved = FitRecord(Fit.of(descend(fit.cost, fit.space, better.values), fit.values), self._errordef)
            message = (
                f"{what} met a better minimum, lower by {self.fmin - improved.fmin:.3g}, at"
                f" {stated(fit.cost.names, improved.estimate.values)}. This error's .result is that fit: use it."
            )
            raise Untrusted(message, improved) from None
