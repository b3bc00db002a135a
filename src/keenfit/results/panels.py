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
from keenfit.inference.records.record import ChosenPart, Part, Record
from keenfit.report.document import Typeset
from keenfit.solve.estimate import Estimate

Labels = Mapping[str, str] | Sequence[str]


class Choice(NamedTuple):
    """A choice says what is to be drawn, as ``Result.plot`` describes it."""

    part: Part = None
    bins: Any = None
    prefit: bool = False
    where: Mapping[str, Any] | None = None
    asymmetry: str | None = None
    labels: Labels | None = None


EVERYTHING = Choice()


def panels_of(record: Record, choice: Choice, logx: bool) -> list[Panel | Image]:
    """Return the contents of each panel that the choice asks for."""
    numbers = record.plotted() if choice.part is None else [choice.part]
    parts = [record.chosen_part(number) for number in numbers]
    if choice.bins is not None and not any(part.term.likelihood.family is Family.EVENTS for part in parts):
        raise InputError("bins applies to the plot of an unbinned fit. This data is shown as it was fitted.")
    if choice.where is not None and not isinstance(choice.where, Mapping):
        raise InputError("where maps variables to a range or a value, such as {'m': (5.2, 5.3), 'q': 1}.")
    panels = []
    for part in parts:
        panels += [_placed(panel, record, part, choice.prefit) for panel in _panels_of_part(record, part, choice, logx)]
    return panels if choice.labels is None else _labelled(panels, choice.labels)


def _panels_of_part(record: Record, part: ChosenPart, choice: Choice, logx: bool) -> Sequence[Panel | Image]:
    """Return the panels that a term draws of itself, in its own names of the parameters."""
    term = part.term
    if not isinstance(term, Experiment):
        return []
    estimate = record.estimate.of(part.places)
    if choice.prefit:
        estimate = _before_the_fit(term, estimate, record.summary)
    estimate = estimate._replace(names=term.parameters.names)
    if not choice.where and choice.asymmetry is None:
        findings = [finding for finding in record.summary.findings if finding.part in (None, part.number)]
        return term.panels(estimate, findings, choice.bins, logx)
    return term.sliced_panels(estimate, choice.bins, logx, choice.where or {}, choice.asymmetry)


def _placed(panel: Panel | Image, record: Record, part: ChosenPart, prefit: bool) -> Panel | Image:
    """Return a term's panel with the title of its part, and with the names that its parameters have in the fit."""
    title = ": ".join(filter(None, [record.title_of(part.number), panel.title]))
    if prefit and isinstance(panel, Panel):
        panel = replace(panel, model_label="before the fit")
    if prefit:
        return replace(panel, title=title, names=())
    places = dict(zip(part.term.parameters.names, part.places, strict=True))
    return replace(panel, title=title, names=tuple(record.estimate.names[places[name]] for name in panel.names))


def _before_the_fit(term: Term, fitted: Estimate, summary: Summary) -> Estimate:
    """Return the values that a term predicts, with the errors of its constraints."""
    if not isinstance(term, Stacked):
        raise InputError("prefit is for templates and workspaces, which predict something before they are fitted.")
    nominal = term.nominal_values()
    values = fitted.values.copy()
    errors = np.zeros(len(values))
    for place, (name, own_name) in enumerate(zip(fitted.names, term.parameters.names, strict=True)):
        if summary.states.get(name) == "fixed":
            continue
        unit_error = 1.0 if own_name in term.parameters.nuisances else 0.0
        values[place], errors[place] = summary.priors.get(name, (nominal[own_name], unit_error))
    return Estimate(fitted.names, values, np.diag(errors), np.zeros(len(values)))


def _labelled(panels: list[Panel | Image], labels: Labels) -> list[Panel | Image]:
    """Return the panels with the user's labels in place of their own."""
    curves = [panel.model for panel in panels if isinstance(panel, Panel)]
    components = list(dict.fromkeys(name for curve in curves for name in curve.components))
    by_name = _labels_by_name(labels, components)
    return [_relabelled(panel, by_name, components) if isinstance(panel, Panel) else panel for panel in panels]


def _labels_by_name(labels: Labels, components: Sequence[str]) -> dict[str, Typeset]:
    """Check the user's labels, and return them by the name of what they label."""
    if not isinstance(labels, Mapping):
        if isinstance(labels, str) or len(labels) != len(components):
            raise InputError(
                f"labels needs one for each of the {len(components)} components ({', '.join(components)}), or a"
                " mapping."
            )
        labels = dict(zip(components, labels, strict=True))
    choices = [*components, "data", "fit"]
    for name in labels:
        if name not in choices:
            raise InputError(f"labels names {name!r}, which is no component. {suggest(name, choices)}")
    return {name: Typeset(label) for name, label in labels.items()}


def _relabelled(panel: Panel, labels: Mapping[str, str], components: Sequence[str]) -> Panel:
    """Return the panel with these labels. Components that get the same label are drawn as one."""
    merged: dict[str, Any] = {}
    for name, y in panel.model.components.items():
        label = labels.get(name, name)
        merged[label] = merged.get(label, 0) + y
    # If a component is called "data" or "fit", that name means the component.
    others = {name: label for name, label in labels.items() if name not in components}
    return replace(
        panel,
        model=panel.model._replace(components=merged),
        data_label=others.get("data", panel.data_label),
        model_label=others.get("fit", panel.model_label),
    )
