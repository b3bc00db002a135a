"""A result as a figure, and as a page."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

import numpy as np

from keenfit.costs.experiment import Experiment
from keenfit.errors import FitError, InputError
from keenfit.inference.blinding import rules
from keenfit.inference.records.record import Record
from keenfit.report.document import Block
from keenfit.report.pages import as_page
from keenfit.report.plots.canvas import Canvas, picture_of
from keenfit.report.plots.fits import Options, draw_fit
from keenfit.report.plots.scans import draw_correlation, draw_profiles
from keenfit.results.panels import EVERYTHING, Choice, panels_of
from keenfit.results.result import Result

_MOST_PROFILES = 12  # panels that are still legible


def draw_result(result: Result, canvas: Canvas, options: Options, choice: Choice = EVERYTHING) -> Any:
    """Draw the data with the model, or the profiles if the fit has no data, and return the Axes."""
    if not result._ask("plot", _has_panels, rules.unchanged):
        names = result._ask("plot", _free_names, rules.unchanged)
        return draw_profiles(canvas, [result.profile(name) for name in names[:_MOST_PROFILES]])
    if choice.asymmetry is not None and result._gate.blind_names:
        raise InputError("The plot of an asymmetry would show what is blind. Draw it once the fit is no longer blind.")
    # A blind fit is drawn with its true curve, since the analyst must be able to judge it.
    rule = rules.unless_categories_show if choice.where else rules.unchanged
    panels = result._ask("plot", lambda record: panels_of(record, choice, options.logx), rule)
    return draw_fit(canvas, panels, result._summary, options)


def _has_panels(record: Record) -> bool:
    """Return whether a fit has data to draw, or refuse if that data could not be fitted."""
    if record.fit("plot").solution.bad_data:
        raise InputError(f"There is nothing to plot. {record.summary.findings[0].message}")
    parts = map(record.part, record.plotted())
    return any(isinstance(term, Experiment) for term, _ in parts)


def _free_names(record: Record) -> list[str]:
    fit = record.fit("plot")
    return [fit.cost.names[place] for place in fit.space.free_places]


def page_of(result: Result, options: Options, more: Sequence[Block] = ()) -> str:
    """Return an HTML page with the figure and the summary of a result, and ``more`` blocks below that."""
    pictures = []
    footer = f"Made by keenfit {version('keenfit')}."
    if result._ask("report", lambda record: record.has_data, rules.unchanged):
        with contextlib.suppress(FitError):  # a failed fit with no data has no profiles to show
            pictures.append(picture_of("The fit", lambda canvas: draw_result(result, canvas, options)))
    else:
        footer += " There is no plot of the fit, since a saved result does not hold the data."
    if sum(0 < error < np.inf for error in result.errors.values()) > 2:
        pictures.append(picture_of("Correlations", lambda canvas: draw_correlation(canvas, result._estimate)))
    return as_page([*result._document(), *more], pictures, footer)
