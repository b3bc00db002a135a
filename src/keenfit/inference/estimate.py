"""These are the numbers of a result, which need no data. They are what is saved, printed and propagated."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from keenfit.data.blind_numbers import is_blind, marked
from keenfit.engine.ir.graph import Array
from keenfit.engine.runtime.caches import FrozenDict, read_only
from keenfit.errors import Finding, suggest
from keenfit.models.prediction import Prediction
from keenfit.solve.estimate import Estimate, UnknownName

Ends = tuple[float, float]


class Interval(Ends):
    """An interval ``(low, high)``. Where the data allows several separate ranges it spans them all.

    ``pieces`` lists those ranges in order, each as ``(low, high)``. Most intervals have one.

    Examples
    --------
    >>> interval = Interval.of([(5, 6), (1, 2), (1.5, 3)])
    >>> interval, interval.pieces
    ((1, 6), ((1, 3), (5, 6)))
    """

    pieces: tuple[Ends, ...]

    def __new__(cls, low: float, high: float, pieces: tuple[Ends, ...] = ()) -> Interval:
        interval = super().__new__(cls, (low, high))
        interval.pieces = pieces or ((low, high),)
        return interval

    def __getnewargs__(self) -> tuple[float, float, tuple[Ends, ...]]:
        return *self, self.pieces

    @classmethod
    def of(cls, ranges: Iterable[Ends]) -> Interval:
        """Return the interval that is made of these ranges. Those that overlap are joined."""
        first, *rest = sorted(ranges)
        pieces = [first]
        for low, high in rest:
            last_low, last_high = pieces[-1]
            if low <= last_high:
                pieces[-1] = last_low, max(high, last_high)
            else:
                pieces.append((low, high))
        return cls(pieces[0][0], pieces[-1][1], tuple(pieces))

    def with_each_end(self, change: Callable[[float], float]) -> Interval:
        """Return the interval in which each end of each piece has been changed, in a way that keeps their order."""
        low, high = self
        return Interval(change(low), change(high), tuple((change(a), change(b)) for a, b in self.pieces))


Intervals = Mapping[str, Interval]  # by the name of the parameter


class ByName(FrozenDict[str, Any]):
    """A dictionary that cannot be changed, and that suggests what a wrong key may have meant."""

    def __missing__(self, name: str) -> Any:
        raise UnknownName(f"There is no {name!r} here. {suggest(name, self)}")


class ByParameter(ByName):
    """A dictionary that also gives an array for each name that has entries ``name[0]``, ``name[1]`` and so on."""

    def __missing__(self, name: str) -> Any:
        keys = (f"{name}[{number}]" for number in itertools.count())
        entries = [self[key] for key in itertools.takewhile(self.__contains__, keys)]
        if not entries:
            return super().__missing__(name)
        array = read_only(np.array(entries))
        return marked(array) if is_blind(entries[0]) else array


class FittedValues(ByParameter):
    """The best values of a fit. As the start of another fit, they may have names that the other lacks."""

    are_fitted = True


class Curve(NamedTuple):
    """One part's model, with the places of its parameters, and the units of its variables and of y if they had any."""

    prediction: Prediction
    places: Array
    units: tuple[Any, ...] = ()
    y_unit: Any = None


class SetCurves(Sequence[Curve | None]):
    """The curves of all the data sets of a global fit, which are made on demand from those of the ``first`` set.

    ``is_own`` marks the parameters that belong to one set. Those of one name follow each other, set by set.
    """

    def __init__(self, first: Sequence[Curve | None], sets: int, is_own: Array) -> None:
        self.first = first
        self.sets = sets
        self._is_own = is_own

    def __len__(self) -> int:
        return self.sets * len(self.first)

    def __getitem__(self, part: Any) -> Any:
        data_set, part_in_set = divmod(range(len(self))[part], len(self.first))
        curve = self.first[part_in_set]
        return curve and self._in_set(curve, data_set)

    def _in_set(self, curve: Curve, data_set: int) -> Curve:
        return curve._replace(places=curve.places + data_set * self._is_own[curve.places])

    def concerning(self, places: Iterable[int]) -> Iterator[Curve]:
        """Yield the curves of the first set, and of each set that owns one of the parameters at these places."""
        for curve in filter(None, self.first):
            own_places = curve.places[self._is_own[curve.places]].tolist()
            distances = {place - first for place in places for first in own_places}
            for data_set in {0, *distances}:
                if 0 <= data_set < self.sets:
                    yield self._in_set(curve, data_set)


class Quality(NamedTuple):
    """The goodness of a fit. Each number is None where it has no meaning."""

    chi2: float | None = None
    ndof: int | None = None
    pvalue: float | None = None


@dataclass(frozen=True)
class Summary:
    """A summary holds all that is shown of a result.

    ``title`` has a line for each part of the fit, and ``data`` names its columns. ``statistic`` is what ``fmin`` is
    called. ``states`` marks the parameters that are "fixed", "at limit", "undetermined" or "blind"; ``intervals`` holds
    the one-sigma profile intervals, if they were asked for. ``priors`` has the value and error of each constraint.
    ``skewed_intervals`` are those of the parameters whose error misleads. They are not shown, but decide the digits.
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
    intervals: Intervals = field(default_factory=dict)
    priors: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    skewed_intervals: Intervals = field(default_factory=dict)
