"""Stage 6 parses a column of dates and times as seconds since its first row."""

from __future__ import annotations

import contextlib
import datetime as dt
import re
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from keenfit.files.fields import BadCellError, Floats, ParsedColumn
from keenfit.files.layout.cells import CLOCK, DATE, ZONE, is_clock, quoted
from keenfit.files.layout.clock_changes import checked_for_clock_change

# Times are whole nanoseconds, called ticks, so that no digit is lost before the first row is subtracted.
_MICROSECOND = 10**3
_SECOND = 10**9
_MINUTE = 60 * _SECOND
_HOUR = 60 * _MINUTE
_DAY = 24 * _HOUR
_DIGITS_OF_TICKS = 9
_LONGEST_FIELD = 18  # digits of a number of hours, beyond which the rest is ignored
_ARROW_TICKS_IN_A_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_DIGITS_OF_A_YEAR = 4
_FIRST_SHORT_YEAR = 1969  # POSIX reads 69 as 1969, and 68 as 2068
_EPOCH = dt.date(1970, 1, 1)

_match_date_and_time = re.compile(rf"({DATE})(?:(?:T|_|,?\s+)({CLOCK})({ZONE})?)?").fullmatch
_match_year_last = re.compile(r"(?P<first>\d\d?)(?P<mark>[-/.])(?P<second>\d\d?)[-/.](?P<year>\d+)").fullmatch
_CHOOSE = "Give dayfirst=True or dayfirst=False (--dayfirst or --monthfirst)."


def seconds_since_first(moments: pa.ChunkedArray) -> ParsedColumn:
    """Return Arrow's timestamps as seconds since the first."""
    present = moments.drop_null()
    if not len(present):
        return ParsedColumn(np.full(len(moments), np.nan))
    first = present[0].value
    ticks = pc.subtract(moments.cast(pa.int64()), first).cast(pa.float64(), safe=False)
    seconds = np.asarray(ticks) / _ARROW_TICKS_IN_A_SECOND[moments.type.unit]
    return _dated(seconds, np.datetime64(first, moments.type.unit), is_zoned=bool(moments.type.tz))


def parse_moments(cells: pa.ChunkedArray, dayfirst: bool | None, heading: str = "") -> ParsedColumn:
    """Return the times in trimmed cells, of which the empty ones are null. The heading may say mm:ss or hh:mm."""
    if is_clock(cells.drop_null()[0].as_py()):
        return _parse_clocks(cells.to_pylist(), heading)
    for zone in (None, "UTC"):
        with contextlib.suppress(pa.ArrowInvalid):  # Arrow reads ISO 8601 only, but quickly
            return seconds_since_first(cells.cast(pa.timestamp("ns", zone)))
    return _parse_dates(cells.to_pylist(), dayfirst)


def _dated(seconds: Floats, start: np.datetime64, is_zoned: bool) -> ParsedColumn:
    """Return seconds since `start` as a column whose unit names that moment."""
    text = str(start).replace("T", " ")
    if "." in text:
        text = text.rstrip("0").rstrip(".")
    if is_zoned:
        return ParsedColumn(seconds, unit=f"s since {text} UTC", is_computed=True)
    return checked_for_clock_change(ParsedColumn(seconds, unit=f"s since {text}", is_computed=True), start)


def _seconds(cells: Sequence[str | None], ticks: Sequence[int]) -> Floats:
    """Return the seconds since the first of `ticks`, which has an entry for each cell that is not empty."""
    seconds = np.full(len(cells), np.nan)
    seconds[[cell is not None for cell in cells]] = [(tick - ticks[0]) / _SECOND for tick in ticks]
    return seconds


def _parse_dates(cells: Sequence[str | None], dayfirst: bool | None) -> ParsedColumn:
    """Return a column of dates, each of which may have a time and a zone."""
    first_rows: dict[str, int] = {}  # of each distinct date
    dates = []
    times = []
    is_zoned = None
    for row, cell in enumerate(cells):
        if cell is None:
            continue
        match = _match_date_and_time(cell)
        if not match:
            raise BadCellError(row, f"{quoted(cell)} is not a date like the first in its column.")
        date, clock, zone = match.groups()
        if is_zoned is None:
            is_zoned = bool(zone)
        if is_zoned != bool(zone):
            raise BadCellError(row, f"{quoted(cell)} mixes times with and without a time zone in one column.")
        first_rows.setdefault(date, row)
        dates.append(date)
        times.append(_ticks_of_clock(clock, row) - _ticks_of_zone(zone) if clock else 0)

    if dayfirst is None:
        dayfirst = _day_comes_first(first_rows)
    days = {date: _days_since_epoch(date, dayfirst, row) for date, row in first_rows.items()}
    ticks = [days[date] * _DAY + time for date, time in zip(dates, times, strict=True)]
    return _dated(_seconds(cells, ticks), np.datetime64(ticks[0] // _MICROSECOND, "us"), bool(is_zoned))


def _day_comes_first(first_rows: dict[str, int]) -> bool:
    """Return whether dates like 01/02/2024 begin with the day, or refuse them if the column does not show it."""
    dates = list(filter(None, map(_match_year_last, first_rows)))
    if not dates:
        return True
    example = dates[0].string
    firsts = {int(date["first"]) for date in dates}
    seconds = {int(date["second"]) for date in dates}
    years = {int(date["year"]) for date in dates}
    # A year changes more slowly than a day or a month.
    if len(str(max(years))) <= 2 and len(firsts) < len(years):
        problem = f"may begin or end with its year. Write the year in full; or, if it is last: {_CHOOSE}"
        raise BadCellError(first_rows[example], f"{quoted(example)} {problem}")
    if max(firsts) > len(_MONTHS):
        return True
    if max(seconds) > len(_MONTHS):
        return False
    # Where the month comes first, nobody writes points.
    if dates[0]["mark"] == "." or all(int(date["first"]) == int(date["second"]) for date in dates):
        return True
    raise BadCellError(first_rows[example], f"{quoted(example)} may have the day or the month first. {_CHOOSE}")


def _days_since_epoch(date: str, dayfirst: bool, row: int) -> int:
    """Return the days from 1970 to a date in any of the forms that `DATE` matches."""
    fields = re.findall(r"\d+", date)
    name = re.search("[a-z]{3}", date.lower())
    if name:
        day, year = fields
        month = str(_MONTHS.index(name[0]) + 1)
    elif len(fields[0]) == _DIGITS_OF_A_YEAR:
        year, month, day = fields
    elif dayfirst:
        day, month, year = fields
    else:
        month, day, year = fields
    try:
        return (dt.date(_full_year(year), int(month), int(day)) - _EPOCH).days
    except ValueError:
        raise BadCellError(row, f"{quoted(date)} is no date: it was read as day {day} of month {month}.") from None


def _full_year(year: str) -> int:
    if len(year) == _DIGITS_OF_A_YEAR:
        return int(year)
    return _FIRST_SHORT_YEAR + (int(year) - _FIRST_SHORT_YEAR) % 100


def _parse_clocks(cells: Sequence[str | None], heading: str) -> ParsedColumn:
    """Return a column of times without dates, which are times of day or a stopwatch's."""
    clocks = {row: cell for row, cell in enumerate(cells) if cell is not None}
    for row, cell in clocks.items():
        if not is_clock(cell):
            raise BadCellError(row, f"{quoted(cell)} is not a time like the first in its column.")
    in_minutes = _begin_with_minutes(clocks, heading)
    ticks = [_ticks_of_clock(cell, row, in_minutes) for row, cell in clocks.items()]
    is_time_of_day = max(ticks) < _DAY and not in_minutes
    running = _past_midnights(ticks) if is_time_of_day else ticks
    notes = () if running == ticks else ("a step back of over 12 hours was read as passing midnight.",)
    start = next(iter(clocks.values()))
    return ParsedColumn(_seconds(cells, running), unit=f"s since {start}", notes=notes, is_computed=True)


def _begin_with_minutes(clocks: dict[int, str], heading: str) -> bool:
    """Return whether times like 12:30 are minutes and seconds, or refuse them if nothing tells."""
    if re.search(r"(?i)(?<![:a-z])(m+|min):s", heading):
        return True
    # AM and PM follow only hours.
    short = {row: cell for row, cell in clocks.items() if cell.count(":") == 1 and not cell.lower().endswith("m")}
    # Only seconds have a fraction.
    if any(not cell.replace(":", "").isdigit() for cell in short.values()):
        return True
    if short and not re.search(r"(?i)h:m", heading):
        row = min(short)
        problem = "may be hours and minutes, or minutes and seconds. Put (hh:mm) or (mm:ss) in the column's heading."
        raise BadCellError(row, f"{quoted(short[row])} {problem}")
    return False


def _past_midnights(ticks: Sequence[int]) -> list[int]:
    """Return times of day with a day added from each step back of over half a day on."""
    running = [ticks[0]]
    days = 0
    for before, after in pairwise(ticks):
        if after < before - _DAY // 2:
            days += 1
        running.append(after + days * _DAY)
    return running


def _ticks_of_clock(clock: str, row: int, in_minutes: bool = False) -> int:
    """Return the time since midnight, or since a stopwatch was started."""
    suffix = clock[-2:].lower()
    has_half_day = suffix in ("am", "pm")
    whole, _, fraction = clock.rstrip("AaPpMm \t\u00a0\u202f").replace(",", ".").partition(".")
    fields = [int(field[:_LONGEST_FIELD]) for field in whole.split(":")]
    # A leap second is the 60th.
    if max(fields[1:]) > 60 or (has_half_day and fields[0] > 12):
        raise BadCellError(row, f"{quoted(clock)} is no time of day.")
    if len(fields) == 2:
        fields = [0, *fields] if in_minutes else [*fields, 0]
    hours, minutes, seconds = fields
    if has_half_day:
        hours = hours % 12 + (12 if suffix == "pm" else 0)
    ticks = int(fraction[:_DIGITS_OF_TICKS].ljust(_DIGITS_OF_TICKS, "0"))
    return hours * _HOUR + minutes * _MINUTE + seconds * _SECOND + ticks


def _ticks_of_zone(zone: str | None) -> int:
    """Return how far a zone such as +02:00, -0530 or Z is ahead of UTC."""
    digits = re.sub(r"\D", "", zone or "")
    ticks = int(digits[:2] or 0) * _HOUR + int(digits[2:] or 0) * _MINUTE
    return -ticks if zone and "-" in zone else ticks
