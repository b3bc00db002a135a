"""The plot of a fit: data, model, components, band and pulls."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib import rcParams
from matplotlib.markers import CARETDOWNBASE, CARETUPBASE
from matplotlib.offsetbox import AnchoredText
from matplotlib.ticker import FixedLocator

from keenfit.costs.panels.records import Dots, Image, Line, Panel
from keenfit.engine.ir.graph import Array
from keenfit.inference.estimate import Summary
from keenfit.report.plots.canvas import (
    BLUE,
    DIVERGING,
    GREY,
    PALETTE,
    PURPLE,
    VERMILION,
    Canvas,
    add_legend,
    label_axes,
    literal,
    returned,
)
from keenfit.report.plots.placement import panel_below, place_in_corners
from keenfit.report.results import box_lines

_MOST_WITH_BARS = 500
_CELLS = (700, 400)  # about one for each dot that a panel can tell apart
_MOST_IN_LEGEND, _MOST_SECTIONS = 8, 70
_MARKS = {"outlier": ("o", VERMILION), "leverage": ("s", PURPLE)}
_DASHES = ("--", ":", "-.")
_HATCHES = ("", "//", "\\\\", "..")
Entries = list[tuple[Any, str]]


class Options(NamedTuple):
    """As ``Result.plot`` describes them."""

    logx: bool = False
    logy: bool | None = None
    pulls: bool = True
    band: bool = True
    components: bool = True
    box: bool = True
    legend: bool = True
    xlabel: str | None = None
    ylabel: str | None = None


def draw_fit(canvas: Canvas, panels: Sequence[Panel | Image], summary: Summary, options: Options) -> Any:
    panels = [panel for panel in panels if options.pulls or not (isinstance(panel, Image) and panel.signed)]
    sections, asked = max(len(getattr(panel, "sections", ())) for panel in panels), options
    size = min(6.8 + 0.17 * sections, 18), 4.6 + 0.8 * options.pulls + 1.4 * bool(sections)
    axes = canvas.axes(len(panels), (5.6, 4.6) if isinstance(panels[0], Image) else size)
    # A component keeps its colour from panel to panel.
    names = dict.fromkeys(name for panel in panels if isinstance(panel, Panel) for name in panel.model.components)
    styles = {name: k for k, name in enumerate(names)}
    boxed: set[tuple[str, ...]] = set()
    for ax, panel in zip(axes, panels, strict=True):
        options = asked._replace(logy=getattr(panel, "logy", False) if asked.logy is None else asked.logy)
        logx = options.logx if isinstance(panel, Image) or panel.logx is None else panel.logx
        ax.set(**{scale: "log" for scale, log in (("xscale", logx), ("yscale", options.logy)) if log})
        label_axes(ax, y=panel.ylabel, title=panel.title)
        lines = tuple(box_lines(summary, panel.names)) if options.box and panel.names else ()
        box = None if lines in boxed else _box(ax, lines)
        boxed.add(lines)
        if box is not None and isinstance(panel, Image):
            _put_outside(ax, box, below=True)
        lowest = _draw_image(ax, panel) if isinstance(panel, Image) else _draw_panel(ax, panel, box, options, styles)
        label_axes(lowest, x=panel.xlabel)
        for setter, own in ((lowest.set_xlabel, options.xlabel), (ax.set_ylabel, options.ylabel)):
            if own is not None:
                setter(own, usetex=rcParams["text.usetex"])
    for ax, panel in zip(axes, panels, strict=True):
        if isinstance(panel, Panel) and panel.to_scale and not options.logy:
            _widen_to_scale(ax)
    return returned(axes)


def _box(ax: Any, lines: Sequence[str]) -> Any:
    if not lines:
        return None
    text = "\n".join(literal(line, 80) for line in lines)
    box = AnchoredText(text, "upper left", prop={"fontsize": "small", "usetex": False}, pad=0.35)
    box.patch.set(facecolor=ax.get_facecolor(), edgecolor=GREY, linewidth=0.5, alpha=0.85)
    box.set_in_layout(False)
    return ax.add_artist(box)


def _put_outside(ax: Any, box: Any, below: bool = False) -> None:
    box.loc = AnchoredText.codes["upper left"]
    box.set_bbox_to_anchor((0, -0.17) if below else (1, 1), ax.transAxes)
    box.set_in_layout(True)
    box.set_clip_on(False)


def _draw_image(ax: Any, image: Image) -> Any:
    style = {"cmap": DIVERGING if image.signed else "viridis", "vmin": image.limits[0], "vmax": image.limits[1]}
    if image.values.ndim == 2:
        drawn = ax.pcolormesh(image.x, image.y, image.values, shading="nearest", rasterized=True, **style)
    else:
        shown = _one_for_each_cell(ax, image.x, image.y, (200, 200))
        size = float(np.clip(30_000 / len(shown), 2, 40))
        drawn = ax.scatter(image.x[shown], image.y[shown], size, image.values[shown], lw=0, rasterized=True, **style)
    ax.figure.colorbar(drawn, ax=ax).set_label(literal(image.label), usetex=False)
    return ax


def _draw_panel(ax: Any, panel: Panel, box: Any, options: Options, styles: Mapping[str, int]) -> Any:
    """Returns the Axes that carry the x axis. Axes that hold a fit already share their pulls with it."""
    earlier, below = getattr(ax, "_keenfit", (0, None))
    earlier *= ax.has_data()  # they may have been cleared since
    before = (ax.get_xlim(), ax.get_ylim()) if ax.has_data() else ((), ())
    colour = PALETTE[earlier % len(PALETTE)]
    ink = colour if earlier else rcParams["text.color"]
    entries = [(_draw_dots(ax, panel.data, ink), panel.data_label), *_draw_model(ax, panel, colour, options, styles)]
    if options.pulls:
        below = below or panel_below(ax)
        for artist in () if earlier else (*below.lines, *below.patches):
            artist.remove()
        entries += _draw_pulls(below, panel, ink)
    ax._keenfit = earlier + 1, below
    entries += _draw_marks(ax, panel, panel.data.y)
    if panel.is_category:
        ax.xaxis.set_major_locator(FixedLocator(panel.data.x.tolist(), 10))
    if panel.sections:
        _draw_sections([ax, below] if below else [ax], panel.sections)
    for low, high in panel.gaps:
        shade = ax.axvspan(low, high, color=GREY, alpha=0.15, lw=0, zorder=0)
        entries += [(shade, "not fitted")] * (low == panel.gaps[0][0])
    x, y = _outline(panel)
    _set_limits(ax, panel, y, options, before)
    if options.components and not panel.stacked:
        terms = list(panel.model.components.values())
        x, y = np.concatenate([x, *[panel.model.x] * len(terms)]), np.concatenate([y, *terms])
    boxes = [box] * (box is not None) + (
        [add_legend(ax, entries, loc="upper right", ncols=1 + (len(entries) > 7))] if options.legend else []
    )
    corners = place_in_corners(ax, boxes, x, y, panel.counts, box is None)
    if corners is None:
        _put_outside(ax, boxes.pop(0))
        corners = place_in_corners(ax, boxes, x, y, panel.counts, True)
    for one, corner in zip(boxes, corners or (), strict=True):
        one.set_in_layout(False)
        if one is box:
            one.loc = AnchoredText.codes[corner]
        else:
            one.set_loc(corner)
    if 0 < np.ptp(ends := ax.get_xlim()) < 0.01 * abs(ends[0]) and ax.get_xscale() == "linear":
        ax.locator_params("x", nbins=4)  # its numbers are long
    return below or ax


def _draw_sections(axes: Sequence[Any], sections: Sequence[tuple[str, float, float]]) -> None:
    for ax in axes:
        for _, low, _ in sections[1:]:
            ax.axvline(low, color=GREY, lw=0.5, zorder=2.6)
    step = -(-len(sections) // _MOST_SECTIONS)
    places, names = zip(*(((low + high) / 2, literal(name, 24)) for name, low, high in sections[::step]), strict=True)
    axes[-1].set_xticks(places, names, usetex=False, rotation=50, ha="right", rotation_mode="anchor", fontsize="small")


def _outline(panel: Panel) -> tuple[Array, Array]:
    """The points that should stay in view."""
    data, model = panel.data, panel.model
    reach = data.ybars if data.ybars is not None and len(data.x) <= _MOST_WITH_BARS else (0, 0)
    return np.concatenate([data.x, data.x, model.x]), np.concatenate([data.y - reach[0], data.y + reach[1], model.y])


def _set_limits(ax: Any, panel: Panel, y: Array, options: Options, before: Any) -> None:
    """From the data, since a band, a pole or a tail of the model may reach anywhere; and from the limits ``before``."""
    scale = ax.yaxis.get_transform()
    usable = np.isfinite(y) & ((y > 0) | (not options.logy))
    of_data = np.arange(len(y)) < 2 * len(panel.data.x)
    if not (usable & of_data).any():
        return
    data, whole = scale.transform(y[usable & of_data]), scale.transform(y[usable])
    span = np.ptp(data) or abs(data[0]) or 1.0
    low, high = max(whole.min(), data.min() - 0.1 * span), min(whole.max(), data.max() + span)
    low, high = scale.inverted().transform(np.array([low - 0.05 * span, high + 0.05 * span]))
    low = 0 if panel.counts and not options.logy and data.min() >= 0 else low
    ax.set_ylim(min([low, *before[1]]), max([high, *before[1]]))
    if panel.counts and np.nanmin(panel.model.x) > (0 if options.logx else -np.inf):
        ax.set_xlim(np.nanmin([*panel.model.x, *before[0]]), np.nanmax([*panel.model.x, *before[0]]))


def _widen_to_scale(ax: Any) -> None:
    """Matplotlib's own equal aspect would crop, since the pulls share the x axis."""
    ax.figure.draw_without_rendering()
    limits, sizes = np.array([ax.get_xlim(), ax.get_ylim()]), np.array(ax.bbox.size)
    halves = (np.diff(limits)[:, 0] / sizes).max() * sizes / 2
    ax.set(xlim=limits[0].mean() + halves[0] * np.array([-1, 1]), ylim=limits[1].mean() + halves[1] * np.array([-1, 1]))


def _one_for_each_cell(ax: Any, x: Array, y: Array, cells: tuple[int, int] = _CELLS) -> Array:
    """Which points to draw: of those that would cover each other, one."""
    with np.errstate(all="ignore"):
        places = [axis.get_transform().transform(values) for axis, values in ((ax.xaxis, x), (ax.yaxis, y))]
    visible = np.isfinite(places[0] + places[1])
    for axis, values in ((ax.xaxis, x), (ax.yaxis, y)):
        visible &= (values > 0) | (axis.get_scale() != "log")
    chosen, cell = np.flatnonzero(visible), 0
    if len(chosen) <= 5000:
        return chosen
    for values, count in zip((place[chosen] for place in places), cells, strict=True):
        cell = cell * count + ((values - values.min()) * ((count - 1) / (np.ptp(values) or 1.0))).astype(np.int64)
    owners = np.full(cells[0] * cells[1], -1)
    owners[cell] = chosen
    return np.asarray(owners[owners >= 0])


def _draw_dots(ax: Any, data: Dots, ink: str) -> Any:
    count = len(data.x)
    if data.sides is not None:
        for side, marker in ((1, CARETDOWNBASE), (-1, CARETUPBASE)):
            for shape in (marker, "_"):
                ax.plot(data.x[data.sides == side], data.y[data.sides == side], ls="", marker=shape, color=ink, ms=8)
        return _draw_dots(ax, Dots(*(None if one is None else one[..., data.sides == 0] for one in data[:4])), ink)  # type: ignore[arg-type]
    if count <= _MOST_WITH_BARS:
        size, width = (3.5, 1.0) if count <= 120 else (2.2, 0.6)
        return ax.errorbar(data.x, data.y, data.ybars, data.xbars, "o", color=ink, ms=size, elinewidth=width, zorder=3)
    shown = _one_for_each_cell(ax, data.x, data.y)
    style = {"ms": 2.5 if count < 5000 else 1.5, "mew": 0, "alpha": 0.6, "rasterized": True, "zorder": 1.5}
    return ax.plot(data.x[shown], data.y[shown], "o", color=GREY if ink not in PALETTE else ink, **style)[0]


def _draw_model(ax: Any, panel: Panel, colour: str, options: Options, styles: Mapping[str, int]) -> Entries:
    model = panel.model
    [line] = ax.plot(model.x, model.y, color=colour, lw=1.2 if panel.stacked else 1.7, zorder=2.5)
    entries: Entries = [(line, panel.model_label)]
    if options.band and model.band is not None and (np.nan_to_num(model.band, posinf=0) > 0).any():
        style = {"facecolor": GREY, "alpha": 0.4} if panel.stacked else {"facecolor": colour, "alpha": 0.25}
        band = ax.fill_between(model.x, model.y - model.band, model.y + model.band, lw=0, zorder=2, **style)
        entries = [((band, line), type(panel.model_label)(f"{panel.model_label} ± 1σ"))]
    if panel.steps is not None:
        entries.append((ax.plot(*panel.steps[:2], color=colour, lw=0.8, zorder=2.4)[0], "fit in bins"))
    if options.components and model.components:
        terms = (_draw_stack if panel.stacked else _draw_terms)(ax, model, styles)
        entries += terms if len(terms) <= _MOST_IN_LEGEND + 6 * panel.stacked else [(terms[0][0], "components")]
    return entries


def _draw_terms(ax: Any, model: Line, styles: Mapping[str, int]) -> Entries:
    others = [colour for colour in PALETTE[:-1] if colour != BLUE]
    many = len(model.components) > _MOST_IN_LEGEND
    return [
        (
            ax.plot(
                model.x,
                y,
                "--" if many else _DASHES[k % 3],
                color=others[0 if many else k % len(others)],
                lw=1.2,
                zorder=2.2,
            )[0],
            name,
        )
        for name, y in model.components.items()
        for k in [styles[name]]
    ]


def _draw_stack(ax: Any, model: Line, styles: Mapping[str, int]) -> Entries:
    """The first template lies on top, as it does in the legend."""
    entries: Entries = []
    floor, colours = np.zeros_like(model.y), PALETTE[1:]
    for name, y in reversed(list(model.components.items())):
        k = styles[name]
        style = {"facecolor": colours[k % len(colours)], "hatch": _HATCHES[k // len(colours) % len(_HATCHES)]}
        entries.insert(
            0, (ax.fill_between(model.x, floor, floor + y, lw=0, edgecolor="white", zorder=1, **style), name)
        )
        floor = floor + y
    return entries


def _draw_pulls(ax: Any, panel: Panel, ink: str) -> Entries:
    pulls, standard = np.nan_to_num(panel.pulls, nan=np.nan, posinf=99, neginf=-99), panel.pull_label == "pull"
    before = ax.get_ylim()[1] if ax.lines else 0.0
    ax.axhline(0, color=GREY, lw=0.8)
    if standard:
        ax.axhspan(-1, 1, color=GREY, alpha=0.15, lw=0)
        ax.axhspan(-2, 2, color=GREY, alpha=0.1, lw=0)
    _draw_dots(ax, Dots(panel.data.x, pulls), ink)
    _draw_marks(ax, panel, pulls)
    reach = max(1.2 * float(np.nan_to_num(abs(pulls)).max()), 3.4 * standard, before) or 1.0
    ax.set(ylim=(-reach, reach), ylabel=panel.pull_label)
    if panel.trend is None:
        return []
    return [(ax.plot(*panel.trend[:2], color=VERMILION, lw=1.5, zorder=4)[0], "curvature")]


def _draw_marks(ax: Any, panel: Panel, y: Array) -> Entries:
    return [
        (ax.plot(panel.data.x[which], y[which], marker, ms=10, mfc="none", mec=colour, mew=1.5, zorder=4)[0], code)
        for code, (marker, colour) in _MARKS.items()
        if len(which := panel.marks.get(code, ()))
    ]
