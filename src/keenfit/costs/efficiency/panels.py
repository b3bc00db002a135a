"""The panels of a binomial fit."""

from __future__ import annotations

from typing import Any

import numpy as np

from keenfit.containers.unwrapping import is_array
from keenfit.costs.efficiency.term import SingleTrials, TrialsTerm
from keenfit.costs.intervals import binomial_interval
from keenfit.costs.noise import binomial
from keenfit.costs.panels.records import Dots, Line, Panel
from keenfit.costs.panels.traces import grid_for, label_of, spaced, trace_of
from keenfit.data.histograms import checked_edges
from keenfit.data.sizes import DRAWN, count_of
from keenfit.engine.ir.graph import Array
from keenfit.solve.estimate import Estimate

_GRID, _MOST_BINS = 600, 40


def efficiency_panels(term: TrialsTerm, estimate: Estimate, bins: Any, logx: bool) -> list[Panel]:
    """With several variables, the model is averaged over the events in each bin of one."""
    prediction, panels = term.prediction, []
    jet = prediction.with_gradient(prediction.graph(), estimate.values, term.inputs.columns)
    for k in range(len(term.axes)):
        x = term.inputs.columns[f"x{k}"]
        shown = x[x > 0] if logx and x.max() > 0 else x
        edges = _edges(term, k, shown, bins, logx)
        places = np.unique(x, return_inverse=True)[1] if edges is None else np.searchsorted(edges[:-1], x, "right") - 1
        count = places.max() + 1 if edges is None else len(edges) - 1
        places = places if edges is None else np.where((places < 0) | (x > edges[-1]), count, places)
        passed, trials, *sums = (one[0, :count] for one in term.grouped(places, count + 1, x, *jet))
        used = trials > 0
        middles, chances, *slopes = (one[used] / trials[used] for one in sums)
        passed, trials = passed[used], trials[used]
        across = None if edges is None else abs(np.array([edges[:-1][used], edges[1:][used]]) - middles)
        data = Dots(
            middles, passed / trials, abs(np.array(binomial_interval(passed, trials)) - passed / trials), across
        )
        if len(term.axes) == 1:
            model = trace_of(
                term, estimate, 0, grid_for(term, estimate, 0, spaced(shown.min(), shown.max(), _GRID, logx))
            )
        else:
            model = Line(middles, chances, estimate.error_of(np.array(slopes)))
            if edges is not None:  # as steps, since the other variables differ from bin to bin
                sides = np.column_stack([edges[:-1], edges[1:]])[used].ravel()
                model = Line(sides, chances.repeat(2), estimate.error_of(np.array(slopes)).repeat(2))
        pulls = binomial.pulls(passed, trials, chances)
        panels.append(
            Panel(label_of(term, k), "efficiency", term.model.names, data, model._replace(components={}), pulls)
        )
    return panels


def _edges(term: TrialsTerm, k: int, x: Array, bins: Any, logx: bool) -> Array | None:
    """None if each value of x is to have a point of its own."""
    if is_array(bins):
        return checked_edges(bins, term.axes[k]).values
    if bins is None and (
        len(np.unique(x)) <= _MOST_BINS or (len(term.axes) == 1 and not isinstance(term, SingleTrials))
    ):
        return None
    count = (
        int(np.clip(2 * len(x) ** (1 / 3), 5, _MOST_BINS))
        if bins is None
        else min(count_of("bins", bins, DRAWN), len(x))
    )
    even = spaced(x.min(), x.max(), count + 1, logx)
    if bins is not None:
        return even
    # Finer where the events are: on a falling spectrum, even bins would mostly show the plateau.
    shares = np.searchsorted(np.sort(x), even, "right") / len(x) + np.linspace(0, 1, count + 1)
    return np.asarray(np.interp(np.linspace(shares[0], 2, count + 1), shares, even))
