"""A fit fraction is an amplitude's share of an intensity. It is a ratio of means over the simulated events.

A *jet* is an intensity and its gradient at some events, as (1 + parameters, events).
"""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from keenfit.costs.term import Term
from keenfit.costs.unbinned.simulated import OnSimulation, on_simulation
from keenfit.engine.ir.graph import Array
from keenfit.engine.trace.tracing import Expression
from keenfit.errors import InputError, suggest
from keenfit.inference.assessment.fit import Fit
from keenfit.models.complex_valued import gives_complex
from keenfit.models.functions.called import arguments_of
from keenfit.models.functions.calls import calls_at, faithful
from keenfit.models.model import Model, model_of
from keenfit.models.normalisation.simulated import Simulation
from keenfit.models.prediction import Prediction
from keenfit.solve.estimate import Estimate
from keenfit.solve.objective import ONLY_ROW

_CHECKED = 256  # simulated events, on which a trace is held to its function
_TRIED = 5  # simulated events, on which a function is called to see what it returns


class _Jets(NamedTuple):
    """These are the jets of one intensity at ``every`` simulated event, and at the ``few`` that stand for them."""

    every: Array
    few: Array


def fit_fractions(
    fit: Fit, part: Term, places: Array, parts: Any, total: Any, amplitudes: bool | None
) -> dict[str, tuple[float, float]]:
    """Return the value and the error of the share that each of the ``parts`` has in the total, or in the model."""
    term = on_simulation(part)
    if term is None:
        raise InputError("Fit fractions are means over simulated events, so they need a fit with normalise=.")
    if not isinstance(parts, Mapping) or not parts:
        raise InputError("fit_fractions takes a mapping from the name of each part to its amplitude or intensity.")
    estimate = fit.estimate.of(places)
    whole = _jets_of_model(term, estimate) if total is None else _jets(term, estimate, "total", total, False)
    shifts = _shifts(fit, term, places)
    return {
        name: _share(term, estimate, _jets(term, estimate, name, source, amplitudes), whole, shifts)
        for name, source in parts.items()
    }


def _share(term: OnSimulation, estimate: Estimate, part: _Jets, whole: _Jets, shifts: Array) -> tuple[float, float]:
    """Return the share of one intensity in another, and its error from both the data and the simulation."""
    of_part = part.every @ term.simulation.weights
    of_whole = whole.every @ term.simulation.weights
    share = float(of_part[0] / of_whole[0])
    slopes = (of_part[1:] - share * of_whole[1:]) / of_whole[0]
    # Each simulated event moves the share. It also moves the parameters, mostly so as to undo that.
    by_every = term.simulation.weights * (part.every[0] - share * whole.every[0]) / of_whole[0]
    by_few = term.few.weights * (part.few[0] - share * whole.few[0]) / of_whole[0]
    covariance = len(by_few) / len(by_every) * (np.nan_to_num(slopes) @ shifts) @ by_few
    variance = estimate.error_of(slopes) ** 2 + by_every @ by_every + 2 * covariance
    return share, float(np.sqrt(max(variance, 0)))


def _shifts(fit: Fit, term: OnSimulation, places: Array) -> Array:
    """Return how far each of the few simulated events moves the minimum, as (parameters, events)."""
    solution = fit.solution
    [influence] = term.influences(fit.space.of(places), solution.theta[None, places], ONLY_ROW)
    response = fit.space.transform.roots_to_user(solution.root, fit.values)[places] @ solution.root[places].T
    return np.asarray(np.nan_to_num(-response @ influence / 2))


def _jets_of_model(term: OnSimulation, estimate: Estimate) -> _Jets:
    """Return the jets of the fitted model, which must be one intensity."""
    prediction = term.prediction
    lowering = prediction.lowering
    if any(one.normalised for one in lowering.terms):
        raise InputError(
            "This model has shapes or a background. Give total=, the intensity that the parts are shares of."
        )
    graph = lowering.integrated(*lowering.everywhere("point"))
    every = prediction.with_gradient(graph, estimate.values, term.simulation.columns)
    return _Jets(every, prediction.with_gradient(graph, estimate.values, term.few.columns))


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


def _jets(term: OnSimulation, estimate: Estimate, label: str, source: Any, amplitudes: bool | None) -> _Jets:
    """Return the jets of an intensity or an amplitude that the user has given."""
    fitted = term.prediction.model
    model = _model_of_intensity(term, estimate, label, source, amplitudes)
    places = [fitted.names.index(name) for name in model.names]
    axes = [fitted.variables.index(name) for name in model.variables]
    part = Prediction(model, "curve", tuple(term.prediction.intervals[axis] for axis in axes)).with_panels()

    def jet_at(events: Simulation) -> Array:
        points = {f"x{k}": events.columns[f"x{axis}"] for k, axis in enumerate(axes)}
        jet = np.zeros((1 + len(fitted.names), len(events.weights)))
        jet[[0, *(1 + k for k in places)]] = part.with_gradient(part.graph(), estimate.values[places], points)
        return jet

    return _Jets(jet_at(term.simulation), jet_at(term.few))


def _model_of_intensity(
    term: OnSimulation, estimate: Estimate, label: str, source: Any, amplitudes: bool | None
) -> Model:
    """Return the model for what the user has given, in the fit's variables and parameters. An amplitude is squared."""
    fitted = term.prediction.model
    events = {name: term.simulation.columns[f"x{k}"][:_CHECKED] for k, name in enumerate(fitted.variables)}
    values = dict(zip(fitted.names, estimate.values.tolist(), strict=True))
    if amplitudes or _is_complex(source, events | values):
        source = _squared(source)
    elif amplitudes is None:
        raise InputError(
            f"The part {label!r} is real, so it could be an amplitude or an intensity. Pass amplitudes=True to square"
            " it, or amplitudes=False to take it as it is."
        )
    if isinstance(source, str):  # a part that is the same everywhere, as a non-resonant one is, names no variable
        source = f"{source} + 0*{fitted.variables[0]}"
    model = model_of(source, fitted.variables, lambda name: events[name][:_TRIED])
    for name in model.names:
        if name not in values:
            raise InputError(
                f"A part uses {name!r}, which is not a parameter of the fit. {suggest(name, fitted.names)}"
            )
    own_values = np.array([values[name] for name in model.names])
    return faithful(model, calls_at(model, own_values, [events[name] for name in model.variables]))
