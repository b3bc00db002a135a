"""Plots of ensembles and of binning studies."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import rcParams

from keenfit.errors import InputError
from keenfit.inference.ensembles.studies import Study
from keenfit.report.plots.canvas import BLUE, Canvas, add_legend, label_axes, name_ticks, returned
from keenfit.report.rounding import measured
from keenfit.report.statistics import Comparison, distribution_of, pull_statistics, varied_in

_MOST_PANELS = 20


def draw_ensemble(canvas: Canvas, study: Study, chosen: Sequence[int] | None) -> Any:
    if not study.outcomes.valid.any():
        raise InputError("No fit is valid, so there is nothing to draw.")
    pulls = pull_statistics(study) if study.kind == "toys" else {}
    chosen = ([study.names.index(name) for name in pulls] or varied_in(study)) if chosen is None else chosen
    if len(chosen) > _MOST_PANELS:
        raise InputError(f"There are {len(chosen)} parameters. Choose up to {_MOST_PANELS} with names=.")
    axes = canvas.axes(len(chosen), (5.0, 3.8))
    what = {"toys": "toys", "bootstrap": "replicas", "fits": "fits"}[study.kind]
    for ax, shown in zip(axes, (distribution_of(study, k) for k in chosen), strict=True):
        middles, ink = (shown.edges[:-1] + shown.edges[1:]) / 2, rcParams["text.color"]
        dots = ax.errorbar(middles, shown.counts, shown.bars, fmt="o", color=ink, ms=3, lw=0.9)
        entries = [(dots, what + f" ({shown.outside:,} beyond the axis)" * bool(shown.outside))]
        if shown.gaussian is not None:
            entries.append((ax.plot(*shown.gaussian, color=BLUE)[0], "unit Gaussian" if pulls else "the fit's error"))
        own = pulls.get(shown.name)
        title = f"mean {measured(*own.mean)}, width {measured(*own.width)}" if own else ""
        label_axes(ax, f"pull of {shown.name}" if pulls else shown.name, what.capitalize(), title)
        ax.title.set_fontsize("medium")
        ax.set_ylim(0, 1.25 * ax.get_ylim()[1])
        add_legend(ax, entries, loc="upper left")
    return returned(axes)


def draw_binnings(canvas: Canvas, comparisons: Sequence[Comparison]) -> Any:
    axes = canvas.axes(len(comparisons), (4.8, 3.4))
    for ax, one in zip(axes, comparisons, strict=True):
        errors = np.where(np.isfinite(one.errors), one.errors, 0)
        ax.axhspan(one.values[0] - errors[0], one.values[0] + errors[0], color=BLUE, alpha=0.2, lw=0)
        ax.axhline(one.values[0], color=BLUE, lw=1)
        ax.errorbar(range(len(errors)), one.values, errors, fmt="o", color=rcParams["text.color"], ms=4, capsize=2)
        name_ticks(
            ax.xaxis, [label + "*" * (note == "not valid") for label, note in zip(one.labels, one.notes, strict=True)]
        )
        ax.set_xlim(-0.5, len(errors) - 0.5)
        label_axes(ax, "* not valid" * ("not valid" in one.notes), one.name)
    return returned(axes)
