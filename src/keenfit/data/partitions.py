"""Data that is too large for memory stays in pieces. Each is checked and worked on where it lies."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from keenfit.containers.labels import Labels
from keenfit.containers.refusals import refuse_unit
from keenfit.data import arrays
from keenfit.data.arrays import Column, column_of
from keenfit.data.guard import Guard
from keenfit.data.pairing import require_paired
from keenfit.data.selection import Selection
from keenfit.data.streams import stream_of
from keenfit.engine.runtime.checksum import checksum_of
from keenfit.engine.runtime.kernel import Inputs
from keenfit.errors import InputError

T = TypeVar("T")
Check = Callable[[dict[str, Column]], Selection]
SAMPLE = 1 << 16  # so many points are kept in memory, for starts, checks and plots
# The sizes of the pieces are not known when they are sampled. With this surplus, unequal ones still give enough.
_SURPLUS = 4
_FEWEST_SAMPLED = 8  # each piece gives at least so many points, however many pieces there are
_ADDITIVE = ("count", "events", "squares")  # these numbers of the pieces add up to those of the whole


class _Reader(NamedTuple):
    """A reader converts and checks the pieces. It travels with each job to where its piece is."""

    names: Mapping[str, str]  # what messages call each column that is read in pieces
    numbers: Mapping[str, Column]  # the columns that are a single number
    check: Check

    def read(self, number: int, piece: Mapping[str, Any]) -> tuple[Selection | None, str]:
        """Return the checked piece, or None if it is empty, and its checksum."""
        try:
            return self._read(piece)
        except InputError as error:
            raise InputError(f"In partition {number}: {error}") from None

    def _read(self, piece: Mapping[str, Any]) -> tuple[Selection | None, str]:
        data = {key: column_of(self.names[key], values) for key, values in piece.items()}
        for column in data.values():
            refuse_unit(column, "Data that is read in pieces must be plain numbers.")
        if not any(column.values.size for column in data.values()):
            return None, ""
        selection = self.check(data | dict(self.numbers))
        return selection, " ".join(str(checksum_of(column.values)) for column in data.values())

    def nothing(self) -> Selection:
        """Return what the check makes of data without any points."""
        empty = {key: Column(name, np.empty(0)) for key, name in self.names.items()}
        return self.check(empty | dict(self.numbers))


class _Survey(NamedTuple):
    """A survey is what the first pass learns about one piece."""

    sample: Selection | None  # None if the piece is empty
    size: int  # the number of its usable points
    sampled: int  # the number of those that are in the sample
    extremes: Mapping[str, tuple[float, float]]  # the least and the greatest value of each column
    checksum: str


def _surveyed(reader: _Reader, most: int, number: int, piece: Mapping[str, Any]) -> _Survey:
    """Return the survey of one piece, with a sample of at most so many points."""
    selection, checksum = reader.read(number, piece)
    if selection is None:
        return _Survey(None, 0, 0, {}, checksum)
    inputs = selection.inputs
    size = inputs.length
    chosen = arrays.spread_indices(size, min(most, size))
    kept = chosen if selection.kept is None else selection.kept[chosen]
    sample = selection._replace(inputs=inputs.points(chosen), guard=Guard(), kept=kept)
    extremes = {key: (float(values.min()), float(values.max())) for key, values in inputs.columns.items() if size}
    return _Survey(sample, size, len(chosen), extremes, checksum)


def _work(
    reader: _Reader, checksums: list[str], job: Callable[[Inputs], T], number: int, piece: Mapping[str, Any]
) -> T | None:
    """Return what the job makes of one piece, or None if the piece has no points."""
    selection, checksum = reader.read(number, piece)
    if checksum != checksums[number]:
        raise InputError(
            f"Partition {number} has changed since the cost was made. The data must be the same at each pass."
        )
    return job(selection.inputs) if selection and selection.inputs.length else None


class Partitions:
    """This class runs jobs on each piece of the data. Making it is the first pass, which checks, counts and samples."""

    def __init__(self, data: Mapping[str, Column], check: Check) -> None:
        numbers = {key: column for key, column in data.items() if not column.values.ndim}
        columns = {key: column for key, column in data.items() if key not in numbers}
        names = {key: column.name for key, column in columns.items()}
        self._stream = stream_of({key: _flat_values(column) for key, column in columns.items()}, names)
        self._reader = _Reader(names, numbers, check)
        most = max(_SURPLUS * SAMPLE // self._stream.count, _FEWEST_SAMPLED)
        surveys = self._stream.map(partial(_surveyed, self._reader, most))
        self._checksums = [survey.checksum for survey in surveys]
        self.count = len(surveys)
        self.size = sum(survey.size for survey in surveys)
        self.extremes = {key: _extremes_of(key, surveys) for key in names if self.size}
        self.selection = _joined(_fair_samples(surveys)) or self._reader.nothing()

    def map(self, job: Callable[[Inputs], T]) -> list[T]:
        """Return what the job makes of each piece that has points, in order."""
        answers = self._stream.map(partial(_work, self._reader, self._checksums, job))
        return [answer for answer in answers if answer is not None]


def _flat_values(column: Column) -> Any:
    """Return the values of a column that is to be cut into pieces, with its mask if it has one."""
    if column.values.ndim > 1:
        raise InputError(f"{column.name} has a spare axis, which data that is read in pieces cannot have.")
    return column.values if column.mask is None else column.as_masked_array()


def _extremes_of(key: str, surveys: list[_Survey]) -> tuple[float, float]:
    lows, highs = zip(*(survey.extremes[key] for survey in surveys if survey.size), strict=True)
    return min(lows), max(highs)


def _fair_samples(surveys: list[_Survey]) -> list[Selection]:
    """Return the sample of each piece that has one, thinned to the rate of the sparsest so that all count alike."""
    sizes = [survey.size for survey in surveys]
    rates = [survey.sampled / survey.size for survey in surveys if survey.size]
    rate = min([SAMPLE / max(sum(sizes), 1), *rates])
    # Rounding the running total, and not each count, keeps the rate where the pieces are small.
    counts = np.diff(np.rint(rate * np.cumsum([0, *sizes])).astype(int))
    thinned = []
    for survey, count in zip(surveys, counts, strict=True):
        sample = survey.sample
        if sample is not None:
            chosen = arrays.spread_indices(survey.sampled, min(count, survey.sampled))
            thinned.append(sample._replace(inputs=sample.inputs.points(chosen), kept=np.asarray(sample.kept)[chosen]))
    return thinned


def _joined(samples: list[Selection]) -> Selection | None:
    """Return the samples of all the pieces as one, whose counts are those of the whole data; or None without any."""
    if not samples:
        return None
    first = samples[0].inputs
    columns = {key: np.concatenate([sample.inputs.columns[key] for sample in samples]) for key in first.columns}
    scalars = dict(first.scalars)
    for name in scalars.keys() & _ADDITIVE:
        scalars[name] = sum(sample.inputs.scalars[name] for sample in samples)
    kept = []
    offered = 0
    for sample in samples:
        kept.append(offered + np.asarray(sample.kept))
        offered += sample.offered
    masked = sum(sample.masked for sample in samples)
    outside = sum(sample.outside for sample in samples)
    return Selection(Inputs(columns, scalars), Guard(), offered, np.concatenate(kept), masked, outside)


def _with_its_index(column: Column) -> Column:
    """Return a Series of Dask with its index, which fits in memory if that of another column does."""
    series: Any = column.values
    if not arrays.is_dask_series(series):
        return column
    return Column(column.name, np.empty(0), labels=(Labels("", series.index.compute()),))


def select(data: dict[str, Column], check: Check) -> Selection:
    """Return the checked data: in memory, or in partitions if any column is to be read in pieces."""
    for column in data.values():
        if column.labels or type(column.values) is not np.ndarray:
            break
    else:
        return check(data)  # plain arrays need nothing more
    require_paired(data.values())
    if not any(arrays.is_streamed(column.values) for column in data.values()):
        return check(data)
    if any(column.labels for column in data.values()):
        require_paired(map(_with_its_index, data.values()))
    partitions = Partitions(data, check)
    return partitions.selection._replace(partitions=partitions if partitions.size else None)
