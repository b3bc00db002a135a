"""These functions read histograms in any of the forms that users have them, and check their contents."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from keenfit.containers import uhi
from keenfit.containers.labels import Labels, dimension_names, permutation
from keenfit.containers.quantities import are_the_same
from keenfit.containers.refusals import refuse_complex
from keenfit.containers.units import in_square_unit_of
from keenfit.containers.unwrapping import is_array
from keenfit.data import bin_axes
from keenfit.data.arrays import (
    NOT_FINITE,
    Column,
    as_given,
    column_of,
    flat_beside,
    flattened,
    is_streamed,
    masked_in_any,
    refuse,
)
from keenfit.data.bin_axes import BinAxis, Binning
from keenfit.data.bin_axes import checked_edges as checked_edges
from keenfit.data.counts import are_plain_counts
from keenfit.data.own_errors import are_independent, own_errors, sources_of
from keenfit.data.pairing import by_label, require_paired, taken, transposed, with_common_labels
from keenfit.engine.ir.graph import Array
from keenfit.errors import InputError
from keenfit.models.shapes.inputs import refuse_shuffled


class Histogram(NamedTuple):
    """A checked histogram has its bins in one flat list, so that its arrays are (bins,) or (rows, bins)."""

    counts: Column
    variances: Array | None  # None for plain counts
    bad_rows: Array | None  # in a batch, true for each row that cannot be fitted
    variances_lost: bool  # if true the contents are not plain counts, though they may be whole numbers
    sources: frozenset[Any]  # the sources of the uncertainties that the contents came with


class HistogramSource(NamedTuple):
    """A source is a histogram as it came, before it is brought to a binning and checked."""

    counts: Column
    squares: Column | None  # the sums of squared weights
    axes: list[BinAxis]  # empty for a bare array
    exact: bool  # if true the contents need no variances
    variances_lost: bool
    is_data: bool = True  # variances that are all 0 say that a template is exact, but data cannot be
    sources: frozenset[Any] = frozenset()


class _Fault(NamedTuple):
    """A fault says which values of a column are wrong, and how the message about the first of them goes on."""

    column: Column
    is_wrong: Array
    advice: str


def source_of(name: str, counts: Any, variances: Any = None, *, exact: bool = False) -> HistogramSource:
    """Return a source from an array, a histogram object, a list of such objects, or what np.histogram returns."""
    if isinstance(counts, list | tuple) and any(map(uhi.is_uhi, (*counts[:1], *counts[-1:]))):
        return _from_list_of_objects(name, counts, variances, exact)
    if uhi.is_uhi(counts):
        return _from_object(name, counts, variances, exact)
    if _is_numpy_histogram(counts):
        contents, *edges = counts
        axes = bin_axes.axes_from_edges(edges[0] if len(edges) == 1 else edges)
        return _from_array(name, contents, variances, axes, exact)
    return _from_array(name, counts, variances, [], exact)


def _from_object(name: str, histogram: Any, variances: Any, exact: bool) -> HistogramSource:
    """Return the source of a histogram object. Variances that the user gives take the place of its own."""
    axes = bin_axes.axes_from_uhi(name, histogram)
    are_lost = False
    if variances is None:
        own = histogram.variances()
        are_lost = own is None
        variances = own if uhi.keeps_squares(histogram) else None
    if are_lost and not exact:
        raise InputError(
            f"{name} has lost its variances: it was filled with weights, scaled, added or subtracted in a storage that"
            " keeps none. Fill it with Weight storage, or give the sums of squared weights as variances (for plain"
            " counts, its values)."
        )
    return _from_array(name, histogram.values(), variances, axes, exact)._replace(variances_lost=are_lost)


def _from_array(name: str, counts: Any, variances: Any, axes: list[BinAxis], exact: bool) -> HistogramSource:
    """Return the source of contents in any container of arrays, which may bring their uncertainties along."""
    data = with_common_labels(column_of(name, counts) if is_streamed(counts) else as_given(name, counts))
    refuse_complex(data)
    if data.labels and data.labels[-1].kind == "values":  # counts in an Index say nothing of their bins
        data = data._replace(labels=())
    sources = sources_of([data])
    if data.uncertainty is not None:
        variances = _own_variances(data, variances)
        data = data._replace(uncertainty=None)
    squares = None if variances is None else _squares_of(data, variances)
    return HistogramSource(data, squares, axes, exact, variances_lost=False, sources=sources)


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


def _from_list_of_objects(name: str, rows: Sequence[Any], variances: Any, exact: bool) -> HistogramSource:
    """Return the source of a batch, which is given as a histogram object for each row."""
    if variances is None:
        variances = [None] * len(rows)
    if not all(map(uhi.is_uhi, rows)) or not hasattr(variances, "__len__") or len(variances) != len(rows):
        raise InputError(
            f"{name} lists histogram objects. Every row must be one, and any variances need a row for each."
        )
    sources = [_from_object(name, row, own, exact) for row, own in zip(rows, variances, strict=True)]
    binning = binning_of(sources, None)
    pairs = [binning.arranged([one.counts, one.squares or one.counts], one.axes) for one in sources]
    counts, squares = (_as_rows(columns) for columns in zip(*pairs, strict=True))
    is_weighted = any(one.squares for one in sources)
    are_lost = any(one.variances_lost for one in sources)
    return HistogramSource(counts, squares if is_weighted else None, binning.axes, exact, are_lost)


def _as_rows(columns: Sequence[Column]) -> Column:
    return column_of(columns[0].name, [column.as_masked_array() for column in columns])


def binning_of(sources: Sequence[HistogramSource], edges: Any) -> Binning:
    """Return a binning that knows only ``edges``, or else only how many axes the sources have."""
    dimensions = next((len(one.axes) for one in sources if one.axes), 1)
    return Binning(bin_axes.axes_from_edges(edges), dimensions)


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
    """Return several histograms in the same bins, which are in the order of the first that has labels."""
    binning = binning_of(sources, edges)
    _refuse_correlated(sources)
    # Those that know their edges go first, so that the shapes of the others can be checked.
    order = sorted(range(len(sources)), key=lambda k: not (sources[k].axes or sources[k].counts.labels))
    made = {k: histogram_in(binning, sources[k]) for k in order}
    require_paired(one.counts for one in made.values())
    return [made[k] for k in range(len(sources))], binning


def _refuse_correlated(histograms: Sequence[HistogramSource]) -> None:
    """Refuse two histograms whose contents came with uncertainties that share a source."""
    uncertain = [one for one in histograms if one.sources and not one.exact]
    for first, other in itertools.combinations(uncertain, 2):
        if not first.sources.isdisjoint(other.sources):
            raise InputError(
                f"The uncertainties of {first.counts.name} and {other.counts.name} are correlated. Make what they share"
                " a systematic, and give plain contents with their variances."
            )


def histogram_in(binning: Binning, source: HistogramSource, *, numbers: bool = False) -> Histogram:
    """Return the source as a checked histogram in this binning. With ``numbers``, integer categories are sorted."""
    columns = [source.counts] if source.squares is None else [source.counts, source.squares]
    dimensions = len(source.axes) or len(binning.axes)
    if dimensions == 1 and _is_standing_column(source, binning):
        columns = [flattened(column) for column in columns]
    axes = list(source.axes) or bin_axes.axes_from_labels(columns[0], dimensions)
    for k, axis in enumerate(axes):
        order = bin_axes.rising_order(axis.labels, numbers=numbers)
        if order:
            columns = [taken(column, k - dimensions, order) for column in columns]
            axes[k] = axis._replace(labels=axis.labels.reordered(order))
    columns = binning.arranged(columns, axes)
    bins = tuple(len(edges.values) - 1 for edges in binning.edges(numeric=False))
    counts, *squares = (_flat(column, bins) for column in columns)
    return _checked(counts, squares[0] if squares else None, source)


def _is_standing_column(source: HistogramSource, binning: Binning) -> bool:
    """Return whether the contents have the shape (bins, 1), which is then no batch of histograms with one bin."""
    edges = binning.axes[0].edges or (source.axes[0].edges if source.axes else None)
    return edges is not None and source.counts.values.shape == (len(edges.values) - 1, 1)


def _is_numpy_histogram(value: Any) -> bool:
    """Return whether this is what np.histogram, np.histogram2d or np.histogramdd returns."""
    if not isinstance(value, tuple) or len(value) < 2 or not getattr(value[0], "shape", ()):
        return False
    contents, *edges = value
    if len(edges) == 1 and isinstance(edges[0], list | tuple) and is_array(edges[0][0]):
        edges = list(edges[0])  # np.histogramdd gives all the edges in one list
    return all(map(is_array, edges)) and bool(tuple(len(axis) - 1 for axis in edges) == contents.shape)


def _squares_of(data: Column, variances: Any) -> Column:
    """Return the variances in the unit and the order of the data."""
    name = "variances" if data.name == "counts" else f"the variances of {data.name}"
    squares = with_common_labels(column_of(name, variances))
    # Counts are their own variances, so that these are often given in the unit of the counts.
    if squares.unit is not None and (data.unit is None or not are_the_same(squares.unit, data.unit)):
        squares = in_square_unit_of(squares, data)
    squares = flat_beside(squares, data)
    order = permutation(dimension_names(squares.labels), dimension_names(data.labels))
    if order:
        squares = transposed(squares, order)
    if squares.values.shape != data.values.shape:
        raise InputError(f"{data.name} has shape {data.values.shape}, but {squares.name} {squares.values.shape}.")
    for axis, labels in enumerate(data.labels):
        squares = by_label(squares, axis, labels, data.name)
    return squares


def _flat(data: Column, bins: tuple[int, ...]) -> Column:
    """Return the column with its bins along one axis. ``bins`` has their number on each axis, if that is known."""
    bins = _checked_shape(data, bins)
    flat_shape = (*data.values.shape[: -len(bins)], -1)
    values = data.values.reshape(flat_shape)
    if values.ndim == 1:
        values = values.copy()  # one histogram is copied, whatever its size
    mask = None if data.mask is None else data.mask.reshape(flat_shape)
    # The bins are in order by now, but the rows of a batch have yet to be compared.
    labels = (*data.labels[: -len(bins)], Labels(data.labels[-1].dimension)) if data.labels else ()
    return Column(data.name, values, mask, data.label, data.unit, labels)


def _checked_shape(data: Column, bins: tuple[int, ...]) -> tuple[int, ...]:
    """Return the number of bins on each axis, and refuse a column that is not one such histogram or rows of them."""
    shape = data.values.shape
    if not shape:
        raise InputError(f"{data.name} is a single number; it must be an array.")
    if not data.values.size:
        raise InputError(f"{data.name} is empty.")
    if not bins and len(shape) > 2:
        raise InputError(f"{data.name} has shape {shape}. For a histogram in several dimensions, give its edges.")
    bins = bins or shape[-1:]
    if shape[-len(bins) :] != bins or len(shape) > len(bins) + 1:
        raise InputError(
            f"{data.name} has shape {shape}, but the edges make {' × '.join(map(str, bins))} bins. There is one more"
            " edge than bins."
        )
    return bins


def _checked(counts: Column, squares: Column | None, source: HistogramSource) -> Histogram:
    """Return the histogram of these flat contents, or refuse them. In a batch, a bad row is marked and fails alone."""
    faults = [_Fault(counts, ~np.isfinite(counts.values), NOT_FINITE)]
    variances = None
    if squares is None:
        faults += _faults_of_plain_counts(counts, source)
    else:
        counts = counts._replace(mask=masked_in_any([counts, squares]))
        faults.append(_Fault(squares, ~np.isfinite(squares.values), NOT_FINITE))
        faults.append(_Fault(squares, squares.values < 0, ", and cannot be negative."))
        if are_plain_counts(counts, squares.values):
            counts = counts._replace(values=np.rint(counts.values))
        else:
            faults += _faults_of_weighted_counts(counts, squares, source)
            variances = squares.values
    if counts.values.ndim > 1:
        return Histogram(counts, variances, _bad_rows(counts, faults), source.variances_lost, source.sources)
    for column, is_wrong, advice in faults:
        refuse(column if counts.mask is None else column._replace(mask=counts.mask), is_wrong, advice)
    return Histogram(counts, variances, None, source.variances_lost, source.sources)


def _faults_of_plain_counts(counts: Column, source: HistogramSource) -> list[_Fault]:
    """Return the fault that contents without variances may have: they must be whole numbers, unless they are exact."""
    if source.exact:
        return []
    ending = ", or fill a histogram object that has Weight storage." if source.axes else "."
    advice = (
        ", so it is not a plain count. If it is weighted, scaled or subtracted, give the sums of squared weights as"
        f" variances{ending}"
    )
    return [_Fault(counts, (counts.values < 0) | (counts.values != np.rint(counts.values)), advice)]


def _faults_of_weighted_counts(counts: Column, squares: Column, source: HistogramSource) -> list[_Fault]:
    """Return the fault that weighted contents may have: a filled bin needs a variance, unless they are exact."""
    if source.exact or not (source.is_data or squares.values.any()):
        return []
    advice = (
        f", though that bin of {counts.name} is filled, which would make it exact. Give its variance (for plain"
        " counts, the count), or mask the bin."
    )
    return [_Fault(squares, (squares.values == 0) & (counts.values != 0), advice)]


def _bad_rows(counts: Column, faults: list[_Fault]) -> Array:
    """Return which rows of a batch have a fault. If all have one, and it is no NaN, the input is refused."""
    if counts.mask is not None:
        raise InputError(
            f"{counts.name} has masked bins, which only a single histogram may have. Leave bins out with range=."
        )
    is_bad = np.logical_or.reduce([fault.is_wrong.any(axis=1) for fault in faults])
    if is_bad.all() and not np.isnan(counts.values).any():
        for fault in faults:
            refuse(*fault)
    return np.asarray(is_bad)
