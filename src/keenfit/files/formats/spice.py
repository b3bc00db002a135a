"""LTspice exports an AC analysis with a complex number in each cell, which becomes two columns here."""

from __future__ import annotations

import re

_NUMBER = rb"[-+]?\d\.\d+e[-+]\d+"
_POLAR = re.compile(rb"\((%b)dB,(%b)[^\s()]*\)" % (_NUMBER, _NUMBER))
_CARTESIAN = re.compile(rb"(%b),(%b)" % (_NUMBER, _NUMBER))
_START = re.compile(rb"Freq\.\t.*\n(?:Step Information.*\n)?%b\t(?P<first_cell>\S+)" % _NUMBER)


def is_ac_analysis(text: bytes) -> bool:
    """Return whether normalised text is the export of an AC analysis."""
    start = _START.match(text)
    return start is not None and any(pair.fullmatch(start["first_cell"]) for pair in (_POLAR, _CARTESIAN))


def with_pairs_split(text: bytes) -> bytes:
    """Return the export of an AC analysis with two columns for each trace, on the same lines."""
    header, _, rows = text.partition(b"\n")
    pair = _POLAR if _POLAR.search(rows) else _CARTESIAN
    parts = ("gain (dB)", "phase (°)") if pair is _POLAR else ("real", "imag")
    frequency, *traces = header.decode().rstrip().split("\t")
    names = [frequency, *(f"{trace} {part}" for trace in traces for part in parts)]
    return "\t".join(names).encode() + b"\n" + pair.sub(rb"\1\t\2", rows)
