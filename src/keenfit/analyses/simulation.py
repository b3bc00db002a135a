"""The functions that simulate data: ``sample`` draws events, and ``simulate`` scatters points about a curve."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from keenfit.containers.refusals import plain_numbers, refuse_masked, refuse_ragged, refuse_unit, without_uncertainty
from keenfit.containers.unwrapping import unwrap
from keenfit.costs.curves import curve_at_points
from keenfit.costs.fidelity import faithful_at
from keenfit.costs.integrals import refine
from keenfit.costs.least_squares.cost import LeastSquares
from keenfit.costs.reading import model_and_columns, named_variables
from keenfit.data.arrays import Column, column_names, column_of, flat_beside, number_of, refuse
from keenfit.data.pairing import require_paired
from keenfit.data.ranges import categories_of, intervals_of
from keenfit.data.readings import refuse_covariance
from keenfit.data.sizes import EVENTS, count_of
from keenfit.engine.ir.graph import Array
from keenfit.errors import InputError, suggest
from keenfit.inference.ensembles.batches import generator_of
from keenfit.models.complex_valued import gives_complex
from keenfit.models.functions.calls import calls_at, faithful
from keenfit.models.model import Model, model_of
from keenfit.models.normalisation.quadrature import Intervals
from keenfit.models.normalisation.refinement import with_other_nodes
from keenfit.models.prediction import Prediction
from keenfit.models.roles import why_no_area
from keenfit.models.sampling import Sampler

_EVENTS_AT_ONCE = 1 << 22  # drawing holds about ten arrays of that length
_ROUGHEST = 1e-4  # of its peak: the error that a simulated curve may have
_ANCHORS_OF_A_COLUMN = 17  # quantiles, which show the integrals where a given column lies
_POINTS_OF_A_CHECK = 256  # at which a traced function is compared with a direct call
_WHOLE_LINE = (-math.inf, math.inf)


def _values_in_order(model: Model, values: Mapping[str, float]) -> Array:
    """Return the value of each parameter of the model, in its order."""
    if not isinstance(values, Mapping):
        raise InputError(f"values maps each parameter to its value: {', '.join(model.names)}.")
    for name in values:
        if name not in model.names:
            raise InputError(f"values names {name!r}, which is not a parameter. {suggest(name, model.names)}")
    known = {**model.hints, **values}
    missing = [name for name in model.names if name not in known]
    if missing:
        raise InputError(f"values has nothing for {', '.join(missing)}.")
    return np.array([number_of(f"The value of {name}", known[name]) for name in model.names])


def sample(
    model: Any,
    n: int,
    values: Mapping[str, float],
    *,
    range: Any = None,
    given: Mapping[str, Any] | None = None,
    categories: Mapping[str, Any] | None = None,
    rng: Any = None,
) -> Any:
    """Draw ``n`` events from a density.

    Parameters
    ----------
    model
        As for ``Unbinned``; it is normalised on the range in the same way.
    values
        The value of each parameter.
    range
        The whole line by default. With several variables, a mapping; the events then are a mapping too.
    given
        ``n`` values of each column that is known for each event, such as its resolution.
    categories
        The values of each discrete variable, as for ``Unbinned``.
    rng
        A seed or a NumPy generator.

    Examples
    --------
    >>> sample("normal(mu, sigma)", 1000, {"mu": 0, "sigma": 1}, rng=1).shape
    (1000,)
    """
    count = count_of("n", n, EVENTS, 0)
    given = _given_columns({} if given is None else given)
    discrete = _discrete_variables(categories)
    is_named = isinstance(range, Mapping) or bool(given or discrete)
    ranges = _ranges_by_name(range)
    variables = list(dict.fromkeys([*ranges, *discrete, *given]))
    parsed = model_of(model, variables if is_named else None, fitted=tuple(ranges))
    # A model of categories alone needs no x.
    _refuse_unused(parsed, [*discrete, *given] if discrete and range is None else variables)
    _refuse_other_lengths(given, count)
    intervals = {name: _intervals_of(name, ranges, discrete, given) for name in parsed.variables}
    sampler = _sampler(parsed, _values_in_order(parsed, values), intervals, given)
    keys = {name: f"x{axis}" for axis, name in enumerate(parsed.variables)}
    events = _drawn(
        sampler, count, generator_of(rng), {key: given[name] for name, key in keys.items() if name in given}
    )
    named = {name: events[key] for name, key in keys.items()}
    return named if is_named else named["x"]


def _given_columns(given: Mapping[str, Any]) -> dict[str, Array]:
    """Return the columns that are known for each event as plain numbers, once they are known to belong together."""
    columns = {name: column_of(name, column) for name, column in given.items()}
    require_paired(columns.values())
    return {name: plain_numbers(name, column) for name, column in columns.items()}


def _ranges_by_name(given: Any) -> Mapping[str, Any]:
    if isinstance(given, Mapping):
        return given
    return {"x": _WHOLE_LINE if given is None else given}


def _discrete_variables(categories: Any) -> dict[str, Intervals]:
    if categories is not None and not isinstance(categories, Mapping):
        raise InputError("categories maps the name of each discrete variable to its values, such as {'q': [-1, 1]}.")
    return {name: categories_of(name, values) for name, values in (categories or {}).items()}


def _refuse_unused(model: Model, variables: Sequence[str]) -> None:
    for name in variables:
        if name not in model.variables:
            raise InputError(f"The model does not use {name}.")


def _refuse_other_lengths(given: Mapping[str, Array], count: int) -> None:
    for name, column in given.items():
        if column.shape != (count,) or not np.isfinite(column).all():
            raise InputError(f"{name} must hold one finite value for each of the {count} events.")


def _intervals_of(
    name: str, ranges: Mapping[str, Any], discrete: Mapping[str, Intervals], given: Mapping[str, Array]
) -> Intervals:
    """Return the intervals on which a variable is drawn. One that is given has none."""
    if name in given:
        return ()
    return discrete.get(name) or intervals_of("range", ranges[name])


def _sampler(model: Model, values: Array, intervals: Mapping[str, Intervals], given: Mapping[str, Array]) -> Sampler:
    """Return the sampler of a density, whose trace has been checked and whose integrals are laid out."""
    anchors = []
    checked_at = []
    extents = {}
    for axis, name in enumerate(model.variables):
        if name in given:
            own = np.quantile(given[name], np.linspace(0, 1, _ANCHORS_OF_A_COLUMN))
            extents[axis] = float(own[0]), float(own[-1])
        else:
            # With no data to show where the density lies, the parameters' own values are the likeliest places.
            places = np.sort(np.append(values[np.isfinite(values)], 0))
            own = np.clip(places, np.min(intervals[name]), np.max(intervals[name]))
        anchors.append(own)
        checked_at.append(np.resize(np.append(own, given.get(name, ())), _POINTS_OF_A_CHECK))
    model = faithful(model, calls_at(model, values, checked_at))
    prediction = Prediction(model, "density", tuple(intervals.values()), True, tuple(anchors))
    return Sampler(prediction.with_panels().with_meshes(extents), values)


def _drawn(sampler: Sampler, count: int, rng: np.random.Generator, given: Mapping[str, Array]) -> dict[str, Array]:
    """Return the columns of so many events, drawn in blocks so that little is held beside them."""
    if count <= _EVENTS_AT_ONCE:
        return sampler.draw(count, rng, given)
    events: dict[str, Array] = {}
    for begin in range(0, count, _EVENTS_AT_ONCE):
        block = slice(begin, min(begin + _EVENTS_AT_ONCE, count))
        drawn = sampler.draw(block.stop - begin, rng, {name: column[block] for name, column in given.items()})
        events = events or {name: np.empty(count) for name in drawn}
        for name, column in drawn.items():
            events[name][block] = column
    return events


def _curve(prediction: Prediction, values: Array, columns: Mapping[str, Array]) -> Array:
    """Return the model at these points, or refuse if it has no value or its integrals are too rough."""
    cause = why_no_area(prediction, values)
    if cause:
        raise InputError(f"The model has no value: {cause}. Change that argument.")
    [y] = prediction.evaluate([prediction.graph()], values, columns)
    other = with_other_nodes(prediction)
    if other is not None:
        [other_y] = other.evaluate([other.graph()], values, columns)
        doubt = np.nanmax(abs(other_y - y)) / np.nanmax(abs(y))
        if doubt > _ROUGHEST:
            raise InputError(
                f"The model's numerical integrals are only good to {doubt:.0e} of its peak. A density in it has edges"
                " or peaks that the quadrature cannot follow: write them as conditions on x, or use a built-in shape."
            )
    return np.asarray(y)


def _errors_at(axes: list[Column], yerr: Any) -> Column:
    """Return the errors of the points to simulate. Nothing can be left out of these, or converted to a unit of y."""
    errors = without_uncertainty(unwrap("yerr", yerr))
    refuse_ragged(errors)
    refuse_unit(errors, "The curve is plain numbers, so give a plain number too.")
    refuse_covariance(errors, axes[0])
    errors = flat_beside(errors, axes[0])
    require_paired([*axes, errors])
    for column in (*axes, errors):
        refuse_masked(column, "Simulate at the other points alone.")
    return errors


def simulate(model: Any, x: Any, values: Mapping[str, float], yerr: Any, *, rng: Any = None) -> Array:
    """Return the curve at ``x`` with Gaussian noise of standard deviation ``yerr``; in both parts, if complex.

    Examples
    --------
    >>> simulate("a*exp(-x/tau)", [0, 1, 2], {"a": 5, "tau": 2}, 0.1, rng=1).shape
    (3,)
    """
    if type(x) is tuple:
        model, x = named_variables(model, x)
    names = column_names(x)
    if names is None:
        x = column_of("x", x)
    if gives_complex(model, x[names[0]] if names and len(names) == 1 else x, values):
        return _simulate_complex(model, x, values, yerr, rng)
    parsed, axes = model_and_columns(model, x, "x", is_grid=True)
    errors = _errors_at(axes, yerr)
    return _with_noise(_real_curve(model, parsed, axes, _values_in_order(parsed, values)), errors, rng)


def _real_curve(model: Any, parsed: Model, axes: Sequence[Column], values: Array) -> Array:
    """Return the model at the points, as a fit of them would compute it."""
    points = np.broadcast_arrays(*[axis.values for axis in axes])
    shape = points[0].shape
    flat = {}
    for name, axis, array in zip(parsed.variables, axes, points, strict=True):
        flat[name] = Column(name, array.ravel(), unit=axis.unit)
    cost = LeastSquares(model, flat, np.zeros(points[0].size))
    [(term, _)] = refine(faithful_at(cost, values), values).searchable
    if not term.model.grid:
        return _curve(term.prediction, values, {f"x{axis}": x for axis, x in enumerate(term.x)}).reshape(shape)
    # The function gets an image whole, or one row at a time, as it does in a fit.
    is_image = len(axes) > 1 and len(shape) > 1
    rows = np.reshape(points, (len(points), -1, *shape[-1:])).swapaxes(0, 1)
    meshes = [[axis.values for axis in axes]] if is_image else rows
    function = term.model.functions[0]
    return np.concatenate([function.on_mesh(mesh, values.tolist()) for mesh in meshes]).reshape(shape)


def _simulate_complex(model: Any, x: Any, values: Mapping[str, float], yerr: Any, rng: Any) -> Array:
    """Return a complex curve with noise in both parts. Errors that are real hold for both."""
    parsed, [axis] = model_and_columns(model, x, "x", is_complex=True)
    ordered = _values_in_order(parsed, values)
    errors = _errors_at([axis], yerr).values
    [term] = faithful_at(LeastSquares(model, x, np.zeros(axis.values.shape, complex)), ordered).terms
    real, imaginary = np.split(curve_at_points(term, ordered), 2)
    generator = generator_of(rng)
    real = _with_noise(real, errors.real, generator)
    imaginary = _with_noise(imaginary, errors.imag if errors.imag.any() else errors.real, generator)
    return np.asarray(real + 1j * imaginary)


def _with_noise(y: Array, yerr: Any, rng: Any) -> Array:
    """Return the values with Gaussian noise of these standard deviations."""
    noise = column_of("yerr", yerr)
    refuse(noise, ~((noise.values >= 0) & (noise.values < math.inf)), "; it must be a finite number from 0 up.")
    generator = generator_of(rng)
    try:
        return np.asarray(generator.normal(y, noise.values))
    except ValueError:
        raise InputError(f"x has shape {y.shape} but yerr has {noise.values.shape}.") from None
