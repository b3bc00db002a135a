"""What a container calls its values: the index of pandas, the coordinates of xarray, a histogram's categories."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from keenfit.errors import InputError

BY_POSITION = "to pair them by position, pass .to_numpy()"


class Labels(NamedTuple):
    """Of one axis. ``index`` is a pandas index or None; for categories or bins a tuple; for rows, their ``Labels``.

    The kind "values" is that of a pandas Index that is given as data, and so is its own labels.
    """

    dimension: str = ""
    index: Any = None
    kind: Literal["index", "headings", "categories", "bins", "rows", "values"] = "index"

    @property
    def texts(self) -> list[str]:
        """As text, since ROOT keeps a category 2 as "2"."""
        return [] if self.index is None else [str(label) for label in self.index]

    @property
    def are_row_numbers(self) -> bool:
        """Whether they are 0, 1, 2, ..., which pandas also gives to values that have no labels."""
        return self.are_integers and np.array_equal(self.index, np.arange(len(self.index)))

    @property
    def are_integers(self) -> bool:
        return hasattr(self.index, "dtype") and self.index.dtype.kind in "iu"


def labels_of(value: Any) -> tuple[Labels, ...]:
    """One for each axis, or none at all."""
    if hasattr(type(value), "iloc") and isinstance(axes := getattr(value, "axes", None), list):
        return Labels("", axes[0]), *(Labels("", headings, "headings") for headings in axes[1:])
    if hasattr(type(value), "get_indexer"):
        return (Labels("", value, "values"),)
    if hasattr(type(value), "dims"):
        indexes = getattr(value, "indexes", {})
        return tuple(Labels(str(dimension), indexes.get(dimension)) for dimension in value.dims)
    return ()


def labels_of_rows(name: str, rows: Sequence[tuple[Labels, ...]]) -> tuple[Labels, ...]:
    """Return the labels of a list of arrays. Flat arrays may each have their own, but tables must agree in theirs."""
    labelled = [row for row in rows if row]
    if not labelled:
        return ()
    first = labelled[0]
    if len(first) == 1:
        return Labels(), Labels("", tuple(row[-1] if row else Labels() for row in rows), "rows")
    for row in labelled[1:]:
        is_turned = misplaced([axis.dimension for axis in row], [axis.dimension for axis in first])
        if is_turned or any(map(conflict, row, first)):
            raise InputError(
                f"The items of {name} differ in their index or in the order of their dimensions. Bring them to one"
                f" order; {BY_POSITION}."
            )
    return Labels(), *first


def conflict(first: Labels, other: Labels) -> bool:
    """Whether pairing by position would join values whose labels say that they do not belong together."""
    a, b = first.index, other.index
    if a is None or b is None or a is b:
        return False
    if (first.kind == "bins") != (other.kind == "bins"):  # a range of x and a row's name say nothing of each other
        return False
    if first.kind == other.kind == "rows":
        return any(map(conflict, a, b))
    if "rows" in (first.kind, other.kind):
        # Rows that were cut from one table share no labels, and one of them may lend its x to all.
        rows, shared = (a, other) if first.kind == "rows" else (b, first)
        lent = shared if shared.kind == "values" else shared._replace(kind="headings")
        return any(conflict(row, lent) for row in rows)
    if len(a) != len(b) or agree(first, other):  # lengths have their own check
        return False
    if "values" in (first.kind, other.kind):
        # What is computed from an Index, such as its logarithm, is an Index too, and says nothing of the labels.
        return first.kind != other.kind and have_same_members(first, other) and list(a) != list(b)
    if (first.are_row_numbers and not other.are_integers) or (other.are_row_numbers and not first.are_integers):
        # Such an index says nothing, unless the categories are these very numbers.
        return "categories" in (first.kind, other.kind) and permutation(first.texts, other.texts) is not None
    # The columns of a table of errors may well have other headings than those of its values.
    return "headings" not in (first.kind, other.kind) or not set(first.texts).isdisjoint(other.texts)


def other_index(first: str, other: str) -> InputError:
    """Return the error for two columns whose labels conflict."""
    return InputError(
        f"{first} and {other} differ in their index, as happens when one is sorted or filtered. To pair them by"
        f" label, take both from one table or use .reindex; {BY_POSITION}."
    )


def agree(first: Labels, other: Labels) -> bool:
    a, b = first.index, other.index
    if not isinstance(a, tuple) and not isinstance(b, tuple) and a.equals(b):
        return True
    return len(a) == len(b) and all(str(one) == str(another) for one, another in zip(a, b, strict=True))


def have_same_members(first: Labels, other: Labels) -> bool:
    """Return whether both have the same labels, in whatever order."""
    return len(first.index) == len(other.index) and set(first.index) == set(other.index)


def permutation(own: Sequence[str], wanted: Sequence[str]) -> list[int] | None:
    """Where each wanted label is among the own ones, if both have the same labels, each of them once."""
    places = {label: k for k, label in enumerate(own)}
    if not len(places) == len(own) == len(wanted) or places.keys() != set(wanted):
        return None
    return [places[label] for label in wanted]


def misplaced(own: Sequence[str], wanted: Sequence[str]) -> str:
    """A name that both have, but in different places; or nothing."""
    return next((a for a, b in zip(own, wanted, strict=False) if a and a != b and a in wanted), "")
