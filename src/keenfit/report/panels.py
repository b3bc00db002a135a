"""The panels of a fit: one or more for each of its parts."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from keenfit.costs.experiment import Experiment, Stacked
from keenfit.costs.panels.records import Image, Panel
from keenfit.costs.term import Family, Term
from keenfit.errors import InputError, suggest
from keenfit.inference.estimate import Summary
from keenfit.inference.records import Part, Record
from keenfit.report.document import Typeset
from keenfit.solve.estimate import Estimate


class Choice(NamedTuple):
    """What is to be shown, as ``Result.plot`` describes it."""

    part: Part = None
    bins: Any = None
    prefit: bool = False
    where: Mapping[str, Any] | None = None
    asymmetry: str | None = None
    labels: Mapping[str, str] | Sequence[str] | None = None


def panels_of(record: Record, choice: Choice, logx: bool) -> list[Panel | Image]:
    part, bins, prefit, where, asymmetry, labels = choice
    parts = (
        [(*record.part(number), number) for number in record.plotted()] if part is None else [record.chosen_part(part)]
    )
    if bins is not None and not any(term.likelihood.family is Family.EVENTS for term, _, _ in parts):
        raise InputError("bins applies to the plot of an unbinned fit. This data is shown as it was fitted.")
    if where is not None and not isinstance(where, Mapping):
        raise InputError("where maps variables to a range or a value, such as {'m': (5.2, 5.3), 'q': 1}.")
    if asymmetry is not None and record.blind_names:
        raise InputError("The plot of an asymmetry would show what is blind. Draw it once the fit is no longer blind.")
    panels, summary = list[Panel | Image](), record.summary
    for term, places, number in parts:
        if not isinstance(term, Experiment):
            continue
        own = record.true_estimate.of(places)
        names = dict(zip(term.parameters.names, own.names, strict=True))
        own = (_before(term, own, summary) if prefit else own)._replace(names=term.parameters.names)
        if not where and asymmetry is None:
            found = term.panels(own, [one for one in summary.findings if one.part in (None, number)], bins, logx)
        else:
            found = term.sliced_panels(own, bins, logx, where or {}, asymmetry)
        if where and record.blind_names and any(isinstance(one, Panel) and one.is_category for one in found):
            raise InputError("The counts in each category would show what is blind. Draw them once it no longer is.")
        for panel in found:
            title = ": ".join(filter(None, [record.title_of(number), panel.title]))
            panel = replace(panel, title=title, names=() if prefit else tuple(map(names.__getitem__, panel.names)))
            panels.append(
                replace(panel, model_label="before the fit") if prefit and isinstance(panel, Panel) else panel
            )
    return panels if labels is None else _labelled(panels, labels)


def _labelled(panels: list[Panel | Image], labels: Mapping[str, str] | Sequence[str]) -> list[Panel | Image]:
    """Components with one label are drawn as one."""
    names = [*dict.fromkeys(name for panel in panels if isinstance(panel, Panel) for name in panel.model.components)]
    if not isinstance(labels, Mapping):
        if isinstance(labels, str) or len(labels) != len(names):
            raise InputError(
                f"labels needs one for each of the {len(names)} components ({', '.join(names)}), or a mapping."
            )
        labels = dict(zip(names, labels, strict=True))
    if unknown := [name for name in labels if name not in (*names, "data", "fit")]:
        raise InputError(
            f"labels names {unknown[0]!r}, which is no component. {suggest(unknown[0], [*names, 'data', 'fit'])}"
        )
    typed = {name: Typeset(label) for name, label in labels.items()}

    def renamed(panel: Panel) -> Panel:
        merged: dict[str, Any] = {}
        for name, y in panel.model.components.items():
            own = typed.get(name, name)
            merged[own] = merged.get(own, 0) + y
        data, fit = (
            label if key in names else typed.get(key, label)
            for key, label in (("data", panel.data_label), ("fit", panel.model_label))
        )
        return replace(panel, model=panel.model._replace(components=merged), data_label=data, model_label=fit)

    return [renamed(panel) if isinstance(panel, Panel) else panel for panel in panels]


def _before(term: Term, fitted: Estimate, summary: Summary) -> Estimate:
    """What is predicted, with the errors of the constraints."""
    if not isinstance(term, Stacked):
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
