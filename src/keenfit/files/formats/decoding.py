"""The bytes of a text file are *normalised* here: to UTF-8, with a line feed at the end of each line."""

from __future__ import annotations

import math

import charset_normalizer

# In order of preference: a few letters in a header are too little to guess from, and a wrong guess garbles ± and µ.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252", "latin_1"]
_END_OF_DOS_FILE = b"\x1a"
_BYTE_ORDER_MARK = "\ufeff".encode()  # files that were joined have one in the middle


def normalised(data: bytes) -> bytes:
    return with_plain_line_ends(as_utf8(data))


def as_utf8(data: bytes) -> bytes:
    """Return text in the first of the usual encodings in which it is valid, as UTF-8 without invisible marks."""
    valid = charset_normalizer.from_bytes(data, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False)
    text = str(min(valid, key=lambda match: _ENCODINGS.index(match.encoding))).encode()
    for mark in (_END_OF_DOS_FILE, _BYTE_ORDER_MARK):
        if mark[:1] in text:  # the search for one byte is much the quickest
            text = text.replace(mark, b"")
    return text


def with_plain_line_ends(text: bytes) -> bytes:
    """Return text with a line feed for each line end. Python's csv module doubles the return on Windows."""
    if b"\r" not in text:
        return text
    return text.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
