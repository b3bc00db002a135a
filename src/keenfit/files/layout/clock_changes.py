"""Daylight saving in times without a zone, where it would put every later row an hour off."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from keenfit.files.table import BadCellError, ParsedColumn

_HOUR, _DAY = 3600, 86400
_LONGEST = 400 * _DAY  # over a longer span, an hour is below a ten-thousandth
# Which Sunday of which month, from 0, or -1 for the last: in Europe, North America, Australia and New Zealand.
_SUNDAYS = ((3, 1), (3, -1), (4, 0), (9, -1), (10, 0), (10, -1), (11, 0))
_ADD_ZONES = "Write each time with its zone, like 2024-03-31 03:00+02:00, or with Z if the clock never changes."


def checked_for_clock_change(column: ParsedColumn, start: np.datetime64) -> ParsedColumn:
    """Refuse seconds since `start` that show a change of the clocks, and add a note if one could hide in them."""
    origin = float(start.astype("M8[s]").astype(np.int64))
    first, last = origin + np.nanmin(column.values), origin + np.nanmax(column.values)
    nights = [night for night in _nights(first, last) if first < night + 3 * _HOUR and night + _HOUR < last]
    if not nights:
        return column
    rows = np.flatnonzero(~np.isnan(column.values))
    times = origin + column.values[rows]
    if len(rows) < 2 or not (times % _DAY).any():
        return column
    if times[-1] < times[0]:
        rows, times = rows[::-1], times[::-1]
    steps = np.diff(times)
    usual = np.median(steps)
    in_order = np.count_nonzero(steps < 0) <= len(nights)
    if in_order and 0 < usual <= _HOUR:
        for night in nights:
            for index in np.flatnonzero((night <= times[:-1]) & (times[:-1] < night + 4 * _HOUR)):
                before, after = times[index : index + 2] - night
                skips = any(before < hour and after >= hour + _HOUR for hour in (_HOUR, 2 * _HOUR))
                repeats = before >= _HOUR and (steps[index] < 0 or (steps[index] == 0 and usual == _HOUR))
                if (skips and steps[index] < _HOUR + 2 * usual) or (repeats and steps[index] >= -_HOUR):
                    problem = f"the time {'skips' if skips else 'repeats'} an hour, on a night when clocks change."
                    raise BadCellError(int(rows[index + 1]), f"{problem} {_ADD_ZONES}")
    if last - first > _LONGEST:
        return column
    day = np.datetime64(int(nights[0]) // _DAY, "D")
    note = f"if the clock changed for daylight saving, as some do on {day}, later times are an hour off. {_ADD_ZONES}"
    return replace(column, notes=(*column.notes, note))


def _nights(first: float, last: float) -> list[float]:
    """The midnights before the changes in these years, in seconds since 1970."""
    years = np.array([first, last]).astype(np.int64).astype("M8[s]").astype("M8[Y]").astype(np.int64)
    januaries = np.arange(max(years[0], 0), min(years[1], 200) + 1).astype("M8[Y]").astype("M8[M]")
    sundays = [
        np.busday_offset(januaries + np.timedelta64(month - (which >= 0), "M"), which, "forward", weekmask="Sun")
        for month, which in _SUNDAYS
    ]
    return sorted(float(day) * _DAY for day in np.concatenate(sundays).astype(np.int64))
