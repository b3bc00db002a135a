"""Some patterns in a column's numbers tell of joined runs, of damage, or of a mark for no reading."""

from __future__ import annotations

import re

import numpy as np
from numpy.typing import NDArray

# Fewer measured values than this are often in order by chance.
_SHORTEST_SWEEP = 4
# A disk loses at least 512 bytes at once, which are 16 rows of four doubles.
_SHORTEST_ZEROED_RUN = 16
_SAMPLE_ROWS = 1000  # show whether a column holds counts
# Nines, the -999.25 of well logs, and the 9.9e37 by which instruments report an overflow.
_is_usual_mark = re.compile(r"-?99+(\.9+)?|-999\.25|-?9\.91?e\+37|-?1e\+(20|3\d)").fullmatch
_FAR = 2  # in ranges of the other values; a reading of 99 among others up to 90 is no mark


def restarts_in(values: NDArray[np.float64]) -> NDArray[np.intp]:
    """Return the rows where a column that is otherwise in order falls back and covers its ground again."""
    rows = np.flatnonzero(~np.isnan(values))
    steps = np.diff(values[rows])
    direction = 1 if np.count_nonzero(steps > 0) >= np.count_nonzero(steps < 0) else -1
    rising = direction * values[rows]
    restarts = np.flatnonzero(direction * steps < 0) + 1
    if not len(restarts):
        return restarts

    firsts = np.concatenate([[0], restarts])
    lasts = np.concatenate([restarts, [len(rows)]]) - 1
    if not _are_sweeps(rising, firsts, lasts):
        return restarts[:0]
    middles = rising[(firsts[:-1] + lasts[:-1]) // 2]
    return np.asarray(rows[restarts[rising[restarts] <= middles]])


def _are_sweeps(rising: NDArray[np.float64], firsts: NDArray[np.intp], lasts: NDArray[np.intp]) -> bool:
    """Return whether the rising stretches between these indices all have too many distinct values to be chance."""
    advances = np.concatenate([[0], np.cumsum(np.diff(rising) > 0)])
    distinct = advances[lasts] - advances[firsts] + 1
    begin_alike = np.ptp(rising[firsts]) == 0
    shortest = _SHORTEST_SWEEP - 1 if begin_alike else _SHORTEST_SWEEP
    # The last sweep may have been stopped early.
    return bool(distinct[:-1].min() >= shortest and distinct[-1] >= 2)


def zeroed_run_in(values: NDArray[np.float64]) -> range:
    """Return the rows of a long run of exact zeros in a column of fractions that has no others, or no rows.

    A binary file without a checksum shows a block that was lost in no other way.
    """
    none = range(0)
    if len(values) - np.count_nonzero(values) < _SHORTEST_ZEROED_RUN:
        return none
    zeros = np.flatnonzero(values == 0)
    if zeros[0] == 0 and zeros[1] != 1:  # an axis often begins at 0
        zeros = zeros[1:]
    firsts = np.flatnonzero(np.diff(zeros, prepend=-2) > 1)
    lengths = np.diff(firsts, append=len(zeros))
    if lengths.min() < _SHORTEST_ZEROED_RUN:
        return none
    others = values[values != 0][:_SAMPLE_ROWS]
    if np.array_equal(others, np.rint(others), equal_nan=True):  # counts are often 0 over a long stretch
        return none
    return range(zeros[0], zeros[0] + lengths[0])


def likely_mark_in(values: NDArray[np.float64]) -> str | None:
    """Return a number such as -999 that lies far from all of a column's other values, if there is one."""
    for extreme in (np.fmin.reduce(values), np.fmax.reduce(values)):
        text = f"{extreme:.7g}"
        if not _is_usual_mark(text):
            continue
        others = values[(values != extreme) & ~np.isnan(values)]
        if len(others) > 1 and abs(others - extreme).min() > _FAR * np.ptp(others):
            return text
    return None
