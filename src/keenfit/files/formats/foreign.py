"""Files that are no table, though some of their lines could pass for one."""

from __future__ import annotations

import re

from keenfit.errors import InputError

SIGNATURE_BYTES = 1024
_END_BYTES = 1 << 16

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
_OTHERS = bytes(code for code in range(256) if code not in _CONTROLS)

_YAML_LINE = re.compile(rb"""\s*(?:-(?:\s|$)|[\w "'.-]+:(?:\s|$))""")
_YAML_NESTING = re.compile(rb"(?m)^[ \w-]+:[ ]*\n(?: *- | +[\w ]+:\s|-$)")


def refuse_by_signature(start: bytes, source: str) -> None:
    """`start` is the first `SIGNATURE_BYTES` of a file."""
    for signature, problem in _SIGNATURES.items():
        if re.match(signature, start, re.DOTALL):
            raise InputError(f"{source} {problem}.")


def refuse_unless_table(text: bytes, source: str) -> None:
    """`text` is normalised."""
    controls = text.translate(None, _OTHERS)
    # A logger frames its lines with one or two control characters; binary numbers bring all of them.
    variety = sum(code in controls for code in _CONTROLS)
    if variety >= 12 or (variety >= 4 and len(controls) > len(text) // 500):
        raise binary_error(text, source)
    head, tail = text[:_END_BYTES].lstrip(), text[-_END_BYTES:].rstrip()
    if notation := _notation(head, tail):
        raise InputError(f"{source} is {notation}, not a table. Export the table as CSV.")


def is_binary(text: bytes) -> bool:
    """A laxer test, for a file in which no table was found."""
    return bool(text.translate(None, _OTHERS))


def binary_error(text: bytes, source: str) -> InputError:
    """Names the line, since a text file may only be damaged from there on."""
    line = text.count(b"\n", 0, min(text.find(code) for code in _CONTROLS if code in text)) + 1
    return InputError(f"{source} holds binary data, not text, from line {line} on. {_EXPORT}.")


def _notation(head: bytes, tail: bytes) -> str | None:
    # Both ends count, since the settings above a table may be written in any of these.
    if re.match(rb'\{|\[\s*[-\d[{"]', head) and tail.endswith((b"}", b"]")):
        return "JSON"
    if re.match(rb"(?i)<(?:\?xml|!doctype|html|table)", head) and tail.endswith(b">"):
        return "XML or HTML"
    if _YAML_NESTING.search(head):
        lines = [line for line in head.splitlines() if line.strip() and not line.lstrip().startswith(b"#")]
        last = tail.rpartition(b"\n")[2]
        if _YAML_LINE.match(last) and 2 * sum(bool(_YAML_LINE.match(line)) for line in lines) > len(lines):
            return "YAML"
    return None
