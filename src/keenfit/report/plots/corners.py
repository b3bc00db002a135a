"""The corner plot of a posterior."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.ndimage import gaussian_filter

from keenfit.engine.ir.graph import Array
from keenfit.errors import InputError
from keenfit.report.plots import style
from keenfit.report.plots.canvas import Canvas, label_axes
from keenfit.report.rounding import Quoted


def draw_corner(draws: Mapping[str, Array], medians: Mapping[str, Quoted]) -> Any:
    """Draw each parameter on the diagonal and each pair below it, and return the square array of Axes."""
    names = list(draws)
    count = len(names)
    if not 0 < count <= style.MOST_IN_A_CORNER:
        raise InputError(f"There are {count} parameters. Choose up to {style.MOST_IN_A_CORNER} with names=.")
    edges = {name: _edges(values) for name, values in draws.items()}
    side = max(style.SIDE_OF_A_CORNER_PANEL * count + style.ROOM_FOR_CORNER_LABELS, style.SMALLEST_CORNER)
    figure = Canvas().figure(style.Size(side, side))
    grid = figure.add_gridspec(count, count)
    axes = np.full((count, count), None)
    for column, row in itertools.combinations_with_replacement(range(count), 2):
        ax = axes[row, column] = figure.add_subplot(grid[row, column], sharex=axes[column, column])
        across = names[column]
        up = names[row]
        if row == column:
            _draw_marginal(ax, draws[up], edges[up], medians[up])
        else:
            _draw_regions(ax, draws[across], draws[up], edges[across], edges[up])
        is_lowest = row == count - 1
        is_leftmost = column == 0
        ax.locator_params("x", nbins=style.CORNER_TICKS_ACROSS)
        ax.tick_params(labelbottom=is_lowest, labelleft=is_leftmost, labelsize="small")
        label_axes(ax, across if is_lowest else "", up if is_leftmost and row > 0 else "")
    return axes


def _edges(draws: Array) -> Array:
    ends = np.quantile(draws, [style.CORNER_STRAYS, 1 - style.CORNER_STRAYS])
    return np.histogram_bin_edges(ends, style.CORNER_BINS)


def _draw_marginal(ax: Any, draws: Array, edges: Array, median: Quoted) -> None:
    """Draw the histogram of one parameter, with its interval."""
    ax.stairs(*np.histogram(draws, edges), **style.MARGINAL)
    for end in median.interval or ():
        ax.axvline(end, **style.END_OF_AN_INTERVAL)
    label_axes(ax, title=str(median.with_error()))
    ax.title.set_fontsize("small")
    ax.set(yticks=[], xlim=(edges[0], edges[-1]))


def _draw_regions(ax: Any, x: Array, y: Array, x_edges: Array, y_edges: Array) -> None:
    """Draw the smallest regions that hold 68% and 95% of the draws of two parameters."""
    counts, _, _ = np.histogram2d(y, x, (y_edges, x_edges))
    smooth = gaussian_filter(counts, style.CORNER_SMOOTHING, mode="nearest")
    densest_first = np.argsort(-smooth, axis=None)
    wanted = [share * len(x) for share in style.CREDIBLE_REGIONS]
    bins_needed = np.searchsorted(np.cumsum(counts.ravel()[densest_first]), wanted)
    last_bins = densest_first.take(bins_needed, mode="clip")
    levels = np.unique([*smooth.ravel()[last_bins], smooth.max() + 1])
    middles = [(edges[1:] + edges[:-1]) / 2 for edges in (x_edges, y_edges)]
    ax.contourf(*middles, smooth, levels, colors=list(style.CREDIBLE_REGIONS.values()))
    ax.set_ylim(y_edges[0], y_edges[-1])
    ax.locator_params("y", nbins=style.CORNER_TICKS_UP)
