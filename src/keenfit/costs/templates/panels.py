"""A template fit is drawn as a panel for each axis of its histogram, with the other axes summed over."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from keenfit.costs.panels.counts import sum_over_others
from keenfit.costs.panels.records import Line, Panel
from keenfit.costs.templates.term import TemplatesTerm
from keenfit.engine.ir.graph import Array
from keenfit.solve.estimate import Estimate

_USUAL_LABELS = "xyz"


class _Axis(NamedTuple):
    """An axis has a label, and the low and high edge that each bin of the fit has along it."""

    label: str
    lows: Array
    highs: Array


def template_panels(term: TemplatesTerm, estimate: Estimate) -> list[Panel]:
    """Return the panels. The band holds the errors of the fit and, unless they are exact, those of the templates."""
    return [_panel(term, estimate, axis) for axis in _axes_of(term)]


def _axes_of(term: TemplatesTerm) -> list[_Axis]:
    """Return the axes of the histogram. Without edges there is one, on which the bins are counted off."""
    if not term.edges:
        return [_Axis("bin", term.kept - 0.5, term.kept + 0.5)]
    places = np.unravel_index(term.kept, [len(edges.values) - 1 for edges in term.edges])
    axes = []
    for k, (edges, bins) in enumerate(zip(term.edges, places, strict=True)):
        usual = _USUAL_LABELS[k] if k < len(_USUAL_LABELS) else f"axis {k}"
        axes.append(_Axis(edges.label or usual, edges.values[bins], edges.values[bins + 1]))
    return axes


def _panel(term: TemplatesTerm, estimate: Estimate, axis: _Axis) -> Panel:
    values = estimate.values[None]
    [means] = term.bin_means(values)
    shown, owners = sum_over_others(axis.lows, axis.highs, term.counts, term.variances, means)

    def projected(bins: Array) -> Array:
        return np.bincount(owners, bins)

    carried = projected(term.carried_variances(values)[0])
    slopes = np.array([projected(row) for row in term.prediction.slopes_of_means(estimate.values)])
    band = np.hypot(estimate.error_of(slopes), np.sqrt(carried))
    [components] = term.prediction.components(values)
    stack = {name: shown.stairs(projected(own)) for name, own in zip(term.templates.names, components, strict=True)}
    return Panel(
        axis.label,
        shown.ylabel if term.edges else "Events",
        tuple(name for name in term.parameters.names if name not in term.parameters.nuisances),
        shown.dots(),
        Line(shown.outline(), shown.stairs(shown.means), shown.stairs(band), stack),
        shown.pulls(carried),
        counts=True,
        stacked=True,
    )
