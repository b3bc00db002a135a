"""These patterns tell what one cell of text holds. The public ones suit both `re` and Arrow's RE2."""

from __future__ import annotations

import re

_SPACE_BETWEEN_THOUSANDS = "[ '’\u00a0\u2009\u202f]"
_EXPONENT = r"(?:[eEdD][-+−]?\d+)?"  # Fortran writes D for double precision
PLUS_MINUS = r"\s*(?:\+-|\+/-|±)\s*"
_LONGEST_QUOTATION = 60  # characters, so that a message stays one or two lines


def number_pattern(mark: str) -> str:
    """Return the pattern of a number with this decimal mark, whose thousands the other mark or spaces may group."""
    other = "," if mark == "." else "."
    thousands = rf"(?:(?:[{other}]\d{{3}})+|(?:{_SPACE_BETWEEN_THOUSANDS}\d{{3}})+)"
    grouped = rf"[1-9]\d{{0,2}}{thousands}(?:[{mark}]\d+)?"
    # "1." is a number, but "1," is a number followed by a separator.
    fraction = r"[.]\d*" if mark == "." else r",\d+"
    return rf"[-+−]?(?:(?:\d+(?:{fraction})?|[{mark}]\d+){_EXPONENT}|{grouped})"


_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
DATE = (
    r"(?:\d{4}[-/.]\d\d?[-/.]\d\d?"  # 2024-03-12
    r"|\d\d?[-/.]\d\d?[-/.](?:\d{4}|\d\d)"  # 12.03.2024
    rf"|\d\d?\.?[- /]{_MONTH}[- /](?:\d{{4}}|\d\d)"  # 12-Mar-24
    rf"|{_MONTH} \d\d?,? \d{{4}})"  # March 12, 2024
)
CLOCK = r"\d+:\d\d(?::\d\d)?(?:[.,]\d+)?(?:\s?[AaPp][Mm])?"
ZONE = r"\s?(?:Z|UTC|GMT|[-+]\d\d(?::?\d\d)?)"

_NUMBER = f"(?:{number_pattern('.')}|{number_pattern(',')})"
_MOMENT = rf"{DATE}(?:(?:T|_|,?\s+){CLOCK}(?:{ZONE})?)?|{CLOCK}"
_SPREADSHEET_ERROR = r"#(?:N/[ABD]|NV|[A-Z][A-Z/0]+[!?])"

is_value = re.compile(f"{_NUMBER}(?:{PLUS_MINUS}{_NUMBER})?|{_MOMENT}").fullmatch
"""Match a number, which may carry its error, or a date or a time."""

is_moment = re.compile(_MOMENT).fullmatch
is_date = re.compile(DATE).fullmatch
is_clock = re.compile(CLOCK).fullmatch

# "#N/A" and "####" are what a spreadsheet writes for a number that it cannot give.
starts_comment = re.compile(rf"\s*(?!{_SPREADSHEET_ERROR}(?:[\s,;|]|$)|###+[,;\t]\s*[-+]?\d)(?:[#%!]|//)").match

split_at_any_separator = re.compile(r"[\s,;|]+").split

is_plain_number = re.compile(r"[-+]?(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:[eE][-+]?\d+)?").fullmatch
"""Match a number with either decimal mark, and without grouped thousands or an error."""

_stands_for_a_number = re.compile(
    rf"(?i:[-+]?(?:nan|inf|infinity)|∞|n/?a|n\.a\.|null|none)|{_SPREADSHEET_ERROR}|###+"
).fullmatch
_is_mistyped_number = re.compile(
    r"[-+−~<>≈(]*[.,]?\d(?!\d*\s?[^\W\d]{3})[^/^]*"  # 1.O5 or <0.1, but not 2theta or 1/s
    r"|[^\d=:]{0,7}[\dOol][.,]\d+"  # ca. 2.5, but not gain=2.5
    r"|[lIO]\d\d+"  # l25
).fullmatch


def is_meant_as_value(cell: str) -> bool:
    """Return whether a cell is a value or a failed one, such as ``1.O5``, ``ca. 2.5`` or ``NaN``, and not a label."""
    return bool(is_value(cell) or _stands_for_a_number(cell) or _is_mistyped_number(cell))


def plain_number(cell: str) -> float | None:
    """Return the number in a cell that `is_plain_number` matches, and None for any other cell."""
    return float(cell.replace(",", ".")) if is_plain_number(cell) else None


def quoted(text: str) -> str:
    """Return a cell or a line as a message shows it."""
    if len(text) > _LONGEST_QUOTATION:
        text = text[: _LONGEST_QUOTATION - len("...")] + "..."
    return repr(text)
