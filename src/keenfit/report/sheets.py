"""A result as a figure, and as a page."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

import numpy as np

from keenfit.costs.experiment import Experiment
from keenfit.errors import InputError
from keenfit.inference.records import Record, Untrusted
from keenfit.report.document import Block
from keenfit.report.pages import as_page
from keenfit.report.panels import Choice, panels_of
from keenfit.report.plots.canvas import Canvas, picture_of
from keenfit.report.plots.fits import Options, draw_fit
from keenfit.report.plots.scans import draw_correlation, draw_profiles
from keenfit.report.results import result_document

_MOST_PROFILES = 12  # panels that are still legible


def draw(record: Record, canvas: Canvas, options: Options, choice: Choice | None = None) -> Any:
    fit = record.fit("plot")
    if fit.solution.bad_data:
        raise InputError(f"There is nothing to plot. {record.summary.findings[0].message}")
    if not any(isinstance(record.part(number)[0], Experiment) for number in record.plotted()):
        names = [fit.cost.names[k] for k in fit.space.free_places[:_MOST_PROFILES]]
        return draw_profiles(canvas, [record.profile(name, 41, 3.0) for name in names])
    return draw_fit(canvas, panels_of(record, choice or Choice(), options.logx), record.summary, options)


def page(record: Record, options: Options, more: Sequence[Block] = ()) -> str:
    pictures, footer = [], f"Made by keenfit {version('keenfit')}."
    if record.has_data:
        with contextlib.suppress(Untrusted):  # a failed fit with no data has no profiles to show
            pictures.append(picture_of("The fit", lambda canvas: draw(record, canvas, options)))
    else:
        footer += " There is no plot of the fit, since a saved result does not hold the data."
    if sum(0 < error < np.inf for error in record.estimate.errors) > 2:
        pictures.append(picture_of("Correlations", lambda canvas: draw_correlation(canvas, record.estimate)))
    return as_page([*result_document(record.summary), *more], pictures, footer)
