"""The panels of a template fit."""

from __future__ import annotations

import numpy as np

from keenfit.costs.panels.counts import sum_over_others
from keenfit.costs.panels.records import Line, Panel
from keenfit.costs.templates.term import TemplatesTerm
from keenfit.solve.estimate import Estimate


def template_panels(term: TemplatesTerm, estimate: Estimate) -> list[Panel]:
    """The band holds the errors of the fit and, unless they were taken as exact, those of the templates."""
    values, panels = estimate.values, []
    (means, *slopes), terms = term.with_gradient(values), term.components(values[None])[0]
    axes = [(axis.label, axis.values) for axis in term.edges] or [("bin", np.arange(term.kept[-1] + 2) - 0.5)]
    places = np.unravel_index(term.kept, [len(edges) - 1 for _, edges in axes])
    for k, ((label, edges), at) in enumerate(zip(axes, places, strict=True)):
        shown, owner = sum_over_others(edges[at], edges[at + 1], term.counts, term.variances, means)
        carried = np.bincount(owner, term.carried_variances(values[None])[0])
        band = np.hypot(estimate.error_of(np.array([np.bincount(owner, row) for row in slopes])), np.sqrt(carried))
        stack = {name: shown.stairs(np.bincount(owner, row)) for name, row in zip(term.yields, terms, strict=True)}
        panels.append(
            Panel(
                label or ("xyz"[k] if k < 3 else f"axis {k}"),
                shown.ylabel if term.edges else "Events",
                tuple(name for name in term.parameters.names if name not in term.parameters.nuisances),
                shown.dots(),
                Line(shown.outline(), shown.stairs(shown.means), shown.stairs(band), stack),
                shown.pulls(carried),
                counts=True,
                stacked=True,
            )
        )
    return panels
