"""Columns are paired by position. Where they carry labels, the labels must agree with that, or decide instead."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence

import numpy as np

from keenfit.containers.labels import (
    BY_POSITION,
    Labels,
    agree,
    conflict,
    dimension_names,
    have_same_members,
    misplaced,
    other_index,
    permutation,
)
from keenfit.containers.refusals import refuse_masked
from keenfit.data.arrays import Column
from keenfit.engine.ir.graph import Array
from keenfit.errors import InputError


def require_paired(columns: Iterable[Column]) -> None:
    """Refuse columns whose labels contradict a pairing by position.

    Points are never aligned by label, since sorted columns may be meant to pair as they stand, as in a Q-Q plot.
    """
    labelled = [column for column in columns if column.labels]
    for first, other in itertools.combinations(labelled, 2):
        _refuse_misplaced_dimension(first, other)
        _refuse_along_rows(first, other)
        _refuse_along_rows(other, first)
        _refuse_other_labels(first, other)


def _refuse_misplaced_dimension(first: Column, other: Column) -> None:
    """Refuse two columns that have a dimension of one name in different places, as counted from the last."""
    ours = dimension_names(first.labels[::-1])
    theirs = dimension_names(other.labels[::-1])
    name = misplaced(ours, theirs) or misplaced(theirs, ours)
    if name:
        raise InputError(
            f"{first.name} and {other.name} have the dimension {name!r} in different places. Broadcast and"
            f" transpose them to one order, with the points last; {BY_POSITION}."
        )


def _refuse_other_labels(first: Column, other: Column) -> None:
    """Refuse two columns whose labels conflict along an axis that broadcasting would pair."""
    for ours, theirs in zip(reversed(first.labels), reversed(other.labels), strict=False):
        if not conflict(ours, theirs):
            continue
        if ours.kind == theirs.kind == "bins":
            raise InputError(f"{first.name} and {other.name} have different bin edges. Fill both in the same bins.")
        raise other_index(first.name, other.name)


def _refuse_along_rows(flat: Column, frame: Column) -> None:
    """Refuse a column that carries the row index of a data frame, since it would be paired with the frame's columns."""
    if len(flat.labels) != 1 or len(frame.labels) != 2 or frame.labels[1].kind != "headings":
        return
    [own] = flat.labels
    rows, headings = frame.labels
    if own.index is None or not have_same_members(own, rows) or have_same_members(own, headings):
        return
    # Row numbers agree by chance in a square frame. If its headings are these values, they settle the matter.
    if flat.values.ndim == 1 and list(headings.index) == flat.values.tolist():
        return
    raise InputError(
        f"{flat.name} has the index of the rows of {frame.name}, but the points of a data frame run along each row. If"
        f" each column is a data set, give the frame's .T. If {flat.name} does have a value for each column, pass"
        " .to_numpy(); and if it has one for each data set, .to_numpy()[:, None]."
    )


def with_common_labels(data: Column) -> Column:
    """Return a list of rows that all stand for the same things, such as bins, with the labels that they share."""
    if not data.labels or data.labels[-1].kind != "rows":
        return data
    labelled = [row for row in data.labels[-1].index if row.index is not None]
    first, *others = labelled or [Labels()]
    if any(conflict(first._replace(kind="headings"), row) for row in others):
        raise other_index(f"Some rows of {data.name}", "the first")
    all_agree = all(agree(first, row) for row in others)
    return data._replace(labels=(Labels(), first) if all_agree else ())


def taken(data: Column, axis: int, order: Sequence[int] | Array) -> Column:
    """Return these entries along one axis."""
    return data.rearranged(lambda array: array.take(order, axis))


def transposed(data: Column, order: Sequence[int]) -> Column:
    """Return the column with its last axes in this order."""
    lead = data.values.ndim - len(order)
    axes = [*range(lead), *(lead + k for k in order)]
    turned = data.rearranged(lambda array: np.ascontiguousarray(array.transpose(axes)))
    return turned._replace(labels=tuple(data.labels[k] for k in axes) if data.labels else ())


def order_by_label(name: str, own: Labels, other: str, wanted: Labels) -> list[int] | None:
    """Return the order that gives values the wanted labels, or None if they may stay as they are."""
    if not conflict(own, wanted):
        return None
    order = permutation(own.texts, wanted.texts)
    if order is None and "categories" in (own.kind, wanted.kind):
        odd = sorted(set(own.texts) ^ set(wanted.texts))
        cause = f"only one of them has the category {odd[0]!r}" if odd else "a category comes twice"
        raise InputError(
            f"{name} has other bins than {other}: {cause}. Give both the same categories, index or bin edges."
        )
    if order is None:
        raise other_index(other, name)
    if own.are_row_numbers or wanted.are_row_numbers:
        raise InputError(
            f"{other} and {name} differ in their index, and that of {name if own.are_row_numbers else other} is 0, 1,"
            " 2, ..., which may have been given before the values were sorted, or after. To pair them by label, put"
            f" {name} in the order of {other} with .loc; {BY_POSITION}."
        )
    return order


def by_label(data: Column, axis: int, wanted: Labels, other: str) -> Column:
    """Return the column with one axis in the order of the ``wanted`` labels, which are those of ``other``."""
    order = order_by_label(data.name, data.labels[axis], other, wanted) if data.labels else None
    if order is None:
        return data
    labels = list(data.labels)
    labels[axis] = wanted._replace(dimension=labels[axis].dimension)
    return taken(data, axis, order)._replace(labels=tuple(labels))


def paired_matrix(matrix: Column, like: Column, kept: Array | None = None) -> Column:
    """Return a square matrix in the order of the values in ``like``, and cut down to those that are ``kept``."""
    if matrix.labels:
        matrix = by_label(matrix, 1, matrix.labels[0], "its own rows")
    if like.labels:
        matrix = by_label(matrix, 0, like.labels[-1], like.name)
        matrix = by_label(matrix, 1, like.labels[-1], like.name)
    if kept is not None:
        matrix = taken(taken(matrix, 0, kept), 1, kept)
    refuse_masked(matrix, f"To leave a value out, mask it in {like.name}.")
    return matrix._replace(mask=None, labels=())
