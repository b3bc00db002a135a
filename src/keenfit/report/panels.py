"""The panels of a fit: one or more for each of its parts."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from keenfit.costs.panels.records import Image, Panel
from keenfit.costs.reports import HasNominal, Plots
from keenfit.costs.term import Family, Term
from keenfit.errors import InputError
from keenfit.inference.estimate import Summary
from keenfit.inference.records import Part, Record
from keenfit.objective.estimate import Estimate


def panels_of(record: Record, part: Part, bins: Any, logx: bool, prefit: bool) -> list[Panel | Image]:
    parts = (
        [(*record.part(number), number) for number in record.plotted()] if part is None else [record.chosen_part(part)]
    )
    if bins is not None and not any(term.likelihood.family is Family.EVENTS for term, _, _ in parts):
        raise InputError("bins applies to the plot of an unbinned fit. This data is shown as it was fitted.")
    panels, summary = list[Panel | Image](), record.summary
    for term, places, number in parts:
        if isinstance(term, Plots):
            own = record.estimate.of(places)
            names = dict(zip(term.parameters.names, own.names, strict=True))
            own = (_before(term, own, summary) if prefit else own)._replace(names=term.parameters.names)
            for panel in term.panels(own, [one for one in summary.findings if one.part in (None, number)], bins, logx):
                title = ": ".join(filter(None, [record.title_of(number), panel.title]))
                panel = replace(panel, title=title, names=() if prefit else tuple(map(names.__getitem__, panel.names)))
                panels.append(
                    replace(panel, model_label="before the fit") if prefit and isinstance(panel, Panel) else panel
                )
    return panels


def _before(term: Term, fitted: Estimate, summary: Summary) -> Estimate:
    """What is predicted, with the errors of the constraints."""
    if not isinstance(term, HasNominal):
        raise InputError("prefit is for templates and workspaces, which predict something before they are fitted.")
    nominal = term.nominal_values()
    known = [
        (value, 0.0)
        if summary.states.get(name) == "fixed"
        else summary.priors.get(name, (nominal[own], float(own in term.parameters.nuisances)))
        for name, own, value in zip(fitted.names, term.parameters.names, fitted.values, strict=True)
    ]
    values, errors = np.reshape(known, (-1, 2)).T.copy()
    return Estimate(fitted.names, values, np.diag(errors), np.zeros(len(values)))
