"""The panels of fits to events and histograms: one for each variable, with the others summed over."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np

from keenfit.costs.binned import poisson
from keenfit.costs.binned.term import Binned
from keenfit.costs.panels.records import Dots, Line, Panel
from keenfit.costs.panels.traces import grid_for, label_of, spaced, trace_of
from keenfit.costs.templates.term import Templates
from keenfit.costs.unbinned.given import typical_values
from keenfit.costs.unbinned.term import Unbinned
from keenfit.data.arrays import count_of, strided
from keenfit.data.histograms import checked_edges
from keenfit.data.ranges import bins_inside
from keenfit.engine.ir.graph import Array
from keenfit.errors import InputError
from keenfit.models.roles import peaks
from keenfit.objective.estimate import Estimate

_MOST_BINS = 100_000
_GRID = 600


@dataclass(frozen=True)
class _ShownBins:
    """``variances`` is None for plain counts; ``means`` are the counts that the model expects."""

    lows: Array
    highs: Array
    counts: Array
    variances: Array | None
    means: Array

    @property
    def even(self) -> bool:
        return bool(np.ptp(self.highs - self.lows) <= 1e-6 * (self.highs - self.lows).max())

    @property
    def width(self) -> float:
        """The heights are events in this much of x."""
        return float(self.highs[0] - self.lows[0]) if self.even else 1.0

    @property
    def ylabel(self) -> str:
        events = "Events" if self.variances is None else "Weighted events"
        return f"{events} / {self.width:.3g}" if self.even else f"{events} / bin width"

    def heights(self, counts: Array) -> Array:
        return np.asarray(counts * (self.width / (self.highs - self.lows)))

    def dots(self) -> Dots:
        if self.variances is None:
            bars = abs(np.array(poisson.poisson_interval(self.counts)) - self.counts)
        else:
            bars = np.sqrt([self.variances] * 2)
        halves = None if self.even else np.array([(self.highs - self.lows) / 2] * 2)
        return Dots((self.lows + self.highs) / 2, self.heights(self.counts), self.heights(bars), halves)

    def pulls(self, extra: Any = 0.0) -> Array:
        return poisson.pulls(self.counts, self.variances, self.means, extra)

    def outline(self) -> Array:
        """The places of ``stairs``: both edges of each bin, and a break where the next does not join it."""
        return self._joined(self.lows, self.highs)

    def stairs(self, counts: Array) -> Array:
        return self._joined(*[self.heights(counts)] * 2)

    def _joined(self, left: Array, right: Array) -> Array:
        breaks = 2 * (np.flatnonzero(self.lows[1:] > self.highs[:-1]) + 1)
        return np.insert(np.column_stack([left, right]).ravel(), breaks, np.nan)


def _density_panel(cost: Unbinned | Binned, estimate: Estimate, k: int, shown: _ShownBins, logx: bool) -> Panel:
    given = typical_values(cost.inputs.columns, cost.given if isinstance(cost, Unbinned) else ())
    low = shown.highs[shown.highs > 0][0] / 2 if logx and shown.lows[0] <= 0 < shown.highs[-1] else shown.lows[0]
    x = grid_for(cost, estimate, k, np.union1d(spaced(low, shown.highs[-1], _GRID, logx), strided(shown.highs, _GRID)))
    events = 1.0 if cost.prediction.extended else float(cost.inputs.scalars["events"])
    model, data = trace_of(cost, estimate, k, x, events * shown.width, given), shown.dots()
    assert data.ybars is not None
    coarse = (abs(np.interp(data.x, model.x, model.y) - shown.heights(shown.means)) > 0.5 * data.ybars[1]).any()
    return Panel(
        label_of(cost, k),
        shown.ylabel,
        cost.names,
        data,
        model,
        shown.pulls(),
        counts=True,
        steps=Line(shown.outline(), shown.stairs(shown.means)) if coarse else None,
        gaps=tuple((high, low) for (_, high), (low, _) in itertools.pairwise(cost.prediction.intervals[k])),
    )


def unbinned_panels(cost: Unbinned, estimate: Estimate, bins: Any, logx: bool) -> list[Panel]:
    panels = []
    for k in sorted(cost.prediction.lowering.fitted):
        lows, highs = _bins(cost, estimate, k, bins, logx)
        (counts,), (squares,) = cost.histogram(k, lows, highs)
        means = cost.projection(estimate.values, k, lows, highs).sum(axis=0)
        shown = _ShownBins(lows, highs, counts, squares if cost.weighted else None, means)
        panels.append(_density_panel(cost, estimate, k, shown, logx))
    return panels


def _bins(cost: Unbinned, estimate: Estimate, k: int, bins: Any, logx: bool) -> tuple[Array, Array]:
    """The low and high edges of bins that lie wholly inside the range."""
    extent = np.array(cost.extent(k))
    if logx and extent[0, 0] <= 0:
        x = cost.inputs.columns[f"x{k}"]
        extent[0, 0] = x[x > 0].min() if x.max() > 0 else extent[0, 0]
    if np.ndim(bins):
        edges = checked_edges(bins).values
        extent = np.array(cost.prediction.intervals[k])
    else:
        bins = _bin_count(cost, estimate, k, extent) if bins is None else bins
        if count_of("bins", bins) > _MOST_BINS:
            raise InputError(f"bins is {bins}; a plot shows {_MOST_BINS:,} at most.")
        edges = spaced(extent[0, 0], extent[-1, 1], int(bins) + 1, logx)
        if len(extent) > 1:  # a sideband that is narrower than two bins is one bin of its own
            narrow = np.diff(np.searchsorted(edges, extent), axis=1)[:, 0] < 2
            edges = np.union1d(edges, extent[narrow])
    if not (inside := bins_inside(edges, extent)).any():
        raise InputError("None of these bins lies wholly inside the range of the fit.")
    return edges[:-1][inside], edges[1:][inside]


def _bin_count(cost: Unbinned, estimate: Estimate, k: int, extent: Array) -> int:
    """Enough to show each peak; and of such numbers, one whose bins fill the sidebands and have a round width."""
    widths = [size for _, variable, _, size in peaks(cost.prediction, estimate.values) if variable == k and size > 0]
    resolving = 1.5 * np.ptp(extent) / min(widths, default=np.inf)
    wanted = max(np.clip(3 * cost.size ** (1 / 3), 8, 100), min(resolving, cost.size / 4, 200))

    def flaws(count: int) -> float:
        width = np.ptp(extent) / count
        edges = np.linspace(extent[0, 0], extent[-1, 1], count + 1)
        lost = np.diff(extent).sum() / width - bins_inside(edges, extent).sum()
        return float(lost + 0.5 * (abs(float(f"{width:.1e}") / width - 1) > 1e-6) + abs(np.log(count / wanted)))

    return min(range(int(0.7 * wanted), int(1.4 * wanted) + 1), key=flaws)


def _projected(
    lows: Array, highs: Array, counts: Array, variances: Array | None, means: Array
) -> tuple[_ShownBins, Array]:
    """The sum of the bins that share their edges in one variable, and where each of them went."""
    _, first, owner = np.unique(lows, return_index=True, return_inverse=True)
    squares = None if variances is None else np.bincount(owner, variances)
    return _ShownBins(lows[first], highs[first], np.bincount(owner, counts), squares, np.bincount(owner, means)), owner


def binned_panels(cost: Binned, estimate: Estimate, logx: bool) -> list[Panel]:
    columns = cost.inputs.columns
    contents = columns["counts"], columns.get("variances"), cost.bin_means(estimate.values[None])[0]
    return [
        _density_panel(cost, estimate, k, _projected(columns[f"low{k}"], columns[f"high{k}"], *contents)[0], logx)
        for k in range(len(cost.axes))
    ]


def template_panels(cost: Templates, estimate: Estimate) -> list[Panel]:
    """The band holds the errors of the fit and, unless they were taken as exact, those of the templates."""
    values, panels = estimate.values, []
    (means, *slopes), terms = cost.with_gradient(values), cost.components(values[None])[0]
    axes = [(axis.label, axis.values) for axis in cost.edges] or [("bin", np.arange(cost.kept[-1] + 2) - 0.5)]
    places = np.unravel_index(cost.kept, [len(edges) - 1 for _, edges in axes])
    for k, ((label, edges), at) in enumerate(zip(axes, places, strict=True)):
        shown, owner = _projected(edges[at], edges[at + 1], cost.counts, cost.variances, means)
        carried = np.bincount(owner, cost.carried_variances(values[None])[0])
        band = np.hypot(estimate.error_of(np.array([np.bincount(owner, row) for row in slopes])), np.sqrt(carried))
        stack = {name: shown.stairs(np.bincount(owner, row)) for name, row in zip(cost.yields, terms, strict=True)}
        panels.append(
            Panel(
                label or ("xyz"[k] if k < 3 else f"axis {k}"),
                shown.ylabel if cost.edges else "Events",
                cost.names,
                shown.dots(),
                Line(shown.outline(), shown.stairs(shown.means), shown.stairs(band), stack),
                shown.pulls(carried),
                counts=True,
                stacked=True,
            )
        )
    return panels
