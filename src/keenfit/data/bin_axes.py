"""The bins that several arrays share. Each array is turned to fit them, by the names and labels that it carries."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from keenfit.containers import uhi
from keenfit.containers.labels import Labels, misplaced, permutation
from keenfit.containers.refusals import refuse_masked
from keenfit.containers.units import in_unit_of
from keenfit.containers.unwrapping import is_array
from keenfit.data.arrays import Column, column_of, flattened, refuse
from keenfit.data.pairing import order_by_label, taken, transposed
from keenfit.errors import InputError

_NO_LABELS = Labels()


class BinAxis(NamedTuple):
    """``name`` is what a model would call its variable; ``label`` is for plots."""

    edges: Column | None = None
    labels: Labels = _NO_LABELS
    name: str = ""
    label: str = ""

    @property
    def stem(self) -> str:
        """Its name, or else its label without the unit: ROOT keeps only the label."""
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
    if edges is None:
        return []
    if isinstance(edges, Mapping):
        return [BinAxis(checked_edges(one), name=name) for name, one in edges.items()]
    several = isinstance(edges, list | tuple) and len(edges) and is_array(edges[0])
    return [BinAxis(checked_edges(one)) for one in (edges if several else [edges])]


def axes_from_uhi(name: str, histogram: Any) -> list[BinAxis]:
    return [
        BinAxis(
            None if axis.edges is None else checked_edges(axis.edges),
            Labels("", axis.categories, "categories"),
            axis.name,
            axis.label,
        )
        for axis in uhi.axes_of(name, histogram)
    ]


class Binning:
    """It begins with what ``edges`` says, and learns from each array whatever it does not know yet."""

    def __init__(self, given: list[BinAxis], dimensions: int) -> None:
        self.axes = list(given) or [_PLAIN] * dimensions
        self._given, self._first = given, ""
        # For the order of the axes (None) and for each axis: an array that was rearranged, and one that could not be.
        self._moved: dict[int | None, str] = {}
        self._blind: dict[int | None, str] = {}

    def arranged(self, columns: list[Column], own: list[BinAxis]) -> list[Column]:
        """``columns`` have one shape, which ends in the axes ``own``."""
        name, count = columns[0].name, len(self.axes)
        if len(own) != count:
            raise InputError(f"{name} has {len(own)} axes, but there are bin edges for {count}.")
        if count > 1 and (order := self._axis_order(name, own)):
            columns, own = [transposed(column, order) for column in columns], [own[k] for k in order]
        for k, axis in enumerate(own):
            if axis.labels.index is None or axis.labels.are_row_numbers:
                self._blind.setdefault(k, name)
            if order := order_by_label(name, axis.labels, self._first, self.axes[k].labels):
                columns, self._moved[k] = [taken(column, k - count, order) for column in columns], name
            self._learn(name, k, axis)
        for key, moved in self._moved.items():
            if key in self._blind:
                raise InputError(
                    f"{moved} has its {'axes' if key is None else 'category labels or index'} in another order than"
                    f" the rest, and {self._blind[key]} does not say which order it has. Put them all in one order."
                )
        self._first = self._first or name
        return columns

    def _axis_order(self, name: str, own: list[BinAxis]) -> list[int] | None:
        keyed = bool(self._given and self._given[0].name)  # then plain arrays are in the order of the keys
        if not keyed and not any(axis.stem for axis in own):
            self._blind.setdefault(None, name)
        for called in ("name", "label", "stem"):
            theirs, ours = ([getattr(axis, called) for axis in axes] for axes in (own, self.axes))
            if any(theirs) and (order := permutation(theirs, ours)):
                if order == sorted(order):
                    return None
                self._moved[None] = name
                return order
        if stray := misplaced(theirs, ours):
            raise InputError(
                f"The axis {stray!r} of {name} is in another place than in {'edges' if keyed else 'the rest'}. Give"
                " all the axes the same names everywhere, or pass plain arrays."
            )
        return None

    def _learn(self, name: str, k: int, own: BinAxis) -> None:
        if own is _PLAIN:
            return
        known = self.axes[k]
        if known.edges and own.edges and not _same_edges(own.edges, known.edges):
            raise self._other_edges(name)
        says_more = known.labels.index is None or (known.labels.are_row_numbers and own.labels.index is not None)
        self.axes[k] = axis = BinAxis(
            known.edges or own.edges,
            own.labels if says_more else known.labels,
            known.name or own.name,
            known.label or own.label,
        )
        if axis.edges and not _lie_in_bins(axis.labels, axis.edges, bool(self._given)):
            raise self._other_edges(name)

    def _other_edges(self, name: str) -> InputError:
        if self._given:
            return InputError(
                f"{name} has other bin edges than those given as edges. Leave edges out, or pass only its contents."
            )
        return InputError(f"{name} has other bin edges than the rest. Fill them all in the same bins.")

    def edges(self, *, numeric: bool) -> list[Column]:
        """None at all if they are not known. Unless they must be ``numeric``, categories are counted off."""
        found = []
        for axis in self.axes:
            edges, categories = axis.edges, axis.labels.index
            if edges is None:
                if axis.labels.kind != "categories" or categories is None:
                    return []
                if (values := uhi.unit_edges(categories)) is None and numeric:
                    raise uhi.not_numeric(self._first, categories)
                edges = Column("edges", np.arange(len(categories) + 1) - 0.5 if values is None else values)
            label = axis.label or axis.name
            found.append(edges._replace(label=label) if label else edges)
        return found


def axes_from_labels(data: Column, dimensions: int) -> list[BinAxis]:
    if len(data.labels) < dimensions:
        return [_PLAIN] * dimensions
    return [BinAxis(None, labels, label=labels.dimension) for labels in data.labels[-dimensions:]]


def rising_order(labels: Labels, *, numbers: bool) -> Sequence[int] | None:
    """What sorts bins that are labelled by intervals, as after pd.cut; or, with ``numbers``, by whole numbers."""
    places = _places(labels) if numbers or labels.kind != "categories" else None
    return None if places is None else sorted(range(len(places)), key=places.__getitem__)


def _places(labels: Labels) -> list[float] | None:
    """A point of each bin, if the labels give one."""
    if labels.index is None or not len(labels.index):
        return None
    if labels.kind == "categories":
        return list(labels.index) if uhi.are_whole_numbers(labels.index) else None
    are_intervals = all(isinstance(getattr(one, "mid", None), float) for one in labels.index)
    return [one.mid for one in labels.index] if are_intervals else None


def _lie_in_bins(labels: Labels, edges: Column, given: bool) -> bool:
    if labels.index is None or len(labels.index) != len(edges.values) - 1:  # the shape has its own check
        return True
    if (places := _places(labels)) is None:
        return given or labels.kind != "categories"
    bins = np.searchsorted(edges.values, places, "right") - 1
    # The outer intervals of pd.cut may be open-ended.
    return bool(((bins == np.arange(len(bins))) | np.isinf(places)).all())


def _same_edges(own: Column, known: Column) -> bool:
    a = own.values if known.unit is None else in_unit_of(own, known).values
    b = known.values
    return a.shape == b.shape and bool((abs(a - b) <= 1e-6 * (b[1:] - b[:-1]).min()).all())
