"""Labels are what a container calls its values: pandas' index, xarray's coordinates, or a histogram's categories."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from keenfit.errors import InputError

BY_POSITION = "to pair them by position, pass .to_numpy()"


class Labels(NamedTuple):
    """The labels of one axis name its dimension and its entries. Their kind says what ``index`` holds:

    - "index": the pandas index of a Series, of a frame's rows or of an xarray dimension; or None;
    - "headings": the pandas index of a frame's columns;
    - "values": a pandas Index that was given as data, and so labels itself;
    - "categories" and "bins": a tuple with a label for each bin of a histogram;
    - "rows": a tuple with the ``Labels`` of each array in a list.
    """

    dimension: str = ""
    index: Any = None
    kind: Literal["index", "headings", "categories", "bins", "rows", "values"] = "index"

    @property
    def texts(self) -> list[str]:
        """Return the labels as text, since ROOT keeps a category 2 as "2"."""
        return [] if self.index is None else [str(label) for label in self.index]

    @property
    def are_row_numbers(self) -> bool:
        """Return whether the labels are 0, 1, 2, ..., which pandas also gives to values that have no labels."""
        return self.are_integers and np.array_equal(self.index, np.arange(len(self.index)))

    @property
    def are_integers(self) -> bool:
        return hasattr(self.index, "dtype") and self.index.dtype.kind in "iu"

    def reordered(self, order: Sequence[int]) -> Labels:
        """Return the labels of the same entries in this order."""
        if isinstance(self.index, tuple):
            return self._replace(index=tuple(self.index[k] for k in order))
        return self._replace(index=self.index[order])


def labels_of(value: Any) -> tuple[Labels, ...]:
    """Return the labels of each axis of a pandas or xarray container, and none for any other."""
    kind = type(value)
    if hasattr(kind, "iloc") and isinstance(getattr(value, "axes", None), list):
        index, *columns = value.axes
        return Labels("", index), *(Labels("", headings, "headings") for headings in columns)
    if hasattr(kind, "get_indexer"):
        return (Labels("", value, "values"),)
    if hasattr(kind, "dims"):
        indexes = getattr(value, "indexes", {})
        return tuple(Labels(str(dimension), indexes.get(dimension)) for dimension in value.dims)
    return ()


def dimension_names(labels: Sequence[Labels]) -> list[str]:
    """Return the name of each axis, which is empty if it has none."""
    return [axis.dimension for axis in labels]


def are_intervals(index: Any) -> bool:
    """Return whether an index lists intervals of numbers, as pd.cut makes them."""
    return len(index) > 0 and all(isinstance(getattr(label, "mid", None), float) for label in index)


def labels_of_rows(name: str, rows: Sequence[tuple[Labels, ...]]) -> tuple[Labels, ...]:
    """Return the labels of a list of arrays. Flat arrays may each have their own, but tables must agree in theirs."""
    labelled = [row for row in rows if row]
    if not labelled:
        return ()
    first = labelled[0]
    if len(first) == 1:
        return Labels(), Labels("", tuple(row[-1] if row else Labels() for row in rows), "rows")
    for row in labelled[1:]:
        is_turned = misplaced(dimension_names(row), dimension_names(first))
        if is_turned or any(map(conflict, row, first)):
            raise InputError(
                f"The items of {name} differ in their index or in the order of their dimensions. Bring them to one"
                f" order; {BY_POSITION}."
            )
    return Labels(), *first


def conflict(first: Labels, other: Labels) -> bool:
    """Return whether pairing by position would join values whose labels say that they do not belong together."""
    if first.index is None or other.index is None or first.index is other.index:
        return False
    if (first.kind == "bins") != (other.kind == "bins"):  # a range of x and a row's name say nothing of each other
        return False
    if first.kind == "rows":
        return _rows_conflict(first, other)
    if other.kind == "rows":
        return _rows_conflict(other, first)
    if len(first.index) != len(other.index):  # lengths have their own check
        return False
    return not agree(first, other) and _difference_matters(first, other)


def _rows_conflict(rows: Labels, other: Labels) -> bool:
    """Return whether the labels of some array in a list conflict with those of another column."""
    if other.kind == "rows":
        return any(map(conflict, rows.index, other.index))
    # Rows that were cut from one table share no labels, and one of them may lend its x to all.
    lent = other if other.kind == "values" else other._replace(kind="headings")
    return any(conflict(row, lent) for row in rows.index)


def _difference_matters(first: Labels, other: Labels) -> bool:
    """Return whether two axes of one length, whose labels differ, contradict each other."""
    kinds = {first.kind, other.kind}
    if "values" in kinds:
        # What is computed from an Index, such as its logarithm, is an Index too, and says nothing of the labels.
        return len(kinds) == 2 and have_same_members(first, other) and list(first.index) != list(other.index)
    if (first.are_row_numbers and not other.are_integers) or (other.are_row_numbers and not first.are_integers):
        # Such an index says nothing, unless the categories are these very numbers.
        return "categories" in kinds and permutation(first.texts, other.texts) is not None
    if "headings" in kinds:
        # The columns of a table of errors may well have other headings than those of its values.
        return not set(first.texts).isdisjoint(other.texts)
    return True


def other_index(first: str, other: str) -> InputError:
    """Return the error for two columns whose labels conflict."""
    return InputError(
        f"{first} and {other} differ in their index, as happens when one is sorted or filtered. To pair them by"
        f" label, take both from one table or use .reindex; {BY_POSITION}."
    )


def agree(first: Labels, other: Labels) -> bool:
    """Return whether both have the same labels in the same order, be it only as text."""
    are_of_pandas = not isinstance(first.index, tuple) and not isinstance(other.index, tuple)
    if are_of_pandas and first.index.equals(other.index):
        return True
    if len(first.index) != len(other.index):
        return False
    return all(str(one) == str(another) for one, another in zip(first.index, other.index, strict=True))


def have_same_members(first: Labels, other: Labels) -> bool:
    """Return whether both have the same labels, in whatever order."""
    return len(first.index) == len(other.index) and set(first.index) == set(other.index)


def permutation(own: Sequence[str], wanted: Sequence[str]) -> list[int] | None:
    """Return where each wanted label is among the own ones; or None unless both have the same labels, each once."""
    places = {label: k for k, label in enumerate(own)}
    if not len(places) == len(own) == len(wanted) or places.keys() != set(wanted):
        return None
    return [places[label] for label in wanted]


def misplaced(own: Sequence[str], wanted: Sequence[str]) -> str:
    """Return the first name that both have, but in different places; or an empty text."""
    for name, expected in zip(own, wanted, strict=False):
        if name and name != expected and name in wanted:
            return name
    return ""
