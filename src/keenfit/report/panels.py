"""The panels of a fit: one or more for each of its parts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from keenfit.costs.binned.term import Binned
from keenfit.costs.least_squares.term import LeastSquares
from keenfit.costs.panels.counts import binned_panels, template_panels, unbinned_panels
from keenfit.costs.panels.curves import curve_panels
from keenfit.costs.panels.records import Image, Panel
from keenfit.costs.sums import data_parts
from keenfit.costs.templates.term import Templates
from keenfit.costs.unbinned.term import Unbinned
from keenfit.errors import Finding, InputError
from keenfit.inference.assessment.fit import Fit


def panels_of(fit: Fit, findings: Sequence[Finding], chosen: int | None, bins: Any, logx: bool) -> list[Panel | Image]:
    parts, panels = data_parts(fit.cost), list[Panel | Image]()
    if bins is not None and not any(isinstance(cost, Unbinned) for cost, _ in parts):
        raise InputError("bins applies to the plot of an unbinned fit. This data is shown as it was fitted.")
    for number in range(len(parts)) if chosen is None else [chosen]:
        cost, places = parts[number]
        estimate, own = fit.estimate.of(places), list[Panel | Image]()
        if isinstance(cost, LeastSquares):
            own += curve_panels(cost, estimate, [f for f in findings if f.part in (None, number)], logx)
        elif isinstance(cost, Unbinned):
            own += unbinned_panels(cost, estimate, bins, logx)
        elif isinstance(cost, Binned):
            own += binned_panels(cost, estimate, logx)
        elif isinstance(cost, Templates):
            own += template_panels(cost, estimate)
        panels += [replace(panel, title=f"Part {number}") for panel in own] if len(parts) > 1 else own
    return panels
