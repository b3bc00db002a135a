"""A histogram model as the kernel's tables, with its parameters in the order in which they are solved for."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from keenfit.costs.tables import kernel
from keenfit.engine.ir.graph import Array
from keenfit.engine.runtime.jit import address
from keenfit.engine.targets.native import native

_WORTH_BLOCKS = 60  # parameters of single bins; with fewer, one dense factorisation is quicker
_NOTHING = np.zeros(1)


class Entries(NamedTuple):
    """Effects of parameters, in any order: on samples for ``norms``, else on cells. ``numbers`` is (entries, 2)."""

    owners: Array
    parameters: Array
    numbers: Array

    @classmethod
    def of(cls, owners: Any, parameters: Any, *numbers: Any) -> Entries:
        table = np.array(numbers, np.float64).reshape(len(numbers), len(owners)).T
        return cls(np.asarray(owners, np.int64), np.asarray(parameters, np.int64), table)

    def taken(self, which: Array) -> Entries:
        return Entries(*(array[which] for array in self))


def _joining() -> Array:
    """From the value and two derivatives at 1 and at −1 to the coefficients of α to α⁶."""
    powers = np.arange(1, 7)
    rows = [
        row
        for side in (1.0, -1.0)
        for row in (side**powers, powers * side ** (powers - 1), powers * (powers - 1) * side**powers)
    ]
    return np.linalg.inv(rows)


_JOINING = _joining()


def _norm_numbers(down: Array, up: Array) -> Array:
    rise, fall = np.log(up), np.log(down)
    ends = np.array([up - 1, up * rise, up * rise**2, down - 1, -down * fall, down * fall**2])
    return np.column_stack([(_JOINING @ ends).T, rise, fall])


class Jets(NamedTuple):
    """For each problem: the value of each cell and of each bin, and the derivatives that were asked for."""

    cells: Array
    means: Array
    derivatives: Array


class Tables:
    """``spans`` has each sample's first bin and number of bins; cells are numbered sample after sample. The ``norms``
    hold factors (down, up), and the ``shifts`` changes (down, up) of a cell.

    Inside, the ``shared`` parameters come first. With ``blocks``, those that belong to one bin follow as ``own`` (bins,
    m), padded with the place one beyond the last. A row of derivatives has the shared ones, and then that bin's.
    """

    def __init__(
        self,
        count: int,
        bins: int,
        spans: Array,
        norms: Entries,
        shifts: Entries,
        factors: Entries,
        blocks: bool = False,
    ) -> None:
        self.count, self.bins, self.first_cells = count, bins, np.append(0, np.cumsum(spans[:, 1]))
        self.cells = int(self.first_cells[-1])
        self.bin_of = np.arange(self.cells) + np.repeat(spans[:, 0] - self.first_cells[:-1], spans[:, 1])
        norms = norms.taken(np.flatnonzero((norms.numbers != 1).any(axis=1)))
        shifts = shifts.taken(np.flatnonzero(shifts.numbers.any(axis=1)))
        norms, shifts, factors = (one.taken(np.argsort(one.owners, kind="stable")) for one in (norms, shifts, factors))
        self.own = (
            self._own(factors, [norms.parameters, shifts.parameters]) if blocks else np.zeros((bins, 0), np.int64)
        )
        self.shared = np.setdiff1d(np.arange(count), self.own)
        self._order, self.width = np.append(self.shared, self.own), len(self.shared) + self.own.shape[1]
        inside = np.zeros(count + 1, np.int64)
        inside[self._order] = np.arange(len(self._order))
        columns = np.append(np.arange(len(self.shared)), np.tile(np.arange(len(self.shared), self.width), bins))
        arrays = [self.first_cells, spans[:, 0]]
        for entries, owners in ((norms, len(spans)), (shifts, self.cells), (factors, self.cells)):
            arrays += [np.searchsorted(entries.owners, np.arange(owners + 1)), inside[entries.parameters]]
        arrays.append(columns)
        sizes = [len(spans), bins, len(self._order), self.width, self.cells, 8 * len(norms.owners)]
        begins = kernel.HEADER + np.cumsum([0, *map(len, arrays[:-1])])
        self._index = np.concatenate([sizes, begins, *arrays]).astype(np.int64)
        down, up = shifts.numbers.T
        parts = np.column_stack([up - down, up + down]) / 2
        self._numbers = np.concatenate([_norm_numbers(*norms.numbers.T).ravel(), parts.ravel(), _NOTHING])
        self._room = 6 * len(self._order) + 2 * int(np.bincount(norms.owners).max(initial=0)) + 2
        self.entries = len(norms.owners) + len(shifts.owners) + len(factors.owners) + self.cells

    def _own(self, factors: Entries, interpolated: list[Array]) -> Array:
        lowest, highest = np.full(self.count, self.bins), np.full(self.count, -1)
        np.minimum.at(lowest, factors.parameters, self.bin_of[factors.owners])
        np.maximum.at(highest, factors.parameters, self.bin_of[factors.owners])
        highest[np.concatenate(interpolated)] = -1
        local = np.flatnonzero(lowest == highest)
        if len(local) < _WORTH_BLOCKS:
            return np.zeros((self.bins, 0), np.int64)
        local = local[np.argsort(lowest[local], kind="stable")]
        slots = np.arange(len(local)) - np.searchsorted(lowest[local], lowest[local])
        own = np.full((self.bins, slots.max() + 1), self.count)
        own[lowest[local], slots] = local
        return own

    def jets(self, theta: Array, nominal: Array, rows: Array, order: int = 0, weights: Array = _NOTHING) -> Jets:
        """``nominal`` is (cells,) or (rows, cells). The ``order`` is one of the kernel's."""
        count = len(theta)
        inside = theta.take(self._order, axis=1, mode="clip")
        shape = ((0,), (self.bins, self.width), (len(self._order), self.width), (len(self._order),))[order]
        found = Jets(np.empty((count, self.cells)), np.zeros((count, self.bins)), np.zeros((count, *shape)))
        weights, rows, work = np.ascontiguousarray(weights), np.ascontiguousarray(rows, np.int64), np.zeros(self._room)
        arrays = map(address, (rows, inside, weights, *found, work))
        stride = self.cells * (nominal.ndim - 1)
        call = native(kernel.evaluate).call
        call(address(self._index), address(self._numbers), address(nominal), stride, *arrays, count, order)
        return found

    def folds(self, theta: Array, nominal: Array, rows: Array, pulls: Array) -> Array:
        """As ``Objective.folds``, where ``pulls`` are the slopes of the cost by the bins."""
        whole = np.zeros((len(theta), self.count + 1))
        whole[:, self._order] = self.jets(theta, nominal, rows, kernel.FOLDS, pulls).derivatives
        return whole[:, :-1]

    def spread(self, slopes: Array) -> Array:
        """One problem's gradients of the bins, as (bins, parameters)."""
        whole = np.zeros((self.bins, self.count + 1))
        whole[:, self.shared] = slopes[:, : len(self.shared)]
        np.put_along_axis(whole, self.own, slopes[:, len(self.shared) :], axis=1)
        return whole[:, :-1]


def symmetric(halves: Array) -> Array:
    return np.asarray(halves + halves.swapaxes(-1, -2))
