"""What stands behind a result: a fit with its data, or the numbers that were saved."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeVar

import numpy as np

from keenfit.costs import goodness
from keenfit.costs.experiment import Experiment, Stacked
from keenfit.costs.term import Term
from keenfit.data.blind_numbers import marked
from keenfit.engine.ir.graph import Array
from keenfit.engine.runtime.caches import lazy
from keenfit.errors import CHANGED, Finding, FitWarning, InputError, stated, suggest
from keenfit.inference.assessment.fit import Fit
from keenfit.inference.assessment.verdict import failures, warnings_of
from keenfit.inference.estimate import Curve, Quality, Summary
from keenfit.minima.descent import descend
from keenfit.solve.estimate import Estimate

if TYPE_CHECKING:
    from keenfit.inference.uncertainty.profiles import ProfilePoints

T = TypeVar("T")
Part = int | str | None
_MOST_PLOTTED = 30  # parts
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
    blinding: Any = None

    def __init__(self, saved: Saved) -> None:
        self._saved, self.intervals = saved, dict(saved.intervals)
        self.estimate: Estimate = saved.summary.estimate
        self.valid, self.fmin = saved.summary.valid, saved.summary.fmin

    @lazy
    def summary(self) -> Summary:
        return self._saved.summary

    @property
    def true_estimate(self) -> Estimate:
        """The one to evaluate the model with, which is not the one to show if it is blind."""
        return self.estimate

    @property
    def blind_names(self) -> Collection[str]:
        return () if self.has_data else self._saved_as_blind

    @lazy
    def _saved_as_blind(self) -> Collection[str]:
        return dict.fromkeys(name for name, state in self.summary.states.items() if state == "blind")

    def offset(self, name: str) -> float:
        """What is added to the parameter wherever it is shown."""
        return 0.0

    def shown(self, name: str, values: Any) -> Any:
        """Return shifted values of a parameter as users get them, which is with a mark if it is blind."""
        return marked(values) if name in self.blind_names else values

    def screened(self, what: str, numbers: Any) -> None:
        """Refuse numbers that were computed from the model, if the true value of a blind parameter is among them."""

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
        if self._saved.pulls_left_out and self.blind_names:
            raise InputError("A blind result is saved without its pulls. Fit again.")
        if self._saved.pulls_left_out:
            self.fit("pulls")
        return self._saved.pulls

    def residuals(self) -> Array | None:
        self.fit("residuals")
        parts, values = (self.part(number) for number in range(len(self.labels))), self.true_estimate.values
        found = [term.misses(values[places]) if isinstance(term, Experiment) else None for term, places in parts]
        known = [own for own in found if own is not None]
        return np.concatenate(known) if known and len(known) == len(found) else None

    def saved(self) -> Saved:
        return self._saved._replace(summary=self.summary)

    def fit(self, what: str, *, reads: bool = True, calls: bool = True) -> Fit:
        """For work that ``reads`` its data and ``calls`` its functions."""
        raise InputError(
            f"{what} needs the data, which a saved result does not hold. Fit again, with start=result.values."
        )

    def build_on(self, what: str, job: Callable[[Fit], T], names: Sequence[str] = ()) -> T:
        """Run what needs a minimum, if there is one. ``names`` are the parameters that the job asks about."""
        return job(self.fit(what))

    @property
    def main_names(self) -> Sequence[str]:
        """All the parameters, or the shared ones of a global fit."""
        blocks = self.estimate.blocks
        return self.estimate.names if blocks is None else [self.estimate.names[k] for k in (blocks < 0).nonzero()[0]]

    def warnings(self) -> list[Finding]:
        """The findings that must not go unseen when a fit ends."""
        return []

    def batches_of(self, names: Sequence[str]) -> Iterator[Sequence[str]]:
        """Those whose profiles can be followed together."""
        yield names

    def part(self, number: int) -> tuple[Term, Array]:
        return self.fit("A part").cost.data_terms[number]

    def chosen_part(self, part: Part) -> tuple[Term, Array, int]:
        """A term, its places and its number. A name may also be that of a region within one."""
        if (
            isinstance(part, str)
            and part not in self.labels
            and (whole := [pair for pair in self.fit("A region").cost.having(Stacked) if pair[0].region_names()])
        ):
            for term, places in whole:
                if part in term.region_names():
                    return term.in_region(part), places, 0
            choices = [*filter(None, self.labels), *(name for term, _ in whole for name in term.region_names())]
            raise InputError(f"No part or region is named {part!r}. {suggest(part, choices)}")
        return *self.part(number := self.number_of(part)), number

    def plotted(self) -> Sequence[int]:
        """The parts that a plot shows by default."""
        count = len(self.labels)
        return range(count) if count <= _MOST_PLOTTED else sorted({k * (count - 1) // 11 for k in range(12)})

    def title_of(self, number: int) -> str:
        return self.labels[number] or f"Part {number}" * (len(self.labels) > 1)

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
                + "A saved result keeps no function that could not be traced, no model normalised on simulation,"
                " and none with a blind parameter. "
                * (not self.has_data)
                + "Templates and workspaces have expected() instead, and minimize has none."
            )
        if self.has_data:
            self.fit("The model", reads=False)
            # A changed setting may show only away from the data, where the fit cannot tell.
            for function in curve.prediction.model.functions:
                if function.surroundings and function.surroundings.first_change():
                    raise InputError(f"The model cannot be computed. {CHANGED}")
        return curve

    def profile(self, name: str, points: Array | int, sigmas: float) -> ProfilePoints:
        from keenfit.inference.uncertainty import profiles

        scan, better = self.build_on("profile", lambda fit: profiles.profile(fit, name, points, sigmas), [name])
        if better:
            where = stated(scan.names, better.values)
            message = f"The profile met a better minimum, lower by {better.gain:.3g}, at {where}. Fit again from there."
            warnings.warn(message, FitWarning, stacklevel=4)
        return scan

    def intervals_of(self, names: Sequence[str], cl: float | None) -> dict[str, tuple[float, float]]:
        from keenfit.inference.uncertainty import profiles

        known = self.intervals if cl is None else {}

        def compute(some: Sequence[str], fit: Fit) -> None:
            missing = [*map(fit.estimate.index, some)]
            free, reach = [k for k in missing if fit.space.free[k]], profiles.deviations(fit, cl)
            found = dict(zip(free, profiles.intervals(fit, free, reach) if free else [], strict=True))
            known.update({fit.cost.names[k]: found.get(k, (float(fit.values[k]),) * 2) for k in missing})

        if wanted := [self.estimate.names[self.estimate.index(name)] for name in names if name not in known]:
            for some in self.batches_of(wanted):
                self.build_on("interval", partial(compute, some), some)
        return {name: known[name] for name in names}


class FitRecord(Record):
    """``errordef`` is the rise of the user's own function that is 1 in χ²."""

    has_data = True

    def __init__(self, fit: Fit, errordef: float = 1.0) -> None:
        self._fit, self._errordef, self.intervals = fit, errordef, {}
        self.estimate, self.valid, self.fmin = fit.estimate, fit.valid, fit.fmin * errordef

    @lazy
    def summary(self) -> Summary:
        return self._summary_of_fit()

    def warnings(self) -> list[Finding]:
        return warnings_of(self._fit)

    def _summary_of_fit(self) -> Summary:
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

    def part(self, number: int) -> tuple[Term, Array]:
        return self._fit.cost.data_terms[number]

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

    def _fit_with(self, names: Sequence[str]) -> Fit:
        return self._fit

    def _refitted(self, values: Array) -> FitRecord:
        fit = self._fit
        return FitRecord(Fit.of(descend(fit.cost, fit.space, values), fit.values), self._errordef)

    def build_on(self, what: str, job: Callable[[Fit], T], names: Sequence[str] = ()) -> T:
        from keenfit.inference.uncertainty import profiles

        fit = self.fit(what)
        if not (fit.solution.converged and fit.has_errors):
            raise Untrusted(f"{what} needs a fit that has converged. {failures(fit)[0].message}", self)
        try:
            return job(self._fit_with(names))
        except profiles.BetterMinimum as better:
            improved = self._refitted(better.values)
            message = (
                f"{what} met a better minimum, lower by {self.fmin - improved.fmin:.3g}, at"
                f" {stated(fit.cost.names, improved._fit.values)}. This error's .result is that fit: use it."
            )
            raise Untrusted(message, improved) from None
