"""From a user's model and columns to the prediction that is fitted."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from keenfit.data.arrays import Column, as_given, column_names, column_or_stream, is_streamed, quantiles
from keenfit.data.pairing import require_paired
from keenfit.data.selection import Selection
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

_NOTHING, _NO_RANGE = np.empty(0), ((-np.inf, np.inf),)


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
    present = column_names(data)
    columns: dict[str, Any] = {}

    def read(key: str) -> Any:
        if key not in columns:
            if present is None:
                columns[key] = convert(name, data)
            else:
                found = convert(key, data[key])
                described = hasattr(type(data), "label")  # a table from a file knows its units
                columns[key] = found._replace(label=data.label(key) if described else found.label or key)
        return columns[key]

    def points(key: str) -> Array:
        values = np.empty(0) if is_streamed(read(key).values) else read(key).values.reshape(-1)
        return np.asarray(values[np.linspace(0, len(values) - 1, 5).astype(int)] if len(values) else np.ones(5))

    def grid(keys: Sequence[str]) -> list[Array] | None:
        own = [read(key) for key in keys]
        is_whole = all(not is_streamed(one.values) and one.values.ndim == 1 and one.mask is None for one in own)
        is_exact = all(one.uncertainty is None for one in own)
        return [one.values for one in own] if is_whole and is_exact else None

    if present == []:
        raise InputError(f"{name} has no named columns.")
    if is_astropy_model(source):
        keys = present or ["x"]
        units = DataUnits(lambda variable: read(variable if variable in keys else keys[0]).unit, measured_unit)
        source = as_function(source, units)
    if is_complex:
        from keenfit.models.complex_valued import complex_model

        model = complex_model(source, present, points)
        return model, [read(model.variables[0])]
    model = model_of(source, present, points, grid if is_grid else None, fitted)
    return model, [read(key) for key in model.variables]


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
    elif len(arrays) > 3:
        raise InputError("A formula calls the arrays of a tuple x, y and z. For more, give a mapping of names.")
    else:
        names = list("xyz")[: len(arrays)]
    variables = dict(zip(names, arrays, strict=True))
    if len(shape) > 1 and shape_of_data == (math.prod(shape),):  # grids, and a flattened image
        grids = [as_given(name, grid) for name, grid in variables.items()]
        require_paired(grids)
        variables = {grid.name: grid.rearranged(np.ravel)._replace(labels=()) for grid in grids}
    return source, variables


def refuse_columns_as_parameters(model: Model, allowed: Any = ()) -> None:
    for name, shape in columns_as_parameters(model) if len(model.variables) > 1 else ():
        if name not in allowed:
            raise InputError(
                f"{name} is a column of the data, and stands where {shape} expects a parameter. If it is a parameter,"
                f" rename it; if it is known for each event of an unbinned fit, pass given=[{name!r}]."
            )


class Reading(NamedTuple):
    """How the user asked for the model to be read. ``extended`` is None if its form is to say.

    ``extents`` are the least and greatest values of the given columns. ``y`` has the unit of a curve's data.
    ``phases`` are the parameters that a sum of costs makes angles, each with its unit in radians.
    """

    prediction: Prediction
    extended: bool | None
    extents: Mapping[int, tuple[float, float]] = {}
    y: Column | None = None
    phases: Mapping[str, float] = {}


def read_model(model: Model, asked: Reading, axes: Sequence[Column]) -> tuple[Prediction, bool]:
    """The model as it is fitted; and whether only parameters that suit the data can show if it is extended."""
    prediction, extended, extents, y, phases = asked
    if not isinstance(extended, bool | np.bool_ | None):
        raise InputError(f"extended must be True, False or None, not {extended!r}.")
    has_units = y is not None and y.unit is not None
    for axis in axes:
        has_units |= axis.unit is not None
    if has_units or phases:
        from keenfit.costs.units.models import with_units

        model = with_units(model, asked, axes)
    if prediction.kind != "curve" and has_shapes(model.root) and _has_steps(model.root):
        raise InputError("Shirley's baseline belongs to a curve. Fit the spectrum with Counts or LeastSquares.")
    if prediction.kind == "density" and any(map(is_discrete, filter(None, prediction.intervals))):
        model = replace(model, root=without_overflow(model.root))
    prediction = (prediction if model is prediction.model else replace(prediction, model=model)).with_panels()
    if extended is None:
        extended = is_extended(prediction)
    if extended:
        prediction = replace(prediction, extended=True)
    elif extended is not None and prediction.kind == "density":
        plain = without_constant_factor(model)
        plain = recentre(plain, prediction.anchors)
        prediction = prediction if plain is model else replace(prediction, model=plain).with_panels()
    return prediction.with_meshes(extents) if prediction.kind == "density" else prediction, extended is None


@cached(MODELS)
def has_shapes(root: Node) -> bool:
    return any(node.op in SHAPES for node in walk([root]))


@cached(MODELS)
def _has_steps(root: Node) -> bool:
    return any(is_named(node, STEP) for node in walk([root]))


def curve_prediction(model: Model, data: Selection, variables: int) -> Prediction:
    """Some shapes take their scale from the span of the data, and have integrals over it."""
    if not has_shapes(model.root):
        return Prediction(model, "curve", (_NO_RANGE,) * variables)
    columns = {f"x{k}": data.inputs.columns[f"x{k}"] for k in range(variables)}
    ends = (
        data.partitions.extremes if data.partitions else {k: (np.nanmin(v), np.nanmax(v)) for k, v in columns.items()}
    )
    spans = tuple(((float(ends[key][0]), float(ends[key][1])),) for key in columns)
    return Prediction(model, "curve", spans, anchors=tuple(map(quantiles, columns.values())))


def without_data(column: Column) -> Column:
    """Its name, label and unit."""
    return Column(column.name, _NOTHING, None, column.label, column.unit)
