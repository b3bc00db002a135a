"""Trials are summed in groups of points, to search, judge and draw a curve where single events show nothing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from keenfit.costs.columns import Points
from keenfit.costs.modelled import AnyTerm, ModelTerm
from keenfit.costs.noise.gaussian.known import Gaussian
from keenfit.costs.points.curve import Curve
from keenfit.data.arrays import strided
from keenfit.engine.ir.graph import Array

_LOOKED_AT = 1 << 14  # points, which are enough to place the cuts
_MOST_GROUPS = 256  # to which the search fits a curve
_FEWEST_GROUPS = 4
_FEWEST_IN_A_GROUP = 10  # events, whose share is then roughly Gaussian


class Grouped(NamedTuple):
    """These are sums over groups of points, each with the shape (rows, groups)."""

    passed: Array
    trials: Array
    sums: list[Array]  # of the trials times each table that was given


def grouped(data: Points, groups: Array, count: int, tables: Sequence[Array] = ()) -> Grouped:
    """Return the sums over ``count`` groups, where ``groups`` says to which each point belongs."""
    weighted = [data.trials * table for table in tables]
    groups, *summed = np.broadcast_arrays(np.atleast_2d(groups), data.y, data.trials, *weighted)
    cells = (groups + count * np.arange(len(groups))[:, None]).ravel()
    passed, trials, *sums = (np.bincount(cells, one.ravel(), count * len(groups)).reshape(-1, count) for one in summed)
    return Grouped(passed, trials, sums)


def in_groups(data: Points, variable: int, cuts: Array, tables: Sequence[Array] = ()) -> Grouped:
    """Return the sums over the groups between these cuts along a variable."""
    return grouped(data, np.searchsorted(cuts, data.x[variable], "right"), len(cuts) + 1, tables)


def cuts_along(x: Array, count: int) -> Array:
    """Return the cuts for about so many groups. Half of them part equally many points, and half equal stretches."""
    x = strided(x.ravel(), _LOOKED_AT)
    x = x[np.isfinite(x)]
    half = count // 2
    return np.union1d(np.quantile(x, np.arange(1, half) / half), np.linspace(x.min(), x.max(), half + 1)[1:-1])


@np.errstate(all="ignore")
def shares_as_squares(term: AnyTerm, may_group: bool) -> AnyTerm:
    """Return the χ² of the shares that pass. Any curve has one, so a search can begin where it is no chance."""
    data: Points = term.data
    x = data.x
    if may_group and len(x) == 1 and x[0].ndim == 1 and data.size > _FEWEST_GROUPS * _FEWEST_IN_A_GROUP:
        data = _in_bins(data)
    likely = (data.y + 1) / (data.trials + 2)  # Laplace's rule, which gives a share of 0 or 1 an error too
    shares = Points.of(
        x=[np.ascontiguousarray(own) for own in data.x],
        y=np.ascontiguousarray(np.nan_to_num(data.y / data.trials)),
        each_yerr=np.ascontiguousarray(np.sqrt(likely * (1 - likely) / data.trials)),
        common_yerr=1.0,
        gain=term.data.gain,
        count=data.y.shape[-1],
    )
    selection = term.data.selection._replace(inputs=shares.inputs, kept=None)
    curve = Curve(term.prediction, term.predictor.axes, term.predictor.asked)
    return ModelTerm(data=Points(selection), predictor=curve, noise=Gaussian())


def _in_bins(data: Points) -> Points:
    """Return events of one variable as trials in bins, each at the mean of its events."""
    [x] = data.x
    cuts = cuts_along(x, min(data.size // _FEWEST_IN_A_GROUP, _MOST_GROUPS))
    groups = np.searchsorted(cuts, x, "right")
    sizes = np.bincount(groups, minlength=len(cuts) + 1)
    filled = sizes > 0
    passed, trials, _ = grouped(data, groups, len(sizes))
    rows = slice(None) if data.batch else 0
    middles = np.bincount(groups, x, len(sizes))[filled] / sizes[filled]
    return Points.of(x=[middles], y=passed[rows][..., filled], trials=trials[rows][..., filled])
