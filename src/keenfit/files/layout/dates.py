"""Columns of dates and times to seconds since the first row."""

from __future__ import annotations

import contextlib
import datetime as dt
import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from keenfit.files.layout.cells import CLOCK, DATE, ZONE, is_clock, quoted
from keenfit.files.layout.clock_changes import checked_for_clock_change
from keenfit.files.table import BadCellError, ParsedColumn

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_SECOND = 10**9
_DAY = 86400 * _SECOND
_date_and_time = re.compile(rf"({DATE})(?:(?:T|_|,?\s+)({CLOCK})({ZONE})?)?").fullmatch
_year_last = re.compile(r"(\d\d?)([-/.])(\d\d?)[-/.](\d+)").fullmatch
_CHOOSE = "Give dayfirst=True or dayfirst=False (--dayfirst or --monthfirst)."


def seconds_since_first(moments: pa.ChunkedArray) -> ParsedColumn:
    """Convert Arrow timestamps. Whole ticks are subtracted first, so no digit is lost to the epoch."""
    present = moments.drop_null()
    if not len(present):
        return ParsedColumn(np.full(len(moments), np.nan))
    ticks = pc.subtract(moments.cast(pa.int64()), present[0].value).cast(pa.float64(), safe=False)
    per_second = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}[moments.type.unit]
    start = str(np.datetime64(present[0].value, moments.type.unit)).replace("T", " ")
    start = start.rstrip("0").rstrip(".") if "." in start else start
    unit = f"s since {start} UTC" if moments.type.tz else f"s since {start}"
    column = ParsedColumn(np.asarray(ticks) / per_second, unit=unit, is_computed=True)
    return column if moments.type.tz else checked_for_clock_change(column, np.datetime64(start))


def parse_moments(cells: pa.ChunkedArray, dayfirst: bool | None, heading: str = "") -> ParsedColumn:
    """Parse trimmed cells, of which the empty ones are null. The heading may say ``mm:ss`` or ``hh:mm``."""
    if is_clock(cells.drop_null()[0].as_py()):
        return _parse_clocks(cells.to_pylist(), heading)
    for zone in (None, "UTC"):
        with contextlib.suppress(pa.ArrowInvalid):
            return seconds_since_first(cells.cast(pa.timestamp("ns", zone)))
    return _parse_dates(cells.to_pylist(), dayfirst)


def _parse_dates(cells: Sequence[str | None], dayfirst: bool | None) -> ParsedColumn:
    first_rows: dict[str, int] = {}
    dates, times, zoned = [], [], None
    for row, cell in enumerate(cells):
        if cell is None:
            continue
        match = _date_and_time(cell)
        if not match:
            raise BadCellError(row, f"{quoted(cell)} is not a date like the first in its column.")
        date, clock, zone = match.groups()
        zoned = bool(zone) if zoned is None else zoned
        if zoned != bool(zone):
            raise BadCellError(row, f"{quoted(cell)} mixes times with and without a time zone in one column.")
        first_rows.setdefault(date, row)
        dates.append(date)
        times.append((_nanoseconds(clock, row) if clock else 0) - _offset(zone))

    dayfirst = _day_comes_first(first_rows) if dayfirst is None else dayfirst
    days = {date: _day_number(date, dayfirst, row) for date, row in first_rows.items()}
    ticks = [days[date] * _DAY + time for date, time in zip(dates, times, strict=True)]
    start = str(np.datetime64(ticks[0] // 1000, "us")).replace("T", " ").rstrip("0").rstrip(".")
    column = _elapsed(cells, ticks, start + (" UTC" if zoned else ""))
    return column if zoned else checked_for_clock_change(column, np.datetime64(start))


def _day_comes_first(first_rows: dict[str, int]) -> bool:
    doubtful = [match for date in first_rows if (match := _year_last(date))]
    if not doubtful:
        return True
    date = doubtful[0][0]
    firsts, seconds, years = ({int(match[part]) for match in doubtful} for part in (1, 3, 4))
    if max(years) < 100 and len(firsts) < len(years):
        problem = f"{quoted(date)} may begin or end with its year. Write the year in full; or, if it is last: {_CHOOSE}"
        raise BadCellError(first_rows[date], problem)
    if max(firsts) > 12 or max(seconds) > 12:
        return max(firsts) > 12
    if doubtful[0][2] == "." or all(int(match[1]) == int(match[3]) for match in doubtful):
        return True
    raise BadCellError(first_rows[date], f"{quoted(date)} may have the day or the month first. {_CHOOSE}")


def _day_number(date: str, dayfirst: bool, row: int) -> int:
    fields = re.findall(r"\d+", date)
    if name := re.search("[a-z]{3}", date.lower()):
        day, year = fields
        month = str(_MONTHS.index(name[0]) + 1)
    elif len(fields[0]) == 4:
        year, month, day = fields
    else:
        day, month, year = fields if dayfirst else (fields[1], fields[0], fields[2])
    century = 0 if len(year) == 4 else 2000 if int(year) < 69 else 1900  # as POSIX reads %y
    try:
        return (dt.date(century + int(year), int(month), int(day)) - dt.date(1970, 1, 1)).days
    except ValueError:
        raise BadCellError(row, f"{quoted(date)} is no date: it was read as day {day} of month {month}.") from None


def _parse_clocks(cells: Sequence[str | None], heading: str) -> ParsedColumn:
    in_minutes = bool(re.search(r"(?i)(?<![:a-z])(m+|min):s", heading))
    in_hours = bool(re.search(r"(?i)h:m", heading))
    present = [(row, cell) for row, cell in enumerate(cells) if cell is not None]
    for row, cell in present:
        if not is_clock(cell):
            raise BadCellError(row, f"{quoted(cell)} is not a time like the first in its column.")
    short = [(row, cell) for row, cell in present if cell.count(":") == 1 and not cell.lower().endswith("m")]
    in_minutes = in_minutes or any(not cell.replace(":", "").isdigit() for _, cell in short)
    if short and not (in_minutes or in_hours):
        row, cell = short[0]
        problem = "may be hours and minutes, or minutes and seconds. Put (hh:mm) or (mm:ss) in the column's heading."
        raise BadCellError(row, f"{quoted(cell)} {problem}")

    ticks = [_nanoseconds(cell, row, in_minutes) for row, cell in present]
    midnights = 0
    if max(ticks) < _DAY and not in_minutes:
        for index in range(1, len(ticks)):
            midnights += ticks[index] + midnights * _DAY < ticks[index - 1] - _DAY // 2
            ticks[index] += midnights * _DAY
    notes = ("a step back of over 12 hours was read as passing midnight.",) if midnights else ()
    return _elapsed(cells, ticks, present[0][1], notes)


def _nanoseconds(clock: str, row: int, in_minutes: bool = False) -> int:
    half_day = clock[-2:].lower()
    whole, _, fraction = clock.rstrip("AaPpMm \t\u00a0\u202f").replace(",", ".").partition(".")
    fields = [int(field[:18]) for field in whole.split(":")]
    if max(fields[1:]) > 60 or (half_day in ("am", "pm") and fields[0] > 12):
        raise BadCellError(row, f"{quoted(clock)} is no time of day.")
    hours, minutes, seconds = fields if len(fields) == 3 else [0, *fields] if in_minutes else [*fields, 0]
    if half_day in ("am", "pm"):
        hours = hours % 12 + 12 * (half_day == "pm")
    return ((hours * 60 + minutes) * 60 + seconds) * _SECOND + int(fraction[:9].ljust(9, "0"))


def _offset(zone: str | None) -> int:
    digits = re.sub(r"\D", "", zone or "").ljust(4, "0")
    return (-1 if "-" in (zone or "") else 1) * (int(digits[:2]) * 60 + int(digits[2:])) * 60 * _SECOND


def _elapsed(
    cells: Sequence[str | None], ticks: Sequence[int], start: str, notes: tuple[str, ...] = ()
) -> ParsedColumn:
    values = np.full(len(cells), np.nan)
    values[[cell is not None for cell in cells]] = [(tick - ticks[0]) / _SECOND for tick in ticks]
    return ParsedColumn(values, unit=f"s since {start}", notes=notes, is_computed=True)
