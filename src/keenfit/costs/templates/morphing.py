"""Templates with systematics or scales are evaluated as tables, so that nothing is compiled however many there are."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from keenfit.costs.formulas import Formulas
from keenfit.costs.tables.model import Entries, Spans, Tables, symmetric
from keenfit.costs.templates.scales import Scales
from keenfit.costs.templates.systematics import Effect
from keenfit.engine.ir.graph import Array


class Morphing(NamedTuple):
    """A morphing says how templates change with the parameters.

    The parameters of its tables are a factor for each template, and then the ``sources`` of the systematics.
    """

    sources: tuple[str, ...]
    on_shapes: frozenset[str]  # the sources that change a shape
    scales: Scales | None  # the factors as formulas; without them, the factors are the yields
    bins: Tables  # gives the expected counts
    variances: Tables  # gives the variances that those have from the templates' statistics
    totals: Tables  # gives the total of each template


def morphing_of(
    names: Sequence[str], size: int, sources: Sequence[str], effects: Sequence[Effect], scales: Scales | None
) -> Morphing:
    """Return the morphing of the templates with these names, which have ``size`` bins."""
    count = len(names) + len(sources)
    on_shapes = [effect for effect in effects if effect.is_on_shape]
    on_norms = [effect for effect in effects if not effect.is_on_shape]
    norms = _entries(on_norms, names, sources, 1)
    shifts = _entries(on_shapes, names, sources, size)
    shifts_of_totals = _entries([effect.summed() for effect in on_shapes], names, sources, 1)
    no_shifts = _entries([], names, sources, size)
    stacked = Spans(np.zeros(len(names), np.int64), np.full(len(names), size))
    side_by_side = Spans(np.arange(len(names)), np.ones(len(names), np.int64))
    factors = _factors(len(names), size)
    return Morphing(
        sources=tuple(sources),
        on_shapes=frozenset(effect.source for effect in on_shapes),
        scales=scales,
        bins=Tables(count, stacked, norms, shifts, factors),
        variances=Tables(count, stacked, _squared(norms), no_shifts, _squared(factors)),
        totals=Tables(count, side_by_side, norms, shifts_of_totals, _factors(len(names), 1)),
    )


def _entries(effects: Sequence[Effect], names: Sequence[str], sources: Sequence[str], length: int) -> Entries:
    """Return effects that each have ``length`` pairs of sides, and so as many consecutive owners, as entries."""
    templates = {name: k for k, name in enumerate(names)}
    parameters = {source: k for k, source in enumerate(sources, len(names))}
    first_owners = np.array([templates[effect.template] * length for effect in effects], np.int64)
    owners = np.add.outer(first_owners, np.arange(length)).ravel()
    sides = np.reshape([effect.sides for effect in effects], (len(effects), 2, length))
    places = np.repeat([parameters[effect.source] for effect in effects], length)
    return Entries.of(owners, places, sides[:, 0].ravel(), sides[:, 1].ravel())


def _factors(templates: int, length: int) -> Entries:
    """Return the entries by which parameter k multiplies each cell of template k."""
    cells = np.arange(templates * length)
    return Entries.of(cells, cells // length)


def _squared(factors: Entries) -> Entries:
    """Return each factor twice, since a variance grows with the square of a factor."""
    return Entries(*(np.concatenate([array, array]) for array in factors))


class Stack:
    """A stack evaluates tables at their ``nominal`` cells, as a function of the user's parameters.

    Those are the parameters of the scales, if there are any, and else the yields; and then the sources.
    """

    def __init__(self, tables: Tables, nominal: Array, scales: Scales | None) -> None:
        self.tables = tables
        self._nominal = nominal
        self._scales: Formulas | None = None
        self._templates = len(tables.first_cells) - 1
        self._in_scales = 0  # the number of the scales' parameters
        if scales is not None and not scales.formulas().are_the_parameters:
            self._scales = scales.formulas()
            self._in_scales = len(scales.names)

    def cells(self, theta: Array, rows: Array) -> Array:
        return self.tables.values(self._inner(theta), self._nominal, rows).cells

    def means(self, theta: Array, rows: Array) -> Array:
        return self.tables.values(self._inner(theta), self._nominal, rows).means

    def slopes(self, theta: Array, rows: Array) -> tuple[Array, Array]:
        """Return the means, and their gradients as (problems, bins, parameters)."""
        jets = self.tables.slopes(self._inner(theta), self._nominal, rows)
        return jets.means, self._chained(jets.derivatives, self._slopes_of_scales(theta))

    def bends(self, theta: Array, rows: Array, weights: Array) -> Array:
        """Return the sum of the bins' Hessians times their weights."""
        inner = self._inner(theta)
        bends = symmetric(self.tables.half_bends(inner, self._nominal, rows, weights))
        if self._scales is None:
            return bends
        of_scales = self._slopes_of_scales(theta)
        bends = self._chained(self._chained(bends, of_scales).swapaxes(1, 2), of_scales)
        if not self._scales.are_linear:
            by_factors = self.tables.slopes(inner, self._nominal, rows).derivatives[..., : self._templates]
            weights_of_scales = (weights[:, None] @ by_factors)[:, 0]
            own = slice(self._in_scales)
            bends[:, own, own] += self._scales.bends(theta[:, own], weights_of_scales)
        return bends

    def folds(self, theta: Array, rows: Array, pulls: Array) -> Array:
        """Return what ``Objective.folds`` does, where ``pulls`` are the slopes of the cost by the bins."""
        folds = self.tables.folds(self._inner(theta), self._nominal, rows, pulls)
        if self._scales is None:
            return folds
        return np.hstack([np.zeros((len(theta), self._in_scales)), folds[:, self._templates :]])  # only sources fold

    def _inner(self, theta: Array) -> Array:
        """Return the parameters of the tables, which have the value of each scale in place of the scales' own."""
        if self._scales is None:
            return theta
        return np.hstack([self._scales.values(theta[:, : self._in_scales]), theta[:, self._in_scales :]])

    def _slopes_of_scales(self, theta: Array) -> Array | None:
        return None if self._scales is None else self._scales.slopes(theta[:, : self._in_scales])

    def _chained(self, derivatives: Array, of_scales: Array | None) -> Array:
        """Return derivatives by the tables' parameters, along the last axis, as derivatives by the user's."""
        if of_scales is None:
            return derivatives
        by_factors = derivatives[..., : self._templates]
        by_sources = derivatives[..., self._templates :]
        return np.concatenate([by_factors @ of_scales, by_sources], axis=-1)
