"""The corner plot of a posterior."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from scipy.ndimage import gaussian_filter

from keenfit.engine.ir.graph import Array
from keenfit.errors import InputError
from keenfit.report.plots.canvas import BLUE, GREY, label_axes
from keenfit.report.rounding import measured

_MOST_PARAMETERS, _BINS = 12, 48
_LEVELS = (0.954, 0.683)


def draw_corner(draws: Mapping[str, Array]) -> Any:
    if not 0 < (count := len(draws)) <= _MOST_PARAMETERS:
        raise InputError(f"There are {count} parameters. Choose up to {_MOST_PARAMETERS} with names=.")
    names, size = list(draws), max(1.9 * count + 0.6, 3.6)
    edges = {name: np.histogram_bin_edges(np.quantile(own, [5e-4, 1 - 5e-4]), _BINS) for name, own in draws.items()}
    figure = plt.figure(figsize=(size, size), layout="constrained")
    grid, axes = figure.add_gridspec(count, count), np.full((count, count), None)
    for j, i in itertools.combinations_with_replacement(range(count), 2):
        ax = axes[i, j] = figure.add_subplot(grid[i, j], sharex=axes[j, j])
        across, up = names[j], names[i]
        if i == j:
            ax.stairs(*np.histogram(draws[up], edges[up]), color=BLUE, fill=True, alpha=0.6)
            low, middle, high = np.quantile(draws[up], [0.1587, 0.5, 0.8413])
            for end in (low, high):
                ax.axvline(end, color=GREY, ls="--", lw=0.8)
            label_axes(ax, title=str(measured(middle, (high - low) / 2)))
            ax.title.set_fontsize("small")
            ax.set(yticks=[], xlim=edges[up][[0, -1]])
        else:
            _draw_regions(ax, draws[across], draws[up], edges[across], edges[up])
            ax.locator_params("y", nbins=4)
        ax.locator_params("x", nbins=3)
        ax.tick_params(labelbottom=i == count - 1, labelleft=j == 0, labelsize="small")
        label_axes(ax, across * (i == count - 1), up * (j == 0 < i))
    return axes


def _draw_regions(ax: Any, x: Array, y: Array, xs: Array, ys: Array) -> None:
    """The smallest that hold 68% and 95% of the draws."""
    counts = np.histogram2d(y, x, (ys, xs))[0]
    smooth = gaussian_filter(counts, 0.8, mode="nearest")
    order = np.argsort(-smooth, axis=None)
    places = np.searchsorted(np.cumsum(counts.ravel()[order]), np.multiply(_LEVELS, len(x)))
    levels = np.unique([*smooth.ravel()[order[np.minimum(places, len(order) - 1)]], smooth.max() + 1])
    middles = [(edges[1:] + edges[:-1]) / 2 for edges in (xs, ys)]
    ax.contourf(*middles, smooth, levels, colors=[(BLUE, 0.3), (BLUE, 0.7)])
    ax.set_ylim(ys[0], ys[-1])
