"""A sum of kernels is a kernel too, so the loop can call it without Python."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from keenfit.engine.ir.graph import Array
from keenfit.engine.runtime.jit import address
from keenfit.engine.runtime.kernel import NativeCall
from keenfit.engine.targets.native import Floats, Ints, kernel_at, native, packed


class _Parts(NamedTuple):
    """Part k of a sum has a kernel and a table. Its parameters are at ``places[ends[k] : ends[k + 1]]`` among all."""

    size: int
    parts: int
    kernels: Ints
    tables: Ints
    ends: Ints
    places: Ints


class NativeSum:
    """``call`` writes the value, the gradient and the Hessian of a sum. It holds for as long as this object lives."""

    def __init__(self, calls: Sequence[NativeCall], places: Sequence[Array], size: int) -> None:
        self._parts = _Parts(
            size=size,
            parts=len(calls),
            kernels=np.array([call.function for call in calls], np.int64),
            tables=np.array([call.table for call in calls], np.int64),
            ends=np.cumsum([0, *map(len, places)], dtype=np.int64),
            places=np.concatenate(places, dtype=np.int64),
        )
        self._table = np.frombuffer(bytearray(packed(self._parts)), np.int64)
        work = sum(call.work + len(own) ** 2 for call, own in zip(calls, places, strict=True))
        self.call = NativeCall(native(_add_parts).address, address(self._table), work)


def _add_parts(parts: _Parts, theta: Floats, row: Ints, answer: Floats, first: int, last: int) -> int:
    """Write the sum's answer at one vector, using the memory after it. Return how many parts were doubtful."""
    size = parts.size
    length = 1 + size + size * size
    own_theta = answer[length:]
    own = own_theta[size:]
    for cell in range(length):
        answer[cell] = 0.0
    doubtful = 0
    for k in range(parts.parts):
        places = parts.places[parts.ends[k] :]
        count = parts.ends[k + 1] - parts.ends[k]
        for i in range(count):
            own_theta[i] = theta[places[i]]
        kernel = kernel_at(parts.kernels[k])
        doubtful += kernel(parts.tables[k], own_theta, row, own, first, last)
        answer[0] += own[0]
        for i in range(count):
            answer[1 + places[i]] += own[1 + i]
            for j in range(count):
                answer[1 + size + places[i] * size + places[j]] += own[1 + count + i * count + j]
    return doubtful
