"""This module computes what templates predict for each bin, with or without scales and systematics."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from keenfit.costs.templates.barlow_beeston import NEARLY_EMPTY
from keenfit.costs.templates.template_set import TemplateSet
from keenfit.engine.ir.graph import Array
from keenfit.engine.runtime.caches import lazy
from keenfit.solve.objective import ONLY_ROW

if TYPE_CHECKING:
    from keenfit.costs.tables.model import Tables
    from keenfit.costs.templates.morphing import Morphing, Stack


@dataclass(frozen=True, eq=False)
class TemplatePrediction:
    """The prediction is the sum of the templates' shapes, each times its yield or its scale.

    A *cell* is one template's content in one bin. A ``Stack`` adds the cells of all templates up, bin by bin, as a
    function of the parameters. The methods take ``values`` as (rows, parameters), unless they say otherwise.
    """

    templates: TemplateSet
    morphing: Morphing | None  # None unless there are systematics or scales
    counts: Array  # the data, of which only the bins that no template covers matter here
    is_batch: bool

    @property
    def _has_scales(self) -> bool:
        return self.morphing is not None and self.morphing.scales is not None

    @lazy
    @np.errstate(all="ignore")
    def _uncovered(self) -> Array:
        """Return the share of the data in each bin that no template covers. Each yield takes that share there."""
        if self._has_scales or self.templates.covered.all():
            return np.zeros(self.counts.shape[-1])
        counts = np.where(self.templates.covered, 0, np.maximum(self.counts, 0))
        return np.asarray(np.nan_to_num(counts / self.counts.sum(axis=-1, keepdims=True)))

    @lazy
    @np.errstate(all="ignore")
    def _normalisations(self) -> list[Any]:
        """Return the factor that turns each template into its shape. With scales, a template stays as it is."""
        if self._has_scales:
            return [1.0] * len(self.templates.names)
        covered = 1 - self._uncovered.sum(axis=-1, keepdims=True)
        return [covered / contents.sum(axis=-1, keepdims=True) for contents in self.templates.contents]

    @lazy
    @np.errstate(all="ignore")
    def shapes(self) -> list[Array]:
        """Return what each yield or scale multiplies."""
        pairs = zip(self.templates.contents, self._normalisations, strict=True)
        return [contents * factor + self._uncovered for contents, factor in pairs]

    @lazy
    def _tables(self) -> Morphing:
        """Return the morphing. Plain yields get tables without effects."""
        from keenfit.costs.templates.morphing import morphing_of

        morphing = self.morphing or morphing_of(self.templates.names, self.counts.shape[-1], (), (), None)
        if self.templates.origin is None or not morphing.on_shapes:
            return morphing
        # A variation is made of the same simulated events as its template, so in a replica the two scatter together.
        reaches = _end_to_end(self.templates.shares_drawn(is_normalised=not self._has_scales))
        return morphing._replace(bins=morphing.bins.with_reaches(reaches))

    @lazy
    def stack_of_means(self) -> Stack:
        """Return the stack that gives the expected counts."""
        return self._stack(self._tables.bins, self.shapes)

    @lazy
    def stack_of_totals(self) -> Stack:
        """Return the stack that gives the total of each template."""
        return self._stack(self._tables.totals, [shape.sum(axis=-1, keepdims=True) for shape in self.shapes])

    def stacks_without_errors(self) -> list[Stack]:
        """Return a list with the stack of the expected counts, for a fit that ignores the templates' own errors.

        Resampling the templates may empty all of them in a bin that has data, where the likelihood would be 0. Yields
        allow for that through ``_uncovered``. With scales, each template gets a tiny content there instead, in
        proportion to the weight of its events, so the templates share that data as their true contents are likely to.
        """
        has_only_data = (self.counts > 0) & ~self.templates.covered
        if not (self._has_scales and has_only_data.any()):
            return [self.stack_of_means]
        pairs = zip(self.shapes, self.templates.missed_weights, strict=True)
        filled = [shape + NEARLY_EMPTY * weights * has_only_data for shape, weights in pairs]
        return [self._stack(self._tables.bins, filled)]

    def stacks_with_errors(self) -> list[Stack]:
        """Return the stacks of the expected counts and of their variances; and of the room, if data lies in any."""
        stacks = [self.stack_of_means, self._stack_of_squares(self.templates.variances)]
        if (self.templates.has_room & (self.counts > 0)).any():
            stacks.append(self._stack_of_squares([weights**2 for weights in self.templates.missed_weights]))
        return stacks

    @np.errstate(all="ignore")
    def _stack_of_squares(self, squares: Sequence[Array]) -> Stack:
        """Return the stack that adds up squared weights, which are given as the templates have them."""
        pairs = zip(squares, self._normalisations, strict=True)
        return self._stack(self._tables.variances, [own * factor**2 for own, factor in pairs])

    def _stack(self, tables: Tables, cells: Sequence[Array]) -> Stack:
        from keenfit.costs.templates.morphing import Stack

        return Stack(tables, _end_to_end(cells), self._tables.scales)

    def _rows_for(self, values: Array) -> Array:
        """Return the row of the templates that belongs to each row of the values."""
        return np.arange(len(values)) if self.is_batch else np.zeros(len(values), np.int64)

    def means(self, values: Array) -> Array:
        """Return the expected counts, as (rows, bins)."""
        if self.morphing:
            return self.stack_of_means.means(values, self._rows_for(values))
        if all(shape.ndim == 1 for shape in self.shapes):
            return np.asarray(values @ self.shapes)
        return np.asarray(sum(values[:, k, None] * shape for k, shape in enumerate(self.shapes)))

    def components(self, values: Array) -> Array:
        """Return what each template contributes, as (rows, templates, bins)."""
        if self.morphing:
            cells = self.stack_of_means.cells(values, self._rows_for(values))
            return cells.reshape(len(values), len(self.templates.names), -1)
        return np.stack([values[:, k, None] * shape for k, shape in enumerate(self.shapes)], axis=1)

    def totals(self, values: Array) -> Array:
        """Return the events of each template, with its scale and systematics, as (rows, templates)."""
        return self.stack_of_totals.means(values, self._rows_for(values)) if self.morphing else values

    def slopes_of_means(self, values: Array) -> Array:
        """Return the derivatives of the expected counts at one set of values, as (parameters, bins)."""
        if not self.morphing:
            return np.array(self.shapes)
        _, [slopes] = self.stack_of_means.slopes(values[None], ONLY_ROW)
        return np.asarray(slopes.T)

    def slopes_of_totals(self, values: Array) -> Array:
        """Return the derivatives of the totals at one set of values, as (templates, parameters)."""
        if not self.morphing:
            return np.eye(len(values))
        _, [slopes] = self.stack_of_totals.slopes(values[None], ONLY_ROW)
        return np.asarray(slopes)


def _end_to_end(arrays: Sequence[Array]) -> Array:
    """Return the arrays joined along their last axis. If any has rows, the others are repeated in each row."""
    rows = max((array.shape[:-1] for array in arrays), key=len)
    return np.concatenate([np.broadcast_to(array, (*rows, array.shape[-1])) for array in arrays], axis=-1)
