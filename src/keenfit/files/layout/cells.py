"""What one cell of text looks like. The patterns suit both `re` and Arrow's RE2."""

from __future__ import annotations

import re

_GROUP = "[ '’\u00a0\u2009\u202f]"
_EXPONENT = r"(?:[eEdD][-+−]?\d+)?"
PLUS_MINUS = r"\s*(?:\+-|\+/-|±)\s*"


def number_pattern(mark: str) -> str:
    """A number with this decimal mark, whose thousands may be grouped by the other mark or by spaces."""
    other = "," if mark == "." else "."
    grouped = rf"[1-9]\d{{0,2}}(?:(?:[{other}]\d{{3}})+|(?:{_GROUP}\d{{3}})+)(?:[{mark}]\d+)?"
    fraction = r"[.]\d*" if mark == "." else r",\d+"
    return rf"[-+−]?(?:(?:\d+(?:{fraction})?|[{mark}]\d+){_EXPONENT}|{grouped})"


_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
DATE = (
    r"(?:\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](?:\d{4}|\d\d)"
    rf"|\d\d?\.?[- /]{_MONTH}[- /](?:\d{{4}}|\d\d)|{_MONTH} \d\d?,? \d{{4}})"
)
CLOCK = r"\d+:\d\d(?::\d\d)?(?:[.,]\d+)?(?:\s?[AaPp][Mm])?"
ZONE = r"\s?(?:Z|UTC|GMT|[-+]\d\d(?::?\d\d)?)"

_NUMBER = f"(?:{number_pattern('.')}|{number_pattern(',')})"
_MOMENT = rf"{DATE}(?:(?:T|_|,?\s+){CLOCK}(?:{ZONE})?)?|{CLOCK}"
_SPREADSHEET_ERROR = r"#(?:N/[ABD]|NV|[A-Z][A-Z/0]+[!?])"

is_value = re.compile(f"{_NUMBER}(?:{PLUS_MINUS}{_NUMBER})?|{_MOMENT}").fullmatch
is_plain_number = re.compile(r"[-+]?(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:[eE][-+]?\d+)?").fullmatch
is_moment = re.compile(_MOMENT).fullmatch
is_date = re.compile(DATE).fullmatch
is_clock = re.compile(CLOCK).fullmatch
is_no_number = re.compile(
    rf"(?i:[-+]?(?:nan|inf|infinity)|∞|n/?a|n\.a\.|null|none)|{_SPREADSHEET_ERROR}|###+"
).fullmatch

# "#N/A" and "####" are what a spreadsheet writes for a number that it cannot give.
starts_comment = re.compile(rf"\s*(?!{_SPREADSHEET_ERROR}(?:[\s,;|]|$)|###+[,;\t]\s*[-+]?\d)(?:[#%!]|//)").match

_mistyped = re.compile(r"[-+−~<>≈(]*[.,]?\d(?!\d*\s?[^\W\d]{3})[^/^]*|[^\d=:]{0,7}[\dOol][.,]\d+|[lIO]\d\d+").fullmatch


def is_meant_as_value(cell: str) -> bool:
    """Whether a cell is a value or a failed one, such as ``1.O5``, ``ca. 2.5`` or ``NaN``, rather than a label."""
    return bool(is_value(cell) or is_no_number(cell) or _mistyped(cell))


def quoted(text: str) -> str:
    """A cell or a line as a message shows it."""
    return repr(text if len(text) <= 60 else text[:57] + "...")
