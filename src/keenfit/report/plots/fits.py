"""The plot of a fit: the layout of its panels, their axes, boxes and legends."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib import rcParams
from matplotlib.offsetbox import AnchoredText
from matplotlib.ticker import FixedLocator

from keenfit.costs.panels.records import Image, Panel
from keenfit.engine.ir.graph import Array
from keenfit.inference.estimate import Summary
from keenfit.report.plots import elements, style
from keenfit.report.plots.canvas import Canvas, Entries, add_legend, label_axes, literal, returned
from keenfit.report.plots.placement import panel_below, place_in_corners
from keenfit.report.results import box_lines


class Options(NamedTuple):
    """The options say how a fit is drawn, as ``Result.plot`` describes them."""

    logx: bool = False
    logy: bool | None = None
    pulls: bool = True
    band: bool = True
    components: bool = True
    box: bool = True
    legend: bool = True
    xlabel: str | None = None
    ylabel: str | None = None


class _Earlier(NamedTuple):
    """What Axes hold before a fit is drawn in them: so many fits, their Axes of pulls, and the ends of each axis."""

    fits: int
    below: Any
    xlim: tuple[float, ...]
    ylim: tuple[float, ...]


def draw_fit(canvas: Canvas, panels: Sequence[Panel | Image], summary: Summary, options: Options) -> Any:
    """Draw the panels of a fit, and return their Axes."""
    if not options.pulls:
        panels = [panel for panel in panels if not (isinstance(panel, Image) and panel.signed)]
    axes = canvas.axes(len(panels), _size(panels, options))
    numbers = _numbers_of_components(panels)
    boxed: list[list[str]] = [[]]  # no box is empty, and none repeats another
    for ax, panel in zip(axes, panels, strict=True):
        lines = box_lines(summary, panel.names) if options.box and panel.names else []
        _draw_labelled(ax, panel, [] if lines in boxed else lines, options, numbers)
        boxed.append(lines)
    for ax, panel in zip(axes, panels, strict=True):
        if isinstance(panel, Panel) and panel.to_scale and ax.get_yscale() != "log":
            _widen_to_scale(ax)
    return returned(axes)


def _size(panels: Sequence[Panel | Image], options: Options) -> style.Size:
    if isinstance(panels[0], Image):
        return style.IMAGE_PANEL
    sections = max(len(panel.sections) for panel in panels if isinstance(panel, Panel))
    size = style.FIT_PANEL.plus(style.ROOM_FOR_A_SECTION, sections)
    if options.pulls:
        size = size.plus(style.ROOM_FOR_PULLS)
    if sections:
        size = size.plus(style.ROOM_FOR_SECTION_NAMES)
    return size._replace(width=min(size.width, style.WIDEST_PANEL))


def _numbers_of_components(panels: Sequence[Panel | Image]) -> dict[str, int]:
    """Return a number for each component, by which it keeps its colour from panel to panel."""
    curves = [panel.model for panel in panels if isinstance(panel, Panel)]
    names = dict.fromkeys(name for curve in curves for name in curve.components)
    return {name: number for number, name in enumerate(names)}


def _draw_labelled(
    ax: Any, panel: Panel | Image, lines: Sequence[str], options: Options, numbers: Mapping[str, int]
) -> None:
    """Draw one panel with its scales and labels, and with a box if there are ``lines`` for one."""
    if options.logy is None:
        options = options._replace(logy=isinstance(panel, Panel) and panel.logy)
    if options.logx if isinstance(panel, Image) or panel.logx is None else panel.logx:
        ax.set_xscale("log")
    if options.logy:
        ax.set_yscale("log")
    label_axes(ax, y=panel.ylabel, title=panel.title)
    box = _add_box(ax, lines) if lines else None
    if isinstance(panel, Image):
        if box is not None:
            _put_outside(ax, box, style.BELOW_THE_AXES)
        elements.draw_image(ax, panel)
        lowest = ax
    else:
        lowest = _draw_panel(ax, panel, box, options, numbers)
    label_axes(lowest, x=panel.xlabel)
    if options.xlabel is not None:
        lowest.set_xlabel(options.xlabel, usetex=rcParams["text.usetex"])
    if options.ylabel is not None:
        ax.set_ylabel(options.ylabel, usetex=rcParams["text.usetex"])


def _add_box(ax: Any, lines: Sequence[str]) -> Any:
    text = "\n".join(literal(line, style.LONGEST_IN_A_BOX) for line in lines)
    box = AnchoredText(text, "upper left", prop={"fontsize": "small", "usetex": False}, pad=style.BOX_PADDING)
    box.patch.set(facecolor=ax.get_facecolor(), **style.BOX_FRAME)
    box.set_in_layout(False)
    return ax.add_artist(box)


def _put_outside(ax: Any, box: Any, anchor: tuple[float, float]) -> None:
    box.loc = AnchoredText.codes["upper left"]
    box.set_bbox_to_anchor(anchor, ax.transAxes)
    box.set_in_layout(True)
    box.set_clip_on(False)


def _earlier_in(ax: Any) -> _Earlier:
    fits, below = getattr(ax, "_keenfit", (0, None))
    if not ax.has_data():  # they may have been cleared since
        return _Earlier(0, below, (), ())
    return _Earlier(fits, below, ax.get_xlim(), ax.get_ylim())


def _draw_panel(ax: Any, panel: Panel, box: Any, options: Options, numbers: Mapping[str, int]) -> Any:
    """Draw the data, the model and the pulls, and return the Axes that carry the x axis.

    Axes that hold a fit already share their pulls with it, and the new one gets another colour.
    """
    earlier = _earlier_in(ax)
    colour = style.in_turn(style.PALETTE, earlier.fits)
    ink = colour if earlier.fits else style.ink()
    entries = [(elements.draw_dots(ax, panel.data, ink), panel.data_label)]
    entries += elements.draw_model(ax, panel, colour, options.band)
    if options.components:
        entries += elements.draw_components(ax, panel, numbers)
    below = earlier.below
    if options.pulls:
        below = _axes_for_pulls(ax, earlier)
        entries += elements.draw_pulls(below, panel, ink)
    ax._keenfit = earlier.fits + 1, below
    entries += elements.draw_marks(ax, panel, panel.data.y)
    if panel.is_category:
        ax.xaxis.set_major_locator(FixedLocator(panel.data.x.tolist(), style.MOST_CATEGORY_TICKS))
    if panel.sections:
        elements.draw_sections([ax, below] if below else [ax], panel.sections)
    entries += elements.draw_gaps(ax, panel)
    _set_limits(ax, panel, options, earlier)
    _place_box_and_legend(ax, panel, box, entries, options)
    low, high = ax.get_xlim()
    if ax.get_xscale() == "linear" and 0 < abs(high - low) < style.NARROW_SPAN * abs(low):
        ax.locator_params("x", nbins=style.FEW_TICKS)
    return below or ax


def _axes_for_pulls(ax: Any, earlier: _Earlier) -> Any:
    """Return the Axes for the pulls, without those of a fit that has been cleared away."""
    below = earlier.below or panel_below(ax)
    if not earlier.fits:
        for artist in (*below.lines, *below.patches):
            artist.remove()
    return below


def _ends_of_bars(panel: Panel) -> Array:
    """Return the lower ends of the data's error bars, and then the upper ones."""
    data = panel.data
    down, up = (0, 0) if data.ybars is None or len(data.x) > style.MOST_WITH_BARS else data.ybars
    return np.concatenate([data.y - down, data.y + up])


def _set_limits(ax: Any, panel: Panel, options: Options, earlier: _Earlier) -> None:
    """Fit the axes to the data, since a band, a pole or a tail of the model may reach anywhere."""
    scale = ax.yaxis.get_transform()

    def on_the_axis(y: Array) -> Array:
        is_drawn = np.isfinite(y) & (y > 0) if options.logy else np.isfinite(y)
        return np.asarray(scale.transform(y[is_drawn]))

    data = on_the_axis(_ends_of_bars(panel))
    if not data.size:
        return
    with_model = np.concatenate([data, on_the_axis(panel.model.y)])
    span = np.ptp(data) or abs(data[0]) or 1.0
    low = max(with_model.min(), data.min() - style.MODEL_BELOW_DATA * span) - style.Y_MARGIN * span
    high = min(with_model.max(), data.max() + style.MODEL_ABOVE_DATA * span) + style.Y_MARGIN * span
    low, high = scale.inverted().transform(np.array([low, high]))
    if panel.counts and not options.logy and data.min() >= 0:
        low = 0
    ax.set_ylim(min([low, *earlier.ylim]), max([high, *earlier.ylim]))
    if panel.counts:
        _end_at_the_bins(ax, panel, options, earlier)


def _end_at_the_bins(ax: Any, panel: Panel, options: Options, earlier: _Earlier) -> None:
    """End the x axis of a histogram where its bins end, if that can be drawn."""
    if np.nanmin(panel.model.x) > (0 if options.logx else -np.inf):
        x = [*panel.model.x, *earlier.xlim]
        ax.set_xlim(np.nanmin(x), np.nanmax(x))


def _points_in_view(panel: Panel, options: Options) -> tuple[Array, Array]:
    """Return the x and y of the points that no box should cover."""
    curves = [panel.model.y]
    if options.components and not panel.stacked:
        curves += panel.model.components.values()
    x = np.concatenate([panel.data.x, panel.data.x, np.tile(panel.model.x, len(curves))])
    return x, np.concatenate([_ends_of_bars(panel), *curves])


def _place_box_and_legend(ax: Any, panel: Panel, box: Any, entries: Entries, options: Options) -> None:
    """Put the box and the legend in corners; or the box beside the panel, if there is no room for it."""
    x, y = _points_in_view(panel, options)
    boxes = [] if box is None else [box]
    if options.legend:
        columns = 1 if len(entries) <= style.MOST_IN_ONE_COLUMN else 2
        boxes.append(add_legend(ax, entries, loc="upper right", ncols=columns))
    corners = place_in_corners(ax, boxes, x, y, is_grounded=panel.counts, at_any_cost=box is None)
    if corners is None:
        _put_outside(ax, boxes.pop(0), style.BESIDE_THE_AXES)
        corners = place_in_corners(ax, boxes, x, y, is_grounded=panel.counts, at_any_cost=True)
    for placed, corner in zip(boxes, corners or (), strict=True):
        placed.set_in_layout(False)
        if placed is box:
            placed.loc = AnchoredText.codes[corner]
        else:
            placed.set_loc(corner)


def _widen_to_scale(ax: Any) -> None:
    """Make a unit as long on both axes. Matplotlib's own equal aspect would crop, since the pulls share the x axis."""
    ax.figure.draw_without_rendering()
    limits = np.array([ax.get_xlim(), ax.get_ylim()])
    pixels = np.array(ax.bbox.size)
    units_per_pixel = ((limits[:, 1] - limits[:, 0]) / pixels).max()
    xlim, ylim = limits.mean(axis=1, keepdims=True) + np.outer(units_per_pixel * pixels / 2, [-1, 1])
    ax.set(xlim=xlim, ylim=ylim)
