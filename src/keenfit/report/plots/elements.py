"""The elements in the plot of a fit: data, model, components, band and pulls.

Most of these functions return the entries that the element gets in the legend.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.markers import CARETDOWNBASE, CARETUPBASE

from keenfit.costs.panels.records import Dots, Image, Line, Panel
from keenfit.engine.ir.graph import Array
from keenfit.report.document import stride
from keenfit.report.plots import style
from keenfit.report.plots.canvas import Entries, literal

_ARROWS = {1: CARETDOWNBASE, -1: CARETUPBASE}  # for an upper limit, and for a lower one


def draw_image(ax: Any, image: Image) -> None:
    """Draw values in two variables as colours, on their grid or at their points."""
    low, high = image.limits
    colours = {"cmap": style.DIVERGING_MAP if image.signed else style.SEQUENTIAL_MAP, "vmin": low, "vmax": high}
    if image.values.ndim == 2:
        drawn = ax.pcolormesh(image.x, image.y, image.values, shading="nearest", rasterized=True, **colours)
    else:
        shown = _points_to_draw(ax, image.x, image.y, style.IMAGE_CELLS)
        area = float(np.clip(style.AREA_OF_ALL_POINTS / len(shown), *style.AREAS_OF_A_POINT))
        drawn = ax.scatter(image.x[shown], image.y[shown], area, image.values[shown], lw=0, rasterized=True, **colours)
    ax.figure.colorbar(drawn, ax=ax).set_label(literal(image.label), usetex=False)


def _points_to_draw(ax: Any, x: Array, y: Array, cells: tuple[int, int]) -> Array:
    """Return the indices of the points that the axes can show; of very many, one in each cell of a grid."""
    across = _along(ax.xaxis, x)
    up = _along(ax.yaxis, y)
    visible = np.flatnonzero(np.isfinite(across + up))
    if len(visible) <= style.MOST_DRAWN:
        return visible
    columns, rows = cells
    point_in_cell = np.full(cells, -1)
    point_in_cell[_cell_of(across[visible], columns), _cell_of(up[visible], rows)] = visible
    return np.asarray(point_in_cell[point_in_cell >= 0])


@np.errstate(all="ignore")
def _along(axis: Any, values: Array) -> Array:
    """Return where values lie along an axis, with NaN for those that a logarithmic one cannot show."""
    places = axis.get_transform().transform(values)
    return np.where(values > 0, places, np.nan) if axis.get_scale() == "log" else np.asarray(places)


def _cell_of(places: Array, cells: int) -> Array:
    cells_per_unit = (cells - 1) / (np.ptp(places) or 1.0)
    return np.asarray((places - places.min()) * cells_per_unit).astype(np.int64)


def draw_dots(ax: Any, data: Dots, ink: str) -> Any:
    """Draw data points, and return their handle for the legend."""
    if data.sides is not None:
        data = _draw_limits(ax, data, data.sides, ink)
    count = len(data.x)
    if count <= style.MOST_WITH_BARS:
        dots = style.LARGE_DOTS if count <= style.MOST_LARGE_DOTS else style.SMALL_DOTS
        return ax.errorbar(data.x, data.y, data.ybars, data.xbars, "o", color=ink, **dots)
    shown = _points_to_draw(ax, data.x, data.y, style.CELLS)
    cloud = style.CLOUD if count < style.MOST_DRAWN else style.DENSE_CLOUD
    [points] = ax.plot(data.x[shown], data.y[shown], "o", color=ink if ink in style.PALETTE else style.GREY, **cloud)
    return points


def _draw_limits(ax: Any, data: Dots, sides: Array, ink: str) -> Dots:
    """Draw the points that are upper or lower limits as arrows, and return the others."""
    for side, arrow in _ARROWS.items():
        for marker in (arrow, "_"):
            ax.plot(data.x[sides == side], data.y[sides == side], marker=marker, color=ink, **style.ARROW)
    measured = sides == 0
    ybars = None if data.ybars is None else data.ybars[..., measured]
    xbars = None if data.xbars is None else data.xbars[..., measured]
    return Dots(data.x[measured], data.y[measured], ybars, xbars)


def draw_model(ax: Any, panel: Panel, colour: str, with_band: bool) -> Entries:
    """Draw the model's curve, its error band, and its integrals over bins where those differ from the curve."""
    model = panel.model
    [line] = ax.plot(model.x, model.y, color=colour, **(style.MODEL_ON_A_STACK if panel.stacked else style.MODEL))
    entries: Entries = [(line, panel.model_label)]
    if with_band and model.band is not None and (np.nan_to_num(model.band, posinf=0) > 0).any():
        shade = style.BAND_ON_A_STACK if panel.stacked else {**style.BAND, "facecolor": colour}
        band = ax.fill_between(model.x, model.y - model.band, model.y + model.band, **shade)
        label = type(panel.model_label)(f"{panel.model_label} ± 1σ")  # a user's label stays one that is typeset
        entries = [((band, line), label)]
    if panel.steps is not None:
        [steps] = ax.plot(panel.steps.x, panel.steps.y, color=colour, **style.STEPS)
        entries.append((steps, "fit in bins"))
    return entries


def draw_components(ax: Any, panel: Panel, numbers: Mapping[str, int]) -> Entries:
    """Draw the model's components, in the styles that their ``numbers`` choose. Very many share one entry."""
    if panel.stacked:
        entries = _draw_stack(ax, panel.model, numbers)
        most = style.MOST_STACKED_NAMED
    else:
        entries = _draw_lines(ax, panel.model, numbers)
        most = style.MOST_COMPONENTS_NAMED
    if len(entries) <= most:
        return entries
    first, _ = entries[0]
    return [(first, "components")]


def _draw_lines(ax: Any, model: Line, numbers: Mapping[str, int]) -> Entries:
    are_alike = len(model.components) > style.MOST_COMPONENTS_NAMED
    entries: Entries = []
    for name, y in model.components.items():
        number = 0 if are_alike else numbers[name]
        dashes = style.in_turn(style.COMPONENT_DASHES, number)
        [line] = ax.plot(model.x, y, dashes, color=style.in_turn(style.COMPONENT_COLOURS, number), **style.COMPONENT)
        entries.append((line, name))
    return entries


def _draw_stack(ax: Any, model: Line, numbers: Mapping[str, int]) -> Entries:
    """Draw the components on top of each other. The first lies on top, as it does in the legend."""
    entries: Entries = []
    floor = np.zeros_like(model.y)
    for name, y in reversed(list(model.components.items())):
        colour = style.in_turn(style.STACK_COLOURS, numbers[name])
        hatch = style.in_turn(style.STACK_HATCHES, numbers[name] // len(style.STACK_COLOURS))
        area = ax.fill_between(model.x, floor, floor + y, facecolor=colour, hatch=hatch, **style.STACK)
        entries.insert(0, (area, name))
        floor = floor + y
    return entries


def draw_pulls(ax: Any, panel: Panel, ink: str) -> Entries:
    """Draw the pulls, or the residuals of data without errors, in Axes of their own."""
    pulls = np.nan_to_num(panel.pulls, nan=np.nan, posinf=style.INFINITE_PULL, neginf=-style.INFINITE_PULL)
    _, earlier_reach = ax.get_ylim() if ax.lines else (0.0, 0.0)
    reach = max(style.PULL_HEADROOM * float(np.nan_to_num(abs(pulls)).max()), earlier_reach)
    ax.axhline(0, **style.ZERO_LINE)
    if panel.pull_label == "pull":
        reach = max(reach, style.LEAST_PULL_AXIS)
        for sigmas, shade in style.SHADES_OF_PULLS.items():
            ax.axhspan(-sigmas, sigmas, **shade)
    draw_dots(ax, Dots(panel.data.x, pulls), ink)
    draw_marks(ax, panel, pulls)
    reach = reach or 1.0
    ax.set(ylim=(-reach, reach), ylabel=panel.pull_label)
    if panel.trend is None:
        return []
    [trend] = ax.plot(panel.trend.x, panel.trend.y, **style.TREND)
    return [(trend, "curvature")]


def draw_marks(ax: Any, panel: Panel, y: Array) -> Entries:
    """Ring the points that a finding concerns."""
    entries: Entries = []
    for code, mark in style.MARKS.items():
        points = panel.marks.get(code, ())
        if len(points):
            [rings] = ax.plot(panel.data.x[points], y[points], **mark)
            entries.append((rings, code))
    return entries


def draw_gaps(ax: Any, panel: Panel) -> Entries:
    """Shade the stretches between sidebands."""
    shades = [ax.axvspan(low, high, **style.GAP) for low, high in panel.gaps]
    return [(shades[0], "not fitted")] if shades else []


def draw_sections(axes: Sequence[Any], sections: Sequence[tuple[str, float, float]]) -> None:
    """Draw the borders between named stretches of x, and put the names below the last of the Axes."""
    for ax in axes:
        for _, low, _ in sections[1:]:
            ax.axvline(low, **style.SECTION_BORDER)
    named = sections[:: stride(len(sections), style.MOST_SECTION_NAMES)]
    middles = [(low + high) / 2 for _, low, high in named]
    names = [literal(name, style.LONGEST_SECTION_NAME) for name, _, _ in named]
    axes[-1].set_xticks(middles, names, usetex=False, **style.SECTION_NAMES)
