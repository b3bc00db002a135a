"""This module computes what templates predict for each bin, with or without scales and systematics."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from keenfit.costs.templates.template_set import TemplateSet
from keenfit.engine.ir.graph import Array
from keenfit.engine.runtime.caches import lazy
from keenfit.solve.objective import ONLY_ROW

if TYPE_CHECKING:
    from keenfit.costs.templates.morphing import Morphing, Stacks


@dataclass(frozen=True, eq=False)
class TemplatePrediction:
    """The prediction is the sum of the templates' shapes, each times its yield or its scale.

    The methods take ``values`` as (rows, parameters), unless they say otherwise.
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
    @np.errstate(all="ignore")
    def stacks(self) -> Stacks:
        """Return the tables of the morphing with the shapes as their cells. Plain yields get tables without effects."""
        from keenfit.costs.templates.morphing import Stack, Stacks, morphing_of

        morphing = self.morphing or morphing_of(self.templates.names, self.counts.shape[-1], (), (), None)
        pairs = zip(self.templates.variances, self._normalisations, strict=True)
        variances = [own * factor**2 for own, factor in pairs]
        totals = [shape.sum(axis=-1, keepdims=True) for shape in self.shapes]
        return Stacks(
            bins=Stack(morphing.bins, _end_to_end(self.shapes), morphing.scales),
            variances=Stack(morphing.variances, _end_to_end(variances), morphing.scales),
            totals=Stack(morphing.totals, _end_to_end(totals), morphing.scales),
        )

    def _rows_for(self, values: Array) -> Array:
        """Return the row of the templates that belongs to each row of the values."""
        return np.arange(len(values)) if self.is_batch else np.zeros(len(values), np.int64)

    def means(self, values: Array) -> Array:
        """Return the expected counts, as (rows, bins)."""
        if self.morphing:
            return self.stacks.bins.means(values, self._rows_for(values))
        if all(shape.ndim == 1 for shape in self.shapes):
            return np.asarray(values @ self.shapes)
        return np.asarray(sum(values[:, k, None] * shape for k, shape in enumerate(self.shapes)))

    def components(self, values: Array) -> Array:
        """Return what each template contributes, as (rows, templates, bins)."""
        if self.morphing:
            cells = self.stacks.bins.cells(values, self._rows_for(values))
            return cells.reshape(len(values), len(self.templates.names), -1)
        return np.stack([values[:, k, None] * shape for k, shape in enumerate(self.shapes)], axis=1)

    def totals(self, values: Array) -> Array:
        """Return the events of each template, with its scale and systematics, as (rows, templates)."""
        return self.stacks.totals.means(values, self._rows_for(values)) if self.morphing else values

    def slopes_of_means(self, values: Array) -> Array:
        """Return the derivatives of the expected counts at one set of values, as (parameters, bins)."""
        if not self.morphing:
            return np.array(self.shapes)
        _, [slopes] = self.stacks.bins.slopes(values[None], ONLY_ROW)
        return np.asarray(slopes.T)

    def slopes_of_totals(self, values: Array) -> Array:
        """Return the derivatives of the totals at one set of values, as (templates, parameters)."""
        if not self.morphing:
            return np.eye(len(values))
        _, [slopes] = self.stacks.totals.slopes(values[None], ONLY_ROW)
        return np.asarray(slopes)


def _end_to_end(arrays: Sequence[Array]) -> Array:
    """Return the arrays joined along their last axis. If any has rows, the others are repeated in each row."""
    rows = max((array.shape[:-1] for array in arrays), key=len)
    return np.concatenate([np.broadcast_to(array, (*rows, array.shape[-1])) for array in arrays], axis=-1)
