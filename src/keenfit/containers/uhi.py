"""These functions read histogram objects: those of hist, boost-histogram and uproot, and any that follows UHI."""

from __future__ import annotations

import itertools
import re
from typing import Any, NamedTuple

import numpy as np

from keenfit.containers.column import library_of
from keenfit.containers.labels import Labels
from keenfit.engine.ir.graph import Array
from keenfit.errors import InputError

_CATEGORIES_SHOWN = 3  # enough for the user to recognise the axis in a message


class Axis(NamedTuple):
    """An axis has either ``edges`` or ``categories``. The categories of an integer axis are its whole numbers."""

    name: str
    label: str
    edges: Array | None
    categories: tuple[Any, ...] | None


def is_uhi(source: Any) -> bool:
    """Return whether this is a histogram that follows the Unified Histogram Interface."""
    return hasattr(source, "axes") and callable(getattr(source, "values", None))


def is_tuple_of_axes(value: Any) -> bool:
    """Return whether this is what ``axes.centers`` of a histogram gives: an array for each axis."""
    return type(value).__name__ == "ArrayTuple"


def refuse_part_of_histogram(name: str, value: Any) -> None:
    """Refuse an axis or a view of a histogram, which hold several numbers for each bin."""
    if library_of(value) not in ("hist", "boost_histogram", "uproot"):
        return
    if isinstance(value, np.ndarray) and value.dtype.names:
        raise InputError(
            f"{name} is the view of a histogram, with several numbers for each bin. Give the histogram itself, which"
            " brings its values and their errors."
        )
    if hasattr(type(value), "traits") and _axis(value).edges is not None:
        raise InputError(
            f"{name} is the axis of a histogram, with two edges for each bin. Give its centers for points, or its edges"
            " for bins."
        )


def is_profile(histogram: Any) -> bool:
    """Return whether each bin holds the mean of some quantity, and not a count."""
    return str(getattr(histogram, "kind", "COUNT")).upper().endswith("MEAN")


def variances_of_means(profile: Any) -> Array:
    """Return the variance of each mean of a profile: the spread's square over the effective number of entries."""
    if not hasattr(profile, "storage_type"):
        return np.asarray(profile.variances())
    # boost-histogram's own variances() divides by the sum of weights, so that doubling them all would halve it.
    return np.asarray(profile.view().variance / profile.counts())


def refuse_profile(name: str, value: Any) -> None:
    """Refuse a profile where counts are wanted."""
    if is_uhi(value) and is_profile(value):
        raise InputError(
            f"{name} is a profile of means, not a histogram of counts. Fit it with LeastSquares(model, centres,"
            " profile), which takes its errors."
        )


def axes_of(name: str, histogram: Any) -> list[Axis]:
    """Return the axes of a histogram of counts."""
    refuse_profile(name, histogram)
    return [_axis(axis) for axis in histogram.axes]


def labels_of_bins(histogram: Any) -> tuple[Labels, ...]:
    """Return a label for each bin of each axis, so that histograms with other bins are not paired with this one."""
    labels = []
    for axis in map(_axis, histogram.axes):
        if axis.edges is None:
            labels.append(Labels(axis.name, axis.categories, "categories"))
        else:
            # Six digits are as many as an edge keeps in single precision.
            bins = tuple(f"[{low:.6g}, {high:.6g})" for low, high in itertools.pairwise(axis.edges))
            labels.append(Labels(axis.name, bins, "bins"))
    return tuple(labels)


def _axis(axis: Any) -> Axis:
    """Return the axis of any library as its edges, or else as its categories."""
    name = _name_of(axis)
    label = _label_of(axis)
    bins: list[Any] = _root_labels(axis) or [axis[k] for k in range(len(axis))]
    are_intervals = bins and np.ndim(bins[0]) == np.ndim(bins[-1]) == 1
    if are_intervals:
        lowest, _ = bins[0]
        highs = [high for _, high in bins]
        return Axis(name, label, np.array([lowest, *highs], dtype=np.float64), None)
    if type(axis).__name__ == "Boolean":  # it calls its bins 0 and 1
        bins = [bool(one) for one in bins]
    return Axis(name, label, None, tuple(bins))


def _is_from_uproot(value: Any) -> bool:
    return hasattr(value, "member")


def _name_of(axis: Any) -> str:
    """Return the name that the user gave an axis, if a model could call a variable so."""
    name = getattr(axis, "name", "")
    return name if isinstance(name, str) and name.isidentifier() and not is_default(name) else ""


def _label_of(axis: Any) -> str:
    label = axis.member("fTitle") if _is_from_uproot(axis) else getattr(axis, "label", "")
    return label if isinstance(label, str) else ""


def is_default(name: str) -> bool:
    """Return whether this is what ROOT or hist calls an axis that the user did not name."""
    return bool(re.fullmatch(r"[xyz]axis|Axis \d+", name))


def _root_labels(axis: Any) -> list[str]:
    """Return a label for each bin of a ROOT axis, if any bin has one.

    uproot itself shows labels only if every bin has one, and then in the order in which they were set.
    """
    if not _is_from_uproot(axis):
        return []
    labels = list(axis.member("fLabels", none_if_missing=True) or ())
    if not labels:
        return []
    bin_numbers = [label.member("@fUniqueID", none_if_missing=True) for label in labels]
    if not all(bin_numbers):
        bin_numbers = list(range(1, len(labels) + 1))
    by_bin = dict(zip(bin_numbers, map(str, labels), strict=True))
    return [by_bin.get(k, f"bin {k}") for k in range(1, len(axis) + 1)]


def are_whole_numbers(categories: tuple[Any, ...]) -> bool:
    return all(isinstance(one, int | np.integer) and not isinstance(one, bool) for one in categories)


def unit_edges(categories: tuple[Any, ...]) -> Array | None:
    """Return the edges of a bin around each category, or None unless those are whole numbers that count up by 1."""
    if not categories or not are_whole_numbers(categories) or (np.diff(categories) != 1).any():
        return None
    return np.asarray(np.arange(len(categories) + 1.0) + categories[0] - 0.5)


def not_numeric(name: str, categories: tuple[Any, ...]) -> InputError:
    """Return the error for an axis of categories, where edges are needed."""
    shown = ", ".join(map(repr, categories[:_CATEGORIES_SHOWN]))
    if len(categories) > _CATEGORIES_SHOWN:
        shown += ", ..."
    return InputError(
        f"{name} has a category axis ({shown}), which does not say where its bins begin and end. Give the edges as"
        " well, fill a numeric axis, or fit the categories with Templates."
    )


def keeps_squares(histogram: Any) -> bool:
    """Return whether a histogram keeps sums of squared weights.

    In ROOT without Sumw2, or in a plain storage, its variances are only its contents over again.
    """
    if _is_from_uproot(histogram):
        return bool(getattr(histogram, "weighted", True))
    return not hasattr(histogram, "storage_type") or histogram.view().dtype.names is not None
