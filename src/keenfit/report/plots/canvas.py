"""Where plots are drawn, and the colours and text handling that they share."""

from __future__ import annotations

import io
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from keenfit.errors import InputError
from keenfit.report.document import Typeset, printable, shortened
from keenfit.report.pages import Picture

# Okabe and Ito's colours, which stay apart under each kind of colour blindness.
BLUE, ORANGE, VERMILION, PURPLE = "#0072b2", "#e69f00", "#d55e00", "#cc79a7"
PALETTE = (BLUE, ORANGE, "#009e73", VERMILION, PURPLE, "#56b4e9", "#f0e442")
GREY = "#808080"
DIVERGING = "RdBu_r"
_DOTS_PER_INCH = 150


class Canvas:
    """The user's Axes, or else a new figure. With ``detached`` pyplot does not know of it, so no window opens."""

    def __init__(self, ax: Any = None, detached: bool = False) -> None:
        self._given, self._detached = ax, detached

    def axes(self, count: int, size: tuple[float, float] = (6.4, 4.8)) -> list[Any]:
        """``size`` is that of a lone panel, in inches."""
        if not count:
            raise InputError("There is nothing to draw: every parameter is fixed, or has an error of 0.")
        if self._given is not None:
            given = list(np.ravel(np.array(self._given, dtype=object)))
            if not all(isinstance(ax, Axes) for ax in given):
                raise InputError(f"ax must be Matplotlib Axes, not {type(self._given).__name__}.")
            if len(given) < count:
                raise InputError(f"This plot has {count} panels, so ax must hold {count} Axes, not {len(given)}.")
            return given[:count]
        columns = count if count <= 3 else min(math.ceil(math.sqrt(count)), 5)
        rows, shrink = -(-count // columns), 1.0 if count == 1 else 0.85
        options: Any = {"figsize": (shrink * size[0] * columns, shrink * size[1] * rows), "layout": "constrained"}
        if self._detached:
            figure = Figure(**options)
        else:
            import matplotlib.pyplot as plt

            figure = plt.figure(**options)
        grid = figure.add_gridspec(rows, columns)
        return [figure.add_subplot(grid[k]) for k in range(count)]


def returned(axes: Sequence[Any]) -> Any:
    return axes[0] if len(axes) == 1 else np.array(axes, dtype=object)


def literal(text: str, most: int = 70) -> str:
    """Text that Matplotlib shows as it stands. Draw it with ``usetex=False``, so that it never reaches TeX."""
    return shortened(printable(text), most).replace("$", r"\$")


def label_axes(ax: Any, x: str = "", y: str = "", title: str = "") -> None:
    for setter, text in ((ax.set_xlabel, x), (ax.set_ylabel, y), (ax.set_title, title)):
        if text:
            setter(literal(text), usetex=False)


def name_ticks(axis: Any, names: Sequence[str], **style: Any) -> None:
    axis.set_ticks(range(len(names)), [literal(name, 30) for name in names], usetex=False, **style)


def add_legend(ax: Any, entries: Sequence[tuple[Any, str]], **options: Any) -> Any:
    # Matplotlib would leave out a label that begins with an underscore.
    legend = ax.legend(
        [handle for handle, _ in entries], [" "] * len(entries), fontsize="small", frameon=False, **options
    )
    for text, (_, label) in zip(legend.get_texts(), entries, strict=True):
        text.set(text=label if isinstance(label, Typeset) else literal(label, 36), usetex=False)
    return legend


def rendered(draw: Callable[[Canvas], Any], kind: str = "png") -> tuple[bytes, Figure]:
    """The contents of an image file. ``draw`` returns the Axes that it drew in."""
    figure, buffer = np.ravel(draw(Canvas(detached=True)))[0].figure, io.BytesIO()
    figure.savefig(buffer, format=kind, dpi=_DOTS_PER_INCH)
    return buffer.getvalue(), figure


def picture_of(description: str, draw: Callable[[Canvas], Any]) -> Picture:
    png, figure = rendered(draw)
    return Picture(description, png, round(100 * figure.get_figwidth()))
