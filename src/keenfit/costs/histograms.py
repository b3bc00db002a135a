"""Histograms in any of the forms that users have them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from keenfit.costs.arrays import NOT_FINITE, Column, column_of, refuse
from keenfit.engine.graph import Array
from keenfit.errors import InputError


class Histogram(NamedTuple):
    """``counts`` and ``variances`` are flat: (bins,) or (rows, bins). ``variances`` is None for plain counts."""

    counts: Column
    variances: Array | None
    edges: list[Column]
    keys: list[str] | None
    bad_rows: Array | None


def histogram_of(name: str, counts: Any, edges: Any = None, variances: Any = None, *, exact: bool = False) -> Histogram:
    """With ``exact`` the contents are expectations, which need no variances."""
    keys, labels = None, []
    if _is_uhi(counts):
        if str(getattr(counts, "kind", "COUNT")).upper().endswith("MEAN"):
            raise InputError(f"{name} is a profile of means, not a histogram of counts. Fit it with LeastSquares.")
        names = [getattr(axis, "name", "") or "" for axis in counts.axes]
        keys = names if len(names) > 1 and all(n.isidentifier() and not n.endswith("axis") for n in names) else None
        labels = [_label(axis) for axis in counts.axes]
        edges = [_edges(axis) for axis in counts.axes] if edges is None else edges
        counts, variances = counts.values(), counts.variances() if variances is None else variances
    elif _is_numpy_histogram(counts):
        counts, edges = counts[0], (counts[1] if len(counts) == 2 else counts[1:]) if edges is None else edges
    if isinstance(edges, Mapping):
        keys, edges = list(edges), list(edges.values())
    several = isinstance(edges, list | tuple) and len(edges) and np.ndim(edges[0])
    axes = [] if edges is None else [checked_edges(one) for one in (edges if several else [edges])]
    axes = [
        axis._replace(label=label or axis.label)
        for axis, label in zip(axes, labels or keys or [""] * len(axes), strict=True)
    ]
    data = _flat(column_of(name, counts), axes)
    squares = (
        None
        if variances is None
        else _flat(column_of("variances" if name == "counts" else f"the variances of {name}", variances), axes)
    )
    if squares is not None and squares.values.shape != data.values.shape:
        raise InputError(f"{name} has shape {data.values.shape}, but {squares.name} {squares.values.shape}.")
    return _checked(data, squares, axes, keys, exact)


def has_edges(source: Any) -> bool:
    return _is_uhi(source) or _is_numpy_histogram(source)


def _is_uhi(source: Any) -> bool:
    return hasattr(source, "axes") and callable(getattr(source, "values", None))


def _is_numpy_histogram(pair: Any) -> bool:
    if not isinstance(pair, tuple) or len(pair) < 2 or not isinstance(pair[0], np.ndarray):
        return False
    edges = pair[1] if len(pair) == 2 and isinstance(pair[1], list | tuple) and np.ndim(pair[1][0]) else pair[1:]
    return bool(tuple(np.size(axis) - 1 for axis in edges) == pair[0].shape)


def _label(axis: Any) -> str:
    title = axis.member("fTitle") if hasattr(axis, "member") else getattr(axis, "label", "")
    return title if isinstance(title, str) else ""


def _edges(axis: Any) -> Array:
    bins = [axis[k] for k in range(len(axis))]
    if not all(isinstance(one, tuple) for one in bins):
        return (
            np.arange(len(bins) + 1.0)
            + (bins[0] if isinstance(bins[0], int) and (np.diff(bins) == 1).all() else 0)
            - 0.5
        )
    return np.array([bins[0][0], *(high for _, high in bins)])


def checked_edges(edges: Any) -> Column:
    data = column_of("edges", edges)
    if data.values.ndim != 1 or len(data.values) < 2:
        raise InputError("edges must list at least two bin edges; for several dimensions, give one such list for each.")
    refuse(data, ~np.isfinite(data.values), ". Leave out the overflow bins.")
    refuse(
        data,
        np.diff(data.values, prepend=-np.inf) <= 0,
        ", which is not above the edge before it: edges must be sorted.",
    )
    return data


def _flat(data: Column, axes: list[Column]) -> Column:
    shape = data.values.shape
    bins = tuple(len(axis.values) - 1 for axis in axes) or shape[-1:]
    if not data.values.size or not shape:
        raise InputError(f"{data.name} is empty." if shape else f"{data.name} is a single number; it must be an array.")
    if shape[-len(bins) :] != bins or len(shape) > len(bins) + 1:
        if not axes:
            raise InputError(f"{data.name} has shape {shape}. For a histogram in several dimensions, give its edges.")
        raise InputError(
            f"{data.name} has shape {shape}, but the edges make {' × '.join(map(str, bins))} bins. There is one more"
            " edge than bins."
        )
    flat = (*shape[: -len(bins)], -1)
    return data._replace(values=data.values.reshape(flat), mask=None if data.mask is None else data.mask.reshape(flat))


def _checked(
    data: Column, squares: Column | None, axes: list[Column], keys: list[str] | None, exact: bool
) -> Histogram:
    # A copy, whatever its size: a result reads it later.
    data = data._replace(values=np.array(data.values) if data.values.ndim == 1 else data.values)
    values, faults = data.values, [(data, ~np.isfinite(data.values), NOT_FINITE)]
    if squares is not None:
        faults += [
            (squares, ~np.isfinite(squares.values), NOT_FINITE),
            (squares, squares.values < 0, ", and cannot be negative."),
        ]
        if np.array_equal(squares.values, values) and (values == np.rint(values)).all():
            squares = None
    elif not exact:
        advice = (
            ", so it is not a plain count. If it is weighted, scaled or subtracted, give the sums of squared weights as"
            " variances."
        )
        faults.append((data, (values < 0) | (values != np.rint(values)), advice))
    if values.ndim == 1:
        for fault in faults:
            refuse(fault[0]._replace(mask=data.mask), *fault[1:])
        return Histogram(data, None if squares is None else squares.values.copy(), axes, keys, None)
    if data.mask is not None:
        raise InputError(
            f"{data.name} has masked bins, which only a single histogram may have. Leave bins out with range=."
        )
    bad = np.logical_or.reduce([wrong.any(axis=1) for _, wrong, _ in faults])
    if bad.all() and not np.isnan(values).any():
        refuse(*next(fault for fault in faults if fault[1].any()))
    return Histogram(data, None if squares is None else squares.values, axes, keys, bad)
