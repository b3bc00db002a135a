"""A crash or an interrupted copy leaves a block of zeros in a text file, or half of its last number."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from keenfit.errors import InputError
from keenfit.files.formats.foreign import binary_error, is_binary
from keenfit.files.layout.cells import is_plain_number, quoted
from keenfit.files.layout.rows import Row, without_comments
from keenfit.files.layout.splitting import rows_of

# A disk loses a sector of 512 bytes or more, which are 128 characters in UTF-32. No field is padded that far.
_LOST_BLOCK = 128
_LONGEST_TERMINATOR = 3  # NUL bytes, by which a program may end a text that has no final line end

_COMPARED_ROWS = 50  # at the end of a file; further up, numbers may be of another size
_ENOUGH_ROWS = 4  # to show how a column's numbers are written
_UNTYPED_ROWS = 40  # so many in one fixed format come from a program; a person may type a few alike, and then 2.0
_MOST = 0.8  # of the numbers above; one in ten is shorter than the rest, since it would end in 0

_has_padded_exponent = re.compile(r"[eE][-+]0\d$").search  # which nobody types
# People and spreadsheets write no zeros at the end of a fraction, but a fixed format does.
_shows_fixed_format = re.compile(r"[eE]|[.,]\d*0$").search
_is_start_of_number = re.compile(r"(?=.)[-+]?[\d.,]*(?:\d[eE][-+]?\d*)?").fullmatch
_ends_in_number = re.compile(rb"(?<![\w.])\.?\d[-+.\deE]*\Z").search
_FRACTION_AND_EXPONENT = re.compile(r"(?:[.,]\d*)?(?:[eE][-+]?\d*)?$")


class Ending(NamedTuple):
    """An ending says whether a file's last line was surely cut short, and has a note if it may have been."""

    is_cut: bool
    notes: list[str]


def without_zeros(text: bytes, source: str) -> tuple[bytes, list[str]]:
    """Return UTF-8 text without the NUL bytes that only pad it, and a note on those at its end.

    NULs that stand where rows were lost are refused, since the halves of two rows would join to one.
    """
    if b"\0" not in text:
        return text, []
    written = text.rstrip(b"\0")
    cleaned = written.replace(b"\0", b"")
    if not cleaned.strip():
        raise InputError(f"{source} is damaged: it holds nothing but NUL bytes.")
    _refuse_lost_block(written, cleaned, source)
    padding = len(text) - len(written)
    if padding <= _LONGEST_TERMINATOR or (padding < _LOST_BLOCK and cleaned.endswith((b"\n", b"\r"))):
        return cleaned, []
    return cleaned, [f"The file ends in {padding:,} NUL bytes, as after a crash, so rows may be lost at its end."]


def _refuse_lost_block(text: bytes, cleaned: bytes, source: str) -> None:
    """Refuse a text in which a run of NULs stands for something that was lost. `cleaned` is the text without NULs."""
    is_zero = np.frombuffer(text, np.uint8) == 0
    edges = np.flatnonzero(np.diff(is_zero, prepend=False, append=False))
    starts = edges[::2]
    lengths = edges[1::2] - starts
    is_lost = _are_lost(text, starts, lengths, lines=cleaned.count(b"\n"))
    if not is_lost.any():
        return
    if is_binary(cleaned) and starts[0] == 0 and lengths[0] >= _LOST_BLOCK:
        raise InputError(f"{source} is damaged: it has {lengths[0]:,} NUL bytes where its format would be named.")
    if is_binary(cleaned):
        raise binary_error(cleaned, source)
    first = int(is_lost.argmax())
    line = len(text[: starts[first] + 1].splitlines())
    raise InputError(
        f"{source} is damaged: line {line} holds {lengths[first]:,} NUL bytes, as a crash or a bad disk leaves. "
        "What stood there is lost. Restore the file, or delete that line to read the rest."
    )


def _are_lost(text: bytes, starts: NDArray[np.intp], lengths: NDArray[np.intp], lines: int) -> NDArray[np.bool_]:
    """Return which runs of NULs are damage, and not padding."""
    if 2 * len(starts) > lines > 1:
        # Most lines have some, as in records of one length or in UTF-16 without its mark.
        return np.asarray(lengths >= max(_LOST_BLOCK, 2 * np.median(lengths)))
    return np.array([_has_taken_digits(text, *run) for run in zip(starts, lengths, strict=True)], bool)


def _has_taken_digits(text: bytes, start: int, length: int) -> bool:
    """Return whether a run of NULs is long, or stands in a number.

    A serial port sends one before a line, and C ends a text with one or pads it with several.
    """
    if length >= _LOST_BLOCK:
        return True
    follows_number = bool(_ends_in_number(text[max(0, start - _LOST_BLOCK) : start]))
    precedes_number = text[start + length] in b"0123456789."
    if length == 1:
        return follows_number and precedes_number
    return follows_number or precedes_number


def start_of_compared_rows(text: bytes) -> int:
    """Return the offset of the lines at the end of a text with which its last line is compared."""
    start = len(text) + 1
    for _ in range(_COMPARED_ROWS):
        start = text.rfind(b"\n", 0, max(0, start - 1)) + 1
    return start


def judged_ending(text: bytes, separator: str) -> Ending:
    """Return whether the last line of a normalised text was cut short, which it can be only without a line end."""
    if text[-1:].isspace():
        return Ending(False, [])
    start = start_of_compared_rows(text)
    rows = without_comments(rows_of(text, separator, start, text.count(b"\n", 0, start) + 1))
    if not rows or rows[-1].line != text.count(b"\n") + 1:
        return Ending(False, [])
    return _judged_last_row(rows)


def _judged_last_row(rows: Sequence[Row]) -> Ending:
    """Return whether the last of these rows was cut short.

    It was if its last number stops within an exponent, or lacks digits that a program surely wrote in every row above.
    """
    *others, last = rows
    cell = last.cells[-1]
    above = [row.cells[-1] for row in others if len(row.cells) == len(last.cells) and is_plain_number(row.cells[-1])]
    if len(above) < _ENOUGH_ROWS or not _is_start_of_number(cell):
        return Ending(False, [])

    own = _format_of(cell)
    fixed = _fixed_format_of(above)
    if fixed is None:
        may_lack_digits = sum(_length_of(number) > _length_of(cell) for number in above) > _MOST * len(above)
    else:
        may_lack_digits = fixed.startswith(own) and own != fixed
    is_by_program = fixed is not None and (len(above) >= _UNTYPED_ROWS or any(map(_has_padded_exponent, above)))
    if own.endswith(("e", "E")) or (may_lack_digits and is_by_program):
        return Ending(True, [f"Line {last.line}, which is cut short, was not read as data: {quoted(last.shown)}."])
    if may_lack_digits:
        return Ending(False, [f"The file stops without a line end, so its last number, {cell}, may be cut short."])
    return Ending(False, [])


def _fixed_format_of(numbers: Sequence[str]) -> str | None:
    """Return the format that all these numbers have, if it is a fixed one."""
    formats = set(map(_format_of, numbers))
    return formats.pop() if len(formats) == 1 and any(map(_shows_fixed_format, numbers)) else None


def _format_of(number: str) -> str:
    """Return how a number is written from its decimal mark on, with 0 for each digit and without signs."""
    ending = _FRACTION_AND_EXPONENT.search(number)
    return re.sub(r"[-+]", "", re.sub(r"\d", "0", ending[0] if ending else ""))


def _length_of(number: str) -> int:
    return len(number.lstrip("+-"))
