"""An astropy model becomes a function. Its values are the start, and its bounds, fixed parameters and ties hold."""

from __future__ import annotations

import math
from dataclasses import dataclass
from inspect import Parameter
from types import SimpleNamespace
from typing import Any

import numpy as np
from astropy.units import Quantity, UnitsError

from keenfit.engine.trace.arrays import holds_tracers
from keenfit.engine.trace.tracing import Tracer, node_of
from keenfit.errors import InputError
from keenfit.models.functions.signatures import DataUnits, ForeignModel

_TRIED_AT = np.array([0.4, 1.3, 2.9])  # places at which the function is compared with a call of the model
_TOLERANCE = 1e-9  # relative; converting units changes the last digits
_ADVICE = "Write a function that calls the model or its evaluate, and give it a start."


@dataclass(frozen=True, eq=False)
class AstropyFunction(ForeignModel):
    """This is a function of a model's inputs and its parameters that are not tied. ``func`` is a copy of the model."""

    name: str = ""

    @property
    def __name__(self) -> str:
        return self.name

    def __call__(self, *args: Any, **named: Any) -> Any:
        model: Any = self.func
        values = self.__signature__.bind(*args, **named).arguments
        inputs = [values.pop(name) for name in self.inputs]
        values = _with_ties(model, values)
        return model.evaluate(*inputs, *(values[name] for name in model.param_names))


class _TracedParameter(Tracer):
    """This is a parameter as a tie sees it, which may ask for its ``value``."""

    __slots__ = ()

    @property
    def value(self) -> Tracer:
        return self


def _with_ties(model: Any, values: dict[str, Any]) -> dict[str, Any]:
    """Return the values with those of the tied parameters, each of which is a function of the model."""
    tied = [name for name in model.param_names if name not in values]
    if not tied:
        return values
    if holds_tracers(list(values.values())):
        # A tie that needs more of the model than its parameters by name stops the trace here.
        for name in tied:
            parameters = {key: _TracedParameter.of(node_of(value), False) for key, value in values.items()}
            values[name] = model.tied[name](SimpleNamespace(**parameters))
        return values
    for name, value in values.items():
        getattr(model, name).value = value
    for name in tied:
        values[name] = np.float64(model.tied[name](model))
        getattr(model, name).value = values[name]
    return values


def function_of(model: Any, units: DataUnits) -> AstropyFunction:
    """Return the function that an astropy model stands for. Later changes to the model do not reach it."""
    name = model.name or type(model).__name__
    if len(model) > 1 or model.n_outputs > 1 or len(model.parameters) != len(model.param_names):
        raise InputError(f"{name} is a set of models, or has several outputs or an array as a parameter. {_ADVICE}")
    try:
        plain = _on_plain_numbers(model, units)
    except (UnitsError, TypeError, ValueError, AttributeError, NotImplementedError) as error:
        cause = str(error).rstrip(".")
        raise InputError(
            f"{name} cannot be put in plain numbers in the units of the data: {cause}. {_ADVICE}"
        ) from None
    untied = {key: getattr(plain, key) for key in plain.param_names if not plain.tied[key]}
    kind = Parameter.POSITIONAL_OR_KEYWORD
    arguments = [Parameter(key, kind) for key in plain.inputs]
    arguments += [Parameter(key, kind, default=float(one.value)) for key, one in untied.items()]
    return AstropyFunction(
        plain,
        tuple(arguments),
        inputs=tuple(plain.inputs),
        limits={key: _limits_of(one) for key, one in untied.items() if tuple(one.bounds) != (None, None)},
        fixed={key: float(one.value) for key, one in untied.items() if one.fixed},
        name=name,
    )


def _limits_of(parameter: Any) -> tuple[float, float]:
    low, high = parameter.bounds
    return -math.inf if low is None else float(low), math.inf if high is None else float(high)


@np.errstate(all="ignore")
def _on_plain_numbers(model: Any, units: DataUnits) -> Any:
    """Return a copy of the model whose ``evaluate`` gives its values from plain numbers, or raise ValueError."""
    places = [_TRIED_AT] * model.n_inputs
    if all(getattr(model, name).unit is None for name in model.param_names):
        plain = model.copy()
        wanted = plain(*places)
    else:
        of_inputs = {name: _as_quantity(units.of_variable(name)) for name in model.inputs}
        wanted = Quantity(model.copy()(*(_TRIED_AT * one for one in of_inputs.values())))
        of_output = 1.0 * wanted.unit if units.measured is None else _as_quantity(units.measured)
        wanted = wanted.to_value(of_output.unit)
        plain = _without_units(model, of_inputs | {model.outputs[0]: of_output})
    # The model gives each parameter to `evaluate` as an array of one number.
    evaluated = plain.evaluate(*places, *plain.parameters[:, None])
    if not np.allclose(wanted, evaluated, rtol=_TOLERANCE, atol=0, equal_nan=True):
        raise ValueError("it converts its inputs or its parameters before it uses them")
    return plain


def _as_quantity(unit: Any) -> Any:
    """Return 1 of a column's unit as a quantity of astropy's. Plain numbers have no dimension."""
    if unit is not None and not isinstance(unit, Quantity):
        raise ValueError("its parameters have astropy's units, but the data has another library's")
    return Quantity(1.0) if unit is None else unit


def _without_units(model: Any, data: dict[str, Any]) -> Any:
    """Return a copy of the model with its parameters, and their bounds, as plain numbers in the units of the data."""
    plain = model.without_units_for_data(**data)
    if isinstance(plain, tuple):
        raise ValueError("it is a product of models with units")
    converted = plain.with_units_from_data(**data)
    for name in model.param_names:
        own = getattr(model, name)
        if own.unit is None:
            continue
        factor = own.unit.to(getattr(converted, name).unit)
        getattr(plain, name).bounds = tuple(None if end is None else end * factor for end in own.bounds)
        if own.tied and not np.isclose(_tied_value(model, name) * factor, np.float64(own.tied(plain)), atol=0):
            raise ValueError(f"the tie of {name} holds a number that is in the unit of the model")
    return plain


def _tied_value(model: Any, name: str) -> float:
    """Return the value that its tie gives to a parameter with a unit, in that unit."""
    parameter = getattr(model, name)
    value = parameter.tied(model)
    return float(Quantity(getattr(value, "quantity", value), parameter.unit).value)
