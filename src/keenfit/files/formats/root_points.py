"""ROOT's graphs, profiles and efficiencies become tables of points here."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from keenfit.errors import InputError
from keenfit.files.fields import Field, Floats, ParsedColumn
from keenfit.files.missing import emptied_notes
from keenfit.files.table import Table

GRAPHS = ("TGraph", "TGraphErrors", "TGraphAsymmErrors", "TGraphBentErrors", "RooHist", "RooCurve")
# What a profile's errors are, in the numbers of ROOT's EErrorType.
_ERROR_OF_MEAN = 0
_SPREAD = 1
_ONE_ENTRY = 1 + 1e-9  # or less; with weights, the effective number of entries is rounded


def graph_table(graph: Any, source: str) -> Table:
    """Return the points of a graph, with those of its errors that are not all 0, which in ROOT means none."""
    columns = {"x": _member(graph, "fX"), "y": _member(graph, "fY")}
    errors: dict[str, tuple[str, ...]] = {}
    notes = []
    for axis in "xy":
        low, high = _errors_of(graph, axis)
        if not low.any() and not high.any():
            continue
        if np.array_equal(low, high, equal_nan=True):
            columns[f"{axis}err"] = low
            errors[axis] = (f"{axis}err",)
            continue
        columns[f"{axis}err_low"] = low
        columns[f"{axis}err_high"] = high
        errors[axis] = (f"{axis}err_low", f"{axis}err_high")
        if axis == "x":
            columns["xerr"] = (low + high) / 2
            errors[axis] = ("xerr",)
            notes.append("The errors of x are asymmetric, which a fit cannot take, so 'xerr' is their mean.")
    return _table(source, columns, errors, notes)


def _errors_of(graph: Any, axis: str) -> tuple[Floats, Floats]:
    """Return the lower and the upper errors of a graph along "x" or "y", which are empty if it has none."""
    name = f"fE{axis.upper()}"
    if graph.has_member(name):
        return _member(graph, name), _member(graph, name)
    if graph.has_member(f"{name}low"):
        return _member(graph, f"{name}low"), _member(graph, f"{name}high")
    return np.empty(0), np.empty(0)


def profile_table(profile: Any, source: str) -> Table:
    """Return the mean in each bin of a profile, with the error of that mean."""
    mode = profile.member("fErrorMode")
    notes = []
    if mode == _SPREAD:
        mode = _ERROR_OF_MEAN
        notes.append("ROOT draws this profile with the spread in each bin, but 'yerr' is the error of the mean.")
    with np.errstate(all="ignore"):
        errors = np.asarray(profile.errors(error_mode=mode), dtype=np.float64)
    entries = np.asarray(profile.counts(), dtype=np.float64)
    # Rounding leaves a bin of one entry a tiny spread, which would give it a huge weight.
    is_single = (mode == _ERROR_OF_MEAN) & (entries <= _ONE_ENTRY)
    unusable = ~(errors > 0) | is_single
    lost = np.count_nonzero(unusable & (entries > 0))
    notes += emptied_notes(int(lost), "a bin whose entries do not scatter has no error")
    points = {"y": np.where(unusable, np.nan, profile.values()), "yerr": np.where(unusable, np.nan, errors)}
    return _table(source, _with_bins(profile, points | {"entries": entries}), {"y": ("yerr",)}, notes)


def efficiency_table(efficiency: Any, source: str) -> Table:
    """Return the share that passed in each bin. Unless they are weighted, the counts are columns too."""
    passed = efficiency.member("fPassedHistogram")
    total = efficiency.member("fTotalHistogram")
    if len(total.axes) > 1:
        raise InputError(f"{source} is an efficiency in {len(total.axes)} dimensions. Read it with uproot.")
    passes = np.asarray(passed.values(), dtype=np.float64)
    trials = np.asarray(total.values(), dtype=np.float64)
    variances = np.asarray(total.variances(), dtype=np.float64)
    with np.errstate(all="ignore"):
        share = np.where(trials > 0, passes / trials, np.nan)
        effective = trials**2 / variances
        # This is half of Wilson's interval, which keeps a width where all pass or none does.
        error = np.sqrt(effective * share * (1 - share) + 0.25) / (effective + 1)
    columns = {"y": share, "yerr": error}
    if np.allclose(variances, trials) and np.array_equal(trials, np.rint(trials)):
        columns |= {"passed": passes, "total": trials}
    return _table(source, _with_bins(total, columns), {"y": ("yerr",)}, [])


def _member(graph: Any, name: str) -> Floats:
    return np.asarray(graph.member(name), dtype=np.float64)[: graph.member("fNpoints")]


def _with_bins(histogram: Any, columns: dict[str, Floats]) -> dict[str, Floats]:
    """Return the columns between the centres of a histogram's bins and their edges."""
    edges = np.asarray(histogram.axes[0].edges(), dtype=np.float64)
    return {"x": (edges[:-1] + edges[1:]) / 2, **columns, "low": edges[:-1], "high": edges[1:]}


def _table(source: str, columns: dict[str, Floats], errors: dict[str, tuple[str, ...]], notes: list[str]) -> Table:
    fields = [
        Field(name, partial(ParsedColumn, values), errors=errors.get(name, ()), role=name)
        for name, values in columns.items()
    ]
    return Table(source, fields, range(1, len(columns["x"]) + 1), notes=notes)
