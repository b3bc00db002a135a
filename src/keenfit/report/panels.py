"""The panels of a fit: one or more for each of its parts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from keenfit.costs.panels.records import Image, Panel
from keenfit.costs.reports import Plots
from keenfit.costs.term import Family
from keenfit.errors import Finding, InputError
from keenfit.inference.assessment.fit import Fit


def panels_of(fit: Fit, findings: Sequence[Finding], chosen: int | None, bins: Any, logx: bool) -> list[Panel | Image]:
    parts, panels = fit.cost.data_terms, list[Panel | Image]()
    if bins is not None and not any(term.likelihood.family is Family.EVENTS for term, _ in parts):
        raise InputError("bins applies to the plot of an unbinned fit. This data is shown as it was fitted.")
    for number in range(len(parts)) if chosen is None else [chosen]:
        term, places = parts[number]
        if isinstance(term, Plots):
            own = term.panels(fit.estimate.of(places), [f for f in findings if f.part in (None, number)], bins, logx)
            title = term.label or f"Part {number}" * (len(parts) > 1)
            panels += [replace(panel, title=title) for panel in own]
    return panels
