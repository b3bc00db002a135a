"""Functions of the parameters, with their errors from exact derivatives where they can be traced."""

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
_AGREEMENT = 1e-6  # of its error: how far a traced quantity may lie from a direct call, where terms cancel


class _Quantity(NamedTuple):
    """In the parameters at these ``places``: a graph with its constants, or else a function of their values."""

    places: Array
    graph: Node | None
    constants: Mapping[str, float] = FrozenDict()
    function: Callable[[Array], float] | None = None

    def jet(self, values: Any) -> list[Array]:
        assert self.graph is not None
        with np.errstate(all="ignore"):
            slopes = Derivatives(careful=True).gradient(self.graph, len(self.places))
            return twin.evaluate([self.graph, *slopes], values, self.constants)

    def shown(self, values: Any, names: Sequence[str], blind: Collection[str]) -> Any:
        """Return values of this quantity, with a mark if it depends on a blind parameter."""
        return marked(values) if any(names[place] in blind for place in self.places) else values

    def of(self, estimate: Estimate) -> tuple[float, float]:
        own = estimate.of(self.places)
        if self.graph is None:
            return by_differences(own, self.function)
        value, *slopes = self.jet(own.values)
        return float(value), float(own.error_of(np.array(slopes)))


def derive(estimate: Estimate, curves: Curves, quantity: Any, blind: Collection[str] = ()) -> tuple[float, float]:
    """Return the value and its error. The value is marked if it depends on a parameter that is ``blind``."""
    own = _read(estimate, curves, quantity)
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
    """``values`` is (rows, p), with NaN for a row that has none. Without covariances the errors are 0."""
    rows, found, nothing = (
        np.flatnonzero(~np.isnan(values).any(axis=1)),
        np.full((2, len(values)), np.nan),
        np.zeros(len(names)),
    )

    def estimate(k: int) -> Estimate:
        if covariances is None or not rows.size:
            return Estimate(names, np.nan_to_num(values[k], nan=1), np.diag(nothing), nothing)
        return Estimate(
            names,
            values[k],
            roots_of(covariances[k][None])[0],
            np.where(np.isinf(covariances[k].diagonal()), np.inf, 0),
        )

    own = _read(estimate(rows[0] if rows.size else 0), curves, quantity)
    if own.graph is None:
        for k in rows.tolist():
            found[:, k] = own.of(estimate(k))
        return own.shown(found[0], names, blind), found[1]
    value, *slopes = (np.broadcast_to(one, len(rows)) for one in own.jet(values[np.ix_(rows, own.places)].T))
    found[:, rows] = value, 0 * value
    if covariances is not None and slopes:
        matrices, gradients = covariances[np.ix_(rows, own.places, own.places)], np.array(slopes).T
        with np.errstate(all="ignore"):
            terms = gradients[:, :, None] * gradients[:, None] * matrices
            found[1, rows] = np.sqrt(abs(np.where(matrices == 0, 0, terms).sum(axis=(1, 2))))
    return own.shown(found[0], names, blind), found[1]


def _read(estimate: Estimate, curves: Curves, quantity: Any) -> _Quantity:
    if isinstance(quantity, str | Expression):
        return _numbered(estimate, curves, parse(quantity)[0] if isinstance(quantity, str) else node_of(quantity))
    if not callable(quantity):
        raise InputError(
            f"derive takes a formula, an expression or a function of the parameters, not {type(quantity).__name__}."
        )
    names = tuple(_arguments(estimate, quantity))
    places = np.array([estimate.index(name) for name in names], np.int64)
    function = taking_keywords(quantity, names)
    plain = _Quantity(places, None, function=lambda values: number_of("What the function returns", function(*values)))
    try:
        root = graph_of(Called(function, Arguments(names, {}, {}), variables=()))
    except Exception:
        return plain
    value, error = _numbered(estimate, (), root).of(estimate)
    with np.errstate(all="ignore"):
        direct = function(*estimate.values[places])
    allowed = _AGREEMENT * error if np.isfinite(error) else 0.0
    agrees = np.isclose(value, direct, rtol=1e-9, atol=allowed, equal_nan=True)
    return _numbered(estimate, curves, root) if agrees else plain


def _numbered(estimate: Estimate, curves: Curves, root: Node) -> _Quantity:
    if any(node.op in (Op.SHAPE, Op.DENSITY) for node in walk([root])):
        raise InputError(
            "derive takes a function of the parameters alone. For the model's value or integral, use predict or"
            " integral."
        )
    used = {estimate.index(node.payload): node for node in walk([root]) if node.op is Op.SYMBOL}
    local = {place: parameter(k) for k, place in enumerate(used)}
    root = substitute(root, {node: local[place] for place, node in used.items()})
    angles, constants = dict[Node, float](), dict[str, float]()
    for curve in curves.concerning(used) if isinstance(curves, SetCurves) else filter(None, curves):
        own = {
            int(curve.places[node.payload]): size
            for node, size in angle_parameters(curve.prediction.model, curve.units, curve.y_unit).items()
        }
        angles |= {local[place]: size for place, size in own.items() if place in local}
    root = convert_phases(root, angles, constants, {local[place]: estimate.names[place] for place in used})
    return _Quantity(np.array([*used], np.int64), root, constants)


def _arguments(estimate: Estimate, function: Any) -> list[str]:
    try:
        arguments = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        raise InputError("The function's arguments must be named after parameters: lambda tau: f(tau).") from None
    if any(one.kind is one.VAR_KEYWORD for one in arguments):
        return list(estimate.names)
    return [one.name for one in arguments if one.name in estimate.names or one.default is one.empty]


def by_differences(estimate: Estimate, function: Any) -> tuple[float, float]:
    errors, slopes = estimate.errors, np.zeros(len(estimate.names))
    for k in np.flatnonzero(errors != 0):
        step = np.zeros_like(slopes)
        step[k] = 1e-4 * (errors[k] if np.isfinite(errors[k]) else abs(estimate.values[k]) or 1.0)
        above, below = estimate.values + step, estimate.values - step
        slopes[k] = (function(above) - function(below)) / ((above - below)[k] or 1.0)
    return function(estimate.values), float(estimate.error_of(slopes))
