"""Files that are no table are refused here, since some of their lines could pass for one."""

from __future__ import annotations

import re

from keenfit.errors import InputError

SIGNATURE_BYTES = 1024
"""Every format shows within this many bytes from the start of a file."""

_END_BYTES = 1 << 16  # at each end of a text, in which its notation shows

_EXPORT = "Export the table as CSV or Parquet"
_SIGNATURES = {
    rb"\x1f\x8b|\xfd7zXZ|BZh\d1AY|\x28\xb5\x2f\xfd|\x04\x22\x4d\x18": "is compressed. Unpack it first",
    rb"7z\xbc\xaf|Rar!\x1a|.{257}ustar[\0 ]": "is an archive. Unpack it first",
    rb"MATLAB \d\.\d MAT-file": f"is a binary MATLAB file. {_EXPORT}",
    rb"CDF\x05": "is a netCDF file of the kind CDF-5. Convert it with nccopy -k nc4",
    rb"\x0e\x03\x13\x01": f"is a binary HDF4 file. {_EXPORT}",
    rb"SQLite format 3\0": f"is a binary SQLite database. {_EXPORT}",
    rb"ARROW1\0": f"is a binary Arrow file. {_EXPORT}",
    rb"RIFF....WAVE": f"is a binary sound file. {_EXPORT}",
    rb"%PDF|%!PS": "is a PDF or PostScript file. Export the table as CSV",
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|II\*\0|MM\0\*|BM....\0\0\0\0|RIFF....WEBP": "is a picture, not a table",
    rb"P[1-6]\n(?:#[^\n]*\n)*\d+ \d+\s": "is a picture, not a table",
    rb"\x80[\x02-\x05]|\(+[ld]p0\n|c[\w.]+\n\w+\np0\n": f"is a pickle, which is never loaded. {_EXPORT}",
}

# Line ends, tabs, padding, Ctrl-Z and a terminal's colours all occur in text.
_CONTROLS = bytes(code for code in range(32) if code not in b"\0\t\n\v\f\r\x1a\x1b")
_ALL_BUT_CONTROLS = bytes(code for code in range(256) if code not in _CONTROLS)
# A logger frames its lines with one or two control characters; binary numbers bring all of them.
_MANY_KINDS_OF_CONTROLS = 12
_SEVERAL_KINDS_OF_CONTROLS = 4
_BYTES_PER_STRAY_CONTROL = 500  # noise on a serial line brings several kinds, but seldom

_is_yaml_line = re.compile(rb"""\s*(?:-(?:\s|$)|[\w "'.-]+:(?:\s|$))""").match
_has_yaml_nesting = re.compile(rb"(?m)^[ \w-]+:[ ]*\n(?: *- | +[\w ]+:\s|-$)").search


def refuse_by_signature(start: bytes, source: str) -> None:
    """Refuse a file whose first `SIGNATURE_BYTES` are those of a format that is not read."""
    for signature, problem in _SIGNATURES.items():
        if re.match(signature, start, re.DOTALL):
            raise InputError(f"{source} {problem}.")


def refuse_unless_table(text: bytes, source: str) -> None:
    """Refuse a normalised text that is binary data, JSON, XML or YAML."""
    controls = _controls_in(text)
    kinds = sum(code in controls for code in _CONTROLS)
    are_frequent = len(controls) > len(text) // _BYTES_PER_STRAY_CONTROL
    if kinds >= _MANY_KINDS_OF_CONTROLS or (kinds >= _SEVERAL_KINDS_OF_CONTROLS and are_frequent):
        raise binary_error(text, source)
    notation = _notation(text[:_END_BYTES].lstrip(), text[-_END_BYTES:].rstrip())
    if notation:
        raise InputError(f"{source} is {notation}, not a table. Export the table as CSV.")


def is_binary(text: bytes) -> bool:
    """Return whether a text has any control character. That is sign enough where no table was found in it."""
    return bool(_controls_in(text))


def binary_error(text: bytes, source: str) -> InputError:
    """Return the error for binary data. It names the line, since a text file may only be damaged from there on."""
    first = min(text.find(code) for code in _CONTROLS if code in text)
    line = text.count(b"\n", 0, first) + 1
    return InputError(f"{source} holds binary data, not text, from line {line} on. {_EXPORT}.")


def _controls_in(text: bytes) -> bytes:
    return text.translate(None, delete=_ALL_BUT_CONTROLS)


def _notation(head: bytes, tail: bytes) -> str | None:
    """Return the notation that both ends of a text are in. The settings above a table may be written in any."""
    if re.match(rb'\{|\[\s*[-\d[{"]', head) and tail.endswith((b"}", b"]")):
        return "JSON"
    if re.match(rb"(?i)<(?:\?xml|!doctype|html|table)", head) and tail.endswith(b">"):
        return "XML or HTML"
    return "YAML" if _is_yaml(head, tail) else None


def _is_yaml(head: bytes, tail: bytes) -> bool:
    last_line = tail.rpartition(b"\n")[2]
    if not _is_yaml_line(last_line) or not _has_yaml_nesting(head):
        return False
    lines = [line for line in head.splitlines() if line.strip() and not line.lstrip().startswith(b"#")]
    return 2 * sum(bool(_is_yaml_line(line)) for line in lines) > len(lines)
