"""Histograms in any of the forms that users have them."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from keenfit.containers import uhi
from keenfit.containers.labels import Labels, permutation
from keenfit.containers.quantities import are_the_same
from keenfit.containers.refusals import refuse_complex
from keenfit.containers.units import in_square_unit_of
from keenfit.containers.unwrapping import is_array
from keenfit.data import bin_axes
from keenfit.data.arrays import NOT_FINITE, Column, as_given, column_of, flat_beside, flattened, is_streamed, refuse
from keenfit.data.bin_axes import BinAxis, Binning
from keenfit.data.bin_axes import checked_edges as checked_edges
from keenfit.data.counts import are_plain_counts
from keenfit.data.own_errors import are_independent, own_errors, sources_of
from keenfit.data.pairing import by_label, require_paired, taken, transposed, with_common_labels
from keenfit.engine.ir.graph import Array
from keenfit.errors import InputError
from keenfit.models.shapes.tabulated import refuse_shuffled


class Histogram(NamedTuple):
    """``counts`` and ``variances`` are flat: (bins,) or (rows, bins). ``variances`` is None for plain counts.

    One whose ``variances_lost`` is not plain counts, though its contents may be whole numbers. ``sources`` are
    those of the uncertainties that its contents came with.
    """

    counts: Column
    variances: Array | None
    bad_rows: Array | None
    variances_lost: bool
    sources: frozenset[Any]


class HistogramSource(NamedTuple):
    """A histogram as it came. ``axes`` is empty for a bare array. If ``exact`` its contents need no variances.

    Variances that are all 0 say that a template is exact, which one that ``is_data`` cannot be.
    """

    counts: Column
    squares: Column | None
    axes: list[BinAxis]
    exact: bool
    variances_lost: bool
    is_data: bool = True
    sources: frozenset[Any] = frozenset()


def source_of(name: str, counts: Any, variances: Any = None, *, exact: bool = False) -> HistogramSource:
    if isinstance(counts, list | tuple) and any(map(uhi.is_uhi, (*counts[:1], *counts[-1:]))):
        return _batch_of(name, counts, variances, exact)
    axes, lost = [], False
    if uhi.is_uhi(counts):
        axes = bin_axes.axes_from_uhi(name, counts)
        if variances is None:
            variances = counts.variances()
            lost, variances = variances is None, variances if uhi.keeps_squares(counts) else None
        counts = counts.values()
    elif _is_numpy_histogram(counts):
        counts, axes = counts[0], bin_axes.axes_from_edges(counts[1] if len(counts) == 2 else counts[1:])
    if lost and not exact:
        raise InputError(
            f"{name} has lost its variances: it was filled with weights, scaled, added or subtracted in a storage that"
            " keeps none. Fill it with Weight storage, or give the sums of squared weights as variances (for plain"
            " counts, its values)."
        )
    data = with_common_labels(column_of(name, counts) if is_streamed(counts) else as_given(name, counts))
    refuse_complex(data)
    if data.labels and data.labels[-1].kind == "values":  # counts in an Index say nothing of their bins
        data = data._replace(labels=())
    sources = sources_of([data])
    if data.uncertainty is not None:
        variances = _own_variances(data, variances)
        data = data._replace(uncertainty=None)
    squares = None if variances is None else _squares_of(data, variances)
    return HistogramSource(data, squares, axes, exact, lost, sources=sources)


def _own_variances(data: Column, given: Any) -> Array:
    """Return the variances of contents that came with their uncertainties."""
    if given is not None:
        raise InputError(
            f"{data.name} has uncertainties of its own. Leave out its variances, or give its values alone."
        )
    if not are_independent(data):
        raise InputError(
            f"The uncertainties of {data.name} are correlated, as those of counts in different bins are not. Fit it"
            " with LeastSquares, or make what the bins share a parameter."
        )
    return np.asarray(own_errors(data, data.name).values ** 2)


def _batch_of(name: str, rows: Sequence[Any], variances: Any, exact: bool) -> HistogramSource:
    """A list of histogram objects, one for each fit."""
    variances = [None] * len(rows) if variances is None else variances
    if not all(map(uhi.is_uhi, rows)) or not hasattr(variances, "__len__") or len(variances) != len(rows):
        raise InputError(
            f"{name} lists histogram objects. Every row must be one, and any variances need a row for each."
        )
    sources = [source_of(name, row, own, exact=exact) for row, own in zip(rows, variances, strict=True)]
    binning, weighted = binning_of(sources, None), any(one.squares for one in sources)
    pairs = [binning.arranged([one.counts, one.squares or one.counts], one.axes) for one in sources]
    counts, squares = (
        column_of(columns[0].name, [np.ma.array(column.values, mask=column.mask) for column in columns])
        for columns in zip(*pairs, strict=True)
    )
    return HistogramSource(
        counts, squares if weighted else None, binning.axes, exact, any(s.variances_lost for s in sources)
    )


def binning_of(sources: Sequence[HistogramSource], edges: Any) -> Binning:
    return Binning(bin_axes.axes_from_edges(edges), next((len(one.axes) for one in sources if one.axes), 1))


def histogram_of(
    name: str, counts: Any, edges: Any = None, variances: Any = None, *, exact: bool = False, is_data: bool = True
) -> tuple[Histogram, Binning]:
    """Return a histogram that stands alone, with its bins in rising order."""
    source = source_of(name, counts, variances, exact=exact)._replace(is_data=is_data)
    binning = binning_of([source], edges)
    histogram = histogram_in(binning, source, numbers=True)
    for axis in binning.axes:
        if axis.edges:
            refuse_shuffled(name, axis.labels.index, axis.edges.values)
    return histogram, binning


def histograms_of(sources: Sequence[HistogramSource], edges: Any) -> tuple[list[Histogram], Binning]:
    """Several in the same bins, which are in the order of the first that has labels."""
    binning = binning_of(sources, edges)
    for first, other in itertools.combinations([one for one in sources if one.sources and not one.exact], 2):
        if not first.sources.isdisjoint(other.sources):
            raise InputError(
                f"The uncertainties of {first.counts.name} and {other.counts.name} are correlated. Make what they share"
                " a systematic, and give plain contents with their variances."
            )
    # Those that know their edges go first, so that the shapes of the others can be checked.
    order = sorted(range(len(sources)), key=lambda k: not (sources[k].axes or sources[k].counts.labels))
    made = {k: histogram_in(binning, sources[k]) for k in order}
    require_paired(one.counts for one in made.values())
    return [made[k] for k in range(len(sources))], binning


def histogram_in(binning: Binning, source: HistogramSource, *, numbers: bool = False) -> Histogram:
    """With ``numbers``, categories that are whole numbers are sorted."""
    columns = [source.counts] if source.squares is None else [source.counts, source.squares]
    count = len(source.axes) or len(binning.axes)
    edges = binning.axes[0].edges or (source.axes[0].edges if source.axes else None)
    if count == 1 and edges and source.counts.values.shape == (len(edges.values) - 1, 1):
        columns = [flattened(column) for column in columns]
    axes = list(source.axes) or bin_axes.axes_from_labels(columns[0], count)
    for k, axis in enumerate(axes):
        if order := bin_axes.rising_order(axis.labels, numbers=numbers):
            columns, index = [taken(column, k - count, order) for column in columns], axis.labels.index
            index = tuple(index[j] for j in order) if isinstance(index, tuple) else index[order]
            axes[k] = axis._replace(labels=axis.labels._replace(index=index))
    data, *squares = binning.arranged(columns, axes)
    bins = tuple(len(edges.values) - 1 for edges in binning.edges(numeric=False))
    return _checked(_flat(data, bins), _flat(squares[0], bins) if squares else None, source)


def _is_numpy_histogram(pair: Any) -> bool:
    if not isinstance(pair, tuple) or len(pair) < 2 or not getattr(pair[0], "shape", ()):
        return False
    edges = pair[1] if len(pair) == 2 and isinstance(pair[1], list | tuple) and is_array(pair[1][0]) else pair[1:]
    return all(map(is_array, edges)) and bool(tuple(len(axis) - 1 for axis in edges) == pair[0].shape)


def _squares_of(data: Column, variances: Any) -> Column:
    """In the unit and the order of ``data``."""
    name = "variances" if data.name == "counts" else f"the variances of {data.name}"
    squares = with_common_labels(column_of(name, variances))
    # Counts are their own variances, so that these are often given in the unit of the counts.
    if squares.unit is not None and (data.unit is None or not are_the_same(squares.unit, data.unit)):
        squares = in_square_unit_of(squares, data)
    if squares.values.ndim != data.values.ndim:
        squares = flat_beside(squares, data)
    labelled = len(squares.labels) == len(data.labels) > 0
    dimensions = ([one.dimension for one in column.labels] for column in (squares, data))
    if labelled and (order := permutation(*dimensions)):
        squares = transposed(squares, order)
    if squares.values.shape != data.values.shape:
        raise InputError(f"{data.name} has shape {data.values.shape}, but {squares.name} {squares.values.shape}.")
    for axis, labels in enumerate(data.labels):
        squares = by_label(squares, axis, labels, data.name)
    return squares


def _flat(data: Column, bins: tuple[int, ...]) -> Column:
    shape = data.values.shape
    if not data.values.size or not shape:
        raise InputError(f"{data.name} is empty." if shape else f"{data.name} is a single number; it must be an array.")
    if not bins and len(shape) > 2:
        raise InputError(f"{data.name} has shape {shape}. For a histogram in several dimensions, give its edges.")
    bins = bins or shape[-1:]
    if shape[-len(bins) :] != bins or len(shape) > len(bins) + 1:
        raise InputError(
            f"{data.name} has shape {shape}, but the edges make {' × '.join(map(str, bins))} bins. There is one more"
            " edge than bins."
        )
    flat = (*shape[: -len(bins)], -1)
    values, mask = data.values.reshape(flat), None if data.mask is None else data.mask.reshape(flat)
    # The bins are in order by now, but the rows of a batch have yet to be compared.
    labels = (*data.labels[: -len(bins)], Labels(data.labels[-1].dimension)) if data.labels else ()
    # One histogram is copied, whatever its size.
    return Column(data.name, values.copy() if values.ndim == 1 else values, mask, data.label, data.unit, labels)


def _checked(data: Column, squares: Column | None, source: HistogramSource) -> Histogram:
    values, faults = data.values, [(data, ~np.isfinite(data.values), NOT_FINITE)]
    if squares is not None:
        if squares.mask is not None:
            data = data._replace(mask=squares.mask if data.mask is None else squares.mask | data.mask)
        faults += [
            (squares, ~np.isfinite(squares.values), NOT_FINITE),
            (squares, squares.values < 0, ", and cannot be negative."),
        ]
        if are_plain_counts(data, squares.values):
            values = np.rint(values)
            data = data._replace(values=values)
            squares = None
        elif not source.exact and (source.is_data or squares.values.any()):
            advice = (
                f", though that bin of {data.name} is filled, which would make it exact. Give its variance (for plain"
                " counts, the count), or mask the bin."
            )
            faults.append((squares, (squares.values == 0) & (values != 0), advice))
    elif not source.exact:
        advice = (
            ", so it is not a plain count. If it is weighted, scaled or subtracted, give the sums of squared weights as"
            " variances" + (", or fill a histogram object that has Weight storage." if source.axes else ".")
        )
        faults.append((data, (values < 0) | (values != np.rint(values)), advice))
    variances = None if squares is None else squares.values
    if values.ndim == 1:
        for column, wrong, advice in faults:
            refuse(column if data.mask is None else column._replace(mask=data.mask), wrong, advice)
        return Histogram(data, variances, None, source.variances_lost, source.sources)
    if data.mask is not None:
        raise InputError(
            f"{data.name} has masked bins, which only a single histogram may have. Leave bins out with range=."
        )
    bad = np.logical_or.reduce([wrong.any(axis=1) for _, wrong, _ in faults])
    if bad.all() and not np.isnan(values).any():
        refuse(*next(fault for fault in faults if fault[1].any()))
    return Histogram(data, variances, bad, source.variances_lost, source.sources)
