"""This module finds the values and errors of functions of the parameters, by exact derivatives if it can trace them."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from keenfit.costs.units.angles import angle_parameters, convert_phases
from keenfit.data.arrays import number_of
from keenfit.data.blind_numbers import marked
from keenfit.engine.derivatives.forward import Derivatives
from keenfit.engine.ir.graph import Array, Node, parameter, substitute, walk
from keenfit.engine.ir.operation import Op
from keenfit.engine.runtime.caches import FrozenDict
from keenfit.engine.targets import twin
from keenfit.engine.trace.tracing import Expression, node_of
from keenfit.errors import InputError
from keenfit.inference.estimate import Curve, SetCurves
from keenfit.inference.uncertainty.variances import roots_of
from keenfit.models.formula import parse
from keenfit.models.functions.called import Arguments, Called
from keenfit.models.functions.signatures import taking_keywords
from keenfit.models.functions.traces import graph_of
from keenfit.solve.estimate import Estimate

Curves = Sequence[Curve | None]
# A traced quantity may lie this far from a direct call: in its errors, since terms may cancel; and relative to itself.
_AGREEMENT = 1e-6
_ROUNDING = 1e-9
_STEP = 1e-4  # of an error, for a numerical derivative: far above rounding, and far below where curvature shows


class Quantity(NamedTuple):
    """A quantity depends on the parameters at ``places``. It is a graph with its constants, or else a function."""

    places: Array
    graph: Node | None
    constants: Mapping[str, float] = FrozenDict()
    function: Callable[[Array], float] | None = None

    def jet(self, values: Any) -> list[Array]:
        """Return the graph's value at these values of its parameters, and then its derivative by each."""
        assert self.graph is not None
        with np.errstate(all="ignore"):
            slopes = Derivatives(careful=True).gradient(self.graph, len(self.places))
            return twin.evaluate([self.graph, *slopes], values, self.constants)

    def shown(self, values: Any, names: Sequence[str], blind: Collection[str]) -> Any:
        """Return values of this quantity, with a mark if it depends on a blind parameter."""
        return marked(values) if any(names[place] in blind for place in self.places) else values

    def of(self, estimate: Estimate) -> tuple[float, float]:
        """Return the value and the error that the quantity has in a fit."""
        own = estimate.of(self.places)
        if self.graph is None:
            return by_differences(own, self.function)
        value, *slopes = self.jet(own.values)
        return float(value), float(own.error_of(np.array(slopes)))

    def of_rows(self, values: Array, covariances: Array | None) -> tuple[Array, Array]:
        """Return the value and the error that the graph has in each of many fits."""
        value, *slopes = (np.broadcast_to(one, len(values)) for one in self.jet(values[:, self.places].T))
        if covariances is None or not slopes:
            return value, 0 * value
        matrices = covariances[:, self.places[:, None], self.places]
        gradients = np.array(slopes).T
        with np.errstate(all="ignore"):
            products = gradients[:, :, None] * gradients[:, None] * matrices
            # A fixed parameter's derivative may not exist.
            return value, np.sqrt(abs(np.where(matrices == 0, 0, products).sum(axis=(1, 2))))


def derive(estimate: Estimate, curves: Curves, quantity: Any, blind: Collection[str] = ()) -> tuple[float, float]:
    """Return the value and its error. The value is marked if it depends on a parameter that is ``blind``."""
    own = quantity_of(estimate, curves, quantity)
    value, error = own.of(estimate)
    return own.shown(value, estimate.names, blind), error


def derive_rows(
    names: tuple[str, ...],
    values: Array,
    covariances: Array | None,
    curves: Curves,
    quantity: Any,
    blind: Collection[str],
) -> tuple[Array, Array]:
    """Return the value and the error of a quantity in each of many fits. Without covariances the errors are 0.

    ``values`` is (rows, p), with NaN for a row that has none.
    """
    rows = np.flatnonzero(~np.isnan(values).any(axis=1))

    def estimate_in(row: int) -> Estimate:
        return _estimate_of(names, values[row], None if covariances is None else covariances[row])

    example = estimate_in(rows[0]) if rows.size else _estimate_of(names, np.nan_to_num(values[0], nan=1), None)
    own = quantity_of(example, curves, quantity)
    found = np.full(len(values), np.nan)
    errors = np.full(len(values), np.nan)
    if own.graph is None:
        for row in rows.tolist():
            found[row], errors[row] = own.of(estimate_in(row))
    else:
        found[rows], errors[rows] = own.of_rows(values[rows], None if covariances is None else covariances[rows])
    return own.shown(found, names, blind), errors


def _estimate_of(names: tuple[str, ...], values: Array, covariance: Array | None) -> Estimate:
    if covariance is None:
        return Estimate(names, values, np.zeros((len(names), len(names))), np.zeros(len(names)))
    unknown = np.where(np.isinf(covariance.diagonal()), np.inf, 0)
    return Estimate(names, values, roots_of(covariance[None])[0], unknown)


def quantity_of(estimate: Estimate, curves: Curves, given: Any) -> Quantity:
    """Return the quantity that a user has given as a formula, an expression or a function."""
    if isinstance(given, str):
        return _quantity_of_graph(estimate, curves, parse(given)[0])
    if isinstance(given, Expression):
        return _quantity_of_graph(estimate, curves, node_of(given))
    if callable(given):
        return _quantity_of_function(estimate, curves, given)
    raise InputError(
        f"derive takes a formula, an expression or a function of the parameters, not {type(given).__name__}."
    )


def _quantity_of_function(estimate: Estimate, curves: Curves, given: Callable[..., Any]) -> Quantity:
    """Return the trace of a function, if that agrees with a call of it; or else the function itself."""
    names = tuple(_arguments(estimate, given))
    places = np.array([estimate.index(name) for name in names], np.int64)
    function = taking_keywords(given, names)
    called = Quantity(places, None, function=lambda values: number_of("What the function returns", function(*values)))
    try:
        root = graph_of(Called(function, Arguments(names, {}, {}), variables=()))
    except Exception:
        return called
    traced, error = _quantity_of_graph(estimate, (), root).of(estimate)
    with np.errstate(all="ignore"):
        direct = function(*estimate.values[places])
    allowed = _AGREEMENT * error if np.isfinite(error) else 0.0
    agrees = np.isclose(traced, direct, rtol=_ROUNDING, atol=allowed, equal_nan=True)
    return _quantity_of_graph(estimate, curves, root) if agrees else called


def _quantity_of_graph(estimate: Estimate, curves: Curves, root: Node) -> Quantity:
    """Return the quantity for a graph in the parameters' names. A phase keeps the unit that it has in the model."""
    if any(node.op in (Op.SHAPE, Op.DENSITY) for node in walk([root])):
        raise InputError(
            "derive takes a function of the parameters alone. For the model's value or integral, use predict or"
            " integral."
        )
    symbols = {estimate.index(node.payload): node for node in walk([root]) if node.op is Op.SYMBOL}
    parameters = {place: parameter(k) for k, place in enumerate(symbols)}
    root = substitute(root, {node: parameters[place] for place, node in symbols.items()})
    angles = {parameters[place]: size for place, size in _angle_units(curves, symbols).items()}
    constants: dict[str, float] = {}
    root = convert_phases(root, angles, constants, {node: estimate.names[place] for place, node in parameters.items()})
    return Quantity(np.array([*symbols], np.int64), root, constants)


def _angle_units(curves: Curves, places: Collection[int]) -> dict[int, float]:
    """Return the size of the unit of each of these parameters that is an angle in one of the curves."""
    sizes = {}
    for curve in curves.concerning(places) if isinstance(curves, SetCurves) else filter(None, curves):
        for node, size in angle_parameters(curve.prediction.model, curve.units, curve.y_unit).items():
            sizes[int(curve.places[node.payload])] = size
    return {place: size for place, size in sizes.items() if place in places}


def _arguments(estimate: Estimate, function: Any) -> list[str]:
    """Return the names of the parameters that a function takes."""
    try:
        arguments = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        raise InputError("The function's arguments must be named after parameters: lambda tau: f(tau).") from None
    if any(one.kind is one.VAR_KEYWORD for one in arguments):
        return list(estimate.names)
    return [one.name for one in arguments if one.name in estimate.names or one.default is one.empty]


def by_differences(estimate: Estimate, function: Any) -> tuple[float, float]:
    """Return the value of a function of all the estimate's values, and its error from numerical derivatives."""
    errors = estimate.errors
    slopes = np.zeros(len(errors))
    for k in np.flatnonzero(errors != 0):
        step = np.zeros(len(errors))
        step[k] = _STEP * (errors[k] if np.isfinite(errors[k]) else abs(estimate.values[k]) or 1.0)
        above = estimate.values + step
        below = estimate.values - step
        slopes[k] = (function(above) - function(below)) / (above[k] - below[k] or 1.0)
    return function(estimate.values), float(estimate.error_of(slopes))
