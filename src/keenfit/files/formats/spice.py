"""LTspice's export of an AC analysis, in which a cell holds a complex number."""

from __future__ import annotations

import re

_NUMBER = rb"[-+]?\d\.\d+e[-+]\d+"
_POLAR = re.compile(rb"\((%b)dB,(%b)[^\s()]*\)" % (_NUMBER, _NUMBER))
_CARTESIAN = re.compile(rb"(%b),(%b)" % (_NUMBER, _NUMBER))
_START = re.compile(rb"Freq\.\t(.*)\n(?:Step Information.*\n)?%b\t(\S+)" % _NUMBER)


def is_ac_analysis(text: bytes) -> bool:
    """Return whether normalised text is such an export."""
    start = _START.match(text)
    return bool(start and (_POLAR.fullmatch(start[2]) or _CARTESIAN.fullmatch(start[2])))


def with_pairs_split(text: bytes) -> bytes:
    """Return such an export with two columns for each trace, on the same lines."""
    header, _, rows = text.partition(b"\n")
    is_polar = _POLAR.search(rows)
    parts = ("gain (dB)", "phase (°)") if is_polar else ("real", "imag")
    frequency, *traces = header.decode().rstrip().split("\t")
    names = [frequency, *(f"{trace} {part}" for trace in traces for part in parts)]
    return "\t".join(names).encode() + b"\n" + (_POLAR if is_polar else _CARTESIAN).sub(rb"\1\t\2", rows)
