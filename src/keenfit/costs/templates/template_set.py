"""A template set holds the templates of a fit, and works out what follows from their own statistics."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from keenfit.costs.noise import poisson
from keenfit.costs.templates.barlow_beeston import NEARLY_EMPTY
from keenfit.data.arrays import rows_of
from keenfit.data.selection import Rows
from keenfit.engine.ir.graph import Array
from keenfit.engine.runtime.caches import lazy
from keenfit.errors import InputError, listed

_AS_GOOD_AS_EXACT = 1e13  # a bin whose variance is 0 is given up to so many effective events


@dataclass(frozen=True, eq=False)
class TemplateSet:
    """The fields have an entry for each template. Its arrays are (bins,) or (rows, bins)."""

    names: tuple[str, ...]
    contents: Sequence[Array]
    squares: Sequence[Array | None]  # the sums of squared weights, or None for plain counts
    counted: Sequence[bool]  # false for an expectation, whose error is unknown
    origin: TemplateSet | None = None  # the user's templates, if these are replicas of them

    @classmethod
    def of(
        cls, names: Sequence[str], contents: Sequence[Array], squares: Sequence[Array | None], lost: Sequence[bool]
    ) -> TemplateSet:
        """Return the set. ``lost`` tells which templates are known not to be plain counts, and have no squares."""
        counted = [
            own is not None or (not is_lost and _may_be_counts(values))
            for values, own, is_lost in zip(contents, squares, lost, strict=True)
        ]
        return cls(tuple(names), contents, squares, counted)

    @property
    def variances(self) -> list[Array]:
        return [values if own is None else own for values, own in zip(self.contents, self.squares, strict=True)]

    @lazy
    def covered(self) -> Array:
        """Return in which bins some template is not empty."""
        return np.asarray(reduce(np.logical_or, [values != 0 for values in self.contents]))

    @lazy
    def effective_events(self) -> Array:
        """Return how many unweighted events would fix each total as well, as (templates,) or (rows, templates)."""
        with np.errstate(all="ignore"):
            events = [
                values.sum(axis=-1) ** 2 / variances.sum(axis=-1) if counted else np.inf
                for values, variances, counted in zip(self.contents, self.variances, self.counted, strict=True)
            ]
        return _side_by_side(events)

    @lazy
    @np.errstate(all="ignore")
    def missed_weights(self) -> list[Array]:
        """Return for each template the weight that an event would have had in each of its empty bins, and 0 elsewhere.

        That is the typical weight of its events, and 0 if it is exact.
        """
        pairs = zip(self.contents, self.variances, strict=True)
        return [np.nan_to_num(_total(own) / _total(abs(values)), posinf=0) * (values == 0) for values, own in pairs]

    @lazy
    def has_room(self) -> Array:
        """Return in which bins the simulation of some template may be empty by chance."""
        return np.asarray(reduce(np.logical_or, [weights > 0 for weights in self.missed_weights]))

    def sparseness(self, yields: Array) -> Array:
        """Return how much each template's scarcity of events matters, as (rows, templates) like the yields.

        That is little if the template has many events in each bin, or far more events than its yield.
        """
        yields = abs(yields)
        events = self.effective_events
        filled = _side_by_side([(values != 0).sum(axis=-1) for values in self.contents])
        with np.errstate(all="ignore"):
            shares = yields / yields.sum(axis=1, keepdims=True)
            return np.asarray(shares * filled / events * np.minimum(yields / events, 1))

    def bin_means(self, yields: Array) -> Array:
        """Return the expected counts as (rows, bins), with the shapes as they were given."""
        with np.errstate(all="ignore"):
            parts = [yields[:, k, None] * values / _total(values) for k, values in enumerate(self.contents)]
        return np.asarray(sum(parts))

    def bin_variances(self, yields: Array) -> Array:
        """Return the variances that the expected counts have from the templates' statistics, as (rows, bins)."""
        with np.errstate(all="ignore"):
            parts = [
                (yields[:, k, None] / _total(values)) ** 2 * variances * self.counted[k]
                for k, (values, variances) in enumerate(zip(self.contents, self.variances, strict=True))
            ]
        return np.asarray(sum(parts))

    def bin_room(self, yields: Array) -> Array:
        """Return the summed squares of the weights that one event in each empty cell would have, as (rows, bins)."""
        with np.errstate(all="ignore"):
            parts = [
                np.nan_to_num(yields[:, k, None] / _total(values) * weights) ** 2
                for k, (values, weights) in enumerate(zip(self.contents, self.missed_weights, strict=True))
            ]
        return np.asarray(sum(parts))

    def events_and_rates(self) -> tuple[Array, Array]:
        """Return each bin's effective events, and how many it would hold if it held the whole template.

        Both are (rows, bins, templates), and 0 in a bin that no template covers.
        """
        both = _side_by_side([np.atleast_2d(array) for array in (*self.contents, *self.variances)])
        contents, variances = np.split(both, 2, axis=-1)
        with np.errstate(all="ignore"):
            typical = variances.sum(axis=1, keepdims=True) / contents.sum(axis=1, keepdims=True)
            weights = np.where(contents > 0, variances / contents, typical)
            weights = np.maximum(weights, contents.max(axis=1, keepdims=True) / _AS_GOOD_AS_EXACT)
            covered = (contents > 0).any(axis=2, keepdims=True)
            events = np.where(contents > 0, contents / weights, NEARLY_EMPTY) * covered
            totals = (events * weights).sum(axis=1, keepdims=True)
            return events, totals / weights * covered

    def taken(self, which: Rows) -> TemplateSet:
        """Return the templates of some rows, or of one."""
        return replace(
            self,
            contents=[rows_of(values, which) for values in self.contents],
            squares=[None if own is None else rows_of(own, which) for own in self.squares],
            origin=self.origin and self.origin.taken(which),
        )

    def redrawn(self, count: int, rng: np.random.Generator) -> TemplateSet:
        """Return so many rows of templates that scatter about these."""
        unknown = [name for name, counted in zip(self.names, self.counted, strict=True) if not counted]
        if unknown:
            raise InputError(
                f"{listed(unknown)} cannot be resampled: the contents are not plain counts, and there are no variances."
            )
        drawn = [poisson.fluctuate(*pair, count, rng) for pair in zip(self.contents, self.squares, strict=True)]
        contents = [values for values, _ in drawn]
        return replace(self, contents=contents, squares=[own for _, own in drawn], origin=self.origin or self)

    @np.errstate(all="ignore")
    def shares_drawn(self, *, is_normalised: bool) -> list[Array]:
        """Return how many events each cell of these replicas has, over those of the user's templates.

        If the shapes are normalised, that is relative to the template's total.
        """
        assert self.origin is not None
        pairs = zip(self.variances, self.origin.variances, strict=True)
        shares = [np.where(given > 0, drawn / given, 1) for drawn, given in pairs]
        if not is_normalised:
            return shares
        rows = zip(shares, self.contents, self.origin.contents, strict=True)
        return [own * _total(given) / _total(drawn) for own, drawn, given in rows]


def _may_be_counts(values: Array) -> bool:
    """Return whether all values are whole numbers from 0 up. A NaN is in a bad row, which says nothing of the rest."""
    are_counts = (values >= 0) & (values == np.rint(values))
    return bool((are_counts | np.isnan(values)).all())


def _total(values: Array) -> Array:
    return np.asarray(values.sum(axis=-1, keepdims=True))


def _side_by_side(entries: Sequence[Array | float]) -> Array:
    """Return an entry for each template along a new last axis. One without rows is repeated in each row."""
    return np.stack(np.broadcast_arrays(*entries), axis=-1)
