"""A table with a row for each bin: the edges of its bins, and their contents."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from keenfit.cli.sources import Source, variances_role
from keenfit.data.histograms import histogram_of
from keenfit.engine.ir.graph import Array
from keenfit.errors import InputError

# Centres are evenly spaced if their steps differ by less than this share, which allows for few digits in the file.
_EVEN_STEPS = 0.05
# Edges that differ by less than this share of a bin are one edge, which was computed twice.
_SAME_EDGE = 1e-6


class BinColumns(NamedTuple):
    """The columns that the user has named. Bins are given by their centres ``x``, or by ``low`` and ``high``."""

    x: str | None = None
    low: str | None = None
    high: str | None = None
    counts: str | None = None
    variances: str | None = None

    def refuse_centres_with_edges(self) -> None:
        """Refuse bins that are given in both ways."""
        if self.x and (self.low or self.high):
            raise InputError("Give the bins' centres with --x, or their edges with --low and --high, not both.")


class Bins:
    """Bins that do not overlap, in any order and perhaps with gaps. ``edges`` has all their edges, sorted."""

    def __init__(self, lows: Array, highs: Array, label: str = "") -> None:
        self.label = label
        self.edges = np.union1d(lows, highs)
        self._places = np.searchsorted(self.edges, lows)

    def laid_out(self, contents: Any) -> Any:
        """Return these bins' contents in the order of the edges, with the gaps masked. None stays None."""
        if contents is None:
            return None
        whole = np.ma.masked_array(np.zeros(len(self.edges) - 1), True)
        whole[self._places] = contents
        return whole


class Contents(NamedTuple):
    """The counts of a histogram, with their variances if it is weighted."""

    counts: Any
    variances: Any


def bins_of(source: Source, columns: BinColumns) -> Bins:
    """Return the bins that the rows of a table stand for."""
    if source.streamed:
        raise InputError("A table of bins is read from one file, without --scheduler.")
    if columns.x:
        return _around_centres(source, _complete_column(source, "x", columns.x))
    lows = _complete_column(source, "low", columns.low)
    highs = _complete_column(source, "high", columns.high)
    return _between_edges(source, lows, highs)


def _complete_column(source: Source, role: str, column: str | None) -> Any:
    """Return a column in which no cell may be empty."""
    values = source.take(role, column or "")
    if np.ma.is_masked(values):
        place = source.table.place(int(values.mask.argmax()))
        raise InputError(f"{source.table.source}, {place}: the bin has no --{role}.")
    return values


def _around_centres(source: Source, centres: Array) -> Bins:
    order = np.argsort(centres, kind="stable")
    ordered = centres[order]
    steps = np.diff(ordered)
    if not len(steps) or np.ptp(steps) > _EVEN_STEPS * steps.mean() or not steps.min() > 0:
        raise InputError(f"The bin centres in {source.used['x']!r} are not evenly spaced. Give --low and --high.")
    edges = np.concatenate([[ordered[0] - steps[0] / 2], ordered[:-1] + steps / 2, [ordered[-1] + steps[-1] / 2]])
    ranks = np.argsort(order)
    return Bins(edges[ranks], edges[ranks + 1], source.label("x"))


def _between_edges(source: Source, lows: Array, highs: Array) -> Bins:
    order = np.argsort(lows, kind="stable")
    earlier = order[:-1]
    later = order[1:]
    touch = abs(lows[later] - highs[earlier]) < _SAME_EDGE * abs(highs - lows)[earlier]
    highs = np.array(highs)
    highs[earlier[touch]] = lows[later[touch]]
    _refuse_rows(source, np.flatnonzero(highs <= lows), "its high edge is not above its low edge")
    _refuse_rows(source, later[lows[later] < highs[earlier]], "it overlaps another")
    return Bins(lows, highs, f"{source.label('low')} to {source.label('high')}")


def _refuse_rows(source: Source, rows: Array, fault: str) -> None:
    if len(rows):
        table = source.table
        raise InputError(f"{table.source}, {table.place(int(rows[0]))}: this bin cannot be used, since {fault}.")


def contents_of(source: Source, role: str, column: str | None, variances: str | None, exact: bool = False) -> Contents:
    """Return a column of counts, with the ``variances`` in another column or from the errors that the file gives."""
    counts = source.take(role, column)
    if variances is not None:
        squares = source.take(variances_role(role), variances)
    else:
        errors = source.errors(variances_role(role), role)
        squares = None if errors is None else errors**2
    if squares is not None and np.ma.is_masked(squares):
        counts = np.ma.masked_where(squares.mask, counts)
    # They are checked here, where a fault can still be traced to its line in the file.
    histogram_of(role, counts, None, squares, exact=exact, is_data=role == "counts")
    return Contents(counts, squares)
