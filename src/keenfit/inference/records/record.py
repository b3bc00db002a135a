"""This module says what every record supplies, and what follows from that."""

from __future__ import annotations

import copy
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeVar

import numpy as np

from keenfit import inference
from keenfit.costs.experiment import Experiment, Stacked
from keenfit.costs.term import Term
from keenfit.engine.ir.graph import Array
from keenfit.engine.runtime.caches import lazy
from keenfit.errors import CHANGED, Finding, InputError, stated, suggest, warn
from keenfit.inference.assessment.fit import Fit
from keenfit.inference.estimate import Curve, Interval, Intervals, Quality, Summary
from keenfit.solve.estimate import Estimate

if TYPE_CHECKING:
    from keenfit.inference.uncertainty.profiles import ProfilePoints

T = TypeVar("T")
Part = int | str | None  # as a user chooses one: by its number or its name, or not at all

# A plot shows every part up to this many. Of more it shows a sample, or its panels would be too small to read.
_MOST_PLOTTED = 30
_SAMPLE_PLOTTED = 12


class Saved(NamedTuple):
    """These are the contents of a saved result. ``intervals`` are all that had been computed, shown or not."""

    summary: Summary
    curves: Sequence[Curve | None]
    labels: Sequence[str]
    intervals: Intervals
    pulls: Array | None
    pulls_left_out: bool


class ChosenPart(NamedTuple):
    """This is a part of a fit: its term, the places of its parameters among all, and its number."""

    term: Term
    places: Array
    number: int


class Untrusted(Exception):
    """This is raised for a minimum that nothing can be built on. ``record`` is the fit to show for it."""

    def __init__(self, message: str, record: Record) -> None:
        super().__init__(message)
        self.record = record


class Record:
    """A record has the numbers of one fit, and gives the fit itself to work that needs the data.

    ``intervals`` grows as the one-sigma intervals are asked for. ``blind_names`` is empty but in a saved blind result,
    whose values are shifted: a record with data always has the true ones.
    """

    has_data: bool
    estimate: Estimate
    valid: bool
    fmin: float
    intervals: dict[str, Interval]
    blind_names: Collection[str] = ()

    # What each kind of record supplies.

    @lazy
    def summary(self) -> Summary:
        """All that is shown of the fit."""
        raise NotImplementedError

    @property
    def goodness(self) -> Fit | Quality:
        """An object with the fit's ``chi2`` and ``ndof``."""
        raise NotImplementedError

    @property
    def pvalue(self) -> float | None:
        """The chance of a worse fit, if the model is right."""
        raise NotImplementedError

    @property
    def fractions(self) -> Mapping[str, tuple[float, float]]:
        """The value and the error of each yield's share of the total."""
        raise NotImplementedError

    @property
    def curves(self) -> Sequence[Curve | None]:
        """The model of each part, if it has one."""
        raise NotImplementedError

    @property
    def labels(self) -> Sequence[str]:
        """The name of each part, which may be empty."""
        raise NotImplementedError

    def pulls(self) -> Array | None:
        """Return data minus model in standard deviations, or None if the data has no points or bins."""
        raise NotImplementedError

    def saved(self) -> Saved:
        """Return what a file keeps of this record."""
        raise NotImplementedError

    def fit(self, what: str, *, reads: bool = True, calls: bool = True) -> Fit:
        """Return the fit for the work ``what``, or refuse if the data that it ``reads`` or the functions that it
        ``calls`` are gone or have changed."""
        raise NotImplementedError

    # What follows from that.

    def described(self, **changes: Any) -> Self:
        """Return the same record, with these changes to its summary."""
        twin = copy.copy(self)
        twin.summary = replace(self.summary, **changes)
        return twin

    @property
    def main_names(self) -> Sequence[str]:
        """All the parameters, or the shared ones of a global fit."""
        names = self.estimate.names
        if self.estimate.blocks is None:
            return names
        return [names[place] for place in np.flatnonzero(self.estimate.blocks < 0)]

    def warnings(self) -> list[Finding]:
        """Return the findings that must not go unseen when a fit ends."""
        return []

    def part(self, number: int) -> tuple[Term, Array]:
        """Return the term of a part, and the places of its parameters."""
        return self.fit("A part").cost.data_terms[number]

    def chosen_part(self, part: Part) -> ChosenPart:
        """Return the part that a user has chosen. A name may also be that of a region within a part."""
        if isinstance(part, str) and part not in self.labels:
            region = self._region(part)
            if region is not None:
                return region
        number = self.number_of(part)
        return ChosenPart(*self.part(number), number)

    def _region(self, name: str) -> ChosenPart | None:
        """Return the region with this name, or None if the fit has no regions at all."""
        stacked = self.fit("A region").cost.having(Stacked)
        with_regions = [(term, places) for term, places in stacked if term.region_names()]
        if not with_regions:
            return None
        choices = [label for label in self.labels if label]
        for term, places in with_regions:
            if name in term.region_names():
                return ChosenPart(term.in_region(name), places, 0)
            choices += term.region_names()
        raise InputError(f"No part or region is named {name!r}. {suggest(name, choices)}")

    def number_of(self, part: Part) -> int:
        """Return the number of the part that a user has chosen."""
        count = len(self.labels)
        names = [label for label in self.labels if label]
        if isinstance(part, str):
            if part not in names:
                raise InputError(f"No part is named {part!r}. {suggest(part, names)}")
            return self.labels.index(part)
        if part is None and count > 1:
            by_name = f", or by name: {', '.join(names)}" if names else ""
            raise InputError(f"This fit has {count} parts. Say which with part=, from 0 to {count - 1}{by_name}.")
        number = part or 0
        if number not in range(count):
            raise InputError(f"There is no part {number} with data; this fit has {count}, numbered from 0.")
        return number

    def plotted(self) -> Sequence[int]:
        """Return the parts that a plot shows by default."""
        count = len(self.labels)
        if count <= _MOST_PLOTTED:
            return range(count)
        return [step * (count - 1) // (_SAMPLE_PLOTTED - 1) for step in range(_SAMPLE_PLOTTED)]

    def title_of(self, number: int) -> str:
        """Return the title of a part's panel."""
        unnamed = f"Part {number}" if len(self.labels) > 1 else ""
        return self.labels[number] or unnamed

    def curve(self, part: Part) -> Curve:
        """Return the model of a part, or refuse if it cannot be evaluated."""
        curve = self.curves[self.number_of(part)]
        if curve is None:
            raise InputError(self._why_no_model())
        if self.has_data:
            self.fit("The model", reads=False)
            # A changed setting may show only away from the data, where the fit cannot tell.
            for function in curve.prediction.model.functions:
                if function.surroundings and function.surroundings.first_change():
                    raise InputError(f"The model cannot be computed. {CHANGED}")
        return curve

    def _why_no_model(self) -> str:
        sentences = ["This fit has no model to evaluate."]
        if not self.has_data:
            sentences.append(
                "A saved result keeps no function that could not be traced, no model normalised on simulation,"
                " and none with a blind parameter."
            )
        sentences.append("Templates and workspaces have expected() instead, and minimize has none.")
        return " ".join(sentences)

    def residuals(self) -> Array | None:
        """Return data minus model for all the parts, or None if one of them has no points or bins."""
        self.fit("residuals")
        found = []
        for number in range(len(self.labels)):
            term, places = self.part(number)
            misses = term.misses(self.estimate.values[places]) if isinstance(term, Experiment) else None
            if misses is None:
                return None
            found.append(misses)
        return np.concatenate(found) if found else None

    def build_on(self, what: str, job: Callable[[Fit], T], names: Sequence[str] = ()) -> T:
        """Run a job that needs a minimum, if there is one. ``names`` are the parameters that the job asks about."""
        return job(self.fit(what))

    def profile(self, name: str, points: Array | int, sigmas: float) -> ProfilePoints:
        """Return the profile of a parameter, and warn if it meets a better minimum."""
        found, better = self.build_on("profile", lambda fit: inference.profile(fit, name, points, sigmas), [name])
        if better:
            where = stated(found.names, better.values)
            warn(f"The profile met a better minimum, lower by {better.gain:.3g}, at {where}. Fit again from there.")
        return found

    def batches_of(self, names: Sequence[str]) -> Iterator[Sequence[str]]:
        """Yield these parameters in groups whose profiles can be followed together."""
        yield names

    def intervals_of(self, names: Sequence[str], cl: float | None) -> Intervals:
        """Return the profile intervals of these parameters. Those at one standard deviation are kept."""
        known = self.intervals if cl is None else {}
        missing = [self.estimate.names[self.estimate.index(name)] for name in names if name not in known]
        if missing:
            for batch in self.batches_of(missing):
                known.update(self.build_on("interval", partial(_profile_intervals, batch, cl), batch))
        return {name: known[name] for name in names}

    def interval_of_formula(self, formula: str, cl: float | None) -> Interval:
        """Return the profile interval of a formula of the parameters."""
        quantity = inference.quantity_of(self.estimate, self.curves, formula)
        names = [self.estimate.names[place] for place in quantity.places]

        def job(fit: Fit) -> Interval:
            # A global fit has put the parameters that are asked about in other places.
            in_the_fit = quantity._replace(places=np.array([fit.estimate.index(name) for name in names], np.int64))
            return inference.interval_of_formula(fit, in_the_fit, inference.deviations(cl))

        return self.build_on("interval", job, names)


def _profile_intervals(names: Sequence[str], cl: float | None, fit: Fit) -> Intervals:
    """Return the intervals of these parameters. That of a fixed one is its value."""
    places = [fit.estimate.index(name) for name in names]
    found = {place: Interval(float(fit.values[place]), float(fit.values[place])) for place in places}
    reach = inference.deviations(cl)
    free = [place for place in places if fit.space.free[place]]
    if free:
        found.update(zip(free, inference.whole_intervals(fit, free, reach), strict=True))
    return {fit.cost.names[place]: ends for place, ends in found.items()}
