"""Arrays whose dimensions have names, as in xarray, are matched by those names and never by their sizes."""

from __future__ import annotations

from functools import partial

import numpy as np

from keenfit.containers.labels import conflict, dimension_names
from keenfit.data.arrays import Column, broadcasts_to
from keenfit.data.pairing import transposed
from keenfit.errors import InputError

_UNNAMED = "dim_0"  # what xarray calls the dimension of a flat array that was given no name


def dimensions_of(column: Column) -> list[str]:
    """Return the name of each axis, or no names at all if some axis has none."""
    names = dimension_names(column.labels)
    return names if all(names) and len(names) == column.values.ndim else []


def broadcast_by_name(column: Column, whole: Column) -> Column:
    """Return the column with the dimensions of ``whole``, in their order, repeated along those that it lacks."""
    own = dimensions_of(column)
    wanted = dimensions_of(whole)
    for labels, size in zip(column.labels, column.values.shape, strict=True):
        name = labels.dimension
        if name not in wanted:
            raise InputError(f"{column.name} has the dimension {name!r}, which {whole.name} has not.")
        axis = wanted.index(name)
        if size not in (1, whole.values.shape[axis]):
            raise InputError(
                f"{column.name} has {size} values along {name!r}, but {whole.name} has {whole.values.shape[axis]}."
            )
        if conflict(labels, whole.labels[axis]):
            raise InputError(
                f"{column.name} and {whole.name} differ in their coordinates along {name!r}. To pair them by label,"
                " use .reindex_like; to pair them by position, drop those coordinates."
            )
    ordered = transposed(column, [own.index(name) for name in wanted if name in own])
    lacking = [axis for axis, name in enumerate(wanted) if name not in own]
    padded = ordered.rearranged(partial(np.expand_dims, axis=lacking))
    repeated = padded.rearranged(lambda array: np.ascontiguousarray(np.broadcast_to(array, whole.values.shape)))
    return repeated._replace(labels=whole.labels)


def beside_by_name(column: Column, whole: Column) -> Column:
    """Return the column in a form that NumPy's broadcasting pairs with ``whole`` as their names do.

    One that has none of the names of ``whole`` is paired by position, like a plain array.
    """
    own = dimensions_of(column)
    wanted = dimensions_of(whole)
    if len(wanted) < 2 or set(own).isdisjoint(wanted) or own == wanted[-len(own) :]:
        return column
    return broadcast_by_name(column, whole)


def matched_by_name(data: dict[str, Column]) -> dict[str, Column]:
    """Return the columns of a fit, each matched to the dimensions of y."""
    matched = {key: beside_by_name(column, data["y"]) for key, column in data.items()}
    for column in matched.values():
        _refuse_unknown_dimension(column, data["x0"], data["y"])
    return matched


def _refuse_unknown_dimension(column: Column, x: Column, y: Column) -> None:
    """Refuse a flat column whose dimension is not that of the points, if it is as long as the rows of y are many."""
    own = dimensions_of(column)
    along = dimensions_of(y)[-1:] or dimensions_of(x)[-1:]
    if len(own) != 1 or not along or own == along or _UNNAMED in (*own, *along):
        return
    if len(column.values) in y.values.shape[:-1]:
        raise InputError(
            f"{column.name} has the dimension {own[0]!r}, and the points have {along[0]!r}. If it runs along the rows,"
            f" give {y.name} that dimension too; to pair it with the points, pass .to_numpy()."
        )


def with_points_last(data: dict[str, Column]) -> dict[str, Column]:
    """Return the columns of a fit, with the dimension that x runs along as the last one of y.

    A plain array that is laid out like y is turned with it.
    """
    y = data["y"]
    names = dimensions_of(y)
    along = dimensions_of(data["x0"])
    if len(along) != 1 or along[0] not in names[:-1]:
        return data
    order = sorted(range(len(names)), key=lambda axis: names[axis] == along[0])

    def is_laid_out_like_y(column: Column) -> bool:
        return column is y or (not dimensions_of(column) and broadcasts_to(column.values.shape, y.values.shape))

    return {key: transposed(column, order) if is_laid_out_like_y(column) else column for key, column in data.items()}


def named_image(data: dict[str, Column], variables: int) -> dict[str, Column] | None:
    """Return the columns as those of one image, if y has two named dimensions and the variables run along both."""
    y = data["y"]
    names = dimensions_of(y)
    if variables < 2 or len(names) != 2:
        return None
    axes = {f"x{k}": data[f"x{k}"] for k in range(variables)}
    spans = [dimensions_of(axis) for axis in axes.values()]
    if not all(spans) or set().union(*spans) != set(names):
        return None
    return matched_by_name(data) | {key: broadcast_by_name(axis, y) for key, axis in axes.items()}


def with_grids_like_y(data: dict[str, Column]) -> dict[str, Column]:
    """Return the columns of a fit, with each that has several dimensions in the order that y has them in."""
    wanted = dimensions_of(data["y"])
    turned = {}
    for key, column in data.items():
        own = dimensions_of(column)
        ordered = [name for name in wanted if name in own]
        if len(ordered) == len(own) and ordered != own:
            turned[key] = transposed(column, [own.index(name) for name in ordered])
    return data | turned
