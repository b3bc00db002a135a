"""These functions check the events of an unbinned fit. The columns are x0, x1, ..., and optionally weights."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from keenfit.containers import uhi
from keenfit.containers.refusals import refuse_complex, without_uncertainty
from keenfit.containers.unwrapping import unwrap
from keenfit.data import arrays
from keenfit.data.arrays import Column
from keenfit.data.guard import LARGEST_COPIED, Guard
from keenfit.data.pairing import require_paired
from keenfit.data.ranges import describe, inside
from keenfit.data.selection import Selection
from keenfit.engine.ir.graph import Array
from keenfit.engine.runtime.kernel import Inputs
from keenfit.errors import InputError
from keenfit.models.normalisation.quadrature import Intervals, is_discrete


def events_inputs(columns: Mapping[str, Array], offsets: Array | None) -> Inputs:
    """Return events as the inputs of a kernel, with these numbers for each row.

    "events" is the sum of the weights, and "squares" that of their squares. "gain" is their ratio, which puts a
    weighted likelihood on the scale of χ². "share" is the part of all the events that these are.
    """
    if "weights" in columns:
        return Inputs(columns, _sums_of_weights(columns["weights"], offsets), offsets=offsets)
    counts = float(len(columns["x0"])) if offsets is None else np.diff(offsets).astype(np.float64)
    return Inputs(columns, {"events": counts, "squares": counts, "gain": 1.0, "share": 1.0}, offsets=offsets)


def _sums_of_weights(weights: Array, offsets: Array | None) -> dict[str, Any]:
    """Return the numbers of ``events_inputs`` for weighted events."""
    rows = [weights] if offsets is None else np.split(weights, offsets[1:-1])
    events = np.array([row.sum() for row in rows])
    squares = np.array([row @ row for row in rows])
    with np.errstate(all="ignore"):
        gain = events / squares
    if offsets is None:
        return {"events": events[0], "squares": squares[0], "gain": gain[0], "share": 1.0}
    if squares.any():  # a row without events takes the typical weight of the rest
        gain[squares == 0] = events.sum() / squares.sum()
    return {"events": events, "squares": squares, "gain": gain, "share": 1.0}


def checked_events(intervals: Sequence[Intervals], data: dict[str, Column]) -> Selection:
    """Return the events of one sample that are to be fitted. The arrays are copied only if some must be left out."""
    guard = Guard()
    x = data["x0"]
    ranges = intervals[0]
    is_plain = len(data) == len(ranges) == x.values.ndim == 1 and x.mask is None and 0 < x.values.size <= LARGEST_COPIED
    if is_plain and not is_discrete(ranges) and all(guard.inspect(x.name, x.values, *ranges[0])):
        return Selection(events_inputs({"x0": x.values}, None), guard, len(x.values))  # as usual, all are kept
    return _any_events(intervals, data)


def _any_events(intervals: Sequence[Intervals], data: dict[str, Column]) -> Selection:
    """Return the events of any one sample that are neither masked nor outside the range."""
    guard = Guard()
    columns = {key: column.values for key, column in data.items()}
    if all(values.shape == (0,) for values in columns.values()):
        return Selection(events_inputs(columns, None), guard, 0)
    for column in data.values():
        arrays.require_points(column)
        arrays.same_length(data["x0"], column)
    masked = arrays.masked_in_any(data.values())
    cuts = [] if masked is None else [~masked]
    for column, ranges in _with_ranges(data, intervals):
        cuts += _cuts_of_sample(column._replace(mask=masked), ranges, guard)
    offered = len(columns["x0"])
    kept = _passing(cuts)
    if kept is None or len(kept) == offered:
        return Selection(events_inputs(columns, None), guard, offered)
    hidden = 0 if masked is None else int(masked.sum())
    inputs = events_inputs({key: values[kept] for key, values in columns.items()}, None)
    return Selection(inputs, Guard(), offered, kept, masked=hidden, outside=offered - len(kept) - hidden)


def _with_ranges(data: dict[str, Column], intervals: Sequence[Intervals]) -> Iterator[tuple[Column, Intervals]]:
    """Return each column with its intervals. The variables come first, and the weights have none."""
    return zip(data.values(), itertools.chain(intervals, itertools.repeat(())), strict=False)


def _outer_ends(ranges: Intervals) -> tuple[float, float]:
    return (ranges[0][0], ranges[-1][1]) if ranges else (-math.inf, math.inf)


def _passing(cuts: list[Array]) -> Array | None:
    """Return the indices of the events that pass all the cuts, or None if there is no cut."""
    return np.flatnonzero(np.logical_and.reduce(cuts)) if cuts else None


def _cuts_of_sample(column: Column, ranges: Intervals, guard: Guard) -> list[Array]:
    """Refuse bad values in a column of one sample, and return the cut that its range makes, if it makes one."""
    is_within = arrays.checked_within(column, guard, *_outer_ends(ranges))
    if is_discrete(ranges):
        advice = f", which is not among its categories, {describe(ranges)}."
        arrays.refuse(column, ~inside(column.values, ranges), advice)
        return []
    has_gaps = len(ranges) > 1
    return [inside(column.values, ranges)] if has_gaps or (ranges and not is_within) else []


def checked_samples(intervals: Sequence[Intervals], data: dict[str, Column]) -> Selection:
    """Return many samples, laid end to end. A sample with a bad value is marked, and fails alone."""
    require_paired(data.values())
    data, lengths = _in_like_rows(data)
    starts = np.append(0, np.cumsum(lengths))
    masked = arrays.masked_in_any(data.values())
    guard = Guard()
    cuts = [] if masked is None else [~masked]
    bad_rows = np.zeros(len(lengths), dtype=bool)
    for column, ranges in _with_ranges(data, intervals):
        if _needs_no_cut(column, ranges, guard):
            continue
        is_faulty = ~inside(column.values, ranges) if is_discrete(ranges) else ~np.isfinite(column.values)
        bad_rows |= _counts_in_rows(is_faulty if masked is None else is_faulty & ~masked, starts) > 0
        cuts.append(~is_faulty)
        if ranges:
            cuts.append(inside(column.values, ranges))
    columns = {key: column.values for key, column in data.items()}
    return _selected_samples(columns, guard, starts, _passing(cuts), masked, bad_rows)


def _in_like_rows(data: dict[str, Column]) -> tuple[dict[str, Column], Array]:
    """Return the columns with the same rows in each, and the rows' lengths. One without rows is repeated in each."""
    first = next(column for column in data.values() if column.lengths is not None)
    lengths = first.lengths
    assert lengths is not None
    repeated = {}
    for key, column in data.items():
        if column.lengths is None and (lengths == column.values.size).all():
            repeated[key] = column.rearranged(lambda array: np.tile(array, len(lengths)))
        elif column.lengths is None or not np.array_equal(column.lengths, lengths):
            raise InputError(f"{column.name} and {first.name} differ in their numbers of rows or of events in a row.")
    return data | repeated, lengths


def _needs_no_cut(column: Column, ranges: Intervals, guard: Guard) -> bool:
    """Return whether all the values of a column are finite, and lie in its one interval if it has one."""
    if not len(column.values):
        return True
    return all(guard.inspect(column.name, column.values, *_outer_ends(ranges))) and len(ranges) <= 1


def _counts_in_rows(flags: Array, starts: Array) -> Array:
    """Return how many flags are true in each row."""
    return np.diff(np.searchsorted(np.flatnonzero(flags), starts))


def _selected_samples(
    columns: dict[str, Array], guard: Guard, starts: Array, kept: Array | None, masked: Array | None, bad_rows: Array
) -> Selection:
    """Return the events that are ``kept``, of rows that began at ``starts``, with the counts of those left out."""
    offsets = starts
    if kept is not None:
        columns = {key: values[kept] for key, values in columns.items()}
        offsets = np.searchsorted(kept, starts)
        guard = Guard()  # the copies need none
    inputs = events_inputs(columns, offsets)
    if "weights" in columns:
        has_events = np.diff(offsets) > 0
        bad_rows = bad_rows | (has_events & ~(inputs.scalars["events"] > 0))
    offered = int(starts[-1])
    hidden = 0 if masked is None else int(masked.sum())
    return Selection(
        inputs,
        guard,
        offered,
        kept,
        masked=hidden,
        outside=offered - hidden - int(offsets[-1]),
        batch=len(bad_rows),
        bad_rows=bad_rows,
        starts=starts,
        masked_in_rows=None if masked is None else _counts_in_rows(masked, starts),
    )


def events_of(name: str, value: Any) -> Column:
    """Return a column of events. Rows of events lie end to end in it, and ``lengths`` then has the length of each."""
    is_plain = type(value) is np.ndarray and value.ndim == 1 and value.dtype.kind == "f"
    if is_plain or arrays.is_streamed(value):
        return arrays.column_or_stream(name, value)
    if uhi.is_uhi(value):
        raise InputError(f"{name} is a histogram, and holds no events. Fit it with Binned.")
    advice = " A resolution for each event is a column of its own, which is named in given=."
    column = without_uncertainty(unwrap(name, value), "" if name == "weights" else advice)
    refuse_complex(column)
    if column.values.ndim > 2:
        raise InputError(f"Each row of {name} must be a flat array.")
    if column.values.ndim == 2:
        rows, length = column.values.shape
        column = column.rearranged(np.ravel)._replace(lengths=np.full(rows, length))
    return column._replace(values=arrays.column_of(name, column.values).values)


def as_one_table(samples: Sequence[Any]) -> Any:
    """Return a list of tables as a mapping from each column to its rows of events. Any other list stays as it is."""
    names = arrays.column_names(samples[0]) if samples else None
    if not names:
        return samples
    for k, sample in enumerate(samples):
        if set(arrays.column_names(sample) or ()) != set(names):
            raise InputError(f"The samples 0 and {k} of events have different columns. Give each the same ones.")
    return {name: [sample[name] for sample in samples] for name in names}


def has_rows(data: dict[str, Column]) -> bool:
    """Return whether any column holds rows of events, for a batch."""
    for column in data.values():  # noqa: SIM110 (a generator would cost a small fit a microsecond)
        if column.lengths is not None:
            return True
    return False


def with_columns_flat(data: dict[str, Column]) -> dict[str, Column]:
    """Return the columns, with those of shape (n, 1) as n events where they stand beside one flat sample of n."""
    counts = {one.values.size for one in data.values() if one.lengths is None and isinstance(one.values, np.ndarray)}
    flat = {}
    for key, column in data.items():
        lengths = column.lengths
        if lengths is not None and len(lengths) > 1 and counts == {len(lengths)} and (lengths == 1).all():
            flat[key] = column._replace(lengths=None, labels=column.labels[:1])
    return data | flat
