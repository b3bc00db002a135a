"""Several arrays may share one binning. Each is turned to fit it, by the names and labels that it carries."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from keenfit.containers import uhi
from keenfit.containers.labels import Labels, are_intervals, misplaced, permutation
from keenfit.containers.refusals import refuse_masked
from keenfit.containers.units import in_unit_of
from keenfit.containers.unwrapping import is_array
from keenfit.data.arrays import Column, column_of, flattened, refuse
from keenfit.data.pairing import order_by_label, taken, transposed
from keenfit.errors import InputError

_NO_LABELS = Labels()
_SAME_EDGE = 1e-6  # edges agree if they differ by less than this share of the narrowest bin
_ORDER_OF_AXES = -1  # in a record of what was rearranged, this stands where the number of an axis does otherwise


class BinAxis(NamedTuple):
    """A bin axis holds what is known of one axis. A model calls its variable ``name``, and a plot ``label``."""

    edges: Column | None = None
    labels: Labels = _NO_LABELS
    name: str = ""
    label: str = ""

    @property
    def stem(self) -> str:
        """Return the axis's name, or else its label without the unit, since ROOT keeps only the label."""
        if self.name or not self.label or uhi.is_default(self.label):
            return self.name
        return self.label.partition("[")[0].partition(" (")[0].partition(" /")[0].strip()


_PLAIN = BinAxis()


def checked_edges(edges: Any, like: Column | None = None) -> Column:
    """Return the edges of one axis, in the unit of ``like`` if that is given."""
    data = flattened(column_of("edges", edges, like))
    values = data.values
    if values.ndim != 1 or len(values) < 2:
        raise InputError("edges must list at least two bin edges; for several dimensions, give one such list for each.")
    refuse_masked(data, "Mask the counts of the bins to leave out.")
    refuse(data, ~np.isfinite(values), ". Leave out the overflow bins.")
    if not (values[1:] > values[:-1]).all():
        advice = ", which is not above the edge before it: edges must be sorted."
        refuse(data, np.diff(values, prepend=-np.inf) <= 0, advice)
    return Column("edges", values.copy(), None, data.label, data.unit)


def axes_from_edges(edges: Any) -> list[BinAxis]:
    """Return the axes that the argument ``edges`` describes: one array, a list of arrays, or a mapping of them."""
    if edges is None:
        return []
    if isinstance(edges, Mapping):
        return [BinAxis(checked_edges(one), name=name) for name, one in edges.items()]
    if isinstance(edges, list | tuple) and edges and is_array(edges[0]):
        return [BinAxis(checked_edges(one)) for one in edges]
    return [BinAxis(checked_edges(edges))]


def axes_from_uhi(name: str, histogram: Any) -> list[BinAxis]:
    """Return the axes of a histogram object."""
    axes = []
    for axis in uhi.axes_of(name, histogram):
        edges = None if axis.edges is None else checked_edges(axis.edges)
        axes.append(BinAxis(edges, Labels("", axis.categories, "categories"), axis.name, axis.label))
    return axes


class Binning:
    """A binning begins with the axes that the user gave as ``edges``, and learns the rest from each array."""

    def __init__(self, given: list[BinAxis], dimensions: int) -> None:
        self.axes = list(given) or [_PLAIN] * dimensions
        self._given = given
        self._first_array = ""
        # An array without labels cannot be trusted beside one whose labels put it in another order. So for each axis,
        # and for the order of the axes, these keep the name of an array that was rearranged and of one without labels.
        self._rearranged: dict[int, str] = {}
        self._unlabelled: dict[int, str] = {}

    def arranged(self, columns: list[Column], own: list[BinAxis]) -> list[Column]:
        """Return columns of one shape, which ends in the axes ``own``, in the order of this binning's axes and bins."""
        name = columns[0].name
        count = len(self.axes)
        if len(own) != count:
            raise InputError(f"{name} has {len(own)} axes, but there are bin edges for {count}.")
        axis_order = self._order_of_axes(name, own) if count > 1 else None
        if axis_order:
            columns = [transposed(column, axis_order) for column in columns]
            own = [own[k] for k in axis_order]
        for k, axis in enumerate(own):
            bin_order = self._order_of_bins(name, k, axis)
            if bin_order:
                columns = [taken(column, k - count, bin_order) for column in columns]
            self._learn(name, k, axis)
        self._refuse_doubtful_order()
        self._first_array = self._first_array or name
        return columns

    def edges(self, *, numeric: bool) -> list[Column]:
        """Return the edges of each axis, or an empty list if some are not known.

        Categories are counted off, unless the edges must be ``numeric``.
        """
        found = []
        for axis in self.axes:
            edges = axis.edges or self._edges_of_categories(axis.labels, numeric)
            if edges is None:
                return []
            label = axis.label or axis.name
            found.append(edges._replace(label=label) if label else edges)
        return found

    def _edges_of_categories(self, labels: Labels, numeric: bool) -> Column | None:
        if labels.kind != "categories" or labels.index is None:
            return None
        edges = uhi.unit_edges(labels.index)
        if edges is not None:
            return Column("edges", edges)
        if numeric:
            raise uhi.not_numeric(self._first_array, labels.index)
        return Column("edges", np.arange(len(labels.index) + 1) - 0.5)

    def _order_of_axes(self, name: str, own: list[BinAxis]) -> list[int] | None:
        """Return the order that brings an array's axes to those of this binning, or None if they may stay."""
        is_keyed = bool(self._given and self._given[0].name)  # then plain arrays are in the order of the keys
        if not is_keyed and not any(axis.stem for axis in own):
            self._unlabelled.setdefault(_ORDER_OF_AXES, name)
        order = _matching_order(own, self.axes)
        if order == list(range(len(own))):
            return None
        if order:
            self._rearranged[_ORDER_OF_AXES] = name
            return order
        stray = misplaced([axis.stem for axis in own], [axis.stem for axis in self.axes])
        if stray:
            raise InputError(
                f"The axis {stray!r} of {name} is in another place than in {'edges' if is_keyed else 'the rest'}. Give"
                " all the axes the same names everywhere, or pass plain arrays."
            )
        return None

    def _order_of_bins(self, name: str, k: int, own: BinAxis) -> list[int] | None:
        """Return the order that brings an array's bins along axis k to those of this binning, or None if they agree."""
        if own.labels.index is None or own.labels.are_row_numbers:
            self._unlabelled.setdefault(k, name)
        order = order_by_label(name, own.labels, self._first_array, self.axes[k].labels)
        if order:
            self._rearranged[k] = name
        return order

    def _refuse_doubtful_order(self) -> None:
        for key, rearranged in self._rearranged.items():
            if key in self._unlabelled:
                what = "axes" if key == _ORDER_OF_AXES else "category labels or index"
                raise InputError(
                    f"{rearranged} has its {what} in another order than the rest, and {self._unlabelled[key]} does not"
                    " say which order it has. Put them all in one order."
                )

    def _learn(self, name: str, k: int, own: BinAxis) -> None:
        """Add to axis k what an array's own axis says, and refuse the array if that contradicts what is known."""
        if own is _PLAIN:
            return
        known = self.axes[k]
        if known.edges and own.edges and not _same_edges(own.edges, known.edges):
            raise self._other_edges(name)
        axis = _merged(known, own)
        if axis.edges and not _lie_in_bins(axis.labels, axis.edges, bool(self._given)):
            raise self._other_edges(name)
        self.axes[k] = axis

    def _other_edges(self, name: str) -> InputError:
        if self._given:
            return InputError(
                f"{name} has other bin edges than those given as edges. Leave edges out, or pass only its contents."
            )
        return InputError(f"{name} has other bin edges than the rest. Fill them all in the same bins.")


def _matching_order(own: list[BinAxis], wanted: list[BinAxis]) -> list[int] | None:
    """Return where each wanted axis is among the own ones, if their names, their labels or their stems all match."""
    for attribute in ("name", "label", "stem"):
        own_names = [getattr(axis, attribute) for axis in own]
        order = permutation(own_names, [getattr(axis, attribute) for axis in wanted])
        if order and any(own_names):
            return order
    return None


def _merged(known: BinAxis, new: BinAxis) -> BinAxis:
    """Return the known axis, with whatever it lacks taken from the new one."""
    says_more = known.labels.index is None or (known.labels.are_row_numbers and new.labels.index is not None)
    return BinAxis(
        edges=known.edges or new.edges,
        labels=new.labels if says_more else known.labels,
        name=known.name or new.name,
        label=known.label or new.label,
    )


def axes_from_labels(data: Column, dimensions: int) -> list[BinAxis]:
    """Return the last axes of a column, with whatever index its container gave them."""
    if len(data.labels) < dimensions:
        return [_PLAIN] * dimensions
    return [BinAxis(None, labels, label=labels.dimension) for labels in data.labels[-dimensions:]]


def rising_order(labels: Labels, *, numbers: bool) -> Sequence[int] | None:
    """Return the order that sorts bins whose labels are intervals, as after pd.cut; or None for other labels.

    With ``numbers``, categories that are whole numbers are sorted too.
    """
    places = _places(labels) if numbers or labels.kind != "categories" else None
    return None if places is None else sorted(range(len(places)), key=places.__getitem__)


def _places(labels: Labels) -> list[float] | None:
    """Return a point in each bin, if the labels give one."""
    if labels.index is None or not len(labels.index):
        return None
    if labels.kind == "categories":
        return list(labels.index) if uhi.are_whole_numbers(labels.index) else None
    return [interval.mid for interval in labels.index] if are_intervals(labels.index) else None


def _lie_in_bins(labels: Labels, edges: Column, are_edges_given: bool) -> bool:
    """Return whether the labels suit the edges. Named categories suit only edges that the user has given."""
    if labels.index is None or len(labels.index) != len(edges.values) - 1:  # the shape has its own check
        return True
    places = _places(labels)
    if places is None:
        return are_edges_given or labels.kind != "categories"
    bins = np.searchsorted(edges.values, places, "right") - 1
    # The outer intervals of pd.cut may be open-ended.
    return bool(((bins == np.arange(len(bins))) | np.isinf(places)).all())


def _same_edges(own: Column, known: Column) -> bool:
    if known.unit is not None:
        own = in_unit_of(own, known)
    if own.values.shape != known.values.shape:
        return False
    return bool((abs(own.values - known.values) <= _SAME_EDGE * np.diff(known.values).min()).all())
