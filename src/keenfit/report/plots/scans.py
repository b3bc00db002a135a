"""Plots of profiles, contours, impacts and correlations."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from keenfit.engine.ir.graph import Array
from keenfit.errors import InputError
from keenfit.inference.uncertainty.impacts import Impact
from keenfit.report.plots.canvas import (
    BLUE,
    DIVERGING,
    GREY,
    ORANGE,
    PALETTE,
    Canvas,
    add_legend,
    label_axes,
    name_ticks,
    returned,
)
from keenfit.solve.estimate import Estimate

if TYPE_CHECKING:
    from keenfit.inference.uncertainty.profiles import ProfilePoints
    from keenfit.report.statistics import Nuisance
    from keenfit.results.profiles import Profile

_MOST_WITH_NUMBERS = 12
_MOST_WITH_NAMES = 40


def draw_profiles(canvas: Canvas, profiles: Sequence[Profile | ProfilePoints]) -> Any:
    axes = canvas.axes(len(profiles), (5.6, 4.2))
    for ax, profile in zip(axes, profiles, strict=True):
        entries = [(ax.plot(profile.points, profile.rise, color=BLUE, lw=1.7)[0], "profile")]
        finite = profile.rise[np.isfinite(profile.rise)]
        top = 1.25 * finite.max(initial=1.0)
        if 0 < profile.error < np.inf:
            x = np.linspace(profile.points.min(), profile.points.max(), 200)
            parabola = ((x - profile.best) / profile.error) ** 2
            entries.append(
                (
                    ax.plot(x, np.where(parabola < 0.83 * top, parabola, np.nan), "--", color=ORANGE)[0],
                    "symmetric error",
                )
            )
        for sigmas in range(1, min(int(top**0.5), 5) + 1):
            ax.axhline(sigmas**2, color=GREY, lw=0.6, ls=":")
            ax.text(1.01, sigmas**2, f"{sigmas}σ", transform=ax.get_yaxis_transform(), va="center", usetex=False)
        ax.set_ylim(finite.min(initial=0.0), top)
        label_axes(ax, profile.name, "Δχ² or −2 Δln L")
        add_legend(ax, entries, loc="upper center")
    return returned(axes)


def draw_contour(canvas: Canvas, names: tuple[str, str], points: Array, cl: float, best: tuple[float, float]) -> Any:
    [ax] = canvas.axes(1, (5.6, 4.6))
    entries = ax._keenfit_contours = getattr(ax, "_keenfit_contours", [])
    [line] = ax.plot(*points.T, color=PALETTE[len(entries) % len(PALETTE)], lw=1.7)
    entries.append((line, f"{100 * cl:.3g}%"))
    ax.plot(*best, "+", color=GREY, ms=9, mew=1.5)
    label_axes(ax, *names)
    add_legend(ax, entries)
    return ax


def draw_impacts(canvas: Canvas, name: str, impacts: Sequence[Impact]) -> Any:
    [ax] = canvas.axes(1, (6.4, 1.9 + 0.32 * len(impacts)))
    places, (_, pulls, constraints, down, up) = np.arange(len(impacts)), zip(*impacts, strict=True)
    entries = [
        (ax.barh(places - 0.17, up, 0.34, color=BLUE, alpha=0.7), "source +1σ"),
        (ax.barh(places + 0.17, down, 0.34, color=ORANGE, alpha=0.7), "source −1σ"),
    ]
    reach = 1.15 * float(np.nan_to_num(np.abs([down, up])).max()) or 1.0
    ax.set(xlim=(-reach, reach), ylim=(len(impacts) + 0.3, -0.6))
    name_ticks(ax.yaxis, [impact.source for impact in impacts])
    label_axes(ax, f"change of {name}")
    above = ax.twiny()
    entries.append((above.errorbar(pulls, places, None, constraints, "o", color="black", ms=4, lw=1), "pull"))
    reach = max(2.0, 1.1 * float(np.nan_to_num(np.abs(pulls) + constraints, posinf=0).max()))
    above.set(xlim=(-reach, reach), xlabel="pull")
    for prior in (-1, 1):
        above.axvline(prior, color=GREY, lw=0.6, ls=":")
    add_legend(above, entries, loc="lower center", ncols=3)
    return ax


def draw_nuisances(canvas: Canvas, rows: Sequence[Nuisance]) -> Any:
    [ax] = canvas.axes(1, (5.6, 1.2 + 0.22 * len(rows)))
    names, pulls, constraints = zip(*rows, strict=True)
    for sigmas, alpha in ((2, 0.1), (1, 0.15)):
        ax.axvspan(-sigmas, sigmas, color=GREY, alpha=alpha, lw=0)
    ax.errorbar(pulls, range(len(rows)), None, np.nan_to_num(constraints, posinf=0), "o", color=BLUE, ms=4, lw=1.2)
    reach = max(2.5, 1.1 * float(np.nan_to_num(np.abs(pulls) + constraints, posinf=0).max()))
    ax.set(xlim=(-reach, reach), ylim=(len(rows) - 0.3, -0.7))
    name_ticks(ax.yaxis, names, fontsize="small")
    label_axes(ax, "pull, in units of the prior error")
    return ax


def draw_correlation(canvas: Canvas, estimate: Estimate) -> Any:
    if estimate.blocks is not None and len(estimate.names) > _MOST_WITH_NAMES:  # the shared, and the first sets' own
        estimate = estimate.of(np.sort(np.argsort(estimate.blocks, kind="stable")[:_MOST_WITH_NAMES]))
    varied = [k for k, error in enumerate(estimate.errors) if 0 < error < np.inf]
    if not varied:
        raise InputError("No parameter has an error, so there are no correlations to draw.")
    matrix, side = estimate.correlation[np.ix_(varied, varied)], min(3.0 + 0.3 * len(varied), 9.0)
    [ax] = canvas.axes(1, (side + 1, side))
    ax.figure.colorbar(ax.imshow(matrix, cmap=DIVERGING, vmin=-1, vmax=1, aspect="auto"), ax=ax, label="correlation")
    step = -(-len(varied) // _MOST_WITH_NAMES)
    names = [estimate.names[k] * (not place % step) for place, k in enumerate(varied)]
    name_ticks(ax.xaxis, names, rotation=45 if step == 1 else 90, ha="right", va="center", rotation_mode="anchor")
    name_ticks(ax.yaxis, names)
    for (row, column), value in np.ndenumerate(matrix) if len(varied) <= _MOST_WITH_NUMBERS else ():
        ink = "white" if abs(value) > 0.6 else "black"
        ax.text(column, row, f"{value:z.2f}", ha="center", va="center", color=ink, fontsize="small")
    return ax
