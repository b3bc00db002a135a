"""The plot of an unbinned fit shows histograms of the events, or the asymmetry between two categories of them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from keenfit.costs.intervals import bars_of_shares
from keenfit.costs.noise import binomial
from keenfit.costs.panels.counts import ShownBins, density_panel, grid_across
from keenfit.costs.panels.records import Dots, Line, Panel, View
from keenfit.costs.panels.traces import along, label_of
from keenfit.costs.unbinned.density import EventsTerm
from keenfit.costs.unbinned.plot_bins import bins_to_draw
from keenfit.costs.unbinned.simulated import SimulatedDensity
from keenfit.costs.unbinned.slices import Part, cuts_of, describe_cuts, part_of, sides_of
from keenfit.engine.derivatives.forward import Derivatives
from keenfit.engine.ir.graph import Array
from keenfit.errors import InputError
from keenfit.models.components import components_of
from keenfit.models.normalisation.quadrature import Panels
from keenfit.solve.estimate import Estimate

_COARSER = 4  # times wider are the bins of an asymmetry, which is a small difference
_CLEAR_OF_ZERO = 2  # standard deviations; a ratio of sums that may be 0 has no error


class _InBins(NamedTuple):
    """This is a model that has no curve, in the bins that are drawn."""

    jet: Array  # its counts, followed by their gradient
    components: dict[str, Array]
    variance: Any  # that of a simulation


def event_panels(
    term: EventsTerm, estimate: Estimate, bins: Any, logx: bool, where: Mapping[str, Any], asymmetry: str | None
) -> list[Panel]:
    """Return a panel for each fitted variable that is not cut."""
    lowering = term.prediction.lowering
    cuts = cuts_of(term, where)
    sides = [{}] if asymmetry is None else sides_of(term, asymmetry)
    if cuts.keys() & sides[0]:
        raise InputError(f"{asymmetry} cannot be both cut by where= and the asymmetry.")
    uncut = sorted(set(lowering.fitted).difference(cuts, sides[0]))
    if not uncut:
        raise InputError(
            "No variable is left to draw. where= and asymmetry= name the other variables of a fit in several."
        )
    parts = [part_of(term, cuts | side) for side in sides]
    views = [part.view for part in parts]
    panels = []
    # Beside a continuous variable, a category's counts say little, and are drawn only by themselves.
    for k in [k for k in uncut if k in lowering.continuous] or uncut:
        edges = bins_to_draw(term, estimate.values, k, bins, logx, _COARSER if asymmetry else 1)
        shown = [_shown(term, estimate.values, k, edges, part) for part in parts]
        if asymmetry is None:
            panel = _counts_panel(term, estimate, k, shown[0], views[0], logx)
        else:
            data, pulls = _asymmetry_of_data(*shown)
            model = _asymmetry_of_model(term, estimate, k, shown[0], views, logx)
            panel = Panel(label_of(term, k), f"asymmetry in {asymmetry}", term.parameters.names, data, model, pulls)
        panels.append(replace(panel, title=describe_cuts(term, cuts)))
    return panels


def _shown(term: EventsTerm, values: Array, k: int, bins: Panels, part: Part) -> ShownBins:
    [counts], [squares] = part.events.histogram(k, bins)
    means = term.predictor.projection(term.data, values, k, bins, part.view).sum(axis=0)
    return ShownBins(bins.lows, bins.highs, counts, squares if term.data.weighted else None, means)


def _has_curve(term: EventsTerm, k: int) -> bool:
    return k in term.prediction.lowering.continuous and term.prediction.simulation is None


def _in_bins(term: EventsTerm, values: Array, k: int, shown: ShownBins, view: View) -> _InBins:
    """Return the model along a category, or one that is normalised on simulation."""
    prediction = term.prediction
    density = term.predictor
    if not isinstance(density, SimulatedDensity):
        each = np.array(prediction.intervals[k])[:, 0]
        jet, components = along(term, values, k, each[(each > shown.lows[0]) & (each < shown.highs[-1])], view)
        scale = density.scale(term.data)
        return _InBins(scale * jet, {name: scale * y for name, y in components.items()}, 0.0)
    graph = prediction.stable(prediction.graph())
    with_gradient = [graph, *Derivatives(careful=True).gradient(graph, len(values))]
    parts = components_of(prediction)
    bins = Panels(shown.lows, shown.highs)
    filled = density.in_bins(term.data, [*with_gradient, *parts.values()], values, k, bins, view)
    jet, of_parts = np.split(filled.counts, [len(with_gradient)])
    return _InBins(jet, dict(zip(parts, of_parts, strict=True)), filled.squares[0])


def _counts_panel(term: EventsTerm, estimate: Estimate, k: int, shown: ShownBins, view: View, logx: bool) -> Panel:
    if _has_curve(term, k):
        return density_panel(term, estimate, k, shown, term.data.total, logx, view)
    jet, components, variance = _in_bins(term, estimate.values, k, shown, view)
    if any((y < 0).any() for y in components.values()):
        components = {}
    shown = replace(shown, is_category=k in term.prediction.lowering.categories)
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
        is_category=shown.is_category,
    )


@np.errstate(all="ignore")
def _asymmetry_of_model(
    term: EventsTerm, estimate: Estimate, k: int, shown: ShownBins, views: Sequence[View], logx: bool
) -> Line:
    """Return the difference of the model's two sides over their sum."""
    if _has_curve(term, k):
        x = grid_across(term, estimate, k, shown, logx)
        up, down = (along(term, estimate.values, k, x, view)[0] for view in views)
    else:
        x = shown.outline()
        jets = (_in_bins(term, estimate.values, k, shown, view).jet for view in views)
        up, down = (np.array([shown.steps(row) for row in jet]) for jet in jets)
    both = up[0] + down[0]
    slopes = 2 * (up[1:] * down[0] - down[1:] * up[0]) / both**2
    return Line(x, (up[0] - down[0]) / both, estimate.error_of(slopes))


@np.errstate(all="ignore")
def _asymmetry_of_data(plus: ShownBins, minus: ShownBins) -> tuple[Dots, Array]:
    """Return the asymmetry in the bins that measure one, and its pulls."""
    trials = plus.counts + minus.counts
    shares = plus.counts / trials
    chances = plus.means / (plus.means + minus.means)
    used = trials > 0
    if plus.variances is None or minus.variances is None:
        bars = bars_of_shares(plus.counts, trials)
        pulls = binomial.pulls(plus.counts, trials, chances)
    else:
        errors = np.sqrt((1 - chances) ** 2 * plus.variances + chances**2 * minus.variances) / trials
        used &= trials > _CLEAR_OF_ZERO * np.sqrt(plus.variances + minus.variances)
        bars = np.array([errors, errors])
        pulls = (shares - chances) / errors
    middles = (plus.lows + plus.highs) / 2
    halves = np.array([(plus.highs - plus.lows) / 2] * 2)
    return Dots(middles[used], 2 * shares[used] - 1, 2 * bars[:, used], halves[:, used]), pulls[used]
