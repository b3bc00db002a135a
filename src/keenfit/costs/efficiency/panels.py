"""The plot of a binomial fit shows the shares that pass, along each variable."""

from __future__ import annotations

from typing import Any

import numpy as np

from keenfit.containers.unwrapping import is_array
from keenfit.costs.efficiency.chance import ChanceTerm
from keenfit.costs.efficiency.groups import grouped
from keenfit.costs.intervals import bars_of_shares
from keenfit.costs.noise import binomial
from keenfit.costs.panels.records import Dots, Line, Panel
from keenfit.costs.panels.traces import grid_for, label_of, shown_part, spaced, trace_of
from keenfit.data.histograms import checked_edges
from keenfit.data.sizes import DRAWN, count_of
from keenfit.engine.ir.graph import Array
from keenfit.solve.estimate import Estimate

_GRID = 600  # points of the curve
_FEWEST_BINS = 5
_MOST_BINS = 40  # more would crowd their error bars


def efficiency_panels(term: ChanceTerm, estimate: Estimate, bins: Any, logx: bool) -> list[Panel]:
    """Return a panel for each variable. With several, the model is averaged over the events in each bin of one."""
    jet = term.prediction.with_gradient(term.predictor.graph(), estimate.values, term.data.columns)
    return [_panel(term, estimate, k, jet, bins, logx) for k in range(len(term.predictor.axes))]


def _panel(term: ChanceTerm, estimate: Estimate, k: int, jet: Array, bins: Any, logx: bool) -> Panel:
    """Return the panel along one variable. ``jet`` is the chance at each point, followed by its gradient."""
    x = term.data.x[k]
    shown = shown_part(x, logx)
    edges = _edges(term, k, shown, bins, logx)
    groups, count = _groups(x, edges)
    sums = grouped(term.data, groups, count + 1, [x, *jet])
    used = np.flatnonzero(sums.trials[0, :count] > 0)
    passed = sums.passed[0, used]
    trials = sums.trials[0, used]
    middles, chances, *slopes = (table[0, used] / trials for table in sums.sums)
    sides = None if edges is None else np.array([edges[used], edges[used + 1]])
    data = Dots(
        middles, passed / trials, bars_of_shares(passed, trials), None if sides is None else abs(sides - middles)
    )
    if len(term.predictor.axes) == 1:
        grid = grid_for(term, estimate, 0, spaced(shown.min(), shown.max(), _GRID, logx))
        model = trace_of(term, estimate, 0, grid)._replace(components={})
    elif sides is None:
        model = Line(middles, chances, estimate.error_of(np.array(slopes)))
    else:  # as steps, since the other variables differ from bin to bin
        model = Line(sides.T.ravel(), chances.repeat(2), estimate.error_of(np.array(slopes)).repeat(2))
    return Panel(
        label_of(term, k), "efficiency", term.model.names, data, model, binomial.pulls(passed, trials, chances)
    )


def _groups(x: Array, edges: Array | None) -> tuple[Array, int]:
    """Return the bin of each point, and the number of bins. A point outside them all has that number."""
    if edges is None:
        distinct, groups = np.unique(x, return_inverse=True)
        return groups, len(distinct)
    count = len(edges) - 1
    groups = np.searchsorted(edges[:-1], x, "right") - 1
    return np.where((groups < 0) | (x > edges[-1]), count, groups), count


def _edges(term: ChanceTerm, k: int, x: Array, bins: Any, logx: bool) -> Array | None:
    """Return the edges of the bins, or None if each value of x is to have a point of its own."""
    if is_array(bins):
        return checked_edges(bins, term.predictor.axes[k]).values
    if bins is not None:
        return spaced(x.min(), x.max(), min(count_of("bins", bins, DRAWN), len(x)) + 1, logx)
    is_binned_already = len(term.predictor.axes) == 1 and term.has_chi2
    if is_binned_already or len(np.unique(x)) <= _MOST_BINS:
        return None
    count = int(np.clip(2 * len(x) ** (1 / 3), _FEWEST_BINS, _MOST_BINS))  # Rice's rule
    even = spaced(x.min(), x.max(), count + 1, logx)
    # They are finer where the events are: on a falling spectrum, even bins would mostly show the plateau.
    shares = np.searchsorted(np.sort(x), even, "right") / len(x) + np.linspace(0, 1, count + 1)
    return np.asarray(np.interp(np.linspace(shares[0], 2, count + 1), shares, even))
