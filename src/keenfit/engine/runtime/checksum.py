"""This module passes over large arrays on all cores, for a checksum of their bits and the range of their values."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from xxhash import xxh3_64, xxh3_64_intdigest

from keenfit.engine.ir.graph import Array
from keenfit.engine.runtime.threads import in_parallel

_SHARE = 1 << 19  # so many values are worth handing to another thread
_PIECE = 1 << 16  # so many values stay in the processor's cache while they are read three times


class Scan(NamedTuple):
    """A scan tells whether all values are ``finite``, and whether all lie ``inside`` a range. NaN is neither."""

    checksum: int
    finite: bool
    inside: bool


class _ScannedShare(NamedTuple):
    """This is what one thread has found. ``extremes`` has the least and the greatest value of each piece."""

    digest: bytes
    extremes: list[float]


def checksum_of(values: Array) -> int:
    """Return the checksum of a contiguous array. It does not depend on the number of threads."""
    digests = in_parallel(_digest, _cut(values, _SHARE))
    return xxh3_64_intdigest(b"".join(digests))


def scan(values: Array, low: float = -math.inf, high: float = math.inf) -> Scan:
    """Return ``checksum_of(values)`` and what the same pass over memory shows of the values."""
    shares = in_parallel(_scan_share, _cut(values, _SHARE))
    extremes = [value for share in shares for value in share.extremes]
    return Scan(
        checksum=xxh3_64_intdigest(b"".join(share.digest for share in shares)),
        finite=all(map(math.isfinite, extremes)),
        inside=all(low <= value <= high for value in extremes),
    )


def _cut(values: Array, length: int) -> list[Array]:
    flat = values.reshape(-1)
    return [flat[begin : begin + length] for begin in range(0, flat.size, length)]


def _digest(share: Array) -> bytes:
    return xxh3_64(share.data).digest()


def _scan_share(share: Array) -> _ScannedShare:
    hasher = xxh3_64()
    extremes = []
    for piece in _cut(share, _PIECE):
        hasher.update(piece.data)
        extremes += [np.minimum.reduce(piece), np.maximum.reduce(piece)]
    return _ScannedShare(hasher.digest(), extremes)
