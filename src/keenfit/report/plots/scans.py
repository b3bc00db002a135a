"""Plots of profiles, contours, impacts and correlations."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from keenfit.engine.ir.graph import Array
from keenfit.errors import InputError
from keenfit.report.plots import style
from keenfit.report.plots.canvas import Canvas, add_legend, draw_sigma_line, label_axes, name_ticks, returned, thinned
from keenfit.solve.estimate import Estimate

if TYPE_CHECKING:
    from keenfit.inference.uncertainty.impacts import Impact
    from keenfit.inference.uncertainty.nuisances import Nuisance
    from keenfit.results.profiles import Profile

_NEARLY_ALL = 0.999  # a level that three digits would round to 100%


def draw_profiles(canvas: Canvas, profiles: Sequence[Profile]) -> Any:
    """Draw each profile in a panel, and return the Axes."""
    axes = canvas.axes(len(profiles), style.PROFILE_PANEL)
    for ax, profile in zip(axes, profiles, strict=True):
        _draw_profile(ax, profile)
    return returned(axes)


def _draw_profile(ax: Any, profile: Profile) -> None:
    [line] = ax.plot(profile.points, profile.rise, color=style.BLUE, **style.CURVE)
    entries = [(line, "profile")]
    finite = profile.rise[np.isfinite(profile.rise)]
    top = style.PROFILE_HEADROOM * finite.max(initial=1.0)
    if 0 < profile.error < np.inf:
        x = np.linspace(profile.points.min(), profile.points.max(), style.POINTS_OF_A_CURVE)
        rise = ((x - profile.best) / profile.error) ** 2
        [parabola] = ax.plot(x, np.where(rise < style.TOP_OF_THE_PARABOLA * top, rise, np.nan), "--", c=style.ORANGE)
        entries.append((parabola, "symmetric error"))
    for sigmas in range(1, min(int(math.sqrt(top)), style.MOST_SIGMAS) + 1):
        draw_sigma_line(ax, sigmas**2, sigmas)
    ax.set_ylim(finite.min(initial=0.0), top)
    label_axes(ax, profile.name, "Δχ² or −2 Δln L")
    add_legend(ax, entries, loc="upper center")


def draw_contour(
    canvas: Canvas, names: tuple[str, str], loops: Sequence[Array], cl: float, best: tuple[float, float]
) -> Any:
    """Draw a contour, in another colour than those that the Axes hold already, and return the Axes."""
    [ax] = canvas.axes(1, style.CONTOUR_PANEL)
    entries = ax._keenfit_contours = getattr(ax, "_keenfit_contours", [])
    colour = style.in_turn(style.PALETTE, len(entries))
    for loop in loops:
        [line] = ax.plot(*loop.T, color=colour, **style.CURVE)
    entries.append((line, f"{100 * cl:.3g}%" if cl < _NEARLY_ALL else f"{100 * cl:.8g}%"))
    ax.plot(*best, **style.BEST_POINT)
    label_axes(ax, *names)
    add_legend(ax, entries)
    return ax


def draw_impacts(canvas: Canvas, name: str, impacts: Sequence[Impact]) -> Any:
    """Draw each source's impact as two bars, with its pull on a second axis, and return the Axes."""
    [ax] = canvas.axes(1, style.IMPACTS_PANEL.plus(style.ROOM_FOR_AN_IMPACT, len(impacts)))
    rows = np.arange(len(impacts))
    sources, pulls, constraints, down, up = zip(*impacts, strict=True)
    entries = [
        (ax.barh(rows - style.IMPACT_BAR / 2, up, style.IMPACT_BAR, **style.IMPACT_UP), "source +1σ"),
        (ax.barh(rows + style.IMPACT_BAR / 2, down, style.IMPACT_BAR, **style.IMPACT_DOWN), "source −1σ"),
    ]
    reach = style.IMPACT_HEADROOM * float(np.nan_to_num(np.abs([down, up])).max()) or 1.0
    ax.set(xlim=(-reach, reach), ylim=(rows[-1] + style.BELOW_THE_IMPACTS, -style.ABOVE_THE_IMPACTS))
    name_ticks(ax.yaxis, sources)
    label_axes(ax, f"change of {name}")
    above = ax.twiny()
    entries.append((above.errorbar(pulls, rows, xerr=constraints, **style.IMPACT_PULL), "pull"))
    above.set(xlim=_axis_of_pulls(pulls, constraints, style.LEAST_AXIS_OF_IMPACT_PULLS), xlabel="pull")
    for prior_error in (-1, 1):
        above.axvline(prior_error, color=style.GREY, **style.GUIDE)
    add_legend(above, entries, loc="lower center", ncols=len(entries))
    return ax


def _axis_of_pulls(pulls: Sequence[float], constraints: Sequence[float], least: float) -> tuple[float, float]:
    """Return the ends of an axis around 0 that holds the finite error bars."""
    farthest = float(np.nan_to_num(np.abs(pulls) + constraints, posinf=0).max())
    reach = max(least, style.NUISANCE_HEADROOM * farthest)
    return -reach, reach


def draw_nuisances(canvas: Canvas, nuisances: Sequence[Nuisance]) -> Any:
    """Draw each nuisance parameter's pull, with its constraint as the error bar, and return the Axes."""
    [ax] = canvas.axes(1, style.NUISANCES_PANEL.plus(style.ROOM_FOR_A_NUISANCE, len(nuisances)))
    rows = np.arange(len(nuisances))
    names, pulls, constraints = zip(*nuisances, strict=True)
    for sigmas, shade in style.SHADES_OF_PULLS.items():
        ax.axvspan(-sigmas, sigmas, **shade)
    ax.errorbar(pulls, rows, xerr=np.nan_to_num(constraints, posinf=0), **style.NUISANCE)
    ax.set_xlim(_axis_of_pulls(pulls, constraints, style.LEAST_AXIS_OF_NUISANCES))
    ax.set_ylim(rows[-1] + style.AROUND_THE_NUISANCES, -style.AROUND_THE_NUISANCES)
    name_ticks(ax.yaxis, names, fontsize="small")
    label_axes(ax, "pull, in units of the prior error")
    return ax


def draw_correlation(canvas: Canvas, estimate: Estimate) -> Any:
    """Draw the correlation matrix of the parameters that have errors, and return the Axes."""
    if estimate.blocks is not None and len(estimate.names) > style.MOST_NAMED_TICKS:
        shared_first = np.argsort(estimate.blocks, kind="stable")
        estimate = estimate.of(np.sort(shared_first[: style.MOST_NAMED_TICKS]))
    varied = [place for place, error in enumerate(estimate.errors) if 0 < error < np.inf]
    if not varied:
        raise InputError("No parameter has an error, so there are no correlations to draw.")
    matrix = estimate.correlation[np.ix_(varied, varied)]
    side = min(style.SIDE_OF_A_MATRIX + style.SIDE_OF_AN_ENTRY * len(varied), style.LONGEST_SIDE)
    [ax] = canvas.axes(1, style.Size(side, side).plus(style.ROOM_FOR_A_COLOUR_BAR))
    image = ax.imshow(matrix, cmap=style.DIVERGING_MAP, vmin=-1, vmax=1, aspect="auto")
    ax.figure.colorbar(image, ax=ax, label="correlation")
    names = thinned([estimate.names[place] for place in varied])
    rotation = style.SLANTED if all(names) else style.UPRIGHT
    name_ticks(ax.xaxis, names, rotation=rotation, ha="right", va="center", rotation_mode="anchor")
    name_ticks(ax.yaxis, names)
    if len(varied) <= style.MOST_WITH_NUMBERS:
        _write_entries(ax, matrix)
    return ax


def _write_entries(ax: Any, matrix: Array) -> None:
    for (row, column), value in np.ndenumerate(matrix):
        ink = "white" if abs(value) > style.DARK_CORRELATION else "black"
        ax.text(column, row, f"{value:z.2f}", ha="center", va="center", color=ink, fontsize="small")
