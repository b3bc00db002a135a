"""Parameters that give some nodes of a graph the wanted values, so that tied parameters move together."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from keenfit.engine.derivatives.forward import Derivatives
from keenfit.engine.ir.graph import Array, Node
from keenfit.engine.ir.structure import is_affine
from keenfit.engine.targets import twin

LOOSELY = 1e-5  # the weight of an equation that holds only where the others leave room for it
_DAMPING = 1e-11  # what no equation asks to move stays
_MOST_STEPS, _LONGEST_STEP, _SHORT_STEP = 8, 12.0, 1e-4  # in the logarithm of a parameter


def table_of(nodes: Sequence[Node], values: Array, inputs: Mapping[str, Any], known: Mapping[Node, Any]) -> Array:
    """(problems, ..., nodes). The arrays in ``known`` may have one more axis than the problems."""
    extra = max((np.ndim(array) for array in known.values()), default=1) > 1
    answers = twin.evaluate(nodes, values.T[..., None] if extra else values.T, inputs, known=known)
    table = np.empty((*np.broadcast_shapes((len(values), *[1] * extra), *(one.shape for one in answers)), len(nodes)))
    for k, answer in enumerate(answers):
        table[..., k] = answer
    return table


class Equations:
    """In the parameters ``unknowns``. If they are of ``sizes``, they are for the logarithm of each node's size."""

    def __init__(self, nodes: Sequence[Node], unknowns: Sequence[int], sizes: bool) -> None:
        self.nodes, self.unknowns, self._sizes = tuple(nodes), list(unknowns), sizes
        entries = [(e, u) for e, node in enumerate(nodes) for u, k in enumerate(unknowns) if node.varies >> k & 1]
        derivatives = Derivatives(careful=True)
        self._slopes = tuple(derivatives.of(nodes[e], unknowns[u]) for e, u in entries)
        self._entries = np.array(entries, np.int64).reshape(-1, 2).T
        # The others move by factors, and so keep their sign.
        self._adds = np.array([not sizes and all(is_affine(node, 1 << k) for node in nodes) for k in unknowns], bool)
        self._linear = not sizes and all(is_affine(node, sum(1 << k for k in unknowns)) for node in nodes)

    @np.errstate(all="ignore")
    def solve(
        self, values: Array, inputs: Mapping[str, Any], known: Mapping[Node, Any], targets: Any, weights: Array
    ) -> Array:
        """``weights`` is (problems, equations). Newton's method, with the least move that does it."""
        if not self.unknowns:
            return values
        values, count, size = values.copy(), len(self.nodes), len(self.unknowns)
        now = values[:, self.unknowns]
        now = np.where(np.isfinite(now) & (self._adds | (now != 0)), now, 1.0)
        for _ in range(1 if self._linear else _MOST_STEPS):
            values[:, self.unknowns] = now
            table = table_of(self.nodes + self._slopes, values, inputs, known)
            levels, slopes = table[:, :count], np.zeros((len(values), count, size))
            slopes[:, self._entries[0], self._entries[1]] = table[:, count:]
            if self._sizes:
                levels, slopes = np.log(abs(levels)), slopes / levels[..., None]
            step = _least_move(slopes * np.where(self._adds, 1, now)[:, None], targets - levels, weights)
            before, now = (
                now,
                np.where(self._adds, now + step, now * np.exp(np.clip(step, -_LONGEST_STEP, _LONGEST_STEP))),
            )
            if not (abs(now - before) > (_SHORT_STEP if self._sizes else _SHORT_STEP**2) * abs(now)).any():
                break
        values[:, self.unknowns] = now
        return values


def _least_move(slopes: Array, wanted: Array, weights: Array) -> Array:
    usable = np.isfinite(wanted + slopes.sum(axis=2)) & (weights > 0)
    slopes = np.where(usable[..., None], slopes, 0)
    columns = abs(slopes).max(axis=1, keepdims=True) + 1e-300
    slopes = slopes / columns
    rows = np.sqrt(weights) / (abs(slopes).max(axis=2) + 1e-300)
    slopes, wanted = slopes * rows[..., None], np.where(usable, wanted * rows, 0)
    normal = slopes.swapaxes(1, 2) @ slopes + _DAMPING * np.eye(slopes.shape[2])
    right = np.nan_to_num(slopes.swapaxes(1, 2) @ wanted[..., None], posinf=0, neginf=0)
    return np.asarray(np.linalg.solve(normal, right)[..., 0] / columns[:, 0])
