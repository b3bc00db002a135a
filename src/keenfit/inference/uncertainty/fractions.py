"""Fit fractions: each amplitude's share of an intensity, as means over the simulated events."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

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
from keenfit.models.model import model_of
from keenfit.models.normalisation.simulated import Simulation
from keenfit.models.prediction import Prediction
from keenfit.solve.estimate import Estimate
from keenfit.solve.objective import ONLY_ROW

_CHECKED = 256  # simulated events, on which a trace is held to its function


def fit_fractions(
    fit: Fit, part: Term, places: Array, parts: Any, total: Any, amplitudes: bool | None
) -> dict[str, tuple[float, float]]:
    term = on_simulation(part)
    if term is None:
        raise InputError("Fit fractions are means over simulated events, so they need a fit with normalise=.")
    if not isinstance(parts, Mapping) or not parts:
        raise InputError("fit_fractions takes a mapping from the name of each part to its amplitude or intensity.")
    prediction, own, lowering = term.prediction, fit.estimate.of(places), term.prediction.lowering
    if total is None and any(one.normalised for one in lowering.terms):
        raise InputError(
            "This model has shapes or a background. Give total=, the intensity that the parts are shares of."
        )
    samples = term.simulation, term.few
    if total is None:
        graph = lowering.integrated(*lowering.everywhere("point"))
        wholes = [prediction.with_gradient(graph, own.values, events.columns) for events in samples]
    else:
        wholes = _jets(prediction, own, "total", total, False, samples)
    found, norm, shifts = {}, wholes[0] @ term.simulation.weights, _shifts(fit, term, places)
    for name, source in parts.items():
        jets = _jets(prediction, own, name, source, amplitudes, samples)
        mean = jets[0] @ term.simulation.weights
        share = float(mean[0] / norm[0])
        slopes = (mean[1:] - share * norm[1:]) / norm[0]
        every, few = (
            events.weights * (jet[0] - share * whole[0]) / norm[0]
            for events, jet, whole in zip(samples, jets, wholes, strict=True)
        )
        # A simulated event also moves the parameters, mostly so as to undo what it does to the share.
        cross = len(few) / len(every) * (np.nan_to_num(slopes) @ shifts) @ few
        found[name] = share, float(np.sqrt(max(own.error_of(slopes) ** 2 + every @ every + 2 * cross, 0)))
    return found


def _shifts(fit: Fit, term: OnSimulation, places: Array) -> Array:
    """(parameters, a few simulated events): how far each moves the minimum."""
    solution = fit.solution
    [influence] = term.influences(fit.space.of(places), solution.theta[None, places], ONLY_ROW)
    response = fit.space.transform.roots_to_user(solution.root, fit.values)[places] @ solution.root[places].T
    return np.asarray(np.nan_to_num(-response @ influence / 2))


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


def _jets(
    prediction: Prediction,
    estimate: Estimate,
    label: str,
    source: Any,
    amplitudes: bool | None,
    samples: Sequence[Simulation],
) -> list[Array]:
    """For each sample, (1 + parameters, events): an intensity and its gradient."""
    variables, names = prediction.model.variables, prediction.model.names
    columns = {name: samples[0].columns[f"x{k}"] for k, name in enumerate(variables)}
    few, values = (
        {name: x[:_CHECKED] for name, x in columns.items()},
        dict(zip(names, estimate.values.tolist(), strict=True)),
    )
    if amplitudes or _is_complex(source, few | values):
        source = _squared(source)
    elif amplitudes is None:
        raise InputError(
            f"The part {label!r} is real, so it could be an amplitude or an intensity. Pass amplitudes=True to square"
            " it, or amplitudes=False to take it as it is."
        )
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
    jets = [np.zeros((1 + len(names), len(events.weights))) for events in samples]
    for jet, events in zip(jets, samples, strict=True):
        points = {f"x{k}": events.columns[f"x{variables.index(name)}"] for k, name in enumerate(model.variables)}
        jet[[0, *(1 + k for k in places)]] = part.with_gradient(part.graph(), estimate.values[places], points)
    return jets
