"""Times without a zone are checked here for daylight saving, which would put every later row an hour off."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from keenfit.files.fields import BadCellError, Floats, ParsedColumn

# All times here are seconds since 1970, on the file's own clock.
_HOUR = 3600
_DAY = 24 * _HOUR
_LONGEST = 400 * _DAY  # over a longer span, an hour is below a ten-thousandth
_LAST_YEAR = 200  # after 1970; later dates are no measurements, and listing their Sundays would take long

# Clocks change between one and three at night, and a change shows in a step that begins before four.
_EARLIEST_CHANGE = 1 * _HOUR
_LATEST_CHANGE = 3 * _HOUR
_LATEST_STEP = 4 * _HOUR

# Which Sunday of which month, from 0, or -1 for the last: in Europe, North America, Australia and New Zealand.
_SUNDAYS = ((3, 1), (3, -1), (4, 0), (9, -1), (10, 0), (10, -1), (11, 0))
_ADD_ZONES = "Write each time with its zone, like 2024-03-31 03:00+02:00, or with Z if the clock never changes."


def checked_for_clock_change(column: ParsedColumn, start: np.datetime64) -> ParsedColumn:
    """Refuse seconds since `start` that show a change of the clocks, and add a note if one could hide in them."""
    origin = float(start.astype("M8[s]").astype(np.int64))
    first = origin + np.nanmin(column.values)
    last = origin + np.nanmax(column.values)
    nights = _nights_of_change(first, last)
    if not nights:
        return column
    rows = np.flatnonzero(~np.isnan(column.values))
    times = origin + column.values[rows]
    has_only_dates = not (times % _DAY).any()
    if len(rows) < 2 or has_only_dates:
        return column
    if times[-1] < times[0]:
        _refuse_change(times[::-1], rows[::-1], nights)
    else:
        _refuse_change(times, rows, nights)
    if last - first > _LONGEST:
        return column
    day = np.datetime64(int(nights[0]) // _DAY, "D")
    return column.with_notes(
        f"if the clock changed for daylight saving, as some do on {day}, later times are an hour off. {_ADD_ZONES}"
    )


def _refuse_change(times: Floats, rows: NDArray[np.intp], nights: list[float]) -> None:
    """Refuse rising times that skip or repeat an hour on one of these nights. Only regular, frequent ones can tell."""
    steps = np.diff(times)
    usual = float(np.median(steps))
    if np.count_nonzero(steps < 0) > len(nights) or not 0 < usual <= _HOUR:
        return
    for night in nights:
        for index in np.flatnonzero((night <= times[:-1]) & (times[:-1] < night + _LATEST_STEP)):
            change = _change_between(times[index] - night, times[index + 1] - night, usual)
            if change:
                problem = f"the time {change} an hour, on a night when clocks change."
                raise BadCellError(int(rows[index + 1]), f"{problem} {_ADD_ZONES}")


def _change_between(before: float, after: float, usual: float) -> str | None:
    """Return "skips" or "repeats" if a change of the clocks explains the step between two times of a night."""
    step = after - before
    passes_over_an_hour = any(before < hour and after >= hour + _HOUR for hour in (_HOUR, 2 * _HOUR))
    if passes_over_an_hour and step < _HOUR + 2 * usual:
        return "skips"
    goes_back = -_HOUR <= step < 0 or (step == 0 and usual == _HOUR)
    if goes_back and before >= _EARLIEST_CHANGE:
        return "repeats"
    return None


def _nights_of_change(first: float, last: float) -> list[float]:
    """Return the midnights before the changes that lie between two times."""
    first_year, last_year = np.array([first, last]).astype(np.int64).astype("M8[s]").astype("M8[Y]").astype(np.int64)
    januaries = np.arange(max(first_year, 0), min(last_year, _LAST_YEAR) + 1).astype("M8[Y]").astype("M8[M]")
    sundays = []
    for month, which in _SUNDAYS:
        # The last Sunday of a month is the one before the first of the next.
        months_on = month if which < 0 else month - 1
        sundays.append(np.busday_offset(januaries + np.timedelta64(months_on, "M"), which, "forward", weekmask="Sun"))
    nights = sorted(float(day) * _DAY for day in np.concatenate(sundays).astype(np.int64))
    return [night for night in nights if first < night + _LATEST_CHANGE and night + _EARLIEST_CHANGE < last]
