"""Data that stays in pieces. Each is checked and worked on where it lies."""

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
from keenfit.engine.ir.graph import Array
from keenfit.engine.runtime.checksum import checksum_of
from keenfit.engine.runtime.kernel import Inputs
from keenfit.errors import InputError

T = TypeVar("T")
Check = Callable[[dict[str, Column]], Selection]
SAMPLE = 1 << 16  # points that are kept in memory, for starts, checks and plots
_ADDITIVE = ("count", "events", "squares")


class _Reader(NamedTuple):
    """Converts and checks one piece. ``numbers`` are the columns that are a single number."""

    names: Mapping[str, str]
    numbers: Mapping[str, Column]
    check: Check

    def read(self, number: int, piece: Mapping[str, Any]) -> tuple[Selection | None, str]:
        """The piece, or None if it is empty, and its checksum."""
        try:
            data = {key: column_of(self.names[key], values) for key, values in piece.items()}
            for column in data.values():
                refuse_unit(column, "Data that is read in pieces must be plain numbers.")
            if not any(column.values.size for column in data.values()):
                return None, ""
            return self.check(data | dict(self.numbers)), " ".join(str(checksum_of(c.values)) for c in data.values())
        except InputError as error:
            raise InputError(f"In partition {number}: {error}") from None


class _Survey(NamedTuple):
    """``selection`` holds a sample of the piece's ``size`` usable points, and ``ranks`` their places among those."""

    selection: Selection | None
    size: int
    ranks: Array
    extremes: Mapping[str, tuple[float, float]]
    checksum: str


def _surveyed(reader: _Reader, most: int, number: int, piece: Mapping[str, Any]) -> _Survey:
    selection, checksum = reader.read(number, piece)
    if selection is None:
        return _Survey(None, 0, np.empty(0, dtype=np.int64), {}, checksum)
    inputs, size = selection.inputs, selection.inputs.length
    ranks = arrays.spread_indices(size, min(most, size))
    kept = ranks if selection.kept is None else selection.kept[ranks]
    extremes = {key: (float(values.min()), float(values.max())) for key, values in inputs.columns.items() if size}
    return _Survey(
        selection._replace(inputs=inputs.points(ranks), guard=Guard(), kept=kept), size, ranks, extremes, checksum
    )


def _work(
    reader: _Reader, checksums: list[str], job: Callable[[Inputs], T], number: int, piece: Mapping[str, Any]
) -> T | None:
    selection, checksum = reader.read(number, piece)
    if checksum != checksums[number]:
        raise InputError(
            f"Partition {number} has changed since the cost was made. The data must be the same at each pass."
        )
    return job(selection.inputs) if selection and selection.inputs.length else None


class Partitions:
    """Making it is the first pass: it checks all the data, counts it and draws the sample."""

    def __init__(self, data: Mapping[str, Column], check: Check) -> None:
        numbers = {key: column for key, column in data.items() if not column.values.ndim}
        names = {key: column.name for key, column in data.items() if key not in numbers}
        if wide := [names[key] for key in names if data[key].values.ndim > 1]:
            raise InputError(f"{wide[0]} has a spare axis, which data that is read in pieces cannot have.")
        values = {
            key: np.ma.array(c.values, mask=c.mask) if c.mask is not None else c.values for key, c in data.items()
        }
        self._stream, self._reader = (
            stream_of({key: values[key] for key in names}, names),
            _Reader(names, numbers, check),
        )
        surveys = self._stream.map(partial(_surveyed, self._reader, max(4 * SAMPLE // self._stream.count, 8)))
        self._checksums, self.count = [survey.checksum for survey in surveys], len(surveys)
        self.size = sum(survey.size for survey in surveys)
        filled = [survey.extremes for survey in surveys if survey.size]
        self.extremes = {
            key: (min(ends[key][0] for ends in filled), max(ends[key][1] for ends in filled)) for key in names if filled
        }
        self.selection = self._joined(surveys)

    def _joined(self, surveys: list[_Survey]) -> Selection:
        parts = [(survey, survey.selection) for survey in surveys if survey.selection]
        if not parts:
            nothing = {key: Column(name, np.empty(0)) for key, name in self._reader.names.items()}
            return self._reader.check(nothing | dict(self._reader.numbers))
        # Each piece is thinned to the rate of the sparsest, so that the sample is a fair one.
        rate = min([SAMPLE / max(self.size, 1), *(len(s.ranks) / s.size for s, _ in parts if s.size)])
        ends = np.rint(rate * np.cumsum([0, *(survey.size for survey, _ in parts)])).astype(int)
        samples, kept, offered = [], [], 0
        for (survey, part), count in zip(parts, np.diff(ends), strict=True):
            chosen = arrays.spread_indices(len(survey.ranks), min(count, len(survey.ranks)))
            samples.append(part.inputs.points(chosen).columns)
            kept.append(offered + np.asarray(part.kept)[chosen])
            offered += part.offered
        first = parts[0][1].inputs
        sums = {
            name: sum(part.inputs.scalars[name] for _, part in parts) for name in _ADDITIVE if name in first.scalars
        }
        columns = {key: np.concatenate([sample[key] for sample in samples]) for key in first.columns}
        masked, outside = sum(part.masked for _, part in parts), sum(part.outside for _, part in parts)
        return Selection(
            Inputs(columns, {**first.scalars, **sums}), Guard(), offered, np.concatenate(kept), masked, outside
        )

    def map(self, job: Callable[[Inputs], T]) -> list[T]:
        """``job`` on each piece that has points, in order."""
        answers = self._stream.map(partial(_work, self._reader, self._checksums, job))
        return [answer for answer in answers if answer is not None]


def _with_its_index(column: Column) -> Column:
    """Return a Series of Dask with its index, which fits in memory if that of another column does."""
    series: Any = column.values
    if not hasattr(series, "divisions"):
        return column
    return Column(column.name, np.empty(0), labels=(Labels("", series.index.compute()),))


def select(data: dict[str, Column], check: Check) -> Selection:
    """The checked data: in memory, or in partitions if any column is to be read in pieces."""
    for column in data.values():
        if column.labels or type(column.values) is not np.ndarray:
            break
    else:
        return check(data)
    require_paired(data.values())
    if not any(arrays.is_streamed(column.values) for column in data.values()):
        return check(data)
    if any(column.labels for column in data.values()):
        require_paired(map(_with_its_index, data.values()))
    partitions = Partitions(data, check)
    return partitions.selection._replace(partitions=partitions if partitions.size else None)
