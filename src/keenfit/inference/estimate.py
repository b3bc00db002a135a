"""The numbers of a result, which need no data: what is saved, printed and propagated."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from keenfit.data.blind_numbers import is_blind, marked
from keenfit.engine.ir.graph import Array
from keenfit.engine.runtime.caches import FrozenDict, read_only
from keenfit.errors import Finding, suggest
from keenfit.models.prediction import Prediction
from keenfit.solve.estimate import Estimate, UnknownName


class ByName(FrozenDict[str, Any]):
    """A dictionary that cannot be changed, and that suggests what a wrong key may have meant."""

    def __missing__(self, name: str) -> Any:
        raise UnknownName(f"There is no {name!r} here. {suggest(name, self)}")


class ByParameter(ByName):
    """With an array, too, for each name that has entries ``name[0]``, ``name[1]`` and so on."""

    def __missing__(self, name: str) -> Any:
        entries = list[float]()
        while (key := f"{name}[{len(entries)}]") in self:
            entries.append(self[key])
        if not entries:
            return super().__missing__(name)
        array = read_only(np.array(entries))
        return marked(array) if is_blind(entries[0]) else array


class FittedValues(ByParameter):
    """As the start of another fit they may have names that it lacks."""

    are_fitted = True


class Curve(NamedTuple):
    """One part's model, with the places of its parameters, and the units of its variables and of y if they had any."""

    prediction: Prediction
    places: Array
    units: tuple[Any, ...] = ()
    y_unit: Any = None


class SetCurves(Sequence[Curve | None]):
    """The curves of each of many data sets, from those of the ``first``. A set's ``own`` parameters lie in a row."""

    def __init__(self, first: Sequence[Curve | None], sets: int, is_own: Array) -> None:
        self.first, self.sets, self._is_own = first, sets, is_own

    def __len__(self) -> int:
        return self.sets * len(self.first)

    def __getitem__(self, part: Any) -> Any:
        number, j = divmod(range(len(self))[part], len(self.first))
        curve = self.first[j]
        return curve and curve._replace(places=curve.places + number * self._is_own[curve.places])

    def concerning(self, places: Iterable[int]) -> Iterator[Curve]:
        """Enough of them to hold these parameters."""
        for curve in filter(None, self.first):
            begins = curve.places[self._is_own[curve.places]].tolist()
            for number in {0, *(k - begin for k in places for begin in begins if 0 <= k - begin < self.sets)}:
                yield curve._replace(places=curve.places + number * self._is_own[curve.places])


class Quality(NamedTuple):
    chi2: float | None = None
    ndof: int | None = None
    pvalue: float | None = None


@dataclass(frozen=True)
class Summary:
    """All that is shown of a result.

    ``title`` has a line for each part of the fit, and ``data`` names its columns. ``statistic`` is what ``fmin`` is
    called. ``states`` marks the parameters that are "fixed", "at limit", "undetermined" or "blind"; ``intervals`` holds
    the one-sigma profile intervals, if they were asked for. ``priors`` has the value and error of each constraint.
    """

    title: str
    data: str
    estimate: Estimate
    valid: bool
    fmin: float
    statistic: str
    quality: Quality
    findings: tuple[Finding, ...]
    states: Mapping[str, str]
    fractions: Mapping[str, tuple[float, float]]
    intervals: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    priors: Mapping[str, tuple[float, float]] = field(default_factory=dict)
