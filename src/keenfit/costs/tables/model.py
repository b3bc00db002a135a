"""Tables arrange a histogram model for the kernel, with its parameters in the order in which they are solved for."""

from __future__ import annotations

import math
from copy import copy
from typing import Any, NamedTuple

import numpy as np

from keenfit.costs.tables import kernel
from keenfit.engine.ir.graph import Array
from keenfit.engine.targets.native import native

_WORTH_BLOCKS = 60  # with fewer parameters of single bins, one dense factorisation is quicker than blocks
_NO_WEIGHTS = np.zeros(1)


class Entries(NamedTuple):
    """Each entry is the effect of a parameter on an owner, which is a sample or a cell. They may be in any order."""

    owners: Array
    parameters: Array
    numbers: Array  # (entries, 2) for the two sides (down, up); a plain factor has none

    @classmethod
    def of(cls, owners: Any, parameters: Any, *sides: Any) -> Entries:
        """Return the entries for lists of owners and parameters, with no side or with a list for each of two."""
        numbers = np.array(sides, np.float64).reshape(len(sides), len(owners)).T
        return cls(np.asarray(owners, np.int64), np.asarray(parameters, np.int64), numbers)

    def taken(self, which: Array) -> Entries:
        return Entries(self.owners[which], self.parameters[which], self.numbers[which])

    def without(self, no_effect: float) -> Entries:
        """Return the entries that differ from this number on either side."""
        return self.taken((self.numbers != no_effect).any(axis=1))

    def by_owner(self) -> Entries:
        return self.taken(np.argsort(self.owners, kind="stable"))


class Spans(NamedTuple):
    """Each sample covers ``lengths`` consecutive bins, from its ``first_bins`` on."""

    first_bins: Array
    lengths: Array


class Jets(NamedTuple):
    """These arrays hold for each problem the value of each cell and of each bin, and any derivatives."""

    cells: Array
    means: Array
    derivatives: Array


class Tables:
    """Tables of ``count`` parameters evaluate cells, which are numbered sample after sample, and their sums in bins.

    The ``norms`` multiply a sample by factors (down, up). The ``shifts`` change a cell by (down, up), and the
    ``factors`` multiply a cell by a parameter.

    With ``blocks``, the parameters that belong to one bin are set apart as ``own``. That is (bins, m), padded with the
    place one beyond the last parameter. All others are ``shared``. A row of derivatives has the shared parameters
    first, and then that bin's own.

    ``nominal`` is always (cells,) or (rows, cells), and ``rows`` says which row each problem has.
    """

    def __init__(
        self, count: int, spans: Spans, norms: Entries, shifts: Entries, factors: Entries, *, blocks: bool = False
    ) -> None:
        self.count = count
        self.bins = int((spans.first_bins + spans.lengths).max())
        self.first_cells = np.append(0, np.cumsum(spans.lengths))
        norms = norms.without(1).by_owner()
        shifts = shifts.without(0).by_owner()
        factors = factors.by_owner()
        self.own = np.zeros((self.bins, 0), np.int64)
        if blocks:
            self._set_apart(spans, factors, np.append(norms.parameters, shifts.parameters))
        self.shared = np.setdiff1d(np.arange(count), self.own)
        self._order = np.append(self.shared, self.own)  # the parameter at each of the kernel's places
        self._layout = self._layout_of(spans, norms, shifts, factors)
        most_norms = int(np.bincount(norms.owners).max(initial=0))
        self._scratch_length = kernel.scratch_length(len(self._order), most_norms)
        self._reaches = np.ones(self.first_cells[-1])

    def with_reaches(self, reaches: Array) -> Tables:
        """Return the tables with the shifts of each cell times these factors, which are (cells,) or (rows, cells)."""
        changed = copy(self)
        changed._reaches = np.ascontiguousarray(reaches)
        return changed

    def _set_apart(self, spans: Spans, factors: Entries, interpolated: Array) -> None:
        """Fill ``own`` with the parameters that are only factors, and in only one bin, if there are enough of them."""
        bin_of_cell = np.arange(self.first_cells[-1]) + np.repeat(
            spans.first_bins - self.first_cells[:-1], spans.lengths
        )
        first_bin = np.full(self.count, self.bins)
        last_bin = np.full(self.count, -1)
        np.minimum.at(first_bin, factors.parameters, bin_of_cell[factors.owners])
        np.maximum.at(last_bin, factors.parameters, bin_of_cell[factors.owners])
        is_local = first_bin == last_bin
        is_local[interpolated] = False
        local = np.flatnonzero(is_local)
        if len(local) < _WORTH_BLOCKS:
            return
        local = local[np.argsort(first_bin[local], kind="stable")]
        bins = first_bin[local]
        places_in_bin = np.arange(len(local)) - np.searchsorted(bins, bins)
        self.own = np.full((self.bins, places_in_bin.max() + 1), self.count)
        self.own[bins, places_in_bin] = local

    def _layout_of(self, spans: Spans, norms: Entries, shifts: Entries, factors: Entries) -> kernel.Layout:
        """Return the kernel's description of entries that are sorted by their owners."""
        places = np.zeros(self.count + 1, np.int64)
        places[self._order] = np.arange(len(self._order))

        def effects(entries: Entries, owners: int, numbers: Array) -> kernel.Effects:
            first = np.searchsorted(entries.owners, np.arange(owners + 1))
            return kernel.Effects(_integers(first), places[entries.parameters], numbers.ravel())

        samples = len(spans.lengths)
        cells = int(self.first_cells[-1])
        shared = len(self.shared)
        width = shared + self.own.shape[1]
        return kernel.Layout(
            samples=samples,
            bins=self.bins,
            cells=cells,
            size=len(self._order),
            width=width,
            columns=_integers(np.append(np.arange(shared), np.tile(np.arange(shared, width), self.bins))),
            first_cells=_integers(self.first_cells),
            first_bins=_integers(spans.first_bins),
            norms=effects(norms, samples, _norm_numbers(*norms.numbers.T)),
            shifts=effects(shifts, cells, _shift_numbers(*shifts.numbers.T)),
            factors=effects(factors, cells, factors.numbers),
        )

    def values(self, theta: Array, nominal: Array, rows: Array | None = None) -> Jets:
        """Return the cells and the bins."""
        return self._run(theta, nominal, rows, kernel.VALUES, (0,))

    def slopes(self, theta: Array, nominal: Array, rows: Array | None = None) -> Jets:
        """Return the cells and the bins, with a row of derivatives for each bin."""
        return self._run(theta, nominal, rows, kernel.SLOPES, (self.bins, self._layout.width))

    def half_bends(self, theta: Array, nominal: Array, rows: Array, weights: Array) -> Array:
        """Return what makes, with its transpose, the sum of the bins' Hessians times their weights.

        It has a row of derivatives for each shared parameter, and then for each entry of ``own``.
        """
        shape = (self._layout.size, self._layout.width)
        return self._run(theta, nominal, rows, kernel.BENDS, shape, weights).derivatives

    def folds(self, theta: Array, nominal: Array, rows: Array, pulls: Array) -> Array:
        """Return what ``Objective.folds`` does, where ``pulls`` are the slopes of the cost by the bins."""
        whole = np.zeros((len(theta), self.count + 1))
        whole[:, self._order] = self._run(theta, nominal, rows, kernel.FOLDS, (self._layout.size,), pulls).derivatives
        return whole[:, :-1]

    def spread(self, slopes: Array) -> Array:
        """Return one problem's rows of derivatives as gradients by all the parameters, (bins, parameters)."""
        whole = np.zeros((self.bins, self.count + 1))
        whole[:, self.shared] = slopes[:, : len(self.shared)]
        np.put_along_axis(whole, self.own, slopes[:, len(self.shared) :], axis=1)
        return whole[:, :-1]

    def _run(
        self,
        theta: Array,
        nominal: Array,
        rows: Array | None,
        order: int,
        shape: tuple[int, ...],
        weights: Array = _NO_WEIGHTS,
    ) -> Jets:
        """Return what the kernel computes for this ``order``, with derivatives of this shape for each problem."""
        count = len(theta)
        cells = self._layout.cells
        problems = kernel.Problems(
            number=count,
            theta=theta.take(self._order, axis=1, mode="clip"),  # the value of a padding is never used
            rows=np.zeros(count, np.int64) if rows is None else _integers(rows),
            nominal=nominal,
            nominal_stride=cells if nominal.ndim == 2 else 0,
            reaches=self._reaches,
            reaches_stride=cells if self._reaches.ndim == 2 else 0,
            weights=np.ascontiguousarray(weights),
        )
        jets = Jets(np.empty((count, cells)), np.zeros((count, self.bins)), np.zeros((count, *shape)))
        results = kernel.Results(*jets, derivatives_stride=math.prod(shape), order=order)
        native(kernel.evaluate)(self._layout, problems, results, np.zeros(self._scratch_length))
        return jets


def symmetric(halves: Array) -> Array:
    """Return each matrix plus its transpose."""
    return np.asarray(halves + halves.swapaxes(-1, -2))


def _integers(values: Array) -> Array:
    return np.ascontiguousarray(values, np.int64)


def _shift_numbers(down: Array, up: Array) -> Array:
    """Return a ``kernel.Shift`` for each pair of changes."""
    return np.asarray(np.column_stack([up - down, up + down]) / 2)


def _norm_numbers(down: Array, up: Array) -> Array:
    """Return a ``kernel.Norm`` for each pair of factors. Its polynomial meets up^α at 1, and down^−α at −1."""
    log_up = np.log(up)
    log_down = np.log(down)
    at_one = [up - 1, up * log_up, up * log_up**2]
    at_minus_one = [down - 1, -down * log_down, down * log_down**2]
    coefficients = _ENDS_TO_COEFFICIENTS @ np.array(at_one + at_minus_one)
    return np.column_stack([coefficients.T, log_up, log_down])


def _powers_at(end: float) -> list[Array]:
    """Return the values of α to α⁶ at 1 or at −1, and their first and second derivatives."""
    powers = np.arange(1, kernel.DEGREE + 1)
    return [end**powers, powers * end ** (powers - 1), powers * (powers - 1) * end**powers]


_ENDS_TO_COEFFICIENTS = np.linalg.inv(_powers_at(1.0) + _powers_at(-1.0))
