"""Fit fractions: each amplitude's share of an intensity, as means over the simulated events."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from keenfit.engine.ir.graph import Array
from keenfit.engine.trace.tracing import Expression
from keenfit.errors import InputError, suggest
from keenfit.inference.estimate import Curve
from keenfit.models.complex_valued import gives_complex
from keenfit.models.functions.called import arguments_of
from keenfit.models.functions.calls import calls_at, faithful
from keenfit.models.model import model_of
from keenfit.models.prediction import Prediction
from keenfit.objective.estimate import Estimate

_CHECKED = 256  # simulated events, on which a trace is held to its function


def fit_fractions(curve: Curve, estimate: Estimate, parts: Any, total: Any) -> dict[str, tuple[float, float]]:
    prediction, own = curve.prediction, estimate.of(curve.places)
    if (simulation := prediction.simulation) is None:
        raise InputError("Fit fractions are means over simulated events, so they need a fit with normalise=.")
    if not isinstance(parts, Mapping) or not parts:
        raise InputError("fit_fractions takes a mapping from the name of each part to its amplitude or intensity.")
    if total is not None:
        whole = _jet(prediction, own, total)
    elif any(term.normalised for term in prediction.lowering.terms):
        raise InputError(
            "This model has shapes or a background. Give total=, the intensity that the parts are shares of."
        )
    else:
        whole = prediction.with_gradient(
            prediction.lowering.integrated(*prediction.lowering.everywhere("point")), own.values, simulation.columns
        )
    found, norm = {}, whole @ simulation.weights
    for name, source in parts.items():
        jet = _jet(prediction, own, source)
        mean = jet @ simulation.weights
        share = float(mean[0] / norm[0])
        scatter = np.linalg.norm(simulation.weights * (jet[0] - share * whole[0])) / norm[0]
        found[name] = share, float(np.hypot(own.error_of((mean[1:] - share * norm[1:]) / norm[0]), scatter))
    return found


def _is_complex(source: Any, arguments: Mapping[str, Any]) -> bool:
    if not callable(source):
        return gives_complex(source, None, {})
    names = arguments_of(source).names
    return all(name in arguments for name in names) and np.iscomplexobj(source(*map(arguments.__getitem__, names)))


def _squared(source: Any) -> Any:
    if isinstance(source, str):
        return f"abs({source})^2"
    if isinstance(source, Expression):
        return abs(source) ** 2
    return functools.wraps(source)(lambda *args, **options: np.abs(source(*args, **options)) ** 2)


def _jet(prediction: Prediction, estimate: Estimate, source: Any) -> Array:
    """(1 + parameters, simulated events): an intensity and its gradient."""
    assert prediction.simulation is not None
    variables, names = prediction.model.variables, prediction.model.names
    columns = {name: prediction.simulation.columns[f"x{k}"] for k, name in enumerate(variables)}
    few, values = (
        {name: x[:_CHECKED] for name, x in columns.items()},
        dict(zip(names, estimate.values.tolist(), strict=True)),
    )
    source = _squared(source) if _is_complex(source, few | values) else source
    # A part that is the same everywhere, as a non-resonant one is, names no variable.
    source = f"{source} + 0*{variables[0]}" if isinstance(source, str) else source
    model = model_of(source, variables, lambda name: few[name][:5])
    if unknown := [name for name in model.names if name not in names]:
        raise InputError(
            f"A part uses {unknown[0]!r}, which is not a parameter of the fit. {suggest(unknown[0], names)}"
        )
    places = [names.index(name) for name in model.names]
    model = faithful(model, calls_at(model, estimate.values[places], [few[name] for name in model.variables]))
    part = Prediction(
        model, "curve", tuple(prediction.intervals[variables.index(name)] for name in model.variables)
    ).with_panels()
    jet = np.zeros((1 + len(names), len(prediction.simulation.weights)))
    points = {f"x{k}": columns[name] for k, name in enumerate(model.variables)}
    jet[[0, *(1 + k for k in places)]] = part.with_gradient(part.graph(), estimate.values[places], points)
    return jet
