"""Where plots are drawn, and the handling of text that they share."""

from __future__ import annotations

import io
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from keenfit.errors import InputError
from keenfit.report.document import Typeset, printable, shortened, stride
from keenfit.report.pages import Picture
from keenfit.report.plots import style
from keenfit.report.sizes import LONGEST_LABEL, LONGEST_NAME

Entries = list[tuple[Any, str]]  # of a legend: what was drawn, and its label


class Canvas:
    """A canvas gives the user's Axes, or else those of a new figure.

    Pyplot does not know of a ``detached`` figure, so no window opens for it.
    """

    def __init__(self, ax: Any = None, detached: bool = False) -> None:
        self._given = ax
        self._detached = detached

    def axes(self, count: int, size: style.Size = style.PANEL) -> list[Any]:
        """Return the Axes for so many panels. ``size`` is that of a lone panel."""
        if not count:
            raise InputError("There is nothing to draw: every parameter is fixed, or has an error of 0.")
        return self._new_axes(count, size) if self._given is None else self._given_axes(count)

    def _given_axes(self, count: int) -> list[Any]:
        given = list(np.ravel(np.array(self._given, dtype=object)))
        if not all(isinstance(ax, Axes) for ax in given):
            raise InputError(f"ax must be Matplotlib Axes, not {type(self._given).__name__}.")
        if len(given) < count:
            raise InputError(f"This plot has {count} panels, so ax must hold {count} Axes, not {len(given)}.")
        return given[:count]

    def _new_axes(self, count: int, size: style.Size) -> list[Any]:
        columns = count if count <= style.MOST_IN_ONE_ROW else min(math.ceil(math.sqrt(count)), style.MOST_COLUMNS)
        rows = math.ceil(count / columns)
        shrink = 1.0 if count == 1 else style.SHRINK_OF_SEVERAL_PANELS
        figure = self.figure(style.Size(shrink * size.width * columns, shrink * size.height * rows))
        grid = figure.add_gridspec(rows, columns)
        return [figure.add_subplot(grid[panel]) for panel in range(count)]

    def figure(self, size: style.Size) -> Figure:
        """Return a new figure."""
        if self._detached:
            return Figure(figsize=size, layout="constrained")
        import matplotlib.pyplot as plt  # it is slow to load, and the command does without it

        return plt.figure(figsize=size, layout="constrained")


def returned(axes: Sequence[Any]) -> Any:
    """Return Axes as users get them: one alone, and several as an array."""
    return axes[0] if len(axes) == 1 else np.array(axes, dtype=object)


def literal(text: str, most: int = LONGEST_LABEL) -> str:
    """Return text that Matplotlib shows as it stands. Draw it with ``usetex=False``, so that it never reaches TeX."""
    return shortened(printable(text), most).replace("$", r"\$")


def label_axes(ax: Any, x: str = "", y: str = "", title: str = "") -> None:
    """Set those of the labels that are not empty."""
    for setter, text in ((ax.set_xlabel, x), (ax.set_ylabel, y), (ax.set_title, title)):
        if text:
            setter(literal(text), usetex=False)


def name_ticks(axis: Any, names: Sequence[str], **options: Any) -> None:
    """Put these names at 0, 1, 2 and so on."""
    axis.set_ticks(range(len(names)), [literal(name, LONGEST_NAME) for name in names], usetex=False, **options)


def thinned(names: Sequence[str]) -> list[str]:
    """Return the names of ticks, with so many left empty that the others can be read."""
    step = stride(len(names), style.MOST_NAMED_TICKS)
    return ["" if place % step else name for place, name in enumerate(names)]


def draw_sigma_line(ax: Any, height: float, sigmas: int, colour: str = style.GREY) -> None:
    """Draw a line across the Axes, and write beside it how many standard deviations it stands for."""
    ax.axhline(height, color=colour, **style.GUIDE)
    ax.text(style.GUIDE_LABEL_X, height, f"{sigmas}σ", transform=ax.get_yaxis_transform(), va="center", usetex=False)


def add_legend(ax: Any, entries: Entries, **options: Any) -> Any:
    """Add a legend with these entries, and return it."""
    # The labels are set afterwards, since Matplotlib would leave out one that begins with an underscore.
    legend = ax.legend([handle for handle, _ in entries], [" "] * len(entries), **style.LEGEND, **options)
    for text, (_, label) in zip(legend.get_texts(), entries, strict=True):
        text.set(text=label if isinstance(label, Typeset) else literal(label, style.LONGEST_IN_A_LEGEND), usetex=False)
    return legend


def rendered(draw: Callable[[Canvas], Any], kind: str) -> bytes:
    """Return the contents of an image file of this kind. ``draw`` returns the Axes that it drew in."""
    return _contents(_figure_of(draw), kind)


def picture_of(description: str, draw: Callable[[Canvas], Any]) -> Picture:
    """Return an image for a page. ``draw`` returns the Axes that it drew in."""
    figure = _figure_of(draw)
    return Picture(description, _contents(figure, "png"), round(style.CSS_PIXELS_PER_INCH * figure.get_figwidth()))


def _figure_of(draw: Callable[[Canvas], Any]) -> Figure:
    axes = np.ravel(draw(Canvas(detached=True)))
    figure: Figure = axes[0].figure
    return figure


def _contents(figure: Figure, kind: str) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format=kind, dpi=style.DOTS_PER_INCH)
    return buffer.getvalue()
