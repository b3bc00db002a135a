"""The templates of a fit, and what follows from their own statistics."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from keenfit.costs.noise import poisson
from keenfit.costs.templates.barlow_beeston import NEARLY_EMPTY
from keenfit.engine.ir.graph import Array
from keenfit.engine.runtime.caches import lazy
from keenfit.errors import InputError, listed

_AS_GOOD_AS_EXACT = 1e13  # effective events in a bin whose variance is 0


@dataclass(frozen=True, eq=False)
class TemplateSet:
    """Each template's ``contents`` are (bins,) or (rows, bins), and so are its ``squares``: the sums of squared
    weights, or None for plain counts. One that is not ``counted`` is an expectation, whose error is unknown."""

    names: tuple[str, ...]
    contents: Sequence[Array]
    squares: Sequence[Array | None]
    counted: Sequence[bool]

    @classmethod
    def of(
        cls, names: Sequence[str], contents: Sequence[Array], squares: Sequence[Array | None], lost: Sequence[bool]
    ) -> TemplateSet:
        """``lost`` tells which of them are known not to be plain counts, though they have no squares."""
        counted = [
            own is not None
            or (not unknown and bool(((values >= 0) & (values == np.rint(values)) | np.isnan(values)).all()))
            for values, own, unknown in zip(contents, squares, lost, strict=True)
        ]
        return cls(tuple(names), contents, squares, counted)

    @property
    def variances(self) -> list[Array]:
        return [values if own is None else own for values, own in zip(self.contents, self.squares, strict=True)]

    @lazy
    def covered(self) -> Array:
        """The bins in which some template is not empty."""
        return np.asarray(np.logical_or.reduce(np.broadcast_arrays(*[values != 0 for values in self.contents])))

    @property
    def effective_events(self) -> Array:
        """(templates,) or (rows, templates): the unweighted events that would fix each total as well."""
        with np.errstate(all="ignore"):
            events = [
                values.sum(axis=-1) ** 2 / variances.sum(axis=-1) if counted else np.inf
                for values, variances, counted in zip(self.contents, self.variances, self.counted, strict=True)
            ]
        return _side_by_side(events)

    def sparseness(self, yields: Array) -> Array:
        """(rows, templates): small where a template has many events in a bin, or far more events than its yield."""
        yields, events = abs(yields), self.effective_events
        filled = _side_by_side([(values != 0).sum(axis=-1) for values in self.contents])
        with np.errstate(all="ignore"):
            shares = yields / yields.sum(axis=1, keepdims=True)
            return np.asarray(shares * filled / events * np.minimum(yields / events, 1))

    def bin_means(self, yields: Array) -> Array:
        """(rows, bins): the expected counts, with the shapes as they were given."""
        with np.errstate(all="ignore"):
            parts = [yields[:, k, None] * v / v.sum(axis=-1, keepdims=True) for k, v in enumerate(self.contents)]
        return np.asarray(sum(parts))

    def bin_variances(self, yields: Array) -> Array:
        """(rows, bins): the variance of the expected counts that comes from the templates' statistics."""
        with np.errstate(all="ignore"):
            parts = [
                (yields[:, k, None] / values.sum(axis=-1, keepdims=True)) ** 2 * variances * self.counted[k]
                for k, (values, variances) in enumerate(zip(self.contents, self.variances, strict=True))
            ]
        return np.asarray(sum(parts))

    def events_and_rates(self) -> tuple[Array, Array]:
        """(rows, bins, templates): each bin's effective events, and how many it would hold if it held the whole
        template."""
        size, arrays = len(self.names), np.broadcast_arrays(*map(np.atleast_2d, (*self.contents, *self.variances)))
        contents, variances = np.stack(arrays[:size], axis=-1), np.stack(arrays[size:], axis=-1)
        with np.errstate(all="ignore"):
            typical = variances.sum(axis=1, keepdims=True) / contents.sum(axis=1, keepdims=True)
            weights = np.where(contents > 0, variances / contents, typical)
            weights = np.maximum(weights, contents.max(axis=1, keepdims=True) / _AS_GOOD_AS_EXACT)
            covered = (contents > 0).any(axis=2, keepdims=True)
            events = np.where(contents > 0, contents / weights, NEARLY_EMPTY) * covered
            return events, (events * weights).sum(axis=1, keepdims=True) / weights * covered

    def taken(self, which: slice | int) -> TemplateSet:
        return replace(
            self,
            contents=[rows_of(values, which) for values in self.contents],
            squares=[None if own is None else rows_of(own, which) for own in self.squares],
        )

    def redrawn(self, count: int, rng: np.random.Generator) -> TemplateSet:
        if unknown := [name for name, counted in zip(self.names, self.counted, strict=True) if not counted]:
            raise InputError(
                f"{listed(unknown)} cannot be resampled: the contents are not plain counts, and there are no variances."
            )
        drawn = [poisson.fluctuate(*pair, count, rng) for pair in zip(self.contents, self.squares, strict=True)]
        return replace(self, contents=[values for values, _ in drawn], squares=[own for _, own in drawn])


def rows_of(array: Array, which: slice | int) -> Array:
    """An array that has no axis of rows is shared by all of them."""
    return array[which] if array.ndim == 2 else array


def _side_by_side(entries: Sequence[Array | float]) -> Array:
    return np.stack(np.broadcast_arrays(*entries), axis=-1)
