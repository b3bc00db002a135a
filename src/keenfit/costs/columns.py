"""The data of a term has named fields. Kernels know columns by strings, and only this module says by which.

``points.y`` is the array of readings, and ``Points.y.node`` stands for it in a graph.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Generic, NamedTuple, Self, TypeVar, overload

import numpy as np

from keenfit.costs.term import Extent
from keenfit.data.arrays import Column
from keenfit.data.guard import Guard
from keenfit.data.partitions import Partitions
from keenfit.data.selection import Rows, Selection, is_one_row
from keenfit.engine.ir.graph import ZERO, Array, Node, column, scalar, where
from keenfit.engine.runtime.caches import lazy
from keenfit.engine.runtime.kernel import Inputs
from keenfit.engine.runtime.unchanging import unchanging
from keenfit.errors import Finding, InputError
from keenfit.models.functions.grids import PLACE

T = TypeVar("T")
Columns = Mapping[str, Array]  # as a kernel or a prediction takes them


class Field(Generic[T]):
    """A field is an array along the data, or one number for all of it. It is None in data that lacks it."""

    def __init__(self, key: str) -> None:
        self.key = key

    @overload
    def __get__(self, data: None, owner: type) -> Self: ...

    @overload
    def __get__(self, data: Data, owner: type) -> T: ...

    def __get__(self, data: Data | None, owner: type) -> Any:
        return self if data is None else self.read(data.selection.inputs)

    def read(self, inputs: Inputs) -> Any:
        """Return the field's value among these inputs."""
        found = inputs.columns.get(self.key)
        return inputs.scalars.get(self.key) if found is None else found

    def write(self, value: Any, columns: dict[str, Array], numbers: dict[str, Any]) -> None:
        """Put the value among the columns or the numbers of a kernel. None takes the field away."""
        _put(columns, self.key, value if np.ndim(value) else None)
        _put(numbers, self.key, None if np.ndim(value) else value)


class PerPoint(Field[T]):
    """This field has a value for each point: the same in all rows, or with a leading axis of rows."""

    @property
    def node(self) -> Node:
        return column(self.key)

    def read(self, inputs: Inputs) -> Any:
        return inputs.columns.get(self.key)

    def write(self, value: Any, columns: dict[str, Array], numbers: dict[str, Any]) -> None:
        _put(columns, self.key, value)


class PerRow(Field[T]):
    """This field is one number, or one for each row of a batch."""

    @property
    def node(self) -> Node:
        return scalar(self.key)

    def read(self, inputs: Inputs) -> Any:
        return inputs.scalars.get(self.key)

    def write(self, value: Any, columns: dict[str, Array], numbers: dict[str, Any]) -> None:
        _put(numbers, self.key, value)


class PerVariable(Field[tuple[Array, ...]]):
    """This field has an array for each of the model's variables."""

    def node(self, variable: int) -> Node:
        """Return what stands for one of the arrays in a graph."""
        return column(f"{self.key}{variable}")

    def keyed(self, arrays: dict[int, T] | Sequence[T]) -> dict[str, T]:
        """Return the arrays of all variables, or of some by their numbers, under their keys."""
        pairs = arrays.items() if isinstance(arrays, dict) else enumerate(arrays)
        return {f"{self.key}{k}": array for k, array in pairs}

    def among(self, columns: Mapping[str, T]) -> tuple[T, ...]:
        """Return the array of each variable from these columns."""
        found: list[T] = []
        while f"{self.key}{len(found)}" in columns:
            found.append(columns[f"{self.key}{len(found)}"])
        return tuple(found)

    def read(self, inputs: Inputs) -> Any:
        return self.among(inputs.columns)

    def write(self, value: Any, columns: dict[str, Array], numbers: dict[str, Any]) -> None:
        columns.update(self.keyed(value))


def _put(table: dict[str, Any], key: str, value: Any) -> None:
    if value is None:
        table.pop(key, None)
    else:
        table[key] = value


@unchanging()
class Data:
    """Data has passed its checks, and never changes. If it is read in pieces, its fields hold only a sample."""

    selection: Selection

    noun: ClassVar[str]
    x = PerVariable("x")
    gain = PerRow[Any]("gain")  # it puts the loss on the scale of χ², if the data is weighted or was thinned

    @classmethod
    def of(cls, **fields: Any) -> Self:
        """Return data that has these fields, and nothing else."""
        return cls(Selection(Inputs({}), Guard(), 0)).changed(**fields)

    @property
    def inputs(self) -> Inputs:
        """Return the fields as a kernel takes them."""
        return self.selection.inputs

    @property
    def columns(self) -> Columns:
        """Return the arrays as a prediction takes them."""
        return self.selection.inputs.columns

    @property
    def batch(self) -> int | None:
        """Return the number of rows, or None for a single data set."""
        return self.selection.batch

    @property
    def partitions(self) -> Partitions | None:
        """Return the pieces in which the data is read, or None if it is all in memory."""
        return self.selection.partitions

    @lazy
    def length(self) -> int:
        """Return the number of points in memory, in the longest row."""
        return self.selection.inputs.length

    @property
    def size(self) -> int:
        """Return the number of points that one evaluation visits."""
        partitions = self.selection.partitions
        return self.length if partitions is None else partitions.size

    @lazy
    def extent(self) -> Extent:
        return Extent(self.size, self.selection.batch, self.selection.bad_rows)

    @property
    def weighted(self) -> bool:
        return False

    @property
    def has_masked_points(self) -> bool:
        """Return whether this is a batch whose rows keep their masked points in place."""
        return False

    def given_indices(self, places: Any) -> Any:
        """Return the indices that these points had in the user's arrays."""
        kept = self.selection.kept
        return places if kept is None else kept[places]

    def notes(self) -> tuple[Finding, ...]:
        """Return the findings on what was left out."""
        return self.selection.notes(self.noun)

    def require_memory(self, what: str, advice: str = " Use a part of it.") -> None:
        """Refuse work that cannot be done on data that is read in pieces."""
        if self.partitions is not None:
            raise InputError(f"{what} needs the data in memory, and this data is read in pieces.{advice}")

    def selecting(self, selection: Selection) -> Self:
        """Return data of the same kind with this selection."""
        return replace(self, selection=selection)

    def _inputs_with(self, fields: Mapping[str, Any]) -> Inputs:
        inputs = self.inputs
        columns = dict(inputs.columns)
        numbers = dict(inputs.scalars)
        for name, value in fields.items():
            getattr(type(self), name).write(value, columns, numbers)
        return inputs._replace(columns=columns, scalars=numbers)

    def changed(self, **fields: Any) -> Self:
        """Return the same data with other values in some fields. None takes a field away."""
        return self.selecting(self.selection._replace(inputs=self._inputs_with(fields)))

    def made_up(self, batch: int | None, **fields: Any) -> Self:
        """Return data in memory that is not the user's, as toys are, with other values in some fields."""
        return self.selecting(self.selection.with_inputs(self._inputs_with(fields), batch))

    def only(self, chosen: slice | Array) -> Self:
        """Return some of the points that are in memory. The fields that are numbers stay as they are."""
        return self.selecting(self.selection.with_inputs(self.inputs.points(chosen), self.batch))

    def rows(self, which: Rows) -> Self:
        """Return some rows of a batch, or one row as a single data set."""
        return self.selecting(self.selection.rows(which))

    def with_bad_rows(self, more: Array) -> Self:
        """Return the batch with these rows too among those that cannot be fitted."""
        return self.selecting(self.selection._replace(bad_rows=more | self.selection.bad_rows))

    def without_points(self) -> Self:
        """Return the numbers of the data alone, which are light enough to send to a worker."""
        return self.selecting(Selection(self.inputs.points(slice(0)), Guard(), 0))

    def piece(self, inputs: Inputs) -> Self:
        """Return one of the pieces in which the data is read, on the scale of the whole."""
        return self.selecting(self.selection.with_inputs(inputs, None))

    def sample(self) -> Self:
        """Return an estimate of the data from the points that are in memory."""
        return self

    def with_variables_in(self, order: Sequence[int]) -> Self:
        """Return the data for a model that takes the variables in another order."""
        return self.changed(x=[self.x[k] for k in order])

    def places_along(self, variable: int) -> tuple[Array, ...]:
        """Return the arrays that say where the data lies along one variable."""
        return (self.x[variable],)

    def measured(self) -> dict[str, Any]:
        """Return the fields that say what was measured, for comparing with other data. The variables are left out."""
        raise NotImplementedError


class Layout(NamedTuple):
    """A layout says which fields some readings have, which is all that the graph of a loss depends on."""

    in_bins: bool
    y: Node
    columns: frozenset[str]
    numbers: frozenset[str]

    def has(self, field: Field[Any]) -> bool:
        return field.key in self.columns or field.key in self.numbers

    def node(self, field: Field[Any]) -> Node:
        """Return what stands for the field in a graph, which is 0 if the data lacks it."""
        if field.key in self.columns:
            return column(field.key)
        return scalar(field.key) if field.key in self.numbers else ZERO

    def counted(self, node: Node) -> Node:
        """Return the node times how often each point counts: never if it is masked, and any number in a replica."""
        if self.has(Readings.uses):
            node = Readings.uses.node * node
        if Points.each_yerr.key in self.columns:
            node = where(Points.each_yerr.node < np.inf, node, 0)
        return node


@unchanging()
class Readings(Data):
    """Readings are numbers that were measured at fixed places, for each of which the model predicts a mean."""

    y = PerPoint[Array]("y")
    variances = PerPoint[Array | None]("variances")  # the sums of squared weights, if y is sums of weights
    uses = PerPoint[Array | None]("uses")  # how often a bootstrap replica has drawn each reading

    @lazy
    def layout(self) -> Layout:
        return self.layout_of(self.selection.inputs)

    @classmethod
    def layout_of(cls, inputs: Inputs) -> Layout:
        return Layout(cls is Bins, cls.y.node, frozenset(inputs.columns), frozenset(inputs.scalars))

    @property
    def used(self) -> Any:
        """Return whether each reading counts, which is True for all unless a row of a batch masks some."""
        return np.True_

    def with_readings(self, y: Array, variances: Array | None = None) -> Self:
        """Return readings that are made up, at the same places. They are a batch if they have a leading axis."""
        return self.made_up(len(y) if y.ndim == 2 else None, y=y, variances=variances)


@unchanging()
class Points(Readings):
    """Points are readings at values of the variables. A point that a row of a batch masks has an infinite error.

    ``image`` has the columns as they were given, if the rows of this batch could also be one image.
    """

    image: dict[str, Column] | None = None

    noun = "points"
    count = PerRow[Any]("count")  # the points that are not masked
    yerr = Field[Any]("yerr")  # it is each_yerr, or else common_yerr; of asymmetric errors, it reaches down
    each_yerr = PerPoint[Array | None]("yerr")
    common_yerr = PerRow[float]("yerr")  # it is 1 if none was given; a robust loss keeps its scale here
    up = Field[Any]("up")  # the asymmetric error that reaches up
    xerr = Field[Any]("xerr")
    relative = Field[Any]("relative")  # an error, as a share of the model's value
    side = PerPoint[Array | None]("side")  # 1 where y is an upper limit, −1 where it is a lower one, and else 0
    trials = PerPoint[Array]("total")  # of which y have passed
    place = PerPoint[Array | None](PLACE)  # in the grid of a function that is called on all of it
    spread = PerPoint[Array | None]("spread")  # the variance of readings that a model expects, which have no noise
    tilt = PerPoint[Array | None]("tilt")  # what the error of x adds to a correlated point, along the tangent
    x_mean = PerRow[Any]("x mean")  # of the true values of x
    x_variance = PerRow[Any]("x variance")

    @lazy
    def extent(self) -> Extent:
        return Extent(self.size, self.selection.batch, self.selection.bad_rows, self.count, self.gain)

    @property
    def has_xerr(self) -> bool:
        return self.xerr is not None

    @property
    def has_masked_points(self) -> bool:
        return self.each_yerr is not None and np.ndim(self.count) > 0

    @property
    def used(self) -> Any:
        return np.isfinite(self.yerr)

    def selecting(self, selection: Selection) -> Self:
        return type(self)(selection)

    def rows(self, which: Rows) -> Self:
        """Return some rows of a batch; or one row as a single data set, which does without its masked points."""
        part = super().rows(which)
        if not is_one_row(which) or not self.has_masked_points:
            return part
        kept = np.flatnonzero(part.used)
        if not kept.size:
            return part
        masked = part.size - len(kept)
        return self.selecting(Selection(part.inputs.points(kept), part.selection.guard, part.size, kept, masked))

    def piece(self, inputs: Inputs) -> Self:
        return super().piece(inputs).changed(common_yerr=self.common_yerr)

    def sample(self) -> Self:
        return self if self.partitions is None else self.estimated_from(slice(None))

    def estimated_from(self, chosen: slice | Array) -> Self:
        """Return some of the points, each of which stands for as many of the whole as makes up for the rest."""
        part = self.only(chosen)
        share = part.length / self.size
        return part.changed(gain=self.gain / share, count=self.count * share)

    def has_only(self, *fields: Field[Any]) -> bool:
        """Return whether the data has one variable, and no fields but these."""
        allowed = {*Points.x.keyed([None]), *(field.key for field in fields)}
        return self.inputs.columns.keys() <= allowed and self.inputs.scalars.keys() <= allowed

    def coordinates(self, variable: int) -> Array:
        """Return the values of a variable: those of the first sound row, if the rows of a batch differ in them."""
        x = self.x[variable]
        bad_rows = self.selection.bad_rows
        if x.ndim == 1:
            return x
        return np.asarray(x[0 if bad_rows is None else int(np.argmin(bad_rows))])

    def like_its_own(self, errors: Any, x: Array) -> Array:
        """Return what these errors of the points would be at other values of the first variable."""
        if not np.ndim(errors) or np.isnan(x).all():
            return np.full(len(x), np.median(errors))
        order = np.argsort(self.x[0], kind="stable")
        return np.asarray(np.interp(x, self.x[0][order], errors[order]))

    def has_rows_at_same_places(self) -> bool:
        """Return whether the rows of a batch differ in their readings and errors alone."""
        own = (Points.y.key, Points.yerr.key)
        return all(array.ndim == 1 for key, array in self.columns.items() if key not in own)

    def of_problems(self, rows: Array) -> Self:
        """Return a batch with these rows of the data, in which every array has a row for each."""
        shape = len(rows), self.length
        columns = {key: np.broadcast_to(of_rows(array, rows), shape).copy() for key, array in self.columns.items()}
        numbers = {key: number[rows] if np.ndim(number) else number for key, number in self.inputs.scalars.items()}
        return self.selecting(Selection(Inputs(columns, numbers), Guard(), self.length, batch=len(rows)))

    def end_to_end(self) -> Self:
        """Return the rows of a batch as one long data set."""
        shape = self.batch or 1, self.size
        columns = {key: np.broadcast_to(array, shape).ravel() for key, array in self.columns.items()}
        return self.selecting(self.selection.with_inputs(self.inputs._replace(columns=columns), None))

    def measured(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("y", "count", "yerr", "up", "xerr", "side", "trials")}


@unchanging()
class Bins(Readings):
    """Bins are counts, or sums of weights, between edges. They form a flat list, in any number of variables."""

    noun = "bins"
    y = PerPoint[Array]("counts")
    lows = PerVariable("low")
    highs = PerVariable("high")
    events = PerRow[Any]("events")  # the sum of the counts

    @property
    def count(self) -> int:
        return self.size

    @property
    def weighted(self) -> bool:
        return self.variances is not None

    def with_readings(self, y: Array, variances: Array | None = None) -> Self:
        inputs = counts_inputs(self.columns, y, variances)
        return self.selecting(self.selection.with_inputs(inputs, len(y) if y.ndim == 2 else None))

    def middles(self, variable: int) -> Array:
        return np.asarray((self.lows[variable] + self.highs[variable]) / 2)

    def with_variables_in(self, order: Sequence[int]) -> Self:
        return self.changed(lows=[self.lows[k] for k in order], highs=[self.highs[k] for k in order])

    def places_along(self, variable: int) -> tuple[Array, ...]:
        return self.lows[variable], self.highs[variable]

    def measured(self) -> dict[str, Any]:
        return {"y": self.y, "variances": self.variances}


def counts_inputs(columns: Columns, counts: Array, variances: Array | None) -> Inputs:
    """Return the inputs of bins with these columns and contents. The gain puts a weighted deviance on χ²'s scale."""
    events = counts.sum(axis=-1)
    columns = {**columns, Bins.y.key: counts}
    _put(columns, Bins.variances.key, variances)
    if variances is None:
        return Inputs(columns, {Bins.events.key: events, Bins.gain.key: 1.0})
    with np.errstate(all="ignore"):
        return Inputs(columns, {Bins.events.key: events, Bins.gain.key: events / variances.sum(axis=-1)})


def at_places(x: dict[int, Array] | Sequence[Array]) -> dict[str, Array]:
    """Return the columns at which a prediction is taken at these values of its variables."""
    return Data.x.keyed(x)


def in_bins(edges: Mapping[int, tuple[Array, Array]]) -> dict[str, Array]:
    """Return the columns at which a prediction is integrated between these low and high edges of some variables."""
    lows = Bins.lows.keyed({k: low for k, (low, _) in edges.items()})
    return lows | Bins.highs.keyed({k: high for k, (_, high) in edges.items()})


def of_rows(array: Any, rows: Array) -> Any:
    """Return these rows of a field, unless all rows share it."""
    return array[rows] if np.ndim(array) == 2 else array
