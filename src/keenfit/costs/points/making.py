"""These functions make the term of points about a curve from the user's columns, whatever its noise model."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from keenfit.costs.columns import Points
from keenfit.costs.modelled import ModelTerm
from keenfit.costs.noise.base import Noise
from keenfit.costs.points.curve import Curve, CurveTerm
from keenfit.costs.reading import Asked, curve_prediction, has_shapes, without_data
from keenfit.costs.term import Term
from keenfit.data.arrays import Column
from keenfit.data.cubes import Cube, in_rows
from keenfit.data.dimensions import matched_by_name, named_image, with_grids_like_y
from keenfit.data.pairing import require_paired
from keenfit.data.partitions import select
from keenfit.data.places import require_in_their_places
from keenfit.data.points import checked_points, grid_of, reshape
from keenfit.data.selection import Selection
from keenfit.engine.ir.graph import Array
from keenfit.engine.ir.operation import Op
from keenfit.errors import InputError
from keenfit.models.functions.grids import DataGrid
from keenfit.models.model import Model
from keenfit.models.shapes.spectra import numbered_peaks

Given = dict[str, Column]  # the user's columns, under the keys of the fields of ``Points``
Y = Points.y.key


class CheckedPoints(NamedTuple):
    """These are the points of a cost, as one flat data set or as rows of them."""

    data: Points
    axes: list[Column]
    y: Column
    mesh: tuple[int, ...] = ()  # the shape of each data set's grid, where that has been flattened
    cube: Cube | None = None  # the shape and the labels of the rows


def checked(
    model: Model, axes: list[Column], readings: Given, check: Callable[[Given], Selection] = checked_points
) -> CheckedPoints:
    """Return the points, once their columns are paired, laid out in rows and checked."""
    measured = readings[Y]
    if measured.labels and len(axes) == 1:
        require_in_their_places(axes[0], measured)
    given = Points.x.keyed(axes) | readings
    if measured.values.ndim == 1 and len(axes) == 1:  # as usual, there is nothing to lay out
        return CheckedPoints(Points(select(given, check)), axes, measured)
    laid_out = _laid_out(given, has_several_variables=len(axes) > 1 + model.is_complex)
    data = Points(select(laid_out.columns, check), laid_out.image)
    return CheckedPoints(data, laid_out.axes, laid_out.columns[Y], laid_out.mesh, laid_out.cube)


class _LaidOut(NamedTuple):
    columns: Given
    axes: list[Column]
    mesh: tuple[int, ...]
    image: Given | None
    cube: Cube | None


def _laid_out(given: Given, has_several_variables: bool) -> _LaidOut:
    """Return the columns with their points along the last axis, and their rows, if any, along the first."""
    measured = given[Y]
    axes = Points.x.among(given)
    grid: tuple[int, ...] = ()
    image = None
    if has_several_variables:
        image = named_image(given, len(axes))
        given = with_grids_like_y(given)
        grid = grid_of(given, len(axes))
    # One image could also be a batch of rows. fit and fit_many each read it their own way.
    is_image = bool(grid) and measured.values.ndim == 2
    if grid:
        given = matched_by_name(given)
        require_paired(given.values())
        axes = Points.x.among(given)
        image = given if is_image else None
        given = reshape(given, grid, grid if is_image else (-1,))
    cube = None
    if measured.values.ndim > 1:
        given, cube = in_rows(given)
        if not grid:
            axes = Points.x.among(given)
        elif cube and not is_image:
            cube = cube._replace(labels=measured.labels[: len(cube.shape)])
    return _LaidOut(given, list(axes), () if is_image else grid, image, cube)


def term_of_points(model: Model, points: CheckedPoints, noise: Noise, **fields: Any) -> CurveTerm:
    """Return the term of these points about the model's curve. The noise's own parameters join the model's."""
    if noise.names:
        model = with_parameters_of(noise, model)
    data = points.data
    if not data.length:
        raise InputError("Every point is masked or empty.")
    asked = Asked(curve_prediction(model, data, len(points.axes)), False, y=without_data(points.y))
    is_called = model.source is not None and data.partitions is None
    grid = _whole_grid(points.axes, points.mesh, data.selection.kept) if is_called else None
    peak_limits = None
    if has_shapes(model.root) and numbered_peaks(model.root):
        from keenfit.costs.points.spectra import limits_of_peaks

        peak_limits = limits_of_peaks(asked.prediction, data)
    curve = Curve.of(asked, points.axes, grid=grid, peak_limits=peak_limits)
    term: CurveTerm = ModelTerm(data=data, predictor=curve, noise=noise, notes=data.notes(), cube=points.cube, **fields)
    if model.root.op is not Op.OPAQUE:
        return term
    term = term.with_model(model)
    return term.with_data(replace(term.data, image=data.image))


def with_parameters_of(noise: Noise, model: Model) -> Model:
    """Return the model with the names of the noise's parameters after its own."""
    for name in noise.names:
        if name in model.names + model.variables:
            raise InputError(f"{name} is in the model already. Give the fitted error another name.")
        model = replace(model, names=(*model.names, str(name)))
    return model


def as_one_image(term: Term) -> Term:
    """Return a batch whose rows could be those of one image, as that image. Any other term stays as it is."""
    if not isinstance(term, ModelTerm) or not isinstance(term.data, Points):
        return term
    image = term.data.image
    if image is None or term.data.batch is None:
        return term
    mesh = image[Y].values.shape
    pairs = zip(Points.x.among(image), term.predictor.axes, strict=True)
    axes = [axis._replace(label=known.label) for axis, known in pairs]
    points = CheckedPoints(Points(checked_points(reshape(image, mesh, (-1,)))), axes, term.predictor.y_axis, mesh)
    model = term.predictor.asked.prediction.model
    own_names = model.names[: len(model.names) - len(term.noise.names)]
    return term_of_points(replace(model, names=own_names), points, term.noise, label=term.label, sources=term.sources)


def _whole_grid(axes: list[Column], mesh: tuple[int, ...], kept: Array | None) -> DataGrid | None:
    """Return the variables with the points that were left out, or None if some of those have no place."""
    for axis in axes:
        if axis.mask is not None:
            # What lies under a mask is believed if it is in order with the rest.
            steps = np.diff(axis.values)
            if not ((steps > 0).all() or (steps < 0).all()):
                return None
        elif kept is not None and axis.values.ndim == 1 and not np.isfinite(axis.values).all():
            return None
    return DataGrid(tuple([axis.values for axis in axes]), mesh or axes[0].values.shape[-1:])
