"""These functions lead from a user's model and columns to the prediction that is fitted."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from keenfit.containers.uhi import is_tuple_of_axes
from keenfit.costs.columns import Data
from keenfit.data.arrays import Column, as_given, column_names, column_or_stream, is_streamed, quantiles
from keenfit.data.pairing import require_paired
from keenfit.engine.ir.graph import Array, Node, walk
from keenfit.engine.runtime.caches import MODELS, cached
from keenfit.errors import InputError
from keenfit.models.functions.signatures import DataUnits, as_function, is_astropy_model, taking_a_tuple
from keenfit.models.model import Model, columns_as_parameters, model_of
from keenfit.models.normalisation.categories import without_overflow
from keenfit.models.normalisation.extension import is_extended
from keenfit.models.normalisation.quadrature import is_discrete
from keenfit.models.normalisation.recentring import recentre, without_constant_factor
from keenfit.models.prediction import Prediction
from keenfit.models.shape import SHAPES
from keenfit.models.shapes.spectra import STEP, is_named

_NOTHING = np.empty(0)
_NO_RANGE = ((-np.inf, np.inf),)
_TRIAL_POINTS = 5  # at which a function is tried while it is traced
_NAMES_IN_A_TUPLE = "xyz"


class _LazyColumns:
    """These are the columns of a user's data, each of which is converted when a model first asks for it."""

    def __init__(self, data: Any, name: str, convert: Callable[[str, Any], Column]) -> None:
        self.names = column_names(data)  # it is None for a bare array
        self._data = data
        self._name = name
        self._convert = convert
        self._known: dict[str, Column] = {}

    def read(self, key: str) -> Column:
        if key not in self._known:
            self._known[key] = self._convert(self._name, self._data) if self.names is None else self._labelled(key)
        return self._known[key]

    def _labelled(self, key: str) -> Column:
        found = self._convert(key, self._data[key])
        is_described = hasattr(type(self._data), "label")  # a table from a file knows its units
        return found._replace(label=self._data.label(key) if is_described else found.label or key)

    def trial_points(self, key: str) -> Array:
        """Return a few values from across a column."""
        values = self.read(key).values
        if is_streamed(values) or not values.size:
            return np.ones(_TRIAL_POINTS)
        return np.asarray(values.reshape(-1)[np.linspace(0, values.size - 1, _TRIAL_POINTS).astype(int)])

    def grid(self, keys: Sequence[str]) -> list[Array] | None:
        """Return the columns, if they are whole and exact, so that a function can be called on all of them."""
        columns = [self.read(key) for key in keys]
        for column in columns:
            is_whole = not is_streamed(column.values) and column.values.ndim == 1 and column.mask is None
            if not is_whole or column.uncertainty is not None:
                return None
        return [column.values for column in columns]

    def unit(self, variable: str) -> Any:
        """Return the unit of the column with this name, or else that of the first."""
        keys = self.names or ["x"]
        return self.read(variable if variable in keys else keys[0]).unit


def model_and_columns(
    source: Any,
    data: Any,
    name: str,
    convert: Any = column_or_stream,
    is_grid: bool = False,
    is_complex: bool = False,
    fitted: tuple[str, ...] = (),
    measured_unit: Any = None,
) -> tuple[Model, list[Any]]:
    """Return the model, and the data's column for each of its variables. Only the columns that it uses are read."""
    columns = _LazyColumns(data, name, convert)
    if columns.names == []:
        raise InputError(f"{name} has no named columns.")
    if is_astropy_model(source):
        source = as_function(source, DataUnits(columns.unit, measured_unit))
    if is_complex:
        from keenfit.models.complex_valued import complex_model

        model = complex_model(source, columns.names, columns.trial_points)
        return model, [columns.read(model.variables[0])]
    model = model_of(source, columns.names, columns.trial_points, columns.grid if is_grid else None, fitted)
    return model, [columns.read(key) for key in model.variables]


def is_tuple(x: Any) -> bool:
    """Return whether x may be several variables without names."""
    return type(x) is tuple or is_tuple_of_axes(x)


def named_variables(source: Any, arrays: tuple[Any, ...], measured: Column | None = None) -> tuple[Any, Any]:
    """Return the model and a mapping of the variables in a tuple, as in curve_fit.

    A tuple of single numbers, or of an array for each row of the data, is one variable and stays as it is.
    """
    if len(arrays) < 2:
        return source, arrays
    shape = as_given("x", arrays[0]).values.shape
    shape_of_data = () if measured is None else measured.values.shape
    if not shape or (len(shape_of_data) > 1 and shape_of_data == (len(arrays), *shape)):
        return source, arrays
    if callable(source):
        source, names = taking_a_tuple(source, len(arrays))
    elif len(arrays) > len(_NAMES_IN_A_TUPLE):
        raise InputError("A formula calls the arrays of a tuple x, y and z. For more, give a mapping of names.")
    else:
        names = list(_NAMES_IN_A_TUPLE[: len(arrays)])
    variables = dict(zip(names, arrays, strict=True))
    is_flattened_image = len(shape) > 1 and shape_of_data == (math.prod(shape),)
    return source, _flattened_grids(variables) if is_flattened_image else variables


def _flattened_grids(variables: Mapping[str, Any]) -> dict[str, Column]:
    grids = [as_given(name, grid) for name, grid in variables.items()]
    require_paired(grids)
    return {grid.name: grid.rearranged(np.ravel)._replace(labels=()) for grid in grids}


def refuse_columns_as_parameters(model: Model, allowed: Any = ()) -> None:
    """Refuse a model in which a column of the data stands where a shape expects a parameter."""
    if len(model.variables) == 1:
        return
    for name, shape in columns_as_parameters(model):
        if name not in allowed:
            raise InputError(
                f"{name} is a column of the data, and stands where {shape} expects a parameter. If it is a parameter,"
                f" rename it; if it is known for each event of an unbinned fit, pass given=[{name!r}]."
            )


class Asked(NamedTuple):
    """This is how the user asked for the model to be read."""

    prediction: Prediction
    extended: bool | None  # it is None if the model's form is to say
    extents: Mapping[int, tuple[float, float]] = {}  # the least and greatest value of each given column
    y: Column | None = None  # the label and the unit of a curve's readings
    phases: Mapping[str, float] = {}  # the parameters that a sum of costs makes angles, with their units in radians


def read_model(model: Model, asked: Asked, axes: Sequence[Column]) -> tuple[Prediction, bool]:
    """Return the model as it is fitted; and whether only parameters that suit the data can show if it is extended."""
    prediction = asked.prediction
    if not isinstance(asked.extended, bool | np.bool_ | None):
        raise InputError(f"extended must be True, False or None, not {asked.extended!r}.")
    if asked.phases or _has_units(asked.y, axes):
        from keenfit.costs.units.models import with_units

        model = with_units(model, asked, axes)
    if prediction.kind == "curve":
        return (prediction if model is prediction.model else replace(prediction, model=model)).with_panels(), False
    if has_shapes(model.root) and _has_steps(model.root):
        raise InputError("Shirley's baseline belongs to a curve. Fit the spectrum with Counts or LeastSquares.")
    return _read_distribution(model, asked)


def _has_units(y: Column | None, axes: Sequence[Column]) -> bool:
    for axis in axes:
        if axis.unit is not None:
            return True
    return y is not None and y.unit is not None


def _read_distribution(model: Model, asked: Asked) -> tuple[Prediction, bool]:
    """Return ``read_model`` for a density or a cumulative distribution."""
    prediction = asked.prediction
    is_density = prediction.kind == "density"
    if is_density and any(map(is_discrete, filter(None, prediction.intervals))):
        model = replace(model, root=without_overflow(model.root))
    prediction = (prediction if model is prediction.model else replace(prediction, model=model)).with_panels()
    extended = is_extended(prediction) if asked.extended is None else asked.extended
    if extended:
        prediction = replace(prediction, extended=True)
    elif extended is not None and is_density:
        plain = recentre(without_constant_factor(model), prediction.anchors)
        if plain is not model:
            prediction = replace(prediction, model=plain).with_panels()
    return prediction.with_meshes(asked.extents) if is_density else prediction, extended is None


@cached(MODELS)
def has_shapes(root: Node) -> bool:
    """Return whether a model has a built-in shape in it."""
    return any(node.op in SHAPES for node in walk([root]))


@cached(MODELS)
def _has_steps(root: Node) -> bool:
    return any(is_named(node, STEP) for node in walk([root]))


def curve_prediction(model: Model, data: Data, variables: int) -> Prediction:
    """Return the model as a curve. Shapes may take their scale from the span of the data, and integrate over it."""
    if not has_shapes(model.root):
        return Prediction(model, "curve", (_NO_RANGE,) * variables)
    if data.partitions is None:
        ends: Sequence[Any] = [(np.nanmin(x), np.nanmax(x)) for x in data.x]
    else:
        ends = Data.x.among(data.partitions.extremes)
    spans = tuple(((float(low), float(high)),) for low, high in ends)
    return Prediction(model, "curve", spans, anchors=tuple(map(quantiles, data.x)))


def without_data(column: Column) -> Column:
    """Return the name, the label and the unit of a column."""
    return Column(column.name, _NOTHING, None, column.label, column.unit)
