"""Plots of many fits, and of binning studies."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from keenfit.errors import InputError
from keenfit.inference.binnings import NOT_VALID, InEachBinning
from keenfit.inference.ensembles.statistics import Distribution, Pulls, distribution_of, pull_statistics, varied_in
from keenfit.inference.ensembles.studies import Study
from keenfit.report.ensembles import ROW_NAMES
from keenfit.report.plots import style
from keenfit.report.plots.canvas import Canvas, add_legend, label_axes, name_ticks, returned
from keenfit.report.rounding import measured


def draw_ensemble(canvas: Canvas, study: Study, places: Sequence[int] | None) -> Any:
    """Draw a histogram for the parameters at these places, or for all the free ones, and return the Axes."""
    if not study.outcomes.valid.any():
        raise InputError("No fit is valid, so there is nothing to draw.")
    pulls = pull_statistics(study) if study.kind == "toys" else {}
    if places is None:
        places = [study.names.index(name) for name in pulls] or varied_in(study)
    if len(places) > style.MOST_ENSEMBLE_PANELS:
        raise InputError(f"There are {len(places)} parameters. Choose up to {style.MOST_ENSEMBLE_PANELS} with names=.")
    axes = canvas.axes(len(places), style.ENSEMBLE_PANEL)
    rows = ROW_NAMES[study.kind] + "s"
    for ax, place in zip(axes, places, strict=True):
        name = study.names[place]
        _draw_distribution(ax, distribution_of(study, place), rows, "unit Gaussian" if pulls else "the fit's error")
        label_axes(ax, f"pull of {name}" if pulls else name, rows.capitalize(), _title(pulls.get(name)))
        ax.title.set_fontsize("medium")
    return returned(axes)


def _title(pulls: Pulls | None) -> str:
    return "" if pulls is None else f"mean {measured(*pulls.mean)}, width {measured(*pulls.width)}"


def _draw_distribution(ax: Any, shown: Distribution, label: str, label_of_gaussian: str) -> None:
    middles = (shown.edges[:-1] + shown.edges[1:]) / 2
    dots = ax.errorbar(middles, shown.counts, shown.bars, color=style.ink(), **style.HISTOGRAM_DOTS)
    entries = [(dots, f"{label} ({shown.outside:,} beyond the axis)" if shown.outside else label)]
    if shown.gaussian is not None:
        [line] = ax.plot(*shown.gaussian, color=style.BLUE)
        entries.append((line, label_of_gaussian))
    _, top = ax.get_ylim()
    ax.set_ylim(0, style.HISTOGRAM_HEADROOM * top)
    add_legend(ax, entries, loc="upper left")


def draw_binnings(canvas: Canvas, parameters: Sequence[InEachBinning]) -> Any:
    """Draw each parameter in each binning, over the error band of the unbinned fit, and return the Axes."""
    axes = canvas.axes(len(parameters), style.BINNING_PANEL)
    for ax, parameter in zip(axes, parameters, strict=True):
        errors = np.where(np.isfinite(parameter.errors), parameter.errors, 0)
        unbinned = parameter.values[0]
        ax.axhspan(unbinned - errors[0], unbinned + errors[0], **style.UNBINNED_BAND)
        ax.axhline(unbinned, **style.UNBINNED_VALUE)
        ax.errorbar(range(len(errors)), parameter.values, errors, color=style.ink(), **style.BINNED_VALUES)
        notes = zip(parameter.labels, parameter.notes, strict=True)
        name_ticks(ax.xaxis, [f"{label}*" if note == NOT_VALID else label for label, note in notes])
        ax.set_xlim(-0.5, len(errors) - 0.5)
        label_axes(ax, f"* {NOT_VALID}" if NOT_VALID in parameter.notes else "", parameter.name)
    return returned(axes)
