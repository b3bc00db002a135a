"""Reading histogram objects: hist, boost-histogram, uproot, and whatever else follows UHI's protocol."""

from __future__ import annotations

import itertools
import re
from typing import Any, NamedTuple

import numpy as np

from keenfit.containers.column import library_of
from keenfit.containers.labels import Labels
from keenfit.engine.ir.graph import Array
from keenfit.errors import InputError


class Axis(NamedTuple):
    """It has either ``edges`` or ``categories``. The categories of an integer axis are its whole numbers."""

    name: str
    label: str
    edges: Array | None
    categories: tuple[Any, ...] | None


def is_uhi(source: Any) -> bool:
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
    from_root = hasattr(axis, "member")
    name, label = getattr(axis, "name", ""), axis.member("fTitle") if from_root else getattr(axis, "label", "")
    name = name if isinstance(name, str) and name.isidentifier() and not is_default(name) else ""
    label = label if isinstance(label, str) else ""
    bins: list[Any] = (from_root and _root_labels(axis)) or [axis[k] for k in range(len(axis))]
    if bins and all(np.ndim(one) == 1 for one in (bins[0], bins[-1])):
        return Axis(name, label, np.array([bins[0][0], *(high for _, high in bins)], dtype=np.float64), None)
    if type(axis).__name__ == "Boolean":  # it calls its bins 0 and 1
        bins = [bool(one) for one in bins]
    return Axis(name, label, None, tuple(bins))


def is_default(name: str) -> bool:
    """What ROOT and hist call an axis that the user did not name."""
    return bool(re.fullmatch(r"[xyz]axis|Axis \d+", name))


def _root_labels(axis: Any) -> list[str]:
    """uproot shows labels only if every bin has one, and then in the order in which they were set."""
    labels = list(axis.member("fLabels", none_if_missing=True) or ())
    numbers = [label.member("@fUniqueID", none_if_missing=True) for label in labels]
    by_bin = dict(zip(numbers if all(numbers) else range(1, len(labels) + 1), map(str, labels), strict=True))
    return [by_bin.get(k, f"bin {k}") for k in range(1, len(axis) + 1)] if labels else []


def are_whole_numbers(categories: tuple[Any, ...]) -> bool:
    return all(isinstance(one, int | np.integer) and not isinstance(one, bool) for one in categories)


def unit_edges(categories: tuple[Any, ...]) -> Array | None:
    """A bin around each, if they are whole numbers that count up by 1."""
    if not categories or not are_whole_numbers(categories) or (np.diff(categories) != 1).any():
        return None
    return np.asarray(np.arange(len(categories) + 1.0) + categories[0] - 0.5)


def not_numeric(name: str, categories: tuple[Any, ...]) -> InputError:
    shown = ", ".join(map(repr, categories[:3])) + ", ..." * (len(categories) > 3)
    return InputError(
        f"{name} has a category axis ({shown}), which does not say where its bins begin and end. Give the edges as"
        " well, fill a numeric axis, or fit the categories with Templates."
    )


def keeps_squares(histogram: Any) -> bool:
    """False if its variances are only its contents over again: in ROOT without Sumw2, or in a plain storage."""
    if hasattr(histogram, "member"):
        return bool(getattr(histogram, "weighted", True))
    return not hasattr(histogram, "storage_type") or histogram.view().dtype.names is not None
