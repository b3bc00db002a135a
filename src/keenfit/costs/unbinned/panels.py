"""The panels of an unbinned fit."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from keenfit.containers.unwrapping import is_array
from keenfit.costs.intervals import binomial_interval
from keenfit.costs.noise import binomial
from keenfit.costs.panels.counts import ShownBins, density_panel, grid_across
from keenfit.costs.panels.records import Dots, Line, Panel, View
from keenfit.costs.panels.traces import along, label_of, spaced
from keenfit.costs.unbinned.simulated import SimulatedTerm
from keenfit.costs.unbinned.slices import cuts_of, describe_cuts, part_of, sides_of
from keenfit.costs.unbinned.term import EventsTerm
from keenfit.data.histograms import checked_edges
from keenfit.data.ranges import bins_inside
from keenfit.data.sizes import DRAWN, count_of
from keenfit.engine.derivatives.forward import Derivatives
from keenfit.engine.ir.graph import Array
from keenfit.errors import InputError
from keenfit.models.components import components_of
from keenfit.models.normalisation.categories import FEW
from keenfit.models.normalisation.pieces import at_columns
from keenfit.models.normalisation.quadrature import Panels
from keenfit.models.roles import peaks
from keenfit.solve.estimate import Estimate

_BINS_IN_A_CYCLE = 8


def event_panels(
    term: EventsTerm, estimate: Estimate, bins: Any, logx: bool, where: Mapping[str, Any], asymmetry: str | None
) -> list[Panel]:
    """One for each variable that is not cut, or else for each."""
    lowering, cuts = term.prediction.lowering, cuts_of(term, where)
    sides = [{}] if asymmetry is None else sides_of(term, asymmetry)
    if cuts.keys() & sides[0]:
        raise InputError(f"{asymmetry} cannot be both cut by where= and the asymmetry.")
    if not (axes := [k for k in sorted(lowering.fitted) if k not in cuts and k not in sides[0]]):
        raise InputError(
            "No variable is left to draw. where= and asymmetry= name the other variables of a fit in several."
        )
    panels, parts = [], [part_of(term, cuts | side) for side in sides]
    # Beside a continuous variable, a category's counts say little, and are drawn only by themselves.
    for k in [k for k in axes if k in lowering.continuous] or axes:
        lows, highs = (
            term.bins(k, 1) if k in lowering.categories else _bins(term, estimate, k, bins, logx, 4 if asymmetry else 1)
        )
        if k in lowering.categories and len(lows) > FEW:
            filled = np.flatnonzero(term.histogram(k, lows, highs)[0][0])
            lows, highs = (ends[max(filled[0] - 3, 0) : filled[-1] + 4] for ends in (lows, highs))
        shown = [_shown(term, estimate, k, lows, highs, *part) for part in parts]
        views = [view for _, view in parts]
        panel = (
            _counts_panel(term, estimate, k, shown[0], views[0], logx)
            if asymmetry is None
            else _asymmetry_panel(term, estimate, k, shown, views, logx, asymmetry)
        )
        panels.append(replace(panel, title=describe_cuts(term, cuts)))
    return panels


def _shown(
    term: EventsTerm, estimate: Estimate, k: int, lows: Array, highs: Array, events: EventsTerm, view: View
) -> ShownBins:
    (counts,), (squares,) = events.histogram(k, lows, highs)
    means = term.projection(estimate.values, k, lows, highs, view).sum(axis=0)
    return ShownBins(lows, highs, counts, squares if term.weighted else None, means)


def _in_bins(
    term: EventsTerm, values: Array, k: int, shown: ShownBins, view: View
) -> tuple[Array, dict[str, Array], Any]:
    """For a model that has no curve: its counts followed by their gradient, its components, and its own variance."""
    prediction = term.prediction
    if not isinstance(term, SimulatedTerm):
        each = np.array(prediction.intervals[k])[:, 0]
        jet, components = along(term, values, k, each[(each > shown.lows[0]) & (each < shown.highs[-1])], view)
        events = 1.0 if prediction.extended else float(term.inputs.scalars["events"])
        return events * jet, {name: events * y for name, y in components.items()}, 0.0
    graph, parts = prediction.stable(prediction.graph()), components_of(prediction)
    graphs = [graph, *Derivatives(careful=True).gradient(graph, len(values)), *parts.values()]
    sums, squares = term.in_bins(graphs, values, k, Panels(shown.lows, shown.highs), view)
    return sums[: 1 + len(values)], dict(zip(parts, sums[1 + len(values) :], strict=True)), squares[0]


def _has_curve(term: EventsTerm, k: int) -> bool:
    return k in term.prediction.lowering.continuous and not isinstance(term, SimulatedTerm)


def _counts_panel(term: EventsTerm, estimate: Estimate, k: int, shown: ShownBins, view: View, logx: bool) -> Panel:
    if _has_curve(term, k):
        return density_panel(term, estimate, k, shown, logx, view)
    jet, components, variance = _in_bins(term, estimate.values, k, shown, view)
    is_category = k in term.prediction.lowering.categories
    components = {} if any((y < 0).any() for y in components.values()) else components
    shown = replace(shown, is_category=is_category)
    band = shown.stairs(np.hypot(estimate.error_of(jet[1:]), np.sqrt(variance)))
    model = Line(shown.outline(), shown.stairs(jet[0]), band, {name: shown.stairs(y) for name, y in components.items()})
    return Panel(
        label_of(term, k),
        shown.ylabel,
        term.parameters.names,
        shown.dots(),
        model,
        shown.pulls(variance),
        counts=True,
        is_category=is_category,
    )


@np.errstate(all="ignore")
def _asymmetry_panel(
    term: EventsTerm,
    estimate: Estimate,
    k: int,
    shown: Sequence[ShownBins],
    views: Sequence[View],
    logx: bool,
    name: str,
) -> Panel:
    plus, minus = shown
    if _has_curve(term, k):
        x = grid_across(term, estimate, k, plus, logx)
        up, down = (along(term, estimate.values, k, x, view)[0] for view in views)
    else:
        x = plus.outline()
        up, down = (
            np.array([plus.steps(row) for row in _in_bins(term, estimate.values, k, plus, view)[0]]) for view in views
        )
    both = up[0] + down[0]
    model = Line(x, (up[0] - down[0]) / both, estimate.error_of(2 * (up[1:] * down[0] - down[1:] * up[0]) / both**2))
    trials, chances = plus.counts + minus.counts, plus.means / (plus.means + minus.means)
    shares, used = plus.counts / trials, trials > 0
    if plus.variances is None or minus.variances is None:
        bars, pulls = (
            abs(np.array(binomial_interval(plus.counts, trials)) - shares),
            binomial.pulls(plus.counts, trials, chances),
        )
    else:
        errors = np.sqrt((1 - chances) ** 2 * plus.variances + chances**2 * minus.variances) / trials
        used &= trials > 2 * np.sqrt(plus.variances + minus.variances)  # a ratio of sums that may be 0 has no error
        bars, pulls = np.array([errors, errors]), (shares - chances) / errors
    halves = np.array([(plus.highs - plus.lows) / 2] * 2)
    data = Dots(((plus.lows + plus.highs) / 2)[used], 2 * shares[used] - 1, 2 * bars[:, used], halves[:, used])
    return Panel(label_of(term, k), f"asymmetry in {name}", term.parameters.names, data, model, pulls[used])


def _bins(term: EventsTerm, estimate: Estimate, k: int, bins: Any, logx: bool, coarser: int) -> tuple[Array, Array]:
    """The low and high edges of bins that lie wholly inside the range."""
    extent = np.array(term.span(k))
    if logx and extent[0, 0] <= 0:
        x = term.inputs.columns[f"x{k}"]
        extent[0, 0] = x[x > 0].min() if x.max() > 0 else extent[0, 0]
    if is_array(bins):
        edges = checked_edges(bins, term.axes[k]).values
        extent = np.array(term.prediction.intervals[k])
    else:
        bins = _bin_count(term, estimate, k, extent, coarser) if bins is None else bins
        edges = spaced(extent[0, 0], extent[-1, 1], count_of("bins", bins, DRAWN) + 1, logx)
        if len(extent) > 1:  # a sideband that is narrower than two bins is one bin of its own
            narrow = np.diff(np.searchsorted(edges, extent), axis=1)[:, 0] < 2
            edges = np.union1d(edges, extent[narrow])
    if not (inside := bins_inside(edges, extent)).any():
        raise InputError("None of these bins lies wholly inside the range of the fit.")
    return edges[:-1][inside], edges[1:][inside]


def _cycles(term: EventsTerm, estimate: Estimate, k: int, extent: Array) -> float:
    """Of the quickest oscillation."""
    waves = [at_columns(wave.phase, len(term.axes)) for wave in term.features.waves if wave.axis == k]
    phases = term.prediction.as_they_are(waves, estimate.values, {f"x{k}": extent[[0, -1], [0, 1]]})
    return float(np.nan_to_num(abs(np.diff(phases))).max(initial=0) / (2 * np.pi))


def _bin_count(term: EventsTerm, estimate: Estimate, k: int, extent: Array, coarser: int) -> int:
    """Enough to show each peak; and of such numbers, one whose bins fill the sidebands and have a round width."""
    widths = [size for _, variable, _, size in peaks(term.prediction, estimate.values) if variable == k and size > 0]
    resolving = 1.5 * np.ptp(extent) / min(widths, default=np.inf)
    wanted = max(np.clip(3 * term.size ** (1 / 3), 8, 100), min(resolving, term.size / 4, 200))
    wanted = max(wanted / coarser, 8, _BINS_IN_A_CYCLE * min(_cycles(term, estimate, k, extent), 20))

    def flaws(count: int) -> float:
        width = np.ptp(extent) / count
        edges = np.linspace(extent[0, 0], extent[-1, 1], count + 1)
        lost = np.diff(extent).sum() / width - bins_inside(edges, extent).sum()
        return float(lost + 0.5 * (abs(float(f"{width:.1e}") / width - 1) > 1e-6) + abs(np.log(count / wanted)))

    return min(range(int(0.7 * wanted), int(1.4 * wanted) + 1), key=flaws)
