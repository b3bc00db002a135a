"""The checks on the events of an unbinned fit. The columns are x0, x1, ..., and optionally weights."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from keenfit.containers import uhi
from keenfit.containers.refusals import refuse_complex, without_uncertainty
from keenfit.containers.unwrapping import unwrap
from keenfit.data import arrays
from keenfit.data.arrays import Column
from keenfit.data.guard import LARGEST_COPIED, Guard
from keenfit.data.pairing import require_paired
from keenfit.data.ranges import categories_of, describe, inside, intervals_of
from keenfit.data.selection import Selection
from keenfit.engine.ir.graph import Array
from keenfit.engine.runtime.kernel import Inputs
from keenfit.errors import InputError, suggest
from keenfit.models.normalisation.quadrature import Intervals, is_discrete


def events_inputs(columns: Mapping[str, Array], offsets: Array | None) -> Inputs:
    """With each row's sum of weights, and the factor that puts a weighted likelihood on the scale of χ²."""
    if "weights" not in columns:
        counts = float(len(columns["x0"])) if offsets is None else np.diff(offsets).astype(np.float64)
        return Inputs(columns, {"events": counts, "squares": counts, "gain": 1.0, "share": 1.0}, offsets=offsets)
    rows = [columns["weights"]] if offsets is None else np.split(columns["weights"], offsets[1:-1])
    sums = np.array([(row.sum(), row @ row) for row in rows]).T
    events, squares = sums[:, 0] if offsets is None else sums
    with np.errstate(all="ignore"):
        gain = events / squares
    if offsets is not None and squares.any():  # a row without events takes the typical weight of the rest
        gain = np.where(squares == 0, events.sum() / squares.sum(), gain)
    scalars = {"events": events, "squares": squares, "gain": gain, "share": 1.0}
    return Inputs(columns, scalars, offsets=offsets)


def checked_events(intervals: Sequence[Intervals], data: dict[str, Column]) -> Selection:
    """One sample. Its arrays are used as they are unless some events must be left out."""
    guard, conditions, (name, x, mask, *_), (own, *_) = Guard(), [], data["x0"], intervals
    is_plain = len(data) == len(own) == x.ndim == 1 and mask is None and 0 < x.size <= LARGEST_COPIED
    if is_plain and not is_discrete(own) and all(guard.inspect(name, x, *own[0])):  # as usual, all are kept
        return Selection(events_inputs({"x0": x}, None), guard, len(x))
    if all(column.values.shape == (0,) for column in data.values()):
        return Selection(events_inputs({key: column.values for key, column in data.items()}, None), guard, 0)
    for column in data.values():
        arrays.require_points(column)
        arrays.same_length(data["x0"], column)
    masks = [column.mask for column in data.values() if column.mask is not None]
    masked = np.logical_or.reduce(masks) if masks else None
    for column, ranges in zip(data.values(), [*intervals, ()], strict=False):
        ends = (ranges[0][0], ranges[-1][1]) if ranges else ()
        within = arrays.checked_within(column if masked is None else column._replace(mask=masked), guard, *ends)
        if is_discrete(ranges):
            unknown = ~inside(column.values, ranges)
            arrays.refuse(
                column,
                unknown if masked is None else unknown & ~masked,
                f", which is not among its categories, {describe(ranges)}.",
            )
        elif len(ranges) > 1 or (ranges and not within):
            conditions.append(inside(column.values, ranges))
    offered, columns = len(data["x0"].values), {key: column.values for key, column in data.items()}
    if masked is not None:
        conditions.append(~masked)
    if not conditions or len(kept := np.flatnonzero(np.logical_and.reduce(conditions))) == offered:
        return Selection(events_inputs(columns, None), guard, offered)
    hidden = 0 if masked is None else int(masked.sum())
    inputs = events_inputs({key: values[kept] for key, values in columns.items()}, None)
    return Selection(inputs, Guard(), offered, kept, hidden, offered - len(kept) - hidden)


def checked_samples(intervals: Sequence[Intervals], data: dict[str, Column]) -> Selection:
    """Return many samples, laid end to end. A column without rows is shared by all of them."""
    require_paired(data.values())
    lengths = {column.name: column.lengths for column in data.values() if column.lengths is not None}
    first, sizes = next(iter(lengths.items()))
    guard, masked, faults = Guard(), None, []
    offsets, bad_rows, conditions, columns = np.append(0, np.cumsum(sizes)), np.zeros(len(sizes), dtype=bool), [], {}
    for k, (key, column) in enumerate(data.items()):
        values, mask, ranges = column.values, column.mask, intervals[k] if k < len(intervals) else ()
        if column.name not in lengths and (sizes == values.size).all():
            values, mask = np.tile(values, len(sizes)), None if mask is None else np.tile(mask, len(sizes))
        elif not np.array_equal(lengths.get(column.name, ()), sizes):
            raise InputError(f"{column.name} and {first} differ in their numbers of rows or of events in a row.")
        columns[key] = values
        if mask is not None:
            masked = mask if masked is None else masked | mask
        ends = (ranges[0][0], ranges[-1][1]) if ranges else ()
        if len(values) and (not all(guard.inspect(column.name, values, *ends)) or len(ranges) > 1):
            faults.append(~inside(values, ranges) if is_discrete(ranges) else ~np.isfinite(values))
            conditions += [~faults[-1], *([inside(values, ranges)] if ranges else [])]
    for faulty in faults:
        places = np.flatnonzero(faulty if masked is None else faulty & ~masked)
        bad_rows[np.searchsorted(offsets, places, "right") - 1] = True
    starts, kept = offsets, None
    offered, hidden = int(offsets[-1]), 0 if masked is None else int(masked.sum())
    if masked is not None:
        conditions.append(~masked)
    if conditions:
        kept = np.flatnonzero(np.logical_and.reduce(conditions))
        columns, offsets = {key: values[kept] for key, values in columns.items()}, np.searchsorted(kept, offsets)
        guard = Guard()
    inputs = events_inputs(columns, offsets)
    if "weights" in columns:
        bad_rows |= ~(inputs.scalars["events"] > 0) & (np.diff(offsets) > 0)
    outside = offered - hidden - int(offsets[-1])
    in_rows = None if masked is None else np.diff(np.searchsorted(np.flatnonzero(masked), starts))
    return Selection(inputs, guard, offered, kept, hidden, outside, len(sizes), bad_rows, None, starts, in_rows)


def events_of(name: str, value: Any) -> Column:
    """Return a column of events. Rows of events lie end to end in it, and ``lengths`` then has the length of each."""
    if (type(value) is np.ndarray and value.ndim == 1 and value.dtype.kind == "f") or arrays.is_streamed(value):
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


def ranges_of(
    variables: Sequence[str],
    axes: Sequence[Column | None],
    ranges: Any,
    given: Sequence[str],
    columns: Sequence[str],
    categories: Any = None,
) -> tuple[Intervals, ...]:
    """Each variable's intervals; a given one has none."""
    if categories is not None and not isinstance(categories, Mapping):
        if len(variables) > 1:
            raise InputError(
                "categories maps the name of each discrete variable to its values, such as {'q': [-1, 1]}."
            )
        categories = {variables[0]: categories}
    categories = categories or {}
    for what, name in [*(("given", name) for name in given), *(("categories", name) for name in categories)]:
        if name not in variables:
            cause = "The model does not use it." if name in columns else suggest(name, columns or variables)
            raise InputError(f"{what} names {name!r}. {cause}")
    if both := [name for name in categories if name in given or (isinstance(ranges, Mapping) and name in ranges)]:
        raise InputError(f"{both[0]} is in categories, so it can have no range and cannot be given. Leave out one.")
    if all(name in given for name in variables):
        raise InputError("Every variable is given, so nothing is left to fit.")
    fitted = [name for name in variables if name not in given and name not in categories]
    if ranges is None and len(fitted) == 1:
        raise InputError(
            f"range is missing. Say where {fitted[0]} was cut: range=(low, high), with None for an open end."
        )
    if not isinstance(ranges, Mapping):
        if ranges is not None and not fitted:
            raise InputError("Every variable is a category, so there is none for range. Leave it out.")
        ranges = {} if ranges is None else {"x" if "x" in fitted else fitted[0]: ranges}
    for name in ranges:
        if name not in fitted:
            cause = "The model is not fitted in it." if name in columns else suggest(name, fitted)
            raise InputError(f"range names {name!r}. {cause}")
    if missing := [name for name in fitted if name not in ranges]:
        name = missing[-1]
        raise InputError(
            f"{name} is a column of the data, and the model uses it. If it is fitted, give range a mapping with an "
            f"entry for each variable; if it is discrete, pass categories={{{name!r}: [its values]}}; if it is "
            f"known for each event, pass given=[{name!r}]; if it is meant as a "
            "parameter, rename it."
        )
    return tuple(
        [
            ()
            if name in given
            else categories_of(name, categories[name])
            if name in categories
            else intervals_of("range", ranges[name], axis)
            for name, axis in zip(variables, axes, strict=True)
        ]
    )
