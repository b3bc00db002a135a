"""What a crash or an interrupted copy leaves in a text file: a block of zeros, or half of its last number."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np

from keenfit.errors import InputError
from keenfit.files.formats.foreign import binary_error, is_binary
from keenfit.files.layout.cells import is_plain_number, quoted
from keenfit.files.layout.rows import Row

# A disk loses a sector of 512 bytes or more, which are 128 characters in UTF-32. No field is padded that far.
_LOST_BLOCK = 128
COMPARED_ROWS = 50
_ENOUGH_ROWS = 4  # to show how a column's numbers are written
_UNTYPED_ROWS = 40  # so many in one fixed format come from a program; a person may type a few alike, and then 2.0
_PADDED_EXPONENT = re.compile(r"[eE][-+]0\d$")  # which nobody types
_MOST = 0.8  # of the numbers above; one in ten is shorter than the rest, since it would end in 0
_ENDS_IN_NUMBER = re.compile(rb"(?<![\w.])\.?\d[-+.\deE]*\Z")
_ENDING = re.compile(r"(?:[.,]\d*)?(?:[eE][-+]?\d*)?$")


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
    codes = np.frombuffer(written, np.uint8)
    edges = np.flatnonzero(np.diff(codes == 0, prepend=False, append=False))
    starts = edges[::2]
    ends = edges[1::2]
    lengths = ends - starts
    if 2 * len(starts) > cleaned.count(b"\n") > 1:
        # Most lines have some, as in records of one length or in UTF-16 without its mark.
        is_lost = lengths >= max(_LOST_BLOCK, 2 * np.median(lengths))
    else:
        is_lost = np.array(
            [_has_taken_digits(written, start, end) for start, end in zip(starts, ends, strict=True)], bool
        )
    if is_lost.any():
        if is_binary(cleaned) and starts[0] == 0 and lengths[0] >= _LOST_BLOCK:
            raise InputError(f"{source} is damaged: it has {lengths[0]:,} NUL bytes where its format would be named.")
        if is_binary(cleaned):
            raise binary_error(cleaned, source)
        first = int(is_lost.argmax())
        line = len(written[: starts[first] + 1].splitlines())
        raise InputError(
            f"{source} is damaged: line {line} holds {lengths[first]:,} NUL bytes, as a crash or a bad disk leaves. "
            "What stood there is lost. Restore the file, or delete that line to read the rest."
        )
    padding = len(text) - len(written)
    if padding < _LOST_BLOCK and (cleaned.endswith((b"\n", b"\r")) or padding < 4):
        return cleaned, []
    return cleaned, [f"The file ends in {padding:,} NUL bytes, as after a crash, so rows may be lost at its end."]


def _has_taken_digits(text: bytes, start: int, end: int) -> bool:
    """Return whether a run of NULs is long, or stands in a number.

    A serial port sends one before a line, and C ends a text with one or pads it with several.
    """
    if end - start >= _LOST_BLOCK:
        return True
    before = text[max(0, start - _LOST_BLOCK) : start]
    follows_number = _ENDS_IN_NUMBER.search(before) is not None
    precedes_number = text[end : end + 1].isdigit() or text[end : end + 1] == b"."
    return (follows_number and precedes_number) or (end - start > 1 and (follows_number or precedes_number))


def judged_last_row(rows: Sequence[Row]) -> tuple[bool, list[str]]:
    """Return whether the last row of a file without a final line end was surely cut short, and a note if it may be.

    It was if its last number stops within an exponent, or lacks digits that a program surely wrote in every row above.
    """
    rows = [row for row in rows[-COMPARED_ROWS:] if not row.comment]
    if not rows:
        return False, []
    last = rows[-1]
    cell = last.cells[-1]
    above = [row.cells[-1] for row in rows[:-1] if len(row.cells) == len(last.cells) and is_plain_number(row.cells[-1])]
    if len(above) < _ENOUGH_ROWS or not re.fullmatch(r"[-+]?[\d.,]*(?:\d[eE][-+]?\d*)?", cell) or not cell:
        return False, []

    endings = {_ending_of(each) for each in above}
    # People and spreadsheets write no zeros at the end of a fraction, but a fixed format does.
    is_fixed = len(endings) == 1 and any(re.search(r"[eE]|[.,]\d*0$", each) for each in above)
    own = _ending_of(cell)
    usual = min(endings)
    lacks_digits = is_fixed and usual.startswith(own) and own != usual
    is_by_program = len(above) >= _UNTYPED_ROWS or any(map(_PADDED_EXPONENT.search, above))
    if own.endswith(("e", "E")) or (lacks_digits and is_by_program):
        return True, [f"Line {last.line}, which is cut short, was not read as data: {quoted(last.shown)}."]
    longer = sum(len(each.lstrip("+-")) > len(cell.lstrip("+-")) for each in above)
    if lacks_digits or (not is_fixed and longer > _MOST * len(above)):
        return False, [f"The file stops without a line end, so its last number, {cell}, may be cut short."]
    return False, []


def _ending_of(number: str) -> str:
    """Return how a number is written from its decimal mark on, with 0 for each digit and without signs."""
    ending = _ENDING.search(number)
    return re.sub(r"[-+]", "", re.sub(r"\d", "0", ending[0] if ending else ""))
