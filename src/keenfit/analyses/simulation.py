"""Simulated data."""

from __future__ import annotations

import math
from collections.abc import Mapping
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
from keenfit.models.normalisation.refinement import with_other_nodes
from keenfit.models.prediction import Prediction
from keenfit.models.roles import why_no_area
from keenfit.models.sampling import Sampler

_EVENTS_AT_ONCE = 1 << 22  # drawing holds about ten arrays of that length
_ROUGHEST = 1e-4  # of its peak: the error that a simulated curve may have


def _theta(model: Model, values: Mapping[str, float]) -> Array:
    if not isinstance(values, Mapping):
        raise InputError(f"values maps each parameter to its value: {', '.join(model.names)}.")
    if unknown := [name for name in values if name not in model.names]:
        raise InputError(f"values names {unknown[0]!r}, which is not a parameter. {suggest(unknown[0], model.names)}")
    known = {**model.hints, **values}
    if missing := [name for name in model.names if name not in known]:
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
    known = {name: column_of(name, column) for name, column in ({} if given is None else given).items()}
    require_paired(known.values())
    given = {name: plain_numbers(name, column) for name, column in known.items()}
    if categories is not None and not isinstance(categories, Mapping):
        raise InputError("categories maps the name of each discrete variable to its values, such as {'q': [-1, 1]}.")
    discrete = {name: categories_of(name, own) for name, own in (categories or {}).items()}
    ranges = range if isinstance(range, Mapping) else {"x": (-math.inf, math.inf) if range is None else range}
    is_named = isinstance(range, Mapping) or bool(given or discrete)
    parsed = model_of(model, [*dict.fromkeys([*ranges, *discrete, *given])] if is_named else None, fitted=tuple(ranges))
    if unused := [
        name
        for name in (*(() if discrete and range is None else ranges), *discrete, *given)
        if name not in parsed.variables
    ]:
        raise InputError(f"The model does not use {unused[0]}.")
    if wrong := [name for name, column in given.items() if column.shape != (count,) or not np.isfinite(column).all()]:
        raise InputError(f"{wrong[0]} must hold one finite value for each of the {count} events.")
    intervals = tuple(
        () if name in given else discrete.get(name) or intervals_of("range", ranges[name]) for name in parsed.variables
    )
    theta = _theta(parsed, values)
    # With no data to show where the density lies, the parameters' own values are the likeliest places.
    anchors = tuple(
        np.quantile(given[name], np.linspace(0, 1, 17))
        if name in given
        else np.clip(np.sort(np.append(theta[np.isfinite(theta)], 0)), ends[0][0], ends[-1][1])
        for name, ends in zip(parsed.variables, intervals, strict=True)
    )
    spread = [
        np.resize(np.append(one, given.get(name, ())), 256) for name, one in zip(parsed.variables, anchors, strict=True)
    ]
    parsed = faithful(parsed, calls_at(parsed, theta, spread))
    columns = {f"x{k}": given[name] for k, name in enumerate(parsed.variables) if name in given}
    extents = {k: (float(anchors[k][0]), float(anchors[k][-1])) for k, own in enumerate(intervals) if not own}
    prediction = Prediction(parsed, "density", intervals, True, anchors).with_panels().with_meshes(extents)
    events = _drawn(Sampler(prediction, theta), count, generator_of(rng), columns)
    named = {name: events[f"x{k}"] for k, name in enumerate(parsed.variables)}
    return named if is_named else named["x"]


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


def _curve(prediction: Prediction, theta: Array, columns: Mapping[str, Array]) -> Array:
    if cause := why_no_area(prediction, theta):
        raise InputError(f"The model has no value: {cause}. Change that argument.")
    y = prediction.evaluate([prediction.graph()], theta, columns)[0]
    if (other := with_other_nodes(prediction)) is not None:
        doubt = np.nanmax(abs(other.evaluate([other.graph()], theta, columns)[0] - y)) / np.nanmax(abs(y))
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


def _simulate_complex(model: Any, x: Any, values: Mapping[str, float], yerr: Any, rng: Any) -> Array:
    parsed, [axis] = model_and_columns(model, x, "x", is_complex=True)
    theta = _theta(parsed, values)
    errors = _errors_at([axis], yerr).values
    cost = LeastSquares(model, x, np.zeros(axis.values.shape, complex))
    [term] = faithful_at(cost, theta).terms
    parts = zip(
        np.split(curve_at_points(term, theta), 2),
        (errors.real, errors.imag if errors.imag.any() else errors.real),
        strict=True,
    )
    generator = generator_of(rng)
    real, imaginary = (_with_noise(part, error, generator) for part, error in parts)
    return np.asarray(real + 1j * imaginary)


def simulate(model: Any, x: Any, values: Mapping[str, float], yerr: Any, *, rng: Any = None) -> Array:
    """The curve at ``x`` with Gaussian noise of standard deviation ``yerr``; in both parts, if it is complex.

    Examples
    --------
    >>> simulate("a*exp(-x/tau)", [0, 1, 2], {"a": 5, "tau": 2}, 0.1, rng=1).shape
    (3,)
    """
    model, x = named_variables(model, x) if type(x) is tuple else (model, x)
    names = column_names(x)
    if names is None:
        x = column_of("x", x)
    if gives_complex(model, x[names[0]] if names and len(names) == 1 else x, values):
        return _simulate_complex(model, x, values, yerr, rng)
    parsed, axes = model_and_columns(model, x, "x", is_grid=True)
    errors = _errors_at(axes, yerr)
    points = np.broadcast_arrays(*[axis.values for axis in axes])
    flat = {
        name: Column(name, array.ravel(), unit=axis.unit)
        for name, axis, array in zip(parsed.variables, axes, points, strict=True)
    }
    theta = _theta(parsed, values)
    [(term, _)] = refine(faithful_at(LeastSquares(model, flat, np.zeros(points[0].size)), theta), theta).searchable
    if term.model.grid:  # the function gets an image whole, or one row at a time, as it does in a fit
        rows = np.reshape(points, (len(points), -1, *points[0].shape[-1:])).swapaxes(0, 1)
        meshes = [[axis.values for axis in axes]] if len(axes) > 1 and points[0].ndim > 1 else rows
        y = np.concatenate([term.model.functions[0].on_mesh(mesh, theta.tolist()) for mesh in meshes])
    else:
        y = _curve(term.prediction, theta, {f"x{k}": own for k, own in enumerate(term.x)})
    return _with_noise(y.reshape(points[0].shape), errors, rng)


def _with_noise(y: Array, yerr: Any, rng: Any) -> Array:
    noise = column_of("yerr", yerr)
    refuse(noise, ~((noise.values >= 0) & (noise.values < math.inf)), "; it must be a finite number from 0 up.")
    try:
        return np.asarray(generator_of(rng).normal(y, noise.values))
    except ValueError as error:
        raise (
            error
            if isinstance(error, InputError)
            else InputError(f"x has shape {y.shape} but yerr has {noise.values.shape}.")
        ) from None
